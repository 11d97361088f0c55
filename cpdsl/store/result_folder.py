"""Saving a result: what of an earlier one it replaces, what it sets aside and what it leaves."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from cpdsl.errors import CpdslError, mistake
from cpdsl.provenance import input_paths
from cpdsl.result import Record, Result, printable
from cpdsl.result.names import distinct_name
from cpdsl.store.claims import ELSEWHERE, claim, staging, writing_to
from cpdsl.store.ownership import (
    Place,
    as_listed,
    digest,
    listing_name,
    present,
    require_replaceable,
    set_aside,
    written,
)
from cpdsl.store.reading import ARRAYS, CONTENTS, SUMMARY, read_contents
from cpdsl.store.swap import HIDDEN, swap
from cpdsl.store.writing import GROUPS, as_bytes, write_contents, write_result

_LEFT_BY_FILE_MANAGERS = (".DS_Store", "Thumbs.db", "desktop.ini")
# 0.1.1 kept no list of its exports.
_UNLISTED_EXPORTS = (
    "result.xlsx",
    "result.mat",
    "openfluor.txt",
    "spectra.msp",
    "figures.pdf",
    "figures/*.svg",
)


def _kind(summary: Mapping[str, Any]) -> str:
    return next((kind for kind in ("prediction", "simulation") if kind in summary), "fit")


@contextmanager
def reserve_result(
    folder: Place, kind: str = "fit", inputs: Collection[Place] = (), names: Iterable[str] = ()
) -> Iterator[None]:
    """Raises now what `save` would raise after the work, and keeps other runs out meanwhile."""
    folder = Path(folder)
    with claim(folder):
        with writing_to(folder):
            contents = read_contents(folder)
            if contents is None:
                _require_empty(folder)
            else:
                _require_kind(folder, kind)
            own, exports = _own_files(folder, contents or {}), _exports(folder, contents or {})
            require_replaceable(
                folder, [*own, *exports, *names], own | dict.fromkeys(exports), "result", inputs
            )
        yield


def require_result_fits(folder: Path, matrices: Iterable[str], inputs: Collection[Place]) -> None:
    """What more can be found out once the model is compiled."""
    taken: set[str] = set()
    with reserve_result(folder, "fit", inputs, [f"factors/{distinct_name(n, taken)}.csv" for n in matrices]):
        pass


def _require_empty(folder: Path) -> None:
    others = sorted(
        n for n in os.listdir(folder) if not n.startswith(HIDDEN) and n not in _LEFT_BY_FILE_MANAGERS
    )
    if others:
        message = f"{folder} holds other files, such as {printable(others[0])}, and no earlier result."
        raise mistake("bad-destination", message, "Choose a new or empty folder with --out.")


def _require_kind(folder: Path, kind: str) -> None:
    with suppress(OSError, ValueError, TypeError):
        if (earlier := _kind(json.loads((folder / SUMMARY).read_bytes()))) != kind:
            what = {"fit": "fitted model", "simulation": "simulated truth"}
            message = (
                f"The {what.get(kind, kind)} would replace the {what.get(earlier, earlier)} in {folder}."
            )
            raise mistake("bad-destination", message, ELSEWHERE)


def _own_files(folder: Path, contents: Mapping[str, Any]) -> dict[str, str | None]:
    """What the earlier result wrote, except its copy of the model, which is never an obstacle."""
    digests = contents["digests"] if isinstance(contents.get("digests"), dict) else {}
    names = (name for name in map(str, contents.get("files", ())) if name != contents.get("model_copy"))
    return present(folder, {name: digests.get(name) for name in names})


def _exports(folder: Path, contents: Mapping[str, Any]) -> list[str]:
    """Those in the folder and one level down, changed or not."""
    names = [
        (place / name).relative_to(folder).as_posix()
        for place in _export_folders(folder)
        for name in written(place, "export")
    ]
    if contents and "digests" not in contents:
        names += [
            path.relative_to(folder).as_posix() for own in _UNLISTED_EXPORTS for path in folder.glob(own)
        ]
    return list(present(folder, names))


def _export_folders(folder: Path) -> list[Path]:
    below = (path.parent for path in folder.glob(f"*/{listing_name('export')}"))
    return [folder, *(place for place in below if not (place / CONTENTS).exists())]


def save(result: Result, folder: Place) -> Path:
    """Write the folder, all at once or not at all."""
    folder, inputs = Path(folder), input_paths(result.record)
    with reserve_result(folder, result.assessment.kind, inputs), staging(folder) as staged:
        contents = read_contents(folder) or {}
        own = _own_files(folder, contents)
        new = write_result(result, staged)
        earlier_copy = _unused_model_copy(folder, contents, result.record)
        copy = _model_copy(result.record, folder, earlier_copy, {*new, *GROUPS, CONTENTS})
        if copy:
            (staged / copy).write_bytes(as_bytes(result.record.model_text))
        new = write_contents(result, staged, folder, new, copy)
        own |= dict.fromkeys(earlier_copy)
        require_replaceable(folder, dict.fromkeys([*own, *new]), own, "result", inputs)

        # Without digests, an edit to the earlier result cannot be ruled out, so that is kept whole.
        aside, lists = [] if "digests" in contents else list(own), []
        if any(own.get(name) != digest(staged / name) for name in (SUMMARY, ARRAYS)):
            aside += _exports(folder, contents)
            lists = [
                (p / listing_name("export")).relative_to(folder).as_posix() for p in _export_folders(folder)
            ]
        copies = set_aside(folder, staged, aside)
        swap(folder, staged, present(folder, [*own, *aside, *lists]), [*new, *copies])
    return folder


def save_or_rescue(result: Result, folder: Path) -> None:
    """An obstacle that arose during a long fit is still an error, but the fit is kept in a folder beside."""
    try:
        save(result, folder)
    except CpdslError as error:
        whole = Path(os.path.abspath(folder))
        others = (whole.parent / f"{whole.stem}-{number}{whole.suffix}" for number in count(2))
        try:
            other = save(result, next(place for place in others if not os.path.lexists(place)))
        except CpdslError:
            raise error from None
        raise CpdslError(
            replace(error.diagnostics[0], remedy=f"The new result is in {other} instead.")
        ) from None


def _unused_model_copy(folder: Path, contents: Mapping[str, Any], record: Record) -> list[str]:
    """The earlier result's copy of the model, which is the user's once they edit or run it."""
    text = as_bytes(str(contents.get("record", {}).get("model_text", "")))
    return [
        name
        for name in present(folder, [str(contents.get("model_copy"))])
        if (record.model_folder, record.model_name) != (folder.resolve(), name)
        and (folder / name).read_bytes().splitlines() == text.splitlines()
    ]


def _model_copy(record: Record, folder: Path, free: Collection[str], taken: set[str]) -> str | None:
    """What to call the copy of the model; None where the user's own file already stands there."""
    name = Path(record.model_name).name or Record.model_name
    while name in taken or (
        as_listed(folder, [name], free)[0] not in free and os.path.lexists(folder / name)
    ):
        if (folder / name).is_file() and (folder / name).read_bytes() == as_bytes(record.model_text):
            return None
        name = f"as-run-{name}"
    return name
