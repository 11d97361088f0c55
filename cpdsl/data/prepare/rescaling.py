"""normalize, scale and center. All three use observed cells only."""

from dataclasses import replace
from functools import partial

import numpy as np

from cpdsl.data.prepare import step
from cpdsl.data.prepare.slabwise import part
from cpdsl.data.prepare.state import PipelineState
from cpdsl.dataset import slabs


def _multipliers(state: PipelineState, mode: int, by_cell: bool) -> np.ndarray:
    """One over each row's norm, or over its root mean square; 1 for a row that has no size."""
    squares, cells = np.zeros((2, state.data.shape[mode]))
    others = tuple(other for other in range(len(state.modes)) if other != mode)
    for rows, slab in slabs(state.data.values):
        place = rows if mode == 0 else slice(None)
        observed = ~np.isnan(slab)
        squares[place] += np.sum(np.abs(slab) ** 2, axis=others, where=observed)
        cells[place] += observed.sum(axis=others)
    sizes = np.sqrt(squares / np.maximum(cells, 1) if by_cell else squares)
    return 1 / np.where((sizes > 0) & np.isfinite(sizes), sizes, 1)


def _rescale(state: PipelineState, mode: int, by_cell: bool, name: str) -> None:
    state.require_even(mode)
    if mode == state.sample:
        multipliers = _multipliers(state, mode, by_cell)
        state.note_rows_in_use()
    else:
        multipliers = state.learned("multipliers", lambda: _multipliers(state, mode, by_cell))
    state.found["mode"] = state.modes[mode]
    state.multiply(mode, multipliers)
    scaling = state.data.scaling
    state.data = replace(state.data, scaling={**scaling, mode: scaling.get(mode, 1) * multipliers})
    state.done["scaled"] = state.done[f"scaled {mode}"] = name


def normalize(state: PipelineState, mode: step.Mode | None = None) -> str:
    """Give each row of a mode, usually each sample, a sum of squares of 1."""
    mode = state.sample if mode is None else mode
    _rescale(state, mode, False, "normalize")
    return f"each {state.modes[mode]} to a sum of squares of 1"


def scale(state: PipelineState, within: step.Mode) -> str:
    """Give each row of a mode a root mean square of 1."""
    _rescale(state, within, True, "scale")
    return f"each {state.modes[within]} to a root mean square of 1"


def _sums_and_counts(slab: np.ndarray, mode: int) -> tuple[np.ndarray, np.ndarray]:
    observed = np.isfinite(slab)
    return slab.sum(axis=mode, where=observed, keepdims=True), observed.sum(axis=mode, keepdims=True)


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def _means(state: PipelineState, mode: int) -> np.ndarray:
    if mode > 0:
        return np.concatenate([_mean(*_sums_and_counts(slab, mode)) for _, slab in slabs(state.data.values)])
    shape = (1, *state.data.shape[1:])
    sums, counts = np.zeros(shape, state.data.values.dtype), np.zeros(shape, int)
    for _, slab in slabs(state.data.values):
        more_sums, more_counts = _sums_and_counts(slab, 0)
        sums += more_sums
        counts += more_counts
    return _mean(sums, counts)


def _centred(mode: int, means: np.ndarray | None, slab: np.ndarray, rows: slice) -> np.ndarray:
    """`means` is None where each slab holds all that its means need."""
    return slab - (_mean(*_sums_and_counts(slab, mode)) if means is None else part(means, rows))


def center(state: PipelineState, across: step.Mode) -> str:
    """Subtract the mean across a mode."""
    name = state.modes[across]
    state.refuse_after([f"scaled {across}"], f"the scaling of each {name} could not be undone afterwards")
    if across == 0 and state.data.ragged_mode is not None:
        state.require_even(state.data.ragged_mode)
    means: np.ndarray | None
    if across == state.sample:
        means = state.learned("means", lambda: _means(state, across))
    else:
        means = _means(state, across) if across == 0 else None
        state.note_rows_in_use()
    state.found["mode"] = name
    state.apply(partial(_centred, across, means))
    state.done["converted"] = "center"
    return f"the mean across {name} is subtracted"
