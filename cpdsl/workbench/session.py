"""One open model: its text, its latest check, its results, and the work that is running on it."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from cpdsl import pipeline, store, tree
from cpdsl.errors import CpdslError, Diagnostic, mistake
from cpdsl.provenance import file_stamp
from cpdsl.result import Result
from cpdsl.runtime import Cancelled, Progress, Runtime
from cpdsl.store.reading import CONTENTS
from cpdsl.workbench.changes import Changes
from cpdsl.workbench.document import Document
from cpdsl.workbench.gestures import Subject
from cpdsl.workbench.gestures.intervals import discard_unused
from cpdsl.workbench.prepared import PreparedData, files_stamp
from cpdsl.workbench.start import MODEL_ENDINGS
from cpdsl.workbench.tasks import Task, Worker
from cpdsl.workspace import Checked, ReadCache, Workspace

WATCH_SECONDS = 0.25
_MOST_FITS = 30


@dataclass(frozen=True, eq=False)
class PastFit:
    number: int
    result: Result
    file: tree.ModelFile
    when: datetime


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a task gave, with what it was made from."""

    value: Any
    workspace: Workspace
    fit: PastFit | None
    folder: Path | None = None


@dataclass(frozen=True)
class Notice:
    level: str
    diagnostics: tuple[Diagnostic, ...]


