"""Lines of formatted output, and putting a model's comments back among them."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from cpdsl import tree
from cpdsl.syntax.source import ModelSource

WIDTH = 100


@dataclass
class OutputLine:
    text: str
    origin: Sequence[int] = ()  # the lines of the old file that it was made from, ascending
    starts_paragraph: bool = False
    comments_above: list[tree.Comment] = field(default_factory=list)
    comment_after: tree.Comment | None = None


def line_of(node: tree.Node) -> int:
    return node.span.line if node.span else 0


def one_line(node: tree.Node) -> str:
    """Even of a tensor with its steps."""
    return str(node).replace("\n   ", "")


def origin(*nodes: tree.Node) -> list[int]:
    return sorted({inner.span.line for node in nodes for inner, _ in tree.walk(node) if inner.span})


def side_by_side(statements: Iterable[tree.Statement]) -> list[list[tree.Statement]]:
    """Constraints that shared a line keep sharing one. A declaration has its own."""

    def shared_line(statement: tree.Statement) -> object:
        lines = origin(statement)
        can_share = isinstance(statement, tree.Relation | tree.Call | tree.Penalize) and len(lines) == 1
        return lines if can_share else object()

    return [list(group) for _, group in groupby(statements, shared_line)]


def with_comments(lines: list[OutputLine], file: tree.ModelFile, keep_empty_lines: bool) -> str:
    made_from: dict[int, OutputLine] = {}
    for line in lines:
        for number in line.origin:
            made_from.setdefault(number, line)
    numbers = sorted(made_from)
    heading, ending = OutputLine(""), OutputLine("")
    for comment in file.comments:
        number = line_of(comment)
        if beside := made_from.get(number):
            if beside.comment_after:
                beside.comments_above.append(beside.comment_after)
            beside.comment_after = comment
            continue
        following = bisect_right(numbers, number)
        below = (
            made_from[numbers[following]]
            if 0 < following < len(numbers)
            else ending
            if following
            else heading
        )
        below.comments_above.append(comment)

    written: list[str] = []
    old_lines = ModelSource(file.text, file.name).text.split("\n") if keep_empty_lines else []
    gaps = {number + 1 for number, text in enumerate(old_lines, 1) if not text.strip()}

    def write(text: str, old_number: int, starts_paragraph: bool = False) -> None:
        if written and (starts_paragraph or old_number in gaps):
            written.append("")
        gaps.discard(old_number)
        written.append(text)

    for line in [heading, *lines, ending]:
        indent = " " * (len(line.text) - len(line.text.lstrip()))
        starts_paragraph = line.starts_paragraph
        for comment in line.comments_above:
            write(indent + comment.text, line_of(comment), starts_paragraph)
            starts_paragraph = False
        if line.text:
            after = f"  {line.comment_after}" if line.comment_after else ""
            write(line.text + after, line.origin[0] if line.origin else 0, starts_paragraph)
    return "".join(f"{text}\n" for text in written)
