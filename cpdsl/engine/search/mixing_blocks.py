"""The Gauss-Newton matrix among mixtures, by blocks: Zᵀ Jᵀ W J Z, for Z[(r, p), q, i] = P[q, r, i] F[p, i].

Between two modes, JᵀWJ[(q, i), (s, j)] = F[s, i] Γ[q, s, i, j] F'[q, j], where Γ is the weights summed over
the other modes against the products of their columns. Each pattern of weights has its cheapest order of
summing. Arrays have the start first and the row last.
"""

from functools import cached_property

import numpy as np

from cpdsl.engine.objective.joint import gram_between


class Mixtures:
    """Of one mode."""

    def __init__(self, mode: int, factor: np.ndarray, moves: np.ndarray) -> None:
        self.mode, self.factor, (self.starts, self.rank, _) = mode, factor, factor.shape
        self.moves = moves  # P as [q, r]; one row if nothing is bounded
        self.pairs = factor[:, :, None] * factor[:, None]

    def within(self, curvature: np.ndarray) -> np.ndarray:
        """The mode's own block, from each row's Pᵀ G P."""
        return self._summed(curvature).transpose(0, 1, 3, 2, 4).reshape(self.starts, self.rank**2, -1)

    def _summed(self, matrices: np.ndarray) -> np.ndarray:
        """[a, b, p, s] = Σ over rows of matrices[a, b] F[p] F[s]"""
        if matrices.shape[-1] == 1:
            return matrices[..., None] * self.pairs.sum(axis=-1)[:, None, None]
        one, other = (each.reshape(self.starts, self.rank**2, -1) for each in (matrices, self.pairs))
        return (one @ other.mT).reshape(self.starts, *[self.rank] * 4)

    @cached_property
    def even(self) -> np.ndarray:
        """[(r, p), s, q] = Σ over rows of Z[(r, p), q] F[s]"""
        return (
            self._summed(self.moves)
            .transpose(0, 2, 3, 4, 1)
            .reshape(self.starts, self.rank**2, self.rank, -1)
        )

    @cached_property
    def by_row(self) -> np.ndarray:
        """[(r, p), q, s, row] = Z[(r, p), q] F[s]"""
        side = np.multiply(
            self.moves.swapaxes(1, 2)[:, :, None, :, None], self.pairs[:, None, :, None], order="C"
        )
        return side.reshape(self.starts, self.rank**2, self.rank, self.rank, -1)


def between(left: Mixtures, right: Mixtures, weights: np.ndarray, factors: list[np.ndarray]) -> np.ndarray:
    if weights.shape[left.mode] < weights.shape[right.mode]:
        return between(right, left, weights, factors).mT
    starts, size, lengths = left.starts, left.rank**2, (weights.shape[left.mode], weights.shape[right.mode])
    if lengths[1] > 1 and lengths[0] * lengths[1] == weights.size:
        return _through_one_mask(left, right, weights, factors)
    gram = gram_between(weights, factors, left.mode, right.mode)
    gram = np.broadcast_to(gram, (starts, left.rank, left.rank, *lengths))
    if lengths[1] > 1:
        product = np.empty(right.by_row.shape)
        np.matmul(left.by_row.transpose(0, 2, 3, 1, 4), gram, out=product.transpose(0, 3, 2, 1, 4))
        return product.reshape(starts, size, -1) @ right.by_row.reshape(starts, size, -1).mT
    if lengths[0] > 1:
        moved = left.moves[:, :, :, None] * left.factor[:, None, None]
        product = moved.reshape(starts, left.rank, size, -1) @ (gram[..., 0] * left.factor[:, None]).mT
        product = product.swapaxes(1, 2)
    else:
        product = left.even.mT * gram[:, None, :, :, 0, 0]
    return product.reshape(starts, size, -1) @ right.even.reshape(starts, size, -1).mT


def _through_one_mask(
    left: Mixtures, right: Mixtures, weights: np.ndarray, factors: list[np.ndarray]
) -> np.ndarray:
    """Γ = γ[q, s] W[i, j], as where all samples share their scatter."""
    starts, rank, size = left.starts, left.rank, left.rank**2
    gram = np.ones((starts, rank, rank))
    for factor in (f for mode, f in enumerate(factors) if mode not in (left.mode, right.mode)):
        gram = gram * (factor @ factor.mT)
    one = left.moves[:, :, None] * (gram[..., None] * left.factor[:, None])[:, :, :, None]  # [q, s, r, i]
    other = right.moves[:, None] * right.factor[:, :, None, None]  # [q, s, r', j]
    cells = (one.reshape(starts, size, -1).mT @ other.reshape(starts, size, -1)).reshape(
        starts, rank, -1, rank, right.factor.shape[-1]
    )
    mask = weights.squeeze()
    cells *= (mask if left.mode < right.mode else mask.T)[:, None]
    mixed = (cells.reshape(starts, -1, cells.shape[-1]) @ right.factor.mT).reshape(starts, rank, -1, size)
    return (left.factor[:, None] @ mixed).reshape(starts, size, size)
