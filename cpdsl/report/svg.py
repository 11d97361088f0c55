"""A panel as inline SVG, styled by the page; and figures as an SVG file."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path
from typing import TypeVar

import numpy as np

from cpdsl.report.drawing import (
    CONTOUR_LEVELS,
    MISSING,
    Figure,
    Panel,
    Scale,
    Series,
    Surface,
    blend,
    shortened,
)
from cpdsl.result import printable

Item = TypeVar("Item")
Places = np.ndarray | list[float] | float

_WIDTH, _PAGE_WIDTH, _TOP, _PLOT_HEIGHT, _LEFT = 360, 1080, 26, 212, 56
_PIXELS = 200  # along each side of a landscape
_SHADES = 255


@dataclass(frozen=True)
class _Frame:
    x: Scale
    y: Scale
    right: int

    def across(self, x: Places) -> np.ndarray:
        return np.round(_LEFT + _share(self.x, x) * (self.right - _LEFT), 1)

    def up(self, y: Places) -> np.ndarray:
        return np.round(_TOP + (1 - _share(self.y, y)) * _PLOT_HEIGHT, 1)

    def path(self, x: np.ndarray, y: np.ndarray, closed: bool = False) -> str:
        """The pen lifts where y is missing."""
        points = np.column_stack([self.across(x), self.up(y)])
        gaps = np.flatnonzero(np.isnan(y))
        runs = np.split(points, gaps) if len(gaps) else [points]
        runs[1:] = [run[1:] for run in runs[1:]]
        end = "z" if closed else "h0"
        return "".join(f"M{' '.join(map(str, run.ravel().tolist()))}{end}" for run in runs if len(run))


def _share(scale: Scale, values: Places) -> np.ndarray:
    return (np.asarray(values) - scale.low) / (scale.high - scale.low)


def _ticks(scale: Scale, place: Callable[[Places], np.ndarray]) -> Iterator[tuple[float, str]]:
    return zip(place([at for at, _ in scale.ticks]).tolist(), (text for _, text in scale.ticks), strict=True)


def _text(text: str) -> str:
    return escape(printable(text))


def draw(panel: Panel, is_wide: bool = False) -> str:
    width, role = (_PAGE_WIDTH, "group") if is_wide else (_WIDTH, "img")
    marks, height = _panel(panel, width)
    return (
        f'<svg viewBox="0 0 {width} {height}" role="{role}" aria-label="{_text(panel.title)}">{marks}</svg>'
    )


def sheet(figures: Sequence[Figure]) -> str:
    """One below the other, each under its legend. Unlike an export, it need not wait for Matplotlib."""
    most = max((len(figure.panels) for figure in figures), default=1)
    abreast, parts, top = 2 if most == 4 else min(most, 3), [], 0
    for figure in figures:
        for row in _in_rows(figure.legend, 3 * abreast):
            top += 16
            for at, (text, colour) in enumerate(row):
                left = _LEFT + at * (_WIDTH - _LEFT) // 3
                parts.append(f'<path fill="{colour}" d="M{left} {top}h9v-9h-9z"/>')
                parts.append(f'<text x="{left + 13}" y="{top - 1}">{_text(shortened(text, 15))}</text>')
        for drawn in _in_rows([_panel(each, _WIDTH) for each in figure.panels], abreast):
            for at, (marks, _) in enumerate(drawn):
                parts.append(f'<g transform="translate({at * _WIDTH} {top + 4})">{marks}</g>')
            top += max(height for _, height in drawn) + 8
    style = Path(__file__).with_name("panels.css").read_text(encoding="utf-8")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {abreast * _WIDTH} {top}" '
        f'width="{abreast * _WIDTH}" height="{top}" font-family="sans-serif"><style>{style}</style>'
        f'<rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>\n'
    )


def _in_rows(items: Sequence[Item], length: int) -> list[Sequence[Item]]:
    return [items[at : at + length] for at in range(0, len(items), length)]


def _panel(panel: Panel, width: int) -> tuple[str, int]:
    """With its height."""
    frame = _Frame(panel.x, panel.y, width - (54 if panel.surface and panel.surface.has_key else 14))
    bottom, middle = _TOP + _PLOT_HEIGHT, (_LEFT + frame.right) / 2
    longest = max((len(text) for _, text in panel.x.ticks), default=0)
    height = bottom + (36 + round(4.4 * longest) if panel.x.is_slanted else 42)
    parts = [
        f'<text class="title" x="{_LEFT}" y="16">{_text(panel.title)}</text>',
    ]
    if panel.surface:
        parts += (
            _contours(frame, panel.surface) if panel.surface.is_contour else _picture(frame, panel.surface)
        )
        parts += _colour_bar(frame, panel.surface) if panel.surface.has_key else ()
    elif panel.y.low < 0 and any(at == 0 and not text.strip("0.") for at, text in panel.y.ticks):
        parts.append(f'<path class="zero" d="M{_LEFT} {frame.up(0.0)}H{frame.right}"/>')
    parts += (mark for series in panel.series for mark in _marks(frame, series))

    ticks = ""
    for x, text in _ticks(panel.x, frame.across):
        ticks += f"M{x} {bottom}v4"
        slanted = f'class="end" transform="translate({x + 3:.1f} {bottom + 12}) rotate(-45)"'
        where = slanted if panel.x.is_slanted else f'class="mid" x="{x}" y="{bottom + 16}"'
        parts.append(f"<text {where}>{_text(text)}</text>")
    for y, text in _ticks(panel.y, frame.up):
        ticks += f"M{_LEFT} {y}h-4"
        parts.append(f'<text class="end" x="{_LEFT - 7}" y="{y + 3.5:.1f}">{_text(text)}</text>')
    parts += [
        f'<path class="frame" d="M{_LEFT} {_TOP}V{bottom}H{frame.right}{ticks}"/>',
        f'<text class="mid label" x="{middle}" y="{height - 8}">{_text(panel.x.label)}</text>',
        f'<text class="mid label" transform="translate(12 {_TOP + _PLOT_HEIGHT / 2}) rotate(-90)">',
        f"{_text(panel.y.label)}</text>",
    ]
    return "".join(parts), height


def _marks(frame: _Frame, series: Series) -> Iterator[str]:
    colour, style = series.colour, series.style
    if style in ("line", "wide", "dashed", "faint"):
        hover = "".join(f"<title>{_text(name)}</title>" for name in series.names)
        path = f'<path class="{style}" stroke="{colour}" d="{frame.path(series.x, series.y)}">{hover}</path>'
        yield _linked(path, series.links[0]) if series.links else path
        return
    spread = np.zeros(len(series.y)) if series.spread is None else series.spread
    rows = np.flatnonzero(np.isfinite(series.y + spread))
    at, y, spread = series.x[rows], series.y[rows], spread[rows]
    if style == "band":
        around = frame.path(np.r_[at, at[::-1]], np.r_[y + spread, (y - spread)[::-1]], closed=True)
        yield f'<path class="band" fill="{colour}" d="{around}"/>'
        return
    xs, ys, zero = frame.across(at).tolist(), frame.up(y).tolist(), float(frame.up(0.0))
    names = [_text(series.names[row]) for row in rows.tolist()] if series.names else []
    if style in ("sticks", "errors"):
        starts = frame.up(y - spread).tolist() if style == "errors" else [zero] * len(xs)
        strokes = (f"M{x} {a}V{b}" for x, a, b in zip(xs, starts, frame.up(y + spread).tolist(), strict=True))
        yield f'<path class="{style}" stroke="{colour}" d="{"".join(strokes)}"/>'
    elif style == "names":
        for x, top, name in zip(xs, ys, names, strict=True):
            anchor, shift = ("end", -6) if x > (_LEFT + frame.right) / 2 else ("start", 6)
            yield f'<text class="name {anchor}" x="{x + shift:.1f}" y="{top + 3:.1f}">{name}</text>'
    elif style == "tags":
        for x, top, name, link in zip(xs, ys, names, series.links, strict=True):
            yield _linked(f'<text class="tag mid" x="{x}" y="{top - 4:.1f}">{name}</text>', link)
    elif style == "bars":
        width = series.width * (frame.right - _LEFT) / (frame.x.high - frame.x.low)
        for x, top, name in zip(xs, ys, names or [""] * len(xs), strict=True):
            outline = f"M{x - width / 2:.1f} {zero}V{top}h{width:.1f}V{zero}z"
            yield f'<path fill="{colour}" d="{outline}">{name and f"<title>{name}</title>"}</path>'
    elif names:
        radius = 3.2 if len(xs) <= 60 else 2.2
        yield f'<g class="points" fill="{colour}">'
        for x, top, name in zip(xs, ys, names, strict=True):
            yield f'<circle cx="{x}" cy="{top}" r="{radius}"><title>{name}</title></circle>'
        yield "</g>"
    else:
        dots = "".join(f"M{x} {top}h0" for x, top in zip(xs, ys, strict=True))
        width = 5 if len(xs) <= 60 else 2.5
        yield f'<path class="dots" stroke="{colour}" stroke-width="{width}" d="{dots}"/>'


def _linked(mark: str, compound: int) -> str:
    return f'<a href="#compound-{compound:d}">{mark}</a>'


def _area(frame: _Frame) -> str:
    return f'x="{_LEFT}" y="{_TOP}" width="{frame.right - _LEFT}" height="{_PLOT_HEIGHT}"'


def _contours(frame: _Frame, surface: Surface) -> Iterator[str]:
    import contourpy

    generator = contourpy.contour_generator(surface.x, surface.y, surface.z, fill_type="OuterOffset")
    levels = np.linspace(surface.limits.low, surface.limits.high, CONTOUR_LEVELS + 1)
    lowest, *shades = (bytes(shade).hex() for shade in blend(surface.colours, CONTOUR_LEVELS))
    yield f'<rect {_area(frame)} fill="#{lowest}"/>'
    for level, shade in zip(levels[1:-1], shades, strict=True):
        polygons, offsets, *_ = generator.filled(level, np.inf)
        rings = [
            ring
            for points, starts in zip(polygons, offsets, strict=True)
            for ring in np.split(np.asarray(points), np.asarray(starts)[1:-1])
        ]
        outline = "".join(frame.path(ring[:, 0], ring[:, 1], closed=True) for ring in rings)
        yield f'<path class="contour" fill="#{shade}" d="{outline}"/>'


def _picture(frame: _Frame, surface: Surface) -> Iterator[str]:
    def nearest(places: np.ndarray, scale: Scale) -> np.ndarray:
        centres = scale.low + (scale.high - scale.low) * (np.arange(_PIXELS) + 0.5) / _PIXELS
        return np.searchsorted((places[1:] + places[:-1]) / 2, centres)

    shades = np.nan_to_num(_share(surface.limits, surface.z).clip(0, 1) * (_SHADES - 1) + 0.5, nan=_SHADES)
    pixels = shades.astype(np.uint8).take(nearest(surface.x, frame.x), 1)[nearest(surface.y, frame.y)[::-1]]
    yield _image(_area(frame), pixels, blend(surface.colours, _SHADES).tobytes() + bytes.fromhex(MISSING[1:]))


def _colour_bar(frame: _Frame, surface: Surface) -> Iterator[str]:
    count = CONTOUR_LEVELS if surface.is_contour else _SHADES
    area = f'x="{frame.right + 6}" y="{_TOP}" width="8" height="{_PLOT_HEIGHT}"'
    yield _shades(area, surface.colours, count)
    bar = _Frame(frame.x, surface.limits, frame.right)
    for y, text in _ticks(surface.limits, bar.up):
        yield f'<text x="{frame.right + 17}" y="{y + 3.5:.1f}">{text}</text>'


@cache
def _shades(area: str, colours: tuple[str, ...], count: int) -> str:
    return _image(area, np.arange(count, dtype=np.uint8)[::-1, None], blend(colours, count).tobytes())


def _image(area: str, pixels: np.ndarray, palette: bytes) -> str:
    from PIL import Image

    picture, content = Image.fromarray(pixels), io.BytesIO()
    picture.putpalette(palette)
    picture.save(content, "png", compress_level=3)
    encoded = base64.b64encode(content.getvalue()).decode()
    return f'<image {area} preserveAspectRatio="none" href="data:image/png;base64,{encoded}"/>'
