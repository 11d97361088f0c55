"""Picklable functions of a slab, applied at once to an array and on each read to a tensor on disk."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cpdsl.dataset import Slabs, slab_ranges

Values = np.ndarray | Slabs
# Takes a slab and the first-mode rows that it holds, and returns a new array.
SlabFunction = Callable[[np.ndarray, slice], np.ndarray]


def mapped(values: Values, function: SlabFunction, shape: tuple[int, ...] | None = None) -> Values:
    if isinstance(values, np.ndarray):
        return np.ascontiguousarray(function(values, slice(0, len(values))))
    return _Mapped(values, function, shape or values.shape, values.dtype)


def taken(values: Values, mode: int, rows: np.ndarray) -> Values:
    """The given rows of one mode. Row -1 is all missing."""
    shape = (*values.shape[:mode], len(rows), *values.shape[mode + 1 :])
    if mode == 0 and not isinstance(values, np.ndarray):
        return _FirstModeRows(values, rows, shape, values.dtype)
    return mapped(values, _Take(mode, rows), shape)


def part(array: np.ndarray, rows: slice) -> np.ndarray:
    """Of an array that broadcasts against the tensor, the part that belongs to a slab."""
    return array if len(array) == 1 else array[rows]


@dataclass(frozen=True, eq=False)
class Multiply:
    factors: tuple[np.ndarray, ...]

    def __call__(self, slab: np.ndarray, rows: slice) -> np.ndarray:
        product = slab * part(self.factors[0], rows)
        for factor in self.factors[1:]:
            product *= part(factor, rows)
        return product


@dataclass(frozen=True, eq=False)
class _Take:
    mode: int
    rows: np.ndarray

    def __call__(self, slab: np.ndarray, rows: slice) -> np.ndarray:
        chosen = slab.take(self.rows, axis=self.mode)
        np.moveaxis(chosen, self.mode, 0)[self.rows < 0] = np.nan
        return chosen


@dataclass(frozen=True, eq=False)
class _Mapped:
    source: Slabs
    function: SlabFunction
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return _read_in_pieces(self, np.arange(start, min(stop, self.shape[0])), self.function)


@dataclass(frozen=True, eq=False)
class _FirstModeRows:
    source: Slabs
    rows: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return _read_in_pieces(self, self.rows[start:stop], lambda slab, _: slab)


def _read_in_pieces(view: _Mapped | _FirstModeRows, rows: np.ndarray, function: SlabFunction) -> np.ndarray:
    """A slab of a tightly cropped view spans far more bytes of its source, so those are read bit by bit."""
    source = view.source
    limit = slab_ranges(source)[0].stop
    slab = np.full((len(rows), *view.shape[1:]), np.nan, view.dtype)
    present = np.flatnonzero(rows >= 0)
    for run in np.split(present, np.flatnonzero(np.diff(rows[present]) != 1) + 1):
        for first in range(0, len(run), limit):
            places = run[first : first + limit]
            piece = slice(int(rows[places[0]]), int(rows[places[-1]]) + 1)
            slab[places] = function(source.read(piece.start, piece.stop), piece)
    return slab
