"""New slices: each gets its own profiles Bₖ, which keep what the structure ties, such as BₖᴴBₖ or the
shapes.
"""

from dataclasses import replace

import numpy as np

from cpdsl import ir
from cpdsl.kernels.layout import along
from cpdsl.kernels.linalg import unit_columns
from cpdsl.result import Result
from cpdsl.solve.rough_baseline import without_baselines
from cpdsl.summands import all_cp_terms


def with_fitted_structure(model: ir.Model, stored: Result) -> ir.Model:
    """And with a start for each such tensor."""
    constraints, init = list(model.constraints), {}
    for term in all_cp_terms(without_baselines(model)):
        if not term.varying:
            continue
        mode, across = term.varying.mode, term.varying.across
        name = term.factor_names[mode]
        factors = stored.led_by(name).factors(term.name)
        sliced, scores, spectra = (np.nan_to_num(factors[n]) for n in (mode, across, 3 - mode - across))
        sizes = [axis.size for axis in model.matrices[name].slice_axes]
        if kind := term.varying.structure.rule:
            axes = stored[name].slice_axes
            fitted = kind.on([axis.positions for axis in axes], term.varying.options)
            rule = fitted.for_new_slices(sliced, scores)
            for rows in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]):
                constraints.append(ir.Constraint(term.factors[mode].take(rows), rule, term.varying.origin))

        values = term.data.whole()
        for n, scale in term.data.scaling.items():
            values = values / along(scale, 3, n)
        values = np.moveaxis(values, (across, mode), (0, 1))
        profiles, amounts = _least_squares_start(values, sizes, spectra, sliced, scores)
        init[name] = np.vstack(profiles)
        if term.factor_rows[across] is None:
            init[term.factor_names[across]] = amounts / (term.weights.evaluate({}) if term.weights else 1)
    settings = replace(model.settings, init=init, starts=1) if init else model.settings
    return replace(model, constraints=tuple(constraints), settings=settings)


def _least_squares_start(
    values: np.ndarray, sizes: list[int], spectra: np.ndarray, stored: np.ndarray, scores: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each slice's profiles and scores without the cross-product, which random starts would often miss."""
    lengths, profiles, amounts = np.linalg.norm(stored, axis=1).max(axis=0).clip(1e-300), [], []
    stacked = stored.reshape(-1, len(lengths))
    crossed, totals = (
        (units := unit_columns(stacked.T)) @ units.conj().T,
        units.sum(axis=1) / len(stacked) ** 0.5,
    )
    products = (spectra.conj()[:, :, None] * spectra[:, None]).reshape(len(spectra), -1)
    for cells, size in zip(values, sizes, strict=True):
        seen, filled = ~np.isnan(cells[:size]), np.nan_to_num(cells[:size])
        grams = ((seen[:1] if (seen == seen[0]).all() else seen) @ products).reshape(-1, *crossed.shape)
        free = (np.linalg.pinv(grams, hermitian=True) @ (filled @ spectra.conj())[..., None])[..., 0]
        amount = np.linalg.norm(free, axis=0) / lengths
        if (scores.real < 0).any():
            amount = amount * _signs(free, crossed, totals)
        profiles.append(free / np.where(amount == 0, 1, amount))
        amounts.append(amount)
    return profiles, np.array(amounts)


def _signs(free: np.ndarray, crossed: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Those that come nearest to the stored cross-product; where it hardly tells, peaks point as stored."""
    units = unit_columns(free.T)
    upright = (units.sum(axis=1) * totals.conj()).real / np.sqrt(len(free))
    alike = ((units.conj() @ units.T) * crossed).real + 0.01 * np.outer(upright, upright)
    signs = np.where(np.linalg.eigh(alike)[1][:, -1] < 0, -1, 1)
    return signs if signs @ upright >= 0 else -signs
