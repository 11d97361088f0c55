"""Wavelengths for EEMs whose files lack them: from lists that lie beside them, or from their own scatter."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl.arguments import Between
from cpdsl.data.raman import band_middles
from cpdsl.data.readers import Context
from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.files import DataFile
from cpdsl.data.readers.grids import is_light
from cpdsl.data.readers.loading import read_paths
from cpdsl.data.scatter_widths import along_band
from cpdsl.dataset import Dataset
from cpdsl.errors import CpdslError
from cpdsl.starter.layout import EEM_MODES
from cpdsl.starter.patterns import relative

LISTS = {"emission": "em|emission", "excitation": "ex|exc|excitation"}  # a word of the file's name
STEPS = (0.5, 1, 2, 2.5, 3, 4, 5, 6, 8, 10, 15, 20, 25)  # nm, as people type them into a method
SHORTEST_RIDGE = 40  # nm; a shorter one could be a band that drifts
FOOT = 14  # nm from the top of a band of scatter
MOST_FILES = 6


@dataclass(frozen=True)
class Wavelengths:
    """What `load` must be told. Empty where the files say it themselves."""

    rows: str = ""
    axes: Mapping[str, Path | Between] = field(default_factory=dict)

    def options(self, folder: Path) -> dict[str, Any]:
        axes = {
            side: relative(given, folder) if isinstance(given, Path) else given
            for side, given in self.axes.items()
        }
        return {"rows": self.rows, "axes": axes} if axes else {}


def missing_wavelengths(found: Sequence[DataFile], bulk: Sequence[DataFile]) -> Wavelengths:
    """Only those with which the light lies at longer wavelengths than its excitation."""
    if bulk[0].holds_arrays or bulk[0].member:
        return Wavelengths()
    lists = {
        side: file.path.absolute()
        for side, words in LISTS.items()
        for file in found
        if re.fullmatch(rf"(?i)({words})[\W_]*(ax(is)?|wl|wave\w*|nm)?", file.label)
    }
    some = bulk[:: -(-len(bulk) // MOST_FILES)]
    for rows in LISTS:
        with suppress(CpdslError):
            given = Wavelengths(rows, lists)
            data = _read(some, given)
            emission, excitation = data.axes[1].values, data.axes[2].values
            if emission is None or not is_light(emission, 10):
                continue
            eem = np.nan_to_num(data.whole().real).mean(axis=0)
            if data.axes[2].is_bare and (excitation := excitation_by_scatter(eem, emission)) is not None:
                ends = Between(float(excitation[0]), float(excitation[-1]))
                given = replace(given, axes={**lists, "excitation": ends})
            if excitation is not None and given.axes and _is_stokes_shifted(eem, emission, excitation):
                return given
    return Wavelengths()


def _read(files: Sequence[DataFile], given: Wavelengths) -> Dataset:
    folder = files[0].path.parent.resolve()
    options = {"rows": given.rows} | given.options(folder)
    request = LoadRequest(Context(folder, may_be_one_sample=True), tuple(EEM_MODES), options)
    return read_paths([relative(file.path, folder) for file in files], request)


def _is_stokes_shifted(eem: np.ndarray, emission: np.ndarray, excitation: np.ndarray) -> bool:
    shifts = emission[:, None] - excitation
    above, below = np.abs(eem[shifts > 2 * FOOT]), np.abs(eem[shifts < -2 * FOOT])
    return bool(above.size and (not below.size or above.mean() > below.mean()))


def excitation_by_scatter(eem: np.ndarray, emission: np.ndarray) -> np.ndarray | None:
    """The even steps whose four bands of scatter best cover the ridges of an emission × excitation matrix.

    A ridge is what a cell has over both cells `FOOT` nm away. It counts by its logarithm, so that the faint
    Raman bands can tell Rayleigh scatter from its second order.
    """
    columns, fine = np.arange(eem.shape[1]), np.arange(np.ceil(emission[0]), emission[-1])
    before, middle, after = (
        along_band(eem, emission, fine[:, None] + to + 0 * columns) for to in (-FOOT, 0, FOOT)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        heights = np.nan_to_num(middle - np.fmax(before, after))
        usual = np.nanmedian(np.abs(middle - (before + after) / 2), axis=0)
        ridges = np.nan_to_num(np.log(heights / (5 * usual + 1e-6 * np.abs(eem).max())), neginf=0).clip(0)
    ridges = np.pad(ridges, ((1, 1), (0, 0)))
    best, chosen, seen = 0.0, None, np.empty(0)
    for step in (*STEPS, *np.negative(STEPS)):
        grids = np.arange(180.0, 901)[:, None] + step * columns
        grids = grids[(grids.min(axis=1) >= 180) & (grids.max(axis=1) <= 1000)]
        places = (np.array([*band_middles(grids).values()]) - fine[0] + 1).round().astype(int)
        covered = ridges[places.clip(0, len(ridges) - 1), columns]
        if len(grids) and (scores := covered.sum(axis=(0, 2))).max() > best:
            best, chosen, seen = scores.max(), grids[scores.argmax()], covered[:, scores.argmax()].any(axis=0)
    if chosen is None or seen.sum() < max(5, 0.7 * ridges.any(axis=0).sum(), 0.3 * len(columns)):
        return None
    if np.ptp(chosen[seen]) < SHORTEST_RIDGE:
        return None
    # Monochromators are off by a nm or two, and a method in steps of 5 or 10 nm starts at a round number.
    return chosen if (chosen[1] - chosen[0]) % 5 else 5 * np.round(chosen / 5)
