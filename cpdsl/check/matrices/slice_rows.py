"""The rows of a factor that has a matrix for each slice, and of its coefficients on a basis."""

import numpy as np

from cpdsl import tree
from cpdsl.check import limits
from cpdsl.check.findings import conflict
from cpdsl.check.matrices import alignment
from cpdsl.check.matrices.scope import Scope
from cpdsl.check.outline.decompositions import Decomposition, Modes, Use
from cpdsl.check.outline.statements import Equation
from cpdsl.dataset import Axis
from cpdsl.errors import mistake
from cpdsl.ir import Known
from cpdsl.wording import counted, listing


def _slice_axes(each: Decomposition) -> tuple[Axis, ...]:
    assert each.varying
    return each.require_data().axes_of_slices(each.varying.mode, each.varying.across)


def settle_varying(uses: list[Use], scope: Scope, modes: Modes) -> None:
    first, mode = next(use for use in uses if use[0].varies(use[1]))
    name = first.factor_names[mode]
    assert first.varying
    if name not in scope.axes:
        remedy = f"A known factor is the same in every slice: leave {first.varying.structure.name} out."
        raise mistake(
            f"bad-{first.varying.structure.name}",
            f"{name} is known, so it cannot vary.",
            remedy,
            first.varying.origin.span,
        )
    slices, across = _slice_axes(first), first.require_data().axes[first.varying.across]
    for other, its_mode in uses:
        data = other.require_data()
        if other is not first or its_mode != mode:
            alike = (
                other.varying is not None
                and (other.varying.mode, other.factor_names[its_mode]) == (its_mode, name)
                and data.axes[other.varying.across].names() == across.names()
                and [axis.names() for axis in _slice_axes(other)] == [axis.names() for axis in slices]
            )
            if not alike:
                message = f"{name} varies by slice, so {other.name} needs the same slices to share it."
                remedy = f"Give {other.name} a factor of its own, and couple the data through another mode."
                raise conflict(
                    "varying-factor", message, remedy, other.origin.span, first.varying.origin.span
                )
        modes.places[other, its_mode] = None
    scope.axes[name][0] = Axis(sum(axis.size for axis in slices))
    scope.slices[name], modes.rows[name], modes.names[name] = slices, across, first.modes[mode]
    if definition := scope.names.definitions.get(name):
        with scope.findings.attempt(
            definition.origin.span, spoils=scope.names.sought_in(definition.left, definition.right)
        ):
            _settle_basis(name, definition, scope, modes)


def _settle_basis(name: str, definition: Equation, scope: Scope, modes: Modes) -> None:
    """`B = W @ Bc` gives each slice its own coefficients on the basis W."""
    product, names = definition.right, scope.names
    if not (
        isinstance(product, tree.Operation)
        and product.operator == "@"
        and not names.sought_in(product.left)
        and isinstance(product.right, tree.Name)
        and product.right.name not in names.definitions
        and scope.axes.get(product.right.name) == [None, None]
    ):
        message = f"{name} varies from slice to slice, so it can be defined only by a known basis."
        raise mistake("varying-factor", message, f"Write {name} = bspline(12) @ Bc, with a new name for Bc.")
    coefficients, slices = product.right.name, scope.slices[name]
    blocks, height = [], sum(axis.size for axis in slices)
    for axis in slices:
        basis = alignment.rows_onto(
            scope.matrix(product.left, axis), axis, f"a slice of {name}", scope.findings
        )
        alignment.require_complete(basis)
        shape = (height, len(slices) * basis.columns.size)
        limits.require_room(
            f"The basis of all slices of {name}", shape, f"Use smooth({name}) in place of a basis."
        )
        blocks.append(basis.values)
    matrix = np.zeros(shape, dtype=blocks[0].dtype)
    top, width = 0, basis.columns.size
    for number, block in enumerate(blocks):
        matrix[top : top + len(block), number * width : (number + 1) * width] = block
        top += len(block)
    scope.slice_bases[name] = Known(f"{product.left} in each slice", matrix), coefficients
    scope.slices[coefficients], modes.rows[coefficients] = (basis.columns,) * len(slices), modes.rows[name]
    scope.axes[coefficients][0] = Axis(shape[1])


def require_long_slices(each: Decomposition, rank: int, scope: Scope, modes: Modes) -> None:
    if not (each.varying and (rule := each.varying.structure.rule) and rule.needs_full_rank):
        return
    name = each.factor_names[each.varying.mode]
    labels, slices = modes.rows[name].names(), scope.slices[name]
    if short := [
        f"{label} ({axis.size})" for label, axis in zip(labels, slices, strict=True) if axis.size < rank
    ]:
        message = (
            f"Each slice of {each.name} needs at least {rank} rows of {each.modes[each.varying.mode]}."
            f" Too short: slice {listing(short, 6)}."
        )
        raise mistake(
            "short-slice",
            message,
            "Exclude it, widen the interval or lower the rank.",
            each.varying.origin.span,
        )
    if name in scope.slice_bases and (size := scope.slices[scope.slice_bases[name][1]][0].size) < rank:
        message = f"The basis of {name} has {counted(size, 'column')}, fewer than the rank of {rank}."
        raise mistake(
            "short-slice", message, "Use a larger basis.", scope.names.definitions[name].origin.span
        )
