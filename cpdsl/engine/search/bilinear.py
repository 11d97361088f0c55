"""The bilinear fit of stacked slices, X ≈ Zᵀ C, which knows nothing of what ties them."""

import numpy as np

from cpdsl.engine.memo import Memo
from cpdsl.engine.objective.quadratic import (
    HessianTerm,
    Quadratic,
    by_row,
    diagonal_gram,
    gram_diagonal,
    mean_in_runs,
)
from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.problem import Problem
from cpdsl.engine.tensor.misfit import CompressedMisfit
from cpdsl.kernels.linalg import TINY, adjoint, inner
from cpdsl.plan import Cells
from cpdsl.thresholds import LIMITS


def evened(problem: Problem, rng: np.random.Generator) -> Problem:
    """PARAFAC2 whose cells have weights, with its bilinear fit as the data. Direct fitting can take that."""
    term, block = (
        problem.data[0],
        next((u.block for u in problem.updates if u.block.update == "procrustes"), None),
    )
    if not block or problem.terms != problem.parts[:1] or term.misfit.cells.weights is None or problem.local:
        return problem
    rows, spectra, share = bilinear_fit(term, block.slices, rng)
    cells = Cells(term.misfit.cells.weighted, None, np.vdot(rows, rows).real * (1 + share))
    misfit = CompressedMisfit(cells, term.misfit.tasks, np.ascontiguousarray(rows.T), [None, spectra], 1.0)
    return Problem(problem.updates, [DataTerm(term.tensor, misfit)])


def bilinear_fit(
    term: DataTerm, slices: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """As `[component, row]` and orthonormal `[component, channel]`, and the share of the cost that is left.

    A row with few cells would be wild, and so look pure. So where cells have weights, the rows of a slice
    have a normal prior with their own variances along the principal axes, as in probabilistic PCA.
    """
    misfit, shape = term.misfit, term.misfit.cells.weighted.shape
    rank = min(term.tensor.summed_rank, *shape)
    rows, spectra = (rng.standard_normal((1, rank, size)) for size in shape)
    is_even, ridge, cost = misfit.cells.weights is None, np.zeros((1, rank, 1)), np.inf
    for sweep in range(LIMITS.bilinear_sweeps * (1 if is_even else 5)):
        if sweep:
            rhs, gram = misfit.normal_equations([rows, spectra], 1)
            spectra = _solved(rhs, gram)
            before, cost = cost, max(misfit.total - inner(rhs, spectra)[0], LIMITS.exact * misfit.total)
        directions, triangle = np.linalg.qr(spectra.mT)
        rows = triangle @ rows
        axes = np.linalg.eigh(rows @ adjoint(rows))[1]
        spectra = (directions @ axes).mT
        if sweep and not is_even:
            variances = mean_in_runs(np.abs(adjoint(axes) @ rows) ** 2, slices)
            shares = variances.sum(axis=1, keepdims=True) / variances.sum()
            variances = np.maximum(variances, 0.1 * variances.sum(axis=2, keepdims=True) * shares)
            noise = cost / max(
                np.count_nonzero(np.asarray(misfit.cells.weighted)) - rows.size / 2, rows.size / 2
            )
            ridge = by_row(noise * shares * slices / (variances + TINY), shape[0])
        rhs, gram = misfit.normal_equations([rows, spectra], 0)
        if not (is_even or sweep):
            ridge = 0.1 * gram_diagonal(gram).mean(axis=2, keepdims=True)
        rows = _solved(rhs, gram + diagonal_gram(ridge))
        if sweep and cost > 0.99 * before:
            break
    return rows[0], spectra[0], cost / (misfit.total or 1)


def _solved(rhs: np.ndarray, gram: np.ndarray) -> np.ndarray:
    return Quadratic(rhs, (HessianTerm(gram),)).solver(Memo())(rhs)
