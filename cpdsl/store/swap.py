"""Replace some files of a folder, all or none, and leave the rest alone.

New files are written to a hidden staging folder. Then the old ones are moved aside, the new ones are moved
in, and one rename discards what was moved aside. Until that rename the earlier files count: `current` finds
them, and the next swap puts them back.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

HIDDEN = ".cpdsl-"
_ASIDE = f"{HIDDEN}earlier"
_STAGING = f"{HIDDEN}writing-"
_INCOMING = f"{HIDDEN}incoming.json"
_PATIENCE = 2.0  # seconds; moving the files takes a few milliseconds


def current(folder: Path, name: str) -> Path:
    aside = folder / _ASIDE / name
    return aside if aside.is_file() else folder / name


def is_unfinished(folder: Path) -> bool:
    return (folder / _ASIDE).is_dir()


def is_inside(folder: Path, name: str) -> bool:
    """Whether a name from a file leads to a place in the folder, links to other folders considered."""
    if not isinstance(name, str) or "\0" in name or ".." in Path(name).parts or Path(name).anchor:
        return False
    return (folder / name).parent.resolve().is_relative_to(folder.resolve())


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    _recover(folder)
    place = Path(tempfile.mkdtemp(prefix=f"{_STAGING}{os.getpid()}-", dir=folder))
    try:
        yield place
    finally:
        shutil.rmtree(place, ignore_errors=True)


def swap(folder: Path, staged: Path, old: Collection[str], new: Collection[str]) -> None:
    for name in new:
        with (staged / name).open("rb+") as file:
            os.fsync(file.fileno())
    (staged / _INCOMING).write_text(json.dumps(list(new)), encoding="utf-8")
    aside = folder / _ASIDE
    aside.mkdir()
    try:
        for name in old:
            _move(folder / name, aside / name)
        _move(staged / _INCOMING, aside / _INCOMING)
        for name in new:
            _move(staged / name, folder / name)
        aside.rename(staged / _ASIDE)
    except BaseException:
        _undo(folder)
        raise
    _prune(folder, old)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    os.replace(source, target)


def _prune(folder: Path, names: Collection[str]) -> None:
    for parent in {(folder / name).parent for name in names} - {folder}:
        with suppress(OSError):
            parent.rmdir()


def _undo(folder: Path) -> None:
    aside = folder / _ASIDE
    if not aside.is_dir():
        return
    if (aside / _INCOMING).exists():
        names = json.loads((aside / _INCOMING).read_text(encoding="utf-8"))
        incoming = [name for name in names if is_inside(folder, name)]
        for name in incoming:
            (folder / name).unlink(missing_ok=True)
        _prune(folder, incoming)
        (aside / _INCOMING).unlink()
    for file in [path for path in aside.rglob("*") if not path.is_dir()]:
        if is_inside(folder, name := file.relative_to(aside).as_posix()):
            _move(file, folder / name)
    shutil.rmtree(aside)


def _recover(folder: Path) -> None:
    """Clear up after a run that was killed, having given one that still runs the time to finish."""
    for left in folder.glob(f"{_STAGING}*"):
        import psutil

        process = left.name.removeprefix(_STAGING).partition("-")[0]
        if not (process.isdecimal() and psutil.pid_exists(int(process))):
            shutil.rmtree(left, ignore_errors=True)
    deadline = time.monotonic() + _PATIENCE
    while is_unfinished(folder) and any(folder.glob(f"{_STAGING}*")) and time.monotonic() < deadline:
        time.sleep(0.02)
    if (folder / _ASIDE).is_symlink():
        (folder / _ASIDE).unlink()
    _undo(folder)
