"""Progress on the error stream, for work that takes long enough to make one wonder."""

import shutil
import sys
import threading
import time
from typing import Self

from cpdsl.cli import terminal
from cpdsl.result import printable
from cpdsl.runtime import Progress

QUIET_SECONDS = 1.5
REDRAW_SECONDS = 0.25
LOG_SECONDS = 15.0  # between lines, where the stream is a log rather than a terminal


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Activity:
    """What is being done, and for how long. No time left can be known: fits decide what follows them."""

    def __init__(self, now: float) -> None:
        self.began = self._step_began = now
        self.latest = Progress("reading the data")

    def note(self, progress: Progress, now: float) -> None:
        if progress.stage != self.latest.stage:
            self._step_began = now
        self.latest = progress

    def line(self, now: float) -> str:
        latest = self.latest
        parts = [f"[{duration(now - self.began)}] {latest.stage} for {duration(now - self._step_began)}"]
        if latest.share_done:
            parts.append(f"{latest.share_done:.0%} of this step done")
        if latest.objective is not None:
            parts.append(f"loss {latest.objective:.6g}")
        return printable(", ".join(parts))


class Meter:
    """Draws from a thread of its own, since one pass over a large file reports nothing for a long time."""

    def __init__(self) -> None:
        self._activity, self._lock, self._done = (
            Activity(time.monotonic()),
            threading.Lock(),
            threading.Event(),
        )
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __call__(self, progress: Progress) -> None:
        with self._lock:
            self._activity.note(progress, time.monotonic())

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _show(self) -> None:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        pause, drawn = QUIET_SECONDS, 0
        while not self._done.wait(pause):
            with self._lock:
                line = self._activity.line(time.monotonic())
            if is_terminal:
                line = line[: shutil.get_terminal_size().columns - 1]
                terminal.write(sys.stderr, f"\r{line:<{drawn}}")
                pause, drawn = REDRAW_SECONDS, len(line)
            else:
                terminal.tell(line)
                pause = LOG_SECONDS
        if drawn:
            terminal.write(sys.stderr, f"\r{' ' * drawn}\r")
