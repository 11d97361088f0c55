"""Properties, measures and penalties: the statements that `cpdsl.constraints` declares."""

import math
from collections.abc import Iterator
from itertools import pairwise

from cpdsl import tree
from cpdsl.arguments import number, real
from cpdsl.check.matrices.alignment import columns_onto, require_complete
from cpdsl.check.matrices.scope import Scope
from cpdsl.check.matrices.targets import StatedRules, joined, pieces, site_of
from cpdsl.check.vocabulary import MEASURES, PENALTIES, PROPERTIES, bind_word, misplaced
from cpdsl.check.walk import origin_of
from cpdsl.constraints.kinetics import read_scheme
from cpdsl.constraints.rule import Declaration, Part, Request, Rule
from cpdsl.dataset import Axis
from cpdsl.errors import mistake, suggest
from cpdsl.ir import Origin

_ALONG: dict[str, Part] = {"col": "column", "row": "row"}


def from_property(call: tree.Call, scope: Scope) -> list[StatedRules]:
    return _stated_rules(PROPERTIES[call.function.name], call, {}, origin_of(call), scope)


def from_measure(relation: tree.Relation, scope: Scope) -> list[StatedRules]:
    calls = [
        side
        for side in relation.operands
        if isinstance(side, tree.Call) and tree.function_of(side) in MEASURES
    ]
    call = calls[0]
    numbers = [side for side in relation.operands if side is not call]
    is_between = len(numbers) == 2 and relation.operands[1] is call and relation.operators[0] != "="
    if len(calls) > 1 or not (len(numbers) == 1 or is_between):
        remedy = f"Write it like {MEASURES[call.function.name].example}"
        raise mistake(
            "bad-comparison", f"{call} can be compared only with numbers, one on each side.", remedy
        )
    limits: dict[str, float] = {}
    for (left, right), operator in zip(pairwise(relation.operands), relation.operators, strict=True):
        limit = real(right if left is call else left, scope.params)
        is_upper = (left is call) == (operator[0] == "<")
        if operator == "=":
            limits = {"low": limit, "high": limit}
            continue
        if operator in "<>" and call.function.name == "l0":  # a count, so "less than 3" is "at most 2"
            limit = math.ceil(limit) - 1 if is_upper else math.floor(limit) + 1
        elif operator in "<>":
            warn_strict(operator, scope)
        limits["high" if is_upper else "low"] = float(limit)
    if limits.get("low", -math.inf) > limits.get("high", math.inf):
        message = f"{call} cannot be at least {limits['low']:g} and at most {limits['high']:g}."
        raise mistake("contradiction", message, "Put the lower limit below the upper one.")
    return _stated_rules(MEASURES[call.function.name], call, limits, origin_of(relation), scope)


def warn_strict(operator: str, scope: Scope) -> None:
    message = f"{operator} is taken as {operator}=, because a best fit may lie on the limit itself."
    scope.findings.warn(
        "strict-comparison", message, f"Write {operator}=, with a small margin if you need one."
    )


def from_penalty(statement: tree.Penalize, scope: Scope) -> list[StatedRules]:
    found = []
    costs = list(_weighted_costs(statement.cost, 1.0, scope))
    for strength, call in costs:
        with scope.findings.attempt(call.span):
            if call.function.name not in PENALTIES:
                raise misplaced(call, PENALTIES)
            if not 0 <= strength < math.inf:
                message = f"The penalty on {call} has a strength of {strength:g}."
                raise mistake("bad-penalty", message, "A strength is a positive number; penalties are added.")
            origin = (
                origin_of(statement)
                if len(costs) == 1
                else Origin(f"penalize {strength:g} * {call}", call.span)
            )
            all_stated = _stated_rules(
                PENALTIES[call.function.name], call, {"strength": strength or 1.0}, origin, scope
            )
            found += all_stated if strength else []  # a scan may take the strength down to none
    return found


