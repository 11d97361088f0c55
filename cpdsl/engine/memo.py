"""Remembering a value for as long as the arrays that it came from are the very same objects."""

from collections.abc import Callable, Hashable, Sequence
from operator import is_
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """The engine never changes an array in place, so identity is a sound and very cheap test."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Sequence[object], Any]] = {}

    def __reduce__(self) -> tuple:
        return Memo, ()

    def get(self, key: Hashable, inputs: Sequence[object], compute: Callable[..., T], *arguments: Any) -> T:
        kept = self._kept.get(key)
        if kept is None or not all(map(is_, kept[0], inputs)):
            kept = self._kept[key] = inputs, compute(*arguments)
        return kept[1]
