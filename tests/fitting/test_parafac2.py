"""PARAFAC2 on simulated chromatograms."""

import numpy as np
import pytest
from planted import complex_normal, congruence, factors, noisy, sse
from scipy.interpolate import BSpline
from scipy.linalg import toeplitz

import cpdsl

HEAD = "tensor X(sample, time, mass)\nX ~ cp(A, B, C, rank=3)\nparafac2(B, across=A)\n"
POSITIVE = "A >= 0, B >= 0, C >= 0"


def chromatograms(rng, ragged=True, level=0.02, samples=10, masses=25):
    """The peaks of a run shift together, which keeps their cross-product."""
    scores, spectra = rng.uniform(0.2, 1, (samples, 3)), rng.random((masses, 3)) ** 3
    lengths = rng.integers(44, 52, samples) if ragged else [48] * samples
    profiles = [
        np.exp(-0.5 * ((np.arange(n)[:, None] - [16, 22, 28] - rng.uniform(-3, 3)) / 2.8) ** 2)
        for n in lengths
    ]
    exact = [profile * score @ spectra.T for profile, score in zip(profiles, scores, strict=True)]
    return (scores, profiles, spectra), exact, [noisy(part, rng, level) for part in exact]


def total(data, model):
    return sum(sse(a, b) for a, b in zip(data, model, strict=True))


def cross_product_spread(result):
    products = np.array([np.asarray(b).conj().T @ np.asarray(b) for b in result["B"]])
    return np.abs(products - products.mean(axis=0)).max() / np.abs(products).max()


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    "constraints", ["", "A >= 0", POSITIVE, f"{POSITIVE}, unimodal(B)", f"{POSITIVE}, smooth(B, 0.01)"]
)
def test_shifted_peaks_are_resolved(ragged, constraints):
    (scores, _, spectra), exact, data = chromatograms(np.random.default_rng(2), ragged)
    result = cpdsl.parse(HEAD + constraints).fit(data={"X": data})
    assert result.ok
    assert congruence([scores, spectra], factors(result, "AC")) > 0.97
    assert total(data, result.reconstruct("X")) <= total(data, exact) * (
        1.05 if "smooth" in constraints else 1
    )
    assert cross_product_spread(result) < 1e-7
    if "B >= 0" in constraints:
        assert all((np.asarray(profile) >= 0).all() for profile in result["B"])


@pytest.mark.parametrize("constraints", ["", "A >= 0", POSITIVE])
def test_missing_cells(constraints):
    rng = np.random.default_rng(3)
    (scores, _, spectra), exact, data = chromatograms(rng)
    for part in data:
        part[rng.random(part.shape) < 0.15] = np.nan
    result = cpdsl.parse(HEAD + constraints).fit(data={"X": data})
    assert result.ok
    assert congruence([scores, spectra], factors(result, "AC")) > 0.97
    assert result.summary["objective"] == pytest.approx(total(data, result.reconstruct("X")), rel=1e-6)
    assert result.summary["objective"] <= total(data, exact)
    assert cross_product_spread(result) < 1e-7


def turned_slices(rng, slices, rows, columns, rank, is_complex):
    draw = (
        (lambda *shape: complex_normal(rng, *shape)) if is_complex else lambda *shape: rng.normal(size=shape)
    )
    square, shared = np.eye(rank) + 0.2 * draw(rank, rank), draw(columns, rank)
    return np.array(
        [
            np.linalg.qr(draw(rows, rank))[0] @ square * rng.uniform(0.5, 2, rank) @ shared.T
            for _ in range(slices)
        ]
    )


@pytest.mark.parametrize("seed", range(16))
def test_a_free_fit_is_stationary_and_no_worse_than_the_truth(seed):
    rng = np.random.default_rng(seed)
    is_complex, has_holes, rank = seed % 2, seed % 4 > 1, rng.integers(1, 4)
    exact = turned_slices(
        rng, rng.integers(8, 14), rng.choice([9, 70]), rng.choice([8, 60]), rank, is_complex
    )
    data = noisy(exact, rng, 0.05)
    data[rng.random(data.shape) < 0.1 * has_holes] = np.nan
    text = HEAD.replace("rank=3", f"rank={rank}") + "fit(tolerance=1e-12)"
    result = cpdsl.parse(text).fit(data={"X": data})
    assert total(data, result.reconstruct("X")) <= total(data, exact)
    assert cross_product_spread(result) < 1e-9

    # No small turn of any slice's profiles may lower the cost.
    for cells, model in zip(data, map(np.asarray, result.reconstruct("X")), strict=True):
        torque = np.where(np.isnan(cells), 0, cells - model) @ model.conj().T
        assert np.abs(torque - torque.conj().T).max() < 1e-5 * np.linalg.norm(model) ** 2


