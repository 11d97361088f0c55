"""How alike two sets of components are, and which goes with which. Factors are `[row, component]`."""

from collections.abc import Sequence

import numpy as np

from cpdsl.kernels.linalg import unit_columns


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[p, q]` is the cosine between column p of `first` and column q of `second`; 0 for a zero column.

    Rows that are NaN on either side are left out.
    """
    shared = ~(np.isnan(first).any(axis=1) | np.isnan(second).any(axis=1))
    return unit_columns(first[shared].T).conj() @ unit_columns(second[shared].T).T


def congruence(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> np.ndarray:
    """Tucker's congruence of every pair of components, multiplied over the modes; blind to sign and phase."""
    return np.prod([np.abs(cosines(a, b)) for a, b in zip(first, second, strict=True)], axis=0).clip(max=1.0)


def match(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Pair components one to one: their places in `first` (ascending), in `second`, and their congruence."""
    alike = congruence(first, second)
    rows, columns = assign(alike)
    return rows, columns, alike[rows, columns]


def assign(score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows (ascending) and columns of the one-to-one pairing with the greatest total score.

    This is the Hungarian method. SciPy has it too, but takes longer to import than most fits take to run.
    """
    count, width = score.shape
    if count > width:
        columns, rows = assign(score.T)
        order = np.argsort(rows)
        return rows[order], columns[order]
    favourite = score.argmax(axis=1)
    if len(set(favourite.tolist())) == count:
        return np.arange(count), favourite

    cost = -np.nan_to_num(score)
    row_price, column_price = np.zeros(count), np.zeros(width + 1)
    owner = np.full(width + 1, -1)  # the last column is where each search starts
    for row in range(count):
        owner[width], column = row, width
        distance, came_from = np.full(width, np.inf), np.zeros(width, dtype=int)
        reached = np.zeros(width + 1, dtype=bool)
        while owner[column] >= 0:
            reached[column] = True
            unreached = ~reached[:width]
            reduced = cost[owner[column]] - row_price[owner[column]] - column_price[:width]
            nearer = unreached & (reduced < distance)
            distance[nearer], came_from[nearer] = reduced[nearer], column
            column = int(np.where(unreached, distance, np.inf).argmin())
            step = distance[column]
            row_price[owner[reached]] += step
            column_price[reached] -= step
            distance[unreached] -= step
        while column != width:
            owner[column] = owner[came_from[column]]
            column = came_from[column]
    taken = np.flatnonzero(owner[:width] >= 0)
    return np.arange(count), taken[np.argsort(owner[taken])]
