"""A starter model with its reasons as comments, in the text grammar or as YAML."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any, Literal

from cpdsl.arguments import Between
from cpdsl.errors import Diagnostic
from cpdsl.result import printable
from cpdsl.starter.editor import SCHEMA_LINE
from cpdsl.wording import listing


@dataclass(eq=False)
class DraftLine:
    text: str
    comment: str
    is_on: bool = True  # or else written as a comment, for the user to switch on
    may_lose: int = 0  # so many samples are excluded rather than the step switched off for all


Rendered = Iterator[tuple[str, DraftLine | None]]


@dataclass
class Draft:
    name: str
    file: str | list[str]
    modes: list[str]
    options: dict[str, Any]
    remarks: list[str] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)  # corrections not applied, and questions
    steps: list[DraftLine] = field(default_factory=list)
    constraints: list[DraftLine] = field(default_factory=list)
    analyses: list[DraftLine] = field(default_factory=list)
    added: list[str] = field(default_factory=list)  # terms after the cp(...)
    may_scan: bool = True  # not whole runs, whose intervals each have a rank
    rank: int | Literal["auto"] = "auto"
    rank_reason: str = "the fit chooses it from the data, and says why"

    @property
    def factors(self) -> list[str]:
        return [letter for letter in ascii_uppercase if letter != "X"][: len(self.modes)]

    @property
    def is_yaml(self) -> bool:
        return self.name.lower().endswith((".yaml", ".yml"))

    def text(self) -> str:
        return "".join(f"{text}\n" for text, _ in self.lines())

    def lines(self) -> Rendered:
        """Each line of the file, with the statement that it holds."""
        head = [
            "A starter model. Read it: each line gives the reason for its guess.",
            *self.remarks,
            *(f"Warning: {warning.message} {warning.remedy}" for warning in self.warnings),
        ]
        yield from _plain(*[SCHEMA_LINE] * self.is_yaml, *(f"# {printable(line)}" for line in head))
        advice = f"# {self.rank_reason}"
        advice += f". To compare: cpdsl scan {printable(self.name)} --rank 1:6" * self.may_scan
        yield from self._as_yaml(advice) if self.is_yaml else self._as_text(advice)

    def warn(self, code: str, message: str, remedy: str) -> None:
        self.warnings.append(Diagnostic(code, message, remedy, severity="warning"))

    def switch_off(self, line: DraftLine, reason: str, remedy: str) -> None:
        line.is_on, line.comment = False, "off; the warning above says why"
        self.warn("not-applied", f"{line.text.partition('(')[0]} is switched off. {reason}", remedy)

    def exclude_before(self, line: DraftLine, samples: Sequence[str], reason: str) -> None:
        """A sample without a correction that the others have would not compare with them."""
        step, line.may_lose = line.text.partition("(")[0], 0
        excluding = DraftLine(
            f"exclude(sample={written(list(samples))})", f"{step} cannot be applied to these"
        )
        self.steps.insert(self.steps.index(line), excluding)
        message = f"{reason} The other samples get {step}, and the fit leaves out {listing(samples)}."
        remedy = (
            f"Supply what is missing and remove that exclude. Or remove {step} too, to fit all without it."
        )
        self.warn("sample-left-out", message, remedy)

    def _as_text(self, advice: str) -> Rendered:
        options = "".join(f", {key}={written(value)}" for key, value in self.options.items())
        yield from _plain(f"tensor X({', '.join(self.modes)}) = load({written(self.file)}{options})")
        yield from (_commented("    ", f"| {line.text}", line) for line in self.steps)
        terms = " + ".join([f"cp({', '.join(self.factors)}, rank={self.rank})", *self.added])
        yield from _plain("", f"X ~ {terms}  {advice}")
        yield from (_commented("", line.text, line) for line in self.constraints)
        yield from _plain(*[""] * bool(self.analyses))
        yield from (_commented("", line.text, line) for line in self.analyses)

    def _as_yaml(self, advice: str) -> Rendered:
        yield from _plain(
            "tensors:",
            "  X:",
            *(
                f"    {key}: {written(value, YAML_QUOTE)}"
                for key, value in ({"file": self.file} | self.options).items()
            ),
            f"    modes: [{', '.join(self.modes)}]",
            f"    factors: [{', '.join(self.factors)}]  # one matrix for each mode",
            f"    rank: {self.rank}  {advice}",
            *[f"    plus: {' + '.join(self.added)}"] * bool(self.added),
        )
        sections = [
            ("    ", "prepare", self.steps),
            ("", "constraints", self.constraints),
            ("", "analyses", self.analyses),
        ]
        for indent, key, lines in sections:
            yield from _plain(*[f"{indent}{key}:"] * bool(lines))
            for line in lines:
                item = written(line.text, YAML_QUOTE) if re.search(r": | #", line.text) else line.text
                yield _commented(f"{indent}  ", f"- {item}", line)


YAML_QUOTE = "'"


def written(value: Any, quote: str = '"') -> str:
    """Both syntaxes double a quote within text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {written(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, Between):
        return f"{value.low:g}..{value.high:g}"
    if isinstance(value, list):
        return f"[{', '.join(written(item, quote) for item in value)}]"
    return str(value).lower() if isinstance(value, int) else quote + value.replace(quote, 2 * quote) + quote


def _plain(*texts: str) -> Rendered:
    return ((text, None) for text in texts)


def _commented(indent: str, text: str, line: DraftLine) -> tuple[str, DraftLine]:
    return f"{indent}{text if line.is_on else f'# {printable(text)}'}  # {printable(line.comment)}", line
