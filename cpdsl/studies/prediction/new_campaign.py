"""New runs on the time axis of a fitted campaign, and the known compounds in each interval of them."""

from dataclasses import replace
from itertools import islice
from typing import IO

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.signal import fftconvolve

from cpdsl.data.prepare.grids import extent, matching_rows
from cpdsl.dataset import Dataset
from cpdsl.errors import mistake
from cpdsl.report.chromatograms import Chromatograms
from cpdsl.result import Result
from cpdsl.runtime import Runtime
from cpdsl.studies.intervals import background as slow
from cpdsl.studies.intervals.campaign import CHANCE, Campaign, Detector, Window
from cpdsl.studies.intervals.compounds import apex_of, is_hump
from cpdsl.studies.intervals.cutting import Interval
from cpdsl.studies.intervals.drift import drift_of, moved, sketch_of
from cpdsl.studies.intervals.joining import Piece
from cpdsl.studies.intervals.local_fit import variance_of, weights_of
from cpdsl.studies.intervals.resolving import outcome_of, peaks_left
from cpdsl.studies.intervals.seeding import Component, Leftovers, cells_of, spread
from cpdsl.studies.intervals.trust import DOUBTS, Compound, Standing, judged
from cpdsl.studies.prediction.known_peaks import KnownPeak, fitted_profiles

_FARTHEST = 0.15  # of a run's length: how far it may lie from the fitted ones as a whole
_TAIL = 0.01  # of a peak's height; below it, a peak does not reach into a window
_OF_NEW_RUNS = {"badly fitted", "roughly fitted", "saturated"}  # other doubts were settled by the fit
_CHANGE = 0.2  # of its tallest ion: how far a spectrum may be off in another run
_NEW = 3.0  # times what the fitted runs left unexplained
_MOST_NEW = 8  # peaks of one run in one interval


