"""One model of a scan, judged by its fit, its stability and the cells that it was not shown."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.assess.roles import roles
from cpdsl.constraints.cross_product import SharedCrossProduct
from cpdsl.errors import CpdslError
from cpdsl.result import Result
from cpdsl.result.assessment import TensorFigures
from cpdsl.runtime import Runtime
from cpdsl.solve.noise_estimation import changes_the_fit
from cpdsl.store.starts import start_from
from cpdsl.studies.resampling.groups import dealt, sources
from cpdsl.studies.resampling.loadings import Loadings, Shared, fit_part, shared_factors
from cpdsl.studies.resampling.refitting import cold, refit, warm, with_settings
from cpdsl.studies.resampling.split_half import agreement, half_of
from cpdsl.studies.resampling.subsets import TensorMode, groups_everywhere, measured_rows, term_named
from cpdsl.studies.residuals import fitted_noise
from cpdsl.studies.selection.held_out import explained, held_out_sums, with_hidden_cells
from cpdsl.thresholds import LIMITS

AGREEMENT = 0.95
_FEWEST_SAMPLES = 8  # for halves; they also need twice as many samples as the highest rank
_STARTS = (1, LIMITS.trial_starts)  # of a half, in turn
NEEDLESS, NOT_CONVERGED, TWINS = "needless component", "not converged", "twin components"
_FAULTS = {
    "rank-too-high": NEEDLESS,
    "degenerate": "degenerate",
    "not-converged": NOT_CONVERGED,
    "mostly-unseen": "component in the missing cells",
    "twins": TWINS,
    "spike": "spike as a component",
}

Halves = tuple[TensorMode, np.ndarray]  # the samples' mode, and the half of each


@dataclass(frozen=True, eq=False)
class Trial:
    value: float
    fits: Mapping[str, TensorFigures]
    faults: Mapping[str, str]  # a word for each, and the verdict's finding
    agreement: Callable[[], float | None] | float | None  # the stability, or what measures it if it is needed
    lots: np.ndarray | None = None  # held-out losses, which add up to their share of those cells' squares
    lacks_component: bool = False  # by its residuals

    @property
    def stability(self) -> float | None:
        return self.agreement() if callable(self.agreement) else self.agreement

    @property
    def held_out(self) -> float:
        return np.nan if self.lots is None else float(self.lots.sum())

    @property
    def core_consistency(self) -> float | None:
        return next(iter(self.fits.values())).core_consistency


@dataclass(frozen=True, eq=False)
class TrialFits:
    """What a worker hands back. Its held-out error is by its own noise, until `cross_validated`."""

    trial: Trial
    result: Result
    without_cells: Mapping[str, Sequence[np.ndarray]]  # each tensor's factors; empty where that fit failed


def run_trial(
    halves: Halves | None, runtime: Runtime, item: tuple[float, ir.Model, float | None]
) -> TrialFits:
    """With the model's own search. The item may bring a stability that a cheaper one has found."""
    value, model, found = item
    # A rank that is too high has no best fit to confirm, and the search for one would take most of the time.
    model = with_settings(model, starts=model.settings.starts or LIMITS.starts)
    fits = tried(value, model, refit(model, runtime, examine=True), runtime)
    if found is None or found <= AGREEMENT:
        found = stability(model, fits.result, halves, runtime, _STARTS[found is not None :])
    return replace(fits, trial=replace(fits.trial, agreement=found))


def rough(model: ir.Model, sweeps: int = LIMITS.trial_sweeps) -> ir.Model:
    """For a fit that is only judged, and never reported."""
    settings = model.settings
    return with_settings(
        cold(model),
        starts=min(settings.starts or LIMITS.starts, LIMITS.trial_starts),
        tolerance=max(settings.tolerance, LIMITS.trial_tolerance),
        max_iterations=min(settings.max_iterations, sweeps),
    )


def with_one_more(model: ir.Model, result: Result) -> ir.Model:
    """Rough, from a fit of lower rank. What is new is drawn at random, with no scores, and disturbs
    nothing.
    """
    values, samples = start_from(model, result), {term.modes[roles(term).sample] for term in model.terms}
    init = {
        name: np.nan_to_num(values[name]) if model.matrices[name].mode in samples else values[name]
        for name in (unknown.name for unknown in model.unknowns)
        if name in values
    }
    return with_settings(rough(model), init=init)


def tried_roughly(value: float, model: ir.Model, result: Result, runtime: Runtime) -> TrialFits:
    """A rough fit need not have converged."""
    fits = tried(value, model, result, runtime)
    faults = {word: text for word, text in fits.trial.faults.items() if word != NOT_CONVERGED}
    return replace(fits, trial=replace(fits.trial, faults=faults))


