"""The rank of a first model for EEMs, found as an analyst would: fit, read the warnings, look at the spectra.

Real EEMs are never exactly trilinear, so their error falls with every component, long after the spectra have
stopped making sense. A first model therefore has the fewest components that are sound, and one more only
while that is sound too, and halves the residual, or takes a quarter off it and keeps the model trilinear.
Every doubt that is left is one that the written model raises again when it is fitted.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cpdsl import ir
from cpdsl.errors import CpdslError
from cpdsl.pipeline import Job, compile_job, read_job
from cpdsl.result import Finding, Result
from cpdsl.result.assessment import TensorFigures
from cpdsl.runtime import Progress, Runtime
from cpdsl.starter.draft import Draft, DraftLine, written
from cpdsl.studies.resampling.refitting import refit
from cpdsl.studies.resampling.split_half import split_half
from cpdsl.studies.spectra_check import ENOUGH, LONE, MORE_SAMPLES, is_enough, is_trilinear, oddity
from cpdsl.syntax import parse_named
from cpdsl.wording import listing

HIGHEST = 8
MOST_FAILURES = 3  # ranks with a fault, before the search gives up
HALVES_AGREE = 0.9  # a congruence; validation asks for 0.95, which a first model may just miss
ROUNDS = 4  # of remedies
MOST_LEFT_OUT = 0.2  # of the samples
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


def settle_rank(draft: Draft, folder: Path, runtime: Runtime) -> None:
    """Writes the rank and its reason. Where no rank is sound, the usual remedies are tried in turn."""
    attempts, chosen, reason = _climb(_model_by_rank(draft, folder, runtime), runtime)
    first, mended, left_out = attempts, deepcopy(draft), 0.0
    for _ in range(ROUNDS):
        left_out += len(_persistent_strays(attempts)) / _sample_count(first[0].model)
        if chosen or left_out > MOST_LEFT_OUT or not _mend(mended, attempts):
            break
        with suppress(CpdslError):
            attempts, chosen, reason = _climb(_model_by_rank(mended, folder, runtime), runtime)
    check = DraftLine("check_spectra(X)", "warns of spectra that few fluorophores have")
    draft.analyses.insert(0, check)
    if not chosen:
        # A rank without a fault is here below one that is too low, and its fit would not say so.
        nearest = min((each for each in first if each.fault), key=_distance_from_sound)
        doubts = [each.doubt for each in first[nearest.rank - 1 :][:2] if each.fault]
        draft.rank, draft.rank_reason = nearest.rank, "the least doubtful; the warning above says why"
        message = f"No rank gives a sound model of these samples. {' '.join(doubts)}"
        draft.warn("no-sound-rank", message, MORE_SAMPLES)
        return
    draft.steps, draft.warnings = mended.steps, mended.warnings
    draft.rank, draft.rank_reason = chosen.rank, reason
    if chosen.rank > 1:
        _hold_to_halves(draft, attempts[: chosen.rank], runtime)
    elif "rank-too-high" in attempts[-1].codes:
        check.is_on, check.comment = False, "off, as it doubts a single component, and there is no second"
    elif not chosen.is_enough:
        draft.warn("no-sound-rank", f"These samples bear no more than rank 1, and {LONE}.", MORE_SAMPLES)


def _hold_to_halves(draft: Draft, attempts: Sequence[Attempt], runtime: Runtime) -> None:
    """Where halves of the samples do not find the last attempt's components, steps down until they do."""
    *lower, chosen = attempts
    if chosen.is_trilinear or (alike := _congruence_of_halves(chosen, runtime)) >= HALVES_AGREE:
        return
    failure = f"of the samples give different components at rank {chosen.rank} (congruence {alike:.2f})"
    too_low = max((each.rank for each in lower if "rank-too-low" in each.codes), default=0)
    for each in reversed(lower[1:]):
        is_plain = each.codes == ({"rank-too-low"} if each.rank <= too_low else set()) and not each.oddity
        if is_plain and (each.is_trilinear or _congruence_of_halves(each, runtime) >= HALVES_AGREE):
            left = (chosen.figures.explained_variance or 0) - (each.figures.explained_variance or 0)
            draft.rank = each.rank
            draft.rank_reason = (
                f"the most that these samples bear. Halves {failure},"
                f" so the {left:.2g}% of the data that it would add is left over"
            )
            return
    draft.warn("no-sound-rank", f"Halves {failure}, so some may be mixed or split.", MORE_SAMPLES)
    line = next(line for line in draft.analyses if line.text.startswith("split_half"))
    line.is_on, line.comment = True, "the test that the trial fit failed"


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


def _model_by_rank(draft: Draft, folder: Path, runtime: Runtime) -> Callable[[int], ir.Model]:
    job = Job(parse_named(replace(draft, rank="auto").text(), draft.name), folder)
    inputs = read_job(job, runtime)
    return lambda rank: compile_job(job, runtime, inputs, [rank]).model


def _sample_count(model: ir.Model) -> int:
    term = model.terms[0]
    return term.data.shape[term.modes.index("sample")]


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
    for rank in range(1, min(HIGHEST, _sample_count(model_at(1))) + 1):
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
            chosen, reason = attempt, "the fewest components with plain spectra and no warning"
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
        not attempt.codes <= TOO_FEW | MENDABLE,
        bool(attempt.oddity),
        not attempt.is_trilinear,
        -attempt.rank,
    )


def _mend(draft: Draft, attempts: Sequence[Attempt]) -> bool:
    """Applies one remedy, if any is left."""
    *steps, normalising = draft.steps
    found = next((each for attempt in attempts for each in attempt.warnings if each.code in MENDABLE), None)
    if strays := sorted(_persistent_strays(attempts)):
        line = DraftLine(f"exclude(sample={written(strays)})", "trial fits were distorted by these")
        message = (
            f"Unlike the other samples, and so left out of the fit and scored after it: {listing(strays)}."
        )
        draft.warn("sample-left-out", message, "Look at their EEMs. To fit them too, remove that exclude.")
    elif found and found.edits[0].text not in [line.text for line in steps]:
        line = DraftLine(found.edits[0].text, f"a trial fit warned of {found.code}")
    elif not normalising.is_on:
        normalising.is_on = True
        normalising.comment += "; without it, no rank was sound"
        return True
    else:
        return False
    draft.steps = [*steps, line, normalising]
    return True
