"""Where and how a model runs. Nothing here changes a result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


class Tasks(Protocol):
    """Runs independent pieces of work and gives their results in order."""

    def map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]: ...


class InProcess:
    def map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
        return map(work, items)


@dataclass(frozen=True)
class Progress:
    stage: str
    share_done: float | None = None
    objective: float | None = None


@dataclass(frozen=True)
class Runtime:
    memory: int | None = None  # bytes; None for what the machine has free
    cluster: Tasks | None = None
    progress: Callable[[Progress], None] | None = None
    checkpoint: Path | None = None  # a folder that keeps finished starts, for resuming

    @property
    def tasks(self) -> Tasks:
        return self.cluster or InProcess()
