"""What every screen shows: the text, its mistakes, and what is going on."""

import os
import time
from pathlib import Path
from typing import Any

from cpdsl import __version__, starter
from cpdsl.errors import Diagnostic, Span
from cpdsl.result import plain
from cpdsl.runtime import Progress
from cpdsl.workbench.bench import Workbench
from cpdsl.workbench.document import differing_lines, lines_of
from cpdsl.workbench.prepared import data_statements, tensors_of
from cpdsl.workbench.session import Session
from cpdsl.workbench.start import NewStudy


def _place(span: Span | None) -> list[int] | None:
    return [span.line, span.column, *span.end] if span else None


def diagnostic_json(found: Diagnostic) -> dict[str, Any]:
    words = {key: getattr(found, key) for key in ("code", "severity", "message", "remedy")}
    return words | {"place": _place(found.span)}


def _progress(progress: Progress) -> dict[str, Any]:
    return plain({"stage": progress.stage, "share": progress.share_done, "objective": progress.objective})


def state(bench: Workbench) -> dict[str, Any]:
    with bench.changes.lock:
        return {
            "count": bench.changes.count,
            "opened": bench.opened,
            "quitting": bench.quitting.is_set(),
            "start": str(hash((id(new := bench.new), new and new.doing, bench.folder, *bench.recent))),
            "is_new": new is not None,
            "model": bench.session and _model(bench.session),
        }


def _model(session: Session) -> dict[str, Any]:
    document, task, fit, notice = session.document, session.task, session.fit, session.notice
    file, is_checked = session.workspace.file, session.is_checked
    return {
        "path": str(document.path),
        "name": document.path.name,
        "folder": str(document.path.parent),
        "separator": os.sep,
        "syntax": file.syntax,
        "text": "\n".join(lines_of(document.text)),
        "version": document.version,
        "origin": document.origin,
        "last_change": [] if document.origin == "typing" else document.last_change,
        "can_undo": bool(document.earlier),
        "can_redo": bool(document.later),
        "is_saved": document.is_saved,
        "trouble": document.trouble,
        "conflict": None
        if document.displaced is None
        else differing_lines(document.text, document.displaced),
        "is_checked": is_checked,
        "is_ready": is_checked and session.checked.ok,
        "diagnostics": list(
            map(diagnostic_json, session.checked.diagnostics if is_checked else file.diagnostics)
        ),
        "reading": _progress(session.reading) if session.reading and not is_checked else None,
        "tensors": list(tensors_of(file)),
        "data_key": str(hash((data_statements(file), session.data_version))),
        "result_folder": str(session.result_folder),
        "fit": fit
        and {
            "number": fit.number,
            "stale": session.staleness,
            "level": fit.result.verdict().level,
            "is_of_whole_runs": bool(fit.result.assessment.intervals),
        },
        "task": task
        and _progress(task.progress)
        | {
            "name": task.name,
            "seconds": round(time.monotonic() - task.began),
            "is_stopping": task.is_stopping,
        },
        "outcomes": {key: id(outcome) for key, outcome in session.outcomes.items()},
        "notice": notice and {"level": notice.level, "items": list(map(diagnostic_json, notice.diagnostics))},
    }


def start_view(bench: Workbench) -> dict[str, Any]:
    new = bench.new
    return {
        "version": __version__,
        "folder": str(bench.folder),
        "examples_folder": str(Path.cwd()),
        "separator": os.sep,
        "recent": [{"name": p.name, "folder": str(p.parent), "path": str(p)} for p in bench.recent],
        "examples": [{"name": name, "title": title} for name, title in starter.templates().items()],
        "new": new and _new_study(new),
    }


def _new_study(new: NewStudy) -> dict[str, Any]:
    return {
        "path": str(new.path),
        "folder": str(new.folder),
        "name": new.free_name(),
        "doing": new.doing,
        "mistakes": list(map(diagnostic_json, new.mistakes)),
        "roles": [role.value for role in starter.FileRole],
        "files": [
            {
                "name": each.file.name,
                "shown": each.file.label if each.file.member else os.path.relpath(each.file.path, new.folder),
                "role": each.role.value,
                "reason": each.reason,
            }
            for each in (new.study.files if new.study else ())
        ],
    }
