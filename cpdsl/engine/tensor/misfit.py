"""A tensor's misfit Σ w |x − model|², as the normal equations G f = M of one mode at a time.

M is the MTTKRP of the weighted cells, and G the Hadamard product of the other factors' Gram matrices. With
cell weights each row has its own G: the MTTKRP of the weights with the factors' pairwise column products.
"""

import math
from collections.abc import Sequence
from functools import cache, partial, reduce

import numpy as np

from cpdsl.dataset import read_slab
from cpdsl.engine.memo import Memo
from cpdsl.engine.tensor.mttkrp import Compressed, Dense, Multiplier, over_slabs
from cpdsl.engine.tensor.tucker import Bases
from cpdsl.kernels.bilinear import bilinear_fit
from cpdsl.kernels.linalg import khatri_rao
from cpdsl.plan import Cells
from cpdsl.runtime import Tasks


class Misfit:
    """G has shape `[start, column, column, row]`, with a single row where all rows share it."""

    is_majorised = False  # before each sweep
    is_local = False  # M and G hold only near the factors, that of their own mode too, and give no cost

    def __init__(
        self, cells: Cells, tasks: Tasks, compressed: Multiplier | None = None, gain: float = 1.0
    ) -> None:
        self.cells, self.tasks, self.total = cells, tasks, cells.total
        self.gain = gain  # what makes the cost of an imputed surrogate like that of the data
        self.is_exact = compressed is None
        self._values = compressed or Dense(cells.weighted, tasks)
        self._weights = None if cells.weights is None else Dense(cells.weights, tasks)
        self.size = math.prod(cells.weighted.shape)  # the numbers that an MTTKRP reads
        self._memo = Memo()

    def as_tucker(self) -> tuple[np.ndarray, Bases]:
        """The cells in memory, in the bases of any compressed modes."""
        shape = self.cells.weighted.shape
        return read_slab(self.cells.weighted, slice(0, shape[0])), [None] * len(shape)

    def bilinear(self, rank: int, slices: int) -> tuple[np.ndarray, np.ndarray]:
        """Of slices that lie end to end, with no regard to what ties them: the rows and the spectra."""
        weights = None if self.cells.weights is None else np.asarray(self.cells.weights)
        problem = np.asarray(self.cells.weighted), weights, rank, slices
        return self._memo.get(("bilinear", rank, slices), (), bilinear_fit, *problem)

    def majorised(self, factors: Sequence[np.ndarray]) -> "Misfit":
        """The misfit to use for a sweep that starts at these factors."""
        return self

    def normal_equations(self, factors: Sequence[np.ndarray], mode: int) -> tuple[np.ndarray, np.ndarray]:
        conjugates = [
            self._memo.get(("conj", n), (f,), np.conj, f) if f.dtype.kind == "c" else f
            for n, f in enumerate(factors)
        ]
        return self._values.mttkrp(conjugates, mode), self.gram(factors, mode)

    def damps(self, factors: Sequence[np.ndarray], mode: int, moved: np.ndarray) -> bool:
        """Whether a step to `moved` has gone beyond where M and G hold. They then ask for a shorter one."""
        return False

    def gram(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        if self._weights is None:
            grams = [self._memo.get(n, (f,), _gram, f) for n, f in enumerate(factors) if n != mode]
            return reduce(np.multiply, grams)
        pairs = [
            f if n == mode else self._memo.get(n, (f,), _pair_products, f, self._weights.shape[n] == 1)
            for n, f in enumerate(factors)
        ]
        return _unpack(self._weights.mttkrp(pairs, mode), factors[mode].shape[1])

    def residual_cost(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        """The cost of each start from its residuals, which stays accurate near an exact fit."""
        work = partial(_residual_cost, self.cells, factors[0], khatri_rao(factors[1:]))
        return sum(over_slabs(self.cells.weighted, self.tasks, work), np.zeros(()))


class CompressedMisfit(Misfit):
    """The cells, through a Tucker approximation."""

    def __init__(self, cells: Cells, tasks: Tasks, core: np.ndarray, bases: Bases, gain: float) -> None:
        super().__init__(cells, tasks, Compressed(Dense(core, tasks), bases), gain)
        self._tucker, self.size = (core, bases), core.size

    def as_tucker(self) -> tuple[np.ndarray, Bases]:
        return self._tucker

    def bilinear(self, rank: int, slices: int) -> tuple[np.ndarray, np.ndarray]:
        if self.cells.weights is not None:
            return super().bilinear(rank, slices)
        core, bases = self._tucker
        fitted = zip(bilinear_fit(core, None, rank, 1), bases, strict=True)
        rows, spectra = (own if basis is None else own @ basis for own, basis in fitted)
        return rows, spectra


def model_cells(factors: Sequence[np.ndarray]) -> np.ndarray:
    """The tensor of the first start."""
    first, *rest = (factor[0] for factor in factors)
    return (first.T @ khatri_rao(rest)).reshape([factor.shape[-1] for factor in factors])


def slab_weights(cells: Cells, rows: slice) -> np.ndarray:
    if cells.weights is None:
        return np.ones(())
    return read_slab(cells.weights, slice(0, 1) if cells.weights.shape[0] == 1 else rows)


def _residual_cost(cells: Cells, first: np.ndarray, rest: np.ndarray, run: list[slice]) -> np.ndarray:
    cost = np.zeros(len(first))
    for rows in run:
        weighted, weights = read_slab(cells.weighted, rows), slab_weights(cells, rows)
        for start in range(len(first)):
            model = (first[start, :, rows].T @ rest[start]).reshape(weighted.shape)
            if cells.weights is None:
                residual = weighted - model
            else:
                residual = (weighted - weights * model) / np.sqrt(np.where(weights > 0, weights, 1))
            cost[start] += np.vdot(residual, residual).real
    return cost


def _gram(factor: np.ndarray) -> np.ndarray:
    # Without the copy NumPy picks a symmetric routine, which is slower at these sizes.
    return (np.conjugate(factor) @ factor.mT)[..., None]


@cache
def _triangle(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    first, second = np.triu_indices(size)
    place = np.zeros((size, size), int)
    place[second, first] = place[first, second] = np.arange(len(first))
    return first, second, place


def _pair_products(factor: np.ndarray, summed: bool) -> np.ndarray:
    first, second, _ = _triangle(factor.shape[1])
    if summed:
        return _gram(factor)[:, first, second]
    return factor.conj().take(first, axis=1) * factor.take(second, axis=1)


def _unpack(pairs: np.ndarray, size: int) -> np.ndarray:
    grams = pairs.take(_triangle(size)[2], axis=1)
    if grams.dtype.kind == "c":
        np.conjugate(grams, out=grams, where=np.tri(size, k=-1, dtype=bool)[..., None])
    return grams
