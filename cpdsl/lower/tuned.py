"""What an earlier round of fitting has learned from the data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from cpdsl.ir import Noise
from cpdsl.losses import Loss


@dataclass(frozen=True)
class Tuned:
    """Arrays and modes refer to the plan's tensors, which lack any wholly missing rows."""

    weights: Mapping[str, float] = field(default_factory=dict)  # one over the variance, by tensor
    losses: Mapping[str, Loss] = field(default_factory=dict)
    covariances: Mapping[tuple[str, int], np.ndarray] = field(default_factory=dict)
    noises: Mapping[str, Noise] = field(default_factory=dict)  # as declared, with levels by row or by signal
    uncorrelated: Collection[str] = ()  # tensors whose stated covariances count with their diagonals alone
    strengths: Mapping[str, np.ndarray] = field(default_factory=dict)  # by statement, one for each column
