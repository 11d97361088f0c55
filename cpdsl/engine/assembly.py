"""Putting a plan's parts together into a problem."""

from collections.abc import Sequence

from cpdsl.engine.problem import Problem
from cpdsl.engine.sources import Source
from cpdsl.engine.terms import DataTerm, Pull
from cpdsl.engine.unit_gradient import UnitGradient
from cpdsl.engine.updates import update_for
from cpdsl.plan import Plan, Tensor


def problem_of(plan: Plan, sources: Sequence[Source]) -> Problem:
    springs = [Pull(spring.left, spring.right, spring.weight) for spring in plan.springs]
    kind = UnitGradient if plan.search.all_at_once else Problem
    return kind(
        [update_for(b, plan.search) for b in plan.blocks],
        [*_terms(plan.tensors, sources), *springs],
        plan.balances,
    )


def relaxed_problem_of(plan: Plan, sources: Sequence[Source]) -> Problem | None:
    if plan.relaxation is None:
        return None
    updates = [update_for(block, plan.search) for block in plan.relaxation.blocks]
    return Problem(updates, _terms(plan.relaxation.tensors, sources))


def _terms(tensors: Sequence[Tensor], sources: Sequence[Source]) -> list[DataTerm]:
    return [DataTerm(tensor, source) for tensor, source in zip(tensors, sources, strict=True)]
