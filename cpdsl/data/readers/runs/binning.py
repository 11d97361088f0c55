"""Lists of masses and counts as a matrix of scans by whole masses; and several scans as one."""

from dataclasses import replace

import numpy as np

from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.labelled import Labelled, axis_of
from cpdsl.data.readers.limits import check_fits, too_large
from cpdsl.data.readers.names import is_channel, kind_of
from cpdsl.errors import mistake

MOST_MASS = 20_000
_EDGES = (0.7, 0.6, 0.5)  # organic ions are heavier than their whole mass, so 0.7 is the field's usual edge


def binned(
    file: str,
    seconds: np.ndarray,
    scan: np.ndarray,
    masses: np.ndarray,
    counts: np.ndarray,
    request: LoadRequest,
) -> Labelled:
    """`scan` is the row of each point."""
    written = ~np.isnan(masses) & ~np.isnan(counts)
    scan, masses, counts = scan[written], masses[written], counts[written]
    if not masses.size:
        raise mistake("empty-data", f"The scans of {file} are empty.", "Export it again.")
    if masses.min() < 0 or masses.max() > MOST_MASS:
        raise too_large(f"{file} has masses outside 0 to {MOST_MASS}.", "It may be damaged. Export it again.")
    if "mass_edge" not in request.chosen:
        request.chosen["mass_edge"] = request.get("mass_edge") or _emptiest_edge(masses, counts)
    edge = request.chosen["mass_edge"]
    nominal = np.floor(masses + (1 - edge) + 1e-4)  # 57.7 in single precision is a little less
    grid = np.arange(nominal.min(), nominal.max() + 1)
    shape = (len(seconds), len(grid))
    check_fits(file, shape, request.context)
    cell = scan * len(grid) + (nominal - grid[0]).astype(int)
    values = np.bincount(cell, counts, minlength=shape[0] * shape[1]).reshape(shape)
    note = f"binned to whole masses with mass_edge={edge:g}; a mass that a scan does not list counts 0"
    axes = (axis_of(seconds, "s"), axis_of(grid, "m/z"))
    return Labelled(file, values, axes, ("time", "mass"), notes=(note,), counts=True)


def binned_scans(file: str, seconds: list[float], scans: list[np.ndarray], request: LoadRequest) -> Labelled:
    """Each scan has a row of mass and count for each point."""
    masses, counts = np.concatenate([np.empty((0, 2)), *scans]).T
    scan = np.repeat(np.arange(len(scans)), list(map(len, scans)))
    return binned(file, np.round(seconds, 6), scan, masses, counts, request)


def _emptiest_edge(masses: np.ndarray, counts: np.ndarray) -> float:
    """The usual edge, unless it cuts through far more ions than another, as where the calibration is low."""
    fractions = masses % 1
    cut = [abs(counts[abs(fractions - edge) < 0.075]).sum() for edge in _EDGES]
    return next(edge for edge, ions in zip(_EDGES, cut, strict=True) if ions <= 2 * min(cut))


def with_scans_averaged(run: Labelled, request: LoadRequest) -> Labelled:
    """Areas stay as they are. Scans that are left over at the end are dropped."""
    if (count := request.get("average_scans", 1)) == 1:
        return run
    mode = next((at for at, title in enumerate(run.titles) if kind_of(title) == "time"), 0)
    is_timed = kind_of(run.titles[mode]) == "time" or kind_of((*(request.modes or ()), "", "")[1]) == "time"
    if (
        not is_timed
        or len(run.shape) > 2
        or (times := run.axes[mode].values) is None
        or len(times) < 2 * count
    ):
        raise request.refuse(
            "average_scans", f"{run.name} is no run with {2 * count} times or more.", "Remove it."
        )

    def means(values: np.ndarray) -> np.ndarray:
        return np.asarray(
            values[: len(values) // count * count].reshape(-1, count, *values.shape[1:]).mean(axis=1)
        )

    run = replace(run, values=means(run.array.swapaxes(0, mode)).swapaxes(0, mode))
    return run.with_axis(mode, axis_of(means(times).round(9), run.axes[mode].unit)).noted(
        f"each {count} scans averaged"
    )


def require_trace(file: str, request: LoadRequest) -> None:
    if len(modes := request.modes or ()) > 2 and not any(map(is_channel, modes)):
        message = f"{file} holds one detector's trace and no spectra."
        remedy = "Export the run with its spectra, or load several traces as X(sample, time, channel)."
        raise mistake("no-spectra", message, remedy)
