"""Equations between unknowns, eliminated: entries that must be equal become one entry."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from cpdsl.constraints import Box, EqualEntries
from cpdsl.errors import mistake
from cpdsl.ir import Constraint, Coupling, Known, MatrixExpr, Model, Unknown
from cpdsl.kernels.layout import within_slices
from cpdsl.lower.exprs import all_or, selects_entries, source_columns, tidy
from cpdsl.plan import Decision


def connected(size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Label `size` items from 0, in order, so that `first[i]` and `second[i]` get the same label."""
    labels = np.arange(size)
    while (labels[first] != labels[second]).any():
        least = np.minimum(labels[first], labels[second])
        np.minimum.at(labels, first, least)
        np.minimum.at(labels, second, least)
        labels = labels[labels]
    return np.unique(labels, return_inverse=True)[1]


def merge(model: Model, steps: list[Decision]) -> tuple[Model, dict[str, MatrixExpr]]:
    """The model in terms of fewer unknowns, and each former unknown as an expression of them.

    Slices of different length are also padded to one length here.
    """
    model = replace(model, constraints=tuple(map(_through_copies, model.constraints)))
    exprs = {unknown.name: _padded(unknown) for unknown in model.unknowns}
    equations = [coupling for coupling in model.couplings if coupling.sd is None]
    if not equations and all(expr.rows is None for expr in exprs.values()):
        return model, exprs
    for coupling in equations:
        _require_selections(coupling)
    names = list(exprs)
    ends = np.array(
        [[names.index(side.unknowns[0].name) for side in (t.left, t.right)] for t in equations], int
    )
    groups = connected(len(names), *ends.reshape(-1, 2).T)
    extra: list[Constraint] = []
    for group in sorted({groups[left] for left, _ in ends}):
        members = [unknown for unknown, label in zip(model.unknowns, groups, strict=True) if label == group]
        own = [coupling for coupling, (left, _) in zip(equations, ends, strict=True) if groups[left] == group]
        merged, rule = _merge_group(members, own)
        exprs |= merged
        extra += [Constraint(MatrixExpr(merged[members[0].name].parts), rule, own[0].origin)] if rule else []
        decision = f"{'; '.join(coupling.origin.text for coupling in own)}: the equal entries are found once."
        steps.append(Decision("Coupling", decision, "The equation then holds exactly, at no cost."))
    return _substituted(model, exprs, extra), exprs


def _through_copies(constraint: Constraint) -> Constraint:
    """A set on each column of `Cc @ blocks(...)` is the same set on columns of `Cc`, where it is exact."""
    target, rule = constraint.target, constraint.rule
    last, source = target.parts[-1], source_columns(target)
    is_by_column = rule.hard and rule.splits_by in ("entry", "column") and rule.column(0) is rule
    if not (source and isinstance(last, Known) and np.isin(last.values, (0, 1)).all()):
        return constraint
    if not is_by_column and not isinstance(rule, Box):
        return constraint
    columns = np.unique(source[1]) if is_by_column else source[1]
    return replace(constraint, target=tidy(MatrixExpr(target.parts[:-1], target.rows, columns)))


def _require_selections(coupling: Coupling) -> None:
    if any(len(side.parts) > 1 or side.unknowns[0].slices for side in (coupling.left, coupling.right)):
        raise mistake(
            "unsolvable",
            "This equation defines no matrix, and its sides are more than selections of free factors.",
            "Put one name on the left, as in C2 = W @ C1, or write left ~ normal(right, sd=0.01).",
            coupling.origin.span,
        )


def _padded(unknown: Unknown) -> MatrixExpr:
    if len(set(unknown.slices)) <= 1:
        return MatrixExpr((unknown,))
    longest, count = max(unknown.slices), len(unknown.slices)
    whole = replace(unknown, shape=(longest * count, unknown.shape[1]), slices=(longest,) * count)
    return MatrixExpr((whole,), padded_rows(unknown.slices))


def padded_rows(lengths: tuple[int, ...]) -> np.ndarray:
    """Where the slices' rows lie once each slice is as long as the longest."""
    return np.flatnonzero(within_slices(lengths))


