"""check_spectra(X): what is seldom right in a model of EEMs.

Some real fluorophores have each of these marks, so the verdict looks for them only where the model asks.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.assess.fluorescence import SHADOW
from cpdsl.errors import mistake
from cpdsl.kernels.isotonic import fit_unimodal
from cpdsl.kernels.linalg import unit_columns
from cpdsl.result import Finding, Result
from cpdsl.result.assessment import TensorFigures
from cpdsl.runtime import Runtime
from cpdsl.studies.outcome import Addition
from cpdsl.studies.resampling.subsets import term_named

TRILINEAR = 50.0  # core consistency, which can speak for a rank but never against it
ENOUGH = 99.9  # per cent; a component that is found in the rest is seldom more than the foot of the scatter
RAGGED = 0.1  # the distance of an emission spectrum of length 1 from the nearest with one peak
SAME_EMISSION = 0.995  # a cosine, where neither of the two is faint
NARROW = 14.0  # nm, as area over height; an absorption band in solution is wider
FAINT = 0.5  # per cent of the data
LONE = "one component alone may be a mixture that all samples share"
FEW_SAMPLES = "there are too few samples to tell so many components apart"
MORE_SAMPLES = (
    "Look at the loadings before you use them. More samples, of more varied composition, help most."
)


def check_spectra(model: ir.Model, result: Result, options: Mapping[str, Any], runtime: Runtime) -> Addition:
    term = term_named(model, options["tensor"])
    is_lone = term.rank == 1 and not is_enough(result.assessment.tensors[term.name])
    if not (doubt := oddity(term, result) or LONE * is_lone):
        return Addition()
    remedy = f"{MORE_SAMPLES} If you know these spectra to be right, remove check_spectra."
    message = f"The spectra of {term.name} are doubtful: {doubt}."
    return Addition(warnings=[Finding("doubtful-spectra", message, remedy, tensor=term.name)])


def is_trilinear(figures: TensorFigures) -> bool:
    return figures.rank == 1 or (figures.core_consistency or 0) > TRILINEAR


def is_enough(figures: TensorFigures) -> bool:
    return (figures.explained_variance or 0) > ENOUGH


def oddity(term: ir.Term, result: Result) -> str:
    roles, figures = result.tensor(term.name).roles, result.assessment.tensors[term.name]
    if roles.emission is None or roles.excitation is None or term.varying:
        remedy = "Call two of its modes emission and excitation, with spectra that all samples share."
        raise mistake("bad-analysis", f"{term.name} is not fitted as EEMs.", remedy)
    spectra, loadings = (
        np.abs(np.asarray(result[term.factor_names[mode]])) for mode in (roles.emission, roles.excitation)
    )
    spectra, loadings = unit_columns(spectra[~np.isnan(spectra).any(axis=1)].T), np.nan_to_num(loadings)
    floors = np.quantile(spectra, 0.1, axis=1, keepdims=True)  # stray light's plateau would pass for one peak
    bands = unit_columns((spectra - floors).clip(0))
    if np.linalg.norm(bands - fit_unimodal(bands), axis=1).max() > RAGGED:
        return "an emission spectrum is ragged, or has several peaks"
    is_faint, alike = np.less(figures.component_variance, FAINT), spectra @ spectra.T
    if (np.triu(alike, 1) > np.where(is_faint | is_faint[:, None], SHADOW, SAME_EMISSION)).any():
        return "two components have the same emission spectrum"
    # A bubble that passes during a scan changes a fluorophore's signal at one or two excitations.
    areas = np.abs(np.gradient(term.data.axes[roles.excitation].positions)) @ loadings
    is_whole = (loadings[[0, -1]] < loadings.max(axis=0) / 2).all(axis=0)  # the scan's end cuts a band narrow
    if ((is_whole | ((alike > SHADOW).sum(axis=0) > 1)) & (areas < NARROW * loadings.max(axis=0))).any():
        return "a component is excited at only a few wavelengths"
    # With about one component for each sample, core consistency is high on mixtures too.
    samples = term.data.shape[roles.sample]
    is_vouched_for = is_trilinear(figures) and (samples > term.rank + 1 or is_enough(figures))
    if term.rank > 1 and samples < 2 * term.rank and not is_vouched_for:
        return FEW_SAMPLES
    return ""
