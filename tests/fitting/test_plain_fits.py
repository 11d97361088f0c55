"""CP with no constraint but non-negativity: right answers, and none of the faults of other tools."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import cells, codes, complex_normal, congruence, factors, fit, noisy, peaks, spectra, sse

import cpdsl

POSITIVE = "A >= 0, B >= 0, C >= 0"


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def any_order(data, rank, statements=""):
    names = "ABCDE"[: data.ndim]
    text = f"tensor X({', '.join(names.lower())})\nX ~ cp({', '.join(names)}, rank={rank})\n{statements}"
    result = cpdsl.parse(text).fit(data={"X": data})
    return result, factors(result, names)


@pytest.mark.parametrize(("constraints", "expected"), [("", 1445109.8), (POSITIVE, 1455814.0)])
def test_amino_acids_from_both_syntaxes(shared_data, tmp_path, constraints, expected):
    from scipy.io import loadmat

    path = (shared_data / "amino" / "claus.mat").as_posix()
    (tmp_path / "m.cpd").write_text(
        f'tensor X(sample, emission, excitation) = load("{path}")\nX ~ cp(A, B, C, rank=3)\n{constraints}'
    )
    (tmp_path / "m.yaml").write_text(
        f"tensors:\n  X:\n    file: {path}\n    modes: [sample, emission, excitation]\n"
        f"    factors: [A, B, C]\n    rank: 3\n"
        + (f"constraints:\n  - {constraints}\n" if constraints else "")
    )
    text, yaml = (cpdsl.load(tmp_path / name).fit() for name in ("m.cpd", "m.yaml"))
    assert all(np.array_equal(a, b) for a, b in zip(factors(text), factors(yaml), strict=True))
    assert text.summary["tensors"]["X"]["sse"] == pytest.approx(expected, rel=1e-5)
    correlations = np.corrcoef(text["A"].values.T, loadmat(path)["y"].T)[:3, 3:]
    assert correlations.max(axis=0).min() > 0.998


def test_four_way_kinetic_data_with_missing_cells():
    kinetic = pytest.importorskip("tensorly.datasets").load_kinetic()
    data = np.where(kinetic.missing_values_position, np.nan, kinetic.tensor)
    result, found = any_order(data, 3, "A >= 0, B >= 0, C >= 0, D >= 0")
    assert result.ok
    assert result.summary["tensors"]["X"]["sse"] == pytest.approx(sse(data, cells(*found)), rel=1e-9)
    assert result.summary["tensors"]["X"]["explained_variance"] > 99.5


@pytest.mark.parametrize("shape", [(30, 40), (20, 30, 25), (9, 10, 11, 12), (5, 6, 5, 6, 5), (3, 30, 30)])
def test_any_order_reaches_a_stationary_point_at_least_as_good_as_the_truth(shape, rng):
    truth = [rng.standard_normal((n, 4)) for n in shape]
    data = noisy(cells(*truth), rng)
    result, found = any_order(data, 4)
    assert result.ok
    assert sse(data, cells(*found)) <= sse(data, cells(*truth))
    if len(shape) > 2:
        assert congruence(truth, found) > 0.99
    else:
        assert "not-unique" in codes(result)
        assert sse(data, cells(*found)) == pytest.approx((np.linalg.svd(data)[1][4:] ** 2).sum(), rel=1e-7)


def test_non_negative_fit_meets_the_optimality_conditions(rng):
    data = noisy(cells(*spectra(rng, (30, 40, 25), 4)), rng, 0.1)
    a, b, c = factors(fit(f"{POSITIVE}, fit(tolerance=1e-13)", data, rank=4))
    slope = np.einsum("ijk,ir,kr->jr", cells(a, b, c) - data, a, c) / np.linalg.norm(data) ** 2
    assert (b == 0).any()
    assert np.abs(slope[b > 0]).max() < 1e-7
    assert slope[b == 0].min() > -1e-7


def test_factors_come_in_the_conventional_scale_sign_and_order(rng):
    a, b, c = factors(fit("", noisy(cells(*(rng.standard_normal((n, 3)) for n in (9, 10, 11))), rng)))
    for factor in (b, c):
        assert np.allclose(np.linalg.norm(factor, axis=0), 1)
        assert (factor.sum(axis=0) > 0).all()
    assert (np.diff(np.linalg.norm(a, axis=0)) < 0).all()


@pytest.mark.parametrize("pattern", ["random", "shared", "shared and random", "block"])
@pytest.mark.parametrize("shape", [(12, 14, 13), (60, 45, 40)])
def test_missing_cells_are_left_out_exactly(pattern, shape, rng):
    truth = spectra(rng, shape, 3)
    data = noisy(cells(*truth), rng)
    if "random" in pattern:
        data[rng.random(shape) < 0.3] = np.nan
    if "shared" in pattern:
        data[:, np.abs(np.subtract.outer(range(shape[1]), range(shape[2]))) < 2] = np.nan
    if pattern == "block":
        data[:4, :6] = np.nan
    result = fit(POSITIVE, data)
    model, hidden = cells(*factors(result)), np.isnan(data)
    assert result.ok
    assert result.summary["objective"] == pytest.approx(sse(data, model), rel=1e-9)
    assert result.summary["tensors"]["X"]["sse"] == pytest.approx(sse(data, model), rel=1e-9)
    assert sse(cells(*truth)[hidden], model[hidden]) < 1e-3 * sse(cells(*truth)[hidden], 0)
    plain = fit(f"{POSITIVE}, fit(compress=off)", data)
    assert result.summary["objective"] == pytest.approx(plain.summary["objective"], rel=1e-6)


def test_what_lies_under_a_mask_does_not_matter(rng):
    data, mask = noisy(cells(*spectra(rng, (10, 12, 11), 3)), rng), rng.random((10, 12, 11)) < 0.2
    first, second = (
        factors(fit(POSITIVE, np.ma.array(np.where(mask, v, data), mask=mask))) for v in (0, 1000)
    )
    assert all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def test_a_wholly_missing_row_is_named_and_gets_no_loading(rng):
    data = noisy(cells(*spectra(rng, (10, 12, 11), 3)), rng)
    data[4], data[:, 7] = np.nan, np.nan
    result = fit(POSITIVE, data)
    assert "missing-row" in codes(result)
    assert np.isnan(result["A"]).any(axis=1).nonzero()[0].tolist() == [4]
    assert np.isnan(result["B"]).any(axis=1).nonzero()[0].tolist() == [7]


@pytest.mark.parametrize("rank", [2, 5])
@pytest.mark.parametrize("constraints", ["", POSITIVE])
def test_all_ones_fits_exactly_and_warns(rank, constraints):
    result = fit(constraints, np.ones((2, 3, 4)), rank=rank)
    assert np.allclose(result.reconstruct("X"), 1, atol=1e-7)
    assert "rank-too-high" in codes(result)


@pytest.mark.parametrize("constraints", ["", POSITIVE])
def test_exact_data_converges_to_a_tight_tolerance(constraints, rng):
    data = cells(*spectra(rng, (30, 25, 20), 3))
    result = fit(f"{constraints}\nfit(tolerance=1e-12)", data)
    assert result.summary["converged"]
    assert sse(data, result.reconstruct("X")) < 1e-22 * sse(data, 0)


def test_a_fit_that_is_cut_short_says_so(rng):
    result = fit(f"{POSITIVE}, fit(max_iterations=3)", noisy(cells(*spectra(rng, (30, 25, 20), 3)), rng))
    assert not result.summary["converged"]
    assert result.summary["iterations"] <= 3


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("shape", [(6, 7, 8), (45, 40, 42)])
def test_complex_data_fits_exactly(missing, shape, rng):
    truth = [complex_normal(rng, n, 3) for n in shape]
    data = np.where(rng.random(shape) < missing, np.nan, cells(*truth))
    assert sse(cells(*truth), fit("", data).reconstruct("X")) < 1e-16 * sse(data, 0)


def test_a_real_factor_among_complex_ones(rng):
    truth = [rng.random((9, 3)), complex_normal(rng, 8, 3), complex_normal(rng, 7, 3)]
    found = factors(fit("A >= 0", noisy(cells(*truth), rng)))
    assert np.isrealobj(found[0])
    assert congruence(truth, found) > 0.99


def test_memory_stays_a_small_multiple_of_the_data(rng):
    import tracemalloc

    data = noisy(cells(*(rng.random((n, 4)) for n in (200, 3, 3, 200))), rng)
    any_order(data[:9], 2)  # imports are not the fit's memory
    tracemalloc.start()
    any_order(data, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * data.nbytes


def test_known_factors_come_back_bit_for_bit(rng):
    a, b, c = spectra(rng, (10, 20, 15), 3)
    data = noisy(cells(a, b, c), rng)
    before = data.copy(), b.copy(), c.copy()
    result = fit("", data, B=b, C=c)
    assert all(np.array_equal(*pair) for pair in zip((data, result["B"], result["C"]), before, strict=True))
    design = np.einsum("jr,kr->jkr", b, c).reshape(-1, 3)
    assert np.allclose(result["A"], np.linalg.lstsq(design, data.reshape(10, -1).T)[0].T)


@pytest.mark.parametrize("constraints", ["", POSITIVE, f"{POSITIVE}, unimodal(B), smooth(C)"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit, constraints, rng):
    data = noisy(cells(*spectra(rng, (20, 25, 20), 3)), rng)
    data[3] = 0
    base, scaled = fit(constraints, data), fit(constraints, data * unit)
    assert np.allclose(scaled.reconstruct("X") / unit, base.reconstruct("X"), atol=1e-5)
    assert congruence(factors(base), factors(scaled)) > 1 - 1e-8


@pytest.mark.parametrize("threads", ["1", "2"])
def test_one_seed_gives_the_same_factors_in_another_process(threads, tmp_path, rng):
    data = noisy(cells(*spectra(rng, (30, 25, 20), 3)), rng)
    np.save(tmp_path / "x.npy", data)
    (tmp_path / "m.cpd").write_text('tensor X(a, b, c) = load("x.npy")\nX ~ cp(A, B, C, rank=3)\nunimodal(B)')
    script = "import cpdsl, numpy; numpy.save('a.npy', cpdsl.load('m.cpd').fit()['A'])"
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        check=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": threads},
    )
    # OpenBLAS for Windows rounds by the threads that it started with, even once it is limited to one.
    rounding = 1e-12 * (os.name == "nt")
    assert np.allclose(np.load(tmp_path / "a.npy"), cpdsl.load(tmp_path / "m.cpd").fit()["A"], rounding, 0)


def test_diverging_components_stay_finite_and_are_reported(rng):
    x, y = rng.standard_normal((2, 6, 1))
    result = fit(
        "fit(starts=4, max_iterations=2000)", cells(x, x, y) + cells(x, y, x) + cells(y, x, x), rank=2
    )
    assert all(np.isfinite(factor).all() for factor in factors(result))
    assert "degenerate" in codes(result)


def test_data_that_no_non_negative_component_can_fit(rng):
    result = fit(POSITIVE, -1 - rng.random((5, 6, 7)), rank=2)
    assert not result.reconstruct("X").any()
    assert "rank-too-high" in codes(result)


def test_given_starting_values_choose_the_solution(rng):
    left, right = rng.random((15, 2)), rng.random((12, 2))
    text = "tensor X(a, b)\nknown A0\nX ~ cp(A, B, rank=2)\nfit(init={A: A0})"
    result = cpdsl.parse(text).fit(data={"X": left @ right.T, "A0": left})
    assert congruence([left, right], factors(result, "AB")) > 1 - 1e-9


def test_a_stored_result_is_a_start(tmp_path, rng):
    data = noisy(cells(*spectra(rng, (10, 12, 11), 3)), rng)
    first = fit(POSITIVE, data)
    first.save(tmp_path / "first")
    again = fit(f'{POSITIVE}, fit(init="{(tmp_path / "first").as_posix()}")', data)
    assert again.summary["iterations"] < 10
    assert again.summary["objective"] <= first.summary["objective"] * (1 + 1e-9)


def test_dictionary_atoms_are_found_among_close_neighbours():
    atoms = peaks(150, np.linspace(0.05, 0.95, 110), 0.03)
    units = atoms / np.linalg.norm(atoms, axis=0)
    assert 0.975 < (units[:, 1:] * units[:, :-1]).sum(axis=0).max() < 0.985
    right = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        chosen = rng.choice(110, 5, replace=False)
        data = noisy(cells(rng.random((20, 5)), rng.random((25, 5)), atoms[:, chosen]), rng)
        result = fit("C = D @ S, l0(S,col)=1", data, rank=5, D=atoms)
        assert set(np.unique(result["S"])) == {0, 1}
        right += {names[0] for names in result.summary["atoms"]["C"]} == {str(atom + 1) for atom in chosen}
    assert right >= 19


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.permutations(range(3)), st.sampled_from([0, 0.15]))
def test_reordering_samples_or_modes_only_reorders_the_result(seed, order, missing):
    rng = np.random.default_rng(seed)
    data = noisy(cells(*spectra(rng, (12, 14, 16), 3)), rng)
    data[rng.random(data.shape) < missing] = np.nan
    shuffle = rng.permutation(12)
    base = fit(POSITIVE, data).reconstruct("X")
    moved = fit(POSITIVE, data[shuffle].transpose(order)).reconstruct("X")
    assert np.allclose(moved, base[shuffle].transpose(order), atol=1e-3)