@pytest.mark.parametrize("settings", ["method=als", "compress=off", "starts=1"])
def test_other_settings_reach_the_same_fit(settings):
    data = noisy(turned_slices(np.random.default_rng(1), 6, 40, 50, 2, False), np.random.default_rng(2), 0.05)
    text = HEAD.replace("rank=3", "rank=2")
    usual, other = (cpdsl.parse(text + more).fit(data={"X": data}) for more in ("", f"fit({settings})"))
    assert other.summary["objective"] == pytest.approx(usual.summary["objective"], rel=1e-4)


def test_the_shared_mode_may_be_shorter_than_the_rank():
    exact = turned_slices(np.random.default_rng(3), 8, 12, 2, 3, False)
    result = cpdsl.parse(HEAD + "fit(max_iterations=300)").fit(data={"X": exact})
    assert total(exact, result.reconstruct("X")) < 1e-4 * np.sum(exact**2)
    assert cross_product_spread(result) < 1e-9


@pytest.mark.parametrize("ragged", [False, True])
def test_a_robust_fit_ignores_spikes(ragged):
    rng = np.random.default_rng(8)
    (scores, _, spectra), exact, data = chromatograms(rng, ragged)
    for part in data:
        part[rng.random(part.shape) < 0.02] += 3
    result = cpdsl.parse(HEAD + "robust(X)").fit(data={"X": data})
    assert result.ok
    assert congruence([scores, spectra], factors(result, "AC")) > 0.97
    assert total(exact, result.reconstruct("X")) < 1e-3 * sum(np.sum(part**2) for part in exact)
    assert cross_product_spread(result) < 1e-7


def with_absences(rng):
    (scores, profiles, spectra), _, _ = chromatograms(rng, samples=8)
    scores[np.arange(6), np.arange(6) % 3] = 0
    exact = [profile * score @ spectra.T for profile, score in zip(profiles, scores, strict=True)]
    return scores, spectra, exact, [noisy(part, rng, 0.02) for part in exact]


@pytest.mark.parametrize("more", [f"{POSITIVE}, unimodal(B)", "A >= 0, C >= 0, smooth(B)"])
def test_the_profile_of_an_absent_compound_does_not_spoil_the_others(more):
    _, _, exact, data = with_absences(np.random.default_rng(0))
    result = cpdsl.parse(f"{HEAD}{more}, fit(starts=2, max_iterations=600)").fit(data={"X": data})
    assert total(data, result.reconstruct("X")) <= 1.05 * total(data, exact)


@pytest.mark.parametrize("seed", range(3))
def test_compounds_may_be_absent_from_some_runs(seed):
    scores, spectra, exact, data = with_absences(np.random.default_rng(seed))
    result = cpdsl.parse(HEAD + POSITIVE).fit(data={"X": data})
    assert result.summary["converged"]
    assert total(data, result.reconstruct("X")) <= total(data, exact)
    assert congruence([scores, spectra], factors(result, "AC")) > 0.97


@pytest.mark.parametrize(
    ("ragged", "more"),
    [(False, ""), (True, ""), (True, POSITIVE), (False, f"{POSITIVE}, unimodal(B)"), (False, "Bc >= 0")],
)
def test_each_slice_lies_in_its_spline_basis(ragged, more):
    (scores, _, spectra), exact, data = chromatograms(np.random.default_rng(9), ragged, samples=5)
    result = cpdsl.parse(f"{HEAD}B = bspline(22) @ Bc, fit(starts=2)\n{more}").fit(data={"X": data})
    assert result.summary["converged"]
    assert congruence([scores, spectra], factors(result, "AC")) > 0.95
    assert result.summary["objective"] == pytest.approx(total(data, result.reconstruct("X")), rel=1e-6)
    assert result.summary["objective"] <= 1.3 * total(data, exact)
    assert cross_product_spread(result) < 1e-7
    for profile, coefficients in zip(map(np.asarray, result["B"]), result["Bc"], strict=True):
        knots = np.pad(np.linspace(0, 1, 20), 3, mode="edge")
        spline = BSpline(knots, np.asarray(coefficients), 3)(np.linspace(0, 1, len(profile)))
        assert spline == pytest.approx(profile, abs=1e-9)


@pytest.mark.parametrize("constraints", ["", "A >= 0, C >= 0"])
def test_some_runs_cover_half_of_the_masses(constraints):
    _, exact, data = chromatograms(np.random.default_rng(1), ragged=False, samples=15, masses=120)
    for part in data[:5]:
        part[:, 60:] = np.nan
    result = cpdsl.parse(HEAD + constraints).fit(data={"X": data})
    assert total(data, result.reconstruct("X")) <= total(data, exact)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("analysis", ["split_half(sample)", "jackknife(sample)"])
