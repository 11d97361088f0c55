"""Where each component's size lives, decided once for the whole model."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from cpdsl.constraints import Norm, Rule, combine
from cpdsl.errors import CpdslError, Diagnostic, mistake
from cpdsl.ir import Image, Known, Model, Origin, Restriction, Tie
from cpdsl.kernels.linalg import unit_columns
from cpdsl.lower.freedom import Column, Freedom, factor_names
from cpdsl.lower.images import identity, view_of
from cpdsl.plan import Balance, Demand, Step


@dataclass(frozen=True)
class Placed:
    model: Model
    deferred: tuple[Restriction, ...]  # met after the fit, by rescaling


def place_scale(
    model: Model, tensor_weights: Mapping[int, float], steps: list[Step], warnings: list[Diagnostic]
) -> Placed:
    """`tensor_weights` holds those chosen to cancel a tensor's units, which its penalties then follow."""
    if not model.ties and all(r.rule.scale_free and r.rule.hard for r in model.restrictions):
        return Placed(model, ())
    model = _size_ties(model, steps)
    model = _anchor_penalties(model, tensor_weights, steps)
    return _defer_limits(model, steps, warnings)


def balances(model: Model) -> Iterable[Balance]:
    if sum(not restriction.rule.hard for restriction in model.restrictions) < 2:
        return
    freedom = Freedom(model)
    for term in model.terms:
        found = {}
        for image in (model.matrices[name].image for name in factor_names(term)):
            columns = freedom.behind(image)
            is_loose = all(len(c.uses) == 1 and not (c.limits or c.is_tied or c.is_mixed) for c in columns)
            if columns and is_loose and columns == freedom.columns[columns[0].unknown.name]:
                penalties = dict.fromkeys(penalty for column in columns for penalty in column.penalties)
                if penalties and all(freedom.behind(penalty.target) == columns for penalty in penalties):
                    found[columns[0].unknown.name] = tuple(
                        Demand(view_of(p.target), p.rule) for p in penalties
                    )
        if len(found) > 1:
            yield found


def _is_pinned(column: Column) -> bool:
    """Whether some rule keeps the column from shrinking away."""
    return any(
        limit.rule.prox(np.zeros(limit.target.shape[::-1]))[place].any()
        for limit, place in column.rules
        if limit in column.limits and limit.rule.enforced
    )


def _size_ties(model: Model, steps: list[Step]) -> Model:
    if not model.ties:
        return model
    freedom, ties = Freedom(model), []
    sized: set[Column] = set()
    added: list[Restriction] = []
    for tie in model.ties:
        before = len(added)
        for side in (tie.left, tie.right):
            columns = freedom.behind(side)
            chosen = [n for n, c in enumerate(columns) if c.uses and c not in sized and not _is_pinned(c)]
            sized.update(columns)
            for limit in (limit for n in chosen for limit in columns[n].limits if limit.rule.enforced):
                message = f"{tie.origin.text} sets the size of its columns, so {limit.origin.text} cannot."
                related = (limit.origin.span,) if limit.origin.span else ()
                remedy = "Drop the limit on their size; a bound of 0 may stay."
                raise CpdslError(
                    Diagnostic("contradiction", message, remedy, tie.origin.span, related=related)
                )
            if chosen:
                size = side.shape[0] ** 0.5
                added.append(
                    Restriction(side.take(columns=np.array(chosen)), Norm("column", size, size), tie.origin)
                )
        ties.append(_with_unit_knowns(tie) if len(added) > before else tie)
        if len(added) > before:
            decision = f"{tie.origin.text}: the columns that it compares get a root mean square of 1."
            steps.append(Step("Scale", decision, "It compares shapes; shrinking both sides would dodge it."))
    model = replace(model, restrictions=(*model.restrictions, *added), ties=tuple(ties))
    for (number, _), columns in Freedom(model).components.items():
        term = model.terms[number]
        if any(c.is_tied for c in columns) and all(c.is_tied for c in columns):
            message = f"Every free factor of {term.name} is compared by shape, so none can carry sizes."
            raise mistake("no-scale", message, "Add weights=w to its cp(...).", term.origin.span)
    return model


def _with_unit_knowns(tie: Tie) -> Tie:
    def unit(side: Image) -> Image:
        if side.unknowns:
            return side
        return Image((Known("shape", unit_columns(side.evaluate({}).T).T * side.shape[0] ** 0.5),))

    return replace(tie, left=unit(tie.left), right=unit(tie.right))


def _anchor_penalties(model: Model, tensor_weights: Mapping[int, float], steps: list[Step]) -> Model:
    freedom = Freedom(model)
    anchored: dict[Column, Origin] = {}
    units: dict[Restriction, float] = {}
    for penalty in (r for r in model.restrictions if not r.rule.hard):
        for term, components in _components_sized_by(penalty, freedom).items():
            units.setdefault(penalty, tensor_weights.get(term, 1.0) ** (penalty.rule.degree / 2))
            for column in _companions(freedom, term, components):
                if not (column.limits or column.penalties or column.is_tied):
                    anchored.setdefault(column, penalty.origin)
    added = list(_unit_norms(anchored, freedom))
    for origin in dict.fromkeys(anchored.values()):
        names = ", ".join(dict.fromkeys(_name(c, freedom) for c, own in anchored.items() if own == origin))
        decision = f"{origin.text}: the columns of {names} keep unit norm."
        steps.append(Step("Scale", decision, "Moving size into them would dodge the penalty."))
    for origin in dict.fromkeys(penalty.origin for penalty, unit in units.items() if unit != 1):
        decision = f"{origin.text}: measured in the units of the weighted tensor."
        steps.append(Step("Scale", decision, "So the data's units do not matter."))
    scaled = (
        replace(r, rule=r.rule.scaled(units[r])) if units.get(r, 1) != 1 else r for r in model.restrictions
    )
    return replace(model, restrictions=(*scaled, *added))


