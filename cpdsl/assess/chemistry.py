"""The tables that fluorescence and chromatography report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cpdsl.dataset import Axis
from cpdsl.result import FittedTensor, Result, Table


def _peak_rows(factor: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.abs(factor)).argmax(axis=-2)


def fmax(factors: Sequence[np.ndarray], sample_mode: int = 0) -> np.ndarray:
    """Each component's signal at its peak, in each sample: the score times the other modes' maxima."""
    signal = factors[sample_mode]
    for mode, factor in enumerate(factors):
        if mode != sample_mode:
            signal = signal * factor[_peak_rows(factor), np.arange(factor.shape[1])]
    return signal


def amount_weights(result: Result, tensor: FittedTensor) -> dict[int, np.ndarray]:
    """By mode, `[slice, row, column]`: the sums of loadings by which a score becomes an area or Fmax."""
    roles, found = tensor.roles, {}
    for mode, factor in enumerate(result.factors(tensor.name)):
        factor = factor.reshape(-1, *factor.shape[-2:])
        weights = 1.0 * ~np.isnan(factor)
        if roles.time is None:
            weights *= np.arange(factor.shape[1])[:, None] == _peak_rows(factor)[:, None]
        elif mode == roles.time:
            axes = getattr(result[tensor.factor_names[mode]], "slice_axes", [tensor.axes[mode]])
            for own, axis in zip(weights, axes, strict=True):  # the trapezoidal rule
                if len(rows := np.flatnonzero(own.any(axis=1))):
                    times = np.pad(axis.positions[rows], 1, "edge")
                    own[rows] *= (times[2:] - times[:-2])[:, None] / 2
        found[mode] = weights
    del found[roles.sample]
    return found


def by_component(mode: str, axis: Axis, cells: np.ndarray, title: str, note: str) -> Table:
    header = (mode, *(f"component {number + 1}" for number in range(cells.shape[1])))
    return Table(header, axis.names(), cells, title, note)


def field_tables(result: Result) -> dict[str, Table]:
    tables: dict[str, Table] = {}
    for tensor in result.tensors.values():
        for added in tensor.added:
            scores = added.factor_names[added.roles.sample]
            own = replace(result, tensors={**result.tensors, tensor.name: added})
            tables |= {
                f"{name}_{scores}": replace(table, title=f"{table.title}, of the term with {scores}")
                for name, table in _tables_of(own, added).items()
            }
        tables |= _tables_of(result, tensor)
    return tables


def _tables_of(result: Result, tensor: FittedTensor) -> dict[str, Table]:
    if tensor.roles.emission is None and tensor.roles.time is None:
        return {}
    factors = result.factors(tensor.name)
    if any(np.iscomplexobj(factor) for factor in factors):
        return {}
    made = _fluorescence(tensor, factors) if tensor.roles.time is None else _elution(result, tensor, factors)
    return {result.table_name(kind, tensor.name): table for kind, table in made.items()}


def _peaks(tensor: FittedTensor, places: dict[int, np.ndarray], note: str) -> Table:
    def heading(mode: int) -> str:
        axis = tensor.axes[mode]
        unit = axis.unit or ("" if axis.values is not None or tensor.is_ragged else "position")
        return tensor.modes[mode] + (f" ({unit})" if unit else "")

    cells = np.column_stack(list(places.values()))
    rows = tuple(str(number + 1) for number in range(len(cells)))
    return Table(("component", *map(heading, places)), rows, cells, f"Peak positions in {tensor.name}", note)


def _fluorescence(tensor: FittedTensor, factors: list[np.ndarray]) -> dict[str, Table]:
    sample = tensor.roles.sample
    spectral = [mode for mode in (tensor.roles.excitation, tensor.roles.emission) if mode is not None]
    places = {mode: tensor.axes[mode].positions[_peak_rows(factors[mode])] for mode in spectral}
    note = "Each component's intensity at its peak, in the data's own units."
    return {
        "peaks": _peaks(tensor, places, "Where each loading is greatest."),
        "fmax": by_component(
            tensor.modes[sample], tensor.axes[sample], fmax(factors, sample), f"Fmax in {tensor.name}", note
        ),
    }


def _elution(result: Result, tensor: FittedTensor, factors: list[np.ndarray]) -> dict[str, Table]:
    sample, time, spectrum = tensor.roles.sample, tensor.roles.time, tensor.roles.spectrum
    assert time is not None and spectrum is not None
    is_sliced, totals = factors[time].ndim == 3, factors[sample]
    for mode, weights in amount_weights(result, tensor).items():
        totals = totals * np.nansum(weights * factors[mode], axis=1)
    axes = result[tensor.factor_names[time]].slice_axes if is_sliced else [tensor.axes[time]]
    apexes = [
        axis.positions[rows]
        for axis, rows in zip(axes, np.atleast_2d(_peak_rows(factors[time])), strict=True)
    ]
    # A profile means little in a sample that lacks the compound, so each apex is the richest sample's.
    richest = _peak_rows(totals) if is_sliced else 0
    places = {
        time: np.array(apexes)[richest, np.arange(totals.shape[1])],
        spectrum: tensor.axes[spectrum].positions[_peak_rows(factors[spectrum])],
    }
    note = f"The signal, summed over {tensor.modes[spectrum]} and integrated over {tensor.modes[time]}."
    return {
        "peaks": _peaks(tensor, places, "The apex in the richest sample, and the spectrum's maximum."),
        "areas": by_component(
            tensor.modes[sample], tensor.axes[sample], totals, f"Peak areas in {tensor.name}", note
        ),
    }
