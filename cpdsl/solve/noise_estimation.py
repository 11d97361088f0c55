"""The noise that only a fit can tell: each tensor's level, the scale of a robust loss, and covariances.

A level is estimated as a variance component (Förstner 1979): σ² = SSE / r, where the redundancy r is the
number of cells less the tensor's share of the parameters.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cpdsl.engine import Outcome
from cpdsl.engine.inspection import redundancies, residuals, sums_of_squares
from cpdsl.ir import Model, Noise, Term
from cpdsl.lower import Lowered, Tuned
from cpdsl.lower.layout import layout_of
from cpdsl.lower.weigh import estimates_level, is_coupled
from cpdsl.noise import at_signal, overall_sd
from cpdsl.plan import Plan, PlannedTensor
from cpdsl.solve.variances import (
    change_of_pattern,
    has_pattern,
    modelled_cells,
    pattern,
    pooled,
    with_level_inside,
)

FINEST = 1e-12  # variance, over the data's mean square; exact data has no noise to measure


def changes_the_fit(term: Term, model: Model) -> bool:
    is_weighed = is_coupled(model) and estimates_level(term, model)
    return (
        is_weighed
        or has_pattern(term.noise)
        or bool(term.noise.estimated)
        or not term.noise.loss.is_quadratic
    )


def correlated_gaps(plan: Plan) -> list[str]:
    """The tensors whose first search ignores their correlations.

    Starts that heed them share one filling of the gaps, whose errors can outweigh a weak component.
    """
    is_searched = not (plan.given or plan.search.is_named_method)
    return [tensor.name for tensor in plan.tensors if tensor.correlation and is_searched]


def before_fitting(plan: Plan) -> Tuned:
    return Tuned(
        losses={
            t.name: t.loss.before_fitting(_sizes(t, None)) for t in plan.tensors if not t.loss.is_quadratic
        },
        uncorrelated=correlated_gaps(plan),
    )


def estimate(tuned: Tuned, model: Model, plain: Plan, lowered: Lowered, outcome: Outcome) -> Tuned:
    """`plain` is the plan before any tuning, and `lowered` has the one that gave the outcome."""
    plan, noises = lowered.plan, {}
    for term in (term for term in model.terms if has_pattern(term.noise)):
        noise = tuned.noises.get(term.name, term.noise)
        noises[term.name] = pattern(term, noise, lowered.unknowns(outcome.variables))
    variances = {
        tensor.name: max(
            tensor.loss.noise_variance(_measured(tensor, outcome)), FINEST * _mean_square(tensor)
        )
        for tensor in plan.tensors
        if not tensor.loss.is_quadratic
    }
    losses = {
        t.name: t.loss.after_fitting(variances[t.name] ** 0.5) for t in plan.tensors if t.name in variances
    }
    for term in (term for term in model.terms if term.noise.outlier_scale):  # as stored, for new samples
        losses[term.name] = replace(
            term.noise.loss, scale=term.noise.loss.scale * overall_sd(term, term.noise)
        )
    covariances = tuned.covariances or {
        (term.name, layout_of(term).planned_mode(mode)): _covariance(
            residuals(tensor, outcome.variables), layout_of(term).planned_mode(mode)
        )
        for term, tensor in zip(model.terms, plain.tensors, strict=True)
        for mode in term.noise.estimated
    }
    weights = _weights(model, plan, outcome, variances)
    return replace(
        tuned, weights=weights, losses=losses, covariances=covariances, noises=noises, uncorrelated=()
    )


def change(before: Tuned, after: Tuned) -> float:
    """The largest relative change of a standard deviation."""
    if len(before.weights) < len(after.weights) or len(before.covariances) < len(after.covariances):
        return np.inf
    ratios = [(weight / before.weights[name]) ** 0.5 for name, weight in after.weights.items()]
    ratios += [loss.scale / before.losses[name].scale for name, loss in after.losses.items()]
    patterns = [change_of_pattern(before.noises.get(name), noise) for name, noise in after.noises.items()]
    return float(max([np.abs(np.log(ratios)).max(initial=0.0), *patterns]))


def _weights(model: Model, plan: Plan, outcome: Outcome, variances: dict[str, float]) -> dict[str, float]:
    """A tensor that can be fitted exactly shows no noise. It is taken to be as noisy, for its size, as the
    one that shows most of its own; that guess fades as its own redundancy grows.
    """
    if not any(estimates_level(term, model) for term in model.terms):
        return {}
    cells = np.array([term.data.survey.observed for term in model.terms])
    freedom = np.maximum(redundancies(plan, outcome.variables, cells), 0)
    squares = sums_of_squares(plan, outcome.variables)
    squares = np.array(
        [
            variances[t.name] * cells[n] if t.name in variances else squares[n]
            for n, t in enumerate(plan.tensors)
        ]
    )
    sizes = np.array([tensor.cells.total for tensor in plan.tensors]) / cells
    relative = (squares / sizes / np.maximum(freedom, 1))[freedom.argmax()]
    found = np.maximum(pooled(squares, freedom, relative * sizes), FINEST * sizes)
    return {
        term.name: float(1 / v)
        for term, v in zip(model.terms, found, strict=True)
        if estimates_level(term, model)
    }


def _mean_square(tensor: PlannedTensor) -> float:
    return tensor.cells.total / float(np.prod(tensor.cells.weighted.shape))


def _measured(tensor: PlannedTensor, outcome: Outcome) -> np.ndarray:
    """The residuals of the cells that show noise. An exact zero was set by a threshold or a mask."""
    found = residuals(tensor, outcome.variables)
    return found[~np.isnan(found) & (np.asarray(tensor.cells.weighted) != 0)]


def _sizes(tensor: PlannedTensor, outcome: Outcome | None) -> np.ndarray:
    sizes = np.abs(residuals(tensor, outcome.variables if outcome else None))
    return sizes[~np.isnan(sizes)]


def downweighted(plan: Plan, outcome: Outcome) -> dict[str, float]:
    """The share of each robust tensor's cells that count for less than a quarter."""
    return {
        tensor.name: float(np.mean(tensor.loss.weights(_sizes(tensor, outcome) ** 2) < 0.25))
        for tensor in plan.tensors
        if not tensor.loss.is_quadratic
    }


