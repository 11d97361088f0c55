"""The fits of a scan of ranks: a first look at all of them, then a search of those that the advice rests on.

A rank that is too high has many minima, and searching them would take most of the time. In the first look
each rank has one start, at the fit of the rank before. Each half of the samples grows so too, and by itself.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from cpdsl import ir
from cpdsl.errors import CpdslError
from cpdsl.result import Result
from cpdsl.runtime import Runtime
from cpdsl.studies.resampling.loadings import Shared, loadings_of, shared_factors
from cpdsl.studies.resampling.refitting import refit, with_settings
from cpdsl.studies.resampling.split_half import half_of
from cpdsl.studies.resampling.subsets import groups_everywhere, keeping
from cpdsl.studies.resampling.workers import run_all
from cpdsl.studies.selection.recommending import only_creeps_after, recommend_rank, with_faults_weighed
from cpdsl.studies.selection.trials import (
    Halves,
    TrialFits,
    cross_validated,
    lowest_congruence,
    rough,
    run_trial,
    tried_roughly,
    with_one_more,
)
from cpdsl.thresholds import LIMITS

Models = Sequence[tuple[float, ir.Model]]  # ascending


def search_each(
    models: Models, halves: Halves | None, runtime: Runtime, name: str, found: Sequence[float | None] = ()
) -> list[TrialFits]:
    """`found` is the stability of each at a first look."""
    items = [(*each, own) for each, own in zip(models, found or [None] * len(models), strict=True)]
    items.reverse()  # the slowest first, so that the workers finish together
    efforts = [model.terms[0].rank + 2 for _, model, _ in items]
    return run_all(partial(run_trial, halves), items, items[0][1], runtime, f"scanning {name}", efforts)[::-1]


def scan_ranks(models: Models, halves: Halves | None, runtime: Runtime) -> tuple[list[TrialFits], int]:
    """Also gives the number of ranks that were searched, which are the lowest."""
    if halves is not None and len(models) > 3:  # with fewer, hardly any could be spared
        with suppress(CpdslError):  # some models have no loadings to compare
            fits, searched = _first_look(models, halves, runtime), 0
            while (wanted := _wanted(models[-1][1], fits)) > searched:
                more = slice(searched, searched := wanted)
                found = [each.trial.stability for each in fits[more]]
                fits[more] = search_each(models[more], halves, runtime, "rank", found)
            return fits, searched
    return search_each(models, halves, runtime, "rank"), len(models)


def _wanted(model: ir.Model, fits: Sequence[TrialFits]) -> int:
    """Up to the likeliest rank, and the next, in which a false minimum could hide a component."""
    trials = with_faults_weighed(cross_validated(model, fits))
    advice = recommend_rank(trials, by_halves=True)
    at = trials.index(advice.likeliest)
    return min(at + 2 - only_creeps_after(trials, at), len(fits)) if advice.is_sound else len(fits)


def _first_look(models: Models, halves: Halves, runtime: Runtime) -> list[TrialFits]:
    shared = [shared_factors(model, groups_everywhere(model, *halves)) for _, model in models]
    work = partial(_look, models, halves, shared)
    fits, *loadings = run_all(work, [None, 0, 1], models[-1][1], runtime, "looking at each rank")
    return [
        replace(own, trial=replace(own.trial, agreement=lowest_congruence(*compared)))
        for own, *compared in zip(fits, *loadings, shared, strict=True)
    ]


def _look(
    models: Models, halves: Halves, shared: Sequence[Shared], runtime: Runtime, half: int | None
) -> list[Any]:
    """The trials of all samples, or the loadings of one half."""
    if half is None:
        results = _grown((model for _, model in models), runtime, examine=True)
        return [tried_roughly(*each, result, runtime) for each, result in zip(models, results, strict=True)]
    results = _grown((_half(model, halves, half) for _, model in models), runtime)
    return list(map(loadings_of, results, shared))


def _half(model: ir.Model, halves: Halves, half: int) -> ir.Model:
    kept, seed = half_of(model, groups_everywhere(model, *halves), [half])
    return keeping(with_settings(model, seed=seed), kept)


def _grown(models: Iterator[ir.Model], runtime: Runtime, examine: bool = False) -> Iterator[Result]:
    result = None
    for model in models:
        start = with_one_more(model, result) if result else rough(model)
        start = with_settings(start, starts=1, tolerance=max(model.settings.tolerance, LIMITS.compared))
        yield (result := refit(start, runtime, examine))
