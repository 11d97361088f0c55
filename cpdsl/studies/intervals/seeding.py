"""Peaks that a model of a window leaves over, each as a first guess at one more component.

No tall peak is fitted to within its noise: its shape changes, its spectrum is skewed and the detector bends.
So a residual counts only as far as it exceeds a share of what is modelled in that channel, there or just
beside. What remains is a compound with an ion, a time or a run of its own.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cpdsl.studies.intervals.background import averaged, span_of, z_scores
from cpdsl.studies.intervals.campaign import CHANCE, Detector, Window

MISFIT, ROUGH = 0.12, 0.5  # the share of a fitted peak, and of a guessed one, that is no evidence
_BENT = 0.8  # the further share, for a peak as tall as the tallest
_SHARED_ERROR = 0.05  # of a run's variance: the background's error, which averaging the runs does not lessen


class Component(NamedTuple):
    profiles: np.ndarray  # [run, scan], with its amounts
    spectrum: np.ndarray  # [channel]


class Seed(NamedTuple):
    component: Component
    scan: int
    evidence: float


def cells_of(components: Sequence[Component], shape: tuple[int, ...]) -> np.ndarray:
    if not components:
        return np.zeros(shape, np.float32)
    profiles, spectra = (np.array(each, np.float32) for each in zip(*components, strict=True))
    return np.asarray(profiles.reshape(len(spectra), -1).T @ spectra).reshape(*profiles.shape[1:], -1)


def spread(component: Component, width: float) -> Component:
    """As far as a peak may reach where it is a little wider, or its ions come a little earlier or later."""
    smooth = averaged(np.abs(component.profiles)[..., None], width)[..., 0]
    return Component(ndimage.maximum_filter1d(smooth, 2 * round(width / 4) + 1), np.abs(component.spectrum))


def leeway(component: Component, detector: Detector, is_rough: bool = False) -> Component:
    """By how much it may be off. A detector that bends in one channel makes all others seem too high."""
    profiles, spectrum = spread(component, detector.width)
    bend = np.minimum(profiles.max(axis=1, keepdims=True) * spectrum.max() / detector.top, 1)
    share = MISFIT + _BENT * bend * (not detector.is_trace)  # a trace has no others
    return Component(profiles * np.maximum(ROUGH * is_rough, share), spectrum)


def pooled_cells(runs: int, width: float) -> np.ndarray:
    """How many cells an average over a peak is worth: in each run, and then in their mean."""
    return span_of(width) * np.array([*[1] * runs, 1 / (1 / runs + _SHARED_ERROR)], np.float32)


def _with_mean(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values, values.mean(axis=0, keepdims=True)])


class Leftovers:
    """Arrays are `[run, scan, channel]`, with the mean of all runs as one more run."""

    def __init__(
        self,
        window: Window,
        residual: np.ndarray,
        fitted: Sequence[Component] = (),
        rough: Sequence[Component] = (),
    ) -> None:
        self.window, self.width, runs = window, window.detector.width, len(residual)
        self.residual = _with_mean(residual)
        margins = [leeway(each, window.detector) for each in fitted]
        margins += [leeway(each, window.detector, is_rough=True) for each in rough]
        margin = _with_mean(cells_of(margins, residual.shape))
        self.excess = averaged(self.residual, self.width) - margin - window.doubt.astype(np.float32)
        self.variance = (
            window.variance.astype(np.float32) + np.float32(window.detector.gain / MISFIT) * margin
        )
        self.cells = pooled_cells(runs, self.width)[:, None, None]
        self.evidence = np.zeros(self.excess.shape[:2])
        self._weigh(slice(None))

    def z(self, scans: slice = slice(None)) -> np.ndarray:
        return z_scores(self.excess[:, scans], self.variance[:, scans], self.window.detector.gain, self.cells)

    def _weigh(self, scans: slice) -> None:
        beyond = np.maximum(self.z(scans) - CHANCE, 0)
        self.evidence[:, scans] = np.vecdot(beyond, beyond) / self.window.detector.evidence

    def seeds(self, least: float = 1.0) -> Iterator[Seed]:
        """The most evident first. Each is taken off before the next is sought."""
        while self.evidence.max() > least:
            run, scan = map(int, np.unravel_index(self.evidence.argmax(), self.evidence.shape))
            evidence, guess = self.evidence[run, scan], self._guess(run, scan)
            used = np.flatnonzero(guess.profiles.any(axis=0) | (np.arange(guess.profiles.shape[1]) == scan))
            scans = slice(max(used[0] - span_of(self.width), 0), used[-1] + span_of(self.width) + 1)
            shape = self.excess[:, scans].shape
            margin = leeway(guess, self.window.detector, is_rough=True)
            self.residual[:, scans] -= cells_of([Component(guess.profiles[:, scans], guess.spectrum)], shape)
            smooth = averaged(guess.profiles[..., None], self.width)[..., 0] + margin.profiles
            self.excess[:, scans] -= cells_of([Component(smooth[:, scans], guess.spectrum)], shape)
            self.excess[run, scan] = 0
            self._weigh(scans)
            apex = int(guess.profiles[run].argmax())
            yield Seed(Component(guess.profiles[:-1], guess.spectrum), apex, evidence)

    def _guess(self, run: int, scan: int) -> Component:
        excess, variance = self.excess[run, scan].clip(0), self.variance[run, scan]
        is_seen = z_scores(excess, variance, self.window.detector.gain, self.cells[run, 0]) > CHANCE - 1
        smooth = averaged(self.residual[run], self.width)
        spectrum = np.where(is_seen, np.maximum(smooth[scan], excess), 0).astype(float)
        # Its own channels tell most about its profile.
        dual = excess * is_seen / (variance + (0.1 * spectrum.max()) ** 2 + (spectrum - excess) ** 2)
        dual /= dual @ spectrum
        traces = self.residual @ dual.astype(np.float32)
        detector = self.window.detector
        sd = np.sqrt(
            dual**2 @ (variance * detector.redundancy + detector.gain * spectrum) / self.cells[run, 0, 0]
        )
        scan = _top(trace := smooth @ dual, scan, round(self.width))
        shape = np.minimum(_hill(trace, scan, CHANCE * sd) * 1.5, traces[run].clip(0))
        shape[scan] = max(shape[scan], 1e-3)
        reach, count = max(1, round(self.width / 2)), len(shape)
        lagged = np.lib.stride_tricks.sliding_window_view(np.pad(shape, reach, "edge"), count)
        sizes = np.vecdot(lagged, lagged) + 1e-6 * shape @ shape
        overlaps = traces @ lagged.T
        best = (overlaps / np.sqrt(sizes)).argmax(axis=1)
        amounts = (overlaps[np.arange(len(best)), best] / sizes[best]).clip(1e-4)
        return Component(amounts[:, None] * lagged[best], spectrum)


def _top(trace: np.ndarray, scan: int, reach: int) -> int:
    """Uphill from a scan. Evidence may be greatest on the flank that is clear of a neighbour."""
    for _ in range(reach):
        first = max(scan - 1, 0)
        scan = first + int(trace[first : scan + 2].argmax())
    return scan


def _hill(trace: np.ndarray, scan: int, noise: float) -> np.ndarray:
    """The peak around a scan, as far as the trace falls."""
    sides = []
    for side in (trace[scan::-1], trace[scan:]):
        lowest = np.minimum.accumulate(side).clip(0)
        has_risen = (lowest < 0.8 * side[0]) & (
            side > 1.15 * lowest + min(0.01 * side[0] + noise, 0.3 * side[0])
        )
        sides.append(np.where(np.logical_or.accumulate(has_risen), 0, lowest))
    return np.concatenate([sides[0][:0:-1], sides[1]])
