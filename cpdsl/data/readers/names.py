"""What the name of a mode, column or variable says about its axis."""

import re
from collections.abc import Sequence

import numpy as np

from cpdsl.mode_kinds import kind_of as kind_of
from cpdsl.mode_kinds import kinds_in as kinds_in
from cpdsl.mode_kinds import sample_mode as sample_mode

MEASURED = ("emission", "excitation", "time", "wavelength")
LIGHT = ("emission", "excitation", "wavelength")


def eem_modes(modes: Sequence[str]) -> tuple[int, int] | None:
    """The positions of the emission and the excitation mode, where the names show one of each."""
    kinds = [kind_of(mode) for mode in modes]
    if kinds.count("emission") == 1 == kinds.count("excitation"):
        return kinds.index("emission"), kinds.index("excitation")
    return None


def is_channel(mode: str) -> bool:
    """A mode of this name may have a single row: one detector's trace."""
    return mode.casefold() in ("channel", "channels", "detector", "signal")


def unit_in(name: str) -> str:
    found = re.search(r"(?<![^\W_])(nm|min|s|ms|ppm|cm-1|Hz|µm|m/z)(?![^\W_])", name)
    return found[1] if found else {"minutes": "min", "seconds": "s"}.get(name.casefold(), "")


def varying_number(names: Sequence[str]) -> tuple[np.ndarray, str] | None:
    """Where names differ in one number only, as X240 and X245 do: those numbers, and the text around them."""
    pieces = [re.split(r"([0-9]{1,9}(?:[.,][0-9]+)?)", name) for name in names]
    if len({len(each) for each in pieces}) != 1:
        return None
    differing = [at for at, column in enumerate(zip(*pieces, strict=True)) if len(set(column)) > 1]
    if len(differing) != 1 or differing[0] % 2 == 0:
        return None
    at = differing[0]
    around = " ".join(pieces[0][:at] + pieces[0][at + 1 :]).strip()
    return np.array([float(each[at].replace(",", ".")) for each in pieces]), around


def natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sorts s2 before s10, whatever the case."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(parts)], name
