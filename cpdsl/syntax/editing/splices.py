"""Changing stretches of a model's text. Every comment, and every character elsewhere, stays."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from cpdsl import tree
from cpdsl.syntax import parse_text, parse_yaml
from cpdsl.syntax.lines import one_line
from cpdsl.syntax.source import ModelSource


class NotHere(Exception):
    """The text is laid out in a way that this attempt at an edit does not handle."""


class Splicer:
    """Offsets count in the text with plain line ends. Each change gives the file, read again."""

    def __init__(self, file: tree.ModelFile) -> None:
        self.file, self.source = file, ModelSource(file.text, file.name)
        self.text = self.source.text
        code = list(self.text)
        for start, end in map(self.extent, file.comments):
            code[start:end] = " " * (end - start)
        self.code = "".join(code)  # with spaces for the comments

    def extent(self, node: tree.Node) -> tuple[int, int]:
        if node.span is None:
            raise NotHere
        return self.source.offsets(node.span)

    def line_start(self, at: int) -> int:
        return self.text.rfind("\n", 0, at) + 1

    def line_end(self, at: int) -> int:
        return end if (end := self.text.find("\n", at)) >= 0 else len(self.text)

    def indent(self, at: int) -> str:
        line = self.text[self.line_start(at) : self.line_end(at)]
        return line[: len(line) - len(line.lstrip())]

    def ends_line(self, at: int) -> bool:
        return not self.code[at : self.line_end(at)].strip()

    def fills_lines(self, start: int, end: int) -> bool:
        return not self.code[self.line_start(start) : start].strip() and self.ends_line(end)

    def spliced(self, *splices: tuple[int, int, str]) -> tree.ModelFile:
        """Each splice is a start, an end and the text to stand between them."""
        text = self.file.text
        skipped = int(text.startswith("\ufeff"))
        pairs = [found.start() - skipped - count for count, found in enumerate(re.finditer("\r\n", text))]
        for start, end, new in sorted(splices, key=lambda splice: splice[:2], reverse=True):
            start, end = (skipped + at + bisect_left(pairs, at) for at in (start, end))
            ending = re.compile("\r\n?|\n").search(text, start) or re.search("\r\n?|\n", text)
            text = text[:start] + new.replace("\n", ending[0] if ending else "\n") + text[end:]
        return (parse_yaml if self.file.syntax == "yaml" else parse_text)(text, self.file.name)

    def _comments_as_lines(self, start: int, end: int) -> list[str]:
        inside = (comment for comment in self.file.comments if start <= self.extent(comment)[0] < end)
        return [self.indent(start) + comment.text for comment in inside]

    def replaced(self, start: int, end: int, new: str) -> tree.ModelFile:
        """Comments inside the stretch move above it. A line that is left empty goes."""
        first, last = self.line_start(start), self.line_end(end)
        if new or not self.fills_lines(start, end):
            above = "".join(f"{line}\n" for line in self._comments_as_lines(start, end))
            return self.spliced((first, first, above), (start, end, new))
        if comments := self._comments_as_lines(start, last):
            return self.spliced((first, last, "\n".join(comments)))
        return self.spliced((first, last + 1, "") if last < len(self.text) else (max(0, first - 1), last, ""))

    def with_lines_after(
        self, at: int, lines: str, indent: str, skip_from: int | None = None
    ) -> tree.ModelFile:
        """Below the line of `at`, and any comments under it that are indented by `skip_from` or more."""
        end = self.line_end(at)
        if skip_from is not None:
            end += len(re.compile(rf"(?:\n[ \t]{{{skip_from},}}#.*)*").match(self.text, end)[0])  # type: ignore[index]
        return self.spliced((end, end, "".join(f"\n{indent}{line}" for line in lines.split("\n"))))

    def with_lines_before(self, at: int, lines: str, indent: str) -> tree.ModelFile:
        start = self.line_start(at)
        return self.spliced((start, start, "".join(f"{indent}{line}\n" for line in lines.split("\n"))))

    def with_last_lines(self, lines: str) -> tree.ModelFile:
        end = len(self.text.rstrip())
        return self.with_lines_after(end, lines, "") if end else self.spliced((0, 0, f"{lines}\n"))

    def without_item(self, start: int, end: int, separators: str = ",;") -> tree.ModelFile:
        """Cuts one of a row of items, with one separator beside it."""
        before = re.search(rf"[ \t]*[{separators}][ \t]*\Z", self.code[self.line_start(start) : start])
        after = re.compile(rf"[ \t]*[{separators}](?:[ \t]*(?=\S))?").match(self.code, end)
        if before:
            return self.replaced(start - len(before[0]), end, "")
        if not after and not self.fills_lines(start, end):
            # The last in its brackets, on a line of its own.
            start = len(self.code[:start].rstrip().removesuffix(","))
        return self.replaced(start, after.end() if after else end, "")

    def substitutions(self, old: tree.Node, new: tree.Node) -> Iterator[tree.ModelFile]:
        """Ways to turn `old` into `new` where it is written in the text grammar, the smallest first."""
        if type(old) is type(new):
            if isinstance(old, tree.Call) and isinstance(new, tree.Call):
                yield from self._one_option(old, new)
            if len(parts := list(_differing(_parts(old), _parts(new)))) == 1 and parts[0]:
                yield from self.substitutions(*parts[0])
        if old.span:
            yield self.replaced(*self.extent(old), str(new) if self.file.syntax == "cpd" else one_line(new))

    def _one_option(self, old: tree.Call, new: tree.Call) -> Iterator[tree.ModelFile]:
        if new.options and replace(new, options=new.options[:-1]) == old:
            text = "{}={}".format(*new.options[-1])
            given = [*((each, each) for each in old.arguments), *old.options]
            if not given:
                yield self.spliced((self.extent(old)[1] - 1, self.extent(old)[1] - 1, text))
                return
            start, end = self.extent(given[-1][0])[0], self.extent(given[-1][1])[1]
            if self.code.startswith(",", end) and self.fills_lines(start, end + 1):
                yield self.with_lines_after(end, f"{text},", self.indent(start))
            yield self.spliced((end, end, f", {text}"))
        for at, (key, value) in enumerate(old.options):
            if replace(old, options=old.options[:at] + old.options[at + 1 :]) == new:
                yield self.without_item(self.extent(key)[0], self.extent(value)[1], ",")


def _parts(node: tree.Node) -> tuple[object, ...]:
    return tuple(part for name, part in vars(node).items() if name != "span")


def _differing(old: object, new: object) -> Iterator[tuple[tree.Node, tree.Node] | None]:
    """None for a difference that is not one node in place of another."""
    if isinstance(old, tuple) and isinstance(new, tuple) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _differing(*pair)
    elif old != new:
        yield (old, new) if isinstance(old, tree.Node) and isinstance(new, tree.Node) else None
