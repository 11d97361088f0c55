"""Which model of a scan to take, and why."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cpdsl.result.verdict import listed
from cpdsl.studies.trials import AGREEMENT, Trial

_ROUNDING = 1e-9  # a held-out error below this share of the data is that of an exact fit
_ELBOW = 4.0  # how many times more a component must gain than any after it
_TRILINEAR = 95.0  # core consistency above which a component is taken to be real

Advice = tuple[Trial | None, list[str]]


def _is_better(trial: Trial, than: Trial) -> bool:
    """At predicting held-out cells, by more than two standard errors."""
    assert trial.lots is not None and than.lots is not None
    gains = than.lots - trial.lots
    return bool(gains.sum() > 2 * gains.std(ddof=1) * np.sqrt(len(gains)) + _ROUNDING)


def _is_stable(trial: Trial) -> bool:
    return trial.stability is not None and trial.stability > AGREEMENT


def _ranks(trials: Sequence[Trial]) -> str:
    return f"rank{'s' * (len(trials) > 1)} {listed([f'{trial.value:g}' for trial in trials], 12)}"


def _first_at_floor(trials: Sequence[Trial]) -> Trial:
    best = min(trials, key=lambda trial: trial.held_out)
    return next(trial for trial in trials if not _is_better(best, trial))


def _elbow(trials: Sequence[Trial]) -> Trial | None:
    """The last component that gains far more than every later one, unless those are plainly trilinear."""
    gains = [
        np.log(max(a.held_out, _ROUNDING) / max(b.held_out, _ROUNDING)) / (b.value - a.value)
        for a, b in pairwise(trials)
    ]
    for at in range(len(gains) - 1, 0, -1):
        is_real = (trials[at + 1].core_consistency or 0) > _TRILINEAR and _is_stable(trials[at + 1])
        if gains[at - 1] > max(_ELBOW * max(gains[at:]), np.log(2)) and not is_real:
            return trials[at]
    return None


def recommend_rank(trials: Sequence[Trial], by_halves: bool) -> Advice:
    sound = [trial for trial in trials if not trial.faults]
    reasons = [
        f"Passed over {_ranks(faulty)}: {fault}."
        for fault in dict.fromkeys(fault for trial in trials for fault in trial.faults)
        if (faulty := [trial for trial in trials if fault in trial.faults])
    ]
    if not sound:
        return None, [*reasons, "Try lower ranks, or constraints such as non-negativity."]
    if all(np.isfinite(trial.held_out) for trial in trials):
        chosen = _first_at_floor(sound)
        lead = f"No higher rank predicts held-out cells clearly better than rank {chosen.value:g}."
        if (elbow := _elbow(trials)) in sound and elbow and elbow.value < chosen.value:
            chosen = elbow
            lead = (
                f"Held-out error falls steeply up to rank {chosen.value:g} and only slowly after it,"
                " as when further components fit scatter or baseline."
            )
    else:
        chosen, lead = sound[-1], "This model gives no held-out error, so the choice rests on stability."
    stable = [trial for trial in sound if trial.value <= chosen.value and _is_stable(trial)]
    is_trilinear = (chosen.core_consistency or 0) > _TRILINEAR
    if by_halves and stable and not _is_stable(chosen) and not is_trilinear:
        lead = (
            f"Held-out error falls up to rank {chosen.value:g}, but {stable[-1].value:g} is the highest"
            " rank up to there at which two halves of the samples give the same components."
        )
        chosen = stable[-1]
    reasons.insert(0, lead)
    if chosen.stability is not None:
        who = "Two halves of the samples" if by_halves else "Starts that fit equally well"
        doubt = "" if _is_stable(chosen) else f" That is below {AGREEMENT}, so treat the loadings with care."
        reasons.insert(1, f"{who} agree to a congruence of {chosen.stability:.3f}.{doubt}")
    if chosen is trials[-1]:
        reasons.append("It is the highest rank that was tried, so try higher ones too.")
    elif chosen is trials[0] and chosen.value > 1:
        reasons.append("It is the lowest rank that was tried, so try lower ones too.")
    return chosen, reasons


def recommend_value(trials: Sequence[Trial], name: str) -> Advice:
    judged = [
        trial for trial in trials if np.isfinite(trial.held_out) and "not converged" not in trial.faults
    ]
    if not judged:
        return None, ["No value gave a converged fit with a held-out error."]
    best = min(judged, key=lambda trial: trial.held_out)
    reasons = [f"{name} = {best.value:g} predicts held-out cells best."]
    if close := [f"{t.value:g}" for t in judged if t is not best and not _is_better(best, t)]:
        reasons.append(f"Within two standard errors of it: {listed(close, 12)}.")
    if len(trials) > 2 and best in (trials[0], trials[-1]):
        reasons.append("It is at the end of the values that were tried, so try some beyond it.")
    return best, reasons
