"""A Tucker approximation X ≈ core ×₁ U₁ ×₂ U₂ …, in three passes over the cells.

It is a sequentially truncated HOSVD by randomised subspace iteration (Halko, Martinsson and Tropp 2011).
"""

from collections.abc import Sequence

import numpy as np

from cpdsl.dataset import Slabs, read_slab
from cpdsl.engine.tensor.device import Gpu
from cpdsl.engine.tensor.mttkrp import Dense
from cpdsl.kernels.linalg import adjoint, along_mode
from cpdsl.runtime import Tasks
from cpdsl.thresholds import LIMITS

Bases = list[np.ndarray | None]  # orthonormal rows for each compressed mode


def compress(
    values: np.ndarray | Slabs, sizes: Sequence[int], tasks: Tasks, rng: np.random.Generator
) -> tuple[np.ndarray, Bases]:
    # What the first product leaves is worked on several times, so it should shorten the longer end.
    first, last = (values.shape[end] / sizes[end] for end in (0, -1))
    if isinstance(values, np.ndarray) and not isinstance(tasks, Gpu) and last > 2 * first > 2:
        core, rolled = _compress(np.moveaxis(values, -1, 0), [sizes[-1], *sizes[:-1]], tasks, rng)
        return np.ascontiguousarray(np.moveaxis(core, 0, -1)), [*rolled[1:], rolled[0]]
    return _compress(values, sizes, tasks, rng)


def _compress(
    values: np.ndarray | Slabs, sizes: Sequence[int], tasks: Tasks, rng: np.random.Generator
) -> tuple[np.ndarray, Bases]:
    shape = values.shape
    bases: Bases = [
        rng.standard_normal((size, n)) if size < n else None for size, n in zip(sizes, shape, strict=True)
    ]
    if bases[0] is None:
        return _compress_later_modes(read_slab(values, slice(0, shape[0])), bases), bases
    tensor = Dense(values, tasks, split=1)
    first = bases[0]
    # Projecting the sketch on the other modes' bases removes most noise; without them, iterate longer.
    rounds = 1 if any(basis is not None for basis in bases[1:]) else 3
    for remaining in range(rounds, -1, -1):
        core = _compress_later_modes(tensor.times(first.conj(), on_first=True).reshape(-1, *shape[1:]), bases)
        if remaining:
            sketch = _orthonormal(core.reshape(len(core), -1)).reshape(-1, *core.shape[1:])
            for mode, basis in enumerate(bases):
                if mode and basis is not None:
                    sketch = along_mode(basis.T, sketch, mode)
            bases[0] = first = _orthonormal(
                tensor.times(sketch.reshape(len(sketch), -1).conj(), on_first=False)
            )
    return core, bases


def grown_core_shape(core: np.ndarray, shape: Sequence[int], total: float) -> tuple[int, ...]:
    """Larger sizes for the modes whose weakest direction still stands well clear of what was left out.

    Too tight a core changes which local minimum is the best.
    """
    left_out = max(total - np.vdot(core, core).real, 1e-9 * total)
    sizes = []
    for mode, size in enumerate(shape):
        if core.shape[mode] == size:
            sizes.append(size)
            continue
        fibres = np.moveaxis(core, mode, 0).reshape(core.shape[mode], -1)
        weakest = np.linalg.eigvalsh(fibres @ adjoint(fibres))[0]
        from_noise = left_out / np.prod(shape) * (size**0.5 + fibres.shape[1] ** 0.5) ** 2
        sizes.append(
            min(size, LIMITS.core_growth * len(fibres))
            if weakest > max(3 * from_noise, 2e-3 * left_out)
            else len(fibres)
        )
    return tuple(sizes)


def _compress_later_modes(tensor: np.ndarray, bases: Bases) -> np.ndarray:
    """Improve `bases` by subspace iteration, and give the tensor in them."""
    for mode in reversed(range(1, tensor.ndim)):
        basis = bases[mode]
        if basis is not None:
            fibres = np.moveaxis(tensor, mode, -1).reshape(-1, tensor.shape[mode])
            for _ in range(2):
                basis = _orthonormal((basis.conj() @ fibres.T).conj() @ fibres)
            bases[mode] = basis
            tensor = along_mode(basis.conj(), tensor, mode)
    return tensor


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.linalg.qr(rows.T)[0].T)
