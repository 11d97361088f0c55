"""Filling gaps from a pilot: a rough free fit with components to spare, which has no local minimum to
pass on.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cpdsl.dataset import Slabs, read_slab, slabs
from cpdsl.engine.memo import Memo
from cpdsl.engine.monitor import Monitor
from cpdsl.engine.objective.quadratic import HessianTerm, Quadratic
from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.descent import Starts, descend
from cpdsl.engine.search.starting_points import random_state
from cpdsl.engine.tensor.misfit import Misfit, slab_weights
from cpdsl.engine.updates import update_for
from cpdsl.kernels.linalg import TINY, khatri_rao
from cpdsl.plan import Block, Cells, ComputedSlabs, PlannedTensor, Search, Slot, View
from cpdsl.runtime import Tasks
from cpdsl.thresholds import LIMITS


def pilot_fit(
    cells: Cells, rank: int, tasks: Tasks, rng: np.random.Generator, monitor: Monitor
) -> list[np.ndarray]:
    """Of some evenly spread rows, with the first mode then fitted for all of them."""
    rank, (count, *rest) = rank + LIMITS.pilot_spares, cells.weighted.shape
    is_in_memory = isinstance(cells.weighted, np.ndarray)
    budget = LIMITS.pilot_cells if is_in_memory else LIMITS.disk_pilot_cells
    wanted = max(LIMITS.core_length(rank), int(budget / np.prod(rest)))
    if is_in_memory and count < 2 * wanted:
        return _free_fit(Misfit(cells, tasks), rank, rng, monitor)[0]
    picked = np.unique(np.linspace(0, count - 1, wanted, dtype=int))
    factors, cost = _free_fit(Misfit(_rows_of(cells, picked), tasks), rank, rng, monitor)
    misfit = Misfit(cells, tasks)
    rhs, gram = misfit.normal_equations(factors, 0)
    quadratic = Quadratic(rhs, (HessianTerm(gram),))
    factors[0] = quadratic.solver(Memo())(rhs)
    cost_of_all = cells.total + quadratic.value(factors[0])[0]
    if not is_in_memory or cost_of_all / count <= LIMITS.pilot_misfit * cost / len(picked):
        return factors
    return _free_fit(misfit, rank, rng, monitor, factors)[0]


def _rows_of(cells: Cells, picked: np.ndarray) -> Cells:
    weighted = np.concatenate([read_slab(cells.weighted, slice(row, row + 1)) for row in picked])
    if cells.weights is None:
        return Cells(weighted, None, np.vdot(weighted, weighted).real)
    weights = np.concatenate([slab_weights(cells, slice(row, row + 1)) for row in picked])
    return Cells(weighted, weights, np.vdot(weighted, weighted / np.maximum(weights, TINY)).real)


def _free_fit(
    misfit: Misfit, rank: int, rng: np.random.Generator, monitor: Monitor, factors: Sequence[np.ndarray] = ()
) -> tuple[list[np.ndarray], float]:
    cells = misfit.cells
    modes, is_complex = list(enumerate(cells.weighted.shape)), cells.weighted.dtype.kind == "c"
    sweeps = LIMITS.pilot_more_sweeps if factors else LIMITS.pilot_sweeps
    search = Search(1, 0, LIMITS.pilot_tolerance, sweeps, descent=("momentum",))
    blocks = [Block(str(mode), (rank, n), "least_squares", is_complex=is_complex) for mode, n in modes]
    slots = tuple(Slot(View((str(mode),), (rank, n)), mode, (n, 1)) for mode, n in modes)
    term = DataTerm(PlannedTensor("pilot", cells, slots, rank, carrier=0), misfit)
    problem = Problem([update_for(block, search) for block in blocks], [term])
    state = dict(zip(problem.variables, factors, strict=True)) if factors else random_state(problem, [rng])
    fitted = descend(problem, Starts.fresh(state), search.tolerance, search.max_iterations, monitor)
    return term.factors(fitted.state), float(fitted.cost[0])


def _imputed_slab(
    cells: Cells, weights: np.ndarray, pilot: list[np.ndarray], largest: float, start: int, stop: int
) -> np.ndarray:
    """The weighted cells, with the pilot standing in for whatever weight a cell lacks."""
    rows = slice(start, stop)
    weighted = read_slab(cells.weighted, rows)
    model = (pilot[0][:, rows].T @ khatri_rao(pilot[1:])).reshape(weighted.shape)
    if model.dtype.kind != "c":  # a free fit can run wild where nothing was observed
        np.clip(model, -largest, largest, out=model)
    model *= (weights if len(weights) == 1 else weights[rows]) - slab_weights(cells, rows)
    model += weighted
    return model


def imputed(cells: Cells, modes: tuple[int, ...], pilot: list[np.ndarray]) -> tuple[Cells, float]:
    """Cells whose weights do not change along `modes`, which can then be compressed; and the share of
    that weight which the real cells have.
    """
    assert cells.weights is not None
    peaks, largest, mean = [], 0.0, 0.0
    for rows, block in slabs(cells.weighted):
        weights = slab_weights(cells, rows)
        mean += weights.mean() * len(block) / cells.weighted.shape[0]
        peaks.append(weights.max(axis=modes, keepdims=True))
        largest = max(largest, float(np.abs(block / np.maximum(weights, TINY)).max()))
    varies = 0 not in modes and cells.weights.shape[0] > 1
    weights = np.concatenate(peaks) if varies else np.max(peaks, axis=0)
    read = partial(_imputed_slab, cells, weights, [factor[0] for factor in pilot], largest)
    filled: np.ndarray | Slabs = ComputedSlabs(cells.weighted.shape, cells.weighted.dtype, read)
    if isinstance(cells.weighted, np.ndarray):
        filled = read_slab(filled, slice(0, filled.shape[0]))
    total = 0.0
    for rows, block in slabs(filled):
        own = weights[rows] if varies else weights
        total += np.vdot(block, block / np.maximum(own, TINY)).real
    return Cells(filled, None if (weights == 1).all() else weights, total), mean / weights.mean()
