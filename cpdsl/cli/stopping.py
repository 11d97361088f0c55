"""Ctrl-C during a fit. Once there is something to save, it waits for the end of a sweep."""

import signal
import threading
from collections.abc import Callable
from typing import Self

from cpdsl.cli import terminal
from cpdsl.runtime import Progress

_BEFORE_THE_STARTS = "compressing"  # its sweeps are those of a rough pilot, not of the model


class Stopper:
    """Stands in for the progress callback, which the engine calls where it can stop and keep its fit."""

    def __init__(self, show: Callable[[Progress], None] | None) -> None:
        self._show = show
        self.is_asked = self._is_urgent = self._has_fit = self._is_fitted = False
        self._is_ours = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )

    def __enter__(self) -> Self:
        if self._is_ours:
            signal.signal(signal.SIGINT, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def fitted(self) -> None:
        """What follows are analyses, which can stop anywhere."""
        if self._is_urgent:
            raise KeyboardInterrupt
        self._has_fit, self._is_fitted = False, True

    def saving(self) -> None:
        self._has_fit = True
        if self._show:
            self._show(Progress("writing the result"))

    def _on_signal(self, *_: object) -> None:
        self._is_urgent, self.is_asked = self.is_asked, True
        if self._is_urgent or not self._has_fit:
            raise KeyboardInterrupt
        terminal.tell("\nStopping, and saving the best fit so far. Press Ctrl-C again to quit at once.")

    def __call__(self, progress: Progress) -> None:
        is_sweep = progress.objective is not None and progress.stage != _BEFORE_THE_STARTS
        if self._is_urgent or (self.is_asked and (is_sweep or not self._has_fit)):
            raise KeyboardInterrupt
        self._has_fit |= is_sweep and not self._is_fitted
        if self._show:
            self._show(progress)
