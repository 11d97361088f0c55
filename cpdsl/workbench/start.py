"""Finding something to work on: folders, recent models, and a new model for a folder of data."""

import json
import os
import string
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from platformdirs import user_desktop_path, user_documents_path, user_downloads_path

from cpdsl import starter
from cpdsl.data.readers.names import natural_key
from cpdsl.errors import Diagnostic, mistake
from cpdsl.runtime import Runtime, raise_if_cancelled
from cpdsl.starter.drafting import write_draft
from cpdsl.store.reading import CONTENTS
from cpdsl.store.user_files import require_absent
from cpdsl.workspace import ReadCache
from cpdsl.workspace.disk_cache import cache_folder

MODEL_ENDINGS = (".cpd", ".yaml", ".yml")
_MOST_LISTED, _MOST_RECENT = 3000, 8


def absolute(typed: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(typed)))


def kind_of(path: Path) -> str:
    if os.path.isdir(path):
        return "result" if os.path.isfile(path / CONTENTS) else "folder"
    return "model" if path.suffix.lower() in MODEL_ENDINGS else "file"


def listing(folder: str) -> dict[str, Any]:
    place = Path(os.path.abspath(os.path.expanduser(folder.strip('"'))))  # "Copy as path" adds quotes
    try:
        names = sorted((name for name in os.listdir(place) if not name.startswith(".")), key=natural_key)
    except OSError as error:
        raise mistake("file-not-found", f"{place} cannot be opened: {error.strerror}.") from None
    order = ("model", "folder", "result", "file")
    entries = [{"name": name, "path": str(place / name), "kind": kind_of(place / name)} for name in names]
    drives = [f"{letter}:\\" for letter in string.ascii_uppercase if os.name == "nt"]
    usual = [Path.home(), user_desktop_path(), user_documents_path(), user_downloads_path()]  # or OneDrive's
    return {
        "path": str(place),
        "above": [{"name": each.name or str(each), "path": str(each)} for each in (place, *place.parents)][
            ::-1
        ],
        "places": [
            {"name": "Home" if each == Path.home() else each.name or str(each), "path": str(each)}
            for each in dict.fromkeys([*usual, Path.cwd(), *map(Path, drives)])
            if os.path.isdir(each)
        ],
        "entries": sorted(entries, key=lambda entry: order.index(entry["kind"]))[:_MOST_LISTED],
        "more": max(0, len(entries) - _MOST_LISTED),
    }


def recent_models() -> list[Path]:
    """Kept with the cache, so that switching that off leaves no trace of them either."""
    if folder := cache_folder():
        with suppress(OSError, ValueError, TypeError):
            paths = map(Path, json.loads((folder / "recent.json").read_bytes()))
            return [path for path in paths if path.is_file()]
    return []


def remember_model(path: Path) -> None:
    if folder := cache_folder():
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            paths = list(dict.fromkeys([path, *recent_models()]))[:_MOST_RECENT]
            (folder / "recent.json").write_text(json.dumps(list(map(str, paths))))


@dataclass(frozen=True)
class NewStudy:
    """Data that have no model yet."""

    path: Path
    study: starter.Study | None = None
    doing: str = ""
    mistakes: tuple[Diagnostic, ...] = ()

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def free_name(self) -> str:
        stem = "".join(letter if letter.isalnum() or letter == "-" else "_" for letter in self.path.stem)
        stems = [stem or "model", *(f"{stem}-{number}" for number in range(2, 100))]
        endings = (*MODEL_ENDINGS, ".result")
        return next(
            (s for s in stems if not any((self.folder / (s + e)).exists() for e in endings)), stems[0]
        )

    def recognised(self) -> "NewStudy":
        return replace(self, study=starter.recognise(str(self.path), self.folder.resolve()))

    def write(self, target: Path, cache: ReadCache, runtime: Runtime) -> list[Diagnostic]:
        """Gives the warnings of what was left out or undone, which the model has only as comments."""
        assert self.study
        if target.suffix.lower() not in MODEL_ENDINGS:
            raise mistake(
                "bad-arguments", f"A model cannot be called {target.name}.", "End it in .cpd or .yaml."
            )
        require_absent(target, "Choose another name.")
        with cache.active():
            study = replace(self.study, folder=target.parent.resolve())
            draft, _ = starter.draft_model(study, target.name, runtime)
        raise_if_cancelled()
        write_draft(draft, target)
        return draft.warnings
