"""Exact monotone, unimodal and total-variation fits along the last axis, for many vectors at once."""

import numpy as np

from cpdsl.kernels.shrinkage import Bound, project_simplex

# Beyond this many possible peaks for each vector, scoring every split is cheaper than fitting each peak.
MOST_PEAKS_FITTED = 12
MOST_ENTRIES_AT_ONCE = 1_000_000


def fit_increasing(values: np.ndarray) -> np.ndarray:
    flat = values.reshape(-1, values.shape[-1])
    is_done = (flat[:, 1:] >= flat[:, :-1]).all(-1, keepdims=True)
    return np.where(is_done, flat, _rise_and_fall(flat, flat.shape[-1])).reshape(values.shape)


def is_unimodal(values: np.ndarray) -> np.ndarray:
    rising = np.maximum.accumulate(values, -1) == values
    falling = np.maximum.accumulate(values[..., ::-1], -1)[..., ::-1] == values
    return (rising | falling).all(-1)


def fit_unimodal(values: np.ndarray, lower: Bound = -np.inf, upper: Bound = np.inf) -> np.ndarray:
    """The nearest vectors with one peak. The bounds have one value for each vector."""
    flat = values.reshape(-1, values.shape[-1])
    limits = np.empty((2, *values.shape[:-1], 1))
    limits[0], limits[1] = lower, upper
    floor, ceiling = limits.reshape(2, -1, 1)
    fit = np.minimum(np.maximum(flat, floor), ceiling)
    todo = np.flatnonzero(~is_unimodal(fit))
    if len(todo):
        fit[todo] = _fit_best_peak(flat[todo], floor[todo], ceiling[todo])
    return fit.reshape(values.shape)


