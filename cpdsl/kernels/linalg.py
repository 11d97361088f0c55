"""Small dense algebra on stacks of matrices, `[..., column, row]`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from cpdsl.kernels.bidiagonal import Whitener
from cpdsl.kernels.layout import squarest

TINY = 1e-290


def adjoint(stack: np.ndarray) -> np.ndarray:
    return stack.conj().mT


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The real inner product of each pair of matrices along the first axis."""
    return np.vecdot(a, b).real.sum(axis=-1)


def column_norms(stack: np.ndarray) -> np.ndarray:
    """Shaped to broadcast against the stack."""
    return np.sqrt(np.vecdot(stack, stack).real)[..., None]


def unit_columns(stack: np.ndarray) -> np.ndarray:
    return stack / np.maximum(column_norms(stack), TINY)


def orientation(stack: np.ndarray) -> np.ndarray:
    """What gives each column unit length and a positive sum."""
    total = stack.sum(axis=-1, keepdims=True)
    return np.where(total == 0, 1, np.sign(total).conj()) / np.maximum(column_norms(stack), 1e-50)


def khatri_rao(factors: Sequence[np.ndarray]) -> np.ndarray:
    """Each column's outer product over the factors, flattened with the last factor fastest."""
    return reduce(lambda a, b: (a[..., :, None] * b[..., None, :]).reshape(*a.shape[:-1], -1), factors)


def mttkrps(tensor: np.ndarray, factors: Sequence[np.ndarray], modes: Sequence[int]) -> Iterator[np.ndarray]:
    """The MTTKRP of each of these ascending modes, with the factors as they are when it is asked for.

    The modes on one side of the squarest unfolding share its product with the other side (a dimension tree).
    """
    shape, split = tensor.shape, squarest(tensor.shape)
    matrix = tensor.reshape(math.prod(shape[:split]), -1)
    for first, end, far in ((0, split, slice(split, None)), (split, len(shape), slice(split))):
        if near := [mode for mode in modes if first <= mode < end]:
            shared = khatri_rao(factors[far]) @ (matrix if first else matrix.T)
        for mode in near:
            sums, count = shared, len(shared)
            if before := factors[first:mode]:
                sums = khatri_rao(before)[:, None] @ sums.reshape(count, math.prod(shape[first:mode]), -1)
            if after := factors[mode + 1 : end]:
                sums = sums.reshape(count, shape[mode], -1) @ khatri_rao(after)[..., None]
            yield sums.reshape(count, -1)


def along_mode(matrix: Whitener, tensor: np.ndarray, mode: int) -> np.ndarray:
    """Multiply every fibre of one mode by the matrix."""
    before, after = tensor.shape[:mode], tensor.shape[mode + 1 :]
    if not after:
        return (tensor.reshape(-1, tensor.shape[-1]) @ matrix.T).reshape(*before, -1)
    folded = tensor.reshape(math.prod(before), tensor.shape[mode], -1)
    return (matrix @ folded).reshape(*before, -1, *after)


def along_modes(matrices: Mapping[int, Whitener], tensor: np.ndarray) -> np.ndarray:
    for mode, matrix in matrices.items():
        tensor = along_mode(matrix, tensor, mode)
    return tensor


def solve_each_row(grams: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve positive definite `grams[s, :, :, i] @ x[s, :, :, i] = right[s, :, :, i]` for every s and i.

    Eliminating across all rows at once is several times quicker than LAPACK on each tiny system.
    """
    size = grams.shape[1]
    work = np.concatenate(
        [grams, np.broadcast_to(right, (*grams.shape[:2], right.shape[2], grams.shape[3]))], 2
    )
    for k in range(size):
        pivot_row = work[:, k, k + 1 :] / work[:, k, k : k + 1]
        work[:, :, k + 1 :] -= work[:, :, k : k + 1] * pivot_row[:, None]
        work[:, k, k + 1 :] = pivot_row
    return work[:, :, size:]


def nearest_orthonormal(stack: np.ndarray) -> np.ndarray:
    """The polar factor of each matrix: its columns, made orthonormal with the least change."""
    squares, vectors = np.linalg.eigh(stack @ adjoint(stack))
    doubtful = squares[..., 0] <= 1e-9 * squares[..., -1]
    squares[doubtful] = 1
    polar = ((vectors / np.sqrt(squares)[..., None, :]) @ adjoint(vectors)) @ stack
    if doubtful.any():  # the Gram matrix squares the condition number
        left, _, right = np.linalg.svd(stack[doubtful], full_matrices=False)
        polar[doubtful] = left @ right
    return polar


def triangle_of(matrix: np.ndarray) -> np.ndarray:
    """R of its QR decomposition: a small matrix with the same cross-product."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def scaled_eigh(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values and directions that make each Gram matrix diagonal, found at a unit diagonal.

    Columns may be of very different size, as the powers of a wavelength are.
    """
    sizes = np.sqrt(gram.diagonal(0, -2, -1).real.clip(0))[..., None]
    sizes = np.where(sizes > 0, sizes, 1)
    squares, vectors = np.linalg.eigh(gram / sizes / sizes.mT)
    return squares, vectors / sizes


def common_axes(metrics: Sequence[np.ndarray], chosen: int) -> np.ndarray:
    """Directions in which the sum of the metrics, and the chosen one, are both diagonal."""
    balanced = [m / np.maximum(np.abs(m).max(axis=(-2, -1), keepdims=True), TINY) for m in metrics]
    squares, vectors = scaled_eigh(sum(balanced[1:], balanced[0]))
    seen = squares > 1e-13 * squares[..., -1:]
    turn = vectors * (seen / np.sqrt(np.where(seen, squares, 1)))[..., None, :]
    return turn @ np.linalg.eigh(adjoint(turn) @ balanced[chosen] @ turn)[1] if len(metrics) > 1 else turn


def is_smooth(factor: np.ndarray) -> bool:
    """Of `[row, column]`: neighbouring rows belong together, as wavelengths do and a list's do not."""
    steps, spread = np.diff(factor, axis=0), factor - np.nanmean(factor, axis=0)
    return bool(np.nansum(np.abs(steps) ** 2) <= np.nansum(np.abs(spread) ** 2))