class NewCampaign(Campaign):
    """Its usual times are those of the fitted runs, in the scans of the new ones."""

    def __init__(self, stored: Result, data: Dataset, scratch: IO[bytes], runtime: Runtime) -> None:
        self.stored, times = stored, data.axes[1].positions
        self.step = float(np.median(np.diff(times))) if len(times) > 1 else 1.0
        self.fitted = Chromatograms(stored)
        self.facts, usual, spectra = self.fitted.peaks, self.fitted.apexes, _spectra(stored, data)
        beyond = (usual - usual.clip(times[0], times[-1])) / self.step
        apexes = np.interp(usual, times, np.arange(len(times))) + beyond
        if beyond.all() or data.axes[1].unit not in ("", stored.tensor().axes[1].unit or data.axes[1].unit):
            message = f"The new runs have {extent(data.axes[1])}, and the fitted ones"
            message += f" {extent(stored.tensor().axes[1])}."
            raise mistake("other-grid", message, "Supply runs of the same method, in the same unit of time.")
        self.known = [KnownPeak(self._shape(n), apex, spectra[:, n]) for n, apex in enumerate(apexes)]
        self.reaches = np.array([_reach(peak) for peak in self.known])
        super().__init__(data, scratch, runtime)

    def _shape(self, compound: int) -> PchipInterpolator:
        """As in a run with a middling amount of it."""
        scores, profiles, _ = (self.stored[name] for name in self.stored.tensor().factor_names)
        amounts = np.nan_to_num(scores.values[:, compound])
        order = np.argsort(amounts)[-max(1, int(self.facts[compound]["runs"] or 0)) :]
        rows, values = profiles.profile(run := int(order[len(order) // 2]), compound)
        spacing = np.median(np.diff(profiles.slice_axes[run].positions)) / self.step
        values = np.pad(values, 1) if len(rows) and values.any() else np.array([0.0, 1.0, 0.0])
        distances = (np.arange(len(values)) - apex_of(values)) * spacing
        return PchipInterpolator(distances, values / values.max(), extrapolate=False)

    def _instrument(self) -> tuple[slow.Noise, Detector]:
        """A blank shows no peak's width."""
        assert self.stored.assessment.intervals
        noise, detector = super()._instrument()
        least = (1e-9 * np.nanmax(self.stored[self.stored.tensor().factor_names[0]].values)) ** 2
        return noise._replace(floor=np.maximum(noise.floor, least)), replace(
            detector,
            width=self.stored.assessment.intervals.width / self.step,
            top=max(detector.top, float(self._tallest().max())),
        )

    def _lags(self, sketches: np.ndarray) -> np.ndarray:
        """Each run is matched by itself to a run with all known compounds."""
        width, scans = self.detector.width, np.arange(self.scans)
        profiles = np.nan_to_num([peak.shape(scans - peak.apex) for peak in self.known]).T
        signal = slow.averaged(profiles @ self._tallest(), width)
        variance = self.noise.variance(self._background)
        z = slow.z_scores(signal - self._doubt, variance, self.detector.gain, slow.span_of(width))
        reference = sketch_of((z - CHANCE).clip(0).astype(np.float32), width, self.detector.evidence)
        return np.array([_lags_from(reference, sketch, width) for sketch in sketches])

    def _tallest(self) -> np.ndarray:
        """`[compound, channel]`: each at its apex, in the fitted run that has most."""
        heights = [
            float(facts["greatest area"] or 0) / self.step / peak.shape.integrate(*peak.shape.x[[0, -1]])
            for facts, peak in zip(self.facts, self.known, strict=True)
        ]
        return np.array([height * peak.spectrum for height, peak in zip(heights, self.known, strict=True)])

    def usual_height(self) -> float:
        return float(np.median(self._tallest().sum(axis=1)))

    def piece(self, number: int, start: float, stop: float) -> Piece:
        """The stored interval of that number, from 1, between those times."""
        own = [n for n, facts in enumerate(self.facts) if facts["interval"] == number]
        first, last = np.searchsorted(self.times, np.array([start, stop]) - self.step / 100).tolist()
        first = min(first, self.scans - 1)
        last, ends = max(last, first + 1), [first, last, *self.reaches[own].ravel()]
        margin = 1.5 * self.detector.width
        low, high = np.clip([min(ends) - margin, max(ends) + margin], [0, last], [first, self.scans]).astype(
            int
        )
        window = self.window(low, high, (first, last))
        near = [n for n, (a, b) in enumerate(self.reaches) if n in own or (a < high and b > low)]
        fitted = _fitted(window, [self.known[n] for n in near], np.arange(low, high))
        residual = np.where(window.is_missing, 0, window.signal - cells_of(fitted, window.signal.shape))
        standing = Standing(fitted, window)
        found = [self._as_known(n, judged(near.index(n), standing, residual, ()), low) for n in own]
        new = [each for each in _peaks_left(window, residual, fitted) if self._is_new(low + each[1], each[2])]
        resolved = outcome_of(window, found, residual, new, 0)
        return Piece(Interval(first, last), int(low), int(high), resolved)

    def _is_new(self, scan: int, height: float) -> bool:
        """Not if a fitted run left nearly as much there."""
        is_near = np.abs(self.fitted.times - self.times[scan]) <= self.detector.width * self.step
        return bool(height > _NEW * np.nan_to_num(self.fitted.envelopes[1, is_near]).max(initial=0))

    def _as_known(self, number: int, new: Compound, low: int) -> Compound:
        doubts = {*str(self.facts[number]["why"]).split("; "), *_OF_NEW_RUNS.intersection(new.doubts)}
        said = tuple(doubt for doubt in DOUBTS if doubt in doubts)
        return new._replace(apex=self.known[number].apex - low, doubts=said)


def _spectra(stored: Result, data: Dataset) -> np.ndarray:
    """`[channel, compound]` on the new runs' channels. Each sums to 1 over the fitted ones."""
    spectra, mode = stored[stored.tensor().factor_names[2]], stored.tensor().modes[2]
    rows, whole = matching_rows(data.axes[2], spectra.rows), spectra.values / spectra.values.sum(axis=0)
    found = np.where(rows[:, None] >= 0, whole[rows], 0)
    if np.median(found.sum(axis=0)) < 0.9:
        message = (
            f"The new runs' {mode} has {extent(data.axes[2])}, and the fitted ones' {extent(spectra.rows)}."
        )
        raise mistake("other-grid", message, "Supply runs of the same method.")
    return found


def _reach(peak: KnownPeak) -> np.ndarray:
    knots = peak.shape.x
    return np.asarray(peak.apex + knots[np.nan_to_num(peak.shape(knots)) > _TAIL][[0, -1]])


def _lags_from(reference: np.ndarray, sketch: np.ndarray, width: float) -> np.ndarray:
    """A new column may move all peaks by more than a campaign drifts, so that is tried too."""
    scans, most = np.arange(len(sketch)), int(_FARTHEST * len(sketch))
    matches = fftconvolve(sketch, reference[::-1], axes=0).sum(axis=1)[len(sketch) - 1 - most :][
        : 2 * most + 1
    ]
    tried = []
    for offset, handicap in ((0, 1.0), (int(matches.argmax()) - most, 1.5)):
        pair = np.array([reference, moved(sketch, np.full(len(scans), offset))])
        theirs, own = drift_of(pair, width)
        lags = offset + np.interp(scans, scans + theirs, own - theirs)
        tried.append((float(np.vdot(reference, moved(sketch, lags))) / handicap, lags))
    return np.asarray(max(tried, key=lambda each: each[0])[1])


def _fitted(window: Window, peaks: list[KnownPeak], scans: np.ndarray) -> list[Component]:
    """Cells are weighted as in the fit: by channel, and then, for lines, by what each cell holds."""
    fitted: list[Component] = []
    moves, width = np.zeros((len(window.signal), len(peaks), 2)), window.detector.width
    for _ in range(bool(peaks) * (1 if window.detector.is_smooth else 3)):
        weights = _weights(window, fitted)
        runs = zip(window.signal.astype(float), weights * ~window.is_missing, moves, strict=True)
        profiles = np.stack([fitted_profiles(peaks, scans, x, w, width, own) for x, w, own in runs], axis=1)
        # A trace of each stays, so that an absent compound still has a place and a shape.
        fitted = [
            Component(own + 1e-30 * (1e-9 + np.nan_to_num(peak.shape(scans - peak.apex))), peak.spectrum)
            for own, peak in zip(profiles, peaks, strict=True)
        ]
    return fitted


def _weights(window: Window, fitted: list[Component]) -> np.ndarray:
    if fitted:
        # A variance in proportion to each cell keeps the area where weak ions are stronger, or are cut off.
        near = (spread(each, window.detector.width) for each in fitted)
        parts = [Component(b * b.max(axis=1, keepdims=True), _CHANGE**2 * c * c.max()) for b, c in near]
        return 1 / (variance_of(window, fitted) + cells_of(parts, window.signal.shape)).astype(float)
    scalings = [weights_of(one := _of_run(window, run), one.signal) for run in range(len(window.signal))]
    return np.array([(each[0] * each[2]) ** 2 for each in scalings])[:, None]


def _of_run(window: Window, run: int) -> Window:
    names = ("signal", "is_missing", "is_saturated")
    return replace(window, **{name: getattr(window, name)[run : run + 1] for name in names})


def _peaks_left(
    window: Window, residual: np.ndarray, fitted: list[Component]
) -> list[tuple[int, int, float]]:
    found = []
    evidence = Leftovers(window, residual, fitted).evidence[:-1, slice(*window.core)]
    for run in np.flatnonzero(evidence.max(axis=1) > 1).tolist():
        own = [Component(each.profiles[run : run + 1], each.spectrum) for each in fitted]
        left = Leftovers(one := _of_run(window, run), residual[run : run + 1], own)
        seeds = [seed for seed in islice(left.seeds(), _MOST_NEW) if not is_hump(seed.component, one)]
        found += [(run, scan, height) for _, scan, height in peaks_left(one, seeds)]
    return found
