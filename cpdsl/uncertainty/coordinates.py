"""The model near its optimum: every unknown changes linearly with one vector z of coordinates.

A rule with a basis puts its own coordinates in place of the entries, so a kinetic scheme costs a few numbers
however long its axis is. All other rules are conditions, held @ z = 0. Entries are numbered row by row.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array, kron, vstack

from cpdsl import ir
from cpdsl.constraints import Box
from cpdsl.constraints.parametric import Parametric
from cpdsl.constraints.rule import Rule
from cpdsl.constraints.shapes import Shape
from cpdsl.constraints.shifted import FittedShapes
from cpdsl.constraints.tangent import Linear, Tangent
from cpdsl.kernels.linalg import triangle_of
from cpdsl.lower.exprs import all_or, selects_entries
from cpdsl.lower.layout import layout_of
from cpdsl.summands import fitted_slice_rule

Values = Mapping[str, np.ndarray]
EXACT = 1e-5  # the misfit of an equation, relative to the move, that counts as none


@dataclass(frozen=True, eq=False)
class Coordinates:
    values: Values
    maps: Mapping[str, csr_array]  # for each unknown: [entry, coordinate]
    held: csr_array
    stiffness: csr_array  # of penalties and flexible couplings, in the objective's units
    prior: csr_array
    parameters: Mapping[str, csr_array]  # by statement
    tangents: Mapping[ir.Constraint, Tangent]

    @property
    def size(self) -> int:
        return self.held.shape[1]

    def derivative(self, expr: ir.MatrixExpr) -> csr_array:
        """Of the expression's entries, by the product rule: vec(L dU R) = (L ⊗ Rᵀ) vec(dU)."""
        if selects_entries(expr):
            return self.maps[expr.parts[0].name][places(expr).ravel()]
        parts = [csr_array(p.values if isinstance(p, ir.Known) else self.values[p.name]) for p in expr.parts]
        rows, columns = _selection(expr.rows, parts[0].shape[0]), _selection(expr.columns, parts[-1].shape[1])
        total = csr_array((expr.shape[0] * expr.shape[1], self.size))
        for at, part in enumerate(expr.parts):
            if isinstance(part, ir.Unknown):
                left = reduce(csr_array.dot, parts[:at], rows)
                right = reduce(csr_array.dot, [each.T for each in parts[:at:-1]], columns)
                total += kron(left, right, "csr") @ self.maps[part.name]
        return total

    def by_column(self, expr: ir.MatrixExpr) -> csr_array:
        """The derivative, with the entries in the order of a rule."""
        return self.derivative(expr)[np.arange(np.prod(expr.shape)).reshape(expr.shape).T.ravel()]

    def of_couplings(self, model: ir.Model) -> csr_array:
        """The part of `stiffness` that flexible couplings have."""
        sides = [(self.derivative(t.left) - self.derivative(t.right)) / t.sd for t in model.couplings if t.sd]
        return stacked(sides, self.size)

    def moved(self, step: np.ndarray) -> dict[str, np.ndarray]:
        return {name: v + (self.maps[name] @ step).reshape(v.shape) for name, v in self.values.items()}

    def nearest(self, derivative: csr_array, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps that best give these changes and best meet the conditions; and a root of their misfit.

        Penalties count as conditions here.
        """
        from scipy.sparse.linalg import splu

        sizes = np.sqrt((derivative**2).sum(axis=0))
        scale = diags_array(1 / np.where(sizes, sizes, 1))
        derivative, held = (
            derivative @ scale,
            unit_rows(stacked([self.held, self.stiffness], self.size) @ scale),
        )
        normal = derivative.T @ derivative + 1e-13 * eye_array(self.size)
        system = block_array([[normal, held.T], [held, -eye_array(held.shape[0])]], format="csc")
        right = np.vstack([derivative.T @ changes, np.zeros((held.shape[0], changes.shape[1]))])
        steps = splu(system).solve(right)[: self.size]
        return scale @ steps, triangle_of(np.vstack([derivative @ steps - changes, held @ steps]))

    def holding(self, conditions: list[Linear]) -> "Coordinates":
        """With these conditions too. A coordinate that one of them fixes by itself is left out."""
        held = stacked([self.held, *conditions], self.size)
        held.eliminate_zeros()
        is_free = np.ones(self.size, bool)
        is_free[held[np.diff(held.indptr) == 1].indices] = False
        held = held[:, is_free]
        return replace(
            self,
            maps={name: each[:, is_free] for name, each in self.maps.items()},
            held=held[np.diff(held.indptr) > 0],
            stiffness=self.stiffness[:, is_free],
            prior=self.prior[:, is_free],
            parameters={text: each[:, is_free] for text, each in self.parameters.items()},
        )


def stacked(blocks: list[Linear], width: int) -> csr_array:
    return vstack([csr_array((0, width)), *map(csr_array, blocks)], "csr")


def unit_rows(matrix: csr_array) -> csr_array:
    return csr_array(diags_array(1 / np.sqrt((matrix**2).sum(axis=1)).clip(1e-150)) @ matrix)


def null_space(matrix: np.ndarray, limit: float) -> np.ndarray:
    """As orthonormal rows."""
    _, sizes, right = np.linalg.svd(matrix)
    return right[np.count_nonzero(sizes > limit) :]


def places(expr: ir.MatrixExpr) -> np.ndarray:
    """The numbers of the selected entries, `[row, column]`."""
    rows, columns = expr.parts[0].shape[0], expr.parts[-1].shape[1]
    return all_or(expr.rows, rows)[:, None] * columns + all_or(expr.columns, columns)


def _selection(index: np.ndarray | None, size: int) -> csr_array:
    return eye_array(size, format="csr")[all_or(index, size)]


def _tangents(model: ir.Model, values: Values) -> Iterator[tuple[ir.Constraint, Tangent]]:
    """What ties slices together is one more constraint.

    Interpolation leaves a moved peak not quite Gaussian, so that form in every slice would leave it no
    freedom. One slice gives it to a shape that is not known, and the others only have their parameters read.
    """

    def tangent_of(each: ir.Constraint) -> Tangent:
        return each.rule.tangent(np.ascontiguousarray(each.target.evaluate(values).T))

    ties = list(_ties(model, values))
    tied = {unknown for each in ties for unknown in each.target.unknowns}
    forms = [c for c in model.constraints if isinstance(c.rule, Parametric) and tied & {*c.target.unknowns}]
    # A known shape has met its rules. One such as a sum would else hold its shift, by what leaves the window.
    known = {u for c in model.constraints if isinstance(c.rule, FittedShapes) for u in c.target.unknowns}
    rules = [c for c in model.constraints if c not in forms and {*c.target.unknowns} - known]
    yield from ((each, tangent_of(each)) for each in (*rules, *ties) if each.target.unknowns)
    formed = {each.origin for each in forms if known & {*each.target.unknowns}}
    for each in forms:
        own = tangent_of(each)
        yield (
            each,
            Tangent(parameters=own.parameters @ np.linalg.pinv(own.basis)) if each.origin in formed else own,
        )
        formed.add(each.origin)


def _ties(model: ir.Model, values: Values) -> Iterator[ir.Constraint]:
    for term in model.terms:
        if term.varying and (rule := fitted_slice_rule(model, term, values)):
            mode = term.varying.mode
            yield ir.Constraint(
                layout_of(term).padded(mode, term.factors[mode])[0], rule, term.varying.origin
            )


def without_walls(model: ir.Model) -> ir.Model:
    """Without the bounds and shapes. They limit only a band, and there may be some for every slice."""

    def is_wall(rule: Rule) -> bool:
        return isinstance(rule, Shape) or (isinstance(rule, Box) and not np.any(rule.is_fixed))

    return replace(
        model, constraints=tuple(c for c in model.constraints if not all(map(is_wall, c.rule.rules)))
    )


def coordinates_of(model: ir.Model, values: Values) -> Coordinates:
    tangents = dict(_tangents(model, values))
    ends = np.cumsum([0, *(each.size for each in values.values())])
    first = dict(zip(values, ends.tolist(), strict=False))
    counts = [_own_coordinates(each, tangent) for each, tangent in tangents.items()]
    starts = ends[-1] + np.cumsum([0, *counts])
    size = int(starts[-1])

    def own(number: int) -> csr_array:
        return eye_array(counts[number], size, k=starts[number], format="csr")

    is_entry, sources = np.arange(size) < ends[-1], np.arange(ends[-1])
    bases, substituted, length = [eye_array(ends[-1], size)], set(), int(ends[-1])
    for number, (each, tangent) in enumerate(tangents.items()):
        if tangent.basis is not None and selects_entries(each.target):
            entries = first[each.target.parts[0].name] + places(each.target).T.ravel()
            if is_entry[entries].all():
                is_entry[entries], sources[entries] = False, length + np.arange(len(entries))
                bases.append(csr_array(tangent.basis) @ own(number))
                substituted.add(each)
                length += len(entries)
    whole, none = stacked(bases, size)[sources], csr_array((0, size))
    maps = {name: whole[start : start + values[name].size] for name, start in first.items()}
    found = Coordinates(values, maps, none, none, none, {}, tangents)

    held = [eye_array(size, format="csr")[np.flatnonzero(~is_entry[: ends[-1]])]]
    stiffness = [found.of_couplings(model)]
    prior: list[Linear] = []
    parameters: dict[str, list[Linear]] = defaultdict(list)
    for number, (each, tangent) in enumerate(tangents.items()):
        if tangent.basis is None:
            local = stacked([found.by_column(each.target), own(number)], size)
        else:
            local = own(number)
            if each not in substituted:
                held.append(found.by_column(each.target) - csr_array(tangent.basis) @ local)
        kinds = tangent.held, tangent.stiffness, tangent.prior, tangent.parameters
        for rows, kept in zip(kinds, (held, stiffness, prior, parameters[each.origin.text]), strict=True):
            if rows is not None:
                kept.append(csr_array(rows) @ local)
    return replace(
        found,
        stiffness=stacked(stiffness, size),
        prior=stacked(prior, size),
        parameters={text: stacked(rows, size) for text, rows in parameters.items() if rows},
    ).holding(held)


def _own_coordinates(constraint: ir.Constraint, tangent: Tangent) -> int:
    if tangent.basis is not None:
        return tangent.basis.shape[1]
    return 0 if tangent.held is None else tangent.held.shape[1] - int(np.prod(constraint.target.shape))
