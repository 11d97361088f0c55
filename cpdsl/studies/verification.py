"""Fitting a stored result again from its record, to see that the same numbers come out."""

import glob
import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl import pipeline
from cpdsl.errors import CpdslError, Diagnostic, mistake
from cpdsl.provenance import array_hashes, dataset_hash, file_hash, located
from cpdsl.result import Result, WindowedMatrix, printable
from cpdsl.runtime import Runtime
from cpdsl.store import open_result
from cpdsl.store.fingerprints import is_as_fitted
from cpdsl.studies.analyses import run_analyses
from cpdsl.studies.intervals.fitting import fit_intervals
from cpdsl.studies.selection.automatic import choose_ranks
from cpdsl.wording import listed

FIT_TOLERANCE = 1e-6
# Near a minimum the cost changes with the square of a step, so factors are settled to the root of that.
MATRIX_TOLERANCE = 1e-3
_LARGEST_TEXT = 2**28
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
    hashes, arrays = stored.provenance.inputs, array_hashes(record)
    if lacking := [name for name in arrays if name not in data]:
        message = f"{', '.join(lacking)} came from Python, and a result does not keep its data."
        raise mistake(
            "no-data", message, f'Supply it again: cpdsl.verify(folder, data={{"{lacking[0]}": ...}})'
        )
    files = {Path(os.path.realpath(located(name, record.model_folder))): name for name in hashes}
    unchanged = {path: hashes[name] for path, name in files.items() if _has_hash(path, hashes[name])}
    has_moved = any(name not in arrays for name in data)
    changed = [] if has_moved else [(path, name) for path, name in files.items() if path not in unchanged]
    mistakes = [_not_as_fitted(path, name, record.model_folder) for path, name in changed]
    paths = {name: _pattern(record.model_folder, path) for name, path in record.data.items()}
    job = pipeline.Job(
        file, record.model_folder, record.params, {**paths, **data}, pipeline.kept_start(stored)
    )
    try:
        compiled = pipeline.compile_job(job, runtime)
    except CpdslError as error:
        raise CpdslError(*mistakes or error.diagnostics) from None
    mistakes = mistakes or list(_other_files(compiled, hashes, unchanged))
    notes = []
    if mistakes and is_as_fitted(compiled.inputs, stored.memories, stored.tensors):
        which = listed([name for _, name in changed]) or "the files that were read"
        notes, mistakes = [f"There are changes in {which}, but not in what the fit used."], []
    if mistakes := [*mistakes, *_other_arrays(compiled, arrays)]:
        raise CpdslError(*mistakes)

    if compiled.model.intervals:
        again = fit_intervals(compiled, runtime)
    else:
        again = pipeline.fit(compiled := choose_ranks(compiled, runtime), runtime)
    again = run_analyses(compiled, again, runtime)
    if again.assessment.interrupted:
        raise KeyboardInterrupt
    then, now = (each.provenance.versions for each in (stored, again))
    notes += [
        f"{name} was {old}, and is now {now[name]}."
        for name, old in then.items()
        if now.get(name, old) != old
    ]
    return Verification(len(hashes) + len(arrays), tuple(_differences(stored, again)), tuple(notes))


def _pattern(folder: Path, way: str) -> str:
    """A path, or else a pattern, in which the folder's own name must stay literal."""
    path = located(way, folder)
    return str(path if os.path.exists(path) else located(way, Path(glob.escape(str(folder)))))


def _has_hash(path: Path, digest: str) -> bool:
    """As it is, or with the line ends that it had before git changed them."""
    if not os.path.exists(path) or file_hash(path) == digest:
        return os.path.exists(path)
    if path.is_dir() or path.stat().st_size > _LARGEST_TEXT:
        return False
    unix = path.read_bytes().replace(b"\r\n", b"\n")
    return any(hashlib.sha256(text).hexdigest() == digest for text in (unix, unix.replace(b"\n", b"\r\n")))


def _not_as_fitted(path: Path, name: str, folder: Path) -> Diagnostic:
    if os.path.exists(path):
        return Diagnostic("input-changed", f"{printable(name)} has changed since the fit.", _RESTORE)
    remedy = f"Paths count from {folder}. Keep the result folder where it was, or say where with --data."
    return Diagnostic("input-absent", f"{printable(name)} is no longer there.", remedy)


def _other_files(
    compiled: pipeline.Compiled, hashes: Mapping[str, str], unchanged: Mapping[Path, str]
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


def _other_arrays(compiled: pipeline.Compiled, arrays: Mapping[str, str | None]) -> Iterator[Diagnostic]:
    for name, fitted in arrays.items():
        if fitted is None:
            message = f"The array {name} was changed between the fit and saving it, so it cannot be checked."
            yield Diagnostic("input-changed", message, "Fit the model again.")
        elif fitted != dataset_hash(compiled.inputs.datasets[name]):
            message = f"The data given for {name} are not those that were fitted."
            yield Diagnostic("input-changed", message, "Supply the same values, or fit the model again.")


def _differences(stored: Result, again: Result) -> Iterator[Difference]:
    for name, fit in stored.assessment.tensors.items():
        gap = abs(fit.sse - again.assessment.tensors[name].sse)
        size = gap / (fit.sse + FIT_TOLERANCE * fit.sum_squares)  # an exact fit leaves only rounding
        yield Difference(f"The sse of {name}", size, FIT_TOLERANCE)
    for name, matrix in stored.matrices.items():
        both = (
            each.windows if isinstance(each, WindowedMatrix) else each.values
            for each in (matrix, again[name])
        )
        yield Difference(name, _gap(*both), MATRIX_TOLERANCE)
    for name in (name for name, tensor in stored.tensors.items() if tensor.baseline):
        gap = _gap(*(np.concatenate(each.summands(name)[-1][0], axis=None) for each in (stored, again)))
        yield Difference(f"The baseline of {name}", gap, MATRIX_TOLERANCE)
    for name, summary in stored.assessment.analyses.items():
        numbers = (np.array(list(_numbers(each))) for each in (summary, again.assessment.analyses.get(name)))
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
