"""The whole course: survey the runs, cut them, resolve each interval, and join what was found."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cpdsl import pipeline
from cpdsl.errors import mistake
from cpdsl.kernels.threads import one_thread
from cpdsl.result import Result
from cpdsl.runtime import Progress, Runtime
from cpdsl.studies.intervals import cutting
from cpdsl.studies.intervals.background import LEAST_WIDTHS
from cpdsl.studies.intervals.campaign import Campaign, Window, held_bytes
from cpdsl.studies.intervals.joining import Piece
from cpdsl.studies.intervals.local_fit import Statements, interval_plan, statements_of
from cpdsl.studies.intervals.outcome import campaign_result
from cpdsl.studies.intervals.resolving import Resolved, has_rank, resolve
from cpdsl.studies.intervals.trust import Compound
from cpdsl.studies.resampling.workers import run_each


@one_thread()
def fit_intervals(
    compiled: pipeline.Compiled, runtime: Runtime, kept: dict[str, Any] | None = None
) -> Result:
    """`kept` has what earlier fits made of their windows. It gets each new outcome at once."""
    (term,), stated = compiled.model.terms, compiled.model.intervals
    plan = interval_plan(compiled)
    room = held_bytes(runtime)
    with tempfile.SpooledTemporaryFile(room) as scratch:
        campaign = Campaign(term.data, scratch, runtime)
        width = campaign.detector.width
        if campaign.scans < LEAST_WIDTHS * width:
            message = (
                f"Runs of {campaign.scans / width:.0f} peak widths are too short to show their background."
            )
            raise mistake(
                "bad-intervals",
                message,
                "Leave intervals(...) out, or crop less.",
                stated.origin.span if stated else None,
            )
        levels = cutting.levels_of(campaign.heights, width, campaign.detector.evidence)
        if stated and stated.table is not None:
            intervals = cutting.stated_intervals(stated, campaign.times)
        else:
            intervals = cutting.found_intervals(levels, width)
        if not compiled.model.auto_ranks:
            intervals = [each._replace(rank=term.rank) if each.rank is None else each for each in intervals]
        ends = [cutting.with_margins(each, levels, width) for each in intervals]
        work = _Work(compiled, campaign, {} if kept is None else kept, runtime)
        pieces: list[Piece] = []
        for batch in _batches(ends, room // (6 * campaign.runs * campaign.channels)):
            pieces += work.pieces(intervals[batch], ends[batch], batch.start, len(ends))
    for key in [key for key, each in work.kept.items() if key not in work.used or Resolved(*each).failure]:
        del work.kept[key]
    return pipeline.remembering(compiled, campaign_result(compiled, campaign, pieces, plan))


def _batches(ends: Sequence[tuple[int, int]], scans: int) -> Iterator[slice]:
    """Of windows with about that many scans in all."""
    numbers = np.cumsum([high - low for low, high in ends]) // max(scans, 1)
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(ends)]
    return map(slice, edges, edges[1:])


class _Work:
    def __init__(
        self, compiled: pipeline.Compiled, campaign: Campaign, kept: dict[str, Any], runtime: Runtime
    ) -> None:
        self.campaign, self.kept, self.runtime = campaign, kept, runtime
        self.statements, self.used = statements_of(compiled), set[str]()

    def pieces(
        self, intervals: Sequence[cutting.Interval], ends: Sequence[tuple[int, int]], done: int, count: int
    ) -> list[Piece]:
        windows = [self.campaign.window(*own, each[:2]) for each, own in zip(intervals, ends, strict=True)]
        tasks = [(_key(self.statements, w), w, each.rank) for w, each in zip(windows, intervals, strict=True)]

        def report(progress: Progress) -> None:
            share = (done + (progress.share_done or 0) * len(tasks)) / count
            self.runtime.report(replace(progress, share_done=share))

        if todo := [task for task in tasks if self._known(*task) is None]:
            work, runtime = partial(_resolve, self.statements), replace(self.runtime, progress=report)
            size = 2 * max(window.signal.nbytes for window in windows)
            for key, resolved in run_each(work, todo, size, runtime, "fitting the intervals"):
                self.kept[key] = resolved
        found = (self._known(*task) for task in tasks)
        return [Piece(a, *b, c) for a, b, c in zip(intervals, ends, found, strict=True) if c]

    def _known(self, key: str, window: Window, rank: int | None) -> Resolved | None:
        """A rank that was found, and is now stated, needs no new fit."""
        for own in (rank, None):
            if stored := self.kept.get(f"{key} {own}"):
                self.used.add(f"{key} {own}")
                found = Resolved(tuple(Compound(*each) for each in stored[0]), *stored[1:])
                return found if own == rank or has_rank(found.compounds, window, rank) else None
        return None


def _resolve(
    statements: Statements, _: Runtime, task: tuple[str, Window, int | None]
) -> tuple[str, Resolved]:
    key, window, rank = task
    return f"{key} {rank}", resolve(statements, window, rank)


def _key(statements: Statements, window: Window) -> str:
    digest = hashlib.sha256(statements.identity.encode())
    for part in vars(window).values():
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode())
    return digest.hexdigest()
