"""Bilinear fits of slices that lie end to end in a matrix `[row, channel]`, as `rows.T @ spectra`.

Where cells have weights or are missing, least squares has many false minima, and makes a row with few cells
wild. So that fit is probabilistic PCA (Tipping and Bishop 1999), grown a few components at a time, in which a
row's prior is the mean of its two neighbours. Each slice has its own noise, and its own covariance about that
mean, so that faint slices count too and profiles that are not smooth are left alone.
"""

import numpy as np

from cpdsl.kernels.linalg import TINY, adjoint, solve_each_row

SWEEPS = 6  # of subspace iteration, which find a span well enough to start from
SETTLED = 0.01  # a round's relative change in the noise
ROUNDS = 4, 60  # after each growth, at least and at most
CELLS_PER_COMPONENT = 10  # that a mean row needs for each one that is added at once
MOMENTUM = 0.75


def leading_directions(matrix: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal `[channel, count]`, near the span of the first right singular vectors."""
    directions = np.random.default_rng(0).standard_normal((matrix.shape[1], count))
    for _ in range(SWEEPS):
        directions = np.linalg.qr(adjoint(adjoint(np.linalg.qr(matrix @ directions).Q) @ matrix)).Q
    return directions


def bilinear_fit(
    weighted: np.ndarray, weights: np.ndarray | None, rank: int, slices: int
) -> tuple[np.ndarray, np.ndarray]:
    """`[component, row]` and orthonormal `[component, channel]`. `weighted` is the weights times the data."""
    rank = min(rank, *weighted.shape)
    if weights is None:
        directions = leading_directions(weighted, rank)
        return (weighted @ directions).T, adjoint(directions)
    weights = np.ascontiguousarray(np.broadcast_to(weights, weighted.shape), float)
    fit = _ProbabilisticPca(weighted, weights, slices)
    step = max(1, int(np.count_nonzero(weights)) // (CELLS_PER_COMPONENT * len(weights)))
    for grown in range(0, rank, step):
        fit.grow(min(step, rank - grown))
        for count in range(1, ROUNDS[1]):
            if fit.improve() < SETTLED and count >= ROUNDS[0]:
                break
    directions, triangle = np.linalg.qr(fit.spectra.T)
    return triangle @ fit.rows.reshape(rank, -1), directions.T


class _ProbabilisticPca:
    """`rows` is `[component, slice, row]`."""

    def __init__(self, weighted: np.ndarray, weights: np.ndarray, slices: int) -> None:
        self.weighted, self.weights = weighted, weights
        squares = (np.abs(weighted) ** 2 / np.where(weights > 0, weights, 1)).reshape(slices, -1).sum(axis=1)
        self.totals = np.where(squares > 0, squares, squares.max() or 1)
        self.counts = np.count_nonzero(weights.reshape(slices, -1), axis=1).clip(1)
        self.noise = (self.totals / self.counts)[:, None]
        self.rows = np.zeros((0, slices, len(weighted) // slices), weighted.dtype)
        self.spectra = self.ahead = np.zeros((0, weighted.shape[1]), weighted.dtype)
        self.doubt: np.ndarray | float = 0.0  # the mean posterior covariance of a slice's rows

    def grow(self, count: int) -> None:
        """By the first directions of the residuals."""
        rows = self.rows.reshape(len(self.rows), len(self.weighted))
        left = self.weighted - self.weights * (rows.T @ self.spectra)
        scaled = left / np.sqrt(self.noise).repeat(self.rows.shape[2], axis=0)
        directions = leading_directions(scaled, count)
        # A channel meets itself in more rows than it meets another, which would draw them to single channels.
        excess = np.vecdot(scaled.T, scaled.T).real[:, None] * np.mean(self.weights == 0)
        for _ in range(SWEEPS):
            directions = np.linalg.qr(adjoint(adjoint(scaled @ directions) @ scaled) - excess * directions).Q
        seen = self.weights @ np.abs(directions) ** 2
        amounts = left @ directions / (seen + 0.1 * seen.mean(axis=0) + TINY)
        self.rows, self.doubt = np.vstack([self.rows, amounts.T.reshape(count, *self.rows.shape[1:])]), 0.0
        self.spectra = self.ahead = np.vstack([self.spectra, adjoint(directions)])

    def improve(self) -> float:
        """One round of expectation maximisation. Gives the relative change in the noise."""
        rank, (between, precision), before = len(self.rows), self._prior(), self.counts @ self.noise
        rhs = (self.ahead.conj() @ self.weighted.T).reshape(self.rows.shape)
        grams = (_pairs(self.ahead).reshape(rank**2, -1) @ self.weights.T).reshape(rank, *rhs.shape)
        pull = np.einsum("rqk,qki->rki", precision, between)
        self.rows, covariances = _solved(grams / self.noise + precision[..., None], rhs / self.noise + pull)
        self.doubt = np.moveaxis(covariances.mean(axis=3), 2, 0)
        moments = _pairs(self.rows) + covariances.conj()
        gains = 2 * np.vecdot(self.rows, rhs).sum(axis=0) - np.einsum("rqki,rqki->k", moments, grams)
        self.noise = (np.maximum(self.totals - gains.real, 1e-12 * self.totals) / self.counts)[:, None]

        grams = ((moments / self.noise).reshape(rank**2, -1) @ self.weights).reshape(rank, rank, -1)
        grams += np.eye(rank)[..., None] * (1e-13 * np.abs(grams).max(axis=(0, 1)) + TINY)
        spectra = _solved(grams, (self.rows.conj() / self.noise).reshape(rank, -1) @ self.weighted)[0]
        self.spectra, self.ahead = spectra, spectra + MOMENTUM * (spectra - self.spectra)
        return abs((self.counts @ self.noise / before).item() - 1)

    def _prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The means and the precisions."""
        padded = np.concatenate([self.rows[..., :1], self.rows, self.rows[..., -1:]], axis=2)
        between = (padded[..., 2:] + padded[..., :-2]) / 2
        bends = (self.rows - between).swapaxes(0, 1)
        spread = bends @ adjoint(bends) / bends.shape[2] + self.doubt
        sizes = np.abs(spread).max(axis=(1, 2), keepdims=True)
        spread += 1e-9 * np.eye(len(self.rows)) * np.maximum(sizes, 1e-30 * sizes.max() or 1)
        return between, np.moveaxis(np.linalg.inv(spread), 0, 2)


def _solved(grams: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solutions and the inverses, for systems along the later axes."""
    rank = len(grams)
    inverses = solve_each_row(grams.reshape(1, rank, rank, -1), np.eye(rank)[None, ..., None])
    inverses = inverses.reshape(grams.shape)
    return np.einsum("rq...,q...->r...", inverses, rhs), inverses


def _pairs(factor: np.ndarray) -> np.ndarray:
    return factor.conj()[:, None] * factor
