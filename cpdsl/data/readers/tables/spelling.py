"""Numbers as people write them: decimal commas, marks between thousands, and words for a missing cell."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from cpdsl.data.readers.context import LoadRequest, offering

# The last two are Origin's, and what Thermo's photometers write beyond their range.
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "<na>", "--", "xxx.xxx"}
_TYPED = str.maketrans("−–", "--", " \u00a0\u202f\u2009'’")  # minus signs, and spaces between thousands
_NUMBER = re.compile(r"[-+−–]?(?:\d{1,3}(?:[ \u00a0\u202f\u2009'’]\d{3})+|\d*)[\d.,]*(?:[eE][-+−]?\d+)?")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+(?:\{other}\d*)?")
    for mark, other in (".,", ",.")
}
_DECIMAL_COMMA = re.compile(r"\0-?(?:0,\d+|\d+,(?:\d\d?|\d{4,}))(?:[eE][-+]?\d+)?\0")
_POINTED = re.compile(r"\0[-+−]?[\d,]*\.\d")
_WIDE = str.maketrans("．－＋", ".-+")  # float() reads the wide digits of East Asian keyboards itself
_CHUNK = 128


def missing_words(request: LoadRequest) -> set[str]:
    return _MISSING | {word.casefold() for word in request.listed("missing") if type(word) is str}


def has_decimal_commas(joined: str) -> bool:
    """Whether cells, each between NULs, show a decimal comma and no number with a point."""
    return "," in joined and bool(_DECIMAL_COMMA.search(joined)) and not _POINTED.search(joined)


def parse_cells(
    cells: list[Any], request: LoadRequest, separator: str | None, place: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number, or NaN, and whether it is text. `place` says where a cell is, for a message."""
    if not separator and set(map(type, cells)) <= {float, int} and not request.listed("missing"):
        return np.array(cells, float), np.zeros(len(cells), bool)
    if (
        separator
        and "decimal" not in request.options
        and has_decimal_commas(joined := "\0".join(["", *cells, ""]))
    ):
        cells = joined[1:-1].replace(",", ".").split("\0")
    missing = missing_words(request)
    values, text = np.full(len(cells), np.nan), np.zeros(len(cells), dtype=bool)
    marked: dict[int, str] = {}  # numbers with commas or other marks
    for start in range(0, len(cells), _CHUNK):
        chunk = cells[start : start + _CHUNK]
        with suppress(ValueError, TypeError):
            values[start : start + _CHUNK] = list(map(float, chunk))
            if "_" not in "".join(filter(str.__instancecheck__, chunk)):  # float() reads the name 1_2 as 12
                continue
        for index, cell in enumerate(chunk, start):
            cell = getattr(cell, "value", cell)  # a spreadsheet's error, such as #REF!
            values[index] = number = cell if isinstance(cell, int | float) else _plain_number(str(cell))
            if number != number and (word := str(cell).strip()).casefold() not in missing:
                text[index] = True
                if len(word) < 64 and _NUMBER.fullmatch(word):
                    marked[index] = word.translate(_TYPED)
    decimal = request.get("decimal")
    if marked or decimal == ",":
        pointed = {i: c.strip() for i, c in enumerate(cells) if type(c) is str and "." in c}
        words = {
            i: word for i, word in pointed.items() if len(word) < 64 and _NUMBER.fullmatch(word)
        } | marked
        decimal = decimal or _decimal_mark(words, separator, place)
        thousands = "." if decimal == "," else ","
        for index, word in words.items():
            if thousands in word and _GROUPED[thousands].fullmatch(word):
                word = word.replace(thousands, "")
            values[index] = number = _plain_number(word.replace(decimal, "."))
            text[index] = number != number
    values[np.isinf(values) & bool({"inf", "-inf"} & missing)] = np.nan
    return values, text


def _decimal_mark(words: dict[int, str], separator: str | None, place: Callable[[int], str]) -> str:
    """A mark is the decimal one if some number shows that it cannot stand between thousands."""
    proven: set[str] = set()
    doubtful: dict[str, int] = {}
    for index, word in words.items():
        marks = [mark for mark in ".," if mark in word]
        last = max(marks, key=word.rfind, default="")
        if len(marks) == 2 and _GROUPED["." if last == "," else ","].fullmatch(word):
            return last
        if len(marks) == 1 and _GROUPED[last].fullmatch(word):
            doubtful.setdefault(last, index)
        elif len(marks) == 1 and word.count(last) == 1 and len(word) > 1:
            proven.add(last)
    if "," in proven or (separator == ";" and "." not in proven and "," in doubtful):
        unsure = doubtful.get(".")
        if unsure is None:
            return ","
    elif "." in proven or "," not in doubtful:
        return "."
    else:
        unsure = doubtful[","]
    word = words[unsure]
    message = f"{place(unsure)}: {word} could be {word.replace(',', '.')} or {re.sub('[.,]', '', word)}."
    raise offering("decimal", "ambiguous-number", message, 'Add decimal="," or decimal="." to load(...).')


def _plain_number(word: str) -> float:
    try:
        return (
            np.nan if "_" in word or "," in word else float(word if word.isascii() else word.translate(_WIDE))
        )
    except ValueError:
        return np.nan
