"""Which rules have an exact joint proximal map, and those maps."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cpdsl.constraints.box import Box
from cpdsl.constraints.measure import from_pieces, to_pieces
from cpdsl.constraints.norms import L1Norm, Norm, lengths
from cpdsl.constraints.penalties import GroupPenalty, L1Penalty, L2Penalty, TotalVariation
from cpdsl.constraints.rule import Rule
from cpdsl.constraints.shapes import Monotone, Shape, Unimodal
from cpdsl.constraints.sparsity import Sparse, gains
from cpdsl.constraints.sums import Sum
from cpdsl.kernels.isotonic import fit_unimodal, fit_unimodal_simplex
from cpdsl.kernels.shrinkage import Bound, largest, phases, project_bounded_sum, ratio, squares

Prox = Callable[[np.ndarray, Bound], np.ndarray]


def joint_prox(rules: list[Rule], box: Box) -> Prox | None:
    """Peels off one rule at a time whose effect can be had before or after the prox of the others."""
    if len(rules) > 1 and any(rule.is_tuned or not rule.enforced for rule in rules):
        return None
    if not rules:
        return box.prox
    if len(rules) == 1 and box.is_open:
        return rules[0].prox
    if len(rules) == 1 and rules[0].takes(box):
        return partial(rules[0].prox_within, box)
    for rule in rules:
        others = [other for other in rules if other is not rule]
        if found := _peeled(rule, others, box) or (len(others) == 1 and _paired(rule, others[0], box)):
            return found
    return _radial(rules, box)


def _peeled(rule: Rule, others: list[Rule], box: Box) -> Prox | None:
    if isinstance(rule, L2Penalty) and (inner := joint_prox(others, box)):
        return partial(_after_ridge, rule.strength, inner)
    if isinstance(rule, L1Penalty) and box.is_nonnegative and (inner := joint_prox(others, box)):
        return partial(_after_tilt, rule.strength, inner)
    return None


def _paired(first: Rule, second: Rule, box: Box) -> Prox | None:
    is_from_zero = box.is_uniform and box.lower == 0
    match first, second:
        case Monotone() | TotalVariation(), L1Penalty() | Sum(along="column") if box.is_level:
            # Both only shift and clip, which keeps the order of the entries.
            return partial(_in_turn, first.prox, partial(second.prox_within, box))
        case Unimodal(), Sum(along="column") if box.is_open:
            return partial(_in_turn, first.prox, second.prox)
        case Unimodal(), Sum(along="column") | L1Norm(along="column") if is_from_zero:
            if second.low == second.high <= box.upper:
                return partial(_in_turn, partial(_peaked_simplex, second.high), box.prox)
        case L1Penalty(), Sparse() if box.is_cone:
            return partial(_in_turn, first.prox, partial(second.prox_within, box))
        case Sparse(), L1Norm() if first.along == second.along and box.is_open:
            return partial(_sparse_l1, first, second)
        case Sparse(), Sum() | L1Norm() if first.along == second.along and is_from_zero:
            return partial(_sparse_simplex, first, second, box)
        case Sparse(limit=1), Sparse() if {first.along, second.along} == {"row", "column"}:
            return partial(_assigned, second, box)
        case Sparse(along="column"), Shape() if is_from_zero:
            return partial(_windowed, first.limit, second, box)
    return None


def _radial(rules: list[Rule], box: Box) -> Prox | None:
    """Cones and penalties of degree 1 settle the direction; a norm or group penalty then sets the length."""
    norm = next((rule for rule in rules if isinstance(rule, Norm)), None)
    group = next((rule for rule in rules if isinstance(rule, GroupPenalty)), None)
    if norm is None and group is None:
        return None
    norm = norm or Norm("column")
    group = group if norm.along == "column" else None
    others = [rule for rule in rules if rule is not norm and rule is not group]
    cone = box.beyond(norm.high)
    if norm.along == "column" and not cone.is_cone:  # wholly fixed columns are put back afterwards
        is_whole = np.atleast_2d(cone.is_fixed).all(-1, keepdims=True)
        lower, upper = np.where(is_whole, 0.0, cone.lower), np.where(is_whole, np.inf, cone.upper)
        cone = Box(lower, upper, np.where(is_whole, 0.0, cone.imaginary))
    fits = all(norm.along == "matrix" or rule.splits_by in ("entry", norm.along) for rule in others)
    if not (fits and cone.is_cone and all(rule.is_cone or rule.degree == 1 for rule in others)):
        return None
    inner = joint_prox(others, cone)
    if inner is None:
        return None
    resized = partial(_resized, inner, cone, norm, group.strength if group else 0.0)
    return resized if box.is_cone else partial(_in_turn, resized, box.prox)


def _in_turn(first: Prox, second: Prox, values: np.ndarray, step: Bound) -> np.ndarray:
    return second(first(values, step), step)


def _after_ridge(strength: float, inner: Prox, values: np.ndarray, step: Bound) -> np.ndarray:
    shrink = 1 / (1 + step * strength)
    return inner(values * shrink, step * shrink)


def _after_tilt(strength: float, inner: Prox, values: np.ndarray, step: Bound) -> np.ndarray:
    return inner(values - step * (strength / 2), step)


def _resized(inner: Prox, cone: Box, norm: Norm, group: float, values: np.ndarray, step: Bound) -> np.ndarray:
    nearest = inner(values, step)
    sizes = lengths(nearest, norm.along)
    wanted = np.minimum(np.maximum(sizes - step * (group / 2) if group else sizes, norm.low), norm.high)
    if norm.low > 0 and not sizes.all():
        # The values point away from the cone. Its nearest edge is through the best single entry, except
        # for rules that tie entries together, where that edge is merely a good one.
        signs = phases(values)
        signs = np.where(cone.prox(signs) == 0, -signs, signs)
        scores = np.where(cone.is_fixed, -np.inf, (values * signs.conj()).real)
        spikes = signs * from_pieces(largest(to_pieces(scores, norm.along), 1), norm.along, values.shape)
        for guess in (spikes, np.ones_like(spikes), -np.ones_like(spikes)):
            nearest = np.where(sizes > 0, nearest, inner(guess, 0.0))
            sizes = lengths(nearest, norm.along)
            if sizes.all():
                break
    return nearest * ratio(wanted, sizes)


def _peaked_simplex(total: float, values: np.ndarray, _: Bound) -> np.ndarray:
    return fit_unimodal_simplex(values, total)


def _sparse_simplex(
    sparse: Sparse, total: Sum | L1Norm, box: Box, values: np.ndarray, _: Bound
) -> np.ndarray:
    pieces = to_pieces(values, sparse.along)
    chosen = np.argpartition(pieces, -sparse.limit)[..., -sparse.limit :]
    kept = project_bounded_sum(np.take_along_axis(pieces, chosen, -1), 0.0, box.upper, total.low, total.high)
    nearest = np.zeros(pieces.shape)
    np.put_along_axis(nearest, chosen, kept, -1)
    return from_pieces(nearest, sparse.along, values.shape)


_NONNEGATIVE = Box(0.0)


def _sparse_l1(sparse: Sparse, total: L1Norm, values: np.ndarray, step: Bound) -> np.ndarray:
    return phases(values) * _sparse_simplex(sparse, total, _NONNEGATIVE, np.abs(values), step)


def _assigned(sparse: Sparse, box: Box, values: np.ndarray, _: Bound) -> np.ndarray:
    """Each piece of `sparse` picks its entries, and no two pieces pick the same position."""
    inside = box.prox(values)
    scores = to_pieces(gains(box, values, inside), sparse.along)
    flat = scores.reshape(-1, *scores.shape[-2:])
    chosen = largest(flat, sparse.limit) & (flat > 0)
    for item in np.flatnonzero((chosen.sum(-2) > 1).any(-1)):
        from scipy.optimize import linear_sum_assignment

        is_forced = np.isinf(flat[item])
        worth = np.where(is_forced, 2 * flat[item][~is_forced].sum() or 1.0, flat[item])
        pieces, positions = linear_sum_assignment(worth.repeat(sparse.limit, 0), maximize=True)
        chosen[item] = False
        chosen[item, pieces // sparse.limit, positions] = True
    support = from_pieces(chosen.reshape(scores.shape), sparse.along, values.shape)
    return np.where(support | ~box.allows_zero, inside, 0.0)


def _windowed(limit: int, shape: Shape, box: Box, values: np.ndarray, _: Bound) -> np.ndarray:
    """The non-zeros of a non-negative column with one peak are neighbours, so the best window is sought."""
    if isinstance(shape, Monotone):
        window = np.s_[..., -limit:] if shape.direction > 0 else np.s_[..., :limit]
        nearest = np.zeros(values.shape)
        nearest[window] = shape.prox_within(box, values[window])
        return nearest
    flat = values.reshape(-1, values.shape[-1])
    windows = np.lib.stride_tricks.sliding_window_view(flat, limit, -1)
    each = np.arange(len(flat))

    def fitted(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fits = fit_unimodal(chosen, 0.0, box.upper)
        return fits, (squares(chosen) - squares(chosen - fits)).sum(-1)

    running = np.pad(gains(box, flat, box.prox(flat)).cumsum(-1), ((0, 0), (1, 0)))
    hopes = running[:, limit:] - running[:, :-limit]  # no window gains more than it would without a shape
    likeliest = hopes.argmax(-1)
    worth = np.full(hopes.shape, -np.inf)
    worth[each, likeliest] = secured = fitted(windows[each, likeliest])[1]
    rivals = hopes > secured[:, None]
    worth[rivals] = fitted(windows[rivals])[1]
    starts = worth.argmax(-1)
    nearest = np.zeros(flat.shape)
    nearest[each[:, None], starts[:, None] + np.arange(limit)] = fitted(windows[each, starts])[0]
    return nearest.reshape(values.shape)
