"""The algorithms that can be asked for by name, and the formulas of the papers behind them."""

import numpy as np
import pytest
from planted import cells, complex_normal, congruence, factors, fit, noisy, peaks, sse
from scipy.optimize import nnls

import cpdsl

POSITIVE = "A >= 0, B >= 0, C >= 0"


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    truth = [rng.random((n, 3)) ** 2 + 0.05 for n in (12, 14, 13)]
    return truth, noisy(cells(*truth), rng)


def one_sweep(method, data, start, constraints=""):
    settings = f"fit(method={method}, max_iterations=1, init={{A: A0, B: B0, C: C0}})"
    return fit(f"{constraints}\n{settings}", data, A0=start[0], B0=start[1], C0=start[2]).reconstruct("X")


@pytest.mark.parametrize(
    ("method", "constraints"),
    [
        ("als", ""),
        ("unit_gradient", ""),
        ("unit_gradient_optimal(alpha=0.2, beta=0.6)", ""),
        ("projected_als", POSITIVE),
        ("projected_als, compress=[6, 6, 6]", POSITIVE),
        ("projected_gradient", POSITIVE),
        ("proximal_gradient", POSITIVE),
        ("ao_admm", POSITIVE),
    ],
)
def test_each_method_reaches_the_default_optimum(method, constraints, problem):
    _, data = problem
    result = fit(f"{constraints}\nfit(method={method}, starts=3, tolerance=1e-9)", data)
    assert result.ok
    assert result.summary["objective"] == pytest.approx(fit(constraints, data).summary["objective"], rel=1e-3)


@pytest.mark.parametrize(("method", "clip"), [("als", False), ("projected_als", True)])
def test_one_sweep_of_als_is_three_least_squares_problems(method, clip, problem):
    _, data = problem
    start = [np.random.default_rng(1).random((n, 3)) for n in data.shape]
    found = list(start)
    for mode in range(3):
        design = np.einsum("jr,kr->jkr", *(found[n] for n in range(3) if n != mode)).reshape(-1, 3)
        solved = np.linalg.lstsq(design, np.moveaxis(data, mode, 0).reshape(data.shape[mode], -1).T)[0].T
        found[mode] = np.maximum(solved, 0) if clip else solved
    assert np.allclose(one_sweep(method, data, start, POSITIVE if clip else ""), cells(*found))


def test_the_default_update_is_the_non_negative_optimum_and_clipping_is_not():
    rng = np.random.default_rng(2)
    b, c, data = rng.random((9, 3)), rng.random((8, 3)), rng.standard_normal((10, 9, 8))
    design = np.einsum("jr,kr->jkr", b, c).reshape(-1, 3)
    best = np.array([nnls(design, row)[0] for row in data.reshape(10, -1)])
    assert np.allclose(fit("A >= 0, fit(tolerance=1e-14)", data, B=b, C=c)["A"], best, atol=1e-6)
    clipped = fit("A >= 0, fit(method=projected_als)", data, B=b, C=c)
    assert clipped.summary["objective"] > 1.0001 * sse(data, cells(best, b, c))


def test_toeplitz_is_solved_in_the_metric_of_the_data_and_not_by_averaging():
    from scipy.linalg import toeplitz

    rng = np.random.default_rng(3)
    a, b, data = rng.random((6, 3)) * [1, 5, 2], rng.random((5, 3)), rng.random((6, 5, 7))
    units = [toeplitz(line[2:], line[2::-1]) for line in np.eye(9)]
    design = np.column_stack([cells(a, b, unit).ravel() for unit in units])
    best = design @ np.linalg.lstsq(design, data.ravel())[0]
    found = fit("toeplitz(C), fit(tolerance=1e-14)", data, A=a, B=b).reconstruct("X")
    assert np.allclose(found.ravel(), best, atol=1e-6)


@pytest.mark.parametrize("method", ["unit_gradient", "unit_gradient_optimal"])
def test_a_unit_gradient_step_follows_the_formulas(method):
    rng = np.random.default_rng(4)
    data = complex_normal(rng, 3, 4, 5)
    data /= np.linalg.norm(data)
    units = [m / np.linalg.norm(m, axis=0) for m in (complex_normal(rng, n, 3) for n in data.shape)]
    weights = np.array([0.3, 0.2, 0.1])

    def cost(a, b, c):
        return sse(data, cells(a * weights, b, c))

    residual = data - cells(units[0] * weights, *units[1:])
    patterns = "ijk,jr,kr->ir", "ijk,ir,kr->jr", "ijk,ir,jr->kr"
    downhill = [
        2 * weights * np.einsum(pattern, residual, *(units[n].conj() for n in range(3) if n != mode))
        for mode, pattern in enumerate(patterns)
    ]
    length, slope = 1.0, sum(sse(d, 0) for d in downhill)
    while (
        cost(*(moved := [u + length * d for u, d in zip(units, downhill, strict=True)]))
        > cost(*units) - 0.3 * length * slope
    ):
        length *= 0.5
    expected = cells(moved[0] * weights, *moved[1:])
    if method == "unit_gradient_optimal":
        design = np.einsum("ir,jr,kr->ijkr", *moved).reshape(-1, 3)
        expected = (design @ np.linalg.lstsq(design, data.ravel())[0]).reshape(data.shape)
    assert np.allclose(one_sweep(method, data, [units[0] * weights, *units[1:]]), expected)


def test_the_papers_dictionary_algorithm_finds_distinct_atoms():
    rng = np.random.default_rng(5)
    atoms = peaks(40, np.linspace(0, 1, 12), 0.04)
    truth = [rng.random((12, 3)), rng.random((11, 3)), atoms[:, [2, 5, 9]]]
    statements = "C = D @ S, l0(S, col) = 1, fit(method=projected_als(ridge=1e-3))"
    result = fit(statements, noisy(cells(*truth), rng), D=atoms)
    assert congruence(truth, factors(result)) > 0.999


def test_a_method_that_cannot_keep_a_constraint_is_refused(problem):
    with pytest.raises(cpdsl.CpdslError, match="als cannot keep what A must be: non-negative"):
        fit("A >= 0, fit(method=als)", problem[1])
