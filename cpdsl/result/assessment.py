"""The figures and findings of a fit. Each field's name is its key in summary.json, and so part of the format.

A field that has a default is written only when it differs from that, and older results may lack it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from cpdsl.result.names import printable
from cpdsl.result.table import plain

FORMAT = 1
Level = Literal["good", "note", "warning", "bad"]


@dataclass(frozen=True)
class Edit:
    """A change to the model file, in the text syntax: a step or statement to add, or a new rank."""

    kind: Literal["step", "statement", "rank"]
    text: str


@dataclass(frozen=True)
class Finding:
    """One thing to say about a fit: what it concerns, and what to do about it."""

    code: str
    message: str
    remedy: str
    level: Level = "warning"
    tensor: str = ""
    components: tuple[int, ...] = ()  # from 1, as they are reported
    samples: tuple[str, ...] = ()
    mode: str = ""  # along which it shows
    edits: tuple[Edit, ...] = ()  # together they are the remedy

    @property
    def text(self) -> str:
        return printable(f"{self.message} {self.remedy}".strip())


@dataclass(frozen=True)
class Outlier:
    name: str
    high: tuple[str, ...]  # "residual", "leverage" or both
    leverage: float
    sse: float


@dataclass(frozen=True)
class TermFigures:
    """Of a further cp(...) in a sum."""

    factors: tuple[str, ...]
    component_variance: tuple[float, ...]
    core_consistency: float | None


@dataclass(frozen=True)
class BaselineFigures:
    mode: str
    degree: int
    rank: int


@dataclass(frozen=True, kw_only=True)
class TensorFigures:
    rank: int
    sse: float
    explained_variance: float | None
    core_consistency: float | None
    core_consistency_reason: str = ""
    component_variance: tuple[float, ...]
    shape: tuple[int, ...]
    modes: tuple[str, ...]
    sample_mode: str
    factors: tuple[str, ...]
    observed: int
    missing: int
    sum_squares: float
    coherence: Mapping[str, float]
    weights_condition: float | None
    weights_condition_bound: float | None
    outliers: tuple[Outlier, ...]
    weight: float
    added: tuple[TermFigures, ...] = ()
    baseline: BaselineFigures | None = None
    downweighted: float | None = None
    sd: float | None = None  # where it was estimated
    signal_noise: Mapping[str, float] | None = None  # its floor, gain and relative part, where estimated
    deviance: float | None = None  # of counts
    dispersion: float | None = None  # their variance over that of Poisson noise

    @property
    def components(self) -> str:
        """'3 components', or for a sum '3 + 1 components'."""
        ranks = [self.rank, *(len(term.component_variance) for term in self.added)]
        return f"{' + '.join(map(str, ranks))} component{'s' * (ranks != [1])}"

    @property
    def percent_missing(self) -> float:
        return 100 * self.missing / max(self.missing + self.observed, 1)


@dataclass(frozen=True)
class ConstraintCheck:
    statement: str
    violation: float
    limit: float
    holds: bool


@dataclass(frozen=True)
class CouplingGap:
    statement: str
    sd: float
    difference: float  # the root mean square between its sides


@dataclass(frozen=True)
class RankChoice:
    """What `rank=auto` chose, and why."""

    tensor: str
    factors: tuple[str, ...]  # which tell the terms of a sum apart
    rank: int
    reasons: tuple[str, ...]
    doubts: tuple[str, ...]  # none, if it is sure
    held_out: Mapping[str, float | None]  # the error at each rank that was tried, in percent


@dataclass(frozen=True)
class IntervalFigures:
    """Of `intervals(time)`."""

    count: int
    trust: Mapping[str, int]  # how many compounds are good, fair and poor
    width: float  # of a usual peak, at half height
    drift: float  # the greatest
    statements: tuple[str, ...]  # the structure and constraints of each interval's fit
    unit: str = ""  # of the times; "scans" where the runs have no times


@dataclass(frozen=True)
class Provenance:
    model: str
    seed: int
    params: Mapping[str, float]
    overrides: Mapping[str, Mapping[str, Any]]  # of "params" and of "data"
    inputs: Mapping[str, str]  # each file's SHA-256
    arrays: Mapping[str, Any]  # shape and sum of squares of data from Python
    versions: Mapping[str, str]


@dataclass(frozen=True)
class SplitHalf:
    passed: bool
    threshold: float
    lowest: float | None = None
    comparisons: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True)
class Merit:
    component: int
    lod: float | None
    rmsep: float | None
    rmsecv: float | None


@dataclass(frozen=True, kw_only=True)
class Assessment:
    format: int
    converged: bool
    objective: float
    iterations: int
    starts: int
    starts_at_best: int
    start_losses: tuple[float, ...]
    start_agreement: tuple[float, ...]
    method: str
    tolerance: float
    tensors: Mapping[str, TensorFigures]
    constraints: tuple[ConstraintCheck, ...]
    couplings: tuple[CouplingGap, ...]
    penalties: tuple[str, ...]
    stages: tuple[str, ...] | None = None
    strengths: Mapping[str, Any]
    atoms: Mapping[str, Sequence[Sequence[str]]]
    warnings: tuple[Finding, ...]
    remarks: tuple[Finding, ...] = ()
    notes: tuple[str, ...]
    analyses: Mapping[str, Any]  # each as its study wrote it; what others read of them is typed below
    record: Provenance | None  # None, written as {}, for a simulation or a part of a study
    interrupted: bool = False
    rank_choices: tuple[RankChoice, ...] = ()
    intervals: IntervalFigures | None = None
    prediction: Mapping[str, Any] | None = None
    simulation: Mapping[str, Any] | None = None

    def to_json(self) -> dict[str, Any]:
        return to_json(self) | ({} if self.record else {"record": {}})

    @staticmethod
    def from_json(summary: Mapping[str, Any]) -> "Assessment":
        return from_json(Assessment, summary)

    @property
    def kind(self) -> Literal["fit", "prediction", "simulation"]:
        return "prediction" if self.prediction else "simulation" if self.simulation else "fit"

    @property
    def split_half(self) -> SplitHalf | None:
        return from_json(SplitHalf | None, self.analyses.get("split_half"))

    @property
    def merits(self) -> dict[str, Merit]:
        """By analyte. In results of 0.1 the standards' cross-validation is called rmsep."""
        stored = self.analyses.get("calibrate", {}).get("analytes", {})
        return {
            name: from_json(Merit, own if "rmsecv" in own else own | {"rmsecv": own["rmsep"], "rmsep": None})
            for name, own in stored.items()
        }


def to_json(value: Any) -> Any:
    if is_dataclass(value):
        parts = ((each, getattr(value, each.name)) for each in fields(value))
        return {f.name: to_json(part) for f, part in parts if f.default is MISSING or part != f.default}
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    return [to_json(item) for item in value] if isinstance(value, tuple | list) else plain(value)


def from_json(kind: Any, value: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:  # with None
        return None if value in (None, {}) else from_json(arguments[0], value)
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{f.name: from_json(f.type, value[f.name]) for f in fields(kind) if f.name in value})
    if origin is Mapping:
        return {key: from_json(arguments[1], item) for key, item in value.items()}
    return tuple(from_json(arguments[0], item) for item in value) if origin is tuple else value
