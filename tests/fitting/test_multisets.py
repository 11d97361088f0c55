"""`varies`: a matrix for each slice, with nothing to tie them."""

import numpy as np
import pytest
from planted import congruence, peaks

import cpdsl
from cpdsl.report.methods import methods

HEAD = "tensor X(run, time, wavelength)\nX ~ cp(A, B, C, rank=3)\nvaries(B, across=A)\n"
MODEL = HEAD + "A >= 0, B >= 0, C >= 0, unimodal(B)\n"


def simulated(seed=0, lengths=(40, 36, 44, 40, 38, 40)):
    """Each peak moves and widens by itself, which PARAFAC2 does not allow. Each has a time and a band
    alone.
    """
    rng = np.random.default_rng(seed)
    spectra = (peaks(30, [0.2, 0.5, 0.8], 0.15) - 0.1).clip(0)
    profiles = [
        (
            peaks(n, np.array([0.25, 0.5, 0.75]) + rng.uniform(-0.05, 0.05, 3), rng.uniform(0.05, 0.09, 3))
            - 0.05
        ).clip(0)
        * rng.uniform(0.3, 1, 3)
        for n in lengths
    ]
    clean = [each @ spectra.T for each in profiles]
    runs = [each + 0.002 * rng.standard_normal(each.shape) for each in clean]
    return (
        runs,
        clean,
        np.array([np.trapezoid(each, axis=0) for each in profiles]) * spectra.sum(axis=0),
        spectra,
    )


def misfit(runs, models):
    return sum(np.nansum((run - model) ** 2) for run, model in zip(runs, models, strict=True))


def areas(result, spectra):
    order = (spectra.T @ (result["C"] / np.linalg.norm(result["C"], axis=0))).argmax(axis=1)
    return result.tables["areas"].to_pandas().to_numpy()[:, order]


@pytest.mark.parametrize("more", ["", "sum(B, col) = 1", "robust(X)", "A[1, 1] >= 0.01"])
def test_spectra_and_areas_come_back(more):
    runs, clean, true_areas, spectra = simulated()
    runs[1][5:9, 3:8] = np.nan
    result = cpdsl.parse(MODEL + more).fit({"X": runs})
    assert result.ok and misfit(runs, result.reconstruct("X")) <= misfit(runs, clean)
    assert congruence([spectra], [result["C"]]) > 0.9995
    assert np.allclose(areas(result, spectra), true_areas, rtol=0.03)
    sizes = [np.sum(each, axis=0) if "sum" in more else np.linalg.norm(each, axis=0) for each in result["B"]]
    assert np.allclose(sizes, 1)


def test_without_constraints_it_is_the_svd_and_not_unique():
    runs = simulated()[0]
    result = cpdsl.parse(HEAD).fit({"X": runs})
    left_over = np.sum(np.linalg.svd(np.vstack(runs), compute_uv=False)[3:] ** 2)
    assert result.summary["objective"] == pytest.approx(left_over, rel=1e-5)
    assert "not-unique" in {warning["code"] for warning in result.summary["warnings"]}


def test_a_stored_result_scores_new_runs(tmp_path):
    runs, _, _, spectra = simulated()
    stored = cpdsl.open_result(cpdsl.parse(MODEL).fit({"X": runs}).save(tmp_path / "result"))
    new, _, true_areas, _ = simulated(1, (50, 33))
    assert np.allclose(areas(stored.predict({"X": new}), spectra), true_areas, rtol=0.03)
    assert "multiset" in methods(stored)
    with pytest.raises(cpdsl.CpdslError, match="TensorLy has no type"):
        stored.to_tensorly()


def test_it_can_be_simulated_scanned_and_split():
    model, runs = cpdsl.parse(MODEL + "split_half(run), fit(starts=4)"), simulated(lengths=[30] * 8)[0]
    assert model.fit({"X": runs}).summary["analyses"]["split_half"]["passed"]
    assert model.scan({"X": runs}, ranks=[2, 3]).recommended == 3
    drawn = model.simulate(sizes={"run": 4, "time": 30, "wavelength": 20})
    assert np.allclose([np.linalg.norm(each, axis=0) for each in drawn.truth["B"]], 1)


def test_the_four_runs_of_the_mcr_als_example_are_resolved(shared_data, tmp_path):
    from scipy.io import loadmat
    from scipy.optimize import nnls

    file = shared_data / "mcr" / "als2004dataset.MAT"
    declared = (
        f'tensor X(time, run, wavelength) = load("{file.as_posix()}", variable="MATRIX", shape=[51, 4, 96])'
    )
    rest = "X ~ cp(B, A, C, rank=4)\nvaries(B, across=A)\nA >= 0, B >= 0, C >= 0, unimodal(B)"
    (tmp_path / "model.cpd").write_text(f"{declared}\n{rest}")
    result, stored = cpdsl.load(tmp_path / "model.cpd").fit(), loadmat(file)
    left_over = np.sum(np.linalg.svd(stored["MATRIX"], compute_uv=False)[4:] ** 2)
    assert result.ok and result.summary["objective"] < 1.1 * left_over
    spectra = result["C"].values
    # The toolbox's own guess is one of many solutions: equally good starts match it at 0.87 to 0.98.
    assert "not-unique" in [warning["code"] for warning in result.summary["warnings"]]
    assert congruence([stored["spure"].T], [spectra]) > 0.85
    profiles = np.array([nnls(spectra, row)[0] for row in stored["MATRIX"]]).reshape(4, 51, 4)
    table = result.tables["areas"].to_pandas().to_numpy()
    assert np.allclose(table, np.trapezoid(profiles, axis=1) * spectra.sum(axis=0), rtol=0.02)


def test_a_compound_that_a_run_lacks_has_a_score_of_zero_and_a_profile():
    runs = simulated()[0]
    runs[2] = -np.abs(runs[2])
    result = cpdsl.parse(MODEL).fit({"X": runs})
    assert result.ok and not result["A"].values[2].any()
    assert np.allclose(np.linalg.norm(result["B"][2], axis=0), 1)
