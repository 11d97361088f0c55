"""`rank=auto`: a scan of rough fits that adds one component at a time, for as long as that is promising.

The choice among them is the scan's own recommendation. Halves are fitted only where it asks for them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from cpdsl import ir, tree
from cpdsl.check.limits import AUTO_RANK
from cpdsl.errors import CpdslError
from cpdsl.pipeline import Compiled, compile_job
from cpdsl.result import Result
from cpdsl.result.assessment import RankChoice
from cpdsl.runtime import Progress, Runtime, raise_if_cancelled
from cpdsl.studies.resampling.refitting import cold, refit, with_settings
from cpdsl.studies.selection.by_spectra import choose_by_spectra
from cpdsl.studies.selection.recommending import (
    halves_error,
    is_better,
    last_gain,
    only_splits,
    recommend_rank,
    with_faults_weighed,
)
from cpdsl.studies.selection.trials import (
    NEEDLESS,
    TWINS,
    Halves,
    Trial,
    TrialFits,
    cross_validated,
    halves_of,
    rough,
    stability,
    tried_roughly,
    with_one_more,
)
from cpdsl.thresholds import LIMITS
from cpdsl.wording import listed

_PATIENCE = 2  # components in a row that are not promising
_LARGE_GAIN = 0.75  # times the held-out error
_LARGE_SHARE = 1e-3  # of the data. Many components of one size each take little off the error.

ModelAt = Callable[[int], ir.Model]  # raises a CpdslError for a rank that is not allowed


def choose_ranks(compiled: Compiled, runtime: Runtime) -> Compiled:
    """The model at the ranks that the data choose for each `rank=auto`, in turn, with the reasons."""
    if not compiled.model.auto_ranks:
        return compiled
    ranks, choices = [each.rank for each in compiled.model.auto_ranks], []
    plain = compiled.job.without(set(tree.ANALYSES) - {"split_half"})  # whose groups the halves keep
    (term, *others), analyses = compiled.model.terms, compiled.model.analyses
    heeds_spectra = not (others or term.added) and any(each.name == "check_spectra" for each in analyses)

    def model_at(at: int, rank: int) -> ir.Model:
        return compile_job(plain, runtime, compiled.inputs, [*ranks[:at], rank, *ranks[at + 1 :]]).model

    for at, each in enumerate(compiled.model.auto_ranks):
        choice = (_by_spectra if heeds_spectra else choose_rank)(partial(model_at, at), each, runtime)
        ranks[at] = choice.rank
        if choice.rank < each.rank:
            try:
                compile_job(compiled.job, runtime, compiled.inputs, ranks)
            except CpdslError as error:  # as where more analytes are calibrated than were found
                doubt = f"The data show only {choice.rank}, but then: {error.diagnostics[0].message}"
                choice, ranks[at] = replace(choice, rank=each.rank, reasons=(), doubts=(doubt,)), each.rank
        choices.append(choice)
    return replace(compile_job(compiled.job, runtime, compiled.inputs, ranks), rank_choices=tuple(choices))


def _by_spectra(model_at: ModelAt, automatic: ir.AutoRank, runtime: Runtime) -> RankChoice:
    try:
        model_at(1)
    except CpdslError:  # it singles out components, so the ranks below cannot be looked at
        return choose_rank(model_at, automatic, runtime)
    found = choose_by_spectra(model_at, runtime)
    reason = f"Judged by its spectra: {found.reason}."
    return RankChoice(
        automatic.tensor, automatic.factors, found.rank, (reason,), (found.doubt,) * bool(found.doubt), {}
    )


def choose_rank(model_at: ModelAt, automatic: ir.AutoRank, runtime: Runtime) -> RankChoice:
    growth = _Growth(runtime)
    end = growth.grow(model_at)
    while True:
        trials = growth.trials()
        advice = recommend_rank(trials, growth.halves is not None)
        chosen, at = advice.likeliest, trials.index(advice.likeliest)
        # A rough fit in a false minimum hides that fewer would do, or has a fault, or misses a component.
        lower = [min(range(at), key=lambda n: trials[n].held_out)] if at else []
        changes = [growth.search(n) for n in (*lower, *[at] * bool(chosen.faults))]
        if chosen.lacks_component and chosen is not trials[-1]:
            changes.append(growth.search(at + 1, is_thorough=True))
        if advice.rests_on_halves:
            changes.append(growth.expose(at))
        if not any(changes):
            break
    doubts = [*advice.doubts, *["Its residuals seem to hold a further component."] * chosen.lacks_component]
    if any(only_splits(later, chosen) and halves_error(later, chosen) for later in trials[at + 1 : at + 2]):
        doubts.append("One more component halves the error, but its spectrum is another's twin.")
    if growth.is_all_scatter:
        doubts = ["Scatter is the strongest thing left at every rank that was tried. Remove it first."]
    if chosen is trials[-1] and end:
        doubts.append(end)
    if at == 0 and chosen.value > 1:
        doubts.append("The model allows no lower rank.")
    errors = {f"{t.value:g}": 100 * t.held_out for t in trials if np.isfinite(t.held_out)}
    near = [f"{errors[rank]:.3g}% at rank {rank}" for rank in errors if abs(int(rank) - chosen.value) <= 1]
    figures = [f"The error is {listed(near)}."] * bool(near)
    return RankChoice(
        automatic.tensor,
        automatic.factors,
        int(chosen.value),
        (advice.reason, *figures),
        tuple(doubts),
        errors,
    )


class _Growth:
    """Each rank starts from the one before, since a search afresh is slow where the rank is wrong."""

    def __init__(self, runtime: Runtime) -> None:
        self._report, self._runtime = runtime.report, replace(runtime, progress=None, checkpoint=None)
        self._models: list[ir.Model] = []
        self._fits: list[TrialFits] = []
        self._searched = {(0, False)}

    def grow(self, model_at: ModelAt) -> str:
        """Says what stopped it, if that was not the data."""
        idle = 0
        for rank in range(1, AUTO_RANK + 1):
            try:
                model = model_at(rank)
                start = _with_one_more(model, self._fits[-1].result) if self._fits else rough(model)
                self._fits.append(self._fitted(rank, model, start))
                self._models.append(model)
            except CpdslError as error:
                if self._fits:
                    return f"Rank {rank} cannot be fitted. {error.diagnostics[0].message}"
                if rank == AUTO_RANK:
                    raise
            if len(self._fits) > 1:
                idle = 0 if self._is_promising() else idle + 1
                before, last = self._compared(self._fits[-2:])
                if idle == _PATIENCE or (idle and NEEDLESS in last.faults) or only_splits(last, before):
                    return ""
        return f"rank=auto tries no rank above {AUTO_RANK}."

    def _is_promising(self) -> bool:
        """Whether the last component may be a compound, or a step on the way to one."""
        before, last = self._compared(self._fits[-2:])
        is_missed = before.lacks_component and not _has_gained(last, before)
        if is_missed and self.search(len(self._fits) - 1):
            before, last = self._compared(self._fits[-2:])
        # Scatter and shifts take up any number of components.
        is_scatter = all(_scatter(each) for each in self._fits[-2:]) and not halves_error(last, before)
        return not (is_scatter or TWINS in last.faults) and (
            last.lacks_component or _has_gained(last, before)
        )

    @property
    def is_all_scatter(self) -> bool:
        return all(map(_scatter, self._fits))

    def search(self, at: int, is_thorough: bool = False) -> bool:
        """Fits one rank afresh, once. Says whether that fit takes the grown one's place."""
        if (at, is_thorough) in self._searched:
            return False
        self._searched.add((at, is_thorough))
        model, grown = self._models[at], self._fits[at]
        start = with_settings(rough(model), starts=LIMITS.starts) if is_thorough else rough(model)
        fresh = self._fitted(grown.trial.value, model, start)
        old, new = self._compared([grown, fresh])
        if old.held_out < new.held_out and (new.faults or is_better(old, new)):
            return False
        self._fits[at] = fresh
        return True

    def expose(self, at: int) -> bool:
        """Whether a search in full finds a closer fit that has a fault. The final fit would find it too."""
        if (at, True) in self._searched:
            return False
        self._searched.add((at, True))
        model, grown = self._models[at], self._fits[at]
        fresh = self._fitted(grown.trial.value, model, cold(model))
        name = model.terms[0].name
        if is_exposed := bool(fresh.trial.faults) and fresh.trial.fits[name].sse < grown.trial.fits[name].sse:
            self._fits[at] = fresh
        return is_exposed

    @cached_property
    def halves(self) -> Halves | None:
        """The samples need suffice only for the components that matter most."""
        return halves_of(self._models[last_gain(self.trials())])

    def trials(self) -> list[Trial]:
        return self._compared(self._fits)

    def _fitted(self, rank: float, model: ir.Model, start: ir.Model) -> TrialFits:
        self._announce(f"trying rank {rank}")
        fits = tried_roughly(rank, model, refit(start, self._runtime, examine=True), self._runtime)

        @cache
        def agreement() -> float | None:
            self._announce(f"testing rank {rank} on halves of the samples")
            return stability(model, fits.result, self.halves, self._runtime)

        return replace(fits, trial=replace(fits.trial, agreement=agreement))

    def _compared(self, fits: Sequence[TrialFits]) -> list[Trial]:
        return with_faults_weighed(cross_validated(self._models[-1], fits))

    def _announce(self, stage: str) -> None:
        raise_if_cancelled()
        self._report(Progress(stage))


def _with_one_more(model: ir.Model, result: Result) -> ir.Model:
    return with_settings(with_one_more(model, result), tolerance=max(model.settings.tolerance, LIMITS.grown))


def _scatter(fits: TrialFits) -> bool:
    return any(each.code == "scatter" for each in fits.result.assessment.warnings)


def _has_gained(trial: Trial, before: Trial) -> bool:
    if trial.lots is None or before.lots is None:
        return not trial.faults
    is_large = trial.held_out < _LARGE_GAIN * before.held_out and not trial.faults
    is_notable = is_large or before.held_out - trial.held_out > _LARGE_SHARE
    return halves_error(trial, before) or (is_notable and is_better(trial, before))
