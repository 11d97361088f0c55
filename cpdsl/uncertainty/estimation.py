"""The errors of a solution."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from cpdsl import ir
from cpdsl.errors import mistake
from cpdsl.lower.exprs import all_or
from cpdsl.solution import Solution
from cpdsl.thresholds import LIMITS
from cpdsl.uncertainty import bands
from cpdsl.uncertainty.amounts import Amount
from cpdsl.uncertainty.barrier import turned
from cpdsl.uncertainty.coordinates import Coordinates, coordinates_of, places, stacked, without_walls
from cpdsl.uncertainty.information import Observed, sandwich_of
from cpdsl.uncertainty.jacobian import Jacobian, jacobians
from cpdsl.uncertainty.mixing import Mixing, mixings
from cpdsl.uncertainty.new_samples import response, score_band, score_variances
from cpdsl.uncertainty.partition import SHARED, partition
from cpdsl.uncertainty.scale import in_reported_scale

_ENDLESS = 10  # times a column's greatest entry: a band that reaches further has no end


@dataclass(frozen=True, eq=False)
class Errors:
    """Arrays have the shape of a matrix' expression. What nothing determines is infinite."""

    sd: Mapping[str, np.ndarray]  # from the noise alone
    parameters: Mapping[str, np.ndarray]  # by statement
    bands: Mapping[str, np.ndarray] = field(default_factory=dict)  # the least and the greatest values
    correlated: Mapping[str, list[int]] = field(default_factory=dict)  # by tensor, the modes
    for_new_samples: Mapping[str, np.ndarray] = field(default_factory=dict)


def errors_of(
    solution: Solution,
    names: Collection[str],
    stated: Mapping[str, bool],
    samples: Mapping[str, int],
    most_work: float = 0.0,
    stored: Mapping[str, np.ndarray] | None = None,
    amounts: Mapping[str, Amount] = {},
) -> Errors:
    """Of these matrices and amounts, and of all parameters. By tensor: whether it states its noise, and its
    sample mode.

    Where the samples are new, `stored` is `for_new_samples` of the fit that their loadings come from.
    """
    optimum = solution.optimum
    assert optimum
    model = optimum.model
    coordinates = in_reported_scale(coordinates_of(without_walls(model), optimum.variables), optimum)
    tensors = jacobians(model, coordinates)
    if found := mixings(optimum, coordinates, tensors):
        coordinates = coordinates.holding([each.gauge(tensors) for each in found])
        tensors = jacobians(model, coordinates)
    observed = [Observed.of(each, solution.noise[each.term.name]) for each in tensors]

    # Selections of one product share its errors.
    walled = {m: _walled(m.unscaled.coordinates) for m in (found if names else ())}
    exprs = [model.matrices[name].expr for name in names] + [c.target for own in walled.values() for c in own]
    wholes = {expr.parts: coordinates.derivative(ir.MatrixExpr(expr.parts)) for expr in exprs}
    profiles = {
        term.factors[term.varying.mode].parts: tensor.unscaled[0]
        for term in (found[0].unscaled.multisets if walled else ())
        for tensor in tensors
        if term.varying and tensor.term.name == term.name
    }
    blocks = [
        *wholes.values(),
        *(each.derivative for each in profiles.values()),
        *coordinates.parameters.values(),
    ]
    narrow = stacked([*blocks, coordinates.stiffness, coordinates.prior], coordinates.size)
    counts = [each.term.data.shape[each.slices[0]] if each.slices else 1 for each in tensors]
    parts = partition([each.factors for each in observed], counts, narrow)
    _require_room(int(np.sum(parts.labels == SHARED)), coordinates.size, most_work)
    sandwich, scatters = sandwich_of(coordinates, observed, parts, stated)
    _require_room(sandwich.shared, coordinates.size, most_work)
    sharers = _by_scores(observed, samples) if names and stored is None else {}
    responses = {name: response(own) for name, own in sharers.items()}
    blocks += [each.derivative(coordinates) for each in amounts.values()]
    quantities, sums = (stacked(each, coordinates.size) for each in (blocks, [*responses.values()]))
    variances, covariance = sandwich.variances(quantities, sums)
    if all(each.level == np.inf for each in scatters.values()):
        variances[variances > 0] = np.inf

    sds = iter(np.split(np.sqrt(variances), np.cumsum([each.shape[0] for each in blocks])))
    of_wholes = {parts: next(sds) for parts in wholes}
    of_walls = of_wholes | {
        parts: next(sds).reshape(each.values.shape)[:, : parts[0].shape[1]].ravel()
        for parts, each in profiles.items()
    }
    ends = np.cumsum([0, *(each.shape[0] for each in responses.values())])
    of_parameters = {text: next(sds) for text in coordinates.parameters}
    reported: dict[str, ir.MatrixExpr | Amount] = {name: model.matrices[name].expr for name in names}
    errors = Errors(
        {name: of_wholes[(expr := model.matrices[name].expr).parts][places(expr)] for name in names}
        | {name: next(sds).reshape(-1, each.term.rank) for name, each in amounts.items()},
        of_parameters,
        correlated={name: sorted(each.correlations) for name, each in scatters.items() if each.correlations},
        for_new_samples={
            f"response/{name}": covariance[a:b, a:b]
            for name, a, b in zip(responses, ends, ends[1:], strict=False)
        },
    )
    for mixing, constraints in walled.items():
        walls = bands.walls_of(mixing, {c: of_walls[c.target.parts][places(c.target)] for c in constraints})
        errors = _with_band(errors, mixing, walls, {**reported, **amounts}, optimum.variables, samples)
    return errors if stored is None else _with_loadings(errors, stored, tensors, samples)


