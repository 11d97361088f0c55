"""A tensor's model as plain CP, with the derivative of each factor.

The terms of a sum lie side by side. Where a factor varies, the slices are stacked into one matrix, whose
first factor is profiles times scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, kron

from cpdsl import ir
from cpdsl.constraints.tangent import Linear
from cpdsl.lower.layout import CpLayout, layout_of
from cpdsl.result.slices import multiply_out
from cpdsl.uncertainty.coordinates import Coordinates, stacked


@dataclass(frozen=True, eq=False)
class Factor:
    values: np.ndarray  # [row, column]
    derivative: csr_array  # [entry, coordinate]

    @classmethod
    def of(cls, expr: ir.MatrixExpr, coordinates: Coordinates) -> "Factor":
        return cls(expr.evaluate(coordinates.values), coordinates.derivative(expr))

    @cached_property
    def products(self) -> np.ndarray:
        """`[row, pair of columns]`."""
        return (self.values[:, :, None] * self.values[:, None, :]).reshape(len(self.values), -1)

    def entries(self, rows: np.ndarray) -> np.ndarray:
        return (rows[:, None] * self.values.shape[1] + np.arange(self.values.shape[1])).ravel()

    def take(self, rows: np.ndarray) -> "Factor":
        return Factor(self.values[rows], self.derivative[self.entries(rows)])

    def mapped(self, row_map: Linear | None) -> "Factor":
        if row_map is None:
            return self
        spread = kron(csr_array(row_map), eye_array(self.values.shape[1]), "csr")
        return Factor(row_map @ self.values, spread @ self.derivative)

    def times(self, other: "Factor") -> "Factor":
        """Entry by entry."""
        own, theirs = (diags_array(each.values.ravel()) for each in (self, other))
        return Factor(
            self.values * other.values, csr_array(theirs @ self.derivative + own @ other.derivative)
        )


def side_by_side(factors: Sequence[Factor]) -> Factor:
    starts = np.cumsum([0, *(each.values.size for each in factors)])
    order = [
        start + np.arange(f.values.size).reshape(f.values.shape)
        for start, f in zip(starts, factors, strict=False)
    ]
    derivative = stacked([each.derivative for each in factors], factors[0].derivative.shape[1])
    return Factor(np.hstack([each.values for each in factors]), derivative[np.hstack(order).ravel()])


@dataclass(frozen=True, eq=False)
class Jacobian:
    term: ir.Term  # the first of its sum
    layout: CpLayout
    # For each mode as declared, in the data's own units. A mode with slices has theirs one below the other.
    declared: list[Factor]

    @cached_property
    def slices(self) -> tuple[int, int] | None:
        """The mode of the slices, and the one within them."""
        varying = getattr(self.layout, "varying", None)
        return varying and (varying.across, varying.mode)

    @cached_property
    def unscaled(self) -> list[Factor]:
        return self._stacked(self.declared)

    @cached_property
    def factors(self) -> list[Factor]:
        """Of the data as fitted. Rows without data are zero."""
        data, factors = self.term.data, []
        for mode, (factor, counts) in enumerate(zip(self.declared, data.survey.observed_by_row, strict=True)):
            scale = (counts > 0) * data.scaling.get(mode, 1.0)
            factors.append(factor.mapped(diags_array(np.resize(scale, len(factor.values)))))
        return self._stacked(factors)

    def _stacked(self, factors: list[Factor]) -> list[Factor]:
        if not self.slices:
            return factors
        across, mode = self.slices
        owners = np.arange(len(factors[mode].values)) // self.term.data.shape[mode]
        return [factors[mode].times(factors[across].take(owners)), factors[3 - across - mode]]

    def row_maps(self, maps: dict[int, Linear]) -> list[Linear | None]:
        """For each factor, from those of the declared modes. None acts from one slice to another."""
        if not self.slices:
            return [maps.get(mode) for mode in range(len(self.declared))]
        across, mode = self.slices
        each_slice = eye_array(self.term.data.shape[across])
        within = kron(each_slice, csr_array(maps[mode]), "csr") if mode in maps else None
        return [within, maps.get(3 - across - mode)]

    def as_declared(self, cells: np.ndarray) -> np.ndarray:
        if not self.slices:
            return cells
        return np.moveaxis(
            cells.reshape(self.term.data.shape[self.slices[0]], -1, cells.shape[1]), (0, 1), self.slices
        )

    def model(self) -> np.ndarray:
        return self.as_declared(multiply_out([each.values for each in self.factors]))


def jacobians(model: ir.Model, coordinates: Coordinates) -> list[Jacobian]:
    """Of a model with a term for each summand."""
    found = []
    for name in dict.fromkeys(term.name for term in model.terms):
        terms = [term for term in model.terms if term.name == name]
        varying = next((term.varying for term in terms if term.varying), None)
        parts = [declared_factors(term, varying, coordinates) for term in terms]
        declared = [side_by_side(mode) for mode in zip(*parts, strict=True)]
        found.append(Jacobian(terms[0], layout_of(terms[0], varying), declared))
    return found


def declared_factors(term: ir.Term, varying: ir.Varying | None, coordinates: Coordinates) -> list[Factor]:
    """Explicit weights go into the last factor that all slices share."""
    layout, shape = layout_of(term, varying), term.data.shape
    factors = [Factor.of(layout.padded(n, expr)[0], coordinates) for n, expr in enumerate(term.factors)]
    if term.weights is not None:
        last = 3 - varying.mode - varying.across if varying else len(shape) - 1
        factors[last] = factors[last].times(
            Factor.of(term.weights, coordinates).take(np.zeros(shape[last], int))
        )
    if varying and not term.varying:
        factors[varying.mode] = factors[varying.mode].take(
            np.tile(np.arange(shape[varying.mode]), shape[varying.across])
        )
    return factors
