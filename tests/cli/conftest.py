import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from cpdsl.cli import main

MODEL = """\
tensor X(sample, channel, time) = load("x.npy")
param rank = 3
X ~ cp(A, B, C, rank=rank)
A >= 0, B >= 0, C >= 0
"""


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert ("Traceback" in err) == (status == 1), err
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def python():
    """Runs another Python process, and gives its output as bytes."""

    def python(*arguments, stdout=subprocess.PIPE, **variables):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | variables)

    return python


@pytest.fixture(scope="session")
def simulated():
    """A non-negative tensor of rank 3 with 2% noise."""

    def simulated(shape, seed=0):
        rng = np.random.default_rng(seed)
        clean = np.einsum("ir,jr,kr->ijk", *(rng.random((size, 3)) ** 2 for size in shape), optimize=True)
        return clean + 0.02 * np.sqrt(np.mean(clean**2)) * rng.standard_normal(shape)

    return simulated


@pytest.fixture
def model(tmp_path, monkeypatch, simulated):
    """m.cpd and its data, in the working directory."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", simulated((12, 20, 15)))
    (tmp_path / "m.cpd").write_text(MODEL)
    return tmp_path / "m.cpd"


@pytest.fixture(scope="session")
def contents():
    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    return contents
