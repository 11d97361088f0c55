"""The PARAFAC2 update: B_k = P_k F (Kiers, ten Berge and Bro 1999), by itself or with rules on the profiles.

P_k is the polar factor of M_k Fᴴ, an orthogonal Procrustes problem, and F then follows by least squares.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from cpdsl.constraints.cross_product import SharedCrossProduct, cross_product_root
from cpdsl.constraints.slices import by_slice, end_to_end
from cpdsl.engine.objective.quadratic import (
    HessianTerm,
    Quadratic,
    by_row,
    diagonal_gram,
    floor_for,
    gram_diagonal,
    gram_times,
    mean_in_runs,
)
from cpdsl.engine.objective.views import CLOSING, Duals, State
from cpdsl.engine.updates.admm import CLOSED, FEASIBLE, Admm
from cpdsl.engine.updates.base import Update, without_row_maps
from cpdsl.engine.updates.least_squares import LeastSquares
from cpdsl.kernels.linalg import (
    TINY,
    adjoint,
    column_norms,
    inner,
    nearest_orthonormal,
    unit_columns,
)
from cpdsl.plan import Block, BlockConstraint, Search, View
from cpdsl.thresholds import LIMITS

RHO = 0.3  # of a profile's curvature
LEAST_HOLD = 1e-4  # of a component's mean curvature: what even an absent compound's profile is held with
PULL = 0.05  # of a profile's length; with a larger scaled multiplier ADMM tends to cycle, so ρ grows
TIGHTEST = 1e3  # times the usual ρ
MOST_LENDERS = 64
RESTORING_HOLDS = 1e-6, 1e-3, 1
RESTORING_ROUNDS = 80  # with each
TIED = 3e-9  # the gap to the cross-product that may stay; the last digits would take long


class Procrustes(Update):
    def improve(self, quadratic: Quadratic, x: np.ndarray) -> np.ndarray:
        return self._rotated(*self._by_slice(quadratic, x), x)

    def _by_slice(self, quadratic: Quadratic, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """M and G of a bound in which the rows of a slice count alike. Only then is there a closed form."""
        rhs, gram = without_row_maps(quadratic, x)
        if gram.shape[-1] <= self.block.slices:
            return rhs, gram
        bound, rows = _bound_in_each_slice(gram, self.block.slices), self.rule.prox(x)
        return rhs + gram_times(bound, rows) - gram_times(gram, rows), bound

    def _rotated(self, rhs: np.ndarray, gram: np.ndarray, x: np.ndarray) -> np.ndarray:
        rhs = by_slice(rhs, self.block.slices)
        if isinstance(rule := self.block.slice_rule, SharedCrossProduct) and rule.fixed:
            return end_to_end(rule.fixed.prox(rhs))  # the quadratic term is then constant
        shared = cross_product_root(by_slice(x, self.block.slices))
        projections = nearest_orthonormal(adjoint(shared) @ rhs)
        summed = Quadratic(
            (rhs @ adjoint(projections)).mean(axis=1), (HessianTerm(gram.mean(axis=3, keepdims=True)),)
        )
        shared = shared[:, 0] + summed.solver(self.memo)(summed.rhs - summed.times(shared[:, 0]))
        return end_to_end(shared[:, None] @ projections)


class SplitProcrustes(Procrustes):
    """One round of ADMM in each sweep. The factor keeps the cross-product, and each other rule has a copy z:

        z ← prox(x + u),   x ← Procrustes on q(x) + ρ ‖x − z + u‖²,   u ← u + x − z

    Each profile has its own ρ, in proportion to its curvature. So one that no data determine costs nothing,
    and does not hold back the others.
    """

    def __init__(self, block: Block, search: Search) -> None:
        super().__init__(block, search)
        self.rules = [each.rule for each in block.admm_constraints]
        self.closed = TIED if len(self.rules) == 1 else FEASIBLE

    def __call__(self, quadratic: Quadratic, state: State, duals: Duals) -> np.ndarray:
        name, slices = self.block.variable, self.block.slices
        x = state[name]
        grid = (*x.shape[:2], slices, -1)
        rhs, gram = self._by_slice(quadratic, x)
        curvature = np.broadcast_to(gram_diagonal(gram), grid[:3])
        scale = duals.get((name, "rho_scale"), 1.0)
        rho = RHO * scale * _firmness(curvature, LEAST_HOLD)
        weights, steps = by_row(rho, x.shape[-1]), by_row(1 / rho, x.shape[-1])
        keys = [(name, f"dual{index}") for index in range(len(self.rules))]
        near = x if keys[0] in duals else _with_borrowed(x.reshape(grid), curvature).reshape(x.shape)
        copies = [
            rule.prox(near + duals.get(key, 0), steps) for rule, key in zip(self.rules, keys, strict=True)
        ]
        anchors = [copy - duals.get(key, 0) for copy, key in zip(copies, keys, strict=True)]
        x = self._rotated(rhs + weights * reduce(np.add, anchors), gram + diagonal_gram(len(keys) * rho), x)

        gaps, pulls = ([(x - each).reshape(grid) for each in own] for own in (copies, anchors))
        gap, pull, overlap = (
            reduce(np.add, map(np.vecdot, *pair)).real
            for pair in ((gaps, gaps), (pulls, pulls), (gaps, pulls))
        )
        squares = np.vecdot(x, x).real[..., None] / slices + TINY
        factor = np.where(pull > PULL**2 * squares, 1.2, 0.97)
        if CLOSING in duals:
            closing = np.where(gap > CLOSED**2 * squares, 1.5, 1)
            factor = np.where(duals[CLOSING][:, None, None] > 0, closing, factor)
        duals[name, "rho_scale"] = tightened = np.clip(scale * factor, 1, TIGHTEST)
        for key, dual in zip(keys, pulls, strict=True):
            duals[key] = (dual * (scale / tightened)[..., None]).reshape(x.shape)
        duals[name, "gap"] = np.sqrt((gap / squares).sum(axis=2).max(axis=1) / slices)
        # The augmented Lagrangian: what closing the gaps will cost, to second order.
        costs = sum(rule.cost(copy) for rule, copy in zip(self.rules, copies, strict=True))
        duals[name, "surcharge"] = np.maximum(costs + inner(rho, 2 * overlap - gap), 0)
        return x

    def penalty(self, state: State, duals: Duals) -> np.ndarray | float:
        name = self.block.variable
        if (name, "surcharge") in duals:
            return duals[name, "surcharge"]
        return sum(rule.cost(state[name]) for rule in self.rules)

    def restore_feasibility(self, quadratic: Quadratic, state: State) -> np.ndarray:
        """In the data's own metric, so that loose profiles give way. Where they cannot, the others do too."""
        x = state[self.block.variable]
        curvature = mean_in_runs(quadratic.diagonal(), self.block.slices)
        curvature = np.broadcast_to(curvature, (*x.shape[:2], self.block.slices))
        for least in RESTORING_HOLDS:
            x, gap = self._projected(x, _firmness(curvature, least))
            if gap < self.closed:
                return x
        if len(self.rules) == 1 and gap < SharedCrossProduct.tolerance / 100:
            return x
        return self.general().restore_feasibility(quadratic, state | {self.block.variable: x})

    def general(self) -> Admm:
        """With the cross-product as one more copy. That is slower, but holds all profiles alike."""
        block = self.block
        assert block.slice_rule
        rules = (
            *block.admm_constraints,
            BlockConstraint(View((block.variable,), block.shape), block.slice_rule),
        )
        block = replace(block, update="least_squares", own=None, slice_rule=None, admm_constraints=rules)
        return Admm(block, self.search, LeastSquares(block, self.search))

    def _projected(self, x: np.ndarray, firmness: np.ndarray) -> tuple[np.ndarray, float]:
        """By alternating projections with momentum: a point that obeys the first rule, and its largest
        gap.
        """
        weights, gram = by_row(firmness, x.shape[-1]), diagonal_gram(len(self.rules) * firmness)
        sizes = column_norms(x) / self.block.slices**0.5 + TINY
        steps = 1e-30 * firmness.max() / weights  # no penalty shrinks anything then
        trial, streak = x, 0
        for _ in range(RESTORING_ROUNDS):
            copies = [rule.prox(trial, steps) for rule in self.rules]
            before, x = x, self._rotated(weights * sum(copies), gram, trial)
            if (gap := max((np.abs(x - copy) / sizes).max() for copy in copies)) < self.closed:
                break
            streak = streak + 1 if inner(x - trial, weights * (x - before)).sum() > 0 else 0
            trial = x + streak / (streak + 3) * (x - before)
        return copies[0], gap


