"""Cells that hold an instrument's mark and no measurement. They become missing by default."""

from dataclasses import replace

import numpy as np

from cpdsl.data.raman import band_middles
from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.labelled import Labelled
from cpdsl.data.readers.names import eem_modes
from cpdsl.wording import counted

MASKED, SATURATED, PLACEHOLDER = "masked with zeros", "saturated", "not measured"

_CEILINGS = (999.99, 999.999, 9999.9, 9999.99, 9999.999)
_LEAST_PLATEAU = 5  # cells; a symmetric peak can have four equal ones


def without_marked(values: np.ndarray, marked: np.ndarray, meaning: str, request: LoadRequest) -> np.ndarray:
    if not marked.any() or request.get("keep_marked"):
        return values
    request.marked[meaning] += int(marked.sum())
    return np.where(marked, np.nan, values)


def marked_notes(request: LoadRequest) -> list[str]:
    return [
        f"{counted(count, 'cell')} {meaning}, so missing; keep_marked=true keeps them"
        for meaning, count in request.marked.items()
    ]


def without_eem_marks(tensor: Labelled, request: LoadRequest) -> Labelled:
    """Marks that show in the numbers themselves, whatever program has saved the EEMs since."""
    sides, values = eem_modes(request.modes or ()), tensor.values
    if not sides or not isinstance(values, np.ndarray) or values.dtype.kind == "c" or not values.size:
        return tensor
    emission, excitation = (tensor.axes[side].values for side in sides)
    if emission is None or excitation is None or min(emission.min(), excitation.min()) < 150:
        return tensor
    values = values if values.flags.writeable else values.copy()
    eems, order = np.moveaxis(values, sides, (-2, -1)), np.argsort(emission)
    offsets = [emission[order, None] - ridge for ridge in band_middles(excitation).values()]
    lines = [(offset, _step(emission)) for offset in offsets]
    # Scans that were not made, or that start late, are filled with zeros to give a common size.
    for axis, spread in zip(
        (emission, excitation), np.broadcast_arrays(emission[order, None], excitation), strict=True
    ):
        lines += [(spread - axis.min(), _step(axis)), (axis.max() - spread, _step(axis))]
    for index in np.ndindex(eems.shape[:-2]):
        eem = eems[index][order]
        eem = without_marked(eem, _masked(eem, lines), MASKED, request)
        eems[index][order] = without_marked(eem, _saturated(eem), SATURATED, request)
    return replace(tensor, values=values)


def _step(axis: np.ndarray) -> float:
    return float(np.diff(np.sort(axis)).max(initial=0))


def _masked(eem: np.ndarray, lines: list[tuple[np.ndarray, float]]) -> np.ndarray:
    """Exact zeros in a band along scatter or a border. Signal fades; a mask has a straight, sheer edge.

    `lines` has each cell's distance from a line, and the grid's step. Below the first, zero is the truth.
    """
    possible = lines[0][0] >= 0
    zero = (eem == 0) & possible
    if not zero.any():
        return zero
    size = np.nan_to_num(abs(eem))
    lit, bands = (size > 0) & possible, np.zeros_like(zero)
    for offset, step in lines if lit.any() else ():
        near = offset[lit]
        low, high = near[near < 0].max(initial=-np.inf), near[near >= 0].min(initial=np.inf)
        band = zero & (offset > low) & (offset < high)
        if band.sum() >= 3:
            resolution = max(np.diff(np.unique(size)).min(initial=np.inf), 1e-9 * size.max())
            edge = size[possible & (offset > low - step) & (offset < high + step) & ~band]
            bands |= band & (np.quantile(edge, 0.75) > 3 * resolution)
    if not bands.any():
        return bands
    runs = np.cumsum(~zero, axis=0) + (len(eem) + 1) * np.arange(eem.shape[1])  # a band's edge may be ragged
    return zero & np.isin(runs, runs[bands])


def _saturated(eem: np.ndarray) -> np.ndarray:
    """A flat top: the highest value is a known ceiling, or is far more frequent than the next."""
    top = np.fmax.reduce(eem, axis=None)
    flat = eem == top
    count = int(flat.sum())
    if top in _CEILINGS:
        return flat
    if count < _LEAST_PLATEAU or top <= 0:
        return np.zeros_like(flat)
    levels, counts = np.unique(eem[eem < top], return_counts=True)
    return flat & (len(levels) > 50 and count > 3 * counts[-3:].mean())
