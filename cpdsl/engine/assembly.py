"""Putting a plan's parts together into a problem."""

from collections.abc import Sequence

from cpdsl.engine.joint_steps import problem_with
from cpdsl.engine.objective.terms import DataTerm, Proximity, data_term
from cpdsl.engine.problem import Problem
from cpdsl.engine.tensor.misfit import Misfit
from cpdsl.engine.unit_gradient import UnitGradient
from cpdsl.engine.updates import update_for
from cpdsl.plan import Plan, PlannedTensor


def problem_of(plan: Plan, misfits: Sequence[Misfit]) -> Problem:
    soft_couplings = [
        Proximity(coupling.left, coupling.right, coupling.weight) for coupling in plan.soft_couplings
    ]
    kind = UnitGradient if plan.search.method.startswith("unit_gradient") else problem_with
    return kind(
        [update_for(b, plan.search) for b in plan.blocks],
        [*_terms(plan.tensors, misfits), *soft_couplings],
        plan.balances,
    )


def relaxed_problem_of(plan: Plan, misfits: Sequence[Misfit]) -> Problem | None:
    if plan.relaxation is None:
        return None
    updates = [update_for(block, plan.search) for block in plan.relaxation.blocks]
    return Problem(updates, _terms(plan.relaxation.tensors, misfits))


def _terms(tensors: Sequence[PlannedTensor], misfits: Sequence[Misfit]) -> list[DataTerm]:
    return [data_term(tensor, misfit) for tensor, misfit in zip(tensors, misfits, strict=True)]
