"""One pass over the runs, after which any stretch of all of them can be had without its background."""

from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from cpdsl.dataset import Dataset, read_slab
from cpdsl.errors import mistake
from cpdsl.runtime import Progress, Runtime, available_memory, raise_if_cancelled
from cpdsl.studies.intervals import background as slow
from cpdsl.studies.intervals import scanning
from cpdsl.studies.intervals.background import Noise
from cpdsl.studies.intervals.drift import drift_of, moved, sketch_of

CHANCE = 3.0  # standard deviations that a channel must exceed to count
EVIDENCE = 16.0  # the squares beyond that, summed over independent channels, that make a peak
_SAMPLED = 5  # runs from which the width and the noise are taken
LIKE_STEPS = 0.1  # the share by which runs may differ in the time between scans
_LEAST_SCANS = 16
_HELD_BYTES = 2**27


@dataclass(frozen=True)
class Detector:
    width: float  # of a usual peak at half height, in scans
    gain: float  # variance over signal, in a peak
    redundancy: float  # how many channels share their noise
    is_smooth: bool  # its spectra are bands, not lines
    top: float  # the tallest signal, near which it may have ceased to be linear
    skew: float  # as in `scanning`
    is_trace: bool = False  # it has one channel

    @property
    def evidence(self) -> float:
        return EVIDENCE * self.redundancy


@dataclass(frozen=True, eq=False)
class Window:
    """The same stretch of every run, each moved by whole scans. Positions count from its first scan."""

    signal: np.ndarray  # [run, scan, channel]; 0 where missing, and the ceiling where saturated
    is_missing: np.ndarray  # saturated cells too
    is_saturated: np.ndarray
    background: np.ndarray  # [scan, channel], the mean of what was taken off
    doubt: np.ndarray  # [scan, channel]: how far that may be off
    variance: np.ndarray  # [channel], of the background
    core: tuple[int, int]  # the interval itself; the rest are margins
    times: np.ndarray
    detector: Detector

    def holds(self, scan: float, slack: float = 0.0) -> bool:
        """Whether the interval does, if it is that many widths longer at each end."""
        beyond = slack * self.detector.width
        return self.core[0] - 0.5 - beyond <= scan < self.core[1] - 0.5 + beyond

    def of_channels(self, is_kept: np.ndarray) -> "Window":
        names = ("signal", "is_missing", "is_saturated", "background", "doubt", "variance")
        return replace(self, **{name: getattr(self, name).compress(is_kept, -1) for name in names})


