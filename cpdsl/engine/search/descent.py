"""The one outer loop: block coordinate descent for a stack of starts at once.

Each sweep begins at x + β (x − x_before), with β = (k − 1) / (k + 1) after k accepted sweeps, and a sweep
that raises the cost resets k: extrapolation with restarts, as in Ang and Gillis (2019).
"""

from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from cpdsl.engine.monitor import Monitor
from cpdsl.engine.objective.views import CLOSING, Duals, State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.following import are_following, may_follow
from cpdsl.engine.search.resting import Resting
from cpdsl.thresholds import LIMITS

_KEPT_IN = {"point": "final", "duals": "final_duals"}
K = TypeVar("K")


@dataclass(frozen=True)
class Starts:
    """Where each start stands."""

    state: State
    cost: np.ndarray
    converged: np.ndarray
    histories: list[np.ndarray]  # the cost after each of its sweeps
    duals: Duals = field(default_factory=dict)

    @staticmethod
    def fresh(state: State) -> "Starts":
        count = len(next(iter(state.values())))
        return Starts(state, np.full(count, np.inf), np.zeros(count, bool), [np.empty(0)] * count)

    @staticmethod
    def join(groups: list["Starts"]) -> "Starts":
        return Starts(
            stack([group.state for group in groups]),
            np.concatenate([group.cost for group in groups]),
            np.concatenate([group.converged for group in groups]),
            [history for group in groups for history in group.histories],
            stack([group.duals for group in groups]),
        )

    def __len__(self) -> int:
        return len(self.cost)

    def take(self, chosen: np.ndarray | list[int]) -> "Starts":
        state, histories = take(self.state, chosen), [self.histories[n] for n in chosen]
        return Starts(state, self.cost[chosen], self.converged[chosen], histories, take(self.duals, chosen))

    def best(self) -> "Starts":
        return self.take([int(self.cost.argmin())])

    def improved(self, places: np.ndarray, others: "Starts") -> "Starts":
        """Each of `others` takes the place of a start, if it is better."""
        is_better = others.cost + LIMITS.loose * np.abs(others.cost) < self.cost[places]
        chosen = np.arange(len(self))
        chosen[places[is_better]] = len(self) + np.flatnonzero(is_better)
        return Starts.join([self, others]).take(chosen) if is_better.any() else self


def take(arrays: dict[K, np.ndarray], chosen: np.ndarray | list[int]) -> dict[K, np.ndarray]:
    return {name: values[chosen] for name, values in arrays.items()}


def stack(groups: list[dict[K, np.ndarray]]) -> dict[K, np.ndarray]:
    shared = [name for name in groups[0] if all(name in group for group in groups)]
    return {name: np.concatenate([group[name] for group in groups]) for name in shared}


def descend(
    problem: Problem,
    starts: Starts,
    tolerance: float,
    limit: int,
    monitor: Monitor,
    to_beat: float = np.inf,
    floor: float = -np.inf,
) -> Starts:
    """Run until each start has converged, is hopeless, or has had `limit` sweeps in all.

    `to_beat` is the cost of a converged start that is not among these. A start also stops below `floor`.
    """
    budget = np.array([limit - len(history) for history in starts.histories])
    if monitor.interrupted or (budget <= 0).all():
        return replace(starts, converged=np.zeros(len(budget), bool))
    run = _Descent(problem, starts, budget, tolerance, to_beat, monitor.has_spare)
    monitor.begin(run.groups)
    try:
        while len(run.live["start"]):
            try:
                run.step(floor)
            except np.linalg.LinAlgError:
                run.retire(run.failing())
            else:
                monitor.tick(run.groups, run.log["costs"], tolerance)
    except KeyboardInterrupt:
        monitor.interrupted = True
        run.retire(np.ones(len(run.live["start"]), bool))
    else:
        monitor.end(run.groups)
    monitor.acted.update(
        ["momentum"] * run.has_momentum,
        ["racing"] * run.has_raced,
        ["noise_floor"] * (problem.search.resolution > 0),
    )
    costs, sweeps = np.reshape(run.log["costs"], (-1, len(budget))), run.ended["sweeps"]
    histories = [np.concatenate([old, costs[: sweeps[n], n]]) for n, old in enumerate(starts.histories)]
    ended = Starts(run.final, run.ended["cost"], run.ended["converged"], histories, run.final_duals)
    return ended.take(run.ended["leader"]) if run.may_follow else ended


