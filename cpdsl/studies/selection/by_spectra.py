"""The rank of EEMs under `check_spectra`, as an analyst finds it: fit, read warnings, look at the spectra.

Real EEMs are never exactly trilinear, so their held-out error falls with every component, long after the
spectra have stopped making sense. This takes the fewest components that are sound, and one more only while
that is sound too, and halves the residual, or takes a quarter off it and keeps the model trilinear.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cpdsl import ir
from cpdsl.assess.roles import roles
from cpdsl.errors import CpdslError
from cpdsl.result import Finding, Result
from cpdsl.result.assessment import TensorFigures
from cpdsl.runtime import Progress, Runtime
from cpdsl.studies.resampling.refitting import refit
from cpdsl.studies.resampling.split_half import split_half
from cpdsl.studies.spectra_check import ENOUGH, FEW_SAMPLES, LONE, is_enough, is_trilinear, oddity

HIGHEST = 8
MOST_FAILURES = 3  # ranks with a fault, before the search gives up
HALVES_AGREE = 0.9  # a congruence; validation asks for 0.95, which a first model may just miss
TOO_FEW = {"rank-too-low", "outlying-sample"}  # warnings that a higher rank may clear
MENDABLE = {"scatter", "spike"}


@dataclass(frozen=True, eq=False)
class Attempt:
    model: ir.Model
    result: Result
    warnings: tuple[Finding, ...]  # those that the data alone did not have

    @property
    def rank(self) -> int:
        return self.model.terms[0].rank

    @property
    def oddity(self) -> str:
        return oddity(self.model.terms[0], self.result)

    @property
    def fault(self) -> str:
        return f"the fit warns of {self.warnings[0].code}" if self.warnings else self.oddity

    @property
    def doubt(self) -> str:
        return f"At rank {self.rank}: {self.warnings[0].message if self.warnings else self.oddity + '.'}"

    @property
    def codes(self) -> set[str]:
        return {found.code for found in self.warnings}

    @property
    def strays(self) -> set[str]:
        return {name for found in self.warnings if found.code == "outlying-sample" for name in found.samples}

    @property
    def figures(self) -> TensorFigures:
        return self.result.assessment.tensors["X"]

    @property
    def is_trilinear(self) -> bool:
        return is_trilinear(self.figures)

    @property
    def is_enough(self) -> bool:
        return is_enough(self.figures)

    def merit_over(self, lower: "Attempt") -> str:
        if 2 * self.figures.sse < lower.figures.sse:
            return f"less than half the residual of rank {lower.rank}"
        has_merit = self.is_trilinear and self.figures.sse < 0.75 * lower.figures.sse
        return f"a core consistency of {self.figures.core_consistency:.0f}%" if has_merit else ""


class SpectraChoice(NamedTuple):
    rank: int
    reason: str
    doubt: str
    attempts: Sequence[Attempt]  # from rank 1 up
    is_sound: bool = True  # else `rank` is only the least doubtful
    fails_halves: bool = False

    @property
    def strays(self) -> set[str]:
        return _persistent_strays(self.attempts)

    @property
    def has_no_second(self) -> bool:
        return self.rank == 1 and "rank-too-high" in self.attempts[-1].codes


def choose_by_spectra(model_at: Callable[[int], ir.Model], runtime: Runtime) -> SpectraChoice:
    attempts, chosen, reason = _climb(model_at, runtime)
    if not chosen:
        # A rank without a fault is here below one that is too low, and its fit would not say so.
        nearest = min((each for each in attempts if each.fault), key=_distance_from_sound)
        doubts = [each.doubt for each in attempts[nearest.rank - 1 :][:2] if each.fault]
        doubt = f"No rank gives a sound model of these samples. {' '.join(doubts)}"
        return SpectraChoice(nearest.rank, "the least doubtful; the warning says why", doubt, attempts, False)
    choice = SpectraChoice(chosen.rank, reason, "", attempts)
    if chosen.rank > 1:
        return _held_to_halves(choice, runtime)
    is_lone = not (choice.has_no_second or chosen.is_enough)
    return choice._replace(doubt=f"These samples bear no more than rank 1, and {LONE}." * is_lone)


def _held_to_halves(choice: SpectraChoice, runtime: Runtime) -> SpectraChoice:
    """Where halves of the samples do not find its components, steps down until they do."""
    *lower, chosen = choice.attempts[: choice.rank]
    if chosen.is_trilinear or (alike := _congruence_of_halves(chosen, runtime)) >= HALVES_AGREE:
        return choice
    failure = f"of the samples give different components at rank {chosen.rank} (congruence {alike:.2f})"
    too_low = max((each.rank for each in lower if "rank-too-low" in each.codes), default=0)
    for each in reversed(lower[1:]):
        is_plain = each.codes == ({"rank-too-low"} if each.rank <= too_low else set()) and not each.oddity
        if is_plain and (each.is_trilinear or _congruence_of_halves(each, runtime) >= HALVES_AGREE):
            left = (chosen.figures.explained_variance or 0) - (each.figures.explained_variance or 0)
            reason = (
                f"the most that these samples bear. Halves {failure},"
                f" so the {left:.2g}% of the data that it would add is left over"
            )
            return choice._replace(rank=each.rank, reason=reason)
    return choice._replace(doubt=f"Halves {failure}, so some may be mixed or split.", fails_halves=True)


def _congruence_of_halves(attempt: Attempt, runtime: Runtime) -> float:
    """The middle of the three tests, as one fails whenever a component is rare."""
    sample = attempt.result.tensor().roles.sample
    options = {
        "tensor": "X",
        "mode": sample,
        "groups": None,
        "style": "alternating",
        "threshold": HALVES_AGREE,
    }
    summary = split_half(attempt.model, attempt.result, options, runtime).summary
    assert summary
    return float(np.median([test["lowest"] for test in summary["comparisons"]]))


def sample_count(model: ir.Model) -> int:
    term = model.terms[0]
    return term.data.shape[roles(term).sample]


def _attempt(model: ir.Model, runtime: Runtime) -> Attempt:
    runtime.report(Progress(f"trying rank {model.terms[0].rank}"))
    model = replace(model, settings=replace(model.settings, starts=3, tolerance=1e-6, max_iterations=1000))
    result = refit(model, Runtime(runtime.memory), examine=True)
    known = {"missing-row", "undetermined-score", *(found.code for found in model.warnings)}
    return Attempt(model, result, tuple(w for w in result.assessment.warnings if w.code not in known))


def _climb(
    model_at: Callable[[int], ir.Model], runtime: Runtime
) -> tuple[list[Attempt], Attempt | None, str]:
    attempts: list[Attempt] = []
    chosen, reason, failures = None, "", 0
    for rank in range(1, min(HIGHEST, sample_count(model_at(1))) + 1):
        try:
            attempts.append(attempt := _attempt(model_at(rank), runtime))
        except CpdslError:
            if not attempts:
                raise
            break
        if attempt.warnings and attempt.codes <= TOO_FEW:
            chosen = None  # a lower rank drew no warning only because several components were missing
            if _persistent_strays(attempts):
                break
        elif attempt.fault:
            failures, lower = failures + 1, attempts[max(rank - 2, 0)]
            if not chosen and lower.codes == {"rank-too-low"} and lower.is_enough and not lower.oddity:
                chosen, reason = lower, f"plain spectra that explain over {ENOUGH}%"
            if chosen or failures == MOST_FAILURES:
                return attempts, chosen, f"{reason}; at rank {rank}, {attempt.fault}"
        elif not chosen:
            chosen, reason = attempt, "the lowest rank that has both plain spectra and a fit without warnings"
        elif merit := attempt.merit_over(chosen):
            chosen, reason = attempt, f"plain spectra, no warning, and {merit}"
        else:
            return attempts, chosen, f"{reason}; rank {rank} gains too little"
        if chosen and chosen.is_enough:
            return attempts, chosen, f"{reason}; it explains over {ENOUGH}%"
    return attempts, chosen, f"{reason}; no higher rank was tried"


def _persistent_strays(attempts: Sequence[Attempt]) -> set[str]:
    """Samples that a further component did not bring into line."""
    return attempts[-1].strays & attempts[-2].strays if len(attempts) > 1 else set()


def _distance_from_sound(attempt: Attempt) -> tuple[bool, bool, bool, int]:
    """Spectra that make sense come first, then a model near to trilinear, then the most components."""
    return (
        not attempt.codes <= TOO_FEW | MENDABLE | {"two-bands"},
        attempt.oddity not in ("", FEW_SAMPLES) or "two-bands" in attempt.codes,
        not attempt.is_trilinear,
        -attempt.rank,
    )
