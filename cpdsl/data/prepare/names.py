"""Finding a sample by its name. Names are text: 1, 01 and s1 are three samples."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from cpdsl.data.readers.sources import ARRAYS, TEXT, WORKBOOKS

_EXTENSION = re.compile(f"({'|'.join(map(re.escape, TEXT + WORKBOOKS + ARRAYS))})$", re.IGNORECASE)


def _plain(name: str) -> str:
    # macOS stores the accents of file names as separate characters.
    return unicodedata.normalize("NFC", name).strip().replace("\\", "/")


def _stem(name: str) -> str:
    return _EXTENSION.sub("", _plain(name))


def file_name(name: str) -> str:
    """The loosest form of a name: no folder, no extension, no case."""
    return _stem(name).rpartition("/")[2].casefold()


_FORMS = (_plain, _stem, lambda name: _stem(name).casefold())


class Names:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._rows: dict[tuple[int, str], list[int]] = defaultdict(list)
        for row, name in enumerate(names):
            for looseness, form in enumerate((*_FORMS, file_name)):
                self._rows[looseness, form(name)].append(row)

    def find(self, name: str) -> tuple[int, list[int]]:
        """How loosely the nearest names match, from 0 for exactly, and their rows."""
        for looseness, form in enumerate(_FORMS):
            if rows := self._rows.get((looseness, form(name))):
                return looseness, rows
        # A folder may be left out on one side, but a/s1 is not b/s1. Nor is 1/2 the sample 2.
        rows = self._rows.get((len(_FORMS), file_name(name)), [])
        return len(_FORMS), [row for row in rows if _is_path_to(name, self._names[row])]

    def find_each(self, names: Sequence[str]) -> list[list[int]]:
        """The rows for each name. Two different names never share a row through a loose match."""
        found = {name: self.find(name) for name in names}
        claims = Counter(row for _, rows in found.values() for row in rows)
        closest: dict[int, list[int]] = defaultdict(list)
        for looseness, rows in found.values():
            for row in rows:
                if claims[row] > 1:
                    closest[row].append(looseness)

        def owns(looseness: int, row: int) -> bool:
            return sum(other <= looseness for other in closest[row]) <= 1

        return [[row for row in found[name][1] if owns(found[name][0], row)] for name in names]


def _is_path_to(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=lambda name: len(_stem(name)))
    is_file = _stem(long) != _plain(long)
    return is_file and _stem(long).casefold().endswith("/" + _stem(short).casefold())
