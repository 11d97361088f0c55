from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import cpdsl

HEAD = "tensor X(a, b, c)\nX ~ cp(A, B, C, rank=2)\nfit(starts=3)\n"
OTHER = "tensor Y(d, e, f)\nY ~ cp(U, V, W, rank=2)\n"
LIBRARY = np.exp(-((np.arange(25)[:, None] - np.linspace(0, 24, 9)) ** 2) / 8)


@pytest.mark.parametrize(
    "extra, holds",
    [
        ("A >= 0, sum(A, row) = 1", lambda t: t["A"].min() >= 0 and np.allclose(t["A"].sum(axis=1), 1)),
        ("orthonormal(B)", lambda t: np.allclose(t["B"].T @ t["B"], np.eye(2))),
        ("increasing(B), B >= 0", lambda t: np.diff(t["B"], axis=0).min() >= 0),
        ("toeplitz(C)", lambda t: np.allclose(t["C"][1:, 1], t["C"][:-1, 0])),
        (
            "known D\nC = D @ S, l0(S, col) = 1",
            lambda t: t["C"].shape == (25, 2) and (t["S"] != 0).sum() == 2,
        ),
        ("C = bspline(6) @ Cc, C >= 0", lambda t: t["C"].min() > -1e-7),
        (OTHER + "W = diff(C)", lambda t: np.allclose(t["W"], np.diff(t["C"], axis=0))),
        (OTHER + "known D\nW = D @ C", lambda t: np.allclose(t["W"], LIBRARY @ t["C"].values)),
        (OTHER + "A[:, 1] = U[:, 1]", lambda t: np.allclose(t["A"][:, 0], t["U"][:, 0])),
        (OTHER + "W ~ normal(C, sd=0.1)", lambda t: 0.05 < np.std(t["W"] - t["C"]) < 0.15),
        ("parafac2(B, across=A), A >= 0", lambda t: np.allclose(*(b.T @ b for b in t["B"][:2]), atol=1e-4)),
    ],
)
def test_the_truth_satisfies_the_model_and_a_fit_finds_it(extra, holds):
    model, knowns = cpdsl.parse(HEAD + extra), {"D": LIBRARY} if "known D" in extra else {}
    drawn = model.simulate(knowns, sizes={"a": 8}, noise=0.01)
    assert holds(drawn.truth) and drawn.truth.ok
    signal = drawn.truth.reconstruct("X")
    assert np.linalg.norm(drawn.data["X"] - signal) / np.linalg.norm(signal) == pytest.approx(0.01, rel=0.1)
    assert cpdsl.compare(model.fit(drawn.data | knowns), drawn.truth).lowest > 0.97


def test_noise_follows_the_noise_statements():
    sd = np.linspace(0.1, 0.5, 6)
    model = cpdsl.parse(HEAD + "known e\nsd(X, b) = e, cov(X, c) = ar1(0.8)")
    drawn = model.simulate({"e": sd}, sizes={"a": 300}, noise=0.05)
    noise = drawn.data["X"] - drawn.truth.reconstruct()
    assert noise.std(axis=(0, 2)) == pytest.approx(sd, rel=0.08)
    assert np.corrcoef(noise[..., 1:].ravel(), noise[..., :-1].ravel())[0, 1] == pytest.approx(0.8, abs=0.02)
    assert np.linalg.norm(noise) / np.linalg.norm(drawn.data["X"]) == pytest.approx(0.05, rel=0.1)


def test_a_seed_repeats_and_data_can_be_complex():
    first, again, other = (cpdsl.parse(HEAD).simulate(seed=n, is_complex=True).data["X"] for n in (1, 1, 2))
    assert np.array_equal(first, again) and not np.allclose(first, other)
    assert np.abs(first.imag).mean() > 0.3 * np.abs(first).mean()


def test_saved_data_has_the_axes_and_gaps_of_the_models_own(plant, tmp_path):
    axes = {
        "sample": list("abcde"),
        "emission": np.arange(300.0, 420, 10),
        "excitation": np.arange(250.0, 330, 10),
    }
    xr.DataArray(plant((5, 12, 8), 2)[0], axes, name="X").to_netcdf(tmp_path / "x.nc", engine="scipy")
    np.save(tmp_path / "k.npy", np.linspace(1, 2, 8))
    text = """tensor X(sample, emission, excitation) = load("x.nc") | remove_scatter(rayleigh=12)
        known k = load("k.npy")
        X ~ cp(A, B, C, rank=2), C[:, 1] = k"""
    model = cpdsl.parse(text, tmp_path)
    drawn = model.simulate()
    assert np.isnan(drawn.data["X"][:, 0, 5]).all()
    for _ in range(2):
        folder = drawn.save(tmp_path / "drawn")
    for result in (cpdsl.load(folder / "model.cpd").fit(), model.fit({"X": folder / "X.nc"})):
        assert result["A"].labels == tuple("abcde") and result["B"].axis[0] == 300
        assert cpdsl.compare(result, folder / "truth").lowest > 0.99


def test_slices_of_different_length_are_saved_one_by_one(runs, tmp_path):
    drawn = cpdsl.parse(HEAD + "parafac2(B, across=A), A >= 0").simulate({"X": runs})
    assert [part.shape for part in drawn.data["X"]] == [run.shape for run in runs]
    result = cpdsl.load(drawn.save(tmp_path) / "model.cpd").fit()
    assert cpdsl.compare(result, tmp_path / "truth").lowest > 0.97


def test_a_model_whose_files_do_not_exist_yet_is_simulated(tmp_path):
    model = cpdsl.parse(HEAD.replace("b, c)", 'b, c) = load("later/*.csv")'), tmp_path)
    assert model.simulate(sizes={"b": 7}).data["X"].shape == (20, 7, 20)


@pytest.mark.parametrize(
    "options, words",
    [
        ({"sizes": {"z": 3}}, "no tensor has that mode"),
        ({"sizes": {"a": 0}}, "cannot have 0 rows"),
        ({"sizes": {"a": 10**7, "b": 10**7}}, "of memory"),
        ({"noise": float("nan")}, "noise cannot be"),
        ({"seed": -1}, "seed cannot be"),
    ],
)
def test_bad_requests_are_refused(options, words):
    with pytest.raises(cpdsl.CpdslError, match=words):
        cpdsl.parse(HEAD).simulate(**options)


def test_the_example_of_the_python_manual_runs():
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
    names = {}
    exec(manual.split("```python")[1].split("```")[0], names)
    assert names["new_scores"].values == pytest.approx(names["scores"].to_numpy()[:2], abs=1e-3)
