"""Trying a draft. A line that cannot run is switched off or spared some samples, with a warning."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cpdsl import studies
from cpdsl.data import read_inputs
from cpdsl.data.readers.files import DataFile
from cpdsl.dataset import Dataset, Inputs
from cpdsl.errors import CpdslError, Diagnostic, mistake
from cpdsl.ir import Model
from cpdsl.pipeline import Job, compile_job
from cpdsl.runtime import Runtime
from cpdsl.solve import plan_for
from cpdsl.starter.draft import Draft
from cpdsl.starter.study import Study
from cpdsl.syntax import parse_named
from cpdsl.wording import listing


def prepared(draft: Draft, folder: Path) -> Inputs:
    while True:
        inputs = read_inputs(parse_named(draft.text(), draft.name), {}, folder, memory=Runtime().memory)
        if "X" in inputs.datasets:
            return inputs
        _switch_off(draft, inputs.diagnostics)


def on_one_grid(draft: Draft, folder: Path) -> Dataset:
    """The data as read, with `regrid` added if the files need it."""
    try:
        data = prepared(draft, folder).datasets["X"]
        if data.ragged_mode is not None and len(draft.modes) == 2:  # no model lets a matrix have ragged rows
            raise mistake("grids-disagree", "The files differ in length.", "Export them alike.")
        return data
    except CpdslError as refusal:
        draft.options["regrid"] = True
        with suppress(CpdslError):
            data = prepared(draft, folder).datasets["X"]
            draft.remarks.append("The files' axes differ, so all are interpolated onto those of the first.")
            _tell_of_gaps(draft, data)
            return data
        raise refusal from None


def _mostly_missing(data: Dataset) -> list[str]:
    seen = np.asarray(data.survey.observed_by_row[0])
    return [name for name, own in zip(data.axes[0].names(), seen, strict=True) if own < seen.max() / 2]


def off_the_usual_grid(study: Study, data: Dataset) -> list[DataFile]:
    """Of regridded data: the few files like the first, where its grid costs most samples their cells."""
    few = _mostly_missing(data)
    rest = set(data.axes[0].names()).difference(few)
    return [file for file in study.loaded if len(rest) < len(few) and file.label in rest and not file.member]


def _tell_of_gaps(draft: Draft, data: Dataset) -> None:
    if few := _mostly_missing(data):
        message = (
            f"Measured over another range, so that under half of their cells are used: {listing(few, 3)}."
        )
        draft.warn("not-applied", message, "Put the files of each method in a folder of their own.")


def runnable(draft: Draft, folder: Path) -> Model:
    while True:
        try:
            compiled = compile_job(Job(parse_named(draft.text(), draft.name), folder), Runtime())
            studies.interval_plan(compiled) if compiled.model.intervals else plan_for(
                compiled.model, Runtime()
            )
            return compiled.model
        except CpdslError as error:
            _switch_off(draft, error.diagnostics)


def _switch_off(draft: Draft, diagnostics: Iterable[Diagnostic]) -> None:
    """Raises the mistakes if no line that could be left out is to blame."""
    mistakes = [found for found in diagnostics if found.severity == "error"]
    lines = [line for _, line in draft.lines()]
    blamed = {line: found for found in mistakes if found.span and (line := lines[found.span.line - 1])}
    if not blamed:
        # The draft is never written, so its lines are no place to point to.
        raise CpdslError(*(replace(found, span=None, related=()) for found in mistakes)) from None
    for line, found in blamed.items():
        if 0 < len(found.samples) <= line.may_lose:
            draft.exclude_before(line, found.samples, found.message)
        else:
            draft.switch_off(line, found.message, found.remedy)
