"""The report's figures at the size of a journal's page, with text that stays editable."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cpdsl.report.chromatograms import compound_figures
from cpdsl.report.drawing import CONTOUR_LEVELS, MISSING, Figure, Panel, Scale, Series, Surface
from cpdsl.report.figures import figures
from cpdsl.result import Result
from cpdsl.result.names import distinct_name

_COLUMNS = 3
_MOST_COMPOUNDS = 12  # of whole runs
_PANEL_WIDTH, _PANEL_HEIGHT, _LEGEND_LINE = 2.36, 1.95, 0.22  # inches; three panels make 180 mm
_LEFT, _RIGHT, _BESIDE_COLOUR_BAR, _ABOVE, _BELOW = 0.56, 0.12, 0.46, 0.22, 0.4
_LEGEND_COLUMNS_A_PANEL = 2
_DIGIT_WIDTH = 0.048
_STYLE: dict[Any, Any] = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.titlelocation": "left",
    "axes.titley": 1,  # or every tick is measured to place it
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.loc": "upper center",
    "legend.frameon": False,
    "legend.handlelength": 1,
    "legend.borderaxespad": 0.2,
    "legend.title_fontsize": 8.5,
    "axes.labelpad": 2.5,
    "axes.titlepad": 4,
    **{
        f"{side}tick.major.{key}": size
        for side in "xy"
        for key, size in (("size", 2.5), ("width", 0.6), ("pad", 2))
    },
    "xtick.labelsize": 6,
    "ytick.labelsize": 6,
    "savefig.dpi": 400,
    "text.parse_math": False,  # labels are the user's text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cpdsl",
    "pdf.fonttype": 42,
}
_LINES: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 1.1},
    "wide": {"linewidth": 3, "alpha": 0.5},
    "dashed": {"linewidth": 0.45, "linestyle": "--"},
    "faint": {"linewidth": 0.7, "alpha": 0.6},
}


@contextmanager
def _styled() -> Iterator[None]:
    import matplotlib

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def sheet(format: str, group: Sequence[Figure]) -> bytes:
    """The figures one below the other, as svg or png."""
    content = io.BytesIO()
    with _styled():
        _sheet(group).savefig(content, format=format, metadata={"Date": None} if format == "svg" else None)
    return content.getvalue()


def _figures(result: Result) -> list[Figure]:
    return [*figures(result), *compound_figures(result, _MOST_COMPOUNDS, 40 * _MOST_COMPOUNDS)]


def one_sheet(format: str, result: Result) -> bytes:
    return sheet(format, _figures(result))


def each_figure(format: str, result: Result) -> dict[str, bytes]:
    taken = set[str]()
    return {f"{distinct_name(each.name, taken)}.{format}": sheet(format, [each]) for each in _figures(result)}


def pages(result: Result) -> bytes:
    from matplotlib.backends.backend_pdf import PdfPages

    content = io.BytesIO()
    with _styled(), PdfPages(content, metadata={"CreationDate": None}) as document:
        for figure in _figures(result):
            document.savefig(_sheet([figure]))
    return content.getvalue()


def _sheet(group: Sequence[Figure]) -> Any:
    from matplotlib.figure import Figure as Sheet
    from matplotlib.patches import Patch

    most = max(len(figure.panels) for figure in group)
    usual = 2 if most == 4 else min(_COLUMNS, most)
    columns = [figure.columns or usual for figure in group]
    are_wide = [figure.columns == 1 for figure in group]
    width = (_COLUMNS if any(are_wide) else min(_COLUMNS, max(columns))) * _PANEL_WIDTH
    legend_columns = _LEGEND_COLUMNS_A_PANEL * usual
    headings = [_LEGEND_LINE * (-(-len(f.legend) // legend_columns) + (len(group) > 1)) for f in group]
    widths = [min(_PANEL_WIDTH, width / count) for count in columns]
    # A narrower panel is lower too, so that it keeps its shape.
    heights = [_PANEL_HEIGHT - 0.45 * (_PANEL_WIDTH - each) for each in widths]
    widths = [width if is_wide else each for each, is_wide in zip(widths, are_wide, strict=True)]
    rows = [-(-len(figure.panels) // count) for figure, count in zip(group, columns, strict=True)]
    top = height = sum(headings) + float(np.dot(rows, heights))
    sheet = Sheet((width, height))
    for figure, heading, count, abreast, wide, high in zip(
        group, headings, rows, columns, widths, heights, strict=True
    ):
        if heading:
            sheet.legend(
                handles=[Patch(color=colour, label=text) for text, colour in figure.legend],
                title=figure.title if len(group) > 1 else None,
                bbox_to_anchor=(0.5, top / height),
                ncols=legend_columns,
            )
        margin = _LEFT - 0.2 * max(_PANEL_WIDTH - wide, 0)
        for at, panel in enumerate(figure.panels):
            left = at % abreast * wide + margin
            ceiling = top - heading - at // abreast * high - _ABOVE
            has_key = panel.surface and panel.surface.has_key
            across = wide - margin - (_BESIDE_COLOUR_BAR if has_key else _RIGHT)
            down = high - _ABOVE - _BELOW * (1.8 if panel.x.is_slanted else 1)
            _draw(
                sheet.add_axes((left / width, (ceiling - down) / height, across / width, down / height)),
                panel,
            )
        top -= heading + count * high
    return sheet


def _ticks(scale: Scale) -> tuple[list[float], list[str]]:
    return [at for at, _ in scale.ticks], [text for _, text in scale.ticks]


def _draw(axes: Any, panel: Panel) -> None:
    if panel.surface:
        _surface(axes, panel.surface)
    for series in panel.series:
        _series(axes, series, panel.x)
    slant = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor", "size": 5.5} if panel.x.is_slanted else {}
    )
    inches = axes.get_position().width * axes.figure.get_figwidth()
    is_crowded = not slant and sum(len(text) + 1.5 for _, text in panel.x.ticks) * _DIGIT_WIDTH > inches
    axes.set_xticks(*(each[:: 1 + is_crowded] for each in _ticks(panel.x)), **slant)
    axes.set_yticks(*_ticks(panel.y))
    axes.set(title=panel.title, xlabel=panel.x.label, ylabel=panel.y.label)
    axes.set(xlim=(panel.x.low, panel.x.high), ylim=(panel.y.low, panel.y.high))


def _series(axes: Any, series: Series, across: Scale) -> None:
    x, y, colour = series.x, series.y, series.colour
    spread = 0.0 if series.spread is None else series.spread
    match series.style:
        case "band":
            axes.fill_between(x, y - spread, y + spread, color=colour, alpha=0.25, linewidth=0)
        case "errors":
            axes.vlines(x, y - spread, y + spread, color=colour, linewidth=0.5)
        case "sticks":
            axes.vlines(x, 0, y, color=colour, linewidth=0.8)
        case "bars":
            axes.bar(x, y, series.width, color=colour)
        case "points":
            size = 4 if len(x) <= 60 else 2
            axes.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, alpha=0.8, clip_on=False)
        case "names":
            for name, *place in zip(series.names, x, y, strict=True):
                side, shift = ("right", -4) if place[0] > (across.low + across.high) / 2 else ("left", 4)
                axes.annotate(
                    name, place, (shift, 0), textcoords="offset points", ha=side, va="center", size=5.5
                )
        case "tags":
            for name, *place in zip(series.names, x, y, strict=True):
                axes.annotate(name, place, (0, 2), textcoords="offset points", ha="center", size=5)
        case _:
            axes.plot(x, y, color=colour, **_LINES[series.style])


def _edges(centres: np.ndarray) -> np.ndarray:
    padded = (
        np.pad(centres, 1, "reflect", reflect_type="odd") if centres[1:].size else centres + np.arange(-1, 2)
    )
    return (padded[1:] + padded[:-1]) / 2


def _surface(axes: Any, surface: Surface) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    colours = LinearSegmentedColormap.from_list("", surface.colours).with_extremes(bad=MISSING)
    low, high = surface.limits.low, surface.limits.high
    if surface.is_contour:
        levels = np.linspace(low, high, CONTOUR_LEVELS + 1)
        drawn = axes.contourf(surface.x, surface.y, surface.z.clip(low, high), levels, cmap=colours)
    else:
        edges = map(_edges, (surface.x, surface.y))  # a rasterised mesh would keep a whole page of pixels
        drawn = axes.pcolorfast(*edges, np.ma.masked_invalid(surface.z), cmap=colours, vmin=low, vmax=high)
    if surface.has_key:
        places, texts = _ticks(surface.limits)
        axes.figure.colorbar(drawn, cax=axes.inset_axes((1.03, 0, 0.04, 1))).set_ticks(places, labels=texts)
