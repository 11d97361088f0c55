"""The result folder."""

from cpdsl.store.reading import open_result
from cpdsl.store.writing import check_destination, save

__all__ = ["check_destination", "open_result", "save"]
