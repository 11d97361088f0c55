"""From a model file to a judged result: read, check, solve, assess."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl import ir, tree
from cpdsl.assess import assess
from cpdsl.check import check, equations, read_params
from cpdsl.check.walk import names_in
from cpdsl.data import read_inputs
from cpdsl.dataset import Dataset, Inputs, Memory
from cpdsl.errors import CpdslError, mistake
from cpdsl.result import NamedMatrix, Record, Result, SlicedMatrix
from cpdsl.runtime import Runtime
from cpdsl.solve import solve
from cpdsl.store import open_result
from cpdsl.syntax import parse_text, parse_yaml

_START = "fit(init)"  # among the memories, where no tensor can have this name


@dataclass(frozen=True)
class Job:
    """A model file, with what overrides it. Paths in the file count from `folder`."""

    file: tree.ModelFile
    folder: Path
    params: Mapping[str, float | str] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    start: Mapping[str, np.ndarray] = field(default_factory=dict)  # stands for what init="DIR" once held

    def without(self, analyses: Collection[str]) -> "Job":
        kept = (
            s for s in self.file.statements if not (isinstance(s, tree.Call) and s.function.name in analyses)
        )
        return replace(self, file=replace(self.file, statements=tuple(kept)))


@dataclass(frozen=True)
class Compiled:
    job: Job
    inputs: Inputs
    model: ir.Model


def compile_job(job: Job, runtime: Runtime, inputs: Inputs | None = None) -> Compiled:
    """`inputs` are those of an earlier job that read and prepared the same data."""
    params, mistakes = read_params(job.file, job.params)
    inputs = inputs or read_inputs(job.file, params, job.folder, job.data, runtime.memory)
    model = check(job.file, inputs, params, mistakes)
    if model.settings.init_folder:
        start = job.start or _stored_start(model, job.folder / model.settings.init_folder)
        model = replace(model, settings=replace(model.settings, init=start))
    return Compiled(job, inputs, model)


def fit(compiled: Compiled, runtime: Runtime) -> Result:
    job, model = compiled.job, compiled.model
    record = Record(
        job.file.name, job.file.text, job.folder, job.params, job.data, equations=equations(model)
    )
    solution = solve(model, runtime)
    result = assess(model, solution, compiled.inputs, record, runtime)
    summary = result.summary | ({"interrupted": True} if solution.interrupted else {})
    memories = {**result.memories, **_knowns_to_keep(compiled)}
    if model.settings.init_folder:  # that result may be replaced, even by this one
        memories[_START] = Memory(arrays=dict(model.settings.init))
    return replace(result, summary=summary, memories=memories)


def kept_start(result: Result) -> Mapping[str, np.ndarray]:
    return result.memories.get(_START, Memory()).arrays


def _knowns_to_keep(compiled: Compiled) -> dict[str, Memory]:
    """New samples need what describes the noise and the preparation, when the files may be long gone."""
    statements = compiled.job.file.statements
    used = set(names_in(*(s for s in statements if isinstance(s, tree.Relation | tree.TensorDeclaration))))
    shapes = [term.data.shape for term in compiled.model.terms if term.noise.cell_sd is not None]
    return {
        name: Memory({"known_axes": data.axes}, {"values": data.values})
        for name, data in compiled.inputs.datasets.items()
        if name in used - {*compiled.model.matrices, *compiled.inputs.memories}
        and isinstance(data.values, np.ndarray)
        and data.values.ndim <= 2
        and data.shape not in shapes
    }


def kept_knowns(result: Result) -> dict[str, Dataset]:
    return {
        name: Dataset(memory.arrays["values"], memory.facts["known_axes"])
        for name, memory in result.memories.items()
        if "known_axes" in memory.facts
    }


def model_file_of(result: Result) -> tree.ModelFile:
    """The model as it was fitted."""
    if "prediction" in result.summary or not result.summary["record"]:
        kind = "a prediction" if "prediction" in result.summary else "not the outcome of a fit"
        raise mistake("not-a-fit", f"This result is {kind}.", "Give the folder that cpdsl fit wrote.")
    name, text = result.record.model_name, result.record.model_text
    return (parse_yaml if name.lower().endswith((".yaml", ".yml")) else parse_text)(text, name)


def start_from(model: ir.Model, stored: Result) -> dict[str, np.ndarray]:
    """Rows are matched by name, so samples can be added or left out. Extra components start at random."""
    return {
        name: values
        for name, matrix in model.matrices.items()
        if matrix.image.unknowns
        and name in stored.matrices
        and (values := _fitted_to(matrix, stored[name])) is not None
    }


def _stored_start(model: ir.Model, folder: Path) -> dict[str, np.ndarray]:
    span = model.settings.origin.span if model.settings.origin else None
    try:
        stored = open_result(folder)
    except CpdslError as error:
        raise CpdslError(*error.placed(span)) from None
    if not (starts := start_from(model, stored)):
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
    elif stored.rows.names() == matrix.rows.names():  # names may repeat
        old = stored.values.reshape(rows, -1)
    else:
        places = {name: row for row, name in enumerate(stored.rows.names())}
        found = [places.get(name, -1) for name in matrix.rows.names()]
        if len(found) != rows or max(found) < 0 or stored.values.ndim != 2:
            return None
        old = np.vstack([stored.values, np.full(stored.values.shape[1], np.nan)])[found]
    return np.pad(old[:, :columns], ((0, 0), (0, max(0, columns - old.shape[1]))), constant_values=np.nan)
