"""The cost as one block sees it: `<x, H x> - 2 Re <linear, x>`, with H a sum of simple pieces."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cpdsl.engine.memo import Memo
from cpdsl.kernels.block_diagonal import BlockDiagonal, Matrix
from cpdsl.kernels.linalg import TINY, adjoint, common_axes, inner, solve_each_row

DAMPING = 1e-12  # relative; keeps a singular system's free directions where they are


class Piece(NamedTuple):
    """`x -> (gram · (x @ lift) * weight) @ liftᴴ`

    `gram` is `[start, column, column, group]`: the rows fall into that many equal runs, each with its
    own matrix. So one group is a shared G, and as many groups as rows is a G for each row.
    """

    gram: np.ndarray
    lift: Matrix | None = None
    weight: np.ndarray | None = None

    def times(self, x: np.ndarray) -> np.ndarray:
        y = gram_times(self.gram, x if self.lift is None else x @ self.lift)
        y = y if self.weight is None else y * self.weight
        return y if self.lift is None else y @ self.lift.conj().mT

    def spread(self, by_group: np.ndarray, size: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A number for each column and group, carried back to the variable's rows through `size(lift)`."""
        if self.weight is not None:
            by_group = by_row(by_group, len(self.weight)) * self.weight
        if self.lift is None:
            return by_group
        lift, rows = self.lift, self.lift.shape[-1]
        sized = BlockDiagonal(size(lift.blocks)) if isinstance(lift, BlockDiagonal) else size(lift)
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
    return diagonal[:, None] * _identity(diagonal.shape[1])


@cache
def _identity(size: int) -> np.ndarray:
    return np.eye(size)[None, ..., None]


def floor_for(diagonal: np.ndarray) -> np.ndarray:
    """A negligible positive curvature, for entries that the data says nothing about."""
    largest = diagonal.max(axis=2, keepdims=True)
    if largest.all():
        return DAMPING * largest
    overall = largest.max(axis=1, keepdims=True)
    return DAMPING * np.where(largest > 0, largest, np.where(overall > 0, overall, 1))


class Quadratic(NamedTuple):
    linear: np.ndarray
    pieces: tuple[Piece, ...]
    is_real: bool = False  # a real variable in a complex problem

    def times(self, x: np.ndarray) -> np.ndarray:
        product = self.pieces[0].times(x)
        for piece in self.pieces[1:]:
            product = product + piece.times(x)
        return product.real if self.is_real else product

    def value(self, x: np.ndarray) -> np.ndarray:
        return inner(x, self.times(x) - 2 * self.linear)

    def diagonal(self) -> np.ndarray:
        """Of H, as `[start, column, group]`."""
        return add_grouped(
            [p.spread(gram_diagonal(p.gram), lambda lift: np.abs(lift) ** 2) for p in self.pieces]
        )

    def bound(self) -> np.ndarray:
        """A positive diagonal that is at least H, by Gershgorin's theorem, as `[start, column, group]`."""
        bounds = []
        for piece in self.pieces:
            root = np.sqrt(np.maximum(gram_diagonal(piece.gram), TINY))
            own = root * (np.abs(piece.gram) / root[:, None]).sum(axis=2)
            bounds.append(piece.spread(own, lambda lift: np.abs(lift) * np.abs(lift).sum(-2, keepdims=True)))
        bound = add_grouped(bounds)
        return bound + floor_for(bound)

    def column(self, index: int) -> "Quadratic":
        """The curvature within one column."""
        at = slice(index, index + 1)
        pieces = tuple(piece._replace(gram=piece.gram[:, at, at]) for piece in self.pieces)
        return Quadratic(self.linear[:, at], pieces, self.is_real)

    def rowwise(self) -> Piece:
        """The sum of pieces that have no lift."""
        first = self.pieces[0]
        if len(self.pieces) > 1 or (first.weight is not None and first.gram.shape[-1] > 1):
            first = Piece(add_grouped([_weighted_gram(piece) for piece in self.pieces]))
        return first._replace(gram=first.gram.real) if self.is_real else first

    def solver(self, memo: Memo, reused: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        """A function that solves `H x = b`, for many b if `reused`."""
        if any(piece.lift is not None for piece in self.pieces):
            precondition = _separable_solver(self.pieces, self.linear.shape[-1], memo)
            return lambda b: _conjugate_gradients(self, precondition, b)
        gram, _, weight = self.rowwise()
        solve = _rowwise_solver(gram, self.linear.shape[-1], reused)
        return solve if weight is None else lambda b: solve(b) / np.where(weight > 0, weight, 1)


def _weighted_gram(piece: Piece) -> np.ndarray:
    return piece.gram if piece.weight is None else by_row(piece.gram, len(piece.weight)) * piece.weight


def _rowwise_solver(gram: np.ndarray, rows: int, reused: bool) -> Callable[[np.ndarray], np.ndarray]:
    damped = gram + diagonal_gram(floor_for(gram_diagonal(gram)))
    groups = gram.shape[-1]
    if groups == 1:
        inverse = np.linalg.inv(damped[..., 0])
        return inverse.__matmul__
    if groups == rows and not reused:
        return lambda b: solve_each_row(damped, b[:, :, None])[:, :, 0]
    inverses = solve_each_row(damped, _identity(gram.shape[1]))
    return lambda b: gram_times(inverses, b)


def _separable_solver(pieces: Sequence[Piece], rows: int, memo: Memo) -> Callable[[np.ndarray], np.ndarray]:
    """Turn the rows so that they separate. That is exact for two lifts with a shared G in each block."""
    inputs = [part for piece in pieces for part in (piece.lift, piece.weight)]
    turn, spectra = memo.get(("turn", len(pieces)), inputs, _diagonalise, pieces, rows)
    blocks = len(turn.blocks) if isinstance(turn, BlockDiagonal) else 1
    gram = sum(
        by_row(mean_in_runs(piece.gram, blocks), rows) * spectrum[..., None, None, :]
        for piece, spectrum in zip(pieces, spectra, strict=True)
    )
    solve = _rowwise_solver(np.asarray(gram), rows, reused=True)
    return lambda b: solve(b @ turn) @ turn.conj().mT


def _diagonalise(pieces: Sequence[Piece], rows: int) -> tuple[Matrix, list[np.ndarray]]:
    lifts = [piece.lift for piece in pieces if piece.lift is not None]
    counts = {len(lift.blocks) if isinstance(lift, BlockDiagonal) else 0 for lift in lifts}
    count = counts.pop() if len(counts) == 1 else 0
    metrics = []
    for _, lift, weight in pieces:
        if isinstance(lift, BlockDiagonal):
            lift = lift.blocks if count else np.eye(rows) @ lift
        lift = np.eye(rows // max(count, 1)) if lift is None else lift
        weighted = lift if weight is None else lift * (weight.reshape(count, 1, -1) if count else weight)
        metric = weighted @ adjoint(lift)
        metrics.append(np.broadcast_to(metric, (count, *metric.shape[-2:])) if count else metric)
    turn = common_axes(metrics, next(n for n, piece in enumerate(pieces) if piece.lift is not None))
    spectra = [np.maximum((turn.conj() * (metric @ turn)).sum(axis=-2).real, 0) for metric in metrics]
    return (BlockDiagonal(turn), [each.ravel() for each in spectra]) if count else (turn, spectra)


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
