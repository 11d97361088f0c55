"""The one pass over a tensor: residuals by row, component sizes and the core."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cpdsl.dataset import Slabs, read_slab, slab_ranges
from cpdsl.kernels.linalg import along_mode, khatri_rao
from cpdsl.result import multiply_out
from cpdsl.result.tensor import first_mode_rows
from cpdsl.runtime import Tasks

_BLOCK_BYTES = 4 * 2**20  # so that the several products over a block find it in the cache
_CANCELLATION = 1e-6  # below this share of the squares involved, the short formula has under ten good digits


@dataclass(frozen=True, eq=False)
class Job:
    values: np.ndarray | Slabs
    factors: Sequence[np.ndarray]
    inverses: Sequence[np.ndarray] | None  # the factors' pseudo-inverses, if the core is wanted
    varying: tuple[int, int] | None
    is_complete: bool


@dataclass(frozen=True, eq=False)
class Sums:
    residual: list[np.ndarray]  # for each mode, each row's squared residuals
    components: np.ndarray  # each component's sum of squares over the observed cells
    core_error: np.ndarray | float  # the least-squares core minus the ideal one; missing cells are modelled
    seen: np.ndarray | None = None  # PARAFAC2, `[slice, row]`: whether any cell is observed


def sum_residuals(job: Job, tasks: Tasks) -> Sums:
    if isinstance(job.values, np.ndarray):
        return _slab_sums(job, slice(0, len(job.values)))
    return _join(list(tasks.map(partial(_slab_sums, job), slab_ranges(job.values))), job.varying)


def _slab_sums(job: Job, rows: slice) -> Sums:
    slab = read_slab(job.values, rows)
    inverse_grams = [each @ each.conj().mT for each in job.inverses or ()]
    pieces = []
    for part in slab_ranges(slab, _BLOCK_BYTES):
        within = slice(rows.start + part.start, rows.start + part.stop)
        factors = first_mode_rows(job.factors, within, job.varying)
        inverses = job.inverses and first_mode_rows([each.mT for each in job.inverses], within, job.varying)
        block = slab[part]
        if job.varying:
            pieces.append(_of_slices(block, factors, inverses, job.varying))
        else:
            short = _from_contractions(block, factors, inverses, inverse_grams) if job.is_complete else None
            pieces.append(short or _from_residuals(block, factors, inverses))
    return _join(pieces, job.varying)


def _join(pieces: list[Sums], varying: tuple[int, int] | None) -> Sums:
    if len(pieces) == 1:
        return pieces[0]
    first, *others = zip(*(piece.residual for piece in pieces), strict=True)
    seen = None
    if varying:
        parts = [np.asarray(piece.seen) for piece in pieces]
        seen = np.concatenate(parts, axis=1 - varying.index(0)) if 0 in varying else np.any(parts, axis=0)
    return Sums(
        [np.concatenate(first), *(np.sum(mode, axis=0) for mode in others)],
        np.sum([piece.components for piece in pieces], axis=0),
        sum(piece.core_error for piece in pieces),
        seen,
    )


def _fold(block: np.ndarray, factors: Sequence[np.ndarray]) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The block as a matrix that is as square as can be, which `left.T @ right` models."""
    shape, columns = block.shape, [np.ascontiguousarray(factor.T) for factor in factors]
    split = min(range(1, len(shape)), key=lambda at: math.prod(shape[:at]) + math.prod(shape[at:]))
    left, right = khatri_rao(columns[:split]), khatri_rao(columns[split:])
    return split, block.reshape(left.shape[1], -1), left, right


def _squares(values: np.ndarray) -> np.ndarray:
    return values.real**2 + values.imag**2 if np.iscomplexobj(values) else values * values


def _margins(left: np.ndarray, right: np.ndarray, shape: tuple[int, ...], split: int) -> list[np.ndarray]:
    """From sums for each row and column of the folded matrix, the sums for each row of each mode."""
    return [
        sums.reshape(math.prod(sizes[:mode]), size, -1).sum(axis=(0, 2))
        for sums, sizes in ((left, shape[:split]), (right, shape[split:]))
        for mode, size in enumerate(sizes)
    ]


