"""A plain table: a rectangle of numbers, perhaps under a title and a header, and beside row names."""

import re
from dataclasses import dataclass

import numpy as np

from cpdsl.arguments import Counted
from cpdsl.data.readers.block import Block
from cpdsl.data.readers.names import kind_of, listing, unit_in
from cpdsl.data.readers.sheet import Sheet
from cpdsl.dataset import Axis
from cpdsl.errors import mistake, suggest


@dataclass(frozen=True)
class Layout:
    header: int | None
    rows: np.ndarray
    width: int
    shifted: bool  # the header has no cell above the row names, as R writes it
    notes: tuple[str, ...]


def read_matrix(sheet: Sheet, start: int = 0, bare: bool = False) -> Block:
    """The table from line `start` on. A `bare` one is known to have neither header nor row names."""
    layout = find_layout(sheet, start, False if bare else sheet.request.get("header"))
    rows, header, shift = layout.rows, layout.header, int(layout.shifted)
    corner = "" if header is None or shift else sheet.text(header, 0)
    named_rows = False if bare else sheet.request.get("row_labels")
    if named_rows is None:
        named_rows = layout.width > 1 and (layout.shifted or _has_row_names(sheet, layout, corner))
    if named_rows or layout.width > 1:  # without names, a row of empty cells is a row of missing values
        rows = rows[sheet.filled[rows].any(axis=1) | ((sheet.lengths[rows] > 1) & (not named_rows))]
    columns = np.arange(int(named_rows), layout.width)
    if header is not None:
        columns = columns[sheet.filled[header, columns - shift] | sheet.filled[rows][:, columns].any(axis=0)]
    names = [] if header is None else [sheet.text(header, column - shift) for column in columns]
    if "columns" in sheet.request.options:
        columns = pick_columns(sheet, dict(zip(columns, names or [""] * len(columns), strict=True)))
    row_axis, column_axis = Axis(len(rows)), Axis(len(columns))
    if named_rows:
        row_axis = key_axis(sheet, rows, np.zeros_like(rows), corner)
    if header is not None:
        column_axis = key_axis(sheet, np.full_like(columns, header), columns - shift, "")
    titles = (corner if named_rows else "", "")
    if kind_of(corner) in ("emission", "excitation", "wavelength") and column_axis.values is not None:
        titles = ("", "")  # a corner may speak of the row or of the column that it starts
    values = sheet.take(rows, columns)
    return Block(sheet.name, values, (row_axis, column_axis), titles, notes=layout.notes, corner=corner)


def find_layout(sheet: Sheet, start: int, wanted: bool | None) -> Layout:
    is_number, is_text, filled = sheet.is_number, sheet.is_text, sheet.filled
    used = filled & (is_number | is_text | (sheet.separator is None) | _not_blank(sheet))
    reach = np.where(used.any(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1), 0)
    numbers, words = is_number.sum(axis=1), is_text[:, 1:].sum(axis=1)
    numeric = np.flatnonzero((numbers > 0) & (numbers >= words))
    if not (numeric >= start).any():
        numeric = np.flatnonzero(numbers > 0)
    numeric = numeric[numeric >= start]
    if not numeric.size:
        remedy = "Check that this is a data file. To leave it out, load a pattern such as s*.csv."
        raise mistake("empty-data", f"{sheet.name} holds no numbers.", remedy)
    width = int(reach[numeric].max())
    has_axis = 2 * is_number[numeric, 0].sum() > len(numeric)
    # A line such as "Slit; 5" above the table is narrower than the table, or starts with a word.
    is_setting = is_text[numeric, 0] & (reach[numeric] <= 2) & (has_axis | (width > 2))
    is_setting |= is_text[numeric, 0] & (2 * reach[numeric] <= width)
    first = int(numeric[is_setting.argmin()])
    header = _text_header(sheet, start, first, width, reach)
    below = numeric[numeric > first]
    if wanted is False:
        header = None
    elif header is None and below.size and (wanted or _is_header(sheet, first, below, width, reach)):
        header = first
    elif (
        header is not None and below.size and not filled[first, 0] and is_axis(sheet.numbers[first, 1:width])
    ):
        header = first if filled[below, 0].all() else header
    top = first if header is None else header + 1
    while top < len(reach) and not numbers[top] and _is_remark(sheet, top, has_axis, header is not None):
        top += 1
    end = int(np.flatnonzero(numbers)[-1]) + 1
    while end < len(reach) and reach[end] and (not is_text[end].any() or not (has_axis or words[end])):
        end += 1  # rows whose numbers are all missing
    if top >= end:
        raise mistake("empty-data", f"{sheet.name} has a header but no numbers.", "Export it again.")
    rows = np.arange(top, end)
    wordy = rows[is_text[rows, 0] & (numbers[rows] == 0)]
    rows = np.setdiff1d(rows, [row for row in wordy if sheet.text(row, 0).startswith("#")], True)
    body_width = int(reach[rows].max(initial=1))
    shifted = header is not None and bool(sheet.separator) and _lacks_corner(sheet, header, rows, reach)
    if header is not None:
        body_width = max(body_width, int(reach[header]) + shifted)
    elif sheet.separator:  # one separator at the end of each line is a habit; more are missing cells
        body_width = max(body_width, int(sheet.lengths[numeric[numeric >= top]].min()) - 1)
    skipped = int((reach[start:] > 0).sum() - (reach[rows] > 0).sum()) - (header is not None)
    notes = (f"{skipped} line{'s' * (skipped > 1)} of text around the table passed over",) if skipped else ()
    return Layout(header, rows, body_width, shifted, notes)


