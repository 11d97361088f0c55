"""How the noise really scatters, from the residuals, whatever the fit assumed.

In the fit's own units a cell's variance is taken as a quadratic in the fitted signal, times a factor for its
row in each mode. Those factors are shrunk towards 1 as far as chance explains them (empirical Bayes). Along
each mode, neighbours are correlated as their residuals are. A model that states its noise rightly gets 1.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array

from cpdsl import ir
from cpdsl.kernels.layout import along
from cpdsl.noise import cell_sd, robust_weights, unscaled, whitened

_SAMPLED_CELLS = 50_000
_MOST_LAGS = 40


@dataclass(frozen=True, eq=False)
class Scatter:
    variance: np.ndarray  # of each cell, over that which its weight assumes
    correlations: dict[int, np.ndarray]  # by mode, from lag 1; only where there are any
    level: float  # the mean variance; endless where the model leaves no residuals to measure

    def at_least(self, variance: float) -> "Scatter":
        level = variance if self.level == np.inf else max(self.level, variance)
        share = min(self.level / variance, 1)  # what the residuals do not show is taken for independent
        correlations = {mode: share * each for mode, each in self.correlations.items() if share > 0.05}
        return Scatter(np.maximum(self.variance, variance), correlations, level)


@dataclass(frozen=True, eq=False)
class Residuals:
    signal: np.ndarray  # the model's size in the data's own units
    raw_weights: np.ndarray  # one over the assumed variance in those units; it broadcasts
    weights: np.ndarray  # as the fit had them at the end; this and the next two are 0 in missing cells
    pulls: np.ndarray  # whitened residuals times `trust`
    trust: np.ndarray  # the IRLS weights of a robust loss, or else 1
    curvature: float  # the loss' mean second derivative, over the mean of `trust` (Huber 1981)


def residuals_of(term: ir.Term, noise: ir.Noise, model: np.ndarray) -> Residuals:
    residual, sd = term.data.whole() - model, cell_sd(term, noise, marginal=False)
    is_seen = ~np.isnan(residual)
    z = np.where(is_seen, whitened(term, noise, residual) if noise.covariance else residual / sd, 0)
    trust, curvature = is_seen, 1.0
    if noise.outlier_scale:
        trust = robust_weights(noise, z) * is_seen
        steeper = (1 + 1e-6) * robust_weights(noise, (1 + 1e-6) * z) * is_seen
        curvature = float((steeper - trust).sum() / 1e-6 / trust.sum())
    signal, raw_weights = (
        np.abs(unscaled(term.data, model)),
        np.nan_to_num(unscaled(term.data, sd) ** -2.0, posinf=0),
    )
    return Residuals(signal, raw_weights, np.where(is_seen, trust / sd**2, 0), z * trust, trust, curvature)


def scatter_of(residuals: Residuals, kept: np.ndarray, whitened_modes: set[int]) -> Scatter:
    """`kept`, which is written to, is the share of a cell's noise in its residual: one less its leverage."""
    squares, exposure = residuals.pulls**2, np.multiply(kept, residuals.trust, out=kept)
    if exposure.sum() < 1:
        return Scatter(np.ones(kept.shape), {}, np.inf)
    level = float(squares.sum() / exposure.sum())
    if not level:
        return Scatter(np.zeros(kept.shape), {}, 0.0)
    stride = 1 + squares.size // _SAMPLED_CELLS
    sample = np.flatnonzero(exposure > 0.05 * exposure.max())
    sample = sample if stride == 1 else np.random.default_rng(0).choice(sample, _SAMPLED_CELLS)
    raw, signal = np.broadcast_to(residuals.raw_weights, kept.shape), residuals.signal
    rows = np.ones(kept.shape)
    for _ in range(2):
        variance = rows * _by_signal(squares / rows, exposure, raw, signal, sample)
        for mode in range(kept.ndim):
            factor = _by_row(squares / variance, exposure, mode)
            rows *= factor
            variance *= factor
    del rows, squares
    standard = residuals.pulls * np.sqrt(residuals.trust / variance)
    modes = set(range(kept.ndim)) - whitened_modes
    correlations = {mode: found for mode in modes if len(found := _autocorrelations(standard, mode))}
    # A fit takes up more of correlated noise than its leverage says, and that part is alike in neighbours.
    leverage = 1 - exposure.sum() / residuals.trust.sum()
    taken = min(
        leverage * math.prod(1 + 2 * each.sum() for each in correlations.values()), max(leverage, 0.3)
    )
    correlations = {mode: each + taken * (1 - each) for mode, each in correlations.items()}
    return Scatter(variance * (1 - leverage) / (1 - taken), correlations, level)


