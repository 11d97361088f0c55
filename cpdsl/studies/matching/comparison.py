"""Two results side by side: which component is which, and how alike they are."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cpdsl.data.readers.context import Context, LoadRequest
from cpdsl.data.readers.files import DataFile
from cpdsl.data.readers.libraries import read_openfluor
from cpdsl.dataset import Axis, Dataset
from cpdsl.errors import mistake
from cpdsl.kernels.matching import assign
from cpdsl.result import FittedTensor, Result, SlicedMatrix, Table, printable
from cpdsl.result.table import as_text
from cpdsl.store import open_result
from cpdsl.studies.matching.spectra import congruences, cosines_from, pair_sums
from cpdsl.wording import listed

ResultOrPath = Result | str | os.PathLike[str]
Piece = tuple[np.ndarray, Axis]


@dataclass(frozen=True, eq=False)
class Match:
    """Of one tensor. Components count from 0."""

    name: str
    first: np.ndarray
    second: np.ndarray  # the partner of each of `first`
    congruence: dict[str, np.ndarray]  # by mode, for each pair
    performance_index: float
    notes: tuple[str, ...]

    @property
    def table(self) -> Table:
        modes = np.array(list(self.congruence.values()))
        pairs = zip(self.second.tolist(), modes.T.tolist(), modes.prod(axis=0).tolist(), strict=True)
        cells = [[str(partner + 1), *by_mode, product] for partner, by_mode, product in pairs]
        header = ("first", "second", *self.congruence, "all modes")
        return Table(header, tuple(str(n + 1) for n in self.first), cells, f"Congruence in {self.name}")

    def __str__(self) -> str:
        title = printable(f"{self.name}: components matched one to one, and their congruence")
        index = f"Performance index {self.performance_index:.3g} (0 for the same components)."
        return "\n".join([title, as_text(self.table, default=".4f"), index, *map(printable, self.notes)])


@dataclass(frozen=True, eq=False)
class Comparison:
    tensors: dict[str, Match]

    @property
    def lowest(self) -> float:
        """The lowest congruence of any matched pair in any mode."""
        return min(float(each.min()) for match in self.tensors.values() for each in match.congruence.values())

    @property
    def performance_index(self) -> float:
        return sum(match.performance_index for match in self.tensors.values())

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.tensors.values()))


def compare(first: ResultOrPath, second: ResultOrPath) -> Comparison:
    """Rows are matched by label or axis value, so the results need not have the same samples or grid.

    The second may be a file in OpenFluor's format.
    """
    ours = first if isinstance(first, Result) else open_result(first)
    if not isinstance(second, Result) and os.path.isfile(second):
        return _with_published(ours, Path(second))
    theirs = second if isinstance(second, Result) else open_result(second)
    pairs = [(name, name) for name in ours.tensors if name in theirs.tensors]
    if not pairs and len(ours.tensors) == len(theirs.tensors) == 1:
        pairs = [(ours.tensor().name, theirs.tensor().name)]
    if not pairs:
        message = (
            f"One result fits {listed(list(ours.tensors))} and the other {listed(list(theirs.tensors))}."
        )
        raise mistake("not-comparable", message, "Give the tensors the same names in both models.")
    return Comparison({name: _match(ours, name, theirs, other) for name, other in pairs})


def _with_published(result: Result, path: Path) -> Comparison:
    published = read_openfluor([DataFile(path.name, path)], LoadRequest(Context(path.parent)))
    name = next(
        (n for n, each in result.tensors.items() if each.roles.emission is not None), result.tensor().name
    )
    products = congruences(result, name, 0, Dataset(published.array, published.axes))
    return Comparison({name: _paired(name, products, [])})


def _match(first: Result, name: str, second: Result, other: str) -> Match:
    ours, theirs = first.tensor(name), second.tensor(other)
    if len(ours.modes) != len(theirs.modes):
        message = f"{name} has {len(ours.modes)} modes in one result and {len(theirs.modes)} in the other."
        raise mistake("not-comparable", message, "Compare results for the same kind of data.")
    by_name = set(ours.modes) == set(theirs.modes)
    products, notes = {}, []
    for mode, label in enumerate(ours.modes):
        its_mode = theirs.modes.index(label) if by_name else mode
        left, right = _pieces(first, ours, mode), _pieces(second, theirs, its_mode)
        if len(left) == 1 or len(right) == 1:  # one profile may stand against each slice's
            keys = [(a, b) for a in left for b in right]
        else:
            keys = [(key, key) for key in left if key in right]
        common = (_common_rows(*left[a](), *right[b]()) for a, b in keys)
        if np.ndim(sums := sum(pair_sums(*rows) for rows in common if len(rows[0]))):
            products[label] = cosines_from(np.asarray(sums))
        else:
            notes.append(f"The results have no {label} in common, so that mode is left out.")
    if not products:
        raise mistake("not-comparable", f"The two results for {name} have no rows in common in any mode.")
    return _paired(name, products, notes)


def _paired(name: str, products: dict[str, np.ndarray], notes: list[str]) -> Match:
    stack = np.array(list(products.values()))
    rows, columns = assign(np.abs(stack).prod(axis=0))
    for side, count, matched in (("first", stack.shape[1], rows), ("second", stack.shape[2], columns)):
        if len(matched) < count:
            alone = listed((np.setdiff1d(np.arange(count), matched) + 1).tolist())
            notes.append(f"Without a partner in the {side} result: component {alone}.")
    congruence = {mode: np.abs(values[rows, columns]).clip(max=1) for mode, values in products.items()}
    return Match(name, rows, columns, congruence, performance_index(stack), tuple(notes))


def _pieces(result: Result, tensor: FittedTensor, mode: int) -> dict[str, Callable[[], Piece]]:
    """A factor with its axis; of one with a matrix for each slice, each by name. Whole runs are large."""
    if isinstance(matrix := result[tensor.factor_names[mode]], SlicedMatrix):
        return {label: partial(_slice, matrix, number) for number, label in enumerate(matrix.labels)}
    values = matrix.values if result.assessment.intervals else result.factors(tensor.name)[mode]
    return {"": lambda: (values, tensor.axes[mode])}


def _slice(sliced: SlicedMatrix, number: int) -> Piece:
    return sliced[number].values, sliced.slice_axes[number]


def _common_rows(
    left: np.ndarray, ours: Axis, right: np.ndarray, theirs: Axis
) -> tuple[np.ndarray, np.ndarray]:
    is_bare = any(axis.is_bare for axis in (ours, theirs))
    if ours.size == theirs.size and (is_bare or ours.names() == theirs.names()):
        return left, right
    if is_bare:
        return left[:0], right[:0]
    if ours.measured and theirs.measured and ours.values is not None and theirs.values is not None:
        inside = (ours.values >= theirs.values[0]) & (ours.values <= theirs.values[-1])
        columns = [np.interp(ours.values[inside], theirs.values, column) for column in right.T]
        return left[inside], np.column_stack(columns)
    found = theirs.rows_named(ours.names())
    return left[found >= 0], right[found[found >= 0]]


def performance_index(products: np.ndarray) -> float:
    """The least summed squared distance between unit columns, over pairings and phases that sum to zero.

    `products[mode, p, q]` is the inner product of one model's column p with the other's column q.
    """
    moduli = np.sort(np.abs(products).clip(1e-300, 1), axis=0)
    gap = np.abs(np.angle(products.prod(axis=0)))

    # The modes share the gap so that `modulus × sin(share)` is the same in each. The weakest mode's share
    # fixes the others', and their total is concave in it, so bisection finds the one maximum.
    def shares(weakest: np.ndarray) -> np.ndarray:
        return np.concatenate([weakest[None], np.arcsin(moduli[0] / moduli[1:] * np.sin(weakest))])

    low, high = np.zeros_like(gap), gap
    for _ in range(55):
        middle = (low + high) / 2
        is_short = shares(middle).sum(axis=0) < gap
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    costs = 2 * (1 - moduli * np.cos(shares(high))).sum(axis=0)
    return float(costs[assign(-costs)].sum())
