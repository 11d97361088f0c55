"""Standard errors of the loadings, from fits that each leave some samples out."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.assess.undetermined import variances
from cpdsl.lower.layers import whole_box
from cpdsl.result import Finding, Result
from cpdsl.runtime import Runtime
from cpdsl.studies.outcome import Addition
from cpdsl.studies.resampling.groups import dealt, require_several, sources
from cpdsl.studies.resampling.loadings import fit_part, laid_over, loadings_of, shared_factors
from cpdsl.studies.resampling.refitting import warm, with_settings
from cpdsl.studies.resampling.subsets import groups_everywhere, term_named
from cpdsl.studies.resampling.workers import run_all
from cpdsl.studies.residuals import fitted_noise, information, mean_loss
from cpdsl.summands import led_by

MOST_SEGMENTS = 30
TOLERANCE = 1e-10  # a warm start that stops early stays too near its start, and understates the errors


def jackknife(model: ir.Model, result: Result, options: Mapping[str, Any], runtime: Runtime) -> Addition:
    term, mode = term_named(model, options["tensor"]), options["mode"]
    groups = dealt(term, mode, sources(term, mode, options["groups"]), options["segments"] or MOST_SEGMENTS)
    require_several(groups)
    count = int(groups.max()) + 1
    everywhere = groups_everywhere(model, (term.name, mode), groups)
    shared, settings = shared_factors(model, everywhere), model.settings
    started = with_settings(warm(model, result), tolerance=min(settings.tolerance, TOLERANCE))
    parts = [
        ({place: own != segment for place, own in everywhere.items()}, settings.seed)
        for segment in range(count)
    ]
    work = partial(fit_part, started, shared)
    fits = run_all(work, parts, model, runtime, "jackknife")

    # Where a statement fixes the columns' lengths, their changes are part of the error.
    is_scale_free = all(r.rule.without_scale() is not None for r in model.constraints if r.rule.hard)
    whole = loadings_of(result, shared)
    laid = [laid_over(loadings, whole, shared, resize=is_scale_free) for loadings, _ in fits]
    errors, relative, influence = {}, {}, np.zeros(count)
    for name, values in whole.items():
        changes = np.array([each[name] for each in laid]) - values
        squares = np.abs(changes - changes.mean(axis=0)) ** 2
        errors[name] = np.sqrt((count - 1) / count * squares.sum(axis=0))
        errors[name] = _at_bounds(model, result, name, errors[name], [each[name] for each in laid])
        sizes = np.nansum(np.abs(values) ** 2, axis=0).clip(1e-300)
        relative[name] = np.sqrt(np.nansum(errors[name] ** 2, axis=0) / sizes)
        influence += np.nansum(squares / sizes, axis=(1, 2))
    summary = {
        "tensor": term.name,
        "mode": term.modes[mode],
        "segments": count,
        "relative_error": relative,
        "most_influential": np.array(term.data.axes[mode].names())[groups == influence.argmax()],
    }
    note = f"From {count} fits, each without one segment of {term.modes[mode]}."
    tables = {
        f"jackknife_{name}": replace(
            replace(result[name], values=values).to_table(), title=f"Standard errors of {name}", note=note
        )
        for name, values in errors.items()
    }
    stalled = sum(not converged for _, converged in fits)
    message = f"{stalled} of the {count} jackknife fits did not converge, so the errors may be too small."
    warnings = [Finding("analysis-not-converged", message, "Raise max_iterations in fit(...).")]
    extras = {f"jackknife/{name}": values for name, values in errors.items()}
    return Addition(summary, tables, extras, warnings if stalled else [])


def _at_bounds(
    model: ir.Model, result: Result, name: str, errors: np.ndarray, refitted: list[np.ndarray]
) -> np.ndarray:
    """A bound keeps an entry from moving with the data, so it gets at least the error of a free one."""
    expr = model.matrices[name].expr
    if len(expr.parts) > 1 or expr.rows is not None or expr.columns is not None:
        return errors
    box = whole_box(expr.unknowns[0], [r for r in model.constraints if r.target.parts == expr.parts])
    values = np.array([result[name].values, *refitted]).real.mT
    slack = 1e-9 * np.nanmax(np.abs(values), axis=(0, 2))[:, None]
    is_held = (((values <= box.lower + slack) | (values >= box.upper - slack)).any(axis=0) & ~box.is_fixed).T
    if not is_held.any():
        return errors
    gram = np.zeros((*errors.shape, errors.shape[1]))
    result = result.led_by(name)
    for term in (led_by(term, name) for term in model.terms):
        noise, factors = fitted_noise(term, result), result.all_factors(term.name)
        for mode, rows in enumerate(term.factor_rows):
            if term.factor_names[mode] == name:
                own = information(term, noise, factors, mode) / np.nanmean(
                    mean_loss(term, noise, factors, mode)
                )
                gram[slice(None) if rows is None else rows] += own.real[:, : term.rank, : term.rank]
    return np.where(is_held, np.maximum(errors, np.sqrt(variances(gram))), errors)
