"""One tensor after the pass over it, as every diagnostic reads it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.assess.factors import is_uniform
from cpdsl.dataset import Slabs
from cpdsl.kernels.layout import zero_filled
from cpdsl.kernels.shrinkage import squares
from cpdsl.noise import cell_sd, robust_weights
from cpdsl.result import Finding, FittedTensor, multiply_out
from cpdsl.result.slices import take_rows
from cpdsl.runtime import Tasks


@dataclass(frozen=True)
class Cause:
    """One explanation of the residuals."""

    gain: float  # the loss that its remedy would remove
    finding: Finding


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Chosen rows of each mode, as fitted. Data, residuals and weights are 0 in missing cells."""

    rows: list[np.ndarray]
    factors: list[np.ndarray]
    data: np.ndarray
    model: np.ndarray  # in the missing cells too
    residual: np.ndarray
    weights: np.ndarray  # what each squared residual counts for, correlations aside

    @cached_property
    def squares(self) -> np.ndarray:
        return self.weights * squares(self.residual)


@dataclass(frozen=True, eq=False)
class Fit:
    """One tensor after the pass. What is called weighted is in the units of `FittedTensor.mean_loss`."""

    term: ir.Term
    noise: ir.Noise
    tasks: Tasks
    tensor: FittedTensor
    factors: list[np.ndarray]  # of the data as fitted
    weighted: list[np.ndarray]
    grams: np.ndarray  # of the weighted factors
    sizes: np.ndarray  # each component's plain sum of squares over the observed cells
    coverage: np.ndarray  # that, as a share of its sum of squares over all cells
    weighted_sizes: np.ndarray
    seen: list[np.ndarray]  # for each factor, the rows that have data
    core_consistency: float | None
    why_no_core: str
    deviance: float | None  # of counts

    @cached_property
    def sample(self) -> int:
        """The mode of the samples."""
        return self.tensor.roles.sample

    @cached_property
    def sse(self) -> float:
        return float(np.nansum(self.tensor.residual[0]))

    @cached_property
    def loss(self) -> float:
        return float(np.nansum(self.tensor.loss[0])) if self.tensor.loss else self.sse

    @cached_property
    def mean_losses(self) -> list[np.ndarray]:
        return [self.tensor.mean_loss(mode) for mode in range(len(self.factors))]

    @property
    def variance(self) -> float:
        """Of a cell's plain residual; never less than rounding."""
        survey = self.term.data.survey
        return (self.sse + 1e-12 * survey.sum_squares) / survey.observed

    @cached_property
    def gram(self) -> np.ndarray:
        """Of the weighted components."""
        return self.grams.prod(axis=0)

    @cached_property
    def rounding(self) -> float:
        """A loss that is too small to tell from none."""
        return 1e-12 * float(self.weighted_sizes.sum()) or 1e-300

    @cached_property
    def weakest(self) -> float:
        """The size of the weakest component. Those that cancel are larger than the model that they make."""
        mean = self.gram.sum().real / self.term.rank
        return float(max(min(self.weighted_sizes.min(), mean), self.rounding))

    @cached_property
    def sparseness(self) -> float:
        """The mean count, up to 1. Below that a single count is a large residual, though no surprise."""
        return 1.0 if self.noise.counted is None else min(float(np.nanmean(self.noise.counted)), 1) or 1

    @property
    def dispersion(self) -> float | None:
        """The variance of counts over that of Poisson noise, from the deviance and its expected value."""
        term, observed = self.term, self.term.data.survey.observed
        free = sum(math.prod(expr.shape) for expr in term.factors if expr.unknowns)
        return self.loss / (observed - free) if self.noise.counts and observed > 2 * free else None

    def rows_of(self, chosen: Mapping[int, Any]) -> list[np.ndarray]:
        """All the rows of every other mode."""
        shape = self.term.data.shape
        return [np.asarray(chosen[n]) if n in chosen else np.arange(size) for n, size in enumerate(shape)]

    def cells(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        values = self.term.data.values
        if isinstance(values, np.ndarray):
            return _taken(values, rows)
        return np.concatenate(list(self.tasks.map(partial(_read, values, rows), rows[0].tolist())))

    def excerpt(self, rows: Sequence[np.ndarray]) -> Excerpt:
        data, factors = self.cells(rows), take_rows(self.factors, rows, self.sample)
        model, seen = multiply_out(factors, self.sample), ~np.isnan(data)
        residual = data - model
        if not seen.all():
            data, residual = zero_filled(data, seen), zero_filled(residual, seen)
        weights = seen.astype(float)
        if not is_uniform(self.noise):
            sd = cell_sd(self.term, self.noise, rows[0])
            if self.noise.counts and self.noise.cell_sd is not None:  # lest one stray count be a pattern
                sd = sd * np.sqrt(1 + self.sparseness / self.noise.cell_sd[rows[0]] ** 2)
            own = [each if size > 1 else np.arange(1) for each, size in zip(rows, sd.shape, strict=True)]
            sd = np.where(seen, _taken(sd, [np.arange(len(sd)), *own[1:]]), np.inf)
            weights = robust_weights(self.noise, residual / sd) / sd**2
        return Excerpt(list(rows), factors, data, model, residual, weights)

    @property
    def can_read_samples(self) -> bool:
        """Without another pass over data on disk."""
        return self.sample == 0 or isinstance(self.term.data.values, np.ndarray)

    def samples(self, rows: Any) -> Excerpt:
        return self.excerpt(self.rows_of({self.sample: rows}))

    def names(self, rows: Any, mode: int | None = None) -> tuple[str, ...]:
        """With no mode, of samples."""
        axis = self.tensor.axes[self.sample if mode is None else mode]
        rows = np.asarray(rows, dtype=int)
        return tuple(str(row + 1) for row in rows) if axis.is_bare else axis.take(rows).names()

    def finding(self, code: str, message: str, remedy: str, components: Any = (), **more: Any) -> Finding:
        """`components` count from 0."""
        numbers = tuple(int(component) + 1 for component in components)
        return Finding(code, message, remedy, tensor=self.term.name, components=numbers, **more)


def median(values: np.ndarray) -> float:
    """Of those that are not NaN. NumPy's own imports numpy.ma, which takes 10 ms."""
    return float(np.sort(values)[np.count_nonzero(~np.isnan(values)) // 2])


def _taken(values: np.ndarray, rows: Sequence[np.ndarray]) -> np.ndarray:
    """By places in the flat tensor, which is several times as quick as an index for each mode."""
    cut = [mode for mode, size in enumerate(values.shape) if len(rows[mode]) < size]
    count = 1 + max(cut, default=0)  # the modes after these are taken whole
    places = reduce(np.add.outer, (rows[n] * math.prod(values.shape[n + 1 : count]) for n in range(count)))
    return values.reshape(-1, *values.shape[count:]).take(places, axis=0)


def _read(values: Slabs, rows: Sequence[np.ndarray], row: int) -> np.ndarray:
    return _taken(values.read(row, row + 1), [np.array([0]), *rows[1:]])
