"""Which coordinates can be eliminated a few rows at a time.

One mode of each tensor is cut into chunks of rows. A coordinate is local to a chunk if it moves nothing in
any tensor but those rows. The others are shared, and only they meet in one dense matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from cpdsl.uncertainty.jacobian import Factor

SHARED, UNUSED = -1, -2
_CHUNK_ENTRIES = 320  # free ones; its dense algebra then costs about as much as the calls that set it up
_BLOCK_ENTRIES = 2_000_000  # of a chunk's rows with the other factors


@dataclass(frozen=True, eq=False)
class Partition:
    labels: np.ndarray  # for each coordinate: its chunk, SHARED or UNUSED
    splits: list[int]  # for each tensor: the mode that is cut
    chunks: list[np.ndarray]  # for each tensor: the chunk of each row of that mode


def partition(tensors: Sequence[Sequence[Factor]], slices: Sequence[int], narrow: csr_array) -> Partition:
    """`slices` counts the stacked ones in each tensor's first factor. No row of `narrow` spans two chunks."""
    labels, splits, chunks, first = np.full(narrow.shape[1], UNUSED), [], [], 0
    for factors, count in zip(tensors, slices, strict=True):
        options = [_cut(factors, mode, 1 if mode else count, labels, first) for mode in range(len(factors))]
        splits.append(int(np.argmin([np.count_nonzero(after == SHARED) for after, _ in options])))
        labels, rows = options[splits[-1]]
        chunks.append(rows)
        first = max(first, rows.max() + 1)
    labels[narrow[chunk_of_rows(narrow, labels)[1]].indices] = SHARED
    return Partition(labels, splits, chunks)


def chunk_of_rows(matrix: csr_array, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last chunk that each row touches, or SHARED; and whether it touches another."""
    rows, own = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), labels[matrix.indices]
    last = np.full(matrix.shape[0], SHARED)
    np.maximum.at(last, rows, own)
    return last, np.bincount(rows[(own >= 0) & (own != last[rows])], minlength=len(last)) > 0


def _cut(
    factors: Sequence[Factor], mode: int, slices: int, labels: np.ndarray, first: int
) -> tuple[np.ndarray, np.ndarray]:
    factor, (length, rank) = factors[mode], factors[mode].values.shape
    others = sum(each.values.size for each in factors if each is not factor and each.derivative.nnz)
    own = int(np.count_nonzero(np.bincount(factor.derivative.indices)))  # few for shifts, or a basis
    entries = _CHUNK_ENTRIES * max(factor.values.size // max(own, 1), 1)
    size = max(min(entries, _BLOCK_ENTRIES // (others + min(own, _CHUNK_ENTRIES) + 1)) // rank, 1)
    # A slice that is cut makes its scores shared, which costs more than a large chunk only if many are.
    if slices > 1 and (within := length // slices) <= max(size, 4 * slices):
        size = within * max(size // within, 1)
    taken = chunk_of_rows(factor.derivative, labels)[0].reshape(length, rank).max(axis=1)
    rows = np.where(taken >= 0, taken, first + (np.cumsum(taken < 0) - 1) // size)

    coordinates = factor.derivative.indices
    wanted = np.repeat(np.repeat(rows, rank), np.diff(factor.derivative.indptr))
    after = labels.copy()
    after[coordinates] = np.where(labels[coordinates] == UNUSED, wanted, labels[coordinates])
    after[coordinates[after[coordinates] != wanted]] = SHARED
    for other in (each for each in factors if each is not factor):
        after[other.derivative.indices] = SHARED
    return after, rows
