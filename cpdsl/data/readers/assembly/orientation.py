"""Which side of an excitation-emission matrix is which. Light is emitted at longer wavelengths."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.grids import is_light, is_wavelengths
from cpdsl.data.readers.labelled import Labelled
from cpdsl.data.readers.names import LIGHT, eem_modes, kind_of, kinds_in

_ENOUGH_VOTES = 12
_SCATTER_NM = 20  # Rayleigh scatter lies on both sides of the diagonal, so it tells nothing


def name_sides(blocks: Sequence[Labelled], request: LoadRequest, must_know: bool) -> list[Labelled]:
    """Titles the emission and excitation dimensions of blocks that do not say which is which."""
    if not eem_modes(request.modes or ()):
        return [_with_spectral_side(block, request.modes or ()) for block in blocks]
    sides = [_untitled_wavelengths(block, request.modes or ()) for block in blocks]
    signs = []
    by_signal: dict[tuple[int, ...], Counter[bool]] = defaultdict(Counter)
    for block, pair in zip(blocks, sides, strict=True):
        votes = by_signal[block.shape]
        is_settled = len(set(block.shape)) > 1 and abs(votes[True] - votes[False]) >= _ENOUGH_VOTES
        signs.append(own := _signs(block, pair, not is_settled) if pair else None)
        if own and own.signal is not None:
            votes[own.signal] += 1
    verdicts = []
    for block, own in zip(blocks, signs, strict=True):
        votes = by_signal[block.shape]
        # A blank lies like its samples. In a square, the shape cannot tell a file that lies the other way.
        if own and votes and (own.signal is None or len(set(block.shape)) > 1):
            own = own._replace(
                signal=votes[True] > votes[False] if votes[True] != votes[False] else own.signal
            )
        verdicts.append(own.verdict() if own else None)
    named = []
    for block, pair, verdict in zip(blocks, sides, verdicts, strict=True):
        if pair and verdict is not None:
            titles = list(block.titles)
            titles[pair[0]], titles[pair[1]] = ("emission", "excitation")[:: 1 if verdict else -1]
            where = ("down the rows" if verdict else "along the columns") if len(titles) == 2 else "found"
            block = replace(block, titles=tuple(titles)).noted(f"emission {where}, judged from the file")
        elif pair and must_know:
            message = f"{block.name}: the header and the signal leave it in doubt which side is emission."
            raise request.refuse("rows", message, "Add rows=emission or rows=excitation to load(...).")
        elif must_know and not any(block.titles):
            block = block.noted("no wavelengths tell emission from excitation, so the declared order is used")
        named.append(block)
    return named


def _with_spectral_side(block: Labelled, modes: Sequence[str]) -> Labelled:
    """In a table of wavelength against time or named samples, only one side can be the wavelengths."""
    kinds = [kind for kind in map(kind_of, modes) if kind]
    light = [mode for mode in modes if kind_of(mode) in LIGHT]
    if (
        len(light) != 1
        or len(block.shape) != 2
        or any(title in modes or kind_of(title) for title in block.titles)
    ):
        return block
    for side, (axis, other) in enumerate((block.axes, block.axes[::-1])):
        if axis.values is None or not is_wavelengths(axis.values) or axis.values.max() > 2500:
            continue
        is_time = "time" in kinds and other.values is not None and other.values.max(initial=0) < 150
        is_names = other.values is None and other.labels and not re.search(r"\d{3}", "".join(other.labels))
        if is_time or is_names:
            return block.with_axis(side, axis, light[0])
    return block


def _untitled_wavelengths(block: Labelled, modes: Sequence[str]) -> tuple[int, int] | None:
    if any(kind_of(title) in ("emission", "excitation") for title in block.titles):
        return None
    found = [
        i
        for i, (axis, title) in enumerate(zip(block.axes, block.titles, strict=True))
        if kind_of(title) in ("", "wavelength") and title not in modes
        if is_light(axis.values)
    ]
    return (found[0], found[1]) if len(found) == 2 else None


class _Signs(NamedTuple):
    """Whether each sign says that the first of two dimensions is emission; None where it is silent."""

    signal: bool | None
    corner: bool | None
    ranges: bool | None

    def verdict(self) -> bool | None:
        """A corner such as Ex/Em is written both ways round, so the other two together outweigh it."""
        if self.signal is not None:
            return self.signal if self.corner in (None, self.signal) or self.ranges == self.signal else None
        said = {self.corner, self.ranges} - {None}
        return said.pop() if len(said) == 1 else None


def _signs(block: Labelled, pair: tuple[int, int], look: bool) -> _Signs:
    first, second = (np.asarray(block.axes[i].values) for i in pair)
    low, high = first.min() - second.min(), first.max() - second.max()
    ranges = bool(low + high > 0) if low * high >= 0 and abs(low + high) > 1 else None
    said = [kind for kind in kinds_in(block.corner) if kind in ("emission", "excitation")]
    return _Signs(
        _signal(block, pair, first, second) if look else None, said[0] == "emission" if said else None, ranges
    )


def _signal(block: Labelled, pair: tuple[int, int], first: np.ndarray, second: np.ndarray) -> bool | None:
    """Whether, with these wavelengths on two dimensions, the light lies where the first is the longer."""
    shift = first[:, None] - second
    sides = shift > _SCATTER_NM, shift < -_SCATTER_NM
    if min(side.sum() for side in sides) < 3 and not min((shift > 0).sum(), (shift < 0).sum()) >= 3:
        return None if (shift > 0).sum() == (shift < 0).sum() else bool((shift > 0).sum() > (shift < 0).sum())
    if not isinstance(block.values, np.ndarray):
        return None
    moved = np.moveaxis(block.values, pair, (-2, -1))
    level = (moved[:8] if moved.ndim > 2 else moved).real.reshape(-1, *shift.shape)
    level = np.where(np.isfinite(level), level, 0).sum(axis=0)
    if level[shift > 0].any() != level[shift < 0].any():
        return bool(level[shift > 0].any())  # one side was never scanned
    if min(side.sum() for side in sides) < 3:
        return None
    # Noise and stray light lie on both sides, so the level that half of a side reaches is taken off.
    above, below = (level[side] for side in sides)
    floor = min(np.median(above), np.median(below))
    above, below = above - floor, below - floor
    for is_first, (lit, dark) in ((True, (above, below)), (False, (below, above))):
        if lit.mean() > 2 * abs(dark.mean()) and lit.sum() > 2 * abs(dark.sum()):
            return is_first
    return None
