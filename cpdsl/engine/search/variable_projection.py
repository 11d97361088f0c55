"""Starts for a parametric factor by variable projection (Golub and Pereyra 1973; Kaufman 1975).

A relaxed fit knows the space that a factor's columns B span long before it knows the columns; of a matrix it
never knows more. So the parameters θ are fitted to that space, with any mixing M of the curves Φ:

    min ‖Y − M Φ(θ)‖²,   Y = G^½ B,   M = Y Φ⁺.

Eliminating M leaves Gauss-Newton with the Jacobian J (I − Φ⁺ Φ). The other factors then follow the mixing.
"""

from typing import NamedTuple

import numpy as np

from cpdsl.constraints.block_separable import parametric_parts
from cpdsl.constraints.kinetics import Kinetics
from cpdsl.constraints.parametric import Parametric
from cpdsl.engine.objective.quadratic import HessianTerm, by_row, gram_diagonal
from cpdsl.engine.objective.views import State
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.descent import take
from cpdsl.kernels.gauss_newton import LEAST_DAMPING, Point, adapted, step, where
from cpdsl.kernels.linalg import adjoint, inner, unit_columns
from cpdsl.plan import Block
from cpdsl.thresholds import LIMITS

STEPS, EARLY_STEPS = 30, 6
POWER_ROUNDS = 4


def rotated_to_curves(
    block: Block, name: str, relaxed: Problem, solved: State, count: int, rng: np.random.Generator
) -> State:
    """That many states of the relaxed problem, from its one solution. There, the block is called `name`."""
    assert block.own
    (patch,), _ = parametric_parts(block.own, block.shape)
    assert isinstance(patch.rule, Parametric)
    update = next(each for each in relaxed.updates if each.block.variable == name)
    hessian = relaxed.quadratic(update, solved).hessian
    sizes, directions = np.linalg.eigh(sum(term.gram[0].mean(axis=-1) for term in hessian))
    roots = np.sqrt(sum(_row_weights(term, block.shape[1]) for term in hessian))
    columns = solved[name][0] * roots
    signal = (np.sqrt(sizes.clip(0))[:, None] * adjoint(directions)) @ columns
    signal = signal if block.is_complex or np.isrealobj(signal) else np.vstack([signal.real, signal.imag])
    projection, curves = _Projection(patch.rule, signal, roots), len(patch.columns)
    free = np.setdiff1d(np.arange(block.shape[0]), patch.columns)
    best = projection.fitted(projection.drawn(count, curves, rng), len(free), STEPS)
    if curves > 1 and not isinstance(patch.rule, Kinetics):
        rival = projection.fitted(_split(best, rng), len(free), STEPS)
        best = where(rival.cost < best.cost.min() * (1 - LIMITS.rival_cost), rival, best)

    state = take(solved, np.zeros(count, int))
    state[name][:, patch.columns] = best.curves
    state[name][:, free] = best.basis[:, curves:] / np.where(roots > 0, roots, np.inf)
    mixing = (columns @ _pseudo_inverse(state[name] * roots)).mT
    for term in relaxed.cp_terms:
        if name in (names := [view.variables[0] for view in term.views if view.variables]):
            others = [other for other in names if other != name]
            state |= zip(others, _rank_one(mixing, [solved[other] for other in others]), strict=True)
    return state


def _row_weights(term: HessianTerm, rows: int) -> np.ndarray:
    weights = by_row(gram_diagonal(term.gram)[0].sum(axis=0), rows) * (
        1 if term.weight is None else term.weight
    )
    return np.ones(rows) * (weights / (weights.mean() or 1) if term.row_map is None else 1)


def _pseudo_inverse(basis: np.ndarray) -> np.ndarray:
    gram = basis @ adjoint(basis)
    return adjoint(np.linalg.solve(gram + np.eye(gram.shape[-1]) * (1e-13 * gram + 1e-280), basis))


def _rank_one(mixing: np.ndarray, factors: list[np.ndarray]) -> list[np.ndarray]:
    """For each r, the outer product nearest to Σ_q mixing[r, q] a_q ∘ c_q ∘ …, by the power method."""
    found = [unit_columns(mixing @ factor) for factor in factors]
    for _ in range(POWER_ROUNDS):
        for mode, factor in reversed(list(enumerate(factors))):
            pairs = [own.conj() @ old.mT for own, old in zip(found, factors, strict=True)]
            carrier = np.prod([mixing, *pairs[:mode], *pairs[mode + 1 :]], axis=0) @ factor
            found[mode] = unit_columns(carrier)
    return [carrier, *found[1:]]


