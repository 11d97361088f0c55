"""How many scans later than usual each run's compounds elute, all along the run.

Each run is matched to the others by the spectra of its peaks, so a run that lacks most compounds is placed by
those it has. The lags of successive blocks are chosen together, by dynamic programming.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

_SKETCH = 24  # random directions, which keep the inner products of spectra
_MOST_DRIFT, _MOST_WIDTHS = 0.03, (6, 40)  # of the run's length, but within these widths
# A block of peaks that match gains about 1. These are the costs of a lag, and of a change of lag, of a width.
_OFFSET, _CHANGE, _JUMP = 0.002, 0.2, 1.0
_STIFF = 3  # so that one peak cannot pay for a detour of a width
_PATTERN = (4, 2 / 3)  # peaks that match, and their share of a run's


@cache
def _directions(channels: int) -> np.ndarray:
    return np.random.RandomState(0).choice([-1.0, 1.0], (channels, _SKETCH)).astype(np.float32)


def sketch_of(strength: np.ndarray, width: float, least: float) -> np.ndarray:
    """From `[scan, channel]` in standard deviations. Every peak well above `least` counts about alike."""
    sketch = strength @ _directions(strength.shape[1]) / np.sqrt(_SKETCH)
    sketch -= ndimage.gaussian_filter1d(sketch, 1.5 * width, axis=0)
    energy = ndimage.gaussian_filter1d(np.vecdot(sketch, sketch), width) * 3.5 * width
    return np.asarray(sketch / np.sqrt(energy + least * width)[:, None], np.float32)


def drift_of(sketches: np.ndarray, width: float, has_spectra: bool = True) -> np.ndarray:
    """`[run, scan]` from `[run, scan, direction]`. Run k has at scan t + lag what is usually at t."""
    reference = sketches[np.einsum("ktd,ktd->k", sketches, sketches).argmax()]
    lags_of = _lags if has_spectra else _lags_by_pattern
    lags = np.array([lags_of(own, reference, width) for own in sketches])
    if len(sketches) > 2:  # again, against all the others
        total = sum(moved(own, lag) for own, lag in zip(sketches, lags, strict=True))
        for own, lag in zip(sketches, lags, strict=True):
            others = total - moved(own, lag)
            energy = ndimage.gaussian_filter1d(np.vecdot(others, others), width) * 3.5 * width
            lag[:] = lags_of(own, others / np.sqrt(energy + 0.5)[:, None], width)
    usual = np.median(lags, axis=0)
    scans = np.arange(len(usual))
    return np.array([np.interp(scans, scans + usual, lag - usual) for lag in lags])


def moved(values: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """A run's rows where they usually are, by whole scans."""
    return values.take(np.arange(len(lags)) + np.rint(lags).astype(int), axis=0, mode="clip")


def _lags_by_pattern(sketch: np.ndarray, reference: np.ndarray, width: float) -> np.ndarray:
    """With one channel any peak matches any other, so only a whole pattern of them can vouch for a long
    lag.
    """
    lags = _lags(sketch, reference, width, stiffness=_STIFF)
    matched = np.vdot(moved(sketch, lags), reference)
    is_pattern = matched > max(_PATTERN[0], _PATTERN[1] * np.vdot(sketch, sketch))
    return lags if is_pattern else _lags(sketch, reference, width, (1, 1), _STIFF)


def _lags(
    sketch: np.ndarray,
    reference: np.ndarray,
    width: float,
    widths: tuple[int, int] = _MOST_WIDTHS,
    stiffness: float = 1,
) -> np.ndarray:
    scans, size, step = len(sketch), round(4 * width), max(1, int(width / 6))
    most = int(min(np.clip(_MOST_DRIFT * scans, *np.multiply(widths, width)), scans / 4)) // step * step
    tried = np.arange(-most, most + 1, step)
    starts, beyond = np.arange(0, scans, size), -scans % size
    blocks = np.pad(reference.astype(np.float32), ((0, beyond), (0, 0))).reshape(len(starts), 1, -1)
    padded = np.pad(sketch, ((most, most + beyond), (0, 0))).ravel()
    stretches = sliding_window_view(padded, size * _SKETCH)[::_SKETCH]  # one from each scan
    lagged = sliding_window_view(stretches, 2 * most + 1, axis=0)[::size, :, ::step].mT
    gains = np.vecdot(blocks, lagged) - _OFFSET * np.abs(tried) / width
    change = np.abs(tried[:, None] - tried)
    costs = stiffness * _CHANGE * change / width + _JUMP * ((change - step).clip(0) / width) ** 2
    best, origins = gains[0], []
    for gain in gains[1:]:
        ways = best - costs
        origins.append(ways.argmax(axis=1))
        best = ways.max(axis=1) + gain
    path = [best.argmax()]
    for origin in reversed(origins):
        path.append(origin[path[-1]])
    smooth = ndimage.gaussian_filter1d(tried[path[::-1]].astype(float), 0.8, mode="nearest")
    return np.interp(np.arange(scans), starts + (size - 1) / 2, smooth)