def named_covariances(tuned: Tuned, model: Model) -> dict[str, np.ndarray]:
    return {
        f"{term.name}.{term.modes[mode]}": tuned.covariances[key]
        for term in model.terms
        for mode in term.noise.estimated
        if (key := (term.name, layout_of(term).planned_mode(mode))) in tuned.covariances
    }


def fitted_noise(tuned: Tuned, term: Term, unknowns: Mapping[str, np.ndarray]) -> Noise:
    covariances = dict(term.noise.covariance)
    for mode in term.noise.estimated:
        if (found := tuned.covariances.get((term.name, layout_of(term).planned_mode(mode)))) is not None:
            covariances[mode] = np.eye(term.data.shape[mode], dtype=found.dtype)
            has_data = term.data.survey.observed_by_row[mode] > 0
            kept = np.flatnonzero(has_data | (len(found) == len(has_data)))
            covariances[mode][np.ix_(kept, kept)] = found
    noise = replace(tuned.noises.get(term.name, term.noise), covariance=covariances, estimated=())
    if noise.follows_signal:
        noise = at_signal(term, noise, modelled_cells(term, unknowns))
    if weight := tuned.weights.get(term.name):
        noise = replace(noise, level=weight**-0.5 / overall_sd(term, replace(noise, level=1.0)))
    loss = tuned.losses.get(term.name)
    noise = replace(noise, outlier_scale=loss.scale / overall_sd(term, noise)) if loss else noise
    return with_level_inside(noise) if term.noise.level is None else noise


def _covariance(residual: np.ndarray, mode: int) -> np.ndarray:
    """From the pairs observed together, with mean variance 1, and shrunk the more the fewer they are."""
    fibres = np.moveaxis(residual, mode, 0).reshape(residual.shape[mode], -1)
    seen, fibres = (~np.isnan(fibres)).astype(float), np.nan_to_num(fibres)
    size, count = len(fibres), seen.sum(axis=1).mean()
    sample = fibres @ fibres.conj().T / np.maximum(seen @ seen.T, 1)
    if not (level := sample.trace().real / size):
        return np.eye(size)
    variances, directions = np.linalg.eigh(sample / level)
    # Sampling error, as a share of the spread of the variances; pairwise estimates can even be negative.
    shrink = np.clip(size / count / max(variances.var(), 1e-12), 1e-6, 1)
    variances = (1 - shrink) * np.maximum(variances, -variances.min()) + shrink
    return (directions * variances) @ directions.conj().T
