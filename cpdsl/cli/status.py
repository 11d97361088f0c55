"""Exit statuses."""

from enum import IntEnum


class Status(IntEnum):
    DONE = 0
    BUG = 1
    MISTAKE = 2  # the model, the data or the arguments are wrong
    UNSOUND = 3  # there are results, but they are not to be relied on
    STOPPED = 130  # Ctrl-C with nothing to save; what shells report for it
