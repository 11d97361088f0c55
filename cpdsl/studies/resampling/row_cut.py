"""A pass over the IR that takes some rows out of an unknown, wherever the model speaks of it."""

from dataclasses import replace

import numpy as np

from cpdsl import ir
from cpdsl.constraints import Box
from cpdsl.summands import all_cp_terms


def has_independent_rows(model: ir.Model, factor: ir.MatrixExpr) -> bool:
    """No statement ties one row to another, so a row without data has no bearing on the fit."""
    unknown = factor.parts[0]
    named = [each.expr for each in model.matrices.values() if unknown in each.expr.parts]
    ruled = [each for each in model.constraints if unknown in each.target.parts]
    return (
        isinstance(unknown, ir.Unknown)
        and all(expr.parts[0] == unknown and expr.rows is None for expr in named)
        and all(each.target.parts[0] == unknown and each.rule.splits_by in ("entry", "row") for each in ruled)
        and not any(unknown in (*each.left.parts, *each.right.parts) for each in model.couplings)
    )


def without_unused_rows(model: ir.Model, unknown: ir.Unknown) -> ir.Model:
    """Of an unknown that `has_independent_rows`: those that no tensor has."""
    used = np.zeros(unknown.shape[0], bool)
    for term in all_cp_terms(model):
        for expr in (*term.factors, *filter(None, [term.weights])):
            if unknown in expr.parts:
                used[slice(None) if expr.rows is None else expr.rows] = True
    return _RowCut(unknown, used).model(model)


def with_slices(model: ir.Model, factor: str, keep: np.ndarray) -> ir.Model:
    """Without the other slices' matrices of this factor."""
    return _SliceCut(model.matrices[factor], keep).model(model)


class _RowCut:
    def __init__(self, unknown: ir.Unknown, rows: np.ndarray) -> None:
        self.old, self.rows = unknown, rows
        self.new = replace(unknown, shape=(int(rows.sum()), unknown.shape[1]))

    def kept_rows(self, expr: ir.MatrixExpr) -> np.ndarray:
        """Of the product, before any selection."""
        return self.rows

    def parts(self, expr: ir.MatrixExpr) -> tuple[ir.Known | ir.Unknown, ...]:
        return self.new, *expr.parts[1:]

    def cut_matrix(self, matrix: ir.Matrix) -> ir.Matrix:
        return replace(matrix, expr=self.expr(matrix.expr), rows=matrix.rows.take(np.flatnonzero(self.rows)))

    def expr(self, expr: ir.MatrixExpr) -> ir.MatrixExpr:
        if self.old not in expr.parts:
            return expr
        kept, rows = self.kept_rows(expr), expr.rows
        rows = None if rows is None else (np.cumsum(kept) - 1)[rows[kept[rows]]]
        is_all = rows is None or np.array_equal(rows, np.arange(kept.sum()))
        return ir.MatrixExpr(self.parts(expr), None if is_all else rows, expr.columns)

    def constraint(self, constraint: ir.Constraint) -> ir.Constraint:
        target, rule = constraint.target, constraint.rule
        if self.old in target.parts and isinstance(rule, Box):
            kept = self.kept_rows(target)
            rows = np.flatnonzero(kept if target.rows is None else kept[target.rows])
            rule = rule.take(rows) if len(rows) else rule
        return replace(constraint, target=self.expr(target), rule=rule)

    def term(self, term: ir.Term) -> ir.Term:
        factors = tuple(map(self.expr, term.factors))
        places = tuple(
            place if new is old or place is None else new.rows
            for old, new, place in zip(term.factors, factors, term.factor_rows, strict=True)
        )
        return replace(term, factors=factors, factor_rows=places, added=tuple(map(self.term, term.added)))

    def model(self, model: ir.Model) -> ir.Model:
        init, matrices = dict(model.settings.init), dict(model.matrices)
        for name, matrix in model.matrices.items():
            if self.old in matrix.expr.parts:
                matrices[name] = self.cut_matrix(matrix)
                init |= {name: init[name][self.kept_rows(matrix.expr)]} if name in init else {}
        return replace(
            model,
            unknowns=tuple(self.new if unknown == self.old else unknown for unknown in model.unknowns),
            matrices=matrices,
            terms=tuple(map(self.term, model.terms)),
            constraints=tuple(r for r in map(self.constraint, model.constraints) if r.target.shape[0]),
            settings=replace(model.settings, init=init),
        )


class _SliceCut(_RowCut):
    """A varying factor is an unknown, or a block-diagonal basis times one."""

    def __init__(self, factor: ir.Matrix, keep: np.ndarray) -> None:
        *basis, unknown = factor.expr.parts
        assert isinstance(unknown, ir.Unknown)
        super().__init__(unknown, np.repeat(keep, unknown.slices))
        self.new = replace(self.new, slices=tuple(np.compress(keep, unknown.slices).tolist()))
        self.slices = np.flatnonzero(keep)
        self.basis_rows = np.repeat(keep, [axis.size for axis in factor.slice_axes])
        self.basis = tuple(
            replace(known, values=known.values[np.ix_(self.basis_rows, self.rows)])
            for known in basis
            if isinstance(known, ir.Known)
        )

    def kept_rows(self, expr: ir.MatrixExpr) -> np.ndarray:
        return self.rows if len(expr.parts) == 1 else self.basis_rows

    def parts(self, expr: ir.MatrixExpr) -> tuple[ir.Known | ir.Unknown, ...]:
        return *(self.basis if len(expr.parts) > 1 else ()), self.new

    def cut_matrix(self, matrix: ir.Matrix) -> ir.Matrix:
        axes = tuple(matrix.slice_axes[n] for n in self.slices)
        return replace(
            matrix, expr=self.expr(matrix.expr), rows=matrix.rows.take(self.slices), slice_axes=axes
        )
