"""The congruence of fitted spectra with a library's, which has an axis and a range of its own."""

import numpy as np

from cpdsl.check.matrices import axes
from cpdsl.dataset import Axis, Dataset
from cpdsl.errors import mistake
from cpdsl.result import Result

_COVERED = 0.7  # of a spectrum's sum of squares: with less in the common range, congruence says too little


def congruences(result: Result, tensor: str, mode: int, library: Dataset) -> dict[str, np.ndarray]:
    """By mode, as `[component, entry]`. OpenFluor's models are compared in excitation and emission."""
    fitted, values = result.tensors[tensor], np.asarray(library.values)
    if values.ndim < 3:
        sides = [(mode, values.reshape(len(values), -1), library.axes[0])]
    elif fitted.roles.excitation is None or fitted.roles.emission is None:
        message = (
            f"OpenFluor's models are of fluorescence, and {tensor} has no emission and excitation modes."
        )
        raise mistake("not-comparable", message, "Name the modes so: tensor X(sample, emission, excitation).")
    else:
        modes = fitted.roles.excitation, fitted.roles.emission
        sides = [(own, side, library.axes[1]) for own, side in zip(modes, values, strict=True)]
    found = {}
    for own, spectra, axis in sides:
        matrix, name, is_mass = result[fitted.factor_names[own]], fitted.modes[own], own == fitted.roles.mass
        if np.iscomplexobj(matrix.values):
            raise mistake("not-comparable", f"{matrix.name} is complex, and spectra are not.")
        if values.ndim == 3 and matrix.axis is None:
            message = f"The mode {name} of {tensor} has no wavelengths."
            raise mistake("not-comparable", message, f"Attach them: load(..., axes={{{name}: ...}}).")
        ours, theirs = matrix.values, _onto(spectra, axis, matrix.rows, name, is_mass)
        ours = ours * np.where(np.nanmax(ours, axis=0) < -np.nanmin(ours, axis=0), -1, 1)
        if is_mass:  # or the base peak alone would decide
            ours, theirs = np.sqrt(ours.clip(0)), np.sqrt(theirs.clip(0))
        found[name] = _cosines(ours, theirs)
    return found


def _onto(spectra: np.ndarray, axis: Axis, wanted: Axis, mode: str, is_mass: bool) -> np.ndarray:
    """NaN where the library has no value; a mass that it does not list is 0."""
    grid, whose = axes.numbers_of(axis), (f"the mode {mode}", "the library")
    if wanted.measured and wanted.values is not None and grid is not None and not is_mass:
        order = np.argsort(grid)
        values = np.column_stack(
            [np.interp(wanted.values, grid[order], c[order], np.nan, np.nan) for c in spectra.T]
        )
        if np.isnan(values).all():
            message = (
                f"The library ({axes.summary(axis)}) does not reach {whose[0]} ({axes.summary(wanted)})."
            )
            raise mistake("not-comparable", message, "Give both in the same unit.")
        return values
    if is_mass and wanted.is_bare and axis.size != wanted.size:
        raise mistake(
            "not-comparable",
            f"The mode {mode} has no masses.",
            f"Attach them: load(..., axes={{{mode}: ...}}).",
        )
    places = axes.match(wanted, axis, whose)
    return np.where((places == axes.ABSENT)[:, None], 0 if is_mass else np.nan, spectra[places])


def pair_sums(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each pair of columns, over the rows that both have: the inner product and each sum of squares."""
    has_left, has_right = 1.0 * ~np.isnan(left), 1.0 * ~np.isnan(right)
    left, right = np.nan_to_num(left), np.nan_to_num(right)
    return np.array(
        [left.conj().T @ right, (np.abs(left) ** 2).T @ has_right, has_left.T @ np.abs(right) ** 2]
    )


def cosines_from(sums: np.ndarray) -> np.ndarray:
    return sums[0] / np.sqrt(sums[1:].real).prod(axis=0).clip(1e-300)


def _cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """0 where the common rows are too few."""
    sums = pair_sums(ours, theirs)
    return cosines_from(sums).clip(0, 1) * (sums[1] >= _COVERED * np.nansum(ours**2, axis=0)[:, None])
