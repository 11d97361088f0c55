"""Numbers with their labels and axes, as they pass from the readers to the compiler."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cpdsl.errors import Diagnostic
from cpdsl.kernels.layout import zero_filled

SLAB_BYTES = 32 * 2**20
CACHED_BYTES = 2 * 2**20  # of a block that several operations in a row find in the cache
INTERVALS = "intervals(at)"  # among the inputs, where no tensor or known can have this name


@dataclass(frozen=True, eq=False)
class Axis:
    """The rows of one mode. A default row index is neither `labels` nor `values`."""

    size: int
    labels: tuple[str, ...] | None = None
    values: np.ndarray | None = None
    unit: str = ""
    measured: bool = False  # wavelength or time: ascending, and spectra may be interpolated onto it

    @property
    def is_bare(self) -> bool:
        """Its rows have only their positions."""
        return self.labels is None and self.values is None

    @property
    def positions(self) -> np.ndarray:
        """Its values, or else its rows' numbers from 1."""
        return np.arange(1.0, self.size + 1) if self.values is None else self.values

    def take(self, rows: np.ndarray) -> Axis:
        labels = None if self.labels is None else tuple(self.labels[row] for row in rows)
        values = None if self.values is None else self.values[rows]
        return Axis(len(rows), labels, values, self.unit, self.measured)

    def names(self) -> tuple[str, ...]:
        """What to call each row: its label, else its axis value, else its position from 1."""
        if self.labels is not None:
            return self.labels
        values = range(1, self.size + 1) if self.values is None else self.values
        return tuple(f"{value:.12g}" for value in values)

    def rows_named(self, names: Sequence[str]) -> np.ndarray:
        """The last row with exactly each name, or -1."""
        places = {name: row for row, name in enumerate(self.names())}
        return np.array([places.get(name, -1) for name in names], dtype=int)


class Slabs(Protocol):
    """A tensor that stays on disk. It pickles to a few bytes, so each worker can read its own rows."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows `start:stop` of the first mode, C-ordered, as float64 or complex128."""


