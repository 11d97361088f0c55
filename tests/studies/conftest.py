import numpy as np
import pytest


@pytest.fixture
def plant():
    """Simulated non-negative data and its factors, made without cpdsl."""

    def make(shape, rank, noise=0.02, seed=0):
        rng = np.random.default_rng(seed)
        factors = [rng.random((size, rank)) ** 2 for size in shape]
        clean = np.einsum("ir,jr,kr->ijk", *factors)
        return clean + noise * np.sqrt(np.mean(clean**2)) * rng.standard_normal(shape), factors

    return make


@pytest.fixture
def runs():
    """Simulated chromatograms of different lengths, whose two peaks shift together."""
    rng = np.random.default_rng(0)
    amounts, spectra = rng.uniform(0.4, 1.4, (10, 2)), rng.random((9, 2)) ** 2
    slices = []
    for number, amount in enumerate(amounts):
        times = np.arange(26.0 + number % 3 + 2 * (number == 0))[:, None]
        peaks = np.exp(-((times - np.array([10, 14]) - rng.uniform(-2, 2)) ** 2) / 10)
        slices.append((peaks * amount) @ spectra.T + 0.003 * rng.standard_normal((len(times), 9)))
    return slices
