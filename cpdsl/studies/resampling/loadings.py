"""The loadings that fits to different samples have in common, and how they are laid over each other."""

from collections.abc import Collection, Mapping

import numpy as np

from cpdsl import ir
from cpdsl.errors import mistake
from cpdsl.kernels.matching import match
from cpdsl.result import Result
from cpdsl.runtime import Runtime
from cpdsl.studies.resampling.refitting import refit, with_settings
from cpdsl.studies.resampling.subsets import TensorMode, keeping
from cpdsl.summands import all_cp_terms

Loadings = dict[str, np.ndarray]  # by factor
Shared = dict[str, dict[str, str]]  # for each term, the mode of each factor that can be compared


def shared_factors(model: ir.Model, resampled: Collection[TensorMode]) -> Shared:
    """Those that are fitted and do not belong to single samples. Known ones would agree trivially."""
    found = {
        f"{term.name} {number}": {
            name: term.modes[mode]
            for mode, name in enumerate(term.factor_names)
            if term.factors[mode].unknowns and (term.name, mode) not in resampled and not term.varies(mode)
        }
        for number, term in enumerate(all_cp_terms(model))
        if any(tensor == term.name for tensor, _ in resampled)
    }
    if not any(found.values()):
        raise mistake("nothing-to-compare", "No fitted loadings are common to all samples.")
    return {tensor: factors for tensor, factors in found.items() if factors}


def loadings_of(result: Result, shared: Shared) -> Loadings:
    return {name: result[name].values for factors in shared.values() for name in factors}


def fit_part(
    model: ir.Model, shared: Shared, runtime: Runtime, part: tuple[Mapping[TensorMode, np.ndarray], int]
) -> tuple[Loadings, bool]:
    """The loadings from the rows that are kept and a seed, and whether their fit converged."""
    kept, seed = part
    result = refit(keeping(with_settings(model, seed=seed), kept), runtime)
    return loadings_of(result, shared), result.assessment.converged


def laid_over(loadings: Loadings, reference: Loadings, shared: Shared, resize: bool = True) -> Loadings:
    """With the reference's order of components, its signs and, if `resize`, its column lengths."""
    laid: Loadings = {}
    for names in shared.values():
        _, order, _ = match([reference[name] for name in names], [loadings[name] for name in names])
        for name in names:
            ours, theirs = loadings[name][:, order], reference[name]
            both = ~(np.isnan(ours) | np.isnan(theirs))
            ours_seen, theirs_seen = np.where(both, ours, 0), np.where(both, theirs, 0)
            overlap = np.vecdot(ours_seen.T, theirs_seen.T)
            gain = np.where(overlap == 0, 1, np.sign(overlap))
            if resize:
                lengths = np.linalg.norm(ours_seen, axis=0)
                gain = gain * np.linalg.norm(theirs_seen, axis=0) / np.where(lengths > 0, lengths, 1)
            laid.setdefault(name, ours * gain)
    return laid