def _merge_group(
    members: list[Unknown], couplings: list[Coupling]
) -> tuple[dict[str, MatrixExpr], EqualEntries | None]:
    """Lay the unknowns along the diagonal of one matrix, then fuse the rows and columns that are tied."""
    corners = np.cumsum([(0, 0), *(unknown.shape for unknown in members)], axis=0)
    corner = {unknown.name: corners[n] for n, unknown in enumerate(members)}

    def places(expr: MatrixExpr, axis: int) -> np.ndarray:
        (unknown,) = expr.unknowns
        return corner[unknown.name][axis] + all_or((expr.rows, expr.columns)[axis], unknown.shape[axis])

    def entries(expr: MatrixExpr) -> np.ndarray:
        return (places(expr, 0)[:, None] * corners[-1][1] + places(expr, 1)).ravel()

    def linked(size: int, find: Callable[[MatrixExpr], np.ndarray]) -> np.ndarray:
        return connected(
            size, *(np.concatenate([find(t.left if side else t.right) for t in couplings]) for side in (0, 1))
        )

    rows, columns = (linked(corners[-1][axis], partial(places, axis=axis)) for axis in (0, 1))
    equal = linked(corners[-1].prod(), entries)
    used = np.concatenate([entries(MatrixExpr((unknown,))) for unknown in members])
    fused = (rows[:, None] * len(columns) + columns).ravel()
    keeps_rows = all(len(set(rows[places(MatrixExpr((u,)), 0)])) == u.shape[0] for u in members)
    rule = None
    if not keeps_rows or len(set(fused[used])) != len(set(equal[used])):
        rows, columns = np.arange(len(rows)), np.arange(len(columns))
        rule = EqualEntries(equal.reshape(len(rows), -1).T)
    shape = int(rows.max()) + 1, int(columns.max()) + 1
    whole = Unknown(" and ".join(corner), shape, all(unknown.is_complex for unknown in members))
    return {
        u.name: MatrixExpr((whole,), rows[places(MatrixExpr((u,)), 0)], columns[places(MatrixExpr((u,)), 1)])
        for u in members
    }, rule


def _substitute(expr: MatrixExpr, exprs: Mapping[str, MatrixExpr]) -> MatrixExpr:
    parts: list[Known | Unknown] = []
    rows = columns = None
    for at, part in enumerate(expr.parts):
        if isinstance(part, Known):
            parts.append(part)
            continue
        new = exprs[part.name]
        (whole,) = new.unknowns
        if at == 0:
            rows = new.rows
        elif new.rows is not None:
            parts.append(Known("rows", np.eye(whole.shape[0])[new.rows]))
        parts.append(whole)
        if at == len(expr.parts) - 1:
            columns = new.columns
        elif new.columns is not None:
            parts.append(Known("columns", np.eye(whole.shape[1])[:, new.columns]))
    return MatrixExpr(tuple(parts), rows, columns).take(expr.rows, expr.columns)


def with_exprs(model: Model, new: Callable[[MatrixExpr], MatrixExpr]) -> Model:
    """With every expression in it exchanged."""
    return replace(
        model,
        matrices={name: replace(matrix, expr=new(matrix.expr)) for name, matrix in model.matrices.items()},
        terms=tuple(
            replace(term, factors=tuple(map(new, term.factors)), weights=term.weights and new(term.weights))
            for term in model.terms
        ),
        constraints=tuple(replace(r, target=new(r.target)) for r in model.constraints),
        couplings=tuple(replace(t, left=new(t.left), right=new(t.right)) for t in model.couplings),
    )


def _given_equal(constraint: Constraint, equality: Constraint) -> Constraint:
    target, rule = constraint.target, equality.rule
    if not (
        isinstance(rule, EqualEntries) and selects_entries(target) and target.parts == equality.target.parts
    ):
        return constraint
    labels = replace(target, parts=(Known("labels", rule.labels.T),)).evaluate({}).T
    return replace(constraint, rule=constraint.rule.given_equal(labels))


def _substituted(model: Model, exprs: Mapping[str, MatrixExpr], extra: list[Constraint]) -> Model:
    model = with_exprs(model, partial(_substitute, exprs=exprs))
    return replace(
        model,
        unknowns=tuple(dict.fromkeys(expr.unknowns[0] for expr in exprs.values())),
        constraints=(*(reduce(_given_equal, extra, each) for each in model.constraints), *extra),
        couplings=tuple(coupling for coupling in model.couplings if coupling.sd is not None),
    )
