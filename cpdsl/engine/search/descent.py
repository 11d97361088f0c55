"""The one outer loop: block coordinate descent for a stack of starts at once.

Each sweep begins at x + β (x − x_before), with β = (k − 1) / (k + 1) after k accepted sweeps, and a sweep
that raises the cost resets k: extrapolation with restarts, as in Ang and Gillis (2019).
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from cpdsl.engine.monitor import Monitor
from cpdsl.engine.objective.views import CLOSING, JOINT_STEPS, Duals, State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.mixing import FIRST_DAMPING, Step, mixing_for
from cpdsl.engine.search.racing import Race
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
                monitor.tick(run.groups, run.ended["cost"])
    except KeyboardInterrupt:
        monitor.interrupted = True
        run.retire(np.ones(len(run.live["start"]), bool))
    else:
        monitor.end(run.groups)
    monitor.acted.update(
        ["momentum"] * run.has_momentum,
        ["mixing"] * bool(run.ended["mixed"][0]),
        ["racing"] * bool(run.race and run.race.has_acted),
        ["joint_steps"] * (JOINT_STEPS in run.final_duals),
        ["noise_floor"] * (problem.search.resolution > 0),
    )
    costs, sweeps = np.reshape(run.log["costs"], (-1, len(budget))), run.ended["sweeps"]
    histories = [np.concatenate([old, costs[: sweeps[n], n]]) for n, old in enumerate(starts.histories)]
    ended = Starts(run.final, run.ended["cost"], run.ended["converged"], histories, run.final_duals)
    return ended.take(run.ended["leader"]) if run.race and run.race.may_follow else ended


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
        self.problem, self.tolerance, count = problem, tolerance, len(budget)
        self.has_momentum = "momentum" in problem.search.descent
        # On compressed data the cost comes from a difference, which limits its digits.
        self.noise = problem.total * (0.0 if problem.is_exact else 3e-15)
        self.perfect = problem.total * max((tolerance / 100) ** 2, 1e-28 if problem.is_exact else 1e-14)
        self.resting = Resting(problem, tolerance, has_spare)
        self.mixing = mixing_for(problem)
        self.is_fresh = bool(np.isinf(starts.cost).any())
        self.huge = 1e30 * max(1, *(term.misfit.total**0.5 for term in problem.data))
        self.point, self.trial, self.final = dict(starts.state), dict(starts.state), dict(starts.state)
        self.duals = {key: values for key, values in starts.duals.items() if key != CLOSING}
        self.final_duals = dict(self.duals)
        self.live = {
            "start": np.arange(count),
            "cost": starts.cost,
            "budget": budget,
            "streak": np.zeros(count),
            "stalled": np.zeros(count, int),
            "damping": np.full(count, FIRST_DAMPING),
            "is_mixed": np.ones(count, bool),  # its last Gauss-Newton step gained next to nothing
        }
        self.ended = {
            "cost": starts.cost.copy(),
            "converged": np.zeros(count, bool),
            "sweeps": np.zeros(count, int),
            "mixed": np.zeros(1, int),  # the last sweep that began after a Gauss-Newton step
        }
        races = "racing" in problem.search.descent
        self.race = Race(problem, self.resting, to_beat, self.live, self.ended) if races else None
        self.log: dict = {"costs": []}
        self.groups = {
            name: getattr(self, name)
            for name in ("point", "trial", "final", "duals", "final_duals", "live", "ended", "log")
        }

    def step(self, floor: float) -> None:
        live, problem = self.live, self.problem
        mixed = self._mixed()
        swept = problem.sweep(mixed.state if mixed else self.trial, duals := dict(self.duals))
        cost = problem.cost(swept, duals)
        self.duals.update(duals)
        gain = live["cost"] - cost
        ceiling = np.maximum(LIMITS.diverged * problem.total, 2 * live["cost"])
        is_sound = (cost < ceiling) & (cost > -1e-6 * problem.total)  # else cancellation has eaten its digits
        is_plain = live["streak"] <= (-1 if mixed else 1)  # neither extrapolated nor mixed
        size = np.abs(cost)
        is_lower = gain >= 0 if problem.is_monotone else is_plain | (gain >= -self.resting.wavering * size)
        accepted, is_stalled = is_sound & is_lower, np.abs(gain) <= self.tolerance * size + self.noise
        stalled = np.where(is_stalled, live["stalled"] + 1, live["stalled"] * ~accepted)
        streak = (live["streak"] + 1) * accepted if self.has_momentum else live["streak"]
        if mixed:
            streak, unmixed = np.where(accepted, 1, live["streak"]), dict(self.trial)
            live["damping"] = mixed.next_damping(live["damping"], gain)
            live["is_mixed"] = ~(np.abs(gain) > LIMITS.mixed * self.tolerance * size + self.noise)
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
        if mixed:  # after a failed step the momentum goes on as if nothing had happened
            self.trial.update({n: np.where(accepted[:, None, None], swept[n], unmixed[n]) for n in unmixed})
        self.point.update(swept)
        live.update(cost=cost, stalled=stalled, streak=streak)

        self.ended["cost"][live["start"]] = cost
        self.log["costs"].append(self.ended["cost"].copy())
        sweeps = len(self.log["costs"])
        converged = ((stalled >= LIMITS.patience) & live["is_mixed"]) | (np.abs(cost) <= self.perfect)
        if self.race:
            converged |= self.race.has_joined(gain)
        converged = self.resting(converged, self.log["costs"], live["start"], self.point, self.duals)
        stopped = converged | (cost < floor) | (live["budget"] <= sweeps) | (is_plain & ~is_sound)
        if self.race:
            stopped |= self.race.stops(sweeps, self.point, self.final, self.duals)
        if sweeps % LIMITS.race_every == 0:  # sizes can run away between factors while the cost stays put
            sizes = [np.abs(swept[name]).max(axis=(1, 2)) for name in problem.variables]
            stopped |= np.max(sizes, axis=0) > self.huge
        if np.count_nonzero(stopped):
            self.ended["converged"][live["start"]] = converged
            if self.race:
                self.race.note(converged)
            self.retire(stopped)

    def _mixed(self) -> Step | None:
        """Sweeps get as much time as the steps between them, so that idle steps at most halve the pace."""
        if not self.mixing:
            return None
        sweeps, live, last = len(self.log["costs"]), self.live, self.ended["mixed"]
        cost = self.mixing.cost(len(live["cost"]))
        if last[0]:
            self.resting.hasten()
            is_stalled = live["stalled"].min() >= LIMITS.patience
            is_due = is_stalled or sweeps - last[0] >= max(cost, LIMITS.mixing_interval)
        else:
            span = LIMITS.mixing_interval if self.is_fresh else 1
            is_due = sweeps > max(2 * span, cost) and sweeps % span == 0
            is_due = is_due and self._sweeps_left(span) > LIMITS.unmixed * (2 + cost)
        if is_due:
            last[0], live["is_mixed"] = sweeps, np.ones(len(live["cost"]), bool)
            with suppress(np.linalg.LinAlgError):
                return self.mixing(self.point, live["damping"])
        return None

    def _sweeps_left(self, span: int) -> float:
        """For the median start, if its gains go on falling as they did from one span of sweeps to the
        next.
        """
        first, second, last = (self.log["costs"][-1 - n * span][self.live["start"]] for n in (2, 1, 0))
        gain = np.maximum((second - last) / (span * self.tolerance * np.abs(last)), 1)
        rate = np.maximum(np.log((first - second) / (second - last)), 1e-3)
        return float(np.sort(np.nan_to_num(span * np.log(gain) / rate))[len(last) // 2])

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
