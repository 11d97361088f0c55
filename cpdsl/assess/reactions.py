"""Rate constants that the data leave open, because other factors can undo a change to the concentrations.

A spectrum can take up its species' size, and in a matrix the spectra can take up any mixing of the species.
What is left of the Jacobian then has a null space: a branch, for one, shows only the sum of its rates.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from cpdsl import ir
from cpdsl.assess.swapped_rates import swapped_rates
from cpdsl.constraints import Box
from cpdsl.constraints.kinetics import Kinetics
from cpdsl.kernels.linalg import unit_columns
from cpdsl.lower.indeterminacies import Column, Indeterminacies
from cpdsl.result import Finding
from cpdsl.solution import Solution
from cpdsl.summands import flattened
from cpdsl.wording import listed

_EXACT = 1e-7  # relative; what is left of a direction that others make up for
_INVOLVED = 0.01  # a rate constant's share in such a direction


@dataclass(frozen=True)
class _Entry:
    """Where a scheme's columns enter a tensor."""

    term: ir.Term
    mode: int
    components: list[int]
    factor: np.ndarray  # [component, row]: the whole factor, on the scheme's rows
    gram: np.ndarray  # of the other factors
    sized: list[int]  # the components whose size another factor can take up
    mixed: list[int]  # those whose partner column can take up parts of the others


def open_rates(model: ir.Model, solution: Solution) -> Iterator[Finding]:
    by_statement = defaultdict(list)
    for each, places, is_open in open_steps(model, solution.unknowns):
        by_statement[each.origin].append((each, places, is_open))
    for group in by_statement.values():  # one for each slice
        (first, places, _), is_open = group[0], np.any([own for *_, own in group], axis=0)
        assert isinstance(first.rule, Kinetics)
        scheme = first.rule.scheme
        if steps := [scheme.spelt(step) for step, own in zip(scheme.reactions, is_open, strict=True) if own]:
            message = (
                f"The data do not fix the rate constant{'s' * (len(steps) > 1)} of {listed(steps)}: other "
                "values fit equally well, with other spectra."
            )
            message += " Only combinations, such as their sum, can be trusted." * (len(steps) > 1)
            remedy = "State the spectra that you know, as in S[:, 2] = s, or use a simpler scheme."
            yield Finding("open-rates", message, remedy, tensor=places[0].term.name)
        elif len(places) == 1:
            yield from swapped_rates(
                [each for each, *_ in group], places[0].term, places[0].mode, model, solution
            )


def open_steps(
    model: ir.Model, unknowns: Mapping[str, np.ndarray]
) -> Iterator[tuple[ir.Constraint, list[_Entry], np.ndarray]]:
    """For each scheme, which of its rate constants can change at an equal fit."""
    if not (schemes := [(each, each.rule) for each in model.constraints if isinstance(each.rule, Kinetics)]):
        return
    indeterminacies = Indeterminacies(flattened(model))
    for each, rule in schemes:
        if places := list(_entries(each, indeterminacies, unknowns)):
            point = rule.nearest(np.ascontiguousarray(each.target.evaluate(unknowns).T)[None])
            yield each, places, _can_be_undone(point.jacobian[0], np.exp(point.parameters[0, 0, 1:]), places)


def _entries(
    each: ir.Constraint, indeterminacies: Indeterminacies, unknowns: Mapping[str, np.ndarray]
) -> Iterator[_Entry]:
    columns = indeterminacies.behind(each.target)
    if not columns or any(c.is_tied or len(c.uses) != len(columns[0].uses) for c in columns):
        return
    for uses in zip(*(column.uses for column in columns), strict=True):
        number, mode = uses[0].term, uses[0].factor
        term = indeterminacies.model.terms[number]
        if mode == len(term.factors) or len(term.factors[mode].parts) != len(each.target.parts):
            continue
        others = [expr.evaluate(unknowns) for n, expr in enumerate(term.factors) if n != mode]
        others += [term.weights.evaluate(unknowns)] if term.weights else []
        partners = [
            [
                c
                for c in indeterminacies.components[number, r]
                if len(c.uses) == 1 and c.uses[0].factor != mode
            ]
            for r in range(term.rank)
        ]
        yield _Entry(
            term,
            mode,
            [use.component for use in uses],
            replace(term.factors[mode], rows=each.target.rows).evaluate(unknowns).T,
            np.prod([other.T @ other for other in others], axis=0),
            [r for r, own in enumerate(partners) if any(not (c.limits or c.is_tied) for c in own)],
            [r for r, own in enumerate(partners) if len(term.modes) == 2 and any(map(_is_loose, own))],
        )


def _is_loose(column: Column) -> bool:
    fixed = (rule.column(at).is_fixed for c, at in column.rules if isinstance(rule := c.rule, Box))
    is_plain = all(isinstance(c.rule, Box) or not c.rule.hard for c, _ in column.rules)
    return is_plain and column.uses[0].factor < 2 and not (column.is_tied or any(map(np.any, fixed)))


def _can_be_undone(jacobian: np.ndarray, rates: np.ndarray, places: list[_Entry]) -> np.ndarray:
    """The change in the tensors for each parameter, less what the other factors can undo."""
    left, whole = [], []
    for place in places:
        sizes, directions = np.linalg.eigh(place.gram)
        root = np.sqrt(sizes.clip(0)) * directions
        changes = np.einsum("rpi,rk->pki", jacobian, root[place.components]).reshape(jacobian.shape[1], -1)
        pairs = {(r, r) for r in place.sized} | {(r, q) for r in range(len(root)) for q in place.mixed}
        undone = [np.outer(root[r], place.factor[q]).ravel() for r, q in sorted(pairs)]
        span = unit_columns(np.reshape(undone, (-1, changes.shape[1])))
        left.append(changes - changes @ np.linalg.pinv(span, 1e-12) @ span)
        whole.append(changes)
    lengths = np.linalg.norm(np.hstack(whole), axis=1, keepdims=True).clip(1e-150)
    directions, sizes, _ = np.linalg.svd(np.hstack(left) / lengths, full_matrices=False)
    # In the rate constants themselves, a branch that has drifted to one side still involves both.
    moves = (directions / lengths)[1:, sizes < _EXACT] * rates[:, None]
    moves = moves[:, np.linalg.norm(directions[1:, sizes < _EXACT], axis=0) > _EXACT]
    return (np.abs(unit_columns(moves.T)) > _INVOLVED).any(axis=0)
