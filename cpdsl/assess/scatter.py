"""Rayleigh and Raman scatter that is left in the residuals of excitation-emission matrices."""

from collections.abc import Iterator

import numpy as np

from cpdsl.assess.fit import Cause, Excerpt, Fit
from cpdsl.assess.fluorescence import wavelengths
from cpdsl.assess.lookahead import MATTERS
from cpdsl.data.raman import band_middles
from cpdsl.result import Edit
from cpdsl.wording import listed

_WIDTHS = np.array([5, 10, 15, 20, 25, 30])  # nm on either side of a band
_BESIDE = 20  # nm
_FEWEST_ROWS = 10  # on each side of a matrix in which a ridge is sought
_RIDGE_MATTERS = 0.1  # the residual, over the weakest component
_RIDGE = 3.0  # a band's mean square, over that of the cells beside it, and of those away from all bands


def along_bands(fit: Fit, excerpt: Excerpt) -> Iterator[Cause]:
    """Ridges in the residuals along the scatter bands."""
    least = MATTERS * fit.weakest
    if not (found := wavelengths(fit)) or fit.loss < least:
        return
    emission, excitation, emitted, exciting = found
    emitted, exciting = emitted[excerpt.rows[emission], None], exciting[excerpt.rows[excitation]]
    middles = band_middles(exciting)
    distances = np.abs([emitted - middle for middle in middles.values()])

    def by_landscape(cells: np.ndarray) -> np.ndarray:
        return np.moveaxis(cells, (emission, excitation), (-2, -1)).reshape(-1, distances[0].size)

    weights, pull = by_landscape(excerpt.weights), by_landscape(excerpt.weights * excerpt.residual.real)
    losses, weights = by_landscape(excerpt.squares).sum(axis=0), weights.sum(axis=0)
    distances = distances.reshape(len(distances), -1)
    away = distances.min(axis=0) > _WIDTHS[3]
    usual = losses[away].sum() / (weights[away].sum() or np.inf)
    excess, widths = losses - usual * weights, {}
    for band, name in enumerate(middles):
        cells = (distances[band] <= _WIDTHS[:, None]) & (distances.argmin(axis=0) == band)
        beside = (
            ~cells
            & (distances[band] <= _WIDTHS[:, None] + _BESIDE)
            & (distances.min(axis=0) > _WIDTHS[:, None])
        )
        is_ridge = (cells @ losses) * (beside @ weights) > _RIDGE * (beside @ losses) * (cells @ weights)
        by_width = (cells @ excess) * is_ridge
        width = int(np.argmax(by_width >= 0.99 * by_width.max()))
        core = pull[:, cells[np.argmax(by_width >= 0.5 * by_width.max())]]
        # Noise that grows with the signal has no sign; a ridge has one in each sample.
        z_squares = core.sum(axis=1) ** 2 / (core**2).sum(axis=1).clip(1e-300)
        is_signed = z_squares.sum() > len(core) + 6 * np.sqrt(2 * len(core))
        if is_signed and by_width[width] > max((_RIDGE - 1) * usual * (cells[width] @ weights), least / 4):
            widths[name] = _WIDTHS[width], by_width[width]
    gain = sum(gain for _, gain in widths.values())
    if usual and gain > max(least, losses.sum() / 4):
        edit = Edit("step", f"remove_scatter({', '.join(f'{name}={w}' for name, (w, _) in widths.items())})")
        message = (
            f"Scatter is left in {fit.term.name} ({listed(list(widths))}). It makes up"
            f" {gain / losses.sum():.0%} of the residual, which is enough to distort the components."
        )
        remedy = f"Cut it with the step {edit.text}, or widen the cut that you have."
        yield Cause(
            gain, fit.finding("scatter", message, remedy, mode=fit.term.modes[emission], edits=(edit,))
        )


def _spread(size: int, count: int) -> np.ndarray:
    """At most that many rows, evenly from the first to the last."""
    return np.linspace(0, size - 1, min(count, size)).astype(int)


def ridge(fit: Fit) -> Iterator[Cause]:
    """Scatter in EEMs that were loaded without wavelengths: the worst cells of the columns lie on a slant."""
    shape, roles = fit.term.data.shape, fit.tensor.roles
    sides = [mode for mode in range(len(shape)) if mode != fit.sample]
    if len(sides) != 2 or min(shape[mode] for mode in sides) < _FEWEST_ROWS or not fit.can_read_samples:
        return
    if wavelengths(fit) or roles.time is not None or fit.loss < _RIDGE_MATTERS * fit.weakest:
        return
    down, across = sorted(sides, key=lambda mode: -shape[mode])
    columns, rows = _spread(shape[across], 30), np.arange(shape[down])[:, None]
    excerpt = fit.excerpt(fit.rows_of({fit.sample: _spread(shape[fit.sample], 4), across: columns}))
    squares = excerpt.squares.sum(axis=fit.sample)
    squares = squares if down < across else squares.T
    tops, reach = squares.argmax(axis=0), max(1.0, 0.03 * len(rows))
    first, second = np.nonzero(columns[:, None] < columns)
    slopes = (tops[second] - tops[first]) / (columns[second] - columns[first])
    lines = tops[first, None] + slopes[:, None] * (columns - columns[first, None])
    hits = np.abs(lines - tops) <= reach
    best = hits.sum(axis=1).argmax()
    on = np.abs(rows - lines[best]) <= reach
    is_slanted = hits[best].sum() >= max(6, len(columns) / 3) and np.ptp(tops[hits[best]]) > len(rows) / 4
    share = squares[on].sum() / (squares.sum() or np.inf)
    if is_slanted and share > max(0.25, _RIDGE * on.mean()):
        modes = [fit.term.modes[mode] for mode in sides]
        message = (
            f"A narrow ridge runs slantwise across {listed(modes)} of {fit.term.name}, as scatter does in"
            " EEMs. No few components can fit that, so they are distorted."
        )
        remedy = (
            "For EEMs, call the modes emission and excitation, give their wavelengths with axes in load(...),"
            " and add the step remove_scatter(auto)."
        )
        yield Cause(fit.loss, fit.finding("scatter", message, remedy, mode=modes[0]))
