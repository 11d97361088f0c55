"""How a data term's structure is laid out for the engine, which knows only CP.

Plain CP needs nothing. Where a factor has a matrix for each slice, the slices are stacked into one matrix:
its rows are the entrywise product of that factor and the slices' scores, and shorter slices are padded.
"""

from dataclasses import dataclass, replace

import numpy as np

from cpdsl.constraints import Box
from cpdsl.constraints.box import OPEN
from cpdsl.constraints.slices import SliceRule
from cpdsl.ir import Known, MatrixExpr, Term, Unknown, Varying
from cpdsl.kernels.bidiagonal import Whitener
from cpdsl.kernels.layout import along, within_slices
from cpdsl.lower.exprs import mapped_in_each_slice, view_of
from cpdsl.lower.merge import padded_rows
from cpdsl.plan import Slot


def layout_of(term: Term, stacking: Varying | None = None) -> "CpLayout":
    """In a sum, one term that varies sets the `stacking` of all."""
    varying = stacking_of(term) or stacking
    return StackedSlices(term, varying) if varying else CpLayout(term)


def stacking_of(term: Term) -> Varying | None:
    return next((each.varying for each in (term, *term.added) if each.varying), None)


@dataclass(frozen=True)
class CpLayout:
    """Plain CP. Modes are those of the tensor as declared, unless they are called planned."""

    term: Term

    is_as_declared = True  # then the cells can stay on disk

    def planned_mode(self, mode: int) -> int:
        return mode

    def planned_cells(self, tensor: np.ndarray) -> np.ndarray:
        return tensor

    def compressible_modes(self) -> dict[int, int]:
        """Each declared mode that may be compressed, by its planned mode."""
        return {mode: mode for mode in range(len(self.term.modes))}

    def kept_rows(self) -> dict[int, np.ndarray]:
        """Of the modes in which rows with no data are left out."""
        counts = self.term.data.survey.observed_by_row
        return {mode: np.flatnonzero(rows) for mode, rows in enumerate(counts) if not rows.all()}

    def padding(self) -> np.ndarray | None:
        """True for the cells that are no data, and are fitted by rows of zero."""
        return None

    def padded(self, mode: int, expr: MatrixExpr) -> tuple[MatrixExpr, tuple[int, ...], np.ndarray | None]:
        """A factor with any padding rows, the lengths of its slices, and the rows that go with the data."""
        return expr, (), self.term.factor_rows[mode] if mode < len(self.term.modes) else None

    def slot(self, mode: int, expr: MatrixExpr, scale: np.ndarray | None, whitener: Whitener | None) -> Slot:
        return Slot(view_of(expr, scale, whitener), self.planned_mode(mode), (expr.shape[0], 1))

    def slice_rule(self, unknown: Unknown) -> tuple[MatrixExpr, SliceRule | None, Box] | None:
        """If the varying factor is made of this unknown: that factor, its rule, and its padding's bounds."""
        return None

    def unsolvable_noise(self, has_holes: bool) -> str:
        """`has_holes` says whether cells are missing along a correlated mode."""
        return ""


@dataclass(frozen=True)
class StackedSlices(CpLayout):
    varying: Varying

    is_as_declared = False

    @property
    def _count(self) -> int:
        return self.term.data.shape[self.varying.across]

    @property
    def _lengths(self) -> tuple[int, ...]:
        return tuple(
            axis.size for axis in self.term.data.axes_of_slices(self.varying.mode, self.varying.across)
        )

    def planned_mode(self, mode: int) -> int:
        return int(mode not in (self.varying.across, self.varying.mode))

    def planned_cells(self, tensor: np.ndarray) -> np.ndarray:
        ordered = np.moveaxis(tensor, (self.varying.across, self.varying.mode), (0, 1))
        return np.ascontiguousarray(ordered).reshape(-1, ordered.shape[2])

    def compressible_modes(self) -> dict[int, int]:
        return {1: 3 - self.varying.across - self.varying.mode}

    def kept_rows(self) -> dict[int, np.ndarray]:
        return {}

    def padding(self) -> np.ndarray | None:
        mode = self.term.data.ragged_mode
        return (
            None
            if mode is None
            else along(~within_slices(self._lengths, self.term.data.shape[mode]), 3, 0, mode)
        )

    def padded(self, mode: int, expr: MatrixExpr) -> tuple[MatrixExpr, tuple[int, ...], np.ndarray | None]:
        if not self.term.varies(mode):
            return super().padded(mode, expr)
        first, slices = expr.parts[0], (self.term.data.shape[mode],) * self._count
        rows = None if self.term.data.ragged_mode is None else padded_rows(self._lengths)
        if isinstance(first, Unknown):
            return replace(expr, rows=None), slices, rows
        if rows is not None:
            basis = np.zeros((sum(slices), first.shape[1]), first.values.dtype)
            basis[rows] = first.values if expr.rows is None else first.values[expr.rows]
            expr = MatrixExpr((Known(first.name, basis), *expr.parts[1:]), None, expr.columns)
        return expr, slices, rows

    def slot(self, mode: int, expr: MatrixExpr, scale: np.ndarray | None, whitener: Whitener | None) -> Slot:
        if mode != self.varying.mode:
            return super().slot(mode, expr, scale, whitener)
        if not self.term.varies(mode):
            return Slot(view_of(expr, scale, whitener), 0, (1, expr.shape[0]))
        view = view_of(self.padded(mode, expr)[0], None if scale is None else np.tile(scale, self._count))
        view = view if whitener is None else mapped_in_each_slice(view, np.asarray(whitener), self._count)
        return Slot(view, 0, (self._count, self.term.data.shape[mode]))

    def slice_rule(self, unknown: Unknown) -> tuple[MatrixExpr, SliceRule | None, Box] | None:
        factor, zeros = self.term.factors[self.varying.mode], OPEN
        if unknown not in factor.unknowns:
            return None
        if unknown.slices and factor.rows is not None:
            zeros = Box(0, 0).place(unknown.shape, np.setdiff1d(np.arange(unknown.shape[0]), factor.rows))
        return self.padded(self.varying.mode, factor)[0], self.term.slice_rule(), zeros

    def unsolvable_noise(self, has_holes: bool) -> str:
        noise, mode, title = self.term.noise, self.varying.mode, self.varying.structure.title
        correlated = {*noise.covariance, *noise.estimated}
        if self.varying.across in correlated:
            return f"a covariance between the slices of {title}"
        if mode in noise.estimated or (mode in correlated and self.term.data.ragged_mode is not None):
            return f"{title} with a covariance on the varying mode that is estimated or ragged"
        if has_holes and mode in correlated:
            return f"a covariance along the varying mode of {title} together with missing cells"
        return ""
