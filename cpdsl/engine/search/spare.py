"""Components that the data do not need, as where the rank is too high.

Such a fit has no one minimum to find. A spare component fits noise in any of many ways, or shares a compound
with another, or two cancel each other and grow without end.
"""

import numpy as np

from cpdsl.engine.objective.quadratic import by_row, unshared
from cpdsl.engine.objective.views import State
from cpdsl.engine.problem import Problem
from cpdsl.kernels.linalg import unit_columns
from cpdsl.thresholds import LIMITS


def has_spare(problem: Problem, state: State, cost: np.ndarray) -> np.ndarray:
    """For each start, whether some component explains little, beside the cost and beside the others."""
    if not problem.search.spare_gain or any(term.misfit.is_majorised for term in problem.data):
        return np.zeros(len(cost), bool)
    worth = contributions(problem, state)
    return worth.min(axis=1) < np.minimum(LIMITS.idle_share * cost, LIMITS.spare * worth.max(axis=1))


def is_degenerate(problem: Problem, state: State) -> bool:
    """Whether two components of any start largely cancel each other."""
    units = ([unit_columns(factor) for factor in term.factors(state)] for term in problem.cp_terms)
    return any(np.prod([u.conj() @ u.mT for u in own], axis=0).real.min() < LIMITS.opposed for own in units)


def contributions(problem: Problem, state: State) -> np.ndarray:
    """What the cost would rise by without each component, if one factor could adapt: Σ f_r² / (G⁻¹)_rr.

    A component that tensors share is as useful as the tensor that needs it most.
    """
    by_term = []
    for term in problem.data:
        # In a sum, the components of the other terms can make up for it too.
        ends = np.cumsum([part.tensor.rank for part in term.parts if not part.tensor.is_baseline])
        factors = term.factors(state)
        factors, rises = [f[:, : ends[-1]] for f in factors] if term.tensor.added else factors, []
        for mode, factor in enumerate(factors):
            own = by_row(unshared(term.misfit.gram(factors, mode)), factor.shape[-1])
            rises.append(np.vecdot(factor, own * factor).real)
        by_term += np.split(term.weight * np.nan_to_num(np.min(rises, axis=0)), ends[:-1], axis=1)
    names = [
        {view.parts[0] for view in term.views if isinstance(view.parts[0], str)} for term in problem.cp_terms
    ]
    return np.hstack(
        [
            np.max(
                [rise for rise, theirs in zip(by_term, names, strict=True) if theirs is own or theirs & own],
                axis=0,
            )
            for own in names
        ]
    )