def _not_blank(sheet: Sheet) -> np.ndarray:
    """Tells NaN, which holds a place, from a cell of spaces."""
    found = np.zeros(sheet.filled.shape, dtype=bool)
    doubtful = sheet.filled & ~sheet.is_number & ~sheet.is_text
    found[doubtful] = [bool(str(cell).strip()) for cell in sheet.cells[doubtful]]
    return found


def _is_remark(sheet: Sheet, row: int, has_axis: bool, under_header: bool) -> bool:
    """A blank line or a line of units between the header and the numbers."""
    if not sheet.filled[row].any():
        return sheet.lengths[row] <= 1 or sheet.separator is None
    return under_header and bool(sheet.is_text[row, 1:].any() or (has_axis and sheet.is_text[row, 0]))


def _text_header(sheet: Sheet, start: int, first: int, width: int, reach: np.ndarray) -> int | None:
    """The nearest line of names above the numbers, or the one above it where that is a line of units."""

    def spans(row: int) -> bool:
        count = int(sheet.filled[row].sum())
        if sheet.separator == " " and reach[row] > width + 1:
            return False
        return bool(sheet.is_text[row].any()) and (width == 1 or (reach[row] > 1 and count >= width - 1))

    above = [row for row in range(max(start, first - 200), first) if spans(row)]
    above = [
        row for row in above if sheet.is_text[row, 1:].any() or width == 1 or not sheet.is_number[row].any()
    ]
    if not above:
        return None
    nearest = above[-1]
    names = [name for name in sheet.row(nearest)[1:] if name]
    is_units = len(set(names)) < len(names) or all(
        re.match(r"[(\[]|\w+/\w+$|a\.?u\.?$", n, re.I) for n in names
    )
    return nearest - 1 if is_units and names and nearest - 1 in above else nearest


def _lacks_corner(sheet: Sheet, header: int, rows: np.ndarray, reach: np.ndarray) -> bool:
    corner = sheet.text(header, 0)
    is_key = not corner or (kind_of(corner) != "" and reach[header] > 1 and sheet.is_number[header, 1])
    return not is_key and reach[header] + 1 == reach[rows].max() == np.median(reach[rows])


