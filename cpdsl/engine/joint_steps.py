"""Sweeps that creep are helped by damped Gauss-Newton steps on all variables at once (Levenberg-Marquardt).

Such a step is only a proposal: a sweep from there meets the rules again, and the better point is kept. It
costs many sweeps, so it begins once a descent has spent as much on them as several steps would take.
It serves curves, sums and coupled tensors, whose slow directions are not only the mixtures of a plain fit.
"""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from cpdsl.constraints import Box, Norm
from cpdsl.constraints.joining import split_off_box
from cpdsl.engine.objective.joint import JointSystem, pairs_of
from cpdsl.engine.objective.quadratic import by_row
from cpdsl.engine.objective.terms import Summand
from cpdsl.engine.objective.views import JOINT_STEPS, Duals, Pullback, State
from cpdsl.engine.problem import Problem
from cpdsl.engine.updates.base import Update
from cpdsl.engine.updates.gauss_newton import GaussNewton
from cpdsl.kernels.linalg import unit_columns
from cpdsl.plan import Balance, View
from cpdsl.thresholds import LIMITS

SWEEPS, DAMPING, LEAST = ("", "sweeps"), ("", "damping"), ("", "least cost")
BEHIND = 0.25  # of the least cost so far; a start beyond that is left to its sweeps
FIRST_DAMPING, LEAST_DAMPING = 1e-4, 1e-11
PATIENCE = 8  # steps, whose time the sweeps get first
MOST_STEPS = 60  # a descent that needs more follows a valley without end
SWEEP_WORK = 5e6  # the multiplications that take as long as the calls of one sweep
MOST_ENTRIES = 4e6  # of the matrix of one start


def problem_with(
    updates: Sequence[Update], terms: Sequence[Summand], balances: Sequence[Balance] = ()
) -> Problem:
    """With joint steps if the plan has them, and the rules and terms allow them."""
    problem = Problem(updates, terms, balances)
    if "joint_steps" not in problem.search.descent or problem.local or len(updates) < 2:
        return problem
    views = [[view for view in term.views if view.variables] for term in terms]
    used = {name for own in views for view in own for name in view.variables}
    is_linear = all(len({v.variables for v in own}) == sum(len(v.variables) for v in own) for own in views)
    is_dense = all(
        len(part.views) == len(part.misfit.cells.weighted.shape)
        and isinstance(part.misfit.cells.weighted, np.ndarray)
        and np.isrealobj(part.misfit.cells.weighted)
        for part in problem.parts
    )
    if not (is_linear and is_dense and all(_is_smooth(u) and u.block.variable in used for u in updates)):
        return problem
    curves = {update.block.variable for update in updates if isinstance(update, GaussNewton)}
    if any(
        view.variables[0] in curves and not isinstance(view.parts[0], str) for own in views for view in own
    ):
        return problem
    mapped = {view.variables[0] for own in views for view in own if len(view.parts) > 1}
    by_rows = [u for u in updates if u.block.variable not in mapped and isinstance(u.rule, Box)]
    longest = max(by_rows, key=lambda update: math.prod(update.block.shape), default=None)
    return JointSteps(updates, terms, balances, longest) if longest else problem


def _is_smooth(update: Update) -> bool:
    """Bounds, fixed lengths and curves."""
    block = update.block
    if block.admm_constraints or block.is_complex or block.slices > 1 or block.update == "pursuit":
        return False
    if isinstance(update, GaussNewton):
        return update.is_whole and len(update.patches) == 1
    rules = split_off_box([update.rule])[0]
    return all(isinstance(rule, Norm) and (rule.along, rule.low) == ("column", rule.high) for rule in rules)


