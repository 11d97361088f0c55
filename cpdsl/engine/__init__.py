"""Runs a plan: rounds of starts on a surrogate, whose best are finished on the real objective."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cpdsl.engine.assembly import problem_of, relaxed_problem_of
from cpdsl.engine.monitor import Monitor
from cpdsl.engine.objective.views import State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.agreement import agreeing, congruences, is_confirmed
from cpdsl.engine.search.descent import Starts, take
from cpdsl.engine.search.exploration import Exploration
from cpdsl.engine.search.finish import Finished, finish, restore_feasibility
from cpdsl.engine.search.levelling import levelled, with_fitted_baselines
from cpdsl.engine.search.spare import has_spare
from cpdsl.engine.search.surrogate import surrogate_misfits
from cpdsl.engine.tensor.device import tasks_for
from cpdsl.engine.tensor.majorisers import exact_misfit
from cpdsl.engine.tensor.misfit import Misfit
from cpdsl.plan import Plan
from cpdsl.runtime import InProcess, Phase, Runtime
from cpdsl.thresholds import LIMITS
from cpdsl.wording import counted


@dataclass(frozen=True)
class Outcome:
    variables: dict[str, np.ndarray]  # each as [row, column]
    objective: float
    converged: bool
    history: np.ndarray
    starts: Starts  # all of them
    total: float  # the cost of a model that is all zero
    agreement: np.ndarray  # with the best start, of each start that reached its cost
    stages: frozenset[str]  # those that acted
    interrupted: bool


@np.errstate(all="ignore")  # a start that overflows is stopped at its last sound point
def run(plan: Plan, runtime: Runtime, earlier: Outcome | None = None) -> Outcome:
    """Search from new starts. An `earlier` outcome, under other noise, stands unless they do better."""
    return _Search(plan, runtime).search(earlier.starts.best() if earlier else None)


@np.errstate(all="ignore")
def resume(plan: Plan, runtime: Runtime, earlier: Outcome) -> Outcome:
    """Take the starts of a plan with other noise or strengths, or without baselines, to the optimum of
    this one.
    """
    return _Search(plan, runtime).resume(earlier)


def congruence(plan: Plan, first: Outcome, second: Outcome) -> float:
    """Of the worst matched of this plan's components."""
    problem = problem_of(plan, [Misfit(tensor.cells, InProcess()) for tensor in plan.tensors])
    state = {
        name: np.stack([first.variables[name].T, second.variables[name].T]) for name in problem.variables
    }
    return float(congruences(problem, state, 0)[1])


