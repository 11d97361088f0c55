"""Peak areas and Fmax: a score times a weighted sum of each of its component's loadings.

    amount[i, r] = A[i, r] · Π_n Σ_j W_n[j, r] F_n[j, r]

The errors of scores and loadings are correlated, so an amount needs its own derivative.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from cpdsl import ir
from cpdsl.constraints.tangent import linear_forms
from cpdsl.lower.layout import layout_of
from cpdsl.uncertainty.coordinates import Coordinates, Values
from cpdsl.uncertainty.jacobian import Factor, declared_factors


@dataclass(frozen=True, eq=False)
class Amount:
    term: ir.Term  # one summand
    sample: int
    weights: Mapping[
        int, np.ndarray
    ]  # by mode: [slice, row, column], with one slice unless the factor varies

    def evaluate(self, values: Values) -> np.ndarray:
        term, layout = self.term, layout_of(self.term, self.term.varying)
        factors = [layout.padded(n, expr)[0].evaluate(values) for n, expr in enumerate(term.factors)]
        total = factors[self.sample] * (term.weights.evaluate(values) if term.weights else 1)
        for mode, weights in self.weights.items():
            total = total * (weights * factors[mode].reshape(weights.shape)).sum(axis=1)
        return total

    def derivative(self, coordinates: Coordinates) -> csr_array:
        factors = declared_factors(self.term, self.term.varying, coordinates)
        total = factors[self.sample]
        for mode, weights in self.weights.items():
            count, _, rank = weights.shape
            sums, entries = np.arange(count * rank), np.arange(weights.size).reshape(weights.shape)
            summing = linear_forms(sums.reshape(count, 1, rank), entries, weights, (len(sums), weights.size))
            factor = factors[mode]
            summed = Factor(
                (summing @ factor.values.ravel()).reshape(count, rank), summing @ factor.derivative
            )
            total = total.times(summed.take(np.arange(len(total.values)) % count))
        return total.derivative
