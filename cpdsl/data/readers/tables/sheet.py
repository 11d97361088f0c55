"""A rectangle of cells, each a number, text or empty. Every table layout is read from one of these."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from cpdsl.data.readers.context import LoadRequest, offering
from cpdsl.data.readers.limits import check_table
from cpdsl.data.readers.tables.body import LARGE, Body
from cpdsl.data.readers.tables.spelling import parse_cells
from cpdsl.errors import CpdslError, mistake

_GUARDED = ("'=", "'+", "'-", "'@")  # the apostrophe only stops a spreadsheet from running a name
_PLAIN = re.compile(r"[-+.,0-9A-Za-z_]*").fullmatch
_PREAMBLE = 300  # lines

Index = int | np.integer


class Sheet:
    """`separator` is None for a workbook. Rows and columns count from 0 here, and from 1 in messages.

    `rows` has every row but those of `body`, which comes with its numbers.
    """

    def __init__(
        self,
        name: str,
        label: str,
        rows: list[list[Any]],
        request: LoadRequest,
        separator: str | None = None,
        body: tuple[Body, np.ndarray] | None = None,
    ) -> None:
        self.name, self.label, self.request, self.separator = name, label, request, separator
        self._body = body[0] if body else None
        self._body_numbers = body[1] if body else np.empty((0, 0))
        height, least = self._body_numbers.shape
        self._inside = slice(body[0].start, body[0].start + height) if body else slice(0, 0)
        lengths = np.array([len(row) for row in rows], dtype=np.int32)
        width = int(lengths.max(initial=least))
        check_table(name, (len(rows) + height) * width)
        self._cells = np.full((len(rows), width), "", dtype=object)
        self._cells[np.arange(width) < lengths[:, None]] = np.fromiter(chain.from_iterable(rows), object)
        if separator is None:  # a table may start anywhere on a sheet
            self.first_column = int((self._cells != "").any(axis=0).argmax()) if self._cells.size else 0
            self._cells = self._cells[:, self.first_column :]
        self._loose = self._cells != ""
        self.lengths = self._joined(lengths[:, None], np.full((1, 1), least), 0)[:, 0]
        self.filled = self._joined(self._loose, body[0].filled, False) if body else self._loose
        self.height, self.width = self.filled.shape

    def _joined(self, loose: np.ndarray, inside: np.ndarray, padding: Any) -> np.ndarray:
        start, stop = self._inside.start, self._inside.stop
        if start == stop:
            return loose
        # Column by column in memory, since sums along a short row are slow.
        whole = np.full((len(loose) + stop - start, loose.shape[1]), padding, loose.dtype, order="F")
        whole[:start], whole[stop:], whole[start:stop, : inside.shape[1]] = (
            loose[:start],
            loose[start:],
            inside,
        )
        return whole

    def text(self, row: Index, column: Index) -> str:
        start, stop = self._inside.start, self._inside.stop
        if self._body and start <= row < stop:
            return _as_text(self._body.cells([int(row) - start], int(column))[0])
        return _as_text(self._cells[row if row < start else row - stop + start, column])

    def row(self, row: Index) -> list[str]:
        return [self.text(row, column) for column in range(self.width)]

    def column(self, column: int, rows: Iterable[int]) -> list[str]:
        rows, (start, stop) = list(map(int, rows)), (self._inside.start, self._inside.stop)
        if not self._body:
            return list(map(_as_text, self._cells[rows, column].tolist()))
        inside = iter(self._body.cells([row - start for row in rows if start <= row < stop], column))
        return [_as_text(next(inside)) if start <= row < stop else self.text(row, column) for row in rows]

    def distinct(self, column: int, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
        """A column's texts in the order in which they appear, and each row's place among them."""
        body, places = self._body, np.zeros(len(rows), dtype=np.int32)
        inside = (rows >= self._inside.start) & (rows < self._inside.stop)
        texts: dict[str, int] = {}
        if body and len(body.content) >= LARGE and column < body.shape[1]:
            words, codes = body.spelled(column)
            own = np.array([texts.setdefault(_as_text(word), len(texts)) for word in words], dtype=np.int32)
            places[inside] = own[codes[rows[inside] - body.start]]
        else:
            inside[:] = False
        places[~inside] = [
            texts.setdefault(text, len(texts)) for text in self.column(column, rows[~inside].tolist())
        ]
        first = np.full(len(texts), len(rows))
        first[places[::-1]] = np.arange(len(rows))[::-1]
        order, names = np.argsort(first, kind="stable"), list(texts)
        return [names[at] for at in order if first[at] < len(rows)], np.argsort(order).astype(np.int32)[
            places
        ]

    def place(self, row: int, column: int | None = None) -> str:
        line = f"{self.name}, {'line' if self.separator else 'row'} {row + 1}"
        offset = 1 if self.separator else 1 + self.first_column
        return line if column is None else f"{line}, column {column + offset}"

    @cached_property
    def starts(self) -> dict[int, str]:
        """The lines near the top that start with text, where instruments leave their marks."""
        return {row: self.text(row, 0) for row in np.flatnonzero(self.is_text[:_PREAMBLE, 0]).tolist()}

    def names_row(self) -> int:
        """The header of a table of named columns: the first row that is no narrower than most."""
        counts = self.filled.sum(axis=1)
        used = np.sort(counts[counts > 0])
        usual = used[len(used) // 2]
        lacks_corner = (counts == usual - 1) & (counts > 1) & ~self.filled[:, 0]
        return int(((counts >= usual) | lacks_corner).argmax())

    @property
    def numbers(self) -> np.ndarray:
        """NaN where a cell is empty, missing or text."""
        return self._parsed[0]

    @property
    def is_text(self) -> np.ndarray:
        return self._parsed[1]

    @cached_property
    def is_number(self) -> np.ndarray:
        return ~np.isnan(self.numbers)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many numbers each row has."""
        return self.is_number.sum(axis=1, dtype=np.int32)

    def without_total(self, rows: np.ndarray) -> np.ndarray:
        """The rows less a last one that is called a total, and is one."""
        if len(rows) < 3 or not re.fullmatch(r"(?i)(grand )?totals?:?|summ?[ae]?:?", self.text(rows[-1], 0)):
            return rows
        stated = self.is_number[rows[-1]]
        sums = np.nansum(self.numbers[rows[:-1]], axis=0)
        return (
            rows[:-1]
            if np.allclose(sums[stated], self.numbers[rows[-1], stated], rtol=1e-3, atol=0)
            else rows
        )

    def take(self, rows: Any, columns: Any) -> np.ndarray:
        """The numbers where these rows and columns cross; any other content is refused."""
        rows, columns = np.asarray(rows, dtype=int), np.asarray(columns, dtype=int)
        if self.separator and columns.size:
            short = rows[(self.lengths[rows] <= columns.max()) & np.take(self.is_number.any(axis=1), rows)]
            if short.size:
                message = (
                    f"{self.place(short[0])} has {self.lengths[short[0]]} cells, not {columns.max() + 1}."
                )
                cause = (
                    "The file may be cut short"
                    if short[0] == rows[-1]
                    else "It may be a report, and no table"
                )
                remedy = f"{cause}. In a table, a missing value is an empty cell or NaN."
                raise mistake("ragged-table", message, remedy)
        values = self.numbers[:, columns][rows]
        wrong = self.is_text[:, columns][rows] | np.isinf(values)
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise self.not_a_number(rows[row], columns[column])
        return values

    def not_a_number(self, row: int, column: int, remedy: str = "") -> CpdslError:
        text = self.text(row, column)[:40]
        if not text:
            return mistake("not-a-number", f"{self.place(row, column)} is empty.", "Fill in its axis value.")
        if not self.separator and text.startswith(("=", "#")):
            remedy = "Its formula fails, or was never calculated. Open the workbook, correct it and save it."
        message = f'{self.place(row, column)} holds "{text}" where a finite number should be.'
        if remedy:
            return mistake("not-a-number", message, remedy)
        remedy = f'Correct the cell, or add missing="{text}" to load(...) if it stands for a missing value.'
        return offering("missing", "not-a-number", message, remedy)

    @cached_property
    def _parsed(self) -> tuple[np.ndarray, np.ndarray]:
        cells = self._cells[self._loose].tolist()
        count, columns = len(cells), self._body.words if self._body else {}
        cells += (word for words, _ in columns.values() for word in words)

        def place(index: int) -> str:
            if index >= count:
                return self.name
            row, column = np.argwhere(self._loose)[index]
            return self.place(
                row + (row >= self._inside.start) * (self._inside.stop - self._inside.start), column
            )

        values, text = parse_cells(cells, self.request, self.separator, place)
        numbers, is_text = np.full(self._loose.shape, np.nan), np.zeros(self._loose.shape, dtype=bool)
        numbers[self._loose], is_text[self._loose] = values[:count], text[:count]
        numbers = self._joined(numbers, self._body_numbers, np.nan)
        is_text = self._joined(is_text, np.zeros((1, 1), dtype=bool), False)
        self._body_numbers = np.empty((0, 0))  # they are in `numbers` now
        for column, (words, codes) in columns.items():
            own, count = slice(count, count + len(words)), count + len(words)
            numbers[self._inside, column], is_text[self._inside, column] = (
                values[own][codes],
                text[own][codes],
            )
        return numbers, is_text


def _as_text(cell: Any) -> str:
    if type(cell) is str and _PLAIN(cell):
        return cell
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    text = unicodedata.normalize("NFC", " ".join(str(getattr(cell, "value", cell)).split()))
    return text[1:] if text.startswith(_GUARDED) else text
