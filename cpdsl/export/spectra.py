"""Resolved spectra, for matching against OpenFluor or a library of mass spectra."""

import math
from pathlib import Path

import numpy as np

from cpdsl.errors import CpdslError, mistake
from cpdsl.report.methods import methods, preparation, software
from cpdsl.result import FittedTensor, Result, printable

_OPENFLUOR_KEYS = (
    *("name", "creator", "email", "doi", "reference", "unit", "toolbox", "date", "fluorometer", "nSample"),
    *("constraints", "validation", "methods", "preprocess", "sources", "ecozones", "description"),
)
_NANOMETRES = (100, 3000)
_BASE_PEAK = 999
_A_MINUTE = {"s": 60, "min": 1}


def _unsuitable(message: str, remedy: str) -> CpdslError:
    return mistake("unsuitable-format", message, remedy)


def _spectra(result: Result, tensor: FittedTensor, mode: int) -> tuple[np.ndarray, np.ndarray]:
    """The axis, ascending, and the loadings with their peaks pointing up."""
    matrix = result[tensor.factor_names[mode]]
    if matrix.axis is None:
        remedy = f"Attach them in the model file: load(..., axes={{{tensor.modes[mode]}: ...}})."
        raise _unsuitable(f"The mode {tensor.modes[mode]} of {tensor.name} has no axis values.", remedy)
    if np.iscomplexobj(matrix.values):
        raise _unsuitable(f"{matrix.name} is complex, and spectra are not.", "Export to xlsx or mat instead.")
    rows = np.argsort(matrix.axis, kind="stable")
    rows = rows[~np.isnan(matrix.values[rows]).all(axis=1)]
    loadings = np.nan_to_num(matrix.values[rows])
    return matrix.axis[rows], loadings * np.where(loadings.max(axis=0) < -loadings.min(axis=0), -1, 1)


def openfluor(result: Result) -> bytes:
    """Of the first tensor that holds fluorescence, interpolated to whole nanometres."""
    tensor = next((each for each in result.tensors.values() if each.roles.emission is not None), None)
    if tensor is None or tensor.roles.emission is None or tensor.roles.excitation is None:
        message = "OpenFluor takes fluorescence models, and no tensor here has emission and excitation modes."
        raise _unsuitable(message, "Name the modes so: tensor X(sample, emission, excitation).")
    split_half = result.assessment.split_half
    known = {
        "name": Path(result.record.model_name).stem,
        "toolbox": software(result),
        "nSample": str(np.count_nonzero(tensor.observed[tensor.roles.sample])),
        "constraints": ", ".join(entry.statement for entry in result.assessment.constraints),
        "validation": "split-half" if split_half and split_half.passed else "",
        "methods": methods(result),
        "preprocess": preparation(result, tensor.name),
    }
    lines = ["#", "# Fluorescence Model", "#"]
    lines += [f"{key}\t{printable(known.get(key, ''))}" for key in _OPENFLUOR_KEYS]
    lines += ["#", "# Excitation/Emission (Ex, Em), wavelength (nm), component[n] (intensity)", "#"]
    for tag, mode in (("Ex", tensor.roles.excitation), ("Em", tensor.roles.emission)):
        axis, loadings = _spectra(result, tensor, mode)
        # Whichever mode carries the scale, a spectrum has none here.
        loadings = loadings / np.linalg.norm(loadings, axis=0).clip(np.finfo(float).tiny)
        if axis[0] < _NANOMETRES[0] or axis[-1] > _NANOMETRES[1]:
            message = (
                f"{tensor.modes[mode]} runs from {axis[0]:g} to {axis[-1]:g}, which cannot be nanometres."
            )
            raise _unsuitable(message, "Attach the wavelengths with axes= in load(...).")
        # Instruments report 250.02 for 250; such an end is kept.
        grid = np.arange(math.ceil(axis[0] - 0.1), math.floor(axis[-1] + 0.1) + 1)
        values = np.column_stack([np.interp(grid, axis, column) for column in loadings.T])
        lines += [
            "\t".join([tag, str(at), *(f"{v:.8f}" for v in row)])
            for at, row in zip(grid, values, strict=True)
        ]
    return ("\n".join(lines) + "\n").encode()


def msp(result: Result) -> bytes:
    """NIST's text format, with each base peak at 999. Peaks that round to nothing are left out."""
    entries = []
    for place, tensor in (each for whole in result.tensors.values() for each in enumerate(whole.terms)):
        if tensor.roles.mass is None:
            continue
        masses, loadings = _spectra(result, tensor, tensor.roles.mass)
        suffix = f"_{tensor.factor_names[tensor.roles.sample]}" if place else ""
        peaks = result.tables.get(result.table_name("peaks", tensor.name) + suffix)
        for at, column in enumerate(loadings.T):
            heights = np.rint(_BASE_PEAK * column / (column.max() or 1.0)).astype(int)
            name = result[tensor.factor_names[tensor.roles.mass]].column_names[at]
            name = f"{tensor.name}{suffix} {name}" if name == f"component {at + 1}" else name
            lines = [f"Name: {printable(name)}"]
            if peaks and result.assessment.intervals and (per := _A_MINUTE.get(tensor.axes[1].unit)):
                lines.append(f"RetentionTime: {float(peaks.cells[at][0] or 0) / per:.5g}")
            if peaks:
                lines.append(f"Comments: apex at {printable(peaks.header[1])} {peaks.cells[at][0]:g}")
            lines.append(f"Num Peaks: {np.count_nonzero(heights > 0)}")
            lines += [
                f"{mass:.10g} {height}" for mass, height in zip(masses, heights, strict=True) if height > 0
            ]
            entries.append("\n".join(lines) + "\n\n")
    if not entries:
        message = "MSP holds mass spectra, and no tensor here has a mode of masses."
        raise _unsuitable(message, "Name that mode mz, or export other spectra to xlsx.")
    return "".join(entries).replace("\n", "\r\n").encode()
