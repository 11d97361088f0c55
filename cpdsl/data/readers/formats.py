"""Which reader opens which file of named arrays."""

from contextlib import AbstractContextManager

from cpdsl.data.readers.context import Request
from cpdsl.data.readers.matlab import open_matlab
from cpdsl.data.readers.numpy_files import open_npy, open_npz
from cpdsl.data.readers.sources import Source
from cpdsl.data.readers.variables import Variables


def open_variables(source: Source, request: Request) -> AbstractContextManager[Variables]:
    return {".npy": open_npy, ".npz": open_npz}.get(source.suffix, open_matlab)(source, request)
