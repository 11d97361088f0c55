"""Writing into a folder without replacing a file that cpdsl did not write."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cpdsl.errors import mistake
from cpdsl.store.swap import HIDDEN, is_inside, staging, swap


def require_own(folder: Path, new: Iterable[str], earlier: Collection[str], kind: str) -> None:
    for name in new:
        if (name not in earlier and os.path.lexists(folder / name)) or not is_inside(folder, name):
            message = f"{folder / name} was not written by cpdsl, and the {kind} would replace it."
            raise mistake("bad-destination", message, "Move it, or choose another folder with --out.")


@contextmanager
def writing_into(folder: str | os.PathLike[str], kind: str, names: Sequence[str]) -> Iterator[Path]:
    """Gives a place to write the files `names`, which then replace an earlier study of this `kind`."""
    folder = Path(folder)
    listing, earlier = folder / f"{HIDDEN}{kind}.json", []
    with suppress(OSError, ValueError, TypeError):
        earlier = [name for name in map(str, json.loads(listing.read_bytes())) if is_inside(folder, name)]
    require_own(folder, names, earlier, kind)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with staging(folder) as staged:
            for name in names:
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / listing.name).write_text(json.dumps(list(names)), encoding="utf-8")
            yield staged
            old = [name for name in dict.fromkeys([*earlier, listing.name]) if (folder / name).is_file()]
            swap(folder, staged, old, [*names, listing.name])
    except OSError as error:
        message = f"Cannot write the {kind} to {folder}: {error.strerror or error}."
        raise mistake("cannot-write", message, "Free some space, or choose another folder.") from None
