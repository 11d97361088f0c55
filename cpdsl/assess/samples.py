"""Which samples stand out, and small copies of those that are fitted worst."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.dataset import Slabs
from cpdsl.result import FittedTensor, SampleView, multiply_out
from cpdsl.runtime import Tasks

_FEWEST_SAMPLES = 8
_WORST = 3
_LANDSCAPE_POINTS = 100
_CURVE_POINTS = 1000


def _median(values: np.ndarray) -> float:
    return float(np.sort(values)[len(values) // 2])  # numpy.median imports numpy.ma, which takes 10 ms


def residual_limit(tensor: FittedTensor, mode: int, mean_square: float) -> tuple[float, float]:
    """The mean squared residual of a typical row, and that above which a row stands out."""
    rows = np.flatnonzero(tensor.observed[mode])
    # The floor keeps rounding errors of an exact fit from counting as residuals.
    floor = 1e-12 * mean_square or 1e-300
    logs = np.log(np.maximum(tensor.residual[mode][rows] / tensor.observed[mode][rows], floor))
    middle = _median(logs)
    return np.exp(middle), np.exp(middle + max(np.log(4), 3.5 * 1.4826 * _median(np.abs(logs - middle))))


def outliers(tensor: FittedTensor, mean_square: float) -> list[dict[str, Any]]:
    """Samples whose leverage or residual is far above the rest, the worst first."""
    mode = tensor.roles.sample
    rows = np.flatnonzero(tensor.observed[mode])
    if len(rows) < _FEWEST_SAMPLES:
        return []
    leverage, residual = tensor.leverage[mode][rows], tensor.residual[mode][rows]
    usual, limit = residual_limit(tensor, mode, mean_square)
    excess = np.log(np.maximum(residual / tensor.observed[mode][rows] / usual, 1e-300))
    badness = {
        "residual": excess / np.log(limit / usual),
        "leverage": leverage / max(3 * leverage.mean(), 0.2),
    }
    worst = np.maximum(*badness.values())
    flagged = np.argsort(-worst, kind="stable")[: np.count_nonzero(worst > 1)]
    return [
        {
            "name": name,
            "high": [measure for measure, values in badness.items() if values[at] > 1],
            "leverage": leverage[at],
            "sse": residual[at],
        }
        for at, name in zip(flagged, _names(tensor, rows[flagged]), strict=True)
    ]


def _names(tensor: FittedTensor, rows: np.ndarray) -> Sequence[str]:
    axis = tensor.axes[tensor.roles.sample]
    if axis.is_bare:
        return [str(row + 1) for row in rows]
    return axis.take(rows).names()


def worst_samples(
    term: ir.Term, tensor: FittedTensor, factors: Sequence[np.ndarray], tasks: Tasks
) -> tuple[SampleView, ...]:
    sample, values = tensor.roles.sample, term.data.values
    in_memory = isinstance(values, np.ndarray)
    if sample != 0 and not in_memory:
        return ()
    count = min(_WORST, np.count_nonzero(tensor.observed[sample]))
    rows = np.argsort(-tensor.residual[sample], kind="stable")[:count]  # NaN sorts last
    view = partial(_view, values, tensor, factors)
    slice_axes = term.data.slice_axes if tensor.varying == (term.data.ragged_mode, 0) else ()
    jobs = [
        (int(row), name, slice_axes[row] if slice_axes else None)
        for row, name in zip(rows, _names(tensor, rows), strict=True)
    ]
    return tuple(map(view, jobs) if in_memory else tasks.map(view, jobs))


def _view(
    values: np.ndarray | Slabs, tensor: FittedTensor, factors: Sequence[np.ndarray], job: tuple[int, str, Any]
) -> SampleView:
    row, name, own_axis = job
    roles, axes = tensor.roles, list(tensor.axes)
    if own_axis and tensor.varying:
        axes[tensor.varying[0]] = own_axis
    others = [mode for mode in range(len(axes)) if mode != roles.sample]
    drawn = sorted(sorted(others, key=lambda mode: -axes[mode].size)[:2])
    if roles.emission is not None and roles.excitation is not None:
        drawn = sorted([roles.emission, roles.excitation])

    points = _CURVE_POINTS if len(drawn) == 1 or roles.time is not None else _LANDSCAPE_POINTS
    cuts = [slice(0, axis.size, -(-axis.size // points)) for axis in axes]
    cuts[roles.sample] = slice(row, row + 1)
    notes = []
    for mode in (mode for mode in others if mode not in drawn):
        at = int(np.nanargmax(tensor.residual[mode]))
        cuts[mode] = slice(at, at + 1)
        notes.append(f"at {tensor.modes[mode]} {axes[mode].names()[at]}")
    if roles.spectrum is not None:
        cuts[roles.spectrum] = slice(None)
    parts = [factor[..., cut, :] for factor, cut in zip(factors, cuts, strict=True)]
    if tensor.varying:
        parts[tensor.varying[0]] = parts[tensor.varying[0]][row : row + 1]
    model = multiply_out(parts, tensor.varying)
    data = values[tuple(cuts)] if isinstance(values, np.ndarray) else values.read(row, row + 1)[:, *cuts[1:]]

    if roles.spectrum is not None:
        holes = np.isnan(data)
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
    data = data.reshape(shape).copy()
    return SampleView(name, modes, tuple(shown), data, model.reshape(shape), ", ".join(notes))
