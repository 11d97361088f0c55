"""Hierarchical ALS (HALS; Cichocki and Phan 2009): exact updates of one column, or one pair, at a time.

f_r ← prox(f_r + ω (M_r − G_r F) / G_rr), with F and M as `[start, column, row]` and G `[start, column,
column, group]`. M and G cost far more than a pass over the columns, so several passes share them. Within
bounds all but the last overshoot (ω > 1, as in projected SOR), which pays where components are alike.
"""

from itertools import combinations

import numpy as np

from cpdsl.constraints import Box, Rule
from cpdsl.engine.objective.quadratic import (
    Quadratic,
    by_row,
    floor_for,
    gram_diagonal,
    gram_times,
    identity,
)
from cpdsl.engine.updates.base import Update
from cpdsl.plan import Block, Search

LEAST_WEIGHT = 1e-7  # of an entry, in its column; running sums of weights keep the other digits
OVERSHOOT = 1.5
LONG_COLUMN = 1000  # rows, from which projecting a whole column costs more than M and G do


def _lone_lower_bound(rule: Rule) -> np.ndarray | None:
    """By far the commonest rule, whose projection is one call."""
    is_lone = isinstance(rule, Box) and rule.is_uniform and rule.upper == np.inf and rule.lower > -np.inf
    return np.asarray(rule.lower) if isinstance(rule, Box) and is_lone else None


class Hals(Update):
    """Hierarchical ALS: with the others held, a column's best value is one projection."""

    def __init__(self, block: Block, search: Search, held: np.ndarray | None = None) -> None:
        """Entries that are `held` stay as they are."""
        super().__init__(block, search)
        count = block.shape[0]
        self.rules = [self.rule.column(r) for r in range(count)]
        self.free = [True] * count if held is None else list(~held)
        self.lowers = [_lone_lower_bound(rule) if held is None else None for rule in self.rules]
        self.columns = [r for r in range(count) if held is None or not held[r].all()]
        self.by_entry = self.rule.splits_by == "entry"
        is_long = block.slices == 1 and block.shape[1] >= LONG_COLUMN
        passes = 1 if count == 1 else 3 if self.by_entry else 1 if is_long else 2
        omegas = [OVERSHOOT if isinstance(self.rule, Box) else 1.0] * (passes - 1) + [1.0]
        distinct, places = np.unique(omegas, return_inverse=True)
        self._omegas, self._passes = -distinct.reshape(-1, 1, 1, 1, 1), places.tolist()
        self._itself = np.eye(count, 2 * count)[..., None, None]

    def improve(self, quadratic: Quadratic, x: np.ndarray) -> np.ndarray:
        (gram, _, weight), rhs = quadratic.rowwise(), quadratic.rhs
        if weight is not None and not self.by_entry:
            gram, weight = gram * weight, None
        curvature = gram_diagonal(gram)
        if not self.by_entry:
            largest = curvature.max(axis=2, keepdims=True)
            curvature = np.maximum(curvature, LEAST_WEIGHT * largest) if self.rule.weighs_entries else largest
        scale = step = 1 / (curvature + floor_for(curvature))
        if weight is not None:
            weight = np.where(weight > 0, weight, 1)
            rhs, step = rhs / weight, by_row(scale, len(weight)) / weight
        # Calls cost more than arithmetic here. So each column is contiguous, and one product gives its
        # whole target: below F stands M, or else a row of ones that picks M out of each row's own matrix.
        starts, count, rows = x.shape
        below, picks = (1, rhs[:, :, None]) if gram.shape[-1] == rows else (rhs, identity(count))
        columns = np.empty((count + picks.shape[2], starts, 1, rows), x.dtype)
        stack, own = columns[:, :, 0].swapaxes(0, 1), list(columns[:count])
        stack[:, :count], stack[:, count:] = x, below
        move = np.empty((count, len(columns), starts, gram.shape[-1]), np.result_type(gram, picks))
        by_start = move.transpose(2, 0, 1, 3)
        by_start[:, :, :count], by_start[:, :, count:] = gram, -picks
        by_start *= scale[:, :, None]
        mixings = self._omegas * move
        mixings += self._itself[:, : len(columns)]
        mixings = mixings.swapaxes(2, 3)[:, :, :, None]
        times, mixings = (np.matmul, mixings[..., 0]) if gram.shape[-1] == 1 else (gram_times, mixings)
        for mixing in (mixings[n] for n in self._passes):
            for r in self.columns:
                target = times(mixing[r], stack)
                if (lower := self.lowers[r]) is None:
                    nearest = self.rules[r].prox(target, by_row(step[:, r : r + 1], rows))
                    np.copyto(own[r], nearest, where=self.free[r])
                else:
                    np.maximum(target, lower, out=own[r])
        return np.ascontiguousarray(stack[:, :count])


class PairwiseExchange(Update):
    """Fixed row sums, with bounds: move the best amount between each two columns in turn."""

    def improve(self, quadratic: Quadratic, x: np.ndarray) -> np.ndarray:
        gram, _, weight = quadratic.rowwise()
        rhs = quadratic.rhs if weight is None else quadratic.rhs / np.where(weight > 0, weight, 1)
        box = self.rule.box
        lower = np.broadcast_to(box.lower if box else -np.inf, self.block.shape)
        upper = np.broadcast_to(box.upper if box else np.inf, self.block.shape)
        has_upper = np.isfinite(upper).any()
        floor = floor_for(gram_diagonal(gram)).max(axis=1)
        x = np.array(self.rule.prox(x))
        for r, q in 2 * list(combinations(range(x.shape[1]), 2)):
            difference = gram[:, r : r + 1] - gram[:, q : q + 1]
            moved = rhs[:, r] - rhs[:, q] - gram_times(difference, x)[:, 0]
            moved /= by_row(difference[:, 0, r] - difference[:, 0, q] + floor, x.shape[-1])
            np.clip(moved, lower[r] - x[:, r], x[:, q] - lower[q], out=moved)
            if has_upper:
                np.clip(moved, x[:, q] - upper[q], upper[r] - x[:, r], out=moved)
            x[:, r] += moved
            x[:, q] -= moved
        return box.prox(x) if box else x
