"""What a result keeps of each fitted tensor."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from cpdsl.constraints.structures import STRUCTURES
from cpdsl.dataset import Axis
from cpdsl.ir import Noise


@dataclass(frozen=True)
class Roles:
    """The position of the mode that plays each part, where there is one."""

    sample: int = 0
    emission: int | None = None
    excitation: int | None = None
    time: int | None = None  # the elution mode of chromatography
    spectrum: int | None = None  # its detector's mode
    mass: int | None = None
    has_samples: bool = True  # False where a time or a wavelength only stands in for them


@dataclass(frozen=True, eq=False)
class SampleView:
    """A small copy of one sample's data and model, as fitted: a curve or a landscape."""

    sample: str
    modes: tuple[str, ...]
    axes: tuple[Axis, ...]
    data: np.ndarray
    model: np.ndarray
    note: str = ""


@dataclass(frozen=True, eq=False)
class FittedBaseline:
    """As `ir.Baseline`. Its `factors` multiply out like a tensor's, to the data's own units."""

    mode: int
    across: int
    degree: int
    rank: int
    factors: tuple[np.ndarray, ...]

    def shapes(self) -> dict[int, np.ndarray]:
        """By mode, those that all samples share, with columns of unit length: the background's spectra."""
        own = (self.mode, self.across)
        return {n: f[:, :: self.degree + 1] for n, f in enumerate(self.factors) if n not in own}


@dataclass(frozen=True, eq=False)
class FittedTensor:
    name: str
    modes: tuple[str, ...]
    axes: tuple[Axis, ...]
    factor_names: tuple[str, ...]
    factor_rows: tuple[np.ndarray | None, ...]  # each data row's place in the named matrix
    weights_name: str = ""
    varying: tuple[int, int] | None = None  # the mode with a matrix for each slice, and the slices' mode
    is_ragged: bool = False
    roles: Roles = field(default_factory=Roles)
    scaling: Mapping[int, np.ndarray] = field(default_factory=dict)  # as in Dataset
    # For each mode, a value for each row; NaN where the row has no observed cell.
    leverage: tuple[np.ndarray, ...] = ()
    residual: tuple[np.ndarray, ...] = ()  # sum of squared residuals
    observed: tuple[np.ndarray, ...] = ()
    worst: tuple[SampleView, ...] = ()
    notes: tuple[str, ...] = ()  # how the data was read and prepared
    # `Solution.noise` without `cell_sd`, which is as large as the data. None in results of 0.1.
    noise: Noise | None = None
    # Each row's part of the objective, where the noise model makes that more than a multiple of `residual`.
    # A deviance is scaled so that Poisson noise gives 1 for each cell, however few the counts.
    loss: tuple[np.ndarray, ...] = ()
    structure: str = "parafac2"  # where a factor varies; results of 0.1 knew no other
    added: tuple["FittedTensor", ...] = ()  # each further cp(...) of a sum
    baseline: FittedBaseline | None = None

    @property
    def terms(self) -> tuple["FittedTensor", ...]:
        """Each cp(...) of its sum."""
        return self, *self.added

    @property
    def title(self) -> str:
        """The model's name in prose."""
        plain = "PARAFAC" if len(self.modes) > 2 else "bilinear"
        return STRUCTURES[self.structure].title if self.varying else plain

    @property
    def estimated_levels(self) -> dict[int, np.ndarray]:
        """The sd of each row, for the modes in which it was estimated."""
        noise = self.noise or Noise()
        return {mode: sd for mode, sd in noise.mode_sd.items() if mode in noise.estimated_rows}

    def mean_loss(self, mode: int) -> np.ndarray:
        """What a cell costs on average in each row, up to a factor that all rows share."""
        return (self.loss or self.residual)[mode] / np.maximum(self.observed[mode], 1)
