"""Simulated problems with a known truth, and checks written apart from the product's own."""

import numpy as np
from scipy.optimize import linear_sum_assignment

import cpdsl

HEAD = "tensor X(sample, emission, excitation)\nX ~ cp(A, B, C, rank={rank})\n"


def fit(statements, data, rank=3, **knowns):
    """One three-way tensor X with factors A, B and C."""
    declared = "".join(f"known {name}\n" for name in knowns)
    return cpdsl.parse(HEAD.format(rank=rank) + declared + statements).fit(data={"X": data, **knowns})


def cells(*factors):
    letters = "ijklmn"[: len(factors)]
    return np.einsum(f"{','.join(f'{c}r' for c in letters)}->{letters}", *map(np.asarray, factors))


def noisy(tensor, rng, level=0.02):
    noise = rng.standard_normal(tensor.shape)
    if np.iscomplexobj(tensor):
        noise = (noise + 1j * rng.standard_normal(tensor.shape)) / 2**0.5
    return tensor + level * np.sqrt(np.mean(np.abs(tensor) ** 2)) * noise


def peaks(rows, centres, width=0.12):
    """Gaussian peaks on an axis from 0 to 1."""
    return np.exp(-0.5 * ((np.linspace(0, 1, rows)[:, None] - np.asarray(centres)) / width) ** 2)


def spectra(rng, shape, rank):
    """Positive scores, and overlapping peaks in every other mode."""
    centres = np.linspace(0.2, 0.8, rank)
    return [rng.uniform(0.1, 1, (shape[0], rank)), *(peaks(n, rng.permutation(centres)) for n in shape[1:])]


def complex_normal(rng, *shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def sse(data, model):
    return np.nansum(np.abs(data - model) ** 2)


def congruence(truth, found):
    """The worst cosine in any mode, once components are paired one to one."""
    cosines = []
    for a, b in zip(truth, map(np.asarray, found), strict=True):
        a, b = (m / np.maximum(np.linalg.norm(m, axis=0), 1e-300) for m in (a, b))
        cosines.append(np.abs(a.conj().T @ b))
    pairs = linear_sum_assignment(np.prod(cosines, axis=0), maximize=True)
    return min(cosine[pairs].min() for cosine in cosines)


def factors(result, names="ABC"):
    return [np.asarray(result[name]) for name in names]


def codes(result):
    return {warning["code"] for warning in result.summary["warnings"]}
