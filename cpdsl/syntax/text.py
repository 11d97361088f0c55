"""Reading the text grammar: a whole file, or a statement or value inside YAML."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from lark import Lark, UnexpectedToken
from lark.lexer import Lexer

from cpdsl import tree
from cpdsl.errors import CpdslError, mistake
from cpdsl.shipped_files import shipped
from cpdsl.syntax.building import Builder
from cpdsl.syntax.source import MAX_DEPTH, Locate, Source, too_deep
from cpdsl.syntax.text_mistakes import explain
from cpdsl.syntax.words import Scanner, Word


class _ReadyWords(Lexer):
    """The parser is fed by `Scanner`, so lark need not build a lexer."""

    def __init__(self, _configuration: object) -> None:
        pass

    def lex(self, words: Any) -> Iterator[Any]:  # type: ignore[override]
        return iter(words)


@cache
def _grammar() -> tuple[Lark, Scanner]:
    parser = Lark(
        (shipped("grammar") / "cpdsl.lark").read_text(encoding="utf-8"),
        parser="lalr",
        lexer=_ReadyWords,
        start=["statement", "value"],
        strict=True,
        keep_all_tokens=True,
        transformer=Builder(),
    )
    patterns = {t.name: t.pattern.value for t in parser.terminals if t.pattern.type == "re"}
    signs = {t.pattern.value: t.name for t in parser.terminals if t.pattern.type == "str"}
    return parser, Scanner(patterns, signs)


def parse_text(text: str, name: str = "<model>") -> tree.ModelFile:
    source = Source(text, name)
    return source.finish(read_statements(source, source.text, source.span), "cpd")


def read_statements(
    source: Source, text: str, locate: Locate, as_steps: bool = False
) -> list[tree.Statement]:
    """The statements that can be read. Comments and mistakes go to `source`."""
    scanner = _grammar()[1]
    words = list(scanner.words(text, locate))
    source.comments += [tree.Comment(w.text.rstrip(), span=w.span) for w in words if w.type == "COMMENT"]
    if as_steps:
        words = [Word("COMMA", ",", word.span) if word.text == "|" else word for word in words]
    statements = []
    for statement in scanner.statements([word for word in words if word.type != "COMMENT"]):
        try:
            _refuse_bullet(statement[0])
            statements.append(_parse(statement, "statement"))
        except CpdslError as error:
            source.report(error, " ".join(word.text for word in statement if word.type != "TEXT"))
    return statements


def _refuse_bullet(first: Word) -> None:
    if first.text == "-" and first.span.source_line[first.span.column :].startswith(" "):
        remedy = "Remove the dash. If it is a minus sign, remove the space after it."
        raise mistake("ambiguous-dash", "This dash could be a bullet or a minus sign.", remedy, first.span)


def read_value(text: str, locate: Locate) -> tree.Expression:
    words = [word for word in _grammar()[1].words(text, locate) if word.type != "NEWLINE"]
    if not words:
        raise mistake(
            "missing-value", "A value is missing here.", "Write one, or remove the key.", locate(0, 0)
        )
    return _parse(words, "value")


def _parse(words: list[Word], start: str) -> Any:
    parser = _grammar()[0]
    reader: Any = parser.parse_interactive(start=start)
    for index, word in enumerate([*words, Word("$END", "", words[-1].span)]):
        try:
            found = reader.feed_token(word)
        except UnexpectedToken:
            raise explain(words, index, _accepted(parser, words[:index], start)) from None
    if len(words) >= MAX_DEPTH and any(depth > MAX_DEPTH for _, depth in tree.walk(found)):
        raise too_deep(found.span)
    return found


def _accepted(parser: Lark, words: list[Word], start: str) -> set[str]:
    """What may follow `words`. They are read again, as LALR may have reduced before it met the mistake."""
    reader: Any = parser.parse_interactive(start=start)
    for word in words:
        reader.feed_token(word)
    signs = {t.name: t.pattern.value for t in parser.terminals if t.pattern.type == "str"}
    return {signs.get(name, name) for name in reader.accepts()}