class _Search:
    def __init__(self, plan: Plan, runtime: Runtime) -> None:
        self.plan, self.cluster = plan, runtime.cluster
        self.monitor = Monitor(runtime.progress, runtime.checkpoint)
        tasks = tasks_for(runtime)
        self.exact = problem_of(plan, [exact_misfit(tensor, tasks) for tensor in plan.tensors])
        self.acted = self.monitor.acted

    def search(self, incumbent: Starts | None) -> Outcome:
        starts = self._costed(incumbent) if incumbent else None
        try:
            for finished, surrogate in self._rounds_until_faithful(incumbent):
                starts = self._challenged(
                    finished.starts, starts, surrogate if finished.is_faithful else None
                )
            assert starts
            while self._wants_more(starts):
                self.acted.add("more_starts")
                numbers = range(len(starts), len(starts) + self.plan.search.starts)
                starts = Starts.join([starts, self._round(surrogate, numbers).starts])
        except KeyboardInterrupt:  # between two descents
            if starts is None:
                raise
            self.monitor.interrupted = True
        return self._outcome(starts)

    def resume(self, earlier: Outcome) -> Outcome:
        is_corrected = "gradient_correction" in self.plan.search.stages
        surrogate = self._surrogate(None, 1) if is_corrected else self.exact
        costs = earlier.starts.cost * self.exact.total / earlier.total
        state = earlier.starts.state
        if len(state) < len(self.exact.variables):
            fitted = with_fitted_baselines(self.exact, earlier.starts.best().state)
            state = take(fitted, [0] * len(costs)) | state
        starts = replace(Starts.fresh(state), cost=costs)
        before = {name: values.T[None] for name, values in earlier.variables.items()}
        return self._outcome(finish(self.exact, surrogate, starts, self.monitor).starts, before)

    def _rounds_until_faithful(self, anchor: Starts | None) -> Iterator[tuple[Finished, Problem]]:
        """On the planned cores; on larger ones, unless gaps were filled in; and then on the data itself."""
        search, size = (
            self.plan.search,
            int(not {"compression", "chi_square"}.isdisjoint(self.plan.search.stages)),
        )
        for is_last in (False, False, True):
            surrogate = self._surrogate(anchor, size)
            is_checked = "check_surrogate" in search.stages and surrogate is not self.exact and not is_last
            finished = self._round(surrogate, range(search.starts), is_checked)
            yield finished, surrogate
            if finished.is_faithful or self.monitor.interrupted:
                return
            self.acted.add("check_surrogate")
            is_imputed = any(term.misfit.gain < 1 for term in surrogate.data)
            may_grow = size == 1 and not is_imputed and not self.exact.local
            anchor, size = finished.starts, LIMITS.larger_core if may_grow else 0

    def _challenged(self, starts: Starts, other: Starts | None, surrogate: Problem | None) -> Starts:
        """A better start from before takes the place of the best, and so has one vote."""
        if other is None or not other.cost[0] < starts.cost.min():
            return starts
        if surrogate and not self.monitor.interrupted:
            other = finish(self.exact, surrogate, other, self.monitor).starts
        return starts.improved(starts.cost.argmin(0, keepdims=True), other)

    def _costed(self, start: Starts) -> Starts:
        return replace(Starts.fresh(start.state), cost=self.exact.fresh_cost(start.state))

    def _wants_more(self, starts: Starts) -> bool:
        """More starts cannot help a best one that ran out of iterations."""
        is_allowed = "more_starts" in self.plan.search.stages and len(starts) < LIMITS.most_starts
        is_sound = starts.best().converged[0] and not self.monitor.interrupted
        return is_allowed and is_sound and not is_confirmed(self.exact, starts, self.monitor.has_spare)

    def _surrogate(self, anchor: Starts | None, core_size: int) -> Problem:
        self.monitor.stage("compressing", Phase.COMPRESSING)
        misfits = surrogate_misfits(self.exact, anchor, core_size, self.monitor)
        is_same = misfits == [term.misfit for term in self.exact.data]
        return self.exact if is_same else problem_of(self.plan, misfits)

    def _round(self, surrogate: Problem, numbers: range, is_checked: bool = False) -> Finished:
        self.monitor.stage(f"running {counted(len(numbers), 'more start' if numbers.start else 'start')}")
        relaxed = relaxed_problem_of(self.plan, [term.misfit for term in surrogate.data])
        explore = Exploration(self.plan, surrogate, relaxed)
        size = -(-len(numbers) // -(-len(numbers) // LIMITS.batch))
        first, *rest = (numbers[at : at + size] for at in range(0, len(numbers), size))
        if self.cluster and rest:
            batches = list(self.cluster.map(explore, [first, *rest]))
        else:
            batches = [explore(first, self.monitor)]
            batches += (explore(batch, self.monitor) for batch in rest if not self.monitor.interrupted)
        self.acted.update(*(acted for _, acted in batches))
        explored = Starts.join([starts for starts, _ in batches])
        # In the finish a spare component may come to share a compound, and then it looks needed.
        best = explored.best()
        self.monitor.has_spare = bool(has_spare(surrogate, best.state, best.cost)[0])
        self.acted.update(["spare_components"] * self.monitor.has_spare)
        return finish(self.exact, surrogate, explored, self.monitor, is_checked)

    def _outcome(self, starts: Starts, before: State | None = None) -> Outcome:
        best = starts.best()
        if "level_baseline" in self.plan.search.stages:
            best = levelled(self.exact, best, before, self.monitor)
        if "restore_feasibility" in self.plan.search.stages:
            self.acted.add("restore_feasibility")
            best = restore_feasibility(self.exact, best)
        alike = starts.take(np.flatnonzero(agreeing(self.exact, starts, self.monitor.has_spare)))
        return Outcome(
            {name: values[0].T for name, values in best.state.items()},
            max(float(best.cost[0]), 0.0),
            bool(best.converged[0]),
            best.histories[0],
            replace(starts, duals={}),
            self.exact.total,
            congruences(self.exact, alike.state, int(alike.cost.argmin())),
            frozenset(self.acted),
            self.monitor.interrupted,
        )
