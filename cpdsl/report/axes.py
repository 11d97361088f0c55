"""Where the rows of a mode are drawn, and what its scale is called."""

from functools import lru_cache

import numpy as np

from cpdsl.dataset import Axis
from cpdsl.report.drawing import LINE_POINTS, Scale, Series, categories, linear, outline

MOST_CATEGORIES = 40


def axis_label(mode: str, axis: Axis) -> str:
    if places(axis) is not axis.values:
        return f"{mode} (position)"
    if axis.unit.replace("/", "") == mode:  # mz
        return axis.unit
    return f"{mode} ({axis.unit})" if axis.unit else mode


def places(axis: Axis) -> np.ndarray:
    """Where each row is drawn: at its value if the values are in order, else at its position."""
    values = axis.values
    in_order = values is not None and axis.labels is None and bool(np.all(np.diff(values) > 0))
    return values if in_order and values is not None else np.arange(1.0, axis.size + 1)


def is_continuous(axis: Axis, is_sample: bool) -> bool:
    if axis.labels is not None or axis.size < 2:
        return False
    return axis.measured or (not is_sample and (axis.values is not None or axis.size > 12))


def along(mode: str, axis: Axis, is_curve: bool) -> Scale:
    if not is_curve and axis.size <= MOST_CATEGORIES:
        return categories(mode, axis.names())
    x = places(axis)
    is_value = x is axis.values
    return linear(axis_label(mode, axis), [x], 0.0 if is_curve else 0.02, not is_value)


@lru_cache(16)  # a page of samples asks for the same ones thousands of times
def surface_scale(mode: str, axis: Axis) -> Scale:
    """To the outer edges of the first and last cell."""
    where = places(axis)
    half_cell = np.ptp(where) / (2 * len(where) - 2) if len(where) > 1 else 0.5
    ends = [where[0] - half_cell, where[-1] + half_cell]
    return linear(axis_label(mode, axis), ends, 0.0, whole=bool(np.all(where == where.round())))


def curve(x: np.ndarray, y: np.ndarray, colour: str, most: int = LINE_POINTS) -> list[Series]:
    rows = outline(y, most)
    return [Series("line", x[rows], y[rows], colour)]
