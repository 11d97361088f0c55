"""Scalings and shifts that bring vectors to a given size."""

import numpy as np

Bound = np.ndarray | float


def ratio(top: Bound, bottom: Bound, otherwise: float = 0.0) -> np.ndarray:
    """`top / bottom`, and `otherwise` where `bottom` is zero."""
    is_zero = np.equal(bottom, 0)
    if not is_zero.any():
        return np.divide(top, bottom)
    return np.where(is_zero, otherwise, top / np.where(is_zero, 1, bottom))


def squares(values: np.ndarray) -> np.ndarray:
    return values.real**2 + values.imag**2 if values.dtype.kind == "c" else values * values


def phases(values: np.ndarray) -> np.ndarray:
    """The sign or unit phase of each entry, with 1 for a zero."""
    return ratio(values, np.abs(values), 1.0) if values.dtype.kind == "c" else np.copysign(1.0, values)


def soft_threshold(values: np.ndarray, amount: Bound) -> np.ndarray:
    if values.dtype.kind == "c":
        return phases(values) * np.maximum(np.abs(values) - amount, 0.0)
    return values - np.minimum(np.maximum(values, -amount), amount)


def largest(scores: np.ndarray, count: int) -> np.ndarray:
    """A mask of the `count` highest scores along the last axis."""
    if count == 1:
        return scores.argmax(-1, keepdims=True) == np.arange(scores.shape[-1])
    mask = np.zeros(scores.shape, bool)
    count = min(count, scores.shape[-1])
    if count:
        np.put_along_axis(mask, np.argpartition(scores, -count)[..., -count:], True, -1)
    return mask


def project_simplex(values: np.ndarray, total: Bound) -> np.ndarray:
    """The nearest non-negative vectors, along the last axis, with this sum."""
    length = values.shape[-1]
    if length <= 12 and values.size >= 100 * length**2:
        return _project_short_simplices(values, total)
    ordered = np.sort(values)[..., ::-1]
    top = ordered[..., :1]  # measuring from the top keeps the sum accurate for far-away points
    shifts = ((ordered - top).cumsum(-1) - total) / np.arange(1, length + 1)
    return np.maximum(values - top - shifts.max(-1, keepdims=True), 0.0)


def _project_short_simplices(values: np.ndarray, total: Bound) -> np.ndarray:
    """Sorts by comparing whole planes, as NumPy is slow to sort very many short vectors."""
    lowered = values - values.max(-1, keepdims=True)
    planes = [lowered[..., at : at + 1] for at in range(values.shape[-1])]
    for last in range(1, len(planes)):
        for at in range(last, 0, -1):
            pair = planes[at - 1 : at + 1]
            planes[at - 1 : at + 1] = np.maximum(*pair), np.minimum(*pair)
    shift = excess = planes[0] - total
    for count, plane in enumerate(planes[1:], 2):
        excess = excess + plane
        shift = np.maximum(shift, excess / count)
    lowered -= shift
    return np.maximum(lowered, 0.0, out=lowered)


def project_bounded_sum(
    values: np.ndarray, lower: Bound, upper: Bound, low: Bound, high: Bound
) -> np.ndarray:
    """The nearest vectors, along the last axis, with bounded entries and a sum from `low` to `high`."""
    total = low if low is high else np.clip(np.clip(values, lower, upper).sum(-1, keepdims=True), low, high)
    if np.ndim(lower) == 0 and np.ndim(upper) == 0 and lower == 0 and np.all(upper >= total):
        nearest = project_simplex(values, total)
        return nearest if upper == np.inf else np.minimum(nearest, upper)
    if not np.isfinite(lower).all():
        return _shift_accurately(values, lower, upper, total)
    # Most vectors reach no upper bound, and then a shifted simplex is the answer.
    spare = np.maximum(total - np.broadcast_to(lower, values.shape).sum(-1, keepdims=True), 0.0)
    above = values - lower
    if np.any(is_fixed := np.equal(lower, upper)):
        above = np.where(is_fixed, above.min(-1, keepdims=True) - 2 * spare, above)
    nearest = project_simplex(above, spare) + lower
    if (is_over := (nearest > upper).any(-1)).any():
        parts = [np.broadcast_to(part, values.shape)[is_over] for part in (values, lower, upper, total)]
        nearest[is_over] = _shift_accurately(parts[0], parts[1], parts[2], parts[3][:, :1])
    return nearest


def _shift_accurately(values: np.ndarray, lower: Bound, upper: Bound, total: Bound) -> np.ndarray:
    nearest = _shift_to_sum(values, lower, upper, total)
    error = np.abs(nearest.sum(-1, keepdims=True) - total)
    if (error > 1e-12 * np.abs(nearest).sum(-1, keepdims=True)).any():  # digits lost on a far-away point
        return _shift_to_sum(nearest, lower, upper, total)
    return nearest


def _shift_to_sum(values: np.ndarray, lower: Bound, upper: Bound, total: Bound) -> np.ndarray:
    """`clip(values + shift)`. Each entry starts to move after a delay, and stops when its room is used."""
    start = np.clip(values, lower, upper)
    gap = total - start.sum(-1, keepdims=True)
    direction, gap = np.sign(gap), np.abs(gap)
    delay = np.abs(start - values)
    room = np.minimum(np.where(direction > 0, upper - start, start - lower), gap)
    events = np.concatenate([delay, delay + room], -1)
    order = events.argsort(kind="stable")
    events = np.take_along_axis(events, order, -1)
    moving = np.where(order < values.shape[-1], 1.0, -1.0).cumsum(-1)[..., :-1]
    spans = np.diff(events)
    gains = moving * spans
    remaining = gap - (gains.cumsum(-1) - gains)
    used = np.clip(remaining / np.maximum(moving, 1.0), 0.0, spans)
    shift = events[..., :1] + used.sum(-1, keepdims=True)
    return np.clip(start + direction * np.clip(shift - delay, 0.0, room), lower, upper)


def project_bounded_ball(values: np.ndarray, lower: Bound, upper: Bound, radius: float) -> np.ndarray:
    """The nearest vectors, along the last axis, with bounded entries and a norm up to `radius`.

    They are `clip(values * t)` for some t up to 1. The squared norm is piecewise linear in t², with a
    corner wherever an entry leaves its least modulus or reaches its greatest.
    """
    weights = values * values
    least, most = np.clip(np.zeros_like(values), lower, upper) ** 2, np.clip(values, lower, upper) ** 2
    corners = np.minimum(np.concatenate([ratio(least, weights), ratio(most, weights)], -1), 1.0)
    corners = np.sort(np.concatenate([corners, np.ones_like(values[..., :1])], -1))

    def size(at: np.ndarray) -> np.ndarray:
        return np.clip(weights * at, least, most).sum(-1, keepdims=True)

    below = np.zeros((*values.shape[:-1], 1))
    first, last = below.astype(int), np.full(below.shape, corners.shape[-1] - 1)
    for _ in range(corners.shape[-1].bit_length()):
        middle = (first + last) // 2
        corner = np.take_along_axis(corners, middle, -1)
        is_inside = size(corner) <= radius**2
        below = np.where(is_inside, corner, below)
        first, last = (
            np.where(is_inside, np.minimum(middle + 1, last), first),
            np.where(is_inside, last, middle),
        )
    above = np.take_along_axis(corners, last, -1)
    share = np.clip(ratio(radius**2 - size(below), size(above) - size(below)), 0.0, 1.0)
    return np.clip(values * np.sqrt(below + share * (above - below)), lower, upper)
