"""Starts from the purest rows of stacked slices, as in SIMPLISMA (Windig and Guilment 1991).

Where peaks shift or compounds are absent, some row of some slice shows each compound nearly alone. In the
coordinates of a bilinear fit such rows are the corners of the cone that holds all rows.
"""

from collections.abc import Sequence

import numpy as np

from cpdsl.engine.objective.terms import DataTerm
from cpdsl.kernels.linalg import TINY, column_norms, unit_columns
from cpdsl.plan import Block, Given


def purest_guesses(
    term: DataTerm, part: DataTerm, block: Block, generators: Sequence[np.random.Generator]
) -> list[Given]:
    """For the `part` of a term whose profiles are that block. One from each generator."""
    rank = part.tensor.rank
    rows, spectra = term.misfit.bilinear(term.tensor.summed_rank, block.slices)
    rows = rows.reshape(len(rows), block.slices, -1)
    if any(each.tensor.is_baseline for each in term.parts):
        rows = rows - np.median(rows, axis=-1, keepdims=True)
    smoothed = (rows + np.roll(rows, 1, -1) + np.roll(rows, -1, -1)).reshape(len(rows), -1) / 3
    directions, sizes, coordinates = np.linalg.svd(smoothed, full_matrices=False)
    if len(sizes) < rank or not sizes[rank - 1] > 0:
        return []
    directions = directions[:, :rank] * sizes[:rank]
    corners = directions @ _corners(coordinates[:rank], generators)
    profiles = (np.linalg.pinv(corners) @ rows.reshape(len(rows), -1)).reshape(-1, rank, *rows.shape[1:])
    scores = np.linalg.norm(profiles, axis=-1)
    values = {
        (0, (block.slices, 1)): scores,
        (0, rows.shape[1:]): (profiles / (scores[..., None] + TINY)).reshape(len(corners), rank, -1),
        (1, (spectra.shape[-1], 1)): corners.mT @ spectra,
    }
    return [
        Given(slot.view, values[slot.mode, slot.grid])
        for slot in part.tensor.slots
        if (slot.mode, slot.grid) in values and slot.view.variables
    ]


def _corners(coordinates: np.ndarray, generators: Sequence[np.random.Generator]) -> np.ndarray:
    """`[start, coordinate, corner]`. Each in turn becomes the row that lies farthest from all the others."""
    rank, lengths = len(coordinates), np.linalg.norm(coordinates, axis=0)
    # A small offset finds the purest rows, and a large one those with the least noise.
    offsets = np.array([[10 ** rng.uniform(-1.7, 0)] for rng in generators]) * lengths.max()
    corners = np.array([rng.standard_normal((rank, rank)) for rng in generators]).astype(coordinates.dtype)
    for corner in 3 * list(range(rank)):
        normals = unit_columns(np.linalg.pinv(corners)[:, corner])
        corners[..., corner] = coordinates.T[(np.abs(normals @ coordinates) / (lengths + offsets)).argmax(-1)]
    return corners / (column_norms(corners.mT).mT + TINY)
