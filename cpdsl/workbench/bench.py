"""The workbench as a whole: what is open, and the ways to open something else."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cpdsl import pipeline, starter, store
from cpdsl.errors import CpdslError, Diagnostic, diagnostics_of, mistake
from cpdsl.runtime import Cancelled, Phase, Progress, Runtime, raise_if_cancelled, watching
from cpdsl.syntax import read_model
from cpdsl.workbench import start
from cpdsl.workbench.changes import Changes
from cpdsl.workbench.prepared import tensors_of
from cpdsl.workbench.session import Notice, Session
from cpdsl.workbench.start import NewStudy
from cpdsl.workspace import ReadCache


class Workbench:
    def __init__(self) -> None:
        self.changes, self.quitting = Changes(), threading.Event()
        self.session: Session | None = None
        self.opened = 0  # counts the sessions, so that a page cannot edit a model that it does not show
        self.new: NewStudy | None = None
        self._is_dropped = threading.Event()  # stops the work on `new`
        self.folder = Path.cwd()
        self.recent = start.recent_models()

    def open(self, path: str, afresh: bool = False) -> None:
        """A model, a result, or data. A folder with just one model opens that, unless `afresh`."""
        place = start.absolute(path)
        if not os.path.exists(place):
            raise mistake(
                "file-not-found", f"There is no {place}.", "Name a folder of data, a model or a result."
            )
        kind = start.kind_of(place)
        models = [each for each in place.glob("*") if start.kind_of(each) == "model" and _is_model(each)]
        if kind == "model":
            self._open_model(place)
        elif kind == "result":
            self._open_result(place)
        elif len(models) == 1 and not afresh:
            self._open_model(models[0])
        elif models and not afresh:
            with self.changes:
                self.drop_new()
                self.folder = place
                self.recent = list(dict.fromkeys([*sorted(models), *self.recent]))
        else:
            self._in_background(NewStudy(place), "looking at the files", lambda new, _: new.recognised())

    def open_example(self, name: str, folder: str) -> None:
        """One that was copied there before is opened as it now is."""
        model = start.absolute(folder) / f"{name}.cpd"
        self._open_model(model if model.is_file() else starter.from_template(model.name, model.parent))

    def set_role(self, names: list[str], role: str) -> None:
        with self.changes:
            if self.new and self.new.study and not self.new.doing:
                study = self.new.study.with_role(names, starter.FileRole(role))
                self.new = replace(self.new, study=study, mistakes=())

    def create(self, folder: str, name: str) -> None:
        target, cache = start.absolute(folder) / name, ReadCache()

        def write(new: NewStudy, runtime: Runtime) -> None:
            warnings = new.write(target, cache, runtime)
            raise_if_cancelled()
            self._open_model(target, cache=cache, warnings=tuple(warnings))

        if self.new and self.new.study and not self.new.doing:
            self._in_background(self.new, "trying each correction", write)

    def drop_new(self) -> None:
        with self.changes:
            self._is_dropped.set()
            self.new, self._is_dropped = None, threading.Event()

    def quit(self) -> None:
        with self.changes:
            self._is_dropped.set()
            self.quitting.set()

    def _in_background(
        self, new: NewStudy, doing: str, work: Callable[[NewStudy, Runtime], NewStudy | None]
    ) -> None:
        def show(shown: NewStudy | None) -> None:
            with self.changes.lock:
                if not is_dropped.is_set() and shown != self.new:
                    self.new = shown
                    self.changes.announce()

        def report(progress: Progress) -> None:
            """Files are read again and again between the corrections, so that says nothing."""
            if progress.phase is not Phase.READING:
                show(replace(new, doing=progress.stage))

        def run() -> None:
            try:
                with suppress(Cancelled), watching(runtime := Runtime(progress=report, cancel=is_dropped)):
                    show(work(new, runtime))
            except Exception as error:
                show(replace(new, mistakes=diagnostics_of(error)))

        with self.changes:
            self.drop_new()
            new, is_dropped = replace(new, mistakes=()), self._is_dropped
            self.new = replace(new, doing=doing)
        threading.Thread(target=run, daemon=True).start()

    def _open_result(self, folder: Path) -> None:
        result = store.open_result(folder)
        pipeline.model_file_of(result)
        name = result.record.model_name
        places = (result.record.model_folder / name, folder / name, folder / f"as-run-{name}")
        if (model := next((place for place in places if place.is_file()), None)) is None:
            remedy = f"Put it back, or read {folder / 'report.html'}."
            raise mistake("model-unreadable", f"The model of this result, {places[0]}, is gone.", remedy)
        self._open_model(model, folder)

    def _open_model(
        self,
        path: Path,
        result_folder: Path | None = None,
        cache: ReadCache | None = None,
        warnings: tuple[Diagnostic, ...] = (),
    ) -> None:
        session, copies = self.session, []
        if not session or session.document.path != path or result_folder not in (None, session.result_folder):
            if earlier := session:
                earlier.require_idle()
            session = Session(path, self.changes, result_folder, cache)
            copies = earlier.close() if earlier else []
        start.remember_model(path)
        with self.changes:
            self.drop_new()
            self.session, self.folder = session, path.parent
            self.opened += 1
            self.recent = list(dict.fromkeys([path, *self.recent]))
            if copies:
                warnings += (
                    Diagnostic("", f"Text of the other model that was not saved is in {copies[0]}."),
                )
            if warnings:
                session.notice = Notice("warning", warnings)


def _is_model(path: Path) -> bool:
    """A YAML file among data may be anything."""
    try:
        return path.suffix.lower() == ".cpd" or bool(tensors_of(read_model(path)))
    except CpdslError:
        return False
