"""Lists, counts and sizes as messages and reports spell them."""

from collections.abc import Iterable, Sequence


def listing(names: Iterable[object], most: int = 8, width: int | None = 60) -> str:
    """'a, b, c', for names from a user's file, which may be many and long. A path must stay whole."""
    shown = [str(name)[:width] for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def listed(names: Sequence[object], limit: int = 6) -> str:
    """'a, b and c', cut short after `limit` names."""
    words = [str(name) for name in names[:limit]]
    if len(names) > limit:
        words.append(f"{len(names) - limit} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def sized(shape: Iterable[object]) -> str:
    return " × ".join(map(str, shape)) or "one number"
