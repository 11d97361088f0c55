"""The one pass over a tensor: residuals and losses by row, component sizes and the core."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cpdsl import ir
from cpdsl.dataset import CACHED_BYTES, Slabs, read_slab, slab_ranges
from cpdsl.kernels.layout import squarest, zero_filled
from cpdsl.kernels.shrinkage import squares
from cpdsl.kernels.threads import threads_for
from cpdsl.noise import cell_losses, cell_sd, expected_losses, robust_weights, whitened
from cpdsl.result.slices import mttkrp, multiply_out, project, take_rows
from cpdsl.runtime import Tasks


@dataclass(frozen=True, eq=False)
class Pass:
    values: np.ndarray | Slabs
    factors: Sequence[np.ndarray]
    inverses: (
        Sequence[np.ndarray] | None
    )  # the weighted factors' pseudo-inverses, transposed, if the core is wanted
    sample: int  # the mode
    is_complete: bool
    weighing: tuple[ir.Term, ir.Noise] | None  # None where every cell costs its square

    @property
    def block_bytes(self) -> int:
        if self.weighing and self.weighing[1].covariance:  # whitening needs the whole tensor, as the fit did
            return sys.maxsize
        core = math.prod(inverse.shape[-1] for inverse in self.inverses or ())  # each block forms one
        return max(CACHED_BYTES, 8 * core * self.values.dtype.itemsize)

    @cached_property
    def split(self) -> int:
        """How many modes make the rows of the matrix as which a block is summed."""
        shape = self.values.shape
        return squarest((slab_ranges(self.values, self.block_bytes)[0].stop, *shape[1:]))


@dataclass(frozen=True, eq=False)
class Sums:
    """The measures of a cell are its squared residual; if weighed, its loss, and trust or expected
    deviance.
    """

    down: np.ndarray  # `[measure, row]` of the tensor as a matrix
    across: np.ndarray  # `[measure, column]`
    components: np.ndarray  # sums of squares: over the observed cells, if any lack; weighted, if by cell
    core_error: np.ndarray | float  # the least-squares core minus the ideal one; missing cells are modelled

    def by_mode(self, job: Pass) -> list[np.ndarray]:
        """For each mode, `[measure, row]`."""
        shape = job.values.shape
        return [
            sums.reshape(len(sums), math.prod(sizes[:mode]), size, -1).sum(axis=(1, 3))
            for sums, sizes in ((self.down, shape[: job.split]), (self.across, shape[job.split :]))
            for mode, size in enumerate(sizes)
        ]


def sum_residuals(job: Pass, tasks: Tasks) -> Sums:
    if isinstance(job.values, np.ndarray) or job.block_bytes == sys.maxsize:
        return _slab_sums(job, slice(0, job.values.shape[0]))
    return _joined(tasks.map(partial(_slab_sums, job), slab_ranges(job.values)))


def _slab_sums(job: Pass, rows: slice) -> Sums:
    slab = read_slab(job.values, rows)
    with threads_for(slab.size):
        return _joined(
            _block_sums(job, slab[part], slice(rows.start + part.start, rows.start + part.stop))
            for part in slab_ranges(slab, job.block_bytes)
        )


def _joined(pieces: Iterable[Sums]) -> Sums:
    """From those of blocks that lie one below the other."""
    down: list[np.ndarray] = []
    across = components = error = np.zeros(())
    for piece in pieces:
        down.append(piece.down)
        across, components = across + piece.across, components + piece.components
        error = error + piece.core_error
    return Sums(np.concatenate(down, axis=1), across, components, error)


def _block_sums(job: Pass, block: np.ndarray, rows: slice) -> Sums:
    factors, sample = take_rows(job.factors, [rows], job.sample), job.sample
    residual = np.ascontiguousarray(multiply_out(factors, sample), np.result_type(block, *factors))
    np.subtract(block, residual, out=residual)
    pull, weighed, weights = residual, [], []
    if job.weighing:
        term, noise = job.weighing
        pull = whitened(term, noise, residual, rows)
        if noise.counts:  # deviance residuals of few counts do not average zero, so Pearson's pull
            weighed = [cell_losses(noise, pull), expected_losses(term, noise, residual, rows)]
            pull = residual / cell_sd(term, noise, rows)
        else:
            weighed = [cell_losses(noise, pull), trust := robust_weights(noise, pull)]
            pull *= trust
        if noise.cell_sd is not None:  # other weights are in the weighted factors
            weights = [cell_sd(term, noise, rows) ** -2.0]
    if not job.is_complete:
        seen = ~np.isnan(block)
        residual, *weighed = (zero_filled(each, seen) for each in (residual, *weighed))
        pull = zero_filled(pull, seen) if job.weighing else residual
        weights = [seen.astype(float), *(zero_filled(each, seen) for each in weights)]
    error = project(pull, take_rows(job.inverses, [rows], sample), sample) if job.inverses else 0.0
    sizes = [squares(factor) for factor in factors] if weights else []
    components = [(mttkrp(each, sizes, sample, sample) * sizes[sample]).sum(axis=0) for each in weights]
    squared = np.square(residual, out=residual) if np.isrealobj(residual) else squares(residual)
    measures = [each.reshape(math.prod(block.shape[: job.split]), -1) for each in (squared, *weighed)]
    down, across = (np.ones(size) for size in measures[0].shape)  # BLAS adds up faster than `sum` does
    return Sums(
        np.array([each @ across for each in measures]),
        np.array([down @ each for each in measures]),
        np.array(components),
        error,
    )
