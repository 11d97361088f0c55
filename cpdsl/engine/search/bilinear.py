"""The bilinear fit of stacked slices, X ≈ Zᵀ C, which knows nothing of what ties them."""

import numpy as np

from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.problem import Problem
from cpdsl.engine.tensor.misfit import CompressedMisfit
from cpdsl.kernels.bilinear import bilinear_fit
from cpdsl.plan import Cells


def evened(problem: Problem) -> Problem:
    """PARAFAC2 whose cells have weights, with its bilinear fit as the data. Direct fitting can take that."""
    term = problem.data[0]
    block = next((u.block for u in problem.updates if u.block.update == "procrustes"), None)
    if not block or problem.terms != problem.parts[:1] or term.misfit.cells.weights is None or problem.local:
        return problem
    rows, spectra = stacked_fit(term, block.slices)
    share = term.misfit.residual_cost([rows[None], spectra[None]])[0] / (term.misfit.total or 1)
    cells = Cells(term.misfit.cells.weighted, None, np.vdot(rows, rows).real * (1 + share))
    misfit = CompressedMisfit(cells, term.misfit.tasks, np.ascontiguousarray(rows.T), [None, spectra], 1.0)
    return Problem(problem.updates, [DataTerm(term.tensor, misfit)])


def stacked_fit(term: DataTerm, slices: int) -> tuple[np.ndarray, np.ndarray]:
    """As `[component, row]` and orthonormal `[component, channel]`."""
    weighted, weights = term.misfit.cells.weighted, term.misfit.cells.weights
    weights = None if weights is None else np.asarray(weights)
    return bilinear_fit(np.asarray(weighted), weights, term.tensor.summed_rank, slices)
