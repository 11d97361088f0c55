"""The nearest geometric sequence `c * z**k` to each vector along the last axis."""

import numpy as np

from cpdsl.kernels.shrinkage import ratio, squares

MOST_STEPS = 60


def fit_geometric(values: np.ndarray) -> np.ndarray:
    """Growing sequences are fitted backwards, so that no power overflows."""
    length = values.shape[-1]
    if length < 3:
        return values.copy()
    flat = values.reshape(-1, length)
    size = np.abs(flat).max(-1, keepdims=True)
    flat = ratio(flat, size)
    both = np.stack([flat, flat[:, ::-1]])
    energy = squares(flat).sum(-1)
    generators = ratio(np.vecdot(both[..., :-1], both[..., 1:]), squares(both[..., :-1]).sum(-1))
    generators /= np.maximum(np.abs(generators), 1.0)
    explained = squares(_along(both, _powers(generators, length))).sum(-1)
    if (is_unclear := explained.max(0) < 0.95 * energy).any():
        found, scores = _search_grid(both[:, is_unclear])
        generators[:, is_unclear] = np.where(
            scores > explained[:, is_unclear], found, generators[:, is_unclear]
        )
        explained[:, is_unclear] = np.maximum(scores, explained[:, is_unclear])
    is_hopeful = explained >= 0.9 * explained.max(0)
    fits = np.zeros_like(both)
    fits[is_hopeful] = _refine(both[is_hopeful], generators[is_hopeful])
    forward, backward = squares(fits - both).sum(-1, keepdims=True)
    return (np.where(forward <= backward, fits[0], fits[1, :, ::-1]) * size).reshape(values.shape)


def _powers(generators: np.ndarray, length: int) -> np.ndarray:
    powers = generators[..., None].repeat(length, -1)
    powers[..., 0] = 1.0
    return powers.cumprod(-1)


def _along(values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return directions * (np.vecdot(directions, values) / np.vecdot(directions, directions))[..., None]


def _search_grid(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best generator of a grid on the unit disc, and the sum of squares that it explains."""
    length = values.shape[-1]
    radii = np.append(1.0, 1.0 - np.geomspace(0.25 / length, 0.9, 2 * length.bit_length() + 4))
    decays = _powers(radii, length)
    decays /= np.linalg.norm(decays, axis=-1, keepdims=True)
    best, explained = np.zeros_like(values[..., 0]), squares(values[..., 0])
    for radius, decay in zip(radii, decays, strict=True):
        if values.dtype.kind == "c":
            scores = squares(np.fft.fft(values * decay, 4 * length))
            turns = np.exp(0.5j * np.pi * scores.argmax(-1) / length)
        else:
            scores = squares(values @ np.stack([decay, decay * (-1.0) ** np.arange(length)], 1))
            turns = 1.0 - 2.0 * scores.argmax(-1)
        score = scores.max(-1)
        best, explained = np.where(score > explained, radius * turns, best), np.maximum(score, explained)
    return best, explained


def _refine(values: np.ndarray, generators: np.ndarray) -> np.ndarray:
    """Gauss-Newton on the generator alone, halving the step of any vector that it does not help."""
    length = values.shape[-1]
    reach = 1.0 + 2.0 / length  # beyond this, the fit in the other direction takes over
    powers = _powers(generators, length)
    fits = _along(values, powers)
    errors = squares(values - fits).sum(-1)
    damping = np.ones(len(values))
    active = np.arange(len(values))
    for _ in range(MOST_STEPS):
        target, fit = values[active], fits[active]
        slope = np.zeros_like(fit)
        slope[:, 1:] = fit[:, :-1] * np.arange(1, length)
        slope -= _along(slope, powers[active])
        curvature = squares(slope).sum(-1)
        moved = generators[active] + damping[active] * ratio(np.vecdot(slope, target - fit), curvature)
        moved /= np.maximum(np.abs(moved) / reach, 1.0)
        is_moving = squares(moved - generators[active]) * curvature > 1e-15 * errors[active] + 1e-28
        trial_powers = _powers(moved, length)
        trial = _along(target, trial_powers)
        trial_errors = squares(target - trial).sum(-1)
        helps = trial_errors < errors[active]
        kept = active[helps]
        generators[kept], powers[kept] = moved[helps], trial_powers[helps]
        fits[kept], errors[kept] = trial[helps], trial_errors[helps]
        damping[active] *= np.where(helps, 1.0, 0.5)
        active = active[is_moving]
        if not len(active):
            break
    return fits
