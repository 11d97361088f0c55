"""Starts that are worked out on a small core: by orthogonalised ALS, or algebraically.

The algebraic one is a generalised eigenvalue decomposition (GEVD; Leurgans, Ross and Abel 1993). Two mixtures
of the slices of an R × R × K core are S₁ = A D₁ Bᵀ and S₂ = A D₂ Bᵀ, so the eigenvectors of S₁ S₂⁻¹ are the
columns of A. Each row of A⁻¹ X is then of rank one, and gives the other factors. Without noise that is exact,
however weak a component is; random starts tend to spend two components on a strong one instead.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from cpdsl.engine.objective.terms import DataTerm
from cpdsl.engine.objective.views import State
from cpdsl.engine.problem import Problem
from cpdsl.engine.tensor.mttkrp import Dense
from cpdsl.kernels.linalg import along_mode, nearest_orthonormal, orientation, unit_columns
from cpdsl.runtime import InProcess
from cpdsl.thresholds import LIMITS

Generators = Sequence[np.random.Generator]
Method = Callable[[np.ndarray, int, Generators], list[np.ndarray]]


def state_from_core(problem: Problem, method: Method, generators: Generators) -> State:
    """The variables of the first tensor that allows it, with a start for each generator; or nothing."""
    for term in filter(_is_eligible, problem.data):
        core, bases = term.misfit.as_tucker()
        with suppress(np.linalg.LinAlgError):  # the data have fewer components
            small = method(core, term.tensor.rank, generators)
            factors = [f if basis is None else f @ basis for f, basis in zip(small, bases, strict=True)]
            return _as_variables(problem, term, factors)
    return {}


def _is_eligible(term: DataTerm) -> bool:
    cells, views = term.misfit.cells, term.views
    is_direct = all(len(view.parts) == len(view.variables) == 1 and view.rows is None for view in views)
    shape = sorted(cells.weighted.shape)
    is_small = not term.misfit.is_exact or math.prod(shape) <= LIMITS.algebraic_cells
    is_tensor = len(views) == len(shape) > 2 and len({view.parts[0] for view in views if is_direct}) == len(
        views
    )
    is_tensor &= not term.tensor.added
    return is_tensor and is_small and cells.weights is None and shape[-2] >= term.tensor.rank > 1


def gevd(tensor: np.ndarray, rank: int, generators: Generators) -> list[np.ndarray]:
    """Each factor as `[start, component, row]`. Two modes must have at least `rank` rows."""
    order = np.argsort(np.negative(tensor.shape), kind="stable")
    tensor = tensor.transpose(order)
    first, second = (_leading(np.moveaxis(tensor, n, 0).reshape(tensor.shape[n], -1), rank) for n in (0, 1))
    rows = along_mode(first.conj(), tensor, 0)
    slices = along_mode(second.conj(), rows, 1).reshape(rank * rank, -1)
    slices = slices @ _leading(slices.T, rank).conj().T
    mixing = np.array([rng.standard_normal((2, slices.shape[1])) for rng in generators])
    one, two = (mixing @ slices.T).reshape(-1, 2, rank, rank).swapaxes(0, 1)
    vectors = np.linalg.eig(one @ np.linalg.inv(two))[1]
    if np.isrealobj(tensor):  # a complex pair spans a real plane
        vectors = vectors.real + vectors.imag
    factors, rest = [vectors.mT @ first], np.linalg.solve(vectors, rows.reshape(1, rank, -1))
    for size in tensor.shape[1:-1]:
        left, lengths, right = np.linalg.svd(rest.reshape(*rest.shape[:2], size, -1), full_matrices=False)
        factors.append(left[..., 0])
        rest = lengths[..., :1] * right[..., 0, :]
    return [[*factors, rest][mode] for mode in np.argsort(order)]


def orthogonalised_als(tensor: np.ndarray, rank: int, generators: Generators) -> list[np.ndarray]:
    """Sweeps from random factors, in which the other modes' columns are first made orthonormal (Sharan and
    Valiant 2017). The polar factor does that, as QR would give the first column the strongest component.
    """
    core = Dense(tensor, InProcess())
    factors = [np.stack([rng.standard_normal((rank, n)) for rng in generators]) for n in tensor.shape]
    for mode in [*range(tensor.ndim)] * LIMITS.orthogonal_sweeps:
        factors[mode - 1] = nearest_orthonormal(unit_columns(factors[mode - 1]))
        factors[mode] = core.mttkrp([factor.conj() for factor in factors], mode)
    return factors


def _leading(matrix: np.ndarray, count: int) -> np.ndarray:
    return np.linalg.svd(matrix, full_matrices=False)[0][:, :count].T


def _as_variables(problem: Problem, term: DataTerm, factors: list[np.ndarray]) -> State:
    """Unit columns with positive sums, but for a factor that can take any sign, or else the first."""
    blocks = {update.block.variable: update.block for update in problem.updates}
    names = [view.variables[0] for view in term.views]
    carrier = next((mode for mode, name in enumerate(names) if not blocks[name].sign), 0)
    gains = [orientation(f) * (blocks[name].sign or 1) for f, name in zip(factors, names, strict=True)]
    gains[carrier] = gains[carrier] / np.prod(gains, axis=0)
    state = {}
    for name, view, factor, gain in zip(names, term.views, factors, gains, strict=True):
        values = factor * gain / (1 if view.row_scale is None else view.row_scale)
        state[name] = values if blocks[name].is_complex else values.real
    return state
