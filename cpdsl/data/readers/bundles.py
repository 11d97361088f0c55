"""Samples that are more than one file: an Agilent .D folder, and a file for each scan."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.data_file import DataFile
from cpdsl.data.readers.names import kind_of

# What an Agilent .D folder is read from, best first.
_SIGNALS = {
    r"dad\d\.csv": "",
    r".*\.uv": "",
    r"(data|msd1)\.ms": "mass",
    r".*\.ms": "mass",
    r".*\.cdf": "mass",
    r".*\.ch": "",
}


def one_signal_a_run(found: list[DataFile], request: LoadRequest, notes: list[str]) -> list[DataFile]:
    """An Agilent .D folder is one sample. Of its spectra, the modes tell whether light or mass is meant."""
    wanted = "mass" if "mass" in map(kind_of, request.modes or ()) else ""
    patterns = sorted(_SIGNALS, key=lambda pattern: _SIGNALS[pattern] != wanted) if wanted else list(_SIGNALS)
    runs: dict[PurePosixPath | None, list[DataFile]] = {}
    for file in sorted(found, key=lambda file: file.name):
        runs.setdefault(file.run, []).append(file)
    kept = runs.pop(None, [])
    for run, files in runs.items():
        own = {file.name.rpartition("/")[2]: file for file in files if PurePosixPath(file.name).parent == run}
        signals = list(
            dict.fromkeys(name for pattern in patterns for name in own if re.fullmatch(pattern, name.lower()))
        )
        kept += [own[signals[0]]] if signals else files
        if len(signals) > 1:
            note = f'{signals[0]} of each .D folder was read; for another signal, load "*.D/{signals[1]}"'
            notes += [note] * (note not in notes)
    return kept


def signals_beside(file: DataFile) -> tuple[str, ...]:
    """Its name and those of the other detectors' files in its .D folder, if there are any."""
    if not file.run or file.member:
        return ()
    kinds = {".ms", ".uv", ".ch"} - ({".uv", ".ch"} if file.suffix in (".uv", ".csv") else set())
    others = sorted(
        path.name for path in file.path.parent.iterdir() if path.suffix.lower() in kinds and path != file.path
    )
    return (file.path.name, *others) if others else ()


def one_file_a_sample(found: list[DataFile], request: LoadRequest) -> list[DataFile]:
    """The first scan of each sample stands for it, and holds all of them, unless each scan is a sample."""
    if request.modes and len(request.modes) < 3:
        return found
    samples: dict[object, list[DataFile]] = {}
    for at, file in enumerate(found):
        key = at if file.scan is None else (file.name.rpartition("/")[0], file.sample.casefold())
        samples.setdefault(key, []).append(file)
    return [_with_scans(sorted(own, key=lambda file: file.scan or 0)) for own in samples.values()]


def _with_scans(own: list[DataFile]) -> DataFile:
    first = own[0]
    if len(own) == 1 and first.scan == 1 and not first.member:  # named alone, it brings the others
        folder = first.name[: first.name.rfind("/") + 1]
        beside = (DataFile(folder + path.name, path) for path in first.path.parent.iterdir())
        own = [file for file in beside if file.scan is not None and file.suffix == first.suffix]
        own = sorted(
            (file for file in own if file.sample.casefold() == first.sample.casefold()),
            key=lambda file: file.scan or 0,
        )
    return replace(first, scans=tuple(own)) if len(own) > 1 else first
