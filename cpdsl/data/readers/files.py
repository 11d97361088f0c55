"""From a path, folder, pattern, list or zip to the files that it means."""

import glob
import json
import os
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from cpdsl.data.readers.bundles import one_file_a_sample, one_signal_a_run
from cpdsl.data.readers.context import Context, LoadRequest
from cpdsl.data.readers.data_file import ARRAYS, TEXT, WORKBOOKS, DataFile, decoded
from cpdsl.data.readers.limits import MOST_FILES, check_archive, reading, too_large
from cpdsl.data.readers.names import natural_key
from cpdsl.errors import mistake, suggest
from cpdsl.wording import listing

_UNICODE_NAME = 0x800

Paths = str | Path | Sequence[str | Path]


def find_files(
    paths: Paths, context: Context, request: LoadRequest | None = None
) -> tuple[list[DataFile], list[str]]:
    """The files in order, and notes on any that were passed over."""
    sources: list[DataFile] = []
    notes: list[str] = []
    request = request or LoadRequest(context)
    for written in [paths] if isinstance(paths, str | Path) else paths:
        with reading(str(written), "a file or folder"):
            sources += _expand(str(written).replace("\\", "/"), request, notes)
    sources = one_file_a_sample(sources, request)
    known = set(context.files)
    context.files.extend(
        path
        for path in dict.fromkeys(str(f.path) for s in sources for f in s.scans or [s])
        if path not in known
    )
    return sources, notes


def _expand(written: str, request: LoadRequest, notes: list[str]) -> list[DataFile]:
    context = request.context
    path = Path(os.path.abspath(context.folder / os.path.expanduser(written)))
    if path.is_file() or _is_zarr(path):
        source = DataFile(written.rstrip("/"), path)
        return (
            _data_files(written, _members(source, request), request, notes)
            if source.suffix == ".zip"
            else [source]
        )
    if path.is_dir():
        return _data_files(
            written, _without_results(_in_folder(written.rstrip("/"), path), path, notes), request, notes
        )
    # Instruments write .TXT and .txt alike, and a pattern should mean the same on every system.
    pattern = re.sub(r"(?<=\.)[A-Za-z]+$", _any_case, os.path.expanduser(written))
    names = (n.replace(os.sep, "/") for n in glob.glob(pattern, root_dir=context.folder, recursive=True))
    found = [DataFile(name, Path(os.path.abspath(context.folder / name))) for name in names]
    runs = [each for each in found if each.suffix == ".d" and each.path.is_dir()]
    found += (inner for run in runs for inner in _in_folder(run.name, run.path))
    found = list({each.path: each for each in found}.values())
    found = [s for s in found if not _is_litter(s.path.name)]
    for each in found:
        each.path.stat()  # raises for a broken link or too long a path, which is_file would pass over
    found = [s for s in found if s.path.is_file() or _is_zarr(s.path)]
    if not found:
        remedy = _nearest(path) or f"Paths are relative to {context.folder.absolute()}."
        what = f"No file matches {written}." if re.search(r"[*?]", written) else f"{written} does not exist."
        raise mistake("file-not-found", what, remedy)
    found = _without_results(found, path, notes)
    return (
        _data_files(written, found, request, notes)
        if runs or written.endswith("*")
        else _in_order(written, found)
    )


def _nearest(absent: Path) -> str:
    """What there is, at the place where the path goes astray."""
    wrong = next((part for part in (absent, *absent.parents) if part.parent.is_dir()), absent)
    beside = os.listdir(wrong.parent)[:2000] if wrong.parent.is_dir() else []
    endings = sorted({Path(name).suffix.lower() for name in beside} & {*TEXT, *WORKBOOKS, *ARRAYS})
    if "*" in wrong.name and wrong.suffix and endings and wrong.suffix.lower() not in endings:
        return f"The files there end in {listing(endings)}."
    return suggest(wrong.name, beside)


