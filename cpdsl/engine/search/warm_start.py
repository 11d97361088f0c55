"""Warm starts: the nearest point of the real problem to each solution of the relaxed one."""

from collections.abc import Sequence

import numpy as np

from cpdsl.engine.objective.terms import DataTerm, Proximity, Summand
from cpdsl.engine.objective.views import Duals, State, evaluate
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.starting_points import HOLDING_WEIGHT, held_at, size_at
from cpdsl.engine.updates.base import Update
from cpdsl.engine.updates.parafac2 import Procrustes
from cpdsl.kernels.linalg import column_norms, orientation, unit_columns
from cpdsl.plan import Relaxation
from cpdsl.thresholds import LIMITS


class WarmStart:
    """Turns solutions of the relaxed problem into the nearest points of the real one.

    A relaxed factor's columns have an arbitrary scale and sign, so those are fitted as well.
    """

    def __init__(self, problem: Problem, relaxed: Problem, relaxation: Relaxation) -> None:
        self.problem, self.views = problem, relaxation.views
        self.groups = [_names(term) for term in relaxed.cp_terms]
        self.baselines = set(relaxed.variables) - set(self.views)
        free = [update.block for update in relaxed.updates if update.block.variable in self.views]
        self.has_signs = any(block.own is None and not block.is_complex for block in free)
        self.soft_couplings = [term.views for term in problem.terms if isinstance(term, Proximity)]
        blocks = [update.block for update in problem.updates]
        anchors = {block.variable: block.anchors[None] for block in blocks if block.anchors is not None}
        self.anchors = {
            name: evaluate(view, anchors)
            for name, view in self.views.items()
            if len(view.variables) == 1 and view.variables[0] in anchors
        }
        # A matrix alone does not identify its factors, so they give way to a tensor's.
        firm = {name for term in relaxed.cp_terms if len(term.views) > 2 for name in _names(term)[1]}
        self.trust = {name: 1.0 if name in firm or not firm else 1e-3 for name in self.views}
        held = [view for name, view in self.views.items() if self.trust[name] == 1]
        held += [view for views in self.soft_couplings for view in views]
        self.held = {name for view in held for name in view.variables}
        # The descent itself draws these profiles to their rules, each as firmly as the data hold it.
        split = {u.block.variable for u in problem.updates if isinstance(u, Procrustes)}
        self.split = {name: own for name, view in self.views.items() for own in split & set(view.variables)}
        self.updates = [
            Procrustes(u.block, u.search) if u.block.variable in split else u for u in problem.updates
        ]

    def __call__(self, factors: State, state: State, rng: np.random.Generator | None = None) -> State:
        """With `rng`, signs that no single column's rules decide are drawn at random."""
        gains = {name: orientation(factors[name]) for name in self.views}
        for name, anchors in self.anchors.items():
            gains[name] = gains[name] * size_at(anchors, factors[name] * gains[name])
        if rng and self.has_signs:
            gains = {name: gain * rng.choice([-1, 1], gain.shape) for name, gain in gains.items()}
        if self.has_signs:
            self._choose_signs(factors, gains, state)
        earlier, duals = np.zeros(()), Duals()
        for _ in range(LIMITS.warm_rounds):
            state = self._approach(self._targets(factors, gains), state, duals, self.updates)
            misses = []
            for name, view in self.views.items():
                reached = evaluate(view, state)
                gain = np.vecdot(factors[name], reached)[..., None] / _squares(factors[name])
                gains[name] = np.where(np.abs(gain) > 1e-6 * np.abs(gains[name]), gain, gains[name])
                misses.append(1 - np.abs(gain) ** 2 * _squares(factors[name]) / _squares(reached))
            miss = np.sum([each.sum(axis=(1, 2)) for each in misses], axis=0)
            if np.median(np.abs(miss - earlier) / (miss + 1e-6)) < 0.01:
                break
            earlier = miss
        state = state | {name: factors[name] for name in self.baselines}
        if self.held | self.baselines != set(state):  # the matrix's other factors follow those that gave way
            state = self.problem.sweep(state, {}, frozen=self.held)
        return state

    def _targets(self, factors: State, gains: State) -> State:
        targets = {name: factors[name] * gains[name] for name in self.views}
        for carrier, names in self.groups:
            if carrier:
                targets[carrier] = factors[carrier] / np.prod(
                    [gains[n] for n in names if n != carrier], axis=0
                )
        return targets

    def _approach(self, targets: State, state: State, duals: Duals, updates: Sequence[Update]) -> State:
        total = self.problem.total
        terms: list[Summand] = [
            held_at(view, targets[n], total * self.trust[n]) for n, view in self.views.items()
        ]
        terms += [
            Proximity(left, right, HOLDING_WEIGHT * total / left.shape[1])
            for left, right in self.soft_couplings
        ]
        state = state | {variable: targets[name] for name, variable in self.split.items()}
        return Problem(updates, terms).sweep(state, duals)

    def _choose_signs(self, factors: State, gains: State, state: State) -> None:
        targets = self._targets(factors, gains)
        preference = {name: np.zeros(()) for name in self.views}
        for sign in (1, -1):
            signed = {name: sign * target for name, target in targets.items()}
            reached = self._approach(signed, state, {}, self.problem.updates)
            for name, view in self.views.items():
                cosine = np.vecdot(unit_columns(targets[name]), unit_columns(evaluate(view, reached))).real
                preference[name] = preference[name] + cosine[..., None]
        flips = {name: np.where(preference[name] < -1e-6, -1, 1) for name in self.views}
        for _, names in self.groups:  # signs must cancel within a tensor: overrule whichever cares least
            is_odd = np.prod([flips[name] for name in names], axis=0) < 0
            weakest = np.argmin([np.abs(preference[name]) for name in names], axis=0)
            for place, name in enumerate(names):
                flips[name] = np.where(is_odd & (weakest == place), -flips[name], flips[name])
        gains.update({name: gains[name] * flips[name] for name in self.views})


def _names(term: DataTerm) -> tuple[str, list[str]]:
    """The variable that carries the term's size, if any, and all of its variables."""
    carrier = term.tensor.carrier
    names = [name for view in term.views for name in view.variables]
    return "" if carrier is None else term.views[carrier].variables[0], names


def _squares(factor: np.ndarray) -> np.ndarray:
    return np.maximum(column_norms(factor) ** 2, 1e-100)
