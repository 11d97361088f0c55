"""Files that are the user's from the moment they exist: models, and the data of examples."""

import os
import shutil
from codecs import BOM_UTF8
from collections.abc import Mapping
from pathlib import Path

from cpdsl.errors import mistake
from cpdsl.store.claims import ELSEWHERE, require_valid_name, writing_to
from cpdsl.store.swap import HIDDEN
from cpdsl.windows import move


def require_absent(path: Path, remedy: str = ELSEWHERE) -> None:
    require_valid_name(path)
    if os.path.lexists(path):
        raise mistake("file-exists", f"{path} already exists, and was left as it is.", remedy)


def create(contents: Mapping[Path, bytes], remedy: str = ELSEWHERE) -> None:
    """All the files or none. One that is already there with the same content is no obstacle."""
    made: list[Path] = []
    with writing_to(next(iter(contents))):
        wanted = {
            p: content for p, content in contents.items() if not (p.is_file() and p.read_bytes() == content)
        }
        for path in wanted:
            require_absent(path, remedy)
        try:
            for path, content in wanted.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    made.append(path)
                    file.write(content)
        except BaseException:
            for path in made:
                path.unlink()
            raise


def rewrite(path: Path, text: str, as_read: str) -> None:
    """Replaces a model in one step, as the user asked, unless it has changed since it was read."""
    whole = Path(os.path.realpath(path))
    aside = whole.with_name(f"{HIDDEN}{os.urandom(4).hex()}")
    with writing_to(path):
        whole.open("rb+").close()  # renaming would get round a read-only file
        try:
            before = whole.read_bytes()
            with aside.open("xb") as file:
                file.write(BOM_UTF8 * before.startswith(BOM_UTF8) + text.removeprefix("\ufeff").encode())
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(whole, aside)
            if whole.read_bytes().removeprefix(BOM_UTF8) != as_read.removeprefix("\ufeff").encode():
                message = f"{path} was changed by another program, and was left as it is."
                raise mistake("changed-file", message, "Read it again, and repeat the change.")
            move(aside, whole)
        finally:
            aside.unlink(missing_ok=True)
