"""What the readers gave, kept for as long as the same files are found and have the same content."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl.data.readers.caching import active_cache
from cpdsl.data.readers.context import Context, LoadRequest
from cpdsl.data.readers.files import find_files
from cpdsl.data.readers.spool import is_spooled_stack
from cpdsl.dataset import Dataset
from cpdsl.errors import CpdslError, Diagnostic
from cpdsl.provenance import file_hash, file_stamp
from cpdsl.workspace import disk_cache

LARGEST_FILE = 2**26  # bytes; larger ones hold arrays, which are read as quickly as they are hashed
MOST_BYTES = 2**29
SLOW_SECONDS, FEW_BYTES = 0.2, 2**18  # a read above both is kept on disk too


@dataclass(frozen=True)
class CachedRead:
    value: Any
    hashes: dict[str, str]  # of every file that was read
    warnings: tuple[Diagnostic, ...]
    used_options: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in _arrays(self.value))

    @property
    def is_spooled(self) -> bool:
        """Whole runs in temporary files, which last as long as this does."""
        return isinstance(self.value, Dataset) and is_spooled_stack(self.value.values)

    def is_current(self) -> bool:
        with suppress(CpdslError):
            return all(file_hash(Path(name)) == digest for name, digest in self.hashes.items())
        return False


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, Dataset):
        yield from _arrays(value.values)
    elif isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item)


class ReadCache:
    def __init__(self) -> None:
        self._entries: dict[str, CachedRead] = {}  # the most recently used last
        self._lock = threading.Lock()
        self._turns: dict[str, threading.RLock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts with an empty one."""
        return ReadCache, ()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = active_cache.set(self._read_in_turn)
        try:
            yield
        finally:
            active_cache.reset(token)

    def _read_in_turn(self, reader: Callable[..., Any], paths: Any, *asked: Any, **options: Any) -> Any:
        """Of threads that want the same files at once, one reads them and the others find them kept."""
        with self._turns.setdefault(ascii(paths), threading.RLock()):
            return self._read(reader, paths, *asked, **options)

    def _read(
        self, reader: Callable[..., Any], paths: Any, asked: LoadRequest | Context, **options: Any
    ) -> Any:
        request = asked if isinstance(asked, LoadRequest) else LoadRequest(asked)
        context, own = request.context, replace(request.context, files=[], warnings=[])
        found, notes = find_files(paths, own, replace(request, context=own))
        sizes = [os.path.getsize(name) if os.path.isfile(name) else MOST_BYTES for name in own.files]
        if max(sizes, default=0) > LARGEST_FILE or sum(sizes) > 2 * MOST_BYTES:
            return reader(paths, asked, **options)
        call = reader.__qualname__, paths, options, own, request.modes, request.options
        key = hashlib.sha256(ascii((call, [file.name for file in found], notes)).encode()).hexdigest()
        entry = self._entries.get(key)
        is_large = sum(sizes) > FEW_BYTES
        if entry is None and is_large and (stored := disk_cache.load(key)):
            entry = CachedRead(*stored)
        if entry is None or not entry.is_current():
            fresh, stamps = replace(request, context=own, used=set()), _stamps(own.files)
            began = time.process_time()
            try:
                value = reader(paths, fresh if asked is request else own, **options)
            except CpdslError:
                _hand_over(request, own.files, own.warnings, fresh.used)
                raise
            is_slow = time.process_time() - began > SLOW_SECONDS
            hashes = {name: file_hash(Path(name)) for name in own.files}
            entry = CachedRead(
                value, hashes, tuple(replace(w, span=None) for w in own.warnings), tuple(fresh.used)
            )
            is_on_disk = isinstance(value, Dataset) and not isinstance(value.values, np.ndarray)
            if (is_on_disk and not entry.is_spooled) or stamps != _stamps(stamps):  # or written to meanwhile
                key = ""
            elif is_slow and is_large and not is_on_disk:
                disk_cache.save(key, (entry.value, entry.hashes, entry.warnings, entry.used_options))
        if key:
            self._keep(key, entry, min(MOST_BYTES, context.memory // 8) if context.memory else MOST_BYTES)
        _hand_over(request, entry.hashes, entry.warnings, entry.used_options)
        return entry.value

    def _keep(self, key: str, entry: CachedRead, room: int) -> None:
        with self._lock:
            self._entries.pop(key, None)
            if entry.is_spooled:  # only the latest, or they would fill the disk
                self._entries = {name: each for name, each in self._entries.items() if not each.is_spooled}
            self._entries[key] = entry
            while sum(each.size for each in self._entries.values()) > room:
                del self._entries[next(iter(self._entries))]


def _stamps(files: Iterable[str]) -> dict[str, object]:
    return {name: file_stamp(name) for name in files}


def _hand_over(
    request: LoadRequest, files: Iterable[str], warnings: Iterable[Diagnostic], used: Iterable[str]
) -> None:
    """What a reader tells its caller besides the value."""
    request.context.files[:] = dict.fromkeys([*request.context.files, *files])
    request.context.warnings.extend(warnings)
    request.used.update(used)
