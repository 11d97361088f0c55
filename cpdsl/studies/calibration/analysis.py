"""`calibrate(A, y)`: the tables of concentrations and of figures of merit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.result import Finding, Result, Table
from cpdsl.runtime import Runtime
from cpdsl.studies.calibration import compounds
from cpdsl.studies.calibration import internal as internal_standard
from cpdsl.studies.calibration.study import Calibration
from cpdsl.studies.outcome import Addition

_MERITS = {
    "component": "component",
    "standards": "standards",
    "slope": "slope",
    "intercept": "intercept",
    "r_squared": "R²",
    "rmsecv": "RMSECV",
    "rmsep": "RMSEP",
    "recovery": "recovery (%)",
    "sensitivity": "sensitivity",
    "selectivity": "selectivity",
    "lod": "LOD",
    "loq": "LOQ",
}
_NOTE = (
    "RMSECV leaves one standard at a time out of the line. RMSEP and recovery are those of the test samples."
)


def calibrate(model: ir.Model, result: Result, options: Mapping[str, Any], runtime: Runtime) -> Addition:
    if result.assessment.intervals:
        options = compounds.with_named_compounds(result, options)
        trial = Calibration(model, compounds.with_gaps_in(result, options["factor"], []), options)
        used = [*trial.chosen, *([] if trial.internal is None else [trial.internal])]
        result = compounds.with_gaps_in(result, options["factor"], used)
    study = Calibration(model, result.led_by(options["factor"]), options)
    columns: dict[str, np.ndarray] = {}
    merits, warnings = {}, list(study.doubts())
    for at, analyte in enumerate(study.analytes):
        predicted = deviation = np.full(len(study.scores), np.nan)
        if at not in study.rivals:
            merits[analyte], predicted, deviation = study.analyte(at, warnings)
        columns |= {f"{analyte} known": options["concentrations"][:, at]}
        columns |= {f"{analyte} predicted": predicted, f"{analyte} sd": deviation}
    if internal := options["internal"]:
        columns[f"{internal.name} recovery (%)"] = 100 * study.recovery
        names = np.where(np.isnan(study.measured).any(axis=1), "", study.matrix.labels)
        warnings += internal_standard.doubts(internal, study.recovery, names)
    if study.is_unfitted.any():
        message = f"The model fits {study.names(study.is_unfitted)} worse than it fits the standards."
        remedy = (
            "Those concentrations may be far off, and their sd is widened to allow for it."
            " Raise the rank, so that each interferent has a component."
        )
        warnings.append(Finding("unknowns-not-fitted", message, remedy))
    summary: dict[str, Any] = {
        "noise": study.signal.noise,
        "interferents": study.interferents + 1,
        "analytes": merits,
    }
    note = _NOTE
    if internal and study.internal is not None:
        summary["internal"] = {"name": internal.name, "component": study.internal + 1}
        note += (
            f" The internal standard {internal.name} is component {study.internal + 1}: the lines are of each"
            " score over its score, against each concentration over its amount."
        )
    cells = [[merit[key] for key in _MERITS] for merit in merits.values()]
    header = (study.matrix.mode or "sample", *columns)
    tables = {
        "calibration": Table(("analyte", *_MERITS.values()), tuple(merits), cells, "Figures of merit", note),
        "concentrations": Table(
            header, study.matrix.labels, np.column_stack(list(columns.values())), "Concentrations"
        ),
    }
    return Addition(summary, tables if merits else {"concentrations": tables["concentrations"]}, {}, warnings)
