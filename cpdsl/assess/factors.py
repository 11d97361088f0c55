"""A tensor's factors as they model the data as fitted, and the small matrices that describe them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cpdsl import ir
from cpdsl.kernels.bidiagonal import whitener
from cpdsl.kernels.shrinkage import squares
from cpdsl.noise import cell_sd
from cpdsl.result.slices import evaluated, scaled_factors

_RANK_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Geometry:
    """Of one factor. With a slice axis, there is an inverse for each slice, and the rest are means."""

    gram: np.ndarray
    inverse: np.ndarray  # the pseudo-inverse
    leverage: np.ndarray
    is_independent: bool


def fitted_factors(term: ir.Term, unknowns: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """With the preparation's scaling and the weights applied."""
    factors = scaled_factors(evaluated(term, unknowns), term.data.scaling)
    if term.weights is not None:
        factors[0] = factors[0] * term.weights.evaluate(unknowns)
    return factors


def is_uniform(noise: ir.Noise) -> bool:
    """Every cell costs the same multiple of its squared residual."""
    return noise.cell_sd is None and not (noise.mode_sd or noise.covariance or noise.outlier_scale)


def weighted_factors(term: ir.Term, noise: ir.Noise, factors: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The factors of the whitened model. An sd for each cell is taken as a product of one for each row."""
    if is_uniform(noise):
        return list(factors)
    # Where there is no signal the precision is huge and of no use, so it is the variance that is averaged.
    sd, power = cell_sd(term, noise, marginal=False), 1 if noise.follows_signal else -1
    cells = sd * sd if noise.follows_signal else np.nan_to_num(sd**-2.0, posinf=0)
    order, level, weighted = cells.ndim, cells.mean(), []
    for mode, factor in enumerate(factors):
        by_row = cells.mean(axis=tuple(other for other in range(order) if other != mode))
        factor = factor * ((by_row / (level if mode else 1)) ** (-power / 2))[:, None]
        if mode in noise.covariance:
            factor = whitener(noise.covariance[mode]) @ factor
        weighted.append(factor)
    return weighted


def geometry(factor: np.ndarray) -> Geometry:
    gram = factor.conj().mT @ factor
    norms = np.sqrt(gram.diagonal(0, -2, -1).real)[..., None, :]
    norms[norms == 0] = 1.0
    left, sizes, right = np.linalg.svd(factor / norms, full_matrices=False)
    kept = sizes > _RANK_TOLERANCE * sizes[..., :1]
    inverse = (left @ (right / norms / np.where(kept, sizes, np.inf)[..., None])).conj().mT
    leverage, ranks = (squares(left) @ kept[..., None])[..., 0], kept.sum(axis=-1)
    if factor.ndim == 3:
        gram = gram.sum(axis=0) / max(np.count_nonzero(ranks), 1)
        leverage = leverage.sum(axis=0) / (leverage > _RANK_TOLERANCE).sum(axis=0).clip(1)
    return Geometry(gram, inverse, leverage, bool(ranks.max() == factor.shape[-1]))


def without_each(grams: np.ndarray) -> np.ndarray:
    """For each mode, the elementwise product of the other modes' matrices."""
    modes = np.arange(len(grams))
    return grams[modes[:, None] - modes[1:]].prod(axis=1)


def column_cosines(gram: np.ndarray) -> np.ndarray:
    norms = np.sqrt(gram.diagonal(0, -2, -1).real)[..., None]
    norms[norms == 0] = 1.0
    return gram / norms.mT / norms
