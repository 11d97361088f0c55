"""What every constraint and penalty offers to the compiler and the engine.

Arrays here are *transposed stacks*, indexed `[..., column, row]`: any leading axes (starts, slices)
are independent matrices, and each column is contiguous. No method writes to its argument.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from cpdsl.constraints.tangent import Tangent, probed_basis

if TYPE_CHECKING:
    from cpdsl.constraints.box import Box

Part = Literal["entry", "column", "row", "matrix"]


@dataclass(frozen=True)
class Parameter:
    """A number that describes a fitted matrix, such as a peak's centre. NaN where it has no meaning."""

    name: str
    value: float
    column: int | None = None  # None where it belongs to the whole matrix
    slice: int | None = None  # from a rule that ties slices together
    unit: str = "{}"  # in terms of the axis' unit: "1/{}" for a rate, and "" for a pure number


class Rule:
    """A set that a matrix must lie in, or a penalty on it. Subclasses may make any trait a property."""

    hard: bool = True  # a set; False for a penalty
    enforced: bool = True  # False where there is no projection, so that it is only checked on the result
    convex: bool = True
    splits_by: Part = "matrix"  # the smallest pieces that `prox` can treat one at a time
    weighs_entries: bool = False  # `prox` takes a step for each entry, although it splits by column
    scale_free: bool = False  # unchanged by multiplying each column with its own positive number
    sign_free: bool = False  # unchanged by negating a column, or turning its phase
    order_free: bool = True  # unchanged by reordering columns
    degree: int = 0  # of a penalty: cost(c * x) = c**degree * cost(x)
    is_cone: bool = False  # a set that is unchanged by multiplying the whole matrix with a positive number
    is_tuned: bool = False  # a penalty whose strength is still to be chosen from the data
    label: str = ""  # plain words, for the plan and for messages
    box: Box | None = None  # bounds that were joined into this rule; `prox` meets them exactly

    def __repr__(self) -> str:
        return f"<{self.label}>"

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The simple rules that this one joins."""
        return (self,)

    @property
    def has_cost(self) -> bool:
        """True for a penalty, also where it is joined with a set and so counts as `hard`."""
        return any(not rule.hard for rule in self.rules)

    def prox(self, values: np.ndarray, step: np.ndarray | float = 1.0) -> np.ndarray:
        """The x that minimises `step * cost(x) + |x - values|²`; for a set, its nearest point.

        `step` broadcasts against `values` and is constant within each piece (see `splits_by`), unless the
        rule `weighs_entries`.
        """
        raise NotImplementedError

    def takes(self, box: Box) -> bool:
        """Whether `prox_within` can meet these bounds too."""
        return False

    def prox_within(self, box: Box, values: np.ndarray, step: np.ndarray | float = 1.0) -> np.ndarray:
        """`prox` among the points of a box that this rule `takes`."""
        return box.prox(self.prox(values, step))

    def implies(self, other: Rule) -> bool:
        """Whether `other` adds nothing to this rule."""
        return self.hard and other is self

    def given_equal(self, labels: np.ndarray) -> Rule:
        """This rule where entries with one label, in a `[column, row]` array, are known to be equal.

        ADMM finds where convex sets meet, so only a set that is not convex needs to narrow itself.
        """
        return self

    def scaled(self, factor: float) -> Rule:
        """This rule with the strength of its penalty multiplied."""
        return self

    def natural_scale(self, values: np.ndarray) -> np.ndarray | None:
        """The multiplier of each column that gives the customary form for reports, if there is one."""
        return None

    def column_costs(self, values: np.ndarray) -> np.ndarray:
        """The penalty of each column by itself."""
        return self.cost(values[..., None, :])

    def cost(self, values: np.ndarray) -> np.ndarray:
        """The penalty of each matrix in the stack, strength included; zero for a set."""
        return np.zeros(values.shape[:-2])

    def violation(self, values: np.ndarray) -> float:
        """How far one matrix is from the set, relative to its own size; zero for a penalty."""
        if not self.hard:
            return 0.0
        size = np.abs(values).max(initial=0.0)
        return float(np.abs(self.prox(values) - values).max(initial=0.0) / (size or 1.0))

    def parameters(self, values: np.ndarray) -> tuple[Parameter, ...]:
        """What `tables/parameters.csv` lists of one fitted matrix, `[column, row]`."""
        return ()

    def tangent(self, values: np.ndarray) -> Tangent:
        """This rule near one real matrix that meets it. The default suits a smooth set of few dimensions."""
        if not (self.hard and self.enforced):
            return Tangent()
        if self.splits_by != "column":
            return Tangent(probed_basis(self.prox, values))
        from scipy.sparse import block_diag, coo_array

        columns = [probed_basis(self.column(at).prox, own[None]) for at, own in enumerate(values)]
        return Tangent(block_diag(list(map(coo_array, columns))))

    def column(self, index: int) -> Rule:
        """This rule for a stack that holds only that column. For rules that split by entry or column."""
        return self

    def without_scale(self) -> tuple[Rule, ...] | None:
        """Scale-free rules from which `rescaling` always reaches this set; None if there are none.

        `0 <= A <= 1` gives `A >= 0`, `orthonormal` gives `orthogonal`, `norm(A, col) = 1` gives `()`.
        """
        return (self,) if self.scale_free else None

    def rescaling(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest positive multiplier of each column that put it in this set."""
        return np.zeros(values.shape[:-1]), np.full(values.shape[:-1], np.inf)


@dataclass(frozen=True, eq=False)
class Site:
    """The matrix, or selection of one, that a statement speaks of."""

    name: str  # as written, for messages
    rows: int
    columns: int
    is_complex: bool = False
    positions: np.ndarray | None = None  # the rows' axis values, where they ascend
    places: np.ndarray | None = (
        None  # the same in any order, else the rows' numbers; None for rows with names
    )
    first_row: int = 0  # 1 where the places are the rows' numbers


@dataclass(frozen=True)
class Request:
    """The numbers and words of one statement."""

    along: Part = "matrix"  # `col`, `row` or neither
    low: float = -np.inf  # of a measure; `= 1` gives both limits
    high: float = np.inf
    strength: float | None = None  # of a penalty, or the optional number of a property
    text: str = ""  # what a property has in quotes


@dataclass(frozen=True)
class Declaration:
    """One spelling of the language. `build` raises a CpdslError, without a span, where it makes no sense.

    A property reads `unimodal(B)`, a measure `l0(S, col) <= 2` and a penalty `penalize 0.1 * l1(C)`.
    """

    name: str
    form: Literal["property", "measure", "penalty"]
    build: Callable[[Site, Request], tuple[Rule, ...]]
    example: str
    meaning: str  # its line in the language reference
    takes_along: bool = False
    takes_strength: bool = False
    takes_text: bool = False
    allows_complex: bool = True
