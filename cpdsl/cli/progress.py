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


class Pace:
    """What is being done, and how long its share done has taken to grow."""

    def __init__(self, now: float) -> None:
        self.began, self.latest = now, Progress("reading the data")
        self._first: tuple[float, float] | None = None
        self._ends: float | None = None

    def note(self, progress: Progress, now: float) -> None:
        share = progress.share_done
        if progress.stage != self.latest.stage:
            self._first = self._ends = None
        self.latest = progress
        if share is None:
            return
        if self._first is None or share < self._first[1]:
            self._first, self._ends = (now, share), None
        elif share > self._first[1]:
            self._ends = now + (1 - share) * (now - self._first[0]) / (share - self._first[1])

    def line(self, now: float) -> str:
        parts = [f"[{duration(now - self.began)}] {self.latest.stage}"]
        if self.latest.objective is not None:
            parts.append(f"loss {self.latest.objective:.6g}")
        if self._ends is not None and self._ends > now:
            parts.append(f"about {duration(self._ends - now)} left in this step")
        return printable(", ".join(parts))


class Meter:
    """Draws from a thread of its own, since one pass over a large file reports nothing for a long time."""

    def __init__(self) -> None:
        self._pace, self._lock, self._done = Pace(time.monotonic()), threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __call__(self, progress: Progress) -> None:
        with self._lock:
            self._pace.note(progress, time.monotonic())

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
                line = self._pace.line(time.monotonic())
            if is_terminal:
                line = line[: shutil.get_terminal_size().columns - 1]
                terminal.write(sys.stderr, f"\r{line:<{drawn}}")
                pause, drawn = REDRAW_SECONDS, len(line)
            else:
                terminal.tell(line)
                pause = LOG_SECONDS
        if drawn:
            terminal.write(sys.stderr, f"\r{' ' * drawn}\r")