class _Descent:
    """All that changes is in `groups`, as arrays, so that a run can be saved and resumed."""

    def __init__(
        self,
        problem: Problem,
        starts: Starts,
        budget: np.ndarray,
        tolerance: float,
        to_beat: float,
        has_spare: bool,
    ) -> None:
        self.problem, self.tolerance, self.to_beat = problem, tolerance, to_beat
        self.has_momentum, self.races = (name in problem.search.descent for name in ("momentum", "racing"))
        # On compressed data the cost comes from a difference, which limits its digits.
        self.noise = problem.total * (0.0 if problem.is_exact else 3e-15)
        self.perfect = problem.total * max((tolerance / 100) ** 2, 1e-28 if problem.is_exact else 1e-14)
        self.resting = Resting(problem, tolerance, has_spare)
        self.may_follow = len(budget) > 1 and may_follow(problem)
        self.huge = 1e30 * max(1, *(term.misfit.total**0.5 for term in problem.data))
        count, self.has_raced = len(budget), False
        self.point, self.trial, self.final = dict(starts.state), dict(starts.state), dict(starts.state)
        self.duals = {key: values for key, values in starts.duals.items() if key != CLOSING}
        self.final_duals = dict(self.duals)
        self.live = {
            "start": np.arange(count),
            "cost": starts.cost,
            "earlier": np.full(count, np.inf),
            "budget": budget,
        }
        self.live |= {"streak": np.zeros(count), "stalled": np.zeros(count, int)}
        self.ended = {
            "cost": starts.cost.copy(),
            "converged": np.zeros(count, bool),
            "sweeps": np.zeros(count, int),
            "leader": np.arange(count),
            "known": np.full(1, to_beat),  # the least cost of a converged start
        }
        self.log: dict = {"costs": []}
        self.groups = {
            name: getattr(self, name)
            for name in ("point", "trial", "final", "duals", "final_duals", "live", "ended", "log")
        }

    def step(self, floor: float) -> None:
        live, problem = self.live, self.problem
        swept = problem.sweep(self.trial, duals := dict(self.duals))
        cost = problem.cost(swept, duals)
        self.duals.update(duals)
        gain = live["cost"] - cost
        ceiling = np.maximum(LIMITS.diverged * problem.total, 2 * live["cost"])
        is_sound = (cost < ceiling) & (cost > -1e-6 * problem.total)  # else cancellation has eaten its digits
        is_plain = live["streak"] <= 1  # no momentum yet
        size = np.abs(cost)
        is_lower = gain >= 0 if problem.is_monotone else is_plain | (gain >= -self.resting.wavering * size)
        accepted, is_stalled = is_sound & is_lower, np.abs(gain) <= self.tolerance * size + self.noise
        stalled = np.where(is_stalled, live["stalled"] + 1, live["stalled"] * ~accepted)
        streak = (live["streak"] + 1) * accepted if self.has_momentum else live["streak"]
        if np.count_nonzero(accepted) < len(accepted):
            if problem.is_monotone:  # such a sweep can only fail by rounding, so no more is to be gained
                stalled[is_plain & is_sound & ~accepted] = LIMITS.patience
            cost = np.where(accepted, cost, live["cost"])
            keep = accepted[:, None, None]
            swept |= {name: np.where(keep, swept[name], self.point[name]) for name in problem.variables}
        self.trial.update(swept)
        if self.has_momentum:
            momentum = (np.maximum(streak - 1, 0) / (streak + 1))[:, None, None]
            for name in problem.variables:
                self.trial[name] = ahead = swept[name] - self.point[name]
                ahead *= momentum
                ahead += swept[name]
        self.point.update(swept)
        live.update(cost=cost, stalled=stalled, streak=streak)

        self.ended["cost"][live["start"]] = cost
        self.log["costs"].append(self.ended["cost"].copy())
        sweeps = len(self.log["costs"])
        converged = (stalled >= LIMITS.patience) | (np.abs(cost) <= self.perfect)
        # The rest of the way to a known minimum is known too.
        if self.races and (known := self.ended["known"][0]) < np.inf:
            converged |= (cost >= known) & (cost + np.abs(gain) <= known + LIMITS.joined * abs(known))
        converged = self.resting(converged, self.log["costs"], live["start"], self.point, self.duals)
        stopped = converged | (cost < floor) | (live["budget"] <= sweeps) | (is_plain & ~is_sound)
        if self.races and sweeps % LIMITS.race_every == 0:
            stopped |= (is_hopeless := self._is_hopeless(sweeps))
            self.has_raced |= bool(is_hopeless.any())
        if sweeps % LIMITS.race_every == 0:  # sizes can run away between factors while the cost stays put
            stopped |= (
                np.max([np.abs(swept[name]).max(axis=(1, 2)) for name in problem.variables], axis=0)
                > self.huge
            )
        if self.may_follow and sweeps % LIMITS.follow_every == 0:
            stopped |= self._follow()
        if np.count_nonzero(stopped):
            self.ended["converged"][live["start"]] = converged
            self.ended["known"][0] = cost[converged].min(initial=self.ended["known"][0])
            self.retire(stopped)

    def _follow(self) -> np.ndarray:
        starts, leaders, best = self.live["start"], self.ended["leader"], self.ended["cost"].argmin()
        if (starts == best).all():
            return np.zeros(len(starts), bool)
        state, at = (self.point, np.searchsorted(starts, best)) if best in starts else (self.final, best)
        leader = [[factor[at] for factor in term.factors(state)] for term in self.problem.data]
        is_following = are_following(self.problem, self.point, leader) & (starts != best)
        leaders[starts[is_following]] = best
        leaders[:] = leaders[leaders]
        return is_following

    def _is_hopeless(self, sweeps: int) -> np.ndarray:
        live, ended = self.live, self.ended
        best = min(ended["cost"].min(), self.to_beat)
        behind, pace = live["cost"] - best, (live["earlier"] - live["cost"]) / LIMITS.race_every
        live["earlier"], search = live["cost"], self.problem.search
        is_agreed = 2 * np.count_nonzero(ended["leader"] == ended["cost"].argmin()) > len(ended["cost"]) + 1
        horizon = LIMITS.agreed_horizon if is_agreed else self.resting.horizon(sweeps)
        is_hopeless = (behind > horizon * np.abs(pace)) & (behind > LIMITS.race_margin * abs(best))
        if ended["converged"].any() and sweeps > LIMITS.overtime(ended["sweeps"][ended["converged"]].min()):
            behind = live["cost"] - ended["cost"][ended["converged"]].min() + 1e-6 * abs(best)
            is_hopeless |= behind > horizon * np.maximum(pace, 0)
            # A small lead with ADMM's gaps still open is owed to them, so it does not count.
            is_adrift = (behind < 0) & (-behind < LIMITS.rival_cost * abs(best)) & (search.resolution == 0)
            is_adrift &= self.problem.primal_residual(self.duals) > self.resting.feasible
            ended["cost"][live["start"][is_adrift]] -= behind[is_adrift] - 2e-6 * abs(best)
            is_hopeless |= is_adrift
        return is_hopeless

    def failing(self) -> np.ndarray:
        """After a sweep has failed: the starts that fail by themselves, or else all."""

        def fails(start: list[int]) -> bool:
            try:
                self.problem.sweep(take(self.trial, start), take(self.duals, start))
            except np.linalg.LinAlgError:
                return True
            return False

        failed = np.array([fails([n]) for n in range(len(self.live["start"]))])
        return failed if failed.any() else ~failed

    def retire(self, stopped: np.ndarray) -> None:
        leaving, count = self.live["start"][stopped], len(self.ended["cost"])
        self.ended["sweeps"][leaving] = len(self.log["costs"])
        for running, final in ((self.groups[name], self.groups[end]) for name, end in _KEPT_IN.items()):
            for name, values in running.items():
                kept = final[name] if name in final else np.zeros((count, *values.shape[1:]))
                final[name] = kept = kept.astype(values.dtype)
                kept[leaving] = values[stopped]
        for name in ("point", "trial", "duals", "live"):
            self.groups[name].update(take(self.groups[name], ~stopped))
