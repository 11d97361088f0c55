"""Spectra that are neither EEMs nor chromatograms: the ends of the scan where no light arrives."""

import math
import warnings

import numpy as np

from cpdsl.dataset import Dataset, slabs
from cpdsl.starter.draft import Draft, DraftLine
from cpdsl.starter.useful_range import NOISY, TOLERATED

_ORDER = 8  # of differences; even a vibronic band of six points hardly enters them
_FEWEST_POINTS = 100  # on a coarser grid a band may be as rough as noise


def crop_noisy_ends(draft: Draft, data: Dataset) -> bool:
    """Where the lamp is dark or the solvent opaque, noise outweighs every band. True if it crops."""
    mode = draft.modes.index("wavelength")
    axis = data.axes[mode].values
    if axis is None or len(axis) < _FEWEST_POINTS or not mode or data.values.dtype.kind == "c":
        return False
    spectra = np.moveaxis(next(slabs(data.values))[1], mode, -1).reshape(-1, len(axis))
    is_lost = _is_noisy(spectra) | (np.isnan(spectra).mean(axis=0) > 0.5)
    start, end = _mostly_true(is_lost), _mostly_true(is_lost[::-1])
    if not 0 < start + end < len(axis) / 2:
        return False
    low, high = f"{axis[start]:.6g}" * bool(start), f"{axis[-end - 1]:.6g}" * bool(end)
    reason = "beyond this the spectra are mostly noise, or missing"
    draft.steps.append(DraftLine(f"crop(wavelength={low}..{high})", reason))
    return True


def _is_noisy(spectra: np.ndarray) -> np.ndarray:
    from scipy.ndimage import median_filter

    jitter = np.abs(np.diff(spectra, _ORDER)) / math.sqrt(math.comb(2 * _ORDER, _ORDER))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of no cells, NaN, which passes no test
        noise = np.pad(np.nanmedian(jitter, axis=0), _ORDER // 2, "edge")
        level = median_filter(np.nan_to_num(np.nanquantile(np.abs(spectra), 0.75, axis=0)), _ORDER + 1)
        return np.asarray(noise > max(NOISY * np.nanmedian(noise), TOLERATED["emission"] * level.max()))


def _mostly_true(flags: np.ndarray) -> int:
    """The length of the start in which they most outnumber the others."""
    return int(np.cumsum(np.r_[0, flags - 0.5]).argmax())
