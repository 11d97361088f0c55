"""Split-half validation: four groups of samples, six halves and three tests (S4C6T3)."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.kernels.matching import assign, cosines
from cpdsl.result import Finding, Result
from cpdsl.runtime import Runtime
from cpdsl.studies.outcome import Addition
from cpdsl.studies.resampling.groups import dealt, replicate_sets, require_several, sources
from cpdsl.studies.resampling.loadings import (
    Loadings,
    Shared,
    fit_part,
    laid_over,
    loadings_of,
    shared_factors,
)
from cpdsl.studies.resampling.refitting import cold, with_settings
from cpdsl.studies.resampling.subsets import TensorMode, groups_everywhere, term_named
from cpdsl.studies.resampling.workers import run_all
from cpdsl.thresholds import LIMITS

_LETTERS = "ABCD"
_TESTS = {  # by the number of groups
    2: [("A", "B")],
    3: [("A", "BC"), ("B", "AC"), ("C", "AB")],
    4: [("AB", "CD"), ("AC", "BD"), ("AD", "BC")],
}


def split_half(model: ir.Model, result: Result, options: Mapping[str, Any], runtime: Runtime) -> Addition:
    place, threshold = (options["tensor"], options["mode"]), options["threshold"]
    term = term_named(model, place[0])
    origins = sources(term, place[1], options["groups"])
    rng = np.random.default_rng(model.settings.seed) if options["style"] == "random" else None
    groups = dealt(term, place[1], origins, 4, rng)
    require_several(groups)
    everywhere = groups_everywhere(model, place, groups)
    shared, tests = shared_factors(model, everywhere), _TESTS[groups.max() + 1]
    names = [half for test in tests for half in test]
    whole, halves, has_converged = loadings_of(result, shared), dict[str, Loadings](), dict[str, bool]()
    unsettled = names
    for search in _searches(model, result):
        parts = [half_of(model, everywhere, list(map(_LETTERS.index, name))) for name in unsettled]
        fits = run_all(partial(fit_part, search, shared), parts, model, runtime, "split halves")
        for name, (loadings, has_converged[name]) in zip(unsettled, fits, strict=True):
            halves[name] = laid_over(loadings, whole, shared)
        comparisons = [_comparison(test, halves, shared, threshold) for test in tests]
        unsettled = [
            half
            for test, comparison in zip(tests, comparisons, strict=True)
            if not (comparison["passed"] and all(map(has_converged.get, test)))
            for half in test
        ]
        if not unsettled:
            break
    samples = np.array(term.data.axes[place[1]].names())
    summary = {
        "passed": all(comparison["passed"] for comparison in comparisons),
        "threshold": threshold,
        "tensor": term.name,
        "mode": term.modes[place[1]],
        "style": options["style"],
        "lowest": min(comparison["lowest"] for comparison in comparisons),
        "comparisons": comparisons,
        "groups": {_LETTERS[group]: samples[groups == group] for group in range(groups.max() + 1)},
        "replicates": [] if options["groups"] else replicate_sets(term, place[1], origins),
    }
    extras = {f"split_half/{half}/{name}": values for half in names for name, values in halves[half].items()}
    stalled = [name for name in names if not has_converged[name]]
    message = f"The fit did not converge for the split halves {', '.join(stalled)}."
    warnings = [Finding("analysis-not-converged", message, "Raise max_iterations in fit(...).")]
    return Addition(summary, extras=extras, warnings=warnings if stalled else [])


def _searches(model: ir.Model, result: Result) -> list[ir.Model]:
    """A short one, if the whole data's starts show it will do; then the model's own, where halves differ.

    Where a share p of the starts reach the best fit, n starts all miss it with the probability (1 − p)ⁿ.
    """
    record, full = result.assessment, cold(model)
    share = max(record.starts_at_best, 1) / (record.starts + 1)
    needed = max(math.ceil(math.log(LIMITS.missed) / math.log1p(-share)), LIMITS.confirming)
    has_spare = any(each.code == "rank-too-high" for each in record.warnings)
    if model.settings.init or has_spare or needed >= record.starts:
        return [full]
    return [
        with_settings(full, starts=needed, tolerance=max(model.settings.tolerance, LIMITS.compared)),
        full,
    ]


def _comparison(
    test: tuple[str, str], halves: Mapping[str, Loadings], shared: Shared, threshold: float
) -> dict[str, Any]:
    alike = agreement(halves[test[0]], halves[test[1]], shared, threshold)
    lowest = min(float(values.min()) for values in alike.values())
    return {"halves": " and ".join(test), "congruence": alike, "lowest": lowest, "passed": lowest > threshold}


def half_of(
    model: ir.Model, groups: Mapping[TensorMode, np.ndarray], chosen: Sequence[int]
) -> tuple[dict[TensorMode, np.ndarray], int]:
    """The rows of these groups, and a seed that no other half has."""
    seed = np.random.SeedSequence([model.settings.seed, len(chosen), *chosen]).generate_state(1)[0]
    return {place: np.isin(own, chosen) for place, own in groups.items()}, int(seed)


def agreement(first: Loadings, second: Loadings, shared: Shared, threshold: float) -> dict[str, np.ndarray]:
    """For each factor, the congruence of each of the first's components with its own partner."""
    found: dict[str, np.ndarray] = {}
    for names in shared.values():
        alike = np.array([np.abs(cosines(first[name], second[name])).clip(max=1) for name in names])
        # A pairing in which every component passes is preferred to any other.
        rows, columns = assign(alike.prod(axis=0) + alike.shape[1] * (alike > threshold).all(axis=0))
        for name, values in zip(names, alike[:, rows, columns], strict=True):
            found[name] = np.minimum(found.get(name, values), values)
    return found
