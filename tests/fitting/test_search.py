"""The search finds the best fit, and counts its starts on the real objective. All data are simulated."""

import audit
import numpy as np
import pytest
from planted import HEAD, cells, codes, congruence, factors, fit, noisy, peaks, spectra, sse

import cpdsl
from cpdsl.engine.problem import Problem
from cpdsl.lower.stages import STAGES

POSITIVE = "A >= 0, B >= 0, C >= 0"
LARGE = (30, 60, 35)  # enough cells for an imputed surrogate


# Seeds that once went wrong.
AUDITED = {
    "nonnegative parafac2": [27, 559],
    "penalised": [46, 270, 410],
    "known column": [234, 346],
    "smooth": [238],
    "matrix": [254],
    "complex signals": [256, 536, 40576],
    "closure": [259],
    "toeplitz": [264],
    "nonnegative": [281],
    "unimodal": [285, 250333],
    "coupled": [299],
    "partly shared": [300],
    "robust": [305, 30517, 30741],
    "orthogonal": [319, 230211],
    "block terms": [324],
    "dictionary": [325],
    "free": [336],
    "sd by cell": [386],
    "four way": [395, 10335],
    "parafac2": [418],
    "correlated": [444, 280864, 300275, 301194],
    "monotone": [454],
    "sparse rows": [512],
    "vandermonde": [517],
    "gaussian": [2, 152754],
    "exponential": [3],
    "kinetics": [2],
    "basis": [519],
    "flexible coupling": [525],
    "sd by row": [583, 30571],
    "stacked": [597],
    "baseline": [80077, 90317],
    "baseline under slices": [150238, 151478, 160098, 160205],
    "sum of terms": [250238, 270229],
    "shifted": [3, 9, 162490, 162556, 165951],
}


@pytest.mark.parametrize(("kind", "seed"), [(kind, seed) for kind in AUDITED for seed in AUDITED[kind]])
def test_a_slice_of_the_audit(kind, seed):
    trial = audit.trial(seed, kind)
    assert trial.ok and trial.excess < audit.WRONG
    assert not {"few-starts", "not-converged"} & set(trial.warnings)


@pytest.mark.parametrize("seed", range(8))
def test_a_weak_band_of_the_other_sign_is_found_beside_bounded_factors(seed):
    rng = np.random.default_rng(seed)
    truth = [rng.uniform(0.1, 1, (12, 2)), peaks(30, [0.2, 0.85], 0.08), peaks(11, [0.8, 0.2], 0.15)]
    truth[1] *= rng.choice([-1, 1]) * np.array([1, -0.02])
    data = noisy(clean := cells(*truth), rng, 0.003)
    data[:6, :7] = data[6:, :, 9:] = np.nan
    result = fit("A >= 0, C >= 0", data, rank=2)
    assert sse(data, cells(*factors(result))) < sse(data, clean)


@pytest.mark.parametrize("hardship", ["blocks", "sd"])
def test_a_surrogate_that_misleads_is_found_out(hardship):
    rng = np.random.default_rng(4)
    truth = spectra(rng, LARGE, 4)
    truth[0] *= np.geomspace(1, 0.01, 4) * (np.geomspace(1, 1e-3, 30)[:, None] if hardship == "sd" else 1)
    clean = cells(*truth)
    if hardship == "sd":
        sd = 0.03 * (clean + 0.003 * clean.mean())
        data = clean + sd * rng.standard_normal(LARGE)
        result = fit(f"{POSITIVE}, sd(X) = E", data, rank=4, E=sd)
    else:
        sd, data = 1, noisy(clean, rng, 0.003)
        data[:15, :20] = data[15:, :, -12:] = np.nan
        result = fit(POSITIVE, data, rank=4)
    summary = result.summary
    assert result.ok and "check_surrogate" in summary["stages"]
    assert sse(data / sd, result.reconstruct("X") / sd) <= sse(data / sd, clean / sd)
    assert min(summary["start_losses"]) == pytest.approx(summary["objective"])


