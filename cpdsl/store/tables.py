"""Tables as CSV files that any spreadsheet opens safely."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl.result import Table, printable

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def _text(label: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, quoted or not; an apostrophe stops that."""
    label = printable(label)
    is_formula = label.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(label)
    return f"'{label}" if is_formula else label


def write_table(path: Path, table: Table) -> None:
    lines: Iterable[list[Any]]
    words = [*table.header, *table.rows]
    if isinstance(table.cells, np.ndarray) and table.cells.dtype.kind == "f":
        numbers = np.where(np.isnan(table.cells), np.array(None), table.cells).tolist()
        lines = ([_text(label), *cells] for label, cells in zip(table.rows, numbers, strict=True))
    else:
        lines = [
            [_text(c) if isinstance(c, str) else c for c in (row, *cells)] for row, cells in table.lines()
        ]
        words += (cell for line in lines for cell in line if isinstance(cell, str))
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark, which ASCII does without.
    encoding = "utf-8" if "".join(words).isascii() else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_text, table.header))
        writer.writerows(lines)
