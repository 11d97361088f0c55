"""Where each component's size lives, decided once for the whole model."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from cpdsl.constraints import Norm, Rule, Sum, combine
from cpdsl.constraints.kinetics import Kinetics
from cpdsl.errors import CpdslError, Diagnostic, mistake
from cpdsl.ir import Constraint, Coupling, Known, MatrixExpr, Model
from cpdsl.kernels.linalg import unit_columns
from cpdsl.lower.exprs import all_or, identity
from cpdsl.lower.indeterminacies import Column, Indeterminacies, Use
from cpdsl.lower.penalties import anchor_penalties
from cpdsl.plan import Decision


@dataclass(frozen=True)
class Scaled:
    model: Model
    deferred: tuple[Constraint, ...]  # met after the fit, by rescaling


def place_scale(
    model: Model, tensor_weights: Mapping[int, float], steps: list[Decision], warnings: list[Diagnostic]
) -> Scaled:
    """`tensor_weights` holds those chosen to cancel a tensor's units, which its penalties then follow."""
    if not model.couplings and all(r.rule.scale_free and r.rule.hard for r in model.constraints):
        return Scaled(model, ())
    model = _size_ties(model, steps)
    model = _pin_reactions(model, steps)
    model = anchor_penalties(model, tensor_weights, steps)
    return _defer_limits(model, steps, warnings)


def _size_ties(model: Model, steps: list[Decision]) -> Model:
    if not model.couplings:
        return model
    indeterminacies, couplings = Indeterminacies(model), []
    sized: set[Column] = set()
    added: list[Constraint] = []
    for coupling in model.couplings:
        before = len(added)
        for side in (coupling.left, coupling.right):
            columns = indeterminacies.behind(side)
            chosen = [n for n, c in enumerate(columns) if c.uses and c not in sized and not c.is_pinned]
            sized.update(columns)
            for limit in (limit for n in chosen for limit in columns[n].limits if limit.rule.enforced):
                message = (
                    f"{coupling.origin.text} sets the size of its columns, so {limit.origin.text} cannot."
                )
                related = (limit.origin.span,) if limit.origin.span else ()
                remedy = "Drop the limit on their size; a bound of 0 may stay."
                raise CpdslError(
                    Diagnostic("contradiction", message, remedy, coupling.origin.span, related=related)
                )
            if chosen:
                size = side.shape[0] ** 0.5
                added.append(
                    Constraint(
                        side.take(columns=np.array(chosen)), Norm("column", size, size), coupling.origin
                    )
                )
        couplings.append(_with_unit_knowns(coupling) if len(added) > before else coupling)
        if len(added) > before:
            decision = f"{coupling.origin.text}: the columns that it compares get a root mean square of 1."
            steps.append(
                Decision("Scale", decision, "It compares shapes; shrinking both sides would dodge it.")
            )
    model = replace(model, constraints=(*model.constraints, *added), couplings=tuple(couplings))
    for (number, _), columns in Indeterminacies(model).components.items():
        term = model.terms[number]
        if any(c.is_tied for c in columns) and all(c.is_tied for c in columns):
            message = f"Every free factor of {term.name} is compared by shape, so none can carry sizes."
            raise mistake("no-scale", message, "Add weights=w to its cp(...).", term.origin.span)
    return model


def _with_unit_knowns(coupling: Coupling) -> Coupling:
    def unit(side: MatrixExpr) -> MatrixExpr:
        if side.unknowns:
            return side
        return MatrixExpr((Known("shape", unit_columns(side.evaluate({}).T).T * side.shape[0] ** 0.5),))

    return replace(coupling, left=unit(coupling.left), right=unit(coupling.right))


