"""Sample logs and spectra, which the preparation steps read beside the tensor."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cpdsl.data.readers.arranging import ascending
from cpdsl.data.readers.block import Block
from cpdsl.data.readers.cells import read_sheets
from cpdsl.data.readers.context import Context, Request
from cpdsl.data.readers.loading import sample_labels
from cpdsl.data.readers.matrix import read_matrix
from cpdsl.data.readers.names import listing
from cpdsl.data.readers.sheet import Sheet
from cpdsl.data.readers.sources import Paths, find_sources
from cpdsl.errors import mistake


@dataclass(frozen=True)
class Table:
    """A header and rows of text. `numbers` has the same cells as numbers, NaN where they are none."""

    name: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    lines: tuple[int, ...]  # where each row is in the file, from 1
    numbers: np.ndarray


def read_table(path: str | Path, context: Context, sheet: str | None = None) -> Table:
    sources, _ = find_sources(path, context)
    sheets = read_sheets(sources[0], Request(context, options={} if sheet is None else {"sheet": sheet}))
    if len(sources) > 1 or len(sheets) > 1:
        found = listing([s.name for s in sources] if len(sources) > 1 else [s.label for s in sheets])
        raise mistake("which-sheet", f"{path} holds several tables: {found}.", "Name one file and sheet.")
    (cells,) = sheets
    counts = cells.filled.sum(axis=1)
    used = np.flatnonzero(counts)
    top = used[(counts[used] >= np.sort(counts[used])[len(used) // 2]).argmax()]  # a title is narrower
    rows, columns = used[used > top], np.flatnonzero(cells.filled[top:].any(axis=0))
    header, *texts = (tuple(cells.text(row, column) for column in columns) for row in (top, *rows))
    return Table(
        cells.name, header, tuple(texts), tuple((rows + 1).tolist()), cells.numbers[np.ix_(rows, columns)]
    )


def read_spectra(paths: Paths, context: Context) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Ascending wavelengths and values, by file name, or by column name where a file has several."""
    request = Request(context)
    found = [
        (source, spectrum)
        for source in find_sources(paths, context)[0]
        for sheet in read_sheets(source, request)
        for spectrum in _spectra(sheet)
    ]
    spectra = (ascending(block, 0, "wavelength", is_first=False) for _, block in found)
    return {
        label: (np.asarray(block.axes[0].values), block.array)
        for label, block in zip(sample_labels(found), spectra, strict=True)
    }


def _spectra(sheet: Sheet) -> list[Block]:
    block = read_matrix(sheet)
    names = block.axes[1].names() if block.shape[1] > 1 else [""]
    return [Block(sheet.name, v, block.axes[:1], ("",), n) for n, v in zip(names, block.array.T, strict=True)]
