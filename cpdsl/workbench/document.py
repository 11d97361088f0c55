"""The model's text: its history, and its agreement with the file."""

import re
import time
from difflib import SequenceMatcher
from itertools import count
from pathlib import Path

from cpdsl import syntax
from cpdsl.errors import CpdslError
from cpdsl.provenance import file_stamp
from cpdsl.store.user_files import create
from cpdsl.workspace import ReadCache, Workspace

PAUSE_SECONDS = 1.5  # keys closer together than this are undone together
_MOST_UNDONE = 500


def lines_of(text: str) -> list[str]:
    """Without their ends, as a browser's text box splits them."""
    return re.split(r"\r\n|\r|\n", text)


def with_line_ends(typed: str, before: str) -> str:
    """A text box knows only one line end. Each line gets back its own, and a new one the usual one."""
    old, new, ends = lines_of(before), lines_of(typed), re.findall(r"\r\n|\r|\n", before)
    usual = max(dict.fromkeys(ends), key=ends.count, default="\n")
    chosen = [usual] * len(new)
    for _, first, last, start, stop in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        own = ends[first:last][: stop - start]
        chosen[start : start + len(own)] = own
    return "".join(map(str.__add__, new, [*chosen[:-1], ""]))


def differing_lines(before: str, after: str) -> list[tuple[str, int, str]]:
    """Each line that went ("-") or came ("+"), with its number from 1."""
    old, new = lines_of(before), lines_of(after)
    return [
        (sign, at + 1, lines[at])
        for kind, *ends in SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        for sign, lines, (first, last) in (("-", old, ends[:2]), ("+", new, ends[2:]))
        for at in range(first, last)
        if kind != "equal"
    ]


class Document:
    """Every change is saved at once. Text that cannot be, as the file has changed too, is `displaced`."""

    def __init__(self, path: Path, cache: ReadCache | None = None) -> None:
        self._stamp = file_stamp(path)
        self.workspace = self._on_disk = Workspace(Workspace.open(path).job, cache or ReadCache())
        self.version, self.origin = 1, "opened"
        self.last_change: list[tuple[str, int, str]] = []
        self.displaced: str | None = None
        self.trouble = ""  # why the file cannot be read or written
        self.earlier: list[str] = []
        self.later: list[str] = []
        self._typed_at = 0.0

    @property
    def text(self) -> str:
        return self.workspace.file.text

    @property
    def path(self) -> Path:
        return self.workspace.path

    @property
    def is_saved(self) -> bool:
        return self.text == self._on_disk.file.text

    def change(self, text: str, origin: str = "gesture") -> None:
        if text == self.text:
            return
        is_same_burst = (
            origin == self.origin == "typing" and time.monotonic() - self._typed_at < PAUSE_SECONDS
        )
        if not is_same_burst:
            self._remember(self.text)
        self._typed_at, self.later = time.monotonic(), []
        self._become(text, origin)

    def typed(self, text: str, version: int) -> None:
        """`version` is the one that the typing began from."""
        text = with_line_ends(text, self.text)
        if version == self.version:
            self.change(text, "typing")
        elif text != self.text:
            self._displace(text)

    def undo(self) -> None:
        if self.earlier:
            self.later.append(self.text)
            self._become(self.earlier.pop(), "history")

    def redo(self) -> None:
        if self.later:
            self._remember(self.text)
            self._become(self.later.pop(), "history")

    def settle(self, keep: str) -> Path | None:
        """Keeps "mine", "theirs" or "both"; the text that loses can be had back by undoing."""
        if (mine := self.displaced) is None:
            return None
        copy = self._copy(mine) if keep == "both" else None
        if keep == "mine":
            self.change(mine)
        else:
            self._remember(mine)
        if self.displaced is mine:
            self.displaced = None
        return copy

    def rescue(self) -> list[Path]:
        """On closing: copies of any text that is not in the file."""
        unsaved = [self.displaced, None if self.is_saved else self.text]
        return [self._copy(text) for text in unsaved if text is not None]

    def poll(self) -> bool:
        """Takes up what another program has written. Tells whether anything is new."""
        if (stamp := file_stamp(self.path)) == self._stamp:
            return False
        self._stamp = stamp
        try:
            file = syntax.read_model(self.path)
        except CpdslError as error:
            self.trouble = error.diagnostics[0].message
            return True
        self.trouble = ""
        if file.text == self._on_disk.file.text:
            self._save()
            return True
        if self.is_saved:
            self._remember(self.text)
        elif self.text != file.text:
            self._displace(self.text)
        self._on_disk, self.later = self.workspace.with_file(file), []
        self._become(file.text, "outside")
        return True

    def _remember(self, text: str) -> None:
        self.earlier = [*self.earlier[-_MOST_UNDONE:], text]

    def _displace(self, text: str) -> None:
        if self.displaced is not None:
            self._remember(self.displaced)
        self.displaced = text

    def _become(self, text: str, origin: str) -> None:
        self.last_change = differing_lines(self.text, text)
        self.workspace, self.origin = self.workspace.with_text(text), origin
        self.version += 1
        self._save()

    def _save(self) -> None:
        if self.is_saved:
            return
        try:
            if self.path.exists():
                self.workspace.save_model(self._on_disk)
            else:
                create({self.path: self.text.encode()})
            self._on_disk, self.trouble = self.workspace, ""
        except CpdslError as error:
            self.trouble = error.diagnostics[0].message
            if error.diagnostics[0].code == "changed-file":
                self.poll()

    def _copy(self, text: str) -> Path:
        names = (self.path.with_stem(f"{self.path.stem}-mine-{number}") for number in count(1))
        copy = next(name for name in names if not name.exists())
        create({copy: text.encode()})
        return copy
