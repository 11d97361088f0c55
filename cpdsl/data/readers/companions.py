"""Sample logs and spectra, which the preparation steps read beside the tensor."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cpdsl.data.readers.assembly.arranging import ascending
from cpdsl.data.readers.caching import cached
from cpdsl.data.readers.context import Context, LoadRequest
from cpdsl.data.readers.files import Paths, find_files
from cpdsl.data.readers.formats import read_tables
from cpdsl.data.readers.labelled import Labelled
from cpdsl.data.readers.loading import sample_labels
from cpdsl.data.readers.tables.cells import read_sheets
from cpdsl.data.readers.tables.read_ahead import read_ahead
from cpdsl.data.readers.tables.sheet import Sheet
from cpdsl.errors import mistake
from cpdsl.wording import listing


class TextTable(NamedTuple):
    """Text as it was typed, so that 007 and NA are names. Every row is as long as the header."""

    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    numbers: np.ndarray  # the same cells as numbers, NaN where they are none


def read_table(path: str | Path, context: Context, sheet: str | None = None) -> TextTable:
    return text_table(
        named_sheet(path, LoadRequest(context, options={} if sheet is None else {"sheet": sheet}))
    )


def named_sheet(paths: Paths, request: LoadRequest) -> Sheet:
    sources, _ = find_files(paths, request.context)
    sheets = read_sheets(sources[0], request)
    sheets = [each for each in sheets if each.filled.any(axis=0).sum() > 1] or sheets  # not a sheet of notes
    if len(sources) > 1 or len(sheets) > 1:
        found = listing([s.name for s in sources] if len(sources) > 1 else [s.label for s in sheets])
        name = listing(paths, 3, None) if isinstance(paths, list) else paths
        raise mistake("which-sheet", f"{name} holds several tables: {found}.", "Name one file and sheet.")
    return sheets[0]


def text_table(cells: Sheet) -> TextTable:
    top = cells.names_row()
    rows = top + np.flatnonzero(cells.filled[top:].any(axis=1))
    columns = np.flatnonzero(cells.filled[top:].any(axis=0))
    rows = rows[[any(cells.row(row)) for row in rows] | (rows == top)]
    header, *texts = (tuple(cells.text(row, column) for column in columns) for row in rows)
    if len(rows) > 2 and _holds_units(cells, rows[1], rows[2:]):
        units, rows = texts.pop(0), np.delete(rows, 1)
        # A path length in mm must not be taken for one in cm.
        header = tuple(
            f"{n} (mm)" if u.strip("()[] ") == "mm" else n for n, u in zip(header, units, strict=True)
        )
    return TextTable(header, tuple(texts), cells.numbers[np.ix_(rows[1:], columns)])


def _holds_units(cells: Sheet, row: int, below: np.ndarray) -> bool:
    """A line with no numbers, over columns of numbers, that names no sample."""
    over_numbers = cells.is_text[row] & cells.is_number[below].any(axis=0) & ~cells.is_text[below].any(axis=0)
    others = (cells.text(row, column) for column in np.flatnonzero(~over_numbers))
    is_nameless = all(
        re.fullmatch(r"[-–]?|[(\[].*[)\]]|(?i:units?|name|text|file|id)", word) for word in others
    )
    return bool(over_numbers.any()) and is_nameless


@cached
@np.errstate(all="ignore")
def read_spectra(paths: Paths, context: Context) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Ascending wavelengths and values, by file name, or by column name where a file has several."""
    request = LoadRequest(context, options={"row_labels": True})
    sources, spectra = [], []
    for source, sheets in read_ahead(find_files(paths, context)[0], request):
        own = [each for block in read_tables(source, None, request, sheets) for each in _spectra(block)]
        sources += [source] * len(own)
        spectra += own
    labels = sample_labels(sources, spectra)
    return {label: (np.asarray(s.axes[0].values), s.array) for label, s in zip(labels, spectra, strict=True)}


def _spectra(block: Labelled) -> list[Labelled]:
    if len(block.shape) == 2 and block.axes[0].values is None and block.axes[1].values is not None:
        block = block.transposed((1, 0))  # a row for each sample
    block = ascending(block, 0, "wavelength", is_first=False)
    if block.axes[0].values is None or 0 in block.shape or "excitation" in block.titles:
        remedy = "A spectrum is a column of wavelengths with a column of values beside it."
        raise mistake("not-a-spectrum", f"{block.name} does not hold spectra.", remedy)
    columns = block.array.reshape(block.shape[0], -1).T
    names = block.axes[1].names() if len(columns) > 1 else [block.label]
    spectra = []
    for name, values in zip(names, columns, strict=True):
        measured = np.flatnonzero(~np.isnan(values))  # spectra in one table may end at different wavelengths
        if not measured.size:
            raise mistake("empty-data", f"{block.name} has no values for {name}.", "Remove that column.")
        spectrum = Labelled(block.name, values, block.axes[:1], ("",), name)
        spectra.append(spectrum.take(0, np.arange(measured[0], measured[-1] + 1)))
    return spectra
