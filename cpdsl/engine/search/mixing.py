"""A damped Gauss-Newton step among the mixtures of a CP model's components.

Sweeps creep where components are alike, because mixing the columns of one factor can be undone in the others.
Those directions are δF = P (Y F), with an R × R matrix Y for each mode. P leaves a row's entries on their
bounds, and lets the others make up for them in the metric of the row's G. Without weights, the whole
Gauss-Newton step lies in that space once sweeps have stalled, as the matrix is block diagonal but for a part
of rank N R² (Phan, Tichavský and Cichocki 2013). So the step takes one system of that size, however long the
modes are.

Indices: r is the column that moves, p the one that is mixed into it, and q and s are components.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cpdsl.constraints import Box
from cpdsl.engine.objective.quadratic import (
    floor_for,
    gram_diagonal,
    gram_times,
    identity,
    unshared,
)
from cpdsl.engine.objective.views import State, evaluate
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.mixing_blocks import Mixtures, between
from cpdsl.kernels.linalg import TINY

FIRST_DAMPING, LEAST_DAMPING = 3e-3, 1e-9  # of each mode's own curvature
RIDGE = 1e-12  # mixtures of dependent columns are dependent too
LENGTHS = np.array([2, 1.4, 1, 0.6, 0.3, 0.1])
RELEASE = 1.4  # how much farther the best point lies, since entries may also leave their bounds
CALLS = 4e6  # multiplications that take as long as the calls of one sweep; a step has thrice as many
CHUNK = 4e5  # entries of the largest array; starts take turns to stay within it


class Step(NamedTuple):
    state: State  # it may lie outside the bounds
    promised: np.ndarray
    length: np.ndarray

    def next_damping(self, damping: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """Levenberg-Marquardt's rule. A step that bounds have cut short counts as less of a success."""
        kept = np.minimum(np.nan_to_num(gain / self.promised, nan=-1), self.length**2)
        factor = np.array([5, 2, 1, 0.25])[np.searchsorted([0, 0.25, 0.6], kept)]
        return np.maximum(damping * factor, LEAST_DAMPING)


class _Mode(NamedTuple):
    """Arrays have the start first and the row last."""

    name: str
    mixtures: Mixtures
    curvature: np.ndarray  # Pᵀ G P as [r, r]
    slope: np.ndarray  # Pᵀ (M − G F) as [r]


def mixing_for(problem: Problem) -> "Mixing | None":
    """Only for one real tensor, whose factors are known, free or bounded."""
    term, updates = problem.terms[0], problem.updates
    if "mixing" not in problem.search.descent or not problem.is_monotone or problem.terms != problem.parts:
        return None
    tensor = problem.data[0].tensor
    weights, modes = problem.data[0].misfit.cells.weights, [slot.mode for slot in tensor.slots]
    is_plain = (
        len(problem.terms) == 1
        and tensor.rank > 1
        and len(set(modes)) == len(modes)
        and (weights is None or isinstance(weights, np.ndarray))
        and tensor.cells.weighted.dtype.kind != "c"
        and all(len(view.parts) == 1 for view in term.views if view.variables)
        and sum(bool(view.variables) for view in term.views) == len(updates) > 1
        and all(isinstance(u.rule, Box) and u.block.slices == 1 and not u.block.is_complex for u in updates)
    )
    return Mixing(problem) if is_plain else None