class Session:
    """Its state changes only under the lock of `changes`, and nothing slow is done there."""

    def __init__(
        self, path: Path, changes: Changes, result_folder: Path | None, cache: ReadCache | None
    ) -> None:
        self.document, self.changes = Document(path, cache), changes
        self.result_folder = result_folder or path.with_suffix(".result")
        self._closed = threading.Event()
        self.reading: Progress | None = None
        self.data = PreparedData(Runtime(progress=self._note_reading, cancel=self._closed))
        self.data_version = 1  # counts changes to the data's files
        self.checked, self.checked_for = Checked(()), (0, 0, 0)
        self.fits: list[PastFit] = []
        self.fit: PastFit | None = None  # the one in the result folder
        self.is_fit_current = True
        self.task: Task | None = None
        self._worker = Worker()
        self.outcomes: dict[str, Outcome] = {}
        self.notice: Notice | None = None
        self.tables_written: dict[Path, bytes] = {}  # of intervals
        self._result_stamp: Hashable = ()
        self._files: tuple[tuple[str, ...], Hashable] = ((), frozenset())
        self._loading = threading.Lock()
        self._load_result()
        for loop in (self._keep_checking, self._keep_watching):
            threading.Thread(target=loop, daemon=True).start()

    @property
    def workspace(self) -> Workspace:
        return self.document.workspace

    @property
    def subject(self) -> Subject:
        return Subject(self.workspace, self.data)

    @property
    def wanted(self) -> tuple[int, int, int]:
        return self.document.version, self.data_version, self.fit.number if self.fit else 0

    @property
    def is_checked(self) -> bool:
        """Whether `checked` is of the present text and data."""
        return self.checked_for[:2] == self.wanted[:2]

    @property
    def staleness(self) -> str:
        """What the result is older than: "text", "data" or nothing."""
        if self.fit and (self.fit.file != self.workspace.file or self.workspace.file.diagnostics):
            return "text"
        if self.fit and self.fit.result.record.params:  # given with --set, so not the text's
            return "text"
        is_known = self.checked_for[1:] == self.wanted[1:]
        return "data" if self.fit and is_known and not self.is_fit_current else ""

    def required_fit(self) -> PastFit:
        if self.fit is None:
            raise mistake("no-result", "There is no result yet.", "Fit the model first.")
        return self.fit

    def tell(self, message: str) -> None:
        self.notice = Notice("note", (Diagnostic("", message),)) if message else None

    def run(
        self, work: Callable[..., Any], *arguments: Any, key: str = "", folder: Path | None = None
    ) -> None:
        """A text from `work` is told, and any other value is kept in `outcomes`."""
        made_from = self.workspace, self.fit

        def on_end(kind: str, value: Any) -> None:
            self._load_result()
            with self.changes:
                self.task = None
                if kind == "failed":
                    self.notice = Notice("bad", tuple(value))
                elif kind == "cancelled":
                    self.tell("Stopped. Any earlier result is unchanged.")
                elif isinstance(value, str):
                    self.tell(value)
                else:
                    self.outcomes[key or work.__name__] = Outcome(value, *made_from, folder)

        with self.changes:
            self.require_idle()
            self.notice = None
            self.task = Task(self._worker, work, arguments, self.changes.announce, on_end)

    def require_idle(self) -> None:
        if self.task:
            raise mistake("busy", "Other work is still running.", "Wait for it, or cancel it.")

    def close(self) -> list[Path]:
        """A running fit saves what it has. Gives the copies made of unsaved text."""
        with self.changes:
            self._closed.set()
            if task := self.task:
                task.cancel()
            copies = self.document.rescue()
        if task:
            task.wait()
        self._worker.end()
        if self.tables_written:
            self._load_result()
            with suppress(OSError, UnicodeError):
                folder = self.document.path.parent  # a result in it holds a copy of its model
                models = [
                    path
                    for depth in ("", "*/")
                    for end in MODEL_ENDINGS
                    for path in folder.glob(f"{depth}*{end}")
                ]
                texts = [self.document.text, self.fit.file.text if self.fit else ""]
                discard_unused(self.tables_written, texts + [path.read_text("utf-8") for path in models])
        return copies

    def _note_reading(self, progress: Progress) -> None:
        before, self.reading = self.reading, progress
        if not before or round(20 * (before.share_done or 0)) != round(20 * (progress.share_done or 0)):
            self.changes.announce()

    def _keep_checking(self) -> None:
        with suppress(Cancelled):
            while True:
                self.changes.wait(lambda: self._closed.is_set() or self.checked_for != self.wanted)
                if self._closed.is_set():
                    return
                self._check()

    def _check(self) -> None:
        with self.changes.lock:
            wanted, workspace, fit = self.wanted, self.workspace, self.fit
        checked = workspace.check(read=lambda: self.data.whole(workspace))
        is_current = True
        if fit and checked.inputs and fit.file == workspace.file:
            is_current = workspace.is_current(fit.result, checked.inputs)
        files = checked.inputs.files if checked.inputs else ()
        if not checked.inputs or any(d.severity == "error" for d in checked.inputs.diagnostics):
            # What is missing may turn up where it was, or beside the model.
            files = tuple(dict.fromkeys([*files, *self._files[0], str(workspace.job.folder / "*")]))
        if files != self._files[0]:
            self._files = files, files_stamp(files, str(workspace.path))
        with self.changes:
            self.checked, self.checked_for = checked, wanted
            self.is_fit_current, self.reading = is_current, None

    def _keep_watching(self) -> None:
        tick = 0
        while not self._closed.wait(WATCH_SECONDS):
            with self.changes.lock:
                if self.document.poll():
                    self.changes.announce()
            if (tick := tick + 1) % 3:
                continue
            if not self.task:
                self._load_result()
            files, then = watched = self._files
            if (now := files_stamp(files, str(self.document.path))) != then and watched is self._files:
                self._files = files, now
                self.data.forget()
                with self.changes:
                    self.data_version += 1

    def _load_result(self) -> None:
        """Whoever wrote it: this workbench, or `cpdsl fit` in a terminal."""
        with self._loading:
            if (stamp := file_stamp(self.result_folder / CONTENTS)) == self._result_stamp:
                return
            self._result_stamp = stamp
            try:
                result = store.open_result(self.result_folder)
                file = pipeline.model_file_of(result)
            except CpdslError as error:
                with self.changes:
                    self.fit, self.notice = None, Notice("warning", error.diagnostics) if stamp else None
                return
            with self.changes:
                number = self.fits[-1].number + 1 if self.fits else 1
                self.fit = PastFit(number, result, file, datetime.fromtimestamp(stamp[3] / 1e9))
                others = [f for f in self.fits if (f.file, f.result.summary) != (file, result.summary)]
                self.fits = [*others[-_MOST_FITS:], self.fit]
