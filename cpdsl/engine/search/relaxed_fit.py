"""Starts that first solve the relaxed problem, and then move to the nearest point of the real one.

The relaxed minimum is a lower bound on the real one. Each number that constraints take from it costs about
one cell's noise if they are true. So a real fit that stays within that of a confirmed relaxed one leaves
other starts nothing to find.
"""

import math
from dataclasses import replace

import numpy as np

from cpdsl.engine.objective.views import State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.agreement import at_best, congruences, is_confirmed, margin
from cpdsl.engine.search.batch import Batch
from cpdsl.engine.search.descent import Starts, descend, stack, take
from cpdsl.engine.search.evening import evened
from cpdsl.engine.search.initialisers import (
    beginning_with,
    gevd,
    orthogonalised,
    purest_rows,
    slice_eigenvectors,
)
from cpdsl.engine.search.permutations import permutation_search, tries_every_order
from cpdsl.engine.search.pooling import Pool
from cpdsl.engine.search.redraw import redraw_each, redraw_weakest
from cpdsl.engine.search.spare import has_spare
from cpdsl.engine.search.starting_points import random_state, with_likely_profiles
from cpdsl.engine.search.variable_projection import rotated_to_curves
from cpdsl.engine.search.warm_start import WarmStart
from cpdsl.plan import Cells
from cpdsl.thresholds import LIMITS


def relaxed_fit(batch: Batch, starts: Starts) -> Starts:
    """Where the bound settles the search, the starts come back converged."""
    search = _RelaxedSearch(batch, starts)
    try:
        return search.bounded() or beginning_with(search.informed(), starts)
    except KeyboardInterrupt:  # between two descents
        batch.monitor.interrupted = True
        return beginning_with(search.moved(search.separated(search.solved.best())), starts)


