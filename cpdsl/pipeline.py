"""From a model file to a judged result: read, check, solve, assess."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl import ir, tree
from cpdsl.assess import assess
from cpdsl.check import check, equations, read_params
from cpdsl.data import read_inputs
from cpdsl.dataset import Inputs
from cpdsl.errors import CpdslError, mistake
from cpdsl.result import NamedMatrix, Record, Result, SlicedMatrix
from cpdsl.runtime import Runtime
from cpdsl.solve import solve
from cpdsl.store import open_result
from cpdsl.store.reading import ARRAYS


@dataclass(frozen=True)
class Job:
    """A model file, with what overrides it. Paths in the file count from `folder`."""

    file: tree.ModelFile
    folder: Path
    params: Mapping[str, float | str] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Compiled:
    job: Job
    inputs: Inputs
    model: ir.Model


def compile_job(job: Job, runtime: Runtime) -> Compiled:
    params, mistakes = read_params(job.file, job.params)
    inputs = read_inputs(job.file, params, job.folder, job.data, runtime.memory)
    model = check(job.file, inputs, params, mistakes)
    if model.settings.init_folder:
        folder = job.folder / model.settings.init_folder
        model = replace(model, settings=replace(model.settings, init=_stored_start(model, folder)))
        inputs = replace(inputs, files=(*inputs.files, str((folder / ARRAYS).absolute())))
    return Compiled(job, inputs, model)


def fit(compiled: Compiled, runtime: Runtime) -> Result:
    job, model = compiled.job, compiled.model
    record = Record(
        job.file.name, job.file.text, job.folder, job.params, job.data, equations=equations(model)
    )
    return assess(model, solve(model, runtime), compiled.inputs, record, runtime)


def _stored_start(model: ir.Model, folder: Path) -> dict[str, np.ndarray]:
    """Rows are matched by name, so that a sample can be added or left out; extra components start at random."""
    span = model.settings.origin.span if model.settings.origin else None
    try:
        stored = open_result(folder)
    except CpdslError as error:
        raise CpdslError(*error.placed(span)) from None
    starts = {
        name: values
        for name, matrix in model.matrices.items()
        if matrix.image.unknowns
        and name in stored.matrices
        and (values := _fitted_to(matrix, stored[name])) is not None
    }
    if not starts:
        message = (
            f"The result in {model.settings.init_folder} has no matrix that this model could start from."
        )
        raise mistake("bad-init", message, "Factors must have the same names, and rows in common.", span)
    return starts


def _fitted_to(matrix: ir.Matrix, stored: NamedMatrix | SlicedMatrix) -> np.ndarray | None:
    rows, columns = matrix.image.shape
    if isinstance(stored, SlicedMatrix):
        old = np.vstack([part.values for part in stored])
        if len(old) != rows:
            return None
    elif matrix.is_vector:
        old = stored.values.reshape(1, -1)
    else:
        places = {name: row for row, name in enumerate(stored.rows.names())}
        found = [places.get(name, -1) for name in matrix.rows.names()]
        if len(found) != rows or max(found) < 0 or stored.values.ndim != 2:
            return None
        old = np.vstack([stored.values, np.full(stored.values.shape[1], np.nan)])[found]
    return np.pad(old[:, :columns], ((0, 0), (0, max(0, columns - old.shape[1]))), constant_values=np.nan)