def test_a_free_model_can_be_validated(analysis, ragged):
    _, _, data = chromatograms(np.random.default_rng(1), ragged, samples=13)
    result = cpdsl.parse(f"{HEAD}{analysis}\nfit(starts=2)").fit(data={"X": data})
    assert result.ok


def test_a_robust_fit_takes_no_noise_level_from_the_padding():
    rng = np.random.default_rng(0)
    _, _, data = chromatograms(rng, samples=8)
    data[0] = np.vstack([data[0], 0.002 * rng.standard_normal((60, 25))])
    for part in data:
        part[rng.random(part.shape) < 0.02] += 3
    result = cpdsl.parse(f"{HEAD}A >= 0, C >= 0, robust(X)").fit(data={"X": data})
    assert result.summary["tensors"]["X"]["downweighted"] == pytest.approx(0.02, abs=0.007)


@pytest.mark.parametrize("seed", range(3))
def test_starting_from_the_true_spectra(seed):
    (_, _, spectra), exact, data = chromatograms(np.random.default_rng(seed), samples=20)
    result = cpdsl.parse(HEAD + "known C0\nfit(init={C: C0})").fit(data={"X": data, "C0": spectra})
    assert total(data, result.reconstruct("X")) <= total(data, exact)


@pytest.mark.parametrize(
    ("samples", "more"), [(90, ""), (6, "B = bspline(22) @ Bc, Bc >= 0"), (6, "known e\nsd(X, mass) = e")]
)
def test_noise_correlated_along_the_profiles(samples, more):
    rng = np.random.default_rng(2)
    _, exact, _ = chromatograms(rng, ragged=False, samples=samples)
    root = np.linalg.cholesky(toeplitz(0.5 ** np.arange(48)))
    data = exact + 0.01 * root @ rng.standard_normal(np.shape(exact))
    text = f"{HEAD}A >= 0, C >= 0, cov(X, time) = ar1(0.5), fit(starts=1)\n{more}"
    result = cpdsl.parse(text).fit(data={"X": data} | ({"e": np.ones(25)} if "known" in more else {}))
    cost, truths = (np.sum(np.linalg.solve(root, data - m) ** 2) for m in (result.reconstruct("X"), exact))
    assert result.summary["objective"] == pytest.approx(cost, rel=1e-6)
    assert cost <= truths * (1.05 if "Bc" in more else 1)
    assert cross_product_spread(result) < 1e-7


def test_coupled_with_a_matrix():
    rng = np.random.default_rng(4)
    (scores, _, spectra), _, data = chromatograms(rng)
    loadings = rng.standard_normal((12, 3))
    text = f"{HEAD}tensor Y(sample, v)\nY ~ cp(A, V)\n{POSITIVE}"
    result = cpdsl.parse(text).fit(data={"X": data, "Y": noisy(scores @ loadings.T, rng)})
    assert result.ok
    assert congruence([scores, spectra, loadings], factors(result, "ACV")) > 0.97


def test_the_varying_mode_may_come_last():
    (scores, _, spectra), _, data = chromatograms(np.random.default_rng(5))
    text = "tensor X(sample, mass, time)\nX ~ cp(A, C, B, rank=3)\nparafac2(B, across=A)\nA >= 0, B >= 0"
    result = cpdsl.parse(text).fit(data={"X": [part.T for part in data]})
    assert congruence([scores, spectra], factors(result, "AC")) > 0.97


def test_a_start_in_which_a_component_is_dead_recovers():
    (scores, _, spectra), _, data = chromatograms(np.random.default_rng(6))
    text = f"{HEAD}known A0\n{POSITIVE}\nfit(init={{A: A0}})"
    result = cpdsl.parse(text).fit(data={"X": data, "A0": scores * [1, 1, 0]})
    assert congruence([scores, spectra], factors(result, "AC")) > 0.97


def test_memory_grows_with_the_slices_and_not_with_their_square():
    import tracemalloc

    data = np.array(chromatograms(np.random.default_rng(7), ragged=False, samples=300)[2])
    tracemalloc.start()
    cpdsl.parse(f"{HEAD}A >= 0, fit(starts=1, max_iterations=5)").fit(data={"X": data})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * data.nbytes


def test_a_slice_shorter_than_the_rank_is_named():
    data = [np.random.default_rng(0).random((rows, 5)) for rows in (6, 2, 6)]
    with pytest.raises(cpdsl.CpdslError, match=r"(?i)slice 2|2 rows"):
        cpdsl.parse(HEAD).fit(data={"X": data})
