"""The Python interface."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any

from cpdsl import pipeline, result, store, syntax, tree
from cpdsl.check import equations
from cpdsl.errors import CpdslError, Diagnostic
from cpdsl.runtime import Progress, Runtime
from cpdsl.solve import plan_for

Data = Mapping[str, Any] | None
Params = Mapping[str, float | str] | None
Place = str | PathLike[str]


class Result(result.Result):
    """A fitted model. `result["A"]` gives any named matrix, and `result.summary` the dict of summary.json."""

    @classmethod
    def of(cls, fitted: result.Result) -> "Result":
        return cls(**{field.name: getattr(fitted, field.name) for field in fields(fitted)})

    def save(self, folder: Place) -> Path:
        return store.save(self, folder)

    def export(self, format: str, path: Place) -> list[Path]:
        from cpdsl.export import export

        return export(self, format, path)


@dataclass(frozen=True)
class Model:
    """A model file that has been read. `data` supplies or overrides inputs, and `params` its params."""

    file: tree.ModelFile
    folder: Path

    def _compile(self, data: Data, params: Params, runtime: Runtime) -> pipeline.Compiled:
        return pipeline.compile_job(pipeline.Job(self.file, self.folder, params or {}, data or {}), runtime)

    def check(self, data: Data = None, params: Params = None) -> tuple[Diagnostic, ...]:
        """Raises one CpdslError with every mistake, or gives the warnings."""
        model = self._compile(data, params, Runtime()).model
        return (*model.warnings, *plan_for(model, Runtime()).warnings)

    def explain(self, data: Data = None, params: Params = None) -> str:
        """The model as equations, and the solver plan with its reasons."""
        model = self._compile(data, params, Runtime()).model
        return f"{equations(model)}\n\nPlan\n{plan_for(model, Runtime())}"

    def fit(
        self, data: Data = None, params: Params = None, *, progress: Callable[[Progress], None] | None = None
    ) -> Result:
        runtime = Runtime(progress=progress)
        return Result.of(pipeline.fit(self._compile(data, params, runtime), runtime))

    def __str__(self) -> str:
        return self.file.text


def _readable(file: tree.ModelFile, folder: Path) -> Model:
    if any(diagnostic.severity == "error" for diagnostic in file.diagnostics):
        raise CpdslError(*file.diagnostics)
    return Model(file, folder.absolute())


def load(path: Place) -> Model:
    """A model file: YAML if its name ends in .yaml or .yml, and otherwise the text grammar."""
    return _readable(syntax.read_model(path), Path(path).parent)


def parse(text: str, folder: Place = ".") -> Model:
    """A model in the text grammar, whose paths count from `folder`."""
    return _readable(syntax.parse_text(text), Path(folder))


def open_result(folder: Place) -> Result:
    return Result.of(store.open_result(folder))
