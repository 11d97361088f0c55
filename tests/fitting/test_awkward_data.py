"""Simulated data whose signs, units or gaps could mislead the starts. No fit may be worse than the truth."""

import numpy as np
import pytest
from planted import cells, codes, fit, noisy, peaks, spectra, sse

import cpdsl

POSITIVE = "A >= 0, B >= 0, C >= 0"
SEEDS = pytest.mark.parametrize("seed", range(3))


def planted(seed):
    rng = np.random.default_rng(seed)
    return rng, *spectra(rng, (12, 30, 20), 3)


def assert_as_good_as_the_truth(statements, exact, data, slack=1.0, **knowns):
    assert sse(data, fit(statements, data, **knowns).reconstruct("X")) <= slack * sse(data, exact)


@pytest.mark.parametrize(
    ("statements", "signs"),
    [
        ("A >= 0, C >= 0", (1, -1, 1)),
        ("A >= 0", (1, 1, -1)),
        ("A >= 0, B >= 0, C <= 0", (1, 1, -1)),
        ("A <= 0, B <= 0, C >= 0", (-1, -1, 1)),
        ("A <= 0, B <= 0, C <= 0", (-1, -1, -1)),
        ("A >= 0, C >= 0, smooth(B)", (1, -1, 1)),
        ("A >= 0, C >= 0, B = bspline(14) @ Bc", (1, -1, 1)),
        ("A >= 0, C >= 0", (1, [-1, 1, -1], 1)),
    ],
)
def test_negative_factors_beside_bounded_ones(statements, signs):
    rng, *sizes = planted(0)
    exact = cells(*(size * sign for size, sign in zip(sizes, signs, strict=True)))
    assert_as_good_as_the_truth(statements, exact, noisy(exact, rng, 0.1), slack=1.02)


@pytest.mark.parametrize("seed", range(8))
def test_weights_of_mixed_sign(seed):
    rng, a, b, c = planted(seed)
    exact = cells(a * [-1, -1, 1], b, c)
    data = noisy(exact, rng)
    result = cpdsl.parse(f"tensor X(a, b, c)\nX ~ cp(A, B, C, rank=3, weights=w)\n{POSITIVE}").fit(
        {"X": data}
    )
    assert sse(data, result.reconstruct("X")) <= sse(data, exact)


@pytest.mark.parametrize("statements", [POSITIVE, "A >= 0, C >= 0"])
@pytest.mark.parametrize("signs", [-1, [1, -1, 1]])
def test_starting_values_of_the_wrong_sign(statements, signs):
    rng, a, b, c = planted(1)
    exact = cells(a, b, c)
    assert_as_good_as_the_truth(f"{statements}, fit(init={{B: B0}})", exact, noisy(exact, rng), B0=b * signs)


@SEEDS
@pytest.mark.parametrize("unit", [1e-9, 1e-4, 1e6])
@pytest.mark.parametrize(
    "statements",
    ["A[1:5, 1] = k", f"{POSITIVE}, A[1:5, 1] = k", f"{POSITIVE}, 0.9 * k <= A[1:5, 1] <= 1.1 * k"],
)
def test_known_concentrations_in_any_units(statements, unit, seed):
    rng, a, b, c = planted(seed)
    exact = cells(a, b, c)
    assert_as_good_as_the_truth(statements, exact, noisy(exact, rng), k=unit * a[:5, 0])


@SEEDS
@pytest.mark.parametrize("bounds", ["", POSITIVE])
def test_a_basis_of_the_powers_of_the_wavelength(bounds, seed):
    rng, a, _, c = planted(seed)
    along = np.linspace(0, 1, 30)
    exact = cells(a, np.column_stack([along**3, (1 - along) ** 3, along * (1 - along)]), c)
    basis = np.linspace(250, 450, 30)[:, None] ** np.arange(4)
    assert_as_good_as_the_truth(f"B = W @ Bc\n{bounds}", exact, noisy(exact, rng), W=basis)


@SEEDS
def test_a_library_whose_spectra_differ_in_size(seed):
    rng, a, b, c = planted(seed)
    library = np.column_stack([b, peaks(30, rng.random(8), 0.1)]) * 10 ** rng.uniform(-3, 3, 11)
    exact, statements = cells(a, b, c), "A >= 0, C >= 0, B = D @ S, S >= 0, fit(max_iterations=500)"
    assert_as_good_as_the_truth(statements, exact, noisy(exact, rng), D=library)


@SEEDS
def test_a_weak_component_far_above_the_noise(seed):
    rng, a, b, c = planted(seed)
    exact = cells(a * [1, 1, 1e-3], b, c)
    assert_as_good_as_the_truth("", exact, noisy(exact, rng, 1e-5))


@pytest.mark.parametrize("seed", range(6))
def test_a_large_matrix_that_lacks_a_block(seed):
    rng = np.random.default_rng(seed)
    exact = rng.uniform(0.2, 1, (100, 3)) @ rng.random((3, 800)) ** 3
    data = noisy(exact, rng)
    data[:33, 400:] = np.nan
    result = cpdsl.parse("tensor X(a, b)\nX ~ cp(A, B, rank=3)").fit({"X": data})
    assert sse(data, result.reconstruct("X")) <= sse(data, exact)


@pytest.mark.parametrize(("centre", "is_hidden"), [(0.1, True), (0.5, False)])
def test_a_peak_that_lies_in_the_missing_cells_is_named(centre, is_hidden):
    rng = np.random.default_rng(0)
    exact = cells(
        rng.uniform(0.1, 1, (8, 2)), peaks(30, [centre, 0.8], 0.2), peaks(20, [1 - centre, 0.2], 0.2)
    )
    data = noisy(exact, rng, 1e-4)
    data[:, np.subtract.outer(np.linspace(0, 1, 30), np.linspace(0, 1, 20)) < -0.1] = np.nan
    assert ("mostly-unseen" in codes(fit(POSITIVE, data, rank=2))) == is_hidden


def test_cells_missing_at_random_hide_no_component():
    rng, a, b, c = planted(0)
    data = noisy(cells(a, b, c), rng)
    data[rng.random(data.shape) < 0.8] = np.nan
    assert "mostly-unseen" not in codes(fit(POSITIVE, data))


@SEEDS
def test_a_true_start_keeps_a_weak_component_that_opposes_the_data(seed):
    rng, a, b, c = planted(seed)
    b = b * [1, -0.05, 1]
    exact, statements = (
        cells(a, b, c),
        "A >= 0, C >= 0, fit(init={B: B0, C: C0}, starts=1, max_iterations=30)",
    )
    assert_as_good_as_the_truth(statements, exact, noisy(exact, rng, 0.002), B0=b, C0=c)


def test_a_second_round_keeps_the_signs_of_a_partly_bounded_factor():
    rng, a, b, c = planted(0)
    a[3:] *= -1
    exact, statements = cells(a, b, c), "A[1:3, :] >= 0, B >= 0, C >= 0, robust(X)"
    assert_as_good_as_the_truth(statements, exact, noisy(exact, rng), slack=1.01)
