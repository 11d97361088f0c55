"""Running a pipeline: on the samples to be fitted, on those it excludes, or on new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cpdsl import tree
from cpdsl.data.prepare import (
    blanks,
    corrections,
    cutting,
    despiking,
    dilution,
    raman_units,
    rescaling,
    sample_log,
    scatter,
    transforms,
)
from cpdsl.data.prepare.context import StepContext
from cpdsl.data.prepare.fitted_grid import on_remembered_grid, remember_grid
from cpdsl.data.prepare.state import PipelineState
from cpdsl.data.prepare.step import OptionScope, StepDeclaration
from cpdsl.dataset import AppliedStep, Dataset, FittedPreparation
from cpdsl.errors import CpdslError, Diagnostic, mistake, suggest

STEPS = {
    run.__name__: StepDeclaration(run)
    for run in (
        *(cutting.crop, cutting.exclude, cutting.mask),
        sample_log.sample_log,
        blanks.subtract_blank,
        raman_units.raman_units,
        *(corrections.correct_spectra, corrections.correct_inner_filter),
        dilution.undilute,
        scatter.remove_scatter,
        despiking.remove_spikes,
        transforms.transform,
        *(rescaling.normalize, rescaling.center, rescaling.scale),
    )
}

Pipeline = Sequence[tuple[tree.Call, dict[str, Any]]]


@dataclass(frozen=True, eq=False)
class Prepared:
    data: Dataset
    memory: FittedPreparation
    excluded: Dataset | None = None
    warnings: Sequence[Diagnostic] = ()
    absorbance: Mapping[str, np.ndarray] = field(default_factory=dict)  # as in Inputs


def read_steps(calls: Sequence[tree.Call], scope: OptionScope) -> Pipeline:
    """Each call with its options. Raises one error with the mistakes of all of them."""
    pipeline, diagnostics = [], []
    for call in calls:
        name = call.function.name
        try:
            if name not in STEPS:
                remedy = suggest(name, STEPS) or f"The steps are {', '.join(STEPS)}."
                raise mistake("unknown-step", f"There is no step called {name}.", remedy, call.function.span)
            pipeline.append((call, STEPS[name].read(call, scope)))
        except CpdslError as error:
            diagnostics += error.placed(call.span)
    if diagnostics:
        raise CpdslError(*diagnostics)
    return pipeline


def prepare(
    data: Dataset,
    pipeline: Pipeline,
    context: StepContext,
    memory: FittedPreparation | None,
    uneven: int | None,
) -> Prepared:
    """With a `memory`, the data are new samples, and nothing is learned from them."""
    steps = [str(call) for call, _ in pipeline]
    if memory is not None:
        if memory.facts.get("steps") != steps or len(memory.facts["axes"]) != len(context.modes):
            message = "The stored result was prepared with other steps than the model now has."
            raise mistake("other-preparation", message, "Fit the model again.")
        data = on_remembered_grid(data, context.modes, memory, uneven)
        state = PipelineState(data, context, "new", dict(memory.facts), dict(memory.arrays))
        prepared = _run(state, pipeline)
        return Prepared(prepared, replace(memory, steps=tuple(state.applied)), warnings=state.warnings)
    facts, arrays = remember_grid(data, context.modes)
    memory = FittedPreparation(facts, arrays)
    facts["steps"] = steps
    if not pipeline:
        return Prepared(data, memory)
    state = PipelineState(data, context, "fitted", facts, arrays)
    prepared = _run(state, pipeline)
    state.note_rows_in_use()
    excluded, notes = _prepare_excluded(data, pipeline, state)
    memory = replace(memory, steps=tuple(state.applied))
    return Prepared(
        replace(prepared, notes=(*prepared.notes, *notes)), memory, excluded, state.warnings, state.absorbance
    )


def _run(state: PipelineState, pipeline: Pipeline) -> Dataset:
    notes = list(state.data.notes)
    for state.step, (call, options) in enumerate(pipeline, start=1):
        declared = STEPS[call.function.name]
        state.span, state.found, state.by_sample = call.span, {}, {}
        try:
            notes.append(f"{call.function}: {declared.run(state, **options)}")
        except CpdslError as error:
            raise CpdslError(*error.placed(call.span)) from None
        state.applied.append(
            AppliedStep(declared.name, declared.settings(options, call), state.found, state.by_sample)
        )
    return replace(state.data, notes=(*notes, *state.left_out))


def _prepare_excluded(
    data: Dataset, pipeline: Pipeline, fitted: PipelineState
) -> tuple[Dataset | None, list[str]]:
    if not fitted.excluded.any():
        return None, []
    state = PipelineState(data, fitted.context, "excluded", fitted.facts, fitted.arrays)
    state.excluded, state.absorbance = fitted.excluded, fitted.absorbance
    state.take(state.sample, np.flatnonzero(fitted.excluded))
    try:
        excluded = _run(state, pipeline)
    except CpdslError as error:
        return None, [
            *state.left_out,
            f"the excluded samples are not prepared. {error.diagnostics[0].message}",
        ]
    fitted.applied = [
        replace(
            own,
            by_sample={
                what: {**given, **other.by_sample.get(what, {})} for what, given in own.by_sample.items()
            },
        )
        for own, other in zip(fitted.applied, state.applied, strict=True)
    ]
    return excluded, state.left_out
