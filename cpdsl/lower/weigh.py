"""Missing cells and noise, turned into weighted cells and into maps on the factors' rows."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from cpdsl.dataset import Slabs
from cpdsl.errors import mistake
from cpdsl.ir import Model, Noise, Term, Varying
from cpdsl.kernels.bidiagonal import Whitener, whitener
from cpdsl.kernels.layout import along, zero_filled
from cpdsl.kernels.linalg import along_modes
from cpdsl.lower.counts import chi_square_scales, planned_scales
from cpdsl.lower.layout import layout_of, stacking_of
from cpdsl.lower.tuned import Tuned
from cpdsl.noise import at_signal, describes_rows, overall_sd, unscaled
from cpdsl.plan import Cells, ComputedSlabs, Correlation, Decision
from cpdsl.runtime import available_memory
from cpdsl.thresholds import LIMITS

ASSUMED_NOISE = 0.1  # of a tensor's root mean square, until its noise has been estimated
WORKING_COPIES = 5  # of a tensor that has to be weighted or whitened in memory


@dataclass
class Weighed:
    """The maps act on a factor in this order. Keys are the modes of the tensor as declared."""

    cells: Cells
    kept_rows: dict[int, np.ndarray] = field(default_factory=dict)
    row_scales: dict[int, np.ndarray] = field(default_factory=dict)
    whiteners: dict[int, Whitener] = field(default_factory=dict)
    correlation: Correlation | None = None
    padding: np.ndarray | None = None
    stacking: Varying | None = None
    count_scales: tuple[np.ndarray, ...] = ()


def is_coupled(model: Model) -> bool:
    """Then a tensor's noise level decides how much it counts."""
    return len({term.name for term in model.terms}) > 1 or any(coupling.sd for coupling in model.couplings)


def estimates_level(term: Term, model: Model) -> bool:
    noise = term.noise
    return noise.level is None and (noise.estimates_level or (is_coupled(model) and not noise.is_stated))


def unit_free_weights(model: Model) -> dict[int, float]:
    """For the coupled tensors that state no noise: the weights in whose units their penalties are meant."""
    has_sd = bool(model.couplings) or any(term.noise.is_stated for term in model.terms)
    return {
        number: (term.data.survey.observed / ASSUMED_NOISE**2 if has_sd else 1) / term.data.survey.sum_squares
        for number, term in enumerate(model.terms)
        if is_coupled(model) and not term.noise.is_stated
    }


def tensor_weight(term: Term, model: Model, tuned: Tuned, steps: list[Decision]) -> float:
    if not estimates_level(term, model):
        return overall_sd(term, term.noise) ** -2
    reason = (
        f"A precise data set then counts for more than a noisy one; sd({term.name}) = … overrides that. "
        "A first fit "
        f"assumes {ASSUMED_NOISE:.0%} noise, and the search is repeated if the estimate changes the "
        "components."
        if is_coupled(model)
        else "It changes the objective's unit, and not the factors."
    )
    steps.append(
        Decision("Weight", f"The noise level of {term.name} is estimated from its residuals.", reason)
    )
    survey = term.data.survey
    is_assumed = is_coupled(model) and not term.noise.is_stated
    first = (
        survey.observed / survey.sum_squares / ASSUMED_NOISE**2
        if is_assumed
        else overall_sd(term, term.noise) ** -2
    )
    return tuned.weights.get(term.name, first)


