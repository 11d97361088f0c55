"""What the solvent's own Raman scatter tells about an EEM of shape emission × excitation."""

import warnings
from dataclasses import dataclass

import numpy as np

from cpdsl.data.raman import WATER_SHIFT, is_other_solvent, raman_peak, raman_shift
from cpdsl.data.scatter_widths import along_band, fluorescent_cells

FAINT = 0.5  # of the Raman peak; a blank fluoresces less than this
PURE = 0.12  # so faint that it is a blank whatever its name
FLANK = 14  # nm from the Raman peak to its foot
# The cross-section falls with about the fifth power of the wavelength, and the band widens with the second.
TRUE_POWER = 7
PATCH = 25  # nm; fluorescence is broader than this, and noise averages out over it


@dataclass(frozen=True, eq=False)
class Levels:
    """In the EEM's own units. NaN where its wavelengths do not show one."""

    raman: float  # the peak's height over its feet; zero unless it stands clear of the noise
    fluorescence: float  # of the brightest patch between the bands of scatter
    noise: float
    raman_course: tuple[np.ndarray, np.ndarray]  # each excitation, and the height of its Raman peak
    shift: float  # of that peak, per cm

    @property
    def is_solvent(self) -> bool:
        return self.fluorescence < FAINT * self.raman

    @property
    def is_dirty(self) -> bool:
        return self.fluorescence > self.raman > 0

    @property
    def is_pure_solvent(self) -> bool:
        return self.fluorescence < PURE * self.raman


def solvent_shift(eem: np.ndarray, emission: np.ndarray, excitation: np.ndarray) -> float:
    """Water's, unless most scans show another. A band of fluorescence does not move with the excitation."""
    scans = np.unique(np.abs(excitation[:, None] - np.linspace(300, 400, 5)).argmin(axis=0))
    shifts = [raman_shift(emission, eem[:, scan], excitation[scan]) for scan in scans]
    usual = float(np.median(np.nan_to_num(shifts, nan=WATER_SHIFT)))
    return usual if is_other_solvent(usual) else WATER_SHIFT


def raman_heights(eem: np.ndarray, emission: np.ndarray, excitation: np.ndarray, shift: float) -> np.ndarray:
    """At each excitation. The instrument's wavelengths may be off by a few nm."""
    middles = raman_peak(excitation, shift) + np.arange(-4, 5)[:, None]
    before, peak, after = (along_band(eem, emission, middles + to) for to in (-FLANK, 0, FLANK))
    heights = peak - (before + after) / 2
    return heights[np.nan_to_num(heights)[:, excitation >= 300].sum(axis=1).argmax()]


def levels(eem: np.ndarray, emission: np.ndarray, excitation: np.ndarray) -> Levels:
    shift = solvent_shift(eem, emission, excitation)
    inside = fluorescent_cells(emission, excitation, shift) & np.isfinite(eem)
    inside &= (excitation >= 250) & (excitation <= 450)
    patches = (emission[:, None] // PATCH * 100 + excitation // PATCH)[inside]
    names, sizes = np.unique(patches, return_counts=True)
    cells, course = eem[inside], raman_heights(eem, emission, excitation, shift)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of no cells, NaN
        medians = [np.median(cells[patches == name]) for name in names[sizes >= np.median(sizes) / 2]]
        heights = course * (excitation / 350) ** 5  # about level, then
        heights = heights[(excitation >= 300) & (excitation <= 400)]
        height = np.nanmedian(heights)
        is_clear = height > 2 * np.nanmedian(np.abs(heights - height))
        noise = np.nanmedian(np.abs(np.diff(np.where(inside, eem, np.nan), 2, axis=0))) / 1.65
    raman = height if is_clear or np.isnan(height) else 0.0
    return Levels(
        float(raman), float(max(medians, default=np.nan)), float(noise), (excitation, course), shift
    )


def distance_from_true_raman(excitation: np.ndarray, heights: np.ndarray) -> float:
    """The relative scatter of the heights about the power law that they follow on a corrected instrument."""
    used = (excitation >= 270) & (excitation <= 420) & (heights > 0)
    if used.sum() < 5 or np.ptp(excitation[used]) < 80:
        return np.nan
    return float(np.std(np.log(heights[used] * excitation[used] ** TRUE_POWER)))
