"""Bounds on entries, of which fixed entries and zero patterns are special cases."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cpdsl.constraints.rule import Rule
from cpdsl.constraints.tangent import Tangent, picks
from cpdsl.kernels.shrinkage import Bound, ratio


def _compact(bound: Bound) -> Bound:
    array = np.asarray(bound, float)
    if not array.ndim:
        return float(array)
    if array.size and (array == array.flat[0]).all():
        return float(array.flat[0])
    return np.atleast_2d(array).copy()


def _any(flags: np.ndarray | np.bool_ | bool) -> bool:
    """Most bounds are numbers, on which NumPy's own takes thirty times as long."""
    return bool(flags.any() if isinstance(flags, np.ndarray) else flags)


class Box(Rule):
    """`lower <= x <= upper`. Each bound is a number, or an array that broadcasts to `[column, row]`.

    Of complex entries only fixed ones are restricted; `imaginary` holds the rest of their value.
    """

    splits_by = "entry"

    def __init__(self, lower: Bound = -np.inf, upper: Bound = np.inf, imaginary: Bound = 0.0) -> None:
        self.lower, self.upper = lower, upper = _compact(lower), _compact(upper)
        self.imaginary = _compact(imaginary)
        self.is_fixed = np.equal(lower, upper)
        self._has_lower, self._has_upper = _any(lower > -np.inf), _any(upper < np.inf)
        self._is_complex = _any(self.imaginary != 0)
        self.is_open = not (self._has_lower or self._has_upper)
        self.is_empty = _any((lower > upper) | (lower == np.inf) | (upper == -np.inf))
        self.is_nonnegative = not (_any(lower < 0) or self._is_complex)
        self.is_uniform = not any(isinstance(bound, np.ndarray) for bound in self._bounds)
        self.allows_zero = np.logical_and(lower <= 0, upper >= 0) & (self.imaginary == 0)
        self.scale_free = self.is_cone = not any(
            _any((b != 0) & (b > -np.inf) & (b < np.inf)) for b in self._bounds
        )
        self.sign_free = not (_any(lower != -upper) or self._is_complex)
        self.order_free = all(
            np.all(bound == bound[..., :1, :]) for bound in self._bounds if isinstance(bound, np.ndarray)
        )
        self.label = self._describe()

    @classmethod
    def fixed(cls, values: np.ndarray | complex) -> Box:
        """Entries held at these values; NaN leaves an entry free."""
        is_free = np.isnan(values)
        real, imaginary = np.real(values), np.where(is_free, 0.0, np.imag(values))
        return cls(np.where(is_free, -np.inf, real), np.where(is_free, np.inf, real), imaginary)

    @property
    def _bounds(self) -> tuple[Bound, Bound, Bound]:
        return self.lower, self.upper, self.imaginary

    def _describe(self) -> str:
        if self.is_open:
            return "free"
        if self.is_fixed.all():
            return "fixed"
        lowers, uppers = (np.full(self.is_fixed.shape, b)[~self.is_fixed] for b in (self.lower, self.upper))
        low, high = lowers[0], uppers[0]
        if (lowers != low).any() or (uppers != high).any():
            words = "bounded"
        elif high == np.inf:
            words = "" if low == -np.inf else "non-negative" if low == 0 else f"at least {low:g}"
        else:
            words = f"at most {high:g}" if low == -np.inf else f"between {low:g} and {high:g}"
        return f"{words} with fixed entries".strip() if self.is_fixed.any() else words

    def prox(self, values: np.ndarray, step: np.ndarray | float = 1.0) -> np.ndarray:
        if self._is_complex or values.dtype.kind == "c":
            return np.where(self.is_fixed, self.lower + 1j * self.imaginary, values)
        if not self._has_upper:
            return np.maximum(values, self.lower)
        return np.minimum(np.maximum(values, self.lower) if self._has_lower else values, self.upper)

    def tangent(self, values: np.ndarray) -> Tangent:
        from scipy.sparse import vstack

        is_fixed = np.broadcast_to(self.is_fixed, values.shape)
        below, above = (np.where(is_fixed, np.inf, gap) for gap in (values - self.lower, self.upper - values))
        walls, room = vstack([picks(below < np.inf), -picks(above < np.inf)]), np.append(below, above)
        return Tangent(held=picks(is_fixed), walls=walls, room=room[room < np.inf])

    def __and__(self, other: Box) -> Box:
        clashes = self.is_fixed & other.is_fixed & (self.imaginary != other.imaginary)
        return Box(
            np.where(clashes, np.inf, np.maximum(self.lower, other.lower)),
            np.minimum(self.upper, other.upper),
            np.where(self.is_fixed, self.imaginary, other.imaginary),
        )

    def _mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> Box:
        if self.is_uniform:
            return self
        return Box(*(change(b) if isinstance(b, np.ndarray) else b for b in self._bounds))

    def take(self, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> Box:
        """The bounds on a selection. Rows of shape (groups, n) suit a stack (..., groups, columns, n)."""

        def select(bound: np.ndarray) -> np.ndarray:
            if columns is not None and bound.shape[-2] > 1:
                bound = bound[..., columns, :]
            if rows is not None and bound.shape[-1] > 1:
                bound = bound[..., rows]
                return bound.swapaxes(-3, -2) if np.ndim(rows) == 2 else bound
            return bound

        return self._mapped(select)

    def column(self, index: int) -> Box:
        return self.take(columns=np.array([index]))

    def place(
        self, shape: tuple[int, int], rows: np.ndarray | None = None, columns: np.ndarray | None = None
    ) -> Box:
        """These bounds on a selection, as bounds on the whole matrix of shape (rows, columns)."""
        if rows is None and columns is None:
            return self
        chosen = np.ix_(
            np.arange(shape[1]) if columns is None else columns, np.arange(shape[0]) if rows is None else rows
        )
        lower, upper, imaginary = (np.full(shape[::-1], fill) for fill in (-np.inf, np.inf, 0.0))
        np.maximum.at(lower, chosen, self.lower)  # an entry that is selected twice keeps both bounds
        np.minimum.at(upper, chosen, self.upper)
        imaginary[chosen] = self.imaginary
        return Box(lower, upper, imaginary)

    @property
    def is_level(self) -> bool:
        """Whether each column is wholly fixed, or has the same bounds on all its rows."""
        lower, upper = np.broadcast_arrays(*np.atleast_2d(self.lower, self.upper))
        is_even = (lower == lower[..., :1]) & (upper == upper[..., :1])
        return bool((is_even.all(-1) | (lower == upper).all(-1)).all())

    def beyond(self, reach: float) -> Box:
        """Without the bounds that entries of modulus up to `reach` meet anyway."""
        return Box(
            np.where((self.lower <= -reach) & ~self.is_fixed, -np.inf, self.lower),
            np.where((self.upper >= reach) & ~self.is_fixed, np.inf, self.upper),
            self.imaginary,
        )

    def without_scale(self) -> tuple[Rule, ...] | None:
        if not self.allows_zero.all():
            return None
        cone = Box(np.where(self.lower == 0, 0.0, -np.inf), np.where(self.upper == 0, 0.0, np.inf))
        return () if cone.is_open else (cone,)

    def rescaling(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        least, greatest = super().rescaling(values)
        if self.scale_free:
            return least, greatest
        wall = np.where(values.real > 0, self.upper, self.lower)
        room = np.where(wall == 0, np.inf, ratio(wall, values.real, np.inf)).min(-1)
        return least, room * (1 - 4 * np.finfo(float).eps)  # rounding must not cross the bound


OPEN = Box()
