"""Profiles that move from sample to sample, and the twins into which that splits a compound."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.assess.components import named
from cpdsl.assess.fit import Cause, Excerpt, Fit
from cpdsl.assess.lookahead import MATTERS, WeightedAls
from cpdsl.constraints.shifted import can_shift
from cpdsl.kernels.linalg import is_smooth, unit_columns
from cpdsl.mode_kinds import kind_of
from cpdsl.result import Edit, Finding

_MOVED = 0.05  # of the weakest component's size; a shift by a third of a peak's standard deviation gives that
_NEARLY_ALL = 0.9
_MOST = 0.5  # of the residual
_SWEEPS = 3
_TWINS = 0.99  # the cosine of two spectra
_MASS_TWINS = 0.98  # of two mass spectra, which tell compounds apart far better than broad bands do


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


def shifts(model: ir.Model, fit: Fit, excerpt: Excerpt, rival: float | None) -> Iterator[Cause]:
    """What is left lies in the span of the spectra, so that profiles of each sample's own would remove it.

    A shift can also split a compound in two, and leave a weak one in the residual. So where a missing
    component has been found, whose gain is `rival`, the shift competes with its spectra refitted too.
    """
    loss, rank = excerpt.squares.sum(), fit.term.rank
    # Real profiles always change a little, so less is enough only where that is nearly all of the residual.
    enough = min(_MOVED * fit.weakest, max(MATTERS * fit.weakest, _NEARLY_ALL * loss), rival or np.inf)
    least = max(enough, _MOST * loss)
    for mode in _moving_modes(fit) if loss > least else ():
        spectra = excerpt.factors[spectrum := 3 - mode - fit.sample]
        if spectrum in fit.noise.covariance:
            continue
        may_be_split = rival and len(fit.term.factors[spectrum].parts) == 1
        weights, data, residual = (
            np.moveaxis(each, spectrum, -1).reshape(-1, len(spectra))
            for each in (excerpt.weights, excerpt.data, excerpt.residual)
        )
        als, start = WeightedAls(weights), [np.zeros((len(weights), rank)), spectra]
        if (spare := als.spare(0, rank)) <= _MOST / 2:
            continue
        changes, _ = als.refitted(residual, start, 1, held=[1])
        if (gain := loss - als.loss(residual - changes @ spectra.T) / spare) > max(least, rival or 0):
            sizes = (np.abs(changes) ** 2 * (weights @ np.abs(spectra) ** 2)).sum(axis=0)
            yield Cause(gain, _shifted(model, fit, mode, np.flatnonzero(sizes > 0.1 * sizes.max())))
        elif may_be_split and (left := als.left(data, start, _SWEEPS) / spare) < _MOST * loss:
            # What constraints on the spectra leave is no shift's fault.
            gain = WeightedAls(excerpt.weights).left(excerpt.data, excerpt.factors, 2 * _SWEEPS) - left
            if gain > _MOST * loss:
                yield Cause(gain, _shifted(model, fit, mode, ()))


def _shifted(model: ir.Model, fit: Fit, mode: int, moved: Any) -> Finding:
    edit, along, sample = _let_vary(model, fit, mode), fit.term.modes[mode], fit.term.modes[fit.sample]
    message = (
        f"The {along} profile of {named(moved) if len(moved) else 'a component'} of {fit.term.name} moves or"
        f" changes from one {sample} to the next, which biases the scores."
    )
    return fit.finding("shifted", message, f"Add {edit.text}.", moved, mode=along, edits=(edit,))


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