def _row_and_column_squares(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pairs = np.ascontiguousarray(matrix).view(np.float64)  # a complex number is two columns
    by_column = np.einsum("ij,ij->j", pairs, pairs).reshape(matrix.shape[1], -1).sum(axis=1)
    return np.einsum("ij,ij->i", pairs, pairs), by_column


def _from_contractions(
    block: np.ndarray,
    factors: list[np.ndarray],
    inverses: Sequence[np.ndarray] | None,
    inverse_grams: Sequence[np.ndarray],
) -> Sums | None:
    """Without forming the model: |x|² − 2 Re x·m + |m|². None where that cancels."""
    split, matrix, left, right = _fold(block, factors)
    left_gram, right_gram = left.conj() @ left.T, right.conj() @ right.T
    by_row, by_column = _row_and_column_squares(matrix)
    components = (left_gram * right_gram).diagonal().real
    involved = by_row.sum() + components.sum()
    with_right = right.conj() @ matrix.T
    by_row += _added_squares(left, right_gram, with_right)
    if by_row.sum() <= _CANCELLATION * involved:
        return None
    with_left = left.conj() @ matrix
    by_column += _added_squares(right, left_gram, with_left)
    error: np.ndarray | float = 0.0
    if inverses:
        ideal = [inverse.T @ factor for inverse, factor in zip(inverses, factors, strict=True)]
        # A contraction with a single mode is also the core's first and largest product.
        if split == 1:
            core = _core(with_left.reshape(-1, *block.shape[1:]), [inverse_grams[0].T, *inverses[1:]])
        elif split == block.ndim - 1:
            core = _core(with_right.reshape(-1, *block.shape[:-1]), [inverse_grams[-1].T, *inverses[:-1]])
            core = np.moveaxis(core, 0, -1)
        else:
            core = _core(block, inverses)
        error = core - multiply_out(ideal)
    return Sums(_margins(by_row.clip(0), by_column.clip(0), block.shape, split), components, error)


def _added_squares(side: np.ndarray, other_gram: np.ndarray, contraction: np.ndarray) -> np.ndarray:
    """|m|² − 2 Re x·m for each row of one side of the folded matrix."""
    change = other_gram @ side - contraction
    change -= contraction
    return np.einsum("ri,ri->i", side.conj(), change).real


def _from_residuals(
    block: np.ndarray, factors: list[np.ndarray], inverses: Sequence[np.ndarray] | None
) -> Sums:
    split, matrix, left, right = _fold(block, factors)
    residual, holes = _residual(matrix, left.T @ right)
    components = np.vecdot(_squares(left), _squares(right) @ ~holes.T)
    error = _core(residual.reshape(block.shape), inverses) if inverses else 0.0
    return Sums(_margins(*_row_and_column_squares(residual), block.shape, split), components, error)


def _residual(data: np.ndarray, model: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    residual = model.astype(np.result_type(data, model), copy=False)
    np.subtract(data, residual, out=residual)
    holes = np.isnan(data)
    np.copyto(residual, 0, where=holes)
    return residual, holes


def _core(block: np.ndarray, inverses: Sequence[np.ndarray]) -> np.ndarray:
    """Each mode times its `[row, component]` matrix, the longest first so that the block shrinks at once."""
    for mode in np.argsort([-size for size in block.shape], kind="stable"):
        block = along_mode(inverses[mode].T, block, mode)
    return block


def _of_slices(
    block: np.ndarray,
    factors: list[np.ndarray],
    inverses: Sequence[np.ndarray] | None,
    varying: tuple[int, int],
) -> Sums:
    mode, across = varying
    order = (across, mode, 3 - mode - across)
    scores, profiles, loadings = (factors[at] for at in order)
    scaled = profiles * scores[:, None]
    residual, holes = _residual(block.transpose(order), scaled @ loadings.T)
    by_pair, by_channel = _row_and_column_squares(residual.reshape(-1, len(loadings)))
    margins = dict(zip(order, _margins(by_pair, by_channel, residual.shape, 2), strict=True))
    components = (_squares(scaled) * (~holes @ _squares(loadings))).sum(axis=(0, 1))
    error: np.ndarray | float = 0.0
    if inverses:
        error = np.tensordot(inverses[across].T, inverses[mode].mT @ (residual @ inverses[order[2]]), 1)
    return Sums([margins[at] for at in range(3)], components, error, np.logical_not(holes.all(axis=2)))
