"""What happens beside the loop: progress, Ctrl-C, and checkpoints to resume from."""

import ast
import os
import time
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from cpdsl.runtime import Phase, Progress, raise_if_cancelled

Groups = Mapping[str, dict]
REPORT_SECONDS = 0.2
SAVE_SECONDS = 2.0


class Monitor:
    """A fit makes the same runs of the loop in the same order each time, so a number names each one."""

    def __init__(
        self, progress: Callable[[Progress], None] | None = None, folder: Path | None = None
    ) -> None:
        self.progress, self.folder = progress, folder
        self.interrupted = False
        self.has_spare = False  # the best start of the last round had a component that is not needed
        self.acted: set[str] = set()  # the plan's stages that have had an effect
        self._stage, self._phase, self._runs = "refining the best fit", Phase.FITTING, 0
        self._began = self._reported = time.monotonic()
        self._save_at = self._began + SAVE_SECONDS

    def stage(self, name: str, phase: Phase = Phase.FITTING) -> None:
        self._stage, self._phase = name, phase
        if self.progress:
            self.progress(Progress(name, phase=phase))

    def begin(self, groups: Groups) -> None:
        """Restore this run from its checkpoint, if it has one."""
        self._runs += 1
        if self.folder is None:
            return
        with suppress(OSError, ValueError, zipfile.BadZipFile), np.load(self._path(self.folder)) as saved:
            for key, values in dict(saved).items():
                group, name = ast.literal_eval(key)
                groups[group][name] = list(values) if group == "log" else values

    def tick(self, groups: Groups, costs: np.ndarray) -> None:
        """No share is reported: what a search has yet to do depends on what it will find."""
        now = time.monotonic()
        if self.folder and now > self._save_at:
            self._save(self.folder, groups)
        if self.progress and now > self._reported + REPORT_SECONDS:
            self._reported = now
            self.progress(Progress(self._stage, objective=float(costs.min()), phase=self._phase))
        raise_if_cancelled()

    def end(self, groups: Groups) -> None:
        if self.folder and time.monotonic() > self._began + SAVE_SECONDS:
            self._save(self.folder, groups)

    def _path(self, folder: Path) -> Path:
        return folder / f"run-{self._runs}.npz"

    def _save(self, folder: Path, groups: Groups) -> None:
        began = time.monotonic()
        arrays = {
            repr((group, name)): values
            for group, entries in groups.items()
            for name, values in entries.items()
        }
        with suppress(OSError):  # a checkpoint is a convenience, and must not stop the fit
            folder.mkdir(parents=True, exist_ok=True)
            np.savez(folder / "partial.npz", **arrays)
            os.replace(folder / "partial.npz", self._path(folder))
        now = time.monotonic()
        self._save_at = now + max(SAVE_SECONDS, 20 * (now - began))
