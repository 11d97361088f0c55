"""What is needed to make a fit again: its inputs' hashes, its seed and the versions used."""

import hashlib
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cpdsl import ir
from cpdsl.dataset import Dataset, Inputs, slabs, survey
from cpdsl.errors import mistake
from cpdsl.result import Record

_LIBRARIES = ("cpdsl", "numpy", "scipy", "pandas", "xarray", "h5py", "zarr", "dask")

# Hashing an array takes longer than fitting it, so that waits until the result is saved.
_unhashed: WeakKeyDictionary[Record, dict[str, Dataset]] = WeakKeyDictionary()


def relative(path: str | os.PathLike[str], start: Path) -> str:
    """With forward slashes. A path on another Windows drive can only be absolute."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return Path(path).absolute().as_posix()


def file_hash(path: Path) -> str:
    """SHA-256 of a file; of a folder, such as a Zarr store, that of its files' names and hashes."""
    if path.is_dir():
        files = sorted(
            (file.relative_to(path).as_posix(), file) for file in path.rglob("*") if file.is_file()
        )
        return hashlib.sha256(
            "".join(f"{file_hash(file)}  {name}\n" for name, file in files).encode()
        ).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise mistake("unreadable-file", f"Cannot read {path}: {error.strerror}.") from None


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


def complete_record(record: Record, model: ir.Model, inputs: Inputs) -> tuple[Record, dict[str, Any]]:
    """The record that a result keeps, and its entry in the summary."""
    folder = Path(record.model_folder).resolve()

    def from_folder(path: str | os.PathLike[str]) -> str:
        parent, name = os.path.split(path)
        return relative(Path(parent).resolve() / name, folder)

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
    kept = replace(record, model_name=name, model_folder=folder, data=paths, files=tuple(hashes))
    _unhashed[kept] = arrays
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return kept, {
        "model": name,
        "seed": model.settings.seed,
        "params": model.params,
        "overrides": {"params": record.params, "data": paths},
        "inputs": hashes,
        "arrays": {
            name: {"shape": dataset.shape, "sum_squares": dataset.survey.sum_squares}
            for name, dataset in arrays.items()
        },
        "versions": {"python": sys.version.split()[0]} | {k: v for k, v in versions.items() if v},
    }


def model_file_name(name: str) -> str:
    """Without its folder. A model that was given as text has a name such as <model>."""
    return Record.model_name if name.startswith("<") else Path(name).name
