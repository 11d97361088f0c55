"""Starting points: random, given by the user, or taken over from the relaxed problem."""

from collections.abc import Collection, Sequence

import numpy as np

from cpdsl.constraints.cross_product import by_slice, end_to_end
from cpdsl.engine.problem import Problem
from cpdsl.engine.quadratic import by_row
from cpdsl.engine.terms import DataTerm, Pull, Term
from cpdsl.engine.views import State, evaluate
from cpdsl.kernels.linalg import TINY, column_norms, orientation, unit_columns
from cpdsl.plan import Block, Given, Relaxation, View

ABSENT = 1e-3  # of a component's mean squared score
ADOPTION_ROUNDS = 40
INSISTENCE = 1e4  # how much more a starting value counts than the data, so that penalties do not move it


def _draw(block: Block, is_signed: bool, rng: np.random.Generator) -> np.ndarray:
    if block.update == "atoms":  # a mixture of all atoms would be nearly the same in every start
        values = np.zeros(block.shape, complex if block.is_complex else float)
        values[np.arange(len(values)), rng.integers(block.shape[1], size=len(values))] = 1
        return values
    if is_signed and not block.is_complex:
        return (block.sign or 1) * rng.random(block.shape) ** 2
    values = rng.standard_normal(block.shape)
    return values + 1j * rng.standard_normal(block.shape) if block.is_complex else values


def random_state(problem: Problem, generators: Sequence[np.random.Generator]) -> State:
    """One start from each generator, with a model about as large as the data."""
    blocks = [update.block for update in problem.updates]
    is_signed = any(block.sign for block in blocks)
    state = {
        b.variable: unit_columns(np.stack([_draw(b, is_signed, rng) for rng in generators])) for b in blocks
    }
    unsigned = {block.variable for block in blocks if is_signed and not block.sign}
    for term in problem.data:
        state |= _facing_the_data(term, state, unsigned)
        unsigned -= {name for view in term.views for name in view.variables}
        factors = term.factors(state)
        overlaps = np.prod([factor.conj() @ factor.mT for factor in factors], axis=0).real
        size = np.sqrt(
            np.maximum(overlaps.sum(axis=(1, 2)), overlaps.trace(axis1=1, axis2=2))
        )  # they may cancel
        growth = np.sqrt(term.source.total) / np.where(size > 0, size, 1)
        carrier = term.tensor.carrier
        views = term.views if carrier is None else [term.views[carrier]]
        names = [view.variables[0] for view in views if view.variables]
        for name in names:
            state[name] = state[name] * growth[:, None, None] ** (1 / len(names))
    return state


def _facing_the_data(term: DataTerm, state: State, unsigned: set[str]) -> State:
    """One factor, with the signs that make each component resemble the data.

    A component that opposes the data would be set to zero by its first bounded factor, and stay there.
    """
    for index, view in enumerate(term.views):
        if isinstance(name := view.parts[0], str) and name in unsigned:
            likeness = np.vecdot(evaluate(view, state), term.normal(state, index)[0]).real
            return {name: state[name] * np.where(likeness < 0, -1, 1)[..., None]}
    return {}


def with_values(problem: Problem, given: Sequence[Given], state: State) -> State:
    """`state` with the given values in place."""
    pulls: list[Term] = []
    for start in given:
        values = np.where(np.isnan(start.values), evaluate(start.view, state), start.values)
        if start.view.is_bare:
            name = start.view.variables[0]
            state = {**state, name: values.astype(complex) if state[name].dtype.kind == "c" else values.real}
        else:
            pulls.append(_insist(start.view, values, problem.total))
    direct = {start.view.variables[0] for start in given if start.view.is_bare}
    adoption = Problem(problem.updates, pulls)
    for _ in range(50 if pulls else 0):
        state = adoption.sweep(state, frozen=direct)
    return problem.only_variables(state)


def given_state(problem: Problem, given: Sequence[Given], state: State) -> State:
    """`state` with the given values in place, and the other variables fitted to them."""
    state = with_values(problem, given, state)
    settled = {name for start in given for name in start.view.variables}
    for _ in range(5 if len(settled) < len(state) else 0):
        state = problem.sweep(state, frozen=settled)
    penalised = [u.block.variable for u in problem.updates if any(d.rule.has_cost for d in u.block.splits)]
    return with_likely_profiles(problem, state, penalised)


def with_likely_profiles(problem: Problem, state: State, names: Collection[str]) -> State:
    """Where a PARAFAC2 score is near zero the profile is noise, and the mean profile is a better start."""
    state = dict(state)
    for update in problem.updates:
        name, slices = update.block.variable, update.block.slices
        if slices > 1 and name in names:
            curvature = by_row(problem.quadratic(update, state).diagonal(), update.block.shape[1])
            squares = by_slice(curvature, slices).mean(axis=-1, keepdims=True)
            profiles = by_slice(state[name], slices)
            trust = (squares / (squares + ABSENT * squares.mean(axis=1, keepdims=True) + TINY)) ** 2
            mean = (trust * profiles).sum(axis=1, keepdims=True) / (trust.sum(axis=1, keepdims=True) + TINY)
            state[name] = end_to_end(mean + trust * (profiles - mean))
    return state


