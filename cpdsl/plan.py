"""A solver plan: everything that the engine needs, with the reason for each choice.

Arrays are transposed stacks, `[start, column, row]`, as in `constraints.rule`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from cpdsl.constraints.rule import Rule
from cpdsl.constraints.slices import SliceRule
from cpdsl.dataset import Slabs
from cpdsl.errors import Diagnostic
from cpdsl.kernels.block_diagonal import Matrix
from cpdsl.losses import Loss
from cpdsl.thresholds import LIMITS


@dataclass(frozen=True, eq=False)
class View:
    """A matrix computed from variables: the product of `parts`, then some of its rows, then scaled.

    A part is a variable's name or a constant. `rows` holds no row twice.
    """

    parts: tuple[str | Matrix, ...]
    shape: tuple[int, int]  # columns, rows
    rows: np.ndarray | None = None
    row_scale: np.ndarray | None = None

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(part for part in self.parts if isinstance(part, str))

    @cached_property
    def is_bare(self) -> bool:
        return len(self.parts) == len(self.variables) == 1 and self.rows is None and self.row_scale is None


@dataclass(frozen=True, eq=False)
class Slot:
    """One factor of a tensor. Slots of one mode multiply entry by entry.

    The mode's rows form a grid, and `grid` has a 1 where the slot is constant: explicit weights are
    (1, 1), and with stacked slices their scores are (slices, 1) and the varying factor (slices, rows).
    """

    view: View
    mode: int
    grid: tuple[int, int]


@dataclass(frozen=True, eq=False)
class ComputedSlabs:
    """`Slabs` that are worked out from others on each read. For a cluster, `read` must pickle."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, int], np.ndarray]


@dataclass(frozen=True, eq=False)
class Cells:
    """The cost `sum(weights * |data - model|²)`. `weighted` is `weights * data`, and zero where missing."""

    weighted: np.ndarray | Slabs
    weights: np.ndarray | Slabs | None  # size 1 along any mode in which they do not change
    total: float  # the cost of a model that is all zero


@dataclass(frozen=True, eq=False)
class Correlation:
    """Noise correlated along modes in which cells are missing. Keys are modes."""

    whiteners: Mapping[int, np.ndarray]


@dataclass(frozen=True, eq=False)
class PlannedTensor:
    name: str
    cells: Cells
    slots: tuple[Slot, ...]
    rank: int
    weight: float = 1.0
    core_shape: tuple[int, ...] | None = None  # where the starts run on a compressed copy
    carrier: int | None = None  # the slot that is free to take each component's size
    correlation: Correlation | None = None
    loss: Loss = field(default_factory=Loss)  # of the residuals, weighted as the cells are
    padding: np.ndarray | None = None  # true for the cells that only make slices equally long
    count_scales: tuple[np.ndarray, ...] = ()  # Poisson: the cells are counts times these, along each mode
    count_offset: float = 0.0  # added to every count and its mean
    added: tuple[PlannedTensor, ...] = ()  # the other terms of a sum, which differ in slots, rank and carrier
    baseline: tuple[int, int] | None = None  # of a baseline: the slot of its polynomials, and their number

    @property
    def is_baseline(self) -> bool:
        return self.baseline is not None

    @property
    def summed_rank(self) -> int:
        return self.rank + sum(each.rank for each in self.added)


@dataclass(frozen=True, eq=False)
class SoftCoupling:
    """The cost `weight * |left - right|²`."""

    left: View
    right: View
    weight: float


@dataclass(frozen=True, eq=False)
class BlockConstraint:
    """A rule on a view of the block's variable."""

    view: View
    rule: Rule


# The penalties on each of a tensor's variables, where several have some and can trade size freely.
Balance = Mapping[str, tuple[BlockConstraint, ...]]

Update = Literal[
    "least_squares",
    "hals",
    "pairwise_exchange",
    "fista",
    "gauss_newton",
    "pursuit",
    "procrustes",
    "alignment",
    "projected_least_squares",
    "proximal_gradient",
]


