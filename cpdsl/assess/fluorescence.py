"""What light can and cannot do in an excitation-emission matrix."""

from collections.abc import Iterator, Sequence

import numpy as np

from cpdsl.assess.components import named
from cpdsl.assess.fit import Fit
from cpdsl.assess.lookahead import Pattern
from cpdsl.kernels.linalg import unit_columns
from cpdsl.kernels.matching import cosines
from cpdsl.result import Edit, Finding

SHADOW = 0.95  # the cosine of the emission spectra of a fluorophore and of a faint copy of it
_OVERLAP = 20.0  # nm by which the two spectra of a real fluorophore may overlap
_FORBIDDEN = 0.25  # of a component's sum of squares
_APART = 80  # nm between emission bands, beyond the vibrational structure of one fluorophore
_VALLEY = 0.25  # its depth below the lower band, as a share of the higher
_PROPORTIONAL = 0.98  # the cosine of any two columns of scores; sound models often have one such pair
_INCONSISTENT = 50  # per cent of core consistency


def wavelengths(fit: Fit) -> tuple[int, int, np.ndarray, np.ndarray] | None:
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
    if not (found := wavelengths(fit)):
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
        not wavelengths(fit)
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
    if not (found := wavelengths(fit)):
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
    if not (found := wavelengths(fit)):
        return False
    return bool(np.abs(cosines(factors[found[0]], left.factors[found[0]])).max() > SHADOW)
