"""What the page can ask for. A view answers with what to draw, and any other call with the new state."""

import glob
import inspect
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cpdsl.errors import mistake
from cpdsl.workbench import start, worker
from cpdsl.workbench.bench import Workbench
from cpdsl.workbench.gestures import intervals, regions, remedies, samples, statements, steps
from cpdsl.workbench.session import Session
from cpdsl.workbench.views import (
    chromatogram,
    comparison,
    controls,
    data,
    fit,
    overlay,
    scores,
    sharing,
    state,
    step_forms,
)

LONGEST_WAIT = 20.0  # seconds

Calls = dict[str, Callable[..., Any]]


def _fit(session: Session) -> None:
    session.run(worker.fit, session.workspace, session.result_folder)


def _scan(session: Session, first: int, last: int) -> None:
    session.run(worker.scan, session.workspace, range(first, last + 1))


def _save_scan(session: Session) -> None:
    if scanned := session.outcomes.get("scan"):
        session.run(worker.save_scan, scanned.value[0], session.document.path.with_suffix(".scan"))


def _go_back(session: Session, number: int) -> None:
    """To the text of an earlier fit, and to its result."""
    for past in session.fits:
        if past.number == number:
            if past is not session.fit:
                session.run(worker.restore, past.result, session.result_folder)
            session.document.change(past.result.record.model_text)


def _export(session: Session, format: str, folder: str | None = None) -> None:
    session.required_fit()
    place = Path(folder) if folder else session.result_folder
    session.run(worker.export, session.result_folder, format, place, key=f"export {format}", folder=place)


def _predict(session: Session, tensor: str, path: str) -> None:
    session.required_fit()
    source = Path(os.path.realpath(session.result_folder))
    folder = source.with_name(f"{source.name.removesuffix('.result')}.prediction")
    if not os.path.exists(path):  # a pattern, in a folder that is meant as it is spelt
        path = os.path.join(glob.escape(os.path.dirname(path)), os.path.basename(path))
    session.run(worker.predict, source, {tensor: path}, folder, folder=folder)


def _verify(session: Session) -> None:
    session.required_fit()
    session.run(worker.verify, session.result_folder)


def _settle(session: Session, keep: str) -> None:
    if copy := session.document.settle(keep):
        session.tell(f"Your text is in {copy.name}, beside the model.")


def _by_name(*functions: Callable[..., Any]) -> Calls:
    return {function.__name__.lstrip("_"): function for function in functions}


# Each gives the edited file.
GESTURES = _by_name(
    *(steps.add_step, steps.remove_step, steps.move_step, steps.switch_step_off, steps.switch_step_on),
    *(steps.set_step_option, regions.drag_band, regions.drag_crop, regions.mask_region),
    *(samples.exclude_samples, samples.include_sample, remedies.apply_remedy),
    *(
        statements.set_added,
        statements.set_rank,
        statements.take_ranks,
        statements.switch_statement,
        statements.rewrite_statement,
        statements.set_setting,
    ),
)
ACTIONS: Calls = _by_name(
    _fit,
    _scan,
    _save_scan,
    _go_back,
    _export,
    _predict,
    _verify,
    _settle,
    *(intervals.draw_interval, intervals.move_boundary, intervals.remove_interval),
    *(intervals.set_interval_rank, intervals.find_intervals),
) | {
    "type": lambda session, text, version: session.document.typed(text, version),
    "undo": lambda session: session.document.undo(),
    "redo": lambda session: session.document.redo(),
    "cancel": lambda session: session.task and session.task.cancel(),
    "dismiss": lambda session: session.tell(""),
}
VIEWS = _by_name(
    *(data.sample_list, data.sample_view, data.companions, data.thumbnails, overlay.overlay),
    *(step_forms.step_list, controls.model_controls, controls.insertable),
    *(fit.fit_view, fit.fit_figures, scores.scores, fit.fitted_sample),
    *(chromatogram.chromatogram, chromatogram.compound),
    *(comparison.scan_view, comparison.earlier_fits, sharing.share_view),
)
OF_THE_BENCH = _by_name(
    *(Workbench.open, Workbench.open_example, Workbench.set_role, Workbench.create),
    *(Workbench.drop_new, Workbench.quit),
)
WITHOUT_A_MODEL: Calls = {
    "listing": lambda bench, folder: start.listing(folder),
    "start_view": state.start_view,
    "state": lambda bench, after=0: _next_state(bench, after),
}


def _next_state(bench: Workbench, after: int) -> dict[str, Any]:
    bench.changes.wait(lambda: bench.changes.count > after or bench.quitting.is_set(), LONGEST_WAIT)
    return state.state(bench)


def answer(bench: Workbench, name: str, body: bytes) -> Any:
    try:
        given = dict(json.loads(body or "{}"))
        opened = given.pop("opened", bench.opened)
        function = (GESTURES | ACTIONS | VIEWS | OF_THE_BENCH | WITHOUT_A_MODEL)[name]
        inspect.signature(function).bind(bench, **given)
    except (ValueError, TypeError, KeyError):
        raise mistake("bad-call", "The workbench does not know this request.", "Reload the page.") from None
    if name in WITHOUT_A_MODEL:
        return function(bench, **given)
    session = bench.session
    if name in OF_THE_BENCH:
        function(bench, **given)
    elif session is None or opened != bench.opened:
        raise mistake("other-model", "That model is no longer open.")
    elif name in VIEWS:
        return function(session, **given)
    elif name in GESTURES:
        _gesture(session, function, given)
    else:
        with bench.changes:
            session.document.poll()
            function(session, **given)
    return state.state(bench)


def _gesture(session: Session, gesture: Callable[..., Any], given: dict[str, Any]) -> None:
    """It may have to read data, so it is worked out without the lock."""
    with session.changes.lock:
        if session.document.poll():
            session.changes.announce()
        subject = session.subject
    edited = gesture(subject, **given)
    with session.changes:
        if session.workspace is not subject.workspace:
            raise mistake("changed-file", "The model changed meanwhile, so this was not done.", "Try again.")
        session.document.change(edited.text)