def _with_loadings(
    errors: Errors, stored: Mapping[str, np.ndarray], tensors: list[Jacobian], samples: Mapping[str, int]
) -> Errors:
    """The scores of new samples also have the errors and the band of the stored loadings."""
    sd, limits = dict(errors.sd), dict(errors.bands)
    for tensor in tensors:
        term, mode = tensor.term, samples[tensor.term.name]
        name, scores = term.factor_names[mode], tensor.declared[mode].values
        rows = all_or(term.factor_rows[mode], len(scores))
        covariance = stored.get(f"response/{name}")
        if covariance is not None and len(covariance) == scores.shape[1] ** 2:
            sd[name] = sd[name].copy()
            added = score_variances(covariance, scores)[:, : term.rank]
            sd[name][rows] = np.sqrt(errors.sd[name][rows] ** 2 + added)
        if (turns := stored.get(f"turns/{term.name}")) is not None:
            limits[name] = np.full((2, *sd[name].shape), np.nan)
            limits[name][:, rows] = score_band(turns, tensor, mode)
    return replace(errors, sd=sd, bands=limits)


def _walled(coordinates: Coordinates) -> list[ir.Constraint]:
    return [
        each
        for each, tangent in coordinates.tangents.items()
        if tangent.room is not None and len(tangent.room)
    ]


def _require_room(shared: int, size: int, most_work: float) -> None:
    if reason := LIMITS.why_too_large(shared, size, most_work):
        raise mistake("too-large", f"The model is too large: {reason}.", "Crop or bin the shorter modes.")


def _by_scores(tensors: list[Observed], samples: Mapping[str, int]) -> dict[str, list[tuple[Observed, int]]]:
    found: dict[str, list[tuple[Observed, int]]] = {}
    for tensor in tensors:
        term, width = tensor.jacobian.term, tensor.factors[0].values.shape[1]
        if term.name in samples:
            own = found.setdefault(term.factor_names[samples[term.name]], [])
            if not own or own[0][0].factors[0].values.shape[1] == width:
                own.append((tensor, samples[term.name]))
    return found


def _with_band(
    errors: Errors,
    mixing: Mixing,
    walls: tuple[np.ndarray, np.ndarray],
    exprs: Mapping[str, ir.MatrixExpr | Amount],
    fitted: Mapping[str, np.ndarray],
    samples: Mapping[str, int],
) -> Errors:
    unscaled = mixing.unscaled
    if is_bounded := bool(len(walls[1])):
        pairs = bands.extremes(mixing, *walls)
    else:  # one small step shows what moves
        turn = np.tensordot(
            np.random.default_rng(0).uniform(1e-4, 2e-4, len(mixing.generators)), mixing.generators, 1
        )
        pairs = np.append(turn[mixing.allowed], -turn.T[mixing.allowed])[None]
    own = {name: expr.evaluate(fitted) for name, expr in exprs.items()}
    limits = {name: errors.bands.get(name, np.array([values, values])).copy() for name, values in own.items()}
    turns: dict[str, list[np.ndarray]] = {}
    for w in pairs:
        moved = unscaled.moved(mixing.steps @ w)
        reported = unscaled.reported(moved)
        for name, expr in exprs.items():
            values, (low, high) = expr.evaluate(reported), limits[name]
            np.minimum(low, values, out=low)
            np.maximum(high, values, out=high)
        for number, tensor in enumerate(unscaled.jacobians):
            if (mode := samples.get(tensor.term.name)) is not None and any(
                n == number for n, _ in mixing.motions
            ):
                turn = _turn_of_scores(mixing, w, number, tensor, mode, moved, reported)
                turns.setdefault(f"turns/{tensor.term.name}", []).append(
                    turn if is_bounded else np.where(np.abs(turn - np.eye(len(turn))) > 1e-9, np.inf, turn)
                )
    for name, values in own.items():
        reach, size = np.abs(limits[name] - values), np.abs(values).max(axis=0)
        is_endless = (
            reach > _ENDLESS * size if is_bounded else (reach.max(axis=0) > 1e-10 * size) & [[[True]]] * 2
        )
        limits[name] = np.where(is_endless, np.array([-np.inf, np.inf])[:, None, None], limits[name])
        if not (is_endless.any() or (reach > 1e-9 * size).any()):
            del limits[name]
    kept = {key: np.array([*errors.for_new_samples.get(key, ()), *each]) for key, each in turns.items()}
    return replace(errors, bands=limits, for_new_samples={**errors.for_new_samples, **kept})


def _turn_of_scores(
    mixing: Mixing,
    w: np.ndarray,
    number: int,
    tensor: Jacobian,
    mode: int,
    moved: Mapping[str, np.ndarray],
    reported: Mapping[str, np.ndarray],
) -> np.ndarray:
    """The matrix by which the factor with the scores is multiplied in another solution."""
    turn = np.eye(len(mixing.allowed))
    if motion := mixing.motions.get((number, tensor.layout.planned_mode(mode))):
        turn = turned(mixing.allowed, w)[motion[0]] * motion[1] / motion[1][:, None]
    before, after = (np.linalg.norm(tensor.term.factors[mode].evaluate(v), axis=0) for v in (moved, reported))
    turn[:, : len(before)] *= after / np.where(before, before, 1)
    return turn
