"""Fitting smaller arrays to a tensor's shape."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np


def along(array: np.ndarray, order: int, *modes: int) -> np.ndarray:
    """An array over the given modes, shaped to broadcast against a tensor of `order` modes."""
    ordered = array.transpose([modes.index(mode) for mode in sorted(modes)])
    return ordered[tuple(slice(None) if mode in modes else None for mode in range(order))]


@lru_cache
def squarest(shape: tuple[int, ...]) -> int:
    """How many of the first modes make the rows of the unfolding that is nearest to a square."""
    return min(range(1, len(shape)), key=lambda at: math.prod(shape[:at]) + math.prod(shape[at:]))


def zero_filled(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """0 in the other cells, even for NaN. Multiplying the bits is five times as quick as a choice by cell."""
    if values.dtype != np.float64:
        return np.where(kept, values, 0)
    return (values.view(np.int64) * kept).view(np.float64)


def within_slices(sizes: Sequence[int], length: int | None = None) -> np.ndarray:
    """`[slice, row]`: whether the slice has such a row, once all are padded to one length."""
    return np.arange(length or max(sizes)) < np.array(sizes)[:, None]
