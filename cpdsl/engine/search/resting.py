"""When a start has come to rest, although its sweeps still gain more than the tolerance.

Some fits have no one minimum: the profile of an absent compound, or a spare component, follows the noise in
many ways that are all as good. Gains that are small beside the noise then mean nothing.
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
        # With its gaps open ADMM's cost wavers by this share, and that alone must not stop the momentum.
        self.wavering = LIMITS.ranked * self.has_open_gaps

    def horizon(self, sweeps: int) -> int:
        """The sweeps in which a start must be able to catch up."""
        is_short = self.search.resolution or "adjournment" in self.search.descent
        is_short = is_short and sweeps > 3 * LIMITS.race_every
        return LIMITS.floor_horizon if is_short else LIMITS.race_horizon

    def __call__(
        self, converged: np.ndarray, costs: Sequence[np.ndarray], live: np.ndarray, point: State, duals: Duals
    ) -> np.ndarray:
        """Which `live` starts are at rest, if those `converged` meet the tolerance.

        `costs` are those of all starts, after each sweep.
        """
        sweeps = len(costs)
        if self.search.spare_gain and sweeps % LIMITS.race_every == 0 and sweeps > LIMITS.race_every:
            converged = converged | self._only_fits_noise(costs, live, point)
        if duals:
            converged = converged & (self.problem.primal_residual(duals) <= self.feasible)
        if self.search.resolution and sweeps >= 2 * LIMITS.resting:
            converged = converged | self._has_closed(self._is_at_noise_floor(costs, live), duals)
        return converged

    def _is_at_noise_floor(self, costs: Sequence[np.ndarray], live: np.ndarray) -> np.ndarray:
        """Compares the least costs of two spans of sweeps, as such a descent can go round in a circle."""
        sweeps, cost = len(costs), costs[-1][live]
        span = min(LIMITS.resting * (1 + self.has_open_gaps), sweeps // 2)
        before, since = np.array(costs[-2 * span :])[:, live].reshape(2, span, -1).min(axis=1)
        share = self.search.resolution * sweeps / LIMITS.resting if self.is_finish else LIMITS.ranked
        allowed = min(share, LIMITS.ranked) * span / LIMITS.resting * np.abs(cost)
        return np.maximum(before, cost) - np.minimum(before, since) <= allowed

    def _has_closed(self, is_resting: np.ndarray, duals: Duals) -> np.ndarray:
        """Starts are ranked with ADMM's gaps open. The last descent closes them once it is at rest."""
        if not self.is_finish:
            return is_resting
        closing = duals.get(CLOSING, 0)
        duals[CLOSING] = closing = closing + (is_resting | (closing > 0))
        is_closed = self.problem.primal_residual(duals) <= self.feasible
        return (closing > 0) & (is_closed | (closing > LIMITS.closing))

    def _only_fits_noise(self, costs: Sequence[np.ndarray], live: np.ndarray, point: State) -> np.ndarray:
        cost = costs[-1][live]
        gain = costs[-1 - LIMITS.race_every][live] - cost
        is_slow = (
            np.abs(gain) < LIMITS.creeping * self.search.spare_gain / (10 if self.is_finish else 1) * cost
        )
        if not is_slow.any() or (self.is_finish and self.has_spare):
            return is_slow
        return is_slow & has_spare(self.problem, point, cost)
