"""A damped Gauss-Newton step for PARAFAC2, with the projections eliminated (variable projection).

Within the span of the spectra c = T Q, slice k is modelled by M = Fᵀ diag(a_k) T, up to a rotation. So only
S = MᵀM matters, and in its eigenvectors, with eigenvalues s, a change costs Σ δS_ij² / (2 (s_i + s_j)): the
Bures metric. With δc = E c and δF = Ψ F,

    δS = tᵀ W n + nᵀ Wᵀ t,   W = diag(δa_k) + (diag(a_k) E)ᵀ + diag(a_k) Ψ,

where t is T and n is F M in those eigenvectors. Each slice's δa is eliminated, which leaves 2 R² unknowns.
Factors are `[start, column, row]`.
"""

from functools import cache

import numpy as np

from cpdsl.kernels.linalg import TINY, khatri_rao


def parafac2_step(
    factors: list[np.ndarray],
    projected: np.ndarray,
    basis: np.ndarray | None,
    damping: np.ndarray,
    held_scores: np.ndarray | None = None,
    held_spectra: np.ndarray | None = None,
) -> list[np.ndarray]:
    """The scores a, the square F and the spectra c after the step. Entries that are held lie at a bound.

    `projected` is `[start, slice, row of the square, channel]`, with its channels in any `basis`. `damping`
    is relative to the curvature that alternating least squares sees.
    """
    scores, square, spectra = factors
    starts, rank, _ = scores.shape
    size, damping = rank * rank, damping[:, None, None]
    a, f, c = (np.vecdot(each, each) + 1e-100 for each in factors)
    by_entry, residual = _linearised(factors, projected, basis)

    # The columns are those of Ψ, those of Eᵀ, and the residual.
    jacobian = np.concatenate([by_entry, by_entry, residual], axis=-1)
    jacobian[..., :-1] *= scores.mT[:, :, None, _scores_of_columns(rank)]
    own = by_entry[..., :: rank + 1]
    own = own.copy() if held_scores is None else own * ~held_scores.mT[:, :, None]
    cross = own.mT @ jacobian
    solved = np.linalg.inv(own.mT @ own + (damping * (f * c)[:, None] * np.eye(rank))[:, None]) @ cross
    jacobian, cross, flat = (each.reshape(starts, -1, 2 * size + 1) for each in (jacobian, cross, solved))
    system = jacobian.mT @ jacobian - cross.mT @ flat
    hessian, slope = system[:, :-1, :-1], system[:, :-1, -1:]
    if held_spectra is not None:
        pull, stiffness = _of_bounds(factors, projected, basis, held_spectra)
        slope[:, size:] -= pull.reshape(starts, size, 1)
        hessian[:, size:, size:] += stiffness.reshape(starts, size, size)
    scales = np.concatenate([(a * c)[..., None] * f[:, None], c[..., None] * (a * f)[:, None]], axis=1)
    scales = (scales.reshape(starts, -1, 1) + TINY) ** -0.5
    step = scales * np.linalg.solve(scales * hessian * scales.mT + damping * np.eye(2 * size), scales * slope)

    moved = solved[..., -1] - (solved[..., :-1] @ step[:, None])[..., 0]
    mixing = step.reshape(starts, 2, rank, rank)
    moved = scores + moved.mT
    # A score that jumped over zero would take its profile along, to a minimum with a negative amount.
    return [
        np.where(moved * scores > 0, moved, scores / 10),
        square + mixing[:, 0] @ square,
        spectra + mixing[:, 1].mT @ spectra,
    ]


def _linearised(
    factors: list[np.ndarray], projected: np.ndarray, basis: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The derivatives by the entries of W, and the residual, as `[start, slice, pair i ≤ j, ...]`."""
    scores, square, spectra = factors
    first, second, twice = _pairs(scores.shape[1])
    directions, triangle = np.linalg.qr(spectra.mT)
    directions = directions if basis is None else basis @ directions
    model = (triangle[:, None] * scores.mT[:, :, None]) @ square[:, None]  # Mᵀ
    squares, axes = np.linalg.eigh(model @ model.mT)
    squares = np.maximum(squares, 1e-14 * squares[..., -1:] + TINY)
    weights = (twice * (squares[..., first] + squares[..., second]))[..., None] ** -0.5
    turned = axes.mT @ model
    seen = (projected.reshape(len(scores), -1, projected.shape[-1]) @ directions).reshape(model.shape)
    miss = turned @ (seen @ axes - turned.mT)
    t, n = axes.mT @ triangle[:, None], turned @ square.mT[:, None]
    by_entry = (t[:, :, np.stack([first, second], 1)] * weights[..., None]).mT @ n[
        :, :, np.stack([second, first], 1)
    ]
    residual = (miss + miss.mT)[..., first, second, None] * weights
    return by_entry.reshape(*weights.shape[:3], -1), residual


def _of_bounds(
    factors: list[np.ndarray], projected: np.ndarray, basis: np.ndarray | None, is_held: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For Eᵀ: the slope that the bounds' multipliers take up, and the cost of moving held entries back."""
    scores, square, spectra = factors
    gram = (scores @ scores.mT) * (square @ square.mT)
    rhs = khatri_rao([scores, square]) @ projected.reshape(len(scores), -1, projected.shape[-1])
    multipliers = ((rhs if basis is None else rhs @ basis) - gram @ spectra) * is_held
    held = is_held[:, :, None] * spectra[:, None]
    return spectra @ multipliers.mT, np.einsum("nrsq,nrp->nsrqp", held @ held.mT, gram * np.eye(len(gram[0])))


@cache
def _pairs(rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    first, second = np.triu_indices(rank)
    return first, second, np.where(first == second, 2.0, 1.0)


@cache
def _scores_of_columns(rank: int) -> np.ndarray:
    return np.indices((rank, rank)).ravel()
