"""The one path from a model to a saved result, for the command line, the Python interface and editors."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cpdsl import ir, pipeline, studies, syntax, tree
from cpdsl.check import equations
from cpdsl.dataset import Inputs
from cpdsl.errors import CpdslError, Diagnostic, mistake
from cpdsl.lower import lower
from cpdsl.plan import Plan
from cpdsl.result import Result
from cpdsl.runtime import Runtime, watching
from cpdsl.store.fingerprints import is_as_fitted
from cpdsl.store.user_files import rewrite
from cpdsl.workspace import fitting
from cpdsl.workspace.cache import ReadCache
from cpdsl.workspace.fitting import SavedFit

if TYPE_CHECKING:
    from cpdsl.workspace.preparing import SavedData

__all__ = ["Checked", "ReadCache", "SavedFit", "Workspace"]

_HERE = Runtime()


@dataclass(frozen=True)
class Checked:
    """What a check learnt. Each part is None if a mistake stood before it."""

    diagnostics: tuple[Diagnostic, ...]
    inputs: Inputs | None = None  # holds whatever could be read, mistakes or not
    model: ir.Model | None = None
    plan: Plan | None = None
    bug: Exception | None = None  # also among the diagnostics

    @property
    def ok(self) -> bool:
        return self.plan is not None

    def required(self) -> Checked:
        if not self.ok:
            raise self.bug or CpdslError(*self.diagnostics)
        return self

    def explanation(self) -> str:
        assert self.required().model and self.model
        return f"{equations(self.model)}\n\nPlan\n{self.plan}"


@dataclass(frozen=True)
class Workspace:
    """A model's text and overrides. A change gives a new workspace with the same cache."""

    job: pipeline.Job
    cache: ReadCache = field(default_factory=ReadCache)

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        params: Mapping[str, float | str] = {},
        data: Mapping[str, Any] = {},
    ) -> Workspace:
        return cls(pipeline.Job(syntax.read_model(path), Path(path).parent.absolute(), params, data))

    @property
    def file(self) -> tree.ModelFile:
        return self.job.file

    @property
    def path(self) -> Path:
        return self.job.folder / Path(self.file.name).name

    def with_file(self, file: tree.ModelFile) -> Workspace:
        """Such as one from `syntax.editing`."""
        return replace(self, job=replace(self.job, file=file))

    def with_text(self, text: str) -> Workspace:
        """Whatever is wrong with it is for `check` to tell."""
        try:
            return self.with_file(syntax.parse_named(text, self.file.name))
        except CpdslError as error:
            return self.with_file(
                tree.ModelFile((), self.file.name, text, error.diagnostics, syntax=self.file.syntax)
            )

    def save_model(self, on_disk: Workspace) -> None:
        """Writes the text in one step. Raises instead, unless the file is still that of `on_disk`."""
        rewrite(self.path, self.file.text, on_disk.file.text)

    @contextmanager
    def _running(self, runtime: Runtime) -> Iterator[None]:
        with self.cache.active(), watching(runtime):
            yield

    def prepared(
        self, tensor: str | None = None, steps: int | None = None, runtime: Runtime = _HERE
    ) -> Inputs:
        """The data, with its mistakes as diagnostics; if asked, of one `tensor` after its first `steps`."""
        kept = [
            replace(s, steps=s.steps[:steps]) if isinstance(s, tree.TensorDeclaration) else s
            for s in self.file.statements
            if not isinstance(s, tree.TensorDeclaration) or tensor in (None, s.name.name)
        ]
        declared = {s.name.name for s in self.file.statements if isinstance(s, tree.TensorDeclaration)}
        if tensor not in (None, *declared):
            return Inputs({}, mistake("unknown-name", f"The model has no tensor {tensor}.").diagnostics)
        data = {n: given for n, given in self.job.data.items() if n not in declared or tensor in (None, n)}
        with self._running(runtime):
            return pipeline.read_job(
                replace(self.job, file=replace(self.file, statements=tuple(kept)), data=data), runtime
            )

    def compile(self, runtime: Runtime = _HERE) -> pipeline.Compiled:
        with self._running(runtime):
            return pipeline.compile_job(self.job, runtime)

    def check(self, runtime: Runtime = _HERE, read: Callable[[], Inputs] | None = None) -> Checked:
        """Raises nothing but a cancel. `read` stands in for `prepared`, if the caller keeps its outcome."""
        found = Checked(())
        try:
            found = replace(found, inputs=read() if read else self.prepared(runtime=runtime))
            model = (compiled := pipeline.compile_job(self.job, runtime, found.inputs)).model
            found = replace(found, model=model, diagnostics=model.warnings)
            plan = studies.interval_plan(compiled) if model.intervals else lower(model, runtime.memory).plan
            return replace(found, plan=plan, diagnostics=(*model.warnings, *plan.warnings))
        except CpdslError as error:
            return replace(found, diagnostics=(*found.diagnostics, *error.diagnostics))
        except Exception as error:
            failure = Diagnostic("bug", f"The check failed inside cpdsl: {error!r}.")
            return replace(found, diagnostics=(*found.diagnostics, failure), bug=error)

    def fit(self, runtime: Runtime = _HERE) -> Result:
        with self._running(runtime):
            return fitting.fit(self.compile(runtime), runtime)

    def fit_into(self, folder: str | os.PathLike[str], runtime: Runtime = _HERE) -> SavedFit:
        """Holds the folder from the start, keeps checkpoints in it, and resumes from the job's own."""
        with self._running(runtime):
            return fitting.fit_into(Path(folder), lambda: self.compile(runtime), runtime)

    def prepare_into(
        self, folder: str | os.PathLike[str], format: str, runtime: Runtime = _HERE
    ) -> SavedData:
        from cpdsl.workspace.preparing import prepare_into  # brings the exports, which a fit does without

        return prepare_into(Path(folder), format, self.job, lambda: self.prepared(runtime=runtime), runtime)

    def scan(
        self,
        runtime: Runtime = _HERE,
        ranks: Iterable[int] | None = None,
        param: tuple[str, Iterable[float]] | None = None,
    ) -> studies.Scan:
        with self._running(runtime):
            return studies.scan(self.job, runtime, ranks=ranks, param=param)

    def is_current(self, result: Result, inputs: Inputs) -> bool:
        """Whether a result is of these statements and params, and of the `inputs` that a check has read."""
        try:
            then = pipeline.model_file_of(result)
        except CpdslError:
            return False
        is_same_model = then == self.file and dict(result.record.params) == dict(self.job.params)
        is_read = bool(inputs.datasets) and all(name in inputs.datasets for name in result.tensors)
        return is_same_model and is_read and is_as_fitted(inputs, result.memories, result.tensors)
