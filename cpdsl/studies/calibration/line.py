"""The calibration line: one component's scores regressed on the standards' concentrations."""

from typing import NamedTuple

import numpy as np

from cpdsl.errors import mistake

_FAR = 0.2  # of its concentration, or of a quarter of the range: nearer, a standard does little harm
_CHANCE = 0.002  # that any of a line's sound standards is called a stray


class Stray(NamedTuple):
    """A standard off the line through the others."""

    row: int
    known: float
    predicted: float


def _is_unlikely(share: float, count: int) -> bool:
    """A given standard's share of the squares is Beta(1/2, (n − 3)/2): the test of the deleted residual."""
    from scipy.special import betainc

    return count > 3 and count * betainc((count - 3) / 2, 0.5, max(1 - share, 0)) < _CHANCE


class Line:
    """Weighted least squares. `variances` are the scores', relative to a typical standard's."""

    def __init__(self, known: np.ndarray, scores: np.ndarray, variances: np.ndarray) -> None:
        rows = ~np.isnan(known)
        amounts, weights = known[rows], 1 / variances[rows]
        self.count, self.weight, self.mean = len(amounts), weights.sum(), np.average(amounts, None, weights)
        self.spread = weights @ (amounts - self.mean) ** 2
        self.slope = float(weights * (amounts - self.mean) @ scores[rows] / self.spread)
        if not self.slope:
            raise mistake("no-signal", "No component changes with the concentrations of the standards.")
        self.intercept = np.average(scores[rows], None, weights) - self.slope * self.mean
        self.predicted = (scores - self.intercept) / self.slope
        errors, leverage = self.predicted[rows] - amounts, weights * self.leverage(amounts)
        squares = weights @ errors**2
        self.r_squared = self.spread / (self.spread + squares)
        self.scatter = np.sqrt(squares / (self.count - 2)) if self.count > 2 else np.nan
        self.rmsecv, self.stray = np.nan, None
        if leverage.max() < 1 - 1e-9:  # else a standard cannot be left out
            left_out = errors / (1 - leverage)
            slopes = 1 - weights * (amounts - self.mean) * left_out / self.spread  # over the whole line's
            self.rmsecv = np.sqrt(np.mean((left_out / slopes) ** 2))
            worst = int(np.argmax(own := weights * errors * left_out))  # its part of the squares
            miss, usual = left_out[worst] / slopes[worst], max(abs(amounts[worst]), np.ptp(amounts) / 4)
            if abs(miss) > _FAR * usual and _is_unlikely(own[worst] / squares, self.count):
                self.stray = Stray(int(np.flatnonzero(rows)[worst]), amounts[worst], amounts[worst] + miss)

    def leverage(self, amounts: np.ndarray | float) -> np.ndarray:
        return 1 / self.weight + (amounts - self.mean) ** 2 / self.spread

    def deviation(
        self, amounts: np.ndarray | float, variances: np.ndarray | float, noise: float, sd: float
    ) -> np.ndarray:
        """Of a prediction. `noise` is sx / SEN, and `sd` the uncertainty of the standards."""
        leverage = self.leverage(amounts)
        return np.sqrt((variances + leverage) * noise**2 + leverage * sd**2)
