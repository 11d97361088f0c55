"""Gauss-Newton steps on the parameters of peaks, decays and reaction schemes, on the block's own quadratic.

All columns move at once, so overlap between them costs nothing. Slices are further starts.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cpdsl.constraints.block_separable import RuleBlock, parametric_parts
from cpdsl.constraints.parametric import Parametric
from cpdsl.engine.objective.quadratic import HessianTerm, Quadratic, by_row
from cpdsl.engine.objective.views import Duals
from cpdsl.engine.updates.base import Improve, Update
from cpdsl.engine.updates.hals import Hals
from cpdsl.kernels.gauss_newton import Point, minimise, where
from cpdsl.kernels.linalg import inner
from cpdsl.plan import Block, Search

STEPS = 6  # at most, in a sweep
SLACK = 0.2  # a step that gains what it promised, to within this share, has left little to gain


class GaussNewton(Update):
    """The parameters last from sweep to sweep. Entries that no parametric rule covers are left to HALS."""

    def __init__(self, block: Block, search: Search) -> None:
        super().__init__(block, search)
        self.patches, rest = parametric_parts(self.rule, block.shape)
        covered = np.zeros(block.shape, bool)
        for patch in self.patches:
            covered[patch.index] = True
        self.is_whole = self.patches[0].rows.shape == (1, block.shape[1]) and all(
            np.array_equal(index, np.arange(size))
            for index, size in zip(
                (self.patches[0].columns, self.patches[0].rows[0]), block.shape, strict=True
            )
        )
        self.others = Hals(replace(block, own=rest), search, held=covered)

    def improver(self, duals: Duals) -> Improve:
        return partial(self.improve, duals=duals)

    def refitter(self) -> Improve:
        return self.improver({})

    def improve(self, quadratic: Quadratic, x: np.ndarray, duals: Duals | None = None) -> np.ndarray:
        duals = {} if duals is None else duals
        if self.is_whole:
            return self._stepped(0, quadratic, x, duals)
        x = x.copy()
        for number, patch in enumerate(self.patches):
            own = x[patch.index]
            stacked = own.reshape(-1, *own.shape[2:])
            x[patch.index] = 0
            x[patch.index] = self._stepped(number, _within(quadratic, patch, x), stacked, duals).reshape(
                own.shape
            )
        return self.others.improve(quadratic, x) if self.others.columns else x

    @property
    def curves(self) -> Parametric:
        """This and the next three are for a block that `is_whole`."""
        assert isinstance(self.patches[0].rule, Parametric)
        return self.patches[0].rule

    def point(self, duals: Duals) -> Point:
        """Where the last sweep ended."""
        return Point(*(duals[key][:, 0, 0] for key in self._keys(0)))

    def place(self, duals: Duals, parameters: np.ndarray) -> np.ndarray:
        """The next sweep goes on from there. Gives the values."""
        point = self.curves.at(parameters)
        duals.update(
            zip(self._keys(0), (each[:, None, None].repeat(2, axis=2) for each in point), strict=True)
        )
        return point.values

    def adopt(self, duals: Duals, starts: np.ndarray, point: Sequence[np.ndarray]) -> None:
        """The last sweep of those starts now ends at that point."""
        for key, values in zip(self._keys(0), point, strict=True):
            duals[key] = duals[key].copy()
            duals[key][starts, 0, 0] = values

    def _keys(self, number: int) -> list[tuple[str, str]]:
        return [(self.block.variable, f"{field}{number}") for field in Point._fields]

    def _stepped(self, number: int, quadratic: Quadratic, x: np.ndarray, duals: Duals) -> np.ndarray:
        patch = self.patches[number]
        rule, starts = patch.rule, len(x) // len(patch.rows)
        assert isinstance(rule, Parametric)
        keys = self._keys(number)
        if keys[0] in duals:
            # The descent may have taken the last sweep back, so the point before it is kept too.
            kept = (duals[key].reshape(len(x), 2, *duals[key].shape[3:]).swapaxes(0, 1) for key in keys)
            last, earlier = (Point(*each) for each in zip(*kept, strict=True))
            point = where(_distance(last.values, x) <= _distance(earlier.values, x), last, earlier)
        else:
            wanted = x + quadratic.solver(self.memo)(quadratic.rhs - quadratic.times(x))
            one, other = (rule.nearest(np.nan_to_num(each), STEPS) for each in (x, wanted))
            point = where(quadratic.value(one.values) <= quadratic.value(other.values), one, other)
        at = partial(rule.at, is_complex=self.block.is_complex)
        moved = minimise(quadratic, at, point, rule.limits(point.parameters), STEPS, SLACK)
        for key, new, old in zip(keys, moved, point, strict=True):
            duals[key] = np.stack([new, old], axis=1).reshape(starts, -1, 2, *new.shape[1:])
        return moved.values


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return inner(a - b, a - b)


def _within(quadratic: Quadratic, patch: RuleBlock, others: np.ndarray) -> Quadratic:
    """The cost of a patch's entries, with each group of rows as a start. `others` is zero on the patch."""
    rhs = (quadratic.rhs - quadratic.times(others))[patch.index]
    gram, _, weight = quadratic.rowwise()
    gram, length = gram[:, patch.columns[:, None], patch.columns], others.shape[-1]
    runs = patch.rows // (length // gram.shape[-1])
    gram = gram[..., runs[:, :1] if (runs == runs[:, :1]).all() else runs]
    gram = gram if weight is None else gram * by_row(weight, length)[patch.rows]
    gram = np.moveaxis(gram, 3, 1).reshape(-1, *gram.shape[1:3], gram.shape[-1])
    return Quadratic(rhs.reshape(-1, *rhs.shape[2:]), (HessianTerm(gram),))
