"""A GPU gives the result of the CPU. Without one, asking for it gives a clear error."""

from importlib.util import find_spec

import numpy as np
import pytest
from planted import HEAD, cells, complex_normal, noisy, spectra

import cpdsl
from cpdsl.cli import main

SHAPE = (130, 100, 90)
needs_gpu = pytest.mark.skipif(not find_spec("cupy"), reason="CuPy and an NVIDIA GPU are needed")


@needs_gpu
@pytest.mark.parametrize("kind", ["plain", "uncompressed", "missing", "complex", "parafac2"])
def test_the_gpu_gives_the_same_fit(kind):
    rng = np.random.default_rng(0)
    truth = [complex_normal(rng, n, 3) for n in SHAPE] if kind == "complex" else spectra(rng, SHAPE, 3)
    data = noisy(cells(*truth), rng)
    if kind == "missing":
        data[rng.random(SHAPE) < 0.3] = np.nan
    extra = {"uncompressed": "fit(compress=off)", "parafac2": "parafac2(B, across=A), A >= 0"}.get(kind, "")
    model = cpdsl.parse(HEAD.format(rank=3) + extra)
    cpu, gpu = (model.fit(data={"X": data}, device=device) for device in ("cpu", "gpu"))
    assert gpu.ok
    assert gpu.summary["objective"] == pytest.approx(cpu.summary["objective"], rel=1e-6)
    assert np.allclose(gpu.reconstruct("X"), cpu.reconstruct("X"), atol=1e-3)


@pytest.fixture
def model_file(tmp_path):
    rng = np.random.default_rng(1)
    np.save(tmp_path / "x.npy", noisy(cells(*spectra(rng, (900, 250, 250), 3)), rng).astype("f4"))
    (tmp_path / "m.cpd").write_text('tensor X(i, j, k) = load("x.npy")\nX ~ cp(A, B, C, rank=3)\nA >= 0')
    return tmp_path / "m.cpd"


@needs_gpu
def test_a_tensor_on_disk_is_copied_to_the_gpu(model_file):
    assert main(["fit", str(model_file), "--device", "gpu", "--memory", "500M"]) == 0
    found = cpdsl.open_result(model_file.with_suffix(".result")).summary["objective"]
    assert found == pytest.approx(cpdsl.load(model_file).fit().summary["objective"], rel=1e-6)


@pytest.mark.skipif(bool(find_spec("cupy")), reason="CuPy is installed")
def test_without_cupy_the_error_says_what_is_needed():
    with pytest.raises(cpdsl.CpdslError, match="CuPy"):
        cpdsl.parse(HEAD.format(rank=1)).fit(data={"X": np.ones((2, 3, 4))}, device="gpu")
