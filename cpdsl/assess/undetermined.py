"""Rows without data, and scores and profiles that the observed cells do not determine.

With the other factors held, a sample's scores have the information matrix G = Σ k̄ kᵀ, summed over its
observed cells, where k holds the other factors' products for a cell. Their covariance is σ² G⁻¹.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from cpdsl import ir
from cpdsl.assess.components import is_fitted, named
from cpdsl.assess.fit import Fit, median
from cpdsl.constraints.shifted import Shifted
from cpdsl.dataset import SLAB_BYTES
from cpdsl.kernels.shrinkage import squares
from cpdsl.result import Finding, NamedMatrix, SlicedMatrix
from cpdsl.result.slices import declared_order, row_information, take_rows, whole_information
from cpdsl.wording import listed


def variances(gram: np.ndarray) -> np.ndarray:
    """The diagonal of each inverse: huge, but finite, for what the information does not determine."""
    own = gram.diagonal(axis1=-2, axis2=-1).real.clip(1e-150)
    cosines = gram / np.sqrt(own[..., None] * own[..., None, :])
    return np.linalg.inv(cosines + 1e-13 * np.eye(own.shape[-1])).diagonal(axis1=-2, axis2=-1).real / own


def undetermined(variance: np.ndarray, usual: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Scores whose standard error is over three times the `usual` one, and large beside these `scores`.

    The more of a component is unseen, the more its score rests on the errors of the loadings, so the less
    error is allowed: a tenth of a typical score at ten times the usual error, a hundredth at a hundred times.
    """
    growth = np.sqrt(variance / usual)
    return (growth > 3) & (growth * np.sqrt(variance) > np.sqrt(np.nanmean(np.abs(scores) ** 2, axis=0)))


def fixed_entries(fit: Fit, by_score: bool) -> list[np.ndarray]:
    """For each factor, the entries that this tensor's cells fix. One column stands for whole rows."""
    fixed = [rows[:, None] for rows in fit.seen]
    if by_score and is_fitted(fit.term) and fit.term.data.survey.observed_by_cell is not None:
        fixed[fit.sample] = fixed[fit.sample] & ~_open_scores(fit)
    return fixed


def _open_scores(fit: Fit) -> np.ndarray:
    mode, shape = fit.sample, fit.term.data.shape
    cells, seen = math.prod(shape) // shape[mode], fit.seen[mode]
    is_open, missing = np.zeros((shape[mode], fit.term.rank), dtype=bool), cells - fit.tensor.observed[mode]
    # Gaps that all samples have, or that lie at random, are the usual ones.
    suspects = np.flatnonzero(seen & (missing > missing.min() + 6 * np.sqrt(missing.min())))
    if not len(suspects) or not fit.can_read_samples:
        return is_open
    level = median(fit.tensor.residual[mode] / fit.tensor.observed[mode].clip(1))
    level += 1e-12 * fit.term.data.survey.sum_squares / fit.term.data.survey.observed
    usual = level * variances(whole_information(fit.factors, mode)) / fit.coverage.clip(1e-150, 1)
    others = np.delete(fit.factors[mode], suspects, 0)
    for own in np.array_split(suspects, min(len(suspects), 1 + 64 * cells * len(suspects) // SLAB_BYTES)):
        rows = fit.rows_of({mode: own})
        gram = row_information(~np.isnan(fit.cells(rows)), take_rows(fit.factors, rows, mode), mode, mode)
        is_open[own] = undetermined(level * variances(gram), usual, others)
    return is_open


def left_empty(fit: Fit, matrices: Mapping[str, NamedMatrix | SlicedMatrix]) -> Iterator[Finding]:
    """Of the samples that have some data."""
    mode = fit.sample
    rows, scores = fit.term.factor_rows[mode], matrices[fit.term.factor_names[mode]].values
    is_empty = np.isnan(scores if rows is None else scores[rows]) & fit.seen[mode][:, None]
    if not is_empty.any():
        return
    components, names = np.flatnonzero(is_empty.any(axis=0)), fit.names(np.flatnonzero(is_empty.any(axis=1)))
    message = (
        f"Too much of {fit.term.modes[mode]} {listed(names, 12)} is missing to fix the scores of"
        f" {named(components)}. They are left empty in {fit.term.factor_names[mode]}."
    )
    remedy = "Measure all that the other samples have, or mask less."
    yield fit.finding("undetermined-score", message, remedy, components, samples=names)


def missing_rows(
    model: ir.Model, fits: Mapping[str, Fit], matrices: Mapping[str, NamedMatrix | SlicedMatrix]
) -> Iterator[Finding]:
    for term in model.terms:
        for mode, seen in enumerate(fits[term.name].seen):
            matrix, rows = matrices[term.factor_names[mode]], term.factor_rows[mode]
            if seen.all():  # checking has already named the rows that only other tensors have
                continue
            if isinstance(matrix, SlicedMatrix):
                names = [
                    f"{part.labels[row]} of {label}"
                    for label, part in zip(matrix.labels, matrix, strict=True)
                    if not (blank := np.isnan(part.values[:, 0])).all()
                    for row in np.flatnonzero(blank)
                ]
                is_blank = True
            else:
                absent = np.flatnonzero(~seen) if rows is None else rows[~seen]
                labels = matrix.labels
                names = [labels[row] for row in absent]
                is_blank = bool(np.isnan(matrix.values[absent]).any())
            if names:
                yield Finding(
                    "missing-row",
                    f"{term.name} has no data for {term.modes[mode]} {listed(names, 12)}.",
                    f"{matrix.name} is left empty where nothing else determines it."
                    if is_blank
                    else f"There {matrix.name} follows from the rest of the model.",
                    tensor=term.name,
                    samples=tuple(names) if mode == fits[term.name].tensor.roles.sample else (),
                    mode=term.modes[mode],
                )


def noise_profiles(fit: Fit) -> Iterator[Finding]:
    """A free profile takes up a cell's noise for each row. One that explains under twice that is mostly
    noise.
    """
    term, order = fit.term, declared_order(fit.term)
    if not order or not term.varying or term.varying.structure.rule is Shifted:
        return
    scores, profiles, spectra = (fit.weighted[mode] for mode in order)
    sizes = squares(scores) * squares(profiles).sum(axis=1) / variances(spectra.conj().T @ spectra)
    noise = np.array(term.slice_sizes) * np.nan_to_num(fit.mean_losses[order[0]])
    is_open = (sizes <= 2 * noise[:, None]) & fit.seen[order[0]][:, None]
    if components := np.flatnonzero(is_open.any(axis=0)).tolist():
        places = (
            f"{named([r])} in {listed(fit.names(np.flatnonzero(is_open[:, r])), 6)}" for r in components
        )
        message = (
            f"These profiles of {term.factor_names[order[1]]} are undetermined, as the compound is absent or"
            f" lost in the noise: {'; '.join(places)}."
        )
        remedy = "Read nothing into their shapes. Their scores say only that there is little or none."
        names = fit.names(np.flatnonzero(is_open.any(axis=1)))
        yield fit.finding("undetermined-profile", message, remedy, components, samples=names, level="note")
