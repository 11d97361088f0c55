"""One interval, from its window to its compounds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cpdsl.errors import CpdslError
from cpdsl.studies.intervals.campaign import CHANCE, Window
from cpdsl.studies.intervals.compounds import apex_of, grouped, is_hump, merged, outline
from cpdsl.studies.intervals.growing import Growth
from cpdsl.studies.intervals.local_fit import Statements
from cpdsl.studies.intervals.seeding import Component, Leftovers, Seed
from cpdsl.studies.intervals.trust import Compound, Standing, host_of, is_credible, judged

SLACK = 0.25  # widths beyond its ends, within which an interval claims an apex too
_WORTH_TELLING = 2.0  # times the evidence of a peak


class Resolved(NamedTuple):
    """Positions count from the window's first scan. What is left over is of the interval alone."""

    compounds: tuple[Compound, ...]
    squares: np.ndarray  # [run, scan], of the residuals
    channel_squares: np.ndarray
    total: float  # the sum of squares of the signal
    leftovers: tuple[tuple[int, int, float], ...]  # of each peak that no compound has: run, scan and height
    sweeps: int
    failure: str


def has_rank(compounds: Sequence[Compound], window: Window, rank: int | None) -> bool:
    """An apex right on a boundary may count for either side."""
    inside = sum(window.holds(each.apex, -SLACK) for each in compounds)
    return rank is None or inside <= rank <= len(compounds)


def resolve(statements: Statements, window: Window, rank: int | None) -> Resolved:
    """Whatever goes wrong is told in the outcome, so that the other intervals go on."""
    try:
        is_kept = _channels_with_signal(window) | (not statements.may_drop_channels)
        if not is_kept.any():
            return outcome_of(window, [], window.signal, [], 0)
        growth = Growth(statements, window.of_channels(is_kept), np.flatnonzero(is_kept))
        growth.grow()
        own, others = _sorted_out(growth, is_kept)
        found = _judged(growth, [*own, *others], len(own), is_kept)
        if rank is not None and not has_rank(found, window, rank):
            own = [[each] for each in _of_rank(growth, [*map(merged, own)], [*map(merged, others)], rank)]
            found = _judged(growth, [*own, *others], len(own), is_kept)
        residual = window.signal.copy()
        residual[..., is_kept] = growth.residual(growth.fitted)
        return outcome_of(window, found, residual, peaks_left(growth.window, growth.left_over), growth.sweeps)
    except Exception as error:
        reason = error.diagnostics[0].message if isinstance(error, CpdslError) else f"{error!r}."
        return outcome_of(window, [], window.signal, [], 0, reason)


def outcome_of(
    window: Window,
    compounds: Sequence[Compound],
    residual: np.ndarray,
    leftovers: Sequence[tuple[int, int, float]],
    sweeps: int,
    failure: str = "",
) -> Resolved:
    residual = np.where(window.is_missing, 0, residual)[:, slice(*window.core)].astype(float)
    total = float(np.square(window.signal[:, slice(*window.core)], dtype=float).sum())
    by_scan, by_channel = np.vecdot(residual, residual), np.einsum("ktj,ktj->j", residual, residual)
    return Resolved(tuple(compounds), by_scan, by_channel, total, tuple(leftovers), sweeps, failure)


def _is_compound(component: Component, window: Window) -> bool:
    return window.holds(apex_of(outline(component)), SLACK) and not is_hump(component, window)


def _sorted_out(growth: Growth, is_kept: np.ndarray) -> tuple[list[list[Component]], list[list[Component]]]:
    """The parts of this interval's compounds, and of all else that was fitted. What is not credible goes."""
    window, groups = growth.window, grouped(growth.fitted, growth.window)
    own = [group for group in groups if _is_compound(merged(group), window)]
    others = [group for group in groups if not _is_compound(merged(group), window)]
    groups = [*own, *others]
    wholes, kept = [*map(merged, groups), *growth.rough], []
    for number, compound in reversed(list(enumerate(_judged(growth, groups, len(own), is_kept)))):
        host = host_of(wholes[number], compound.doubts, wholes, window.detector)
        if host is not None and host < len(groups):
            groups[host] += groups[number]
        elif host is None and is_credible(compound):
            kept.append(groups[number])
    growth.fitted = [part for group in (*kept, *others) for part in group]
    return kept[::-1], others


def _judged(
    growth: Growth, groups: Sequence[Sequence[Component]], count: int, is_kept: np.ndarray
) -> list[Compound]:
    """The first `count` groups are the compounds."""
    standing = Standing([*map(merged, groups), *growth.rough], growth.window)
    residual, found = growth.residual([*growth.fitted, *growth.rough]), []
    alone = grouped([group[0] for group in groups[:count] if len(group) == 1], growth.window)
    halves = [part for each in alone if each[1:] for part in each]
    joined = "shape varies" if growth.window.detector.is_trace else "spectrum varies"
    for number, group in enumerate(groups[:count]):
        doubts = [joined] * (len(group) > 1)
        doubts += ["split by the stated rank"] * any(group[0] is part for part in halves)
        doubts += ["not converged"] * (not growth.converged)
        compound, spectrum = judged(number, standing, residual, doubts), np.zeros(len(is_kept))
        spectrum[is_kept] = compound.spectrum
        found.append(compound._replace(spectrum=spectrum))
    return found


def _of_rank(growth: Growth, own: list[Component], others: list[Component], rank: int) -> list[Component]:
    """The least evident compounds go; or the most evident leftovers come, and then halves of peaks."""
    window, standing = growth.window, Standing([*own, *others], growth.window)
    own = [own[n] for n in sorted(range(len(own)), key=lambda n: -standing.evidence(n))]
    own += [seed.component for seed in (*growth.left_over, *growth.seeds(0)) if window.holds(seed.scan)]
    while 0 < len(own) < rank:
        profiles, spectrum = own.pop(0)
        early = 0.1 + 0.8 * (np.cumsum(profiles.sum(axis=0)) < profiles.sum() / 2)
        own += [Component(profiles * share, spectrum) for share in (early, 1 - early)]
    growth.fitted = others
    found = growth.refit(own[:rank]) if own[:rank] else []
    growth.left_over = [seed for seed in growth.seeds() if not is_hump(seed.component, window)]
    return found


def peaks_left(window: Window, seeds: Sequence[Seed]) -> list[tuple[int, int, float]]:
    return [
        (int(profiles[:, scan].argmax()), scan, float(profiles[:, scan].max() * spectrum.sum()))
        for (profiles, spectrum), scan, evidence in seeds
        if window.holds(scan) and evidence > _WORTH_TELLING
    ]


def _channels_with_signal(window: Window) -> np.ndarray:
    """Noise in the others would add to every non-negative spectrum, and so to every area."""
    z = Leftovers(window, window.signal).z()
    return np.asarray((z[:-1].max(axis=(0, 1)) > CHANCE + 1) | (z[-1].max(axis=0) > CHANCE))
