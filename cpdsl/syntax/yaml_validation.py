"""Checking a YAML model against its layout. A faulty part is reported and left out; the rest is kept."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ValidationError

from cpdsl.errors import mistake, suggest
from cpdsl.syntax.source import ModelSource
from cpdsl.syntax.yaml_layout import Document, NoiseEntry, TensorEntry
from cpdsl.syntax.yaml_nodes import YamlList, YamlMap, YamlNode, all_text

_LAYOUTS: tuple[type[BaseModel], ...] = (Document, TensorEntry, NoiseEntry)
_PLACES = (
    "at the start of a line, not indented",
    "indented under a tensor's name",
    "under a tensor's noise:",
)
_KINDS: dict[type, str] = {type(None): "an empty value", YamlMap: "keys", YamlList: "a list"}
_STATEMENT_LISTS = ("constraints", "analyses", "prepare")


def validate(root: YamlMap, source: ModelSource) -> Document:
    _mend_keys(root, Document, source)
    tensors = root.get("tensors")
    for tensor in tensors.values() if isinstance(tensors, YamlMap) else ():
        if isinstance(tensor, YamlMap):
            _mend_keys(tensor, TensorEntry, source)
            if isinstance(noise := tensor.get("noise"), YamlMap):
                _mend_keys(noise, NoiseEntry, source)
    try:
        return Document.model_validate(root)
    except ValidationError as error:
        problems = error.errors(include_url=False)
    for problem in problems:
        _report(root, problem, source)
    for problem in reversed(problems):  # from the end, so that positions in a list stay true
        _leave_out(root, problem["loc"], source)
    return Document.model_validate(root)


def _near_miss(key: str, keys: Collection[str]) -> str | None:
    """Stricter than `suggest`, as a key that is merely similar may be an option of load()."""
    return next(iter(get_close_matches(key.casefold(), keys, n=1, cutoff=0.75)), None)


def _mend_keys(table: YamlMap, layout: type[BaseModel], source: ModelSource) -> None:
    """A misspelt key is reported and then read as meant, so that it causes no further errors."""
    keys = layout.model_fields
    for key in [key for key in table if key not in keys]:
        meant = _near_miss(key, keys)
        place = next(
            (p for other, p in zip(_LAYOUTS, _PLACES, strict=True) if key in other.model_fields), None
        )
        if layout is TensorEntry and not (meant or place):
            continue
        if place:
            message, remedy, meant = f"{key} is in the wrong place.", f"Put it {place}.", None
        else:
            message = f"{key} is not a key here."
            remedy = suggest(key, keys) or f"The keys here are {', '.join(keys)}."
        value, scalar = table.pop(key), table.key_scalars[key]
        is_mended = meant is not None and meant not in table
        source.report(
            mistake("unknown-key", message, remedy, scalar.span), "" if is_mended else all_text(value)
        )
        if meant and is_mended:
            table[meant], table.key_scalars[meant] = value, scalar


def _report(root: YamlMap, problem: Mapping[str, Any], source: ModelSource) -> None:
    path = problem["loc"]
    value: Any = root
    span = root.span
    for step in path[:-1] if problem["type"] == "missing" else path:
        span = value.key_scalars[step].span if isinstance(value, YamlMap) else value[step].span
        value = value[step]
    # Keys of the layout alternate with the user's own names: tensors, X, noise, sd.
    keys = [step for step in (path[0], *path[2:4]) if isinstance(step, str)]
    layout, key = _LAYOUTS[len(keys) - 1], keys[-1]
    example = str(layout.model_fields[key].description).partition("Example: ")[2]
    if problem["type"] == "missing":
        message, remedy = f"The tensor {path[1]} needs its {key}.", f"Add a line such as {example}"
    elif key in _STATEMENT_LISTS and isinstance(path[-1], int):
        message = "This is not a statement: YAML reads it as keys or as a list."
        remedy = f"Write it as {_as_statement(value)}, with no colon after the first word."
    else:
        name = next(step for step in reversed(path) if isinstance(step, str))
        message, remedy = (
            f"{name} cannot hold {_KINDS.get(type(value), 'a single value')} here.",
            f"The form is {example}",
        )
        if value is None and name.isdigit():
            remedy = "Write decimals with a point, as in 0.5."
    source.report(mistake("yaml-layout", message, remedy, span))


def _as_statement(value: YamlNode) -> str:
    function = next(iter(value), "") if isinstance(value, YamlMap) else ""
    return f"{function}(...)" if re.fullmatch(r"\w+", function) else "A >= 0 or unimodal(B)"


def _leave_out(root: YamlMap, path: tuple[int | str, ...], source: ModelSource) -> None:
    """One statement of a list, or else the whole declaration or section."""
    is_statement = isinstance(path[-1], int) and path[-2] in _STATEMENT_LISTS
    *parents, last = path if is_statement else path[:2]
    holder: Any = root
    for step in parents:
        holder = holder.get(step) if holder else None
    if isinstance(holder, YamlList) or (holder and last in holder):
        source.mark_unread(f"{last} {all_text(holder.pop(last))}")  # type: ignore[arg-type]
