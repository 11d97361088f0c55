"""What a file holds, as far as telling its role needs: EEMs, spectra, or a table of text."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cpdsl.data.readers import Context, read_spectra
from cpdsl.data.readers.companions import text_table
from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.files import DataFile
from cpdsl.data.readers.grids import is_light
from cpdsl.data.readers.loading import read_paths
from cpdsl.data.readers.tables.cells import read_sheets
from cpdsl.dataset import read_slab
from cpdsl.errors import CpdslError
from cpdsl.starter.layout import EEM_MODES
from cpdsl.starter.water import Levels, levels

Columns = Mapping[str, tuple[str, ...]]

MOST_EEMS = 8  # of one file that are looked at


@dataclass(frozen=True, eq=False)
class Contents:
    """All empty for a file that was not read, or could not be."""

    eems: tuple[str, ...] = ()  # their names
    levels: Levels | None = None  # of the most fluorescent of them
    is_subtracted: bool = False  # its header says that the instrument took off the blank
    is_normalised: bool = False  # or divided it by a Raman area or a standard
    lacks_wavelengths: bool = False  # an EEM with only the numbers of its pixels, as a failed run leaves
    spectra: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    tables: Mapping[str, Columns] = field(default_factory=dict)  # by sheet, the likeliest log first

    @property
    def columns(self) -> Columns:
        return next(iter(self.tables.values()), {})


def contents_of(file: DataFile, options: Mapping[str, Any]) -> Contents:
    """`options` are those that `load` needs for an EEM, counted from the file's folder."""
    if not file.member:  # a zip is read only as a whole
        for read in (partial(_eems, options), _spectra, _table):
            with suppress(CpdslError):
                if found := read(file, Context(file.path.parent, memory=2**26, may_be_one_sample=True)):
                    return found
    return Contents()


def _eems(options: Mapping[str, Any], file: DataFile, context: Context) -> Contents | None:
    data = read_paths(file.path, LoadRequest(context, tuple(EEM_MODES), options))
    if len(data.shape) != 3 or data.values.dtype.kind == "c":
        return None
    emission, excitation = data.axes[1].values, data.axes[2].values
    if is_light(excitation, 2) and (data.axes[1].is_bare or (emission is not None and emission[0] <= 1)):
        return Contents(lacks_wavelengths=True)
    if emission is None or excitation is None or not (is_light(emission, 2) and is_light(excitation, 2)):
        return None
    eems = read_slab(data.values, slice(0, min(data.shape[0], MOST_EEMS)))
    found = [levels(eem, emission, excitation) for eem in eems]
    names = data.axes[0].names() if data.shape[0] > 1 else (file.label,)
    return Contents(names, max(found, key=lambda each: each.fluorescence), *_processing(file))


def _processing(file: DataFile) -> tuple[bool, bool]:
    """An Aqualog says in its first three lines what it has done."""
    if file.holds_arrays:
        return False, False
    with file.open() as stream:
        starts = [stream.readline(2**16)[:40] for _ in range(3)]
    divisor = re.search(rb"Normalized by (\d+)[.,](\d+)", starts[2])
    return b"Sample - Blank" in starts[0], bool(divisor and float(b".".join(divisor.groups())) != 1)


def _spectra(file: DataFile, context: Context) -> Contents | None:
    spectra = read_spectra(file.path, context)
    return Contents(spectra=spectra) if all(is_light(at, 10) for at, _ in spectra.values()) else None


def _table(file: DataFile, context: Context) -> Contents:
    tables = {sheet.label: text_table(sheet) for sheet in read_sheets(file, LoadRequest(context))}
    columns = {
        name: zip(each.header, zip(*each.rows, strict=True), strict=False) for name, each in tables.items()
    }
    return Contents(tables={name: dict(pairs) for name, pairs in columns.items()})
