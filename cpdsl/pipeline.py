"""From a model file to a judged result: read, check, solve, assess."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl import ir, tree
from cpdsl.check import check, equations, read_params
from cpdsl.check.walk import names_in
from cpdsl.data import read_inputs
from cpdsl.dataset import Dataset, FittedPreparation, Inputs
from cpdsl.errors import mistake
from cpdsl.kernels.threads import one_thread
from cpdsl.result import Record, Result
from cpdsl.result.assessment import RankChoice
from cpdsl.runtime import Runtime
from cpdsl.store.fingerprints import fingerprints
from cpdsl.store.starts import stored_start
from cpdsl.syntax import parse_named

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
        kept = (s for s in self.file.statements if tree.function_of(s) not in analyses)
        return replace(self, file=replace(self.file, statements=tuple(kept)))


@dataclass(frozen=True)
class Compiled:
    job: Job
    inputs: Inputs
    model: ir.Model
    rank_choices: tuple[RankChoice, ...] = ()  # once `studies.choose_ranks` has made them

    @property
    def has_analyses(self) -> bool:
        """Scoring the excluded samples counts as one."""
        return bool(self.model.analyses or self.inputs.excluded)


@one_thread()
def read_job(job: Job, runtime: Runtime) -> Inputs:
    return read_inputs(job.file, read_params(job.file, job.params)[0], job.folder, job.data, runtime.memory)


@one_thread()
def compile_job(
    job: Job, runtime: Runtime, inputs: Inputs | None = None, ranks: Sequence[int] = ()
) -> Compiled:
    """`inputs` are those of an earlier job with the same data. `ranks` are values for `Model.auto_ranks`."""
    params, mistakes = read_params(job.file, job.params)
    inputs = inputs or read_job(job, runtime)
    model = check(job.file, inputs, params, mistakes, ranks)
    if model.settings.init_folder:
        start = job.start or stored_start(model, job.folder / model.settings.init_folder)
        model = replace(model, settings=replace(model.settings, init=start))
    return Compiled(job, inputs, model)


def fit(compiled: Compiled, runtime: Runtime) -> Result:
    from cpdsl.assess import assess  # a check does without these
    from cpdsl.assess.uncertainty import with_uncertainty
    from cpdsl.solve import solve

    solution = solve(compiled.model, runtime)
    result = assess(compiled.model, solution, compiled.inputs, record_of(compiled), runtime)
    return remembering(compiled, with_uncertainty(result, compiled.model, solution, runtime.memory))


def record_of(compiled: Compiled) -> Record:
    job, said = compiled.job, equations(compiled.model)
    return Record(job.file.name, job.file.text, job.folder, job.params, job.data, equations=said)


def remembering(compiled: Compiled, result: Result) -> Result:
    """With what `predict` and `verify` need of the inputs."""
    model = compiled.model
    memories = {**result.memories, **_knowns_to_keep(compiled), **fingerprints(compiled.inputs)}
    if model.settings.init_folder:  # that result may be replaced, even by this one
        memories[_START] = FittedPreparation(arrays=dict(model.settings.init))
    return replace(result, memories=memories).assessed(rank_choices=compiled.rank_choices)


def kept_start(result: Result) -> Mapping[str, np.ndarray]:
    return result.memories.get(_START, FittedPreparation()).arrays


def _knowns_to_keep(compiled: Compiled) -> dict[str, FittedPreparation]:
    """New samples need what describes the noise and the preparation, when the files may be long gone."""
    statements = compiled.job.file.statements
    used = set(names_in(*(s for s in statements if isinstance(s, tree.Relation | tree.TensorDeclaration))))
    shapes = [term.data.shape for term in compiled.model.terms if term.noise.cell_sd is not None]
    return {
        name: FittedPreparation({"known_axes": data.axes}, {"values": data.values})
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
    if result.assessment.prediction or not result.assessment.record:
        kind = "a prediction" if result.assessment.prediction else "not the outcome of a fit"
        raise mistake("not-a-fit", f"This result is {kind}.", "Give the folder that cpdsl fit wrote.")
    return parse_named(result.record.model_text, result.record.model_name)
