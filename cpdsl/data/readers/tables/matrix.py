"""A plain table: a rectangle of numbers, perhaps under a header and beside row names."""

import re
from dataclasses import replace

import numpy as np

from cpdsl.arguments import Counted
from cpdsl.data.readers.grids import is_axis, is_even, is_in_order, is_wavelengths
from cpdsl.data.readers.labelled import Labelled
from cpdsl.data.readers.names import LIGHT, eem_modes, kind_of, unit_in, varying_number
from cpdsl.data.readers.tables.outline import Outline, find_outline
from cpdsl.data.readers.tables.sheet import Sheet
from cpdsl.dataset import Axis
from cpdsl.errors import suggest
from cpdsl.wording import listing

_COUNTER = re.compile(r"(?i)x|axis|index|row|nr\.?|no\.|number|#|channel|band|pixel|point|position|variable")
_NUMBERING = re.compile(r"(?:No|no|N[°º]|(?i:nr|num|number))\.?|NO\.|#")  # NO alone is a gas


def read_matrix(sheet: Sheet, start: int = 0, bare: bool = False) -> Labelled:
    """The table from line `start` on. A `bare` one is known to have neither header nor row names."""
    outline = find_outline(sheet, start, False if bare else sheet.request.get("header"))
    rows, header, shift = outline.rows, outline.header, int(outline.shifted)
    names = [""] * outline.width if header is None else [""] * shift + sheet.row(header)
    key, columns = (None, np.arange(outline.width)) if bare else _key_and_data(sheet, outline, names)
    if outline.width > 1:  # without names, a row of empty cells is a row of missing values
        rows = rows[sheet.filled[rows].any(axis=1) | ((sheet.lengths[rows] > 1) & (key is None))]
    if header is not None:
        columns = columns[sheet.filled[header, columns - shift] | sheet.filled[rows][:, columns].any(axis=0)]
    notes = outline.notes
    if "columns" in sheet.request.options:
        columns = pick_columns(sheet, {column: names[column] for column in columns.tolist()})
    elif header is not None:
        is_known_by_name = sheet.request.modes is None and key is not None
        remarks = [c for c in columns.tolist() if is_known_by_name and _holds_remarks(sheet, rows, c)]
        if 0 < len(remarks) < len(columns) and sheet.request.context.passes_over_text:
            columns = np.setdiff1d(columns, remarks)
            notes = (*notes, f"columns of text, so not read: {listing(names[column] for column in remarks)}")
        refuse_text_columns(sheet, rows, {column: names[column] for column in columns.tolist()})
    corner = "" if key is None else names[key]
    row_axis, column_axis = Axis(len(rows)), Axis(len(columns))
    if key is not None:
        row_axis = key_axis(sheet, rows, np.full_like(rows, key), corner)
    if header is not None:
        column_axis = key_axis(sheet, np.full_like(columns, header), columns - shift, "")
    # Between two axes of numbers, the corner may speak of the row or of the column that it starts.
    # Nor is the name of a file or sample, such as Sample0001.dat, the title of the rows.
    is_no_title = kind_of(corner) in LIGHT or (kind_of(corner) == "sample" and re.search(r"\d", corner))
    titles = ("" if is_no_title and column_axis.values is not None else corner, "")
    if column_axis.values is not None and (both := _titles_of_both(corner, row_axis, column_axis)):
        titles = both
        row_axis, column_axis = (
            replace(axis, unit=unit_in(title))
            for axis, title in zip((row_axis, column_axis), both, strict=True)
        )
    elif column_axis.values is None and (found := _wavelengths_in(column_axis, row_axis, sheet)):
        column_axis, titles = found[0], (titles[0], found[1])
    elif row_axis.values is None and (found := _wavelengths_in(row_axis, column_axis, sheet)):
        row_axis, titles = found[0], (found[1], "")
    values = sheet.take(rows, columns)
    return Labelled(sheet.name, values, (row_axis, column_axis), titles, notes=notes, corner=corner)


