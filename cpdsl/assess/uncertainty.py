"""`uncertainty(X)`, and the errors of parameters: what a result keeps and says of them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cpdsl import ir
from cpdsl.assess.chemistry import amount_weights
from cpdsl.assess.parameters import fitted_parameters, parameter_table
from cpdsl.assess.precision import precision_findings
from cpdsl.assess.reactions import open_steps
from cpdsl.assess.warnings import starts_agree
from cpdsl.constraints.curves import Curve
from cpdsl.dataset import Axis, FittedPreparation
from cpdsl.errors import CpdslError
from cpdsl.kernels.shrinkage import ratio
from cpdsl.kernels.threads import one_thread
from cpdsl.lower.exprs import source_columns
from cpdsl.lower.weigh import require_memory
from cpdsl.result import Finding, NamedMatrix, Result, SlicedMatrix, Table, plain
from cpdsl.result.slices import unstack
from cpdsl.result.uncertainty import LEFT_OUT, Z95
from cpdsl.solution import Solution
from cpdsl.thresholds import LIMITS

if TYPE_CHECKING:
    from cpdsl.uncertainty.amounts import Amount
    from cpdsl.uncertainty.estimation import Errors

_KEPT = "uncertainty()"  # among the memories, where no tensor can have this name


@one_thread()
def with_uncertainty(
    result: Result, model: ir.Model, solution: Solution, memory: int | None = None, is_new: bool = False
) -> Result:
    """What goes wrong here costs a warning, and never the fit."""
    asked = next((each for each in model.analyses if each.name == "uncertainty"), None)
    if not (asked or "parameters" in result.tables) or (
        not asked and any(t.why_no_errors for t in model.terms)
    ):
        return result
    from cpdsl.uncertainty.estimation import errors_of

    names = [name for name, matrix in model.matrices.items() if asked and matrix.expr.unknowns]
    stated = {term.name: not is_new and _has_absolute_level(term.noise) for term in model.terms}
    samples = {name: tensor.roles.sample for name, tensor in result.tensors.items()}
    try:
        if solution.interrupted:
            raise KeyboardInterrupt
        needed = 8 * LIMITS.error_copies * sum(term.data.cells for term in model.terms)
        require_memory(model.terms[0], needed, memory, "errors weigh every cell by itself")
        work, amounts = (0.0, dict(_amounts(result, solution))) if asked else (LIMITS.unasked_work, {})
        errors = errors_of(solution, names, stated, samples, work, amounts=amounts)
    except CpdslError as error:
        reason, remedy = error.diagnostics[0].message, error.diagnostics[0].remedy
    except np.linalg.LinAlgError:
        reason, remedy = "Its equations are singular.", "Try fewer components."
    except KeyboardInterrupt:
        reason, remedy, result = "The run was interrupted.", "", result.assessed(interrupted=True)
    else:
        result = _with_parameters(result, model, solution, errors)
        if not asked:
            return result
        kept = FittedPreparation({"stated": stated}, errors.for_new_samples)
        return _with_errors(replace(result, memories={**result.memories, _KEPT: kept}), errors)
    skipped = (
        [Finding("analysis-skipped", f"{asked.origin.text} was not carried out. {reason}", remedy)]
        if asked
        else []
    )
    return result.assessed(warnings=(*result.assessment.warnings, *skipped))


@one_thread()
def with_errors_of_scores(projected: Result, model: ir.Model, solution: Solution, stored: Result) -> Result:
    """Of new samples, if the stored fit has errors: their own noise, and that of the loadings."""
    if _KEPT not in stored.memories or any(term.why_no_errors for term in model.terms):
        # Of parameters alone. The noise of new samples is stated only to weigh them as the fitted ones were.
        return with_uncertainty(projected, replace(model, analyses=()), solution, is_new=True)
    from cpdsl.uncertainty.estimation import errors_of

    kept = stored.memories[_KEPT]
    names = [name for name, matrix in model.matrices.items() if matrix.expr.unknowns]
    samples = {name: tensor.roles.sample for name, tensor in projected.tensors.items()}
    errors = errors_of(solution, names, kept.facts["stated"], samples, stored=kept.arrays)
    return _with_errors(_with_parameters(projected, model, solution, errors), errors)


def _amounts(result: Result, solution: Solution) -> Iterator[tuple[str, "Amount"]]:
    """By the name of their table."""
    from cpdsl.uncertainty.amounts import Amount

    assert solution.optimum
    for term in solution.optimum.model.terms:
        whole = result.tensors[term.name]
        for place, tensor in enumerate(whole.terms):
            sample, kind = tensor.roles.sample, "fmax" if tensor.roles.time is None else "areas"
            scores = tensor.factor_names[sample]
            name = result.table_name(kind, term.name) + f"_{scores}" * bool(place)
            if term.factor_names == tensor.factor_names and name in result.tables.keys() - result.matrices:
                yield name, Amount(term, sample, amount_weights(result.led_by(scores), tensor))


def _has_absolute_level(noise: ir.Noise) -> bool:
    """A covariance, or an sd for each row, may only say how the cells compare."""
    return replace(noise, mode_sd={}, covariance={}).is_stated


def _with_parameters(result: Result, model: ir.Model, solution: Solution, errors: "Errors") -> Result:
    described = fitted_parameters(model, solution.unknowns)
    sources = {text: iter(sds) for text, sds in errors.parameters.items()}
    unfixed = {each.target: is_open for each, _, is_open in open_steps(model, solution.unknowns)}
    sds: list[float] = []
    for each in described:
        is_product = isinstance(each.rule, Curve) and len(each.target.parts) > 1
        columns = source_columns(each.target) if is_product else None
        # Columns that are copies of one, as under blocks(...), were fitted once.
        copied = np.unique(columns[1] if columns else [0], return_inverse=True)[1]
        count, source = len(each.parameters) // len(copied), sources.get(each.origin.text, iter(()))
        own = np.array([[next(source, np.nan) for _ in range(count)] for _ in set(copied)])[copied].ravel()
        is_empty = np.isnan([parameter.value for parameter in each.parameters])
        sds += np.where(is_empty | unfixed.get(each.target, False), np.nan, own).tolist()
    return replace(result, tables={**result.tables, **parameter_table(described, sds)})


def _with_errors(result: Result, errors: "Errors") -> Result:
    """Where there is a band, the standard error is that whose 95% interval just holds it."""
    extras, tables, relative, widths = {}, {}, {}, {}
    for name, noise in errors.sd.items():
        matrix = result.matrices[name] if name in result.matrices else _as_matrix(name, result.tables[name])
        sd = noise = _shaped(noise, matrix)
        if name in errors.bands:
            reach = np.abs([_shaped(side, matrix) - matrix.values for side in errors.bands[name]])
            widths[name] = _relative(
                (reach.max(axis=0) - 2 * Z95 * np.nan_to_num(noise, posinf=1e100)).clip(0), matrix
            )
            below, above = np.hypot(reach, Z95 * noise)
            sd = np.maximum(below, above) / Z95
            extras[f"band/{name}"] = band = np.array([matrix.values - below, matrix.values + above])
            tables[f"band_{name}"] = _band_table(matrix, band)
        extras[f"uncertainty/{name}"], relative[name] = sd, _relative(sd, matrix)
        note = "Twice this reaches the far edge of the equally good solutions. " * (name in errors.bands)
        table = replace(matrix, values=sd).to_table()
        tables[f"uncertainty_{name}"] = replace(
            table, title=f"Standard errors of {name}", note=note + LEFT_OUT
        )
    correlated = {
        name: [result.tensors[name].modes[n] for n in own] for name, own in errors.correlated.items()
    }
    relative, widths = ({n: own[n] for n in own if n in result.matrices} for own in (relative, widths))
    summary = {"relative_error": relative, "band_width": widths, "correlated_along": correlated}
    result = replace(result, tables={**result.tables, **tables}, extras={**result.extras, **extras})
    found = list(precision_findings(result, relative, widths, correlated))
    old = result.assessment
    # A band says it better, unless it is narrow and starts have found solutions beyond it.
    if widths and (any(each.code == "not-unique" for each in found) or starts_agree(old.start_agreement)):
        old = replace(old, warnings=tuple(each for each in old.warnings if each.code != "not-unique"))
    return result.assessed(
        warnings=(*old.warnings, *(each for each in found if each.level == "warning")),
        remarks=(*old.remarks, *(each for each in found if each.level == "note")),
        analyses={**old.analyses, "uncertainty": plain(summary)},
    )


def _as_matrix(name: str, table: Table) -> NamedMatrix:
    rows, columns = Axis(len(table.rows), table.rows), Axis(len(table.header) - 1)
    return NamedMatrix(name, np.asarray(table.cells, float), rows, columns, table.header[0])


def _shaped(values: np.ndarray, matrix: NamedMatrix | SlicedMatrix) -> np.ndarray:
    """As the matrix is, and empty where it is."""
    if isinstance(matrix, SlicedMatrix):
        values = unstack(values, [axis.size for axis in matrix.slice_axes], np.nan)
    return np.where(np.isnan(matrix.values), np.nan, values.reshape(matrix.shape))


def _relative(errors: np.ndarray, matrix: NamedMatrix | SlicedMatrix) -> np.ndarray:
    """For each column, over its length. Of slices, the median."""
    own, lengths = (np.sqrt(np.nansum(np.atleast_2d(each) ** 2, axis=-2)) for each in (errors, matrix.values))
    return np.median(np.atleast_2d(ratio(own, lengths)), axis=0)


def _band_table(matrix: NamedMatrix | SlicedMatrix, band: np.ndarray) -> Table:
    first = matrix[0] if isinstance(matrix, SlicedMatrix) else matrix
    names = tuple(f"{name} {side}" for name in first.column_names for side in ("low", "high"))
    values = np.moveaxis(band, 0, -1).reshape(*matrix.shape[: max(band.ndim - 2, 1)], -1)
    table = replace(matrix, values=values, columns=Axis(len(names), names)).to_table()
    note = "The least and greatest value of each entry among solutions that fit equally well, with its noise."
    return replace(table, title=f"Equally good values of {matrix.name}", note=note)
