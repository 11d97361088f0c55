"""Which starts found the same thing."""

import numpy as np

from cpdsl.engine.objective.views import State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.descent import Starts
from cpdsl.engine.search.spare import has_spare, is_degenerate
from cpdsl.kernels.linalg import unit_columns
from cpdsl.thresholds import LIMITS


def at_best(problem: Problem, costs: np.ndarray, share: float = 0.0) -> np.ndarray:
    share = share or problem.search.same_cost
    return costs <= costs.min() + share * abs(costs.min()) + LIMITS.exact * problem.total


def margin(problem: Problem, starts: Starts, is_spare: bool = False) -> float:
    """The share of the best cost within which starts agree. It is wider where there is no one minimum."""
    search, best = problem.search, starts.best()
    if is_spare or has_spare(problem, best.state, best.cost)[0]:
        return max(search.same_cost, search.spare_gain / 2)
    if search.spare_gain and is_degenerate(problem, best.state):
        return max(search.same_cost, LIMITS.rival_cost)
    return search.same_cost


def agreeing(problem: Problem, starts: Starts, is_spare: bool = False) -> np.ndarray:
    close = at_best(problem, starts.cost)
    widest = max(problem.search.same_cost, problem.search.spare_gain / 2, LIMITS.rival_cost)
    if (close == at_best(problem, starts.cost, widest)).all():  # the margin takes a pass over any weights
        return close
    return at_best(problem, starts.cost, margin(problem, starts, is_spare))


def is_confirmed(problem: Problem, starts: Starts, is_spare: bool = False) -> bool:
    return bool(agreeing(problem, starts, is_spare).sum() >= min(LIMITS.confirming, len(starts)))


def congruences(problem: Problem, state: State, reference: int) -> np.ndarray:
    """For each start, Tucker's congruence, multiplied over the modes, of its worst match to the reference."""
    worst = []
    for term in problem.cp_terms:
        units = [unit_columns(factor) for factor in term.factors(state)]
        cosines = np.abs(np.prod([unit[reference].conj() @ unit.mT for unit in units], axis=0))
        is_alive = cosines[reference].diagonal() > 0.5
        worst.append(cosines.max(axis=2)[:, is_alive].min(axis=1, initial=1.0))
    return np.min(worst, axis=0)
