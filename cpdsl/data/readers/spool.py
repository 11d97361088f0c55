"""Whole runs, moved to temporary files one by one as they are read, so that they are never all in memory."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.labelled import Labelled
from cpdsl.data.readers.limits import fits, too_large
from cpdsl.data.readers.stored import RawFile, Stored, rows_of

MOST_HELD = 2**28  # bytes of all runs


class _Folder:
    """It goes when the process that made it has no more use for it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="cpdsl-runs-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(frozen=True)
class _Spooled(RawFile):
    folder: _Folder


def is_spooled(block: Labelled) -> bool:
    return isinstance(block.values, Stored) and isinstance(block.values.store, _Spooled)


def is_too_much(block: Labelled, count: int, request: LoadRequest) -> bool:
    """Whether that many like it should not be held."""
    shape = (count, *block.shape)
    if not (request.context.by_run and count > 1 and len(block.shape) == 2):
        return False
    return 8 * np.prod(shape, dtype=float) > MOST_HELD or not fits(shape, request.context, 0.125)


def spooled(block: Labelled) -> Labelled:
    """In single precision, if that loses nothing."""
    values = block.array
    with np.errstate(over="ignore"):
        single = values.astype(np.float32) if values.dtype.kind == "f" else values
    values = single if np.array_equal(single, values, equal_nan=True) else values
    try:
        values.tofile(path := (folder := _Folder()).path / "run")
    except OSError as error:
        message = f"{block.name} cannot be kept in {tempfile.gettempdir()}: {error.strerror or error}."
        raise too_large(
            message, "Free some space there, or name another folder in the variable TMPDIR."
        ) from None
    store = _Spooled(str(path), 0, values.shape, values.dtype, folder)
    return replace(
        block, values=Stored(block.name, store, values.shape, np.result_type(float, values), (0, 1))
    )


def with_values(block: Labelled, values: np.ndarray) -> Labelled:
    """They go where its old ones were."""
    return spooled(replace(block, values=values)) if is_spooled(block) else replace(block, values=values)


@dataclass(frozen=True)
class _Stack:
    blocks: Sequence[Labelled]
    shape: tuple[int, ...]
    dtype: np.dtype

    def grain(self, dimension: int) -> int:
        return self.shape[dimension] if dimension else 1

    def read(self, dimension: int, start: int, stop: int) -> np.ndarray:
        blocks = self.blocks if dimension else self.blocks[start:stop]
        values = np.full((len(blocks), *self.shape[1:]), np.nan, self.dtype)
        for target, block in zip(values, blocks, strict=True):
            target[tuple(map(slice, block.shape))] = block.array
        return values[rows_of(dimension, start, stop)] if dimension else values


def is_spooled_stack(values: object) -> bool:
    return isinstance(values, Stored) and isinstance(values.store, _Stack)


def stacked_values(name: str, blocks: Sequence[Labelled], shape: tuple[int, ...]) -> Any:
    """Short blocks are padded with NaN. The stack stays on disk if they are there."""
    stack = _Stack(blocks, shape, np.result_type(float, *{block.values.dtype for block in blocks}))
    if any(map(is_spooled, blocks)):
        return Stored(name, stack, shape, stack.dtype, tuple(range(len(shape))))
    return stack.read(0, 0, len(blocks))
