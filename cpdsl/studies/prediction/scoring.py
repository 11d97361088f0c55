"""Scores for samples that were not fitted: new ones, and those that the preparation excluded."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cpdsl import pipeline, tree
from cpdsl.assess import assess
from cpdsl.assess.chemistry import field_tables
from cpdsl.assess.study_tables import sample_table
from cpdsl.assess.uncertainty import with_errors_of_scores
from cpdsl.check import equations
from cpdsl.dataset import Inputs
from cpdsl.errors import CpdslError, mistake, suggest
from cpdsl.result import Finding, Record, Result, Table
from cpdsl.runtime import Runtime
from cpdsl.solve import solve
from cpdsl.studies.outcome import Addition
from cpdsl.studies.prediction.checking import data_model, new_mode, score_name, scores_model
from cpdsl.studies.prediction.judging import score_table, without_undetermined
from cpdsl.studies.prediction.new_rows import for_new_rows, not_applied
from cpdsl.studies.prediction.new_slices import with_fitted_structure
from cpdsl.studies.prediction.reading import read_new_samples
from cpdsl.wording import listed

# Other findings about a tensor judge the model, which is settled.
_OF_SAMPLES = ("spike", "missing-row", "not-unique")


def predict(result: Result, data: Mapping[str, Any], runtime: Runtime) -> Result:
    """`summary["prediction"]["flagged"]` names the samples that are unlike the fitted ones."""
    file = pipeline.model_file_of(result)
    if result.tensors.keys().isdisjoint(data):
        name = result.tensor().name
        remedy = suggest(str(next(iter(data), "")), result.tensors) or f"Supply them as --data {name}=PATH."
        raise mistake("no-data", f"No new samples of {listed(list(result.tensors))} were given.", remedy)
    inputs = read_new_samples(file, result, data, runtime)
    record = replace(result.record, data=data, files=(), array_hashes={})
    if result.assessment.intervals:
        from cpdsl.studies.prediction.new_runs import predict_runs

        return predict_runs(file, result, inputs, record, runtime)
    projected = _project(file, result, inputs, record, runtime)
    tables: dict[str, Table] = {}
    flagged = {}
    for name in projected.tensors:
        table, flagged[name] = score_table(result, projected, name)
        tables |= sample_table(projected, name) if inputs.memories[name].step("sample_log") else {}
        tables[result.table_name("prediction", name)] = table
    # A few new samples are no standard for each other, and no test of the model's rank.
    own = projected.assessment
    fits = {name: replace(fit, outliers=(), core_consistency=None) for name, fit in own.tensors.items()}
    remedy = "Their scores are not to be trusted: look at their residuals for what the model lacks."
    warnings = [
        Finding(
            "unlike-training",
            f"Unlike the fitted samples of {name}: {listed(names, 12)}.",
            remedy,
            tensor=name,
            samples=tuple(names),
        )
        for name, names in flagged.items()
        if names
    ]
    warnings += _empty_scores(result, projected)
    everyone = list(dict.fromkeys(sample for names in flagged.values() for sample in names))
    kept = tuple(each for each in own.warnings if not each.tensor or each.code in _OF_SAMPLES)
    projected = projected.assessed(tensors=fits, warnings=kept, prediction={"flagged": everyone})
    return Addition(tables=tables, warnings=warnings).to(projected, "prediction")


def project_excluded(compiled: pipeline.Compiled, result: Result, runtime: Runtime) -> Addition:
    inputs, tables, warnings = compiled.inputs, {}, []
    # Noise that is given by label may cover the excluded samples too.
    labelled = {
        name: data
        for name, data in inputs.datasets.items()
        if name not in {*result.tensors, *result.matrices}
        and len(data.shape) > 1
        and any(axis.labels for axis in data.axes)
    }
    for name in (name for name in inputs.excluded if name in result.tensors):
        try:
            if compiled.model.intervals:
                from cpdsl.studies.prediction.new_runs import excluded_runs

                return excluded_runs(compiled, result, Runtime(runtime.memory))
            excluded = Inputs(labelled | {name: inputs.excluded[name]})
            projected = _project(compiled.job.file, result, excluded, None, Runtime(runtime.memory))
        except CpdslError as error:
            message = f"The excluded samples of {name} were not scored. {error.diagnostics[0].message}"
            warnings.append(Finding("analysis-skipped", message, ""))
            continue
        table = score_table(result, projected, name)[0]
        tables[result.table_name("excluded", name)] = replace(table, title=f"Excluded samples of {name}")
        tables |= sample_table(result, name, projected)
    return Addition(tables=tables, warnings=warnings)


def _empty_scores(stored: Result, projected: Result) -> Iterator[Finding]:
    for factor in dict.fromkeys(score_name(stored, name) for name in projected.tensors):
        is_empty = np.isnan(projected[factor].values)
        if is_empty.any():
            samples = listed(np.array(projected[factor].labels)[is_empty.any(axis=1)].tolist(), 12)
            components = (np.flatnonzero(is_empty.any(axis=0)) + 1).tolist()
            message = (
                f"The cells of {samples} do not determine every score, so {factor} is left empty there for"
                f" component{'s' * (len(components) > 1)} {listed(components, 12)}."
            )
            yield Finding("undetermined-score", message, "Measure all that the fitted samples had.")


def _project(
    file: tree.ModelFile, stored: Result, inputs: Inputs, record: Record | None, runtime: Runtime
) -> Result:
    _require_independent_samples(stored, [name for name in stored.tensors if name in inputs.datasets])
    scores, left_out = scores_model(file, stored)
    model = with_fitted_structure(for_new_rows(scores, data_model(file, stored, inputs), stored), stored)
    model = replace(model, notes=(*model.notes, *map(not_applied, left_out)))
    record = record and replace(record, equations=equations(model))
    solution = solve(model, runtime)
    projected = assess(model, solution, inputs, record, runtime)
    projected = without_undetermined(model, stored, projected)
    of_slices = {name: table for name, table in projected.tables.items() if name == "parameters"}
    projected = replace(projected, tables=of_slices | field_tables(projected))
    return with_errors_of_scores(projected, model, solution, stored) if record else projected


def _require_independent_samples(stored: Result, names: list[str]) -> None:
    scores = {score_name(stored, name) for name in names}
    remedy = "Fit the new samples together with the old ones."
    for name in names:
        tensor, new = stored.tensors[name], new_mode(stored, name)
        for mode, factor in enumerate(tensor.factor_names):
            if mode != new and factor in scores:
                message = (
                    f"{factor} is also the factor of {tensor.modes[mode]}, so no sample stands on its own."
                )
                raise mistake("cannot-predict", message, remedy)
        if tensor.baseline and tensor.baseline.across != new:
            message = f"The baseline of {name} runs along its samples, so no sample stands on its own."
            raise mistake("cannot-predict", message, remedy)
        if tensor.roles.sample != new:
            message = f"New slices of {name} can be scored only if their mode is the first, or sample."
            raise mistake("cannot-predict", message, remedy)
