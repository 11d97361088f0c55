"""Peaks that have changed places. With like spectra that costs little, and no sweep takes them back."""

import numpy as np

from cpdsl.constraints.slices import by_slice, end_to_end
from cpdsl.engine.objective.quadratic import by_row
from cpdsl.engine.objective.views import State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.batch import Batch
from cpdsl.engine.search.descent import Starts
from cpdsl.engine.search.redraw import with_each_redrawn
from cpdsl.engine.search.starting_points import random_state
from cpdsl.engine.updates.base import Update
from cpdsl.kernels.linalg import TINY
from cpdsl.thresholds import LIMITS


def restore_order(batch: Batch, starts: Starts) -> Starts:
    """Starts from the purest rows all err alike in this, so the best one meets rivals from elsewhere."""
    for _ in range(LIMITS.redraws):
        before, starts = starts, _challenged(batch, starts)
        if starts is before:
            break
    return starts


def _challenged(batch: Batch, starts: Starts) -> Starts:
    problem, best = batch.problem, starts.best()
    shifted = [update for update in problem.updates if update.block.update == "alignment"]
    if not any(_do_cross(problem, update, best.state) for update in shifted):
        return starts
    usual = {update.block.variable: _at_usual_places(update, best.state) for update in shifted}
    rivals = [Starts.fresh(best.state | usual), with_each_redrawn(batch, best)]
    tried = batch.descend(
        Starts.join([*rivals, Starts.fresh(random_state(problem, batch.generators))]), best.cost[0]
    )
    if not tried.cost.min() < best.cost[0] * (1 - problem.search.same_cost):
        return starts
    both = Starts.join([tried, starts])
    return both.take(np.argsort(both.cost, kind="stable")[: len(starts)])


def _do_cross(problem: Problem, update: Update, state: State) -> bool:
    """Whether two peaks come in one order in one slice, and in the other in another that holds both."""
    block, values = update.block, state[update.block.variable]
    curvature = np.broadcast_to(
        by_row(problem.quadratic(update, state).diagonal(), block.shape[1]), values.shape
    )
    sizes, profiles = (by_slice(each, block.slices)[0] for each in (curvature, values))
    shares = sizes.sum(axis=2) / (sizes.sum(axis=(0, 2)) + TINY)
    is_present = shares > LIMITS.absent * shares.max(axis=1, keepdims=True)
    places = np.where(is_present, np.abs(profiles).argmax(axis=2), np.nan)
    comes_first = (places[:, :, None] < places[:, None]).any(axis=0)
    return bool((comes_first & comes_first.T).any())


def _at_usual_places(update: Update, state: State) -> np.ndarray:
    """In every slice, the profile of the one whose peak lies in the middle."""
    slices = update.block.slices
    profiles = by_slice(state[update.block.variable], slices)
    middle = np.argsort(np.abs(profiles).argmax(axis=3, keepdims=True), axis=1)[:, [slices // 2] * slices]
    return end_to_end(np.take_along_axis(profiles, middle, 1))
