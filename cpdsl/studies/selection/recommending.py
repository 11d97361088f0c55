"""Which model of a scan to take, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from cpdsl.studies.selection.trials import AGREEMENT, NEEDLESS, NOT_CONVERGED, TWINS, Trial
from cpdsl.wording import listed

_ROUNDING = 1e-9  # a held-out error below this share of the data is that of an exact fit
_ELBOW = 4.0  # how many times more a component must gain than any after it
_BEND = 2.0  # the same, where the halves agree on it
_LARGE_GAIN = np.log(4 / 3)  # a component that takes a quarter off the held-out error
_FAR_WORSE = 2.0  # times the held-out error
_HALVING = np.log(_FAR_WORSE)
_TRILINEAR = 90.0  # core consistency above which a component is taken to be real
_SURE = 3.0  # standard errors
_NOTABLE = 0.9  # times the held-out error
_NEARLY_STABLE = 0.9


def is_better(trial: Trial, than: Trial, errors: float = 2.0) -> bool:
    """At predicting held-out cells: by more than that many standard errors, or by far."""
    assert trial.lots is not None and than.lots is not None
    gains = than.lots - trial.lots
    margin = min(errors * gains.std(ddof=1) * np.sqrt(len(gains)), (_FAR_WORSE - 1) * trial.held_out)
    return bool(gains.sum() > margin + _ROUNDING)


def halves_error(trial: Trial, of: Trial) -> bool:
    return _FAR_WORSE * trial.held_out + _ROUNDING < of.held_out


def _has_errors(trials: Sequence[Trial]) -> bool:
    return all(np.isfinite(trial.held_out) for trial in trials)


def _is_stable(trial: Trial) -> bool:
    return trial.stability is not None and trial.stability > AGREEMENT


def _ranks(trials: Sequence[Trial]) -> str:
    return f"rank{'s' * (len(trials) > 1)} {listed([f'{trial.value:g}' for trial in trials], 12)}"


def _first_at_floor(trials: Sequence[Trial]) -> Trial:
    best = min(trials, key=lambda trial: trial.held_out)
    return next(trial for trial in trials if not is_better(best, trial))


def _is_trilinear(trial: Trial) -> bool:
    return (trial.core_consistency or 0) > _TRILINEAR


def _gains(trials: Sequence[Trial]) -> list[float]:
    """For each trial after the first, the logarithm of what one component divided the held-out error by."""
    errors = [(trial.value, np.log(max(trial.held_out, _ROUNDING))) for trial in trials]
    return [float(before - after) / (high - low) for (low, before), (high, after) in pairwise(errors)]


def last_gain(trials: Sequence[Trial], least: float = _HALVING) -> int:
    """The place of the last trial that gains more than that; 0 if none does."""
    return max((n for n, gain in enumerate(_gains(trials), 1) if gain > least), default=0)


def _is_real(trial: Trial) -> bool:
    return TWINS not in trial.faults and _is_trilinear(trial) and _is_stable(trial)


def _elbow(trials: Sequence[Trial], by_halves: bool) -> Trial | None:
    """The last component that gains far more than every later one, unless the next is a real, weak one.

    Core consistency hardly sees a weak component, and scatter is alike in both halves. So the error must also
    level off, unless no further rank was tried.
    """
    gains, floor = _gains(trials), _first_at_floor(trials)
    for at in range(len(gains) - 1, 0, -1):
        if gains[at - 1] > max(_ELBOW * max(gains[at:]), _HALVING):
            ends = floor is not trials[-1] or (by_halves and at == len(gains) - 1)
            if floor is trials[at] or not (ends and _is_real(trials[at + 1]) and _is_real(floor)):
                return trials[at]
    return None


def only_creeps_after(trials: Sequence[Trial], at: int) -> bool:
    """A bend in the errors, after which they fall at a low and even pace, as they do on real data."""
    gains = _gains(trials)
    if at == 0 or len(later := gains[at:]) < 2 or trials[at].lacks_component:
        return False
    pace = np.cumsum(later) / np.arange(1, len(later) + 1)  # a rough fit may lag, and the next catch up
    is_even = later[0] < _ELBOW * later[1] and is_better(trials[at + 1], trials[at])
    return is_even and bool(pace.max() < min(_LARGE_GAIN, gains[at - 1] / _BEND))


def only_splits(trial: Trial, before: Trial) -> bool:
    """Twins follow a compound's changes of shape, so what they gain is no sign of a further compound."""
    return TWINS in trial.faults and not (before.faults or before.lacks_component)


def _before_twins(trials: Sequence[Trial]) -> Sequence[Trial]:
    for at in range(1, len(trials)):
        if only_splits(trials[at], trials[at - 1]) and all(later.faults for later in trials[at:]):
            return trials[:at]
    return trials


