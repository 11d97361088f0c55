"""What an analysis adds to a result, and tables as text for the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cpdsl.result import Result, Table, plain, printable


@dataclass(frozen=True, eq=False)
class Addition:
    summary: Mapping[str, Any] | None = None
    tables: Mapping[str, Table] = field(default_factory=dict)
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    warnings: Sequence[Mapping[str, str]] = ()

    def to(self, result: Result, name: str) -> Result:
        summary: dict[str, Any] = result.summary | {"warnings": [*result.summary["warnings"], *self.warnings]}
        if self.summary is not None:
            summary["analyses"] = summary["analyses"] | {name: plain(self.summary)}
        tables, extras = {**result.tables, **self.tables}, {**result.extras, **self.extras}
        return replace(result, summary=summary, tables=tables, extras=extras)


def warning(code: str, message: str, remedy: str = "") -> dict[str, str]:
    return {"code": code, "message": message, "remedy": remedy}


def as_text(table: Table, forms: Mapping[str, str] = {}, default: str = ".4g") -> str:
    """Aligned columns. `forms` gives the format of a column's numbers by its heading."""

    def text(heading: str, cell: Any) -> str:
        if isinstance(cell, float):
            return format(cell, forms.get(heading, default))
        return "-" if cell is None else str(cell)

    lines = [list(table.header)]
    lines += [[label, *map(text, table.header[1:], cells)] for label, cells in table.lines()]
    columns = [[printable(cell) for cell in column] for column in zip(*lines, strict=True)]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))
