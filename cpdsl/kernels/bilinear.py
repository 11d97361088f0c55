"""Bilinear fits of slices that lie end to end in a matrix `[row, channel]`, as `rows.T @ spectra`.

Where cells have weights or are missing, least squares has many false minima, and makes a row with few cells
wild. So the spectra come from probabilistic PCA (Tipping and Bishop 1999), grown by one component at a time,
and what a row's cells leave open is taken from the rows beside it.
"""

import numpy as np

from cpdsl.kernels.linalg import TINY, adjoint, solve_each_row

SWEEPS = 6  # of subspace iteration, which find a span well enough to start from
FAINTEST = 0.03  # of the largest mean square of a row: the cells that were seen can all miss a band
SETTLED = 0.01  # a round's relative change in the noise
MOST_ROUNDS = 60  # for each component
NEIGHBOUR_ROUNDS = 8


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
    fit = _ProbabilisticPca(weighted, np.ascontiguousarray(np.broadcast_to(weights, weighted.shape), float))
    for _ in range(rank):
        fit.grow()
        for _ in range(MOST_ROUNDS):
            if fit.improve() < SETTLED:
                break
    rhs, grams = (each.reshape(*each.shape[:-1], slices, -1) for each in fit.equations(fit.spectra))
    rows = _between_neighbours(fit.rows.reshape(rhs.shape), rhs / fit.noise, grams / fit.noise)
    directions, triangle = np.linalg.qr(fit.spectra.T)
    return triangle @ rows.reshape(rank, -1), directions.T


class _ProbabilisticPca:
    """Most rows of a chromatogram are faint, so a row's prior variance is its own mean square."""

    def __init__(self, weighted: np.ndarray, weights: np.ndarray) -> None:
        self.weighted, self.weights = weighted, weights
        squares = (np.abs(weighted) ** 2 / np.where(weights > 0, weights, 1)).sum(axis=1)
        self.total, self.count = squares.sum() or 1.0, max(np.count_nonzero(weights), 1)
        sizes = squares / (weights.sum(axis=1) + TINY)
        self.priors, self.noise = sizes + FAINTEST * (sizes.max() or 1), self.total / self.count
        self.rows, self.spectra = (np.zeros((0, size), weighted.dtype) for size in weighted.shape)
        self.ahead, self.overlaps = self.spectra, weights.T @ weights + TINY

    def grow(self) -> None:
        """By the first axis of the residuals' covariance, taken where both of two channels were seen."""
        left = (self.weighted - self.weights * (self.rows.T @ self.spectra)) / np.sqrt(self.priors)[:, None]
        variances, axes = np.linalg.eigh(left.T @ left.conj() / self.overlaps)
        self.spectra = self.ahead = np.vstack([self.spectra, axes[:, -1] * np.abs(variances[-1]) ** 0.5])

    def equations(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The normal equations of each row."""
        return spectra.conj() @ self.weighted.T, _pairs(spectra) @ self.weights.T

    def improve(self) -> float:
        """One round of expectation maximisation, with momentum. Gives the relative change in the noise."""
        (rhs, grams), identity = self.equations(self.ahead), np.eye(len(self.ahead))[..., None]
        rows, inverses = _solved(grams + identity * (self.noise / self.priors), rhs)
        moments = _pairs(rows) + self.noise * inverses.conj()
        rhs, grams = rows.conj() @ self.weighted, moments @ self.weights
        spectra = _solved(grams + identity * (1e-13 * np.abs(grams).max(axis=(0, 1)) + TINY), rhs)[0]
        before, cost = self.noise, self.total - np.vdot(rhs, spectra).real
        self.noise = max(cost, 1e-12 * self.total) / self.count
        # The rows' covariance moves into the spectra, which saves many rounds (Liu, Rubin and Wu 1998).
        variances, axes = np.linalg.eigh(moments @ (1 / self.priors) / rows.shape[1])
        roots = np.sqrt(np.maximum(variances, 1e-14))
        spectra, self.rows = (axes * roots) @ adjoint(axes) @ spectra, (axes / roots).conj() @ axes.T @ rows
        self.spectra, self.ahead = spectra, spectra + (spectra - self.spectra) / 2
        return abs(self.noise / before - 1)


def _between_neighbours(rows: np.ndarray, rhs: np.ndarray, grams: np.ndarray) -> np.ndarray:
    """`[component, slice, row]`. A row's prior is the mean of its two neighbours.

    The covariance about that mean is estimated in each slice, so profiles that are not smooth are left alone.
    """
    identity, doubt = np.eye(len(rows)), 0.0
    for _ in range(NEIGHBOUR_ROUNDS):
        padded = np.pad(rows, ((0, 0), (0, 0), (1, 1)), "edge")
        between = (padded[..., 2:] + padded[..., :-2]) / 2
        bends = (rows - between).swapaxes(0, 1)
        spread = bends @ adjoint(bends) / rows.shape[2] + doubt
        sizes = np.abs(spread).max(axis=(1, 2), keepdims=True)
        spread += 1e-9 * identity * np.maximum(sizes, 1e-30 * sizes.max() or 1)
        precision = np.moveaxis(np.linalg.inv(spread), 0, 2)[..., None]
        rows, inverses = _solved(grams + precision, rhs + (precision * between).sum(axis=1))
        doubt = np.moveaxis(inverses.mean(axis=3), 2, 0)
    return rows


def _solved(grams: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solutions and the inverses, for systems along the later axes."""
    rank = len(grams)
    inverses = solve_each_row(grams.reshape(1, rank, rank, -1), np.eye(rank)[None, ..., None])
    inverses = inverses.reshape(grams.shape)
    return np.einsum("rq...,q...->r...", inverses, rhs), inverses


def _pairs(factor: np.ndarray) -> np.ndarray:
    return factor.conj()[:, None] * factor
