"""Bases, linear dependencies, dictionaries and penalties, on simulated and real data."""

import numpy as np
import pytest
from planted import cells, codes, complex_normal, congruence, factors, fit, noisy, peaks, spectra, sse

import cpdsl

POSITIVE = "A >= 0, B >= 0"


@pytest.fixture(params=range(2))
def rng(request):
    return np.random.default_rng(request.param)


def fits_as_well_as(truth, statements, rng, missing=0.0, **knowns):
    data = noisy(cells(*truth), rng)
    data[rng.random(data.shape) < missing] = np.nan
    result = fit(statements, data, rank=truth[0].shape[1], **knowns)
    assert result.ok
    assert sse(data, result.reconstruct("X")) <= sse(data, cells(*truth))
    return result


@pytest.mark.parametrize("extra", ["", "Cc >= 0", "C >= 0", "C >= 0, unimodal(C)", "C >= 0, Cc[1, :] = 0"])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_a_known_basis(extra, missing, rng):
    basis = peaks(40, np.linspace(0, 1, 9), 0.1)
    coefficients = np.maximum(1 - np.abs(np.arange(9)[:, None] - [3, 4, 6]) / 2, 0)
    truth = [rng.random((15, 3)), rng.random((14, 3)), basis @ coefficients]
    result = fits_as_well_as(truth, f"C = W @ Cc\n{extra}", rng, missing, W=basis)
    assert congruence(truth, factors(result)) > 0.97
    assert np.allclose(result["C"], basis @ result["Cc"].values, atol=1e-9)
    if extra.startswith("C >= 0"):
        assert (result["C"].values >= 0).all()


@pytest.mark.parametrize(
    "statement", ["C = bspline(16) @ Cc, C >= 0", "C ~ normal(bspline(12) @ Cc, sd=0.1)"]
)
def test_splines(statement, rng):
    truth = spectra(rng, (15, 20, 60), 3)
    assert congruence(truth, factors(fits_as_well_as(truth, statement, rng))) > 0.99


@pytest.mark.parametrize(
    "statements",
    [
        "known H = [[1, 1, 0, 0], [0, 0, 1, 1]]\nC = Cc @ H",
        "C = Cc @ blocks(2, 2)",
        "C = Cc @ blocks(2, 2), C >= 0, unimodal(C)",
        "C = Cc @ blocks(2, 2), Cc >= 0, A >= 0, B >= 0",
        "unknown H[2, 4]\nC = Cc @ H",
        "unknown H[2, 4]\nC = Cc @ H, H[1, 3:4] = 0, H[2, 1:2] = 0",
        "unknown H[2, 4]\nC = Cc @ H, l0(H) <= 4",
        "unknown H[2, 4]\nC = Cc @ H, l0(H, col) = 1, H >= 0",
        "C = bspline(6) @ Cc @ blocks(2, 2)",
        "rank(C) <= 2",
    ],
)
def test_components_that_share_columns(statements, rng):
    shared = np.column_stack([np.linspace(1, 0, 12) ** 2, np.linspace(0, 1, 12)])
    truth = [rng.random((15, 4)), rng.random((14, 4)), shared.repeat(2, axis=1)]
    result = fits_as_well_as(truth, statements, rng)
    assert "not-unique" in codes(result)
    assert congruence(truth[2:], factors(result, "C")) > 0.97


@pytest.mark.parametrize(
    "statements", ["l0(S, col) <= 2", "l0(S, col) <= 2, S >= 0", "l0(S, col) <= 2, l0(S, row) <= 1, C >= 0"]
)
@pytest.mark.parametrize("missing", [0, 0.2])
def test_several_atoms_in_a_column(statements, missing, rng):
    atoms, mix = rng.random((30, 60)) ** 3, np.zeros((60, 3))
    mix[rng.choice(60, 6, replace=False), [0, 0, 1, 1, 2, 2]] = rng.uniform(0.5, 1, 6)
    truth = [rng.random((15, 3)), rng.random((14, 3)), atoms @ mix]
    result = fits_as_well_as(truth, f"C = D @ S, {statements}", rng, missing, D=atoms)
    assert set(result["S"].values.nonzero()[0]) == set(mix.nonzero()[0])


def test_an_atom_is_repeated_only_where_that_is_allowed(rng):
    atoms = peaks(40, np.linspace(0, 1, 25), 0.08)
    data = noisy(cells(rng.random((15, 3)), rng.random((14, 3)), atoms[:, [5, 5, 17]]), rng)
    free, single = (
        fit(f"C = D @ S, l0(S, col) = 1{rule}", data, D=atoms) for rule in ("", ", l0(S, row) <= 1")
    )
    assert sorted(free["S"].values.argmax(axis=0)) == [5, 5, 17]
    assert len(set(single["S"].values.argmax(axis=0))) == 3


def test_a_complex_dictionary(rng):
    atoms = np.exp(1j * np.outer(np.arange(16), np.linspace(-3, 3, 40)))
    truth = [complex_normal(rng, 8, 3), complex_normal(rng, 9, 3), atoms[:, [4, 19, 30]]]
    result = fits_as_well_as(truth, "C = D @ S, l0(S, col) = 1", rng, D=atoms)
    assert sorted(np.abs(result["S"].values).argmax(axis=0)) == [4, 19, 30]


def test_abundances_that_sum_to_one_with_spectra_from_a_dictionary(rng):
    atoms = peaks(40, np.linspace(0, 1, 30), 0.1) + 0.1
    truth = [rng.dirichlet([0.5] * 3, 80), rng.random((10, 3)), atoms[:, [3, 14, 22]]]
    result = fits_as_well_as(
        truth, f"{POSITIVE}, sum(A, row) = 1, C >= 0, C = D @ S, l0(S, col) = 1", rng, D=atoms
    )
    assert congruence(truth, factors(result)) > 0.99


