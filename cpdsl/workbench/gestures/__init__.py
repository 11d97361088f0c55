"""Gestures: each takes the model as it stands, and gives its file with one statement or step changed."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path

from cpdsl import tree
from cpdsl.dataset import Axis, Dataset, Inputs
from cpdsl.errors import CpdslError, mistake
from cpdsl.workbench.prepared import PreparedData, tensor_named
from cpdsl.workspace import Workspace


@dataclass(frozen=True)
class Subject:
    """A model, and the way to its data."""

    workspace: Workspace
    data: PreparedData

    @property
    def file(self) -> tree.ModelFile:
        return self.workspace.file

    def having(self, file: tree.ModelFile) -> "Subject":
        return Subject(self.workspace.with_file(file), self.data)

    def steps(self, tensor: str) -> tuple[tree.Call, ...]:
        return tensor_named(self.file, tensor).steps

    def modes(self, tensor: str) -> tuple[str, ...]:
        return tuple(map(str, tensor_named(self.file, tensor).modes))

    def inputs(self, tensor: str, steps: int) -> Inputs:
        """After the first steps; raises where the tensor cannot be prepared so far."""
        inputs = self.data.after(self.workspace, tensor, steps)
        if tensor not in inputs.datasets:
            found = [d for d in (*inputs.diagnostics, *self.file.diagnostics) if d.severity == "error"]
            raise CpdslError(*found) if found else mistake("no-data", f"{tensor} cannot be read.")
        return inputs

    def axis(self, tensor: str, steps: int, mode: str) -> Axis:
        return longest_axis(self.inputs(tensor, steps).datasets[tensor], self.modes(tensor).index(mode))

    def path_text(self, chosen: str) -> tree.Text:
        """A chosen file or folder, which may end in a pattern, as the model should name it."""
        path, folder = Path(chosen), self.workspace.job.folder
        pattern = "" if path.exists() else path.name
        place = path.parent if pattern else path
        if place.parts[:2] == folder.parts[:2]:  # or else it will not move with the model
            place = Path(os.path.relpath(place, folder))
        return tree.Text(Path(glob.escape(str(place)), pattern).as_posix() if pattern else place.as_posix())


def longest_axis(data: Dataset, mode: int) -> Axis:
    return max(data.slice_axes, key=lambda axis: axis.size) if mode == data.ragged_mode else data.axes[mode]


def options_of(call: tree.Call) -> dict[str, tree.Expression]:
    return {key.name: value for key, value in call.options}


def call_named(file: tree.ModelFile, name: str) -> tree.Call | None:
    """A statement that stands at most once, such as `fit(...)`."""
    return next((s for s in file.statements if isinstance(s, tree.Call) and s.function.name == name), None)
