"""Starting points: random, or given by the user."""

from collections.abc import Collection, Sequence

import numpy as np

from cpdsl.constraints.slices import by_slice, end_to_end
from cpdsl.engine.objective.quadratic import by_row, gram_times
from cpdsl.engine.objective.terms import Proximity, Summand
from cpdsl.engine.objective.views import Duals, State, evaluate
from cpdsl.engine.problem import Problem
from cpdsl.kernels.linalg import TINY, column_norms, unit_columns
from cpdsl.plan import Block, Given, View
from cpdsl.thresholds import LIMITS

HOLDING_WEIGHT = 1e4  # how much more a starting value counts than the data, so that penalties do not move it


def _draw(block: Block, is_signed: bool, rng: np.random.Generator) -> np.ndarray:
    if block.update == "pursuit":  # a mixture of all atoms would be nearly the same in every start
        values = np.zeros(block.shape, complex if block.is_complex else float)
        values[np.arange(len(values)), rng.integers(block.shape[1], size=len(values))] = 1
        return values
    if is_signed and not block.is_complex:
        return (block.sign or 1) * rng.random(block.shape) ** 2
    values = rng.standard_normal(block.shape)
    return values + 1j * rng.standard_normal(block.shape) if block.is_complex else values


def random_state(
    problem: Problem, generators: Sequence[np.random.Generator], share: np.ndarray | float = 1.0
) -> State:
    """One start from each generator, with a model that has about that share of the data's sum of squares."""
    blocks = [update.block for update in problem.updates]
    is_signed = any(block.sign for block in blocks)
    state = {}
    for block in blocks:
        drawn = unit_columns(np.stack([_draw(block, is_signed, rng) for rng in generators]))
        state[block.variable] = drawn if block.anchors is None else drawn * size_at(block.anchors, drawn)
    state = facing_the_data(problem, state)
    for block in blocks:
        if is_signed and not block.sign and block.shape[1] == 1:  # the data says little of a weight's sign
            flips = [
                rng.choice([-1, 1], block.shape, p=[LIMITS.flipped, 1 - LIMITS.flipped]) for rng in generators
            ]
            state[block.variable] = state[block.variable] * flips
    for term in problem.parts:
        factors = term.factors(state)
        overlaps = np.prod([factor.conj() @ factor.mT for factor in factors], axis=0).real
        size = np.sqrt(
            np.maximum(overlaps.sum(axis=(1, 2)), overlaps.trace(axis1=1, axis2=2))
        )  # they may cancel
        growth = np.sqrt(share * term.misfit.total) / np.where(size > 0, size, 1)
        carrier = term.tensor.carrier
        views = term.views if carrier is None else [term.views[carrier]]
        names = [view.variables[0] for view in views if view.variables]
        for name in names:
            state[name] = state[name] * growth[:, None, None] ** (1 / len(names))
    return state


def size_at(anchors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What makes each column as large as its anchors, which may be in any units."""
    wanted = column_norms(anchors)
    own = np.maximum(column_norms(values * (anchors != 0)), 1e-3 * column_norms(values))
    return np.where((wanted > 0) & (own > 0), wanted / np.maximum(own, TINY), 1)


def facing_the_data(problem: Problem, state: State, fitted: State | None = None) -> State:
    """With the signs of one factor of each tensor chosen so that every component resembles the data.

    A component that opposes the data would be set to zero by its first bounded factor, and stay there.
    If some are `fitted` already, with zeros for the new ones, these face what those leave of the data.
    """
    unsigned = {update.block.variable for update in problem.updates if not update.block.sign}
    if len(unsigned) == len(problem.updates):
        return state
    for term in problem.cp_terms:
        for index, view in enumerate(term.views):
            if isinstance(name := view.parts[0], str) and name in unsigned:
                rhs, gram = term.normal_equations(state, index)
                if fitted:
                    others = evaluate(view, fitted)
                    rhs = (rhs - gram_times(gram, others)) * ~others.any(axis=2, keepdims=True)
                likeness = np.vecdot(evaluate(view, state), rhs).real
                state = state | {name: state[name] * np.where(likeness < 0, -1, 1)[..., None]}
                break
        unsigned -= {name for view in term.views for name in view.variables}
    return state


def with_values(problem: Problem, given: Sequence[Given], state: State) -> State:
    """`state` with the given values in place."""
    proximities: list[Summand] = []
    for start in given:
        values = np.where(np.isnan(start.values), evaluate(start.view, state), start.values)
        if start.view.is_bare:
            name = start.view.variables[0]
            state = {**state, name: values.astype(complex) if state[name].dtype.kind == "c" else values.real}
        else:
            proximities.append(held_at(start.view, values, problem.total))
    direct = {start.view.variables[0] for start in given if start.view.is_bare}
    duals: Duals = {}
    nearest = Problem(problem.updates, proximities)
    for _ in range(50 if proximities else 0):
        before, state = state, nearest.sweep(state, duals, frozen=direct)
        if all(np.abs(state[n] - before[n]).max() <= 1e-6 * np.abs(before[n]).max() for n in state):
            break
    return state


def given_state(problem: Problem, given: Sequence[Given], state: State) -> State:
    """`state` with the given values in place, and the other variables fitted to them."""
    state = with_values(problem, given, state)
    settled = {name for start in given for name in start.view.variables}
    if len(settled) < len(state):
        signed = facing_the_data(problem, state)
        is_flipped = signed is not state
        state, cost = _completed(problem, state, settled)
        if is_flipped:  # a weak component can oppose the data and yet be right, so the fit decides
            signed, signed_cost = _completed(problem, signed, settled)
            is_better = (signed_cost < cost)[:, None, None]
            state = {name: np.where(is_better, signed[name], values) for name, values in state.items()}
    penalised = [
        u.block.variable for u in problem.updates if any(d.rule.has_cost for d in u.block.admm_constraints)
    ]
    return with_likely_profiles(problem, state, penalised)


def _completed(problem: Problem, state: State, settled: Collection[str]) -> tuple[State, np.ndarray]:
    duals: Duals = {}
    for _ in range(5):
        state = problem.sweep(state, duals, frozen=settled)
    return state, problem.cost(state, duals)


def with_likely_profiles(problem: Problem, state: State, names: Collection[str]) -> State:
    """Where a slice's score is near zero the profile is noise, and the mean profile is a better start."""
    state = dict(state)
    for update in problem.updates:
        name, slices = update.block.variable, update.block.slices
        if slices > 1 and name in names:
            curvature = by_row(problem.quadratic(update, state).diagonal(), update.block.shape[1])
            curvature = np.broadcast_to(curvature, state[name].shape)
            squares = by_slice(curvature, slices).mean(axis=-1, keepdims=True)
            profiles = by_slice(state[name], slices)
            trust = (squares / (squares + LIMITS.absent * squares.mean(axis=1, keepdims=True) + TINY)) ** 2
            mean = (trust * profiles).sum(axis=1, keepdims=True) / (trust.sum(axis=1, keepdims=True) + TINY)
            state[name] = end_to_end(mean + trust * (profiles - mean))
    return state


def held_at(view: View, values: np.ndarray, total: float) -> Proximity:
    squares = column_norms(values) ** 2
    return Proximity(
        view, values, HOLDING_WEIGHT * total / np.maximum(squares, 1e-30 * squares.max() + 1e-100)
    )