def _contenders(trials: Sequence[Trial], by_halves: bool) -> list[Trial]:
    """All but those before a component that halves the error, and those far above the least error.

    Beyond an elbow the error may creep down a long way, as components fit scatter.
    """
    if not _has_errors(trials):
        return list(trials)
    elbow, trials = _elbow(trials, by_halves), _before_twins(trials)
    first = last_gain(trials)
    best = min(trials, key=lambda trial: trial.held_out)
    return [
        trial
        for trial in trials[min(first, trials.index(best)) :]
        if trial is elbow
        or trial.held_out <= _FAR_WORSE ** (1 if trial.lacks_component else 2) * best.held_out + _ROUNDING
    ]


def with_faults_weighed(trials: Sequence[Trial]) -> list[Trial]:
    """No component is needless at a rank that takes a tenth off the held-out error of every lower one."""
    weighed = list(trials)
    for at, trial in enumerate(trials[1:], 1):
        if all(trial.held_out + _ROUNDING < 0.9 * lower.held_out for lower in trials[:at]):
            weighed[at] = replace(trial, faults={k: v for k, v in trial.faults.items() if k != NEEDLESS})
    return weighed


@dataclass(frozen=True)
class Advice:
    likeliest: Trial
    reason: str
    doubts: tuple[str, ...] = ()
    is_sound: bool = True  # otherwise `likeliest` is only the one to look at first
    rests_on_halves: bool = False  # and not on the errors

    @property
    def chosen(self) -> Trial | None:
        return self.likeliest if self.is_sound else None

    def in_full(self, trials: Sequence[Trial], by_halves: bool) -> list[str]:
        """For a scan, whose table shows every trial."""
        passed_over = [
            f"Passed over {_ranks([trial for trial in trials if fault in trial.faults])}: {fault}."
            for fault in dict.fromkeys(fault for trial in trials for fault in trial.faults)
        ]
        chosen = self.likeliest
        if not self.is_sound:
            worse = [trial for trial in trials if trial not in _contenders(trials, by_halves)]
            far_worse = [f"Held-out cells are predicted far worse at {_ranks(worse)}."] * bool(worse)
            look = f"Fit rank {chosen.value:g}, and read its warnings."
            return ["No rank that was tried is sound.", *far_worse, *passed_over, *self.doubts, look]
        reasons = [self.reason, *self.doubts]
        if chosen.stability is not None:
            who = "two halves of the samples" if by_halves else "starts that fit equally well"
            care = (
                "" if _is_stable(chosen) else f" That is below {AGREEMENT}, so treat the loadings with care."
            )
            reasons.append(
                f"At rank {chosen.value:g}, {who} have a congruence of {chosen.stability:.3f}.{care}"
            )
        if chosen is trials[-1]:
            reasons.append("It is the highest rank that was tried, so try higher ones too.")
        elif chosen is trials[0] and chosen.value > 1:
            reasons.append("It is the lowest rank that was tried, so try lower ones too.")
        return reasons + passed_over


def recommend_rank(trials: Sequence[Trial], by_halves: bool) -> Advice:
    """Core consistency can speak for a rank, but never against it: it is low for many valid models.

    Stability is asked for only where the errors leave the choice open.
    """
    contenders = _contenders(trials, by_halves)
    if not (sound := [trial for trial in contenders if not trial.faults]):
        first = contenders[0]
        doubt = f"At rank {first.value:g}: {' '.join(first.faults.values())}"
        return Advice(first, f"Rank {first.value:g} is the lowest that is not far worse.", (doubt,), False)
    if not _has_errors(trials):
        end = (
            next((trial for trial in reversed(sound) if _is_stable(trial)), sound[-1])
            if by_halves
            else sound[-1]
        )
        return Advice(end, "The choice rests on stability.", ("This model gives no held-out error.",))
    floor, elbow = _first_at_floor(sound), _elbow(trials, by_halves)
    later = [trial for trial in trials if trial.value > floor.value]
    if elbow and elbow in sound and elbow.value <= floor.value:
        return _at_elbow(trials, elbow, by_halves)
    if not all(is_better(trial, floor) for trial in later):
        return _at_floor(trials, floor)
    if elbow and elbow not in contenders and not (elbow.faults or elbow.lacks_component):
        faint = trials[last_gain(trials)]
        if faint.faults or not (by_halves and _is_stable(faint)):
            return Advice(elbow, _steep(elbow), (_faint(faint),))
    return _while_falling(trials, [trial for trial in sound if trial.value <= floor.value], by_halves)


