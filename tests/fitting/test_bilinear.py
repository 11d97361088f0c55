"""The bilinear fit that starts models with a profile for each slice."""

from pathlib import Path

import numpy as np
import pytest

import cpdsl
from cpdsl.kernels.bilinear import bilinear_fit


def simulated_runs(rng, slices, rank, is_complex=False):
    """Drifting peaks in runs of very unequal size, end to end."""
    centres = np.linspace(0.35, 0.65, rank) + rng.uniform(-0.1, 0.1, (slices, 1, 1))
    profiles = np.exp(-0.5 * ((np.linspace(0, 1, 60)[:, None] - centres) / 0.06) ** 2)
    profiles *= rng.uniform(0.2, 1, (slices, 1, rank)) * np.geomspace(0.01, 1, slices)[:, None, None]
    spectra = rng.random((rank, 24)) ** 2 * np.exp(6j * rng.random((rank, 24))) ** is_complex
    return profiles.reshape(-1, rank) @ (spectra if is_complex else spectra.real)


@pytest.mark.parametrize("seed", range(12))
def test_most_cells_may_be_missing_in_any_unit(seed):
    rng = np.random.default_rng(seed)
    rank, is_shuffled = rng.integers(1, 5), seed % 3 == 0
    clean = simulated_runs(rng, 20, rank, seed % 4 == 1) * 10 ** rng.uniform(-9, 9)
    if is_shuffled:  # neighbours then say nothing
        clean = clean.reshape(20, 60, -1)[:, rng.permutation(60)].reshape(clean.shape)
    sd = 1e-3 * np.abs(clean).max() * 10 ** rng.uniform(-1, 0, clean.shape)
    weights = (rng.random(clean.shape) < 0.3) / sd**2
    rows, spectra = bilinear_fit(weights * (clean + sd * rng.standard_normal(sd.shape)), weights, rank, 20)
    assert spectra @ spectra.conj().T == pytest.approx(np.eye(rank), abs=1e-10)
    assert np.linalg.norm(clean - clean @ spectra.conj().T @ spectra) < 0.01 * np.linalg.norm(clean)
    assert np.linalg.norm(clean - rows.T @ spectra) < (0.25 if is_shuffled else 0.03) * np.linalg.norm(clean)


def test_an_empty_slice_and_channel_and_a_rank_too_high_leave_exact_data_exact():
    clean = simulated_runs(rng := np.random.default_rng(0), 8, 2)
    weights = 1.0 * (rng.random(clean.shape) < 0.8)
    weights[:60], weights[:, 3], clean[60:120] = 0, 0, 0
    rows, spectra = bilinear_fit(weights * clean, weights, 4, 8)
    assert np.abs(weights * (clean - rows.T @ spectra)).max() < 1e-4


@pytest.mark.parametrize("is_complex", [False, True])
def test_without_weights_it_is_the_truncated_svd(is_complex):
    clean = simulated_runs(np.random.default_rng(1), 4, 3, is_complex)
    rows, spectra = bilinear_fit(clean, None, 3, 4)
    assert rows.T @ spectra == pytest.approx(clean, abs=1e-10)


@pytest.mark.parametrize(
    ("seed", "kind"),
    [(184003, "nonnegative parafac2"), (184181, "nonnegative parafac2"), (186636, "parafac2")],
)
def test_parafac2_with_three_cells_in_four_missing_beats_the_truth(monkeypatch, seed, kind):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from planted_problems import draw

    problem = draw(seed, kind)
    assert np.isnan(problem.data["X"]).mean() > 0.7
    assert problem.excess(cpdsl.parse(problem.text).fit(problem.data)) < 1
