"""The Python interface."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from cpdsl import pipeline, result, store, studies, syntax, tree
from cpdsl.cluster import Cluster
from cpdsl.errors import CpdslError, Diagnostic
from cpdsl.runtime import CancelToken, Progress, Runtime, memory_size
from cpdsl.workspace import ReadCache, Workspace

Data = Mapping[str, Any] | None
Params = Mapping[str, float | str] | None
Place = str | PathLike[str]
MemorySize = float | str | None  # bytes, or a size such as "1.5G"


def _runtime(memory: MemorySize, client: Any, progress: Callable[[Progress], None] | None = None) -> Runtime:
    """`client` is a Dask Client, or None to run on this computer."""
    limit = memory_size(memory) if isinstance(memory, str) else None if memory is None else int(memory)
    return Runtime(limit, None if client is None else Cluster(client), progress)


def _by_name(**arguments: object) -> None:
    for name, given in arguments.items():
        if not isinstance(given, Mapping | None):
            example = '{"X": values}' if name == "data" else '{"R": 4}'
            raise TypeError(f"`{name}` takes a dict such as {example}, not {type(given).__name__}.")


class Result(result.Result):
    """A fitted model. `result["A"]` gives any named matrix, and `result.summary` the dict of summary.json."""

    @classmethod
    def of(cls, fitted: result.Result) -> "Result":
        return cls(**{each.name: getattr(fitted, each.name) for each in fields(fitted)})

    def save(self, folder: Place) -> Path:
        return store.save(self, folder)

    def export(self, format: str, path: Place) -> list[Path]:
        from cpdsl.export import export

        return export(self, format, path)

    def predict(self, data: Mapping[str, Any], *, memory: MemorySize = None, client: Any = None) -> "Result":
        """The scores of new samples, from the stored preparation and loadings."""
        _by_name(data=data)
        return Result.of(studies.predict(self, data, _runtime(memory, client)))


@dataclass(frozen=True)
class Model:
    """A model file that has been read. `data` supplies or overrides inputs, and `params` its params."""

    file: tree.ModelFile
    folder: Path
    _cache: ReadCache = field(default_factory=ReadCache, repr=False, compare=False)

    def _workspace(self, data: Data, params: Params) -> Workspace:
        _by_name(data=data, params=params)
        return Workspace(pipeline.Job(self.file, self.folder, params or {}, data or {}), self._cache)

    def check(self, data: Data = None, params: Params = None) -> tuple[Diagnostic, ...]:
        """Raises one CpdslError with every mistake, or gives the warnings."""
        return self._workspace(data, params).check().required().diagnostics

    def explain(self, data: Data = None, params: Params = None) -> str:
        """The model as equations, and the solver plan with its reasons."""
        return self._workspace(data, params).check().explanation()

    def prepare(self, data: Data = None, params: Params = None) -> dict[str, Any]:
        """Each tensor as it would be fitted, as an xarray DataArray."""
        from cpdsl.export.tensors import labelled_array
        from cpdsl.workspace.preparing import prepared_tensors

        workspace = self._workspace(data, params)
        tensors = prepared_tensors(workspace.job, workspace.prepared(), Runtime())
        return {each.name: labelled_array(each.data, each.modes, each.name).copy() for each in tensors}

    def fit(
        self,
        data: Data = None,
        params: Params = None,
        *,
        progress: Callable[[Progress], None] | None = None,
        memory: MemorySize = None,
        client: Any = None,
        device: str = "cpu",
        cancel: CancelToken | None = None,
    ) -> Result:
        runtime = replace(_runtime(memory, client, progress), device=device, cancel=cancel)
        return Result.of(self._workspace(data, params).fit(runtime))

    def scan(
        self,
        data: Data = None,
        params: Params = None,
        *,
        ranks: Iterable[int] | None = None,
        param: tuple[str, Iterable[float]] | None = None,
        memory: MemorySize = None,
        client: Any = None,
    ) -> "studies.Scan":
        """Compare ranks, or the values of a param, as in `param=("lam", [0.1, 1])`, and recommend one."""
        return self._workspace(data, params).scan(_runtime(memory, client), ranks, param)

    def simulate(
        self,
        data: Data = None,
        params: Params = None,
        *,
        sizes: Mapping[str, int] | None = None,
        noise: float = 0.02,
        seed: int = 0,
        is_complex: bool | None = None,
    ) -> "studies.Simulation":
        """Draw data, and the truth behind it. `sizes` are by mode, and `noise` is relative to the signal."""
        drawn = studies.simulate(self._workspace(data, params).job, sizes, noise, seed, is_complex)
        return replace(drawn, truth=Result.of(drawn.truth))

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


def verify(
    stored: result.Result | Place, data: Data = None, *, memory: MemorySize = None, client: Any = None
) -> "studies.Verification":
    """Fit a stored result again and compare. `data` gives what came from Python the first time."""
    return studies.verify(stored, _runtime(memory, client), data)


def compare(first: result.Result | Place, second: result.Result | Place) -> "studies.Comparison":
    """Match the components of two results, and say how alike they are."""
    return studies.compare(first, second)