class _Fit(NamedTuple):
    parameters: np.ndarray
    curves: np.ndarray
    basis: np.ndarray  # with the rows' weights; the curves, and the best free columns beside them
    jacobian: np.ndarray
    cost: np.ndarray


def _split(fits: _Fit, rng: np.random.Generator) -> np.ndarray:
    """Copies of the best fit, each with one curve moved close beside another.

    Curves that join one at a time take two near neighbours for one, and its misfit for the other.
    """
    count, curves = fits.parameters.shape[:2]
    parameters, copies = fits.parameters[[fits.cost.argmin()] * count], np.arange(count)
    moved, kept = rng.permuted(np.tile(np.arange(curves), (count, 1)), axis=1).T[:2]
    gap = parameters[copies, moved] - parameters[copies, kept]
    parameters[copies, moved] = parameters[copies, kept] + rng.uniform(-0.3, 0.3, (count, 1)) * gap
    return parameters


class _Projection:
    def __init__(self, rule: Parametric, signal: np.ndarray, roots: np.ndarray) -> None:
        self.rule, self.signal, self.roots = rule, signal, roots

    def _left_by(self, basis: np.ndarray) -> np.ndarray:
        return self.signal - self.signal @ _pseudo_inverse(basis) @ basis

    def drawn(self, count: int, curves: int, rng: np.random.Generator) -> np.ndarray:
        """Curves join one at a time, each the nearest to a random mixture of what the others leave."""
        if isinstance(self.rule, Kinetics):
            return self.rule.draw(count, rng)
        rule, left, found = self.rule.but(sizes=(0.0, np.inf)), self.signal, list[np.ndarray]()
        for number in range(curves):
            if number:
                fit = self.fitted(np.concatenate(found, axis=1), 0, EARLY_STEPS)
                left, found = self._left_by(fit.basis), [fit.parameters]
            mixture = rng.standard_normal((count, 1, len(self.signal))) @ left
            peaks = np.take_along_axis(mixture, np.abs(mixture).argmax(axis=-1, keepdims=True), -1)
            found.append(rule.nearest(mixture * np.sign(peaks) * (rule.sign or 1), 0).parameters)
        return np.concatenate(found, axis=1)

    def _at(self, parameters: np.ndarray, free: int) -> _Fit:
        parameters[..., 0] = self.rule.sign or 1
        _, curves, jacobian = self.rule.at(parameters, np.iscomplexobj(self.signal))
        left = self._left_by(basis := curves * self.roots)
        if free:
            basis = np.concatenate([basis, np.linalg.svd(left, full_matrices=False).Vh[:, :free]], axis=1)
            left = self._left_by(basis)
        return _Fit(parameters, curves, basis, jacobian * self.roots, inner(left, left))

    def fitted(self, parameters: np.ndarray, free: int, steps: int) -> _Fit:
        fit, damping = self._at(parameters, free), np.full(len(parameters), LEAST_DAMPING)
        (lower, upper), curves = self.rule.limits(parameters), fit.curves.shape[1]
        lower[..., 0] = upper[..., 0] = parameters[..., 0]
        for _ in range(steps):
            inverse = _pseudo_inverse(fit.basis)
            mixing = self.signal @ inverse
            own = mixing[..., :curves]
            residual = adjoint(own) @ (self.signal - mixing @ fit.basis)
            beyond = fit.jacobian - fit.jacobian @ inverse[:, None] @ fit.basis[:, None]
            hessian = HessianTerm((adjoint(own) @ own)[..., None]).between(beyond).real
            point = Point(fit.parameters, fit.basis[:, :curves], beyond)
            parameters, promised = step(point, residual, hessian, damping, (lower, upper))
            if not (np.abs(promised) > 1e-6 * fit.cost).any():
                break
            trial = self._at(parameters, free)
            damping = adapted(damping, fit.cost - trial.cost > promised / 4)
            fit = where(trial.cost < fit.cost, trial, fit)
        return fit