def _at_elbow(trials: Sequence[Trial], elbow: Trial, by_halves: bool) -> Advice:
    """Where the error goes on falling, a faint last component counts only if the halves bear it out."""
    gains, at = _gains(trials), trials.index(elbow)
    if not is_better(trials[at + 1], elbow) or NEEDLESS in trials[at + 1].faults:
        return _at_floor(trials, elbow)
    is_faint = at > 1 and gains[at - 2] > _ELBOW * gains[at - 1] and not trials[at - 1].faults
    if not is_faint or (by_halves and _is_stable(elbow)):
        return Advice(elbow, _steep(elbow))
    taken = elbow if trials[at - 1].lacks_component else trials[at - 1]
    return Advice(taken, _steep(taken), (_faint(elbow),))


def _steep(elbow: Trial) -> str:
    return (
        f"Held-out error falls steeply up to rank {elbow.value:g} and only slowly after it,"
        " as when further components fit scatter or baseline."
    )


def _faint(trial: Trial) -> str:
    return f"Rank {trial.value:g} halves a very small error, by a faint compound or by an artefact."


def _at_floor(trials: Sequence[Trial], floor: Trial) -> Advice:
    reason = f"No sound higher rank predicts held-out cells clearly better than rank {floor.value:g}."
    at, doubts = trials.index(floor), []
    if at and not is_better(floor, lower := min(trials[:at], key=lambda trial: trial.held_out), _SURE):
        doubts.append(f"Rank {floor.value:g} is only just better than rank {lower.value:g}.")
    if rivals := [
        trial
        for trial in trials[at + 1 :]
        if is_better(trial, floor, _SURE if trial.faults else 1)
        and trial.held_out < _NOTABLE * floor.held_out
    ]:
        doubts.append(f"Held-out error is lower at {_ranks(rivals)}, which may hold a further component.")
    return Advice(floor, reason, tuple(doubts))


def _while_falling(trials: Sequence[Trial], sound: Sequence[Trial], by_halves: bool) -> Advice:
    """The error never levels off, as on most real data. `sound` are the sound contenders up to its floor."""
    floor = sound[-1]
    lowest = f"Held-out error is lowest at rank {floor.value:g}, of the ranks that are sound."
    if _is_trilinear(floor) or not by_halves:
        end = floor if _is_trilinear(floor) else sound[last_gain(sound, _LARGE_GAIN)]
        reason = lowest if end is floor else f"After rank {end.value:g} held-out error falls only slowly."
        return Advice(end, reason, ("The error does not level off.",) * (end is not trials[-1]))
    first, *later = trials[min(last_gain(trials), trials.index(floor)) : trials.index(floor) + 1]
    end, unstable = first, list[Trial]()
    for trial, gain in zip(later, _gains([first, *later]), strict=True):
        if len(unstable) == 2 or (unstable and gain < _LARGE_GAIN):
            break
        if not end.faults and only_creeps_after(trials, trials.index(end)) and _is_stable(end):
            return Advice(end, f"After rank {end.value:g} held-out error falls only slowly, at an even pace.")
        end, unstable = (trial, []) if not trial.faults and _is_stable(trial) else (end, [*unstable, trial])
    if end.faults or (end.stability is not None and not _is_stable(end)):
        reason = f"Rank {end.value:g} is the last that halves the held-out error."
        doubt = (
            f"The error keeps falling, and halves of the samples do not bear out {_ranks([end, *unstable])}."
        )
        return Advice(end, reason, (doubt,), is_sound=False)
    if not unstable:
        return Advice(end, lowest)
    reason = (
        f"Held-out error keeps falling, but halves of the samples agree only as far as rank {end.value:g}."
    )
    doubts = [
        f"They nearly agree at rank {each.value:g}, with a congruence of {each.stability:.3f}."
        for each in unstable[:1]
        if not each.faults and (each.stability or 0) > _NEARLY_STABLE
    ]
    if (rests_on_halves := end is not first) and not doubts:
        doubts.append("That rests on a short search of two halves. split_half tests it in full.")
    if end not in sound:
        doubts.append(
            f"Rank {floor.value:g} fits far better, but these samples do not settle its components."
        )
    return Advice(end, reason, tuple(doubts), end in sound, rests_on_halves)


def recommend_value(trials: Sequence[Trial], name: str) -> tuple[Trial | None, list[str]]:
    judged = [trial for trial in trials if np.isfinite(trial.held_out) and NOT_CONVERGED not in trial.faults]
    if not judged:
        return None, ["No value gave a converged fit with a held-out error."]
    best = min(judged, key=lambda trial: trial.held_out)
    reasons = [f"{name} = {best.value:g} predicts held-out cells best."]
    if close := [f"{t.value:g}" for t in judged if t is not best and not is_better(best, t)]:
        reasons.append(f"Within two standard errors of it: {listed(close, 12)}.")
    if len(trials) > 2 and best in (trials[0], trials[-1]):
        reasons.append("It is at the end of the values that were tried, so try some beyond it.")
    return best, reasons