class Mixing:
    def __init__(self, problem: Problem) -> None:
        self.term = term = problem.data[0]
        rank, weights = term.tensor.rank, term.misfit.cells.weights
        self.weights = np.ones([1] * len(term.views)) if weights is None else np.asarray(weights)
        self.views = {slot.mode: slot.view for slot in term.tensor.slots if slot.view.variables}
        self.boxes = {u.block.variable: u.rule for u in problem.updates if isinstance(u.rule, Box)}

        rows, size = sum(view.shape[1] for view in self.views.values()), len(self.views) * rank**2
        lengths = [self.weights.shape[mode] for mode in self.views]
        self._is_bounded = is_bounded = not all(box.is_open for box in self.boxes.values())
        across = sum(
            math.prod(two) + 4 * sum(two) * (math.prod(two) < self.weights.size)
            for two in combinations(lengths, 2)
            if min(two) > 1
        )
        in_weights = rank**2 * self.weights.size
        self._sweep = 30 * rank**2 * (rows + 2 * sum(lengths)) + in_weights + 2 * rank * term.misfit.size
        self._step = (12 + 2 * rank) * rank**3 * rows * is_bounded + rank**4 * across + 0.7 * size**3
        self._step += self._sweep / 2 + 2 * in_weights
        largest = max(
            size**2,
            rank**4 * max(lengths) * (sorted(lengths)[-3:][0] > 1),
            rank**2 * max(rows, math.prod(sorted(lengths)[-2:])),
        )
        self._chunk = max(1, int(CHUNK / largest))

    def cost(self, starts: int) -> float:
        """Of a step, in sweeps."""
        return (3 * CALLS + starts * self._step) / (CALLS + starts * self._sweep)

    def __call__(self, state: State, damping: np.ndarray) -> Step:
        factors = self.term.factors(state)
        equations = {mode: self.term.misfit.normal_equations(factors, mode) for mode in self.views}
        steps, promised = (
            {name: np.zeros_like(values) for name, values in state.items()},
            np.empty(len(damping)),
        )
        for at in (slice(n, n + self._chunk) for n in range(0, len(damping), self._chunk)):
            own = {name: values[at] for name, values in state.items()}
            modes = {
                mode: self._mode(mode, own, factors[mode][at], rhs[at], gram[at])
                for mode, (rhs, gram) in equations.items()
            }
            mixtures, promised[at] = self._solve(modes, [factor[at] for factor in factors], damping[at])
            for (mode, each), mixture in zip(modes.items(), mixtures.swapaxes(0, 1), strict=True):
                view, step = self.views[mode], gram_times(each.mixtures.moves, mixture @ each.mixtures.factor)
                scale = 1 if view.row_scale is None else np.where(view.row_scale, view.row_scale, np.inf)
                steps[each.name][at][..., slice(None) if view.rows is None else view.rows] = step / scale
        length = self._length(state, steps, promised, [gram for _, gram in equations.values()])
        moved = {name: values + length[:, None, None] * steps[name] for name, values in state.items()}
        share = np.minimum(length, 1)
        return Step(moved, self.term.weight * promised * share * (2 - share), length)

    def _length(
        self, state: State, steps: State, promised: np.ndarray, grams: list[np.ndarray]
    ) -> np.ndarray:
        """The one that gains most, less what it costs to take the entries that overshoot back to their
        bounds.
        """
        if not self._is_bounded:
            return np.ones(len(promised))
        gains = promised * (LENGTHS * (2 - LENGTHS / RELEASE))[:, None]
        for view, gram in zip(self.views.values(), grams, strict=True):
            if not (box := self.boxes[name := view.variables[0]]).is_open:
                moved = state[name] + LENGTHS[:, None, None, None] * steps[name]
                beyond = moved - box.prox(moved)
                if not view.is_bare:
                    beyond = evaluate(view, {name: beyond})
                gains -= np.vecdot(np.vecdot(beyond, beyond), _stiffness(gram))
        return LENGTHS[gains.argmax(axis=0)]

    def _mode(self, mode: int, state: State, factor: np.ndarray, rhs: np.ndarray, gram: np.ndarray) -> _Mode:
        view, slope = self.views[mode], rhs - gram_times(gram, factor)
        box = self.boxes[name := view.variables[0]]
        if box.is_open:
            return _Mode(name, Mixtures(mode, factor, identity(factor.shape[1])), gram, slope)
        at_lower, at_upper = state[name] <= box.lower, state[name] >= box.upper
        if view.rows is not None:
            at_lower, at_upper = at_lower[..., view.rows], at_upper[..., view.rows]
        is_free = ~((at_lower & (slope <= 0)) | (at_upper & (slope >= 0)))
        moves, lost = _eliminated(gram, is_free)
        return _Mode(
            name, Mixtures(mode, factor, moves), gram - lost, np.einsum("sqri,sqi->sri", moves, slope)
        )

    def _solve(
        self, modes: dict[int, _Mode], factors: list[np.ndarray], damping: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        (starts, rank, _), count = factors[0].shape, len(modes)
        matrix = np.empty((starts, count, rank**2, count, rank**2))
        slope = np.stack([m.slope @ m.mixtures.factor.mT for m in modes.values()], axis=1).reshape(starts, -1)
        for at, each in enumerate(modes.values()):
            matrix[:, at, :, at] = each.mixtures.within(each.curvature) * (1 + damping[:, None, None])
        for (row, left), (column, right) in combinations(enumerate(modes.values()), 2):
            matrix[:, row, :, column] = block = between(left.mixtures, right.mixtures, self.weights, factors)
            matrix[:, column, :, row] = block.mT
        matrix = matrix.reshape(starts, count * rank**2, -1)
        diagonal = matrix.reshape(starts, -1)[:, :: len(matrix[0]) + 1]
        is_idle = diagonal <= TINY
        diagonal *= 1 + RIDGE
        diagonal += is_idle
        mixtures = np.linalg.solve(matrix, slope[..., None])[..., 0]
        return mixtures.reshape(starts, count, rank, rank), np.vecdot(mixtures, slope)


def _eliminated(gram: np.ndarray, is_free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Jordan on each row's free entries. Gives P, and the Schur complement G − Pᵀ G P."""
    floor = floor_for(gram_diagonal(gram))
    work = np.broadcast_to(gram, (*gram.shape[:3], is_free.shape[-1])).copy()
    for k in range(gram.shape[1]):
        pivot = work[:, k] * (is_free[:, k] / (np.abs(work[:, k, k]) + floor[:, k]))[:, None]
        work -= work[:, :, k, None] * pivot[:, None]
        work[:, k] = work[:, k] * ~is_free[:, k, None] + pivot
    moves = work * is_free[:, :, None]
    work -= moves
    return moves, work


def _stiffness(gram: np.ndarray) -> np.ndarray:
    """The cost of moving one entry by 1, when a sweep lets the others make up for most of it."""
    mean = gram.mean(axis=3, keepdims=True)
    return (gram_diagonal(mean) ** 0.25 * unshared(mean) ** 0.75)[..., 0]
