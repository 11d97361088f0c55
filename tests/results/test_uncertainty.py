"""Standard errors against a dense information matrix and against simulated truths."""

from unittest import mock

import error_bars
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from planted import HEAD, cells, codes, factors, fit, noisy, spectra
from scipy.linalg import null_space
from scipy.optimize import curve_fit

import cpdsl
from cpdsl.constraints.cross_product import SharedCrossProduct
from cpdsl.constraints.norms import Norm
from cpdsl.constraints.orthogonal import Orthogonal
from cpdsl.constraints.patterns import EqualEntries
from cpdsl.constraints.sparsity import LowRank, Sparse
from cpdsl.constraints.sums import Sum
from cpdsl.constraints.tangent import probed_basis
from cpdsl.report import render
from cpdsl.uncertainty import partition


def dense_errors(found, sd):
    """From the whole Jacobian, with the columns of every factor but the first held at unit length."""
    columns, lengths = [], []
    for mode, factor in enumerate(found):
        for entry in np.eye(factor.size).reshape(-1, *factor.shape):
            columns.append((cells(*found[:mode], entry, *found[mode + 1 :]) / sd).ravel())
            lengths.append(np.outer(np.arange(1, len(found)) == mode, (entry * factor).sum(axis=0)).ravel())
    free = null_space(np.array(lengths).T)
    return np.linalg.norm(free @ np.linalg.pinv(np.array(columns).T @ free), axis=1)


@settings(max_examples=5, phases=[Phase.generate], deadline=None, derandomize=True)
@given(st.lists(st.integers(4, 6), min_size=3, max_size=4), st.integers(1, 2), st.integers(0, 99))
def test_errors_are_those_of_the_whole_information_matrix(shape, rank, seed):
    rng, names = np.random.default_rng(seed), "ABCD"[: len(shape)]
    data, sd = cells(*(rng.standard_normal((n, rank)) for n in shape)), rng.uniform(0.01, 0.1, shape)
    data[rng.random(shape) < 0.1] = np.nan
    text = f"tensor X({', '.join(names.lower())})\nknown E\nX ~ cp({', '.join(names)}, rank={rank})\n"
    with mock.patch.object(partition, "_CHUNK_ENTRIES", 4):
        result = cpdsl.parse(text + "sd(X) = E\nuncertainty(X)").fit({"X": data, "E": sd})
    expected = dense_errors(factors(result, names), np.where(np.isnan(data), np.inf, sd))
    found = np.concatenate([result.extras[f"uncertainty/{name}"].ravel() for name in names])
    assert np.allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("shape", [(9, 4, 3), (3, 9, 4)])
@pytest.mark.parametrize("modes, kind", [("time, mz", "areas"), ("emission, excitation", "fmax")])
def test_areas_and_fmax_have_the_errors_that_the_cells_pass_on(shape, modes, kind):
    rng, sd = np.random.default_rng(2), 0.01
    data = cells(*(rng.uniform(0.1, 1, (n, 2)) ** 2 for n in shape))
    text = f"tensor X(sample, {modes})\nX ~ cp(A, B, C, rank=2)\nsd(X) = {sd}\nuncertainty(X)"
    with mock.patch.object(partition, "_CHUNK_ENTRIES", 4):
        result = cpdsl.parse(text).fit({"X": data})
    found, of_cells, of_amounts = factors(result), [], []

    def amounts(a, b, c):
        return a * np.trapezoid(b, axis=0) * c.sum(axis=0) if kind == "areas" else a * b.max(0) * c.max(0)

    for mode, factor in enumerate(found):
        for step in 1e-7 * np.eye(factor.size).reshape(-1, *factor.shape):
            moved = [*found[:mode], factor + step, *found[mode + 1 :]]
            of_cells.append((cells(*moved) - cells(*found)).ravel())
            of_amounts.append((amounts(*moved) - amounts(*found)).ravel())
    passed_on = np.linalg.pinv(of_cells, 1e-6) @ of_amounts
    assert np.allclose(result.tables[kind].cells, amounts(*found))
    assert np.allclose(
        np.ravel(result.tables[f"uncertainty_{kind}"].cells), sd * np.linalg.norm(passed_on, axis=0), 1e-3
    )


