"""A tensor's misfit when every fibre along one mode may stand on a polynomial of its own.

With weights W in a fibre and polynomials P, let T = (P W Pᵀ)^−½ P W. Eliminating the polynomial leaves the
weights W − Tᵀ T (variable projection). So the cells lose their polynomials once, and G loses Σ (T b_r)·(T
b_s) times the other factors' products. Along the fibres that term would join the rows; there it is left out
of G, which is then a bound, and only its gradient goes into M.
"""

from collections.abc import Sequence

import numpy as np

from cpdsl.engine.memo import Memo
from cpdsl.engine.tensor.misfit import CompressedMisfit, Misfit
from cpdsl.engine.tensor.tucker import compress
from cpdsl.kernels.linalg import inner, khatri_rao
from cpdsl.plan import Cells


class Fibres:
    """Those of real cells in memory, along `mode`. Arrays have the other modes first, in their order."""

    def __init__(self, cells: Cells, mode: int, polynomials: np.ndarray) -> None:
        self.mode, self.polynomials = mode, polynomials
        self.weighted = np.moveaxis(np.asarray(cells.weighted), mode, -1)
        weights = np.ones([1] * self.weighted.ndim) if cells.weights is None else np.asarray(cells.weights)
        self.weights = np.moveaxis(weights, mode, -1)
        weighted = self.weights[..., None, :] * polynomials
        squares, directions = np.linalg.eigh(weighted @ polynomials.T)
        roots = np.sqrt(np.where(squares > 1e-10 * squares[..., -1:], squares, np.inf))
        whiteners = (directions / roots[..., None, :]).mT
        self.projectors = whiteners @ weighted  # T, as [..., polynomial, row]
        self.levels = (whiteners @ (self.weighted @ polynomials.T)[..., None])[..., 0]  # T x

    def remainder(self) -> np.ndarray:
        """The weighted cells less their polynomials."""
        return self.weighted - (self.levels[..., None, :] @ self.projectors)[..., 0, :]


def free_baseline(misfit: Misfit, fibres: Fibres, rng: np.random.Generator) -> Misfit:
    """Compressed as `misfit` is."""
    remainder, weights = fibres.remainder(), fibres.weights
    total = float(np.vdot(remainder, remainder / np.where(weights > 0, weights, 1)))
    weighted = np.ascontiguousarray(np.moveaxis(remainder, -1, fibres.mode))
    cells = Cells(weighted, misfit.cells.weights, total)
    if misfit.is_exact:
        left = Misfit(cells, misfit.tasks)
    else:
        core, bases = compress(weighted, misfit.as_tucker()[0].shape, misfit.tasks, rng)
        left = CompressedMisfit(cells, misfit.tasks, core, bases, misfit.gain)
    # Where all fibres lose the same, a free factor loses it too.
    return left if weights.shape[-1] == 1 else _UnevenFibres(left, fibres)


class _UnevenFibres(Misfit):
    is_local = True

    def __init__(self, left: Misfit, fibres: Fibres) -> None:
        super().__init__(left.cells, left.tasks, gain=left.gain)
        self.left, self.mode, self.is_exact, self._kept = left, fibres.mode, left.is_exact, Memo()
        *self.grid, self.count, rows = fibres.projectors.shape
        self.basis = np.linalg.qr(fibres.polynomials.T)[0]
        self.projectors = np.moveaxis(fibres.projectors, -2, 0).reshape(-1, rows)

    def _levels(self, profiles: np.ndarray) -> np.ndarray:
        """T b, as `[start, column, polynomial, fibre]`."""
        return (profiles @ self.projectors.T).reshape(*profiles.shape[:2], self.count, -1)

    def _overlaps(self, profiles: np.ndarray) -> np.ndarray:
        levels = self._levels(profiles)
        return np.einsum("srpf,sqpf->srqf", levels, levels)

    def _pairs(self, factors: Sequence[np.ndarray], without: int) -> np.ndarray:
        """The products of two columns of the factors across the fibres, as `[start, column, column,
        fibre]`.
        """
        pairs = []
        for mode, size in zip((n for n in range(len(factors)) if n != self.mode), self.grid, strict=True):
            own = factors[mode][:, :, None] * factors[mode][:, None]
            own = own if size > 1 else own.sum(axis=-1, keepdims=True)
            pairs.append(np.ones_like(own) if mode == without else own)
        return khatri_rao(pairs)

    def _lost(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        profiles = factors[self.mode]
        lost = self._kept.get("overlaps", (profiles,), self._overlaps, profiles) * self._pairs(factors, mode)
        lost = np.moveaxis(lost.reshape(*lost.shape[:3], *self.grid), 3 + mode - (mode > self.mode), 3)
        return lost.sum(axis=tuple(range(4, lost.ndim)))

    def _equations(self, factors: Sequence[np.ndarray], mode: int) -> tuple[np.ndarray, np.ndarray]:
        rhs, gram = self.left.normal_equations(factors, mode)
        if mode != self.mode:  # a fibre that its polynomial fits exactly must not leave a negative rounding
            return rhs, gram * (1 + 1e-12) - self._lost(factors, mode)
        bare = factors[mode] - factors[mode] @ self.basis @ self.basis.T  # so that starts can be compared
        pull = np.einsum("srqf,sqpf->srpf", self._pairs(factors, mode), self._levels(bare))
        return rhs + pull.reshape(*rhs.shape[:2], -1) @ self.projectors, gram

    def normal_equations(self, factors: Sequence[np.ndarray], mode: int) -> tuple[np.ndarray, np.ndarray]:
        inputs = [factor for n, factor in enumerate(factors) if n != mode or n == self.mode]
        return self._kept.get(mode, inputs, self._equations, factors, mode)

    def gram(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        return self.normal_equations(factors, mode)[1]

    def residual_cost(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        mode = max(n for n in range(len(factors)) if n != self.mode)
        (rhs, gram), factor = self.normal_equations(factors, mode), factors[mode]
        return self.total + inner(factor, (gram * factor[:, None]).sum(axis=2) - 2 * rhs)
