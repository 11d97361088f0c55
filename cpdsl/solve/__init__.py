"""From a checked model to its solution: lower it, run the plan, and tune what the data must decide."""

from dataclasses import replace

import numpy as np

from cpdsl import engine
from cpdsl.engine.inspection import least_contribution
from cpdsl.ir import Model
from cpdsl.kernels.threads import one_thread
from cpdsl.lower import Lowered, Tuned, lower
from cpdsl.lower.weigh import estimates_level
from cpdsl.noise import overall_sd
from cpdsl.plan import Plan
from cpdsl.runtime import Runtime
from cpdsl.solution import Optimum, Solution
from cpdsl.solve import noise_estimation as noise
from cpdsl.solve import smoothing
from cpdsl.solve.baseline_search import BaselineSearch
from cpdsl.thresholds import LIMITS


def plan_for(model: Model, runtime: Runtime) -> Plan:
    return lower(model, runtime.memory).plan


@one_thread()
def solve(model: Model, runtime: Runtime) -> Solution:
    fit = _Fit(model, runtime)
    first = fit.lowered.plan
    strengths: dict[str, np.ndarray] = {}
    try:
        if noise.correlated_gaps(first) or any(noise.changes_the_fit(term, model) for term in model.terms):
            fit.search_and_estimate_noise()
        else:
            fit.search(first)
        if strengths := smoothing.choose_strengths(fit.lowered, fit.outcome):
            fit.resume(replace(fit.tuned, strengths=strengths))
    except KeyboardInterrupt:  # between two runs of the engine
        if not hasattr(fit, "outcome"):
            raise
        fit.outcome = replace(fit.outcome, interrupted=True, converged=False)

    outcome, tuned, plan, gain = fit.outcome, fit.tuned, fit.lowered.plan, 1.0
    if not tuned.weights and any(estimates_level(term, model) for term in model.terms):
        # A lone tensor's level changes nothing but the objective's unit.
        tuned = replace(tuned, weights=noise.estimate(tuned, model, first, fit.lowered, outcome).weights)
        gain = tuned.weights[plan.tensors[0].name] / plan.tensors[0].weight
    variables = fit.lowered.arranged(outcome.variables)
    unknowns = {name: expr.evaluate(variables) for name, expr in fit.lowered.originals.items()}
    reported = smoothing.as_reported(strengths, fit.lowered, outcome)
    noises = {term.name: noise.fitted_noise(tuned, term, unknowns) for term in model.terms}
    weights = {tensor.name: gain * tensor.weight for tensor in plan.tensors}
    weights |= {t.name: overall_sd(t, noises[t.name]) ** -2 for t in model.terms if t.name in tuned.noises}
    return Solution(
        unknowns=unknowns,
        objective=gain * outcome.objective,
        converged=outcome.converged,
        iterations=len(outcome.history),
        start_losses=tuple(np.maximum(gain * outcome.starts.cost, 0).tolist()),
        starts_at_best=len(outcome.agreement),
        history=np.maximum(gain * outcome.history, 0),
        tensor_weights=weights,
        plan=str(first),
        stages=tuple(name for name in first.search.stages if name in fit.stages),
        start_agreement=tuple(outcome.agreement.tolist()),
        strengths=reported,
        covariances=noise.named_covariances(tuned, model),
        downweighted=noise.downweighted(plan, outcome),
        noise=noises,
        interrupted=outcome.interrupted,
        warnings=first.warnings,
        optimum=Optimum(
            smoothing.at_strengths(fit.lowered.penalised, reported, gain), variables, fit.lowered.deferred
        ),
    )


class _Fit:
    outcome: engine.Outcome

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime, self.tuned, self.runs = model, runtime, Tuned(), 0
        self.lowered: Lowered = lower(model, runtime.memory)
        self.stages: set[str] = set()

    def search_and_estimate_noise(self) -> None:
        """A provisional fit measures the noise. The search that counts then runs with that noise."""
        plain = self.lowered.plan
        self._tune(noise.before_fitting(plain))
        search = self.lowered.plan.search
        if search.starts > 1:
            search = replace(search, tolerance=max(search.tolerance, LIMITS.provisional), checks=())
        self.search(replace(self.lowered.plan, search=search))
        first = self.outcome
        for searches in range(LIMITS.most_searches + 1):
            searched_with = self.tuned
            for rounds in range(LIMITS.noise_rounds):
                tuned = noise.estimate(self.tuned, self.model, plain, self.lowered, self.outcome)
                if (searches or rounds) and noise.change(self.tuned, tuned) < LIMITS.settled:
                    break
                self.resume(tuned)
            is_current = searches and noise.change(searched_with, self.tuned) < LIMITS.moved
            if is_current or search.starts == 1 or searches == LIMITS.most_searches:
                break
            if not searches and self._stands(first):
                break
            self.search(self.lowered.plan, self.outcome)

    def _stands(self, first: engine.Outcome) -> bool:
        """The first search counts too, if the noise has left its components alone and none could be
        swapped.
        """
        plan, outcome = self.lowered.plan, self.outcome
        return (
            outcome.converged
            and len(first.agreement) >= min(LIMITS.confirming, len(first.starts))
            and min(*first.agreement, engine.congruence(plan, first, outcome)) >= LIMITS.same_components
            and least_contribution(plan, outcome.variables) > outcome.objective
        )

    def search(self, plan: Plan, earlier: engine.Outcome | None = None) -> None:
        if not (earlier and earlier.interrupted):
            if "rough_baseline" in plan.search.stages:
                self.outcome = BaselineSearch(self.model, self.tuned, self.lowered, plan, self._next_runtime)(
                    earlier
                )
            else:
                self.outcome = engine.run(plan, self._next_runtime(), earlier)
            self.stages |= self.outcome.stages

    def resume(self, tuned: Tuned) -> None:
        if not self.outcome.interrupted:
            self._tune(tuned)
            self.outcome = engine.resume(self.lowered.plan, self._next_runtime(), self.outcome)
            self.stages |= self.outcome.stages

    def _tune(self, tuned: Tuned) -> None:
        self.tuned, self.lowered = tuned, lower(self.model, self.runtime.memory, tuned)

    def _next_runtime(self) -> Runtime:
        self.runs += 1
        folder = self.runtime.checkpoint
        return replace(self.runtime, checkpoint=folder and folder / str(self.runs))
