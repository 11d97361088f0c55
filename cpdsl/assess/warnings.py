"""Reasons not to believe a fit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.assess import components
from cpdsl.assess.tensors import Judged
from cpdsl.errors import Diagnostic
from cpdsl.result import NamedMatrix, SlicedMatrix
from cpdsl.solution import Solution
from cpdsl.wording import counted, listed

_AGREEMENT = 0.95


def _warning(code: str, message: str, remedy: str) -> Diagnostic:
    return Diagnostic(code, message, remedy, severity="warning")


def of_run(solution: Solution, constraints: Sequence[Mapping[str, Any]]) -> Iterator[Diagnostic]:
    after = f"after {counted(solution.iterations, 'iteration')}, before it converged."
    if solution.interrupted:
        yield _warning("not-converged", f"The fit was interrupted {after}", "Run it again to the end.")
    elif not solution.converged:
        remedy = "Raise max_iterations in fit(...), or try fewer components."
        yield _warning("not-converged", f"The fit stopped {after}", remedy)
    for entry in constraints:
        if not entry["holds"]:
            message = f"{entry['statement']} does not hold: it is off by {entry['violation']:.2g}."
            remedy = "Check that the statements can hold together, or raise max_iterations in fit(...)."
            yield _warning("constraint-violated", message, remedy)
    starts = len(solution.start_losses)
    if solution.converged and starts >= 5 and solution.starts_at_best == 1:
        message = f"Only 1 of {starts} starts reached the best fit, so a better one may exist."
        yield _warning("few-starts", message, f"Try fit(starts={4 * starts}), or fewer components.")
    agreement = min(solution.start_agreement, default=1.0)
    if solution.converged and agreement < _AGREEMENT:
        message = f"Starts that fit equally well gave different components (congruence {agreement:.2f})."
        yield _warning("not-unique", message, "Try fewer components, or add what you know as constraints.")


def of_components(model: ir.Model, judged: Mapping[str, Judged]) -> Iterator[Diagnostic]:
    def dead(term: ir.Term) -> np.ndarray:
        return np.flatnonzero(judged[term.name].sizes <= components.DEAD * term.data.survey.sum_squares)

    for term in model.terms:
        fit = judged[term.name]
        yield from components.degeneracy(term, fit.grams)
        yield from components.unseen(term, fit.grams, fit.sizes)
        unused = dead(term)
        for other in components.partners(model, term):  # a component may belong to another tensor alone
            unused = unused[np.isin(unused, dead(other)) | (unused >= other.rank)]
        if len(unused) and all(image.unknowns for image in term.factors):
            which = f"component{'s' * (len(unused) > 1)} {listed((unused + 1).tolist())}"
            reason: str | None = f"Nothing in {term.name} is fitted by {which}."
        else:
            reason = components.needless(model, term, fit.grams, fit.sizes, fit.summary["sse"])
        if reason:
            yield _warning("rank-too-high", reason, "Lower the rank.")


def of_missing_rows(
    model: ir.Model, judged: Mapping[str, Judged], matrices: Mapping[str, NamedMatrix | SlicedMatrix]
) -> Iterator[Diagnostic]:
    for term in model.terms:
        for mode, seen in enumerate(judged[term.name].seen):
            matrix, rows = matrices[term.factor_names[mode]], term.factor_rows[mode]
            if seen.all():  # checking has already named the rows that only other tensors have
                continue
            if isinstance(matrix, SlicedMatrix):
                names = [
                    f"{part.labels[row]} of {label}"
                    for label, part in zip(matrix.labels, matrix, strict=True)
                    if not (blank := np.isnan(part.values[:, 0])).all()
                    for row in np.flatnonzero(blank)
                ]
                is_blank = True
            else:
                absent = np.flatnonzero(~seen) if rows is None else rows[~seen]
                labels = matrix.labels
                names = [labels[row] for row in absent]
                is_blank = bool(np.isnan(matrix.values[absent]).any())
            if names:
                yield _warning(
                    "missing-row",
                    f"{term.name} has no data for {term.modes[mode]} {listed(names, 12)}.",
                    f"{matrix.name} is left empty where nothing else determines it."
                    if is_blank
                    else f"There {matrix.name} follows from the rest of the model.",
                )
