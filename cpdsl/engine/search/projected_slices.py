"""PARAFAC2 as the small CP model of its projected slices Y_k = P_kᴴ X_k, whose modes are these three."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cpdsl.constraints.cross_product import cross_product_root
from cpdsl.constraints.slices import by_slice, end_to_end
from cpdsl.engine.memo import Memo
from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.objective.views import State
from cpdsl.engine.tensor.misfit import Misfit
from cpdsl.engine.tensor.mttkrp import Compressed
from cpdsl.kernels.linalg import TINY, adjoint, khatri_rao, nearest_orthonormal, orientation, triangle_of
from cpdsl.plan import Block, Given, Slot, View

SCORES, SQUARE, SHARED = range(3)


class ProjectedTerm(DataTerm):
    misfit: "_Slices"
    rotating_mode = SQUARE

    def __init__(self, term: DataTerm, block: Block) -> None:
        shape = block.shape[0], block.shape[0]
        self.square = replace(block, shape=shape, update="least_squares", own=None, slices=1, slice_rule=None)
        slots = tuple(
            Slot(View((block.variable,), shape), SQUARE, (shape[0], 1))
            if block.variable in slot.view.variables
            else replace(slot, mode=SHARED if slot.mode else SCORES)
            for slot in term.tensor.slots
        )
        super().__init__(replace(term.tensor, slots=slots), _Slices(term.misfit, block.slices))

    def root_of(self, whole: np.ndarray) -> np.ndarray:
        return cross_product_root(by_slice(whole, len(self.misfit.slices)))[:, 0]

    def whole(self, state: State) -> np.ndarray:
        factors = self.factors(state)
        return end_to_end(factors[SQUARE][:, None] @ self.misfit.projections(factors, self.misfit.slices))

    def guesses(self, generators: Sequence[np.random.Generator]) -> list[Given]:
        """Scores of one sign, since mixed signs are a trap, and a shared factor that nearly fits them."""
        sizes = np.linalg.norm(self.misfit.r_factors, axis=(1, 2))
        scores = np.tile(sizes / (np.linalg.norm(sizes) + TINY), (len(generators), self.tensor.rank, 1))
        values = {SCORES: scores, SHARED: self.misfit.diagonalisers(self.tensor.rank, generators)}
        return [
            Given(slot.view, values[slot.mode])
            for slot in self.tensor.slots
            if slot.mode in values and slot.view.variables and slot.view.shape == values[slot.mode].shape[1:]
        ]


class _Slices(Misfit):
    """Each start projects the slices in its own way before each sweep."""

    is_majorised, is_exact = True, False
    projected: np.ndarray  # in the last sweep

    def __init__(self, misfit: Misfit, count: int) -> None:
        self.cells, self.tasks, self.total, self.gain = misfit.cells, misfit.tasks, misfit.total, misfit.gain
        core, (_, self.basis) = misfit.as_tucker()
        self.slices = core.reshape(count, -1, core.shape[1])

    @cached_property
    def r_factors(self) -> np.ndarray:
        """R of each slice's QR decomposition: it has the same cross-product, in fewer rows."""
        return triangle_of(self.slices)

    def projections(self, factors: Sequence[np.ndarray], slices: np.ndarray) -> np.ndarray:
        """The best ones, as `[start, slice, row of the square, row of the slice]`."""
        scores, square, shared = factors
        shared = shared.conj() if self.basis is None else shared.conj() @ self.basis.T
        rhs = (shared @ slices.reshape(-1, slices.shape[2]).T).reshape(*scores.shape, -1)
        rhs = (rhs * scores.conj()[..., None]).reshape(*square.shape[:2], -1)
        return nearest_orthonormal(by_slice(adjoint(square) @ rhs, len(slices)))

    def majorised(self, factors: Sequence[np.ndarray]) -> Misfit:
        self.projected = self.projections(factors, self.r_factors).conj() @ self.r_factors
        values = Compressed(_TensorOfEachStart(self.projected), [None, None, self.basis])
        return Misfit(self.cells, self.tasks, values)

    def better_signs(self, factors: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For the scores, with at most one change in each slice; and the gain of each start.

        With its best projection, a slice X with the model M costs ‖X‖² + ‖M‖² − 2 ‖M Xᴴ‖, a nuclear norm.
        """
        scores, square, shared = factors
        signs = 1 - 2 * np.eye(len(scores[0]) + 1, len(scores[0]), -1)
        seen = (shared if self.basis is None else shared @ adjoint(self.basis))[:, None] @ adjoint(
            self.r_factors
        )
        crossed, gram, costs = seen @ adjoint(seen), (shared @ adjoint(shared))[:, None], []
        for trial in signs:
            left = ((scores.mT * trial)[..., None] * square[:, None]).mT
            overlaps = np.sqrt(np.linalg.eigvalsh(left @ crossed @ adjoint(left)).clip(0)).sum(axis=-1)
            costs.append(np.vecdot(left, left @ gram).real.sum(axis=-1) - 2 * overlaps)
        return signs[np.argmin(costs, axis=0)].mT, (costs[0] - np.min(costs, axis=0)).sum(axis=-1)

    def diagonalisers(self, rank: int, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """Shared factors that make the mean cross-product of the slices, and a random mixture, diagonal.

        Any of them is the true factor if the varying one has orthogonal columns.
        """
        left, lengths, right = np.linalg.svd(np.concatenate(self.r_factors), full_matrices=False)
        whitened = left[:, :rank].reshape(*self.r_factors.shape[:2], -1)
        mixing = np.array([rng.standard_normal(len(whitened)) for rng in generators])
        _, axes = np.linalg.eigh(np.tensordot(mixing, adjoint(whitened) @ whitened, 1))
        shared = adjoint(axes) @ (lengths[:rank, None] * right[:rank])
        shared = shared if self.basis is None else shared @ self.basis
        return shared * orientation(shared)


class _TensorOfEachStart:
    def __init__(self, values: np.ndarray) -> None:
        self._matrices, self._memo = values.reshape(len(values), -1, values.shape[-1]), Memo()

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        scores, square, shared = factors
        if mode == SHARED:
            return khatri_rao([scores, square]) @ self._matrices
        part = self._memo.get(0, (shared,), np.matmul, shared, self._matrices.mT).reshape(*scores.shape, -1)
        if mode == SCORES:
            return (part @ square[..., None])[..., 0]
        return (scores[..., None, :] @ part)[..., 0, :]
