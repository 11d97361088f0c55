import numpy as np
import pytest
import xlsxwriter

from cpdsl import tree
from cpdsl.arguments import Between, Counted
from cpdsl.data import readers
from cpdsl.errors import CpdslError


def as_node(given):
    match given:
        case bool():
            return tree.Name(str(given).lower())
        case str():
            return tree.Text(given)
        case list():
            return tree.Items(tuple(map(as_node, given)))
        case dict():
            return tree.Pairs(tuple((tree.Name(key), as_node(item)) for key, item in given.items()))
        case Between():
            return tree.Interval(as_node(given.low), as_node(given.high))
        case Counted():
            return tree.Positions(as_node(given.first), as_node(given.last))
    return tree.Number(given)


def load_from(folder, path, modes="sample emission excitation", memory=None, **options):
    named = tuple((tree.Name(name), as_node(given)) for name, given in options.items())
    call = tree.Call(tree.Name("load"), (as_node(path),), named)
    return readers.load(call, {}, modes and tuple(modes.split()), readers.Context(folder, memory))


@pytest.fixture
def load(tmp_path):
    return lambda *arguments, **options: load_from(tmp_path, *arguments, **options)


@pytest.fixture
def load_shared(shared_data):
    return lambda *arguments, **options: load_from(shared_data, *arguments, **options)


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return name

    return write


@pytest.fixture
def context(tmp_path):
    return readers.Context(tmp_path)


@pytest.fixture
def refused(load):
    """The message and remedy with which `load` refuses."""

    def refusal(*arguments, **options):
        with pytest.raises(CpdslError) as caught:
            load(*arguments, **options)
        return str(caught.value)

    return refusal


@pytest.fixture
def eem():
    """A simulated EEM: emission, excitation, and a value that tells its own place."""
    emission, excitation = np.arange(300.0, 345, 10), np.arange(250.0, 280, 10)
    return emission, excitation, emission[:, None] + excitation / 1000 + 0.0005


@pytest.fixture
def as_text():
    def table(down, across, values, corner="", separator=",", decimal="."):
        lines = [[corner, *across], *([key, *row] for key, row in zip(down, values, strict=True))]
        spelled = (
            (c if isinstance(c, str) else f"{c:.12g}".replace(".", decimal) for c in line) for line in lines
        )
        return "".join(separator.join(line) + "\n" for line in spelled)

    return table


@pytest.fixture
def workbook(tmp_path):
    def write(name, **sheets):
        with xlsxwriter.Workbook(tmp_path / name, {"strings_to_formulas": False}) as book:
            for title, rows in sheets.items():
                sheet = book.add_worksheet(title)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
        return name

    return write
