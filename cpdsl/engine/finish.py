"""Taking the best starts from the stand-in's optimum to that of the data itself."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cpdsl.engine.loop import Starts, descend
from cpdsl.engine.memo import Memo
from cpdsl.engine.problem import Problem
from cpdsl.engine.quadratic import gram_times
from cpdsl.engine.sources import Source
from cpdsl.engine.terms import DataTerm
from cpdsl.engine.views import State
from cpdsl.engine.watch import Watch
from cpdsl.kernels.linalg import TINY, column_norms, inner

COSTLY = 8e6  # multiplications in one contraction, from which sweeps on the data are worth avoiding
MOST_CORRECTIONS = 25
CORRECTED_SWEEPS = 100


def finish(exact: Problem, quick: Problem, rivals: Starts, watch: Watch) -> Starts:
    """One rival after the other, best first."""
    search = exact.updates[0].search
    finished: list[Starts] = []
    for number in np.argsort(rivals.cost, kind="stable"):
        start = rivals.take([number])
        start = replace(start, cost=exact.fresh_cost(start.state), converged=np.zeros(1, bool))
        to_beat = min((done.cost[0] for done in finished), default=np.inf)
        if search.refine and _is_costly(exact) and start.cost[0] > 1e-9 * exact.total:
            start, last_gain = _corrected(exact, quick, start, to_beat, watch)
            if start.converged[0] or start.cost[0] - 10 * last_gain > to_beat:
                finished.append(start)
                continue
        finished.append(descend(exact, start, search.tolerance, search.max_iterations, watch))
        if watch.interrupted:
            break
    return Starts.join(finished)


def _is_costly(exact: Problem) -> bool:
    if any(term.source.is_revised for term in exact.data):
        return False
    work = 0.0
    for term in exact.data:
        cells, rank = term.source.cells, term.tensor.rank
        work += np.prod(cells.weighted.shape) * rank if isinstance(cells.weighted, np.ndarray) else np.inf
        work += 0 if cells.weights is None else np.prod(cells.weights.shape) * rank**2
    return work > COSTLY


class _Tilted(Source):
    """A stand-in, plus the term that gives it the data's own gradient and cost at one start.

    That term is linear in each factor of a component, so moving scale between them does not change it.
    """

    def __init__(self, exact: DataTerm, quick: Source, state: State) -> None:
        self.cells, self.gain, self.is_exact, self._quick = quick.cells, quick.gain, False, quick
        factors, self._memo = exact.factors(state), Memo()
        self._probes = []
        for mode, factor in enumerate(factors):
            wanted, own = (_slope(*source.normal(factors, mode), factor) for source in (exact.source, quick))
            anchor = factor / np.maximum(column_norms(factor) ** 2, TINY)
            defect = wanted / self.gain - own
            # Every mode's defect holds the same change of the component's size, which must count once.
            defect -= (1 - 1 / len(factors)) * np.vecdot(factor, defect)[..., None] * anchor
            self._probes.append(np.stack([anchor, defect], axis=2))
        linear, gram = self.normal(factors, 0)
        rest = inner(factors[0], gram_times(gram, factors[0]) - 2 * linear)
        self.total = float((exact.cost(state) / (exact.weight * self.gain) - rest)[0])

    def normal(self, factors: Sequence[np.ndarray], mode: int) -> tuple[np.ndarray, np.ndarray]:
        linear, gram = self._quick.normal(factors, mode)
        along, across = np.ones(()), np.zeros(())
        for other, (factor, probe) in enumerate(zip(factors, self._probes, strict=True)):
            if other != mode:
                seen = self._memo.get(other, (factor,), np.vecdot, factor[:, :, None], probe)
                along, across = along * seen[..., :1], across * seen[..., :1] + along * seen[..., 1:]
        return linear + across * self._probes[mode][:, :, 0] + along * self._probes[mode][:, :, 1], gram


def _slope(linear: np.ndarray, gram: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return linear - gram_times(gram, factor)


def _tilted(exact: Problem, quick: Problem, state: State) -> Problem:
    data = [
        DataTerm(
            own.tensor, _Tilted(own, other.source, state) if other.source is not own.source else own.source
        )
        for own, other in zip(exact.data, quick.data, strict=True)
    ]
    return Problem(quick.updates, [*data, *quick.terms[len(data) :]], quick.balances)


def _corrected(
    exact: Problem, quick: Problem, start: Starts, to_beat: float, watch: Watch
) -> tuple[Starts, float]:
    """Many cheap sweeps for each look at the data. Also gives what the last look gained."""
    search, gain, reach = exact.updates[0].search, np.inf, CORRECTED_SWEEPS
    for _ in range(MOST_CORRECTIONS):
        limit = min(search.max_iterations, len(start.histories[0]) + reach)
        moved = descend(_tilted(exact, quick, start.state), start, search.tolerance / 3, limit, watch)
        if moved.converged[0] and abs(start.cost[0] - moved.cost[0]) <= 3 * search.tolerance * start.cost[0]:
            return replace(start, converged=moved.converged), 0.0
        cost = exact.cost(moved.state) if not watch.interrupted else start.cost
        if not cost[0] < start.cost[0]:  # the stand-in holds only nearer to the start
            reach, gain = (len(moved.histories[0]) - len(start.histories[0])) // 3, np.inf
            if reach < 5:
                break
            continue
        history = np.append(moved.histories[0][:-1], cost)
        start, gain = Starts(moved.state, cost, start.converged, [history]), start.cost[0] - cost[0]
        if cost[0] - 10 * gain > to_beat:
            break
    return start, gain
