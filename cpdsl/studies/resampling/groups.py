"""Dealing samples into groups. Replicates stay together, or they would validate each other."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from cpdsl import ir
from cpdsl.dataset import slabs
from cpdsl.errors import mistake
from cpdsl.studies.resampling.subsets import measured_rows

_MOST_REPLICATES = 10
_INTENSITY = 0.3  # what a difference in intensity counts for, against one in shape
_NEAR = 0.2  # replicates may differ by this share of their size,
_APART = 10.0  # if all other samples are this many times as far away,
_APART_BY_DESIGN, _DESIGN = 2.5, 2 / 3  # or only this many, where this share of the samples has replicates
_CELLS = 4_000_000  # compared, of all samples together
_BLOCK = 1500  # replicates are sought among this many consecutive samples


def sources(term: ir.Term, mode: int, stated: Sequence[str] | None) -> Sequence[Hashable]:
    """For each row, a name that it shares with its replicates: its stated group, or else by the data."""
    if stated:
        return stated
    step = _stride(term.data.shape, mode)
    parts = [
        np.moveaxis(block, mode, 0).reshape(block.shape[mode], -1)[:, ::step].copy()
        for _, block in slabs(term.data.values)
    ]
    samples = np.concatenate(parts, axis=int(mode > 0)) / np.reshape(term.data.scaling.get(mode, 1), (-1, 1))
    blocks = np.array_split(np.arange(len(samples)), math.ceil(len(samples) / _BLOCK))
    return np.concatenate([rows[_first_replicates(_distances(samples[rows]))] for rows in blocks]).tolist()


def _stride(shape: tuple[int, ...], mode: int) -> int:
    """One that visits every row of every mode."""
    step = math.ceil(math.prod(shape) / _CELLS)
    while math.gcd(step, math.prod(shape) // shape[mode]) > 1:
        step += 1
    return step


def _distances(samples: np.ndarray) -> np.ndarray:
    """Between each pair, over the cells that both have, and relative to their size."""
    filled = np.nan_to_num(samples)
    lengths = np.sqrt(np.abs(filled) ** 2 @ ~np.isnan(samples).T)
    with np.errstate(all="ignore"):
        cosines = (filled @ filled.conj().T).real / lengths / lengths.T
        squares = 2 - 2 * cosines + (_INTENSITY * np.log(lengths / lengths.T)) ** 2
        return np.nan_to_num(np.sqrt(squares.clip(1e-12)), nan=1e6, posinf=1e6)


def _first_replicates(distances: np.ndarray) -> np.ndarray:
    """Replicates are a few samples that are each other's nearest, and far nearer than any other."""
    count = len(distances)
    most = min(_MOST_REPLICATES, count // 4)
    near = np.argpartition(distances, most, axis=1)[:, : most + 1]
    nearest = np.take_along_axis(near, np.take_along_axis(distances, near, axis=1).argsort(axis=1), axis=1)
    sorted_distances = np.take_along_axis(distances, nearest, axis=1)
    inner, outer = sorted_distances[:, :-1], sorted_distances[:, 1:]
    for apart in (_APART_BY_DESIGN, _APART):  # a few samples are each other's near neighbours by chance
        is_set, first = (inner < _NEAR) & (outer > apart * inner), np.arange(count)
        for size in range(2, most + 1):
            for members in nearest[is_set[:, size - 1], :size]:
                if (np.sort(nearest[members, :size]) == np.sort(members)).all():
                    first[members] = members.min()
        if np.mean(np.bincount(first)[first] > 1) >= _DESIGN:
            break
    return first


def dealt(
    term: ir.Term, mode: int, names: Sequence[Hashable], count: int, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Each row's group. Rows of one name go together to the smallest; a row without data gets -1."""
    rows, groups = measured_rows(term, mode), np.full(term.data.shape[mode], -1)
    sizes, target = np.zeros(min(count, len(rows)), int), {}
    for name, size in Counter(names[row] for row in (rng.permutation(rows) if rng else rows)).most_common():
        target[name] = sizes.argmin()
        sizes[target[name]] += size
    groups[rows] = [target[names[row]] for row in rows]
    return groups


def require_several(groups: np.ndarray) -> None:
    if groups.max() < 1:
        raise mistake("too-few-samples", "Only one sample, or one group, has any data.")


def replicate_sets(term: ir.Term, mode: int, names: Sequence[Hashable]) -> list[list[str]]:
    sets: dict[Hashable, list[str]] = {}
    for name, label in zip(names, term.data.axes[mode].names(), strict=True):
        sets.setdefault(name, []).append(label)
    return [labels for labels in sets.values() if len(labels) > 1]
