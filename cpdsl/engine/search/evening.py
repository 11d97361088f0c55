"""PARAFAC2 whose cells have weights, on an even copy of its data."""

import numpy as np

from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.problem import Problem
from cpdsl.engine.tensor.misfit import CompressedMisfit
from cpdsl.plan import Cells


def evened(problem: Problem) -> Problem:
    """With the bilinear fit as the data, which direct fitting can take."""
    term = problem.data[0]
    block = next((u.block for u in problem.updates if u.block.update == "procrustes"), None)
    if not block or problem.terms != problem.parts[:1] or term.misfit.cells.weights is None or problem.local:
        return problem
    rows, spectra = term.misfit.bilinear(term.tensor.summed_rank, block.slices)
    share = term.misfit.residual_cost([rows[None], spectra[None]])[0] / (term.misfit.total or 1)
    cells = Cells(term.misfit.cells.weighted, None, np.vdot(rows, rows).real * (1 + share))
    misfit = CompressedMisfit(cells, term.misfit.tasks, np.ascontiguousarray(rows.T), [None, spectra], 1.0)
    return Problem(problem.updates, [DataTerm(term.tensor, misfit)])
