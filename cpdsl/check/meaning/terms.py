"""The data terms of a model, and the named matrices that its result reports."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cpdsl import tree
from cpdsl.check.findings import Skipped, conflict
from cpdsl.check.matrices import alignment
from cpdsl.check.matrices.operand import Operand
from cpdsl.check.matrices.scope import Scope
from cpdsl.check.matrices.slice_rows import require_long_slices
from cpdsl.check.outline.decompositions import Decomposition, Modes, require_rank_in_limit
from cpdsl.check.outline.statements import Statements
from cpdsl.check.walk import leaf_names, reachable
from cpdsl.constraints import Norm
from cpdsl.dataset import Axis
from cpdsl.errors import mistake
from cpdsl.ir import Constraint, Known, Matrix, MatrixExpr, Noise, Term
from cpdsl.wording import counted


def choose_complex(scope: Scope, statements: Statements, decompositions: Mapping[str, Decomposition]) -> None:
    """What feeds complex data is complex, except that a matrix with a bound on the whole of it is real."""
    names = scope.names
    feeding = [
        name
        for each in decompositions.values()
        if each.data and each.data.values.dtype.kind == "c"
        for name in names.sought_in(*each.matrices)
    ]
    if not feeding:
        return
    sides = [side for relation in statements.bounds for side in relation.operands]
    bounded = names.sought_in(*(side for side in sides if isinstance(side, tree.Name)))
    parts = {name: names.sought_in(equation.right) for name, equation in names.definitions.items()}
    connected = reachable(feeding, names.neighbours([*names.definitions.values(), *names.links]))
    real = reachable(bounded, parts)
    scope.complex = connected - real
    for name in sorted(real & connected):
        scope.findings.note(f"{name} is real, although the data is complex, because it is bounded.")


def build_term(
    each: Decomposition, scope: Scope, modes: Modes, noise: Noise, shown: dict[str, Operand]
) -> Term:
    """Known factors, as they are used, are added to `shown`."""
    if (components := each.components) is None:
        raise Skipped
    operands: dict[str, Operand] = {}
    for name in each.matrices:
        with scope.findings.attempt(name.span):
            operands[name.name] = _factor(name, each, components, scope, modes)
    if each.data is None or any(name.name not in operands for name in each.matrices):
        raise Skipped
    require_rank_in_limit(components.size, each.origin.span)
    require_long_slices(each, components.size, scope, modes)
    shown.update((name, operand) for name, operand in operands.items() if operand.is_known)
    places = tuple(modes.places[each, mode] for mode in range(len(each.modes)))
    return Term(
        name=each.name,
        modes=each.modes,
        data=each.data,
        rank=components.size,
        factor_names=each.factor_names,
        factors=tuple(
            operands[name].expr.take(rows) for name, rows in zip(each.factor_names, places, strict=True)
        ),
        factor_rows=places,
        origin=each.origin,
        weights_name=each.weights.name if each.weights else "",
        weights=operands[each.weights.name].expr if each.weights else None,
        noise=noise,
        varying=each.varying,
    )


def unit_profiles(term: Term, constraints: Sequence[Constraint]) -> Iterator[Constraint]:
    """Untied profiles could take up any score. So they have unit length, unless the model sizes them."""
    if not (term.varying and term.has_untied_slices):
        return
    factor, rule = term.factors[term.varying.mode], Norm("column", 1.0, 1.0)
    rules = (each.rule for each in constraints if set(each.target.unknowns) & set(factor.unknowns))
    if all(each.scale_free or not each.hard for each in rules):
        ends = np.cumsum(term.slice_sizes)
        for rows in np.split(np.arange(ends[-1]), ends[:-1]):
            yield Constraint(factor.take(rows), rule, term.varying.origin)


def _factor(name: tree.Name, each: Decomposition, components: Axis, scope: Scope, modes: Modes) -> Operand:
    found = scope.named(name.name)
    if found.is_known:
        if name is each.weights:
            found = found.lying(1)
            if found.rows.size != 1:
                remedy = "Give one number for each component."
                raise mistake("wrong-size", f"The weights {name} are a table, not a vector.", remedy)
        elif rows := modes.rows.get(name.name):
            owner = each.mode_text(each.factor_names.index(name.name))
            found = alignment.rows_onto(found.lying(int(rows.size == 1)), rows, owner, scope.findings)
        else:
            raise Skipped
        alignment.require_complete(found)
    if found.columns.size != components.size:
        message = (
            f"{each.name} has {counted(components.size, 'component')},"
            f" but {name} has {counted(found.columns.size, 'column')}."
        )
        remedy = (
            f"Give {name} one column for each component. To fix only some, write F[:, 1:2] = {name}."
            if found.is_known
            else f"Use one rank, or share only some components: {name}[:, 1:2] = U[:, 1:2]"
        )
        raise conflict("rank-mismatch", message, remedy, name.span, scope.names.sought.get(name.name))
    if found.is_known:
        found = alignment.columns_onto(found, components, each.name)
    has_complex = any(isinstance(part, Known) and np.iscomplexobj(part.values) for part in found.expr.parts)
    if has_complex and each.data and each.data.values.dtype.kind != "c":
        message = f"{name} is made of complex numbers, but {each.name} is real."
        raise mistake("complex-known", message, "Use real known matrices with real data.")
    return found


def build_matrices(scope: Scope, modes: Modes, shown: dict[str, Operand]) -> dict[str, Matrix]:
    """Factors first. A known is reported as it is used, so that `C = D @ S` holds in the result."""
    names = scope.names
    operands = {name: scope.named(name) for name in names.sought if name in names.mentioned} | shown
    for equation in (*names.definitions.values(), *names.links):
        user = operands.get(str(equation.left)) if equation.sd is None else None
        for name in filter(names.is_known, leaf_names(equation.left, equation.right)):
            given = scope.named(name)
            first = user.expr.parts[0] if user and user.expr.rows is None else None
            if user and isinstance(first, Known) and first.name == name:
                given = Operand(name, MatrixExpr((first,)), user.rows, given.columns)
            operands.setdefault(name, given)

    mode_of = {id(modes.rows[name]): mode for name, mode in modes.names.items() if name not in scope.slices}
    matrices = {}
    for name in dict.fromkeys([*modes.names, *operands]):
        operand, definition = operands[name], names.definitions.get(name)
        matrices[name] = Matrix(
            name=name,
            expr=operand.expr,
            rows=modes.rows.get(name, operand.rows),
            columns=operand.columns,
            mode=modes.names.get(name) or mode_of.get(id(operand.rows), ""),
            is_vector=name in scope.weights,
            slice_axes=scope.slices.get(name, ()),
            definition=definition.origin if definition else None,
        )
    return matrices
