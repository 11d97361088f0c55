"""Figures of the factors."""

from collections.abc import Iterator

import numpy as np

from cpdsl.dataset import Axis
from cpdsl.kernels.linalg import is_smooth
from cpdsl.report.axes import MOST_CATEGORIES, along, axis_label, curve, is_continuous, places
from cpdsl.report.drawing import (
    INK,
    Figure,
    Panel,
    Series,
    categories,
    colour_of,
    distinct_points,
    linear,
    outline,
    panel,
    real,
    shortened,
)
from cpdsl.report.error_bars import between, ends_of, error_caption
from cpdsl.report.maps import as_fitted, maps
from cpdsl.result import FittedTensor, NamedMatrix, Result, SlicedMatrix

MOST_COMPONENTS = 24
_MOST_SLICES = 40
_MOST_BARS = 48


def component_name(matrix: NamedMatrix | SlicedMatrix, at: int, word: str = "Component") -> str:
    """With its number, by which the verdict knows it."""
    label = matrix.columns.labels[at] if matrix.columns.labels else ""
    return f"{word} {at + 1}" + f": {label}" * (label not in ("", f"component {at + 1}"))


def _legend(matrix: NamedMatrix | SlicedMatrix) -> list[tuple[str, str]]:
    shown = range(min(matrix.shape[-1], MOST_COMPONENTS))
    return [(component_name(matrix, at, "component"), colour_of(at)) for at in shown]


