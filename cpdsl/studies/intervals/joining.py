"""The compounds of all intervals, each once, in their order of retention."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cpdsl.studies.intervals.campaign import Campaign, Detector, time_at
from cpdsl.studies.intervals.compounds import apex_of, is_same_spectrum, width_of
from cpdsl.studies.intervals.cutting import Interval
from cpdsl.studies.intervals.resolving import Resolved
from cpdsl.studies.intervals.trust import Compound


class Piece(NamedTuple):
    interval: Interval
    low: int  # its window
    high: int
    resolved: Resolved


class Placed(NamedTuple):
    compound: Compound
    piece: int
    scan: float  # of its apex


class Peaks(NamedTuple):
    """Arrays are `[run, compound]`, in each run's own scans and times."""

    placed: list[Placed]
    spectra: np.ndarray  # [channel, compound]; each sums to 1
    shapes: list[np.ndarray]  # of each compound, [run, scan]: of area 1
    firsts: np.ndarray  # the scan at which a shape begins
    areas: np.ndarray  # NaN where a run was not scanned at that time
    times: np.ndarray  # NaN where a run does not show the compound
    noise: np.ndarray  # [compound]: the standard deviation of an area of 0


def peaks_of(pieces: Sequence[Piece], campaign: Campaign, known: list[Placed] | None = None) -> Peaks:
    placed, shapes, noise = known or _joined(pieces, campaign.detector), [], []
    firsts = np.zeros((campaign.runs, len(placed)), int)
    areas, times = np.zeros((2, *firsts.shape))
    for number, (compound, piece, scan) in enumerate(placed):
        profiles, step = compound.profiles, campaign.time_at(scan + 0.5) - campaign.time_at(scan - 0.5)
        start, *_, last = np.repeat(np.flatnonzero(profiles.any(axis=0)), 2)
        origins = campaign.first_scans(pieces[piece].low, pieces[piece].high)
        for run, (own, origin) in enumerate(zip(campaign.own_times, origins, strict=True)):
            usual = origin + round(compound.apex)
            is_scanned = 0 <= usual < len(own) and not np.isnan(campaign.total[run, usual])
            apex = origin + apex_of(profiles[run]) + np.array([-0.5, 0, 0.5])
            before, time, after = time_at(own, apex)
            areas[run, number] = profiles[run].sum() * (after - before) if is_scanned else np.nan
            times[run, number] = time if is_scanned and compound.is_shown[run] else np.nan
        sizes = np.where(abs(areas[:, number, None]) > 0, areas[:, number, None], np.inf)
        shapes.append(profiles[:, start : last + 1] / sizes)
        firsts[:, number] = origins + start
        noise.append(compound.noise * step)
    spectra = np.array([each.compound.spectrum for each in placed]).T
    return Peaks(placed, spectra, shapes, firsts, areas, times, np.array(noise))


def _joined(pieces: Sequence[Piece], detector: Detector) -> list[Placed]:
    """One that two neighbours claim belongs to that which sees most of it."""
    kept: list[Placed] = []
    earlier: list[Placed] = []
    for number, piece in enumerate(pieces):
        own = [Placed(each, number, piece.low + each.apex) for each in piece.resolved.compounds]
        for new in list(own):
            if old := next((old for old in earlier if _is_same(old, new, detector)), None):
                loser, side = (new, own) if _cut_off(old) <= _cut_off(new) else (old, earlier)
                side[:] = [each for each in side if each is not loser]
        kept, earlier = kept + earlier, own
    return sorted(kept + earlier, key=lambda each: each.scan)


def _is_same(first: Placed, second: Placed, detector: Detector) -> bool:
    near = max(detector.width, *(width_of(each.compound.profiles) for each in (first, second))) / 2
    one, other = first.compound.spectrum, second.compound.spectrum
    return abs(first.scan - second.scan) <= near and (
        is_same_spectrum(one, other, detector.is_smooth) or is_same_spectrum(other, one, detector.is_smooth)
    )


def _cut_off(placed: Placed) -> float:
    shape = placed.compound.profiles.sum(axis=0)
    return float((shape[0] + shape[-1]) / shape.max())