def weigh(term: Term, tuned: Tuned, memory: int | None, steps: list[Decision]) -> Weighed:
    noise, data, layout = tuned.noises.get(term.name, term.noise), term.data, layout_of(term)
    if term.name in tuned.uncorrelated:
        sds = {n: noise.mode_sd.get(n, 1) * c.diagonal().real ** 0.5 for n, c in noise.covariance.items()}
        noise = replace(noise, covariance={}, mode_sd={**noise.mode_sd, **sds})
    if noise.signal and noise.cell_sd is None:  # until there is a fit, the data stand in for the signal
        noise = at_signal(term, noise, np.nan_to_num(unscaled(data, _in_memory(term, memory))))
    row_scales = {n: scale for n, scale in data.scaling.items() if not describes_rows(noise, n)}
    row_scales |= {n: 1 / sd for n, sd in noise.mode_sd.items()}
    row_scales |= chi_square_scales(term, _in_memory(term, memory)) if noise.counts else {}
    changes = {
        n: row_scales.get(n, 1) / data.scaling.get(n, 1)
        for n in range(len(data.shape))
        if describes_rows(noise, n)
    }
    changes = {n: change for n, change in changes.items() if np.ndim(change)}
    is_plain = not (
        changes
        or noise.cell_sd is not None
        or noise.covariance
        or noise.estimated
        or noise.estimated_rows
        or noise.follows_signal
        or not noise.loss.is_quadratic
        or not layout.is_as_declared
    )
    if (missing := math.prod(data.shape) - data.survey.observed) and data.ragged_mode is None:
        reason = "Each row is solved from its own observed cells, so the final fit imputes nothing."
        steps.append(Decision("Missing cells", f"{missing:,} cells of {term.name} are left out.", reason))
    if is_plain and not missing:
        return Weighed(Cells(data.values, None, data.survey.sum_squares), row_scales=row_scales)
    if is_plain and not isinstance(data.values, np.ndarray):
        return Weighed(_streamed(term, data.values), row_scales=row_scales)

    values = _in_memory(term, memory)
    for mode, change in changes.items():
        values = values * along(np.asarray(change), values.ndim, mode)
    precision = None if noise.cell_sd is None else noise.cell_sd**-2.0
    kept = layout.kept_rows()
    for mode, rows in kept.items():
        values, precision = values.take(rows, mode), None if precision is None else precision.take(rows, mode)
    row_scales = {n: scale[kept.get(n, slice(None))] for n, scale in row_scales.items()}

    covariances = {n: c[np.ix_(kept[n], kept[n])] if n in kept else c for n, c in noise.covariance.items()}
    covariances |= {
        n: c
        for n in noise.estimated
        if (c := tuned.covariances.get((term.name, layout.planned_mode(n)))) is not None
    }
    whiteners = {n: whitener(c) for n, c in covariances.items()}
    _explain_noise(term, steps)

    observed = ~np.isnan(values)
    values = zero_filled(values, observed)
    weights = observed if precision is None else zero_filled(precision, observed)
    if (padding := layout.padding()) is not None:  # it is data of value zero
        weights, padding = np.where(padding, weights.max(), weights), layout.planned_cells(padding)
    has_correlated_holes = any(_changes_along(weights, mode) for mode in whiteners)
    if combination := _unsolvable_noise(noise) or layout.unsolvable_noise(has_correlated_holes):
        message = f"{term.name} has {combination}, which cannot be solved exactly."
        raise mistake("unsolvable", message, "Keep one of the two.", term.origin.span)
    values = layout.planned_cells(values if has_correlated_holes else along_modes(whiteners, values))
    weights = _compact(layout.planned_cells(weights))
    weighted = values if precision is None else weights * values
    is_even = weights.size == 1 and weights.item() == 1
    cells = Cells(weighted, None if is_even else weights, float(np.vdot(weighted, values).real))
    correlation = (
        Correlation({layout.planned_mode(n): np.asarray(w) for n, w in whiteners.items()})
        if has_correlated_holes
        else None
    )
    count_scales = planned_scales(layout, row_scales, observed.shape) if noise.counts else ()
    return Weighed(cells, kept, row_scales, whiteners, correlation, padding, stacking_of(term), count_scales)


def _changes_along(weights: np.ndarray, mode: int) -> bool:
    first = weights.take([0], mode)
    has_same_count = np.count_nonzero(weights) == weights.shape[mode] * np.count_nonzero(first)
    return not (has_same_count and (weights == first).all())