def _without_results(found: list[DataFile], asked: Path, notes: list[str]) -> list[DataFile]:
    """What cpdsl wrote is not data, unless it is a result that is asked for by name, or is all there is."""
    named, written_in = {asked, *asked.parents}, cache(_written_by_cpdsl)

    def holder(source: DataFile) -> Path | None:
        for folder in source.path.parents:
            if folder in named:
                return source.path if source.path in written_in(folder) else None
            if written_in(folder) & {folder, source.path}:
                return folder
        return None

    holders = list(map(holder, found))
    if all(holders) or not any(holders):
        return found
    notes.append(f"cpdsl's own results, so not read: {listing(sorted({h.name for h in holders if h}))}")
    return [source for source, folder in zip(found, holders, strict=True) if folder is None]


def _written_by_cpdsl(folder: Path) -> set[Path]:
    """A result folder as a whole, or the files that any other output lists as its own."""
    if all((folder / name).is_file() for name in ("contents.json", "summary.json", "details.npz")):
        return {folder}
    own = set()
    for listed in folder.glob(".cpdsl-*.json"):
        with suppress(OSError, ValueError, TypeError):
            own |= {folder / name for name in json.loads(listed.read_bytes())}
    return own


def _any_case(letters: re.Match[str]) -> str:
    return "".join(f"[{letter.lower()}{letter.upper()}]" for letter in letters[0])


def _is_zarr(path: Path) -> bool:
    return any((path / mark).is_file() for mark in ("zarr.json", ".zarray", ".zgroup"))


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def _in_folder(written: str, folder: Path) -> list[DataFile]:
    found = []
    for parent, folders, files in os.walk(folder):
        stores = [name for name in folders if name.lower().endswith(".zarr")]
        folders[:] = [name for name in folders if not _is_litter(name) and name not in stores]
        for path in (Path(parent, name) for name in files + stores if not _is_litter(name)):
            found.append(DataFile(f"{written}/{path.relative_to(folder).as_posix()}", path))
        if len(found) > MOST_FILES:
            break
    return found


def _members(source: DataFile, request: LoadRequest) -> list[DataFile]:
    """Members are never unpacked under their own names, so their paths lead nowhere."""
    with reading(source.name, "a zip file"):
        archive = zipfile.ZipFile(source.path)
    check_archive(source.name, archive, source.size)
    found = []
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & _UNICODE_NAME and not name.isascii():  # zipfile took it for code page 437
            with suppress(UnicodeEncodeError):
                name = decoded(name.encode("cp437"), request, "cp850")
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
        if parts and not member.is_dir() and not any(map(_is_litter, parts)):
            found.append(DataFile("/".join([source.name, *parts]), source.path, (archive, member)))
    return found


def _data_files(
    written: str, found: list[DataFile], request: LoadRequest, notes: list[str]
) -> list[DataFile]:
    found = one_signal_a_run(found, request, notes)

    def is_data(source: DataFile) -> bool:
        is_known = source.suffix in TEXT + WORKBOOKS + ARRAYS or (
            source.scan is not None and not source.suffix
        )
        return is_known and source.label.lower() != "readme"

    others = sorted(PurePosixPath(source.name).name for source in found if not is_data(source))
    if len(others) == len(found):
        pattern = written.rstrip("*/") + "/*.xyz"
        remedy = f'Export binary files as text. For text with another ending, write a pattern: "{pattern}".'
        holds = f", only {listing(others)}" if others else ""
        raise mistake("file-not-found", f"{written} holds no data files{holds}.", remedy if others else "")
    if others:
        notes.append(f"not data files, so not read: {listing(others)}")
    return _in_order(written, list(filter(is_data, found)))


def _in_order(written: str, found: list[DataFile]) -> list[DataFile]:
    if len(found) > MOST_FILES:
        raise too_large(f"{written} holds more than {MOST_FILES:,} files.", "Name a smaller folder.")
    return sorted(found, key=lambda source: (natural_key(source.label), natural_key(source.name)))
