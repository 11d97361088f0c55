"""Evaluating a view, and carrying a quadratic on it back to one of its variables."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import matmul

import numpy as np

from cpdsl.engine.memo import Memo
from cpdsl.engine.objective.quadratic import HessianTerm, by_row
from cpdsl.kernels.block_diagonal import Matrix
from cpdsl.kernels.linalg import adjoint
from cpdsl.plan import View

State = dict[str, np.ndarray]  # by variable; the first axis is the start
Duals = dict[tuple[str, str], np.ndarray]  # what ADMM keeps between sweeps, by variable and kind
CLOSING = ("", "closing")  # among those: for how many sweeps a start has been closing its gaps
JOINT_STEPS = ("", "joint steps")  # and how many of those it has had


def _product(parts: Sequence[str | Matrix], state: Mapping[str, np.ndarray]) -> np.ndarray:
    return reduce(matmul, [state[part] if isinstance(part, str) else part for part in parts])


def _finish(view: View, product: np.ndarray) -> np.ndarray:
    product = product if view.rows is None else product[..., view.rows]
    return product if view.row_scale is None else product * view.row_scale


def evaluate(view: View, state: Mapping[str, np.ndarray]) -> np.ndarray:
    values = _finish(view, _product(view.parts, state))
    if values.ndim == 2:
        return np.broadcast_to(values, (len(next(iter(state.values()))), *values.shape))
    return values


class Pullback:
    """A view as a linear function of one variable, with the other variables held where they are."""

    def __init__(self, view: View, variable: str, state: Mapping[str, np.ndarray], memo: Memo) -> None:
        at = next(n for n, part in enumerate(view.parts) if isinstance(part, str) and part == variable)
        self.view, self.rows = view, state[variable].shape[-1]
        self.mix = _product(view.parts[:at], state) if at else None
        after = view.parts[at + 1 :]
        inputs = [state[part] for part in after if isinstance(part, str)]
        self.row_map = (
            memo.get((id(view), at), inputs, lambda: _finish(view, _product(after, state))) if after else None
        )
        self._memo = memo

    def forward(self, x: np.ndarray) -> np.ndarray:
        x = x if self.mix is None else self.mix @ x
        return _finish(self.view, x) if self.row_map is None else x @ self.row_map

    def backward(self, y: np.ndarray) -> np.ndarray:
        y = y if self.mix is None else adjoint(self.mix) @ y
        if self.row_map is not None:
            return y @ adjoint(self.row_map)
        return self._scatter(y if self.view.row_scale is None else y * self.view.row_scale)

    def _scatter(self, y: np.ndarray) -> np.ndarray:
        if self.view.rows is None:
            return y
        whole = np.zeros((*y.shape[:-1], self.rows), y.dtype)
        whole[..., self.view.rows] = y
        return whole

    def hessian_term(self, gram: np.ndarray) -> HessianTerm:
        view = self.view
        if self.mix is not None:
            mix = self.mix[..., None, :, :]
            gram = np.ascontiguousarray(np.moveaxis(adjoint(mix) @ np.moveaxis(gram, 3, 1) @ mix, 1, 3))
        if self.row_map is not None or (view.rows is None and view.row_scale is None):
            return HessianTerm(gram, self.row_map)
        squares = np.ones(view.shape[1]) if view.row_scale is None else view.row_scale**2
        if gram.shape[-1] == 1:
            return HessianTerm(gram, weight=self._memo.get((id(view), "weight"), (), self._scatter, squares))
        return HessianTerm(self._scatter(by_row(gram, view.shape[1]) * squares))
