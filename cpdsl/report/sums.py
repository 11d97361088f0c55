"""Figures of each term of a sum, and of a baseline."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cpdsl.report.axes import along, axis_label, curve, places
from cpdsl.report.drawing import GREY, Figure, Series, colour_of, outline, panel, real
from cpdsl.report.fingerprints import fingerprints
from cpdsl.report.loadings import loading_figures
from cpdsl.result import FittedTensor, Result
from cpdsl.result.slices import multiply_out
from cpdsl.wording import counted, listed

_MOST_CURVES = 40


def term_figures(result: Result, tensor: FittedTensor) -> Iterator[Figure]:
    yield from (*loading_figures(result, tensor), *fingerprints(result, tensor))
    for number, term in enumerate(tensor.added, 2):
        own = replace(result, tensors={**result.tensors, term.name: term})
        for figure in (*loading_figures(own, term), *fingerprints(own, term)):
            yield replace(figure, name=f"{figure.name}-term-{number}", title=f"{figure.title}, term {number}")
    yield from _baseline(result, tensor)


def _baseline(result: Result, tensor: FittedTensor) -> Iterator[Figure]:
    if (baseline := tensor.baseline) is None:
        return
    mode, across, shapes = baseline.mode, baseline.across, baseline.shapes()
    summed = [f.sum(axis=0, keepdims=True) if n in shapes else f for n, f in enumerate(baseline.factors)]
    curves = np.moveaxis(real(multiply_out(summed, across)), (across, mode), (0, 1))
    axes = [tensor.axes[mode]] * len(curves)
    for term in tensor.terms:
        if term.varying == (mode, across):
            axes = list(result[term.factor_names[mode]].slice_axes)
    names, series = tensor.axes[across].names(), []
    for row in np.flatnonzero(tensor.observed[across])[:: -(-len(curves) // _MOST_CURVES)]:
        y = curves[row].ravel()[: axes[row].size]
        shown = outline(y, 100)
        series.append(Series("faint", places(axes[row])[shown], y[shown], GREY, [names[row]]))
    others = listed([tensor.modes[n] for n in shapes])
    signal = f"sum over {others}" if shapes else "signal"
    panels = [
        panel(f"In each {tensor.modes[across]}", axis_label(tensor.modes[mode], axes[0]), signal, series)
    ]
    for n, values in shapes.items():
        x = places(tensor.axes[n])
        lines = [line for at, y in enumerate(real(values).T) for line in curve(x, y, colour_of(at))]
        panels.append(
            panel(f"Along {tensor.modes[n]}", along(tensor.modes[n], tensor.axes[n], True), "loading", lines)
        )
    caption = f"A polynomial of degree {baseline.degree} in each {tensor.modes[across]}"
    caption += f", times {counted(baseline.rank, 'shape')} of {others} that all share" * bool(shapes)
    caption += ". It is no component, and no part of any area."
    yield Figure(f"baseline-{tensor.name}", "loadings", f"Baseline of {tensor.name}", caption, panels)
