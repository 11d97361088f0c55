"""What the initialisers and refiners of one batch of starts have at hand."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cpdsl.engine.monitor import Monitor
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.descent import Starts
from cpdsl.engine.search.direct_fitting import DirectFitting
from cpdsl.plan import Plan
from cpdsl.thresholds import LIMITS


@dataclass(frozen=True)
class Batch:
    plan: Plan
    problem: Problem  # on the surrogate
    relaxed: Problem | None
    generators: list[np.random.Generator]  # one for each start
    monitor: Monitor
    is_adjourning: bool = False  # its descents are cut short

    @cached_property
    def fitting(self) -> DirectFitting:
        return DirectFitting(self.problem)

    @property
    def is_relaxed(self) -> bool:
        return self.problem is self.relaxed

    def share(self, share: float) -> list[np.random.Generator]:
        """The generators of the first starts, which an initialiser may change. The others stay random."""
        return self.generators[: math.ceil(share * len(self.generators))]

    def apply(self, stage: Callable[["Batch", Starts], Starts], starts: Starts) -> Starts:
        """A stage that has nothing to do gives back the very starts that it was given."""
        if (changed := stage(self, starts)) is not starts:
            self.monitor.acted.add(stage.__name__)
        return changed

    def descend(self, starts: Starts, to_beat: float = np.inf) -> Starts:
        search = self.plan.search
        tolerance, limit = (
            max(search.tolerance, 0 if search.is_named_method else LIMITS.loose),
            search.max_iterations,
        )
        if self.is_adjourning:
            limit = min(
                limit, LIMITS.adjourned_curves if self.problem.has_curves else LIMITS.adjourned_sweeps
            )
        if self.is_relaxed:  # choosing between similar atoms takes an accurate column
            tolerance = LIMITS.loose if "swap_atoms" in search.stages else LIMITS.relaxed_tolerance
            limit = LIMITS.relaxed_sweeps
        return self.fitting.descend(starts, tolerance, limit, self.monitor, to_beat)
