"""The rows of each factor: those of its mode, of all modes that share it, or of every PARAFAC2 slice."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from cpdsl import tree
from cpdsl.check import alignment, axes, limits
from cpdsl.check.decompositions import Decomposition
from cpdsl.check.findings import Skipped, conflict
from cpdsl.check.scope import Scope
from cpdsl.check.statements import Equation
from cpdsl.dataset import Axis
from cpdsl.errors import mistake
from cpdsl.ir import Known

Use = tuple[Decomposition, int]  # a tensor and one of its modes


@dataclass
class Modes:
    rows: dict[str, Axis] = field(default_factory=dict)  # by factor; of a PARAFAC2 factor, its slices
    names: dict[str, str] = field(default_factory=dict)  # the mode of each factor
    places: dict[tuple[str, int], np.ndarray | None] = field(
        default_factory=dict
    )  # of a mode's rows in `rows`


def settle_modes(scope: Scope, decompositions: Mapping[str, Decomposition]) -> Modes:
    def root(name: str) -> str:
        """`U = A` makes one factor of the two, just as using one name would."""
        while (definition := scope.names.definitions.get(name)) and isinstance(definition.right, tree.Name):
            name = definition.right.name
        return name

    groups: dict[str, list[Use]] = defaultdict(list)
    for each in decompositions.values():
        for mode, name in enumerate(each.factor_names):
            groups[root(name)].append((each, mode))
    modes = Modes()
    for uses in groups.values():
        factors = [each.factor_names[mode] for each, mode in uses]
        last, mode = uses[-1]
        with scope.findings.attempt(last.factors[mode].span, spoils=factors):
            if any(each.varying and each.varying.mode == mode for each, mode in uses):
                _settle_varying(uses, scope, modes)
            elif readable := [use for use in uses if use[0].data]:
                _settle_plain(readable, len(readable) == len(uses), scope, modes)
    for each in decompositions.values():
        if each.weights:
            scope.weights.add(name := each.weights.name)
            with scope.findings.attempt(each.weights.span, spoils=[name]):
                if any(name in other.factor_names for other in decompositions.values()):
                    remedy = "Give the weights a name of their own, such as w."
                    raise mistake("name-taken", f"{name} is both a factor and the weights.", remedy)
    return modes


def _settle_plain(uses: list[Use], is_whole: bool, scope: Scope, modes: Modes) -> None:
    owners = [each.mode_text(mode) for each, mode in uses]
    whole, places = axes.union([each.data.axes[mode] for each, mode in uses if each.data], owners)
    if not is_whole:
        raise Skipped
    for (each, mode), found in zip(uses, places, strict=True):
        name = each.factor_names[mode]
        modes.rows[name] = whole
        modes.names.setdefault(name, each.modes[mode])
        modes.places[each.name, mode] = axes.unless_in_order(found, whole.size)
        if name in scope.axes:
            scope.axes[name][0] = whole
        if len(found) < whole.size:
            absent = np.ones(whole.size, dtype=bool)
            absent[found] = False
            with scope.findings.attempt(each.factors[mode].span):
                consequence = f"missing there, and {name} is fitted to the other data"
                axes.warn_absent(whole, absent, each.name, consequence, scope.findings)


def _settle_varying(uses: list[Use], scope: Scope, modes: Modes) -> None:
    first, mode = next(use for use in uses if use[0].varying and use[0].varying.mode == use[1])
    name = first.factor_names[mode]
    assert first.varying
    if name not in scope.axes:
        remedy = "A known factor is the same in every slice: leave parafac2 out."
        raise mistake(
            "bad-parafac2", f"{name} is known, so it cannot vary.", remedy, first.varying.origin.span
        )
    if first.data is None:
        raise Skipped
    slices, across = first.slice_axes(), first.data.axes[first.varying.across]
    for other, its_mode in uses:
        if other.data is None:
            raise Skipped
        if other is not first or its_mode != mode:
            alike = (
                other.varying is not None
                and (other.varying.mode, other.factor_names[its_mode]) == (its_mode, name)
                and other.data.axes[other.varying.across].names() == across.names()
                and [axis.names() for axis in other.slice_axes()] == [axis.names() for axis in slices]
            )
            if not alike:
                message = f"{name} varies by slice, so {other.name} needs the same slices to share it."
                remedy = f"Give {other.name} a factor of its own, and couple the data through another mode."
                raise conflict(
                    "varying-factor", message, remedy, other.origin.span, first.varying.origin.span
                )
        modes.places[other.name, its_mode] = None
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
