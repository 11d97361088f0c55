"""Giving the baseline whatever pedestal the profiles stand on.

Where a baseline g ⊗ s can pass a multiple of g to a component's profile, in exchange for some of that
component's spectrum, the fit hardly changes but the area does. That is so wherever profiles vary freely, the
baseline is faint, or a compound's amounts follow it, as those of replicates do. Least squares then ends
anywhere along that line. A chromatographer would let the peaks come down to zero, and so does this.
"""

from dataclasses import replace

import numpy as np

from cpdsl.engine.inspection import shared_by_neighbours
from cpdsl.engine.monitor import Monitor
from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.objective.views import State, evaluate
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.descent import Starts, descend
from cpdsl.engine.search.starting_points import random_state, with_values
from cpdsl.kernels import floor
from cpdsl.plan import Given, Slot
from cpdsl.thresholds import LIMITS


def with_fitted_baselines(problem: Problem, state: State) -> State:
    """To what the components leave. The baselines must be there too, unless it is a single start.

    They are only where that begins.
    """
    state = random_state(problem, [np.random.default_rng(problem.search.seed)]) | state
    frozen = set(problem.variables) - _baseline_variables(problem)
    cost = np.array(np.inf)
    for _ in range(LIMITS.baseline_sweeps):
        state = problem.sweep(state, {}, frozen)
        before, cost = cost, problem.cost(state)
        if (before - cost < LIMITS.regrouping_tolerance * cost).all():
            break
    return state


def levelled(problem: Problem, best: Starts, before: State | None, monitor: Monitor) -> Starts:
    """The components, fitted again over a baseline that is held; unless the data insist on the pedestals.

    `before` is where the descent began, if that was a fit: it has not yet drifted.
    """
    if monitor.interrupted or not _without_pedestals(problem, best.state):
        return best
    own, search = _baseline_variables(problem), problem.search
    others = [update for update in problem.updates if update.block.variable not in own]
    held = Problem(others, problem.terms, problem.balances)
    most, limit = (
        best.cost[0] + _allowance(problem, best.state),
        len(best.histories[0]) + search.max_iterations,
    )

    def lowered_from(state: State, level: Starts | None = None) -> Starts | None:
        for _ in range(LIMITS.levellings):
            if not (lowered := _without_pedestals(problem, state)) and level:
                break
            state = with_fitted_baselines(problem, with_values(problem, lowered, state))
            start = replace(Starts.fresh(state), histories=best.histories)
            tried = descend(held, start, search.tolerance, limit, monitor)
            if monitor.interrupted or not tried.cost[0] <= most or tried.converged[0] < best.converged[0]:
                break
            monitor.acted.add("level_baseline")
            # Coming to rest over a held baseline says nothing of a descent that was cut short.
            level, state = replace(tried, converged=best.converged), tried.state
        return level

    return (
        (lowered_from(with_fitted_baselines(problem, before)) if before else None)
        or lowered_from(best.state)
        or best
    )


def _baseline_variables(problem: Problem) -> set[str]:
    return {name for p in problem.parts if p.tensor.is_baseline for v in p.views for name in v.variables}


def _profiles(term: DataTerm) -> list[Slot]:
    """The fitted factors that run along the term's baseline, if it has one."""
    *parts, last = term.parts
    slots = [part.tensor.slots[last.tensor.baseline[0]] for part in parts] if last.tensor.baseline else []
    return [slot for slot in slots if slot.view.variables]


def _in_slices(slot: Slot, state: State) -> np.ndarray:
    """`[column, slice, row]`, with one slice where the factor does not vary."""
    values = evaluate(slot.view, state)[0]
    return values.reshape(len(values), -1, slot.grid[1] if slot.grid[1] > 1 else slot.grid[0])


def _without_pedestals(problem: Problem, state: State) -> list[Given]:
    lowered = []
    # A stated curve, such as a decay, says itself where its zero lies.
    curves = {update.block.variable for update in problem.updates if update.block.update == "gauss_newton"}
    for term in problem.data:
        for slot in (slot for slot in _profiles(term) if curves.isdisjoint(slot.view.variables)):
            baseline, profiles = term.parts[-1].tensor, _in_slices(slot, state)
            assert baseline.baseline
            along, count = baseline.baseline
            basis = _in_slices(baseline.slots[along], state)[:count].swapaxes(0, 1)
            seen, sizes = np.broadcast_to(basis.any(axis=1), profiles.shape), np.abs(profiles)
            least = LIMITS.pedestal * sizes.mean(axis=(1, 2))
            if np.iscomplexobj(profiles) or ((sizes <= least[:, None, None]) & seen).mean((1, 2)).min() > 0.2:
                continue  # this many rows at zero leave no room for a pedestal
            kept = floor.between_peaks(profiles * _upright(profiles), basis, seen)
            pedestals = floor.fitted(profiles[..., None], basis, kept)
            if (np.abs(pedestals.mean(axis=(1, 2, 3))) > least).any():
                lowered.append(Given(slot.view, (profiles - pedestals[..., 0]).reshape(1, *slot.view.shape)))
    return lowered


def _upright(profiles: np.ndarray) -> np.ndarray:
    """A profile of both signs has its peak on the side to which it strays furthest."""
    skew = ((profiles - profiles.mean(axis=-1, keepdims=True)) ** 3).sum(axis=-1, keepdims=True)
    return np.where((skew < 0) & (profiles.min(axis=-1, keepdims=True) < 0), -1, 1)


def _allowance(problem: Problem, state: State) -> float:
    """What pedestals can gain without being real.

    Lifted off a bound, each entry of a profile fits its noise, which gains one cell's variance. And a gain
    that is less than the misfit that remains may be more of that misfit. The misfit is the part of the
    residuals that neighbouring rows share.
    """
    allowance, variables = 0.0, {name: values[0].T for name, values in state.items()}
    for term in problem.data:
        if slots := _profiles(term):
            tensor, cells = term.tensor, term.tensor.cells.weighted
            share = sum(np.prod(slot.view.shape) for slot in slots) / np.prod(cells.shape)
            if isinstance(cells, np.ndarray):
                share += shared_by_neighbours(tensor, variables, slots[0].mode)
            term.begin_sweep(state)
            allowance += share * term.cost(state)[0]
    return allowance + LIMITS.exact * problem.total
