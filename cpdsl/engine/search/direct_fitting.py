"""PARAFAC2 by direct fitting (Kiers, ten Berge and Bro 1999): B_k = P_k F, with P_kᴴ P_k = I.

Alternates a Procrustes step for each projection P_k with a CP sweep on Y_k = P_kᴴ X_k. The best P_k follow
from the other factors, so starts carry the rank × rank matrix F alone, and a sweep's time does not grow with
the slices' length.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from cpdsl.constraints.box import OPEN, Box
from cpdsl.constraints.cross_product import SharedCrossProduct, cross_product_root
from cpdsl.constraints.slices import by_slice, end_to_end
from cpdsl.engine.memo import Memo
from cpdsl.engine.monitor import Monitor
from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.objective.views import Duals, State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.descent import Starts, descend, stack, take
from cpdsl.engine.tensor.misfit import Misfit
from cpdsl.engine.tensor.mttkrp import Compressed
from cpdsl.engine.updates import update_for
from cpdsl.kernels.linalg import TINY, adjoint, khatri_rao, nearest_orthonormal, orientation
from cpdsl.kernels.parafac2_step import parafac2_step
from cpdsl.plan import Block, Given, Slot, View

SCORES, SQUARE, SHARED = range(3)  # the modes of the projected slices
LARGEST_JACOBIAN = (
    500_000  # entries for one start; beyond that a step costs more than the sweeps that it saves
)
FIRST_DAMPING = 0.003
_DAMPING, _COST, _PROJECTED = (("", kind) for kind in ("damping", "cost", "projected"))


class DirectFitting:
    """Runs the starts of a problem, with the projections left out wherever that is possible."""

    def __init__(self, problem: Problem) -> None:
        terms, updates = list(problem.terms), list(problem.updates)
        self._sliced: list[_ProjectedTerm] = []
        self._projected: dict[str, _ProjectedTerm] = {}
        for (at, term), (place, update) in product(enumerate(problem.data), enumerate(problem.updates)):
            block, misfit = update.block, term.misfit
            part = next((p for p in term.parts if any(block.variable in v.variables for v in p.views)), None)
            if block.slices > 1 and part:
                self._sliced.append(projected := _ProjectedTerm(part, block))
                is_free = isinstance(block.slice_rule, SharedCrossProduct) and not block.slice_rule.fixed
                is_free &= (
                    "direct_fitting" in problem.search.stages and part is term and not block.admm_constraints
                )
                is_free &= all(view.is_bare for view in part.views if block.variable in view.variables)
                if is_free and misfit.cells.weights is None and not misfit.is_majorised:
                    terms[at] = self._projected[block.variable] = projected
                    updates[place] = update_for(projected.square, update.search)
        self._whole, self._small = problem, Problem(updates, terms, problem.balances)
        self.is_direct = bool(self._projected)
        for term in self._projected.values():
            self._small = _Stepping(self._small, term) if _Stepping.suits(self._small, term) else self._small

    def guesses(self, generators: Sequence[np.random.Generator]) -> list[Given]:
        """Starting values from the data, one from each generator."""
        return [guess for term in self._sliced for guess in term.guesses(generators)]

    def with_better_signs(self, state: State) -> tuple[State, np.ndarray]:
        """Also gives what each start gains by them."""
        gains, free = (
            np.zeros(len(next(iter(state.values())))),
            {
                u.block.variable
                for u in self._small.updates
                if not u.block.own and not u.block.admm_constraints
            },
        )
        for name, term in self._projected.items():
            view = next(slot.view for slot in term.tensor.slots if slot.mode == SCORES)
            if view.is_bare and (scores := view.variables[0]) in free:
                signs, gain = term.misfit.better_signs(
                    term.factors(state | {name: term.root_of(state[name])})
                )
                state, gains = state | {scores: state[scores] * signs}, gains + term.weight * gain
        return state, gains

    def descend(
        self, starts: Starts, tolerance: float, limit: int, monitor: Monitor, to_beat: float = np.inf
    ) -> Starts:
        if not self.is_direct:
            return descend(self._whole, starts, tolerance, limit, monitor, to_beat)
        monitor.acted.add("direct_fitting")
        squares = {name: term.root_of(starts.state[name]) for name, term in self._projected.items()}
        ended = descend(
            self._small, replace(starts, state=starts.state | squares), tolerance, limit, monitor, to_beat
        )
        state = ended.state | {name: term.whole(ended.state) for name, term in self._projected.items()}
        duals = {key: values for key, values in ended.duals.items() if key[0] in state}
        return replace(ended, state=state, cost=self._whole.fresh_cost(state, duals), duals=duals)


class _Stepping(Problem):
    """Each sweep begins with a Gauss-Newton step, since sweeps alone creep along mixings of the spectra.

    Its damping, and the cost and projected slices of the last sweep, are kept among the duals.
    """

    def __init__(self, problem: Problem, term: "_ProjectedTerm") -> None:
        super().__init__(problem.updates, [term])
        self.search = replace(self.search, descent=tuple(s for s in self.search.descent if s != "momentum"))
        self.term = term
        self.names = [slot.view.variables[0] for slot in sorted(term.tensor.slots, key=lambda s: s.mode)]
        own = {update.block.variable: update.block.own for update in self.updates}
        self.boxes = [box if isinstance(box := own[name], Box) else None for name in self.names]

    @staticmethod
    def suits(problem: Problem, term: "_ProjectedTerm") -> bool:
        blocks, rank = [update.block for update in problem.updates], term.tensor.rank
        slices, _, channels = term.misfit.slices.shape
        return (
            len(problem.terms) == 1
            and len(term.views) == len(blocks) == 3
            and all(view.is_bare for view in term.views)
            and 1 < rank <= channels
            and slices * rank**4 <= LARGEST_JACOBIAN
            and np.isrealobj(term.misfit.slices)
            and not (
                problem.search.is_named_method or any(b.is_complex or b.admm_constraints for b in blocks)
            )
            and all(isinstance(block.own or OPEN, Box) for block in blocks)
        )

    def sweep(self, state: State, duals: Duals, frozen: Collection[str] = ()) -> State:
        if _COST not in duals:
            swept, found = self._swept(state)
            duals.update(found | {_DAMPING: np.full(len(found[_COST]), FIRST_DAMPING)})
            return swept
        swept, found = self._swept(self._stepped(state, duals[_PROJECTED], duals[_DAMPING]))
        has_failed = ~(found[_COST] <= duals[_COST])
        if len(failed := np.flatnonzero(has_failed)):
            again, refound = self._swept(take(state, failed))
            order = np.where(
                has_failed, len(has_failed) + has_failed.cumsum() - 1, np.arange(len(has_failed))
            )
            swept, found = take(stack([swept, again]), order), take(stack([found, refound]), order)
        duals.update(found | {_DAMPING: np.clip(duals[_DAMPING] * np.where(has_failed, 10, 0.2), 1e-10, 10)})
        return swept

    def cost(self, state: State, duals: Duals | None = None) -> np.ndarray:
        return duals[_COST] if duals and _COST in duals else super().cost(state)

    def _swept(self, state: State) -> tuple[State, Duals]:
        swept = super().sweep(state, {})
        return swept, {_COST: super().cost(swept), _PROJECTED: self.term.misfit.projected}

    def _stepped(self, state: State, projected: np.ndarray, damping: np.ndarray) -> State:
        factors = self.term.factors(state)
        held = [
            None if box is None else (factor <= box.lower) | (factor >= box.upper)
            for factor, box in zip(factors, self.boxes, strict=True)
        ]
        moved = parafac2_step(factors, projected, self.term.misfit.basis, damping, held[SCORES], held[SHARED])
        return dict(zip(self.names, moved, strict=True))


class _ProjectedTerm(DataTerm):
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

    def __init__(self, misfit: Misfit, count: int) -> None:
        self.cells, self.tasks, self.total, self.gain = misfit.cells, misfit.tasks, misfit.total, misfit.gain
        core, (_, self.basis) = misfit.as_tucker()
        self.slices = core.reshape(count, -1, core.shape[1])

    @cached_property
    def r_factors(self) -> np.ndarray:
        """R of each slice's QR decomposition: it has the same cross-product, in fewer rows."""
        return np.asarray(np.linalg.qr(self.slices, mode="r"))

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
