"""Stopping the starts that cannot change the outcome: those that follow the best, or will never catch up."""

import numpy as np

from cpdsl.engine.objective.views import Duals, State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.following import are_following, may_follow
from cpdsl.engine.search.resting import Resting
from cpdsl.thresholds import LIMITS


class Race:
    """It reads and changes the descent's records of the `live` starts, and of all (`ended`)."""

    def __init__(self, problem: Problem, resting: Resting, to_beat: float, live: dict, ended: dict) -> None:
        self.problem, self.resting, self.to_beat = problem, resting, to_beat
        self.live, self.ended, count = live, ended, len(live["start"])
        self.may_follow, self.has_acted = count > 1 and may_follow(problem), False
        live["earlier"] = np.full(count, np.inf)
        ended["leader"], ended["known"] = np.arange(count), np.full(1, to_beat)

    def has_joined(self, gain: np.ndarray) -> np.ndarray | bool:
        """The rest of the way to a known minimum is known too."""
        cost, known = self.live["cost"], self.ended["known"][0]
        if known == np.inf:
            return False
        rounding = LIMITS.exact * self.problem.total  # towards an exact fit, starts can creep without end
        highest = max(known + LIMITS.joined * abs(known), rounding)
        return (cost >= known) & (cost + np.abs(gain) <= highest)

    def note(self, converged: np.ndarray) -> None:
        self.ended["known"][0] = self.live["cost"][converged].min(initial=self.ended["known"][0])

    def stops(self, sweeps: int, point: State, final: State, duals: Duals) -> np.ndarray | bool:
        stopped: np.ndarray | bool = False
        if sweeps % LIMITS.race_every == 0:
            stopped = self._is_hopeless(sweeps, duals)
        if self.may_follow and sweeps % LIMITS.follow_every == 0:
            stopped = stopped | self._follow(point, final)
        self.has_acted = self.has_acted or (stopped is not False and bool(np.any(stopped)))
        return stopped

    def _best(self) -> int:
        """A follower's cost is out of date."""
        leaders = self.ended["leader"]
        return int(leaders[self.ended["cost"][leaders].argmin()])

    def _follow(self, point: State, final: State) -> np.ndarray:
        starts, leaders, best = self.live["start"], self.ended["leader"], self._best()
        if (is_following := starts != best).any():
            state, at = (final, best) if is_following.all() else (point, int(is_following.argmin()))
            leader = [[factor[at] for factor in term.factors(state)] for term in self.problem.data]
            is_following &= are_following(self.problem, point, leader)
            leaders[starts[is_following]] = best
            leaders[:] = leaders[leaders]
        return is_following

    def _is_hopeless(self, sweeps: int, duals: Duals) -> np.ndarray:
        live, ended, leader = self.live, self.ended, self._best()
        best = min(ended["cost"][leader], self.to_beat)
        behind, pace = live["cost"] - best, (live["earlier"] - live["cost"]) / LIMITS.race_every
        live["earlier"], search = live["cost"], self.problem.search
        # The more starts of a round have found the best one's components, the less the others can add.
        agreeing = np.count_nonzero(ended["leader"] == leader) * min(1, LIMITS.starts / len(ended["cost"]))
        horizon = min(self.resting.horizon(sweeps), LIMITS.race_horizon / agreeing**2)
        is_hopeless = (behind > horizon * np.abs(pace)) & (behind > LIMITS.race_margin * abs(best))
        if ended["converged"].any() and sweeps > LIMITS.overtime(ended["sweeps"][ended["converged"]].min()):
            behind = live["cost"] - ended["cost"][ended["converged"]].min() + 1e-6 * abs(best)
            is_hopeless |= behind > horizon * np.maximum(pace, 0)
            # A small lead with ADMM's gaps still open is owed to them, so it does not count.
            is_adrift = (behind < 0) & (-behind < LIMITS.rival_cost * abs(best)) & (search.resolution == 0)
            is_adrift &= self.problem.primal_residual(duals) > self.resting.feasible
            ended["cost"][live["start"][is_adrift]] -= behind[is_adrift] - 2e-6 * abs(best)
            is_hopeless |= is_adrift
        return is_hopeless
