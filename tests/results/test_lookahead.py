"""The quick array routines of the diagnostics, against their plain definitions."""

from functools import reduce

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cpdsl import dataset
from cpdsl.assess.lookahead import WeightedAls
from cpdsl.result.slices import multiply_out, row_information

shapes = st.lists(st.integers(4, 7), min_size=2, max_size=4)
seeds = st.integers(0, 10**6)
quick = settings(max_examples=25, deadline=None, derandomize=True)


def drawn(rng, shape, is_complex):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)


def rows_and_design(tensor, factors, mode):
    others = [factor for at, factor in enumerate(factors) if at != mode]
    design = [reduce(np.kron, [factor[:, r] for factor in others]) for r in range(factors[0].shape[1])]
    return np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1), np.transpose(design)


@quick
@given(shapes, st.integers(1, 2), st.booleans(), st.booleans(), seeds)
def test_a_sweep_solves_each_row_by_weighted_least_squares(shape, rank, is_complex, is_product, seed):
    rng = np.random.default_rng(seed)
    data, factors = drawn(rng, shape, is_complex), [drawn(rng, (n, rank), is_complex) for n in shape]
    by_row = [rng.uniform(0.1, 9, n) for n in shape]
    weights = reduce(np.multiply.outer, by_row) if is_product else rng.uniform(0.1, 9, shape)
    found = WeightedAls(weights).refitted(data, factors, 1)
    for mode in range(len(shape)):
        rows, design = rows_and_design(data, factors, mode)
        pairs = zip(rows, np.sqrt(rows_and_design(weights, factors, mode)[0]), strict=True)
        factors[mode] = np.array([np.linalg.lstsq(w[:, None] * design, w * row)[0] for row, w in pairs])
    np.testing.assert_allclose(multiply_out(found), multiply_out(factors), atol=1e-5)


@quick
@given(shapes, st.sampled_from([1, 3, 12]), st.booleans(), seeds)
def test_the_information_of_a_row_is_the_gram_matrix_of_its_observed_cells(shape, rank, is_complex, seed):
    rng = np.random.default_rng(seed)
    seen, factors = rng.random(shape) < 0.7, [drawn(rng, (n, rank), is_complex) for n in shape]
    for mode in range(len(shape)):
        rows, design = rows_and_design(seen, factors, mode)
        expected = [design[row].conj().T @ design[row] for row in rows]
        np.testing.assert_allclose(row_information(seen, factors, mode, 0), expected, atol=1e-9)


def test_a_survey_in_blocks_counts_what_is_observed(monkeypatch):
    monkeypatch.setattr(dataset, "CACHED_BYTES", 500)
    values = np.random.default_rng(0).normal(size=(300, 5, 4))
    values[values < -0.5] = values[:, 2, 1] = np.nan
    found, seen = dataset.survey(values), ~np.isnan(values)
    assert np.isclose(found.sum_squares, np.nansum(values**2)) and found.observed == seen.sum()
    assert np.array_equal(found.observed_by_cell, seen.sum(axis=0))
    assert np.array_equal(found.observed_by_row[0], seen.sum(axis=(1, 2)))
