"""The cost as one block sees it: `<x, H x> - 2 Re <rhs, x>`, with H a sum of simple terms."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cpdsl.engine.memo import Memo
from cpdsl.engine.objective.banded import banded_solver
from cpdsl.kernels.bidiagonal import Bidiagonal
from cpdsl.kernels.block_diagonal import BlockDiagonal, Matrix
from cpdsl.kernels.linalg import TINY, adjoint, common_axes, inner, solve_each_row

DAMPING = 1e-12  # relative; keeps a singular system's free directions where they are


class HessianTerm(NamedTuple):
    """`x -> (gram · (x @ row_map) * weight) @ liftᴴ`

    `gram` is `[start, column, column, group]`: the rows fall into that many equal runs, each with its
    own matrix. So one group is a shared G, and as many groups as rows is a G for each row.
    """

    gram: np.ndarray
    row_map: Matrix | None = None
    weight: np.ndarray | None = None

    def times(self, x: np.ndarray) -> np.ndarray:
        y = gram_times(self.gram, x if self.row_map is None else x @ self.row_map)
        y = y if self.weight is None else y * self.weight
        return y if self.row_map is None else y @ self.row_map.conj().mT

    def between(self, jacobian: np.ndarray) -> np.ndarray:
        """Jᴴ H J for J `[start, column, parameter, row]`, as `[start, column, parameter, column,
        parameter]`.
        """
        starts, columns, count, _ = jacobian.shape
        right = jacobian.reshape(starts, columns * count, -1)
        right = right if self.row_map is None else right @ self.row_map
        left = right.conj() if self.weight is None else right.conj() * self.weight
        if self.gram.shape[-1] == 1:
            return (left @ right.mT).reshape(starts, columns, count, columns, count) * self.gram[:, :, None]
        one, other = (each.reshape(starts, columns, count, -1) for each in (left, right))
        gram = by_row(self.gram, one.shape[-1])
        return np.stack([(one * gram[:, :, None, q]) @ other[:, None, q].mT for q in range(columns)], axis=3)

    def spread(self, by_group: np.ndarray, size: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A number for each column and group, carried back to the variable's rows through `size(row_map)`."""
        if self.weight is not None:
            by_group = by_row(by_group, len(self.weight)) * self.weight
        if self.row_map is None:
            return by_group
        row_map, rows = self.row_map, self.row_map.shape[-1]
        sized: Matrix
        if isinstance(row_map, Bidiagonal):  # each of its columns is sized as a block of two rows
            pairs = size(np.stack([row_map.diagonal, np.append(0, row_map.beside)]))
            sized = Bidiagonal(pairs[0], pairs[1, 1:], is_upper=True)
        else:
            sized = (
                BlockDiagonal(size(row_map.blocks)) if isinstance(row_map, BlockDiagonal) else size(row_map)
            )
        return np.broadcast_to(by_row(by_group, rows), (*by_group.shape[:2], rows)) @ sized.mT


