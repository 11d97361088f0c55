"""The steps behind PARAFAC2, and fits that used to go wrong or crawl. All data are simulated."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import congruence, factors, sse

import cpdsl
from cpdsl.engine.updates.parafac2 import _bound_in_each_slice
from cpdsl.kernels.parafac2_step import parafac2_step

HEAD = "tensor X(run, time, mass)\nX ~ cp(A, B, C, rank=3)\nparafac2(B, across=A)\n"
SEEDS = st.integers(0, 10**6)
QUICK = settings(max_examples=20, deadline=None, derandomize=True)


def models(scores, square, spectra):
    return np.einsum("rk,ri,rj->kij", scores[0], square[0], spectra[0])


def turned(slices, model):
    left, _, right = np.linalg.svd(model @ slices.mT)
    return left @ right @ slices


@QUICK
@given(SEEDS, st.integers(2, 5))
def test_a_gauss_newton_step_squares_a_small_error(seed, rank):
    rng = np.random.default_rng(seed)
    truth = [rng.uniform(0.5, 2, (1, rank, 12)), np.eye(rank) + 0.2 * rng.random((1, rank, rank))]
    truth.append(np.eye(rank, 7) + 0.2 * rng.random((1, rank, 7)))
    start = [truth[0] * (1 + 1e-5 * rng.normal(size=truth[0].shape))]
    start += [each + 1e-5 * rng.normal(size=(rank, rank)) @ each for each in truth[1:]]
    data = models(*truth)
    moved = parafac2_step(start, turned(data, models(*start))[None], None, np.array([1e-10]))
    before, after = (sse(turned(data, models(*each)), models(*each)) for each in (start, moved))
    assert after < 1e-5 * before


@QUICK
@given(SEEDS, st.integers(1, 5), st.floats(0.1, 1))
def test_a_slice_has_one_bound_on_the_curvature_of_all_its_rows(seed, rank, share):
    rng = np.random.default_rng(seed)
    spectra = rng.normal(size=(rank, 9)) * 10 ** rng.uniform(-2, 2, (rank, 1))
    gram = np.einsum("rj,qj,ij->rqi", spectra, spectra, rng.random((24, 9)) < share)[None]
    excess = np.moveaxis((_bound_in_each_slice(gram, 3).repeat(8, axis=-1) - gram)[0], 2, 0)
    sizes = np.linalg.norm(spectra, axis=1)
    assert np.linalg.eigvalsh(excess / np.outer(sizes, sizes)).min() > -1e-6


@pytest.mark.parametrize("seed", range(3))
def test_scores_may_have_both_signs(seed):
    rng = np.random.default_rng(seed)
    square, spectra = np.eye(3) + 0.2 * rng.normal(size=(3, 3)), rng.normal(size=(15, 3))
    exact = np.array(
        [np.linalg.qr(rng.normal(size=(20, 3)))[0] @ square * a @ spectra.T for a in rng.normal(size=(14, 3))]
    )
    data = exact + 0.02 * rng.normal(size=exact.shape)
    assert cpdsl.parse(HEAD).fit(data={"X": data}).summary["objective"] < sse(data, exact)


def runs(rng, scores, masses):
    times = np.arange(40)[:, None] - [14, 20, 26] - rng.uniform(-4, 4, (len(scores), 1, 1))
    spectra = rng.random((masses, 3)) ** 3
    exact = np.exp(-0.5 * (times / 2.5) ** 2) * scores[:, None] @ spectra.T
    return spectra, exact, exact + 0.002 * rng.normal(size=exact.shape)


@pytest.mark.parametrize("constraints", ["", "A >= 0, B >= 0, C >= 0"])
def test_the_profiles_of_absent_compounds_are_named_as_undetermined(constraints):
    rng = np.random.default_rng(1)
    scores = rng.uniform(0.3, 1, (12, 3)) * [4, 2, 1]
    scores[[2, 5, 5], [0, 0, 2]] = 0
    _, exact, data = runs(rng, scores, 20)
    result = cpdsl.parse(HEAD + constraints).fit(data={"X": data})
    (note,) = (each for each in result.assessment.remarks if each.code == "undetermined-profile")
    assert result.ok
    assert result.summary["objective"] < sse(data, exact)
    assert (list(note.samples), len(note.components)) == (["3", "6"], 2)


def test_most_cells_may_be_missing():
    rng = np.random.default_rng(2)
    spectra, exact, data = runs(rng, scores := rng.uniform(0.3, 1, (12, 3)), 30)
    data[rng.random(data.shape) < 0.65] = np.nan
    result = cpdsl.parse(HEAD + "A >= 0, B >= 0, C >= 0").fit(data={"X": data})
    assert result.summary["converged"]
    assert result.summary["objective"] < sse(data, exact)
    assert congruence([scores, spectra], factors(result, "AC")) > 0.99


@pytest.mark.parametrize("structure", ["parafac2", "shifted"])
def test_a_run_with_only_the_weakest_compound_keeps_its_sign(structure):
    rng = np.random.default_rng(3)
    scores = rng.uniform(0.3, 1, (14, 3)) * [10, 5, 0.3]
    scores[:5, :2] = 0
    spectra, _, data = runs(rng, scores, 20)
    result = cpdsl.parse(HEAD.replace("parafac2", structure)).fit(data={"X": data})
    assert result.ok
    assert congruence([scores, spectra], factors(result, "AC")) > 0.99