def _titles_of_both(corner: str, rows: Axis, columns: Axis) -> tuple[str, str] | None:
    """Of a corner such as wavelength\\time. It is written both ways round, so the values speak first."""
    down, _, across = re.sub(r"[/|]| vs\.? ", r"\\", corner, count=1).partition("\\")
    kinds = kind_of(down), kind_of(across)
    if not all(kinds) or (kinds[0] in LIGHT) == (kinds[1] in LIGHT):
        return None
    is_light = [axis.values is not None and axis.values.min() >= 150 for axis in (rows, columns)]
    is_swapped = is_light == [kinds[1] in LIGHT, kinds[0] in LIGHT]
    return (across.strip(), down.strip()) if is_swapped else (down.strip(), across.strip())


def _wavelengths_in(names: Axis, other: Axis, sheet: Sheet) -> tuple[Axis, str] | None:
    """Names such as X240 or `Ex 240 nm` as an axis, with its title where they say which side it is."""
    found = varying_number(names.labels or ())
    if not found or not is_in_order(found[0]) or found[0].min() < 150:
        return None
    values, around = found
    is_eem = eem_modes(sheet.request.modes or ()) and other.values is not None and other.values.min() >= 150
    if not (is_eem or kind_of(around) in LIGHT or (around == "X" and len(values) > 2)):
        return None
    title = kind_of(around) if kind_of(around) in ("emission", "excitation") else ""
    return Axis(len(values), None, values, "nm" if is_eem else unit_in(around)), title


def _key_and_data(sheet: Sheet, outline: Outline, names: list[str]) -> tuple[int | None, np.ndarray]:
    """The column that names the rows, if there is one, and the columns of numbers."""
    columns = np.arange(outline.width)
    rows = outline.rows[sheet.filled[outline.rows].any(axis=1)]
    stated = sheet.request.get("row_labels")
    if stated is False or outline.width == 1:
        return None, columns
    kinds = [kind_of(name) for name in names[: outline.width]]
    # "sample" titles a column of names, but "sample 1" beside "sample 2" titles numbers.
    titled = sorted(kinds.index(kind) for kind in set(kinds) if kind and kinds.count(kind) == 1)
    is_count = not names[0] and _counts(sheet.numbers[rows, 0])
    if not stated and len(titled) == 1 and titled[0] and (is_count or not sheet.is_text[rows, 0].any()):
        key, down = titled[0], sheet.numbers[rows, titled[0]]
        if (
            sheet.is_text[rows, key].any()
            if kinds[key] == "sample"
            else (kinds[key] in LIGHT or (kinds[key] == "time" and outline.width == 2)) and is_axis(down)
        ):
            return key, np.setdiff1d(columns[int(is_count) :], key)
    has_names = stated or outline.shifted or 0 in titled or _starts_with_names(sheet, outline, rows)
    return (0, columns[1:]) if has_names else (None, columns)


def _starts_with_names(sheet: Sheet, outline: Outline, rows: np.ndarray) -> bool:
    words, down, header = int(sheet.is_text[rows, 0].sum()), sheet.numbers[rows, 0], outline.header
    across = sheet.numbers[header or 0, : outline.width]
    if header is not None and (not is_axis(across) or (across[0] == 0 and across[1] >= 150)):
        numbers = sheet.is_number[header, 1 : outline.width]
        if not sheet.text(header, 0) or 2 * numbers.sum() > len(numbers):
            return True
        if kind_of(sheet.text(header, 0)) in LIGHT and is_axis(down) and down.min() >= 150:
            return True
        if _COUNTER.fullmatch(sheet.text(header, 0)) and len(down) > 2 and is_axis(down):
            return True
    if words:
        return 2 * words >= len(rows) or (header is not None and not (down[~np.isnan(down)] % 1).any())
    if header is not None and _NUMBERING.fullmatch(sheet.text(header, 0)) and not (down % 1).any():
        return True
    is_long_axis = len(down) >= 10 and is_in_order(down) and (len(down) >= 50 or is_even(down))
    if outline.width == 2 and sheet.request.modes and is_long_axis:
        return True  # one sample's trace
    if any(re.fullmatch(r"0\d+", name) for name in sheet.column(0, rows[:1000])):
        return True
    return is_wavelengths(down) and not is_wavelengths(sheet.numbers[rows, 1])


def _counts(values: np.ndarray) -> bool:
    """Whether these are the row numbers that pandas and R write."""
    return any(np.array_equal(values, np.arange(first, first + len(values))) for first in (0, 1))


