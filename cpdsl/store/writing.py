"""The files of a result folder."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl.provenance import array_hashes, portable
from cpdsl.result import FORMAT, Result, WindowedMatrix, plain
from cpdsl.result.names import distinct_name
from cpdsl.store.codec import encode, write_arrays
from cpdsl.store.ownership import digest
from cpdsl.store.reading import ARRAYS, CONTENTS, DETAILS, SUMMARY
from cpdsl.store.tables import write_table

REPORT = "report.html"
GROUPS = ("factors", "diagnostics", "tables")


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def _write_json(path: Path, document: Any, indent: int | None) -> None:
    path.write_bytes(
        as_bytes(json.dumps(document, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")
    )


def _dense(result: Result) -> dict[str, Any]:
    """The profiles of whole runs are stored as their windows, among the details."""
    return {name: each for name, each in result.matrices.items() if not isinstance(each, WindowedMatrix)}


def write_result(result: Result, staged: Path) -> list[str]:
    """The files that people read. Gives their names."""
    from cpdsl.report import render

    factors = {name: matrix.to_table() for name, matrix in result.matrices.items()}
    diagnostics = {
        f"{name}-{mode}": result.diagnostics(name, mode)
        for name, tensor in result.tensors.items()
        for mode in tensor.modes
    }
    files = [SUMMARY, ARRAYS, REPORT]
    for group, tables in zip(GROUPS, (factors, diagnostics, result.tables), strict=True):
        taken: set[str] = set()
        for name, table in tables.items():
            (staged / group).mkdir(exist_ok=True)
            files.append(f"{group}/{distinct_name(name, taken)}.csv")
            write_table(staged / files[-1], table)
    _write_json(staged / SUMMARY, result.assessment.to_json(), 2)
    write_arrays(staged / ARRAYS, {name: matrix.values for name, matrix in _dense(result).items()})
    (staged / REPORT).write_bytes(as_bytes(render(result)))
    return files


def write_contents(
    result: Result, staged: Path, folder: Path, files: list[str], copy: str | None
) -> list[str]:
    """What `open_result` needs besides, with the list of all files. Gives that list."""
    record, details = result.record, dict[str, np.ndarray]()
    parts = {
        name: getattr(result, name) for name in ("tensors", "history", "plan", "memories", "tables", "extras")
    }
    parts["matrices"] = {**result.matrices} | {n: replace(m, values=None) for n, m in _dense(result).items()}
    encoded = {name: encode(part, details, name) for name, part in parts.items()}
    write_arrays(staged / DETAILS, details)
    files = [*files, DETAILS, *filter(None, [copy])]
    where = portable(record.model_folder.resolve(), folder.resolve())
    contents = {
        "written_by": "cpdsl",
        "format": FORMAT,
        "files": [*files, CONTENTS],
        "digests": {name: digest(staged / name) for name in files},
        "model_copy": copy,
        "record": plain(asdict(record) | {"model_folder": where, "array_hashes": array_hashes(record)}),
        "result": encoded,
    }
    _write_json(staged / CONTENTS, contents, 1)
    return [*files, CONTENTS]
