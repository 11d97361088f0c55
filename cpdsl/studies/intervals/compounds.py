"""The shapes and spectra of a window's components: which are parts of one compound, and which are humps."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from cpdsl.studies.intervals.campaign import Detector, Window
from cpdsl.studies.intervals.seeding import Component

_VALLEY = 0.75  # of the lower apex: a dip to this makes two peaks
_OWN_SHARE, _OWN_RATIO = 0.12, 3  # a mass spectrum of its own has this share, above that many times another's
SAME_BANDS = 0.985  # the cosine from which two smooth spectra are one
_TOGETHER = 0.4  # widths between two apexes
ALIKE, _FOLLOWS = 0.7, 0.88  # cosines of spectra, and of profiles over all runs
BROAD, _TOO_BROAD = 4, 12  # usual widths
_LIKE_BACKGROUND, _TOWERING = 0.9, 10  # a cosine; times the background


def apex_of(profile: np.ndarray) -> float:
    """The top of a parabola through the highest scan and its neighbours."""
    top = int(profile.argmax())
    if not 0 < top < len(profile) - 1:
        return float(top)
    before, at, after = profile[top - 1 : top + 2]
    return top + float((after - before) / (2 * (2 * at - before - after) or 1))


def outline(component: Component) -> np.ndarray:
    """Its signal in all runs together."""
    return np.asarray(component.profiles.sum(axis=0) * component.spectrum.sum())


def width_of(profiles: np.ndarray) -> float:
    """At half height, in the run that has most."""
    own = profiles[profiles.sum(axis=1).argmax()]
    return float(np.count_nonzero(own > own.max() / 2))


def merged(parts: Sequence[Component]) -> Component:
    """It keeps their signal in each run and scan, and in each channel."""
    profiles = np.sum([each.profiles * each.spectrum.sum() for each in parts], axis=0)
    spectrum = np.sum([each.spectrum * each.profiles.sum() for each in parts], axis=0)
    return Component(profiles, spectrum / (spectrum.sum() or 1))


def is_same_spectrum(larger: np.ndarray, smaller: np.ndarray, is_smooth: bool) -> bool:
    """Skew and saturation change the ratios of a compound's ions, but give it no new ones."""
    if is_smooth:
        return cosine(larger, smaller) > SAME_BANDS
    return own_share(larger, smaller) < _OWN_SHARE


def own_share(other: np.ndarray, spectrum: np.ndarray) -> float:
    return float((spectrum / spectrum.sum() - _OWN_RATIO * other / other.sum()).clip(0).sum())


def cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) or 1))


def has_valley(first: np.ndarray, second: np.ndarray) -> bool:
    low, high = sorted(int(each.argmax()) for each in (first, second))
    between = (first + second)[low : high + 1]
    return bool(between.min() < _VALLEY * min(between[0], between[-1]))


def is_part(larger: Component, smaller: Component, detector: Detector) -> bool:
    """It has the same spectrum, and no valley lies between; or it peaks with the other in every run, and has
    much the same spectrum or amounts. Ions that grow with the square of the amount are of that kind.
    """
    if has_valley(outline(larger), outline(smaller)):
        return False
    if len(larger.spectrum) == 1:  # only a valley can part them, and the sum of all runs may blur it
        both = [each.profiles * each.spectrum for each in (larger, smaller)]
        run = np.minimum(*(each.max(axis=1) for each in both)).argmax()
        return not has_valley(both[0][run], both[1][run])
    if is_same_spectrum(larger.spectrum, smaller.spectrum, detector.is_smooth):
        return True
    scans, squares = np.arange(larger.profiles.shape[1]), np.array([larger.profiles, smaller.profiles]) ** 2
    heights = squares.sum(axis=2) + 1e-300
    gaps = np.abs(np.subtract(*(squares @ scans / heights)))
    apart = np.average(gaps, weights=np.sqrt(heights).prod(axis=0)) / max(
        width_of(larger.profiles), detector.width
    )
    follows = max(cosine(smaller.profiles, each) for each in (larger.profiles, squares[0]))
    is_alike = not detector.is_smooth and cosine(larger.spectrum, smaller.spectrum) > ALIKE
    return bool(apart < _TOGETHER and (is_alike or follows > _FOLLOWS))


def grouped(components: Sequence[Component], window: Window) -> list[list[Component]]:
    """The parts of each compound."""
    groups = [[each] for each in sorted(components, key=lambda each: -outline(each).sum())]
    while True:
        wholes = [merged(group) for group in groups]
        for larger, smaller in combinations(range(len(groups)), 2):
            if is_part(wholes[larger], wholes[smaller], window.detector):
                groups[larger] += groups.pop(smaller)
                break
        else:
            return groups


def is_hump(component: Component, window: Window) -> bool:
    """A ramp or a hump; a swell within the background's rise; or one with its spectrum, broad or lower."""
    shape, widths = outline(component), width_of(component.profiles) / window.detector.width
    top = int(shape.argmax())
    if max(shape[: top + 1].min(), shape[top:].min()) > _VALLEY * shape[top]:
        return True
    if widths > _TOO_BROAD:  # unless it is an overloaded peak
        return not window.is_saturated[:, top, component.spectrum.argmax()].any()
    change = np.ptp(window.background, axis=0)
    is_like = max(cosine(np.abs(each), component.spectrum) for each in (window.background[top], change))
    height, level = component.profiles.max() * component.spectrum.sum(), np.abs(window.background[top]).sum()
    if widths > BROAD:  # the tail of a towering peak gives the background that peak's spectrum
        return bool(height < change.sum() or (is_like > _LIKE_BACKGROUND and height < _TOWERING * level))
    return bool(is_like > _LIKE_BACKGROUND and height < level and not window.detector.is_smooth)
