"""The cheaper misfit on which the starts run: majorised once, imputed where need be, and compressed."""

from dataclasses import replace

import numpy as np

from cpdsl.engine.monitor import Monitor
from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.problem import Problem
from cpdsl.engine.search.descent import Starts
from cpdsl.engine.search.imputation import imputed, pilot_fit
from cpdsl.engine.tensor.misfit import CompressedMisfit, Misfit
from cpdsl.engine.tensor.tucker import compress, grown_core_shape
from cpdsl.plan import PlannedTensor
from cpdsl.thresholds import LIMITS


def surrogate_misfits(
    exact: Problem, anchor: Starts | None, core_size: int, monitor: Monitor
) -> list[Misfit]:
    """With cores `core_size` times as long as planned; 0 for none.

    A misfit that is majorised anew in each sweep is replaced by its one quadratic bound at the `anchor`.
    """
    rng, misfits = np.random.default_rng([exact.search.seed, 0]), []
    for term in exact.data:
        tensor, misfit = term.tensor, term.misfit
        if misfit.is_majorised:
            monitor.acted.add("majorisation")
            misfit = misfit.majorised(_anchor(term, anchor) if anchor else _first_anchor(term, rng, monitor))
        if core_size and misfit.is_local:
            monitor.acted.add("chi_square")
            misfit = Misfit(misfit.cells, misfit.tasks)
        if core_size and tensor.core_shape:
            sizes = tuple(
                min(core_size * size, n)
                for size, n in zip(tensor.core_shape, tensor.cells.weighted.shape, strict=True)
            )
            may_grow = core_size == 1 and "core_growth" in exact.search.stages
            misfit = _compressed(replace(tensor, core_shape=sizes), misfit, may_grow, rng, monitor)
        misfits.append(misfit)
    return misfits


def _anchor(term: DataTerm, start: Starts) -> list[np.ndarray]:
    """Without any component that lies mostly in one cell, as a robust bound would trust the spike under
    it.
    """
    first, *rest = factors = term.factors(start.state)
    if term.tensor.loss.is_quadratic:
        return factors
    squares = [np.abs(factor) ** 2 for factor in factors]
    peak, whole = (np.prod([part(each, axis=-1) for each in squares], axis=0) for part in (np.max, np.sum))
    return [first * (peak <= whole / 2)[..., None], *rest]


def _first_anchor(term: DataTerm, rng: np.random.Generator, monitor: Monitor) -> list[np.ndarray]:
    """Correlated noise needs its gaps filled. A robust loss starts from zero, as a pilot would fit spikes."""
    tensor = term.tensor
    if tensor.correlation is None:
        return [np.zeros((1, 1, size)) for size in tensor.cells.weighted.shape]
    whiteners, pilot = (
        tensor.correlation.whiteners,
        pilot_fit(tensor.cells, tensor.summed_rank, term.misfit.tasks, rng, monitor),
    )
    return [f @ whiteners[n].T if n in whiteners else f for n, f in enumerate(pilot)]


def _compressed(
    tensor: PlannedTensor, misfit: Misfit, may_grow: bool, rng: np.random.Generator, monitor: Monitor
) -> Misfit:
    assert tensor.core_shape
    monitor.acted.add("compression")
    cells, tasks, shape = misfit.cells, misfit.tasks, misfit.cells.weighted.shape
    squeezed = tuple(n for n, size in enumerate(tensor.core_shape) if size < shape[n])
    gain = 1.0
    if cells.weights is not None and any(cells.weights.shape[n] > 1 for n in squeezed):
        cells, gain = imputed(cells, squeezed, pilot_fit(cells, tensor.summed_rank, tasks, rng, monitor))
    core, bases = compress(cells.weighted, tensor.core_shape, tasks, rng)
    is_large = isinstance(cells.weighted, np.ndarray) and cells.weighted.size > LIMITS.growing_cells
    if may_grow and is_large and cells.weights is None:  # with weights, some modes are whole
        sizes = grown_core_shape(core, shape, cells.total)
        if sizes != core.shape:
            monitor.acted.add("core_growth")
            core, bases = compress(cells.weighted, sizes, tasks, rng)
    return CompressedMisfit(cells, tasks, core, bases, gain)
