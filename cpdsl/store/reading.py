"""A result folder, read back."""

import json
import os
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from cpdsl.errors import mistake
from cpdsl.provenance import located
from cpdsl.result import FORMAT, Assessment, Record, Result, SlicedMatrix, WindowedMatrix
from cpdsl.store.codec import decode, read_arrays
from cpdsl.store.swap import current

SUMMARY, ARRAYS, CONTENTS, DETAILS = "summary.json", "arrays.npz", "contents.json", "details.npz"
DAMAGE = (
    *(OSError, EOFError, zipfile.BadZipFile, NotImplementedError, MemoryError, RecursionError),
    *(ValueError, LookupError, TypeError, AttributeError, StopIteration),
)


def read_contents(folder: Path) -> dict[str, Any] | None:
    """None where the folder has no list of contents that cpdsl wrote."""
    try:
        contents = json.loads(current(folder, CONTENTS).read_text(encoding="utf-8"))
    except DAMAGE:
        return None
    if not isinstance(contents, dict) or contents.get("written_by") != "cpdsl":
        return None
    _check_format(folder, contents)
    return contents if isinstance(contents.get("files"), list) else None


def _check_format(folder: Path, document: dict[str, Any]) -> None:
    number = document.get("format")
    if isinstance(number, int) and number > FORMAT:
        message = f"The result in {folder} has format {number}, and this cpdsl knows formats up to {FORMAT}."
        raise mistake("newer-format", message, "Update cpdsl.")


def open_result(folder: str | os.PathLike[str]) -> Result:
    folder = Path(folder)
    contents = read_contents(folder)
    if contents is None and not os.path.isfile(current(folder, SUMMARY)):
        near = (folder.parent / f"{folder.stem}.result", folder.parent)
        meant = next((f": {other}" for other in near if os.path.isfile(other / SUMMARY)), ".")
        raise mistake(
            "no-result", f"{folder} is not a result folder.", f"Give the folder that cpdsl fit wrote{meant}"
        )
    part = SUMMARY
    try:
        summary = json.loads(current(folder, SUMMARY).read_text(encoding="utf-8-sig"))
        _check_format(folder, summary)
        part = CONTENTS
        if contents is None:
            raise ValueError
        part = ARRAYS
        named = read_arrays(current(folder, ARRAYS))
        part = DETAILS
        details = read_arrays(current(folder, DETAILS))
        part = "one of its files"
        parts = {name: decode(value, details) for name, value in contents["result"].items()}
        parts["matrices"] = {
            name: matrix if isinstance(matrix, WindowedMatrix) else replace(matrix, values=named[name])
            for name, matrix in parts["matrices"].items()
        }
        stored = contents["record"]
        where = Path(os.path.realpath(located(stored["model_folder"], folder.resolve())))
        record = Record(**stored | {"model_folder": where, "files": tuple(stored["files"])})
        result = Result(assessment=Assessment.from_json(summary), record=record, **parts)
        _check_whole(result)
    except DAMAGE:
        raise mistake(
            "damaged-result",
            f"The result in {folder} is damaged: {part} is missing, cut short or from another fit.",
            "Restore the folder from a copy, or fit the model again.",
        ) from None
    return result


def _check_whole(result: Result) -> None:
    """Raises, now and not at some later use, if the files do not belong together."""
    for matrix in result.matrices.values():
        if isinstance(matrix, SlicedMatrix):
            shape = (len(matrix), max(axis.size for axis in matrix.slice_axes), matrix.columns.size)
        else:
            shape = (matrix.rows.size, matrix.columns.size)[: matrix.values.ndim or 1]  # type: ignore[assignment]
        values = matrix[-1].values if isinstance(matrix, WindowedMatrix) else matrix.values
        if matrix.shape != shape or values.dtype.kind not in "biufc":
            raise ValueError
    for name, tensor in result.tensors.items():
        factors = (
            map(result.__getitem__, tensor.factor_names)
            if result.assessment.intervals
            else result.factors(name)
        )
        if {factor.shape[-1] for factor in factors} != {result.assessment.tensors[name].rank}:
            raise ValueError
        result.all_factors(name)
    result.verdict()