def component_columns(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    return enumerate(np.moveaxis(values[..., :MOST_COMPONENTS], -1, 0))


def _factor_panel(matrix: NamedMatrix, ends: np.ndarray | None, title: str, is_sample: bool) -> Panel:
    values, axis, mode = real(matrix.values), matrix.rows, matrix.mode
    rank = min(values.shape[1], MOST_COMPONENTS)
    is_curve = is_continuous(axis, is_sample) and (not axis.is_bare or is_smooth(values))
    x = places(axis) if is_curve or axis.size > MOST_CATEGORIES else np.arange(1.0, axis.size + 1)
    names = axis.names() if not is_curve and values.size <= 2000 else ()
    series: list[Series] = []
    for at, y in component_columns(values):
        rows: np.ndarray | slice = slice(None)
        if is_curve:
            rows = outline(y)
            series += between(x[rows], ends, at, rows, colour_of(at)) + curve(x, y, colour_of(at))
            continue
        if axis.size <= MOST_CATEGORIES and values.size <= _MOST_BARS:
            marks = Series(
                "bars", x + 0.8 * ((at + 0.5) / rank - 0.5), y, colour_of(at), names, width=0.8 / rank
            )
        elif names:
            marks = Series("points", x, y, colour_of(at), names)
        else:
            rows = distinct_points(x, y, 6000 // rank)
            marks, ends = Series("points", x[rows], y[rows], colour_of(at)), None
        series += [marks, *between(marks.x, ends, at, rows)]
    if axis.labels and axis.size > MOST_CATEGORIES and not is_sample:
        sizes = np.nan_to_num(np.abs(values[:, :rank]))
        rows = sizes.argmax(axis=0)
        tallest = [shortened(axis.labels[row], 18) for row in rows]
        series.append(Series("names", x[rows], values[rows, np.arange(rank)], INK, tallest))
    kind = "modulus" if np.iscomplexobj(matrix.values) else "score" if is_sample else "loading"
    return panel(title, along(mode, axis, is_curve), kind, series)


def _complex_plane(matrix: NamedMatrix, mode: str) -> Panel:
    names = matrix.labels if matrix.values.size <= 2000 else ()
    series = []
    for at, z in component_columns(matrix.values):
        rows = distinct_points(z.real, z.imag, 2000)
        series.append(
            Series("points", z.real[rows], z.imag[rows], colour_of(at), names and [names[r] for r in rows])
        )
    reach = float(np.nan_to_num(np.abs(matrix.values)).max())
    # The panel is about a third wider than high, so that circles stay round.
    x, y = linear("real part", [-1.35 * reach, 1.35 * reach]), linear("imaginary part", [-reach, reach])
    return Panel(f"{matrix.name}: {mode}", x, y, series)


def spectra_figure(result: Result, names: list[str], title: str) -> Figure:
    """These factors side by side, for comparing one fit with others."""
    panels = [
        _factor_panel(result[name], None, f"{title}, {name}: {result[name].mode}", False) for name in names
    ]
    legend = max((_legend(result[name]) for name in names), key=len, default=[])
    return Figure(title, "loadings", title, "", panels, legend)


def loading_figures(result: Result, tensor: FittedTensor) -> Iterator[Figure]:
    earlier = list(result.tensors.values())[: list(result.tensors).index(tensor.name)]
    drawn = {name for other in earlier for name in other.factor_names}
    shared = [name for name in tensor.factor_names if name in drawn]
    panels, planes, apart = [], [], []
    for mode, name in enumerate(tensor.factor_names):
        matrix = result[name]
        if name in drawn:
            continue
        drawn.add(name)
        if isinstance(matrix, SlicedMatrix):
            apart += [_profiles(result, tensor, matrix), *_profile_errors(result, tensor, matrix)]
        elif mode == tensor.roles.mass:
            apart.append(_mass_spectra(result, matrix, tensor.modes[mode]))
        else:
            title, is_sample = f"{name}: {tensor.modes[mode]}", mode == tensor.roles.sample
            if mode in tensor.scaling and not is_sample:
                panels.append(_factor_panel(as_fitted(result, tensor, mode), None, f"{title}, scaled", False))
                title += ", in the data's units"
            panels.append(_factor_panel(matrix, ends_of(result, name), title, is_sample))
            if np.iscomplexobj(matrix.values):
                planes.append(_complex_plane(matrix, tensor.modes[mode]))
    rank, legend = result[tensor.factor_names[0]].shape[-1], _legend(result[tensor.factor_names[0]])
    if tensor.weights_name:
        weights = real(result[tensor.weights_name].values)
        bars = [
            Series("bars", np.array([at + 1.0]), weights[at : at + 1], colour_of(at)) for at in range(rank)
        ]
        numbers = categories("component", Axis(rank).names())
        panels.append(panel(f"{tensor.weights_name}: weights", numbers, "weight", bars))
    notes = [
        f"Shared, and drawn above: {', '.join(shared)}." * bool(shared),
        error_caption(result, tensor.factor_names),
        f"The first {MOST_COMPONENTS} of {rank} components are drawn." * (rank > MOST_COMPONENTS),
    ]
    if panels:
        caption = " ".join(filter(None, notes))
        yield Figure(
            f"loadings-{tensor.name}",
            "loadings",
            f"Loadings of {tensor.name}",
            caption,
            panels,
            legend,
        )
    if planes:
        title = f"Loadings of {tensor.name} in the complex plane"
        caption = "One point for each row. A column may be turned about the origin if another is turned back."
        yield Figure(f"complex-plane-{tensor.name}", "loadings", title, caption, planes, legend)
    yield from apart
    yield from maps(result, tensor)


def _profiles(result: Result, tensor: FittedTensor, matrix: SlicedMatrix) -> Figure:
    scores = result.factors(tensor.name)[tensor.roles.sample]
    shown = range(0, len(matrix), -(-len(matrix) // _MOST_SLICES))
    labels, label = matrix.labels, axis_label(matrix.mode, matrix.slice_axes[0])
    panels = []
    for at, _ in component_columns(scores):
        series = []
        for index in shown:
            x, y = places(matrix.slice_axes[index]), real(matrix[index].values[:, at] * scores[index, at])
            rows = outline(y, 300)
            series.append(Series("faint", x[rows], y[rows], colour_of(at), [labels[index]]))
        panels.append(panel(component_name(matrix, at), label, "profile × score", series))
    some = f" {len(shown)} of {len(matrix)} are drawn." if len(shown) < len(matrix) else ""
    caption = f"One curve for each {matrix.across_mode}, multiplied by its score.{some}"
    return Figure(f"profiles-{matrix.name}", "loadings", f"Profiles in {matrix.name}", caption, panels)


def _profile_errors(result: Result, tensor: FittedTensor, matrix: SlicedMatrix) -> Iterator[Figure]:
    if (ends := ends_of(result, matrix.name)) is None:
        return
    panels = []
    for at, scores in component_columns(result.factors(tensor.name)[tensor.roles.sample]):
        index = int(np.nan_to_num(np.abs(scores)).argmax())
        x, y = places(matrix.slice_axes[index]), matrix[index].values[:, at]
        rows = np.arange(len(y))[outline(y)]
        series = between(x[rows], ends[:, index], at, rows, colour_of(at)) + curve(x, y, colour_of(at))
        label = shortened(matrix.labels[index], 24)
        title = f"{component_name(matrix, at)} in {f'{matrix.across_mode} ' * matrix.across.is_bare}{label}"
        panels.append(panel(title, axis_label(matrix.mode, matrix.slice_axes[0]), "profile", series))
    caption = (
        f"Each in the {matrix.across_mode} with its greatest score. {error_caption(result, [matrix.name])}"
    )
    yield Figure(f"profile-errors-{matrix.name}", "loadings", f"Errors of {matrix.name}", caption, panels)


def mass_sticks(x: np.ndarray, y: np.ndarray, colour: str) -> list[Series]:
    """Those that are tall enough to see, and the masses of the tallest three."""
    rows, tallest = np.arange(len(y))[outline(y)], np.argsort(-np.nan_to_num(y), kind="stable")[:3]
    is_seen = np.abs(y[rows]) >= 0.002 * np.nanmax(np.abs(y), initial=0)
    is_seen[[0, -1]] = True
    return [
        Series("sticks", x[rows[is_seen]], y[rows[is_seen]], colour),
        Series("names", x[tallest], y[tallest], INK, [f"{mass:g}" for mass in x[tallest]]),
    ]


def _mass_spectra(result: Result, matrix: NamedMatrix, mode: str) -> Figure:
    x, ends, panels = places(matrix.rows), ends_of(result, matrix.name), []
    for at, y in component_columns(real(matrix.values)):
        rows = outline(y)
        series = [*between(x[rows], ends, at, rows), *mass_sticks(x, y, colour_of(at))]
        panels.append(panel(component_name(matrix, at), axis_label(mode, matrix.rows), "loading", series))
    return Figure(
        f"spectra-{matrix.name}",
        "loadings",
        f"Spectra in {matrix.name}",
        error_caption(result, [matrix.name]),
        panels,
    )
