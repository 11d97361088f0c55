"""The full scans of an mzML or mzXML run, through pymzml and Pyteomics."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.data_file import DataFile
from cpdsl.data.readers.labelled import Labelled
from cpdsl.data.readers.runs.binning import binned_scans
from cpdsl.errors import mistake

_VOCABULARY = "4.1.79"  # pymzml ships this one, and would download the one that a file names
_NEGATIVE_SCAN = "MS:1000129"


Scan = tuple[bool, float, np.ndarray] | None  # is negative, seconds, masses with counts; None if not MS1


def read_mzml(file: DataFile, request: LoadRequest) -> Labelled:
    import pymzml

    def scan(spectrum: Any) -> Scan:
        if spectrum.ms_level != 1:
            return None
        is_negative = spectrum.element.find(f".//*[@accession='{_NEGATIVE_SCAN}']") is not None
        return is_negative, 60 * spectrum.scan_time_in_minutes(), np.column_stack([spectrum.mz, spectrum.i])

    logging.getLogger("pymzml").setLevel(logging.ERROR)  # it warns of a file with no index, which is sound
    with file.on_disk() as path, pymzml.run.Reader(str(path), obo_version=_VOCABULARY) as run:
        return _full_scans(file, "mzML", map(scan, run), request)


def read_mzxml(file: DataFile, request: LoadRequest) -> Labelled:
    from pyteomics import mzxml

    def scan(spectrum: dict[str, Any]) -> Scan:
        if spectrum["msLevel"] != 1:
            return None
        points = np.column_stack([spectrum["m/z array"], spectrum["intensity array"]])
        return spectrum.get("polarity") == "-", 60 * spectrum["retentionTime"], points  # given in minutes

    with file.open() as stream, mzxml.MzXML(stream, use_index=False) as run:
        return _full_scans(file, "mzXML", map(scan, run), request)


def _full_scans(file: DataFile, kind: str, found: Iterable[Scan], request: LoadRequest) -> Labelled:
    polarities: dict[str, tuple[list[float], list[np.ndarray]]] = {}
    others = 0
    for scan in found:
        if scan is None:
            others += 1
            continue
        seconds, scans = polarities.setdefault("negative" if scan[0] else "positive", ([], []))
        seconds.append(scan[1])
        scans.append(scan[2].astype(float))
    if not polarities:
        raise mistake(
            "no-spectra", f"{file.name} holds no full scans (MS1).", "Convert the run with its spectra."
        )
    wanted = request.one_of(file.name, polarities)
    notes = [f"{kind} run", *["only full scans (MS1) were read"] * bool(others)]
    return binned_scans(file.name, *polarities[wanted], request).noted(*notes)
