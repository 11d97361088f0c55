"""What declaring an instrument takes, and the pieces that most declarations share."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cpdsl.data.readers.labelled import Labelled, axis_of
from cpdsl.data.readers.marks import PLACEHOLDER, SATURATED, without_marked
from cpdsl.data.readers.tables.matrix import read_matrix
from cpdsl.data.readers.tables.sheet import Sheet
from cpdsl.dataset import Axis
from cpdsl.errors import mistake

EEM = ("emission", "excitation")
RUN = ("time", "wavelength")

Finder = Callable[[Sheet], int | None]


def table_below(sheet: Sheet, line: int) -> list[Labelled]:
    return [read_matrix(sheet, line + 1)]


def whole_table(sheet: Sheet, _: int) -> list[Labelled]:
    return [read_matrix(sheet)]


@dataclass(frozen=True)
class Instrument:
    name: str
    find: Finder  # the line that gives its export away, or None
    read: Callable[[Sheet, int], list[Labelled]] = table_below  # the samples, given that line
    sides: tuple[str, str] | None = None  # what runs down and across a matrix, where the format fixes it
    saturated: float | None = None  # what it writes where the detector was overloaded
    placeholder: float | None = None  # and where it measured nothing

    def samples(self, sheet: Sheet) -> list[Labelled] | None:
        line = self.find(sheet)
        return None if line is None else [self._declared(each, sheet) for each in self.read(sheet, line)]

    def _declared(self, sample: Labelled, sheet: Sheet) -> Labelled:
        values = sample.array
        for meaning, mark in ((SATURATED, self.saturated), (PLACEHOLDER, self.placeholder)):
            if mark is not None:
                values = without_marked(values, values == mark, meaning, sheet.request)
        is_matrix = len(sample.shape) == 2 and all(axis.values is not None for axis in sample.axes)
        titles = self.sides if self.sides and is_matrix else sample.titles
        return replace(sample, values=values, titles=titles, instrument=self.name).noted(
            f"{self.name} export"
        )


def line_starting(pattern: str) -> Finder:
    """Finds the first line of the preamble whose first cell is this, in any case."""
    wanted = re.compile(pattern, re.IGNORECASE)
    return lambda sheet: next((row for row, start in sheet.starts.items() if wanted.fullmatch(start)), None)


def heading(pattern: str) -> Finder:
    """As `line_starting`, for a line with nothing else on it."""
    find = line_starting(pattern)
    return lambda sheet: None if (row := find(sheet)) is None or any(sheet.row(row)[1:]) else row


def run_of_numbers(sheet: Sheet, below: int) -> np.ndarray:
    """The lines of data under a header, up to the log or the next section."""
    numbers = sheet.counts
    lines = np.flatnonzero((numbers > 0) & (sheet.is_number[:, 0] | (numbers > sheet.is_text.sum(axis=1))))
    lines = lines[lines > below]
    if not lines.size:
        raise mistake("empty-data", f"{sheet.name} has a header but no numbers.", "Export it again.")
    gaps = np.flatnonzero(~sheet.is_number.any(axis=1) & ~sheet.is_text[:, 1:].any(axis=1))
    gaps = gaps[gaps > lines[0]]
    end = next((row for row in gaps if sheet.is_text[row : row + 2, 0].any()), sheet.height)
    within = np.arange(lines[0], lines[lines < end][-1] + 1)
    return within[sheet.filled[within].any(axis=1)]


def axis_down(sheet: Sheet, rows: np.ndarray, unit: str, column: int = 0) -> Axis:
    values = sheet.take(rows, [column])[:, 0]
    if np.isnan(values).any():
        raise sheet.not_a_number(rows[np.isnan(values).argmax()], column)
    return axis_of(values, unit)


def trace(sheet: Sheet, below: int, column: int, title: str, unit: str, quantity: str = "") -> Labelled:
    """One column of numbers against the first."""
    rows = run_of_numbers(sheet, below)
    axes = (axis_down(sheet, rows, unit), Axis(1, (quantity,) if quantity else None))
    return Labelled(sheet.name, sheet.take(rows, [column]), axes, (title, ""))


def grid(sheet: Sheet, header: int, unit: str, first: int = 1) -> Labelled:
    """Wavelengths along line `header` from column `first` on, and an axis in `unit` down the first column."""
    rows = run_of_numbers(sheet, header)
    columns = np.arange(first, np.flatnonzero(sheet.is_number[np.append(header, rows)].any(axis=0))[-1] + 1)
    across = sheet.take([header], columns)[0]
    if np.isnan(across).any():
        raise sheet.not_a_number(header, columns[np.isnan(across).argmax()])
    axes = (axis_down(sheet, rows, unit), axis_of(across, "nm"))
    return Labelled(sheet.name, sheet.take(rows, columns), axes, ("", ""))


def setting(sheet: Sheet, name: str, lines: range) -> int | None:
    """The line among these that states a setting."""
    return next((row for row in lines if sheet.text(row, 0).casefold() == name.casefold()), None)


def require_count(sheet: Sheet, name: str, lines: range, found: int) -> None:
    row = setting(sheet, name, lines)
    if row is not None and sheet.width > 1 and sheet.numbers[row, 1] > found:
        message = f"{sheet.place(row)} promises {sheet.text(row, 1)} points, but {found} follow."
        raise mistake("ragged-table", message, "The file is cut short. Export it again.")
