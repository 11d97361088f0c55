"""Factors of which one may be a matrix for each slice, as under `parafac2`.

Such a factor is `[slice, row, component]`, and any other `[row, component]`. The slices are the rows of the
mode `sample`. With scores a, that factor b and the third c, the model is

    x[k, j, l] = Σ_r a[k, r] b[k, j, r] c[l, r].

Other modules take a factor for an array with or without a slice axis, and leave the rest to this one.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.kernels.layout import squarest, within_slices
from cpdsl.kernels.linalg import along_mode, khatri_rao, mttkrps

Factors = Sequence[np.ndarray]

_MOST_PRODUCTS = 64  # of pairs of columns at a time


def by_column(factors: Factors) -> list[np.ndarray]:
    """As `[component, row]` in memory too, where Khatri-Rao products are several times as quick."""
    return [np.ascontiguousarray(factor.mT) for factor in factors]


def sliced_mode(factors: Factors) -> int | None:
    orders = [factor.ndim for factor in factors]
    return orders.index(3) if 3 in orders else None


def _order(factors: Factors, sample: int) -> tuple[int, int, int] | None:
    """The modes of a, b and c."""
    mode = sliced_mode(factors)
    return None if mode is None else (sample, mode, 3 - mode - sample)


def declared_order(term: ir.Term) -> tuple[int, int, int] | None:
    """The same, before there are any factors."""
    modes = term.varying_modes
    return modes and (modes[1], modes[0], 3 - sum(modes))


def unstack(
    stacked: np.ndarray, sizes: Sequence[int], padding: float, length: int | None = None
) -> np.ndarray:
    """From matrices of these sizes, one below the other."""
    within = within_slices(sizes, length)
    slices = np.full((*within.shape, stacked.shape[1]), padding, dtype=stacked.dtype)
    slices[within] = stacked
    return slices


def evaluated(term: ir.Term, unknowns: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """A term's factors. Short slices are padded with zeros, and so is every row without data."""
    factors = [expr.evaluate(unknowns) for expr in term.factors]
    seen = [counts > 0 for counts in term.data.survey.observed_by_row]
    if order := declared_order(term):
        sample, mode, _ = order
        factors[mode] = unstack(factors[mode], term.slice_sizes, 0.0, term.data.shape[mode])
        seen[mode] = seen[sample][:, None] & seen[mode]
    return [np.where(rows[..., None], factor, 0) for factor, rows in zip(factors, seen, strict=True)]


def scaled_factors(factors: Factors, scaling: Mapping[int, np.ndarray]) -> list[np.ndarray]:
    """Reported factors, as they model the data after `normalize` and `scale`."""
    return [each * scaling[mode][:, None] if mode in scaling else each for mode, each in enumerate(factors)]


def rows_with_data(term: ir.Term) -> list[np.ndarray]:
    """For each factor as the term has it, with its slices one below the other."""
    seen = [counts > 0 for counts in term.data.survey.observed_by_row]
    if (order := declared_order(term)) and term.data.survey.observed_by_cell is None:
        seen[order[1]] = np.ones(sum(term.slice_sizes), bool)
    elif order:
        in_slices = ~np.isnan(term.data.whole()).transpose(order).all(axis=2)
        seen[order[1]] = in_slices[within_slices(term.slice_sizes, term.data.shape[order[1]])]
    return seen


def multiply_out(factors: Factors, sample: int = 0) -> np.ndarray:
    """The tensor that factors model."""
    if not (order := _order(factors, sample)):
        split, columns = squarest(shape := tuple(map(len, factors))), by_column(factors)
        return (khatri_rao(columns[:split]).T @ khatri_rao(columns[split:])).reshape(shape)
    scores, profiles, spectra = (factors[mode] for mode in order)
    return np.moveaxis((profiles * scores[:, None]) @ spectra.T, (0, 1, 2), order)


def side_by_side(summands: Sequence[Factors]) -> list[np.ndarray]:
    """A sum of models as one model. Where one has a matrix for each slice, the others repeat theirs."""
    joined = []
    for own in zip(*summands, strict=True):
        rows = np.broadcast_shapes(*(factor.shape[:-1] for factor in own))
        joined.append(np.concatenate([np.broadcast_to(f, (*rows, f.shape[-1])) for f in own], axis=-1))
    return joined


