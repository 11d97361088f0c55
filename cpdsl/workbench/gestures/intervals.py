"""The intervals of whole runs. Each change is a new table, so that Undo finds the old one."""

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cpdsl import tree
from cpdsl.data.readers import Context
from cpdsl.data.readers.intervals import MOST_RANK, read_interval_table
from cpdsl.errors import mistake
from cpdsl.store.user_files import create
from cpdsl.syntax import editing
from cpdsl.workbench.gestures import call_named, options_of

if TYPE_CHECKING:
    from cpdsl.workbench.session import Session


def table_named(file: tree.ModelFile) -> str:
    given = options_of(call).get("at") if (call := call_named(file, "intervals")) else None
    return given.value if isinstance(given, tree.Text) else ""


def intervals_now(session: "Session") -> np.ndarray:
    """From, to and rank: of the model's table, or else those that the fit found, with their ranks open."""
    if name := table_named(session.workspace.file):
        return read_interval_table(name, Context(session.workspace.job.folder)).whole()
    found = session.required_fit().result.tables["intervals"]
    return np.array([[*cells[:2], np.nan] for _, cells in found.lines()], float)


def _on_scans(session: "Session", times: Sequence[float]) -> list[float]:
    """As `tables/intervals.csv` has them. The end of the runs lies one scan beyond the last."""
    scans = session.required_fit().result.tensor().axes[1].positions
    scans = np.append(scans, 2 * scans[-1] - scans[-2])
    return [float(f"{scans[np.abs(scans - time).argmin()]:.9g}") for time in times]


def _index(rows: np.ndarray, start: float) -> int:
    if not len(found := np.flatnonzero(rows[:, 0] == start)):
        raise mistake("changed-file", "The intervals changed meanwhile, so this was not done.", "Try again.")
    return int(found[0])


def draw_interval(session: "Session", low: float, high: float) -> None:
    """It takes its stretch from any that were there."""
    low, high = _on_scans(session, sorted([low, high]))
    rows = [[low, high, np.nan]]
    for start, stop, rank in intervals_now(session).tolist():
        is_apart = stop <= low or start >= high
        rows += [[start, stop, rank]] if is_apart else [[start, low, np.nan], [high, stop, np.nan]]
    _state(session, np.array(rows) if low < high else intervals_now(session))


def move_boundary(session: "Session", old: float, new: float) -> None:
    """Of both intervals that meet there. One that it crosses altogether goes."""
    rows, (new,) = intervals_now(session).copy(), _on_scans(session, [new])
    ends = rows[:, :2]
    is_passed = (ends >= min(old, new)) & (ends <= max(old, new))
    ends[is_passed], rows[is_passed.any(axis=1), 2] = new, np.nan
    _state(session, rows)


def remove_interval(session: "Session", start: float) -> None:
    rows = intervals_now(session)
    _state(session, np.delete(rows, _index(rows, start), axis=0))


def set_interval_rank(session: "Session", start: float, rank: str) -> None:
    if rank not in ("", "auto", *map(str, range(MOST_RANK + 1))):
        remedy = f"Write its number of compounds, from 0 to {MOST_RANK}, or leave it empty."
        raise mistake("bad-edit", f"An interval cannot have the rank {rank[:40]}.", remedy)
    rows = intervals_now(session).copy()
    rows[_index(rows, start), 2] = int(rank) if rank.isdigit() else np.nan
    _state(session, rows)


def find_intervals(session: "Session") -> None:
    if call := call_named(file := session.workspace.file, "intervals"):
        session.document.change(editing.set_option(file, call, "at", None).text)


def _state(session: "Session", rows: np.ndarray) -> None:
    file, model = session.workspace.file, session.document.path
    if (call := call_named(file, "intervals")) is None:
        raise mistake("bad-edit", "The model no longer has intervals(...).", "Tick it on the Model screen.")
    if not (kept := sorted(row for row in rows.tolist() if row[0] < row[1])):
        raise mistake("bad-edit", "The last interval cannot be removed.", "Draw another first.")
    lines = (f"{low!r},{high!r},{'' if np.isnan(rank) else int(rank)}\n" for low, high, rank in kept)
    content = ("from,to,rank\n" + "".join(lines)).encode()
    paths = (model.with_name(f"{model.stem}-intervals-{number}.csv") for number in count(1))
    path = next(path for path in paths if not os.path.lexists(path))
    edited = editing.set_option(file, call, "at", str(tree.Text(path.name)))
    create({path: content})
    session.tables_written[path] = content
    session.document.change(edited.text)


def discard_unused(written: dict[Path, bytes], texts: Sequence[str]) -> None:
    """The tables that this workbench wrote, that are as it wrote them, and that no kept text names."""
    for path, content in written.items():
        is_named = any(path.name[path.name.rindex("-intervals-") :] in text for text in texts)
        if not is_named and path.is_file() and path.read_bytes() == content:
            path.unlink()
