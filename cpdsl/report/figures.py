"""Every figure of a result."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cpdsl.report.axes import along, curve, is_continuous, places, surface_scale
from cpdsl.report.chromatograms import Chromatograms
from cpdsl.report.drawing import (
    ALERT,
    DIVERGING,
    GREY,
    INK,
    PALETTE,
    SEQUENTIAL,
    Figure,
    Panel,
    Series,
    Surface,
    distinct_points,
    linear,
    logarithmic,
    outline,
    panel,
    shortened,
)
from cpdsl.report.fingerprints import split_figures
from cpdsl.report.study_figures import study_figures
from cpdsl.report.sums import term_figures
from cpdsl.result import FittedTensor, Result, SampleView

_MOST_POINTS = 5000
_MOST_NAMED = 7


def figures(result: Result) -> list[Figure]:
    if result.assessment.intervals:  # no one fit has a leverage or a history
        runs = Chromatograms(result)
        return [runs.overview(), *_calibration(result), *study_figures(result), runs.of_the_runs()]
    found = [figure for tensor in result.tensors.values() for figure in term_figures(result, tensor)]
    found += [*split_figures(result), *_calibration(result), *study_figures(result)]
    for tensor in result.tensors.values():
        found += [_influence(result, tensor), *_noise_levels(tensor), *sample_figures(tensor)]
    return [*found, *_convergence(result)]


def _noise_levels(tensor: FittedTensor) -> Iterator[Figure]:
    panels = []
    for mode, levels in tensor.estimated_levels.items():
        axis, levels = tensor.axes[mode], np.where(tensor.observed[mode], levels, np.nan)
        series = curve(places(axis), levels, INK)
        panels.append(panel("", along(tensor.modes[mode], axis, is_curve=True), "sd", series))
    if panels:
        caption = "The estimated standard deviation of each row. Noisy rows count for less."
        yield Figure(f"noise_{tensor.name}", "residuals", f"Noise of {tensor.name}", caption, panels)


def _calibration(result: Result) -> Iterator[Figure]:
    table = result.tables.get("concentrations")
    if table is None or "calibration" not in result.tables:
        return
    columns, panels = dict(zip(table.header[1:], np.asarray(table.cells).T, strict=True)), []
    for analyte in result.assessment.merits:
        known, predicted, sd = (columns[f"{analyte} {part}"] for part in ("known", "predicted", "sd"))
        if not len(rows := distinct_points(known, predicted, _MOST_POINTS)):
            continue
        ends = np.array([min(0.0, known[rows].min()), known[rows].max()])
        series = [
            Series("dashed", ends, ends, GREY),
            Series("errors", known[rows], predicted[rows], INK, spread=sd[rows]),
            Series("points", known[rows], predicted[rows], PALETTE[0], [table.rows[row] for row in rows]),
        ]
        panels.append(panel(shortened(analyte, 40), "known", "predicted", series))
    caption = "The standards, with one standard deviation. On the dashed line, predicted equals known."
    yield Figure("calibration", "validation", "Calibration", caption, panels)


def _influence(result: Result, tensor: FittedTensor) -> Figure:
    sample = tensor.roles.sample
    names = tensor.axes[sample].names()
    leverage, residual = tensor.leverage[sample], (tensor.loss or tensor.residual)[sample]
    weighted = "weighted " * bool(tensor.loss)
    outlying = [outlier.name for outlier in result.assessment.tensors[tensor.name].outliers]
    row_of = {name: row for row, name in enumerate(names)}

    def marks(rows: np.ndarray, colour: str) -> Series:
        return Series("points", leverage[rows], residual[rows], colour, [names[row] for row in rows])

    shown = distinct_points(leverage, residual, _MOST_POINTS)
    red = np.array([row_of[name] for name in outlying[:500]], dtype=int)
    named = marks(shown if len(shown) <= _MOST_NAMED else red[:_MOST_NAMED], INK)
    labels = replace(named, style="names", names=[shortened(name, 18) for name in named.names])
    series = [marks(shown, PALETTE[0]), marks(red, ALERT), labels]
    x = linear("leverage", [0.0, leverage])
    panels = [panel(f"By {tensor.modes[sample]}", x, f"sum of squared {weighted}residuals", series)]
    for mode, (name, axis) in enumerate(zip(tensor.modes, tensor.axes, strict=True)):
        if mode != sample:
            rms = np.sqrt(tensor.mean_loss(mode))
            is_curve = is_continuous(axis, False) or axis.size > 40
            if is_curve:
                series = curve(places(axis), rms, INK)
            else:
                series = [Series("bars", np.arange(1.0, axis.size + 1), rms, GREY, axis.names())]
            panels.append(
                panel(
                    f"By {name}", along(name, axis, is_curve), f"root mean square {weighted}residual", series
                )
            )
    caption = (
        "A sample far to the right shapes the model more than the others do; one far up is poorly fitted."
        + " Outlying samples are red." * bool(outlying)
    )
    return Figure(
        f"leverage-{tensor.name}", "residuals", f"Leverage and residuals of {tensor.name}", caption, panels
    )


def sample_figures(tensor: FittedTensor) -> Iterator[Figure]:
    if not tensor.worst:
        return
    first, views = tensor.worst[0], tensor.worst
    if tensor.axes[tensor.roles.sample].labels is None:
        views = tuple(
            replace(view, sample=f"{tensor.modes[tensor.roles.sample]} {view.sample}") for view in views
        )
    caption = f"The data as fitted{f', {first.note}' if first.note else ''}."
    caption += " Complex values are drawn as moduli." * np.iscomplexobj(first.data)
    if first.data.ndim == 1:
        panels = [_curves(view) for view in views]
        legend = [("data", GREY), ("model", PALETTE[0]), ("residual", ALERT)]
    else:
        roles = tensor.roles
        is_turned = roles.emission is not None and roles.emission > (roles.excitation or 0)
        panels, legend = [each for view in views for each in _landscapes(view, is_turned)], []
        caption += " The residual has its own colour scale."
        caption += " Grey cells are missing." * any(np.isnan(view.data).any() for view in views)
    yield Figure(
        f"worst-{tensor.name}",
        "residuals",
        f"The worst fitted samples of {tensor.name}",
        caption,
        panels,
        legend,
    )


def _data_model_residual(view: SampleView) -> list[np.ndarray]:
    parts = [view.data, view.model, view.data - view.model]
    return [np.abs(part) for part in parts] if np.iscomplexobj(parts[2]) else parts


def _curves(view: SampleView) -> Panel:
    (axis,), (mode,) = view.axes, view.modes
    is_curve = axis.labels is None
    parts = zip(_data_model_residual(view), (GREY, PALETTE[0], ALERT), strict=True)
    series = [Series("line" if is_curve else "points", places(axis), y, colour) for y, colour in parts]
    if is_curve:  # or a good model would hide the data
        series[0] = replace(series[0], style="wide")
    return panel(shortened(view.sample, 40), along(mode, axis, is_curve), "signal", series)


def _landscapes(view: SampleView, is_turned: bool) -> Iterator[Panel]:
    """Emission runs upwards, as in the fingerprints."""
    parts = [part.T if is_turned else part for part in _data_model_residual(view)]
    up, across = (1, 0) if is_turned else (0, 1)
    scales = list(map(surface_scale, view.modes, view.axes))
    signal = linear("", [parts[0], parts[1][~np.isnan(parts[0])]], 0.0)
    reach = float(np.nan_to_num(np.abs(parts[2])).max()) or 1.0
    looks = [(SEQUENTIAL, signal), (SEQUENTIAL, signal), (DIVERGING, linear("", [-reach, reach], 0.0))]
    for name, z, (colours, limits) in zip(("data", "model", "residual"), parts, looks, strict=True):
        surface = Surface(places(view.axes[across]), places(view.axes[up]), z, colours, limits)
        title = f"{shortened(view.sample, 26)}: {name} {limits.label}".strip()
        yield Panel(title, scales[across], scales[up], surface=surface)


def _convergence(result: Result) -> Iterator[Figure]:
    panels = []
    history = result.history[np.isfinite(result.history)]
    excess = history - history.min(initial=np.inf)
    steps = np.flatnonzero(excess > 0)
    if len(steps) > 1:
        exponents = np.log10(excess[steps])
        rows = outline(exponents)
        line = Series("line", steps[rows] + 1.0, exponents[rows], PALETTE[0])
        x = linear("iteration", [0.0, len(history)], 0.0, whole=True)
        panels.append(
            Panel("The best start", x, logarithmic("objective above its lowest", exponents), [line])
        )
    losses = np.sort(np.array(result.assessment.start_losses, dtype=float))
    if len(losses) > 1:
        order, best = np.arange(1.0, len(losses) + 1), result.assessment.starts_at_best
        series = [
            Series("points", order[part], losses[part], colour, [f"{loss:.9g}" for loss in losses[part]])
            for part, colour in ((slice(best), PALETTE[0]), (slice(best, None), GREY))
        ]
        panels.append(
            panel("All starts", linear("start, best first", [order], whole=True), "objective", series)
        )
    if panels:
        caption = "Starts that reached the best fit are blue." * (len(losses) > 1)
        yield Figure("convergence", "convergence", "Convergence", caption, panels)
