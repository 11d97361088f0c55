"""A result: its verdict, the report's figures and tables, and a sample against the model."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any

import numpy as np

from cpdsl.errors import mistake
from cpdsl.report import words
from cpdsl.report.drawing import Figure
from cpdsl.report.figures import figures, sample_figures
from cpdsl.result import Finding, Result, SampleView
from cpdsl.result.slices import multiply_out, scaled_factors, take_rows
from cpdsl.workbench.session import Session
from cpdsl.workbench.views.chromatogram import fitted_run
from cpdsl.workbench.views.data import Stage
from cpdsl.workbench.views.pictures import SamplesOf, coloured_by, figure_json, table_json

_OF_THE_SEARCH = ("not-converged", "few-starts", "not-unique")
_OF_ANALYSES = ("split-half", "calibrated")
_OF_THE_RESIDUALS = ("rank-too-low", "shifted", "scatter", "spike")


def samples_of(result: Result) -> SamplesOf:
    """Numbered rows of another mode, or components, may have the same names as samples."""
    known = {name: set(t.axes[t.roles.sample].names()) for name, t in result.tensors.items()}

    def tensor_of(names: Sequence[str]) -> str:
        given = set(names)
        for name, tensor in result.tensors.items():
            if given == known[name] or (tensor.axes[tensor.roles.sample].labels and given <= known[name]):
                return name
        return ""

    return tensor_of


def _picture_of(finding: Finding, of_the_data: Collection[str]) -> str:
    """The tab on which it shows, or the screen "data" for the codes `of_the_data`."""
    if finding.code in of_the_data:
        return "data"
    if finding.code in _OF_ANALYSES:
        return "validation"
    if finding.code in _OF_THE_SEARCH:
        return "convergence"
    if finding.samples or finding.code in _OF_THE_RESIDUALS:
        return "residuals"
    if finding.components or finding.tensor:
        return "loadings"
    return "tables" if finding.code == "constraint-violated" else "validation"


def verdict_json(result: Result, of_the_data: Collection[str] = ()) -> dict[str, Any]:
    verdict = result.verdict()
    findings = [
        {
            "level": each.level,
            "text": each.text,
            "finding": asdict(each),
            "tab": _picture_of(each, of_the_data)
            if each.level in ("warning", "bad") or each.samples or each.code in _OF_ANALYSES
            else "",
        }
        for each in verdict.findings
    ]
    return {"level": verdict.level, "headline": verdict.headline, "findings": findings}


def _without_spikes(figure: Figure) -> Figure:
    """Landscapes that share a colour scale go on sharing it: that of the first, the data."""
    cells: dict[int, np.ndarray] = {}
    panels = [
        coloured_by(each, cells.setdefault(id(each.surface.limits), each.surface.z))
        if each.surface and not each.surface.is_contour
        else each
        for each in figure.panels
    ]
    return replace(figure, panels=panels)


@lru_cache(maxsize=1)
def _figures(result: Result) -> list[Figure]:
    return sorted(
        map(_without_spikes, figures(result)), key=lambda figure: not figure.name.startswith("fingerprints")
    )


def fit_view(session: Session) -> dict[str, Any]:
    result = session.required_fit().result
    return verdict_json(result, {found.code for found in session.checked.diagnostics}) | {
        "tensors": list(result.tensors),
        "modes": [each.modes[each.roles.sample] for each in result.tensors.values()],
    }


def fit_figures(session: Session, tab: str) -> dict[str, Any]:
    result = session.required_fit().result
    analyses = words.titled_tables(result)
    of_calibration = [analyses[name] for name in ("concentrations", "calibration") if name in analyses]
    tables = {
        "residuals": lambda: (
            words.outlier_tables(result) + [analyses[n] for n in analyses if n == "unexplained"]
        ),
        "validation": lambda: [*of_calibration, *words.validation_tables(result)],
        "tables": lambda: [
            words.fit_table(result),
            *[words.component_table(result)] * (not result.assessment.intervals),
            *analyses.values(),
            *words.statement_tables(result),
        ],
    }
    named = samples_of(result)
    return {
        "figures": [figure_json(each, named) for each in _figures(result) if each.section == tab],
        "tables": [table_json(each, named) for each in tables.get(tab, list)()],
    }


def fitted_sample(session: Session, tensor: str, sample: str) -> dict[str, Any]:
    """The report's picture of the worst samples, for this one."""
    fit = session.required_fit()
    if fit.result.assessment.intervals:
        return fitted_run(fit.result, sample)
    subject, fitted = session.subject.having(fit.file), fit.result.tensor(tensor)
    stage, mode = Stage(subject, tensor, len(subject.steps(tensor)), fitted.roles), fitted.roles.sample
    names, data = fitted.axes[mode].names(), stage.sample(sample)
    sizes = [axis.size for axis in fitted.axes]
    if data is None or sample not in names or list(stage.tensor.data.shape) != sizes:
        raise mistake("no-such-row", f"{sample} is not among the fitted samples, as the data now are.")
    rows: list[Any] = [slice(None)] * mode + [[names.index(sample)]]
    model: Any = 0
    for factors, across in fit.result.summands(tensor):
        scaled = scaled_factors(factors, fitted.scaling)
        model = model + multiply_out(take_rows(scaled, rows, across), across).take(0, mode)
    values, modes = data.whole(), stage.tensor.inner_modes
    model = model[tuple(map(slice, values.shape))]
    drawn = (
        [modes.index(fitted.modes[fitted.roles.time])]
        if fitted.roles.time is not None and len(modes) == 2
        else [0, 1][: len(modes)]
    )
    note = ""
    if others := tuple(at for at in range(len(modes)) if at not in drawn):
        holes, note = np.isnan(values), f"summed over {', '.join(modes[at] for at in others)}"
        empty = np.where(holes.all(axis=others), np.nan, 0.0)
        values, model = (np.where(holes, 0, each).sum(axis=others) + empty for each in (values, model))
    view = SampleView(
        sample, tuple(modes[at] for at in drawn), tuple(data.axes[at] for at in drawn), values, model, note
    )
    (figure,) = sample_figures(replace(fitted, worst=(view,)))
    return figure_json(_without_spikes(figure))
