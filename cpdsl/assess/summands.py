"""One term of a sum by itself: it models the data less all the other terms.

Its residuals are then those of the whole model, so every diagnostic of a single term applies.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cpdsl import ir
from cpdsl.assess.factors import fitted_factors
from cpdsl.assess.fit import Fit
from cpdsl.assess.roles import roles
from cpdsl.assess.tensors import measure
from cpdsl.data.prepare.slabwise import mapped
from cpdsl.dataset import Dataset
from cpdsl.result import FittedBaseline
from cpdsl.result.slices import evaluated, multiply_out, take_rows
from cpdsl.runtime import Tasks
from cpdsl.summands import baseline_term, summands


def measure_terms(
    term: ir.Term, noise: ir.Noise, unknowns: Mapping[str, np.ndarray], tasks: Tasks
) -> list[Fit]:
    return [measure(alone(term, unknowns, n), noise, unknowns, tasks) for n in range(1 + len(term.added))]


def alone(term: ir.Term, unknowns: Mapping[str, np.ndarray], number: int = 0) -> ir.Term:
    """The `cp(...)` at that place in the sum, counting from 0."""
    others = list(summands(term))
    own = others.pop(number)
    return replace(own, data=_less(term.data, others, unknowns)) if others else own


def without_baseline(term: ir.Term, unknowns: Mapping[str, np.ndarray]) -> ir.Term:
    if term.baseline is None:
        return term
    return replace(term, baseline=None, data=_less(term.data, summands(term)[-1:], unknowns))


def fitted_baseline(term: ir.Term, unknowns: Mapping[str, np.ndarray]) -> FittedBaseline | None:
    if (own := term.baseline) is None:
        return None
    factors = evaluated(baseline_term(term, own), unknowns)
    return FittedBaseline(own.mode, own.across, own.degree, own.rank, tuple(factors))


def _less(data: Dataset, terms: Sequence[ir.Term], unknowns: Mapping[str, np.ndarray]) -> Dataset:
    models = tuple((fitted_factors(term, unknowns), roles(term).sample) for term in terms)
    return replace(data, values=mapped(data.values, _Subtract(models)))


@dataclass(frozen=True, eq=False)
class _Subtract:
    models: tuple[tuple[list[np.ndarray], int], ...]

    def __call__(self, slab: np.ndarray, rows: slice) -> np.ndarray:
        for factors, sample in self.models:
            slab = slab - multiply_out(take_rows(factors, [rows], sample), sample)
        return slab
