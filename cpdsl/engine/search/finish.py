"""Taking the best starts from the surrogate's optimum to that of the data.

Starts at one minimum would all end in one place, so one of them, their leader, is finished for all. A start
that is clearly behind is not finished, and keeps its distance from the best.
"""

from dataclasses import dataclass, replace

import numpy as np

from cpdsl.engine.monitor import Monitor
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.agreement import at_best, congruences, is_confirmed
from cpdsl.engine.search.descent import Starts, descend
from cpdsl.engine.search.direct_fitting import DirectFitting
from cpdsl.engine.search.gradient_correction import corrected_descent
from cpdsl.engine.updates.parafac2 import SplitProcrustes
from cpdsl.thresholds import LIMITS


@dataclass(frozen=True)
class Finished:
    starts: Starts  # from an unfaithful surrogate only the best, part of the way
    is_faithful: bool


def finish(
    exact: Problem, surrogate: Problem, starts: Starts, monitor: Monitor, is_checked: bool = False
) -> Finished:
    """If `is_checked`, the work ends as soon as the best start has gained too much on the data."""
    leaders, followed, is_twin = _leaders(exact, starts, monitor.has_spare)
    ended: list[Starts] = []
    floor, reach = -np.inf, np.inf
    for leader in (starts.take([number]) for number in leaders):
        leader = _polished(exact, surrogate, leader, monitor)
        if surrogate is not exact:
            monitor.stage("finishing on the full data")
            monitor.acted.add("full_data")
        cost = exact.fresh_cost(leader.state, leader.duals)
        if is_checked and not ended and not exact.local:
            is_stuck = not leader.converged[0] and any(term.misfit.gain < 1 for term in surrogate.data)
            most = 1 + max(LIMITS.unfaithful, exact.search.same_cost)
            floor = np.inf if is_stuck else (cost[0] - LIMITS.exact * exact.total) / most
        to_beat = min((done.cost[0] for done in ended), default=np.inf)
        was_at_rest = leader.converged[0] and not exact.local and exact.is_monotone
        leader = replace(leader, cost=cost, converged=leader.converged & (surrogate is exact))
        further = leader
        is_loose = leader.converged[0] and exact.search.tolerance > LIMITS.loose  # the start has met it
        if not (is_loose or (was_at_rest and cost[0] - reach > to_beat)):
            unsettled = replace(leader, converged=np.zeros(1, bool))
            further = _on_the_data(exact, surrogate, unsettled, to_beat, floor, monitor)
        further = _untrapped(exact, further, leader, monitor)
        ended.append(further if monitor.interrupted else _settled(further, leader, ended))
        if len(ended) == 1:  # what the data give one start shows how far they can move another
            reach = LIMITS.correction_horizon * (cost[0] - further.cost[0])
        has_changed = is_checked and exact.local and not _is_alike(exact, starts, leader, ended[-1])
        if ended[-1].cost[0] < floor or (has_changed and len(ended) == 1):
            return Finished(ended[-1], is_faithful=False)

    rivals = Starts.join(ended)
    behind = np.nan_to_num(starts.cost - starts.cost[leaders[0]], nan=np.inf, posinf=np.inf)
    costs = np.where(followed < 0, rivals.cost[0] + behind, rivals.cost[followed])
    # Only a finished start may be the best, so the others cost a trifle more.
    costs = np.where(is_twin, costs, np.nextafter(costs, np.inf))
    chosen = np.where(is_twin, followed, len(rivals) + np.arange(len(starts)))
    return Finished(replace(Starts.join([rivals, starts]).take(chosen), cost=costs), is_faithful=True)


def _is_alike(exact: Problem, starts: Starts, before: Starts, after: Starts) -> bool:
    """Least squares stands in for counts if it is sure of its components. Their costs cannot be compared."""
    congruence = congruences(exact, Starts.join([before, after]).state, 1)[0]
    return is_confirmed(exact, starts) and congruence >= LIMITS.kept_components


def _untrapped(exact: Problem, further: Starts, leader: Starts, monitor: Monitor) -> Starts:
    """Loosely held profiles can follow the noise to where their gaps will not close. The start is then
    finished anew, with all profiles held alike.
    """
    updates = [u.general() if isinstance(u, SplitProcrustes) else u for u in exact.updates]
    is_open = further.converged[0] and np.max(exact.primal_residual(further.duals)) > LIMITS.unclosed
    if updates == list(exact.updates) or not is_open:
        return further
    closed = restore_feasibility(exact, further)
    if closed.cost[0] <= (1 + LIMITS.rival_cost) * min(further.cost[0], leader.cost[0]):
        return closed
    firm, search = Problem(updates, exact.terms, exact.balances), exact.search
    again = descend(firm, replace(leader, duals={}), search.tolerance, search.max_iterations, monitor)
    again = restore_feasibility(exact, again)
    return closed if closed.converged[0] and closed.cost[0] < again.cost[0] else again


