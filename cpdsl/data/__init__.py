"""From files, literals and Python objects to prepared tensors."""

from cpdsl.data.inputs import read_inputs

__all__ = ["read_inputs"]