@pytest.mark.parametrize(
    "rule",
    [
        Sum("row", 1, 1),
        Norm("column", 1, 1),
        Orthogonal(1, 1),
        LowRank(2),
        Sparse("column", 3),
        EqualEntries(np.add.outer(np.arange(3), np.arange(8))),
        SharedCrossProduct(2),
    ],
    ids=repr,
)
def test_a_tangent_spans_what_the_projection_keeps(rule, rng):
    values = rule.prox(rng.standard_normal((3, 8)))
    tangent, expected = rule.tangent(values), probed_basis(rule.prox, values)
    own = (
        null_space(tangent.held.toarray())[: values.size]
        if tangent.basis is None
        else tangent.basis.toarray()
    )
    assert np.linalg.matrix_rank(own) == expected.shape[1]
    assert np.allclose(expected @ (expected.T @ own), own, atol=1e-4)


@pytest.mark.parametrize("case", ["all three, noise not stated", "predict"])
def test_intervals_cover_the_truth(case):
    assert all(0.91 < share < 0.985 for share in error_bars.coverage(case, range(8)).values())


def test_parameters_have_the_errors_of_nonlinear_regression_unasked(rng):
    times = np.arange(200.0)
    decay = 5 * np.exp(-times / 30) + 0.05 * rng.standard_normal(200)
    model = cpdsl.parse("tensor X(sample, time)\nX ~ cp(A, B, rank=1)\nexponential(B)")
    _, (_, lifetime, sd) = next(model.fit({"X": decay[None]}).tables["parameters"].lines())
    best, covariance = curve_fit(lambda t, size, life: size * np.exp(-t / life), times, decay, [5, 30])
    assert lifetime == pytest.approx(best[1], rel=1e-4)
    assert sd == pytest.approx(covariance[1, 1] ** 0.5, rel=0.2)


def test_a_scale_that_nothing_settles_is_no_error(rng):
    truth = [rng.random((8, 3)), rng.random((9, 3)), rng.random(12)[np.add.outer(range(10), range(3))]]
    result = fit("hankel(C)\nuncertainty(X)", noisy(cells(*truth), rng, 0.005))
    assert max(map(max, result.summary["analyses"]["uncertainty"]["relative_error"].values())) < 0.05


def test_what_no_cell_determines_has_an_endless_error(rng):
    data = noisy(cells(*spectra(rng, (8, 12, 10), 3)), rng, 0.005)
    kept, data[:, 4] = data[0, 4, 5], np.nan
    data[0, 4, 5] = kept
    result = fit("uncertainty(X)", data)
    assert np.isinf(result.extras["uncertainty/B"][4]).all() and "imprecise" in codes(result)


@pytest.mark.parametrize(
    ("data", "reason"), [(np.ones((3, 4, 5)) * 1j, "complex"), (np.ones((2, 1700, 1700)), "limit is 5,000")]
)
def test_what_cannot_be_done_is_refused_before_the_fit(data, reason):
    with pytest.raises(cpdsl.CpdslError, match=reason):
        cpdsl.parse(HEAD.format(rank=3) + "uncertainty(X)").check({"X": data})


def test_errors_are_stored_drawn_and_given_to_new_samples(tmp_path, rng):
    data = noisy(cells(*spectra(rng, (9, 14, 10), 3)), rng)
    np.save(tmp_path / "x.npy", data[:8])
    (tmp_path / "model.yaml").write_text(
        "tensors:\n  X: {file: x.npy, modes: [sample, emission, excitation], factors: [A, B, C], rank: 3}\n"
        "analyses:\n  - uncertainty(X)\n"
    )
    cpdsl.load(tmp_path / "model.yaml").fit().save(tmp_path / "out")
    result = cpdsl.open_result(tmp_path / "out")
    written = np.loadtxt(tmp_path / "out/tables/uncertainty_A.csv", delimiter=",", skiprows=1)[:, 1:]
    assert np.allclose(written, result.extras["uncertainty/A"])
    page = render(result)
    assert 'class="errors"' in page and 'class="band"' in page and "They leave out" in page
    new = result.predict({"X": data[8:]}).extras["uncertainty/A"]
    assert np.allclose(new, written.mean(axis=0), rtol=0.5)
