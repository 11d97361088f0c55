"""New files, which never replace one that exists."""

import os
from collections.abc import Mapping
from pathlib import Path

from cpdsl.errors import mistake

_ELSEWHERE = "Choose another place with --out."


def require_absent(path: Path, remedy: str = _ELSEWHERE) -> None:
    if os.path.lexists(path):
        raise mistake("file-exists", f"{path} already exists, and was left as it is.", remedy)


def create(contents: Mapping[Path, bytes], remedy: str = _ELSEWHERE) -> None:
    """All the files or none. One that is already there with the same content is no obstacle."""
    made: list[Path] = []
    try:
        wanted = {
            p: content for p, content in contents.items() if not (p.is_file() and p.read_bytes() == content)
        }
        for path in wanted:
            require_absent(path, remedy)
        for path, content in wanted.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                made.append(path)
                file.write(content)
    except OSError as error:
        for path in made:
            path.unlink()
        message = f"Cannot write {error.filename or next(iter(contents))}: {error.strerror}."
        raise mistake("cannot-write", message, "Free some space, or choose another place.") from None
