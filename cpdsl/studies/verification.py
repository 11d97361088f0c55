"""Fitting a stored result again from its record, to see that the same numbers come out."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl import pipeline
from cpdsl.assess import dataset_hash, file_hash
from cpdsl.assess.record import array_hashes
from cpdsl.errors import CpdslError, Diagnostic, mistake
from cpdsl.result import Result, printable
from cpdsl.runtime import Runtime
from cpdsl.store import open_result
from cpdsl.studies.analyses import run_analyses

FIT_TOLERANCE = 1e-6
# Near a minimum the cost changes with the square of a step, so factors are settled to the root of that.
MATRIX_TOLERANCE = 1e-3
_RESTORE = "Restore the file as it was, or fit the model again."


@dataclass(frozen=True)
class Difference:
    """Between a stored value and its refit, relative to the stored one's size."""

    what: str
    size: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.size <= self.tolerance

    def __str__(self) -> str:
        mark = "ok" if self.passed else "problem"
        return f"{mark:<8}{self.what} differs by {self.size:.1g} (tolerance {self.tolerance:g})."


@dataclass(frozen=True)
class Verification:
    inputs: int  # files and arrays that were found unchanged
    differences: tuple[Difference, ...]
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(difference.passed for difference in self.differences)

    def __str__(self) -> str:
        lines = [
            f"The result {'is' if self.passed else 'is NOT'} reproduced.",
            f"  ok      Every input is unchanged ({self.inputs} checked).",
            *(f"  {difference}" for difference in self.differences),
            *(f"  note    {note}" for note in self.notes),
        ]
        return "\n".join(map(printable, lines))


def verify(
    folder: Result | str | os.PathLike[str], runtime: Runtime, data: Mapping[str, Any] | None = None
) -> Verification:
    """`data` gives again what was supplied from Python, or says where a file has gone."""
    stored, data = folder if isinstance(folder, Result) else open_result(folder), data or {}
    file, record = pipeline.model_file_of(stored), stored.record
    hashes, arrays = stored.summary["record"]["inputs"], array_hashes(record)
    if lacking := [name for name in arrays if name not in data]:
        message = f"{', '.join(lacking)} came from Python, and a result does not keep its data."
        raise mistake(
            "no-data", message, f'Supply it again: cpdsl.verify(folder, data={{"{lacking[0]}": ...}})'
        )
    has_moved = any(name not in arrays for name in data)
    unchanged = _unchanged_files(record.model_folder, hashes, may_be_absent=has_moved)
    paths = {name: _located(record.model_folder, path) for name, path in record.data.items()}
    job = pipeline.Job(
        file, record.model_folder, record.params, {**paths, **data}, pipeline.kept_start(stored)
    )
    compiled = pipeline.compile_job(job, runtime)
    if mistakes := list(_other_inputs(compiled, hashes, unchanged, arrays)):
        raise CpdslError(*mistakes)

    again = run_analyses(compiled, pipeline.fit(compiled, runtime), runtime)
    if again.summary.get("interrupted"):
        raise KeyboardInterrupt
    then, now = (each.summary["record"]["versions"] for each in (stored, again))
    notes = [
        f"{name} was {old}, and is now {now[name]}."
        for name, old in then.items()
        if now.get(name, old) != old
    ]
    return Verification(len(hashes) + len(arrays), tuple(_differences(stored, again)), tuple(notes))


def _located(folder: Path, path: str) -> str:
    """A path, or else a pattern, in which the folder's own name must stay literal."""
    return str(folder / path) if (folder / path).exists() else os.path.join(glob.escape(str(folder)), path)


def _unchanged_files(folder: Path, hashes: Mapping[str, str], may_be_absent: bool) -> dict[Path, str]:
    unchanged, mistakes = {}, []
    for name, digest in hashes.items():
        path = (folder / name).resolve()
        if path.exists() and file_hash(path) == digest:
            unchanged[path] = digest
        elif path.exists() and not may_be_absent:
            mistakes.append(
                Diagnostic("input-changed", f"{printable(name)} has changed since the fit.", _RESTORE)
            )
        elif not may_be_absent:
            remedy = (
                f"Paths count from {folder}. Keep the result folder where it was, beside the model and data."
            )
            mistakes.append(Diagnostic("input-absent", f"{printable(name)} is no longer there.", remedy))
    if mistakes:
        raise CpdslError(*mistakes)
    return unchanged


def _other_inputs(
    compiled: pipeline.Compiled,
    hashes: Mapping[str, str],
    unchanged: Mapping[Path, str],
    arrays: Mapping[str, str | None],
) -> Iterator[Diagnostic]:
    """A pattern may now find more files, and what is supplied may not be what was fitted."""
    read = {
        name: unchanged.get(Path(name).resolve()) or file_hash(Path(name)) for name in compiled.inputs.files
    }
    waiting = Counter(hashes.values())
    for name in sorted(read, key=lambda name: Path(name).resolve() not in unchanged):
        waiting[read[name]] -= 1
        if waiting[read[name]] < 0:
            message = f"{printable(name)} is not one of the files that were fitted."
            yield Diagnostic("input-changed", message, "Move it away, or fit the model again.")
    for name, digest in hashes.items():
        if waiting[digest] > 0:
            yield Diagnostic("input-absent", f"{printable(name)} is not among the files given.", _RESTORE)
    for name, fitted in arrays.items():
        if fitted is None:
            message = f"The array {name} was changed between the fit and saving it, so it cannot be checked."
            yield Diagnostic("input-changed", message, "Fit the model again.")
        elif fitted != dataset_hash(compiled.inputs.datasets[name]):
            message = f"The data given for {name} are not those that were fitted."
            yield Diagnostic("input-changed", message, "Supply the same values, or fit the model again.")


def _differences(stored: Result, again: Result) -> Iterator[Difference]:
    for name, fit in stored.summary["tensors"].items():
        gap = abs(fit["sse"] - again.summary["tensors"][name]["sse"])
        size = gap / (fit["sse"] + FIT_TOLERANCE * fit["sum_squares"])  # an exact fit leaves only rounding
        yield Difference(f"The sse of {name}", size, FIT_TOLERANCE)
    for name, matrix in stored.matrices.items():
        yield Difference(name, _gap(matrix.values, again[name].values), MATRIX_TOLERANCE)
    for name, summary in stored.summary["analyses"].items():
        numbers = (np.array(list(_numbers(each))) for each in (summary, again.summary["analyses"].get(name)))
        yield Difference(name, _gap(*numbers), MATRIX_TOLERANCE)


def _numbers(entry: Any) -> Iterator[float]:
    if isinstance(entry, dict | list):
        for item in entry.values() if isinstance(entry, dict) else entry:
            yield from _numbers(item)
    elif isinstance(entry, int | float):
        yield float(entry)


def _gap(stored: np.ndarray, again: np.ndarray) -> float:
    if stored.shape != again.shape or (np.isnan(stored) != np.isnan(again)).any():
        return np.inf
    stored, again = np.nan_to_num(stored), np.nan_to_num(again)
    return float(np.abs(stored - again).max(initial=0) / (np.abs(stored).max(initial=0) or 1))
