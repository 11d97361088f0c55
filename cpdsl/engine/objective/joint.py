"""The Gauss-Newton matrix JᵀWJ of all variables at once, and the damped step that it gives.

Between entries of one factor it is that mode's G. Between two modes it is

    H[(r, i), (q, j)] = F_m[q, i] F_n[r, j] Σ w Π F[r] F[q],

with the sum and the product over the other modes (Paatero 1997; Tomasi and Bro 2005). One variable is
eliminated row by row, so the longest mode costs only in proportion to its length.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from cpdsl.engine.objective.quadratic import by_row
from cpdsl.engine.objective.terms import DataTerm, Proximity, Summand
from cpdsl.engine.objective.views import State, evaluate
from cpdsl.kernels.linalg import khatri_rao
from cpdsl.plan import View

Pull = Callable[
    [View, np.ndarray, bool], np.ndarray
]  # from `[start, any, column, row]` to `[start, any, number]`


class Pair(NamedTuple):
    """The block between two views, as `[start, column, row, column, row]`."""

    first: View
    second: View
    block: np.ndarray
    by_parameter: bool = False  # the second view has curves, whose parameters stand in place of its rows


def pairs_of(term: Summand, state: State, last: str, jacobians: Mapping[str, np.ndarray]) -> Iterator[Pair]:
    """Each once. Every view has one variable at most. The `last`, and curves, are not paired with
    themselves.
    """

    def is_wanted(one: View, other: View) -> bool:
        return one.variables != other.variables or one.variables[0] not in (last, *jacobians)

    if isinstance(term, Proximity):
        own = np.eye(term.views[0].shape[0])[..., None] * term.weight[:, None]
        for one, other in combinations_with_replacement(term.views, 2):
            if one.variables and other.variables and is_wanted(one, other):
                yield Pair(one, other, _along_rows(own if one is other else -own, one.shape[1]))
        return
    assert isinstance(term, DataTerm)
    factors, places, end = term.factors(state), [], 0
    for part in term.parts:
        columns = slice(end, end := end + part.tensor.rank)
        places += [(slot.view, slot.mode, columns) for slot in part.tensor.slots if slot.view.variables]
    places.sort(key=lambda place: place[0].variables[0] in jacobians)
    own_weights, stack, sums = term.current.cells.weights, (len(factors[0]), end, end), {}
    weights = np.ones([1] * len(factors)) if own_weights is None else np.asarray(own_weights)
    for (one, m, rs), (other, n, qs) in combinations_with_replacement(places, 2):
        if not is_wanted(one, other):
            continue
        if (m, n) not in sums:
            found = term.current.gram(factors, m) if m == n else gram_between(weights, factors, m, n)
            sums[m, n] = np.broadcast_to(term.weight * found, stack + found.shape[-1 - (m != n) :])
        own = sums[m, n][:, rs, qs]
        if m == n:
            yield Pair(one, other, _along_rows(own, one.shape[1]))
        elif (name := other.variables[0]) in jacobians:
            slopes = evaluate(other, {name: jacobians[name].swapaxes(1, 2)}).transpose(0, 2, 3, 1)
            slopes = factors[n][:, rs, None, :, None] * slopes[:, None]
            block = own @ (slopes if own.shape[-1] > 1 else slopes.sum(axis=3, keepdims=True))
            yield Pair(one, other, (block * factors[m][:, None, qs, :, None]).swapaxes(2, 3), True)
        else:
            block = own.swapaxes(2, 3) * factors[m][:, qs].mT[:, None, :, :, None]
            yield Pair(one, other, block * factors[n][:, rs, None, None])


def _along_rows(gram: np.ndarray, rows: int) -> np.ndarray:
    block = np.zeros((*gram.shape[:2], rows, gram.shape[2], rows))
    np.einsum("sriqi->srqi", block)[...] = by_row(gram, rows)
    return block


def gram_between(weights: np.ndarray, factors: Sequence[np.ndarray], left: int, right: int) -> np.ndarray:
    """Γ[q, s, i, j]: the weights, summed over the other modes against the products of their columns."""
    (starts, rank, _), shape = factors[0].shape, weights.shape
    others = [mode for mode in range(len(shape)) if mode not in (left, right)]
    gram = weights.transpose(*others, left, right).reshape(-1, shape[left] * shape[right])
    if uneven := [factors[n][:, :, None] * factors[n][:, None] for n in others if shape[n] > 1]:
        gram = (khatri_rao(uneven).reshape(-1, len(gram)) @ gram).reshape(starts, rank, rank, -1)
    for factor in (factors[n] for n in others if shape[n] == 1):
        gram = gram * (factor @ factor.mT)[..., None]
    return gram.reshape(*gram.shape[:-1], shape[left], shape[right])


class JointSystem:
    """`grams`, `[start, row, column, column]`, belong to the variable that is eliminated, which comes
    last.
    """

    def __init__(self, sizes: Mapping[str, int], grams: np.ndarray, pull: Pull) -> None:
        ends = np.cumsum(list(sizes.values())).tolist()
        self.places = {
            name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)
        }
        self.grams, self.pull, self.kept = grams, pull, ends[-2]
        self.matrix = np.zeros((len(grams), self.kept, ends[-1]))

    def add(self, pair: Pair) -> None:
        first, second, block, by_parameter = pair
        block = self.pull(second, block.reshape(len(block), -1, *block.shape[3:]), by_parameter)
        block = self.pull(first, block.mT.reshape(len(block), -1, *first.shape), False)
        one, other = self.places[first.variables[0]], self.places[second.variables[0]]
        if other.start < self.kept:
            self.matrix[:, other, one] += block
        if one.start < self.kept and first is not second:
            self.matrix[:, one, other] += block.mT

    def step(self, gradient: np.ndarray, is_free: np.ndarray, damping: np.ndarray) -> np.ndarray:
        """δ in (H + λ diag H) δ = g, for the numbers that are free. All are `[start, number]`."""
        kept, (starts, rows, columns, _) = self.kept, self.grams.shape
        last = self.grams.diagonal(0, 2, 3).mT.reshape(starts, -1)
        diagonal = np.hstack([self.matrix.diagonal(0, 1, 2), last])
        scale = is_free / np.sqrt(np.where(diagonal > 1e-280, diagonal, np.inf))
        matrix, gradient = self.matrix * scale[:, :kept, None] * scale[:, None], gradient * scale
        by_rows = scale[:, kept:].reshape(starts, columns, rows).mT
        grams = self.grams * by_rows[..., None] * by_rows[..., None, :]
        np.einsum("sirr->sir", grams)[...] = 1 + damping[:, None, None]
        np.einsum("sii->si", matrix[..., :kept])[...] = 1 + damping[:, None]

        roots = np.linalg.inv(np.linalg.cholesky(grams))
        right = np.concatenate([matrix[..., kept:], gradient[:, None, kept:]], axis=1)
        right = np.ascontiguousarray(right.reshape(starts, -1, columns, rows).transpose(0, 3, 2, 1))
        whitened = (roots @ right).reshape(starts, -1, kept + 1)
        taken = whitened.mT @ whitened
        left = gradient[:, :kept, None] - taken[:, :kept, kept:]
        first = np.linalg.solve(matrix[..., :kept] - taken[:, :kept, :kept], left)
        rest = (whitened[..., kept:] - whitened[..., :kept] @ first).reshape(starts, rows, columns, 1)
        return scale * np.hstack([first[..., 0], (roots.mT @ rest)[..., 0].mT.reshape(starts, -1)])
