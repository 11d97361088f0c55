"""Columns that are combinations of a basis."""

import numpy as np

from cpdsl.constraints.rule import Rule
from cpdsl.constraints.tangent import Tangent


class Subspace(Rule):
    splits_by = "column"
    scale_free = sign_free = is_cone = True
    label = "within its basis"

    def __init__(self, basis: np.ndarray) -> None:
        sizes = np.linalg.norm(basis, axis=0)
        sizes[sizes == 0] = 1  # the others may differ by orders of magnitude, as powers of the time do
        self.basis, self.inverse = basis, np.linalg.pinv(basis / sizes) / sizes[:, None]

    def prox(self, values: np.ndarray, step: np.ndarray | float = 1.0) -> np.ndarray:
        return values @ self.inverse.T @ self.basis.T

    def tangent(self, values: np.ndarray) -> Tangent:
        from scipy.linalg import orth
        from scipy.sparse import block_diag, coo_array

        return Tangent(block_diag([coo_array(orth(self.basis @ self.inverse))] * len(values)))
