"""The engine's exact identities, each against the same thing written out densely."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import cells, complex_normal, congruence

from cpdsl.engine.memo import Memo
from cpdsl.engine.objective.quadratic import gram_times
from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.objective.views import Pullback, evaluate
from cpdsl.engine.search.algebraic import gevd, orthogonalised_als
from cpdsl.engine.search.gradient_correction import GradientCorrectedSurrogate
from cpdsl.engine.tensor.majorisers import Irls
from cpdsl.engine.tensor.misfit import CompressedMisfit, Misfit
from cpdsl.engine.tensor.tucker import compress
from cpdsl.losses import Cauchy
from cpdsl.plan import Cells, PlannedTensor, Slot, View
from cpdsl.runtime import InProcess

RANK = 3
seeds, shapes = st.integers(0, 2**32 - 1), st.lists(st.integers(3, 6), min_size=2, max_size=4)


def normal(rng, is_complex, *shape):
    return complex_normal(rng, *shape) if is_complex else rng.standard_normal(shape)


def problem(seed, shape, is_complex, is_weighted):
    rng = np.random.default_rng(seed)
    data, weights = normal(rng, is_complex, *shape), rng.random(shape) if is_weighted else np.ones(shape)
    own = Cells(weights * data, weights if is_weighted else None, float(np.sum(weights * np.abs(data) ** 2)))
    slots = tuple(Slot(View((str(mode),), (RANK, n)), mode, (n, 1)) for mode, n in enumerate(shape))
    state = {str(mode): normal(rng, is_complex, 1, RANK, n) for mode, n in enumerate(shape)}
    return rng, data, weights, PlannedTensor("X", own, slots, RANK), state


def model_of(state):
    return cells(*(factor[0].T for factor in state.values()))


def descent_direction(term, state, mode):
    rhs, gram = term.normal_equations(state, mode)
    return rhs - gram_times(gram, state[str(mode)])


@given(seeds, shapes, st.booleans(), st.booleans())
def test_the_mttkrp_and_the_gram_matrices_give_the_cost_and_its_gradient(
    seed, shape, is_complex, is_weighted
):
    rng, data, weights, tensor, state = problem(seed, shape, is_complex, is_weighted)
    term = DataTerm(tensor, Misfit(tensor.cells, InProcess()))
    residual = data - model_of(state)
    for mode, name in enumerate(state):
        step = normal(rng, is_complex, *state[name].shape)
        wanted = np.vdot(model_of(state | {name: step}), weights * residual)
        assert np.vdot(step, descent_direction(term, state, mode)) == pytest.approx(wanted)
        assert term.cost(state)[0] == pytest.approx(np.sum(weights * np.abs(residual) ** 2))


@given(seeds, st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_a_pullback_is_the_adjoint_of_its_view(seed, is_complex, is_mixed, is_mapped, is_selected):
    rng = np.random.default_rng(seed)
    before, after = [normal(rng, is_complex, 2, 2)] * is_mixed, [normal(rng, is_complex, 5, 5)] * is_mapped
    rows, scale = (np.array([3, 0, 4]), rng.random(3)) if is_selected else (None, None)
    view = View((*before, "x", *after), (2, 3 if is_selected else 5), rows, scale)
    x, y = normal(rng, is_complex, 1, 2, 5), normal(rng, is_complex, 1, *view.shape)
    pullback, gram = Pullback(view, "x", {"x": x}, Memo()), (y @ y.conj().mT)[..., None]
    assert np.allclose(pullback.forward(x), evaluate(view, {"x": x}))
    assert np.vdot(y, pullback.forward(x)) == pytest.approx(np.vdot(pullback.backward(y), x))
    wanted = pullback.backward(gram_times(gram, pullback.forward(x)))
    assert np.allclose(pullback.hessian_term(gram).times(x), wanted)


@given(seeds, shapes, st.booleans())
def test_the_corrected_surrogate_has_the_cost_and_gradient_of_the_data(seed, shape, is_complex):
    rng, data, _, tensor, state = problem(seed, shape, is_complex, False)
    exact = DataTerm(tensor, Misfit(tensor.cells, InProcess()))
    core = CompressedMisfit(
        tensor.cells, InProcess(), *compress(data, [2] * len(shape), InProcess(), rng), 1.0
    )
    corrected = DataTerm(tensor, GradientCorrectedSurrogate(exact, core, state))
    for mode in range(len(shape)):
        assert np.allclose(descent_direction(corrected, state, mode), descent_direction(exact, state, mode))
        assert corrected.cost(state) == pytest.approx(exact.cost(state))


@given(seeds, shapes, st.booleans())
def test_the_irls_bound_touches_the_loss_and_lies_above_it(seed, shape, is_weighted):
    rng, data, weights, tensor, state = problem(seed, shape, False, is_weighted)
    bound = DataTerm(tensor, Irls(tensor.cells, InProcess(), Cauchy(0.7)).majorised(list(state.values())))

    def loss(at):
        return 0.49 * np.log(1 + weights * (data - model_of(at)) ** 2 / 0.49).sum()

    other = {name: values + rng.standard_normal(values.shape) for name, values in state.items()}
    assert bound.cost(state)[0] == pytest.approx(loss(state))
    assert bound.cost(other)[0] >= loss(other)


@given(seeds, shapes.filter(lambda shape: len(shape) > 2), st.booleans())
def test_the_algebraic_start_is_exact_without_noise(seed, shape, is_complex):
    rng = np.random.default_rng(seed)
    truth = [normal(rng, is_complex, n, RANK) for n in shape]
    truth[0] *= [1, 1e-2, 1e-4]
    found = [factor[0].T for factor in gevd(cells(*truth), RANK, [rng])]
    assert congruence(truth, found) > 0.9999
    assert np.allclose(cells(*found), cells(*truth), atol=1e-6)


@given(seeds, st.booleans())
def test_orthogonalised_als_gives_each_component_its_own_compound(seed, is_complex):
    rng = np.random.default_rng(seed)
    truth = [np.linalg.qr(normal(rng, is_complex, n, RANK))[0] for n in (8, 9, 10)]
    found = orthogonalised_als(cells(truth[0] * [1, 0.5, 0.25], *truth[1:]), RANK, [rng] * 200)
    compounds = np.abs(found[-1] @ truth[-1].conj()).argmax(axis=2)
    assert np.mean([len(set(own)) == RANK for own in compounds]) > 0.5  # 0.75 to 0.9; plain sweeps give 0.05
