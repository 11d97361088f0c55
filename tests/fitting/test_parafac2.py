"""PARAFAC2 on simulated chromatograms."""

import numpy as np
import pytest
from planted import congruence, factors, noisy, sse

import cpdsl

HEAD = "tensor X(sample, time, mass)\nX ~ cp(A, B, C, rank=3)\nparafac2(B, across=A)\n"
POSITIVE = "A >= 0, B >= 0, C >= 0"


def chromatograms(rng, ragged=True, level=0.02, samples=10):
    """The peaks of a run shift together, which keeps their cross-product."""
    scores, spectra = rng.uniform(0.2, 1, (samples, 3)), rng.random((25, 3)) ** 3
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
    products = np.array([np.asarray(b).T @ np.asarray(b) for b in result["B"]])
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


@pytest.mark.parametrize("constraints", ["A >= 0", POSITIVE])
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
