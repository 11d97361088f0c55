"""New samples, read and prepared as the fitted ones were."""

import glob
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cpdsl import pipeline, tree
from cpdsl.check.walk import names_in
from cpdsl.data import read_inputs
from cpdsl.dataset import Inputs
from cpdsl.errors import CpdslError, mistake
from cpdsl.result import Result
from cpdsl.runtime import Runtime

# What accompanies samples: its name in `--data`, the step that reads it, and that step's option.
_COMPANIONS = {
    "log": ("sample_log", "file"),
    "absorbance": ("correct_inner_filter", "absorbance"),
    "blanks": ("subtract_blank", "blanks"),
    "raman": ("raman_units", "blanks"),
}


def read_new_samples(
    file: tree.ModelFile, result: Result, data: Mapping[str, Any], runtime: Runtime
) -> Inputs:
    """What is supplied, with the knowns that its steps use: read afresh if they can be, else as stored."""
    params, folder = result.provenance.params, result.record.model_folder
    declared = {
        s.name.name: s
        for s in file.statements
        if isinstance(s, tree.TensorDeclaration | tree.KnownDeclaration)
    }
    tensors = [s for name in data if isinstance(s := declared.get(name), tree.TensorDeclaration)]
    companions = _companions([step for s in tensors for step in s.steps])
    own = {name: _path(name, data[name]) for name in companions.keys() & data.keys() - declared.keys()}
    # The same files under two steps are replaced in both, unless each is given.
    paths = {companions[name]: path for name, path in own.items()}
    by_step = {name: own.get(name) or paths.get(source) for name, source in companions.items()}
    tensors = [replace(s, steps=tuple(_reading(step, by_step) for step in s.steps)) for s in tensors]
    memories = {
        s.name.name: replace(memory, facts={**memory.facts, "steps": [str(step) for step in s.steps]})
        for s in tensors
        if (memory := result.memories.get(s.name.name))
    }

    in_steps = names_in(*(step for s in tensors for step in s.steps))
    knowns = [s for name, s in declared.items() if isinstance(s, tree.KnownDeclaration) and name in data]
    for_steps = [s for name, s in declared.items() if name in in_steps and name not in data]
    stored = {name: known for name, known in pipeline.kept_knowns(result).items() if name in in_steps}
    afresh = read_inputs(replace(file, statements=tuple(for_steps)), params, folder)
    supplied = {**stored, **afresh.datasets, **{name: each for name, each in data.items() if name not in own}}
    needed = replace(file, statements=(*tensors, *knowns, *for_steps))
    own_axes = {name: tensor.varying[0] for name, tensor in result.tensors.items() if tensor.varying}
    inputs = read_inputs(needed, params, folder, supplied, runtime.memory, memories, own_axes)
    if any(diagnostic.severity == "error" for diagnostic in inputs.diagnostics):
        options = " ".join(f"--data {name}=PATH" for name in companions if not by_step[name])
        hint = f"The new samples' own files can be given too: {options}"
        raise CpdslError(
            *(
                replace(each, remedy=f"{each.remedy} {hint}".strip())
                if options and each.code in ("file-not-found", "no-partner", "unknown-data")
                else each
                for each in inputs.diagnostics
            )
        )
    return replace(inputs, files=(*inputs.files, *afresh.files))


def _companions(steps: list[tree.Call]) -> dict[str, str]:
    """What the steps read, as it is written in the model."""
    return {
        name: str(source)
        for name, (function, option) in _COMPANIONS.items()
        for step in steps
        if step.function.name == function
        for source in (*step.arguments[:1], *(given for key, given in step.options if key.name == option))
    }


def _path(name: str, given: Any) -> str:
    """It counts from the working directory, as the samples' does."""
    if not isinstance(given, str | os.PathLike):
        raise mistake("bad-arguments", f"The new samples' {name} must be given as a path or a file pattern.")
    path = os.path.expanduser(given)
    return os.path.abspath(path) if os.path.exists(path) else os.path.join(glob.escape(os.getcwd()), path)


def _reading(step: tree.Call, paths: Mapping[str, str | None]) -> tree.Call:
    for name, (function, option) in _COMPANIONS.items():
        if step.function.name == function and (path := paths.get(name)):
            options = tuple(pair for pair in step.options if pair[0].name != option)
            return replace(step, arguments=(tree.Text(path, span=step.span),), options=options)
    return step
