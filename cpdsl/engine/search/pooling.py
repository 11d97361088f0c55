"""The relaxed fit of a sum, as one plain CP model of all its components.

Updates that take the terms in turn creep wherever the terms overlap, and cannot pass a component from one to
another. So the terms are pooled, and a baseline is left free in every fibre, where its height does not
matter. The pool's variables are the factors as the cells see them, so a covariance costs it nothing either.

The profiles b_r then lack their polynomial parts β_r. Those follow from the fibres' own polynomials,

    z_ik = Σ_r a_ir c_kr β_r + Σ_q u_iq s_kq,

by least squares on (β, u) and on (β, s) in turn, where u are the baseline's curves and s its spectra.
"""

import numpy as np

from cpdsl.constraints import Box
from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.objective.views import State, evaluate
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.levelling import with_fitted_baselines
from cpdsl.engine.search.starting_points import random_state, with_values
from cpdsl.engine.tensor.free_baseline import Fibres, free_baseline
from cpdsl.engine.updates import update_for
from cpdsl.kernels.linalg import khatri_rao
from cpdsl.plan import Block, Given, PlannedTensor, Slot, View

ROUNDS = 12
SETTLED = 1e-3  # of the misfit of the polynomials


class Pool:
    """Of a relaxed problem with one real tensor, in whose terms every factor is a variable of its own."""

    def __init__(self, relaxed: Problem, rng: np.random.Generator) -> None:
        self.relaxed, (term,) = relaxed, relaxed.data
        misfit, last, self.fibres = term.misfit, term.parts[-1].tensor, None
        self.blank = random_state(relaxed, [rng])
        if last.baseline:
            mode, count = last.baseline
            self.fibres = Fibres(misfit.cells, mode, evaluate(last.slots[mode].view, self.blank)[0, :count])
            misfit = free_baseline(misfit, self.fibres, rng)
        signs = {update.block.variable: update.block.sign for update in relaxed.updates}
        rank, blocks, slots = sum(part.tensor.rank for part in relaxed.cp_terms), [], []
        for mode, rows in enumerate(misfit.cells.weighted.shape):
            views, name = [part.views[mode] for part in relaxed.cp_terms], str(mode)
            is_bounded = all(len(view.parts) == 1 and signs[view.variables[0]] for view in views)
            is_bounded &= not (self.fibres and mode == self.fibres.mode)
            bounded = Block(name, (rank, rows), "hals", Box(0), sign=1)
            blocks.append(bounded if is_bounded else Block(name, (rank, rows), "least_squares"))
            slots.append(Slot(View((name,), (rank, rows)), mode, (rows, 1)))
        tensor = PlannedTensor(
            term.tensor.name, misfit.cells, tuple(slots), rank, term.tensor.weight, carrier=0
        )
        self.problem = Problem([update_for(b, relaxed.search) for b in blocks], [DataTerm(tensor, misfit)])

    def separated(self, state: State) -> State:
        """The relaxed problem's variables. The components go to the terms in the order that they have."""
        factors, relaxed = self.problem.data[0].factors(state), self.relaxed
        if fibres := self.fibres:
            baseline = relaxed.parts[-1].tensor
            across = next(n for n, slot in enumerate(baseline.slots) if _has_own_curves(slot.view))
            spectra = baseline.rank // len(fibres.polynomials)
            parts = [
                _polynomial_parts(fibres, list(own), across, spectra) for own in zip(*factors, strict=True)
            ]
            factors[fibres.mode] = factors[fibres.mode] + np.array(parts) @ fibres.polynomials
        ends = np.cumsum([part.tensor.rank for part in relaxed.cp_terms])[:-1]
        given = [
            Given(part.views[mode], values)
            for mode, factor in enumerate(factors)
            for part, values in zip(relaxed.cp_terms, np.split(factor, ends, axis=1), strict=True)
        ]
        blank = {name: values.repeat(len(factors[0]), axis=0) for name, values in self.blank.items()}
        free = (Block(u.block.variable, u.block.shape, "least_squares") for u in relaxed.updates)
        unbounded = Problem([update_for(block, relaxed.search) for block in free], relaxed.terms)
        state = with_values(unbounded, given, blank)
        return with_fitted_baselines(relaxed, state) if fibres else state


def _has_own_curves(view: View) -> bool:
    """A baseline's spectra are first copied for each polynomial, and its curves' coefficients are not."""
    return isinstance(view.parts[0], str)


def _polynomial_parts(fibres: Fibres, factors: list[np.ndarray], across: int, spectra: int) -> np.ndarray:
    """β of one start, as `[column, polynomial]`."""
    profiles, across = factors.pop(fibres.mode), across - (across > fibres.mode)
    grid, count = fibres.levels.shape[:-1], len(fibres.polynomials)

    def by_fibre(values: np.ndarray) -> np.ndarray:
        """As `[row of the mode across, all other rows, ...]`."""
        tail = values.shape[len(grid) :]
        return np.moveaxis(np.broadcast_to(values, grid + tail), across, 0).reshape(grid[across], -1, *tail)

    amounts = by_fibre(khatri_rao(factors).T.reshape(*grid, -1))
    roots = by_fibre(fibres.projectors @ fibres.polynomials.T)
    levels = by_fibre(fibres.levels) - np.vecdot(
        by_fibre(fibres.projectors @ profiles.T), amounts[:, :, None]
    )
    shared = (amounts[:, :, None, :, None] * roots[:, :, :, None]).reshape(*levels.shape, -1)
    both = np.concatenate([shared, levels[..., None]], axis=-1)

    parts, _, misfit = _jointly(both, shared[..., :0])
    left = (levels - shared @ parts).swapaxes(0, 1)
    shapes = np.linalg.svd(left.reshape(len(left), -1), full_matrices=False)[0][:, :spectra]
    for _ in range(ROUNDS):
        own = (shapes[:, None, :, None] * roots[:, :, :, None]).reshape(*levels.shape, -1)
        curves = _jointly(both, own)[1].reshape(len(levels), 1, -1, count)
        before, (parts, shapes, misfit) = (
            misfit,
            _jointly(both.swapaxes(0, 1), (roots @ curves.mT).swapaxes(0, 1)),
        )
        if misfit > (1 - SETTLED) * before:
            break
    return parts.reshape(-1, count)


def _jointly(both: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Least squares with shared coefficients, and others for each of the first axis; and its misfit.

    The last axes hold the columns of the designs. `both` has those that are shared, and then the target.
    """
    both = both.reshape(len(both), -1, both.shape[-1])
    own = own.reshape(*both.shape[:2], own.shape[-1])
    followers = np.linalg.pinv(own.mT @ own, hermitian=True) @ (own.mT @ both)
    left = (both - own @ followers).reshape(-1, both.shape[-1])
    sizes = np.linalg.norm(both.reshape(left.shape)[:, :-1], axis=0).clip(1e-150)
    gram = left.T @ left
    shared = np.linalg.solve(
        gram[:-1, :-1] / sizes / sizes[:, None] + 1e-12 * np.eye(len(sizes)), gram[:-1, -1] / sizes
    )
    combination = np.append(-shared / sizes, 1)
    return shared / sizes, followers @ combination, float(np.linalg.norm(left @ combination) ** 2)
