"""What an analysis adds to a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cpdsl.result import Result, Table, plain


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
