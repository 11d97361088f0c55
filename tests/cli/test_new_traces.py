"""What cpdsl new makes of simulated runs with one channel, and of folders that are not all of one kind."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cpdsl
from cpdsl import starter
from cpdsl.data.readers.bundles import signals_beside
from cpdsl.starter.finding import files_in
from cpdsl.studies.intervals.background import peak_width
from cpdsl.studies.intervals.compounds import is_part
from cpdsl.studies.intervals.drift import drift_of, sketch_of
from cpdsl.studies.intervals.seeding import Component

TIMES = np.arange(1200) / 100
APEXES = np.array([4.0, 5.5, 7.1, 9.0, 10.4])
AREAS = np.random.default_rng(0).uniform(1, 9, (4, 5))


def trace(areas, times=TIMES, apexes=APEXES, sd=0.04, seed=0):
    peaks = np.exp(-0.5 * ((times[:, None] - apexes) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
    return peaks @ areas + 3 + times / 4 + np.random.default_rng(seed).normal(0, 0.01, len(times))


def save(name, values, times=TIMES, header=""):
    np.savetxt(f"runs/{name}", np.c_[times, values], "%.5f", "\t", header=header, comments="")


def drafted(name="m.cpd"):
    draft, model = starter.from_data("runs", Path(name))
    return draft, model.terms[0].data


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()


def test_finely_sampled_traces_behind_a_solvent_give_their_areas():
    times = np.arange(6000) / 500
    for number, areas in enumerate(AREAS):
        solvent = 1e5 * np.exp(-0.5 * ((times - 1) / 0.1) ** 2)
        values = trace(areas, times, APEXES + 0.02 * number, seed=number) + solvent
        save(f"r{number}.txt", values[: 5990 + number], times[: 5990 + number])
    draft, _ = drafted("m.yaml")
    assert draft.options["average_scans"] > 1 and not draft.warnings
    cpdsl.load("m.yaml").fit().save("m.result")
    areas = np.loadtxt("m.result/tables/areas.csv", str, delimiter=",", skiprows=1)[:, 1:]
    assert_allclose(areas.astype(float), AREAS, rtol=0.02)


def test_a_main_peak_is_no_solvent_and_a_blank_stays_a_run():
    for name, areas in zip(["a", "b", "c", "blank"], AREAS * [1, 1, 1000, 1, 1], strict=True):
        save(f"{name}.txt", trace(areas), header="Time (min)\t" + name)
    draft, data = drafted()
    assert data.shape == (4, 1200, 1) and not draft.steps and "intervals(time)" in draft.text()


@pytest.mark.parametrize(("slow", "order"), [(np.exp(-TIMES), 2), (np.hanning(1200), 3)])
def test_decays_are_a_matrix_and_a_gradient_hides_no_run(slow, order):
    for number, areas in enumerate(AREAS):
        save(f"r{number}.txt", 1e4 * slow + trace(areas * (order == 3)))
    draft, data = drafted()
    assert len(data.shape) == order and ("intervals(time)" in draft.text()) == (order == 3)


def test_a_valley_in_one_run_parts_two_peaks():
    def peak(apex, amounts):
        return Component(np.outer(amounts, np.exp(-0.5 * ((TIMES - apex) / 0.1) ** 2)), np.ones(1))

    assert not is_part(peak(5, [1, 30]), peak(5.35, [1, 0]), None)
    assert is_part(peak(5, [1, 30]), peak(5.15, [1, 0]), None)


def test_one_peak_that_matches_moves_no_run_but_a_pattern_does():
    def lag(apexes):
        usual = np.arange(2.0, 11) + np.sin(np.arange(9)) / 4
        runs = [
            trace(np.ones(len(each)), apexes=each) - 3 - TIMES / 4 for each in (usual, usual, apexes(usual))
        ]
        sketches = np.array([sketch_of(100 * run[:, None].clip(0), 9.4, 16) for run in runs])
        return np.median(drift_of(sketches, 9.4, has_spectra=False)[2])

    assert lag(lambda usual: usual + 0.3) == pytest.approx(30, abs=2)
    assert abs(lag(lambda usual: usual[4:5] + 0.3)) < 10


def test_of_a_file_for_each_channel_one_channel_is_fitted():
    for number, areas in enumerate(AREAS):
        for channel in "AB":
            header = f'"SampleName"\t"Channel"\n"s{number}"\t"{channel}"'
            save(f"{number}{channel}.arw", trace(areas) * (1 + (channel == "B")), header=header)
    draft, data = drafted()
    assert data.axes[0].names() == ("0A", "1A", "2A", "3A") and "0B" in draft.warnings[0].message
    checked = cpdsl.parse('tensor X(run, time) = load("runs")\nX ~ cp(A, B, rank=1)').fit()
    assert "several channels" in str(checked.verdict())


def test_of_two_detectors_in_one_table_the_first_is_fitted():
    for number, areas in enumerate(AREAS):
        rows = [
            f"{time:g},{gain * value:.4f},r{number},{name}"
            for name, gain in (("UV 260", 1), ("RI", 2))
            for time, value in zip(TIMES, trace(areas), strict=True)
        ]
        Path(f"runs/r{number}.csv").write_text("\n".join(["Minutes,Intensity,File,Detector", *rows]))
    draft, data = drafted()
    assert_allclose(data.values[2, :, 0], trace(AREAS[2]), atol=1e-4)
    assert "UV 260, RI" in draft.warnings[0].message and data.axes[1].unit == "min"


def test_a_first_detector_of_mere_noise_is_passed_over():
    for number, areas in enumerate(AREAS):
        signals = {"UV": 90 * trace(0 * areas, seed=number), "RI": trace(areas)}
        rows = [
            f"{t:g},{y:.4f},{name}" for name in signals for t, y in zip(TIMES, signals[name], strict=True)
        ]
        Path(f"runs/r{number}.csv").write_text("\n".join(["Minutes,Intensity,Detector", *rows]))
    draft, _ = drafted()
    assert draft.options["variable"] == "RI" and "RI, UV" in draft.warnings[0].message


def test_two_standards_that_elute_close_together_are_not_one_trusted_compound():
    for number, (apex, area) in enumerate([(5, 9), (5, 6), (5, 2), (5.22, 7), (5.2, 4), (5.12, 2)]):
        save(f"r{number}.txt", trace(np.array([area]), apexes=np.array([apex]), seed=number))
    drafted()
    cpdsl.load("m.cpd").fit().save("m.result")
    _, *peaks = Path("m.result/tables/peaks.csv").read_text().splitlines()
    assert len(peaks) == 1 and "may be two compounds" in peaks[0] and "poor" in peaks[0]


def fitted_areas():
    drafted()
    cpdsl.load("m.cpd").fit().save("m.result")
    return np.loadtxt("m.result/tables/areas.csv", str, delimiter=",", skiprows=1)[:, 1:].astype(float)


def test_peaks_as_broad_as_those_of_size_exclusion_keep_their_areas():
    for number, area in enumerate(amounts := 20 * AREAS[:, :1]):
        void = trace(np.array([0.02]), apexes=np.array([2.0]), seed=number) - TIMES / 4
        save(f"r{number}.txt", void + trace(area, apexes=np.array([7.0]), sd=0.4) - TIMES / 4)
    assert_allclose(fitted_areas().max(axis=1), amounts[:, 0], rtol=0.02)


@pytest.mark.parametrize("sd", [0.18, 0.2, 0.22, 0.25])
def test_a_broad_peak_that_moves_sets_the_width_and_not_the_injections_blip(sd):
    blip = trace(np.array([0.3]), apexes=np.array([0.5]))
    totals = [blip + trace(np.array([50]), apexes=np.array([at]), sd=sd) for at in (6.8, 7, 7.2, 7)]
    assert peak_width(totals, is_trace=True) > 2 * peak_width([blip])


def test_a_blanks_hump_gives_the_samples_peak_no_pedestal():
    for number, area in enumerate(amounts := np.array([0, 60, 80, 100])):
        hump = 0.6 * np.exp(-0.5 * ((TIMES - 6.9) / 0.15) ** 2)
        save(f"r{number}.txt", hump + trace(np.array([area]), apexes=np.array([7.0]), seed=number))
    assert_allclose(fitted_areas().max(axis=1)[1:], amounts[1:], rtol=0.01)


def noisy_pair(areas, gap):
    for number, own in enumerate(areas):
        noise = np.random.default_rng(number + 9).normal(0, 1, len(TIMES))
        save(f"r{number}.txt", trace(own, apexes=np.array([7, 7 + gap]), seed=number) + noise)
    return fitted_areas()


def test_noise_does_not_set_the_width_of_runs_with_few_peaks():
    areas = np.array([[5, 0], [6, 0], [5, 0], [4, 4]])
    assert_allclose(noisy_pair(areas, 0.17), areas, atol=0.6)


def test_the_tallest_peak_does_not_swallow_its_neighbour():
    areas = np.array([[5, 0.5], [6, 1], [5, 0.5], [4, 2]])
    assert_allclose(noisy_pair(areas, 0.15), areas, atol=0.6)


def test_a_gradients_hump_does_not_set_the_width_of_the_peaks_on_it():
    hump = 30 * np.exp(-(((TIMES - 5) / 1.2) ** 2) / 2)
    runs = [trace(areas, seed=number) for number, areas in enumerate(AREAS)]
    for height in (1, 3, 10):
        totals = [run + height * hump for run in runs]
        assert peak_width(totals, is_trace=True) == peak_width(totals)


def test_a_labsolutions_batch_is_many_runs_and_its_total_ions_are_read():
    def section(ion, values):
        rows = "".join(f"{time:g}\t{value:.4f}\t1\n" for time, value in zip(TIMES, values, strict=True))
        return (
            f"[MS Chromatogram]\nm/z\t1-1 {ion}\nRet.Time\tAbsolute Intensity\tRelative Intensity\n{rows}\n"
        )

    runs = (
        f"[Header]\nData File Name\tC:\\gc\\r{number}.qgd\n\n"
        + section("TIC", trace(areas, seed=number))
        + section("57.00", trace(areas / 9, seed=number))
        + "[MS Spectrum]\nm/z\tAbsolute Intensity\n43.05\t12\n\n"
        for number, areas in enumerate(AREAS)
    )
    Path("runs/batch.txt").write_text("".join(runs))
    draft, data = drafted()
    assert data.axes[0].names() == ("r0", "r1", "r2", "r3") and "intervals(time)" in draft.text()
    assert_allclose(data.values[2, :, 0], trace(AREAS[2], seed=2), atol=1e-4)
    assert "total ion current" in draft.warnings[0].message and "(57.00)" in draft.warnings[1].message


def test_spectra_of_another_ending_on_a_detectors_pixels():
    pixels = 200 + np.arange(300) * 0.371 + np.arange(300) ** 2 * 1e-3
    for number in range(1, 4):
        save(f"s{number}.xy", number * np.exp(-pixels / 100), pixels, "Pixels: 300\n>>>>>Begin<<<<<")
    save("blank.xy", np.zeros(300), pixels)
    draft, data = drafted()
    assert draft.modes == ["sample", "wavelength"] and draft.file == "runs/s*.xy"
    assert "nor subtracted: blank" in draft.warnings[0].message
    assert_allclose(data.axes[1].values, pixels, atol=1e-5)


def test_a_report_among_the_runs_is_left_out_and_named():
    for number, areas in enumerate(AREAS):
        save(f"r{number}.txt", trace(areas))
    Path("runs/a report.txt").write_text("No peaks were integrated.\n" * 800)
    draft, data = drafted()
    assert data.shape == (4, 1200, 1) and "a report" in draft.warnings[0].message


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_an_axis_from_zero_beside_wavelengths_is_time(turn):
    Path("runs/old").mkdir()
    for name, areas in zip(["a", "b", "c", "old/d"], AREAS, strict=True):
        run = np.outer(trace(areas), np.arange(1, 4))[::4].round(3)
        np.savetxt(f"runs/{name}.csv", turn([["", 210, 220, 230], *np.c_[TIMES[::4], run]]), "%s", ",")
    draft, data = drafted()
    assert data.shape == (3, 300, 3) and "intervals(time)" in draft.text()
    assert [found.message[-3:] for found in draft.warnings] == [" d."]


def test_the_other_detectors_of_an_agilent_run_are_named():
    Path("runs/a.D").mkdir()
    for name in ("ECD2B.ch", "FID1A.ch", "Report.TXT"):
        Path("runs/a.D", name).touch()
    assert signals_beside(*files_in("runs")) == ("ECD2B.ch", "FID1A.ch")


def test_spectra_of_another_range_are_named():
    for name, start in (("a", 200), ("b", 200), ("c", 280)):
        save(f"{name}.txt", np.hanning(100), start + np.arange(100))
    assert drafted()[0].warnings[0].message.endswith("used: c.")


def test_a_first_file_of_another_range_does_not_set_the_grid():
    for name, start in (("a", 200), ("b", 280), ("c", 280)):
        save(f"{name}.txt", np.hanning(100), start + np.arange(100))
    draft, data = drafted()
    assert data.axes[0].names() == ("b", "c") and np.isfinite(data.values).all()
    assert [found.message[-8:] for found in draft.warnings] == ["most: a."]


def test_synchronous_scans_are_said_not_to_give_spectra():
    at = np.arange(300, 400, 2)
    for number, offset in np.ndindex(3, 4):
        graph = f"#GR\nNM\n\n0.00002\n0.0\n300\n2\n{len(at)}\n8\n50\n0\n#DATA"
        header = (
            f"PE FL    SPECTRUM    ASCII    PEDS    1.60\n-1\nS1\n\nLS55\n{10 + 5 * offset}\n5.00\n{graph}"
        )
        save(f"s{number}#0{offset + 1}", (number + 1) * np.exp(-(((at - 350 + offset) / 9) ** 2)), at, header)
    assert ["synchronous" in found.message for found in drafted()[0].warnings] == [True]


def test_reactions_of_unequal_length_are_no_chromatograms():
    for number, size in enumerate([1200, 900, 1000]):
        times = TIMES[:size] * (1 + number / 8)
        save(f"r{number}.txt", (number + 1) * -np.expm1(-times / 3), times)
    _, data = drafted()
    assert_allclose(data.values[:, 600], np.arange(1, 4) * -np.expm1(-2), rtol=1e-3)


def test_a_table_that_joins_the_runs_gives_way_to_their_files():
    for number, areas in enumerate(AREAS):
        save(f"r{number}.txt", trace(areas))
    rows = (f"{time},1.5,UV,run {run}" for run in "abcd" for time in TIMES)
    Path("runs/all.csv").write_text("\n".join(["Time,Signal,Channel,Sample", *rows]))
    draft, data = drafted()
    assert data.shape == (4, 1200, 1) and ["all.csv" in each.message for each in draft.warnings] == [True]


def test_a_run_without_the_long_tables_of_the_others_is_a_sample():
    for number, areas in enumerate(AREAS):
        header = "[Header]\n" + ("Remark\t" + "x" * 900 + "\n") * 400 * bool(number)
        save(f"r{number}.txt", trace(areas), header=header + "[LC Chromatogram(A)]\nR.Time (min)\tIntensity")
    assert drafted()[1].shape == (4, 1200, 1)


@pytest.mark.parametrize("noise", [0, 3])
def test_the_dark_end_of_spectra_is_cropped_and_sharp_bands_are_not(noise):
    at, rng = np.arange(200.0, 600), np.random.default_rng(0)
    bands = np.exp(-(((at - 220) / 30) ** 2)) * (1.3 + np.cos(at))
    for number in range(5):
        values = (number + 1) * bands / 5 + rng.normal(0, 0.001 + noise * (at > 570))
        save(f"s{number}.txt", values, at, "nm\tAbs")
    kept = drafted()[1].axes[1].values
    assert kept[0] == 200 and (560 < kept[-1] <= 570 if noise else kept[-1] == 599)


def test_transmittance_is_not_fitted_with_absorbance():
    at = np.arange(300.0, 500, 2)
    for number in range(3):
        values = (number + 1) * np.exp(-(((at - 400) / 30) ** 2))
        save(f"a{number}.txt", values, at, "nm\tA")
        save(f"t{number}.txt", 100 * 10**-values, at, "nm\t%T")
    first = Path("runs/a0.txt")
    first.write_text(first.read_text().replace("\t1.00000", "\tXXX.XXX"))
    draft, data = drafted()
    assert data.axes[0].names() == ("a0", "a1", "a2") and "t0" in draft.warnings[0].message
    assert np.isnan(data.values).sum() == 1
