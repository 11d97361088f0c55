"""Everything that is printed passes through here, so that users' text stays text on any terminal."""

import codecs
import errno
import io
import json
import os
import sys
from collections.abc import Iterable
from typing import Any, TextIO

from cpdsl.errors import Diagnostic, mistake

_IN_ASCII = {"×": "x", "≈": "~", "²": "^2", "−": "-", "–": "-", "…": "...", "≤": "<=", "≥": ">=", "±": "+-"}


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    return _IN_ASCII.get(character) or ascii(character)[1:-1], error.start + 1


def prepare_streams() -> None:
    """A Windows code page lacks most symbols."""
    codecs.register_error("cpdsl", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="cpdsl")


def write(stream: TextIO | None, text: str) -> None:
    """A reader that has gone, as `head` does, must not stop the work or change its status."""
    if stream is None:
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        # Windows reports a closed pipe as an invalid argument.
        if stream is sys.stdout and not isinstance(error, BrokenPipeError) and error.errno != errno.EINVAL:
            raise mistake("cannot-write", f"Cannot write the output: {error.strerror}.") from None


def _lines(text: str) -> str:
    from cpdsl.result import printable  # brings NumPy, which --help does without

    return "".join(f"{printable(line)}\n" for line in text.split("\n"))


def say(text: str) -> None:
    """The command's answer."""
    write(sys.stdout, _lines(text))


def tell(text: str) -> None:
    """Mistakes and remarks."""
    write(sys.stderr, _lines(text))


def tell_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    if text := "\n\n".join(map(str, diagnostics)):
        tell(text)


def say_json(document: Any) -> None:
    write(sys.stdout, json.dumps(document, indent=2) + "\n")


def say_model(text: str) -> None:
    """Redirected to a file, a model must be exact and in UTF-8 to be read again."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="cpdsl")
        write(sys.stdout, text)
    else:
        say(text.removesuffix("\n"))
