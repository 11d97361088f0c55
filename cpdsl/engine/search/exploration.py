"""One batch of starts on the surrogate: drawn, initialised, descended, refined."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cpdsl.engine.monitor import Monitor
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.atom_search import swap_atoms
from cpdsl.engine.search.batch import Batch
from cpdsl.engine.search.descent import Starts
from cpdsl.engine.search.elution_order import restore_order
from cpdsl.engine.search.initialisers import (
    gevd,
    given_values,
    orthogonalised,
    purest_rows,
    slice_eigenvectors,
)
from cpdsl.engine.search.redraw import redraw_each, redraw_weakest, reinitialise_dead
from cpdsl.engine.search.relaxed_fit import relaxed_fit
from cpdsl.engine.search.signs import flip_signs
from cpdsl.engine.search.starting_points import random_state
from cpdsl.plan import Plan

STAGES: dict[str, Callable[[Batch, Starts], Starts]] = {
    stage.__name__: stage
    for stage in (
        gevd,
        orthogonalised,
        slice_eigenvectors,
        purest_rows,
        given_values,
        relaxed_fit,
        reinitialise_dead,
        flip_signs,
        restore_order,
        redraw_each,
        redraw_weakest,
        swap_atoms,
    )
}


@dataclass(frozen=True)
class Exploration:
    """Small enough to send to a cluster's workers."""

    plan: Plan
    problem: Problem
    relaxed: Problem | None

    def __call__(self, numbers: range, monitor: Monitor | None = None) -> tuple[Starts, set[str]]:
        """Also gives the stages that acted."""
        search, monitor = self.plan.search, monitor or Monitor()
        generators = [np.random.default_rng([search.seed, 1, number]) for number in numbers]
        batch = Batch(
            self.plan, self.problem, self.relaxed, generators, monitor, "adjournment" in search.stages
        )

        starts = Starts.fresh(random_state(self.problem, generators))
        for name in filter(STAGES.__contains__, search.initialisers):
            starts = batch.apply(STAGES[name], starts)
        if starts.converged.any():  # a relaxed bound has settled it
            return starts, monitor.acted
        starts = batch.descend(starts)
        for name in search.refiners:
            starts = batch.apply(STAGES[name], starts)
        # With gaps filled in, the data themselves are the better place for curves to go on.
        is_imputed = self.problem.has_curves and any(term.misfit.gain < 1 for term in self.problem.data)
        if batch.is_adjourning and not (starts.best().converged[0] or is_imputed):
            monitor.acted.add("adjournment")
            starts = replace(batch, is_adjourning=False).descend(starts)
        return starts, monitor.acted
