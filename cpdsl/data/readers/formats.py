"""Which reader takes which file."""

from dataclasses import replace
from functools import cache

import numpy as np

from cpdsl.data.readers.arrays import containers
from cpdsl.data.readers.arrays.matlab import open_matlab
from cpdsl.data.readers.arrays.matlab_hdf5 import open_matlab_hdf5
from cpdsl.data.readers.arrays.numpy_files import open_npy, open_npz
from cpdsl.data.readers.arrays.variables import Variables, fold, pick_variable
from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.data_file import DataFile
from cpdsl.data.readers.instruments import INSTRUMENTS
from cpdsl.data.readers.instruments.scans import joined_scans
from cpdsl.data.readers.labelled import Labelled
from cpdsl.data.readers.limits import reading
from cpdsl.data.readers.runs import RUN_READERS
from cpdsl.data.readers.runs.andi import read_andi
from cpdsl.data.readers.runs.jcamp_dx import read_jcamp
from cpdsl.data.readers.tables.cells import read_sheets
from cpdsl.data.readers.tables.keyed import read_keyed
from cpdsl.data.readers.tables.matrix import read_matrix
from cpdsl.data.readers.tables.sheet import Sheet
from cpdsl.wording import listing


def read_tables(
    source: DataFile, order: int | None, request: LoadRequest, sheets: list[Sheet] | None = None
) -> list[Labelled]:
    """The samples, or the whole tensor, in a text file or workbook. `order` is the modes wanted of it."""
    if source.scans:
        scans = [scan for file in source.scans for scan in read_tables(file, 1, request)]
        return [joined_scans(source, scans, request)]
    sheets = sheets or read_sheets(source, request)
    if sheets[0].separator and sheets[0].text(0, 0).upper().startswith("##TITLE"):  # under any ending
        with reading(source.name, "JCAMP-DX"):
            return [read_jcamp(source, request)]
    tables = [sheet for sheet in sheets if sheet.counts.sum() > np.count_nonzero(sheet.is_text) / 4]
    tables = tables if tables and "sheet" not in request.options else sheets
    others = [sheet.label for sheet in sheets if sheet not in tables]
    notes = [f"sheets of text, so not read: {listing(others)}"] if others else []
    order = order - 1 if order and len(tables) > 1 else order
    return [
        replace(block, label=block.label or (sheet.label if len(tables) > 1 else "")).noted(*notes)
        for sheet in tables
        for block in _read_sheet(sheet, order)
    ]


def _read_sheet(sheet: Sheet, order: int | None) -> list[Labelled]:
    for instrument in INSTRUMENTS:
        if (blocks := instrument.samples(sheet)) is not None:
            return blocks
    block = read_keyed(sheet, order) or read_matrix(sheet)
    shape = sheet.request.get("shape")
    return [block if shape is None else fold(block, sheet.request.listed("shape"), sheet.request)]


def read_arrays(source: DataFile, order: int | None, request: LoadRequest) -> tuple[Labelled, Variables]:
    """The tensor in a file of named arrays, and the variables that `axes` and `labels` may name."""
    if source.suffix in RUN_READERS:
        with reading(source.name, "a run"):
            return RUN_READERS[source.suffix](source, request), {}
    if source.path.is_dir():
        kind, start = "Zarr", b""
    else:
        with reading(source.name, "a file"), source.open() as file:
            kind, start = source.suffix, file.read(128)
    with reading(source.name, f"a {kind} file"):
        if kind in (".npy", ".npz", ".mat"):
            opener = {".npy": open_npy, ".npz": open_npz}.get(kind, open_matlab)
            with (open_matlab_hdf5 if start.startswith(b"MATLAB 7.3") else opener)(
                source, request
            ) as variables:
                return _picked(source, variables, order, request)
        container = containers.open_netcdf if start.startswith(b"CDF") else containers.open_hdf5
        with (containers.open_zarr if kind == "Zarr" else container)(source) as entries:
            run = None if "variable" in request.options else read_andi(source.name, entries, request)
            if run is not None:
                return run, {}
            return _picked(source, containers.as_variables(source.name, entries, request), order, request)


def _picked(
    source: DataFile, variables: Variables, order: int | None, request: LoadRequest
) -> tuple[Labelled, Variables]:
    block = pick_variable(source.name, variables, order, request)
    named = [given for option in ("axes", "labels") for given in request.options.get(option, {}).values()]
    kept = {name: replace(each, read=cache(each.read)) for name, each in variables.items()} if named else {}
    for name, variable in kept.items():
        if (name in named or f"/{name}" in named) and variable.order <= 1:
            variable.read()  # while the file is open
    return block, kept
