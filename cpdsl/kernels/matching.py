"""How alike two sets of components are, and which goes with which. Factors are `[row, component]`."""

from collections.abc import Sequence
from functools import cache
from itertools import permutations

import numpy as np

from cpdsl.kernels.linalg import unit_columns

_MOST_TRIED = 8  # components, all of whose orders are tried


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


@cache
def _orders(count: int) -> np.ndarray:
    return np.array(list(permutations(range(count))), np.int8)


def assign(score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows (ascending) and columns of the one-to-one pairing with the greatest total score."""
    # SciPy takes longer to import than most fits take to run, and is seldom needed.
    favourites = score.argmax(axis=int(len(score) <= score.shape[1]))
    if len(set(favourites.tolist())) == len(favourites):
        places = np.arange(len(favourites))
        return (
            (places, favourites) if len(score) == len(places) else (np.sort(favourites), favourites.argsort())
        )
    if len(score) == score.shape[1] <= _MOST_TRIED:
        places, orders = np.arange(len(score)), _orders(len(score))
        return places, orders[np.nan_to_num(score)[places, orders].sum(axis=1).argmax()].astype(int)
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(np.nan_to_num(score), maximize=True)
