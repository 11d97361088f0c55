"""Model files, in the text grammar or YAML, to the syntax tree and back.

Mistakes in statements are kept in the tree. Only a file that cannot be read at all raises CpdslError.
"""

from os import PathLike
from pathlib import Path

from cpdsl import tree
from cpdsl.errors import mistake
from cpdsl.syntax.source import MAX_CHARACTERS, Source, too_large
from cpdsl.syntax.text import parse_text

__all__ = ["parse_text", "read_model"]

_MAX_BYTES = 4 * MAX_CHARACTERS


def read_model(path: str | PathLike[str]) -> tree.ModelFile:
    """A name that ends in .yaml or .yml means YAML, and any other the text grammar."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        reason = "it is a folder" if path.is_dir() else (error.strerror or str(error)).lower()
        remedy = "Give the path of a .cpd or .yaml file."
        raise mistake("model-unreadable", f"The model {path} cannot be read: {reason}.", remedy) from None
    if len(content) > _MAX_BYTES:
        raise too_large(str(path))
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        before = Source(error.object[: error.start].decode() + "\ufffd", str(path))
        raise mistake(
            "not-text",
            "The model is not plain text in the encoding UTF-8.",
            "Save it again as UTF-8. In Notepad: File, Save As, Encoding: UTF-8 (not ANSI, Unicode or UTF-16).",
            before.span(len(before.text) - 1, len(before.text)),
        ) from None
    return parse_text(text, str(path))
