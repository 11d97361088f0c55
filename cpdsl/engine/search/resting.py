"""When a start has come to rest, although its sweeps still gain more than the tolerance.

Some fits have no one minimum: the profile of an absent compound, or a spare component, follows the noise in
many ways that are all as good. The slack is the share of the cost that they can take from noise, and a gain
that is small beside it means nothing. Profiles always have slack; a plain fit only with a spare component.
"""

from collections.abc import Sequence

import numpy as np

from cpdsl.engine.objective.views import CLOSING, Duals, State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.spare import has_spare
from cpdsl.engine.updates.admm import Admm
from cpdsl.thresholds import LIMITS


class Resting:
    def __init__(self, problem: Problem, tolerance: float, has_spare: bool) -> None:
        self.problem, self.search, self.has_spare = problem, problem.search, has_spare
        self.is_finish = tolerance <= self.search.tolerance
        self.feasible = max(0.01 * tolerance**0.5, 1e-10)  # the gap of ADMM that counts as closed
        has_admm = any(isinstance(update, Admm) for update in problem.updates)
        self.has_open_gaps = has_admm and self.search.resolution > 0
        self.slack = self.search.resolution or self.search.spare_gain
        self.span = LIMITS.resting * (1 + self.has_open_gaps) if self.search.resolution else LIMITS.race_every
        # With its gaps open ADMM's cost wavers by this share, and that alone must not stop the momentum.
        self.wavering = LIMITS.ranked * self.has_open_gaps

    def hasten(self) -> None:
        """Gauss-Newton steps chase the noise faster than sweeps do, and cost more."""
        self.slack = self.search.resolution or self.search.spare_gain * LIMITS.mixing_pace

    def horizon(self, sweeps: int) -> int:
        """The sweeps in which a start must be able to catch up."""
        is_short = self.search.resolution or (
            self.problem.has_curves and "adjournment" in self.search.descent
        )
        is_short = is_short and sweeps > 3 * LIMITS.race_every
        return LIMITS.floor_horizon if is_short else LIMITS.race_horizon

    def __call__(
        self, converged: np.ndarray, costs: Sequence[np.ndarray], live: np.ndarray, point: State, duals: Duals
    ) -> np.ndarray:
        """Which `live` starts are at rest, if those `converged` meet the tolerance.

        `costs` are those of all starts, after each sweep.
        """
        sweeps = len(costs)
        if not self.search.resolution and self.slack and sweeps % self.span == 0 and sweeps > self.span:
            is_slow = self._is_slow(costs, live)
            if is_slow.any() and not (self.is_finish and self.has_spare):
                is_slow &= has_spare(self.problem, point, costs[-1][live])
            converged = converged | is_slow
        if duals:
            converged = converged & (self.problem.primal_residual(duals) <= self.feasible)
        if self.search.resolution and sweeps >= 2 * LIMITS.resting:
            converged = converged | self._has_closed(self._is_slow(costs, live), costs[-1][live], duals)
        return converged

    def _is_slow(self, costs: Sequence[np.ndarray], live: np.ndarray) -> np.ndarray:
        """Compares the least costs of two spans of sweeps, as such a descent can go round in a circle."""
        sweeps, cost = len(costs), costs[-1][live]
        span = min(self.span, sweeps // 2)
        before, since = np.array(costs[-2 * span :])[:, live].reshape(2, span, -1).min(axis=1)
        pace = LIMITS.creeping * self.slack / LIMITS.race_every
        ranked = max(pace, LIMITS.ranked / LIMITS.resting * bool(self.search.resolution))
        is_rough = self.search.resolution and self.search.tolerance >= LIMITS.provisional
        if self.is_finish and (self.search.is_multiset or not is_rough):
            pace = min(ranked, pace / 10 * max(1, sweeps / LIMITS.tiring))
        else:
            pace = ranked
        pace *= LIMITS.untied if self.search.is_multiset and not is_rough else 1
        return np.maximum(before, cost) - np.minimum(before, since) <= pace * span * np.abs(cost)

    def _has_closed(self, is_resting: np.ndarray, cost: np.ndarray, duals: Duals) -> np.ndarray:
        """Starts are ranked with ADMM's gaps open. The last descent closes them once it is at rest."""
        if not self.is_finish:
            return is_resting
        closing = duals.get(CLOSING, 0)
        duals[CLOSING] = closing = closing + (is_resting | (closing > 0))
        harmless = np.sqrt(self.slack * LIMITS.creeping / 1000 * np.abs(cost) / self.problem.total)
        is_closed = self.problem.primal_residual(duals) <= np.maximum(
            self.feasible, harmless * (not self.has_open_gaps)
        )
        return (closing > 0) & (is_closed | (closing > LIMITS.closing))
