import numpy as np
import pytest
from planted import complex_normal
from scipy.linalg import block_diag

from cpdsl.kernels.block_diagonal import BlockDiagonal


@pytest.mark.parametrize("seed", range(20))
def test_products_are_those_of_the_whole_matrix(seed):
    rng = np.random.default_rng(seed)
    blocks = complex_normal(rng, *rng.integers(1, 5, 3))
    matrix, whole = BlockDiagonal(blocks), block_diag(*blocks)
    left = complex_normal(rng, *rng.integers(1, 4, 2), len(whole))
    assert matrix.shape == whole.shape
    assert left @ matrix @ matrix.conj().mT == pytest.approx(left @ whole @ whole.conj().T)
