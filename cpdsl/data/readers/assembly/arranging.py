"""From a file's order of dimensions to the model's order of modes, with measured axes ascending."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cpdsl.data.readers.context import LoadRequest, offering
from cpdsl.data.readers.grids import is_in_order, unrounded
from cpdsl.data.readers.labelled import Labelled
from cpdsl.data.readers.names import LIGHT, MEASURED, kind_of
from cpdsl.data.readers.stored import Stored, without_marks
from cpdsl.dataset import Axis, Dataset
from cpdsl.errors import mistake
from cpdsl.wording import sized


def mode_order(block: Labelled, modes: Sequence[str]) -> list[int]:
    """For each mode, its dimension: by name, else by kind, else in the order that the file has."""
    order: dict[int, int] = {}
    for key in (str.casefold, kind_of, lambda name: kind_of(name) in LIGHT):
        free = [i for i in range(len(modes)) if i not in order]
        unused = [j for j in range(len(modes)) if j not in order.values()]
        for i in free:
            found = [j for j in unused if key(block.titles[j]) == key(modes[i])]
            if key(modes[i]) and len(found) == 1 == sum(key(modes[k]) == key(modes[i]) for k in free):
                order[i] = found[0]
    rest = iter(j for j in range(len(modes)) if j not in order.values())
    return [order[i] if i in order else next(rest) for i in range(len(modes))]


def in_mode_order(block: Labelled, modes: tuple[str, ...] | None) -> Labelled:
    if modes is None:
        return block
    block = block.without_single(len(modes))
    if len(block.shape) != len(modes):
        message = (
            f"{block.name} is {sized(block.shape)}, but {len(modes)} modes are declared: {', '.join(modes)}."
        )
        remedy = "Name one mode for each dimension."
        if len(block.shape) < len(modes):
            remedy += " To fold it, add its sizes to load(...), as in shape=[5, 201, 61] or "
            remedy += f'shape="DimX", or name its key columns, as in keys={{{modes[0]}: "Name", ...}}.'
            raise offering("shape", "wrong-order", message, remedy)
        raise mistake("wrong-order", message, remedy)
    order = mode_order(block, modes)
    if order == sorted(order):
        return block
    stored = ", ".join(modes[order.index(j)] for j in range(len(modes)))
    return block.transposed(order).noted(f"reordered from {stored} to the declared order")


def _settled(axis: Axis, kind: str, is_first: bool) -> Axis:
    """Whether rows are named or measured. Samples are named even by numbers, so that 007 stays 007."""
    if axis.values is None:
        return axis
    if kind == "sample" or (not kind and any(re.match(r"0\d", label) for label in axis.labels or ())):
        return replace(axis, measured=False)
    spelled = axis.labels or ()
    decimals = () if kind else {len(label.partition(".")[2]) for label in spelled}
    if len(decimals) > 1 and any(re.fullmatch(r"\d+\.\d+0", label) for label in spelled):
        return replace(axis, measured=False)  # 1.10 after 1.9 is a name
    if axis.labels is not None and re.fullmatch(r"[-+−\d.,eE\s]+", "".join(axis.labels)):
        axis = replace(axis, labels=None)
    values = np.asarray(axis.values)
    in_order = not kind and axis.size > 2 and is_in_order(values)
    counts = (
        in_order and values.min() in (0, 1) and np.ptp(values) == axis.size - 1 and not (values % 1).any()
    )
    unnamed = (
        not kind and axis.unit != "m/z" and (axis.measured or (in_order and not is_first and not counts))
    )
    unit = axis.unit or {"emission": "nm", "excitation": "nm", "mass": "m/z"}.get(kind, "")
    return replace(axis, unit=unit, measured=bool(kind in MEASURED or unnamed))


def ascending(block: Labelled, dimension: int, mode: str, is_first: bool) -> Labelled:
    kind = kind_of(mode) or kind_of(block.titles[dimension])
    axis = _settled(block.axes[dimension], kind, is_first)
    block = block.with_axis(dimension, axis)
    if axis.values is not None and not np.isfinite(axis.values).all():
        raise mistake("not-a-number", f"{block.name} has an infinite {mode or 'axis'} value.", "Correct it.")
    if kind in LIGHT and axis.values is None and axis.labels:
        words = [label for label in axis.labels if not re.fullmatch(r"[\d.,]+", label)]
        if 0 < 2 * len(words) < axis.size:
            message = f'{block.name} has "{words[0][:40]}" among the wavelengths of {mode or kind}.'
            raise mistake("not-a-number", message, "Correct it, or remove its row or column.")
    if not axis.measured or axis.values is None or (np.diff(axis.values) > 0).all():
        return block
    if kind in LIGHT and (even := unrounded(axis.values)) is not None:
        note = f"{mode or kind}: printed in whole nm, and taken in even steps of {abs(even[1] - even[0]):g}"
        block = block.with_axis(dimension, replace(axis, labels=None, values=even)).noted(note)
        return ascending(block, dimension, mode, is_first)
    rows = np.argsort(axis.values, kind="stable")
    repeated = axis.values[rows][1:][np.diff(axis.values[rows]) == 0]
    if repeated.size:
        message = f"{block.name} has {mode or kind} {repeated[0]:g} more than once."
        raise mistake("repeated-axis-value", message, "Remove or average the repeated rows or columns.")
    return block.take(dimension, rows).noted(f"{mode or kind or 'axis'} sorted ascending")


def finish(block: Labelled, request: LoadRequest) -> Dataset:
    """A block in mode order as a Dataset. A `known` keeps the order of its file."""
    if 0 in block.shape:
        raise mistake("empty-data", f"{block.name} is empty: {sized(block.shape)}.", "Check the data.")
    for dimension, title in enumerate(block.titles):
        if request.modes:
            block = ascending(block, dimension, request.modes[dimension], dimension == 0)
        else:
            axis = _settled(block.axes[dimension], kind_of(title), is_first=True)
            rising = axis.values is not None and bool((np.diff(axis.values) > 0).all())
            block = block.with_axis(dimension, replace(axis, measured=axis.measured and rising))
    values = block.values
    if marks := [mark for mark in request.listed("missing") if isinstance(mark, int | float)]:
        if isinstance(values, Stored):
            values = replace(values, packing=replace(values.packing, missing=tuple(marks)))
        else:
            values = without_marks(values, marks)
    if isinstance(values, np.ndarray):
        values = np.asarray(values, order="C")
    ragged = len({axis.size for axis in block.slice_axes}) > 1
    return Dataset(
        values, block.axes, block.slice_mode if ragged else None, block.slice_axes, notes=block.notes
    )
