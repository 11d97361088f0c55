"""The data of every `tensor` and `known` in a model file."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl import arguments, tree
from cpdsl.arguments import Params
from cpdsl.dataset import Axis, Dataset, Inputs, Memory
from cpdsl.errors import CpdslError, Diagnostic, mistake, suggest

Declaration = tree.TensorDeclaration | tree.KnownDeclaration


def read_inputs(
    file: tree.ModelFile,
    params: Params,
    folder: Path,
    supplied: Mapping[str, object] = {},
    memory: int | None = None,
    memories: Mapping[str, Memory] | None = None,
) -> Inputs:
    """Read and prepare the data. Mistakes are returned as diagnostics, never raised."""
    declarations: dict[str, Declaration] = {}
    for statement in file.statements:
        if isinstance(statement, Declaration):
            declarations.setdefault(statement.name.name, statement)
    diagnostics = [
        _undeclared(name, declarations)
        for name in supplied
        if name not in declarations and name not in file.unread_names
    ]
    datasets = {}
    files: list[str] = []
    for name, declaration in declarations.items():
        modes = _modes(declaration)
        try:
            given = supplied.get(name)
            if isinstance(given, Dataset):
                datasets[name] = given
            elif isinstance(given, np.ndarray):
                values = np.ascontiguousarray(given, dtype=np.result_type(given, float))
                datasets[name] = Dataset(values, tuple(map(Axis, values.shape)))
            elif given is None and isinstance(declaration.source, tree.Items):
                datasets[name] = _literal(declaration.source, params)
            else:
                from cpdsl.data import readers as _readers  # type: ignore

                readers: Any = _readers
                context = readers.Context(folder, memory, files, diagnostics)
                if given is None or isinstance(given, str | os.PathLike):
                    datasets[name] = readers.load(_load_call(declaration, given), params, modes, context)
                else:
                    datasets[name] = readers.from_python(given, modes, context)
        except CpdslError as error:
            diagnostics += error.placed((declaration.source or declaration).span)
    return Inputs(datasets, tuple(diagnostics), tuple(dict.fromkeys(map(str, files))))


def _modes(declaration: Declaration) -> tuple[str, ...] | None:
    if isinstance(declaration, tree.KnownDeclaration):
        return None
    return tuple(mode.name for mode in declaration.modes)


def _undeclared(name: str, declarations: Mapping[str, Declaration]) -> Diagnostic:
    remedy = suggest(name, declarations) or f"It declares {', '.join(declarations) or 'no data'}."
    message = f"Data were supplied for {name}, but the model has no such tensor or known."
    return Diagnostic("unknown-data", message, remedy)


def _load_call(declaration: Declaration, path: Any) -> tree.Call:
    source, name = declaration.source, declaration.name
    if path is not None:
        options = source.options if isinstance(source, tree.Call) else ()
        return tree.Call(tree.Name("load"), (tree.Text(os.path.abspath(path)),), options)
    match source:
        case tree.Call(function=tree.Name(name="load")):
            return source
        case tree.Text():
            return tree.Call(tree.Name("load"), (replace(source),), span=source.span)
        case None:
            remedy = f'Add = load("FILE"), or supply it with --data {name}=PATH or data={{"{name}": ...}}.'
            raise mistake("no-data", f"{name} has no data.", remedy, name.span)
    remedy = 'Write load("FILE"), or numbers in brackets such as [[1, 0], [0, 1]].'
    raise mistake("bad-source", f"{name} cannot be read from {source}.", remedy, source.span)


def _literal(source: tree.Items, params: Params) -> Dataset:
    if source.items and all(isinstance(item, tree.Text) for item in source.items):
        labels = tuple(arguments.value(source, params))
        return Dataset(np.arange(1.0, len(labels) + 1), (Axis(len(labels), labels),))
    values = _numbers(source, params)
    return Dataset(values, tuple(map(Axis, values.shape)))


def _numbers(node: tree.Expression, params: Params) -> np.ndarray:
    if not isinstance(node, tree.Items):
        return np.array(arguments.number(node, params) * 1.0)
    if not node.items:
        raise mistake("empty-literal", "These brackets hold no numbers.", "Write the numbers.", node.span)
    rows = [_numbers(item, params) for item in node.items]
    for item, row in zip(node.items, rows, strict=True):
        if row.shape != rows[0].shape:
            message = f"{item} is not as long as the first row, {node.items[0]}."
            raise mistake("uneven-rows", message, "Give every row the same length.", item.span)
    return np.stack(rows)
