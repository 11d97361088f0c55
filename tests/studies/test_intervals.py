"""Whole runs, from simulated campaigns whose compounds are known."""

import json
from functools import cache

import numpy as np
import pytest
import xarray as xr
from campaigns import FIRST_MASS, MODEL, SECONDS_A_SCAN, Campaign, score
from hypothesis import given
from hypothesis import strategies as st

import cpdsl
from cpdsl.cli import main
from cpdsl.data.readers import spool
from cpdsl.studies.intervals import cutting, fitting, growing, scanning
from cpdsl.studies.intervals.background import peak_width
from cpdsl.workspace import Workspace

FROM_PYTHON = MODEL.replace(' = load("runs/*.cdf")', "")
SCANS = np.arange(240.0)
LINES = np.random.default_rng(5).lognormal(0, 1, (4, 40)) * (np.arange(40) % 5 == np.arange(4)[:, None])
LINES /= LINES.sum(axis=1, keepdims=True)
AMOUNTS = np.random.default_rng(6).uniform(0.3, 1, (5, 4))


def small(seed, **options):
    return Campaign(seed, runs=6, scans=360, masses=48, compounds=6, **options)


def fitted(values, text=FROM_PYTHON, mode="mz", step=1.0, first=FIRST_MASS):
    coords = {"time": step * np.arange(values.shape[1]), mode: first + np.arange(values.shape[2])}
    data = xr.DataArray(values, coords, ("run", "time", mode))
    return cpdsl.parse(text.replace("mz", mode)).fit(data={"X": data})


def peak(centre, sigma=2.0):
    return np.exp(-0.5 * ((SCANS - np.reshape(centre, (-1, 1))) / sigma) ** 2) / sigma / np.sqrt(2 * np.pi)


def counts(amounts, centres, background=3.0):
    signal = sum(
        a[:, None, None] * peak(c)[..., None] * s for a, c, s in zip(amounts.T, centres, LINES, strict=False)
    )
    return np.random.default_rng(7).poisson(signal + background).astype(float)


def areas(result):
    return np.asarray(result.tables["areas"].cells)


def column(result, table, name):
    return result.tables[table].to_pandas()[name].to_numpy()


@cache
def of_campaign(seed, harsh):
    campaign = small(seed, harsh=harsh)
    return campaign, fitted(np.array([campaign.run(k) for k in range(6)]), step=SECONDS_A_SCAN)


@pytest.mark.parametrize("seed, harsh", [(11, False), (12, True)])
def test_every_compound_is_found_once_with_its_areas(seed, harsh):
    campaign, result = of_campaign(seed, harsh)
    found = score(campaign, result)
    assert not found.missed and not found.spurious
    assert np.median(found.area_errors) < 0.03
    assert (np.diff(column(result, "peaks", "time")) > 0).all()
    assert column(result, "intervals", "rank").sum() == 6


def test_compounds_background_and_the_unexplained_add_up_to_the_total():
    _, result = of_campaign(11, False)
    total, background, rest = (
        result.extras[f"intervals/{n}"] for n in ("total", "background", "unexplained")
    )
    np.testing.assert_allclose(background + rest + result.reconstruct().sum(axis=2), total)
    assert np.median(abs(rest)) < 2 * np.sqrt(np.median(total))
    np.testing.assert_allclose(result["B"][2].values, result["B"].values[2])


def test_drift_is_followed_and_a_compound_of_one_run_is_found():
    drift, amounts = np.array([0, 7.3, -6.2, 3.5, -2]), 1e5 * AMOUNTS
    amounts[1:, 2] = 0
    centres = [centre + drift for centre in (50, 100, 140, 190)]
    result = fitted(counts(amounts, centres))
    np.testing.assert_allclose(areas(result), amounts, rtol=0.02, atol=100)
    wanted = np.where(amounts > 0, np.transpose(centres), np.nan)
    np.testing.assert_allclose(result.tables["times"].cells, wanted, atol=0.15)
    np.testing.assert_allclose(result.extras["intervals/drift"][:, 100], drift, atol=1)