def _settled(further: Starts, leader: Starts, ended: list[Starts]) -> Starts:
    """A descent that came to no rest, and gained next to nothing, gives way to a start that did.

    Such a one has crept down a degenerate valley, or ADMM has drifted off constraints that are not convex.
    """
    for other in (leader, *ended):
        if (
            other.converged[0] > further.converged[0]
            and further.cost[0] * (1 + LIMITS.rival_cost) > other.cost[0]
        ):
            behind = np.maximum(further.cost, np.nextafter(other.cost, np.inf))
            return leader if other is leader else replace(further, cost=behind)
    return further


def _leaders(problem: Problem, starts: Starts, has_spare: bool) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The best start, and those nearly as good that found another minimum.

    Also, for each start, the place in that list of the leader that it follows, or -1; and whether it has the
    leader's components, and not only its cost.
    """
    is_waiting = at_best(problem, starts.cost, LIMITS.rival_cost)
    followed, is_twin, leaders = np.full(len(starts), -1), np.zeros(len(starts), bool), list[int]()
    # Free profiles end anywhere along one flat valley, and spare components anywhere in the noise.
    most = 1 if problem.search.resolution or has_spare else LIMITS.most_rivals
    while is_waiting.any() and len(leaders) < most:
        leader = int(np.flatnonzero(is_waiting)[starts.cost[is_waiting].argmin()])
        is_alike = is_waiting & (congruences(problem, starts.state, leader) >= LIMITS.same_components)
        is_alike[leader] = True
        is_level = at_best(problem, np.where(is_waiting, starts.cost, np.inf), LIMITS.joined)
        followed[is_alike | is_level] = len(leaders)
        is_twin |= is_alike
        is_waiting &= ~(is_alike | is_level)
        leaders.append(leader)
    return leaders, followed, is_twin


def _polished(exact: Problem, surrogate: Problem, start: Starts, monitor: Monitor) -> Starts:
    """Converged on the surrogate, where its sweeps are so much cheaper that this pays."""
    search, fitting = exact.search, DirectFitting(surrogate)
    if len(start.histories[0]) and (
        fitting.is_direct or (search.is_multiset and surrogate is not exact and exact.is_monotone)
    ):
        return fitting.descend(start, search.tolerance, search.max_iterations, monitor)
    return start


def _on_the_data(
    exact: Problem, surrogate: Problem, start: Starts, to_beat: float, floor: float, monitor: Monitor
) -> Starts:
    """It stops early where it cannot reach `to_beat`, or has fallen below `floor`."""
    search = exact.search
    if (
        "gradient_correction" in search.stages
        and surrogate is not exact
        and start.cost[0] > 10 * LIMITS.exact * exact.total
    ):
        monitor.acted.add("gradient_correction")
        start, is_over = corrected_descent(exact, surrogate, start, to_beat, floor, monitor)
        if is_over:
            return start
    if surrogate is exact and "restore_feasibility" in search.stages and not search.resolution:
        # ADMM can drift off rules that are not convex. The start then stands as it was.
        limit = min(search.max_iterations, len(start.histories[0]) + LIMITS.trial_sweeps)
        before, start = start, descend(exact, start, search.tolerance, limit, monitor, to_beat, floor)
        has_drifted = start.cost[0] > before.cost[0] + LIMITS.rival_cost * abs(before.cost[0])
        if has_drifted or start.converged[0] or len(start.histories[0]) < limit:
            return start
    return descend(exact, start, search.tolerance, search.max_iterations, monitor, to_beat, floor)


def restore_feasibility(exact: Problem, best: Starts) -> Starts:
    """Close the gaps that ADMM has left. If that costs much, it had not come to rest on the constraints."""
    state = exact.restore_feasibility(best.state)
    cost = exact.fresh_cost(state)
    is_at_rest = cost <= (1 + LIMITS.unfaithful) * best.cost + LIMITS.exact * exact.total
    return Starts(state, cost, best.converged & is_at_rest, best.histories)
