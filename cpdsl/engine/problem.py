"""The objective, and one sweep of block coordinate descent over its variables."""

from collections.abc import Collection, Sequence

import numpy as np

from cpdsl.engine.balance import balanced
from cpdsl.engine.memo import Memo
from cpdsl.engine.objective.quadratic import HessianTerm, Quadratic
from cpdsl.engine.objective.terms import DataTerm, Summand
from cpdsl.engine.objective.views import Duals, Pullback, State
from cpdsl.engine.updates.base import Update
from cpdsl.plan import Balance

MOST_DAMPINGS = 6  # of one step; a rule may leave no choice but to empty a cell


class Problem:
    def __init__(
        self, updates: Sequence[Update], terms: Sequence[Summand], balances: Sequence[Balance] = ()
    ) -> None:
        self.balances, self.search = balances, updates[0].search
        self.updates, self.terms, self._memo = updates, terms, Memo()
        self.variables = [update.block.variable for update in updates]
        self.data = [term for term in terms if isinstance(term, DataTerm)]
        self.parts = [part for term in self.data for part in term.parts]
        self.cp_terms = [part for part in self.parts if not part.tensor.is_baseline]  # they have components
        self.total = sum(term.weight * term.misfit.total for term in self.data)
        self.is_exact = all(term.misfit.is_exact for term in self.data)
        self.local = [term for term in self.data if term.misfit.is_local]
        self.has_curves = any(update.block.update == "gauss_newton" for update in updates)
        self._uses = {
            name: [
                (term, indices)
                for term in terms
                if (indices := [n for n, view in enumerate(term.views) if name in view.variables])
            ]
            for name in self.variables
        }
        # Whether a sweep without momentum is sure not to raise the cost.
        self.is_monotone = (
            not self.search.is_named_method
            and not any(
                u.block.admm_constraints or u.block.update in ("pursuit", "alignment") for u in updates
            )
            and all(len(indices) == 1 for uses in self._uses.values() for _, indices in uses)
            and not any(term.misfit.is_majorised for term in self.data)
            and not self.local
        )
        self._is_complex = any(update.block.is_complex for update in updates) or any(
            term.misfit.cells.weighted.dtype.kind == "c" for term in self.data
        )

    def quadratic(self, update: Update, state: State, only: Summand | None = None) -> Quadratic:
        name = update.block.variable
        rhs_terms, hessian = [], []
        for term, indices in self._uses[name]:
            for index in indices if only in (None, term) else ():
                rhs, gram = term.normal_equations(state, index)
                if term.views[index].is_bare:
                    curvature = HessianTerm(gram)
                else:
                    pullback = Pullback(term.views[index], name, state, self._memo)
                    rhs, curvature = pullback.backward(rhs), pullback.hessian_term(gram)
                if len(indices) > 1:
                    # Its uses all move at once. Taking each as k times as stiff keeps the gradient
                    # exact and bounds their interaction.
                    rhs = rhs + (len(indices) - 1) * curvature.times(state[name])
                    curvature = curvature._replace(gram=len(indices) * curvature.gram)
                rhs_terms.append(rhs)
                hessian.append(curvature)
        rhs = sum(rhs_terms[1:], rhs_terms[0])
        is_real = self._is_complex and not update.block.is_complex
        return Quadratic(rhs.real if is_real else rhs, tuple(hessian), is_real)

    def sweep(self, state: State, duals: Duals, frozen: Collection[str] = ()) -> State:
        """ADMM's entries in `duals` are replaced on the way."""
        state = dict(state)
        for balance in self.balances if not frozen else ():
            state.update(balanced(balance, state))
        for term in self.terms:
            term.begin_sweep(state)
        for update in self.updates:
            name = update.block.variable
            if name not in frozen and self._uses[name]:
                state[name] = self._step(update, state, duals)
        return state

    def _step(self, update: Update, state: State, duals: Duals) -> np.ndarray:
        if not self.local:
            return update(self.quadratic(update, state), state, duals)
        for _ in range(MOST_DAMPINGS):
            moved = update(self.quadratic(update, state), state, tried := dict(duals))
            if not sum(term.damps(state, update.block.variable, moved) for term in self.local):
                break
        duals.update(tried)
        return moved

    def cost(self, state: State, duals: Duals | None = None) -> np.ndarray:
        cost = self.terms[0].cost(state)
        for term in self.terms[1:]:
            cost = cost + term.cost(state)
        for update in self.updates:
            cost = cost + update.penalty(state, duals or {})
        return cost

    def fresh_cost(self, state: State, duals: Duals | None = None) -> np.ndarray:
        """The cost of a state that did not come from the last sweep."""
        for term in self.terms:
            term.begin_sweep(state)
        return self.cost(state, duals)

    def primal_residual(self, duals: Duals) -> np.ndarray | float:
        """How far ADMM's constraints still are from holding, relative to their matrices."""
        gaps = [duals[key] for name in self.variables if (key := (name, "gap")) in duals]
        return np.max(gaps, axis=0) if gaps else 0.0

    def restore_feasibility(self, state: State) -> State:
        state = dict(state)
        for update in self.updates:
            if update.block.admm_constraints and self._uses[name := update.block.variable]:
                state[name] = update.restore_feasibility(self.quadratic(update, state), state)
        return state