def test_a_saturated_peak_is_one_compound_with_its_true_areas():
    values = counts(3e6 * AMOUNTS[:, :1], [120])
    result = fitted(np.minimum(values, values.max() // 3))
    np.testing.assert_allclose(areas(result), 3e6 * AMOUNTS[:, :1], rtol=0.02)
    assert list(column(result, "peaks", "why")) == ["saturated"]


def test_a_peak_that_lies_mostly_above_the_ceiling_is_poor():
    values = counts(3e6 * AMOUNTS[:, :1], [120])
    result = fitted(np.minimum(values, values.max() // 20))
    assert "mostly extrapolated" in column(result, "peaks", "why")[0]
    assert column(result, "peaks", "trust")[0] == "poor"


def test_a_cell_above_the_ceiling_does_not_hide_a_flat_top():
    amounts = np.array([[3e6], [2e6], [4e6], [1e5], [2.5e6]])
    values = counts(amounts, [120])
    values = np.minimum(values, ceiling := np.round(values.max() / 3))
    values[:3, 120, LINES[0].argmax()] = 1.2 * ceiling
    result = fitted(values)
    assert column(result, "peaks", "why")[0] == "saturated"
    np.testing.assert_allclose(areas(result), amounts, rtol=0.03)


def test_an_overloaded_peak_is_no_hump():
    values = counts(1e5 * AMOUNTS[:, :3], [20, 200, 220])
    values += np.round(
        2e6 * AMOUNTS[:, 3, None, None] * np.exp(-(((SCANS - 110) / 36) ** 8))[:, None] * LINES[3]
    )
    result = fitted(np.minimum(values, 1e5))
    assert areas(result).shape == (5, 4) and "saturated" in column(result, "peaks", "why")[1]
    shares = areas(result)[:, 1] / AMOUNTS[:, 3]
    np.testing.assert_allclose(shares, shares.mean(), rtol=0.05)


def test_a_compound_whose_ions_change_their_ratio_with_a_label_keeps_its_areas(monkeypatch):
    monkeypatch.setattr("cpdsl.studies.intervals.growing._ROUNDS", 1)  # so that a part is left over
    amounts, spectra = 1e7 * AMOUNTS[:, 0], np.zeros((5, 40))
    spectra[:, :6] = [0.55, 0.1, 0.3, 0.03, 0.01, 0.01]
    spectra[3:, :6] = [0.83, 0.14, 0.027, 0.002, 0.0005, 0.0005]
    values = np.random.default_rng(3).poisson(3 + amounts[:, None, None] * peak(120).T * spectra[:, None])
    np.testing.assert_allclose(areas(fitted(1.0 * values)).sum(axis=1), amounts, rtol=0.1)


def test_peaks_behind_a_solvent_front_keep_their_areas():
    amounts = 1e5 * AMOUNTS[:, :2]
    front = np.outer(1e7 / (1 + np.exp(SCANS - 30.0)), LINES[:3].mean(axis=0))
    result = fitted(counts(amounts, [70, 105], 3 + front))
    is_late = np.array(column(result, "peaks", "time")) > 50
    np.testing.assert_allclose(areas(result)[:, is_late], amounts, rtol=0.05)
    assert result.extras["intervals/background"].min() > 0
    assert "good" not in np.array(column(result, "peaks", "trust"))[~is_late]


@given(st.floats(1.5, 5), st.integers(3, 12))
def test_a_step_at_the_end_of_a_run_is_no_wide_peak(sigma, lost):
    total = 10 + peak([60, 130, 170], sigma).sum(axis=0)
    total[-lost:] = 0
    assert peak_width([total + 0.1 * (total > 0) * peak(200, sigma).ravel()]) == pytest.approx(
        2.355 * sigma, rel=0.2
    )


def test_bands_on_a_gradient_are_resolved():
    bands = np.exp(-0.5 * ((np.arange(40) - np.array([[8], [18], [28]])) / 6) ** 2)
    profiles = np.array([peak(centre + np.linspace(-2, 2, 5), 3) for centre in (70, 76, 170)])
    gradient = -np.outer((SCANS / 240) ** 2, np.exp(-np.arange(40) / 8))
    noise = np.random.default_rng(8).normal(0, 1e-3, (5, 240, 40))
    values = np.einsum("kr,rkt,rj->ktj", 10 * AMOUNTS[:, :3], profiles, bands) + gradient + noise
    result = fitted(values, mode="wavelength", first=220)
    np.testing.assert_allclose(areas(result), 10 * AMOUNTS[:, :3] * bands.sum(axis=1), rtol=0.06)


def test_the_tallest_peak_of_a_few_real_runs_is_found_among_small_ones_of_the_others(shared_data, tmp_path):
    path = (shared_data / "hplc_dad_cyanation/runs.zip").as_posix()
    (tmp_path / "model.cpd").write_text(f'tensor X(run, time, wavelength) = load("{path}")')
    data = Workspace.open(tmp_path / "model.cpd").prepared().datasets["X"]
    runs = dict(zip((name[9:] for name in data.axes[0].names()), data.values, strict=True))
    kept = [
        run for name, run in runs.items() if name not in ("gradient_97", "sample_4", "sample_32", "sample_46")
    ]
    (tmp_path / "at.csv").write_text("from,to\n241,364\n")
    text = FROM_PYTHON.replace("intervals(time)", f'intervals(time, at="{(tmp_path / "at.csv").as_posix()}")')
    result = fitted(np.array(kept) - runs["gradient_97"], text, "wavelength", first=0)
    largest = column(result, "peaks", "greatest area").argmax()
    assert column(result, "peaks", "time")[largest] == pytest.approx(300, abs=4)
    assert data.axes[2].values[result["C"][:, largest].argmax()] == pytest.approx(279, abs=2)


def test_a_run_that_is_all_peaks_of_like_bands_is_resolved():
    rng, centres = np.random.default_rng(9), np.arange(15, 230, 13)
    bands = np.exp(-0.5 * ((np.arange(40) - rng.uniform(16, 22, (len(centres), 1))) / 8) ** 2)
    amounts = rng.uniform(0.4, 1, len(centres))
    values = (peak(centres, 2.5).T * amounts) @ bands + rng.normal(0, 1e-5, (1, 240, 40))
    result = fitted(values, mode="wavelength", first=220)
    np.testing.assert_allclose(column(result, "peaks", "time"), centres, atol=0.5)


@pytest.mark.parametrize("structure", ["parafac2(B, across=A)", "varies(B, across=A)", ""])
def test_any_structure_serves(structure):
    amounts = 1e5 * AMOUNTS[:, :3]
    result = fitted(counts(amounts, [80, 85, 160]), FROM_PYTHON.replace("shifted(B, across=A)", structure))
    np.testing.assert_allclose(areas(result), amounts, rtol=0.05)


def test_bleed_alone_is_no_compound():
    with pytest.raises(cpdsl.CpdslError, match="No peak stands out"):
        fitted(counts(0 * AMOUNTS, [0], 3 + np.outer((SCANS / 240) ** 3, 5000 * LINES[0])))


def test_a_hump_is_no_compound_and_is_shown():
    values = counts(1e4 * AMOUNTS[:, :1], [40])
    values[3] += 1e6 * (abs(SCANS - 150) < 35)[:, None] / 70 * LINES[1]
    result = fitted(values.round())
    assert result["A"].shape == (5, 1)
    assert result.verdict().level == "warning" and column(result, "unexplained", "run")[0] == "4"


def test_a_compound_that_moved_by_itself_is_pointed_out():
    result = fitted(counts(1e5 * AMOUNTS[:, :3], [60, np.array([100, 100, 100, 125, 125]), 165]))
    assert [each.message[:18] for each in result.assessment.warnings] == ["Compounds 2 with 3"]


def test_a_failing_interval_does_not_stop_the_others(monkeypatch):
    def failing(statements, window, *rest):
        if window.times[0] < 60 < window.times[-1]:
            raise np.linalg.LinAlgError("singular")
        return fit_window(statements, window, *rest)

    fit_window = growing.fit_window
    monkeypatch.setattr(growing, "fit_window", failing)
    result = fitted(counts(1e5 * AMOUNTS[:, :2], [60, 180]))
    assert column(result, "peaks", "time").round().tolist() == [180]
    assert [each.code for each in result.assessment.warnings] == ["interval-failed"]


@given(st.integers(0, 99), st.integers(30, 900), st.floats(2, 12))
def test_the_intervals_cover_every_scan_once(seed, scans, width):
    levels = np.abs(np.random.default_rng(seed).normal(size=scans).cumsum())
    found = cutting.found_intervals(levels, width)
    assert [scan for start, stop, _ in found for scan in range(start, stop)] == list(range(scans))
    assert all(
        0 <= low < high <= scans for low, high in (cutting.with_margins(i, levels, width) for i in found)
    )


@given(st.floats(0.2, 0.95), st.sampled_from([-1, 1]), st.floats(1.3, 4))
def test_skew_is_measured_and_undone(size, sign, sigma):
    spectrum, delays = np.linspace(1, 2, 40), sign * size * np.linspace(-0.5, 0.5, 40)
    run = sum(peak(centre + delays, sigma).T * spectrum for centre in range(30, 220, 36))
    skew = scanning.skew_of(scanning.tallest_peaks([run], 2.355 * sigma))
    assert skew == pytest.approx(sign * size, rel=0.15)
    straight = scanning.deskewed(run, skew)
    np.testing.assert_allclose(straight.sum(axis=0), run.sum(axis=0), rtol=1e-6)
    assert np.ptp(straight / spectrum, axis=1).max() < 0.25 * np.ptp(run / spectrum, axis=1).max()


@pytest.fixture
def study(tmp_path):
    """Runs of different length in files, with peaks at 60, 120, 125 and 190."""
    (tmp_path / "runs").mkdir()
    for number, run in enumerate(counts(1e5 * AMOUNTS, [60, 120, 125, 190])):
        rows = [["time (s)", *range(40, 80)], *([t, *row] for t, row in enumerate(run[: 240 - number]))]
        (tmp_path / f"runs/r{number}.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))

    def model(*lines, at=None):
        text = MODEL.replace(".cdf", ".csv") + "\n".join(lines)
        if at:
            (tmp_path / "at.csv").write_text(at)
            text = text.replace("intervals(time)", 'intervals(time, at="at.csv")')
        (tmp_path / "model.cpd").write_text(text)
        return tmp_path / "model.cpd"

    return model


def test_a_peak_on_a_boundary_counts_once_and_whole(study):
    result = cpdsl.load(study(at="My cuts\nFrom;To\n60;122,5\n\n0;60\n122,5;190,2\n190,2;239\n")).fit()
    np.testing.assert_allclose(areas(result), 1e5 * AMOUNTS, rtol=0.02)


@pytest.mark.parametrize("step", ["", " | crop(time=1001..1110)"])
def test_runs_of_different_length_keep_their_times(study, tmp_path, step):
    for path in tmp_path.glob("runs/*.csv"):
        head, *rows = path.read_text().splitlines()
        rows = (f"{1000 + scan / 2},{row.partition(',')[2]}" for scan, row in enumerate(rows))
        path.write_text("\n".join([head, *rows]))
    (model := study()).write_text(model.read_text().replace('.csv")', f'.csv"){step}'))
    times = column(cpdsl.load(model).fit(), "peaks", "time")
    np.testing.assert_allclose(times, [1030, 1060, 1062.5, 1095], atol=0.2)


def test_a_stated_rank_is_kept(study):
    result = cpdsl.load(study(at="from,to,rank\n40,80,0\n100,140,1\n170,210,2\n")).fit()
    assert column(result, "intervals", "rank").tolist() == [0, 1, 2]
    assert list(column(result, "peaks", "trust")) == ["poor"] * 3
    np.testing.assert_allclose(areas(result)[:, 1:].sum(axis=1), 1e5 * AMOUNTS[:, 3], rtol=0.03)


def test_changing_one_interval_refits_only_that_one(study, tmp_path, monkeypatch):
    monkeypatch.setenv("CPDSL_CACHE", str(tmp_path / "cache"))
    first, calls, resolve = Workspace.open(study()).fit_into(tmp_path / "out").result, [], fitting.resolve
    monkeypatch.setattr(fitting, "resolve", lambda *given: calls.append(given[2]) or resolve(*given))
    table = (tmp_path / "out/tables/intervals.csv").read_text()
    np.testing.assert_array_equal(areas(cpdsl.load(study(at=table)).fit()), areas(first))
    assert calls == []
    assert cpdsl.load(study(at=table.replace(",2,\n", ",1,\n"))).fit()["A"].shape == (5, 3)
    assert calls == [1]


def test_runs_that_stay_on_disk_give_the_same(study, monkeypatch):
    held = cpdsl.load(study()).fit()
    monkeypatch.setattr(spool, "MOST_HELD", 1000)
    assert not isinstance(Workspace.open(study()).prepared().datasets["X"].values, np.ndarray)
    np.testing.assert_array_equal(areas(cpdsl.load(study()).fit()), areas(held))


def test_the_stored_result_is_named_calibrated_exported_and_verified(study, tmp_path):
    entries = [
        f"Name: {name}\nNum Peaks: 8\n"
        + "".join(f"{40 + m} {999 * line[m]:.0f}\n" for m in line.nonzero()[0])
        for name, line in (("limonene", LINES[1]), ("dodecane", LINES[3]))
    ]
    (tmp_path / "library.msp").write_text("\n".join(entries))
    ratios = AMOUNTS[:, 1] / AMOUNTS[:, 3]
    (tmp_path / "y.csv").write_text("run,limonene\n" + "".join(f"r{k},{ratios[k]}\n" for k in range(3)))
    lines = 'known L = load("library.msp")', 'known y = load("y.csv")', "identify(C, L)"
    model, folder = study(*lines, 'calibrate(A, y, internal="dodecane")'), tmp_path / "out"
    assert main(["fit", str(model), "--out", str(folder)]) == 0
    result = cpdsl.open_result(folder)
    assert result.tables["areas"].header == ("run", "component 1", "limonene", "component 3", "dodecane")
    np.testing.assert_allclose(column(result, "concentrations", "limonene predicted"), ratios, rtol=0.03)
    assert json.loads((folder / "summary.json").read_text())["intervals"]["trust"]["good"] == 4
    assert main(["export", str(folder), "--to", "msp"]) == 0
    entry = (folder / "spectra.msp").read_text().split("\n\n")[1].splitlines()
    assert entry[0] == "Name: limonene" and float(entry[1].split()[1]) == pytest.approx(2, abs=0.01)
    assert cpdsl.verify(folder).passed


@pytest.mark.parametrize(
    "lines, at, words",
    [
        (["split_half(run)"], None, "only calibrate and identify"),
        (["poisson(X)"], None, "measures the noise"),
        (["C[:, 1] <= 1"], None, "none can be singled out"),
        ([], "start,end\n1,2\n", "has the columns start, end"),
        ([], "from,to\n0,100\n90,200\n", "0 to 100 and 90 to 200 overlap"),
        ([], "from,to\n100,50\n", "does not go from a time to a later one"),
        ([], "from,to,rank\n0,50,1.5\n", "has the rank 1.5"),
        ([], "from,to\n1000,1100\n", "holds no scan"),
    ],
)
def test_mistakes_are_named(study, lines, at, words):
    with pytest.raises(cpdsl.CpdslError, match=words):
        cpdsl.load(study(*lines, at=at)).fit()
