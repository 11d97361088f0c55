"""PARAFAC2 by direct fitting (Kiers, ten Berge and Bro 1999): B_k = P_k F, with P_kᴴ P_k = I.

Alternates a Procrustes step for each projection P_k with a CP sweep on Y_k = P_kᴴ X_k. The best P_k follow
from the other factors, so starts carry the rank × rank matrix F alone, and a sweep's time does not grow with
the slices' length.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from cpdsl.constraints.box import OPEN, Box
from cpdsl.constraints.cross_product import SharedCrossProduct
from cpdsl.engine.monitor import Monitor
from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.objective.views import Duals, State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.descent import Starts, descend, stack, take
from cpdsl.engine.search.projected_slices import SCORES, SHARED, ProjectedTerm
from cpdsl.engine.updates import update_for
from cpdsl.kernels.parafac2_step import parafac2_step
from cpdsl.plan import Block, Given

LARGEST_JACOBIAN = 500_000  # entries for one start; beyond that a step costs more sweeps than it saves
FIRST_DAMPING = 0.003
UNAIDED = 7  # steps; a start that needs more has large residuals in its way, and gets momentum too
_DAMPING, _COST, _PROJECTED, _STREAK = (("", f"last {n}") for n in ("damping", "cost", "slices", "streak"))


class DirectFitting:
    """Runs the starts of a problem, with the projections left out wherever that is possible."""

    def __init__(self, problem: Problem) -> None:
        terms, updates = list(problem.terms), list(problem.updates)
        self._sliced: list[ProjectedTerm] = []
        self._projected: dict[str, ProjectedTerm] = {}
        for (at, term), (place, update) in product(enumerate(problem.data), enumerate(problem.updates)):
            block = update.block
            part = next((p for p in term.parts if any(block.variable in v.variables for v in p.views)), None)
            if block.slices > 1 and part:
                self._sliced.append(projected := ProjectedTerm(part, block))
                if part is term and "direct_fitting" in problem.search.stages and _is_free(block, term):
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
        gains, blocks = np.zeros(len(next(iter(state.values())))), (u.block for u in self._small.updates)
        free = {block.variable for block in blocks if not (block.own or block.admm_constraints)}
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


def _is_free(block: Block, term: DataTerm) -> bool:
    """Nothing but the cross-product has a say in the profiles, and all cells count alike."""
    return (
        isinstance(block.slice_rule, SharedCrossProduct)
        and not (block.slice_rule.fixed or block.admm_constraints or term.misfit.is_majorised)
        and term.misfit.cells.weights is None
        and all(view.is_bare for view in term.views if block.variable in view.variables)
    )


class _Stepping(Problem):
    """Each sweep begins with a Gauss-Newton step, since sweeps alone creep along mixings of the spectra.

    What it needs of the last sweep is kept among the duals. A step that fails gives way to a plain sweep.
    """

    def __init__(self, problem: Problem, term: ProjectedTerm) -> None:
        super().__init__(problem.updates, [term])
        self.search = replace(self.search, descent=tuple(s for s in self.search.descent if s != "momentum"))
        self.term = term
        self.names = [slot.view.variables[0] for slot in sorted(term.tensor.slots, key=lambda s: s.mode)]
        own = {update.block.variable: update.block.own for update in self.updates}
        self.boxes = [box if isinstance(box := own[name], Box) else None for name in self.names]

    @staticmethod
    def suits(problem: Problem, term: ProjectedTerm) -> bool:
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
        streak = duals.get(_STREAK, np.full(len(duals[_COST]), -UNAIDED))
        momentum = (np.maximum(streak, 0) / (np.maximum(streak, 0) + 2))[:, None, None]
        ahead = {name: x + momentum * (x - duals.get(("", name), x)) for name, x in state.items()}
        swept, found = self._swept(self._stepped(ahead, duals[_PROJECTED], duals[_DAMPING]))
        has_failed = ~(found[_COST] <= duals[_COST])
        if len(failed := np.flatnonzero(has_failed)):
            again, refound = self._swept(take(state, failed))
            order = np.where(
                has_failed, len(has_failed) + has_failed.cumsum() - 1, np.arange(len(has_failed))
            )
            swept, found = take(stack([swept, again]), order), take(stack([found, refound]), order)
        duals.update(found | {_DAMPING: np.clip(duals[_DAMPING] * np.where(has_failed, 10, 0.2), 1e-10, 10)})
        duals.update({("", name): values for name, values in state.items()})
        duals[_STREAK] = np.where(has_failed, np.minimum(streak, 0), streak + 1)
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