def _by_signal(
    squares: np.ndarray, exposure: np.ndarray, raw: np.ndarray, signal: np.ndarray, sample: np.ndarray
) -> np.ndarray:
    """A gamma regression with coefficients of one sign. `raw` is a cell's weight in the data's own units."""
    from scipy.optimize import nnls

    weight, size, shown = (each.flat[sample] for each in (raw, signal, exposure))
    level, fitted = squares.sum() / exposure.sum(), np.ones(len(sample))
    seen = squares.ravel()[sample] / shown / level
    design = np.array([fitted, weight, weight * size, weight * size**2, seen])
    design /= (units := np.append(design[:-1].mean(axis=1).clip(1e-300), 1))[:, None]
    for _ in range(6):
        gram = (design * (shown / fitted**2)) @ design.T
        lengths = np.sqrt(gram.diagonal()).clip(1e-150)
        root = np.linalg.cholesky(gram / np.outer(lengths, lengths) + 1e-12 * np.eye(len(gram))).T * lengths
        terms = nnls(root[:, :-1], root[:, -1])[0]
        fitted = (terms @ design[:-1]).clip(1e-6)
    terms /= units[:-1]
    return level * (terms[0] + raw * (terms[1] + signal * (terms[2] + signal * terms[3]))).clip(1e-6)


def _by_row(squares: np.ndarray, exposure: np.ndarray, mode: int) -> np.ndarray:
    others = tuple(n for n in range(squares.ndim) if n != mode)
    counts = exposure.sum(axis=others)
    ratios, mean = squares.sum(axis=others) / counts.clip(1e-9), squares.sum() / counts.sum()
    is_measured = counts > 1
    if not is_measured.any():
        return along(np.full(len(counts), mean), squares.ndim, mode)
    departures = squares - exposure * along(ratios, squares.ndim, mode)
    chance = max(np.vdot(departures, departures) / np.vdot(exposure, exposure), 2 * mean**2) / counts.clip(
        1e-9
    )
    real = max(np.mean(((ratios - mean) ** 2 - chance)[is_measured]), 0)
    return along((mean + (ratios - mean) * real / (real + chance)).clip(1e-6 * mean), squares.ndim, mode)


def _autocorrelations(standard: np.ndarray, mode: int) -> np.ndarray:
    """Up to the first that chance could give. Missing cells count as zeros, as they weaken the effect."""
    fibres = np.moveaxis(standard, mode, -1).reshape(-1, standard.shape[mode])
    if len(fibres) > 1 and fibres.size > 4 * _SAMPLED_CELLS:
        fibres = fibres[
            np.random.default_rng(0).choice(len(fibres), 1 + 4 * _SAMPLED_CELLS // fibres.shape[1])
        ]
    length, total = fibres.shape[1], np.vdot(fibres, fibres) or 1.0
    found: list[float] = []
    for lag in range(1, min(length, _MOST_LAGS + 1)):
        correlation = np.vecdot(fibres[:, lag:], fibres[:, :-lag]).sum() / total * length / (length - lag)
        if correlation < (0 if found else 4) / math.sqrt(np.count_nonzero(fibres) or 1) + 0.02:
            break
        found.append(min(correlation, 1.0))
    return np.array(found)


def colouring(correlations: np.ndarray, length: int) -> csr_array:
    """A banded L with L Lᵀ near the matrix of these correlations, but for the length of its rows."""
    circle = np.zeros(8 * len(correlations) + 8)
    circle[: len(correlations) + 1] = 0.5, *correlations
    taps = np.fft.irfft(np.sqrt((2 * np.fft.rfft(circle).real).clip(0)))
    offsets = np.arange(-min(len(correlations) + 1, length - 1), min(len(correlations) + 1, length - 1) + 1)
    return diags_array(taps[offsets].tolist(), offsets=offsets, shape=(length, length), format="csr")
