"""Small copies of the samples that are fitted worst."""

from dataclasses import replace

import numpy as np

from cpdsl.assess.fit import Excerpt, Fit
from cpdsl.dataset import Dataset
from cpdsl.result import SampleView

_WORST = 3
_LANDSCAPE_POINTS = 100
_CURVE_POINTS = 1000


def worst_samples(fit: Fit) -> list[Excerpt]:
    tensor, sample = fit.tensor, fit.sample
    count = min(_WORST, np.count_nonzero(tensor.observed[sample]))
    rows = np.argsort(-(tensor.loss or tensor.residual)[sample], kind="stable")[:count]  # NaN sorts last
    return [fit.samples([row]) for row in rows if fit.can_read_samples]


def view(fit: Fit, excerpt: Excerpt, whole: Dataset) -> SampleView:
    """`whole` is the data before the other terms of a sum were taken off."""
    tensor, roles = fit.tensor, fit.tensor.roles
    (row,) = excerpt.rows[roles.sample]
    axes = [whole.axes_of_slices(mode, roles.sample)[row] for mode in range(len(tensor.modes))]
    others = [mode for mode in range(len(axes)) if mode != roles.sample]
    drawn = sorted(sorted(others, key=lambda mode: -axes[mode].size)[:2])
    if roles.emission is not None and roles.excitation is not None:
        drawn = sorted([roles.emission, roles.excitation])

    points = _CURVE_POINTS if len(drawn) == 1 or roles.time is not None else _LANDSCAPE_POINTS
    cuts = [slice(0, axis.size, -(-axis.size // points)) for axis in axes]
    cuts[roles.sample] = slice(None)
    notes = []
    for mode in (mode for mode in others if mode not in drawn):
        at = int(np.nanargmax(tensor.residual[mode]))
        cuts[mode] = slice(at, at + 1)
        notes.append(f"at {tensor.modes[mode]} {axes[mode].names()[at]}")
    if roles.spectrum is not None:
        cuts[roles.spectrum] = slice(None)
    holes = excerpt.weights[tuple(cuts)] == 0
    data = np.where(holes, np.nan, excerpt.data[tuple(cuts)])
    model = excerpt.model[tuple(cuts)].copy()
    if whole is not fit.term.data:
        given = replace(fit, term=replace(fit.term, data=whole)).cells(excerpt.rows)
        beside = np.nan_to_num((given - excerpt.data)[tuple(cuts)])
        data, model = data + beside, model + beside

    if roles.spectrum is not None:
        empty = np.where(holes.all(axis=roles.spectrum), np.nan, 0.0)
        data, model = (np.where(holes, 0, each).sum(axis=roles.spectrum) + empty for each in (data, model))
        drawn.remove(roles.spectrum)
        notes.append(f"summed over {tensor.modes[roles.spectrum]}")
    shown = []
    for mode in drawn:
        kept = np.arange(axes[mode].size)[cuts[mode]]
        axis = axes[mode].take(kept)
        shown.append(axis if axis.values is not None else replace(axis, values=kept + 1.0))
    shape = [axis.size for axis in shown]
    modes = tuple(tensor.modes[mode] for mode in drawn)
    (name,) = fit.names([row])
    return SampleView(name, modes, tuple(shown), data.reshape(shape), model.reshape(shape), ", ".join(notes))
