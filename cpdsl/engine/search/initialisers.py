"""The stages that replace random starting points with better ones."""

from itertools import product

import numpy as np

from cpdsl.engine.objective.views import State
from cpdsl.engine.search import algebraic
from cpdsl.engine.search.batch import Batch
from cpdsl.engine.search.descent import Starts, take
from cpdsl.engine.search.purest_rows import purest_guesses
from cpdsl.engine.search.starting_points import given_state, with_values
from cpdsl.thresholds import LIMITS


def given_values(batch: Batch, starts: Starts) -> Starts:
    return Starts.fresh(given_state(batch.problem, batch.plan.given, starts.state))


def gevd(batch: Batch, starts: Starts) -> Starts:
    if batch.relaxed and not batch.is_relaxed:  # it then serves the relaxed fit
        return starts
    generators = batch.share(LIMITS.algebraic_share)
    return beginning_with(algebraic.state_from_core(batch.problem, algebraic.gevd, generators), starts)


def orthogonalised(batch: Batch, starts: Starts) -> Starts:
    """For the starts after those of `gevd`."""
    first = len(batch.share(LIMITS.algebraic_share))
    generators = batch.share(LIMITS.algebraic_share + LIMITS.orthogonal_share)[first:]
    if not generators or (batch.relaxed and not batch.is_relaxed):
        return starts
    state = algebraic.state_from_core(batch.problem, algebraic.orthogonalised_als, generators)
    return beginning_with(state, starts, first)


def slice_eigenvectors(batch: Batch, starts: Starts) -> Starts:
    if batch.relaxed and not batch.is_relaxed:
        return starts
    generators = batch.share(1 if batch.plan.given else LIMITS.algebraic_share)
    guesses = batch.fitting.guesses(generators)
    first = take(starts.state, np.arange(len(generators)))
    return beginning_with(with_values(batch.problem, guesses, first) if guesses else {}, starts)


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
    return beginning_with(with_values(problem, guesses, state), starts)


def beginning_with(state: State, starts: Starts, first: int = 0) -> Starts:
    """`state` takes the places from `first` on."""
    joined = {
        name: np.concatenate([starts.state[name][:first], own, starts.state[name][first + len(own) :]])
        for name, own in state.items()
    }
    return Starts.fresh(starts.state | joined) if state else starts
