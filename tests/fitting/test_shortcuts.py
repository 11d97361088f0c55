"""What spares the search its slow work must be exact, or must know when it does not apply."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import cells, peaks

import cpdsl
from cpdsl import engine, pipeline
from cpdsl.engine.assembly import problem_of
from cpdsl.engine.objective.quadratic import gram_times
from cpdsl.engine.tensor.free_baseline import Fibres, free_baseline
from cpdsl.engine.tensor.misfit import Misfit
from cpdsl.plan import Cells
from cpdsl.runtime import InProcess, Runtime
from cpdsl.solve import plan_for

HEAD = "tensor X(i, j, k)\nX ~ cp(A, B, C, rank=2)"


def fit(rest, x, **more):
    return cpdsl.parse(HEAD + rest).fit({"X": x, **more})


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(0, 2), st.lists(st.booleans(), min_size=3, max_size=3))
def test_a_free_baseline_is_a_regression_in_each_fibre(seed, mode, varies):
    rng, shape = np.random.default_rng(seed), (5, 6, 7)
    varies[mode] = True
    weights = rng.choice([0, 1, 1, 1, 2.5], np.where(varies, shape, 1))
    data, basis = rng.standard_normal(shape), np.vander(np.arange(shape[mode]), 2).T / 1.0
    own = Cells(weights * data, weights, float(np.sum(weights * data**2)))
    misfit = free_baseline(Misfit(own, InProcess()), Fibres(own, mode, basis), rng)

    def cost(factors):
        roots, residual = np.broadcast_to(weights**0.5, shape), data - cells(*(f[0].T for f in factors))
        total = 0
        for root, fibre in zip(
            *(np.moveaxis(a, mode, 2).reshape(-1, shape[mode]) for a in (roots, residual)), strict=True
        ):
            left = root * (fibre - np.linalg.lstsq((root * basis).T, root * fibre)[0] @ basis)
            total += left @ left
        return total

    factors = [rng.standard_normal((1, 2, size)) for size in shape]
    factors[mode] -= factors[mode] @ np.linalg.pinv(basis) @ basis
    assert misfit.residual_cost(factors)[0] == pytest.approx(cost(factors), abs=1e-10 * own.total)
    for n, factor in enumerate(factors):
        (rhs, gram), step = misfit.normal_equations(factors, n), rng.standard_normal(factor.shape)
        up, down = (cost([*factors[:n], factor + each, *factors[n + 1 :]]) for each in (step, -step))
        assert np.vdot(step, gram_times(gram, factor) - rhs) == pytest.approx((up - down) / 4)


@pytest.mark.parametrize("rest", ["\ngaussian(B)", " + baseline(j)", "\ntensor Y(i, v), Y ~ cp(A, V)"])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_joint_step_squares_the_error_of_an_exact_fit(rest, has_gaps):
    def plan(change):
        rng = np.random.default_rng(0)
        a, c, v, u, s = (
            rng.random(shape) + change * rng.random(shape) for shape in [(7, 2), (6, 2), (5, 2), (7, 2), 6]
        )
        x = cells(a, peaks(14, [0.4 + change, 0.55], 0.12), c)
        x += ("baseline" in rest) * (u @ np.vander(np.linspace(0, 1, 14), 2).T)[..., None] * s
        x[(rng.random(x.shape) < 0.1) & has_gaps] = np.nan
        model = cpdsl.parse(HEAD + rest + "\nfit(starts=3, tolerance=1e-5)")
        job = pipeline.Job(model.file, model.folder, data={"X": x} | ({"Y": a @ v.T} if "Y" in rest else {}))
        return plan_for(pipeline.compile_job(job, Runtime()).model, Runtime())

    near, moved = engine.run(plan(0), Runtime()).variables, plan(1e-4)
    problem, duals = problem_of(moved, [Misfit(t.cells, InProcess()) for t in moved.tensors]), {}
    state = problem.sweep({name: values.T[None] for name, values in near.items()}, duals)
    stepped = problem._proposal(state, duals, np.array([1e-10]))
    assert problem.cost(stepped)[0] < 1e-4 * problem.cost(state)[0]


def test_a_high_baseline_with_a_missing_block_is_no_obstacle():
    rng, t = np.random.default_rng(0), np.linspace(-1, 1, 24)
    compounds = cells(rng.random((10, 2)), peaks(24, [0.2, 0.7], 0.15), rng.random((8, 2)) ** 2)
    baseline = 50 * ((1 + rng.random((10, 3))) @ np.vander(t, 3).T)[..., None] * rng.random(8)
    x = compounds + baseline + 1e-3 * rng.standard_normal(compounds.shape)
    x[:5, :6] = np.nan
    result = fit(" + baseline(j, degree=2)\nA >= 0, C >= 0", x)
    assert result.ok and "relaxed_bound" in result.summary["stages"]
    assert np.abs(result.reconstruct() - result.baseline() - compounds).max() < 0.01


@pytest.mark.parametrize("is_true", [True, False])
def test_the_relaxed_fit_settles_the_search_only_if_the_constraints_are_true(is_true):
    rng, profiles = np.random.default_rng(1), peaks(24, [0.3, 0.6], 0.07)
    profiles[:, 0] += (not is_true) * peaks(24, [0.85], 0.05)[:, 0]
    x = cells(rng.random((8, 2)), profiles, rng.random((9, 2))) + 0.01 * rng.standard_normal((8, 24, 9))
    result = fit("\nA >= 0, C >= 0, unimodal(B)", x)
    assert result.ok and ("relaxed_bound" in result.summary["stages"]) == is_true
