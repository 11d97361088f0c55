"""Split-half validation: four groups of samples, six halves and three tests (S4C6T3)."""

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
from cpdsl.studies.resampling.refitting import cold
from cpdsl.studies.resampling.subsets import TensorMode, groups_everywhere, term_named
from cpdsl.studies.resampling.workers import run_all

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
    parts = [half_of(model, everywhere, [_LETTERS.index(letter) for letter in name]) for name in names]
    fits = run_all(partial(fit_part, cold(model), shared), parts, model, runtime, "split halves")

    whole = loadings_of(result, shared)
    halves = {name: laid_over(fit[0], whole, shared) for name, fit in zip(names, fits, strict=True)}
    comparisons = []
    for first, second in tests:
        alike = agreement(halves[first], halves[second], shared, threshold)
        lowest = min(float(values.min()) for values in alike.values())
        comparisons.append(
            {
                "halves": f"{first} and {second}",
                "congruence": alike,
                "lowest": lowest,
                "passed": lowest > threshold,
            }
        )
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
    stalled = [name for name, (_, converged) in zip(names, fits, strict=True) if not converged]
    message = f"The fit did not converge for the split halves {', '.join(stalled)}."
    warnings = [Finding("analysis-not-converged", message, "Raise max_iterations in fit(...).")]
    return Addition(summary, extras=extras, warnings=warnings if stalled else [])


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