def _components_sized_by(penalty: Restriction, freedom: Freedom) -> dict[int, set[int]]:
    """The first tensor's components that could shrink the penalised columns. Other tensors keep own gains."""
    found: dict[int, set[int]] = defaultdict(set)
    columns = freedom.behind(penalty.target) or [
        c for u in penalty.target.unknowns for c in freedom.columns[u.name]
    ]
    for column in (column for column in columns if not _is_pinned(column)):
        if column.uses and not column.is_mixed:
            first = column.uses[0].term
            found[first].update(use.component for use in column.uses if use.term == first)
            continue
        for number, term in enumerate(freedom.model.terms):
            if any(column.unknown in factor.unknowns for factor in term.factors):
                found[number].update(range(term.rank))
                break
    return found


def _companions(freedom: Freedom, number: int, components: set[int]) -> Iterable[Column]:
    for name in factor_names(freedom.model.terms[number]):
        image = freedom.model.matrices[name].image
        yield from (column for place, column in enumerate(freedom.behind(image)) if place in components)
        inner = (column for unknown in image.unknowns for column in freedom.columns[unknown.name])
        is_penalised = any(column.penalties for column in freedom.behind(image))
        if is_penalised or not freedom.behind(image):
            yield from (column for column in inner if column.is_mixed)


def _name(column: Column, freedom: Freedom) -> str:
    return freedom.factor(column.uses[0])[0] if column.uses else column.unknown.name


def _unit_norms(anchored: Mapping[Column, Origin], freedom: Freedom) -> Iterable[Restriction]:
    groups: dict[str, list[Column]] = defaultdict(list)
    for column in anchored:
        groups[_name(column, freedom)].append(column)
    for columns in groups.values():
        first = columns[0]
        image = freedom.factor(first.uses[0])[1] if first.uses else Image((first.unknown,))
        stem = image.parts[: image.parts.index(first.unknown) + 1]
        size = max(1, len(first.unknown.slices)) ** 0.5
        target = Image(stem, image.rows, np.array(sorted(column.index for column in columns)))
        yield Restriction(target, Norm("column", size, size), anchored[first])


def _defer_limits(model: Model, steps: list[Step], warnings: list[Diagnostic]) -> Placed:
    """Leave to the end any rule that rescaling alone can meet, since another factor takes up the slack."""
    freedom = Freedom(model)
    groups: dict[Hashable, list[Restriction]] = defaultdict(list)
    for restriction in model.restrictions:
        if restriction.rule.hard and restriction.rule.enforced:
            groups[identity(restriction.target)].append(restriction)
    kept, deferred = list(model.restrictions), []
    for group in groups.values():
        limits = [r for r in group if not r.rule.scale_free]
        target, columns = group[0].target, freedom.behind(group[0].target)
        if (
            not limits
            or len(set(columns)) < target.shape[1]
            or not all(_can_slip(c, group, freedom) for c in columns)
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
            Restriction(target, part, origin)
            for rules in freed
            for rule in rules or ()
            for part in rule.rules
        ]
        deferred += [Restriction(target, rule, origin) for rule in sizing]
        texts = "; ".join(dict.fromkeys(limit.origin.text for limit in limits))
        steps.append(
            Step("Scale", f"{texts}: met by rescaling after the fit.", "Another factor takes up the size.")
        )
        if only_caps:
            warnings.append(_idle_bound(limits[0], columns[0], freedom))
    return Placed(replace(model, restrictions=tuple(kept)), tuple(deferred))


def _can_slip(column: Column, group: list[Restriction], freedom: Freedom) -> bool:
    is_alone = all(limit in group for limit in column.limits)
    is_loose = bool(column.uses) and not (column.penalties or column.is_mixed or column.is_tied)
    return is_alone and is_loose and all(set(freedom.absorbers(use)) - {column} for use in column.uses)


def _only_caps(rule: Rule, target: Image) -> bool:
    return not rule.rescaling(np.ones(target.shape[::-1]))[0].any()


def _idle_bound(limit: Restriction, column: Column, freedom: Freedom) -> Diagnostic:
    others = [_name(other, freedom) for other in freedom.absorbers(column.uses[0]) if other is not column]
    return Diagnostic(
        "idle-bound",
        f"The size limit in {limit.origin.text} does not restrict the fit: rescaling meets it, "
        f"and {others[0]} takes up the size.",
        "To make it restrict, fix the other sizes too: " + ", ".join(f"norm({n}, col) = 1" for n in others),
        limit.origin.span,
        "warning",
    )
