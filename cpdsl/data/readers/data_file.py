"""One file of data, on disk or in a zip."""

from __future__ import annotations

import io
import re
import tempfile
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from cpdsl.data.readers.context import LoadRequest

TEXT = (".csv", ".tsv", ".txt", ".dat", ".asc", ".prn", ".tab", ".arw", ".sp")
WORKBOOKS = (".xlsx", ".xlsm", ".xls")
ARRAYS: tuple[str, ...] = (
    ".npy",
    ".npz",
    ".mat",
    ".h5",
    ".hdf5",
    ".hdf",
    ".he5",
    ".nc",
    ".nc4",
    ".cdf",
    ".zarr",
)
ARRAYS += (".mzml", ".mzml.gz", ".mzxml", ".jdx", ".dx", ".jcamp", ".uv", ".ms", ".ch", ".spc")  # runs

_UNICODE = ("utf_8", "utf_16", "utf_32")
_SCAN = re.compile(r"(?i)(.*)#(\d{1,4})(?:\.[a-z]+)?")  # as FL WinLab names the scans of one sample


@dataclass(frozen=True)
class DataFile:
    name: str  # as messages show it
    path: Path
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None
    scans: tuple[DataFile, ...] = ()  # where it stands for a sample that has a file for each scan

    @property
    def suffix(self) -> str:
        suffix = self._parts.suffix.lower()
        return "" if "#" in suffix else ".mzml.gz" if self.name.lower().endswith(".mzml.gz") else suffix

    @cached_property
    def _parts(self) -> PurePosixPath:
        return PurePosixPath(unicodedata.normalize("NFC", self.name))  # macOS splits accents off

    @property
    def run(self) -> PurePosixPath | None:
        """The Agilent .D folder that it lies in."""
        return (
            next((folder for folder in self._parts.parents if folder.suffix.lower() == ".d"), None)
            if ".d/" in self.name.lower()
            else None
        )

    @property
    def folder(self) -> str:
        return (self.run or self._parts).parent.name

    @property
    def label(self) -> str:
        name = self._parts.name
        if self.scans:
            return name.rpartition("#")[0]
        return self.run.stem if self.run else name[: len(name) - len(self.suffix)]

    @property
    def scan(self) -> int | None:
        """Its number, where it is one scan of a sample."""
        return int(found[2]) if (found := _SCAN.fullmatch(self._parts.name)) else None

    @property
    def sample(self) -> str:
        return self._parts.name.rpartition("#")[0] if self.scan is not None else self.label

    @property
    def holds_arrays(self) -> bool:
        return self.suffix in ARRAYS or self.path.is_dir()

    @property
    def size(self) -> int:
        if self.scans:
            return sum(scan.size for scan in self.scans)
        return self.member[1].file_size if self.member else self.path.stat().st_size

    def open(self) -> BinaryIO:
        return io.BytesIO(self.member[0].read(self.member[1])) if self.member else self.path.open("rb")

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """For a library that takes only a path. A member of a zip is copied under a name of our own."""
        if not self.member:
            yield self.path
            return
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "run" + self.suffix)).write_bytes(self.open().read())
            yield copy


def decoded(content: bytes, request: LoadRequest, usual: str = "cp1252") -> str:
    from charset_normalizer import from_bytes

    pages = request.listed("encoding") or [usual, "latin_1"]
    # A table has too few letters to judge by. Shown one, the library takes the first encoding that fits all.
    text = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=100,
        cp_isolation=[*_UNICODE, *pages],
        preemptive_behaviour=False,
    ).best()
    if text is None:
        raise request.refuse("encoding", f"Some of the text is neither Unicode nor {pages[0]}.")
    return str(text)