def tried(value: float, model: ir.Model, result: Result, runtime: Runtime) -> TrialFits:
    """With the fit that is not shown the held-out cells, and as yet without stability."""
    found = result.assessment.warnings
    faults = {
        _FAULTS[each.code]: each.text
        for each in found
        if each.code in _FAULTS and (each.components or each.code != "spike")
    }
    factors, lots = {}, None
    with suppress(CpdslError):  # some models cannot take missing cells
        # From the whole data's fit, lest a poorer minimum be taken for a poorer rank. That is near enough
        # for compression not to pay.
        is_rotated = any(isinstance(term.slice_rule(), SharedCrossProduct) for term in model.terms)
        sweeps = LIMITS.held_out_rotations if is_rotated else LIMITS.held_out_sweeps
        hidden = with_settings(warm(rough(model, sweeps), result), compress="off")
        fitted = refit(with_hidden_cells(hidden), runtime)
        factors = {name: fitted.all_factors(name) for name in fitted.tensors}
        lots = _lots(*held_out_sums(model, _noises(model, result), factors))
    is_too_low = any(each.code == "rank-too-low" for each in found)
    return TrialFits(Trial(value, result.assessment.tensors, faults, None, lots, is_too_low), result, factors)


def halves_of(model: ir.Model) -> Halves | None:
    """Of the mode, and with the groups, that the model's `split_half` has; None for too few samples."""
    first = model.terms[0]
    default: Mapping[str, Any] = {"tensor": first.name, "mode": roles(first).sample, "groups": None}
    options = next((each.options for each in model.analyses), default)
    term, mode = term_named(model, options["tensor"]), options["mode"]
    if len(measured_rows(term, mode)) < max(_FEWEST_SAMPLES, 2 * term.rank):
        return None
    return (term.name, mode), dealt(term, mode, sources(term, mode, options["groups"]), 2)


def stability(
    model: ir.Model, result: Result, halves: Halves | None, runtime: Runtime, starts: Sequence[int] = _STARTS
) -> float | None:
    """The lowest congruence between the halves, or else between starts that fit equally well."""
    if halves is None:
        alike = result.assessment.start_agreement
        return min(alike) if len(alike) > 1 else None
    with suppress(CpdslError):  # some models have no loadings to compare
        return _agreement_of_halves(model, halves, runtime, starts)
    return None


def _agreement_of_halves(model: ir.Model, halves: Halves, runtime: Runtime, starts: Sequence[int]) -> float:
    """Single starts that agree settle it. Otherwise either may be in a false minimum, so more are run."""
    groups = groups_everywhere(model, *halves)
    shared = shared_factors(model, groups)
    for count in starts:
        start = with_settings(rough(model), starts=min(count, model.settings.starts or count))
        first, second = (fit_part(start, shared, runtime, half_of(model, groups, [n]))[0] for n in (0, 1))
        if (lowest := lowest_congruence(first, second, shared)) > AGREEMENT:
            break
    return lowest


def lowest_congruence(first: Loadings, second: Loadings, shared: Shared) -> float:
    return min(float(values.min()) for values in agreement(first, second, shared, AGREEMENT).values())


def _noises(model: ir.Model, result: Result) -> dict[str, ir.Noise]:
    return {term.name: fitted_noise(term, result) for term in model.terms}


def _best(fits: Sequence[TrialFits]) -> TrialFits:
    def misfit(each: TrialFits) -> tuple[bool, float, float]:
        first = each.result.tensor()
        scale = first.noise and first.noise.outlier_scale
        return not each.without_cells, scale or 0, each.trial.fits[first.name].sse

    return min(fits, key=misfit)


def cross_validated(model: ir.Model, fits: Sequence[TrialFits]) -> list[Trial]:
    """Of fits to the same data. Noise that is estimated is that of the one that fits best, for all."""
    if not any(changes_the_fit(term, model) for term in model.terms):
        return [each.trial for each in fits]
    best = _best(fits)
    if not best.without_cells:
        return [replace(each.trial, lots=None) for each in fits]
    noises = _noises(model, best.result)
    total = held_out_sums(model, noises, best.without_cells)[1]
    return [
        replace(each.trial, lots=_lots(held_out_sums(model, noises, each.without_cells)[0], total))
        if each.without_cells
        else each.trial
        for each in fits
    ]


def _lots(losses: np.ndarray, squares: np.ndarray) -> np.ndarray:
    return losses.sum(axis=0) / (squares.sum() or np.nan)


def weighed_alike(model: ir.Model, fits: Sequence[TrialFits]) -> list[Trial]:
    """Cross-validated, and with the explained share counted by the same noise."""
    trials, noises = cross_validated(model, fits), _noises(model, _best(fits).result)
    for at, each in enumerate(fits):
        for term in (term for term in model.terms if each.result.tensors[term.name].loss):
            share = explained(term, noises[term.name], each.result.all_factors(term.name))
            own = {term.name: replace(trials[at].fits[term.name], explained_variance=share)}
            trials[at] = replace(trials[at], fits={**trials[at].fits, **own})
    return trials
