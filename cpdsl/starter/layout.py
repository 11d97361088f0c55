"""The modes of the data in one file, and the options that `load` needs to read it."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from cpdsl.data.readers import Context, TextTable, read_table
from cpdsl.data.readers.bundles import signals_beside
from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.files import DataFile
from cpdsl.data.readers.formats import read_arrays, read_tables
from cpdsl.data.readers.grids import is_in_order, is_wavelengths
from cpdsl.data.readers.labelled import Labelled, axis_of
from cpdsl.data.readers.names import LIGHT, eem_modes, kind_of
from cpdsl.dataset import Axis
from cpdsl.errors import CpdslError

MOST_KEY_COLUMNS = 8
LATEST_START = 50  # of an axis without a title that may be time; spectra begin higher
EEM_MODES = ["sample", "emission", "excitation"]
_QUANTITIES = {"absorbance": r"a|abs(orb\w*)?|od", "transmittance": r"t|trans(mi\w*)?"}


@dataclass(frozen=True)
class Layout:
    modes: list[str]
    options: dict[str, Any] = field(default_factory=dict)
    signals: tuple[str, ...] = ()  # where a run has several; the first is read
    channel: str = ""  # that the file is of, where each has its own
    is_time_guessed: bool = False
    instrument: str = ""
    is_batch: bool = False  # the file holds several samples, one after another


def layout_of(source: DataFile, is_one_of_many: bool) -> Layout:
    if not (source.holds_arrays or is_one_of_many or source.member) and (keyed := _keyed(source)):
        return keyed
    blocks, request = _blocks(source)
    block, options = blocks[0], dict(request.options)
    if not source.holds_arrays and block.shape[1:] == (2,) and _holds_stacked_scans(source, options):
        return Layout(EEM_MODES)
    if is_one_of_many and _is_bare_trace(block):
        block = Labelled(
            block.name,
            block.array[:, 1],
            (axis_of(block.array[:, 0]),),
            ("wavelength" * bool(block.array[:, 0].min() >= 150),),
        )
    modes = _modes(block, is_one_of_many or len(blocks) > 1)
    signals = request.chosen.get("signals", ()) if options else signals_beside(source)
    sides = [
        "time" if mode.startswith("mode") and _may_be_times(axis) else mode
        for mode, axis in zip(modes[1:], block.without_single(1).axes, strict=False)
    ]
    is_guess = is_one_of_many and sides != modes[1:] and sorted(sides) in (["time"], ["time", "wavelength"])
    if is_guess:
        modes, options = ["sample", *sorted(sides)], options | ({"rows": sides[0]} if sides[1:] else {})
    channel = block.channel or _quantity(block)
    return Layout(modes, options, signals, channel, is_guess, block.instrument, len(blocks) > 1)


def _quantity(block: Labelled) -> str:
    """What the header of a single spectrum says that it is."""
    header = re.sub(r"[\W_]", "", block.axes[1].names()[0]) if block.shape[1:] == (1,) else ""
    return next((name for name, words in _QUANTITIES.items() if re.fullmatch(words, header, re.I)), "")


def unlike_most(files: Sequence[DataFile]) -> list[DataFile]:
    """Those that cannot be read or have other modes, if they are the fewer. A zip is read only as a whole."""

    def modes_of(file: DataFile) -> tuple[str, ...]:
        with suppress(CpdslError):
            return tuple(layout_of(file, is_one_of_many=True).modes)
        return ()

    kinds = [] if any(file.member for file in files) else list(map(modes_of, files))
    usual = next((kind for kind, count in Counter(kinds).items() if kind and 2 * count > len(kinds)), None)
    return [file for file, kind in zip(files, kinds, strict=True) if kind != usual] if usual else []


def _blocks(source: DataFile) -> tuple[list[Labelled], LoadRequest]:
    """Of several arrays or signals, the one that the reader suggests."""

    def read(request: LoadRequest) -> tuple[list[Labelled], LoadRequest]:
        is_array = source.holds_arrays
        return [read_arrays(source, 3, request)[0]] if is_array else read_tables(
            source, None, request
        ), request

    # Only the shape and axes are wanted, so a large array stays on disk.
    request = (
        LoadRequest(Context(Path(), memory=2**26), ("", "", "channel"))
        if source.holds_arrays
        else LoadRequest(Context(Path()))
    )
    try:
        return read(request)
    except CpdslError:
        if not request.suggested:
            raise
        return read(replace(request, options=request.suggested))


def _is_bare_trace(block: Labelled) -> bool:
    """Two columns, of which the first is an axis though no header says so."""
    if block.shape[1:] != (2,) or not block.axes[0].is_bare:
        return False
    return is_in_order(block.array[:, 0])


def _may_be_times(axis: Axis) -> bool:
    """It rises from near 0, or from a little before a pulse."""
    first, last = (0, 0) if axis.values is None else axis.values[[0, -1]]
    return bool(-last / 10 < first < min(LATEST_START, last))


def has_keys(source: DataFile) -> bool:
    return _keyed(source) is not None


def _holds_stacked_scans(source: DataFile, options: dict[str, Any]) -> bool:
    """The reader sees scans in two columns only when it is asked for an EEM."""
    return bool(read_tables(source, 2, LoadRequest(Context(Path()), tuple(EEM_MODES), options))[0].lacks)


def _modes(block: Labelled, is_stacked: bool) -> list[str]:
    block = block.without_single(1)
    kinds = [kind_of(title) for title in block.titles]
    is_light = [
        kind in LIGHT or (kind == "" and axis.values is not None and is_wavelengths(axis.values, least=2))
        for kind, axis in zip(kinds, block.axes, strict=True)
    ]
    if is_light == [True, True]:  # the reader tells which is which
        return EEM_MODES
    if is_light == [False, True, True] and not is_stacked:
        return EEM_MODES
    names = ["sample"] * is_stacked
    for title, kind, light in zip(block.titles, kinds, is_light, strict=True):
        is_sample = not (names or kind or light or "sample" in kinds)
        own = title if re.fullmatch(r"[a-z]{3,}", title) else ""
        names.append(kind or own or ("wavelength" if light else "sample" if is_sample else ""))
    if eem_modes(names) and len(names) == 3:
        names = [name if kind_of(name) in LIGHT else "sample" for name in names]
    return _distinct(names)


def _distinct(names: list[str]) -> list[str]:
    return [name if name and name not in names[:at] else f"mode{at + 1}" for at, name in enumerate(names)]


def _keyed(source: DataFile) -> Layout | None:
    """A long or unfolded table: its first columns say which cell or fibre each row holds."""
    try:
        table = read_table(source.path, Context(Path()))
    except CpdslError:
        return None
    columns = list(zip(*table.rows, strict=True))
    leading: list[int] = []
    for at, cells in enumerate(columns[: min(MOST_KEY_COLUMNS, len(columns) - 1)]):
        if not (_is_name(table.header[at]) and all(cells) and 2 * len(set(cells)) <= len(cells)):
            break
        leading.append(at)

    def spanned(keys: tuple[int, ...]) -> int:
        return math.prod(len(set(columns[key])) for key in keys)

    choices = [keys for count in range(2, len(leading) + 1) for keys in combinations(leading, count)]
    for keys in sorted(choices, key=spanned):
        is_dense = len(table.rows) <= spanned(keys) <= 2 * len(table.rows)
        if is_dense and len(set(zip(*(columns[key] for key in keys), strict=True))) == len(table.rows):
            return _with_keys(table, keys, leading)
    return None


def _is_name(text: str) -> bool:
    return bool(re.search(r"[^\W\d]", text))


def _with_keys(table: TextTable, keys: tuple[int, ...], leading: list[int]) -> Layout:
    def is_design(at: int) -> bool:
        """A day or an order of serving: its few values come about equally often, unlike scores."""
        counts = Counter(row[at] for row in table.rows).values()
        return at in leading and max(counts) <= 2 * min(counts)

    first = keys[-1] + 1
    while is_design(first):
        first += 1
    headers = [table.header[key] for key in keys]
    names = [kind_of(header) or re.sub(r"[^a-z]+", "_", header.casefold()).strip("_") for header in headers]
    modes = _distinct(names + ["variable"] * (first < len(table.header) - 1))
    return Layout(
        modes, {"keys": dict(zip(modes, headers, strict=False)), "columns": list(table.header[first:])}
    )
