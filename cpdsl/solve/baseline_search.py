"""The search for a model with a baseline: on the data less a baseline that is held, and then with it.

Such starts confirm a fit only if letting go of the baseline leaves their components as they were.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from cpdsl import engine
from cpdsl.engine import Outcome
from cpdsl.engine.inspection import shared_by_neighbours
from cpdsl.ir import Model
from cpdsl.lower import Lowered, Tuned, lower
from cpdsl.plan import Plan
from cpdsl.runtime import Runtime
from cpdsl.solve.rough_baseline import without_baselines
from cpdsl.thresholds import LIMITS


@dataclass(frozen=True)
class BaselineSearch:
    model: Model
    tuned: Tuned
    lowered: Lowered
    plan: Plan
    next_runtime: Callable[[], Runtime]
    stages: set[str] = field(default_factory=set)

    def __call__(self, earlier: Outcome | None) -> Outcome:
        outcome = self._search(earlier)
        return replace(outcome, stages=outcome.stages | self.stages)

    def _search(self, best: Outcome | None) -> Outcome:
        if best is None:
            best, is_alike = self._held(None)
            # Peaks may leave no floor. Starts that held what came of that would only agree with it.
            for challenge in (partial(self._held, None, by_spectra=True), self._whole):
                if best.interrupted or (best.converged and (is_alike or self._leaves_only_noise(best))):
                    break
                rival, has_stayed = challenge()
                if is_alike := _least(rival) <= _least(best) * (1 + LIMITS.same_cost):
                    best, is_alike = rival, has_stayed
                best = replace(best, interrupted=rival.interrupted)
            if best.interrupted or (is_alike and self._is_confirmed(best)):
                return best
        for _ in range(LIMITS.held_rounds):
            again, is_alike = self._held(best)
            if again.interrupted or _least(again) > _least(best) * (1 + LIMITS.rival_cost):
                best = replace(best, interrupted=again.interrupted)
                break
            best = again
            if is_alike:
                return best
        if best.interrupted:
            return best
        # Starts on the whole model may beat a fit, but they seldom reach it.
        return engine.run(_one_round(self.plan), self.next_runtime(), best)

    def _whole(self) -> tuple[Outcome, bool]:
        brief = _brief(self.plan)
        outcome = engine.run(replace(brief, search=replace(brief.search, refiners=())), self.next_runtime())
        self.stages.update(outcome.stages)
        return outcome, True

    def _leaves_only_noise(self, outcome: Outcome) -> bool:
        """Along the baselines, within three standard errors. No other fit could then explain more."""
        return all(
            shared_by_neighbours(tensor, outcome.variables, each.slots[each.baseline[0]].mode)
            < 3 / math.sqrt(math.prod(tensor.cells.weighted.shape))
            for tensor in self.plan.tensors
            for each in tensor.added
            if each.baseline
        )

    def _is_confirmed(self, outcome: Outcome) -> bool:
        is_settled = (
            len(outcome.agreement) >= LIMITS.confirming or "more_starts" not in self.plan.search.checks
        )
        # A fit that gains by losing its pedestals had only stalled on them.
        has_stalled = outcome.objective * (1 + LIMITS.idle_share) < outcome.starts.cost.min()
        return outcome.converged and is_settled and not has_stalled

    def _held(self, fit: Outcome | None, by_spectra: bool = False) -> tuple[Outcome, bool]:
        """Over that fit's baseline, or else briefly over the floor. Also says whether the components
        stayed.
        """
        runtime, plan = self.next_runtime(), self.plan
        model = without_baselines(
            self.model, self.lowered.unknowns(fit.variables) if fit else None, by_spectra
        )
        held = lower(model, runtime.memory, self.tuned).plan
        checks = tuple(name for name in held.search.checks if name in plan.search.checks)
        tolerance = max(plan.search.tolerance, LIMITS.provisional)
        held = replace(held, search=replace(held.search, tolerance=tolerance, checks=checks))
        if fit is None:
            held, plan = _brief(held), _brief(plan)
        first = engine.run(held, runtime)
        total = sum(tensor.weight * tensor.cells.total for tensor in plan.tensors)
        outcome = engine.resume(plan, self.next_runtime(), replace(first, total=total))
        self.stages.update(["rough_baseline"], first.stages)
        is_alike = engine.congruence(held, first, outcome) >= LIMITS.same_components
        # What the held baseline got wrong can have hidden a compound that is smaller.
        is_alike &= _least(first) <= _least(outcome) * (1 + LIMITS.idle_share)
        return replace(outcome, interrupted=first.interrupted or outcome.interrupted), is_alike


def _brief(plan: Plan) -> Plan:
    """A first fit that takes longer is likely to be drifting, and other starts come first."""
    search = _one_round(plan).search
    return replace(
        plan, search=replace(search, max_iterations=min(search.max_iterations, LIMITS.relaxed_sweeps))
    )


def _one_round(plan: Plan) -> Plan:
    checks = tuple(name for name in plan.search.checks if name != "more_starts")
    return replace(plan, search=replace(plan.search, checks=checks))


def _least(outcome: Outcome) -> float:
    """Before any pedestal went to the baseline, which one fit may allow and another not."""
    return min(outcome.objective, float(outcome.starts.cost.min()))
