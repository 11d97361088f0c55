"""The Gauss-Newton step among mixtures, against an explicit Jacobian; and starts that follow the best."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import cpdsl
from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.following import are_following
from cpdsl.engine.search.mixing import mixing_for
from cpdsl.engine.tensor.misfit import Misfit
from cpdsl.engine.updates import update_for
from cpdsl.plan import Block, Cells, PlannedTensor, Search, Slot, View
from cpdsl.runtime import InProcess


def multiplied(factors):
    letters = "ijkl"[: len(factors)]
    return np.einsum(f"{','.join('r' + x for x in letters)}->{letters}", *factors)


def free_problem(data, weights, rank):
    search = Search(1, 0, 1e-8, 100, descent=("momentum", "mixing", "racing"))
    modes = list(enumerate(data.shape))
    weighted = data if weights is None else data * weights
    cells = Cells(weighted, weights, float(np.vdot(weighted, data)))
    slots = tuple(Slot(View((str(n),), (rank, size)), n, (size, 1)) for n, size in modes)
    term = DataTerm(PlannedTensor("X", cells, slots, rank), Misfit(cells, InProcess()))
    updates = [update_for(Block(str(n), (rank, size), "least_squares"), search) for n, size in modes]
    return Problem(updates, [term])


@example(1, [False, True, True], 3)
@example(2, [True, True, True], 2)
@example(3, [True, False, True, False], 2)
@given(st.integers(0, 2**32), st.lists(st.booleans(), min_size=2, max_size=4), st.integers(2, 3))
def test_the_step_is_the_damped_gauss_newton_step_among_mixtures(seed, uneven, rank):
    rng = np.random.default_rng(seed)
    shape, damping = rng.integers(4, 7, len(uneven)), 0.01
    factors = [rng.standard_normal((rank, size)) for size in shape]
    data = multiplied(factors) + 0.1 * rng.standard_normal(shape)
    weights = rng.uniform(0.2, 1, np.where(uneven, shape, 1)) if any(uneven) else None
    root = np.sqrt(np.broadcast_to(1 if weights is None else weights, shape)).ravel()
    units = np.eye(rank**2).reshape(-1, rank, rank)
    blocks = [
        np.array([root * multiplied([*factors[:n], unit @ own, *factors[n + 1 :]]).ravel() for unit in units])
        for n, own in enumerate(factors)
    ]
    jacobian = np.concatenate(blocks)
    own_mode = np.kron(np.eye(len(shape)), np.ones((rank**2, rank**2)))
    matrix = jacobian @ jacobian.T * (1 + damping * own_mode)
    mixtures = np.linalg.solve(matrix, jacobian @ (root * (data - multiplied(factors)).ravel()))

    state = {str(n): factor[None] for n, factor in enumerate(factors)}
    step = mixing_for(free_problem(data, weights, rank))(state, np.array([damping]))
    for n, mixture in enumerate(mixtures.reshape(-1, rank, rank)):
        assert np.allclose(step.state[str(n)][0], factors[n] + mixture @ factors[n], atol=1e-6)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_overlapping_bands_reach_a_stationary_point_in_few_sweeps(has_gaps):
    rng = np.random.default_rng(5)
    bands = [
        np.exp(-0.5 * ((np.linspace(0, 1, size) - np.linspace(0.35, 0.65, 4)[:, None]) / 0.14) ** 2)
        for size in (40, 25)
    ]
    data = multiplied([0.5 + rng.random((4, 30)), *bands])
    data += 1e-3 * rng.standard_normal(data.shape)
    if has_gaps:
        data[:, np.abs(np.linspace(0, 1, 40)[:, None] - np.linspace(0, 1, 25) + 0.3) < 0.06] = np.nan
    result = cpdsl.parse("tensor X(i, j, k)\nX ~ cp(A, B, C, rank=4)\nA >= 0, B >= 0, C >= 0").fit(
        {"X": data}
    )
    assert result.ok and "mixing" in result.summary["stages"] and result.summary["iterations"] < 200
    a, b, c = (result[name].values.T for name in "ABC")
    residual = np.nan_to_num(data - multiplied([a, b, c]))
    assert np.sum(residual**2) < 1e-6 * np.isfinite(data).sum()
    slope = np.einsum("ijk,ri,rk->rj", residual, a, c) / np.linalg.norm(a, axis=1)[:, None]
    assert np.abs(np.where(b > 0, slope, slope.clip(0))).max() < 1e-5 * np.linalg.norm(c, axis=1).max()


def test_a_start_follows_like_components_in_any_order_but_never_a_split_compound(rng):
    factors = [rng.random((3, size)) for size in (8, 9, 10)]
    problem = free_problem(multiplied(factors), None, 3)
    other = [np.concatenate([rng.random((1, f.shape[1])), f[1:]]) for f in factors]
    split = [f[[0, 0, 2]] for f in factors]
    starts = [[f[::-1] + 1e-3 for f in factors], other, split]
    state = {str(n): np.stack(own) for n, own in enumerate(zip(*starts, strict=True))}
    assert are_following(problem, state, [factors]).tolist() == [True, False, False]
    assert not are_following(problem, state, [split]).any()
