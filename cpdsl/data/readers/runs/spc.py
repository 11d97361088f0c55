"""Galactic (GRAMS) SPC, through spcfile: one spectrum, or a series on one axis."""

import numpy as np

from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.data_file import DataFile
from cpdsl.data.readers.grids import is_in_order
from cpdsl.data.readers.labelled import Labelled, axis_of
from cpdsl.dataset import Axis
from cpdsl.errors import mistake

_VERSIONS = (b"\x4b", b"\x4c")  # the second byte. Shimadzu, Bruker and EDAX use the same ending.
# By the format's codes for units.
_AXES = {
    1: ("wavenumber", "cm-1"),
    2: ("wavelength", "µm"),
    3: ("wavelength", "nm"),
    4: ("time", "s"),
    5: ("time", "min"),
    9: ("mass", "m/z"),
    10: ("shift", "ppm"),
    13: ("shift", "cm-1"),
    23: ("time", "ms"),
}


def read_spc(file: DataFile, request: LoadRequest) -> Labelled:
    from spcfile import SPCFile

    with file.open() as stream:
        if stream.read(2)[1:] not in _VERSIONS:
            message = f"{file.name} is no GRAMS SPC file, or one from before 1996."
            raise mistake("unreadable-file", message, "Export it from the instrument's program as text.")
    with file.on_disk() as path:
        spc = SPCFile(path)
    if not spc.has_shared_x or spc.w_planes > 1:
        message = f"The spectra in {file.name} have axes of their own, or lie on a map."
        raise mistake("unreadable-file", message, "Export them as text, or as ANDI for GC-MS.")
    (across, unit), (down, step_unit) = (_AXES.get(spc.header[f"{x}_unit_code"], ("", "")) for x in "xz")
    values = np.asarray(spc.y, dtype=float).reshape(len(spc.x), -1).T
    z = np.asarray(spc.z, dtype=np.float32)
    if len(z) > 1 and not spc.flags & 0x18:  # in even steps, which only the first spectrum need state
        step = spc.header["z_increment"] or spc.subheaders[0]["z_next"] - z[0]
        z = (z[0] + step * np.arange(len(z))).astype(np.float32)
    series = axis_of(z, step_unit) if is_in_order(z) else Axis(len(z))
    axes = (series, axis_of(np.round(spc.x, 6), unit))
    return Labelled(file.name, values, axes, (down, across), notes=("SPC file",)).without_single(1)
