"""One run at a time writes to a folder. It holds a hidden folder there, in which it stages its files."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path

from cpdsl.errors import CpdslError, mistake
from cpdsl.store.swap import HIDDEN, undo
from cpdsl.windows import move, name_fault, reason

ELSEWHERE = "Choose another place with --out."
_CLAIM, _OWNER = f"{HIDDEN}writing", "process"
_PATIENCE = 1.0  # seconds; a run that only moves finished files in needs a few milliseconds
_held: ContextVar[frozenset[str]] = ContextVar("held", default=frozenset())


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other runs out of it. Claims of one run may nest."""
    require_valid_name(folder)
    whole = os.path.realpath(folder)
    if whole in _held.get():
        yield
        return
    made = list(takewhile(lambda place: not os.path.lexists(place), (folder, *folder.parents)))
    try:
        with writing_to(folder):
            _acquire(folder)
        token = _held.set(_held.get() | {whole})
        try:
            with writing_to(folder):
                undo(folder)  # of a run that was killed
            yield
        finally:
            _held.reset(token)
            _release(folder)
    finally:
        for place in made:
            with suppress(OSError, ValueError):  # it stays unless it is empty
                place.rmdir()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty place on the folder's own disk, from which files can be moved in."""
    with claim(folder), writing_to(folder):
        place = folder / _CLAIM / _token()
        place.mkdir(parents=True)  # mkdtemp would leave the files private, and on Windows retry without end
        try:
            yield place
        finally:
            shutil.rmtree(place, ignore_errors=True)


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Turns the system's refusals into messages."""
    try:
        yield
    except OSError as error:
        named = (name for name in (error.filename, error.filename2) if name and HIDDEN not in str(name))
        raise cannot_write(next(named, place), error) from None


def cannot_write(place: object, error: OSError) -> CpdslError:
    message = f"Cannot write {place}: {reason(error)}. Nothing was replaced."
    remedy = "Close it in other programs, free some space, or choose another place."
    return mistake("cannot-write", message, remedy)


def require_valid_name(path: Path) -> None:
    if fault := name_fault(path):
        raise mistake("bad-destination", fault, "Choose another name.")


def _token() -> str:
    return os.urandom(4).hex()


def _acquire(folder: Path) -> None:
    """A folder that holds the owner's process is renamed into place, which fails if one is there."""
    if "\0" in str(folder):
        raise mistake("bad-destination", f"{str(folder)!r} cannot be the name of a folder.", ELSEWHERE)
    if file := next((place for place in (folder, *folder.parents) if os.path.isfile(place)), None):
        raise mistake("bad-destination", f"{file} is a file, not a folder.", ELSEWHERE)
    with suppress(FileNotFoundError):
        folder.stat()  # names a loop of links, which mkdir would report as a folder that exists
    offer, deadline = folder / f"{_CLAIM}-{_token()}", time.monotonic() + _PATIENCE
    offer.mkdir(parents=True)
    try:
        (offer / _OWNER).write_text(f"{os.getpid()} {time.time()}", encoding="ascii")
        while True:
            try:
                offer.rename(folder / _CLAIM)
                return
            except OSError:
                owner, is_late = _living_owner(folder / _CLAIM), time.monotonic() > deadline
                if is_late and owner is None:
                    raise
            if owner is None:
                _release(folder)
            elif is_late:
                message = f"Another run of cpdsl (process {owner}) is writing to {folder}."
                raise mistake("in-use", message, "Wait for it to end, or choose another place with --out.")
            time.sleep(0.01)
    finally:
        shutil.rmtree(offer, ignore_errors=True)


def _release(folder: Path) -> None:
    """Renamed first, so that the next owner's claim is never the one that is being emptied."""
    with suppress(OSError):
        move(folder / _CLAIM, spent := folder / f"{_CLAIM}-{_token()}")
        shutil.rmtree(spent, ignore_errors=True)


def _living_owner(held: Path) -> int | None:
    import psutil

    try:
        number, since = (held / _OWNER).read_text(encoding="ascii").split()
        process = psutil.Process(int(number))
        is_same = process.create_time() <= float(since) + 2  # a later process may have got the number
        return process.pid if is_same and process.status() != psutil.STATUS_ZOMBIE else None
    except (OSError, ValueError, psutil.Error):
        return None
