"""What a fitted plan can tell about the data, for settings that are chosen from it."""

from collections.abc import Mapping

import numpy as np

from cpdsl.engine.assembly import problem_of
from cpdsl.engine.memo import Memo
from cpdsl.engine.quadratic import Piece, Quadratic
from cpdsl.engine.sources import Source, model_cells, slab_weights
from cpdsl.engine.stand_in import exact_source
from cpdsl.engine.terms import DataTerm
from cpdsl.engine.views import State
from cpdsl.plan import Plan
from cpdsl.runtime import InProcess


def _state(variables: Mapping[str, np.ndarray]) -> State:
    return {name: values.T[None] for name, values in variables.items()}


def residuals(plan: Plan, variables: Mapping[str, np.ndarray] | None, name: str) -> np.ndarray:
    """Weighted and whitened as the plan has them, and NaN where missing. With no variables, the data."""
    tensor = next(tensor for tensor in plan.tensors if tensor.name == name)
    cells, model = tensor.cells, np.zeros(())
    if variables is not None:
        source = exact_source(tensor, InProcess())
        factors = DataTerm(tensor, source).factors(_state(variables))
        cells, model = source.revised(factors).cells if tensor.correlation else cells, model_cells(factors)
    weights = slab_weights(cells, slice(None))
    residual = (np.asarray(cells.weighted) - weights * model) / np.sqrt(np.where(weights > 0, weights, 1))
    return np.where(weights > 0, residual, np.nan)


def column_curvatures(plan: Plan, variables: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For each variable, how firmly the data holds a typical entry of each column while the others move."""
    problem, state = problem_of(plan, [Source(t.cells, InProcess()) for t in plan.tensors]), _state(variables)
    curvatures = {}
    for update in problem.updates:
        pieces = problem.quadratic(update, state).pieces
        gram = sum(
            p.gram.mean(axis=3, keepdims=True) * (1 if p.weight is None else p.weight.mean()) for p in pieces
        )
        identity = np.eye(update.block.shape[0])[None]
        inverse = Quadratic(identity, (Piece(np.asarray(gram)),)).solver(Memo())(identity)
        curvatures[update.block.variable] = 1 / inverse[0].diagonal().real
    return curvatures
