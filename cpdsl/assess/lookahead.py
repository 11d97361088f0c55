"""What a richer model would gain, tried on a small excerpt of the data by weighted least squares.

The excerpt is a systematic sample of each mode's rows, which favours those of high residual or leverage.
A row counts for one over its chance, so that sums over the excerpt estimate the whole (Horvitz-Thompson).
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from cpdsl.assess.fit import Excerpt, Fit
from cpdsl.kernels.linalg import TINY, mttkrps
from cpdsl.result.slices import by_column, multiply_out

MATTERS = 0.02  # a gain, over the weakest component's size
_CELLS = 12_000  # or a 500th of the tensor, up to twenty times this
_POWER_STEPS = 3


def sampled(fit: Fit) -> Excerpt:
    shape = fit.term.data.shape
    budget = min(max(math.prod(shape) / 500, _CELLS), 20 * _CELLS)
    counts = list(shape)
    # What a short mode leaves goes to the longer ones.
    for done, mode in enumerate(sorted(range(len(shape)), key=shape.__getitem__)):
        counts[mode] = min(shape[mode], max(round(budget ** (1 / (len(shape) - done))), 3 * fit.term.rank))
        budget /= counts[mode]
    rows, chances = zip(*map(_drawn, fit.mean_losses, fit.tensor.leverage, counts), strict=True)
    excerpt = fit.excerpt(rows)
    return replace(excerpt, weights=excerpt.weights / reduce(np.multiply.outer, chances))


def _drawn(losses: np.ndarray, leverages: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """At most about `count` rows, and the chance that each had."""
    if count > 0.8 * len(losses):
        return np.arange(len(losses)), np.ones(len(losses))
    claims = np.fmax([losses, leverages, 1 + 0 * losses], 0)  # 0 for a row without data
    chances = np.minimum(count / 3 / np.maximum(claims.sum(axis=1), 1e-300) @ claims, 1)
    passed = np.floor(0.5 + np.concatenate([[0], chances]).cumsum())
    (rows,) = np.nonzero(passed[1:] > passed[:-1])
    return rows, chances[rows]


@dataclass(frozen=True, eq=False)
class Pattern:
    """The tensor of rank one that best fits a residual."""

    factors: list[np.ndarray]  # each is one column
    gain: float  # the loss that it removes
    # Its squared z-score, from the squares that it leaves in its own cells, over the most that noise reaches.
    # So noise that grows with the signal is not taken for a pattern.
    significance: float


class WeightedAls:
    """CP models of tensors whose cells have these weights, by ALS without constraints.

    Where the weights are a product of one for each row of each mode, all rows of a mode share one Hessian.
    """

    def __init__(self, weights: np.ndarray) -> None:
        self.weights, first = weights, weights.flat[0]
        fibres = [_fibre(weights, (0,) * weights.ndim, mode) / (first or 1) for mode in range(weights.ndim)]
        is_product = weights.all() and np.ptp(reduce(np.multiply.outer, fibres) / weights) * first < 1e-12
        self._by_row = [fibres[0] * first, *fibres[1:]] if is_product else None

    def loss(self, residual: np.ndarray) -> float:
        return float(np.vdot(residual, self.weights * residual).real)

    def spare(self, mode: int, rank: int) -> float:
        """The share of noise that stays when each row of a mode gets that many free numbers."""
        cells = np.count_nonzero(self.weights, tuple(n for n in range(self.weights.ndim) if n != mode))
        return float((cells - rank).clip(0).sum() / max(cells.sum(), 1))

    def refitted(
        self, data: np.ndarray, factors: Sequence[np.ndarray], sweeps: int, held: Collection[int] = ()
    ) -> list[np.ndarray]:
        modes, weighted = [mode for mode in range(data.ndim) if mode not in held], self.weights * data
        conjugates = [each.conj() for each in by_column(factors)]
        pairs = [self._pairs(each, mode) for mode, each in enumerate(conjugates)]
        for _ in range(sweeps):
            by_row = mttkrps(self.weights, pairs, modes)
            for mode, rhs in zip(modes, mttkrps(weighted, conjugates, modes), strict=True):
                if self._by_row:
                    hessians, rhs = (
                        reduce(np.multiply, pairs[:mode] + pairs[mode + 1 :]),
                        rhs / self._by_row[mode],
                    )
                else:
                    hessians = next(by_row)
                conjugates[mode] = _solved(hessians, rhs).conj()
                pairs[mode] = self._pairs(conjugates[mode], mode)
        return [each.conj().T for each in conjugates]

    def _pairs(self, conjugates: np.ndarray, mode: int) -> np.ndarray:
        """`[pair of components, row]`: their products, or with a shared Hessian the weighted sum of those."""
        if self._by_row:
            return ((conjugates * self._by_row[mode]) @ conjugates.conj().T).reshape(-1, 1)
        return (conjugates[:, None] * conjugates.conj()).reshape(-1, conjugates.shape[1])

    def left(
        self, data: np.ndarray, factors: Sequence[np.ndarray], sweeps: int, held: Collection[int] = ()
    ) -> float:
        """The loss once the factors are refitted."""
        return self.loss(data - multiply_out(self.refitted(data, factors, sweeps, held)))

    def strongest_pattern(self, residual: np.ndarray) -> Pattern:
        """By power iteration, from the fibres through the worst cell of the worst row of the worst slice."""
        pull = self.weights * residual
        losses = (pull * residual.conj()).real
        cell: tuple[Any, ...] = ()
        for size in pull.shape:
            cell += (losses[cell].reshape(size, -1).sum(axis=1).argmax(),)
        fibres = [_fibre(pull, cell, mode) for mode in range(pull.ndim)]
        start = [fibre[:, None] / (math.sqrt(np.vdot(fibre, fibre).real) or 1) for fibre in fibres]
        factors = self.refitted(residual, start, _POWER_STEPS)
        pattern = multiply_out(factors)
        weighted = self.weights * pattern
        gain, spread = float(np.vdot(pattern, weighted).real), pattern * (pull - weighted)
        reach = sum(math.sqrt(size) for size in pull.shape) ** 2
        return Pattern(factors, gain, gain**2 / (float(np.vdot(spread, spread).real) or 1e-300) / reach)


def _fibre(tensor: np.ndarray, cell: tuple[Any, ...], mode: int) -> np.ndarray:
    return tensor[(*cell[:mode], slice(None), *cell[mode + 1 :])]


def _solved(hessians: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """`[component, row]`, from a Hessian for each row or one for all."""
    if (rank := len(rhs)) == 1:
        return rhs / np.maximum(hessians.real, TINY)
    count, hessians = hessians.shape[1], hessians.copy()
    diagonals = hessians[:: rank + 1]
    diagonals += 1e-10 / count * diagonals.sum(axis=1, keepdims=True) + TINY
    solved = np.linalg.solve(
        hessians.T.reshape(count, rank, rank), rhs.reshape(rank, count, -1).swapaxes(0, 1)
    )
    return solved.swapaxes(0, 1).reshape(rhs.shape).copy()
