"""The other process, in which fits and all long work run.

For each pickled request from the workbench it writes pickled progress and then one outcome. When its input
ends, because the user cancels or the workbench is gone, it stops as `cpdsl fit` does on Ctrl-C.
"""

import gc
import os
import pickle
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from cpdsl import store, studies
from cpdsl.errors import diagnostics_of
from cpdsl.result import Result
from cpdsl.runtime import Progress, Runtime, watching
from cpdsl.store.fingerprints import fingerprints
from cpdsl.workspace import ReadCache, Workspace

GRACE_SECONDS = 60.0  # for a stopped fit to save what it has
_REPORT_SECONDS = 0.1
_READS = ReadCache()  # from one task to the next

Request = tuple[Callable[..., Any], tuple[Any, ...]]


def fit(runtime: Runtime, workspace: Workspace, folder: Path) -> str:
    saved = replace(workspace, cache=_READS).fit_into(folder, runtime)
    notes = [f"Files of the earlier fit were moved to {aside}." for aside in saved.set_aside]
    if saved.is_cut_short:
        notes.append(f"The fit was stopped. The best so far is in {saved.folder.name}; fit again to go on.")
    if saved.folder != folder:
        notes.append("The earlier result is unchanged.")
    return " ".join(notes)


def scan(runtime: Runtime, workspace: Workspace, ranks: range) -> tuple["studies.Scan", Any]:
    """With the fingerprints of its data, by which it is known to be out of date."""
    workspace = replace(workspace, cache=_READS)
    seen = fingerprints(workspace.prepared(runtime=runtime))
    return workspace.scan(runtime, ranks=ranks), seen


def save_scan(runtime: Runtime, found: "studies.Scan", folder: Path) -> str:
    return f"The scan's tables and figures are in {found.save(folder)}."


def restore(runtime: Runtime, result: Result, folder: Path) -> str:
    store.save(result, folder)
    return ""


def export(runtime: Runtime, source: Path, format: str, folder: Path) -> list[Path]:
    from cpdsl import export

    place = folder / export.FORMATS[format].default_name
    return export.export(store.open_result(source), format, place)


def predict(runtime: Runtime, source: Path, data: dict[str, str], folder: Path) -> Result:
    with store.reserve_result(folder, "prediction"):
        result = studies.predict(store.open_result(source), data, runtime)
        store.save(result, folder)
    return result


def verify(runtime: Runtime, source: Path) -> "studies.Verification":
    return studies.verify(source, runtime)


def _listen(line: int, requests: "SimpleQueue[Request | None]", cancel: threading.Event) -> None:
    try:
        with suppress(OSError, EOFError, pickle.UnpicklingError), os.fdopen(line, "rb") as source:
            while True:
                requests.put(pickle.load(source))
    finally:
        cancel.set()
        requests.put(None)
    time.sleep(GRACE_SECONDS)
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # a library that prints must not garble the answers
    line = os.dup(0)  # on Windows, a wait on the standard input itself holds up the loading of libraries
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    cancel, latest = threading.Event(), (0.0, "")
    requests: SimpleQueue[Request | None] = SimpleQueue()
    threading.Thread(target=_listen, args=(line, requests, cancel), daemon=True).start()

    def send(kind: str, value: Any) -> None:
        with suppress(OSError):  # with the workbench gone, a fit still saves what it has
            answers.write(pickle.dumps((kind, value)))
            answers.flush()

    def report(progress: Progress) -> None:
        nonlocal latest
        if progress.stage != latest[1] or time.monotonic() - latest[0] > _REPORT_SECONDS:
            latest = time.monotonic(), progress.stage
            send("progress", progress)

    for work, arguments in iter(requests.get, None):
        try:
            with watching(runtime := Runtime(progress=report, cancel=cancel)):
                send("done", work(runtime, *arguments))
        except KeyboardInterrupt:
            send("cancelled", None)
        except Exception as error:
            send("failed", diagnostics_of(error))
        gc.collect()  # closes any data file, which Windows would keep locked
