"""How far each compound of a window is to be trusted."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cpdsl.studies.intervals.background import averaged, span_of, z_scores
from cpdsl.studies.intervals.campaign import CHANCE, Detector, Window
from cpdsl.studies.intervals.compounds import (
    ALIKE,
    BROAD,
    SAME_BANDS,
    apex_of,
    cosine,
    has_valley,
    outline,
    own_share,
    width_of,
)
from cpdsl.studies.intervals.seeding import MISFIT, Component, pooled_cells, spread

_HOST = 3  # times the area of what it takes in
_HIDDEN = 0.1  # the purity under which it has no signal of its own
_SHOWN = 4.0  # standard deviations, from which a run has a compound
# Each doubt, and whether it makes a compound poor rather than fair.
DOUBTS = {
    "close to the noise": True,
    "weak": False,
    "no signal of its own": True,
    "overlapped": False,
    "badly fitted": True,
    "roughly fitted": False,
    "saturated": False,
    "mostly extrapolated": True,
    "cut off": True,
    "may be two compounds": True,
    "broad": False,
    "area too high": False,
    "spectrum varies": False,
    "shape varies": False,
    "split by the stated rank": True,
    "not converged": True,
}


class Compound(NamedTuple):
    """Positions count from its window's first scan."""

    profiles: np.ndarray  # [run, scan]: its signal, summed over the channels
    spectrum: np.ndarray  # over all channels; it sums to 1
    apex: float
    is_shown: np.ndarray  # [run]
    signal_to_noise: float
    noise: float  # the standard deviation of the sum of a profile, in a run that lacks it
    doubts: tuple[str, ...]


def trust_in(compound: Compound) -> str:
    return "poor" if any(map(DOUBTS.get, compound.doubts)) else "fair" if compound.doubts else "good"


def is_credible(compound: Compound) -> bool:
    """What is both hidden and ill defined is a neighbour's misfit."""
    doubts = set(compound.doubts)
    if "no signal of its own" in doubts:
        return doubts.isdisjoint({"close to the noise", "weak", "badly fitted", "roughly fitted"})
    return "cut off" not in doubts or doubts.isdisjoint({"close to the noise", "badly fitted"})


def host_of(
    own: Component, doubts: Sequence[str], others: Sequence[Component], detector: Detector
) -> int | None:
    """The far larger neighbour of which an ill-defined compound is only the misfit, if there is one."""
    is_hidden, is_rough = (
        "no signal of its own" in doubts,
        not {"roughly fitted", "badly fitted"}.isdisjoint(doubts),
    )

    def may_host(other: Component) -> bool:
        if outline(other).sum() < _HOST * outline(own).sum() or not np.vdot(other.profiles, own.profiles):
            return False
        if (
            is_rough
            and (is_hidden or "overlapped" in doubts)
            and not has_valley(outline(other), outline(own))
        ):
            return own_share(other.spectrum, own.spectrum) < 0.5
        return is_hidden and cosine(other.spectrum, own.spectrum) > (
            SAME_BANDS if detector.is_smooth else ALIKE
        )

    hosts = [number for number, other in enumerate(others) if may_host(other)]
    return max(hosts, key=lambda number: np.vdot(outline(others[number]), outline(own)), default=None)