def _is_header(sheet: Sheet, row: int, below: np.ndarray, width: int, reach: np.ndarray) -> bool:
    """Whether a first row that is mostly numbers is an axis rather than data."""
    across, down = sheet.numbers[row, 1 : reach[row]], sheet.numbers[below, 0]
    corner, whole = sheet.text(row, 0), sheet.numbers[row, : reach[row]]
    if sheet.is_text[row, 1:].any():
        return not sheet.is_number[row, 0] or 2 * sheet.is_text[row].sum() >= reach[row]
    if sheet.separator and sheet.lengths[row] == width - 1 and is_axis(whole) and len(whole) > 1:
        return True
    if np.isnan(across).any() or width == 1:
        return False
    if sheet.is_text[below, 0].any() and 2 * sheet.is_text[below, 0].sum() >= len(below):
        is_title = kind_of(corner) != "" and not re.search(r"\d|\s[A-Z]$", corner)
        return not corner or is_title or is_wavelengths(across, least=4)
    if sheet.is_text[row, 0]:
        return bool(kind_of(corner)) or is_axis(across) or is_axis(down)
    if not corner:
        others_missing = not sheet.is_number[below][:, :width].all()
        return (
            not np.isnan(down).any()
            and (not others_missing or is_axis(across) or is_axis(down))
            and (is_axis(across) or is_axis(down) or bool((across == across.round(1)).all()))
        )
    if np.isnan(whole[0]) or whole[0] == 0:
        if (
            np.array_equal(whole, np.arange(width)) and width > 1
        ):  # pandas' column numbers, unless data count too
            return bool((sheet.numbers[below][:, :width] % 1 > 0).any())
        if is_wavelengths(across, least=2) and is_axis(down) and len(down) > 1:
            return not (is_even(whole) and is_even(np.append(whole[0], down)))
    return is_wavelengths(across) and not is_wavelengths(sheet.numbers[below[0], 1:width])


def _has_row_names(sheet: Sheet, layout: Layout, corner: str) -> bool:
    rows = layout.rows[sheet.filled[layout.rows].any(axis=1)]
    words, down = int(sheet.is_text[rows, 0].sum()), sheet.numbers[rows, 0]
    header = layout.header
    if header is not None and (
        not sheet.is_number[header, 0] or not is_axis(sheet.numbers[header, : layout.width])
    ):
        numeric_header = sheet.is_number[header, 1 : layout.width].all()
        if not corner or kind_of(corner) or numeric_header:
            return True
    if words:
        return 2 * words >= len(rows) or (header is not None and not (down[~np.isnan(down)] % 1).any())
    if any(re.fullmatch(r"0\d+", name) for name in sheet.column(0, rows[:1000])):
        return True
    return is_wavelengths(down) and not is_wavelengths(sheet.numbers[rows, 1])


def is_even(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(steps) > 0 and np.mean(abs(steps - np.median(steps)) <= 0.1 * abs(np.median(steps))) >= 0.9


def is_axis(values: np.ndarray) -> bool:
    """Strictly rising or falling, and either evenly spaced or round numbers."""
    if not np.isfinite(values).all() or abs(values).max(initial=0) > 1e15:
        return False
    steps = np.diff(values)
    in_order = (steps > 0).all() or (steps < 0).all()
    return bool(in_order and ((len(values) > 2 and is_even(values)) or (values == values.round(1)).all()))


def is_wavelengths(values: np.ndarray, least: int = 10) -> bool:
    """An axis that is too long, even and far from zero to be mistaken for measurements."""
    return (
        len(values) >= least and is_axis(values) and values.min() >= 150 and (least < 10 or is_even(values))
    )


def key_axis(sheet: Sheet, rows: np.ndarray, columns: np.ndarray, title: str) -> Axis:
    """Names as they are spelled, and their values too where all are numbers, with or without a unit."""
    labels = tuple(sheet.text(row, column) for row, column in zip(rows, columns, strict=True))
    values, unit = sheet.numbers[rows, columns], unit_in(title)
    if np.isfinite(values).all():
        counts = any(np.array_equal(values, np.arange(first, first + len(values))) for first in (0, 1))
        if counts and not title and not any(re.match(r"0\d", label) for label in labels):
            return Axis(len(labels))
        return Axis(len(labels), labels, values, unit)
    with_unit = [re.fullmatch(r"(?i)(?:e[xm][ _=]?)?(\d+(?:[.,]\d+)?) ?(nm|min)?", label) for label in labels]
    if all(with_unit):
        values = np.array([float(found[1].replace(",", ".")) for found in with_unit if found])
        if values.min() >= 150 or any(found and found[2] for found in with_unit):
            return Axis(len(labels), None, values, unit_in(re.sub(r"[\d.,]", " ", labels[0])))
    if kind_of(title) not in ("", "sample") and 2 * np.isfinite(values).sum() > len(values):
        wrong = int(np.isfinite(values).argmin())
        raise sheet.not_a_number(rows[wrong], columns[wrong])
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
