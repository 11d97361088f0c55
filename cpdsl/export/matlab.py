"""A MATLAB file: each matrix under its name, and everything else in the struct `cpdsl`."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cpdsl.dataset import Axis
from cpdsl.result import Result, SlicedMatrix, Table, WindowedMatrix
from cpdsl.result.slices import sliced_mode

_NAME_LENGTH = 63


def valid_unicode(text: str) -> str:
    """A name from a file system in another encoding holds characters that no file can."""
    return text.encode("utf-8", "backslashreplace").decode()


def of_result(result: Result) -> bytes:
    matrices: dict[str, Any] = {}
    rows: dict[str, Any] = {}
    for name, matrix in result.matrices.items():
        if isinstance(matrix, SlicedMatrix):
            matrices[name] = _slices(matrix)
            rows[name] = cell_array([_axis(matrix.mode, axis) for axis in matrix.slice_axes])
        else:
            matrices[name], rows[name] = matrix.values, _axis(matrix.mode, matrix.rows)
    details = {
        "rows": _struct(rows),
        "factors": _struct(
            {name: cell_array(_in_data_order(result, name, matrices)) for name in result.tensors}
        ),
        "model": result.record.model_text,
        "summary": json.dumps(result.assessment.to_json()),
    }
    if baselines := {name: t.baseline.factors for name, t in result.tensors.items() if t.baseline}:
        details["baseline"] = _struct({name: cell_array(factors) for name, factors in baselines.items()})
    if result.tables:
        details["tables"] = _struct({name: _table(table) for name, table in result.tables.items()})
    return mat_file({**matrices, "cpdsl": details})


def mat_file(variables: Mapping[str, Any]) -> bytes:
    from scipy.io import savemat

    content = io.BytesIO()
    savemat(content, _struct(variables), long_field_names=True, oned_as="column")
    return content.getvalue()


def _in_data_order(result: Result, name: str, matrices: Mapping[str, Any]) -> list[np.ndarray]:
    """As the N-way toolbox holds a model."""
    tensor = result.tensor(name)
    if result.assessment.intervals:
        return [matrices[each] for each in tensor.factor_names]
    factors = result.factors(name)
    if (mode := sliced_mode(factors)) is not None:
        factors[mode] = matrices[tensor.factor_names[mode]]
    return factors


def _slices(matrix: SlicedMatrix) -> np.ndarray:
    """The profiles of whole runs are nearly all zeros."""
    from scipy.sparse import csc_array

    is_sparse = isinstance(matrix, WindowedMatrix)
    return cell_array([csc_array(part.values) if is_sparse else part.values for part in matrix])


def cell_array(items: Sequence[Any]) -> np.ndarray:
    texts = (valid_unicode(item) if isinstance(item, str) else item for item in items)
    return np.fromiter(texts, dtype=object, count=len(items))


def _axis(mode: str, axis: Axis) -> dict[str, Any]:
    values = np.zeros(0) if axis.values is None else axis.values
    return {"mode": mode, "labels": cell_array(axis.labels or ()), "axis": values, "unit": axis.unit}


def _table(table: Table) -> dict[str, Any]:
    lines = [[np.nan if cell is None else cell for cell in cells] for _, cells in table.lines()]
    has_text = any(isinstance(cell, str) for line in lines for cell in line)
    values = (
        cell_array([cell for line in lines for cell in line]).reshape(len(lines), -1)
        if has_text
        else np.array(lines, dtype=float)
    )
    return {"rows": cell_array(table.rows), "columns": cell_array(table.header[1:]), "values": values}


def _struct(fields: Mapping[str, Any]) -> dict[str, Any]:
    """With names that MATLAB accepts: ASCII letters, digits and underscores, starting with a letter."""
    named: dict[str, Any] = {}
    for name, value in fields.items():
        stem = re.sub(r"\W", "_", name, flags=re.ASCII)
        chosen = stem = (stem if stem[:1].isalpha() else f"x{stem}")[: _NAME_LENGTH - 4]
        if chosen in named:
            chosen = f"{stem}_{len(named)}"
        named[chosen] = value
    return named
