"""Where a solvent's Raman scatter lies."""

from typing import Any

WATER_SHIFT = 3382.0  # per cm


def raman_peak(excitation: Any, shift: float = WATER_SHIFT) -> Any:
    """The emission wavelength of Raman scatter."""
    return excitation / (1 - shift * 1e-7 * excitation)
