"""What light can and cannot do in an excitation-emission matrix."""

from collections.abc import Iterator, Sequence

import numpy as np

from cpdsl.assess.components import named
from cpdsl.assess.fit import Cause, Excerpt, Fit
from cpdsl.assess.lookahead import Pattern
from cpdsl.data.raman import band_middles
from cpdsl.kernels.linalg import unit_columns
from cpdsl.kernels.matching import cosines
from cpdsl.result import Edit, Finding
from cpdsl.wording import listed

SHADOW = 0.95  # the cosine of the emission spectra of a fluorophore and of a faint copy of it
_OVERLAP = 20.0  # nm by which the two spectra of a real fluorophore may overlap
_FORBIDDEN = 0.25  # of a component's sum of squares
_APART = 80  # nm between emission bands, beyond the vibrational structure of one fluorophore
_VALLEY = 0.25  # its depth below the lower band, as a share of the higher
_PROPORTIONAL = 0.98  # the cosine of any two columns of scores; sound models often have one such pair
_INCONSISTENT = 50  # per cent of core consistency
_WIDTHS = np.array([5, 10, 15, 20, 25, 30])  # nm on either side of a band
_BESIDE = 20  # nm
_FEWEST_ROWS = 10  # on each side of a matrix in which a ridge is sought
_RIDGE_MATTERS = 0.1  # the residual, over the weakest component
_RIDGE = 3.0  # a band's mean square, over that of the cells beside it, and of those away from all bands


def _wavelengths(fit: Fit) -> tuple[int, int, np.ndarray, np.ndarray] | None:
    """The emission and the excitation mode, and their wavelengths in nm."""
    emission, excitation = fit.tensor.roles.emission, fit.tensor.roles.excitation
    if emission is None or excitation is None:
        return None
    emitted, exciting = fit.tensor.axes[emission].values, fit.tensor.axes[excitation].values
    if emitted is None or exciting is None or not 150 < np.concatenate([emitted, exciting]).min() < 1000:
        return None
    return emission, excitation, emitted, exciting


def forbidden(fit: Fit) -> Iterator[Finding]:
    """Fluorescence has a longer wavelength than the light that excites it."""
    if not (found := _wavelengths(fit)):
        return
    emission, excitation, emitted, exciting = found
    up, across = (np.abs(fit.factors[mode]) ** 2 for mode in (emission, excitation))
    below = ((emitted[:, None] < exciting - _OVERLAP) @ across * up).sum(axis=0)
    wrong = np.flatnonzero(below > _FORBIDDEN * up.sum(axis=0) * across.sum(axis=0))
    if not len(wrong):
        return
    landscape = np.outer(up[:, wrong[0]], across[:, wrong[0]]) * (emitted[:, None] < exciting - _OVERLAP)
    row, column = np.unravel_index(landscape.argmax(), landscape.shape)
    message = (
        f"No fluorophore can be {named(wrong)} of {fit.term.name}: component {wrong[0] + 1} emits at"
        f" {emitted[row]:.0f} nm when it is excited at {exciting[column]:.0f} nm."
    )
    edit = Edit("step", "remove_scatter(rayleigh=15, zero=true)")
    remedy = (
        f"Tell the fit that there is no signal below the Rayleigh line, with the step {edit.text}."
        " If the data do have signal there, check that emission and excitation are not swapped."
    )
    yield fit.finding("unphysical", message, remedy, wrong, mode=fit.term.modes[emission], edits=(edit,))


def inseparable(fit: Fit) -> Iterator[Finding]:
    """Samples that are little more than dilutions of one another do not determine the spectra."""
    if (
        not _wavelengths(fit)
        or fit.term.rank < 2
        or fit.core_consistency is None
        or fit.core_consistency >= _INCONSISTENT
    ):
        return
    scores = unit_columns(fit.weighted[fit.sample].T)
    if (least := np.abs(scores.conj() @ scores.T).min()) > _PROPORTIONAL:
        message = (
            f"The samples hardly tell the components of {fit.term.name} apart: all scores are nearly"
            f" proportional (cosine {least:.3f} or more), and core consistency is low."
            " The spectra may be mixtures."
        )
        remedy = "Lower the rank, or add samples of other composition. Test the model with split_half."
        edits = (Edit("rank", str(fit.term.rank - 1)),)
        yield fit.finding("inseparable", message, remedy, range(fit.term.rank), edits=edits)


def two_bands(fit: Fit) -> Iterator[Finding]:
    """A fluorophore emits from its lowest excited state alone (Kasha's rule), and so in one band."""
    if not (found := _wavelengths(fit)):
        return
    emission, _, emitted, _ = found
    if fit.factors[emission].ndim > 2:
        return
    rows = np.argsort(emitted)
    rows = rows[fit.seen[emission][rows]]
    emitted, loadings = emitted[rows], np.abs(fit.factors[emission][rows])
    window, bands = np.abs(emitted[:, None] - emitted) <= _OVERLAP / 2, {}
    for component, spectrum in enumerate((window @ np.nan_to_num(loadings)).T / window.sum(axis=1)):
        rims = np.minimum(np.maximum.accumulate(spectrum), np.maximum.accumulate(spectrum[::-1])[::-1])
        valley = (rims - spectrum).argmax()
        blue, red = emitted[spectrum[: valley + 1].argmax()], emitted[valley + spectrum[valley:].argmax()]
        if rims[valley] - spectrum[valley] > _VALLEY * spectrum.max() and red - blue > _APART:
            bands[component] = blue, red
    if bands:
        first, (blue, red) = next(iter(bands.items()))
        message = (
            f"Several fluorophores may be mixed in {named(list(bands))} of {fit.term.name}: component "
            f"{first + 1} has emission bands at both {blue:.0f} and {red:.0f} nm."
        )
        edit = Edit("rank", str(fit.term.rank + 1))
        remedy = (
            f"Try rank={edit.text}. If the bands stay together, these samples do not tell them apart:"
            " add samples in which their ratio differs."
        )
        yield fit.finding(
            "two-bands", message, remedy, list(bands), mode=fit.term.modes[emission], edits=(edit,)
        )


def is_shadow(fit: Fit, factors: Sequence[np.ndarray], left: Pattern) -> bool:
    """Whether what is left has the emission of one of the components, as an inner filter gives it."""
    if not (found := _wavelengths(fit)):
        return False
    return bool(np.abs(cosines(factors[found[0]], left.factors[found[0]])).max() > SHADOW)


def scatter(fit: Fit, excerpt: Excerpt, matters: float) -> Iterator[Cause]:
    """Ridges in the residuals along the scatter bands."""
    least = matters * fit.weakest
    if not (found := _wavelengths(fit)) or fit.loss < least:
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
    if _wavelengths(fit) or roles.time is not None or fit.loss < _RIDGE_MATTERS * fit.weakest:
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
