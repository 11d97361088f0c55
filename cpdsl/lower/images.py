"""Questions about images, and their translation into the engine's views."""

from collections.abc import Hashable
from dataclasses import replace
from functools import reduce

import numpy as np

from cpdsl.ir import Image, Known, Unknown
from cpdsl.kernels.block_diagonal import BlockDiagonal, Matrix
from cpdsl.plan import View


def all_or(index: np.ndarray | None, size: int) -> np.ndarray:
    return np.arange(size) if index is None else index


def _needed(index: np.ndarray | None, size: int) -> np.ndarray | None:
    return None if index is None or np.array_equal(index, np.arange(size)) else index


def tidy(image: Image) -> Image:
    """Without selections that choose everything in order."""
    rows, columns = image.parts[0].shape[0], image.parts[-1].shape[1]
    return Image(image.parts, _needed(image.rows, rows), _needed(image.columns, columns))


def identity(image: Image) -> Hashable:
    """Equal for images that are the same function of the unknowns."""
    image = tidy(image)
    parts = tuple(
        p.name if isinstance(p, Unknown) else (p.shape, hash(p.values.tobytes())) for p in image.parts
    )
    return parts, *(None if index is None else tuple(index.tolist()) for index in (image.rows, image.columns))


def _is_distinct(index: np.ndarray | None) -> bool:
    return index is None or len(set(index.tolist())) == len(index)


def selects_entries(image: Image) -> bool:
    """Whether the image is just some entries of one unknown, none of them twice."""
    is_single = len(image.parts) == len(image.unknowns) == 1
    return is_single and _is_distinct(image.rows) and _is_distinct(image.columns)


def source_columns(image: Image) -> tuple[Unknown, np.ndarray] | None:
    """The unknown, and for each column of the image the single column of it that it comes from."""
    *_, before, last = (None, *image.parts)
    if isinstance(last, Unknown):
        unknown, columns = last, np.arange(last.shape[1])
    elif isinstance(before, Unknown) and last and (np.count_nonzero(last.values, axis=0) == 1).all():
        unknown, columns = before, np.abs(last.values).argmax(axis=0)
    else:
        return None
    return unknown, columns if image.columns is None else columns[image.columns]


def view_of(image: Image, row_scale: np.ndarray | None = None, row_map: np.ndarray | None = None) -> View:
    """The image, transposed; its rows are then scaled, and then mixed by `row_map`."""
    image = tidy(image)
    parts: list[str | np.ndarray] = [p.values if isinstance(p, Known) else p.name for p in image.parts]
    rows = image.rows
    if image.columns is not None:
        parts.append(np.eye(image.parts[-1].shape[1])[:, image.columns])
    if isinstance(parts[0], str) and (row_map is not None or not _is_distinct(rows)):
        parts.insert(0, np.eye(image.parts[0].shape[0]))
    if not isinstance(parts[0], str):
        left = parts[0] if rows is None else parts[0][rows]
        left = left if row_scale is None else row_scale[:, None] * left
        parts[0], rows, row_scale = left if row_map is None else row_map @ left, None, None
    height = image.shape[0] if row_map is None else len(row_map)
    folded: list[str | np.ndarray] = reduce(_fold, parts, [])
    transposed = tuple(p if isinstance(p, str) else np.ascontiguousarray(p.T) for p in reversed(folded))
    view = View(transposed, (image.shape[1], height), rows, row_scale)
    match image.parts, transposed:
        case (Known(), Unknown(slices=slices)), (name, np.ndarray() as basis) if len(slices) > 1:
            return replace(view, parts=(name, _in_blocks(basis, len(slices))))
    return view


def _in_blocks(matrix: np.ndarray, count: int) -> Matrix:
    """As that many equal blocks, if it has nothing outside them."""
    if matrix.shape[1] % count:
        return matrix
    blocks = matrix.reshape(count, len(matrix) // count, count, -1)[np.arange(count), :, np.arange(count)]
    return BlockDiagonal(blocks) if np.count_nonzero(blocks) == np.count_nonzero(matrix) else matrix


def mapped_in_each_slice(view: View, row_map: np.ndarray, count: int) -> View:
    """A PARAFAC2 factor's view, with the rows of each slice then mixed by `row_map`."""
    *parts, last = view.parts
    blocks = np.broadcast_to(row_map.T, (count, *row_map.shape))
    if view.row_scale is not None:
        blocks = view.row_scale.reshape(count, -1, 1) * blocks
    if isinstance(last, BlockDiagonal):
        return View((*parts, BlockDiagonal(last.blocks @ blocks)), view.shape)
    return View((*view.parts, BlockDiagonal(blocks)), view.shape)


def _fold(parts: list, part: str | np.ndarray) -> list:
    if parts and not isinstance(part, str) and not isinstance(parts[-1], str):
        return [*parts[:-1], parts[-1] @ part]
    return [*parts, part]
