"""What one run is like apart from its compounds: its peaks' width, its noise and its slow background.

A cell of level x has the variance max(floor, gain · x) + gain², where `floor` belongs to the channel and
`gain` is the size of one count. Runs are `[scan, channel]`, and widths are at half height, in scans.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

SLOW = 20  # widths: what is wider than this is background
_QUIET, _BELOW = 4.0, 1.5  # standard deviations above the lower envelope: of a peak, and of the mean
_AROUND = 5  # widths over which that envelope's own change is its doubt
_RIPPLE, _BEND = 0.003, 2.0  # how far a smooth curve may miss: of the level, and of the bend
_SMOOTHED = 30  # the most by which a detector's noise exceeds its jitter from cell to cell
ABSORBANCE_RANGE = 5e-4  # of the tallest signal; below it a diode array, however quiet, shows mere ripples
_TALLEST = 10  # peaks of each run, from which the width is taken
_CLEAR = 6  # standard deviations of the noise, which those must exceed
LEAST_WIDTHS = 10  # of a run
_NARROW, _BROAD = 1 / 40, 1 / 6  # of a run: the most smoothing under which peaks are sought
_CHANGING = 0.25  # of its height: by how much a broad peak differs between runs, if it is no gradient
_FLANK = 0.25  # of the higher flank of a peak: the least that the lower one has
_COUNTS = 400  # below which equal values are chance
_FWHM = 2.355


class Noise(NamedTuple):
    floor: np.ndarray  # [channel]
    gain: float

    def variance(self, level: np.ndarray) -> np.ndarray:
        return np.maximum(self.floor.astype(level.dtype), self.gain * np.abs(level)) + self.gain**2


def peak_width(totals: Iterable[np.ndarray], is_trace: bool = False) -> float:
    """The median over the tallest peaks. σ² times the curvature after Gaussian smoothing by σ is greatest
    where σ is √2 times the peak's own (Lindeberg 1998). A step is as curved at every σ, but has one flank.

    A trace of size exclusion may hold nothing but peaks as broad as a gradient's hump. Unlike that hump,
    they differ from run to run.
    """
    totals = list(totals)
    heights, widths = np.hstack([_peaks(total, _NARROW) for total in totals])
    width = max(2.0, float(np.median(widths[heights >= 0.03 * heights.max()])) if heights.size else 0)
    if is_trace and len(totals) > 1:
        shortest = min(map(len, totals))
        shared = np.median([total[:shortest] for total in totals], axis=0)
        tallest = np.hstack([_peaks(total, _BROAD)[:, :1] for total in totals])
        changes = np.hstack([_peaks(np.abs(total[:shortest] - shared), _BROAD)[:, :1] for total in totals])
        least = _CHANGING * tallest[0].max(initial=0)
        if tallest.size and (changes[0] > least).any():
            broad, changing = (float(np.median(peaks[1, peaks[0] >= least])) for peaks in (tallest, changes))
            if broad > _FWHM / 2 * _NARROW * shortest:  # the narrow search goes blind towards its end
                return max(width, min(broad, changing, shortest / (LEAST_WIDTHS + 1)))
    return width


def _peaks(total: np.ndarray, share: float) -> np.ndarray:
    """The heights and the widths of the tallest, seen through a smoothing by up to this share of the run."""
    scales = np.geomspace(0.8, max(len(total) * share, 8), 30)
    smooth = np.array([_blurred(total, scale) for scale in scales])
    response = -(scales**2)[:, None] * np.diff(smooth, 2)
    scale, scan = np.nonzero((response == ndimage.maximum_filter(response, 5))[:-1])
    sides = (scan + 1 + np.outer([-1, 1], np.ceil(2 * scales[scale]))).clip(0, len(total) - 1)
    falls = smooth[scale, scan + 1] - smooth[scale, sides.astype(int)]
    is_peak = falls.min(axis=0) > _FLANK * falls.max(axis=0)
    # Where a run has few peaks, most of its tallest would be noise, which is sharpest at the finest scale.
    is_peak &= response[scale, scan] > _CLEAR * np.median(np.abs(response[0])) / 0.67
    scale, scan = scale[is_peak], scan[is_peak]
    tallest = np.argsort(-response[scale, scan], kind="stable")[:_TALLEST]
    return np.array([response[scale, scan][tallest], _FWHM / np.sqrt(2) * scales[scale[tallest]]])


def _blurred(total: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian filter by FFT, as a trace may have 100,000 points."""
    margin = int(4 * sigma + 0.5)
    padded = np.pad(total, margin, "edge")
    size = fft.next_fast_len(len(padded), real=True)
    bell = np.exp(-0.5 * (np.arange(-margin, margin + 1) / sigma) ** 2)
    return np.asarray(fft.irfft(fft.rfft(padded, size) * fft.rfft(bell / bell.sum(), size), size))[
        2 * margin : len(padded)
    ]


