"""The stages that replace random starting points with better ones."""

from dataclasses import replace
from itertools import product

import numpy as np

from cpdsl.engine.objective.views import State
from cpdsl.engine.search.agreement import at_best, congruences
from cpdsl.engine.search.algebraic import gevd_state
from cpdsl.engine.search.batch import Batch
from cpdsl.engine.search.descent import Starts, descend, stack, take
from cpdsl.engine.search.permutations import permutation_search, tries_every_order
from cpdsl.engine.search.pooling import Pool
from cpdsl.engine.search.purest_rows import purest_guesses
from cpdsl.engine.search.redraw import redraw_weakest
from cpdsl.engine.search.starting_points import given_state, random_state, with_likely_profiles, with_values
from cpdsl.engine.search.variable_projection import rotated_to_curves
from cpdsl.engine.search.warm_start import WarmStart
from cpdsl.thresholds import LIMITS


def given_values(batch: Batch, starts: Starts) -> Starts:
    return Starts.fresh(given_state(batch.problem, batch.plan.given, starts.state))


def gevd(batch: Batch, starts: Starts) -> Starts:
    if batch.relaxed and not batch.is_relaxed:  # it then serves the relaxed fit
        return starts
    return _beginning_with(gevd_state(batch.problem, batch.share(LIMITS.algebraic_share)), starts)


def slice_eigenvectors(batch: Batch, starts: Starts) -> Starts:
    if batch.relaxed and not batch.is_relaxed:
        return starts
    is_alone = "purest_rows" not in batch.plan.search.stages
    generators = batch.share(
        1 if batch.plan.given or (batch.is_relaxed and is_alone) else LIMITS.informed_share
    )
    guesses = batch.fitting.guesses(generators)
    first = take(starts.state, np.arange(len(generators)))
    return _beginning_with(with_values(batch.problem, guesses, first) if guesses else {}, starts)


def purest_rows(batch: Batch, starts: Starts) -> Starts:
    problem, guesses = batch.problem, []
    # Untied profiles are often not unique, which only starts from elsewhere can show.
    is_half = batch.plan.search.is_multiset and not batch.is_relaxed
    generators = batch.share(LIMITS.informed_share if is_half else 1)
    for term, block in product(problem.data, (update.block for update in problem.updates)):
        for part in term.parts:
            if block.slices > 1 and any(block.variable in view.variables for view in part.views):
                guesses += purest_guesses(term, part, block, generators)
    if not guesses:
        return starts
    state = take(starts.state, np.arange(len(generators)))
    for part in problem.parts:  # a random baseline as large as the data would undo it
        if part.tensor.is_baseline and (names := part.views[0].variables):
            state[names[0]] = 0 * state[names[0]]
    return _beginning_with(with_values(problem, guesses, state), starts)


def relaxed_fit(batch: Batch, starts: Starts) -> Starts:
    relaxed, relaxation, generators = batch.relaxed, batch.plan.relaxation, batch.share(LIMITS.informed_share)
    assert relaxed and relaxation
    if relaxation.is_pooled:
        batch.monitor.acted.add("pooling")
        pool = Pool(relaxed, generators[0])
        solved = _search_relaxed(
            replace(batch, problem=pool.problem, relaxed=pool.problem, generators=generators)
        )
        solved = replace(solved, state=pool.separated(solved.state))
    else:
        solved = _search_relaxed(replace(batch, problem=relaxed, generators=generators))
    warm_start, state = (
        WarmStart(batch.problem, relaxed, relaxation),
        take(starts.state, np.arange(len(solved))),
    )
    factors = with_likely_profiles(relaxed, solved.state, relaxed.variables)
    warm = warm_start(factors, state)
    if "permutation_search" in batch.plan.search.stages:
        batch.monitor.acted.add("permutation_search")
        ranked, arranged = np.argsort(solved.cost, kind="stable")[: LIMITS.confirming], State()
        # A search through all orders would end alike for each of the fits that found the same components.
        is_alike = congruences(relaxed, solved.state, ranked[0]) >= LIMITS.same_components
        is_alike &= tries_every_order(relaxation.families, state)
        for start in ranked[at_best(relaxed, solved.cost, LIMITS.rival_cost)[ranked]]:
            found: State = arranged
            if not (arranged and is_alike[start]):
                own = take(factors, [start]), take(state, [start]), generators[start], batch.monitor
                found = permutation_search(warm_start, relaxation.families, *own)
            arranged = arranged or found
            for name, values in found.items():
                warm[name][start] = values[0]
    if "variable_projection" in batch.plan.search.stages:
        batch.monitor.acted.add("variable_projection")
        projected = _projected(batch, warm_start, solved.best().state, starts)
        warm = take(stack([projected, warm]), np.arange(len(starts)))
    return _beginning_with(warm, starts)


def _projected(batch: Batch, warm_start: WarmStart, solved: State, starts: Starts) -> State:
    """The best of many, judged after a few sweeps with all the constraints."""
    assert batch.relaxed and batch.plan.relaxation and batch.plan.relaxation.curves
    name, count = batch.plan.relaxation.curves, LIMITS.projections
    block = next(each for each in batch.plan.blocks if warm_start.views[name].parts == (each.variable,))
    factors = rotated_to_curves(block, name, batch.relaxed, solved, count, batch.generators[-1])
    tried = Starts.fresh(warm_start(factors, take(starts.state, np.arange(count) % len(starts))))
    tried = descend(batch.problem, tried, 0, LIMITS.screening_sweeps, batch.monitor)
    wanted = max(1, len(starts) - len(batch.share(LIMITS.informed_share)))
    return take(tried.state, np.argsort(tried.cost, kind="stable")[:wanted])


def _search_relaxed(batch: Batch) -> Starts:
    stages, starts = batch.plan.search.stages, Starts.fresh(random_state(batch.problem, batch.generators))
    for initialiser in (gevd, purest_rows, slice_eigenvectors):
        starts = batch.apply(initialiser, starts) if initialiser.__name__ in stages else starts
    starts = batch.descend(starts)
    return batch.apply(redraw_weakest, starts) if "redraw_weakest" in stages else starts


def _beginning_with(state: State, starts: Starts) -> Starts:
    joined = {name: np.concatenate([own, starts.state[name][len(own) :]]) for name, own in state.items()}
    return Starts.fresh(starts.state | joined) if state else starts
