"""Wavelength grids: readings that differ by jitter are one wavelength, and damaged headers are mended."""

from collections import Counter
from dataclasses import replace

import numpy as np

from cpdsl.data.raman import band_middles
from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.labelled import Labelled
from cpdsl.data.readers.names import eem_modes
from cpdsl.wording import listing

JITTER = 0.25  # the most, in nm, by which two readings of one wavelength differ
_RIDGE_NM = 8


def is_in_order(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def is_even(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(steps) > 0 and np.mean(abs(steps - np.median(steps)) <= 0.1 * abs(np.median(steps))) >= 0.9


def is_axis(values: np.ndarray) -> bool:
    """Strictly rising or falling, and either evenly spaced or round numbers."""
    if not np.isfinite(values).all() or abs(values).max(initial=0) > 1e15:
        return False
    return is_in_order(values) and bool(
        (values == values.round(1)).all() or (len(values) > 2 and is_even(values))
    )


def is_light(values: np.ndarray | None, least: int = 1) -> bool:
    """At least so many numbers, all of which could be nm of a spectrometer."""
    if values is None or values.dtype == object or values.size < least:
        return False
    return bool(values.min() >= 150 and values.max() <= 2500)


def is_wavelengths(values: np.ndarray, least: int = 10) -> bool:
    """An axis that is too long, even and far from zero to be mistaken for measurements."""
    return (
        len(values) >= least and is_axis(values) and values.min() >= 150 and (least < 10 or is_even(values))
    )


def unrounded(values: np.ndarray) -> np.ndarray | None:
    """The even steps, of a half or less, that give these whole numbers when printed without decimals."""
    span = abs(values[-1] - values[0])
    even = np.linspace(values[0], values[-1], len(values))
    is_finer = 1 < span < len(values) - 1 and (len(values) - 1) % span == 0
    return even if is_finer and (values % 1 == 0).all() and abs(even - values).max() < 0.5 + 1e-9 else None


def merged_grid(readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct wavelengths, ascending, and the place of each reading among them."""
    distinct, counts = np.unique(readings, return_counts=True)
    places = np.searchsorted(distinct, readings)
    gaps = np.diff(distinct)
    # Jitter is far smaller than any step of the grid: look for that break among the sorted gaps.
    ranked = np.sort(gaps)
    breaks = np.flatnonzero((ranked[:-1] <= JITTER) & (ranked[1:] >= 5 * ranked[:-1]))
    for last in breaks[::-1]:
        starts = np.flatnonzero(np.append(True, gaps > ranked[last]))
        ends = np.append(starts[1:], len(distinct))
        if (distinct[ends - 1] - distinct[starts]).max() <= min(JITTER, ranked[last + 1] / 4):
            usual = [start + counts[start:end].argmax() for start, end in zip(starts, ends, strict=True)]
            return distinct[usual], np.repeat(np.arange(len(starts)), ends - starts)[places]
    return distinct, places


def with_zeros_filled(blocks: list[Labelled], request: LoadRequest) -> list[Labelled]:
    """No light has wavelength 0. Where the rest of a header is evenly spaced, it says what was meant."""
    if not eem_modes(request.modes or ()):
        return blocks
    mended, names = [], []
    for block in blocks:
        for dimension, axis in enumerate(block.axes):
            known = np.flatnonzero(axis.values) if axis.values is not None else np.empty(0, dtype=int)
            if axis.values is None or not max(3, 0.75 * axis.size) <= len(known) < axis.size:
                continue
            step = (axis.values[known[-1]] - axis.values[known[0]]) / (known[-1] - known[0])
            even = (axis.values[known[0]] + step * (np.arange(axis.size) - known[0])).round(9)
            if even.min() >= 150 and step and np.allclose(even[known], axis.values[known], rtol=0, atol=1e-6):
                block = block.with_axis(dimension, replace(axis, labels=None, values=even))
                names.append(block.name)
        mended.append(block)
    if names:
        message = f"A wavelength is 0 in {listing(names, 3)}. It was taken from the even steps of the others."
        _warn(message, request)
    return mended


def with_excitation_mended(blocks: list[Labelled], request: LoadRequest) -> list[Labelled]:
    """A header that is unlike most files', where the scatter shows that the data lie on the usual grid."""
    sides = [eem_modes(block.titles) if len(block.shape) == 2 else None for block in blocks]
    headers = [
        block.axes[side[1]].values if side else None for block, side in zip(blocks, sides, strict=True)
    ]
    counts = Counter(tuple(header) for header in headers if header is not None).most_common(1)
    if not counts or 2 * counts[0][1] <= len(blocks):
        return blocks
    usual, mended, names = np.array(counts[0][0]), [], []
    for block, side, header in zip(blocks, sides, headers, strict=True):
        if (
            side
            and header is not None
            and header.shape == usual.shape
            and (abs(header - usual) > JITTER).any()
        ):
            emission = block.axes[side[0]].values
            peaks = None if emission is None else emission[np.nan_to_num(block.array).argmax(axis=side[0])]
            odd = abs(header - usual) > JITTER
            fits_usual = peaks is not None and odd.sum() >= 5 and _on_scatter(peaks[odd], usual[odd]) >= 0.5
            if peaks is not None and fits_usual and _on_scatter(peaks[odd], header[odd]) <= 0.2:
                block = block.with_axis(side[1], replace(block.axes[side[1]], labels=None, values=usual))
                names.append(block.name)
        mended.append(block)
    if names:
        message = (
            f"The excitation wavelengths in {listing(names, 3)} do not fit the scatter in the data, but "
            f"those of the other files ({usual[0]:g} to {usual[-1]:g} nm) do, so they were used."
        )
        _warn(message, request)
    return mended


def _on_scatter(peaks: np.ndarray, excitation: np.ndarray) -> float:
    """The share of scans whose highest point is Rayleigh or Raman scatter of first or second order."""
    ridges = np.array(list(band_middles(excitation).values()))
    return float((abs(ridges - peaks).min(axis=0) <= _RIDGE_NM).mean())


def _warn(message: str, request: LoadRequest) -> None:
    if "axes" not in request.options:
        remedy = "Correct the header, or state the axis in load(...), as in axes={excitation: 230..455}."
        request.warn("header-mended", message, remedy)
