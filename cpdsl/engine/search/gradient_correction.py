"""Many cheap sweeps for each pass over large data, by first-order correction of the surrogate.

At the anchor x₀ the corrected surrogate has the cost and the gradient of the real objective, so a point at
which it stays put is stationary for the data. The idea is that of trust-region model management (Alexandrov,
Dennis, Lewis and Torczon 1998); the number of sweeps stands for the radius.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cpdsl.engine.memo import Memo
from cpdsl.engine.monitor import Monitor
from cpdsl.engine.objective.quadratic import gram_times
from cpdsl.engine.objective.terms import DataTerm, data_term
from cpdsl.engine.objective.views import State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.descent import Starts, descend
from cpdsl.engine.search.mixing import mixing_for
from cpdsl.engine.tensor.misfit import Misfit
from cpdsl.kernels.linalg import TINY, column_norms, inner
from cpdsl.thresholds import LIMITS


class GradientCorrectedSurrogate(Misfit):
    """A surrogate, plus the term that gives it the data's own gradient and cost at one start.

    That term is linear in each factor of a component, so moving scale between them does not change it.
    """

    def __init__(self, exact: DataTerm, surrogate: Misfit, state: State) -> None:
        self.cells, self.gain, self.size = surrogate.cells, surrogate.gain, surrogate.size
        self.is_exact, self._surrogate = False, surrogate
        factors, self._memo = exact.factors(state), Memo()
        self._probes = []
        for mode, factor in enumerate(factors):
            wanted, own = (
                _slope(*misfit.normal_equations(factors, mode), factor)
                for misfit in (exact.misfit, surrogate)
            )
            anchor = factor / np.maximum(column_norms(factor) ** 2, TINY)
            defect = wanted / self.gain - own
            # Every mode's defect holds the same change of the component's size, which must count once.
            defect -= (1 - 1 / len(factors)) * np.vecdot(factor, defect)[..., None] * anchor
            self._probes.append(np.stack([anchor, defect]))
        rhs, gram = self.normal_equations(factors, 0)
        rest = inner(factors[0], gram_times(gram, factors[0]) - 2 * rhs)
        self.total = float((exact.cost(state) / (exact.weight * self.gain) - rest)[0])

    def gram(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        return self._surrogate.gram(factors, mode)

    def normal_equations(self, factors: Sequence[np.ndarray], mode: int) -> tuple[np.ndarray, np.ndarray]:
        rhs, gram = self._surrogate.normal_equations(factors, mode)
        # To first order, the product over the other modes of (along the anchor + along the defect).
        seen = [
            self._memo.get(other, (factor,), _along_probes, factor, self._probes[other])
            for other, factor in enumerate(factors)
            if other != mode
        ]
        along, across = seen[0]
        for on_anchor, on_defect in seen[1:]:
            along, across = along * on_anchor, across * on_anchor + along * on_defect
        anchor, defect = self._probes[mode]
        return rhs + across * anchor + along * defect, gram


def _along_probes(factor: np.ndarray, probes: np.ndarray) -> list[np.ndarray]:
    return list(np.vecdot(factor, probes)[..., None])


def _slope(rhs: np.ndarray, gram: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return rhs - gram_times(gram, factor)


def corrected_problem(exact: Problem, surrogate: Problem, state: State) -> Problem:
    data = [
        data_term(
            own.tensor,
            GradientCorrectedSurrogate(own, other.misfit, state)
            if other.misfit is not own.misfit
            else own.misfit,
        )
        for own, other in zip(exact.data, surrogate.data, strict=True)
    ]
    return Problem(surrogate.updates, [*data, *surrogate.terms[len(data) :]], surrogate.balances)


def corrected_descent(
    exact: Problem, surrogate: Problem, start: Starts, to_beat: float, floor: float, monitor: Monitor
) -> tuple[Starts, bool]:
    """Also says whether plain sweeps are needless: it has converged, cannot reach `to_beat`, or is
    below `floor`.
    """
    search, error = exact.search, 0.0
    # Gauss-Newton steps go farther, and straight for the surrogate's flaws.
    reach = LIMITS.corrected_sweeps // (3 if mixing_for(exact) else 1)
    for _ in range(LIMITS.corrections):
        limit = min(search.max_iterations, len(start.histories[0]) + reach)
        # The surrogate need not be solved far beyond what it got wrong the last time.
        is_tight = LIMITS.forcing * error <= search.tolerance / 3
        tolerance = search.tolerance / 3 if is_tight else LIMITS.forcing * error
        moved = descend(corrected_problem(exact, surrogate, start.state), start, tolerance, limit, monitor)
        is_solved, negligible = is_tight and moved.converged[0], search.tolerance * start.cost[0]
        if is_solved and abs(start.cost[0] - moved.cost[0]) <= 3 * negligible:
            return replace(start, converged=moved.converged), True
        cost = exact.cost(moved.state, moved.duals) if not monitor.interrupted else start.cost
        if not cost[0] < start.cost[0]:  # the surrogate holds only nearer to the start
            reach, error = (len(moved.histories[0]) - len(start.histories[0])) // 3, 0.0
            if reach < 5:
                break
            continue
        error, gain = abs(moved.cost[0] / cost[0] - 1), start.cost[0] - cost[0]
        # What a surrogate leaves to gain is less than its error in foretelling the gain.
        is_done = is_solved and error <= search.tolerance
        history = np.append(moved.histories[0][:-1], cost)
        start = Starts(moved.state, cost, np.array([is_done]), [history], moved.duals)
        left = min(gain, 10 * error * cost[0]) if moved.converged[0] else gain
        if is_done or cost[0] < floor or cost[0] - LIMITS.correction_horizon * left > to_beat:
            return start, True
    return start, False
