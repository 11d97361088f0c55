"""EEMs as lists of excitation, emission and intensity, or as a pair of columns for each scan.

Many programs write these, Thermo's Lumina with a list for each scan side by side. The numbers tell them.
"""

from dataclasses import replace

import numpy as np

from cpdsl.data.readers.grids import JITTER, is_in_order, is_light, is_wavelengths, merged_grid
from cpdsl.data.readers.instruments.declaration import (
    EEM,
    Instrument,
    run_of_numbers,
)
from cpdsl.data.readers.instruments.scans import from_scans, paired_scans
from cpdsl.data.readers.labelled import Labelled, axis_of
from cpdsl.data.readers.limits import check_table
from cpdsl.data.readers.names import eem_modes, kind_of, varying_number
from cpdsl.data.readers.tables.sheet import Sheet
from cpdsl.dataset import Axis
from cpdsl.errors import mistake


def _first_numbers(sheet: Sheet, group: int) -> tuple[int, int] | None:
    """The first line that is whole groups of numbers, and how many groups, where an EEM may be wanted."""
    request = sheet.request
    if (request.modes and not eem_modes(request.modes)) or {
        "keys",
        "columns",
        "shape",
    } & request.options.keys():
        return None
    counts, words = sheet.counts[:300], sheet.is_text[:300].sum(axis=1)
    lines = np.flatnonzero((counts > words) & sheet.is_number[:300, 0])
    width = int(counts.max())
    if (
        not lines.size
        or (counts > 1).sum() < 4
        or width % group
        or counts[lines[0]] + words[lines[0]] < width - 1
    ):
        return None
    return int(lines[0]), width // group


def _wavelengths(sheet: Sheet, line: int, column: int) -> np.ndarray:
    """The column's numbers, or none unless all could be wavelengths."""
    values = sheet.numbers[line:, column][sheet.is_number[line:, column]]
    return values if is_light(values) else values[:0]


def _find_lists(sheet: Sheet) -> int | None:
    """In each list one wavelength stays while the other runs."""
    if (found := _first_numbers(sheet, 3)) is None:
        return None
    line, count = found
    for first in range(0, 3 * count, 3):
        pair = [_wavelengths(sheet, line, first + side) for side in (0, 1)]
        if not all(map(len, pair)):
            return None
        few, many = sorted(len(merged_grid(each)[0]) for each in pair)
        points = max(map(len, pair))
        is_grid = few > 1 and 0.9 * points <= few * many <= 3 * points and points >= 1.5 * many
        if not (is_grid or (count > 1 and few == 1 and many == points > 1)):
            return None
    return line


def _lists(sheet: Sheet, line: int) -> list[Labelled]:
    rows = run_of_numbers(sheet, line - 1)
    lists = []
    for first in range(0, int(sheet.counts[:300].max()), 3):
        points = sheet.take(rows, range(first, first + 3))
        used = ~np.isnan(points).all(axis=1)
        for side in (0, 1):
            absent = np.isnan(points[:, side])
            if absent[1:].all():  # written once, at the top of its scan
                points[:, side] = points[0, side]
            elif (absent & used).any():
                raise sheet.not_a_number(rows[(absent & used).argmax()], first + side)
        lists.append(points[used])
    said = [
        {kind_of(name) for name in sheet.column(side, range(max(0, line - 3), line))} & set(EEM)
        for side in (0, 1)
    ]
    named = next((order for order in (EEM, EEM[::-1]) if said == [{order[0]}, {order[1]}]), ("", ""))
    if min(np.ptp(lists[0][:, :2], axis=0)) <= JITTER:
        lists = [np.concatenate(lists)]
    labels = _group_names(sheet, line, len(lists), 3) or [
        f"{sheet.label} {at + 1}" for at in range(len(lists))
    ]
    return [
        replace(_folded(sheet, points), titles=named, label=label if len(lists) > 1 else "")
        for points, label in zip(lists, labels, strict=True)
    ]


def _folded(sheet: Sheet, points: np.ndarray) -> Labelled:
    (down, rows), (across, columns) = merged_grid(points[:, 0]), merged_grid(points[:, 1])
    check_table(sheet.name, len(down) * len(across))
    counts = np.bincount(rows * len(across) + columns)
    if counts.max() > 1:
        row, column = divmod(int(counts.argmax()), len(across))
        message = f"{sheet.name} lists the wavelengths {down[row]:g} and {across[column]:g} more than once."
        raise mistake("repeated-keys", message, "Export one sample to each file.")
    values = np.full((len(down), len(across)), np.nan)
    values[rows, columns] = points[:, 2]
    return Labelled(sheet.name, values, (axis_of(down, "nm"), axis_of(across, "nm")), ("", ""))


def _headers(sheet: Sheet, line: int, count: int, group: int) -> list[list[str]]:
    """Each way to name the groups of columns: by one line above, and one column of each group."""
    lines = [sheet.row(row) for row in range(max(0, line - 4), line)]
    return [names[at::group][:count] for names in lines for at in range(group)[::-1]]


def _group_names(sheet: Sheet, line: int, count: int, group: int) -> list[str] | None:
    return next(
        (names for names in _headers(sheet, line, count, group) if len(set(names) - {""}) == count), None
    )


def _find_pairs(sheet: Sheet) -> int | None:
    """Every other column is wavelengths, in the same steps."""
    if (found := _first_numbers(sheet, 2)) is None or found[1] < 2:
        return None
    line, count = found
    first = _wavelengths(sheet, line, 0)
    if len(first) < 4 or not is_in_order(first):
        return None

    def is_scanned(column: int) -> bool:
        own = _wavelengths(sheet, line, column)
        return len(own) > 1 and is_in_order(own) and abs(np.ptp(own[:2]) - np.ptp(first[:2])) <= JITTER

    return line if all(is_scanned(column) == (column % 2 == 0) for column in range(1, 2 * count)) else None


def _pairs(sheet: Sheet, line: int) -> list[Labelled]:
    count = int(sheet.counts[:300].max()) // 2
    scans = paired_scans(sheet, run_of_numbers(sheet, line - 1), range(0, 2 * count, 2))
    for names in _headers(sheet, line, count, 2):
        if (found := varying_number(names)) and is_wavelengths(found[0], least=2):
            titles = {"excitation": EEM, "emission": EEM[::-1]}.get(kind_of(found[1]), ("", ""))
            return [from_scans(sheet.name, scans, axis_of(found[0], "nm"), titles)]
    labels = _group_names(sheet, line, count, 2)
    if sheet.request.modes or labels is None:
        return [replace(from_scans(sheet.name, scans, Axis(count), EEM), lacks="excitation")]
    return [from_scans(sheet.name, scans, Axis(count, tuple(labels)), ("wavelength", ""))]


INSTRUMENTS = (
    Instrument("List", _find_lists, _lists),
    Instrument("Scan by scan", _find_pairs, _pairs),
)
