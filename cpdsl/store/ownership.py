"""The one rule for writing: cpdsl replaces only what it wrote and nobody has changed, and never an input.

Each kind of output lists its files with their digests. `reserve` applies the rule before the work starts, and
`writing_into` again as the files are moved in.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from cpdsl.errors import mistake
from cpdsl.store.claims import claim, require_valid_name, staging, writing_to
from cpdsl.store.swap import HIDDEN, is_inside, swap

Place = str | os.PathLike[str]
Digests = Mapping[str, str | None]  # by file; None where the list, as those of 0.1.1, has names only


def digest(path: Path) -> str:
    """Blind to line ends, which git changes by itself."""
    found = hashlib.sha256()
    with path.open(encoding="latin-1") as file:
        while piece := file.read(2**20):
            found.update(piece.encode("latin-1"))
    return found.hexdigest()


def listing_name(kind: str) -> str:
    return f"{HIDDEN}{kind}.json"


def present(folder: Path, listed: Digests | Iterable[str]) -> dict[str, str | None]:
    """The entries of a list that are files in the folder."""
    digests = listed if isinstance(listed, Mapping) else dict.fromkeys(listed)
    return {n: d for n, d in digests.items() if is_inside(folder, n) and os.path.isfile(folder / n)}


def written(folder: Path, kind: str) -> dict[str, str | None]:
    with suppress(OSError, ValueError, TypeError):
        return present(folder, json.loads((folder / listing_name(kind)).read_bytes()))
    return {}


def require_replaceable(
    folder: Path, names: Iterable[str], own: Digests, kind: str, inputs: Iterable[Place] = ()
) -> None:
    """Raises unless each name is free, or is one of `own`, unchanged, closed and not among the `inputs`."""
    remedy, read = "Move or rename it, or choose another place with --out.", {_identity(p) for p in inputs}
    for name in as_listed(folder, names, own):
        require_valid_name(Path(name))
        path = folder / name
        if blocking := [p for p in Path(name).parents if os.path.isfile(folder / p)]:
            path = folder / blocking[0]
        elif is_inside(folder, name) and not os.path.lexists(path):
            continue
        with writing_to(path):
            if _identity(path) in read - {None}:
                code, fault = "bad-destination", "is read by the model"
            elif name not in own or path.is_symlink():
                code, fault = "bad-destination", f"was not written by cpdsl as {_a(kind)}"
            elif own[name] not in (None, digest(path)):
                code, fault = "changed-file", "was changed after cpdsl wrote it"
            else:
                path.open("rb+").close()  # fails if it is read-only or, on Windows, open in Excel
                continue
        raise mistake(code, f"{path} {fault}, and the new {kind} would replace it.", remedy)


def as_listed(folder: Path, names: Iterable[str], own: Iterable[str]) -> list[str]:
    """Each name, or its spelling in `own` where the disk takes another letter case for the same file."""
    spellings = {name.casefold(): name for name in own}

    def listed(name: str) -> str:
        other = spellings.get(name.casefold(), name)
        return other if other != name and _identity(folder / other) == _identity(folder / name) else name

    return list(map(listed, names))


def _a(kind: str) -> str:
    return f"{'an' if kind[0] in 'aeiou' else 'a'} {kind}"


def _identity(path: Place) -> tuple[int, int] | str | None:
    """The same for a file under any of its names: through links, or in another letter case."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def files_in(staged: Path) -> list[str]:
    return sorted(path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file())


def set_aside(folder: Path, staged: Path, names: Iterable[str]) -> list[str]:
    """Stages copies in a new folder `earlier-N`, of files that must make way and may be someone's work."""
    aside = next(name for n in count(1) if not os.path.lexists(folder / (name := f"earlier-{n}")))
    copies = {name: f"{aside}/{name}" for name in names}
    for name, copy in copies.items():
        (staged / copy).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, staged / copy)
    return list(copies.values())


def set_aside_in(folder: Path) -> set[Path]:
    return set(folder.glob("earlier-*"))


def _all(name: str) -> bool:
    return True


@contextmanager
def reserve(
    folder: Place,
    kind: str,
    names: Iterable[str] = (),
    inputs: Iterable[Place] = (),
    outdates: Callable[[str], bool] = _all,
) -> Iterator[None]:
    """Raises now what `writing_into` would raise after the work, and keeps other runs out meanwhile."""
    folder = Path(folder)
    with claim(folder):
        own = written(folder, kind)
        require_replaceable(folder, [*names, *filter(outdates, own)], own, kind, inputs)
        yield


@contextmanager
def writing_into(
    folder: Place,
    kind: str,
    names: Collection[str] = (),
    inputs: Collection[Place] = (),
    outdates: Callable[[str], bool] = _all,
) -> Iterator[Path]:
    """Gives an empty place. What is written there goes into the folder, all or none.

    `names` are the files that are known beforehand. It removes the earlier ones that it `outdates`.
    """
    folder, listing = Path(folder), listing_name(kind)
    with reserve(folder, kind, names, inputs, outdates), staging(folder) as staged:
        for name in names:
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
        yield staged
        new, own = {name: digest(staged / name) for name in files_in(staged)}, written(folder, kind)
        replaced = set(as_listed(folder, new, own))
        old = [name for name in own if name in replaced or outdates(name)]
        require_replaceable(folder, dict.fromkeys([*new, *old]), own, kind, inputs)
        unsure = [n for n in old if own[n] is None and digest(folder / n) != new.get(n)]
        kept = {name: known for name, known in own.items() if name not in old}
        (staged / listing).write_text(json.dumps(kept | new, indent=1), encoding="utf-8")
        copies = set_aside(folder, staged, unsure)
        swap(folder, staged, [*old, *present(folder, [listing])], [*new, *copies, listing])
