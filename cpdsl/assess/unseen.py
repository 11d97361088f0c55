"""Components that lie so far in the missing cells that the data do not fix them."""

from collections.abc import Iterator

import numpy as np

from cpdsl.assess.components import named
from cpdsl.assess.fit import Fit
from cpdsl.assess.precision import WIDE
from cpdsl.assess.undetermined import variances
from cpdsl.dataset import CACHED_BYTES, slabs
from cpdsl.result import Finding
from cpdsl.result.slices import row_information, take_rows

_SUSPECT = 0.5  # a component's mean square in the observed cells, over that in all; only then is it examined


def unseen(fit: Fit) -> Iterator[Finding]:
    data, name = fit.term.data, fit.term.name
    shares = fit.coverage * data.cells / data.survey.observed
    is_suspect = (shares < _SUSPECT) & (fit.weighted_sizes > 0)
    if not is_suspect.any():
        return
    # Each mode's errors rest on those of the others, and the more so the less is seen.
    hidden = np.flatnonzero(is_suspect & (relative_errors(fit) > WIDE * np.sqrt(shares)))
    if len(hidden):
        message = f"Much of {named(hidden)} lies where {name} is missing, so the data do not fix its size."
        remedy = "Try fewer components, or leave out the rows that are mostly missing."
        if fit.tensor.roles.emission is not None:
            remedy = "Cut less, set cells to zero where no signal can be, or crop what is mostly missing."
        yield fit.finding("mostly-unseen", message, remedy, hidden)


def relative_errors(fit: Fit) -> np.ndarray:
    """For each component, the greatest of any factor while the others are held, over the column's length."""
    data, rank = fit.term.data, fit.term.rank
    modes = [n for n, expr in enumerate(fit.term.factors) if expr.unknowns and not fit.term.varies(n)]
    # One sample's open scores say nothing of the component, and have a warning of their own.
    modes = [n for n in modes if n != fit.sample or not fit.tensor.roles.has_samples]
    grams = {n: np.zeros((data.shape[n], rank, rank), fit.grams.dtype) for n in modes}
    for rows, block in slabs(data.values, CACHED_BYTES):
        is_seen, factors = 1.0 - np.isnan(block), take_rows(fit.factors, [rows], fit.sample)
        for mode, gram in grams.items():
            gram[slice(None) if mode else rows] += row_information(is_seen, factors, mode, fit.sample)
    squares = [
        fit.variance
        * variances(gram[fit.seen[n]]).sum(axis=0)
        / (np.abs(fit.factors[n]) ** 2).sum(axis=0).clip(1e-150)
        for n, gram in grams.items()
    ]
    return np.sqrt(np.max([np.zeros(rank), *squares], axis=0))
