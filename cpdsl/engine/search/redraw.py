"""Leaving a local minimum by drawing a component afresh.

The usual false minimum spends two components on one compound, or lets one die, and misses a weak compound.
So a component is dropped, the others make do without it, and it comes back at the size of the residual,
where it is drawn to whatever they cannot explain.
"""

import numpy as np

from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.objective.views import State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.agreement import agreeing, at_best, congruences, is_confirmed, margin
from cpdsl.engine.search.batch import Batch
from cpdsl.engine.search.descent import Starts, take
from cpdsl.engine.search.following import may_follow
from cpdsl.engine.search.spare import contributions, is_degenerate
from cpdsl.engine.search.starting_points import facing_the_data, random_state
from cpdsl.kernels.linalg import column_norms
from cpdsl.thresholds import LIMITS


def reinitialise_dead(batch: Batch, starts: Starts) -> Starts:
    """Leaves alone the components of a start that was given, unless they have vanished."""
    is_dead = _sizes(batch.problem, starts.state) <= LIMITS.dead * batch.problem.total
    ailing = np.flatnonzero(is_dead.any(axis=1))
    return (
        starts.improved(ailing, _redrawn(batch, starts, ailing, is_dead[ailing])) if len(ailing) else starts
    )


def redraw_weakest(batch: Batch, starts: Starts) -> Starts:
    """Redraws it in the best start if it does next to nothing, and in the others while the best is
    unconfirmed.
    """
    problem = batch.problem
    for _ in range(LIMITS.redraws):
        worth, best = contributions(problem, starts.state), starts.cost.argmin()
        is_chosen = ~at_best(problem, starts.cost) & (not is_confirmed(problem, starts))
        is_chosen[best] = worth[best].min() < LIMITS.idle_share * starts.cost[best]
        # Informed starts can all err alike, and direct fitting makes a second look cheap.
        is_chosen[best] |= batch.fitting.is_direct and worth[best].min() < LIMITS.faint * starts.cost[best]
        if _is_cut_short(batch, starts) or not len(chosen := np.flatnonzero(is_chosen)):
            break
        is_weakest = np.arange(worth.shape[1]) == worth[chosen].argmin(axis=1)[:, None]
        is_dead = _sizes(problem, starts.state)[chosen] <= LIMITS.dead * problem.total
        redrawn = _redrawn(batch, starts, chosen, is_weakest | is_dead)
        before, starts = starts.cost, starts.improved(chosen, redrawn)
        has_gained = starts.cost < before - margin(problem, starts) * np.abs(before)
        if not (has_gained & at_best(problem, starts.cost)).any():
            break
    return starts


def redraw_each(batch: Batch, starts: Starts) -> Starts:
    """Equal costs with other components are the mark of a plateau, on which a compound is split in two.

    Where cells are missing, neither piece need look weak. So each component of the best start is dropped in
    turn. If most starts end elsewhere, minima are many and any component may be misspent.
    """
    problem, best = batch.problem, starts.cost.argmin(0, keepdims=True)
    alike = congruences(problem, starts.state, int(best[0]))[agreeing(problem, starts)]
    is_minority = 2 * len(alike) < min(len(starts), LIMITS.starts)
    is_one = alike.min() >= LIMITS.same_components or problem.search.resolution  # profiles differ by noise
    if (is_one and not is_minority) or _is_cut_short(batch, starts):
        return starts
    count = sum(term.tensor.rank for term in problem.cp_terms)
    picks = np.eye(count, dtype=bool)[batch.generators[0].permutation(count)[: LIMITS.batch]]
    rest, cost = _without(batch, starts.take(best.repeat(len(picks))), picks), starts.cost.min()
    sizes = picks @ _sizes(problem, starts.state)[best[0]]
    is_missed = rest.cost - cost > np.maximum(LIMITS.idle_share * abs(cost), LIMITS.cancelled * sizes)
    if not len(tried := np.flatnonzero(is_minority | ~is_missed)):
        return starts
    rest = rest.take(tried)
    # Components that cancelled leave the others in a swamp, which a loose tolerance takes for a minimum.
    if alike.min() < LIMITS.same_components or is_degenerate(problem, take(starts.state, best)):
        rest = batch.fitting.descend(rest, LIMITS.loose, 3 * LIMITS.regrouping_sweeps, batch.monitor)
    redrawn = _completed(batch, rest, best.repeat(len(tried)), picks[tried], starts.best())
    return starts.improved(best, redrawn.best())


def _is_cut_short(batch: Batch, starts: Starts) -> bool:
    """A best start that ran out of iterations is at no minimum, false or true."""
    return len(starts.histories[starts.cost.argmin()]) >= batch.plan.search.max_iterations


def _redrawn(batch: Batch, starts: Starts, places: np.ndarray, chosen: np.ndarray) -> Starts:
    """`chosen` is `[place, component]`, with the components of all tensors side by side."""
    return _completed(batch, _without(batch, starts.take(places), chosen), places, chosen, starts.best())


def _without(batch: Batch, starts: Starts, chosen: np.ndarray) -> Starts:
    state = _dropped(batch.problem, starts.state, chosen)
    return batch.fitting.descend(
        Starts.fresh(state), LIMITS.regrouping_tolerance, LIMITS.regrouping_sweeps, batch.monitor
    )


def with_each_redrawn(batch: Batch, start: Starts) -> Starts:
    """A start for each component, which has yet to descend."""
    picks = np.eye(sum(term.tensor.rank for term in batch.problem.cp_terms), dtype=bool)[: LIMITS.batch]
    places = np.zeros(len(picks), int)
    return _refilled(batch, _without(batch, start.take(places), picks), places, picks)


def _refilled(batch: Batch, rest: Starts, places: np.ndarray, chosen: np.ndarray) -> Starts:
    share = np.clip(np.nan_to_num(rest.cost / batch.problem.total), 1e-12, 1)
    drawn = random_state(batch.problem, [batch.generators[n] for n in places], share)
    state = _with_components(batch.problem, rest.state, drawn, chosen)
    return Starts.fresh(facing_the_data(batch.problem, state, _dropped(batch.problem, rest.state, chosen)))


def _completed(batch: Batch, rest: Starts, places: np.ndarray, chosen: np.ndarray, best: Starts) -> Starts:
    redrawn = _refilled(batch, rest, places, chosen)
    if not (best.converged[0] and may_follow(batch.problem)):
        return batch.descend(redrawn, best.cost[0])
    return batch.descend(Starts.join([redrawn, best])).take(np.arange(len(redrawn)))


def _dropped(problem: Problem, state: State, chosen: np.ndarray) -> State:
    return _with_components(problem, state, dict.fromkeys(state, np.zeros(())), chosen)


def _with_components(problem: Problem, state: State, others: State, chosen: np.ndarray) -> State:
    state, ends = dict(state), np.cumsum([term.tensor.rank for term in problem.cp_terms])
    for term, mask in zip(problem.cp_terms, np.split(chosen, ends[:-1], axis=1), strict=True):
        for name in (view.parts[0] for view in term.views):
            if isinstance(name, str):
                state[name] = np.where(mask[..., None], others[name], state[name])
    return state


def _sizes(problem: Problem, state: State) -> np.ndarray:
    def of(term: DataTerm) -> np.ndarray:
        return term.weight * np.prod([column_norms(f)[..., 0] ** 2 for f in term.factors(state)], axis=0)

    return np.hstack([of(term) for term in problem.cp_terms])
