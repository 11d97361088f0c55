"""What a figure shows, apart from how it is drawn: the page and the paper figures draw these same values."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from cpdsl.result import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then some of Paul Tol's.
PALETTE = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#332288",
    "#882255",
    "#999933",
    "#555555",
)
INK, GREY, ALERT = "#1d2733", "#8792a0", "#c0392b"
SEQUENTIAL = (
    "#440154",
    "#472d7b",
    "#3b528b",
    "#2c728e",
    "#21918c",
    "#28ae80",
    "#5ec962",
    "#addc30",
    "#fde725",
)
DIVERGING = ("#2166ac", "#67a9cf", "#d1e5f0", "#ffffff", "#fddbc7", "#ef8a62", "#b2182b")
MISSING = "#d9dde2"
CONTOUR_LEVELS = 10
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
LINE_POINTS = 1200


@dataclass(frozen=True, eq=False)
class Series:
    style: Literal[
        "line", "wide", "dashed", "faint", "band", "points", "bars", "sticks", "errors", "names", "tags"
    ]
    x: np.ndarray
    y: np.ndarray
    colour: str
    names: Sequence[str] = ()  # of each point: shown on hover, or beside it for the style "names"
    spread: np.ndarray | None = None  # of a band or error bars: either side of y
    width: float = 0.8  # of bars, along x
    links: Sequence[int] = ()  # the compound that a curve opens, or each of the tags above the points


@dataclass(frozen=True, eq=False)
class Surface:
    """`z[row, column]` lies at `y[row]` and `x[column]`."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    colours: tuple[str, ...]
    limits: "Scale"
    is_contour: bool = False
    has_key: bool = True  # a colour bar beside it


@dataclass(frozen=True)
class Scale:
    label: str
    low: float
    high: float
    ticks: tuple[tuple[float, str], ...]
    is_slanted: bool = False


@dataclass(frozen=True, eq=False)
class Panel:
    title: str
    x: Scale
    y: Scale
    series: Sequence[Series] = ()
    surface: Surface | None = None


@dataclass(frozen=True, eq=False)
class Figure:
    name: str
    section: Literal["loadings", "compounds", "tables", "validation", "residuals", "convergence"]
    title: str
    caption: str
    panels: Sequence[Panel]
    legend: Sequence[tuple[str, str]] = ()  # text and colour
    columns: int = (
        0  # where panels belong side by side; else as many as fit. One column is as wide as the page.
    )


def colour_of(component: int) -> str:
    return PALETTE[component % len(PALETTE)]


@cache
def blend(colours: tuple[str, ...], count: int) -> np.ndarray:
    """`count` evenly spaced colours as rows of red, green and blue bytes."""
    anchors = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    places = np.linspace(0, len(colours) - 1, count)
    channels = [np.interp(places, np.arange(len(colours)), channel) for channel in anchors.T]
    return np.rint(np.column_stack(channels)).astype(np.uint8)


def shortened(text: str, length: int) -> str:
    """Keeps both ends, as sample names tend to differ at the last."""
    text = printable(text)
    return text if len(text) <= length else f"{text[: (length - 1) // 2]}…{text[-(length // 2) :]}"


def _power(exponent: int) -> str:
    return f"10{str(exponent).translate(_RAISED)}"


def linear(
    label: str, values: Iterable[np.ndarray | float], margin: float = 0.05, whole: bool = False
) -> Scale:
    """A scale that spans `values`, with round ticks. A limit of zero gets no margin."""
    numbers = np.concatenate([np.zeros(0), *(np.ravel(each) for each in values)])
    numbers = numbers[np.isfinite(numbers)]
    low, high = (float(numbers.min()), float(numbers.max())) if len(numbers) else (0.0, 1.0)
    if high - low <= max(1e-12 * abs(high), 1e-300):
        low, high = (low - abs(low) / 2, high + abs(high) / 2) if abs(high) > 1e-300 else (0.0, 1.0)
    room = margin * (high - low)
    low, high = low - room * (low != 0), high + room * (high != 0)
    unit = 10.0 ** math.floor(math.log10((high - low) / 7))
    step = next(unit * multiple for multiple in (1, 2, 5, 10) if (high - low) / (unit * multiple) <= 7.9)
    step = max(step, 1.0) if whole else step
    places = np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1) * step
    exponent = math.floor(math.log10(max(abs(low), abs(high))))
    if -3 < exponent < 5 or whole:
        exponent = 0
    else:
        label = f"{label} (×{_power(exponent)})".strip()
    digits = max(0, exponent - math.floor(math.log10(step) + 1e-9))
    ticks = tuple((at, f"{at / 10.0**exponent:.{digits}f}".replace("-", "−")) for at in places.tolist())
    return Scale(printable(label), low, high, ticks)


def logarithmic(label: str, exponents: np.ndarray) -> Scale:
    """For values that are already logarithms."""
    low = math.floor(exponents.min())
    high = max(math.ceil(exponents.max()), low + 1)
    ticks = tuple((float(at), _power(at)) for at in range(low, high + 1, -((low - high) // 6)))
    return Scale(label, low, high, ticks)


def categories(label: str, names: Sequence[str]) -> Scale:
    """Name i stands at i + 1."""
    texts = [shortened(name, 14) for name in names]
    ticks = tuple((at + 1.0, text) for at, text in enumerate(texts))[:: -(-len(texts) // 16)]
    longest = max(map(len, texts))
    is_slanted = longest > 2 and len(ticks) * (longest + 1) > 32
    return Scale(printable(label), 0.4, len(names) + 0.6, ticks, is_slanted)


def panel(title: str, x: Scale | str, y_label: str, series: Sequence[Series]) -> Panel:
    """With scales that hold every series, and zero."""
    heights = [s.y + side * s.spread for s in series if s.spread is not None for side in (-1, 1)]
    if isinstance(x, str):
        is_scatter = any(s.style in ("points", "sticks") for s in series)
        x = linear(x, [s.x for s in series], 0.04 if is_scatter else 0.0)
    return Panel(printable(title), x, linear(y_label, [0.0, *heights, *(s.y for s in series)]), series)


def outline(values: np.ndarray, limit: int = LINE_POINTS) -> np.ndarray | slice:
    """The rows that keep a long curve's look: the lowest and highest of each stretch."""
    if len(values) <= limit:
        return slice(None)
    length = -(-2 * len(values) // limit)
    stretches = np.pad(values, (0, -len(values) % length), mode="edge").reshape(-1, length)
    holes = np.isnan(stretches)
    ends = [
        np.where(holes, np.inf, stretches).argmin(axis=1),
        np.where(holes, -np.inf, stretches).argmax(axis=1),
    ]
    rows = np.sort(np.column_stack(ends), axis=1) + length * np.arange(len(stretches))[:, None]
    return rows.ravel().clip(max=len(values) - 1)


def distinct_points(x: np.ndarray, y: np.ndarray, limit: int) -> np.ndarray:
    """At most about `limit` finite points; beyond it, one for each cell of a grid, so that strays stay."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) <= limit:
        return rows
    side = math.isqrt(2 * limit)
    across, up = ((side * (v - v.min()) / (np.ptp(v) or 1.0)).astype(int) for v in (x[rows], y[rows]))
    chosen = np.full((side + 1) ** 2, -1)
    chosen[across * (side + 1) + up] = rows
    return np.sort(chosen[chosen >= 0])


def real(values: np.ndarray) -> np.ndarray:
    return np.abs(values) if np.iscomplexobj(values) else values
