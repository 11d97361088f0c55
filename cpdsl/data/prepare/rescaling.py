"""normalize, scale and center. All three use observed cells only."""

from dataclasses import dataclass, replace

import numpy as np

from cpdsl.data.prepare import step
from cpdsl.data.prepare.slabwise import part
from cpdsl.data.prepare.step import Step
from cpdsl.data.prepare.work import Work
from cpdsl.dataset import slabs


def _multipliers(work: Work, mode: int, by_cell: bool) -> np.ndarray:
    """One over each row's norm, or over its root mean square; 1 for a row that has no size."""
    squares, cells = np.zeros((2, work.data.shape[mode]))
    others = tuple(other for other in range(len(work.modes)) if other != mode)
    for rows, slab in slabs(work.data.values):
        place = rows if mode == 0 else slice(None)
        observed = ~np.isnan(slab)
        squares[place] += np.sum(np.abs(slab) ** 2, axis=others, where=observed)
        cells[place] += observed.sum(axis=others)
    sizes = np.sqrt(squares / np.maximum(cells, 1) if by_cell else squares)
    return 1 / np.where((sizes > 0) & np.isfinite(sizes), sizes, 1)


def _rescale(work: Work, mode: int, by_cell: bool, name: str) -> None:
    work.require_even(mode)
    if mode == work.sample:
        multipliers = _multipliers(work, mode, by_cell)
        work.note_rows_in_use()
    else:
        multipliers = work.learned("multipliers", lambda: _multipliers(work, mode, by_cell))
    work.multiply(mode, multipliers)
    scaling = work.data.scaling
    work.data = replace(work.data, scaling={**scaling, mode: scaling.get(mode, 1) * multipliers})
    work.done["scaled"] = work.done[f"scaled {mode}"] = name


def normalize(work: Work, mode: int | None = None) -> str:
    mode = work.sample if mode is None else mode
    _rescale(work, mode, False, "normalize")
    return f"each {work.modes[mode]} to a sum of squares of 1"


def scale(work: Work, within: int) -> str:
    _rescale(work, within, True, "scale")
    return f"each {work.modes[within]} to a root mean square of 1"


def _sums_and_counts(slab: np.ndarray, mode: int) -> tuple[np.ndarray, np.ndarray]:
    observed = np.isfinite(slab)
    return slab.sum(axis=mode, where=observed, keepdims=True), observed.sum(axis=mode, keepdims=True)


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def _means(work: Work, mode: int) -> np.ndarray:
    if mode > 0:
        return np.concatenate([_mean(*_sums_and_counts(slab, mode)) for _, slab in slabs(work.data.values)])
    shape = (1, *work.data.shape[1:])
    sums, counts = np.zeros(shape, work.data.values.dtype), np.zeros(shape, int)
    for _, slab in slabs(work.data.values):
        more_sums, more_counts = _sums_and_counts(slab, 0)
        sums += more_sums
        counts += more_counts
    return _mean(sums, counts)


@dataclass(frozen=True, eq=False)
class _Center:
    mode: int
    means: np.ndarray | None  # None where each slab holds all that its means need

    def __call__(self, slab: np.ndarray, rows: slice) -> np.ndarray:
        if self.means is None:
            return slab - _mean(*_sums_and_counts(slab, self.mode))
        return slab - part(self.means, rows)


def center(work: Work, across: int) -> str:
    name = work.modes[across]
    work.refuse_after([f"scaled {across}"], f"the scaling of each {name} could not be undone afterwards")
    if across == 0 and work.data.ragged_mode is not None:
        work.require_even(work.data.ragged_mode)
    means: np.ndarray | None
    if across == work.sample:
        means = work.learned("means", lambda: _means(work, across))
    else:
        means = _means(work, across) if across == 0 else None
        work.note_rows_in_use()
    work.apply(_Center(across, means))
    work.done["centred"] = "center"
    return f"the mean across {name} is subtracted"


STEPS = (
    Step(
        "normalize",
        "Give each row of a mode, usually each sample, a sum of squares of 1.",
        normalize,
        {"mode": step.mode},
        positional=1,
    ),
    Step(
        "center", "Subtract the mean across a mode.", center, {"across": step.mode}, positional=1, required=1
    ),
    Step(
        "scale",
        "Give each row of a mode a root mean square of 1.",
        scale,
        {"within": step.mode},
        positional=1,
        required=1,
    ),
)
