"""A result's values as JSON and plain arrays. Reading builds only the types listed here."""

import zipfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl.dataset import Axis, Memory
from cpdsl.result import FittedTensor, NamedMatrix, Roles, SampleView, SlicedMatrix, Table, plain

# Their fields' names are part of the format: renaming one calls for a new format number.
_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Axis, FittedTensor, Memory, NamedMatrix, Roles, SampleView, SlicedMatrix, Table)
}


def encode(value: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    """Arrays are put into `arrays`, under the path that leads to them."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biufcU":
            return encode(value.tolist(), arrays, path)
        arrays[path] = value
        return {"array": path}
    if type(value).__name__ in _TYPES:
        parts = {f.name: encode(getattr(value, f.name), arrays, f"{path}.{f.name}") for f in fields(value)}
        return {type(value).__name__: parts}
    if isinstance(value, Mapping):
        pairs = enumerate(value.items())
        return {"mapping": [[plain(key), encode(item, arrays, f"{path}.{at}")] for at, (key, item) in pairs]}
    if isinstance(value, tuple | list):
        items = [
            item if type(item) is str else encode(item, arrays, f"{path}.{at}")
            for at, item in enumerate(value)
        ]
        return items if isinstance(value, tuple) else {"list": items}
    return plain(value)


def decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return tuple(decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "list":
        return [decode(item, arrays) for item in content]
    if kind == "mapping":
        return {key: decode(item, arrays) for key, item in content}
    return _TYPES[kind](**{name: decode(item, arrays) for name, item in content.items()})


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As numpy.savez, which cannot store a matrix that is named like one of its own arguments."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(values), allow_pickle=False)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        # We never compress, so nothing of ours unpacks to more than it takes on disk.
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > max(2**28, 2 * path.stat().st_size):
            raise ValueError(f"{path.name} unpacks to far more than its size")
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
        }
