"""The steps of a `|` pipeline, and what they remember for new samples."""

from cpdsl.data.prepare.pipeline import STEPS, Prepared, prepare, read_steps
from cpdsl.data.prepare.step import Scope
from cpdsl.data.prepare.surroundings import Surroundings

__all__ = ["STEPS", "Prepared", "Scope", "Surroundings", "prepare", "read_steps"]
