"""Users' names, made safe for where they go."""

import re

from cpdsl.windows import is_device

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that a label cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def distinct_name(name: str, taken: set[str], length: int = 100, also: str = "") -> str:
    """A name for a file or sheet that is valid on any system and differs from those `taken` in any case.

    `also` are further characters that may stay.
    """
    stem = re.sub(rf"^\.|[^\w(){re.escape(also)}-]", "_", name)
    if is_device(stem):
        stem = re.sub(r"^\w+", r"\g<0>_", stem)
    chosen, number = stem[:length], 1
    while chosen.casefold() in taken:
        number += 1
        chosen = f"{stem[: length - 1 - len(str(number))]}-{number}"
    taken.add(chosen.casefold())
    return chosen
