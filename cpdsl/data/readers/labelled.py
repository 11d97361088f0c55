"""Numbers as a file has them, before they are put in the order of the model's modes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cpdsl.data.readers.stored import Stored
from cpdsl.dataset import Axis
from cpdsl.errors import mistake


@dataclass(frozen=True, eq=False)
class Labelled:
    name: str  # the file, as messages show it
    values: np.ndarray | Stored
    axes: tuple[Axis, ...]
    titles: tuple[str, ...]  # what the file calls each dimension, or ""
    label: str = ""  # the sample's name, where a file holds several
    notes: tuple[str, ...] = ()
    corner: str = ""  # the text in a table's top left cell
    instrument: str = ""  # as its declaration names it
    channel: str = ""  # the detector's signal, where each has a file and its header says which
    held: float = np.nan  # the wavelength or offset that stayed fixed during a single scan
    counts: bool = False  # ion counts: a mass that is not listed was not seen
    lacks: str = ""  # the kind of axis that this format leaves out, and the user must give
    slice_mode: int | None = None  # along this dimension, each slice has its own axis
    slice_axes: tuple[Axis, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def array(self) -> np.ndarray:
        return self.values if isinstance(self.values, np.ndarray) else self.values.read(0, self.shape[0])

    def noted(self, *notes: str) -> Labelled:
        return replace(self, notes=(*self.notes, *notes))

    def with_axis(self, dimension: int, axis: Axis, title: str | None = None) -> Labelled:
        axes, titles = list(self.axes), list(self.titles)
        axes[dimension], titles[dimension] = axis, title or titles[dimension]
        return replace(self, axes=tuple(axes), titles=tuple(titles))

    def transposed(self, order: Sequence[int]) -> Labelled:
        if self.slice_axes and order[0]:
            if len({axis.size for axis in self.slice_axes}) > 1:
                message = f"The slices of {self.name} differ in length, so their mode must come first."
                raise mistake("ragged-order", message, "Declare the modes as in X(sample, time, spectrum).")
            return replace(self, slice_mode=None, slice_axes=()).transposed(order)
        return replace(
            self,
            values=self.values.transpose(tuple(order)),
            axes=tuple(self.axes[i] for i in order),
            titles=tuple(self.titles[i] for i in order),
            slice_mode=None if self.slice_mode is None else list(order).index(self.slice_mode),
        )

    def take(self, dimension: int, rows: np.ndarray) -> Labelled:
        if np.array_equal(rows, np.arange(self.shape[dimension])):
            return self
        taken = replace(self, values=self.values.take(rows, axis=dimension))
        return taken.with_axis(dimension, self.axes[dimension].take(rows))

    def without_single(self, wanted: int) -> Labelled:
        """Drops dimensions of one row, last first, until `wanted` are left."""
        single = [i for i, size in enumerate(self.shape) if size == 1][::-1]
        dropped = single[: max(0, len(self.shape) - wanted)]
        if not dropped:
            return self
        kept = [i for i in range(len(self.shape)) if i not in dropped]
        return replace(
            self,
            values=self.array.squeeze(tuple(dropped)),
            axes=tuple(self.axes[i] for i in kept),
            titles=tuple(self.titles[i] for i in kept),
        )


def bare(name: str, values: np.ndarray | Stored) -> Labelled:
    return Labelled(name, values, tuple(Axis(size) for size in values.shape), ("",) * len(values.shape))


def axis_of(entries: Any, unit: str = "") -> Axis:
    """Axis values from finite numbers, and labels from anything else."""
    entries = np.asarray(entries).ravel()
    if entries.dtype.kind in "iuf" and np.isfinite(entries).all():
        # Through text, so that a float32 250.1 does not become 250.100006.
        exact = entries.astype(str) if entries.dtype.kind == "f" and entries.itemsize < 8 else entries
        return Axis(len(entries), values=exact.astype(float), unit=unit)
    words = (e.decode(errors="replace") if isinstance(e, bytes) else str(e) for e in entries)
    return Axis(len(entries), tuple(word.strip(" \0") for word in words))
