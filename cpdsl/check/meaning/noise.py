"""Reading `sd(...)`, `cov(...)`, `robust(...)` and `poisson(...)`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cpdsl import tree
from cpdsl.arguments import bind, real
from cpdsl.check import limits
from cpdsl.check.findings import conflict
from cpdsl.check.matrices import alignment, axes
from cpdsl.check.matrices.operand import Operand, constant
from cpdsl.check.matrices.scope import Scope
from cpdsl.check.meaning.counts import require_alone, require_counts
from cpdsl.check.outline.decompositions import Decomposition, first_cell, mode_named, tensor_named
from cpdsl.check.vocabulary import bind_word, misplaced
from cpdsl.dataset import Axis, Dataset
from cpdsl.errors import Span, mistake
from cpdsl.ir import Noise, SignalNoise
from cpdsl.wording import sized

_EXAMPLES = {"sd": "sd(X) = 0.1", "cov": "cov(X, emission) = Sigma"}


def read_noise(
    statements: list[tree.Relation | tree.Call], decompositions: Mapping[str, Decomposition], scope: Scope
) -> dict[str, Noise]:
    noises = {name: Noise() for name in decompositions}
    stated: dict[tuple[str, str, int | None], Span | None] = {}
    for statement in statements:
        with scope.findings.attempt(statement.span):
            call, given = _sides(statement)
            kind = call.function.name
            arguments = bind(
                call, ["tensor", "mode"][: 2 if given else 1], required=2 if kind == "cov" else 1
            )
            each = tensor_named(arguments["tensor"], decompositions, scope.findings)
            mode = mode_named(arguments["mode"], [each])[1] if "mode" in arguments else None
            if (key := (kind, each.name, mode)) in stated:
                raise conflict(
                    "repeated-statement", f"{call} is given twice.", "Keep one.", call.span, stated[key]
                )
            stated[key], noise = call.span, noises[each.name]
            require_alone(call, [(key, span) for key, span in stated.items() if key[1] == each.name])
            if kind == "poisson":
                require_counts(each, each.require_data())
                noise = replace(noise, counts=True)
            elif given is None:
                noise = replace(noise, robust=True)
            elif isinstance(given, tree.Call) and given.function.name == "estimate":
                noise = _estimated(noise, kind, given, each, mode)
            elif mode is None and isinstance(given, tree.Call) and given.function.name == "signal":
                noise = replace(noise, signal=_signal_noise(given, scope))
            elif mode is None:
                noise = _with_sd(noise, given, each, scope)
            elif kind == "sd":
                noise = replace(noise, mode_sd={**noise.mode_sd, mode: _mode_sd(given, each, mode, scope)})
            else:
                noise = replace(
                    noise, covariance={**noise.covariance, mode: _covariance(given, each, mode, scope)}
                )
            noises[each.name] = noise
    return noises


def _estimated(noise: Noise, kind: str, given: tree.Call, each: Decomposition, mode: int | None) -> Noise:
    source = bind(given, ["signal"] * (mode is None)).get("signal")
    if mode is None:
        if source is not None and str(source) != "signal":
            remedy = (
                "Write estimate() for one level, or estimate(signal) for noise that grows with the signal."
            )
            raise mistake("bad-noise", f"The noise cannot be estimated from {source}.", remedy, source.span)
        return replace(noise, estimates_level=True, estimates_signal=source is not None)
    name = each.modes[mode]
    if mode in (*noise.estimated, *noise.estimated_rows):
        message = f"An estimated covariance of {name} already holds the level of each row."
        raise mistake("repeated-statement", message, f"Estimate either sd or cov along {name}.", given.span)
    if kind == "cov":
        _require_room_for_covariance(each, mode)
        return replace(noise, estimated=tuple(sorted((*noise.estimated, mode))))
    if each.require_data().ragged_mode == mode:
        message = f"The slices of {each.name} do not share their rows of {name}, so these have no level each."
        raise mistake(
            "bad-noise", message, f"Use another mode, or sd({each.name}) = estimate(signal).", given.span
        )
    return replace(noise, estimates_level=True, estimated_rows=tuple(sorted((*noise.estimated_rows, mode))))


def _signal_noise(given: tree.Call, scope: Scope) -> SignalNoise:
    parts = bind_word(given, ["floor", "gain", "relative"], required=1)
    values = {name: real(part, scope.params) for name, part in parts.items()}
    for name, value in values.items():
        if not 0 <= value < 1e150 or (name == "floor" and value < 1e-150):
            remedy = "floor is the sd where there is no signal, and is above 0. gain and relative may be 0."
            raise mistake("bad-sd", f"{name} cannot be {value:g}.", remedy, parts[name].span)
    return SignalNoise(**values)


def _sides(statement: tree.Relation | tree.Call) -> tuple[tree.Call, tree.Expression | None]:
    if isinstance(statement, tree.Call):
        return statement, None
    call = next(
        side
        for side in statement.operands
        if isinstance(side, tree.Call) and tree.function_of(side) in _EXAMPLES
    )
    if statement.operators != ("=",):
        remedy = f"Write it like {_EXAMPLES[call.function.name]}"
        raise mistake("bad-comparison", f"{call} is stated with one equals sign.", remedy)
    return call, next(side for side in statement.operands if side is not call)


def _known(given: tree.Expression, scope: Scope) -> Operand:
    scope.names.require(given)
    if sought := scope.names.sought_in(given):
        message = f"The noise is described by known numbers, but {sought[0]} is to be fitted."
        raise mistake("bad-noise", message, "Use a known, sd(X) = estimate() or robust(X).", given.span)
    return scope.matrix(given)


def _with_sd(noise: Noise, given: tree.Expression, each: Decomposition, scope: Scope) -> Noise:
    declared = scope.names.declared.get(str(given))
    if isinstance(declared, tree.KnownDeclaration | tree.TensorDeclaration):
        cells = scope.dataset(str(given))
    elif scope.names.is_number(given):
        cells = Dataset(np.array([real(given, scope.params)]), (Axis(1),))
    else:
        known = _known(given, scope)
        cells = Dataset(known.values, (known.rows, known.columns))
    values = np.asarray(cells.values)
    if values.size > 1:
        return replace(noise, cell_sd=_cell_sd(str(given), cells, each))
    if np.iscomplexobj(values) or not 0 < values.item() < np.inf:
        raise mistake("bad-sd", f"sd cannot be {values.item():g}.", "Write a positive number.", given.span)
    return replace(noise, level=float(values.item()))


def _cell_sd(name: str, cells: Dataset, each: Decomposition) -> np.ndarray:
    data, values = each.require_data(), np.asarray(cells.values)
    if values.ndim != len(data.shape):
        message = f"{name} is {sized(values.shape)}, but {each.name} is {sized(data.shape)}."
        remedy = f"Give a level for each cell, or along one mode: sd({each.name}, {each.modes[-1]}) = {name}"
        raise mistake("wrong-size", message, remedy)
    for mode, (ours, theirs) in enumerate(zip(data.axes, cells.axes, strict=True)):
        places = _noise_rows(ours, theirs, each.mode_text(mode), name)
        values = (
            values if axes.unless_in_order(places, theirs.size) is None else values.take(places, axis=mode)
        )
    unusable = _unusable(name, values)
    if found := first_cell(each, data, lambda block, rows: unusable[rows] & ~np.isnan(block)):
        raise _not_positive(name, values[found[0]], found[1], each)
    return _filled(values, unusable)


def _mode_sd(given: tree.Expression, each: Decomposition, mode: int, scope: Scope) -> np.ndarray:
    mode_name = each.modes[mode]
    known = None if scope.names.is_number(given) else _known(given, scope).lying(0)
    if known is None or known.columns.size != 1:
        message = f"sd({each.name}, {mode_name}) needs a vector, with one level for each row of {mode_name}."
        raise mistake(
            "wrong-size", message, f"One level for all is written sd({each.name}) = 0.1", given.span
        )
    data = each.require_data()
    values = known.values[_noise_rows(data.axes[mode], known.rows, each.mode_text(mode), known.text), 0]
    unusable = _unusable(known.text, values)
    for row in np.flatnonzero(unusable & (data.survey.observed_by_row[mode] > 0)):
        raise _not_positive(known.text, values[row], f"{mode_name} {data.axes[mode].names()[row]}", each)
    return _filled(values, unusable)


def _noise_rows(wanted: Axis, offered: Axis, owner: str, name: str) -> np.ndarray:
    places = axes.match(wanted, offered, (owner, name))
    if (absent := places == axes.ABSENT).any():
        message = f"{name} has no row for {axes.names_at(wanted, absent)}, which {owner} has."
        raise mistake(
            "missing-rows", message, "Noise is never interpolated: describe it for every row of the data."
        )
    return places


def _unusable(name: str, levels: np.ndarray) -> np.ndarray:
    if np.iscomplexobj(levels):
        raise mistake("bad-sd", f"{name} is complex.", "A standard deviation is a positive real number.")
    return ~((levels > 0) & (levels < np.inf))


def _not_positive(name: str, level: float, where: str, each: Decomposition) -> Exception:
    message = (
        f"{name} is {'empty' if np.isnan(level) else f'{level:g}'} at {where}, where {each.name} has data."
    )
    return mistake("bad-sd", message, "Give a positive level there, or mask those cells of the data.")


def _filled(levels: np.ndarray, unusable: np.ndarray) -> np.ndarray:
    """Where there is no data the level has no effect, so any ordinary one serves."""
    return np.where(unusable, levels.mean(where=~unusable), levels) if unusable.any() else levels


def _require_room_for_covariance(each: Decomposition, mode: int) -> None:
    size = each.require_data().shape[mode]
    remedy = f"Crop the mode, or give a level for each row: sd({each.name}, {each.modes[mode]}) = e"
    limits.require_room(f"The covariance of {each.modes[mode]}", (size, size), remedy)


def _covariance(given: tree.Expression, each: Decomposition, mode: int, scope: Scope) -> np.ndarray:
    if isinstance(given, tree.Call):
        if given.function.name != "ar1":
            raise misplaced(given, ["ar1", "estimate"])
        correlation = real(bind_word(given, ["correlation"], required=1)["correlation"], scope.params)
        if not -1 < correlation < 1:
            message = f"The correlation of neighbouring rows cannot be {correlation:g}."
            raise mistake(
                "bad-covariance", message, "Write a number between -1 and 1, such as ar1(0.8).", given.span
            )
        _require_room_for_covariance(each, mode)
        rows = np.arange(each.require_data().shape[mode])
        return (correlation**rows)[np.abs(rows[:, None] - rows)]

    known, axis = _known(given, scope), each.require_data().axes[mode]
    name, owner = known.text, each.mode_text(mode)
    labelled = [side for side in (known.rows, known.columns) if not side.is_bare]
    if known.rows.size != known.columns.size or (not labelled and known.rows.size != axis.size):
        message = (
            f"{name} is {sized(known.shape)}, but the covariance of {owner} is {axis.size} × {axis.size}."
        )
        raise mistake(
            "wrong-size", message, "Give a square matrix, with a row and a column for each row of the mode."
        )
    # A header such as V1, V2, … names no rows, so the columns follow the rows unless they are labelled alike.
    down = labelled[0] if labelled else known.rows
    across = known.columns if set(known.columns.names()) == set(down.names()) and len(labelled) == 2 else down
    values = known.values[np.ix_(*(_noise_rows(axis, side, owner, name) for side in (down, across)))]
    alignment.require_complete(constant(name, values, axis))
    if np.iscomplexobj(values) and each.require_data().values.dtype.kind != "c":
        raise mistake("complex-known", f"{name} is complex, but {each.name} is real.", "Use real numbers.")
    return _positive_definite(name, values, axis)


def _positive_definite(name: str, values: np.ndarray, axis: Axis) -> np.ndarray:
    variances = values.diagonal().real
    if variances.min() > 0:
        correlations = values / np.sqrt(variances) / np.sqrt(variances)[:, None]
        gaps = np.abs(correlations - correlations.conj().T)
        if gaps.max() > 1e-6:
            row, column = (axis.names()[n] for n in np.unravel_index(gaps.argmax(), gaps.shape))
            message = f"{name} is not symmetric: it differs between ({row}, {column}) and ({column}, {row})."
            raise mistake("bad-covariance", message, "A covariance matrix equals its own transpose.")
        spectrum = np.linalg.eigvalsh(correlations)
        if spectrum[0] > spectrum[-1] * len(values) * np.finfo(float).eps:
            return (values + values.conj().T) / 2
    remedy = "One estimated from fewer replicates than rows is singular: add a small number to its diagonal."
    raise mistake(
        "bad-covariance", f"{name} is not positive definite, so it is no covariance matrix.", remedy
    )
