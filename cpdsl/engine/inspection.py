"""What a fitted plan can tell about the data, for settings that are chosen from it."""

from collections.abc import Mapping

import numpy as np

from cpdsl.engine.assembly import problem_of
from cpdsl.engine.objective.quadratic import (
    Quadratic,
    add_grouped,
    by_row,
    diagonal_gram,
    floor_for,
    gram_diagonal,
    mean_in_runs,
)
from cpdsl.engine.objective.terms import data_term
from cpdsl.engine.objective.views import State
from cpdsl.engine.search.spare import contributions
from cpdsl.engine.tensor.majorisers import exact_misfit
from cpdsl.engine.tensor.misfit import Misfit, model_cells, slab_weights
from cpdsl.kernels.linalg import solve_each_row
from cpdsl.plan import Plan, PlannedTensor
from cpdsl.runtime import InProcess


def _state(variables: Mapping[str, np.ndarray]) -> State:
    return {name: values.T[None] for name, values in variables.items()}


def residuals(tensor: PlannedTensor, variables: Mapping[str, np.ndarray] | None) -> np.ndarray:
    """Weighted and whitened as the plan has them, and NaN where missing. With no variables, the data."""
    cells, model = tensor.cells, np.zeros(())
    if variables is not None:
        misfit = exact_misfit(tensor, InProcess())
        factors = data_term(tensor, misfit).factors(_state(variables))
        cells, model = misfit.majorised(factors).cells if tensor.correlation else cells, model_cells(factors)
    weights = slab_weights(cells, slice(None))
    residual = (np.asarray(cells.weighted) - weights * model) / np.sqrt(np.where(weights > 0, weights, 1))
    is_real = True if tensor.padding is None else ~tensor.padding
    return np.where((weights > 0) & is_real, residual, np.nan)


def shared_by_neighbours(tensor: PlannedTensor, variables: Mapping[str, np.ndarray], mode: int) -> float:
    """The share of the squared residuals that is no white noise along the mode: their autocorrelation."""
    rows = np.moveaxis(np.nan_to_num(residuals(tensor, variables)), mode, 0)
    return float(max(np.vdot(rows[1:], rows[:-1]).real, 0) / (np.vdot(rows, rows).real or 1))


def sums_of_squares(plan: Plan, variables: Mapping[str, np.ndarray]) -> np.ndarray:
    """Of each tensor's whitened residuals, before the tensor's own weight."""
    terms, state = [data_term(t, exact_misfit(t, InProcess())) for t in plan.tensors], _state(variables)
    for term in terms:
        term.begin_sweep(state)
    return np.array([max(term.cost(state)[0] / term.weight, 0.0) for term in terms])


def least_contribution(plan: Plan, variables: Mapping[str, np.ndarray]) -> float:
    """What the objective would rise by without its least useful component."""
    state, misfits = _state(variables), []
    for tensor in plan.tensors:
        misfit = exact_misfit(tensor, InProcess())
        misfits.append(misfit.majorised(data_term(tensor, misfit).factors(state)))
    return float(contributions(problem_of(plan, misfits), state).min())


def redundancies(plan: Plan, variables: Mapping[str, np.ndarray], cells: np.ndarray) -> np.ndarray:
    """Each tensor's cells, less tr(H⁻¹ H_t) for every variable: its share of that variable's entries."""
    problem, state = problem_of(plan, [Misfit(t.cells, InProcess()) for t in plan.tensors]), _state(variables)
    freedom = cells.astype(float)
    for update in problem.updates:
        name, rows = update.block.variable, update.block.shape[1]
        users = [n for n, term in enumerate(problem.data) if any(name in v.variables for v in term.views)]
        if not users:
            continue
        whole = problem.quadratic(update, state)
        is_rowwise = all(term.row_map is None for term in whole.hessian)

        def row_grams(quadratic: Quadratic, is_rowwise: bool = is_rowwise, rows: int = rows) -> np.ndarray:
            gram, _, weight = (
                quadratic.rowwise() if is_rowwise else (diagonal_gram(quadratic.diagonal()), None, None)
            )
            return np.broadcast_to(
                by_row(gram, rows) * (1 if weight is None else weight), (*gram.shape[:3], rows)
            )

        total = row_grams(whole)
        total = total + diagonal_gram(floor_for(gram_diagonal(total)))
        for number in users:
            own = row_grams(problem.quadratic(update, state, problem.data[number]))
            freedom[number] -= gram_diagonal(solve_each_row(total, own)).sum()
    return freedom


def column_curvatures(
    plan: Plan, variables: Mapping[str, np.ndarray], is_uneven: bool
) -> dict[str, np.ndarray]:
    """How firmly the data holds a typical entry while the other columns move, as `[slice, column]`.

    Where the noise `is_uneven`, it is an entry of the column's peak, and not of its far more precise tails.
    """
    problem, state = problem_of(plan, [Misfit(t.cells, InProcess()) for t in plan.tensors]), _state(variables)
    curvatures = {}
    for update in problem.updates:
        block, quadratic = update.block, problem.quadratic(update, state)
        hessian = quadratic.hessian
        grams = [mean_in_runs(term.gram, block.slices) for term in hessian]
        weights = [1 if term.weight is None else term.weight.mean() for term in hessian]
        gram = add_grouped([weight * gram for weight, gram in zip(weights, grams, strict=True)])
        damped = gram + diagonal_gram(floor_for(gram_diagonal(gram)))
        curvatures[block.variable] = 1 / np.linalg.inv(np.moveaxis(damped[0], 2, 0)).diagonal(0, 1, 2).real
        if is_uneven:
            squares, own = (
                np.abs(state[block.variable][0]) ** 2,
                by_row(quadratic.diagonal()[0], block.shape[1]),
            )
            usual = own.mean(axis=1) * squares.sum(axis=1)
            curvatures[block.variable] *= (own * squares).sum(axis=1) / np.where(usual > 0, usual, 1)
    return curvatures
