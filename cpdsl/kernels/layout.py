"""Fitting smaller arrays to a tensor's shape."""

from collections.abc import Sequence

import numpy as np


def along(array: np.ndarray, order: int, *modes: int) -> np.ndarray:
    """An array over the given modes, shaped to broadcast against a tensor of `order` modes."""
    others = tuple(mode for mode in range(order) if mode not in modes)
    return np.expand_dims(array.transpose(np.argsort(modes)), others)


def within_slices(sizes: Sequence[int], length: int | None = None) -> np.ndarray:
    """`[slice, row]`: whether the slice has such a row, once all are padded to one length."""
    return np.arange(length or max(sizes)) < np.array(sizes)[:, None]
