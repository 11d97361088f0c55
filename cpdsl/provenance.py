"""What is needed to make a fit again: its inputs' hashes, its seed and the versions used."""

import glob
import hashlib
import os
import re
import sys
import time
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from cpdsl import ir
from cpdsl.dataset import Dataset, Inputs, slabs, survey
from cpdsl.errors import mistake
from cpdsl.result import Record
from cpdsl.result.assessment import Provenance
from cpdsl.windows import IS_WINDOWS, reason

Value = TypeVar("Value")

_LIBRARIES = ("cpdsl", "numpy", "scipy", "pandas", "xarray", "h5py", "zarr", "dask")
_SETTLED_NANOSECONDS = 3 * 10**9
_USER = "<user>"

# Hashing an array takes longer than fitting it, so that waits until the result is saved.
_unhashed: WeakKeyDictionary[Record, dict[str, Dataset]] = WeakKeyDictionary()


def relative(path: str | os.PathLike[str], start: Path) -> str:
    """With forward slashes. A path on another Windows drive can only be absolute."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return Path(path).absolute().as_posix()


def portable(path: str | os.PathLike[str], start: Path) -> str:
    """As `relative`, but without the home folder or the user's name, which must not leave the machine."""
    way, home = relative(path, start), Path(os.path.realpath(os.path.expanduser("~")))
    if home.name and Path(path).is_relative_to(home) and not start.is_relative_to(home):
        way = Path("~", Path(path).relative_to(home)).as_posix()
    elif way.partition("/")[0] == "~":
        way = f"./{way}"
    # Folders such as /scratch/NAME. A way that only leads down from `start` is the project's own.
    is_outside = way.startswith(("../", "~/")) or os.path.isabs(way)
    return "/".join(_USER if is_outside and part and part == _user() else part for part in way.split("/"))


def located(way: str, start: Path) -> Path:
    """Where a `portable` path leads on this machine."""
    way = way.replace(_USER, _user())
    return Path(os.path.expanduser(way)) if way.partition("/")[0] == "~" else start / way


def _user() -> str:
    return os.path.basename(os.path.expanduser("~").rstrip("/\\"))


def input_paths(record: Record) -> list[Path]:
    return [located(way, record.model_folder) for way in record.files]


def without_local_paths(described: Value, files: Iterable[str], start: Path) -> Value:
    """Notes and warnings name a file as it was given, which may be by its whole path."""
    folders = {
        place for file in {*map(os.path.dirname, files)} for place in (Path(file), *Path(file).parents)
    }
    ways = {
        spelling: portable(os.path.realpath(place), start)
        for place in folders
        if place.name
        for spelling in (str(place), place.as_posix(), glob.escape(place.as_posix()))
    }
    if not ways:
        return described
    choices = "|".join(map(re.escape, sorted(ways, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./~>-])({choices})(?![\w-])([/\\]?)")

    def way_to(found: re.Match[str]) -> str:
        return "" if ways[found[1]] == "." and found[2] else ways[found[1]] + "/" * len(found[2])

    def cleaned(value: Any) -> Any:
        if isinstance(value, str):
            return pattern.sub(way_to, value) if "/" in value or "\\" in value else value
        if isinstance(value, dict):
            return {key: cleaned(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(cleaned, value))
        if is_dataclass(value) and not isinstance(value, type | Record):
            return replace(
                value, **{f.name: cleaned(getattr(value, f.name)) for f in fields(value) if f.init}
            )
        return value

    return cleaned(described)


def file_hash(path: Path) -> str:
    """SHA-256 of a file; of a folder, such as a Zarr store, that of its files' names and hashes."""
    if path.is_dir():
        files = sorted(
            (file.relative_to(path).as_posix(), file) for file in path.rglob("*") if file.is_file()
        )
        return hashlib.sha256(
            "".join(f"{file_hash(file)}  {name}\n" for name, file in files).encode()
        ).hexdigest()
    stamp = file_stamp(path)
    # The time of a change cannot be set back, except on Windows, but clocks tick coarsely.
    is_settled = stamp and not IS_WINDOWS and time.time_ns() - stamp[-1] > _SETTLED_NANOSECONDS
    return (_remembered_hash if is_settled else _content_hash)(path, stamp)


def file_stamp(path: str | Path) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _content_hash(path: Path, stamp: tuple[int, ...]) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise mistake("unreadable-file", f"Cannot read {path}: {reason(error)}.") from None


_remembered_hash = lru_cache(2**15)(_content_hash)


def dataset_hash(dataset: Dataset) -> str:
    """SHA-256 of the prepared values, as little-endian doubles in C order."""
    digest = hashlib.sha256()
    for _, block in slabs(dataset.values):
        digest.update(np.ascontiguousarray(block, block.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def array_hashes(record: Record) -> dict[str, str | None]:
    """Of the data that came from Python. None for an array that was changed after the fit."""
    hashes = dict(record.array_hashes)
    for name, dataset in _unhashed.get(record, {}).items():
        then, now = dataset.survey, survey(dataset.values)
        same = then.observed == now.observed and np.isclose(then.sum_squares, now.sum_squares, 1e-13, 0)
        hashes[name] = dataset_hash(dataset) if same else None
    return hashes


def complete_record(record: Record, model: ir.Model, inputs: Inputs) -> tuple[Record, Provenance]:
    """The record that a result keeps, and its entry in the summary."""
    folder = Path(record.model_folder).resolve()

    def from_folder(path: str | os.PathLike[str]) -> str:
        parent, name = os.path.split(path)
        return portable(Path(os.path.realpath(os.path.expanduser(parent)), name), folder)

    paths = {
        name: from_folder(data) for name, data in record.data.items() if isinstance(data, str | os.PathLike)
    }
    arrays = {
        name: inputs.datasets[name] for name in record.data if name not in paths and name in inputs.datasets
    }
    hashes = dict(
        sorted((from_folder(file), file_hash(Path(file))) for file in {*inputs.files, *record.files})
    )
    name = model_file_name(record.model_name)
    said = without_local_paths(record.equations, inputs.files, folder)
    kept = replace(
        record, model_name=name, model_folder=folder, data=paths, files=tuple(hashes), equations=said
    )
    _unhashed[kept] = arrays
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return kept, Provenance(
        model=name,
        seed=model.settings.seed,
        params=model.params,
        overrides={"params": record.params, "data": paths},
        inputs=hashes,
        arrays={
            name: {"shape": dataset.shape, "sum_squares": dataset.survey.sum_squares}
            for name, dataset in arrays.items()
        },
        versions={"python": sys.version.split()[0]} | {k: v for k, v in versions.items() if v},
    )


def model_file_name(name: str) -> str:
    """Without its folder. A model that was given as text has a name such as <model>."""
    return Record.model_name if name.startswith("<") else Path(name).name
