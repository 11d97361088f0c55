"""The same model with some samples, or some cells, left out."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from cpdsl import ir
from cpdsl.data.prepare.slabwise import SlabFunction, mapped, part, taken
from cpdsl.kernels.layout import along
from cpdsl.studies.resampling.row_cut import has_independent_rows, with_slices, without_unused_rows
from cpdsl.studies.slices import counts_slices
from cpdsl.summands import cp_terms

TensorMode = tuple[str, int]  # a tensor, and one of its modes


def with_values(term: ir.Term, change: SlabFunction) -> ir.Term:
    return replace(term, data=replace(term.data, values=mapped(term.data.values, change)))


def term_named(model: ir.Model, name: str) -> ir.Term:
    return next(term for term in model.terms if term.name == name)


def measured_rows(term: ir.Term, mode: int) -> np.ndarray:
    return np.flatnonzero(term.data.survey.observed_by_row[mode])


def groups_everywhere(model: ir.Model, place: TensorMode, groups: np.ndarray) -> dict[TensorMode, np.ndarray]:
    """A sample is in the same group in every tensor that has it, so that it is left out of all of them."""
    first, mode = term_named(model, place[0]), place[1]
    by_name = dict(zip(first.data.axes[mode].names(), groups.tolist(), strict=True))
    count, factor = groups.max() + 1, first.factor_names[mode]
    found = {}
    for term in model.terms:
        for at, axis in enumerate(term.data.axes):
            if not term.varies(at) and (
                term.factor_names[at] == factor or term.modes[at] == first.modes[mode]
            ):
                own = np.array([by_name.get(name, -1) for name in axis.names()])
                found[term.name, at] = np.where(own < 0, np.arange(axis.size) % count, own)
    return found | {place: groups}


def keeping(model: ir.Model, kept: Mapping[TensorMode, np.ndarray]) -> ir.Model:
    """A factor whose rows a statement ties together keeps them all, so that the statement keeps its
    meaning.
    """
    terms = []
    sliced: dict[str, np.ndarray] = {}
    scores: dict[ir.Unknown, None] = {}
    for term in model.terms:
        for mode in range(len(term.modes)):
            if (keep := kept.get((term.name, mode))) is None:
                continue
            own = cp_terms(term)
            varying = [each.factor_names[each.varying.mode] for each in own if each.varying]
            is_free = all(has_independent_rows(model, each.factors[mode]) for each in own)
            if any(counts_slices(each, mode) for each in own):
                sliced |= dict.fromkeys(varying, keep)
            # On disk, a mask would cost a second pass.
            elif varying or (not is_free and isinstance(term.data.values, np.ndarray)):
                term = with_rows(term, mode, keep)
                continue
            term = _cut_down(term, mode, np.flatnonzero(keep))
            scores |= {each.factors[mode].unknowns[0]: None for each in own if is_free}
        terms.append(term)
    model = replace(model, terms=tuple(terms))
    for factor, keep in sliced.items():
        model = with_slices(model, factor, keep)
    return reduce(without_unused_rows, scores, model)


def with_rows(term: ir.Term, mode: int, keep: np.ndarray) -> ir.Term:
    """The other rows of the mode are missing."""
    return with_values(term, partial(_only, along(keep, len(term.modes), mode)))


def _only(keep: np.ndarray, slab: np.ndarray, rows: slice) -> np.ndarray:
    return np.where(part(keep, rows), slab, np.nan)


def _cut_down(term: ir.Term, across: int, slices: np.ndarray) -> ir.Term:
    data, noise = term.data, term.noise
    slice_axes = (
        tuple(data.slice_axes[n] for n in slices) if data.slice_axes and across == 0 else data.slice_axes
    )
    rows = {across: slices}
    if data.ragged_mode is not None:  # the longest slice may have gone
        rows[data.ragged_mode] = np.arange(max(axis.size for axis in slice_axes))
    values, cell_sd, axes = data.values, noise.cell_sd, list(data.axes)
    for mode, chosen in rows.items():
        values, axes[mode] = taken(values, mode, chosen), axes[mode].take(chosen)
        cell_sd = None if cell_sd is None else cell_sd.take(chosen, mode)

    def cut(vectors: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        return {mode: vector[rows.get(mode, slice(None))] for mode, vector in vectors.items()}

    covariance = {n: c[np.ix_(rows[n], rows[n])] if n in rows else c for n, c in noise.covariance.items()}
    return replace(
        _with_factor_rows(term, across, slices),
        data=replace(data, values=values, axes=tuple(axes), slice_axes=slice_axes, scaling=cut(data.scaling)),
        noise=replace(noise, cell_sd=cell_sd, mode_sd=cut(noise.mode_sd), covariance=covariance),
    )


def _with_factor_rows(term: ir.Term, mode: int, rows: np.ndarray) -> ir.Term:
    factors, places = list(term.factors), list(term.factor_rows)
    factors[mode] = factors[mode].take(rows)
    places[mode] = rows if (place := places[mode]) is None else place[rows]
    added = tuple(_with_factor_rows(each, mode, rows) for each in term.added)
    return replace(term, factors=tuple(factors), factor_rows=tuple(places), added=added)
