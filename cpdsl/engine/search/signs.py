"""Scores of both signs in PARAFAC2. Starts have positive ones, and a sweep seldom takes one through zero."""

import numpy as np

from cpdsl.engine.search.batch import Batch
from cpdsl.engine.search.descent import Starts
from cpdsl.engine.search.starting_points import random_state
from cpdsl.thresholds import LIMITS


def flip_signs(batch: Batch, starts: Starts) -> Starts:
    """Only where that mends much, since a sign that fits the noise would make an amount negative.

    The starts then all began with a wrong guess, so their agreement says little, and all but one begin anew.
    """
    flipped = _flipped(batch, starts)
    if not flipped.cost.min() < (1 - LIMITS.idle_share) * starts.cost.min():
        return starts
    if len(starts) == 1:
        return flipped
    drawn = batch.descend(Starts.fresh(random_state(batch.problem, batch.generators[1:])))
    return Starts.join([flipped.best(), _flipped(batch, drawn)])


def _flipped(batch: Batch, starts: Starts) -> Starts:
    for _ in range(LIMITS.flips):
        state, gains = batch.fitting.with_better_signs(starts.state)
        if not len(chosen := np.flatnonzero(gains > LIMITS.ranked * starts.cost)):
            break
        starts = starts.improved(chosen, batch.descend(Starts.fresh(state).take(chosen)))
    return starts
