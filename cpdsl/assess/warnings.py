"""Reasons not to believe a fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cpdsl import ir
from cpdsl.assess import components, fluorescence, samples, shifts, structure
from cpdsl.assess.fit import Excerpt, Fit
from cpdsl.assess.noise_levels import overdispersed
from cpdsl.assess.shapes import misshapen
from cpdsl.assess.spikes import spikes
from cpdsl.assess.unseen import unseen
from cpdsl.assess.views import worst_samples
from cpdsl.result import Finding
from cpdsl.result.assessment import ConstraintCheck
from cpdsl.solution import Solution
from cpdsl.wording import counted

_AGREEMENT = 0.95


def starts_agree(congruences: Sequence[float]) -> bool:
    return min(congruences, default=1.0) >= _AGREEMENT


def of_run(solution: Solution, constraints: Sequence[ConstraintCheck]) -> Iterator[Finding]:
    after = f"after {counted(solution.iterations, 'iteration')}, before it converged."
    if solution.interrupted:
        yield Finding("not-converged", f"The fit was interrupted {after}", "Run it again to the end.")
    elif not solution.converged:
        remedy = "Raise max_iterations in fit(...), or try fewer components."
        yield Finding("not-converged", f"The fit stopped {after}", remedy)
    for entry in constraints:
        if not entry.holds:
            message = f"{entry.statement} does not hold: it is off by {entry.violation:.2g}."
            remedy = "Check that the statements can hold together, or raise max_iterations in fit(...)."
            yield Finding("constraint-violated", message, remedy)
    starts = len(solution.start_losses)
    if solution.converged and starts >= 5 and solution.starts_at_best == 1:
        message = f"Only 1 of {starts} starts reached the best fit, so a better one may exist."
        yield Finding("few-starts", message, f"Try fit(starts={4 * starts}), or fewer components.")
    if solution.converged and not starts_agree(solution.start_agreement):
        agreement = min(solution.start_agreement)
        message = f"Starts that fit equally well gave different components (congruence {agreement:.2f})."
        yield Finding("not-unique", message, "Try fewer components, or add what you know as constraints.")


def of_suitability(
    model: ir.Model, terms: Sequence[Fit], fits: Mapping[str, Fit], worst: list[Excerpt]
) -> Iterator[Finding]:
    """Whether these terms suit their tensor. The first that is fitted also speaks of the residuals."""
    fitted = [each for each in terms if components.is_fitted(each.term)]
    for fit in fitted:
        own = {**fits, fit.term.name: fit}
        if fit is fitted[0]:
            found = _causes(model, fitted, own, worst if fit is terms[0] else worst_samples(fit))
        else:
            found = [*components.degeneracy(fit), *unseen(fit), *components.needless(model, fit, own, True)]
        for each in found:
            message = f"In cp({', '.join(fit.term.factor_names)}): {each.message}"
            yield each if fit is terms[0] else replace(each, message=message, components=(), edits=())


def _causes(
    model: ir.Model, terms: Sequence[Fit], fits: Mapping[str, Fit], worst: list[Excerpt]
) -> list[Finding]:
    """A cause is named without the symptoms that follow from it."""
    fit = terms[0]
    found = [*components.degeneracy(fit), *unseen(fit), *fluorescence.forbidden(fit)]
    leaves_noise = False
    if not (causes := list(spikes(fit, worst))):
        found += shifts.twins(model, fit)
        causes, leaves_noise = structure.cause_of_residuals(model, fit)
        causes += misshapen(model, terms)
        causes = causes or list(overdispersed(fit))
    needless = components.needless(model, fit, fits, leaves_noise)
    found = [*found, *causes, *needless] or list(fluorescence.inseparable(fit))
    return [*(found or fluorescence.two_bands(fit)), *samples.without_signal(fit)]
