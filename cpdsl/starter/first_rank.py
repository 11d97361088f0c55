"""The rank of a first model for EEMs: that of `rank=auto`, after an analyst's remedies where none is sound.

Every doubt that is left is one that the written model raises again when it is fitted.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from cpdsl import ir
from cpdsl.errors import CpdslError
from cpdsl.pipeline import Job, compile_job, read_job
from cpdsl.runtime import Runtime
from cpdsl.starter.draft import Draft, DraftLine, written
from cpdsl.studies.selection.by_spectra import MENDABLE, SpectraChoice, choose_by_spectra, sample_count
from cpdsl.studies.spectra_check import MORE_SAMPLES
from cpdsl.syntax import parse_named
from cpdsl.wording import listing

ROUNDS = 4  # of remedies
MOST_LEFT_OUT = 0.2  # of the samples


def settle_rank(draft: Draft, folder: Path, runtime: Runtime) -> None:
    """Writes the rank and its reason."""
    choice = first = choose_by_spectra(_model_by_rank(draft, folder, runtime), runtime)
    mended, left_out = deepcopy(draft), 0.0
    for _ in range(ROUNDS):
        left_out += len(choice.strays) / sample_count(first.attempts[0].model)
        if choice.is_sound or left_out > MOST_LEFT_OUT or not _mend(mended, choice):
            break
        with suppress(CpdslError):
            choice = choose_by_spectra(_model_by_rank(mended, folder, runtime), runtime)
    if choice.is_sound:
        draft.steps, draft.warnings = mended.steps, mended.warnings
    else:
        choice = first
    draft.rank, draft.rank_reason = choice.rank, choice.reason
    check = DraftLine("check_spectra(X)", "warns of spectra that few fluorophores have")
    if choice.is_sound and choice.has_no_second:
        check.is_on, check.comment = False, "off, as it doubts a single component, and there is no second"
    draft.analyses.insert(0, check)
    if choice.doubt:
        draft.warn("no-sound-rank", choice.doubt, MORE_SAMPLES)
    if choice.fails_halves:
        line = next(line for line in draft.analyses if line.text.startswith("split_half"))
        line.is_on, line.comment = True, "the test that the trial fit failed"


def _model_by_rank(draft: Draft, folder: Path, runtime: Runtime) -> Callable[[int], ir.Model]:
    job = Job(parse_named(replace(draft, rank="auto").text(), draft.name), folder)
    inputs = read_job(job, runtime)
    return lambda rank: compile_job(job, runtime, inputs, [rank]).model


def _mend(draft: Draft, choice: SpectraChoice) -> bool:
    """Applies one remedy, if any is left."""
    *steps, normalising = draft.steps
    found = next(
        (each for attempt in choice.attempts for each in attempt.warnings if each.code in MENDABLE), None
    )
    if strays := sorted(choice.strays):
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
