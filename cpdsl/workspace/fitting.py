"""From a job to a result with its analyses, and on to the result folder."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from cpdsl import pipeline, store, studies
from cpdsl.errors import CpdslError
from cpdsl.result import Result
from cpdsl.runtime import Phase, Progress, Runtime, raise_if_cancelled
from cpdsl.workspace.checkpoints import checkpoint_folder, discard_checkpoints
from cpdsl.workspace.kept_intervals import kept_intervals


@dataclass(frozen=True)
class SavedFit:
    result: Result
    folder: Path  # the one asked for, unless a fit that was cut short would have replaced a sound one
    is_cut_short: bool
    set_aside: tuple[Path, ...]  # folders to which files of the earlier fit were moved


def fit(compiled: pipeline.Compiled, runtime: Runtime) -> Result:
    """A cancel keeps the best fit so far, or raises Cancelled where there is none yet."""
    has_fit = False

    def watch(progress: Progress) -> None:
        nonlocal has_fit
        if not has_fit:
            raise_if_cancelled()
        has_fit |= progress.has_fit
        runtime.report(progress)

    if compiled.model.intervals:
        with kept_intervals(compiled) as kept:
            result = studies.fit_intervals(compiled, runtime, kept)
    else:
        if compiled.model.auto_ranks:
            compiled = studies.choose_ranks(compiled, replace(runtime, checkpoint=None))
        is_resampled = any(each.name in ("split_half", "jackknife") for each in compiled.model.analyses)
        with studies.standing_by(runtime) if is_resampled else nullcontext():
            result = pipeline.fit(compiled, replace(runtime, progress=watch))
    if compiled.has_analyses:
        runtime.report(Progress("starting the analyses", phase=Phase.STUDYING))
        result = studies.run_analyses(compiled, result, replace(runtime, checkpoint=None))
    return result


def fit_into(folder: Path, compile_job: Callable[[], pipeline.Compiled], runtime: Runtime) -> SavedFit:
    with store.reserve_result(folder):
        compiled = compile_job()
        store.require_result_fits(folder, compiled.model.matrices, compiled.inputs.files)
        checkpoint = checkpoint_folder(folder, compiled, runtime)
        if checkpoint.is_dir():
            runtime.report(Progress("resuming an unfinished run of this model", phase=Phase.RESUMING))
        result = fit(compiled, replace(runtime, checkpoint=checkpoint))
        runtime.report(Progress("writing the result", phase=Phase.SAVING))
        is_cut_short = bool(result.assessment.interrupted)
        place = _beside(folder) if is_cut_short and _holds_sound_result(folder) else folder
        before = store.set_aside_in(place)
        store.save_or_rescue(result, place)
        if not is_cut_short:
            discard_checkpoints(folder)
    return SavedFit(result, place, is_cut_short, tuple(store.set_aside_in(place) - before))


def _holds_sound_result(folder: Path) -> bool:
    try:
        return store.open_result(folder).ok
    except CpdslError:
        return False


def _beside(folder: Path) -> Path:
    whole = Path(os.path.realpath(folder))
    return whole.parent / f"{whole.stem}-interrupted{whole.suffix}"