def _blocks(run: np.ndarray, size: int) -> np.ndarray:
    """`[block, scan, channel]`, of the whole blocks."""
    size = min(size, len(run))
    return run[: len(run) // size * size].reshape(-1, size, run.shape[1])


def _block_size(width: float, scans: int) -> int:
    return max(1, min(max(4, round(width)), scans // 4))


def noise_of(run: np.ndarray, width: float) -> Noise:
    """The floor is measured at the scale of a peak, since detectors smooth their noise."""
    blocks = _blocks(run, 16)
    level, roughness = np.abs(blocks).mean(axis=1), (np.diff(blocks, 2, axis=1) ** 2).mean(axis=1) / 6
    gain = float(np.median(roughness[level > 0] / level[level > 0])) if level.any() else 0.0
    size = _block_size(width, len(run))
    bends = np.abs(np.diff(_blocks(run, size).mean(axis=1), 2, axis=0))
    # The lower third of the bends, as peaks may fill most of a channel. That of |N(0, 1)| ends at 0.43.
    floor = size / 6 * (np.quantile(bends, 1 / 3, axis=0) / 0.43) ** 2
    # A run that is all peaks has no quiet third. But bands, unlike noise, are smooth from channel to channel.
    if run.shape[1] > 8:
        jitter = np.sqrt(np.mean(np.diff(np.diff(run, 2, axis=0), 6, axis=1) ** 2, axis=0) / (6 * 924))
        most = np.maximum(_SMOOTHED * np.pad(jitter, 3, "edge"), ABSORBANCE_RANGE * np.ptp(run)) ** 2
        floor = np.minimum(floor, most)
    return Noise(floor + (1e-6 * np.abs(run).max()) ** 2 + 1e-30, gain)


def background_of(run: np.ndarray, width: float, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
    """A smooth curve through each channel's quiet stretches, and by how much it may be off.

    The second round follows slopes. At a cliff, such as a solvent's, a smooth curve swings to both sides of
    the data. As far as it leaves their range there, it gives way to their lower envelope.
    """
    size = _block_size(width, len(run))
    means = _blocks(run, size).mean(axis=1)
    reach, curve = max(round(SLOW * width / size), SLOW // 2) | 1, np.zeros_like(means)
    envelopes = []
    for _ in range(2):
        rest = means - curve
        padded = np.pad(rest, ((reach, reach), (0, 0)), "edge")  # or a slope at an end would be a peak
        envelopes.append(envelope := ndimage.grey_opening(padded, (reach, 1))[reach:-reach])
        quiet = _QUIET * np.sqrt(noise.variance(curve + envelope) / size)
        is_peak = ndimage.maximum_filter1d(rest - envelope > quiet, 3, axis=0)
        filled = np.where(is_peak.all(axis=0), envelope, bridged(rest, is_peak))
        smooth = _smoothed(filled, reach / 6)
        curve += smooth + _smoothed(filled - smooth, reach / 6)  # what smoothing took off a bend
    bend = ndimage.maximum_filter1d(np.abs(curve - _smoothed(curve, reach / 6)), reach // 2 | 1, axis=0)
    outside = np.maximum(curve - means, ndimage.minimum_filter1d(means, reach, axis=0) - curve)
    swing = ndimage.maximum_filter1d((outside - quiet - _RIPPLE * np.abs(curve)).clip(0), reach, axis=0)
    lower = envelopes[0] + _BELOW / _QUIET * quiet
    fall = ndimage.morphological_gradient(lower, (_AROUND, 1)) + quiet / _QUIET
    doubt = np.maximum(_BEND * bend, swing)
    doubt = np.where(np.abs(lower - curve) < 2 * swing, np.minimum(doubt, fall), doubt)
    curve = (curve + (lower - curve).clip(-2 * swing, 2 * swing)).astype(np.float32)
    doubt = _RIPPLE * np.abs(curve) + doubt.astype(np.float32)
    place = (np.arange(len(run)) - (size - 1) / 2) / size
    below = np.clip(place.astype(int), 0, len(curve) - 2)
    beyond = (place - below).astype(np.float32)[:, None]
    return curve[below] + beyond * np.diff(curve, axis=0)[below], doubt[below]


def ceiling_of(run: np.ndarray, gain: float) -> float:
    """The value at which the detector saturates, or infinity. Two ions of one mass can add up to more."""
    values, counts = np.unique(run[run > max(run.max() / 2, _COUNTS * gain)], return_counts=True)
    is_ceiling = counts >= 3 + 2 * (counts.sum() - counts.cumsum())
    return float(values[is_ceiling].min(initial=np.inf))


def bridged(values: np.ndarray, is_gap: np.ndarray) -> np.ndarray:
    """With straight lines across the gaps of each column. A column that is all gap becomes zero."""
    filled, rows = np.where(is_gap, 0, values), np.arange(len(values))
    for column in np.flatnonzero(is_gap.any(axis=0) & ~is_gap.all(axis=0)):
        known = ~is_gap[:, column]
        filled[:, column] = np.interp(rows, rows[known], values[known, column])
    return filled


def _smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    """The ends continue their slope."""
    margin = int(4 * sigma) + 1
    ends = ndimage.gaussian_filter1d(values, sigma / 3, axis=0, mode="nearest")
    padded = np.pad(ends, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    padded[margin:-margin] = values
    return np.asarray(ndimage.gaussian_filter1d(padded, sigma, axis=0)[margin:-margin])


def span_of(width: float) -> int:
    """The scans over which a peak is averaged, to see it best."""
    return max(3, round(width) | 1 if width > 4 else 3)


def averaged(signal: np.ndarray, width: float) -> np.ndarray:
    """Along the scans of `[..., scan, channel]`."""
    return np.asarray(ndimage.uniform_filter1d(signal, span_of(width), axis=-2, mode="constant"))


def z_scores(excess: np.ndarray, variance: np.ndarray, gain: float, cells: np.ndarray | float) -> np.ndarray:
    """Of positive means of that many cells. A third of their own variance gives nearly Poisson's deviance."""
    excess = np.maximum(excess, 0)
    return np.asarray(excess * np.sqrt(cells / (variance + gain / 3 * excess)))


def redundancy_of(signal: np.ndarray, variance: np.ndarray, width: float) -> float:
    """How many channels share their noise: 1 for masses, and many for a diode array."""
    size = _block_size(width, len(signal))
    bends = np.diff(_blocks(signal / np.sqrt(variance), size).mean(axis=1), 2, axis=0)
    lengths = np.linalg.norm(bends, axis=1)
    quiet = np.sign(bends[lengths <= np.quantile(lengths, 1 / 3)])
    if len(quiet) < 8 or not quiet.any():
        return 1.0
    # Between two halves, so that chance adds nothing. The sine turns the signs' correlation into the values'.
    first, second = (np.sin(np.pi / 2 * half.T @ half / len(half)) for half in np.array_split(quiet, 2))
    return max(1.0, float(np.vdot(first, second) / len(first)))
