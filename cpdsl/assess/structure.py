"""Structure in the residuals that changes the conclusions: a missing component, shifts, scatter, strays.

Real residuals are never white. So each cause is tried on an excerpt, and is named only if it removes much of
the residual, and that is not small beside the weakest component.
"""

from collections.abc import Iterator

import numpy as np

from cpdsl import ir
from cpdsl.assess import fluorescence, samples
from cpdsl.assess.components import named
from cpdsl.assess.factors import geometry
from cpdsl.assess.fit import Cause, Excerpt, Fit
from cpdsl.assess.lookahead import LeastSquares, Pattern, sampled
from cpdsl.constraints.shifted import can_shift
from cpdsl.data.readers.names import kind_of
from cpdsl.kernels.linalg import TINY, is_smooth, unit_columns
from cpdsl.result import Edit, Finding
from cpdsl.result.slices import as_cp, multiply_out
from cpdsl.wording import counted

MATTERS = 0.02  # of the weakest component's size
_MOVED = 0.05  # the same, for shifts; one of a third of a peak's standard deviation gives that
_TRACE = 1e-4  # the same, for a component that stands quite alone in the residuals
_PATTERNED = 2.0  # a significance that noise does not reach
_MOST = 0.5  # of the residual
_NEARLY_ALL = 0.8
_GAP = 8.0  # between what one more component removes, and what the next would
_HIGHEST_RANK = 20  # at which one more is tried; the cost grows with its square
_ALONE = 0.95  # a leverage
_TWINS = 0.99  # the cosine of two spectra
_MASS_TWINS = 0.98  # of two mass spectra, which tell compounds apart far better than broad bands do


def cause_of_residuals(model: ir.Model, fit: Fit) -> tuple[list[Finding], bool]:
    """The one that explains most, if there is any; and whether the residuals can pass for noise."""
    if fit.loss <= fit.rounding:
        return [], True
    excerpt = sampled(fit)
    (weights, residual), _ = as_cp([excerpt.weights, excerpt.residual], excerpt.factors, fit.sample)
    causes = [*samples.strays(fit), *fluorescence.scatter(fit, excerpt, MATTERS), *fluorescence.ridge(fit)]
    als = LeastSquares(weights)
    pattern = als.strongest_pattern(residual)
    if pattern.significance > 1 and fit.term.rank <= _HIGHEST_RANK:
        causes += [*_shifts(model, fit, excerpt), *_missing_component(fit, excerpt, als, pattern)]
    if causes:
        return [max(causes, key=lambda cause: cause.gain).finding], False
    return [], pattern.significance < _PATTERNED


def _missing_component(fit: Fit, excerpt: Excerpt, als: LeastSquares, pattern: Pattern) -> Iterator[Cause]:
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


def _elution_mode(fit: Fit) -> int | None:
    """Of a three-way tensor: a mode of time, besides that of the samples."""
    term, sample = fit.term, fit.sample
    times = [at for at, mode in enumerate(term.modes) if kind_of(mode) == "time" and at != sample]
    if fit.tensor.roles.time is not None:
        return fit.tensor.roles.time
    return times[0] if times and len(term.modes) == 3 else None


def _moving_modes(fit: Fit) -> list[int]:
    """Where profiles could shift from sample to sample, and a structure could follow them."""
    tensor = fit.tensor
    if [factor.ndim for factor in fit.factors] != [2, 2, 2] or tensor.roles.emission is not None:
        return []
    if (elution := _elution_mode(fit)) is not None:
        return [elution]
    unnamed = [at for at, axis in enumerate(tensor.axes) if at != fit.sample and axis.labels is None]
    return [mode for mode in unnamed if tensor.axes[mode].size >= 10 and is_smooth(fit.factors[mode])]


def _let_vary(model: ir.Model, fit: Fit, mode: int) -> Edit:
    """`shifted` finds the amounts more surely, but a basis or a rule across columns cannot move."""
    term = fit.term
    profiles, names = term.factors[mode], term.factor_names
    own = [each for each in model.constraints if set(each.target.unknowns) & set(profiles.unknowns)]
    may_move = (
        len(profiles.parts) == 1
        and all(len(each.target.parts) == 1 and each.rule.splits_by in ("entry", "column") for each in own)
        and model.settings.method == "auto"
        and not np.iscomplexobj(fit.factors[mode])
        and can_shift([term.data.axes[mode].positions])
    )
    structure = "shifted" if may_move else "parafac2"
    return Edit("statement", f"{structure}({names[mode]}, across={names[fit.sample]})")


def _shifts(model: ir.Model, fit: Fit, excerpt: Excerpt) -> Iterator[Cause]:
    """What is left lies in the span of the spectra, so that profiles of each sample's own would remove it."""
    loss, least = excerpt.squares.sum(), _MOVED * fit.weakest
    for mode in _moving_modes(fit) if loss > least else ():
        spectra = excerpt.factors[spectrum := 3 - mode - fit.sample].T
        weights, residual = (
            np.moveaxis(each, spectrum, -1).reshape(-1, spectra.shape[1])
            for each in (excerpt.weights, excerpt.residual)
        )
        als, scores = LeastSquares(weights), np.zeros((len(weights), len(spectra)))
        changes, _ = als.refitted(residual, [scores, spectra.T], 1, held=[1])
        spare = als.spare(0, fit.term.rank)
        gain = loss - als.loss(residual - changes @ spectra) / spare if spare > _MOST / 2 else 0
        if gain > max(least, _MOST * loss) and spectrum not in fit.noise.covariance:
            sizes = (np.abs(changes) ** 2 * (weights @ np.abs(spectra.T) ** 2)).sum(axis=0)
            moved, edit = np.flatnonzero(sizes > 0.1 * sizes.max()), _let_vary(model, fit, mode)
            along, sample = fit.term.modes[mode], fit.term.modes[fit.sample]
            message = (
                f"The {along} profile of {named(moved)} of {fit.term.name} moves or changes from one "
                f"{sample} to the next, which biases the scores."
            )
            yield Cause(
                gain, fit.finding("shifted", message, f"Add {edit.text}.", moved, mode=along, edits=(edit,))
            )


def twins(model: ir.Model, fit: Fit) -> Iterator[Finding]:
    """Two components with one spectrum that elute together are one compound."""
    time, sample = _elution_mode(fit), fit.sample
    if time is None or len(fit.term.factors[spectrum := 3 - time - sample].parts) > 1:
        return
    spectra = unit_columns(fit.factors[spectrum].T)
    profiles = unit_columns(np.abs(fit.factors[time]).reshape(-1, fit.term.rank).T)
    alike = np.triu(np.abs(spectra.conj() @ spectra.T), 1) * (profiles @ profiles.T > 0.2)
    if alike.max() <= (_MASS_TWINS if spectrum == fit.tensor.roles.mass else _TWINS):
        return
    pair = np.unravel_index(alike.argmax(), alike.shape)
    message = (
        f"{named(pair).capitalize()} of {fit.term.name} are twins: their spectra have a cosine of"
        f" {alike.max():.3f}. One compound is probably split between them, so neither gives its amount."
    )
    edit, remedy = Edit("rank", str(fit.term.rank - 1)), "Lower the rank."
    if time in _moving_modes(fit):
        edit = _let_vary(model, fit, time)
        remedy = f"A peak that shifts does this: add {edit.text}. Otherwise lower the rank."
    yield fit.finding("twins", message, remedy, pair, mode=fit.term.modes[spectrum], edits=(edit,))
