"""The signals in an Agilent .D folder, through rainbow."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.data_file import DataFile
from cpdsl.data.readers.labelled import Labelled, axis_of
from cpdsl.data.readers.runs.binning import binned, require_trace

_FINE = 0.1  # rainbow rounds masses; this keeps the edges between whole ones ours to choose


def read_agilent(file: DataFile, request: LoadRequest) -> Labelled:
    from rainbow.agilent.chemstation import parse_file

    with file.on_disk() as path, TemporaryDirectory() as scratch:
        readable = _with_scan_count(path, Path(scratch)) if file.suffix == ".ms" else path
        signal = parse_file(str(readable), display_precision=1, bin_width=_FINE)
    if signal is None:
        raise ValueError("it is no ChemStation signal that rainbow knows")
    minutes, values = np.asarray(signal.xlabels, dtype=float), signal.data
    if file.suffix == ".ms":
        scan, column = np.nonzero(values)
        masses, counts = np.asarray(signal.ylabels, dtype=float)[column], values[scan, column].astype(float)
        return binned(file.name, (60 * minutes).round(6), scan, masses, counts, request).noted("Agilent run")
    time = axis_of(minutes.round(9), "min")
    if file.suffix == ".ch":
        require_trace(file.name, request)
        return Labelled(file.name, values.astype(float).ravel(), (time,), ("time",)).noted("Agilent trace")
    axes = (time, axis_of(signal.ylabels, "nm"))
    return Labelled(file.name, values.astype(float), axes, ("time", "wavelength")).noted("Agilent run")


def _with_scan_count(path: Path, scratch: Path) -> Path:
    """Some GC-MS files leave the header's second count of scans empty, and rainbow reads only that."""
    with path.open("rb") as stream:
        head = stream.read(0x144)
        if not head.startswith(b"GC / MS", 5) or head[0x142:] != bytes(2):
            return path
        (scratch / path.name).write_bytes(head[:0x142] + head[0x118:0x11A][::-1] + stream.read())
    return scratch / path.name
