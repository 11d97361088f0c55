"""A model without its baselines, of the data less a rough estimate of them.

Random starts would spend their components on a large baseline, and give it back only slowly. The rough
baseline goes through the rows in which the summed signal has no peak. Where peaks fill the window, some of
them leak into it, but only with the compounds' spectra. So a second guess reads each run's curve from the
other directions, and lets all runs together show how high the baseline lies. The two seldom fail together.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cpdsl.ir import Baseline, Model, Term
from cpdsl.kernels import floor
from cpdsl.kernels.bilinear import bilinear_fit, leading_directions
from cpdsl.kernels.linalg import TINY
from cpdsl.result.slices import evaluated, multiply_out, scaled_factors
from cpdsl.summands import baseline_term, cp_terms


def without_baselines(
    model: Model, fitted: Mapping[str, np.ndarray] | None = None, by_spectra: bool = False
) -> Model:
    """With the unknowns of a fit, less that fit's. Complex data keep theirs: their peaks have no side."""

    def less(term: Term) -> Term:
        if not (baseline := term.baseline) or term.data.values.dtype.kind == "c":
            return term
        if fitted:
            scaled = scaled_factors(evaluated(baseline_term(term, baseline), fitted), term.data.scaling)
            left = term.data.whole() - multiply_out(scaled, baseline.across)
        else:
            left = _above_the_floor(term, baseline, by_spectra)
        return replace(term, baseline=None, data=replace(term.data, values=np.ascontiguousarray(left)))

    return replace(model, terms=tuple(map(less, model.terms)))


def _above_the_floor(term: Term, baseline: Baseline, by_spectra: bool) -> np.ndarray:
    moved = np.moveaxis(term.data.whole(), (baseline.across, baseline.mode), (0, 1))
    cells = moved.reshape(*moved.shape[:2], -1)
    is_seen = ~np.isnan(cells)
    spelt = baseline_term(term, baseline)
    ones = {u.name: np.ones(u.shape) for expr in spelt.factors for u in expr.unknowns}
    basis = evaluated(spelt, ones)[baseline.mode][..., : baseline.degree + 1].mT
    basis = basis * term.data.scaling.get(baseline.mode, 1)

    rank, has_row = sum(each.rank for each in cp_terms(term)), is_seen.any(axis=2)
    filled = cells if is_seen.all() else _filled(cells, is_seen)
    if by_spectra and not is_seen.all():
        filled = _refilled(filled, is_seen, rank + baseline.rank)
    floors = floor.coefficients(filled, basis, floor.between_peaks(filled.sum(axis=2), basis, has_row))
    if by_spectra:
        lines = floor.coefficients(filled, basis, has_row)
        spectra = leading_directions((filled - basis.mT @ lines)[has_row], rank)
        curves = basis.mT @ _curves(lines, floors, spectra, baseline.rank)
        curves, rows = curves.reshape(-1, curves.shape[2]).T, filled.reshape(-1, cells.shape[2])
        guess = floor.fitted(rows, curves, floor.between_peaks(rows.sum(axis=1), curves, has_row.ravel()))
    else:
        shapes = np.linalg.svd(floors.reshape(-1, floors.shape[2]), full_matrices=False).Vh[: baseline.rank]
        guess = basis.mT @ (floors @ shapes.T @ shapes)
    return np.moveaxis(moved - guess.reshape(moved.shape), (0, 1), (baseline.across, baseline.mode))


def _curves(lines: np.ndarray, floors: np.ndarray, spectra: np.ndarray, count: int) -> np.ndarray:
    """The polynomials that the channels share, as `[run, term, count]`.

    Within the span of the `spectra` only the floors are of use, and they count by how much more they scatter.
    """
    within, beyond = floors @ spectra, lines - lines @ spectra @ spectra.T
    parts = [each.reshape(-1, each.shape[2]) for each in (within, beyond, floors)]
    near, far = (np.linalg.norm(np.linalg.svdvals(each)[count:]) for each in parts[1:])
    both = np.hstack([parts[0] * max(near / (far + TINY), 1e-6), parts[1]])
    return np.linalg.svd(both, full_matrices=False).U[:, :count].reshape(*lines.shape[:2], -1)


def _filled(cells: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """A missing cell takes the value of the last one before it along the baseline, or else of the first."""
    rows = np.arange(cells.shape[1])[:, None]
    nearest = np.maximum.accumulate(np.where(is_seen, rows, is_seen.argmax(axis=1, keepdims=True)), axis=1)
    return np.nan_to_num(np.take_along_axis(cells, nearest, axis=1))


def _refilled(cells: np.ndarray, is_seen: np.ndarray, rank: int) -> np.ndarray:
    """The cells that are not seen follow a bilinear fit."""
    seen, weights = (each.reshape(-1, cells.shape[2]) for each in (np.where(is_seen, cells, 0), is_seen))
    rows, spectra = bilinear_fit(seen, weights, rank, len(cells))
    return np.where(is_seen, cells, (rows.T @ spectra).reshape(cells.shape))
