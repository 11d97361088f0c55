import re
from pathlib import Path

import numpy as np
import pytest
from data.prepare.preparing import errors
from numpy.testing import assert_array_equal
from scipy.io import savemat

from cpdsl.data import read_inputs
from cpdsl.data.prepare import STEPS
from cpdsl.syntax import parse_text


def read(text, folder=Path(), **supplied):
    return read_inputs(parse_text(text), {"p": 3}, folder, supplied)


def test_literals():
    found = read('known H = [[1, p], [-2, p / 2]]\nknown z = [1 + 2j, 0]\nknown g = ["a", "b"]').datasets
    assert_array_equal(found["H"].values, [[1, 3], [-2, 1.5]])
    assert_array_equal(found["z"].values, [1 + 2j, 0])
    assert found["H"].values.dtype == float
    assert found["g"].axes[0].labels == ("a", "b")


@pytest.mark.parametrize(
    ("text", "words", "column"),
    [
        ("known H = [[1, 2], [3]]", "not as long", 20),
        ("known H = [[1, q]]", "not a number", 16),
        ("known H = lode(3)", "load(", 11),
        ("known H", "--data H=PATH", 7),
        ('known H = "absent.csv"', "absent.csv", 11),
        ("tensor X(a, b) = [1, 2]", "2 modes", 8),
    ],
)
def test_mistakes_have_their_place(text, words, column):
    inputs = read(text)
    assert words in errors(inputs)
    assert [diagnostic.span.column for diagnostic in inputs.diagnostics] == [column]
    assert not inputs.datasets


def test_steps_are_checked_even_without_data():
    inputs = read('tensor X(a, b) = load("absent.csv") | normalise(a) | center(across=c) | mask(vale=0)')
    assert [d.code for d in inputs.diagnostics[1:]] == ["unknown-step", "unknown-mode", "unknown-option"]


def test_a_known_that_failed_adds_no_second_error():
    inputs = read("known W\ntensor X(a, b) | subtract_blank(W)", X=np.ones((2, 2)))
    assert [diagnostic.code for diagnostic in inputs.diagnostics] == ["no-data"]


def test_an_array_overrides_the_source_and_is_not_copied():
    values = np.ones((2, 3))
    inputs = read('tensor Data(a, b) = load("absent.csv")', Data=values)
    assert not inputs.diagnostics
    assert np.shares_memory(inputs.datasets["Data"].values, values)
    assert "did you mean Data?" in errors(read("tensor Data(a, b)", data=values))


def test_a_supplied_path_counts_from_the_working_directory(tmp_path, monkeypatch):
    here = tmp_path / "study [2]"
    here.mkdir()
    monkeypatch.chdir(here)
    savemat("new.mat", {"X": np.ones((2, 3)), "Y": np.eye(2)})
    np.save("new.npy", np.eye(3))
    for name in ("a", "b"):
        Path(f"{name}.csv").write_text("1,2\n3,4\n")
    text = 'tensor X(a, b) = load("old.mat", variable="Y")'
    assert_array_equal(read(text, tmp_path, X="new.mat").datasets["X"].values, np.eye(2))
    assert_array_equal(read(text, tmp_path, X=Path("new.npy")).datasets["X"].values, np.eye(3))
    assert read("tensor X(a, b, c)", tmp_path, X="*.csv").datasets["X"].shape == (2, 2, 2)


def test_the_manual_has_every_step_and_option():
    page = (Path(__file__).parents[3] / "docs" / "preparation.md").read_text(encoding="utf-8")
    for step in STEPS.values():
        assert f"| `{step.name}` | {step.help} |" in page
        for option in list(step.options)[step.positional :]:
            assert re.search(rf"\b{option}=", page), option
