"""Each component by itself with the halves laid over it: as a fingerprint of fluorescence, and as
loadings.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from cpdsl.report.axes import along, axis_label, places
from cpdsl.report.drawing import (
    GREY,
    INK,
    SEQUENTIAL,
    Figure,
    Panel,
    Series,
    Surface,
    colour_of,
    linear,
    outline,
    panel,
    real,
)
from cpdsl.report.loadings import component_columns, component_name
from cpdsl.result import FittedTensor, NamedMatrix, Result

_CONTOUR_POINTS = 90


def _halves(result: Result) -> dict[str, list[tuple[str, np.ndarray]]]:
    """By factor, each half's name and loadings."""
    splits: dict[str, list[tuple[str, np.ndarray]]] = {}
    for key, values in result.extras.items():
        kind, _, rest = key.partition("/")
        split, _, name = rest.rpartition("/")
        matrix = result.matrices.get(name)
        if kind == "split_half" and isinstance(matrix, NamedMatrix) and values.shape == matrix.shape:
            splits.setdefault(name, []).append((split, real(values)))
    return splits


def fingerprints(result: Result, tensor: FittedTensor) -> Iterator[Figure]:
    """The usual figure of a paper: each component's landscape beside its two spectra."""
    if tensor.roles.emission is None or tensor.roles.excitation is None:
        return
    sides, halves = [], _halves(result)
    spectra: dict[int, list[Series]] = defaultdict(list)
    for mode in (tensor.roles.excitation, tensor.roles.emission):
        matrix = result[tensor.factor_names[mode]]
        rows = np.flatnonzero(~np.isnan(matrix.values[:, 0]))
        if len(rows) < 2:
            return
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _CONTOUR_POINTS)).round().astype(int)]
        where, values = places(matrix.rows), real(matrix.values)
        peak_rows = np.nan_to_num(np.abs(values)).argmax(axis=0)
        heights = values[peak_rows, np.arange(values.shape[1])]
        heights = np.where(heights == 0, 1, heights)
        scale = linear(axis_label(tensor.modes[mode], matrix.rows), [where[rows]], 0.0)
        sides.append((where[rows], values[rows] / heights, scale, where[peak_rows]))
        for at, y in component_columns(values / heights):
            shown, colour = outline(y), colour_of(at) if mode == tensor.roles.emission else GREY
            spectra[at].append(
                Series("wide" if matrix.name in halves else "line", where[shown], y[shown], colour)
            )
            spectra[at] += (
                Series("dashed", where[shown], half[shown, at] / heights[at], INK, [split])
                for split, half in halves.get(matrix.name, ())
            )
    (x, across, x_scale, x_peaks), (y, up, y_scale, y_peaks) = sides
    panels, unit = [], result[tensor.factor_names[tensor.roles.emission]].rows.unit
    for at, column in component_columns(up):
        surface = Surface(
            x,
            y,
            np.outer(column, across[:, at]),
            SEQUENTIAL,
            linear("", [0.0, 1.0], 0.0),
            True,
            has_key=False,
        )
        panels.append(Panel(f"Component {at + 1}", x_scale, y_scale, surface=surface))
        peaks = f"ex {x_peaks[at]:.4g}, em {y_peaks[at]:.4g} {unit}".strip()
        panels.append(
            panel(peaks, f"wavelength ({unit})" if unit else "wavelength", "relative loading", spectra[at])
        )
    caption = "Each component's landscape, in steps of a tenth of its peak, and its spectra."
    caption += " Excitation is grey, and emission in colour."
    if count := len(halves.get(matrix.name, ())):
        caption += f" The spectra of {count} halves of the samples are dashed."
    title, columns = f"Fingerprints of {tensor.name}", 4 if len(panels) > 6 else 2
    yield Figure(f"fingerprints-{tensor.name}", "loadings", title, caption, panels, columns=columns)


def split_figures(result: Result) -> Iterator[Figure]:
    splits = _halves(result)
    for name, halves in splits.items():
        matrix, panels = result[name], []
        x = places(matrix.rows)
        scale = along(matrix.mode, matrix.rows, True)
        for at, y in component_columns(real(matrix.values)):
            rows = outline(y)
            others = [Series("dashed", x[rows], half[rows, at], INK, [split]) for split, half in halves]
            panels.append(
                panel(
                    component_name(matrix, at),
                    scale,
                    "loading",
                    [Series("wide", x[rows], y[rows], colour_of(at)), *others],
                )
            )
        title = f"Split halves of {name}: {matrix.mode}"
        caption = f"The whole data's loading in colour, and those of {len(halves)} halves dashed."
        yield Figure(f"split-half-{name}", "validation", title, caption, panels)
