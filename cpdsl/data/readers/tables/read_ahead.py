"""The next workbooks are parsed in threads, as their library works without Python's lock."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.data_file import WORKBOOKS, DataFile
from cpdsl.data.readers.tables.cells import read_sheets
from cpdsl.data.readers.tables.sheet import Sheet
from cpdsl.runtime import while_reading

_THREADS = 2  # over half of the work needs the lock
_LARGEST = 2**20  # bytes of a workbook, of which several are then in memory at once


def read_ahead(
    files: Sequence[DataFile], request: LoadRequest
) -> Iterator[tuple[DataFile, list[Sheet] | None]]:
    """Each file in turn, with its sheets if they were read ahead. A mistake is raised in its file's turn."""
    if len(files) <= _THREADS or not all(map(_is_small_workbook, files)):
        yield from ((file, None) for file in while_reading(files))
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_THREADS) as pool:
        coming = (pool.submit(read_sheets, file, request) for file in files)
        begun = deque(islice(coming, _THREADS))
        for file in while_reading(files):
            begun += islice(coming, 1)
            yield file, begun.popleft().result()


def _is_small_workbook(file: DataFile) -> bool:
    return file.suffix in WORKBOOKS and not file.scans and file.size < _LARGEST
