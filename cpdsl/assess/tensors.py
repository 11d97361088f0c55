"""How well one tensor is fitted: the pass over it, and what follows from that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.assess.factors import (
    Geometry,
    column_cosines,
    fitted_factors,
    geometry,
    is_uniform,
    weighted_factors,
)
from cpdsl.assess.fit import Fit
from cpdsl.assess.residuals import Pass, sum_residuals
from cpdsl.assess.roles import roles
from cpdsl.result import FittedTensor
from cpdsl.result.slices import as_cp, rows_with_data
from cpdsl.runtime import Tasks

_LARGEST_CORE = 2**20


def measure(term: ir.Term, noise: ir.Noise, unknowns: Mapping[str, np.ndarray], tasks: Tasks) -> Fit:
    data, survey = term.data, term.data.survey
    own_roles, is_complete = roles(term), survey.observed_by_cell is None
    factors = fitted_factors(term, unknowns)
    weighted = weighted_factors(term, noise, factors)
    shapes = [geometry(factor) for factor in weighted]
    no_core = _why_no_core(term, shapes)
    inverses = None if no_core else [shape.inverse.mT for shape in shapes]
    weighing = None if is_uniform(noise) else (term, noise)
    job = Pass(data.values, factors, inverses, own_roles.sample, is_complete, weighing)
    sums = sum_residuals(job, tasks)
    by_mode = sums.by_mode(job)

    leverage = [shape.leverage for shape in shapes]
    if noise.outlier_scale:  # a row whose cells are distrusted has less say
        trust = [
            rows[2] / counts.clip(1) for rows, counts in zip(by_mode, survey.observed_by_row, strict=True)
        ]
        leverage = [geometry(f * np.sqrt(t)[:, None]).leverage for f, t in zip(weighted, trust, strict=True)]

    losses = [rows[1] for rows in by_mode if weighing]
    if noise.counts:
        pairs = zip(by_mode, survey.observed_by_row, strict=True)
        losses = [rows[1] * cells / rows[2].clip(1e-300) for rows, cells in pairs]

    def where_seen(figures: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        pairs = zip(survey.observed_by_row, figures, strict=True)
        return tuple(np.where(counts, values, np.nan) for counts, values in pairs)

    tensor = FittedTensor(
        term.name,
        term.modes,
        data.axes,
        term.factor_names,
        term.factor_rows,
        term.weights_name,
        term.varying_modes,
        len({axis.size for axis in data.slice_axes}) > 1,
        own_roles,
        data.scaling,
        where_seen(leverage),
        where_seen([rows[0] for rows in by_mode]),
        survey.observed_by_row,
        notes=data.notes,
        noise=replace(noise, cell_sd=None, counted=None),
        loss=where_seen(losses) if weighing else (),
        structure=term.varying.structure.name if term.varying else "",
    )
    grams = np.array([shape.gram for shape in shapes])
    lengths = [np.vecdot(factor.mT, factor.mT).real for factor in factors]
    whole = math.prod(own if own.ndim == 1 else own.max(axis=0) for own in lengths)
    core = None if no_core else _core_consistency(np.asarray(sums.core_error), grams)
    sizes, *weighted_sizes = [_sizes(factors, own_roles.sample)] * is_complete + list(sums.components)
    coverage = sizes / np.maximum(whole, 1e-300)
    weighted_sizes = weighted_sizes or [grams.prod(axis=0).diagonal().real * coverage]
    return Fit(
        term,
        noise,
        tasks,
        tensor,
        factors,
        weighted,
        grams,
        sizes,
        coverage,
        weighted_sizes[0],
        rows_with_data(term),
        core,
        no_core,
        float(by_mode[0][1].sum()) if noise.counts else None,
    )


def _sizes(factors: Sequence[np.ndarray], sample: int) -> np.ndarray:
    """Each component's sum of squares over all cells."""
    return reduce(np.multiply, (np.vecdot(each.T, each.T).real for each in as_cp([], factors, sample)[1]))


def _core_consistency(error: np.ndarray, grams: np.ndarray) -> float:
    """Bro and Kiers (2003), with each component's size spread equally over the modes, as N-way has it."""
    lengths = np.sqrt(grams.diagonal(0, 1, 2).real)
    even = (lengths ** (1 / len(grams))).prod(axis=0)
    error = error * reduce(np.multiply.outer, lengths / even)
    return float(100 * (1 - np.vdot(error, error).real / len(even)))


def _why_no_core(term: ir.Term, shapes: list[Geometry]) -> str:
    if len(shapes) < 3 or term.has_untied_slices:
        return "it has no meaning for a matrix"
    if term.rank ** len(shapes) > _LARGEST_CORE:
        return f"the core would have {term.rank}^{len(shapes)} cells"
    for name, shape in zip(term.factor_names, shapes, strict=True):
        if not shape.is_independent:
            return f"the columns of {name} are linearly dependent, so the core is not determined"
    return ""


def conditioning(fit: Fit) -> dict[str, Any]:
    """Each mode's coherence, and the condition number of the weights' equations with its bound."""
    cosines = column_cosines(fit.grams)
    rank = cosines.shape[1]
    coherence = np.minimum((np.abs(cosines) * (1 - np.eye(rank))).max(axis=(1, 2)), 1.0)
    sizes = np.linalg.eigvalsh(cosines.prod(axis=0))
    reach = (rank - 1) * coherence.prod()
    return {
        "coherence": dict(zip(fit.term.modes, coherence.tolist(), strict=True)),
        "weights_condition": sizes[-1] / sizes[0] if sizes[0] > 1e-15 else None,
        "weights_condition_bound": (1 + reach) / (1 - reach) if reach < 1 else None,
    }
