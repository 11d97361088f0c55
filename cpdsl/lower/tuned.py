"""What an earlier round of fitting has learned from the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Tuned:
    """Arrays and modes refer to the plan's tensors, which lack any wholly missing rows."""

    strengths: Mapping[str, float] = field(default_factory=dict)  # by statement
    covariances: Mapping[tuple[str, int], np.ndarray] = field(default_factory=dict)
    trust: Mapping[str, np.ndarray] = field(default_factory=dict)  # fixed cell weights, by tensor
    outlier_scales: Mapping[str, float] = field(default_factory=dict)