def _holds_remarks(sheet: Sheet, rows: np.ndarray, column: int) -> bool:
    """Words or dates. A column such as "2.5 mg" or "<0.1" is meant as numbers."""
    if sheet.is_number[rows, column].any() or not sheet.is_text[rows, column].any():
        return False
    return not any(re.fullmatch(r"\W*\d+([.,]\d+)?\D*", word) for word in sheet.column(column, rows))


def refuse_text_columns(sheet: Sheet, rows: np.ndarray, names: dict[int, str]) -> None:
    has_text, has_numbers = (
        np.atleast_1d(np.take(flags.T, rows, axis=1).any(axis=1))
        for flags in (sheet.is_text, sheet.is_number)
    )
    wordy = [column for column in names if has_text[column] and not has_numbers[column]]
    if wordy:
        cell = rows[sheet.is_text[rows, wordy[0]].argmax()], wordy[0]
        message = f'{sheet.place(*cell)} holds "{sheet.text(*cell)[:40]}", and its column has no numbers.'
        kept = listing([f'"{name}"' for column, name in names.items() if column not in wordy], 3)
        remedy = f"Name the columns of numbers in load(...), as in columns=[{kept}] or columns=2:5."
        raise sheet.request.refuse("columns", message, remedy + " Name a column of keys with keys=.")


def key_axis(sheet: Sheet, rows: np.ndarray, columns: np.ndarray, title: str) -> Axis:
    """Names as they are spelled, and their values too where all are numbers, with or without a unit."""
    is_column = len(columns) > 1 and columns[0] == columns[-1] and rows[0] != rows[-1]
    labels = tuple(
        sheet.column(int(columns[0]), rows.tolist())
        if is_column
        else map(sheet.text, rows.tolist(), columns.tolist())
    )
    values, unit = sheet.numbers[rows, columns], unit_in(title)
    if np.isfinite(values).all():
        if _counts(values) and not title and not any(re.match(r"0\d", label) for label in labels):
            return Axis(len(labels))
        return Axis(len(labels), labels, values, unit)
    with_unit = [
        re.fullmatch(r"(?i)(?:e[xm][ _=]?)?(\d{1,9}(?:[.,]\d+)?) ?(nm|min)?", label) for label in labels
    ]
    if all(with_unit):
        values = np.array([float(found[1].replace(",", ".")) for found in with_unit if found])
        if values.min() >= 150 or any(found and found[2] for found in with_unit):
            return Axis(len(labels), None, values, unit_in(re.sub(r"[\d.,]", " ", labels[0])))
    numbers = values[np.isfinite(values)]
    # In one sample's matrix both sides are axes, so a word among numbers in order is a damaged cell.
    is_slice = (
        len(sheet.request.modes or ()) > 2 and "shape" not in sheet.request.options and is_axis(numbers)
    )
    if (kind_of(title) not in ("", "sample") or is_slice) and 2 * len(numbers) > len(values):
        wrong = int(np.isfinite(values).argmin())
        remedy = "Write its axis value there, or delete its row or column."
        raise sheet.not_a_number(rows[wrong], columns[wrong], remedy)
    return Axis(len(labels), labels)


def pick_columns(sheet: Sheet, names: dict[int, str]) -> np.ndarray:
    """The columns that the `columns` option means, out of those offered."""
    picked: list[int] = []
    for wanted in sheet.request.listed("columns"):
        if isinstance(wanted, Counted):
            last = wanted.last or max(names, default=0) + 1
            picked += [column for column in names if (wanted.first or 1) <= column + 1 <= last]
        else:
            picked.append(find_column(sheet, names, wanted, "columns"))
    if not picked:
        raise sheet.request.refuse("columns", f"columns picks no column of numbers in {sheet.name}.")
    return np.array(picked)


def find_column(sheet: Sheet, names: dict[int, str], wanted: object, option: str) -> int:
    if isinstance(wanted, int) and wanted - 1 in names:
        return wanted - 1
    for same in (str, str.casefold):
        found = [column for column, name in names.items() if same(name) == same(str(wanted))]
        if len(found) == 1:
            return found[0]
    remedy = suggest(str(wanted), names.values()) or f"Its columns are {listing(names.values())}."
    raise sheet.request.refuse(option, f"{sheet.name} has no single column {wanted}.", remedy)