def sparse_problem():
    rng = np.random.default_rng(1)
    a, b, c = spectra(rng, (14, 24, 10), 5)
    a *= np.eye(5)[np.arange(14) % 5] + np.eye(5)[rng.integers(5, size=14)] > 0
    b = (b - 0.02).clip(0)
    pattern = np.where((b == 0) & (rng.random(b.shape) < 0.3), 0, np.nan)
    return cells(a, b, c), noisy(cells(a, b, c), rng, 0.01), pattern


def test_stacked_rules_reach_a_confirmed_best_fit():
    clean, data, pattern = sparse_problem()
    result = fit(f"{POSITIVE}, l0(A, row) <= 2, unimodal(B), B = P", data, rank=5, P=pattern)
    assert sse(data, result.reconstruct("X")) <= sse(data, clean)
    assert result.summary["starts_at_best"] >= 3 and "few-starts" not in codes(result)


def test_the_search_goes_on_to_its_bound_unless_the_starts_are_stated():
    noise = np.random.default_rng(0).standard_normal((9, 9, 9))  # it has many minima
    statements = "l0(A, col) <= 2, l0(B, col) <= 2, l0(C, col) <= 2"
    assert 10 < fit(statements, noise, rank=4).summary["starts"] <= 50
    assert fit(f"{statements}, fit(starts=10)", noise, rank=4).summary["starts"] == 10


@pytest.mark.parametrize(
    "statement", ["robust(X)", "smooth(B)", "cov(X, emission) = estimate()", "sd(X) = estimate()"]
)
def test_starts_are_counted_on_the_objective_that_is_reported(statement):
    rng = np.random.default_rng(0)
    summary = fit(statement, noisy(cells(*spectra(rng, (10, 24, 12), 3)), rng)).summary
    at_best = np.isclose(summary["start_losses"], summary["objective"], rtol=1e-4)
    assert at_best.sum() == summary["starts_at_best"] >= 3


def test_a_start_that_fails_leaves_the_others_running(monkeypatch):
    rng = np.random.default_rng(0)
    truth = spectra(rng, (10, 24, 12), 3)
    data, sweep, doomed = noisy(cells(*truth), rng), Problem.sweep, []

    def failing(problem, state, *arguments, **options):
        doomed.extend([] if doomed else [state["B"][-1].copy()])
        if any(np.array_equal(doomed[0], start) for start in state["B"]):
            raise np.linalg.LinAlgError
        return sweep(problem, state, *arguments, **options)

    monkeypatch.setattr(Problem, "sweep", failing)
    result = fit(POSITIVE, data)
    assert result.ok and result.summary["starts_at_best"] == 9
    assert congruence(truth, factors(result)) > 0.99


@pytest.mark.parametrize("selection", ["", "[1:4, 1:2]", "[:, 1]"])
def test_equal_rows_hold_beside_vandermonde(selection):
    rng = np.random.default_rng(0)
    data = noisy(cells(*spectra(rng, (8, 9, 7), 2)), rng)
    result = fit(f"B[1, :] = B[2, :], vandermonde(B{selection}), fit(starts=2)", data, rank=2)
    b = np.asarray(result["B"])
    assert result.ok
    assert np.allclose(b[0], b[1], atol=1e-9) and np.allclose(b[1, 0] ** 2, b[0, 0] * b[2, 0], atol=1e-9)


def test_smooth_converges_on_ten_thousand_rows():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 10_000)
    truth = [rng.random((4, 2)), np.c_[time, 1 - time**2 / 2], rng.random((3, 2))]
    result = fit("smooth(B)", noisy(cells(*truth), rng, 0.05), rank=2)
    assert result.ok
    assert sse(cells(*truth), result.reconstruct("X")) < 1e-5 * np.sum(cells(*truth) ** 2)