def _firmness(curvature: np.ndarray, least: float) -> np.ndarray:
    """`[start, column, slice]`: the curvature, with a floor that suits both the component and the slice."""
    curvature = curvature + floor_for(curvature)
    by_column = curvature.mean(axis=2, keepdims=True)
    return curvature + least * by_column * (curvature / by_column).mean(axis=1, keepdims=True)


def _with_borrowed(profiles: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """`[start, column, slice, row]`. An absent compound has its profile from the slice that is most alike.

    From noise, or from a peak on the wrong side of its neighbours, the rules are often out of reach.
    """
    trust = (curvature / _firmness(curvature, LIMITS.absent))[..., None] ** 2
    lenders = slice(None, None, 1 + profiles.shape[2] // MOST_LENDERS)
    units, pairs = unit_columns(profiles), trust * trust[:, :, lenders].mT
    cosines = (units.conj() @ units[:, :, lenders].mT).real
    likeness = (pairs * cosines).sum(axis=1, keepdims=True) / (pairs.sum(axis=1, keepdims=True) + 1e-3)
    chosen = ((1 + likeness) * trust[:, :, lenders].mT).argmax(axis=-1)
    borrowed = np.take_along_axis(profiles[:, :, lenders], chosen[..., None], axis=2)
    return borrowed + trust * (profiles - borrowed)


def _bound_in_each_slice(gram: np.ndarray, slices: int) -> np.ndarray:
    """A multiple of each slice's mean G that is at least the G of all its rows.

    No eigenvalue of mean⁻¹ G is over √(R − 1) standard deviations from their mean (Samuelson's inequality).
    """
    rank, rows = gram.shape[1], np.moveaxis(gram.reshape(*gram.shape[:3], slices, -1), 3, 1)
    mean = rows @ np.full(rows.shape[-1], 1 / rows.shape[-1])
    sizes = np.sqrt(mean.diagonal(0, 2, 3).real + 1e-140)[..., None]
    sizes = sizes * sizes.mT
    inverse = np.linalg.inv(mean / sizes + 1e-10 * np.eye(rank)) / sizes
    ratios = (inverse @ rows.reshape(*mean.shape[:3], -1)).reshape(rows.shape)
    middle = np.einsum("skrri->ski", ratios).real / rank
    variance = np.einsum("skrqi,skqri->ski", ratios, ratios).real / rank - middle**2
    largest = (middle + np.sqrt((rank - 1) * np.maximum(variance, 0))).max(axis=2)
    return np.moveaxis(mean * np.maximum(largest, 1)[..., None, None], 1, 3)
