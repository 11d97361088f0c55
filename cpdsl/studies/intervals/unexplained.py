"""What the reported compounds leave of each run's total signal. Arrays are `[run, own scan]`.

It is taken from the finished table, so it also shows what the intervals' fits passed over: humps, tails, and
a peak that each of two intervals left to the other.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from cpdsl.studies.intervals.background import averaged
from cpdsl.studies.intervals.campaign import Campaign
from cpdsl.studies.intervals.joining import Peaks, Piece

_NOISE = 6  # standard deviations
_TWICE = 0.2  # of an area: by how much the compounds may exceed the signal there
_APART = 4  # widths between two that are told


def _modelled(campaign: Campaign, peaks: Peaks) -> np.ndarray:
    signal = np.zeros((campaign.runs, campaign.scans))
    for shape, firsts, areas in zip(peaks.shapes, peaks.firsts.T, np.nan_to_num(peaks.areas.T), strict=True):
        scans = firsts[:, None] + np.arange(shape.shape[1])
        is_inside = (scans >= 0) & (scans < campaign.scans)
        signal[is_inside.nonzero()[0], scans[is_inside]] += (shape * areas[:, None])[is_inside]
    return signal


def _usual_scans(campaign: Campaign) -> np.ndarray:
    scans = np.arange(campaign.scans)
    return np.rint(
        [np.interp(scans, np.maximum.accumulate(own), scans) for own in campaign.own_scans]
    ).astype(int)


def _interval_numbers(campaign: Campaign, pieces: Sequence[Piece]) -> np.ndarray:
    """At each usual scan, from 1; 0 outside them all."""
    numbers = np.zeros(campaign.scans, int)
    for number, piece in enumerate(pieces, 1):
        numbers[piece.interval.start : piece.interval.stop] = number
    return numbers


def unexplained_signal(campaign: Campaign, pieces: Sequence[Piece], peaks: Peaks) -> np.ndarray:
    """NaN outside the intervals."""
    rest = campaign.total - campaign.taken_off - _modelled(campaign, peaks)
    return np.where(_interval_numbers(campaign, pieces)[_usual_scans(campaign)] > 0, rest, np.nan)


def with_double_counts(campaign: Campaign, peaks: Peaks) -> Peaks:
    """Where peaks of like spectra run into each other, two intervals may both claim the signal between."""
    modelled, placed = _modelled(campaign, peaks), []
    excess = (modelled - np.nan_to_num(campaign.total - campaign.taken_off)) / np.where(
        modelled > 0, modelled, np.inf
    )
    for each, shape, firsts in zip(peaks.placed, peaks.shapes, peaks.firsts.T, strict=True):
        run = int(each.compound.profiles.sum(axis=1).argmax())
        own = excess[run].take(firsts[run] + np.arange(shape.shape[1]), mode="clip")
        is_claimed = own @ shape[run] > _TWICE * shape[run].sum() and "saturated" not in each.compound.doubts
        doubts = (*each.compound.doubts, *["area too high"] * bool(is_claimed))
        placed.append(each._replace(compound=each.compound._replace(doubts=doubts)))
    return peaks._replace(placed=placed)


def usual_height(peaks: Peaks) -> float:
    return float(np.median([each.compound.profiles.max() for each in peaks.placed]))


def tall_remains(
    campaign: Campaign, pieces: Sequence[Piece], peaks: Peaks
) -> Iterator[tuple[int, int, int, float]]:
    """Those above the usual compound, the noise and the compounds there: interval, run, scan and height."""
    width, usual = campaign.detector.width, _usual_scans(campaign)
    rest = averaged(np.nan_to_num(unexplained_signal(campaign, pieces, peaks))[..., None], width)[..., 0]
    near = ndimage.maximum_filter1d(_modelled(campaign, peaks), 2 * round(width) + 1)
    least = np.maximum(usual_height(peaks), _NOISE * 1.48 * np.median(np.abs(rest), axis=1, keepdims=True))
    heights = np.zeros_like(rest)
    np.maximum.at(
        heights, (np.arange(campaign.runs)[:, None], usual), rest * (rest > np.maximum(least, near / 2))
    )
    tallest, numbers = heights.max(axis=0), _interval_numbers(campaign, pieces)
    is_top = tallest == ndimage.maximum_filter1d(tallest, 2 * round(_APART * width) + 1)
    for scan in np.flatnonzero(is_top & (tallest > 0)).tolist():
        yield int(numbers[scan]), int(heights[:, scan].argmax()), scan, float(tallest[scan])
