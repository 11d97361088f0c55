"""The files under a path, and those that make up the bulk of them."""

import glob
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from cpdsl.data.readers import Context
from cpdsl.data.readers.data_file import ARRAYS, TEXT, WORKBOOKS
from cpdsl.data.readers.files import DataFile, find_files
from cpdsl.data.readers.runs import RUN_READERS
from cpdsl.errors import CpdslError, mistake
from cpdsl.starter.layout import layout_of

_OUTPUTS = (".result", ".scan", ".prediction")


def files_in(path: str) -> list[DataFile]:
    """A zip counts if it holds more than lies beside it."""
    context, packed = Context(Path.cwd()), []
    for archive in sorted(Path(path).glob("*.zip")) if os.path.isdir(path) else []:
        with suppress(CpdslError):
            packed.append(find_files(archive, context)[0])
    strange = _tables_of_another_ending(path, context)
    try:
        found = find_files(path, context)[0]
    except CpdslError:
        if not (packed or strange):
            raise
        found = []
    found += strange * (len(strange) > len(found) and _bytes(strange) > _bytes(found))
    found = [file for file in found if not any(part.endswith(_OUTPUTS) for part in file.path.parts)]
    if _bytes(largest := max(packed, key=_bytes, default=[])) > 2 * _bytes(found):
        found += largest
    if not found:
        raise mistake("file-not-found", f"{path} holds only results of cpdsl.", "Name the data.")
    return found


def _tables_of_another_ending(path: str, context: Context) -> list[DataFile]:
    """Text exports go by many endings. Of those that `load` passes over in a folder, the one with most
    bytes.
    """
    sizes = Counter[str]()
    for file in Path(path).iterdir() if os.path.isdir(path) else ():
        ending = DataFile(file.name, file).suffix
        if (
            file.is_file()
            and ending[1:].isalnum()
            and ending not in (*TEXT, *WORKBOOKS, *ARRAYS, ".zip", ".gz")
        ):
            sizes[ending] += file.stat().st_size
    for ending, _ in sizes.most_common(1):
        with suppress(CpdslError):
            files = find_files(f"{glob.escape(path.rstrip('/'))}/*{ending}", context)[0]
            layout_of(files[0], is_one_of_many=True)
            return files
    return []


def _bytes(files: Sequence[DataFile]) -> int:
    return sum(file.size for file in files)


def is_run(file: DataFile) -> bool:
    return file.suffix == ".cdf" or file.suffix in RUN_READERS


def _kind(file: DataFile) -> tuple[str, int, bool]:
    return file.suffix, len(file.path.parts), bool(file.member)


def small_ones_like(bulk: Sequence[DataFile], files: Sequence[DataFile]) -> list[DataFile]:
    """Exports of the same instrument, such as runs that were written without their peak tables."""

    def make_of(file: DataFile) -> tuple[str, list[str]] | None:
        with suppress(CpdslError):
            layout = layout_of(file, is_one_of_many=True)
            return (layout.instrument, layout.modes) if layout.instrument else None
        return None

    names = {file.name for file in bulk}
    small = [file for file in files if file.name not in names and _kind(file) == _kind(bulk[0])]
    usual = make_of(bulk[0]) if small else None
    return [file for file in small if usual and make_of(file) == usual]


def bulk_of(files: Sequence[DataFile]) -> list[DataFile]:
    """Those of the format and depth that make up most bytes, without any that are far smaller."""
    kinds = defaultdict(list)
    for file in files:
        kinds[_kind(file)].append(file)
    kind = max(kinds.values(), key=_bytes)
    if is_run(kind[0]):  # each is one sample, so the most numerous are the study
        rivals = [each for each in kinds.values() if is_run(each[0]) and _bytes(each) >= _bytes(kind) / 10]
        kind = max(rivals, key=lambda each: (len({file.label for file in each}), _bytes(each)))
    sizes = np.sort([file.size for file in kind])
    usual = sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)]
    return [file for file in kind if file.size >= usual / 10 or file.member]
