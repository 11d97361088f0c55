"""Long work, run in another process and watched from this one."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import cpdsl
from cpdsl.errors import Diagnostic
from cpdsl.runtime import Progress

# -P keeps the working directory, which may be anybody's folder of data, off the import path.
_START = "import sys; sys.path.append(sys.argv[1]); from cpdsl.workbench.worker import main; main()"
_KILLED = Diagnostic(
    "killed",
    "The work ended unexpectedly, perhaps for lack of memory. Any earlier result is unchanged.",
    "Start it again: a fit goes on from the starts that it had finished.",
)
_MOST_KEPT_BYTES = 2**30


class Worker:
    """The other process. It stays for the next task, which then finds its libraries and data loaded."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def process(self) -> "subprocess.Popen[bytes]":
        if not self._process or not self._is_usable():
            self.end()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(Path(cpdsl.__file__).parents[1])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,  # so that its own workers can be ended with it
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        return self._process

    def rest(self) -> None:
        """After a task. One that was cancelled, or that left much memory taken, ends the process."""
        import psutil

        with suppress(psutil.Error):
            if self._process and self._is_usable():
                own = psutil.Process(self._process.pid)  # on Windows, a launcher with Python as its child
                if sum(each.memory_info().rss for each in (own, *own.children(True))) < _MOST_KEPT_BYTES:
                    return
        self.end()

    def end(self) -> None:
        process, self._process = self._process, None
        if process:
            assert process.stdout
            _hang_up(process)
            process.stdout.close()
            process.wait()
            if sys.platform != "win32":
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGTERM)

    def _is_usable(self) -> bool:
        assert self._process and self._process.stdin
        return not self._process.stdin.closed and self._process.poll() is None


def _hang_up(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        assert process.stdin
        process.stdin.close()


class Task:
    """`on_end` gets "done" with the value, "failed" with diagnostics, or "cancelled"."""

    def __init__(
        self,
        worker: Worker,
        work: Callable[..., Any],
        arguments: tuple[Any, ...],
        on_progress: Callable[[], None],
        on_end: Callable[[str, Any], None],
    ) -> None:
        self.name, self.began = work.__name__, time.monotonic()
        self.progress, self.is_stopping = Progress("starting"), False
        request = pickle.dumps((work, arguments))
        self._worker, self._process = worker, worker.process()
        self._is_sent = threading.Event()
        self._thread = threading.Thread(target=self._watch, args=(request, on_progress, on_end), daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        """The first keeps the best fit so far, and the second ends it at once."""
        if self.is_stopping:
            self._process.kill()
        self.is_stopping = True
        if self._is_sent.is_set():
            _hang_up(self._process)

    def wait(self) -> None:
        self._thread.join()

    def _watch(self, request: bytes, on_progress: Callable[[], None], on_end: Callable[..., None]) -> None:
        process, kind, value = self._process, "progress", None
        assert process.stdin and process.stdout
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            process.stdin.write(request)
            process.stdin.flush()
            self._is_sent.set()
            if self.is_stopping:
                _hang_up(process)
            while kind == "progress":
                kind, value = pickle.load(process.stdout)
                if kind == "progress":
                    self.progress = value
                    on_progress()
        if kind == "progress":
            kind, value = ("cancelled", None) if self.is_stopping else ("failed", [_KILLED])
            _hang_up(process)
        self._worker.rest()
        on_end(kind, value)
