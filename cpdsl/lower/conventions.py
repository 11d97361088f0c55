"""The scale, sign and order in which factors are reported, wherever the model leaves them free."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cpdsl.constraints import Sparse
from cpdsl.ir import Constraint, MatrixExpr, Unknown
from cpdsl.kernels.linalg import column_norms
from cpdsl.lower.exprs import all_or, selects_entries
from cpdsl.lower.indeterminacies import Column, Indeterminacies, factor_names
from cpdsl.lower.slice_signs import orient_slices

Values = dict[str, np.ndarray]


def conventional(
    found: Mapping[str, np.ndarray], indeterminacies: Indeterminacies, deferred: Sequence[Constraint]
) -> Values:
    """The same fit, rearranged. `deferred` rules are met on the way."""
    values = {name: np.array(matrix) for name, matrix in found.items()}

    def sign_rank(column: Column) -> tuple:
        return _has_custom(column, values), column.uses[0].factor

    orient_slices(values, indeterminacies)
    sizes = _resize(values, indeterminacies, deferred)
    signable = [c for c in indeterminacies.in_use() if c.is_signable]
    for is_complex in {column.unknown.is_complex for column in signable}:
        for column, partners in _partners(
            [c for c in signable if c.unknown.is_complex == is_complex], sign_rank
        ).items():
            lean = custom_size(column, values) or _factor_column(column, indeterminacies, values).sum()
            _move(values, column, partners, np.sign(lean) if lean else 1.0)
    for constraint in deferred:
        _meet(constraint, values, indeterminacies, sizes)
    _sort(values, indeterminacies, deferred)
    return values


def rescaled(
    found: Mapping[str, np.ndarray], indeterminacies: Indeterminacies, deferred: Sequence[Constraint]
) -> Values:
    """The same fit in the conventional scale, with its signs and order as they are."""
    values = {name: np.array(matrix) for name, matrix in found.items()}
    sizes = _resize(values, indeterminacies, deferred)
    for constraint in deferred:
        _meet(constraint, values, indeterminacies, sizes)
    return values


def sized_columns(
    values: Mapping[str, np.ndarray], indeterminacies: Indeterminacies, deferred: Sequence[Constraint]
) -> Iterator[tuple[Column, list[Column], Column]]:
    """Each column that is rescaled, those that undo that, and the one which gets a fixed size by it."""
    held = {column for rule in deferred for column in indeterminacies.behind(rule.target)}

    def size_rank(column: Column) -> tuple:
        return (
            column in held,
            _has_custom(column, values),
            not indeterminacies.is_weight(column),
            column.uses[0].factor,
        )

    scalable = [column for column in indeterminacies.in_use() if column.is_scalable]
    for column, partners in _partners(scalable, size_rank).items():
        carries = _carries_for_all(column, partners, indeterminacies) and column not in held
        yield column, partners, partners[0] if carries else column


def _resize(
    values: Values, indeterminacies: Indeterminacies, deferred: Sequence[Constraint]
) -> dict[Column, list[Column]]:
    sizes = {}
    for column, partners, fixed in sized_columns(values, indeterminacies, deferred):
        size = (fixed is column and abs(custom_size(column, values))) or _size(fixed, indeterminacies, values)
        _move(values, column, partners, size if fixed is column else 1 / (size or 1.0))
        sizes[column] = partners
    return sizes


def _partners(columns: list[Column], rank: Callable[[Column], tuple]) -> dict[Column, list[Column]]:
    """For each column that has them, the columns that undo a change to it, in an order safe to apply."""
    alike: dict[tuple, list[Column]] = defaultdict(list)
    for column in sorted(columns, key=rank):
        alike[tuple((use.term, use.component) for use in column.uses)].append(column)
    partners = {column: [leader] for leader, *rest in alike.values() for column in rest}
    for places, (leader, *_) in alike.items():
        if len(places) > 1 and all((place,) in alike for place in places):
            partners[leader] = [alike[(place,)][0] for place in places]
    return partners


def _carries_for_all(column: Column, partners: list[Column], indeterminacies: Indeterminacies) -> bool:
    """A first-mode factor shared between tensors carries the size that it has in the first of them."""
    first, *later = column.uses
    is_once_each = len({(use.term, use.factor) for use in column.uses}) == len(
        {use.term for use in column.uses}
    )
    is_coupled = bool(later) and is_once_each and all(use.term != first.term for use in later)
    return (
        first.factor == 0 and is_coupled and len(partners) > 1 and not indeterminacies.is_weight(partners[0])
    )


def _move(values: Values, column: Column, partners: list[Column], divisor: complex) -> None:
    if divisor:
        values[column.unknown.name][:, column.index] /= divisor
    for partner in partners:
        values[partner.unknown.name][:, partner.index] *= divisor


def reported_column(column: Column, indeterminacies: Indeterminacies) -> MatrixExpr:
    """The column as the result reports it, without rows that nothing determines."""
    use = column.uses[0]
    name, expr = indeterminacies.factor(use)
    is_bridged = (
        len(expr.parts) > 1 or column.penalties or any(r.rule.splits_by == "matrix" for r, _ in column.rules)
    )
    return expr.take(
        None if is_bridged else indeterminacies.observed_rows.get(name), np.array([use.component])
    )


def _factor_column(column: Column, indeterminacies: Indeterminacies, values: Values) -> np.ndarray:
    name, expr = indeterminacies.factor(column.uses[0])
    if len(expr.parts) == 1 and expr.rows is None and name not in indeterminacies.observed_rows:
        return values[column.unknown.name][:, column.index]
    return reported_column(column, indeterminacies).evaluate(values)[:, 0]


def _size(column: Column, indeterminacies: Indeterminacies, values: Values) -> float:
    """The norm; of a varying factor, the norm of one slice."""
    own = _factor_column(column, indeterminacies, values)
    return float(np.sqrt(np.vdot(own, own).real / max(1, len(column.unknown.slices))))


def custom_size(column: Column, values: Mapping[str, np.ndarray]) -> complex:
    """What to divide the column by if a rule has its own customary scale; else 0."""
    for constraint, place in column.rules:
        rule = constraint.rule
        if isinstance(rule, Sparse) and (rule.along, rule.limit) == ("column", 1):
            return constraint.target.evaluate(values)[:, place].sum()
        if (
            not rule.convex
            and (natural := rule.natural_scale(constraint.target.evaluate(values).T)) is not None
        ):
            return 1 / natural[place] if natural[place] else 0
    return 0


def _has_custom(column: Column, values: Mapping[str, np.ndarray]) -> bool:
    return bool(custom_size(column, values))


def _meet(
    constraint: Constraint,
    values: Values,
    indeterminacies: Indeterminacies,
    sizes: Mapping[Column, list[Column]],
) -> None:
    target, rule = constraint.target, constraint.rule
    current = target.evaluate(values).T
    is_dead = ~current.any(axis=1)
    if is_dead.any() and selects_entries(target):  # no multiplier helps; its partners are zero already
        matrix = values[target.unknowns[0].name]
        rows, columns = all_or(target.rows, len(matrix)), all_or(target.columns, matrix.shape[1])
        matrix[np.ix_(rows, columns[is_dead])] = rule.prox(current)[is_dead].T
        current = target.evaluate(values).T
    for column, multiplier in zip(
        indeterminacies.behind(target), np.clip(1, *rule.rescaling(current)), strict=True
    ):
        if 0 < multiplier < np.inf:
            _move(values, column, sizes[column], 1 / multiplier)


def _sort(values: Values, indeterminacies: Indeterminacies, deferred: Sequence[Constraint]) -> None:
    """Largest first, among components that the model treats alike."""
    model = indeterminacies.model
    if deferred:
        indeterminacies = Indeterminacies(replace(model, constraints=(*model.constraints, *deferred)))
    links: dict[Column, list[Column]] = defaultdict(list)
    for coupling in model.couplings:
        left, right = indeterminacies.behind(coupling.left), indeterminacies.behind(coupling.right)
        for a, b in zip(left or right, right or left, strict=True):
            links[a].append(b)
            links[b].append(a)
    alike: dict[Hashable, list[tuple[float, list[Column]]]] = defaultdict(list)
    seen: set[Column] = set()
    for number, term in enumerate(model.terms):
        exprs = [model.matrices[name].expr for name in factor_names(term)]
        sizes = math.prod(column_norms(expr.evaluate(values).T)[:, 0] for expr in exprs)
        for component, size in enumerate(np.asarray(sizes)):
            bundle = _bundle(indeterminacies.components[number, component], indeterminacies, links)
            if not seen.intersection(bundle) and all(
                _can_trade(column, indeterminacies, links) for column in bundle
            ):
                key = tuple((c.signature, *((use.term, use.factor) for use in c.uses)) for c in bundle)
                alike[key].append((size, bundle))
            seen.update(bundle)
    before = {name: matrix.copy() for name, matrix in values.items()}
    for group in alike.values():
        for (_, places), (_, bundle) in zip(group, sorted(group, key=lambda item: -item[0]), strict=True):
            for place, column in zip(places, bundle, strict=True):
                values[place.unknown.name][:, place.index] = before[column.unknown.name][:, column.index]


def _bundle(
    first: list[Column], indeterminacies: Indeterminacies, links: Mapping[Column, list[Column]]
) -> list[Column]:
    """All the columns that must move when these do."""
    bundle = list(dict.fromkeys(first))
    for column in bundle:
        near = [other for use in column.uses for other in indeterminacies.components[use.term, use.component]]
        bundle += [other for other in dict.fromkeys(near + links.get(column, [])) if other not in bundle]
    return bundle


def _can_trade(
    column: Column, indeterminacies: Indeterminacies, links: Mapping[Column, list[Column]]
) -> bool:
    def is_direct(expr: MatrixExpr) -> bool:
        return isinstance(expr.parts[-1], Unknown)

    model = indeterminacies.model
    factors = [
        model.matrices[name].expr for use in column.uses for name in factor_names(model.terms[use.term])
    ]
    is_tied_to_known = column in links.get(column, [])
    return not column.is_mixed and not is_tied_to_known and all(map(is_direct, factors))
