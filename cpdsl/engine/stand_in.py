"""Each tensor's exact source, and the cheaper stand-in on which the starts run."""

from dataclasses import dataclass

import numpy as np

from cpdsl.dataset import Slabs, read_slab, slabs
from cpdsl.engine.compression import compress, roomier
from cpdsl.engine.loop import Starts, descend
from cpdsl.engine.memo import Memo
from cpdsl.engine.problem import Problem
from cpdsl.engine.quadratic import Piece, Quadratic
from cpdsl.engine.reweighting import Conditioned, Robust
from cpdsl.engine.sources import Core, Source, slab_weights
from cpdsl.engine.starts import random_state
from cpdsl.engine.terms import DataTerm
from cpdsl.engine.updates import update_for
from cpdsl.engine.watch import Watch
from cpdsl.kernels.linalg import khatri_rao
from cpdsl.plan import Block, Cells, Search, Slot, Tensor, View
from cpdsl.runtime import Tasks

WORTH_GROWING = 3e5  # cells
PILOT_SWEEPS = 20
PILOT_CELLS = 3e6  # a tensor on disk lends the pilot only about this many cells


def exact_source(tensor: Tensor, tasks: Tasks) -> Source:
    if tensor.correlation:
        return Conditioned(tensor.cells, tasks, tensor.correlation)
    if tensor.outlier_scale:
        return Robust(tensor.cells, tasks, tensor.outlier_scale)
    return Source(tensor.cells, tasks)


def stand_in(tensor: Tensor, exact: Source, rng: np.random.Generator, watch: Watch) -> Source:
    cells, tasks, shape = tensor.cells, exact.tasks, tensor.cells.weighted.shape
    if tensor.outlier_scale:  # robust weights follow a single start, on the data itself
        return exact
    if tensor.correlation:
        whiteners = tensor.correlation.whiteners
        pilot = _pilot(cells, tensor.rank, tasks, rng, watch)
        cells = exact.revised(
            [f @ whiteners[n].T if n in whiteners else f for n, f in enumerate(pilot)]
        ).cells
    if tensor.core_shape is None:
        return Source(cells, tasks) if tensor.correlation else exact
    squeezed = tuple(n for n, size in enumerate(tensor.core_shape) if size < shape[n])
    gain = 1.0
    if cells.weights is not None and any(cells.weights.shape[n] > 1 for n in squeezed):
        cells, gain = _evened(cells, squeezed, _pilot(cells, tensor.rank, tasks, rng, watch))
    core, bases = compress(cells.weighted, tensor.core_shape, tasks, rng)
    if (
        tensor.core_may_grow
        and isinstance(cells.weighted, np.ndarray)
        and cells.weighted.size > WORTH_GROWING
    ):
        sizes = roomier(
            core,
            shape,
            np.vdot(cells.weighted, cells.weighted).real if cells.weights is not None else cells.total,
        )
        if sizes != core.shape:
            core, bases = compress(cells.weighted, sizes, tasks, rng)
    return Core(cells, tasks, core, bases, gain)


def _pilot(cells: Cells, rank: int, tasks: Tasks, rng: np.random.Generator, watch: Watch) -> list[np.ndarray]:
    """A rough free fit with components to spare, so that it has no local minimum to pass on."""
    if not isinstance(cells.weighted, np.ndarray):
        return _sampled_pilot(cells, rank, tasks, rng, watch)
    shape, rank = cells.weighted.shape, rank + 2
    is_complex = cells.weighted.dtype.kind == "c"
    search = Search(1, 0, 1e-3, PILOT_SWEEPS)
    blocks = [Block(str(mode), (rank, n), "solve", is_complex=is_complex) for mode, n in enumerate(shape)]
    slots = tuple(Slot(View((str(mode),), (rank, n)), mode, (n, 1)) for mode, n in enumerate(shape))
    term = DataTerm(Tensor("pilot", cells, slots, rank, carrier=0), Source(cells, tasks))
    problem = Problem([update_for(block, search) for block in blocks], [term])
    fitted = descend(
        problem, Starts.fresh(random_state(problem, [rng])), search.tolerance, PILOT_SWEEPS, watch
    )
    return term.factors(fitted.state)


def _sampled_pilot(
    cells: Cells, rank: int, tasks: Tasks, rng: np.random.Generator, watch: Watch
) -> list[np.ndarray]:
    """The pilot of some evenly spread rows, with the first mode then fitted for all of them."""
    count, *rest = cells.weighted.shape
    picked = np.unique(
        np.linspace(0, count - 1, max(2 * rank + 4, int(PILOT_CELLS / np.prod(rest))), dtype=int)
    )
    weighted = np.concatenate([read_slab(cells.weighted, slice(row, row + 1)) for row in picked])
    weights = np.concatenate([slab_weights(cells, slice(row, row + 1)) for row in picked])
    total = float((np.abs(weighted) ** 2 / np.where(weights > 0, weights, 1)).sum())
    factors = _pilot(Cells(weighted, weights, total), rank, tasks, rng, watch)
    linear, gram = Source(cells, tasks).normal(factors, 0)
    return [Quadratic(linear, (Piece(gram),)).solver(Memo())(linear), *factors[1:]]


@dataclass(frozen=True, eq=False)
class _Filled:
    """The weighted cells, with the pilot standing in for whatever weight a cell lacks."""

    cells: Cells
    weights: np.ndarray
    first: np.ndarray
    rest: list[np.ndarray]
    largest: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.weighted.shape

    @property
    def dtype(self) -> np.dtype:
        return self.cells.weighted.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = slice(start, stop)
        weighted = read_slab(self.cells.weighted, rows)
        model = (self.first[:, rows].T @ khatri_rao(self.rest)).reshape(weighted.shape)
        if model.dtype.kind != "c":  # a free fit can run wild where nothing was observed
            np.clip(model, -self.largest, self.largest, out=model)
        model *= (self.weights if len(self.weights) == 1 else self.weights[rows]) - slab_weights(
            self.cells, rows
        )
        return weighted + model


def _evened(cells: Cells, modes: tuple[int, ...], pilot: list[np.ndarray]) -> tuple[Cells, float]:
    """Cells whose weights do not change along `modes`, which can then be compressed; and the share of
    that weight which the real cells have.
    """
    assert cells.weights is not None
    peaks, largest, mean = [], 0.0, 0.0
    for rows, block in slabs(cells.weighted):
        weights = slab_weights(cells, rows)
        mean += weights.mean() * len(block) / cells.weighted.shape[0]
        peaks.append(weights.max(axis=modes, keepdims=True))
        largest = max(largest, float((np.abs(block) / np.where(weights > 0, weights, 1)).max()))
    varies = 0 not in modes and cells.weights.shape[0] > 1
    weights = np.concatenate(peaks) if varies else np.max(peaks, axis=0)
    filled: np.ndarray | Slabs = _Filled(cells, weights, pilot[0][0], [f[0] for f in pilot[1:]], largest)
    if isinstance(cells.weighted, np.ndarray):
        filled = read_slab(filled, slice(0, filled.shape[0]))
    total = 0.0
    for rows, block in slabs(filled):
        own = weights[rows] if varies else weights
        total += np.vdot(block, block / np.where(own > 0, own, 1)).real
    return Cells(filled, None if (weights == 1).all() else weights, total), mean / weights.mean()
