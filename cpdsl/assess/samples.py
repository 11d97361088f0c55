"""Which samples stand out, under the model's own noise and loss."""

from collections.abc import Iterator

import numpy as np

from cpdsl.assess.factors import without_each
from cpdsl.assess.fit import Cause, Fit, median
from cpdsl.assess.spikes import selection
from cpdsl.losses import MEDIAN_TO_SD
from cpdsl.result import Edit, Finding
from cpdsl.result.assessment import Outlier
from cpdsl.wording import listed

_FEWEST_SAMPLES = 8
_STRAY = 8.0  # times a typical sample's residual, in itself and for its signal
_HARMFUL = 0.05  # a sample's residual over its signal
_CLEAR = 30.0  # a typical sample's signal, over what noise would give; in noisier data a faint one is no news


def usual_and_limit(mean_losses: np.ndarray, floor: float) -> tuple[float, float]:
    """That of a typical row, and that above which a row stands out. Under `floor` lies rounding."""
    logs = np.log(np.maximum(mean_losses, floor or 1e-300))
    middle = median(logs)
    return np.exp(middle), np.exp(middle + max(np.log(4), 3.5 * MEDIAN_TO_SD * median(np.abs(logs - middle))))


def _losses(fit: Fit) -> tuple[np.ndarray, float, float]:
    losses = fit.mean_losses[fit.sample]
    return losses, *usual_and_limit(losses, fit.rounding / max(fit.term.data.survey.observed, 1))


def _has_enough(fit: Fit) -> bool:
    return int(fit.seen[fit.sample].sum()) >= _FEWEST_SAMPLES


def outliers(fit: Fit) -> tuple[Outlier, ...]:
    """Samples whose leverage or residual is far above the rest, the worst first."""
    if not _has_enough(fit):
        return ()
    mode = fit.sample
    leverage, (losses, usual, limit) = fit.tensor.leverage[mode], _losses(fit)
    badness = {
        "residual": np.log(np.maximum(losses / usual, 1e-300)) / np.log(limit / usual),
        "leverage": leverage / max(3 * leverage[fit.tensor.observed[mode] > 0].mean(), 0.2),
    }
    worst = np.maximum(*badness.values())
    flagged = np.argsort(-worst, kind="stable")[: np.count_nonzero(worst > 1)]
    return tuple(
        Outlier(
            name,
            tuple(measure for measure, values in badness.items() if values[row] > 1),
            float(leverage[row]),
            float(fit.tensor.residual[mode][row]),
        )
        for row, name in zip(flagged, fit.names(flagged), strict=True)
    )


def _signals(fit: Fit) -> np.ndarray:
    """The mean square of each sample's weighted model; NaN for a sample without data."""
    mode, shape = fit.sample, fit.term.data.shape
    scores = fit.weighted[mode] * np.sqrt(fit.coverage)
    others = without_each(fit.grams)[mode]
    signals = (
        np.maximum(np.vecdot(scores @ others.T, scores).real, 0) * shape[mode] / fit.term.data.survey.observed
    )
    return np.where(fit.seen[mode], signals, np.nan)


def strays(fit: Fit) -> Iterator[Cause]:
    """Samples that are fitted so much worse than the rest that their scores are in doubt."""
    if not _has_enough(fit):
        return
    mode, (losses, usual, _) = fit.sample, _losses(fit)
    if not (is_far := losses > _STRAY * usual).any():
        return
    shares = losses / np.maximum(_signals(fit), 1e-300)
    least = max(_HARMFUL, _STRAY * median(shares))
    if len(rows := np.flatnonzero(is_far & (shares > least))):
        is_few = len(rows) <= max(2, len(losses) / 10)  # many are likely to have a cause in common
        gain = is_few * losses[rows] @ fit.tensor.observed[mode][rows]
        yield Cause(gain, outlying(fit, rows[np.argsort(-losses[rows], kind="stable")]))


def outlying(fit: Fit, rows: np.ndarray) -> Finding:
    mode, names = fit.sample, fit.names(rows)
    message = (
        f"Unlike the rest of {fit.term.name}, and enough so to distort the fit:"
        f" {fit.term.modes[mode]} {listed(names, 12)}."
    )
    edit = Edit("step", f"exclude({selection(fit, mode, np.sort(rows))})")
    remedy = (
        f"Look at the residuals. Add the step {edit.text if len(rows) <= 12 else 'exclude(...)'},"
        " or raise the rank if there is a real component that the others lack."
    )
    return fit.finding("outlying-sample", message, remedy, samples=names, edits=(edit,))


def without_signal(fit: Fit) -> Iterator[Finding]:
    """Samples whose model is no larger than what its free numbers would find in their noise (an F test)."""
    if not fit.tensor.roles.has_samples:
        return
    mode, signals = fit.sample, _signals(fit)
    free = fit.term.rank * max(factor.shape[1] if factor.ndim == 3 else 1 for factor in fit.factors)
    by_chance = (free + 4 * (2 * free) ** 0.5 + 4) * fit.mean_losses[mode] / fit.tensor.observed[mode]
    rows = np.flatnonzero(signals <= by_chance)
    if len(rows) and median(signals / by_chance.clip(1e-300)) > _CLEAR:
        names = fit.names(rows)
        message = (
            f"None of the components of {fit.term.name} rises above the noise in {fit.term.modes[mode]}"
            f" {listed(names, 12)}, so those scores cannot be told from zero."
        )
        edit = Edit("step", f"exclude({selection(fit, mode, rows)})")
        remedy = "That is right for a blank. If the measurement failed, exclude it."
        yield fit.finding("no-signal", message, remedy, level="note", samples=names, edits=(edit,))
