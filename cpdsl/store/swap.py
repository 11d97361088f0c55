"""Replace some files of a folder, all or none, and leave the rest alone.

New files are written to a hidden staging folder. Then the old ones are moved aside, the new ones are moved
in, and one rename discards what was moved aside. Until that rename the earlier files count: `current` finds
them, and the next run puts them back.
"""

import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from cpdsl.windows import move

HIDDEN = ".cpdsl-"
_ASIDE = f"{HIDDEN}earlier"
_INCOMING = f"{HIDDEN}incoming.json"


def current(folder: Path, name: str) -> Path:
    aside = folder / _ASIDE / name
    return aside if os.path.isfile(aside) else folder / name


def is_inside(folder: Path, name: str) -> bool:
    """Whether a name from a file leads to a place in the folder, links to other folders considered."""
    if not isinstance(name, str) or "\0" in name or ".." in Path(name).parts or Path(name).anchor:
        return False
    return Path(os.path.realpath((folder / name).parent)).is_relative_to(os.path.realpath(folder))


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
        move(aside, staged / _ASIDE)
    except BaseException:
        undo(folder)
        raise
    _prune(folder, old)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    move(source, target)


def _prune(folder: Path, names: Collection[str]) -> None:
    for parent in sorted({parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()


def undo(folder: Path) -> None:
    """Puts back the earlier files of a swap that did not end."""
    aside = folder / _ASIDE
    if aside.is_symlink():
        aside.unlink()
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
