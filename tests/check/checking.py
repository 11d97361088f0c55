"""Simulated inputs with labels and axes, and a model text's way through syntax, data and check."""

from pathlib import Path

import numpy as np

from cpdsl import tree
from cpdsl.check import check, read_params
from cpdsl.data import read_inputs
from cpdsl.dataset import Axis, Dataset
from cpdsl.errors import CpdslError
from cpdsl.syntax import parse_text, parse_yaml

HEAD = "tensor X(sample, emission, excitation)\nX ~ cp(A, B, C, rank=3)\n"


def labels(*names):
    return Axis(len(names), labels=names)


def grid(values):
    return Axis(len(values), values=np.asarray(values, float), unit="nm", measured=True)


def dataset(*axes, values=None):
    axes = tuple(Axis(axis) if isinstance(axis, int) else axis for axis in axes)
    shape = [axis.size for axis in axes]
    values = np.random.default_rng(shape).random(shape) + 0.1 if values is None else values
    return Dataset(np.ascontiguousarray(values) * 1.0, axes)


def ragged(*lengths, columns=5):
    values = np.full((len(lengths), max(lengths), columns), np.nan)
    for place, length in enumerate(lengths):
        values[place, :length] = dataset(length, columns).values
    axes = (labels(*(f"run{n + 1}" for n in range(len(lengths)))), Axis(max(lengths)), Axis(columns))
    return Dataset(values, axes, 1, tuple(grid(np.arange(length) / 10) for length in lengths))


def changed(data, cell, value):
    values = data.values.copy()
    values[cell] = value
    return Dataset(values, data.axes)


SAMPLES = labels("blank", "s1", "s2", "s3", "s4", "s5")
EMISSION, EXCITATION = grid(np.arange(300, 400, 10)), grid(np.arange(250, 290, 5))
X = dataset(SAMPLES, EMISSION, EXCITATION)
ATOMS = labels(*(f"atom{n + 1}" for n in range(12)))
DATA = {
    "X": X,
    "Y": dataset(SAMPLES, 4),
    "Z": dataset(4, 5, 6, values=dataset(4, 5, 6).values * (1 + 1j)),
    "D": dataset(EXCITATION, ATOMS),
    "K": dataset(EMISSION, 3),
    "W": dataset(10, 4),
    "E": dataset(SAMPLES, EMISSION, EXCITATION),
    "k": dataset(EMISSION),
    "y": dataset(SAMPLES, labels("phenol", "indole")),
    "Runs": ragged(7, 9, 7, 8),
    "Short": ragged(6, 2, 6),
    "Strangers": dataset(labels("a", "b", "c", "d", "e", "f"), 4),
    "Twins": dataset(labels("s1", "s1", "s2", "s3", "s4", "s5"), 4),
    "Few": dataset(labels("s1", "s2", "s3", "s4"), 3),
    "Unlabelled": dataset(7, 4),
    "Sideways": dataset(ATOMS, EXCITATION),
    "Narrow": dataset(grid(np.arange(260, 300, 2)), 12),
    "Finer": dataset(grid(np.arange(283, 410, 4))),
    "Holed": changed(dataset(EXCITATION, ATOMS), (2, 4), np.nan),
    "Infinite": changed(X, (0, 0, 0), np.inf),
    "Missing": changed(X, ..., np.nan),
    "Zeros": changed(X, ..., 0),
    "Lopsided": dataset(10, 10),
    "Singular": dataset(10, 10, values=np.ones((10, 10))),
}


def checked(text, overrides=None, syntax="cpd", **data):
    file = parse_yaml(text, "model.yaml") if syntax == "yaml" else parse_text(text)
    declarations = tree.TensorDeclaration | tree.KnownDeclaration
    wanted = {
        each.name.name for each in file.statements if isinstance(each, declarations) and not each.source
    }
    supplied = {name: given for name, given in (DATA | data).items() if name in wanted}
    params, earlier = read_params(file, overrides or {})
    return check(file, read_inputs(file, params, Path(__file__).parent, supplied), params, earlier)


def diagnostics_of(text, **options):
    try:
        return checked(text, **options).warnings
    except CpdslError as error:
        return error.diagnostics