@dataclass(frozen=True, eq=False)
class Block:
    """One variable and how it is updated. The update meets `own` exactly, and ADMM the other constraints."""

    variable: str
    shape: tuple[int, int]  # columns, rows
    update: Update
    own: Rule | None = None
    admm_constraints: tuple[BlockConstraint, ...] = ()
    is_bounded_by_copy: bool = False  # the first of ADMM's rules holds the bounds, and `own` does not
    atom_rules: tuple[Rule, ...] = ()  # for "pursuit": the limits on their number, and any bounds
    is_complex: bool = False
    sign: int = 0  # 1 or -1 where bounds give the variable, or an image of it, that sign
    anchors: np.ndarray | None = None  # where bounds keep entries near a size other than zero; else zero
    slices: int = 1  # of a factor with a matrix for each slice, whose rows are that many equal groups
    slice_rule: SliceRule | None = None  # what ties them, where the update meets that exactly

    @property
    def is_tied(self) -> bool:
        """A rule ties its slices together, or a new slice to a fit."""
        return bool(self.slice_rule) or any(
            isinstance(each.rule, SliceRule) for each in self.admm_constraints
        )


@dataclass(frozen=True, eq=False)
class Family:
    """Factors whose components can only be reordered together. Order within a class makes no difference."""

    variables: tuple[tuple[str, ...], ...]  # those of one mode in the terms of a sum stand side by side
    classes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Relaxation:
    """An easier problem with a free variable for each factor, whose solutions become starts."""

    tensors: tuple[PlannedTensor, ...]
    blocks: tuple[Block, ...]
    views: Mapping[str, View]  # each free variable's counterpart in the real problem
    families: tuple[Family, ...]
    curves: str = ""  # a free variable that is really parametric, and can be rotated to its curves
    is_unique: bool = False  # its tensors' components are, and they decide those of any matrices
    is_pooled: bool = False  # it is solved as one term, with whitened factors and above a free baseline


@dataclass(frozen=True, eq=False)
class Given:
    """Starting values for a view; NaN where none is given."""

    view: View
    values: np.ndarray


def fully_given(given: Iterable[Given]) -> set[str]:
    """The variables whose starting values have no gaps."""
    return {name for start in given if not np.isnan(start.values).any() for name in start.view.variables}


@dataclass(frozen=True)
class Search:
    """Everything that the engine may do. `lower.search` chooses the stages; `lower.stages` describes them."""

    starts: int  # in a round
    seed: int
    tolerance: float
    max_iterations: int
    method: str = "auto"
    options: Mapping[str, float] = field(default_factory=dict)  # of a named method
    same_cost: float = LIMITS.same_cost  # starts whose costs differ by a smaller share are at one minimum
    resolution: float = 0.0  # the slack: the share of the cost that slices' profiles can take from noise
    noise_gain: float = 0.0  # the share of the cost that one component can take from mere noise
    is_multiset: bool = False  # slices have profiles that nothing ties together
    surrogate: tuple[str, ...] = ()
    initialisers: tuple[str, ...] = ()
    descent: tuple[str, ...] = ()
    refiners: tuple[str, ...] = ()
    finishers: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()

    @cached_property
    def stages(self) -> tuple[str, ...]:
        return (
            *self.surrogate,
            *self.initialisers,
            *self.descent,
            *self.refiners,
            *self.finishers,
            *self.checks,
        )

    @property
    def spare_gain(self) -> float:
        """`noise_gain`, if the search may go by it."""
        return self.noise_gain if "spare_components" in self.descent else 0.0

    @property
    def is_named_method(self) -> bool:
        """A named method runs as its authors gave it."""
        return self.method != "auto"


@dataclass(frozen=True)
class Decision:
    topic: str
    decision: str
    reason: str


@dataclass(frozen=True, eq=False)
class Plan:
    tensors: tuple[PlannedTensor, ...]
    blocks: tuple[Block, ...]
    search: Search
    soft_couplings: tuple[SoftCoupling, ...] = ()
    relaxation: Relaxation | None = None
    given: tuple[Given, ...] = ()
    steps: tuple[Decision, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
    balances: tuple[Balance, ...] = ()

    def __str__(self) -> str:
        lines: list[str] = []
        for number, step in enumerate(self.steps, 1):
            lines += [f"{number:2}. {step.topic}: {step.decision}", f"    Why: {step.reason}"]
        return "\n".join(lines)
