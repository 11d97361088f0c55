"""Lowering: from a checked model to a solver plan, by steps that each say why and can be undone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cpdsl.errors import Diagnostic
from cpdsl.ir import Constraint, MatrixExpr, Model
from cpdsl.lower.blocks import blocks_of
from cpdsl.lower.conventions import conventional
from cpdsl.lower.counts import with_offset
from cpdsl.lower.exprs import all_or, tidy, view_of
from cpdsl.lower.indeterminacies import Indeterminacies, Use, factor_names
from cpdsl.lower.merge import merge
from cpdsl.lower.multisets import Absorbed, absorb_scores
from cpdsl.lower.penalties import balances, with_penalties_reweighted, with_strengths
from cpdsl.lower.relax import is_nonnegative, is_plain, relax
from cpdsl.lower.scale import place_scale
from cpdsl.lower.search import has_one_minimum, search_for
from cpdsl.lower.slice_bases import without_slice_bases
from cpdsl.lower.tensors import core_shape, slots_of, summed
from cpdsl.lower.tuned import Tuned
from cpdsl.lower.uniqueness import ambiguities
from cpdsl.lower.weigh import tensor_weight, unit_free_weights, weigh
from cpdsl.plan import Decision, Given, Plan, PlannedTensor, SoftCoupling
from cpdsl.summands import flattened

__all__ = ["Lowered", "Tuned", "lower"]


@dataclass(frozen=True)
class Lowered:
    plan: Plan
    indeterminacies: Indeterminacies  # of the model in terms of the plan's variables
    deferred: tuple[Constraint, ...]
    originals: Mapping[str, MatrixExpr]
    penalised: Model  # that model, with the penalties as the plan has them
    absorbed: Absorbed | None  # scores that the plan lacks

    def arranged(self, variables: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The plan's variables in their final scale, sign and order."""
        variables = self.absorbed.separated(variables) if self.absorbed else variables
        return conventional(variables, self.indeterminacies, self.deferred)

    def unknowns(self, variables: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The model's own unknowns, from the plan's variables."""
        values = self.arranged(variables)
        return {name: expr.evaluate(values) for name, expr in self.originals.items()}


def lower(model: Model, memory: int | None = None, tuned: Tuned | None = None) -> Lowered:
    steps: list[Decision] = []
    warnings: list[Diagnostic] = []
    tuned, settings = tuned or Tuned(), model.settings
    stated = model
    model, coefficients = without_slice_bases(flattened(model), steps)
    model, originals = merge(model, steps)
    weights = unit_free_weights(model)
    placed = place_scale(model, weights, steps, warnings)
    model, absorbed = absorb_scores(placed.model, steps)
    indeterminacies = Indeterminacies(model)
    reported = Indeterminacies(placed.model) if absorbed else indeterminacies
    weighings = {term.name: weigh(term, tuned, memory, steps) for term in stated.terms}
    data = {
        term.name: PlannedTensor(
            term.name,
            weighing.cells,
            (),
            0,
            tensor_weight(term, model, tuned, steps),
            core_shape(term, weighing, settings, memory, steps),
            None,
            weighing.correlation,
            tuned.losses.get(term.name, term.noise.loss),
            weighing.padding,
            weighing.count_scales,
        )
        for term, weighing in zip(stated.terms, weighings.values(), strict=True)
    }
    baselines = {t.name: (t.baseline.mode, t.baseline.degree + 1) for t in stated.terms if t.baseline}
    weighed = [weighings[term.name] for term in model.terms]
    tensors = tuple(  # one for each summand
        replace(
            data[term.name],
            slots=slots_of(term, weighed[number], [*term.factors, *filter(None, [term.weights])]),
            rank=term.rank,
            carrier=_carrier(indeterminacies, number),
            baseline=baselines[term.name] if term.is_baseline else None,
        )
        for number, term in enumerate(model.terms)
    )
    soft_couplings = tuple(
        SoftCoupling(view_of(t.left), view_of(t.right), t.sd**-2) for t in model.couplings if t.sd
    )
    penalised = with_strengths(with_penalties_reweighted(model, tensors, weights), tuned, steps)
    blocks = blocks_of(penalised, tensors, soft_couplings, steps)
    tensors = tuple(with_offset(*pair, blocks, steps) for pair in zip(tensors, model.terms, strict=True))
    given = tuple(_given(model, name, values) for name, values in settings.init.items())
    is_even = all(tensor.cells.weights is None and tensor.loss.is_quadratic for tensor in tensors)
    is_relaxed = is_plain(model, blocks) and (is_even or all(b.update != "procrustes" for b in blocks))
    is_easy = given or settings.method != "auto" or has_one_minimum(model, blocks) or is_relaxed
    relaxation = None if is_easy else relax(indeterminacies, tensors, weighed, blocks)
    search = search_for(model, summed(tensors), blocks, given, relaxation, steps)
    warnings += ambiguities(reported)
    plan = Plan(
        summed(tensors),
        blocks,
        search,
        soft_couplings,
        relaxation,
        given,
        tuple(steps),
        tuple(warnings),
        tuple(balances(penalised)),
    )
    penalised = placed.model if absorbed else penalised  # such a model has no penalty
    return Lowered(plan, reported, placed.deferred, originals | coefficients, penalised, absorbed)


def _carrier(indeterminacies: Indeterminacies, number: int) -> int | None:
    """The factor best placed to take the size of all components: a free one, or else a penalised one."""
    term = indeterminacies.model.terms[number]
    choices = []
    for factor in range(len(factor_names(term))):
        columns = indeterminacies.behind(indeterminacies.factor(Use(number, 0, factor))[1])
        if columns and not any(column.limits or column.is_tied for column in columns):
            is_shared = any(len(column.uses) > 1 for column in columns)
            is_shaped = any(
                not constraint.rule.convex for column in columns for constraint, _ in column.rules
            )
            choices.append((is_shared, factor < len(term.modes), is_shaped, factor))
    return min(choices)[-1] if choices else None


def _given(model: Model, name: str, values: np.ndarray) -> Given:
    expr = tidy(model.matrices[name].expr)
    values = np.reshape(values, expr.shape)
    if is_nonnegative(expr, model):  # principal components, for one, come with any sign
        values = values * np.where(np.nansum(values.real, axis=0) < 0, -1, 1)
    if len(expr.parts) == 1:
        whole = np.full(expr.parts[0].shape, np.nan, values.dtype)
        whole[np.ix_(all_or(expr.rows, len(whole)), all_or(expr.columns, whole.shape[1]))] = values
        values, expr = whole, MatrixExpr(expr.parts)
    return Given(view_of(expr), values.T)