def _insist(view: View, values: np.ndarray, total: float) -> Pull:
    squares = column_norms(values) ** 2
    return Pull(view, values, INSISTENCE * total / np.maximum(squares, 1e-30 * squares.max() + 1e-100))


class Adoption:
    """Turns solutions of the relaxed problem into the nearest points of the real one.

    A relaxed factor's columns have an arbitrary scale and sign, so those are fitted as well.
    """

    def __init__(self, problem: Problem, relaxed: Problem, relaxation: Relaxation) -> None:
        self.problem, self.views = problem, relaxation.views
        self.groups = [_names(term) for term in relaxed.data]
        self.has_signs = any(u.block.own is None and not u.block.is_complex for u in relaxed.updates)
        self.springs = [term.views for term in problem.terms if isinstance(term, Pull)]
        # A matrix alone does not identify its factors, so they give way to a tensor's.
        firm = {name for term in relaxed.data if len(term.views) > 2 for name in _names(term)[1]}
        self.trust = {name: 1.0 if name in firm or not firm else 1e-3 for name in self.views}

    def __call__(self, factors: State, state: State, rng: np.random.Generator | None = None) -> State:
        """With `rng`, signs that no single column's rules decide are drawn at random."""
        gains = {name: orientation(factors[name]) for name in self.views}
        if rng and self.has_signs:
            gains = {name: gain * rng.choice([-1, 1], gain.shape) for name, gain in gains.items()}
        if self.has_signs:
            self._choose_signs(factors, gains, state)
        earlier = np.zeros(())
        for _ in range(ADOPTION_ROUNDS):
            state = self._approach(self._targets(factors, gains), state)
            misses = []
            for name, view in self.views.items():
                reached = evaluate(view, state)
                gain = np.vecdot(factors[name], reached)[..., None] / _squares(factors[name])
                gains[name] = np.where(np.abs(gain) > 1e-6 * np.abs(gains[name]), gain, gains[name])
                misses.append(1 - np.abs(gain) ** 2 * _squares(factors[name]) / _squares(reached))
            miss = np.sum([each.sum(axis=(1, 2)) for each in misses], axis=0)
            if np.median(np.abs(miss - earlier) / (miss + 1e-6)) < 0.01:
                break
            earlier = miss
        return self.problem.only_variables(state)

    def _targets(self, factors: State, gains: State) -> State:
        targets = {name: factors[name] * gains[name] for name in self.views}
        for carrier, names in self.groups:
            if carrier:
                targets[carrier] = factors[carrier] / np.prod(
                    [gains[n] for n in names if n != carrier], axis=0
                )
        return targets

    def _approach(self, targets: State, state: State) -> State:
        total = self.problem.total
        terms: list[Term] = [
            _insist(view, targets[n], total * self.trust[n]) for n, view in self.views.items()
        ]
        terms += [Pull(left, right, INSISTENCE * total / left.shape[1]) for left, right in self.springs]
        return Problem(self.problem.updates, terms).sweep(state)

    def _choose_signs(self, factors: State, gains: State, state: State) -> None:
        targets = self._targets(factors, gains)
        preference = {name: np.zeros(()) for name in self.views}
        for sign in (1, -1):
            reached = self._approach({name: sign * target for name, target in targets.items()}, state)
            for name, view in self.views.items():
                cosine = np.vecdot(unit_columns(targets[name]), unit_columns(evaluate(view, reached))).real
                preference[name] = preference[name] + cosine[..., None]
        flips = {name: np.where(preference[name] < -1e-6, -1, 1) for name in self.views}
        for _, names in self.groups:  # signs must cancel within a tensor: overrule whichever cares least
            is_odd = np.prod([flips[name] for name in names], axis=0) < 0
            weakest = np.argmin([np.abs(preference[name]) for name in names], axis=0)
            for place, name in enumerate(names):
                flips[name] = np.where(is_odd & (weakest == place), -flips[name], flips[name])
        gains.update({name: gains[name] * flips[name] for name in self.views})


def _names(term: DataTerm) -> tuple[str, list[str]]:
    """The variable that carries the term's size, if any, and all of its variables."""
    carrier = term.tensor.carrier
    names = [name for view in term.views for name in view.variables]
    return "" if carrier is None else term.views[carrier].variables[0], names


def _squares(factor: np.ndarray) -> np.ndarray:
    return np.maximum(column_norms(factor) ** 2, 1e-100)