def by_row(grouped: np.ndarray, rows: int) -> np.ndarray:
    """Expand groups so that the array broadcasts against that many rows."""
    groups = grouped.shape[-1]
    return grouped if groups in (1, rows) else grouped.repeat(rows // groups, axis=-1)


def mean_in_runs(grouped: np.ndarray, runs: int) -> np.ndarray:
    """At most that many groups."""
    return grouped.reshape(*grouped.shape[:-1], min(runs, grouped.shape[-1]), -1).mean(axis=-1)


def add_grouped(arrays: Sequence[np.ndarray]) -> np.ndarray:
    groups = int(np.lcm.reduce([array.shape[-1] for array in arrays]))
    return sum((by_row(array, groups) for array in arrays[1:]), by_row(arrays[0], groups))


def gram_times(gram: np.ndarray, x: np.ndarray) -> np.ndarray:
    groups = gram.shape[-1]
    if groups == 1:
        return gram[..., 0] @ x
    if groups == x.shape[-1]:
        return np.einsum("srqi,sqi->sri", gram, x)
    runs = x.reshape(*x.shape[:2], groups, -1).swapaxes(1, 2)
    product = np.empty((max(len(gram), len(x)), gram.shape[1], *runs.shape[1::2]), np.result_type(gram, x))
    np.matmul(np.ascontiguousarray(np.moveaxis(gram, 3, 1)), runs, out=product.swapaxes(1, 2))
    return product.reshape(*product.shape[:2], -1)


def gram_diagonal(gram: np.ndarray) -> np.ndarray:
    return gram.diagonal(0, 1, 2).real.mT


def diagonal_gram(diagonal: np.ndarray) -> np.ndarray:
    return diagonal[:, None] * identity(diagonal.shape[1])


@cache
def identity(size: int) -> np.ndarray:
    return np.eye(size)[None, ..., None]


def floor_for(diagonal: np.ndarray) -> np.ndarray:
    """A negligible positive curvature, for entries that the data says nothing about."""
    largest = diagonal if diagonal.shape[2] == 1 else diagonal.max(axis=2, keepdims=True)
    if np.count_nonzero(largest) == largest.size:
        return DAMPING * largest
    overall = largest.max(axis=1, keepdims=True)
    return DAMPING * np.where(largest > 0, largest, np.where(overall > 0, overall, 1))


def unshared(gram: np.ndarray) -> np.ndarray:
    """1 / (G⁻¹)_rr as `[start, column, group]`: the curvature that is left if the other columns adapt."""
    damped = gram + diagonal_gram(floor_for(gram_diagonal(gram)))
    if gram.shape[-1] == 1:
        return 1 / np.abs(gram_diagonal(np.linalg.inv(damped[..., 0])[..., None]))
    return 1 / np.abs(gram_diagonal(solve_each_row(damped, identity(gram.shape[1]))))


class Quadratic(NamedTuple):
    rhs: np.ndarray
    hessian: tuple[HessianTerm, ...]
    is_real: bool = False  # a real variable in a complex problem

    def times(self, x: np.ndarray) -> np.ndarray:
        product = self.hessian[0].times(x)
        for term in self.hessian[1:]:
            product = product + term.times(x)
        return product.real if self.is_real else product

    def between(self, jacobian: np.ndarray) -> np.ndarray:
        first, *rest = (term.between(jacobian).real for term in self.hessian)
        return sum(rest, first)

    def value(self, x: np.ndarray) -> np.ndarray:
        return inner(x, self.times(x) - 2 * self.rhs)

    def diagonal(self) -> np.ndarray:
        """Of H, as `[start, column, group]`."""
        return add_grouped(
            [p.spread(gram_diagonal(p.gram), lambda row_map: np.abs(row_map) ** 2) for p in self.hessian]
        )

    def bound(self) -> np.ndarray:
        """A positive diagonal that is at least H, by Gershgorin's theorem, as `[start, column, group]`."""
        bounds = []
        for term in self.hessian:
            root = np.sqrt(np.maximum(gram_diagonal(term.gram), TINY))
            own = root * (np.abs(term.gram) / root[:, None]).sum(axis=2)
            bounds.append(
                term.spread(own, lambda row_map: np.abs(row_map) * np.abs(row_map).sum(-2, keepdims=True))
            )
        bound = add_grouped(bounds)
        return bound + floor_for(bound)

    def column(self, index: int) -> "Quadratic":
        """The curvature within one column."""
        at = slice(index, index + 1)
        hessian = tuple(term._replace(gram=term.gram[:, at, at]) for term in self.hessian)
        return Quadratic(self.rhs[:, at], hessian, self.is_real)

    def rowwise(self) -> HessianTerm:
        """The sum of the terms that have no row_map."""
        first = self.hessian[0]
        if len(self.hessian) > 1 or (first.weight is not None and first.gram.shape[-1] > 1):
            first = HessianTerm(add_grouped([_weighted_gram(term) for term in self.hessian]))
        return first._replace(gram=first.gram.real) if self.is_real else first

    def _blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """Of H, whose row maps are upper bidiagonal: those of each row with itself, and with the next."""
        (starts, columns, rows), own, following = self.rhs.shape, [], []
        for term in self.hessian:
            gram = _weighted_gram(term).real if self.is_real else _weighted_gram(term)
            gram = np.broadcast_to(by_row(gram, rows), (starts, columns, columns, rows))
            if isinstance(row_map := term.row_map, Bidiagonal):
                following.append(gram[..., 1:] * (row_map.diagonal[1:] * row_map.beside))
                gram = gram @ Bidiagonal(row_map.diagonal**2, row_map.beside**2)
            own.append(gram)
        total = add_grouped(own)
        return total + diagonal_gram(floor_for(gram_diagonal(total))), add_grouped(following)

    def solver(self, memo: Memo, reused: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        """A function that solves `H x = b`, for many b if `reused`."""
        row_maps = [term.row_map for term in self.hessian if term.row_map is not None]
        if row_maps and all(isinstance(row_map, Bidiagonal) for row_map in row_maps):
            return banded_solver(*self._blocks())
        if row_maps:
            precondition = _separable_solver(self.hessian, self.rhs.shape[-1], memo)
            return lambda b: _conjugate_gradients(self, precondition, b)
        gram, _, weight = self.rowwise()
        solve = _rowwise_solver(gram, self.rhs.shape[-1], reused)
        return solve if weight is None else lambda b: solve(b) / np.where(weight > 0, weight, 1)


def _weighted_gram(term: HessianTerm) -> np.ndarray:
    return term.gram if term.weight is None else by_row(term.gram, len(term.weight)) * term.weight


def _rowwise_solver(gram: np.ndarray, rows: int, reused: bool) -> Callable[[np.ndarray], np.ndarray]:
    damped = gram + diagonal_gram(floor_for(gram_diagonal(gram)))
    groups = gram.shape[-1]
    if groups == 1:
        inverse = np.linalg.inv(damped[..., 0])
        return inverse.__matmul__
    if groups == rows and not reused:
        return lambda b: solve_each_row(damped, b[:, :, None])[:, :, 0]
    inverses = solve_each_row(damped, identity(gram.shape[1]))
    return lambda b: gram_times(inverses, b)


def _separable_solver(
    hessian: Sequence[HessianTerm], rows: int, memo: Memo
) -> Callable[[np.ndarray], np.ndarray]:
    """Transform the rows so that they decouple. That is exact for two row maps with a shared G in each
    block.
    """
    inputs = [part for term in hessian for part in (term.row_map, term.weight)]
    transform, spectra = memo.get(("transform", len(hessian)), inputs, _diagonalise, hessian, rows)
    blocks = len(transform.blocks) if isinstance(transform, BlockDiagonal) else 1
    gram = sum(
        by_row(mean_in_runs(term.gram, blocks), rows) * spectrum[..., None, None, :]
        for term, spectrum in zip(hessian, spectra, strict=True)
    )
    solve = _rowwise_solver(np.asarray(gram), rows, reused=True)
    return lambda b: solve(b @ transform) @ transform.conj().mT


def _diagonalise(hessian: Sequence[HessianTerm], rows: int) -> tuple[Matrix, list[np.ndarray]]:
    row_maps = [term.row_map for term in hessian if term.row_map is not None]
    counts = {len(row_map.blocks) if isinstance(row_map, BlockDiagonal) else 0 for row_map in row_maps}
    count = counts.pop() if len(counts) == 1 else 0
    metrics = []
    for _, row_map, weight in hessian:
        row_map = np.asarray(row_map) if isinstance(row_map, Bidiagonal) else row_map
        if isinstance(row_map, BlockDiagonal):
            row_map = row_map.blocks if count else np.eye(rows) @ row_map
        row_map = np.eye(rows // max(count, 1)) if row_map is None else row_map
        weighted = (
            row_map if weight is None else row_map * (weight.reshape(count, 1, -1) if count else weight)
        )
        metric = weighted @ adjoint(row_map)
        metrics.append(np.broadcast_to(metric, (count, *metric.shape[-2:])) if count else metric)
    transform = common_axes(metrics, next(n for n, term in enumerate(hessian) if term.row_map is not None))
    spectra = [
        np.maximum((transform.conj() * (metric @ transform)).sum(axis=-2).real, 0) for metric in metrics
    ]
    return (BlockDiagonal(transform), [each.ravel() for each in spectra]) if count else (transform, spectra)


def _conjugate_gradients(
    system: Quadratic, precondition: Callable[[np.ndarray], np.ndarray], right: np.ndarray
) -> np.ndarray:
    solution, direction, residual = np.zeros_like(right), np.zeros_like(right), right
    goal, previous = 1e-10 * inner(right, right), np.ones(len(right))
    for _ in range(25):  # callers solve for a correction, so what is left is picked up in the next sweep
        scaled = precondition(residual)
        scaled = scaled.real if system.is_real else scaled
        alignment = inner(residual, scaled)
        direction = scaled + (alignment / previous)[:, None, None] * direction
        pushed = system.times(direction)
        curvature = inner(direction, pushed)
        length = np.divide(alignment, curvature, out=np.zeros(len(right)), where=curvature > 0)[:, None, None]
        solution, residual = solution + length * direction, residual - length * pushed
        if (inner(residual, residual) <= goal).all():
            break
        previous = np.maximum(alignment, TINY)
    return solution
