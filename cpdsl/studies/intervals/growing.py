"""The components of one window, found tier by tier until no peak is left over.

Least squares would spend a small peak's component on a tall one's misfit. So a round fits only peaks of like
size, with those they are entangled with, on the scans that they cover. All others are taken off first,
together with as much of the residual as they may be off by.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from cpdsl.studies.intervals.campaign import Window
from cpdsl.studies.intervals.compounds import (
    cosine,
    grouped,
    has_valley,
    is_hump,
    is_part,
    is_same_spectrum,
    merged,
    outline,
    own_share,
)
from cpdsl.studies.intervals.local_fit import Statements, fit_window, variance_of, weights_of
from cpdsl.studies.intervals.seeding import Component, Leftovers, Seed, cells_of, leeway
from cpdsl.studies.intervals.trust import Standing

_ROUNDS, _SEEDS = 8, 16  # the most in a window, and in a round
_TIER = 0.02  # of the first seed's weighted sum of squares; a smaller one waits
_TOUCHING, _WITHIN = 0.05, 0.4  # cosines of two outlines
_ENTANGLED = 0.2  # the share of a seed that another's leeway covers
_DISTINCT = 0.6  # the share of a spectrum that must be its own, for it to be seeded beside another
_OUTWEIGHED = 0.4  # of a neighbour's misfit: a seed smaller than this would be spent on it
_PASSED = 0.7  # of a seed: if that much of it comes again, the fit took up something else
_KEPT = 0.5  # of the evidence of a peak: what a fitted component must retain
_REACH = 1.5  # widths beyond its guessed profile, over which a peak is fitted


class Growth:
    """`fitted` came from the engine. `rough` are mere guesses: of humps, margins, and what no fit took up."""

    def __init__(self, statements: Statements, window: Window, channels: np.ndarray) -> None:
        self.statements, self.window, self.channels = statements, window, channels
        self.fitted: list[Component] = []
        self.rough: list[Component] = []
        self.settled: list[list[Component]] = []  # the compounds among `fitted` that have several parts
        self.left_over: list[Seed] = []
        self.sweeps, self.converged = 0, True

    def residual(self, components: Sequence[Component]) -> np.ndarray:
        residual = self.window.signal - cells_of(components, self.window.signal.shape)
        residual[self.window.is_missing & (residual != self.window.signal)] = 0
        return np.asarray(residual)

    def seeds(self, least: float = 1.0) -> list[Seed]:
        rough = [*self.rough, *map(merged, self.settled)]
        found = Leftovers(self.window, self.residual([*self.fitted, *self.rough]), self.fitted, rough)
        seeds, most = [], 0.0
        for seed in islice(found.seeds(least), _SEEDS):
            if self.window.detector.is_smooth and seed.evidence < _TIER / 5 * most:
                break  # it would only wait, as bands are all weighted alike
            seeds.append(seed)
            most = most or seed.evidence * self._is_peak(seed)
        return seeds

    def grow(self) -> None:
        tried: list[Seed] = []
        for is_last in (*[False] * _ROUNDS, True):
            distinct: list[Seed] = []
            for seed in (seeds := self.seeds()):
                distinct += [seed] * (not any(self._may_be_part(seed, other) for other in distinct))
            wanted = []
            for seed in distinct:
                is_peak = self._is_peak(seed)
                if is_peak and not is_last and sum(self._is_again(seed, old) for old in tried) < 2:
                    wanted.append(seed)
                else:
                    self.rough.append(seed.component)
                    self.left_over += [seed] * is_peak
            if wanted and any(self._was_passed_over(wanted[0], old) for old in tried):
                self.refit([wanted[0].component], is_confined=True)
                self._prune()
                tried.append(wanted[0])
            elif wanted:
                tried += self._fit_tier(wanted)
            elif len(seeds) < _SEEDS and not any(map(self._is_peak, seeds)):
                break
        self._take_up_rests()

    def _take_up_rests(self) -> None:
        """A compound whose ions' ratios differ between runs, as with a label, can leave most of a peak
        over.
        """
        wholes = [merged(group) for group in grouped(self.fitted, self.window)]
        detector, left = self.window.detector, self.left_over
        rests = [s.component for s in left if any(is_part(whole, s.component, detector) for whole in wholes)]
        if rests:
            self.left_over = [seed for seed in left if without([seed.component], rests)]
            self.refit(rests, is_confined=True)
            self._weigh()

    def _is_peak(self, seed: Seed) -> bool:
        """Of this interval, or nearly."""
        return self.window.holds(seed.scan, slack=0.5) and not is_hump(seed.component, self.window)

    def _may_be_part(self, seed: Seed, other: Seed) -> bool:
        """Of what the guess at a stronger peak has left, or of the same blend. Then it waits."""
        own, theirs = outline(seed.component), outline(other.component)
        is_near = abs(seed.scan - other.scan) < 1.5 * self.window.detector.width or theirs[own > 0].any()
        near = [e for e in self.fitted if min(cosine(outline(e), own), cosine(outline(e), theirs)) > _WITHIN]
        near += [other.component] * bool(is_near and not has_valley(own, theirs))
        shares = (own_share(each.spectrum, seed.component.spectrum) for each in near)
        return any(self.window.detector.is_smooth or share < _DISTINCT for share in shares)

    def _is_again(self, seed: Seed, old: Seed) -> bool:
        """A first seed may be a blend, so one half of it may come a second time, but not a third."""
        is_near = abs(seed.scan - old.scan) <= self.window.detector.width / 2
        spectra = old.component.spectrum, seed.component.spectrum
        return is_near and is_same_spectrum(*spectra, self.window.detector.is_smooth)

    def _was_passed_over(self, seed: Seed, old: Seed) -> bool:
        """Weights can make a tall peak of a few runs count for less than what all the others have there."""
        return (
            self._is_again(seed, old)
            and outline(seed.component).sum() > _PASSED * outline(old.component).sum()
        )

    def _fit_tier(self, seeds: Sequence[Seed]) -> list[Seed]:
        window, residual = self.window, self.residual([*self.fitted, *self.rough])
        by_run, by_channel = (each**2 for each in weights_of(window, window.signal).values())
        sizes = [by_run @ np.vecdot(p, p) * (by_channel @ c**2) for (p, c), _, _ in seeds]
        tier = {n: seed for n, seed in enumerate(seeds) if sizes[n] >= _TIER * sizes[0]}
        noise = np.sqrt(window.variance + window.detector.gain * np.abs(window.signal), dtype=np.float32)
        misfit = 2 * by_run @ (np.minimum(residual + 2 * noise, 0) ** 2 @ by_channel.astype(np.float32))

        left_over, joining = [seed.component for seed in self.left_over], []
        rough = [each for each in without(self.rough, left_over) if not is_hump(each, window)]
        for old in (*without(self.fitted, [part for group in self.settled for part in group]), *rough):
            least = _OUTWEIGHED * misfit[outline(old) > 0.01 * outline(old).max()].sum()
            if sizes[0] > least and self._is_entangled(old, seeds[0].component):
                tier = {n: seed for n, seed in tier.items() if sizes[n] > least}
            is_safe = min(sizes[n] for n in tier) > least
            if is_safe and any(self._is_entangled(old, seed.component) for seed in tier.values()):
                joining.append(old)
        self.refit([*joining, *(seed.component for seed in tier.values())])
        self._weigh()
        self._prune()
        return list(tier.values())

    def _is_entangled(self, old: Component, new: Component) -> bool:
        if cosine(outline(old), outline(new)) > _TOUCHING:
            return True
        profiles, spectrum = leeway(old, self.window.detector)
        height = np.vdot(profiles, new.profiles) / np.vdot(new.profiles, new.profiles)
        covered = np.minimum(height * spectrum, new.spectrum + new.spectrum.max() / 10)
        return bool(covered.sum() > _ENTANGLED * new.spectrum.sum())

    def refit(self, start: Sequence[Component], is_confined: bool = False) -> list[Component]:
        """These replace any that they are among. If confined, they see nothing but their guesses."""
        window, shape = self.window, self.window.signal.shape
        self.fitted, self.rough = without(self.fitted, start), without(self.rough, start)
        margins = [leeway(each, window.detector) for each in self.fitted]
        margin = cells_of(margins, shape) + self._margin([*self.rough, *map(merged, self.settled)])
        guess = cells_of(start, shape)
        residual = window.signal - guess - cells_of([*self.fitted, *self.rough], shape)
        residual = residual - residual.clip(-margin, margin)
        reach = self._margin(start) if is_confined else np.inf
        found = self._fit(guess + residual.clip(-reach, reach), start)
        self.fitted += found
        return found

    def _weigh(self) -> None:
        """Amounts and spectra of all at once, with most heed to the cells that each has to itself."""
        if self.fitted and not self.window.detector.is_smooth:  # bands have no such cells
            target = self.window.signal - cells_of(self.rough, self.window.signal.shape)
            variance = variance_of(self.window, self.fitted) + self._margin(self.rough) ** 2
            self.fitted = self._fit(target, self.fitted, variance)

    def _margin(self, rough: Sequence[Component]) -> np.ndarray:
        margins = [leeway(each, self.window.detector, is_rough=True) for each in rough]
        return cells_of(margins, self.window.signal.shape)

    def _fit(
        self, target: np.ndarray, start: Sequence[Component], variance: np.ndarray | None = None
    ) -> list[Component]:
        covered = np.flatnonzero(np.any([outline(e) > 1e-4 * outline(e).max() for e in start], axis=0))
        reach = round(_REACH * self.window.detector.width) + len(start) // 2
        scans = slice(max(covered[0] - reach, 0), covered[-1] + 1 + reach)
        fit = fit_window(self.statements, self.window, self.channels, target, scans, start, variance)
        self.sweeps += fit.sweeps
        self.converged &= fit.converged
        # What a profile keeps from end to end is background.
        floors = [each.profiles[:, scans].min(axis=1, keepdims=True).clip(0) for each in fit.components]
        for (profiles, _), floor in zip(fit.components, floors, strict=True):
            profiles[:, scans] -= floor
        return [each for each in fit.components if outline(each).sum() > 0]

    def _prune(self) -> None:
        groups = grouped(self.fitted, self.window)
        standing = Standing([merged(group) for group in groups], self.window)
        groups = [group for number, group in enumerate(groups) if standing.evidence(number) > _KEPT]
        self.fitted = [part for group in groups for part in group]
        self.settled = [group for group in groups if len(group) > 1]


def without(components: Sequence[Component], others: Sequence[Component]) -> list[Component]:
    return [each for each in components if not any(each is other for other in others)]
