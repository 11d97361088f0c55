"""Structure in the residuals that changes the conclusions: a missing component, shifts, scatter, strays.

Real residuals are never white. So each cause is tried on an excerpt, and is named only if it removes much of
the residual, and that is not small beside the weakest component.
"""

from collections.abc import Iterator

import numpy as np

from cpdsl import ir
from cpdsl.assess import fluorescence, samples, scatter
from cpdsl.assess.factors import geometry
from cpdsl.assess.fit import Cause, Excerpt, Fit
from cpdsl.assess.lookahead import MATTERS, Pattern, WeightedAls, sampled
from cpdsl.assess.shifts import shifts
from cpdsl.kernels.linalg import TINY, unit_columns
from cpdsl.result import Edit, Finding
from cpdsl.result.slices import as_cp, multiply_out
from cpdsl.wording import counted

_TRACE = 1e-4  # in place of MATTERS, for a component that stands quite alone in the residuals
_PATTERNED = 2.0  # a significance that noise does not reach
_MOST = 0.5  # of the residual
_NEARLY_ALL = 0.8
_GAP = 8.0  # between what one more component removes, and what the next would
_HIGHEST_RANK = 20  # at which one more is tried; the cost grows with its square
_ALONE = 0.95  # a leverage


def cause_of_residuals(model: ir.Model, fit: Fit) -> tuple[list[Finding], bool]:
    """The one that explains most, if there is any; and whether the residuals can pass for noise."""
    if fit.loss <= fit.rounding:
        return [], True
    excerpt = sampled(fit)
    (weights, residual), _ = as_cp([excerpt.weights, excerpt.residual], excerpt.factors, fit.sample)
    causes = [*samples.strays(fit), *scatter.along_bands(fit, excerpt), *scatter.ridge(fit)]
    als = WeightedAls(weights)
    pattern = als.strongest_pattern(residual)
    if pattern.significance > 1 and fit.term.rank <= _HIGHEST_RANK:
        missing = list(_missing_component(fit, excerpt, als, pattern))
        rival = next((each.gain for each in missing if each.finding.code == "rank-too-low"), None)
        causes += [*shifts(model, fit, excerpt, rival), *missing]
    if causes:
        return [max(causes, key=lambda cause: cause.gain).finding], False
    return [], pattern.significance < _PATTERNED


def _missing_component(fit: Fit, excerpt: Excerpt, als: WeightedAls, pattern: Pattern) -> Iterator[Cause]:
    (data,), factors = as_cp([excerpt.data], excerpt.factors, fit.sample)
    more = [np.concatenate(pair, axis=1) for pair in zip(factors, pattern.factors, strict=True)]
    loss = excerpt.squares.sum()
    for sweeps, leniency in ((2, 2), (10, 1)):  # most fits are let off after the first, short round
        more = als.refitted(data, more, sweeps)
        left = data - multiply_out(more)
        if leniency == 1:  # what constraints and penalties leave is not the rank's fault
            loss = als.left(data, factors, 6)
        gain = loss - als.loss(left)
        if (size := leniency * gain / fit.weakest) <= _TRACE:
            return
        if is_large := size > MATTERS and leniency * gain > _MOST * loss:
            continue
        gap = leniency**2 * gain / (als.strongest_pattern(left).gain or TINY)
        if not ((is_large := size > MATTERS and gap > _GAP) or gap > 3 * _GAP):
            return
    rank, sample = fit.term.rank, fit.sample
    if not is_large and data.ndim == excerpt.data.ndim and fluorescence.is_shadow(fit, factors, pattern):
        return
    # In a small matrix the leading singular value of mere noise takes much of what the components leave.
    sides = np.maximum(np.subtract(data.shape, rank), 1)
    if data.ndim == 2 and gain < loss * np.sqrt(sides).sum() ** 2 / sides.prod():
        return
    if (
        data.ndim == 2
        and max(np.abs(unit_columns(each.T)).max() for each in pattern.factors) ** 2 > _NEARLY_ALL
    ):
        return  # a further component can fit the noise of any one row or column of a matrix
    if data.ndim == excerpt.data.ndim and len(alone := _alone(more[sample])):
        # It bends the loadings too, which looks like a shift in the other samples.
        yield Cause(2 * gain, samples.outlying(fit, excerpt.rows[sample][alone]))
        return
    message = (
        f"{fit.term.name} holds more than {counted(rank, 'component')}: one more would remove about"
        f" {min(gain / loss, 0.99):.0%} of the residual. Until then it biases the scores."
    )
    remedy, edit = f"Try rank={rank + 1}, or compare ranks with cpdsl scan.", Edit("rank", str(rank + 1))
    yield Cause(gain, fit.finding("rank-too-low", message, remedy, edits=(edit,)))


def _alone(scores: np.ndarray) -> np.ndarray:
    """The samples that have a component to themselves, however strong or weak they are."""
    directions = unit_columns(unit_columns(scores.T).T)
    return np.flatnonzero((geometry(directions).leverage > _ALONE) & (len(scores) >= 2 * scores.shape[1]))