def test_a_sharp_column_does_not_keep_the_others_rough():
    rng = np.random.default_rng(0)
    profiles = np.c_[peaks(150, [0.5], 0.006), peaks(150, [0.3, 0.7], 0.15)]
    truth = [rng.random((12, 3)) * [8, 1, 0.5], profiles, rng.random((9, 3))]
    data = noisy(cells(*truth), rng, 0.2)

    def errors(result):
        cosines = (profiles / np.linalg.norm(profiles, axis=0)).T @ np.asarray(result["B"])
        return 1 - cosines.max(axis=1), cosines.argmax(axis=1)

    (rough, _), (smooth, places) = errors(fit("", data)), errors(result := fit("smooth(B)", data))
    assert (smooth[1:] < rough[1:] / 2).all() and smooth[0] < 1.5 * rough[0]
    sharp, *broad = np.array(result.summary["strengths"]["smooth(B)"])[places]
    assert sharp < min(broad) / 100


def test_explain_names_every_stage_that_acts():
    rng = np.random.default_rng(0)
    data = {"X": noisy(cells(*spectra(rng, LARGE, 3)), rng)}
    model = cpdsl.parse(HEAD.format(rank=3) + "unimodal(B), toeplitz(C[1:3, :]), fit(max_iterations=20)")
    plan, acted = model.explain(data), model.fit(data).summary["stages"]
    assert acted and all(f"({name}): {STAGES[name][0]}" in plan for name in acted)


def test_on_exact_data_a_false_minimum_is_not_counted_as_the_best():
    rng = np.random.default_rng(2)
    data = cells(rng.random((24, 3)), peaks(24, [0.25, 0.5, 0.75], 0.09), rng.random((24, 3)))
    summary = fit("unimodal(B)", data).summary
    assert "compression" in summary["stages"] and min(summary["start_agreement"]) > 0.99


def test_starts_that_init_makes_identical_count_once():
    rng = np.random.default_rng(0)
    a, b, c = spectra(rng, (10, 24, 12), 3)
    assert fit("fit(init={B: P, C: Q})", noisy(cells(a, b, c), rng), P=b, Q=c).summary["starts"] == 1


@pytest.mark.parametrize("statement", ["robust(X)", "unimodal(B)"])
def test_an_interrupt_at_any_time_leaves_the_best_fit_so_far(statement, monkeypatch):
    rng = np.random.default_rng(0)
    data, sweep, sweeps = noisy(cells(*spectra(rng, (10, 9, 8), 3)), rng), Problem.sweep, [0, 0]

    def counted(*arguments, **options):
        sweeps[0] += 1
        if sweeps[0] == sweeps[1]:
            raise KeyboardInterrupt
        return sweep(*arguments, **options)

    monkeypatch.setattr(Problem, "sweep", counted)
    whole, needed = fit(statement, data), sweeps[0]
    for share in (0.05, 0.7, 0.8, 0.9):
        sweeps[:] = 0, int(share * needed)
        result = fit(statement, data)
        assert not result.ok and np.isfinite(result.summary["objective"])
        assert share < 0.5 or sse(data, result.reconstruct("X")) < 1.2 * sse(data, whole.reconstruct("X"))


def test_too_high_a_rank_ends_in_one_round_and_within_the_noise_of_a_long_search():
    rng = np.random.default_rng(0)
    clean = np.einsum("ir,jr,kr->ijk", *(rng.random((size, 2)) ** 2 for size in (16, 20, 18)))
    data = {"X": clean + 0.01 * rng.standard_normal(clean.shape)}
    text = "tensor X(a, b, c), X ~ cp(A, B, C, rank=3), A >= 0, B >= 0, C >= 0"
    quick, long = (
        cpdsl.parse(text + more).fit(data).assessment for more in ("", ", fit(tolerance=1e-9, starts=16)")
    )
    assert quick.starts == 10 and "spare_components" in quick.stages and "spare_components" not in long.stages
    assert quick.objective < 1.005 * long.objective
    assert "rank-too-high" in [each.code for each in quick.warnings]