class JointSteps(Problem):
    def __init__(
        self,
        updates: Sequence[Update],
        terms: Sequence[Summand],
        balances: Sequence[Balance],
        longest: Update,
    ) -> None:
        super().__init__(updates, terms, balances)
        self.order = [*(u for u in updates if u is not longest), longest]
        self.curves = [update for update in updates if isinstance(update, GaussNewton)]
        *sizes, last = (u.block.shape[0] * (3 if u in self.curves else u.block.shape[1]) for u in self.order)
        self.entries = sum(sizes) * (last + sum(sizes))
        work = self.entries * (sum(sizes) + 200) + 20 * sum(
            term.tensor.summed_rank**2 * math.prod(weights.shape)
            for term in self.data
            if (weights := term.misfit.cells.weights) is not None
        )
        self.price = work / SWEEP_WORK  # in sweeps, for each start

    def sweep(self, state: State, duals: Duals, frozen: Collection[str] = ()) -> State:
        state = super().sweep(state, duals, frozen)
        if frozen or self.entries > MOST_ENTRIES:
            return state
        starts = len(state[self.variables[0]])
        duals[SWEEPS] = sweeps = duals.get(SWEEPS, np.zeros(starts)) + 1
        is_due = sweeps[0] >= PATIENCE * (3 + min(starts, LIMITS.confirming) * self.price)
        if not is_due and sweeps[0] % LIMITS.race_every:
            return state
        cost = self.cost(state, duals)
        duals[LEAST] = least = np.minimum(duals.get(LEAST, cost), cost.min())
        if not is_due:
            return state
        steps, chosen = (
            duals.get(JOINT_STEPS, np.zeros(len(cost))).copy(),
            np.argsort(cost)[: LIMITS.confirming],
        )
        chosen = chosen[(cost[chosen] <= (1 + BEHIND) * least[0]) & (steps[chosen] < MOST_STEPS)]
        steps[chosen] += 1
        duals[JOINT_STEPS] = steps
        with suppress(np.linalg.LinAlgError):
            return self._stepped(state, duals, cost, chosen) if len(chosen) else state
        return state

    def _stepped(self, state: State, duals: Duals, cost: np.ndarray, chosen: np.ndarray) -> State:
        damping = duals.get(DAMPING, np.full(len(cost), FIRST_DAMPING)).copy()
        own = {name: values[chosen] for name, values in state.items()}
        tried = {key: values[chosen] for key, values in duals.items()}
        further = super().sweep(self._proposal(own, tried, damping[chosen]), tried)
        helps = self.cost(further, tried) < cost[chosen]
        damping[chosen] = np.clip(damping[chosen] * np.where(helps, 0.2, 10), LEAST_DAMPING, 1)
        duals[DAMPING], state = damping, {name: values.copy() for name, values in state.items()}
        for name, values in state.items():
            values[chosen[helps]] = further[name][helps]
        for update in self.curves:
            update.adopt(duals, chosen[helps], [each[helps] for each in update.point(tried)])
        return state

    def _proposal(self, state: State, duals: Duals, damping: np.ndarray) -> State:
        numbers = {u.block.variable: _Numbers(self, u, state, duals) for u in self.order}
        last = numbers[self.order[-1].block.variable]
        gram, _, weight = last.quadratic.rowwise()
        rows = last.update.block.shape[1]
        grams = np.broadcast_to(
            by_row(gram, rows) * (1 if weight is None else weight), (*gram.shape[:3], rows)
        )

        def pull(view: View, values: np.ndarray, by_parameter: bool) -> np.ndarray:
            own = numbers[name := view.variables[0]]
            if by_parameter:
                return own.flat(values)
            return own.pull(Pullback(view, name, state, self._memo).backward(values))

        system = JointSystem(
            {n: own.gradient.shape[1] for n, own in numbers.items()}, np.moveaxis(grams, 3, 1), pull
        )
        jacobians = {name: own.point.jacobian for name, own in numbers.items() if own.point}
        for term in self.terms:
            for pair in pairs_of(term, state, last.update.block.variable, jacobians):
                system.add(pair)
        for name, own in numbers.items():
            at = system.places[name]
            if own.point:
                block = own.quadratic.between(own.point.jacobian)
                block = block.sum(axis=(1, 3)) if own.now.shape[1] == 1 else block
                system.matrix[:, at, at] = block.reshape(len(block), at.stop - at.start, -1)
            elif own.has_lengths:
                system.matrix[:, at, at] += own.holding_lengths(system.matrix[:, at, at])
        gradient, is_free = (
            np.hstack(each) for each in zip(*((n.gradient, n.is_free) for n in numbers.values()), strict=True)
        )
        step = np.nan_to_num(system.step(gradient, is_free, damping))
        return state | {name: own.moved(step[:, system.places[name]], duals) for name, own in numbers.items()}


class _Numbers:
    """The free numbers of a variable: its entries, or the parameters of its curves."""

    def __init__(self, problem: Problem, update: Update, state: State, duals: Duals) -> None:
        self.update, self.quadratic = update, problem.quadratic(update, state)
        self.now = values = state[update.block.variable]
        downhill, (rules, box) = (
            self.quadratic.rhs - self.quadratic.times(values),
            split_off_box([update.rule]),
        )
        self.lower, self.upper, self.has_lengths = box.lower, box.upper, bool(rules)
        self.point = update.point(duals) if isinstance(update, GaussNewton) else None
        if isinstance(update, GaussNewton) and self.point:
            moving = self.point.jacobian.shape[2]
            self.now, limits = (
                self.point.parameters[..., :moving],
                update.curves.limits(self.point.parameters),
            )
            self.lower, self.upper = (each[..., :moving] for each in limits)
        elif self.has_lengths:
            units = unit_columns(values)
            downhill = downhill - units * np.vecdot(units, downhill)[..., None]
        self.gradient = self.pull(downhill[:, None])[:, 0]
        rises = self.gradient.reshape(self.now.shape) > 0
        self.is_free = np.where(rises, self.now < self.upper, self.now > self.lower).reshape(len(values), -1)

    def pull(self, values: np.ndarray) -> np.ndarray:
        if self.point:
            values = (values.swapaxes(1, 2) @ self.point.jacobian.mT).swapaxes(1, 2)
        return self.flat(values)

    def flat(self, values: np.ndarray) -> np.ndarray:
        """The columns of a reaction scheme share their parameters."""
        values = values.sum(axis=2) if self.now.shape[1] == 1 else values
        return values.reshape(*values.shape[:2], -1)

    def holding_lengths(self, block: np.ndarray) -> np.ndarray:
        """A curvature along each column that far exceeds its own."""
        units = unit_columns(self.now)
        stiffness = 100 * block.diagonal(0, 1, 2).reshape(units.shape).mean(axis=-1)
        return np.einsum("sr,sri,srj,rq->sriqj", stiffness, units, units, np.eye(units.shape[1])).reshape(
            block.shape
        )

    def moved(self, step: np.ndarray, duals: Duals) -> np.ndarray:
        moved = np.clip(self.now + step.reshape(self.now.shape), self.lower, self.upper)
        if isinstance(self.update, GaussNewton) and self.point:
            parameters = np.concatenate([moved, self.point.parameters[..., moved.shape[2] :]], axis=2)
            return self.update.place(duals, parameters)
        return moved