def take_rows(factors: Factors, rows: Sequence[Any], sample: int) -> list[np.ndarray]:
    """The factors that model part of the tensor. `rows` has an index for each of the first modes."""
    rows = [*rows, *[slice(None)] * (len(factors) - len(rows))]
    return [
        (f[rows[sample]] if f.ndim == 3 else f)[..., own, :] for f, own in zip(factors, rows, strict=True)
    ]


def as_cp(tensors: Factors, factors: Factors, sample: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Tensors and a plain CP model of them: slices, one below the other, make a matrix with two factors."""
    if not (order := _order(factors, sample)):
        return list(tensors), list(factors)
    scores, profiles, spectra = (factors[mode] for mode in order)
    stacked = [tensor.transpose(order).reshape(-1, len(spectra)) for tensor in tensors]
    return stacked, [(profiles * scores[:, None]).reshape(-1, scores.shape[1]), spectra]


def mttkrp(tensor: np.ndarray, factors: Factors, mode: int, sample: int) -> np.ndarray:
    """`[row, component]`: each row of a mode that all slices share, times the other modes' factors."""
    if not (order := _order(factors, sample)):
        return next(mttkrps(tensor, by_column(factors), [mode])).T
    scores, profiles, spectra = (factors[at] for at in order)
    if mode == sample:
        return ((tensor.transpose(order) @ spectra) * profiles).sum(axis=1)
    return ((tensor.transpose(order).mT @ profiles) * scores[:, None]).sum(axis=0)


def row_information(weights: np.ndarray, factors: Factors, mode: int, sample: int) -> np.ndarray:
    """`[row, component, component]`: G = Σ w k̄ kᵀ over a row's cells, with k the other factors' products."""
    rank, weights = factors[0].shape[-1], weights.astype(float, copy=False)
    first, second = np.nonzero(np.tri(rank, dtype=bool))
    gram = np.empty((weights.shape[mode], rank, rank), np.result_type(*factors))
    for at in range(0, len(first), step := max(rank, _MOST_PRODUCTS)):
        r, s = first[at : at + step], second[at : at + step]
        gram[:, r, s] = sums = mttkrp(weights, [f[..., r].conj() * f[..., s] for f in factors], mode, sample)
        gram[:, s, r] = sums.conj()
    return gram


def whole_information(factors: Factors, mode: int) -> np.ndarray:
    """G of a row whose cells all have weight 1, with the mean over any slices."""
    grams = [f.conj().mT @ f for at, f in enumerate(factors) if at != mode]
    return np.prod([gram.reshape(-1, *gram.shape[-2:]).mean(axis=0) for gram in grams], axis=0)


def project(tensor: np.ndarray, matrices: Factors, sample: int = 0) -> np.ndarray:
    """Each mode times its `[row, component]` matrix, the longest first so that the tensor shrinks at once."""
    modes = sorted(range(tensor.ndim), key=lambda mode: -tensor.shape[mode])
    if order := _order(matrices, sample):
        tensor = np.moveaxis(matrices[order[1]].mT @ tensor.transpose(order), (0, 1, 2), order)
        modes.remove(order[1])
    for mode in modes:
        tensor = along_mode(matrices[mode].T, tensor, mode)
    return tensor


def slice_violations(
    term: ir.Term, unknowns: Mapping[str, np.ndarray]
) -> Iterator[tuple[ir.Origin, float, float]]:
    """How far the slices are from what their structure asks, and how far they may be."""
    if term.varying and (order := declared_order(term)):
        slices = unstack(term.factors[order[1]].evaluate(unknowns), term.slice_sizes, 0.0)
        seen = np.flatnonzero(term.data.survey.observed_by_row[order[0]])
        if rule := term.slice_rule(seen):
            slices = slices[seen, : max(np.array(term.slice_sizes)[seen])]
            yield term.varying.origin, rule.spread(slices), rule.tolerance


def as_parafac2(
    factors: Factors, sample: int, sizes: Sequence[int]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The factors a, F and c, and the projections P_k with orthonormal columns, such that b_k = P_k F."""
    scores, profiles, spectra = (factors[mode] for mode in _order(factors, sample) or ())
    slices = [np.nan_to_num(padded[:size]) for padded, size in zip(profiles, sizes, strict=True)]
    squares, directions = np.linalg.eigh(np.mean([part.conj().T @ part for part in slices], axis=0))
    shared = np.sqrt(squares.clip(0))[:, None] * directions.conj().T
    polar = [np.linalg.svd(part @ shared.conj().T, full_matrices=False) for part in slices]
    return [scores, shared, spectra], [left @ right for left, _, right in polar]
