"""The result folder, written."""

import json
import os
import tempfile
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl.assess.record import array_hashes, relative
from cpdsl.errors import CpdslError, mistake
from cpdsl.result import FORMAT, Record, Result, plain, printable
from cpdsl.result.names import distinct_name
from cpdsl.store.codec import encode, write_arrays
from cpdsl.store.folders import require_own
from cpdsl.store.reading import ARRAYS, CONTENTS, DETAILS, SUMMARY, read_contents
from cpdsl.store.swap import HIDDEN, current, is_inside, is_unfinished, staging, swap
from cpdsl.store.tables import write_table

REPORT = "report.html"
_LEFT_BY_FILE_MANAGERS = (".DS_Store", "Thumbs.db", "desktop.ini")
_ELSEWHERE = "Choose another folder with --out."


def check_destination(folder: str | os.PathLike[str]) -> None:
    """Raises unless a result can be saved there. Call it before the fit, which may take long."""
    folder = Path(folder)
    try:
        nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        if not nearest.is_dir():
            raise mistake("bad-destination", f"{nearest} is a file, not a folder.", _ELSEWHERE)
        if nearest is folder and read_contents(folder) is None and not is_unfinished(folder):
            names = sorted(path.name for path in folder.iterdir())
            others = [n for n in names if not n.startswith(HIDDEN) and n not in _LEFT_BY_FILE_MANAGERS]
            if others:
                message = (
                    f"{folder} holds other files, such as {printable(others[0])}, and no earlier result."
                )
                raise mistake("bad-destination", message, "Choose a new or empty folder with --out.")
        os.rmdir(tempfile.mkdtemp(prefix=HIDDEN, dir=nearest))
    except OSError as error:
        raise _cannot_write(folder, error) from None


def _cannot_write(folder: Path, error: OSError) -> CpdslError:
    message = (
        f"Cannot write the result to {folder}: {error.strerror or error}. Any earlier result is unchanged."
    )
    return mistake(
        "cannot-write", message, "Free some space, close its open files, or choose another folder."
    )


def save(result: Result, folder: str | os.PathLike[str]) -> Path:
    """Write the folder, replacing only the files of an earlier result, all at once or not at all."""
    folder = Path(folder)
    check_destination(folder)
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with staging(folder) as staged:
            old = _own_files(folder, result)
            new = _write(result, staged, folder, old)
            require_own(folder, new, old, "result")
            swap(folder, staged, old, new)
    except OSError as error:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise _cannot_write(folder, error) from None
    return folder


def _own_files(folder: Path, result: Result) -> list[str]:
    """What the earlier result wrote. Its copy of the model is the user's once they edit or run it."""
    contents = read_contents(folder) or {"files": []}
    own = [
        n
        for n in dict.fromkeys(map(str, contents["files"]))
        if is_inside(folder, n) and (folder / n).is_file()
    ]
    copy = contents.get("model_copy")
    if copy in own:
        was_run = (result.record.model_folder, result.record.model_name) == (folder.resolve(), copy)
        text = contents.get("record", {}).get("model_text", "")
        if was_run or current(folder, copy).read_bytes() != _bytes(text):
            own.remove(copy)
    return own


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def _write_json(path: Path, document: Any, indent: int | None) -> None:
    path.write_bytes(_bytes(json.dumps(document, indent=indent, ensure_ascii=False, allow_nan=False) + "\n"))


def _write(result: Result, staged: Path, folder: Path, old: list[str]) -> list[str]:
    from cpdsl.report import render

    groups = {
        "factors": {name: matrix.to_table() for name, matrix in result.matrices.items()},
        "diagnostics": {
            f"{name}-{mode}": result.diagnostics(name, mode)
            for name, tensor in result.tensors.items()
            for mode in tensor.modes
        },
        "tables": result.tables,
    }
    files = [SUMMARY, ARRAYS, DETAILS, REPORT]
    for group, tables in groups.items():
        taken: set[str] = set()
        for name, table in tables.items():
            (staged / group).mkdir(exist_ok=True)
            files.append(f"{group}/{distinct_name(name, taken)}.csv")
            write_table(staged / files[-1], table)
    _write_json(staged / SUMMARY, plain(result.summary), 2)
    write_arrays(staged / ARRAYS, {name: matrix.values for name, matrix in result.matrices.items()})
    (staged / REPORT).write_bytes(_bytes(render(result)))

    record = result.record
    copy = _model_copy(result, folder, old, {*files, *groups, CONTENTS})
    if copy:
        (staged / copy).write_bytes(_bytes(record.model_text))
        files.append(copy)
    details: dict[str, np.ndarray] = {}
    parts = {
        name: getattr(result, name) for name in ("tensors", "history", "plan", "memories", "tables", "extras")
    }
    parts["matrices"] = {name: replace(m, values=None) for name, m in result.matrices.items()}  # type: ignore[arg-type]
    where = relative(record.model_folder.resolve(), folder.resolve())
    contents = {
        "written_by": "cpdsl",
        "format": FORMAT,
        "files": [*files, CONTENTS],
        "model_copy": copy,
        "record": plain(asdict(record) | {"model_folder": where, "array_hashes": array_hashes(record)}),
        "result": {name: encode(part, details, name) for name, part in parts.items()},
    }
    write_arrays(staged / DETAILS, details)
    _write_json(staged / CONTENTS, contents, 1)
    return [*files, CONTENTS]


def _model_copy(result: Result, folder: Path, old: list[str], taken: set[str]) -> str | None:
    """What to call the copy of the model; None where the user's own file already stands there."""
    name = Path(result.record.model_name).name or Record.model_name
    while name in taken or (name not in old and os.path.lexists(folder / name)):
        if (folder / name).is_file() and (folder / name).read_bytes() == _bytes(result.record.model_text):
            return None
        name = f"as-run-{name}"
    return name