def _pin_reactions(model: Model, steps: list[Decision]) -> Model:
    """A reaction starts with the stated sum of its rows, or with 1 if another factor can take the size."""
    schemes = {each: each.rule for each in model.constraints if isinstance(each.rule, Kinetics)}
    if not schemes:
        return model
    indeterminacies, amounts, met = Indeterminacies(model), dict[Constraint, float](), set()
    for each in model.constraints:
        if isinstance(rule := each.rule, Sum) and rule.along == "row" and rule.low == rule.high:
            same = [
                s
                for s in schemes
                if identity(replace(s.target, rows=each.target.rows)) == identity(each.target)
            ]
            rows = {row for s in same for row in all_or(s.target.rows, s.target.parts[0].shape[0])}
            if rows >= set(all_or(each.target.rows, each.target.parts[0].shape[0])):
                amounts |= {s: rule.high for s in same if s.target.rows is None or each.target.rows is None}
                met |= {each} if amounts.keys() >= set(same) else set()
    for each in schemes:
        columns = indeterminacies.behind(each.target)
        if columns and all(_is_absorbed(column, each, indeterminacies) for column in columns):
            amounts[each] = 1.0
            decision = f"{each.origin.text}: the concentrations are shares of the initial amount."
            step = Decision("Scale", decision, "Another factor takes up the size.")
            steps += [] if step in steps else [step]
    pinned = cache(Kinetics.starting_with)  # slices that share a rule go on sharing it
    constraints = (
        replace(each, rule=pinned(schemes[each], amounts[each])) if each in amounts else each
        for each in model.constraints
        if each not in met
    )
    return replace(model, constraints=tuple(constraints))


def _is_absorbed(column: Column, limit: Constraint, indeterminacies: Indeterminacies) -> bool:
    """The size of a slice's column can only go into that slice's score."""

    def takes(other: Column, use: Use) -> bool:
        varying = indeterminacies.model.terms[use.term].varying
        is_placed = not (varying and varying.mode == use.factor) or other.uses[0].factor == varying.across
        return is_placed and len(other.uses) == 1 and not (other.limits or other.is_mixed or other.is_tied)

    return all(each.origin == limit.origin for each in column.limits) and all(
        any(takes(other, use) for other in indeterminacies.components[use.term, use.component])
        for use in column.uses
    )


def _defer_limits(model: Model, steps: list[Decision], warnings: list[Diagnostic]) -> Scaled:
    """Leave to the end any rule that rescaling alone can meet, since another factor takes up the slack."""
    indeterminacies = Indeterminacies(model)
    groups: dict[Hashable, list[Constraint]] = defaultdict(list)
    for constraint in model.constraints:
        if constraint.rule.hard and constraint.rule.enforced:
            groups[identity(constraint.target)].append(constraint)
    kept, deferred = list(model.constraints), []
    for group in groups.values():
        limits = [r for r in group if not r.rule.scale_free]
        target, columns = group[0].target, indeterminacies.behind(group[0].target)
        if (
            not limits
            or len(set(columns)) < target.shape[1]
            or not all(_can_slip(c, group, indeterminacies) for c in columns)
        ):
            continue
        rules = combine([r.rule for r in group])
        freed = [rule.without_scale() for rule in rules]
        sizing = [rule for rule in rules if not rule.scale_free]
        only_caps = all(_only_caps(rule, target) for rule in sizing)
        if None in freed or (len(sizing) > 1 and not only_caps):
            continue
        origin = limits[0].origin
        kept = [r for r in kept if r not in group]
        kept += [
            Constraint(target, part, origin) for rules in freed for rule in rules or () for part in rule.rules
        ]
        deferred += [Constraint(target, rule, origin) for rule in sizing]
        texts = "; ".join(dict.fromkeys(limit.origin.text for limit in limits))
        steps.append(
            Decision(
                "Scale", f"{texts}: met by rescaling after the fit.", "Another factor takes up the size."
            )
        )
        if only_caps:
            warnings.append(_idle_bound(limits[0], columns[0], indeterminacies))
    return Scaled(replace(model, constraints=tuple(kept)), tuple(deferred))


def _can_slip(column: Column, group: list[Constraint], indeterminacies: Indeterminacies) -> bool:
    is_alone = all(limit in group for limit in column.limits)
    is_loose = bool(column.uses) and not (column.penalties or column.is_mixed or column.is_tied)
    return (
        is_alone and is_loose and all(set(indeterminacies.absorbers(use)) - {column} for use in column.uses)
    )


def _only_caps(rule: Rule, target: MatrixExpr) -> bool:
    return not rule.rescaling(np.ones(target.shape[::-1]))[0].any()


def _idle_bound(limit: Constraint, column: Column, indeterminacies: Indeterminacies) -> Diagnostic:
    others = [
        indeterminacies.name(other)
        for other in indeterminacies.absorbers(column.uses[0])
        if other is not column
    ]
    return Diagnostic(
        "idle-bound",
        f"The size limit in {limit.origin.text} does not restrict the fit: rescaling meets it, "
        f"and {others[0]} takes up the size.",
        "To make it restrict, fix the other sizes too: " + ", ".join(f"norm({n}, col) = 1" for n in others),
        limit.origin.span,
        "warning",
    )
