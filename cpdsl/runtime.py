"""Where and how a model runs. Nothing here changes a result."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol, TypeVar

from cpdsl.errors import mistake

Item = TypeVar("Item")


class Tasks(Protocol):
    """Runs independent pieces of work and gives their results in order."""

    def map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]: ...


class InProcess:
    def map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
        return map(work, items)


class Phase(Enum):
    READING = auto()
    RESUMING = auto()
    COMPRESSING = auto()  # its sweeps are those of a rough pilot, not of the model
    FITTING = auto()
    STUDYING = auto()  # the many fits of an analysis or a scan
    SAVING = auto()


@dataclass(frozen=True)
class Progress:
    stage: str  # in words, for people
    share_done: float | None = None  # of this stage, if its work can be counted
    objective: float | None = None
    phase: Phase = Phase.STUDYING

    @property
    def has_fit(self) -> bool:
        """Stopping now would leave something to keep."""
        return self.phase is Phase.FITTING and self.objective is not None


class CancelToken(Protocol):
    """Such as an Event of `threading` or `multiprocessing`."""

    def is_set(self) -> bool: ...


class Cancelled(KeyboardInterrupt):
    """Handled everywhere as Ctrl-C is."""


@dataclass(frozen=True)
class Runtime:
    memory: int | None = None  # bytes; None for what the machine has free
    cluster: Tasks | None = None
    progress: Callable[[Progress], None] | None = None
    checkpoint: Path | None = None  # a folder that keeps finished starts, for resuming
    device: str = "cpu"  # or "gpu"
    cancel: CancelToken | None = None

    def __post_init__(self) -> None:
        if self.device not in ("cpu", "gpu") or (self.device == "gpu" and self.cluster):
            message = f"The device {self.device} cannot be used{' with a cluster' if self.cluster else ''}."
            raise mistake("bad-device", message, "Choose cpu, or gpu on this computer alone.")

    @property
    def tasks(self) -> Tasks:
        return self.cluster or InProcess()

    def report(self, progress: Progress) -> None:
        if self.progress:
            self.progress(progress)


# Readers and the fits within a study get no Runtime of the caller's, and must be stopped too.
_watched: ContextVar[Runtime | None] = ContextVar("watched", default=None)


@contextmanager
def watching(runtime: Runtime) -> Iterator[None]:
    token = _watched.set(runtime)
    try:
        yield
    finally:
        _watched.reset(token)


def raise_if_cancelled() -> None:
    if (runtime := _watched.get()) and runtime.cancel and runtime.cancel.is_set():
        raise Cancelled


def while_reading(files: Sequence[Item]) -> Iterator[Item]:
    """Each file in turn, with progress reported and a cancel heeded."""
    for done, file in enumerate(files):
        raise_if_cancelled()
        if runtime := _watched.get():
            runtime.report(Progress("reading the data", done / len(files), phase=Phase.READING))
        yield file


def memory_size(text: str) -> int:
    """The bytes in a size such as 1.5G or 2 GiB."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])(?:(i?)B)?", text, re.IGNORECASE | re.ASCII)
    if not found or not float(found[1]):
        raise mistake("bad-arguments", f"{text!r} is no amount of memory.", "Write it like 800M or 1.5G.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " KMGT".index(found[2].upper()))


def available_memory(limit: int | None) -> int:
    """The bytes that a run may use: `limit`, or else what the machine and this process's limits leave."""
    if limit is not None:
        return limit
    import psutil

    room = [psutil.virtual_memory().available, *_room_in_control_group()]
    if sys.platform != "win32":
        import resource

        used = psutil.Process().memory_info()
        for kind, taken in (
            (resource.RLIMIT_DATA, getattr(used, "data", used.rss)),
            (resource.RLIMIT_AS, used.vms),
        ):
            allowed = resource.getrlimit(kind)[0]
            if allowed != resource.RLIM_INFINITY:
                room.append(allowed - taken)
    return max(0, min(room))


def _room_in_control_group() -> Iterable[int]:
    """What Linux containers and batch jobs leave. Cached file pages can be reclaimed, so they are free."""
    root, membership = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        limit, used = ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        own = Path(group.lstrip("/"))
        for folder in (root / controllers / level for level in (own, *own.parents)):
            try:
                counts = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                yield int((folder / limit).read_text()) - int(counts.get(used, 0))
            except (OSError, ValueError):  # no such group here, or a limit of "max"
                continue