PENALTIES = {
    "l1": lambda c: np.abs(c).sum(),
    "l2": lambda c: (c**2).sum(),
    "tv": lambda c: np.abs(np.diff(c, axis=0)).sum(),
    "group": lambda c: np.linalg.norm(c, axis=0).sum(),
}


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("extra", ["", f"{POSITIVE}, C >= 0", "unimodal(C)"])
def test_a_penalised_objective_is_no_higher_than_the_truths(name, extra, rng):
    a, b, c = spectra(rng, (12, 14, 25), 3)
    sizes = np.linalg.norm(a, axis=0), np.linalg.norm(b, axis=0)
    truth = a / sizes[0], b / sizes[1], c * sizes[0] * sizes[1]
    data = noisy(cells(*truth), rng)
    result = fit(f"penalize 0.02 * {name}(C)\n{extra}", data)
    found = factors(result)
    objective = sse(data, cells(*found)) + 0.02 * PENALTIES[name](found[2])
    assert result.ok
    assert np.allclose([np.linalg.norm(factor, axis=0) for factor in found[:2]], 1)
    assert result.summary["objective"] == pytest.approx(objective, rel=1e-6)
    assert objective <= sse(data, cells(*truth)) + 0.02 * PENALTIES[name](truth[2])


def test_two_penalised_factors_share_the_size_so_that_their_penalties_balance(rng):
    data = noisy(cells(*spectra(rng, (12, 14, 25), 3)), rng)
    result = fit("penalize 0.02 * l1(B) + 0.01 * l2(C)", data)
    _, b, c = factors(result)
    assert result.ok
    assert np.allclose(0.02 * np.abs(b).sum(axis=0), 2 * 0.01 * (c**2).sum(axis=0), rtol=1e-3)


def test_smoothing_chosen_from_the_data_lowers_the_error(rng):
    truth = spectra(rng, (8, 120, 10), 3)
    data = noisy(cells(*truth), rng, 0.3)
    smooth, rough = (1 - congruence(truth[1:2], factors(fit(s, data), "B")) for s in ("smooth(B)", ""))
    assert smooth < 0.5 * rough


def test_explicit_weights_carry_the_scale(rng):
    result = cpdsl.parse("tensor X(i, j, k)\nX ~ cp(A, B, C, rank=3, weights=w)").fit(
        data={"X": (data := cells(*spectra(rng, (8, 9, 10), 3)))}
    )
    a, b, c, w = factors(result, "ABCw")
    assert np.allclose([np.linalg.norm(factor, axis=0) for factor in (a, b, c)], 1)
    assert (np.diff(w) < 0).all()
    assert (w > 0).all()
    assert np.allclose(cells(a * w, b, c), data, atol=1e-7)


def test_a_bound_that_rescaling_meets_is_called_idle_and_one_that_cannot_be_dodged_binds(rng):
    data = 50 * noisy(cells(*spectra(rng, (8, 9, 10), 3)), rng)
    free, idle = fit("A >= 0", data), fit("0 <= A <= 0.1", data)
    assert "idle-bound" in codes(idle)
    assert idle["A"].max() <= 0.1
    assert idle.summary["objective"] == pytest.approx(free.summary["objective"], rel=1e-6)
    binding = fit("0 <= A <= 20, norm(B, col) = 1, norm(C, col) = 1", data)
    assert "idle-bound" not in codes(binding)
    assert binding["A"].max() == 20
    assert binding.summary["objective"] > 2 * free.summary["objective"]


def test_a_lower_limit_that_does_not_hold_is_reported(rng):
    data = noisy(cells(*spectra(rng, (8, 9, 10), 3)), rng)
    data[:3] = -1
    result = fit(f"{POSITIVE}, C >= 0, l0(A, col) >= 7", data)
    assert not result.ok
    assert [entry["holds"] for entry in result.summary["constraints"]] == [True, True, True, False]


def test_known_concentrations_of_standards_fix_the_scale(rng):
    a, b, c = spectra(rng, (20, 15, 14), 3)
    truth = [500 * a, b, c]
    result = fits_as_well_as(truth, f"{POSITIVE}, A[1:4, :] = y", rng, y=truth[0][:4])
    assert np.array_equal(result["A"][:4], truth[0][:4])
    assert np.allclose(result["A"], truth[0], atol=15)


def test_flow_injection_as_paralind(shared_data):
    from scipy.io import loadmat

    path = shared_data / "fia" / "fia.mat"
    result = cpdsl.parse(
        f'tensor X(sample, wavelength, time) = load("{path.as_posix()}", variable="X", shape="DimX")\n'
        "X ~ cp(A, B, C, rank=6)\nA = Ac @ blocks(2, 2, 2)\nAc >= 0, B >= 0, C >= 0"
    ).fit()
    assert result.ok
    assert result.summary["tensors"]["X"]["explained_variance"] >= 99.925
    assert np.corrcoef(result["Ac"].values.T, loadmat(path)["y"].T)[:3, 3:].max(axis=0).min() > 0.97


def test_jasper_ridge_with_spectra_picked_from_its_pixels(shared_data):
    from scipy.io import loadmat

    pixels = loadmat(shared_data / "hsi_jasper" / "jasperRidge2_R198.mat")["Y"].astype(float)
    text = "tensor X(pixel, band)\nknown D\nX ~ cp(A, C, rank=4)\nA >= 0, C = D @ S, l0(S, col) = 1"
    result = cpdsl.parse(text).fit(data={"X": pixels.T, "D": pixels[:, ::10]})
    assert result.ok
    assert sse(pixels.T, result.reconstruct("X")) <= 0.0023 * sse(pixels, 0)
