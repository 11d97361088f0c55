"""The compounds of a fitted campaign in new runs: the same columns, with their areas and times."""

import tempfile
from dataclasses import replace

import numpy as np

from cpdsl import pipeline, tree
from cpdsl.constraints.structures import STRUCTURES
from cpdsl.dataset import Inputs
from cpdsl.kernels.threads import one_thread
from cpdsl.result import Finding, Record, Result, Table
from cpdsl.result.assessment import Level
from cpdsl.runtime import Progress, Runtime, raise_if_cancelled
from cpdsl.studies.intervals.campaign import held_bytes
from cpdsl.studies.intervals.joining import Peaks, Piece, Placed, peaks_of
from cpdsl.studies.intervals.local_fit import interval_plan
from cpdsl.studies.intervals.outcome import campaign_result
from cpdsl.studies.intervals.tables import leftovers
from cpdsl.studies.outcome import Addition
from cpdsl.studies.prediction.new_campaign import NewCampaign
from cpdsl.wording import counted, listed

_TRACE = 1e-20  # an area below this stands for an absent compound


@one_thread()
def predict_runs(
    file: tree.ModelFile, stored: Result, inputs: Inputs, record: Record, runtime: Runtime
) -> Result:
    name = stored.tensor().name
    job = pipeline.Job(_bare(file), record.model_folder, stored.provenance.params, record.data)
    compiled = pipeline.compile_job(job, runtime, replace(inputs, datasets={name: inputs.datasets[name]}))
    with tempfile.SpooledTemporaryFile(held_bytes(runtime)) as scratch:
        campaign, pieces = NewCampaign(stored, compiled.model.terms[0].data, scratch, runtime), []
        for number, (start, stop) in enumerate(ends := campaign.fitted.intervals.tolist()):
            raise_if_cancelled()
            runtime.report(Progress("finding the known compounds", number / len(ends)))
            pieces.append(campaign.piece(number + 1, start, stop))
    waiting = [iter(piece.resolved.compounds) for piece in pieces]
    placed = [
        Placed(next(waiting[piece := int(facts["interval"] or 0) - 1]), piece, peak.apex)
        for facts, peak in zip(campaign.facts, campaign.known, strict=True)
    ]
    peaks = peaks_of(pieces, campaign, placed)
    is_outside = np.array([not 0 <= each.scan <= campaign.scans - 1 for each in placed])
    areas = np.where(is_outside, np.nan, np.where(peaks.areas < _TRACE, 0, peaks.areas))
    peaks = peaks._replace(areas=areas)
    found = campaign_result(compiled, campaign, pieces, interval_plan(compiled), peaks)
    return _judged(_named_as(stored, found), campaign, pieces, peaks)


def _bare(file: tree.ModelFile) -> tree.ModelFile:
    """Its tensor and structure. What else it says has shaped the compounds already."""
    kept = [
        replace(each, options=())
        if isinstance(each, tree.Call) and each.function.name == "intervals"
        else each
        for each in file.statements
        if isinstance(each, tree.TensorDeclaration | tree.ParamDeclaration)
        or tree.is_cp(each)
        or tree.function_of(each) in ("intervals", *STRUCTURES)
    ]
    return replace(file, statements=tuple(kept))


def _named_as(stored: Result, found: Result) -> Result:
    matrices = {name: replace(each, columns=stored[name].columns) for name, each in found.matrices.items()}
    tables = {
        name: found.tables[name] for name in ("peaks", "intervals", "unexplained") if name in found.tables
    }
    named = {
        name: replace(found.tables[name], header=stored.tables[name].header) for name in ("areas", "times")
    }
    return replace(found, matrices=matrices, tables=named | tables, plan="")


def _judged(found: Result, campaign: NewCampaign, pieces: list[Piece], peaks: Peaks) -> Result:
    tensor, left = found.tensor(), leftovers(campaign, pieces)
    names, usual = tensor.axes[0].names(), campaign.usual_height()
    is_seen, drift = ~np.isnan(peaks.times), found.extras["intervals/drift"]
    flagged = [name for name in names if any(run == name and height > usual / 10 for *_, run, height in left)]
    cells = [
        [int(seen.sum()), float(own[np.abs(own).argmax()]), sum(each[2] == name for each in left)]
        for name, seen, own in zip(names, is_seen, drift, strict=True)
    ]
    header = (tensor.modes[0], "compounds seen", "greatest drift", "unexplained peaks")
    note = f"Of {counted(len(campaign.known), 'known compound')}. The areas are in tables/areas.csv."
    table = Table(header, names, cells, f"New runs of {tensor.name}", note)
    warnings = [each for each in found.assessment.warnings if each.code == "poor-compounds"]
    remarks: list[Finding] = []
    if left:
        time, _, run, _ = left[0]
        message = f"No known compound accounts for {counted(len(left), 'peak')},"
        message += f" the tallest at {campaign.when(time)} in {run}."
        remedy = "Areas near them may be off: see tables/unexplained.csv. To add them, fit all runs together."
        level: Level = "warning" if flagged else "note"
        finding = Finding("unlike-training", message, remedy, level, tensor.name, samples=tuple(flagged))
        (warnings if flagged else remarks).append(finding)
    if lacking := (np.flatnonzero(np.isnan(peaks.areas).any(axis=0)) + 1).tolist():
        message = f"Not every run was scanned at the time of compound {listed(lacking, 12)}."
        warnings.append(Finding("undetermined-score", message, "Those areas are left empty."))
    found = found.assessed(warnings=(), remarks=(), prediction={"flagged": flagged})
    return Addition(tables={"prediction": table}, warnings=warnings, remarks=remarks).to(found, "prediction")


def excluded_runs(compiled: pipeline.Compiled, result: Result, runtime: Runtime) -> Addition:
    name = result.tensor().name
    inputs = Inputs({name: compiled.inputs.excluded[name]})
    found = predict_runs(compiled.job.file, result, inputs, result.record, runtime).tables
    names = {"areas": "excluded", "times": "excluded_times", "unexplained": "excluded_unexplained"}
    return Addition(
        tables={
            new: replace(found[old], title=f"{found[old].title}: the excluded runs")
            for old, new in names.items()
            if old in found
        }
    )
