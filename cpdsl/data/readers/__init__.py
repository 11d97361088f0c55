"""Reading data as instruments, colleagues and Python give it. Each format's library is imported on use."""

from cpdsl.data.readers.context import LOAD_OPTIONS, Context
from cpdsl.data.readers.loading import load, read_eems
from cpdsl.data.readers.names import eem_modes
from cpdsl.data.readers.objects import from_python
from cpdsl.data.readers.tables import Table, read_spectra, read_table

__all__ = [
    "LOAD_OPTIONS",
    "Context",
    "Table",
    "eem_modes",
    "from_python",
    "load",
    "read_eems",
    "read_spectra",
    "read_table",
]
