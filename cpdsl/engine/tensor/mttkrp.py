"""The MTTKRP, the matricised tensor times Khatri-Rao product: M = X₍ₙ₎ (⊙ of the other factors).

Factors and M are `[start, component, row]`. The cells may be in memory, on a GPU, compressed, or on disk.
Partial products are shared between modes, as in a dimension tree (Phan, Tichavský and Cichocki 2013).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from cpdsl.dataset import Slabs, read_slab, slab_ranges
from cpdsl.engine.memo import Memo
from cpdsl.engine.tensor.device import device_for
from cpdsl.kernels.linalg import khatri_rao
from cpdsl.kernels.threads import threads_for
from cpdsl.runtime import Tasks

SLABS_PER_TASK = 8  # a task sums its slabs' products, so that little travels back


class Multiplier(Protocol):
    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        """The tensor times the Khatri-Rao product of every factor but that mode's."""


class Dense:
    """The tensor as a matrix, first modes by last modes.

    One product with that matrix serves every mode on the other side, so a sweep costs two products
    whatever the order, and all starts share them.
    """

    def __init__(self, values: np.ndarray | Slabs, tasks: Tasks, split: int | None = None) -> None:
        self._device = device_for(values, tasks)
        self.values, self.tasks, self.shape = self._device.hold(values), tasks, values.shape
        self._is_whole, self._cells = hasattr(self.values, "reshape"), math.prod(self.shape)
        cuts = range(1, len(self.shape)) if self._is_whole else [1]
        self.split = split or min(cuts, key=lambda k: math.prod(self.shape[:k]) + math.prod(self.shape[k:]))
        self._memo = Memo()

    def times(self, vectors: np.ndarray, on_first: bool) -> np.ndarray:
        """Contract the first modes, or else the last ones, with each row of `vectors`."""
        return self._device.fetch(self._times(self._device.send(vectors), on_first))

    def _times(self, vectors: np.ndarray, on_first: bool) -> np.ndarray:
        with threads_for(self._cells):
            if self._is_whole:
                matrix = self.values.reshape(math.prod(self.shape[: self.split]), -1)
                return vectors @ (matrix if on_first else matrix.T)
            if on_first:
                return sum(self._over_slabs(_sum_first, vectors), np.zeros(()))
            return np.concatenate(list(self._over_slabs(_join_last, vectors)), axis=1)

    def _over_slabs(self, work: Callable[..., np.ndarray], vectors: np.ndarray) -> Iterator[np.ndarray]:
        return over_slabs(self.values, self.tasks, partial(work, self.values, vectors))

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        is_first = mode < self.split
        near = range(self.split) if is_first else range(self.split, len(self.shape))
        far = factors[self.split :] if is_first else factors[: self.split]
        part = self._memo.get(is_first, far, self._partial, far, is_first)
        stack, send = part.shape[:2], self._device.send
        for other in reversed(range(mode + 1, near.stop)):
            part = part.reshape(*stack, -1, self.shape[other]) @ send(factors[other])[..., None]
        for other in range(near.start, mode):
            part = send(factors[other])[..., None, :] @ part.reshape(*stack, self.shape[other], -1)
        return self._device.fetch(part.reshape(*stack, -1))

    def _partial(self, far: Sequence[np.ndarray], is_first: bool) -> np.ndarray:
        product = khatri_rao([self._device.send(factor) for factor in far])
        return self._times(product.reshape(-1, product.shape[-1]), not is_first).reshape(
            *product.shape[:2], -1
        )


class Compressed:
    """A Tucker core in place of the tensor. Factors stay in their own space, so every rule still applies."""

    def __init__(self, core: Multiplier, bases: Sequence[np.ndarray | None]) -> None:
        self.core, self.bases = core, bases
        self._transposed = [None if basis is None else np.ascontiguousarray(basis.T) for basis in bases]
        self._memo = Memo()

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        small = [
            factor if down is None or n == mode else self._memo.get(n, (factor,), _times_one, factor, down)
            for n, (factor, down) in enumerate(zip(factors, self._transposed, strict=True))
        ]
        product, up = self.core.mttkrp(small, mode), self.bases[mode]
        return product if up is None else _times_one(product, up)


def _times_one(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """As one product, where `matmul` would make one for each start."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:2], -1)


def over_slabs(values: np.ndarray | Slabs, tasks: Tasks, work: Callable[[list[slice]], Any]) -> Iterator[Any]:
    """The results of `work` on runs of slabs, in order. Data in memory stays in this process."""
    ranges = slab_ranges(values)
    runs = [ranges[at : at + SLABS_PER_TASK] for at in range(0, len(ranges), SLABS_PER_TASK)]
    return iter(map(work, runs) if isinstance(values, np.ndarray) else tasks.map(work, runs))


def unfolded_slab(values: np.ndarray | Slabs, rows: slice) -> np.ndarray:
    block = read_slab(values, rows)
    return block.reshape(len(block), -1)


def _sum_first(values: Slabs, vectors: np.ndarray, run: list[slice]) -> np.ndarray:
    return sum((vectors[:, rows] @ unfolded_slab(values, rows) for rows in run), np.zeros(()))


def _join_last(values: Slabs, vectors: np.ndarray, run: list[slice]) -> np.ndarray:
    return np.concatenate([vectors @ unfolded_slab(values, rows).T for rows in run], axis=1)