class _RelaxedSearch:
    def __init__(self, batch: Batch, starts: Starts) -> None:
        assert batch.relaxed and batch.plan.relaxation
        self.batch, self.starts, self.relaxed = batch, starts, batch.relaxed
        self.relaxation, self.pool = batch.plan.relaxation, None
        if self.relaxation.is_pooled:
            batch.monitor.acted.add("pooling")
            self.pool = Pool(self.relaxed, batch.generators[0])
        self.problem = self.pool.problem if self.pool else evened(self.relaxed)
        self.warm_start = WarmStart(batch.problem, self.relaxed, self.relaxation)
        self.is_bound = "relaxed_bound" in batch.plan.search.stages
        self.solved, self.leader = self._solved(), State()  # where the best went on to

    def _solved(self) -> Starts:
        stages = self.batch.plan.search.stages
        generators = self.batch.share(1 if self.is_bound else LIMITS.informed_share)
        batch = replace(self.batch, problem=self.problem, relaxed=self.problem, generators=generators)
        starts = Starts.fresh(random_state(self.problem, generators))
        for initialiser in (gevd, orthogonalised, purest_rows, slice_eigenvectors):
            starts = batch.apply(initialiser, starts) if initialiser.__name__ in stages else starts
        starts = batch.descend(starts)
        for refiner in () if self.relaxation.curves else (*[redraw_each] * self.is_bound, redraw_weakest):
            starts = batch.apply(refiner, starts) if refiner.__name__ in stages else starts
        return starts

    def separated(self, solved: Starts) -> Starts:
        return replace(solved, state=self.pool.separated(solved.state)) if self.pool else solved

    def bounded(self) -> Starts | None:
        """The best relaxed fit goes on for all that found its components. The others stay behind."""
        if not self.is_bound:
            return None
        problem, solved, best = self.problem, self.solved, self.solved.best()
        firm = Problem(problem.updates, [term for term in problem.data if len(term.factors(best.state)) > 2])
        is_alike = congruences(firm, solved.state, int(solved.cost.argmin())) >= LIMITS.same_components
        is_level = at_best(problem, solved.cost)
        is_sure = best.converged[0] and is_confirmed(problem, solved) and is_alike[is_level].all()
        if not is_sure or has_spare(firm, best.state, best.cost)[0]:
            return None
        self.leader, search = self.moved(self.separated(best)), problem.search
        most = best.cost[0] * (1 + self._freedom()) + LIMITS.exact * problem.total
        tolerance, limit = (
            max(search.tolerance, LIMITS.loose),
            min(search.max_iterations, LIMITS.bounded_sweeps),
        )
        leader = descend(
            self.batch.problem, Starts.fresh(self.leader), tolerance, limit, self.batch.monitor, 2 * most
        )
        self.leader = leader.state if leader.converged[0] else self.leader
        costs = solved.cost + (leader.cost[0] - best.cost[0]) / 2  # true constraints cost the others too
        share = max(LIMITS.rival_cost, margin(self.batch.problem, leader))
        is_behind = costs > abs(leader.cost[0]) * (1 + share) + LIMITS.exact * self.batch.problem.total
        if not (leader.converged[0] and leader.cost[0] <= most):
            return None
        groups = [leader, replace(self.starts, cost=costs)]
        places = np.where(is_behind, 1 + np.arange(len(solved)), 0)
        if len(rivals := np.flatnonzero(~(is_alike | is_behind))):  # the bound does not rule these out
            moved = Starts.fresh(self.moved(self.separated(solved.take(rivals))))
            groups.append(tried := self.batch.descend(moved, leader.cost[0]))
            if not at_best(self.batch.problem, np.append(leader.cost, tried.cost))[0]:
                return None
            places[rivals] = 1 + len(solved) + np.arange(len(rivals))
        self.batch.monitor.acted.add("relaxed_bound")
        return Starts.join(groups).take(places)

    def _freedom(self) -> float:
        """The relaxed problem's free numbers, as a share of the cells that they leave."""
        free = sum(math.prod(update.block.shape) for update in self.problem.updates)
        free += self.pool.fibres.levels.size if self.pool and self.pool.fibres else 0
        cells = sum(_observed(tensor.cells) for tensor in self.batch.plan.tensors)
        return free / max(cells - free, free)

    def informed(self) -> State:
        """For half of the starts, or with curves for all."""
        solved = self.solved
        if self.is_bound:
            solved = solved.take(np.argsort(solved.cost, kind="stable")[::2])
        solved = self.separated(solved)
        warm = self.moved(solved, self.leader)
        if not self.relaxation.curves or self.batch.monitor.interrupted:
            return warm
        self.batch.monitor.acted.add("variable_projection")
        return take(stack([self._projected(solved.best().state), warm]), np.arange(len(self.starts)))

    def moved(self, solved: Starts, arranged: State | None = None) -> State:
        """To the real problem, with the components of the best in the order that suits it.

        `arranged` is where the best has gone already.
        """
        batch, relaxed, families = self.batch, self.relaxed, self.relaxation.families
        state = take(self.starts.state, np.arange(len(solved)))
        factors = with_likely_profiles(
            relaxed, solved.state, set(relaxed.variables) - set(self.warm_start.split)
        )
        warm = self.warm_start(factors, state)
        is_mixed = self.relaxation.curves and not solved.best().converged[0]  # only their span is known
        if is_mixed or "permutation_search" not in batch.plan.search.stages:
            return warm
        batch.monitor.acted.add("permutation_search")
        ranked = np.argsort(solved.cost, kind="stable")[: LIMITS.confirming]
        # A search through all orders would end alike for each of the fits that found the same components.
        is_alike = congruences(relaxed, solved.state, ranked[0]) >= LIMITS.same_components
        is_alike &= tries_every_order(families, state)
        for start in ranked[at_best(relaxed, solved.cost, LIMITS.rival_cost)[ranked]]:
            if arranged and is_alike[start]:
                found = arranged
            else:
                own = take(factors, [start]), take(state, [start]), batch.generators[start], batch.monitor
                found = permutation_search(self.warm_start, families, *own)
            arranged = arranged or found
            for name, values in found.items():
                warm[name][start] = values[0]
        return warm

    def _projected(self, solved: State) -> State:
        """The best of many, judged after a few sweeps with all the constraints."""
        batch, starts, warm_start = self.batch, self.starts, self.warm_start
        name, count = self.relaxation.curves, LIMITS.projections
        block = next(each for each in batch.plan.blocks if warm_start.views[name].parts == (each.variable,))
        factors = rotated_to_curves(block, name, self.relaxed, solved, count, batch.generators[-1])
        tried = Starts.fresh(warm_start(factors, take(starts.state, np.arange(count) % len(starts))))
        tried = descend(batch.problem, tried, 0, LIMITS.screening_sweeps, batch.monitor)
        wanted = max(1, len(starts) - len(batch.share(LIMITS.informed_share)))
        return take(tried.state, np.argsort(tried.cost, kind="stable")[:wanted])


def _observed(cells: Cells) -> float:
    """A mask on disk is not read for this, which only makes the bound stricter."""
    share = np.mean(cells.weights > 0) if isinstance(cells.weights, np.ndarray) else 1
    return float(share * math.prod(cells.weighted.shape))
