"""JᵀWJ of a CP model, from products of the factors' rows and never from J (Tomasi and Bro 2006).

With c the sum over the remaining modes of w Π f_r f_t, the entries (i, r) and (j, t) have

    in one mode:   [i = j] c[i, r, t]
    in two modes:  f[i, t] g[j, r] c[i, j, r, t].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.sparse import bsr_array, csr_array

from cpdsl.uncertainty.jacobian import Factor


def contracted(weights: np.ndarray, products: Sequence[np.ndarray], kept: Sequence[int]) -> np.ndarray:
    """`[*rows of the kept modes, ascending, column]`: all other modes summed against their matrices."""
    others = sorted(set(range(weights.ndim)) - set(kept), key=lambda mode: -weights.shape[mode])
    if not others:
        return np.broadcast_to(weights[..., None], (*weights.shape, products[0].shape[1]))
    sums = np.tensordot(weights, products[others[0]], (others[0], 0))
    modes = [*(mode for mode in range(weights.ndim) if mode != others[0]), weights.ndim]
    for mode in others[1:]:
        before, modes = modes, [each for each in modes if each != mode]
        sums = np.einsum(sums, before, products[mode], [mode, weights.ndim], modes)
    return sums


def row_grams(weights: np.ndarray, factors: Sequence[Factor], mode: int) -> np.ndarray:
    """`[row, column, column]`: the information on each row of a factor, while the others are held."""
    rank = factors[0].values.shape[1]
    return contracted(weights, [each.products for each in factors], [mode]).reshape(-1, rank, rank)


def _own_block(weights: np.ndarray, factors: Sequence[Factor], mode: int) -> csr_array:
    grams = row_grams(weights, factors, mode)
    return bsr_array((grams, np.arange(len(grams)), np.arange(len(grams) + 1))).tocsr()


def _cross_block(weights: np.ndarray, factors: Sequence[Factor], first: int, second: int) -> np.ndarray:
    f, g = factors[first].values, factors[second].values
    sums = contracted(weights, [each.products for each in factors], [first, second])
    sums = (sums if first < second else sums.swapaxes(0, 1)).reshape(len(f), len(g), f.shape[1], -1)
    block = np.multiply(sums.swapaxes(1, 2), f[:, None, None, :], order="C")
    block *= g.T[:, :, None]
    return block.reshape(f.size, g.size)


@dataclass(frozen=True, eq=False)
class GaussNewton:
    """Of one tensor, for some rows of the mode `split` at a time.

    The first `shared` coordinates are the only ones that move the other modes' factors.
    """

    factors: list[Factor]
    weights: np.ndarray
    split: int
    shared: int

    @cached_property
    def _others(self) -> dict[int, csr_array]:
        found = {n: f.derivative[:, : self.shared] for n, f in enumerate(self.factors) if n != self.split}
        return {mode: derivative for mode, derivative in found.items() if derivative.nnz}

    def add_other_modes(self, total: np.ndarray) -> None:
        for mode, derivative in self._others.items():
            total += (derivative.T @ _own_block(self.weights, self.factors, mode) @ derivative).toarray()
        for (m, first), (n, second) in combinations(self._others.items(), 2):
            block = first.T @ _cross_block(self.weights, self.factors, m, n) @ second
            total += block + block.T

    def add_rows(
        self, rows: np.ndarray, local: slice, own: np.ndarray, cross: np.ndarray, total: np.ndarray | None
    ) -> None:
        """To the blocks local × local, local × shared and shared × shared."""
        factors = [f.take(rows) if n == self.split else f for n, f in enumerate(self.factors)]
        weights, derivative = self.weights.take(rows, self.split), factors[self.split].derivative
        used = np.unique(derivative.indices)
        far, near = used[used < self.shared], used[(used >= local.start) & (used < local.stop)]
        moves, count = derivative[:, np.append(far, near)].T.tocsr(), len(far)
        within = (moves @ _own_block(weights, factors, self.split) @ moves.T).toarray()
        pulled, near = np.zeros((len(within), self.shared)), near - local.start
        for mode, other in self._others.items():
            pulled += moves @ _cross_block(weights, factors, self.split, mode) @ other
        own[np.ix_(near, near)] += within[count:, count:]
        within[:count] /= 2  # as it is added with its transpose
        pulled[:, far] += within[:, :count]
        cross[near] += pulled[count:]
        if total is not None:
            total[far] += pulled[:count]
            total[:, far] += pulled[:count].T