def slab_ranges(values: np.ndarray | Slabs, size: int = SLAB_BYTES) -> list[slice]:
    rows = max(1, size // (math.prod(values.shape[1:]) * values.dtype.itemsize))
    return [slice(start, min(start + rows, values.shape[0])) for start in range(0, values.shape[0], rows)]


def read_slab(values: np.ndarray | Slabs, rows: slice) -> np.ndarray:
    return values[rows] if isinstance(values, np.ndarray) else values.read(rows.start, rows.stop)


def slabs(values: np.ndarray | Slabs, size: int = SLAB_BYTES) -> Iterator[tuple[slice, np.ndarray]]:
    """One pass over a tensor, in memory or not, a bounded number of first-mode rows at a time."""
    for rows in slab_ranges(values, size):
        yield rows, read_slab(values, rows)


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass over a tensor tells."""

    sum_squares: float  # over observed cells; not finite where a cell is infinite
    observed: int
    observed_by_row: tuple[np.ndarray, ...]  # for each mode, the observed cells in each of its rows
    observed_by_cell: np.ndarray | None  # summed over the first mode; None where nothing is missing


def survey(values: np.ndarray | Slabs) -> Survey:
    shape = values.shape
    by_first = np.full(shape[0], math.prod(shape[1:]))
    missing: Any = 0
    sum_squares = 0.0
    for rows, slab in slabs(values):
        for part, block in slabs(slab, CACHED_BYTES):
            squares = np.vdot(block, block).real
            if np.isnan(squares):
                holes = np.isnan(block)
                filled = zero_filled(block, ~holes)
                squares = np.vdot(filled, filled).real
                by_first[rows][part] -= holes.reshape(len(block), -1).sum(axis=1, dtype=np.uint32)
                missing += holes.sum(axis=0, dtype=np.uint32)
            sum_squares += float(squares)
    cells = math.prod(shape)
    if np.ndim(missing) == 0:
        return Survey(sum_squares, cells, tuple(np.full(n, cells // max(n, 1)) for n in shape), None)
    by_cell = shape[0] - missing.astype(int)
    rest = [np.moveaxis(by_cell, mode, 0).reshape(n, -1).sum(axis=1) for mode, n in enumerate(shape[1:])]
    return Survey(sum_squares, int(by_first.sum()), (by_first, *rest), by_cell)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A tensor, matrix or vector: C-ordered float64 or complex128, NaN where missing, never written to.

    Slices of different length lie along the first mode, padded with NaN at the end of `ragged_mode`,
    and `slice_axes` gives each slice's own axis.
    """

    values: np.ndarray | Slabs
    axes: tuple[Axis, ...]
    ragged_mode: int | None = None
    slice_axes: tuple[Axis, ...] = ()
    # From normalize and scale: along each mode here, `values` are the original units times this vector.
    scaling: Mapping[int, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what was read and done, for check, explain and the report
    words: tuple[str, ...] = ()  # of a table of text, whose `values` are places in this

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def cells(self) -> int:
        """Without the padding of short slices, which is not missing data."""
        if self.ragged_mode is None:
            return math.prod(self.shape)
        across = math.prod(self.shape[1:]) // self.shape[self.ragged_mode]
        return across * sum(axis.size for axis in self.slice_axes)

    def whole(self) -> np.ndarray:
        """The values in memory, even those that would otherwise stay on disk."""
        return read_slab(self.values, slice(0, self.shape[0]))

    def row(self, row: int, mode: int = 0) -> Dataset:
        """One sample, without that mode and without the padding of a short slice. For data in memory."""
        values, axes = np.asarray(self.values)[(slice(None),) * mode + (row,)], list(self.axes)
        if self.ragged_mode is not None and mode == 0:
            axes[self.ragged_mode] = own = self.slice_axes[row]
            values = values.take(range(own.size), self.ragged_mode - 1)
        return Dataset(values, (*axes[:mode], *axes[mode + 1 :]))

    def axes_of_slices(self, mode: int, across: int) -> tuple[Axis, ...]:
        """The axis that `mode` has in each row of `across`."""
        return self.slice_axes if self.ragged_mode == mode else (self.axes[mode],) * self.shape[across]

    @cached_property
    def survey(self) -> Survey:
        return survey(self.values)


@dataclass(frozen=True, eq=False)
class AppliedStep:
    """One step of preparation as it ran. Values are numbers, text, or tuples and mappings of them."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)  # every option, defaults included
    found: Mapping[str, Any] = field(default_factory=dict)  # what was measured or chosen from the data
    # What each sample got, the excluded ones too, as in {"blank": {"s1": "mq_monday"}}.
    by_sample: Mapping[str, Mapping[str, str | float]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class FittedPreparation:
    """What one tensor's preparation learned, so that new samples get the same treatment."""

    facts: Mapping[str, Any] = field(default_factory=dict)  # fit for JSON
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # numeric
    steps: tuple[AppliedStep, ...] = ()

    def step(self, name: str) -> AppliedStep | None:
        """The last step of this name."""
        return next((step for step in reversed(self.steps) if step.name == name), None)


@dataclass(frozen=True, eq=False)
class Inputs:
    """The data of every `tensor` and `known` by name. A name is absent where it could not be read."""

    datasets: Mapping[str, Dataset]
    diagnostics: tuple[Diagnostic, ...] = ()
    files: tuple[str, ...] = ()  # every file read, as an absolute path
    memories: Mapping[str, FittedPreparation] = field(default_factory=dict)
    excluded: Mapping[str, Dataset] = field(default_factory=dict)  # excluded samples, prepared like the rest
    # By tensor and sample: a row of wavelengths and a row of absorbance per cm, where a step paired them.
    absorbance: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)


def usual_axis(axes: Sequence[Axis]) -> Axis:
    """Of slices that each have their own: the mean of the longest."""
    longest = max(axes, key=lambda axis: axis.size)
    if any(axis.values is None for axis in axes):
        return Axis(longest.size, unit=longest.unit)
    grids = [axis.positions for axis in axes if axis.size == longest.size]
    return replace(longest, labels=None, values=np.mean(grids, axis=0))