def fit_unimodal_simplex(values: np.ndarray, total: float) -> np.ndarray:
    """The nearest non-negative vectors with one peak and this sum."""
    flat = values.reshape(-1, values.shape[-1])
    flat = flat - flat.max(-1, keepdims=True)
    best = project_simplex(flat, total)
    todo = np.flatnonzero(~is_unimodal(best))
    if len(todo):
        targets = flat[todo]
        owners, peaks = _possible_peaks(targets, np.full((len(todo), 1), -np.inf))
        # A peak below the highest value by more than the total is farther off than a spike on that value.
        kept = targets[owners, peaks] >= -total
        owners, peaks = owners[kept], peaks[kept]
        errors = np.full(len(todo), np.inf)
        batch = max(len(todo), MOST_ENTRIES_AT_ONCE // flat.shape[1])
        for first in range(0, len(owners), batch):
            some = owners[first : first + batch]
            fits = project_simplex(_rise_and_fall(targets[some], peaks[first : first + batch, None]), total)
            misfit = np.vecdot(fits, fits - 2 * targets[some])
            np.minimum.at(errors, some, misfit)
            wins = misfit == errors[some]
            best[todo[some[wins]]] = fits[wins]
    return best.reshape(values.shape)


def _fit_best_peak(values: np.ndarray, floor: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    owners, peaks = _possible_peaks(values, floor)
    if len(owners) > MOST_PEAKS_FITTED * len(values):
        level = values.mean(-1, keepdims=True)
        centred, limits = values - level, (floor - level, ceiling - level)
        gains = _prefix_gains(centred, *limits) + _prefix_gains(centred[:, ::-1], *limits)[:, ::-1]
        owners, peaks = np.arange(len(values)), gains.argmax(-1)
    targets = values[owners]
    fits = np.minimum(np.maximum(_rise_and_fall(targets, peaks[:, None]), floor[owners]), ceiling[owners])
    if len(owners) == len(values):
        return fits
    misfit = fits - targets
    ranked = np.lexsort((np.vecdot(misfit, misfit), owners))
    return fits[ranked[owners.searchsorted(np.arange(len(values)))]]


def _possible_peaks(values: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best fit peaks on a local maximum that is no lower than the mean from there to the highest."""
    is_peak = values > floor
    rises = values[:, 1:] > values[:, :-1]
    is_peak[:, 1:] &= rises
    is_peak[:, :-1] &= ~rises
    owners, peaks = is_peak.nonzero()
    highest = values.argmax(-1)[owners]
    first, last = np.minimum(peaks, highest), np.maximum(peaks, highest)
    sums = values.cumsum(-1)
    between = sums[owners, last] - sums[owners, first] + values[owners, first]
    kept = values[owners, peaks] * (last - first + 1) >= between
    return owners[kept], peaks[kept]


def _rise_and_fall(values: np.ndarray, split: np.ndarray | int) -> np.ndarray:
    """Increasing fits before `split` and decreasing ones from there, in one pass over stacked stretches."""
    from scipy.optimize import isotonic_regression

    count, length = values.shape
    above = values - values.min(-1, keepdims=True)
    spread = above.max(-1, keepdims=True)
    above /= np.where(spread > 0, spread, 1.0)
    stairs = np.where(np.arange(length) < split, above, 3.0 - above)
    stairs += np.arange(0.0, 4.0 * count, 4.0)[:, None]
    edges = isotonic_regression(stairs.ravel()).blocks
    sizes = edges[1:] - edges[:-1]
    # The stairs cost digits, so the means are taken from the values themselves.
    return (np.add.reduceat(values.ravel(), edges[:-1]) / sizes).repeat(sizes).reshape(count, length)


def _running_sums(values: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(values), values.shape[1] + 1))
    values.cumsum(-1, out=sums[:, 1:])
    return sums


def _prefix_gains(values: np.ndarray, floor: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    """The sum of squares that the bounded increasing fit explains of each prefix, from the empty one."""
    count, width = len(values), values.shape[1] + 1
    sums = _running_sums(values).ravel()
    ends = np.arange(count * width)
    starts = ends - 1  # of each prefix's last pool; all prefixes pool their violators at the same time
    starts[::width] += 1
    means = sums - sums[starts]
    means[::width] = -np.inf
    while len(active := np.flatnonzero(means[starts] > means)):
        while len(active):
            starts[active] = merged = starts[starts[active]]
            means[active] = pooled = (sums[active] - sums[merged]) / (active - merged)
            active = active[means[merged] > pooled]
    means[::width] = 0.0
    levels = np.clip(means.reshape(count, width), floor, ceiling).ravel()
    gains = (ends - starts) * levels * (2 * means - levels)
    while not np.array_equal(earlier := starts[starts], starts):
        gains, starts = gains + gains[starts], earlier
    return gains.reshape(count, width)


def denoise_total_variation(values: np.ndarray, amount: Bound) -> np.ndarray:
    """Minimises `|x - values|² / 2 + amount * Σ|diff(x)|`, with one `amount` for each vector.

    The running sum of x is a taut string in a tube around that of the values. Between two known
    contacts, the string also touches the tube where their chord leaves it farthest.
    """
    flat = values.reshape(-1, values.shape[-1])
    level = flat.mean(-1, keepdims=True)
    grid = _running_sums(flat - level)
    width = grid.shape[1]
    radius = np.broadcast_to(amount, (*values.shape[:-1], 1)).ravel().repeat(width)
    sums, places = grid.ravel(), np.arange(grid.size)
    slack = (1e-14 * np.abs(grid).max(-1)).repeat(width)
    is_contact = radius == 0
    is_contact[::width] = is_contact[width - 1 :: width] = True
    string = sums.copy()
    while True:
        contacts = np.flatnonzero(is_contact)
        chord = np.interp(places, contacts, string[contacts])
        outside = np.abs(sums - chord) - radius
        outside[contacts] = 0.0
        worst = np.maximum.reduceat(outside, contacts)[is_contact.cumsum() - 1]
        touched = np.flatnonzero((outside == worst) & (outside > slack))
        if not len(touched):
            break
        string[touched] -= np.copysign(radius[touched], sums[touched] - chord[touched])
        is_contact[touched] = True
    sizes = np.diff(contacts)
    slopes = np.append((np.diff(string[contacts]) / sizes).repeat(sizes), 0.0)
    return (slopes.reshape(grid.shape)[:, :-1] + level).reshape(values.shape)
