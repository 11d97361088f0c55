"""The sandwich covariance H⁻¹ G H⁻¹ (Huber 1967) under linear conditions, by block elimination.

H = JᵀWJ + SᵀS is the information that the fit assumed, with S its penalties, and G = JᵀWVWJ + φ SᵀS the
covariance of its gradient. Counting S in G lets an interval allow for the bias of smoothing (Nychka 1988).
Conditions join H as Lagrange multipliers. With the blocks of a chunk (l) and the shared ones (s),

    K = H_ll⁻¹ H_ls,   Γ = G_ls − G_ll K,   H̃ = H_ss − Σ H_sl K,   G̃ = G_ss − Σ (Kᵀ G_ls + Γᵀ K),

a quantity qᵀz has, with u = H_ll⁻¹ q_l and v = H̃⁻¹ (q_s − Kᵀ q_l), the variance uᵀG_ll u + 2 uᵀΓv + vᵀG̃v.
Time grows as local × shared², and memory as shared².

A tiny ridge ε keeps H invertible. Then ε H⁻¹ projects onto the null space, and shows what is undetermined.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array, vstack

from cpdsl.runtime import raise_if_cancelled
from cpdsl.uncertainty.coordinates import unit_rows
from cpdsl.uncertainty.gauss_newton import GaussNewton
from cpdsl.uncertainty.jacobian import Factor
from cpdsl.uncertainty.partition import SHARED, UNUSED, Partition, chunk_of_rows

_RIDGE = 1e-12  # beside a diagonal of about 1; rounding stays below it
_PROBES = 4
_LOOSE = 1e-4  # of a quantity's direction in the null space, from which it is undetermined
_KEPT_ENTRIES = 10_000_000  # up to which the chunks' blocks are kept for the second pass
_BATCH = 1000

Weighted = tuple[list[Factor], np.ndarray]  # factors and the weights of the cells


@dataclass(frozen=True, eq=False)
class _Chunk:
    local: slice
    inverse: np.ndarray  # of H_ll
    gain: np.ndarray  # K
    meat: np.ndarray  # G_ll
    mixed: np.ndarray  # Γ


class Sandwich:
    def __init__(
        self,
        parts: Partition,
        breads: Sequence[Weighted],
        meats: Sequence[Weighted],
        diagonal: np.ndarray,
        held: csr_array,
        stiffness: csr_array,
        dispersion: float,
    ) -> None:
        """`diagonal` is about that of JᵀWJ, and 0 for a coordinate that no cell bears on."""
        self._scale = _scales(diagonal, held)
        held = unit_rows(csr_array(held @ diags_array(self._scale)))
        labels = parts.labels.copy()
        for tied in (held.indices, stiffness.indices):
            labels[tied[labels[tied] == UNUSED]] = SHARED
        last, is_wide = chunk_of_rows(held, labels)
        labels = np.append(labels, np.where(is_wide, SHARED, last))
        order = np.argsort(labels, kind="stable")[np.count_nonzero(labels == UNUSED) :]
        self._labels, self._order, self._is_unused = labels[order], order, labels[: len(diagonal)] == UNUSED
        self.shared, self._parts = int(np.count_nonzero(labels == SHARED)), parts
        # From the given coordinates to scaled ones in the order of elimination, multipliers included.
        self._placing = csr_array(diags_array(self._scale) @ eye_array(len(diagonal), len(labels)))[:, order]
        self._tensors = [[self._gauss_newton(*each, n) for n, each in enumerate(k)] for k in (breads, meats)]

        softness = stiffness @ self._placing
        penalty, ridge = softness.T @ softness, np.where(order < len(diagonal), _RIDGE, -_RIDGE)
        bordered = block_array([[None, held.T], [held, None]], format="csr")[order][:, order]
        self._extras = [csr_array(penalty + bordered + diags_array(ridge)), csr_array(dispersion * penalty)]

    def _gauss_newton(self, factors: list[Factor], weights: np.ndarray, number: int) -> GaussNewton:
        placed = [replace(each, derivative=each.derivative @ self._placing) for each in factors]
        return GaussNewton(placed, weights, self._parts.splits[number], self.shared)

    @cached_property
    def _rows(self) -> list[dict[int, np.ndarray]]:
        return [_grouped(chunks) for chunks in self._parts.chunks]

    def _chunks(self, totals: Sequence[np.ndarray] = ()) -> Iterator[tuple[int, _Chunk]]:
        """With `totals`, each chunk's part of H̃ and G̃ is added to them."""
        for number in sorted({chunk for rows in self._rows for chunk in rows}):
            raise_if_cancelled()
            local, blocks = slice(*np.searchsorted(self._labels, [number, number + 1])), []
            for kind, (tensors, extra) in enumerate(zip(self._tensors, self._extras, strict=True)):
                own, cross = extra[local, local].toarray(), extra[local, : self.shared].toarray()
                for tensor, rows in zip(tensors, self._rows, strict=True):
                    if number in rows:
                        tensor.add_rows(rows[number], local, own, cross, totals[kind] if totals else None)
                blocks += [own, cross]
            h_ll, h_ls, g_ll, g_ls = blocks
            inverse = np.linalg.inv(h_ll)
            gain = inverse @ h_ls
            mixed = g_ls - g_ll @ gain
            if totals:
                bread, meat = totals
                bread -= h_ls.T @ gain
                half = gain.T @ ((g_ls + mixed) / 2)
                meat -= half + half.T
            yield number, _Chunk(local, inverse, gain, g_ll, mixed)

    def variances(self, quantities: csr_array, sums: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Of each row of `quantities`, endless where it is undetermined; and the covariance of a few `sums`.

        A quantity that spans several chunks costs as much as a sum.
        """
        rows, shared, asked = quantities @ self._placing, slice(0, self.shared), sums.shape[0]
        chunks, is_wide = chunk_of_rows(rows, self._labels)
        sums = vstack([sums @ self._placing, rows[is_wide]])
        count = sums.shape[0]
        probes = np.random.default_rng(0).standard_normal((len(self._order), _PROBES))
        probes *= _RIDGE * (self._order < len(self._scale))[:, None]
        right = np.hstack([sums.T.toarray(), probes])

        totals = [extra[shared, shared].toarray() for extra in self._extras]
        for tensors, total in zip(self._tensors, totals, strict=True):
            for tensor in tensors:
                tensor.add_other_modes(total)
        kept, keeps = [], len(self._order) * (self.shared + 500) < _KEPT_ENTRIES
        solved = right.copy()
        for number, chunk in self._chunks(totals):
            solved[shared] -= chunk.gain.T @ right[chunk.local]
            kept += [(number, chunk)] * keeps
        inverse = np.linalg.inv(totals[0])
        solved[shared] = inverse @ solved[shared]
        covariance = inverse @ totals[1] @ inverse
        of_sums = solved[shared, :count].T @ totals[1] @ solved[shared, :count]

        variances, groups = np.zeros(rows.shape[0]), _grouped(chunks)
        for batch in _batches(groups.pop(SHARED, np.zeros(0, int))):
            own = rows[batch][:, shared]
            variances[batch] = own.multiply(own @ covariance).sum(axis=1)
        for number, chunk in (kept or self._chunks()) if groups or count else ():
            alone = chunk.inverse @ right[chunk.local]
            solved[chunk.local] = alone - chunk.gain @ solved[shared]
            both = alone[:, :count].T @ (
                chunk.meat @ alone[:, :count] / 2 + chunk.mixed @ solved[shared, :count]
            )
            of_sums += both + both.T
            for batch in _batches(groups.get(number, np.zeros(0, int))):
                own = rows[batch]
                near, reduced = own[:, chunk.local] @ chunk.inverse, own[:, shared].toarray()
                reduced -= own[:, chunk.local] @ chunk.gain
                spread = reduced @ covariance + 2 * (near @ chunk.mixed) @ inverse
                variances[batch] = np.vecdot(near @ chunk.meat, near) + np.vecdot(spread, reduced)
        variances[is_wide] = of_sums.diagonal()[asked:]
        is_loose = np.abs(unit_rows(rows) @ solved[:, count:]).max(axis=1, initial=0) > _LOOSE
        is_loose |= abs(quantities) @ self._is_unused > 0
        return np.where(is_loose, np.inf, variances.clip(0)), of_sums[:asked, :asked]


def _scales(diagonal: np.ndarray, held: csr_array) -> np.ndarray:
    """A coordinate without data is scaled to count as much in its conditions as the others there."""
    has_data = diagonal > 0
    scale = has_data / np.sqrt(np.where(has_data, diagonal, 1))
    sizes = (held**2) @ scale**2
    tied = (held**2).T @ ((sizes > 0) / np.where(sizes > 0, sizes, 1))
    usual = np.median(scale[has_data]) if has_data.any() else 1.0
    return np.where(has_data, scale, np.where(tied > 0, tied.clip(1e-300) ** -0.5, usual))


def _grouped(labels: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(labels, kind="stable")
    found, firsts = np.unique(labels[order], return_index=True)
    return dict(zip(found.tolist(), np.split(order, firsts[1:]), strict=False))


def _batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
