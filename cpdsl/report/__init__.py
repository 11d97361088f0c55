"""The report: one page that needs no network and runs no script."""

from functools import cache
from pathlib import Path
from typing import Any

from cpdsl.report import svg, words
from cpdsl.report.figures import figures
from cpdsl.result import Result, printable

__all__ = ["render"]

_MOST_ROWS = 300


def render(result: Result) -> str:
    return _template().render(
        result=result,
        verdict=result.verdict(),
        figures=figures(result),
        words=words,
        most_rows=_MOST_ROWS,
    )


@cache
def _template() -> Any:
    from jinja2 import Environment, StrictUndefined
    from markupsafe import Markup

    def shown(value: Any) -> Any:
        if isinstance(value, Markup) or not isinstance(value, str):
            return value
        return "\n".join(map(printable, value.expandtabs(4).splitlines()))

    environment = Environment(
        autoescape=True, finalize=shown, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"draw": lambda panel: Markup(svg.draw(panel)), "cell": _cell}
    return environment.from_string((Path(__file__).parent / "page.html").read_text(encoding="utf-8"))


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        digits = f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.{6 if 99.9 < value < 100 else 4}g}"
        return digits.replace("-", "−")
    return "" if value is None else str(value)