def _weighted_costs(
    cost: tree.Expression, strength: float, scope: Scope
) -> Iterator[tuple[float, tree.Call]]:
    def has_call(side: tree.Expression) -> bool:
        return (
            has_call(side.left) or has_call(side.right)
            if isinstance(side, tree.Operation)
            else bool(tree.function_of(side))
        )

    match cost:
        case tree.Call():
            yield strength, cost
        case tree.Operation(operator="+" | "-" as sign, left=left, right=right):
            yield from _weighted_costs(left, strength, scope)
            yield from _weighted_costs(right, strength if sign == "+" else -strength, scope)
        case tree.Operation(operator="*", left=left, right=right) if not has_call(left):
            yield from _weighted_costs(right, strength * real(left, scope.params), scope)
        case tree.Operation(operator="*" | "/" as sign, left=left, right=right) if not has_call(right):
            real(right, scope.params)
            scaled = number(tree.Operation(sign, tree.Number(strength), right, span=cost.span), scope.params)
            yield from _weighted_costs(left, scaled, scope)
        case _:
            remedy = f"Write a number times one of {', '.join(PENALTIES)}: penalize 0.1 * l1(C)"
            raise mistake("bad-penalty", f"{cost} is not a penalty.", remedy, cost.span)


def _stated_rules(
    declaration: Declaration, call: tree.Call, numbers: dict[str, float], origin: Origin, scope: Scope
) -> list[StatedRules]:
    takes_strength = declaration.takes_strength and declaration.form == "property"
    expected = ["matrix", *["along"] * declaration.takes_along, *["strength"] * takes_strength]
    expected += ["scheme"] * declaration.takes_text
    if len(call.arguments) > len(expected):
        extra = call.arguments[len(expected)]
        remedy = f"Write one statement for each matrix, like this: {declaration.example}"
        raise mistake(
            "extra-argument", f"{call.function} does not know what {extra} is for.", remedy, extra.span
        )
    given = bind_word(call, expected, required=1 + declaration.takes_text)
    if "strength" in given:
        numbers = {"strength": real(given["strength"], scope.params)}
    if not isinstance(scheme := given.get("scheme", tree.Text("")), tree.Text):
        remedy = f"Write it like {declaration.example}"
        raise mistake("bad-scheme", "The scheme must be in quotes.", remedy, scheme.span)
    request = Request(_along(given["along"]) if "along" in given else "matrix", text=scheme.value, **numbers)
    scope.names.require(given["matrix"])
    slices = pieces(given["matrix"], scope)
    if request.text:  # columns that already bear the species' names keep them
        species = read_scheme(request.text).species
        if len(species) == slices[0].columns.size:
            slices = [columns_onto(each, Axis(len(species), species), "the scheme") for each in slices]
    first = slices[0]
    require_complete(first)
    if first.is_complex and not declaration.allows_complex:
        message = f"{declaration.name} has no meaning for complex numbers, and {first.text} is complex."
        raise mistake(
            "complex-matrix", message, "A bound on the whole matrix, such as A >= 0, makes it real."
        )

    rules = declaration.build(site_of(first), request)
    if (
        declaration.form == "property"
        and first.rows.size == 1
        and any(r.splits_by == "column" for r in rules)
    ):
        message = f"{declaration.name} acts down each column, but {first.text} has only one row."
        raise mistake("one-row", message, "Select columns, as in B[:, 1].")
    if len(slices) == 1:
        return [StatedRules(first, rules, origin)]
    if all(rule.splits_by in ("entry", "row") for rule in rules):
        return [StatedRules(joined(slices), declaration.build(site_of(joined(slices)), request), origin)]
    alike: dict[tuple[int, bytes], tuple[Rule, ...]] = {}  # slices that share their rules are solved together
    found = []
    for piece in slices:
        site = site_of(piece)
        key = (site.rows, b"" if site.places is None else site.places.tobytes())
        if key not in alike:
            alike[key] = declaration.build(site, request)
        found.append(StatedRules(piece, alike[key], origin))
    return found


def _along(word: tree.Expression) -> Part:
    if str(word) not in _ALONG:
        remedy = suggest(str(word), _ALONG) or "Write col for each column, row for each row, or nothing."
        raise mistake("bad-direction", f"Either col or row is needed here, not {word}.", remedy, word.span)
    return _ALONG[str(word)]
