"""A checked model: data terms whose factors are expressions of unknowns, and rules on those expressions.

Matrices here are the right way up, `[row, column]`, and positions count from 0.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np

from cpdsl.constraints.rule import Rule
from cpdsl.constraints.slices import SliceRule
from cpdsl.constraints.structures import Structure
from cpdsl.dataset import Axis, Dataset
from cpdsl.errors import Diagnostic, Span
from cpdsl.losses import Cauchy, Loss
from cpdsl.thresholds import LIMITS


@dataclass(frozen=True)
class Origin:
    """The statement that something came from."""

    text: str
    span: Span | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Unknown:
    """A matrix to be found. A varying factor is its slices' matrices, one below the other."""

    name: str
    shape: tuple[int, int]
    is_complex: bool = False
    slices: tuple[int, ...] = ()  # of a varying factor: the rows of each slice


@dataclass(frozen=True, eq=False)
class Known:
    name: str  # a declared name, or a spelling such as bspline(12)
    values: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


@dataclass(frozen=True, eq=False)
class MatrixExpr:
    """Chosen rows and columns of a product, such as `W @ Cc @ H`. None chooses all, in order.

    Defined names are already replaced by their definitions, and no unknown occurs twice.
    """

    parts: tuple[Known | Unknown, ...]
    rows: np.ndarray | None = None
    columns: np.ndarray | None = None

    @cached_property
    def unknowns(self) -> tuple[Unknown, ...]:
        return tuple(part for part in self.parts if isinstance(part, Unknown))

    @property
    def shape(self) -> tuple[int, int]:
        rows = self.parts[0].shape[0] if self.rows is None else len(self.rows)
        return rows, self.parts[-1].shape[1] if self.columns is None else len(self.columns)

    def take(self, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> MatrixExpr:
        def within(outer: np.ndarray | None, inner: np.ndarray | None) -> np.ndarray | None:
            return outer if inner is None else inner if outer is None else outer[inner]

        return MatrixExpr(self.parts, within(self.rows, rows), within(self.columns, columns))

    def evaluate(self, unknowns: Mapping[str, np.ndarray]) -> np.ndarray:
        product = reduce(
            np.matmul, [p.values if isinstance(p, Known) else unknowns[p.name] for p in self.parts]
        )
        product = product if self.rows is None else product[self.rows]
        return product if self.columns is None else product[:, self.columns]


@dataclass(frozen=True, eq=False)
class Matrix:
    """A name that the result reports: every factor, unknown and defined matrix, and every known in use."""

    name: str
    expr: MatrixExpr
    rows: Axis  # of a shared factor: every label of every data set. Of a varying factor: the slices.
    columns: Axis  # of a dictionary: the atoms, which are also the rows of its coefficients
    mode: str = ""  # the mode that its rows run along, if any
    is_vector: bool = False  # explicit weights: one row, reported as a vector
    slice_axes: tuple[Axis, ...] = ()  # of a varying factor
    definition: Origin | None = None  # the statement `C = D @ S`


@dataclass(frozen=True)
class SignalNoise:
    """A variance of floor² + gain |m| + (relative m)² at the signal m: dark, shot and flicker noise."""

    floor: float
    gain: float = 0.0
    relative: float = 0.0

    def __str__(self) -> str:
        return f"signal({', '.join(f'{name}={value:.3g}' for name, value in vars(self).items() if value)})"

    def sd(self, signal: np.ndarray) -> np.ndarray:
        size = np.abs(signal)
        return np.sqrt(self.floor**2 + size * (self.gain + self.relative**2 * size))

    def times(self, factor: float) -> SignalNoise:
        return SignalNoise(self.floor * factor, self.gain * factor**2, self.relative * factor)


@dataclass(frozen=True, eq=False)
class Noise:
    """In the units of the reported fit. Keys are mode positions."""

    level: float | None = None
    cell_sd: np.ndarray | None = None  # the data's shape; positive wherever the data is observed
    mode_sd: Mapping[int, np.ndarray] = field(default_factory=dict)
    covariance: Mapping[int, np.ndarray] = field(default_factory=dict)  # given or ar1; positive definite
    estimated: tuple[int, ...] = ()
    estimates_level: bool = False  # unless `level` is already filled in
    robust: bool = False
    outlier_scale: float | None = None  # once fitted: the whitened residual at which a cell counts half
    estimated_rows: tuple[int, ...] = ()  # modes with a level for each row; once fitted it is in `mode_sd`
    signal: SignalNoise | None = None
    estimates_signal: bool = False  # once fitted it is in `signal`
    counts: bool = False  # Poisson
    counted: np.ndarray | None = None  # once fitted: the counts, even if a term's data are less other terms

    @property
    def is_stated(self) -> bool:
        has_cells = self.cell_sd is not None or self.signal is not None or self.counts
        return self.level is not None or has_cells or bool(self.mode_sd or self.covariance)

    @property
    def follows_signal(self) -> bool:
        """Then `cell_sd` is filled in from the fitted model."""
        return self.counts or self.signal is not None or self.estimates_signal

    @property
    def loss(self) -> Loss:
        return Cauchy(self.outlier_scale or np.inf) if self.robust or self.outlier_scale else Loss()


@dataclass(frozen=True)
class Varying:
    """The factor of `mode` has a matrix for each row of `across`, which are called slices.

    Such a tensor has three modes.
    """

    structure: Structure
    mode: int
    across: int
    origin: Origin
    options: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Baseline:
    """A background that is a polynomial along `mode`, with its own coefficients in each row of `across`.

    In the other modes it has `rank` shapes, which all those rows share. `summands` spells it out as CP.
    """

    mode: int
    across: int
    degree: int
    rank: int
    origin: Origin
    shapes: Mapping[int, np.ndarray] = field(default_factory=dict)  # by mode, where a fit has found them
    is_positive: bool = False  # under counts


@dataclass(frozen=True, eq=False)
class Term:
    """`X ~ cp(...)`. Row i of `factors[n]` goes with row i of the data's mode n.

    Where rows were matched by label, `factor_rows[n]` gives each data row's place in the named matrix,
    and `factors[n]` has that selection applied. A varying factor is a bare Unknown with `slices`, or a
    block-diagonal known basis times an unknown.

    In a sum, the term itself is the first `cp(...)`. Read the others through `summands`.
    """

    name: str
    modes: tuple[str, ...]
    data: Dataset
    rank: int
    factor_names: tuple[str, ...]
    factors: tuple[MatrixExpr, ...]
    factor_rows: tuple[np.ndarray | None, ...]
    origin: Origin
    weights_name: str = ""
    weights: MatrixExpr | None = None  # 1 × rank
    noise: Noise = field(default_factory=Noise)
    varying: Varying | None = None  # its structure; None for plain CP
    added: tuple[Term, ...] = ()  # each further cp(...); the data and noise that count are this term's
    baseline: Baseline | None = None
    is_baseline: bool = False  # it spells out another term's baseline, and has no components

    def varies(self, mode: int) -> bool:
        """This mode's factor has a matrix for each slice."""
        return self.varying is not None and self.varying.mode == mode

    @property
    def has_untied_slices(self) -> bool:
        """Then it is one matrix, and only constraints can make its factors unique."""
        return self.varying is not None and self.varying.structure.rule is None

    def slice_rule(self, slices: np.ndarray | None = None) -> SliceRule | None:
        """What ties its slices together, or some of them."""
        if not (self.varying and self.varying.structure.rule):
            return None
        axes = self.data.axes_of_slices(self.varying.mode, self.varying.across)
        values = [axis.positions for axis in axes]
        values = values if slices is None else [values[n] for n in slices]
        return self.varying.structure.rule.on(values, self.varying.options)

    @property
    def why_no_errors(self) -> str:
        """Empty if standard errors can be computed."""
        if self.data.values.dtype.kind == "c":
            return "its cells are complex"
        if self.data.cells > LIMITS.most_cells:
            return f"it has {self.data.cells:,} cells, and the limit is {LIMITS.most_cells:,}"
        return (
            ""
            if isinstance(self.data.values, np.ndarray)
            else "it is too large for memory, and stays on disk"
        )

    @property
    def varying_modes(self) -> tuple[int, int] | None:
        return (self.varying.mode, self.varying.across) if self.varying else None

    @property
    def slice_sizes(self) -> list[int]:
        """The rows of each matrix of its varying factor."""
        assert self.varying
        return [axis.size for axis in self.data.axes_of_slices(self.varying.mode, self.varying.across)]


@dataclass(frozen=True, eq=False)
class Constraint:
    """A set or penalty on an expression. One statement may give several, for instance one for each slice."""

    target: MatrixExpr
    rule: Rule
    origin: Origin


@dataclass(frozen=True, eq=False)
class Coupling:
    """`left ~ normal(right, sd=...)`, or with no `sd` an equation that defines no name.

    The sides have one shape and their rows are matched. An equation has unknowns on both sides.
    """

    left: MatrixExpr
    right: MatrixExpr
    sd: float | None
    origin: Origin


MethodName = Literal[
    "auto",
    "als",
    "projected_als",
    "projected_gradient",
    "proximal_gradient",
    "ao_admm",
    "unit_gradient",
    "unit_gradient_optimal",
]


@dataclass(frozen=True, eq=False)
class Settings:
    starts: int | None = None  # None: as many as it takes to confirm the best fit
    seed: int = 0
    tolerance: float = 1e-8
    max_iterations: int = 10_000
    method: MethodName = "auto"
    method_options: Mapping[str, float] = field(default_factory=dict)  # ridge; alpha, beta
    compress: Literal["auto", "off"] | tuple[int, ...] = "auto"
    init: Mapping[str, np.ndarray] = field(default_factory=dict)  # by Matrix name, in its shape; NaN is unset
    init_folder: str = ""  # `init="DIR"` as written; the driver turns it into `init`
    origin: Origin | None = None


@dataclass(frozen=True, eq=False)
class InternalStandard:
    name: str
    amounts: np.ndarray  # in each sample; NaN where that is not known
    component: int | None  # None: the one of that name, or else the one that makes the lines straight
    is_listed: bool  # among the concentrations


@dataclass(frozen=True, eq=False)
class Analysis:
    """One of `tree.ANALYSES`, with its checked options."""

    name: str
    options: Mapping[str, Any]
    origin: Origin


@dataclass(frozen=True)
class AutoRank:
    """A `rank=auto` that no other statement settles, with the value at which the model was checked."""

    tensor: str
    factors: tuple[str, ...]  # which tell the terms of a sum apart
    rank: int
    origin: Origin


@dataclass(frozen=True, eq=False)
class Intervals:
    """`intervals(time)`: the model's one tensor is (run, time, channel), and is fitted stretch by stretch."""

    origin: Origin
    table: np.ndarray | None = None  # from `at=`: from, to and rank (or NaN), ascending and apart


@dataclass(frozen=True, eq=False)
class Model:
    unknowns: tuple[Unknown, ...]
    matrices: Mapping[str, Matrix]
    terms: tuple[Term, ...]
    constraints: tuple[Constraint, ...] = ()
    couplings: tuple[Coupling, ...] = ()
    settings: Settings = field(default_factory=Settings)
    analyses: tuple[Analysis, ...] = ()
    params: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what checking did to the inputs, such as interpolating a known
    warnings: tuple[Diagnostic, ...] = ()
    auto_ranks: tuple[AutoRank, ...] = ()  # for the data to choose
    intervals: Intervals | None = None
