"""A model file while it is being read: its text, its limits, and the mistakes and comments found so far."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

from cpdsl import tree
from cpdsl.errors import CpdslError, Diagnostic, Span, mistake, reading_order

MAX_CHARACTERS = 100_000
MAX_DEPTH = 50
MAX_MISTAKES = 100

# Control characters, and code points that are no characters. A message would send them to the terminal.
UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]"
)

# Gives the place in the file of a stretch of some text, which may be only a part of the file.
Locate = Callable[[int, int], Span]


def too_large(name: str) -> CpdslError:
    return mistake(
        "model-too-large",
        f"{name} is too long for a model file: the limit is {MAX_CHARACTERS:,} characters.",
        "Check that this is the model and not the data. Keep large matrices in files of their own: "
        'known D = load("D.csv")',
    )


def too_deep(span: Span | None) -> CpdslError:
    return mistake(
        "too-deep",
        f"This is nested or chained more than {MAX_DEPTH} deep.",
        "Write it as several shorter statements, with fewer brackets.",
        span,
    )


def covering(first: Span | None, last: Span | None) -> Span | None:
    """From the start of `first` to the end of `last`."""
    if first is None or last is None:
        return first
    if last.end[0] == first.line:
        return Span(
            first.file, first.line, first.column, last.end[1] - first.column, first.source_line, first.runs_to
        )
    return replace(first, length=len(first.source_line.rstrip()) + 1 - first.column, runs_to=last.end)


class ModelSource:
    def __init__(self, text: str, name: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise too_large(name)
        self.name = name
        self.original = text
        self.text = re.sub("\r\n?|[\f\v\x85\u2028\u2029]", "\n", text.removeprefix("\ufeff"))
        self._lines = UNPRINTABLE.sub("\ufffd", self.text).split("\n")
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", self.text))]
        self.diagnostics: list[Diagnostic] = []
        self.unread_names: set[str] = set()
        self.comments: list[tree.Comment] = []
        if found := UNPRINTABLE.search(self.text):
            raise mistake(
                "not-text",
                f"The file holds an invisible control character (U+{ord(found[0]):04X}).",
                "Delete it, or save the model again as plain text with the encoding UTF-8.",
                self.span(*found.span()),
            )

    def span(self, start: int, end: int) -> Span:
        row = bisect_right(self._line_starts, start) - 1
        line, column = self._lines[row], start - self._line_starts[row]
        last = bisect_right(self._line_starts, end - 1) - 1
        runs_to = (last + 1, end - self._line_starts[last] + 1) if last > row else None
        return Span(
            self.name, row + 1, column + 1, max(1, min(end - start, len(line) - column)), line, runs_to
        )

    def offsets(self, span: Span) -> tuple[int, int]:
        """Where it starts and ends in `text`."""
        start, end = (
            self._line_starts[line - 1] + column - 1 for line, column in (reading_order(span), span.end)
        )
        return start, end

    def mark_unread(self, text: str) -> None:
        self.unread_names.update(re.findall(r"[^\W\d]\w*", text))

    def report(self, error: CpdslError, unread_text: str = "") -> None:
        self.diagnostics += error.diagnostics
        self.mark_unread(unread_text)
        if len(self.diagnostics) >= MAX_MISTAKES:
            raise TooManyMistakes(
                *self.diagnostics[:MAX_MISTAKES],
                Diagnostic(
                    "too-many-mistakes",
                    f"Reading {self.name} stopped after {MAX_MISTAKES} mistakes.",
                    "Check that this is the model and not the data.",
                ),
            )

    def finish(self, statements: Iterable[tree.Statement], syntax: Literal["cpd", "yaml"]) -> tree.ModelFile:
        def position(found: Diagnostic | tree.Comment) -> tuple[int, int]:
            return reading_order(found.span)

        return tree.ModelFile(
            tuple(statements),
            self.name,
            self.original,
            syntax=syntax,
            diagnostics=tuple(sorted(dict.fromkeys(self.diagnostics), key=position)),
            unread_names=frozenset(self.unread_names),
            comments=tuple(sorted({position(c): c for c in self.comments}.values(), key=position)),
        )


class TooManyMistakes(CpdslError):
    """Ends the reading, where any other mistake only skips a statement."""
