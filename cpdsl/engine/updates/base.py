"""What all updates share."""

from collections.abc import Callable

import numpy as np

from cpdsl.constraints.box import OPEN
from cpdsl.constraints.rule import Rule
from cpdsl.engine.memo import Memo
from cpdsl.engine.objective.quadratic import HessianTerm, Quadratic, by_row
from cpdsl.engine.objective.views import Duals, State
from cpdsl.plan import Block, Search

Improve = Callable[[Quadratic, np.ndarray], np.ndarray]


class Update:
    def __init__(self, block: Block, search: Search) -> None:
        self.block, self.search, self.memo = block, search, Memo()
        self.rule = block.own or OPEN
        self._has_cost = self.rule.has_cost

    def improve(self, quadratic: Quadratic, x: np.ndarray) -> np.ndarray:
        """A new array that obeys the block's own rule, with a lower cost. `x` itself need not obey it."""
        raise NotImplementedError

    def refit(self, quadratic: Quadratic, x: np.ndarray) -> np.ndarray:
        """`improve`, without changing any discrete choice."""
        return self.improve(quadratic, x)

    def improver(self, duals: Duals) -> Improve:
        """`improve`, for an update that keeps something in `duals` from one call to the next."""
        return self.improve

    def refitter(self) -> Improve:
        return self.refit

    def __call__(self, quadratic: Quadratic, state: State, duals: Duals) -> np.ndarray:
        """The variable's next value."""
        return self.improver(duals)(quadratic, state[self.block.variable])

    def penalty(self, state: State, duals: Duals) -> np.ndarray | float:
        return self.rule.cost(state[self.block.variable]) if self._has_cost else 0.0

    def restore_feasibility(self, quadratic: Quadratic, state: State) -> np.ndarray:
        """The variable's last value, at which all of its rules hold."""
        return state[self.block.variable]


def metric_for(rule: Rule, curvature: np.ndarray, reduce: np.ufunc) -> np.ndarray:
    """`curvature`, `[start, column, group]`, evened out until `nearest` can project in it."""
    if rule.splits_by in ("column", "matrix") or (rule.splits_by == "row" and rule.scale_free):
        curvature = _even(curvature, 2, reduce)
    if rule.splits_by in ("row", "matrix") and not rule.scale_free:
        curvature = _even(curvature, 1, reduce)
    return curvature


def _even(curvature: np.ndarray, axis: int, reduce: np.ufunc) -> np.ndarray:
    evened = reduce.reduce(curvature, axis=axis, keepdims=True)
    return evened / curvature.shape[axis] if reduce is np.add else evened


def nearest(rule: Rule, values: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """The x that minimises `rule.cost(x) + sum(metric * |x - values|²)`."""
    metric = by_row(metric, values.shape[-1])
    if rule.scale_free and rule.splits_by in ("row", "matrix"):
        root = np.sqrt(metric)
        return rule.prox(values * root) / root
    return rule.prox(values, 1 / metric)


def without_row_maps(quadratic: Quadratic, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """M and G of a bound that touches the quadratic at x, and in which rows are independent."""
    rhs = quadratic.rhs
    if any(term.row_map is not None for term in quadratic.hessian):
        bounds = tuple(term if term.row_map is None else _bound(term) for term in quadratic.hessian)
        rhs, quadratic = rhs - quadratic.times(x), quadratic._replace(hessian=bounds)
        rhs = rhs + quadratic.times(x)
    gram, _, weight = quadratic.rowwise()
    return rhs, gram if weight is None else gram * weight


def _bound(term: HessianTerm) -> HessianTerm:
    """A row map here whitens within each slice, so every slice keeps its own G."""
    gain = Quadratic(np.empty(0), (term._replace(gram=np.ones((1, 1, 1, 1))),)).bound().max()
    return HessianTerm(gain * term.gram)
