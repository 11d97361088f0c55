"""HALS for a factor whose columns are one shape each, moved in each slice: see `constraints.shifted`.

The shapes and lags are kept from sweep to sweep, so that one round of the projection is enough.
"""

import numpy as np

from cpdsl.constraints.shifted import Shifted
from cpdsl.engine.objective.quadratic import (
    Quadratic,
    by_row,
    floor_for,
    gram_diagonal,
    gram_times,
)
from cpdsl.engine.objective.views import Duals, State
from cpdsl.engine.updates.base import Update, without_row_maps
from cpdsl.kernels.alignment import Placed
from cpdsl.plan import Block, Search


class Alignment(Update):
    def __init__(self, block: Block, search: Search) -> None:
        super().__init__(block, search)
        assert isinstance(block.slice_rule, Shifted)
        self.shifted = block.slice_rule
        self.keys = [(block.variable, kind) for kind in Placed._fields]

    def improve(self, quadratic: Quadratic, x: np.ndarray) -> np.ndarray:
        return self(quadratic, {self.block.variable: x}, {})

    def __call__(self, quadratic: Quadratic, state: State, duals: Duals) -> np.ndarray:
        x, shifted = state[self.block.variable].copy(), self.shifted
        rhs, gram = without_row_maps(quadratic, x)
        curvature = gram_diagonal(gram)
        curvature = curvature + floor_for(curvature)
        sliced = (len(x), *shifted.within.shape)
        steps, placed = 1 / curvature.mean(axis=2, keepdims=True), []
        for r in range(x.shape[1]):
            at, own = slice(r, r + 1), by_row(curvature[:, r], x.shape[-1])
            target = (x[:, r] + (rhs[:, r] - gram_times(gram[:, at], x)[:, 0]) / own).reshape(sliced)
            weights = (own * shifted.within.ravel()).reshape(sliced)
            before = Placed(*(duals[key][:, r] for key in self.keys)) if self.keys[0] in duals else None
            after, profiles = shifted.projected(r, target, weights, before)
            placed.append(after)
            x[:, r] = profiles.reshape(len(x), -1)
            if not shifted.shapes_obey_all:
                x[:, at] = self.rule.column(r).prox(x[:, at], steps[:, at])
        for key, values in zip(self.keys, zip(*placed, strict=True), strict=True):
            duals[key] = np.stack(values, axis=1)
        # Then only the overshoot of interpolation is left to cut.
        return self.rule.prox(x) if shifted.shapes_obey_all else x