class Standing:
    """How each component stands out from the noise and from the others, at its apex in each run."""

    def __init__(self, components: Sequence[Component], window: Window) -> None:
        self.components, self.window = components, window
        self._near = [spread(each, window.detector.width) for each in components]
        self._at_apex = cache(self._signals_at_apex)

    def _signals_at_apex(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`[run, channel]`: its own signal, that of the others, and what the background may be off by."""
        own = self.components[number]
        smooth = averaged(own.profiles[..., None], self.window.detector.width)[..., 0]
        places = np.arange(len(smooth)), smooth.argmax(axis=1)
        others = (np.outer(e.profiles[places], e.spectrum) for n, e in enumerate(self._near) if n != number)
        signal = np.outer(smooth[places], own.spectrum)
        return signal, sum(others, np.zeros_like(signal)), self.window.doubt[places[1]]

    def evidence(self, number: int) -> float:
        """As that of a seed."""
        detector, (signal, others, doubt) = self.window.detector, self._at_apex(number)
        excess, variance = signal - MISFIT * others - doubt, self.window.variance + detector.gain * others
        excess, variance = (np.vstack([each, each.mean(axis=0)]) for each in (excess, variance))
        cells = pooled_cells(len(signal), detector.width)[:, None]
        beyond = (z_scores(excess, variance, detector.gain, cells) - CHANCE).clip(0)
        return float(np.vecdot(beyond, beyond).max() / detector.evidence)

    def signal_to_noise(self, number: int) -> np.ndarray:
        """Of its amount in each run."""
        detector, (signal, others, doubt) = self.window.detector, self._at_apex(number)
        variance = (self.window.variance + detector.gain * (signal + others)) / span_of(detector.width)
        variance = variance * detector.redundancy + (MISFIT / 4 * others) ** 2 + doubt**2
        return np.asarray(np.sqrt((signal**2 / variance).sum(axis=1)))

    def noise(self, number: int) -> float:
        detector, own = self.window.detector, self.components[number]
        variance = self.window.variance + detector.gain * np.median(self._at_apex(number)[1], axis=0)
        shape = own.profiles.sum(axis=0) / own.profiles.sum()
        return float((shape @ shape * np.sum(own.spectrum**2 / variance) / detector.redundancy) ** -0.5)

    def purity(self, number: int) -> float:
        """The share of its signal that lies in channels where it is the greater part."""
        signal, others, _ = self._at_apex(number)
        return float(signal[signal > others].sum() / (signal.sum() or 1))

    def is_covered(self, number: int) -> bool:
        """By a larger one that elutes so nearly with it that their spectra can mix."""
        own = outline(self.components[number])
        return any(e.sum() > own.sum() and cosine(e, own) > ALIKE for e in map(outline, self.components))


def _wanders(profiles: np.ndarray, ratios: np.ndarray, window: Window) -> bool:
    """Its apex, beyond the drift, by more than its width. Only a spectrum could vouch for so much."""
    heights = profiles.max(axis=1)
    apexes = profiles[(ratios > _SHOWN) & (heights > _HIDDEN * heights.max())].argmax(axis=1)
    return bool(apexes.size and np.ptp(apexes) > max(width_of(profiles), window.detector.width))


def judged(number: int, standing: Standing, residual: np.ndarray, doubts: Sequence[str]) -> Compound:
    """`doubts` are those that its fit has raised. Its spectrum is over the window's channels."""
    window, own = standing.window, standing.components[number]
    ratios, purity, shape = standing.signal_to_noise(number), standing.purity(number), outline(own)
    places = np.nonzero(
        (own.profiles > 0.05 * own.profiles.max(axis=1, keepdims=True)) & (ratios > _SHOWN)[:, None]
    )
    cells = np.outer(own.profiles[places], own.spectrum)
    is_core = own.spectrum > 0.05 * own.spectrum.max()
    noise = window.variance + window.detector.gain * np.abs(window.signal[places])
    misfit = np.sqrt(max((residual[places] ** 2 - noise)[:, is_core].sum(), 0) / (np.vdot(cells, cells) or 1))
    unseen = ((cells - window.signal[places]).clip(0) * window.is_saturated[places]).sum()
    raised = {
        "close to the noise": ratios.max() < 7,
        "weak": 7 <= ratios.max() < 15,
        "no signal of its own": purity < _HIDDEN,
        "overlapped": purity >= _HIDDEN and (purity < 0.5 or standing.is_covered(number)),
        "badly fitted": misfit > 0.6,
        "roughly fitted": 0.3 < misfit <= 0.6,
        "saturated": bool(window.is_saturated[places][:, is_core].any()),
        "mostly extrapolated": 2 * unseen > cells.sum(),
        "cut off": max(shape[0], shape[-1]) > 0.2 * shape.max(),
        "may be two compounds": window.detector.is_trace and _wanders(own.profiles, ratios, window),
        "broad": width_of(own.profiles) > BROAD * window.detector.width,
    }
    said = tuple(doubt for doubt in DOUBTS if raised.get(doubt) or doubt in doubts)
    return Compound(*own, apex_of(shape), ratios > _SHOWN, float(ratios.max()), standing.noise(number), said)