def _compact(weights: np.ndarray) -> np.ndarray:
    for mode in range(weights.ndim):
        if not _changes_along(weights, mode):
            weights = weights.take([0], mode)
    return weights.astype(float, copy=False)


def _mask(values: Slabs, start: int, stop: int) -> np.ndarray:
    return (~np.isnan(values.read(start, stop))).astype(float)


def _zero_filled(values: Slabs, start: int, stop: int) -> np.ndarray:
    block = values.read(start, stop)
    return zero_filled(block, ~np.isnan(block))


def _streamed(term: Term, values: Slabs) -> Cells:
    survey = term.data.survey
    assert survey.observed_by_cell is not None
    is_shared = np.isin(survey.observed_by_cell, (0, values.shape[0])).all()
    mask = ComputedSlabs(values.shape, np.dtype(float), partial(_mask, values))
    weighted = ComputedSlabs(values.shape, values.dtype, partial(_zero_filled, values))
    return Cells(
        weighted, _compact(survey.observed_by_cell[None] > 0) if is_shared else mask, survey.sum_squares
    )


def _in_memory(term: Term, memory: int | None) -> np.ndarray:
    values = term.data.values
    if isinstance(values, np.ndarray):
        return values
    require_memory(
        term,
        WORKING_COPIES * (1 + term.noise.follows_signal) * math.prod(values.shape) * values.dtype.itemsize,
        memory,
        "this noise model or structure needs it whole",
    )
    return term.data.whole()


def require_memory(term: Term, needed: float, memory: int | None, cause: str) -> None:
    if needed > (free := available_memory(memory)):
        raise mistake(
            "out-of-memory",
            f"Fitting {term.name} needs about {needed / 1e9:.2g} GB of memory, since {cause}; "
            f"{free / 1e9:.2g} GB is at hand.",
            "Crop the data, simplify the model, or run it where there is more memory.",
            term.origin.span,
        )


def _unsolvable_noise(noise: Noise) -> str:
    other = "robust" if noise.robust else "an sd for each cell" * (noise.cell_sd is not None)
    other = "noise that grows with the signal" if noise.follows_signal else other
    return f"a covariance together with {other}" if other and (noise.covariance or noise.estimated) else ""


def _explain_noise(term: Term, steps: list[Decision]) -> None:
    noise = term.noise
    if noise.cell_sd is not None or noise.mode_sd:
        steps.append(
            Decision(
                "Noise",
                f"Each cell of {term.name} is weighted by one over its variance.",
                "That is the maximum likelihood fit.",
            )
        )
    if noise.counts:
        decision = f"{term.name} holds counts: each update is a Newton step on the Poisson deviance."
        steps.append(Decision("Loss", decision, "That is the maximum likelihood fit."))
    elif noise.follows_signal or noise.estimated_rows:
        levels = [f"of each row of {term.modes[mode]}" for mode in noise.estimated_rows]
        levels += ["at its fitted signal"] * noise.follows_signal
        decision = f"Each cell of {term.name} is weighted by one over the variance {' and '.join(levels)}."
        steps.append(
            Decision("Noise", decision, "Only a fit gives that, so it is refitted until they agree.")
        )
    if modes := [term.modes[mode] for mode in (*noise.covariance, *noise.estimated)]:
        source = "The covariance is estimated from the residuals of a first fit. " if noise.estimated else ""
        reason = f"{source}Constraints still act on the factors as named."
        steps.append(Decision("Noise", f"{term.name} is whitened along {', '.join(modes)}.", reason))
    if not noise.loss.is_quadratic:
        reason = f"Only a fit gives its scale, so a search is repeated up to {LIMITS.most_searches} times."
        steps.append(Decision("Loss", f"{term.name}: {noise.loss.method}.", reason))
