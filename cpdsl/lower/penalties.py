"""Penalties: which columns are held so that rescaling cannot dodge them, and their strengths in the plan."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cpdsl.constraints import Norm, Smooth
from cpdsl.ir import Constraint, MatrixExpr, Model, Origin, Unknown
from cpdsl.lower.exprs import view_of
from cpdsl.lower.indeterminacies import Column, Indeterminacies, factor_names
from cpdsl.lower.tuned import Tuned
from cpdsl.noise import overall_sd
from cpdsl.plan import Balance, BlockConstraint, Decision, PlannedTensor


def anchor_penalties(model: Model, tensor_weights: Mapping[int, float], steps: list[Decision]) -> Model:
    indeterminacies = Indeterminacies(model)
    anchored: dict[Column, Origin] = {}
    units: dict[Constraint, float] = {}
    for penalty in (r for r in model.constraints if not r.rule.hard):
        for term, components in _components_sized_by(penalty, indeterminacies).items():
            units.setdefault(penalty, tensor_weights.get(term, 1.0) ** (penalty.rule.degree / 2))
            for column in _companions(indeterminacies, term, components):
                if not (column.limits or column.penalties or column.is_tied):
                    anchored.setdefault(column, penalty.origin)
    added = list(_unit_norms(anchored, indeterminacies))
    for origin in dict.fromkeys(anchored.values()):
        names = ", ".join(
            dict.fromkeys(indeterminacies.name(c) for c, own in anchored.items() if own == origin)
        )
        decision = f"{origin.text}: the columns of {names} keep unit norm."
        steps.append(Decision("Scale", decision, "Moving size into them would dodge the penalty."))
    for origin in dict.fromkeys(penalty.origin for penalty, unit in units.items() if unit != 1):
        decision = f"{origin.text}: measured in the units of the weighted tensor."
        steps.append(Decision("Scale", decision, "So the data's units do not matter."))
    scaled = (
        replace(r, rule=r.rule.scaled(units[r])) if units.get(r, 1) != 1 else r for r in model.constraints
    )
    return replace(model, constraints=(*scaled, *added))


def _components_sized_by(penalty: Constraint, indeterminacies: Indeterminacies) -> dict[int, set[int]]:
    """The first tensor's components that could shrink the penalised columns. Other tensors keep own gains."""
    found: dict[int, set[int]] = defaultdict(set)
    columns = indeterminacies.behind(penalty.target) or [
        c for u in penalty.target.unknowns for c in indeterminacies.columns[u.name]
    ]
    for column in (column for column in columns if not column.is_pinned):
        if column.uses and not column.is_mixed:
            first = column.uses[0].term
            found[first].update(use.component for use in column.uses if use.term == first)
            continue
        for number, term in enumerate(indeterminacies.model.terms):
            if any(column.unknown in factor.unknowns for factor in term.factors):
                found[number].update(range(term.rank))
                break
    return found


def _companions(indeterminacies: Indeterminacies, number: int, components: set[int]) -> Iterable[Column]:
    for name in factor_names(indeterminacies.model.terms[number]):
        expr = indeterminacies.model.matrices[name].expr
        yield from (
            column for place, column in enumerate(indeterminacies.behind(expr)) if place in components
        )
        inner = (column for unknown in expr.unknowns for column in indeterminacies.columns[unknown.name])
        is_penalised = any(column.penalties for column in indeterminacies.behind(expr))
        if is_penalised or not indeterminacies.behind(expr):
            yield from (column for column in inner if column.is_mixed)


def _unit_norms(anchored: Mapping[Column, Origin], indeterminacies: Indeterminacies) -> Iterable[Constraint]:
    groups: dict[str, list[Column]] = defaultdict(list)
    for column in anchored:
        groups[indeterminacies.name(column)].append(column)
    for columns in groups.values():
        first = columns[0]
        expr = indeterminacies.factor(first.uses[0])[1] if first.uses else MatrixExpr((first.unknown,))
        stem = expr.parts[: expr.parts.index(first.unknown) + 1]
        size = max(1, len(first.unknown.slices)) ** 0.5
        target = MatrixExpr(stem, expr.rows, np.array(sorted(column.index for column in columns)))
        yield Constraint(target, Norm("column", size, size), anchored[first])


def with_penalties_reweighted(
    model: Model, tensors: Sequence[PlannedTensor], weights: Mapping[int, float]
) -> Model:
    """An estimated level must not change the balance between a tensor and the penalties on its factors."""
    gains: dict[Unknown, float] = {}
    for number, (term, tensor) in enumerate(zip(model.terms, tensors, strict=True)):
        gain = tensor.weight / weights.get(number, overall_sd(term, term.noise) ** -2)
        for expr in (*term.factors, *filter(None, [term.weights])):
            gains = dict.fromkeys(expr.unknowns, gain) | gains
    constraints = tuple(
        replace(each, rule=each.rule.scaled(gain))
        if each.rule.has_cost and (gain := gains.get(each.target.unknowns[-1], 1)) != 1
        else each
        for each in model.constraints
    )
    return replace(model, constraints=constraints)


def with_strengths(model: Model, tuned: Tuned, steps: list[Decision]) -> Model:
    """A penalty whose strength is not chosen yet is left out."""
    constraints = []
    chosen: dict[Smooth, Smooth] = {}
    for constraint in model.constraints:
        rule, text = constraint.rule, constraint.origin.text
        if isinstance(rule, Smooth) and rule.is_tuned:
            if (strength := tuned.strengths.get(text)) is not None:
                if rule not in chosen:  # slices that share a rule go on sharing it
                    chosen[rule] = rule.with_strength(strength)
                constraints.append(replace(constraint, rule=chosen[rule]))
            step = Decision(
                "Smoothing",
                f"{text}: each column's strength is chosen after a first fit without it.",
                "Generalised cross-validation needs unsmoothed columns.",
            )
            steps += [] if step in steps else [step]
        else:
            constraints.append(constraint)
    return replace(model, constraints=tuple(constraints))


def balances(model: Model) -> Iterable[Balance]:
    if sum(not constraint.rule.hard for constraint in model.constraints) < 2:
        return
    indeterminacies = Indeterminacies(model)
    for term in model.terms:
        found = {}
        for expr in (model.matrices[name].expr for name in factor_names(term)):
            columns = indeterminacies.behind(expr)
            is_loose = all(len(c.uses) == 1 and not (c.limits or c.is_tied or c.is_mixed) for c in columns)
            if columns and is_loose and columns == indeterminacies.columns[columns[0].unknown.name]:
                penalties = dict.fromkeys(penalty for column in columns for penalty in column.penalties)
                if penalties and all(
                    indeterminacies.behind(penalty.target) == columns for penalty in penalties
                ):
                    found[columns[0].unknown.name] = tuple(
                        BlockConstraint(view_of(p.target), p.rule) for p in penalties
                    )
        if len(found) > 1:
            yield found