class Campaign:
    """Scans count along the usual time axis, unless they are called a run's own.

    The runs are kept in `scratch`, in single precision, with infinity for a saturated cell.
    """

    def __init__(self, data: Dataset, scratch: IO[bytes], runtime: Runtime) -> None:
        self.data, self._scratch = data, scratch
        self.runs, self.scans, self.channels = data.shape
        self.times = data.axes[1].positions
        self.unit = data.axes[1].unit or "scans" * data.axes[1].is_bare
        self.own_times = [axis.positions for axis in data.slice_axes or data.axes[1:2] * self.runs]
        self._require_like_axes()
        self.noise, self.detector = self._instrument()
        self.total, self.taken_off = np.full((2, self.runs, self.scans), np.nan)  # by own scan
        self._ceilings = np.zeros(self.runs)
        self._background, self._doubt = np.zeros((2, self.scans, self.channels))
        heights, sketches = np.zeros((self.runs, self.scans)), []
        nearest = np.array([self._nearest_scans(times) for times in self.own_times])
        for run in range(self.runs):
            raise_if_cancelled()
            runtime.report(Progress("measuring the background and the drift", run / self.runs))
            strength = self._survey(run, nearest[run])
            heights[run] = np.linalg.norm(strength, axis=1)
            sketches.append(sketch_of(strength, self.detector.width, self.detector.evidence))
        lags = self._lags(np.array(sketches))
        self.own_scans = nearest + lags  # [run, scan]: where each run has what is usually at a scan
        self.heights = np.sum([moved(*each) for each in zip(heights, lags, strict=True)], axis=0)

    def _lags(self, sketches: np.ndarray) -> np.ndarray:
        return drift_of(sketches, self.detector.width, self.channels > 1)

    def _require_like_axes(self) -> None:
        names, usual = self.data.axes[0].names(), np.median(np.diff(self.times))
        for name, times in zip(names, self.own_times, strict=True):
            if len(times) < _LEAST_SCANS:
                message = f"The run {name} has only {len(times)} scans, too few to cut into intervals."
                raise mistake("bad-intervals", message, "Exclude it, or leave intervals(...) out.")
            if abs((step := np.median(np.diff(times))) / usual - 1) > LIKE_STEPS:
                message = f"The run {name} has a scan every {step:.3g}, but others every {usual:.3g}."
                raise mistake(
                    "bad-intervals", message, "Add regrid=true to load(...), or leave that run out."
                )

    def _nearest_scans(self, own: np.ndarray) -> np.ndarray:
        """A run's own scan at each usual time, also beyond its ends."""
        beyond = (self.times - self.times.clip(own[0], own[-1])) / np.median(np.diff(own))
        return np.interp(self.times, own, np.arange(len(own))) + beyond

    def _read(self, run: int) -> tuple[np.ndarray, np.ndarray]:
        """A run in its original units, with its gaps bridged; and those gaps."""
        values = read_slab(self.data.values, slice(run, run + 1))[0]
        for mode, scale in self.data.scaling.items():
            values = values / (scale[run], scale[:, None], scale)[mode]
        values = values[: len(self.own_times[run])]
        gaps = ~np.isfinite(values)
        return slow.bridged(values, gaps) if gaps.any() else values, gaps

    def _instrument(self) -> tuple[Noise, Detector]:
        seen = np.flatnonzero(self.data.survey.observed_by_row[0])
        runs = [self._read(run)[0] for run in seen[:: -(-len(seen) // _SAMPLED)].tolist()]
        width = slow.peak_width((run.sum(axis=1) for run in runs), self.channels == 1)
        floors, gains = zip(*(slow.noise_of(run, width) for run in runs), strict=True)
        noise = Noise(np.median(floors, axis=0), float(np.median(gains)))
        redundancy = np.median([slow.redundancy_of(run, noise.variance(np.zeros(())), width) for run in runs])
        rises = np.sum([np.ptp(run, axis=0) for run in runs], axis=0)
        top = max(np.ptp(run, axis=0).max() for run in runs)
        is_smooth = np.abs(np.diff(rises, 2)).sum() < 0.3 * rises.sum()
        peaks = [] if is_smooth else list(scanning.tallest_peaks(runs, width))
        skew, gain = scanning.skew_of(peaks), scanning.gain_in(peaks, width, noise.gain)
        return noise, Detector(
            width, gain, float(redundancy), bool(is_smooth), float(top), skew, self.channels == 1
        )

    def _survey(self, run: int, nearest: np.ndarray) -> np.ndarray:
        """Keeps a run, and gives by how many standard deviations each cell is beyond chance."""
        (values, gaps), width = self._read(run), self.detector.width
        background, doubt = slow.background_of(values, width, self.noise)
        doubt += slow.ABSORBANCE_RANGE * self.detector.top * self.detector.is_smooth
        variance = self.noise.variance(background)
        signal = scanning.despiked((values - background).astype(np.float32), np.sqrt(variance))
        signal = scanning.deskewed(signal, self.detector.skew) if self.detector.skew else signal
        excess = slow.averaged(signal, width) - doubt
        z = slow.z_scores(excess, variance, self.detector.gain, slow.span_of(width))
        is_scanned = np.where(gaps.all(axis=1), np.nan, 1)
        self.total[run, : len(values)] = is_scanned * np.where(gaps, 0, values).sum(axis=1)
        self.taken_off[run, : len(values)] = is_scanned * np.where(gaps, 0, background).sum(axis=1)
        is_top = values >= slow.ceiling_of(values, self.noise.gain)
        if is_top.any() and (is_top := is_top & (2 * signal > np.abs(values - background))).any():  # no spike
            self._ceilings[run], signal[is_top] = signal[is_top].mean(), np.inf
        signal[gaps] = np.nan
        self._scratch.seek(run * self.scans * self.channels * 4)
        self._scratch.write(signal.data)
        rows = np.rint(nearest).astype(int)
        self._background += background.take(rows, axis=0, mode="clip") / self.runs
        self._doubt += doubt.take(rows, axis=0, mode="clip") / self.runs
        is_inside = (rows >= 0) & (rows < len(z))
        return (z - CHANCE).clip(0).take(rows, axis=0, mode="clip") * is_inside[:, None]

    def time_at(self, scan: float) -> float:
        return float(time_at(self.times, scan))

    def when(self, time: float) -> str:
        return f"scan {time:.0f}" if self.unit == "scans" else f"{time:.5g} {self.unit}".strip()

    def drift(self) -> np.ndarray:
        """`[run, scan]`: how much later than usual each run is."""
        return np.array(list(map(time_at, self.own_times, self.own_scans))) - self.times

    def first_scans(self, low: int, high: int) -> np.ndarray:
        """Each run's own scan at which a window begins."""
        middle = (low + high) // 2
        return np.rint(self.own_scans[:, middle]).astype(int) - (middle - low)

    def window(self, low: int, high: int, core: tuple[int, int]) -> Window:
        """What lies beyond a run's ends is background."""
        signal = np.zeros((self.runs, high - low, self.channels), np.float32)
        for run, first in enumerate(self.first_scans(low, high).tolist()):
            start, stop = np.clip([first, first + high - low], 0, len(self.own_times[run])).tolist()
            self._scratch.seek((run * self.scans + start) * self.channels * 4)
            read = np.frombuffer(self._scratch.read((stop - start) * self.channels * 4), np.float32)
            signal[run, max(start - first, 0) :][: stop - start] = read.reshape(-1, self.channels)
        is_missing, is_saturated = ~np.isfinite(signal), np.isinf(signal)
        signal[is_missing] = (is_saturated * self._ceilings[:, None, None].astype(np.float32))[is_missing]
        background, doubt = self._background[low:high], self._doubt[low:high]
        variance = self.noise.variance(np.abs(background).mean(axis=0))
        times = np.linspace(self.times[low], self.times[high - 1], high - low)
        inside = (core[0] - low, core[1] - low)
        return Window(
            signal, is_missing, is_saturated, background, doubt, variance, inside, times, self.detector
        )


def held_bytes(runtime: Runtime) -> int:
    """Of the runs, and again of their windows."""
    return min(_HELD_BYTES, available_memory(runtime.memory) // 8)


def time_at(times: np.ndarray, scans: np.ndarray | float) -> np.ndarray:
    """Also between scans, and beyond the ends."""
    beyond = (scans - np.clip(scans, 0, len(times) - 1)) * (times[-1] - times[0]) / (len(times) - 1)
    return np.asarray(np.interp(scans, np.arange(len(times)), times) + beyond)
