"""Many independent fits: in this process with the help of one worker for each other core, or on the
cluster.
"""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from cpdsl import ir
from cpdsl.dataset import SLAB_BYTES
from cpdsl.runtime import Progress, Runtime, available_memory, raise_if_cancelled
from cpdsl.studies.resampling.refitting import refit

Item = TypeVar("Item")
Done = TypeVar("Done")

POOL_PAYS_SECONDS = 1.0  # of work left; a worker takes about half of one to start
_WORKER_BYTES = 200 * 2**20
_WORKING_COPIES = 10
_TICK = 0.02  # seconds
_IDLE_SECONDS = 60
_ONE_THREAD = {f"{blas}_NUM_THREADS": "1" for blas in ("OMP", "OPENBLAS", "MKL", "BLIS")}
_idle: list[Any] = []  # workers of earlier studies


def run_all(
    work: Callable[[Runtime, Item], Done],
    items: Sequence[Item],
    model: ir.Model,
    runtime: Runtime,
    stage: str,
    efforts: Sequence[float] = (),
) -> list[Done]:
    """In order. `model` tells how much memory an item takes, and `efforts` how long, in any unit."""
    return list(run_each(work, items, _data_bytes(model), runtime, stage, efforts))


def run_each(
    work: Callable[[Runtime, Item], Done],
    items: Sequence[Item],
    data_bytes: int,
    runtime: Runtime,
    stage: str,
    efforts: Sequence[float] = (),
) -> Iterator[Done]:
    """As `run_all`, but each outcome is given as soon as it is there."""
    shares = np.cumsum(efforts or [1] * len(items)) / (sum(efforts) or len(items))
    memory, alone = available_memory(runtime.memory), partial(work, Runtime(runtime.memory))
    room = min(_room(memory, data_bytes), len(items))
    if runtime.cluster or room < 2:
        outcomes = runtime.tasks.map(alone, items)
    else:
        outcomes = _Team(partial(work, Runtime(memory // room)), items, shares).outcomes(room)
    runtime.report(Progress(stage, 0.0))
    for outcome, share in zip(outcomes, shares, strict=True):
        yield outcome
        raise_if_cancelled()
        runtime.report(Progress(stage, float(share)))


@contextmanager
def standing_by(runtime: Runtime) -> Iterator[None]:
    """Around what comes before a study. If that is slow, so is the study, and a worker starts meanwhile."""

    def start() -> None:
        with suppress(Exception):
            if (
                not (_idle or runtime.cluster)
                and min(_room(available_memory(runtime.memory), 0), _cores()) > 1
            ):
                (worker := _worker()).submit(bool, refit)  # which imports the engine
                _idle.append(worker)

    (timer := threading.Timer(POOL_PAYS_SECONDS / 2, start)).start()
    try:
        yield
    finally:
        timer.cancel()


def _room(memory: int, data_bytes: int) -> int:
    """For how many processes."""
    return min(memory // (_WORKER_BYTES + _WORKING_COPIES * data_bytes) - 1, os.cpu_count() or 1)


def _data_bytes(model: ir.Model) -> int:
    values = [term.data.values for term in model.terms]
    return sum(each.nbytes if isinstance(each, np.ndarray) else SLAB_BYTES for each in values)


class _Team(Generic[Item, Done]):
    """This process takes items from one queue, and so does each worker once it has started.

    Nobody waits for a worker to start. An item that fails in a worker is done again here.
    """

    def __init__(self, work: Callable[[Item], Done], items: Sequence[Item], shares: np.ndarray) -> None:
        self._work, self._items, self._shares = work, items, shares
        self._waiting, self._failed = deque(range(len(items))), set[int]()
        self._done: dict[int, Done] = {}
        self._busy: dict[int, Any] = {}  # the worker that has each item
        self._changed = threading.Condition()

    def outcomes(self, most: int) -> Iterator[Done]:
        threading.Thread(target=self._hire, args=[most], daemon=True).start()
        blas = ThreadpoolController()
        try:
            for wanted in range(len(self._items)):
                while wanted not in self._done:
                    raise_if_cancelled()
                    if (number := wanted if wanted in self._failed else self._next()) is not None:
                        with blas.limit(limits=1):  # as in a worker, lest rounding depend on who did the work
                            self._done[number] = self._work(self._items[number])
                    else:
                        with self._changed:
                            self._changed.wait(_TICK)
                yield self._done.pop(wanted)
        finally:
            with self._changed:
                self._waiting.clear()
                busy = list(self._busy.values())
            for worker in busy:
                worker.shutdown(kill_workers=True)

    def _next(self, worker: Any = None) -> int | None:
        with self._changed:
            if not self._waiting:
                return None
            if worker:
                self._busy[self._waiting[0]] = worker
            return self._waiting.popleft()

    def _hire(self, most: int) -> None:
        """As soon as the pace so far shows that enough work is left."""
        began = time.monotonic()
        while left := len(self._waiting):
            begun = self._shares[max(len(self._items) - left - 1, 0)]
            if (time.monotonic() - began) * (1 / begun - 1) >= POOL_PAYS_SECONDS:
                for _ in range(min(min(most, _cores()) - 1, left)):
                    threading.Thread(target=self._supply, daemon=True).start()
                return
            time.sleep(_TICK)

    def _supply(self) -> None:
        """Keeps one worker busy."""
        number = None
        try:
            worker = _worker()
            worker.submit(bool, self._work).result()  # it has imported what the work needs
            while (number := self._next(worker)) is not None:
                outcome = worker.submit(self._work, self._items[number]).result()
                with self._changed:
                    del self._busy[number]
                    self._done[number] = outcome
                    self._changed.notify()
            _idle.append(worker)
        except BaseException:
            if number is not None:
                self._failed.add(number)


def _cores() -> int:
    from loky import cpu_count

    return cpu_count()


def _worker() -> Any:
    """Loky's workers, unlike those of multiprocessing, do not run the user's script again."""
    from loky import ProcessPoolExecutor

    with suppress(IndexError):
        return _idle.pop()
    worker = ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env=_ONE_THREAD)
    atexit.register(worker.shutdown)  # left to the last collection, it would print a traceback
    return worker
