"""The cells of a text file or workbook, before any meaning is given to them."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl.data.readers.context import Context, LoadRequest
from cpdsl.data.readers.data_file import DataFile, decoded
from cpdsl.data.readers.limits import check_table, check_unpacked, reading
from cpdsl.data.readers.tables.body import LARGE, Body, find_body
from cpdsl.data.readers.tables.sheet import Sheet
from cpdsl.data.readers.tables.spelling import has_decimal_commas, missing_words
from cpdsl.data.readers.tables.workbooks import OLD_EXCEL, ZIP, read_workbook
from cpdsl.errors import mistake

_SAMPLE = 200_000  # characters by which a file is judged
_JUDGED_LINES = 16
_QUOTED, _DIGIT, _WORD = re.compile(r'"[^"]*"'), re.compile(r"\d"), re.compile(r"[A-Za-z]{4}")
_SPACED_NUMBERS = re.compile(r"\s*(?:[-+]?\d[\d.]*(?:,\d+)?(?:[eE][-+]?\d+)? +)+[-+]?\d+,\d\S*\s*")


def read_sheets(source: DataFile, request: LoadRequest) -> list[Sheet]:
    """The one table of a text file, or the sheets of a workbook that hold anything."""
    with reading(source.name, "a table"):
        check_unpacked(source.name, source.size)
        with source.open() as file:
            content = file.read()
    if content.startswith((ZIP, OLD_EXCEL)):
        with reading(source.name, "a workbook"):
            sheets = list(read_workbook(source.name, content, request))
    else:
        text = read_text(source.name, content, request)
        del content  # a large table is not held twice
        sheets = [_text(source, text, request)]
    sheets = [sheet for sheet in sheets if sheet.filled.any()]
    if not sheets:
        raise mistake("empty-data", f"{source.name} is empty.", "Export it again, or leave it out.")
    return sheets


def read_text(name: str, content: bytes, request: LoadRequest | None = None) -> str:
    text = decoded(content, request or LoadRequest(Context(Path())))
    if "\0" in text.rstrip("\0"):
        remedy = "Export it from the instrument's program as text, CSV or Excel."
        raise mistake("unreadable-file", f"{name} is not text, nor a format that cpdsl reads.", remedy)
    return text


def _text(source: DataFile, text: str, request: LoadRequest) -> Sheet:
    text = text.strip("\0\x1a\ufeff")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    declared = re.match(r'"?sep=(.)"?\n', text)
    text = text[declared.end() - 1 :] if declared else text
    separator = declared[1] if declared else _separator(text, request)
    cells = text.count(separator)
    if separator == " ":  # columns may be padded, so the start of the file tells how many there are
        cells = len(text[:_SAMPLE].split()) * max(1, len(text) // _SAMPLE)
    check_table(source.name, cells + 4 * text.count("\n"))
    if separator == " ":
        text = "\n".join(
            " ".join(line.split()) for line in text.removeprefix("# ").split("\n")
        )  # NumPy's header
    body = _parsed_body(text, separator, request)
    text = "".join(body[0].around()) if body else text
    with reading(source.name, "a table"):
        rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    if rows and rows[-1] and "\n" in rows[-1][-1] and text.count('"') % 2:
        message = f"{source.name}, line {len(rows)} opens a quotation mark that is never closed."
        raise mistake("unreadable-file", message, "Remove or close it.")
    return Sheet(source.name, source.label, rows, request, separator, body)


def _parsed_body(text: str, separator: str, request: LoadRequest) -> tuple[Body, np.ndarray] | None:
    body = find_body(text.encode(), separator)
    if body is None:
        return None
    above, below = body.around()
    if any(line.count('"') % 2 for line in (above + below).split("\n")):  # a cell of several lines
        return None
    decimal = request.get("decimal")
    if decimal is None and separator != ",":
        cells = (above + below).replace(separator, "\0").replace("\n", "\0")
        decimal = "," if has_decimal_commas(cells) else None
        if decimal is None and re.search(r"\0-?[\d.]+,\d+\0", cells):  # every cell must help to tell
            return None
    if decimal == "," and (separator == "," or (len(body.content) < LARGE and "." in text[len(above) :])):
        return None
    try:
        return body, body.parse(decimal or ".", missing_words(request))
    except ValueError:
        return None


def _separator(text: str, request: LoadRequest) -> str:
    """The separator of most of the file's text, so that a title or a log does not decide."""
    lines = text[:_SAMPLE].split("\n")
    lines = lines[:: 1 + len(lines) // _JUDGED_LINES]
    lines = [_QUOTED.sub(lambda quoted: re.sub(r"\W", "q", quoted[0]), line) for line in lines]
    lines = [line for line in lines if _DIGIT.search(line)] or lines
    weights = [
        sum(map(line[:200].count, "0123456789"))
        * (1 + len(line) // 200)
        * (1 if _WORD.search(line, 0, 200) else 4)
        + 1
        for line in lines
    ]

    def prevails(found: list[Any], votes: list[int] = weights) -> bool:
        return 2 * sum(vote for vote, has in zip(votes, found, strict=True) if has) > sum(votes)

    # A setting alone on its line is no sign against a separator.
    votes = [
        weight * bool(re.search(r"\S[\s;|,]", line.rstrip(" ")))
        for weight, line in zip(weights, lines, strict=True)
    ]
    for separator in "\t;|":
        if separator in text and prevails([separator in line for line in lines], votes):
            return separator
    if " " in text and prevails([_SPACED_NUMBERS.fullmatch(line[:2000].rstrip(",eE+- ")) for line in lines]):
        return " "
    if prevails(["," in line for line in lines]):
        title = text.lstrip().partition("\n")[0]
        if not all(re.fullmatch(r"-?\d+(,\d+([eE][-+]?\d+)?)?", line.strip()) for line in lines[1:]):
            return ","
        decimals = (
            request.options.get("decimal") == "," or "," not in title or re.search(r",0\d", text[:9999])
        )
        return ";" if decimals else ","
    return " " if prevails([re.search(r"\S +[-+.]?\d\S* *$", line[-80:]) for line in lines]) else ","
