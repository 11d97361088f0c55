"""cpdsl new on simulated folders of EEMs, laid out as laboratories do it."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from data.prepare.preparing import write_curve, write_eem
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cpdsl
from cpdsl import starter
from cpdsl.data import read_inputs
from cpdsl.data.raman import raman_peak
from cpdsl.starter import FileRole
from cpdsl.syntax import parse_named

EM, EX = np.arange(280.0, 561, 4), np.arange(250.0, 421, 10)


def bell(values, middle, width):
    return np.exp(-0.5 * ((values - middle) / width) ** 2)


SPECTRA = [(bell(EM, 350, 20), bell(EX, 275, 12)), (bell(EM, 460, 35), bell(EX, 320, 35))]
WATER = 20 * bell(EM[:, None], raman_peak(EX), 4) * (350 / EX) ** 7 + 500 * bell(EM[:, None], EX, 3)
AREA = 20 * 4 * np.sqrt(2 * np.pi)
AMOUNTS = [(90, 30), (20, 80), (60, 60)]


def signal(number):
    return sum(amount * np.outer(*pair) for amount, pair in zip(AMOUNTS[number], SPECTRA, strict=True))


def absorbance(wavelength):
    return 0.2 * np.exp((250 - wavelength) / 60)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_trial_fits(monkeypatch):
    """For data that are no mixtures, on which the search for a rank is long and is not what is tested."""
    monkeypatch.setattr("cpdsl.starter.drafting.settle_rank", lambda *_: None)


def save(name, values, scale=1.0, emission=EM):
    noise = np.random.default_rng(list(name.encode())).normal(0, 0.05, values.shape)
    write_eem(Path("study", name), ((values + noise) * scale).round(6), emission, EX)


def study(sample="s{}.csv", blank=None, spectrum=None, made=lambda n: signal(n) + WATER, scale=1.0):
    dimming = 10 ** (-(absorbance(EM[:, None]) + absorbance(EX)) / 2) if spectrum else 1
    for number in range(3):
        save(sample.format(number), made(number) * dimming, scale)
        if blank:
            save(blank.format(number), WATER)
        if spectrum:
            write_curve(Path("study", spectrum.format(number)), absorbance, range(240, 541, 2))


def drafted(name="m.cpd"):
    """The draft, the names of the steps that are on, and the tensor that they give."""
    draft, _ = starter.from_data("study", Path(name))
    data = read_inputs(parse_named(Path(name).read_text(encoding="utf-8"), name), {}, Path()).datasets["X"]
    return draft, [line.text.partition("(")[0] for line in draft.steps if line.is_on], data


def assert_signal(data, divisor=AREA):
    assert data.shape[0] == 3
    cell = data.values[:, data.axes[1].values == 460, data.axes[2].values == 320].ravel()
    assert_allclose(cell, [second / divisor for _, second in AMOUNTS], rtol=0.01)


@pytest.mark.parametrize(
    ("sample", "blank", "spectrum"),
    [
        (
            "p{} (01) - Waterfall Plot Sample.dat",
            "p{} (01) - Waterfall Plot Blank.dat",
            "p{} (01) - Abs Graphs.dat",
        ),
        ("X{}.dat", "X{}_blank.dat", "X{}_Abs.dat"),
        ("B1S{}pondSEM.dat", "B1S{}pondBEM.dat", "B1S{}pondABS.dat"),
        ("eem_{}a.csv", "DI.csv", "uv_{}a.csv"),
        ("3d/NanoTiO2_{}.csv", "3d/branco.csv", "1d/NanoTiO2_{}.txt"),
        ("lake{}.csv", "x17.csv", "more/lake{}.csv"),
    ],
)
def test_blanks_and_absorbance_are_found_and_paired(sample, blank, spectrum):
    study(sample, blank, spectrum)
    draft, _, data = drafted()
    assert not draft.warnings
    assert_signal(data)


def test_the_starter_finds_the_planted_spectra_in_both_syntaxes():
    study(
        blank="BLNK.csv",
        made=lambda n: signal(n) + WATER * [1, 0.7, 1.3][n] + 900 * np.outer(EM == 500, EX == 300) * (n == 1),
    )
    data = drafted()[2]
    assert_allclose(drafted("m.yaml")[2].values, data.values)
    result = cpdsl.load("m.cpd").fit()
    assert result["A"].values.shape[1] == 2
    for factor, axis, kept, side in (("B", EM, data.axes[1], 0), ("C", EX, data.axes[2], 1)):
        found = np.asarray(result[factor])
        for pair in SPECTRA:
            truth = pair[side][np.isin(axis, kept.values)]
            assert (truth @ found / np.linalg.norm(found, axis=0)).max() > 0.995 * np.linalg.norm(truth)


def test_a_sample_named_like_a_blank_and_a_clean_one_stay_samples():
    study()
    save("NanoTiO2.csv", signal(0) + WATER)
    save("s3.csv", WATER)
    _, steps, data = drafted()
    assert "subtract_blank" not in steps and data.shape[0] == 5


def test_a_vial_of_water_in_an_autosampler_is_excluded():
    study("B1S{}pondSEM.dat", "B1S{}pondBEM.dat")
    for kind in ("SEM", "BEM"):
        save(f"B1S9BLK1{kind}.dat", WATER)
    assert_signal(drafted()[2])


def test_a_blank_is_not_subtracted_twice_nor_raman_units_applied_twice():
    study(blank="s{}_blank.csv", made=signal)
    assert_signal(drafted()[2])
    study(blank="s{}_blank.csv", made=signal, scale=1 / AREA)
    _, steps, data = drafted("again.cpd")
    assert_signal(data)
    assert not {"subtract_blank", "raman_units"} & set(steps)


@pytest.mark.parametrize("is_corrected", [False, True])
def test_correction_curves_are_applied_once(is_corrected):
    def curve(wavelength):
        return 1 + ((wavelength - 400) / 70) ** 2

    response = 1 if is_corrected else 1 / curve(EM[:, None])
    study(made=lambda n: (signal(n) + WATER) * response)
    save("blank.csv", WATER * response)
    write_curve(Path("study/Emcorr.csv"), curve)
    draft, steps, data = drafted()
    assert ("correct_spectra" in steps) != is_corrected == bool(draft.warnings)
    assert_signal(data)


def test_a_log_of_fractions_and_a_separate_raman_scan():
    fractions = (1, 0.1, 0.25)
    study(made=lambda n: signal(n) * fractions[n] * 10 + WATER)
    Path("study/notes.csv").write_text(
        "id,dilutionfactor\n" + "\n".join(f"s{n},{fractions[n]}" for n in range(3))
    )
    write_curve(Path("study/350.txt"), lambda at: 20 * bell(at, 397, 4), range(365, 450))
    draft, _, data = drafted()
    assert "undilute(fraction=true)" in draft.text()
    assert_signal(data, AREA / 10)


@pytest.mark.parametrize("lacking", [["s1", "s2"], ["s1"]])
def test_a_correction_that_most_samples_cannot_have_is_a_warning(run, lacking):
    study(spectrum="abs/s{}.csv")
    save("s7.csv", signal(0) + WATER)
    for name in lacking:
        Path(f"study/abs/{name}.csv").unlink()
    done = run("new", "study")
    assert done.status == 0 and "warning: correct_inner_filter is switched off" in done.out + done.err


@pytest.mark.parametrize("name", ["m.cpd", "m.yaml"])
def test_a_sample_without_absorbance_is_named_and_the_others_are_corrected(name):
    study(blank="blank.csv", spectrum="abs/s{}.csv")
    save("s7.csv", signal(0) + WATER)
    draft, _, data = drafted(name)
    assert_signal(data)
    assert [(found.code, "s7" in found.message) for found in draft.warnings] == [("sample-left-out", True)]


def test_absorbance_pairs_by_an_ending_of_its_own_where_a_sample_is_named_otherwise():
    study("s{} 5mg.csv", "blank.csv", "s{} 5mg_Abs.csv")
    save("tap.csv", signal(0) + WATER)
    Path("study/tap_Abs.csv").write_text("aborted")
    assert_signal(drafted()[2])


def test_a_sample_without_a_dilution_is_named_and_the_others_are_undiluted():
    study(made=lambda n: signal(n) / (n + 1))
    save("s7.csv", signal(0))
    Path("study/log.csv").write_text("id,dilution\ns0,1\ns1,2\ns2,3\ns7,")
    draft, _, data = drafted()
    assert_signal(data, 1)
    assert [found.code for found in draft.warnings] == ["sample-left-out"]


@pytest.mark.parametrize(("drift", "kept"), [(1, 4), (2, 3)])
def test_a_sample_without_a_blank_gets_their_mean_only_if_they_agree(drift, kept):
    study("s{}SEM.csv", "s{}BEM.csv")
    save("s2BEM.csv", WATER, drift)
    save("s7SEM.csv", signal(0) + WATER)
    _, steps, data = drafted()
    assert {"subtract_blank", "raman_units"} <= set(steps) and data.shape[0] == kept


@pytest.mark.parametrize(("name", "shift"), [("blank", 2900), ("D2O", 2600)])
def test_a_blank_of_another_solvent_is_subtracted_but_gives_no_raman_units(name, shift):
    band = bell(EM[:, None], raman_peak(EX, shift), 4) * (350 / EX) ** 7
    study(made=lambda n: signal(n) + (30 + 5 * n) * band)
    save(f"{name}.csv", 30 * band)
    draft, steps, data = drafted()
    assert "subtract_blank" in steps and "raman_units" not in steps
    assert ["not water" in found.message for found in draft.warnings] == [True]
    assert_signal(data, 1)
    kept = np.ix_(np.isin(EM, data.axes[1].values), np.isin(EX, data.axes[2].values))
    assert np.isnan(data.values[:, band[kept] > 0.5]).all()


@pytest.mark.parametrize(("red", "end", "longest"), [(0, 700, 568), (60, 700, 700), (0, 572, 572)])
def test_long_emission_is_kept_only_for_a_band(no_trial_fits, red, end, longest):
    emission = np.arange(280.0, end + 1, 4)
    for number in range(3):
        values = np.outer(50 * bell(emission, 470, 70) + red * bell(emission, 680, 10), bell(EX, 350, 60))
        save(f"s{number}.csv", values * (number + 1), emission=emission)
    assert drafted()[2].axes[1].values[-1] == longest


def test_a_zip_beside_a_small_table():
    study()
    shutil.make_archive("eems", "zip", "study")
    shutil.rmtree("study")
    Path("study").mkdir()
    shutil.move("eems.zip", "study")
    Path("study/sites.csv").write_text("name,site\ns0,a\ns1,b\ns2,b")
    _, steps, data = drafted()
    assert "sample_log" in steps
    assert_signal(data, 1)


def test_a_starter_scores_new_samples_that_its_log_lacks():
    study("X{}SEM.dat", "X{}BEM.dat", "X{}ABS.dat")
    Path("study/sites.csv").write_text("name,site\nX0SEM,a\nX1SEM,b\nX2SEM,b")
    assert "sample_log" in drafted()[1]
    result = cpdsl.load("m.cpd").fit()
    for kind in ("SEM", "BEM", "ABS"):
        shutil.copy(f"study/X1{kind}.dat", f"study/later{kind}.dat")
    scores = np.asarray(result.predict(data={"X": "study/laterSEM.dat"})["A"])
    assert_allclose(scores[0], np.asarray(result["A"])[1], rtol=0.02, atol=0.02)


def test_a_renamed_copy_of_the_exports_is_not_fitted_too():
    study("pond{} Sample.dat", "pond{} Blank.dat")
    Path("study/work").mkdir()
    for path in Path("study").glob("*.dat"):
        shutil.copy(path, Path("study/work", path.stem.replace(" ", "") + ".txt"))
    assert_signal(drafted()[2])


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(260, 600),
    st.integers(2, 40),
    st.integers(2, 20),
    st.sampled_from([1, 10, 30]),
    st.sampled_from([0, 1, -1]),
)
def test_any_grid_of_eems_gives_a_model(no_trial_fits, tmp_path_factory, start, rows, columns, step, level):
    folder = tmp_path_factory.mktemp("grid")
    emission, excitation = start + step * np.arange(rows), 240 + 10 * np.arange(columns)
    values = 3 + level * np.random.default_rng(rows).random((2, rows, columns))
    np.savez(folder / "eems.npz", X=values, emission=emission, excitation=excitation)
    for name, one in zip(("a", "b", "blank"), (*values, values[0] / 50), strict=True):
        write_eem(folder / f"eems/{name}.csv", one, emission, excitation)
    for data in ("eems.npz", "eems"):
        with suppress(cpdsl.CpdslError):  # where the sides cannot be told, the user is asked
            _, model = starter.draft_model(starter.recognise(str(folder / data), folder), "m.cpd")
            assert model.terms[0].data.survey.observed > 0


def test_a_role_can_be_corrected_before_drafting():
    study()
    save("s3.csv", WATER)
    found = starter.recognise("study", Path.cwd())
    assert {each.role for each in found.files} == {FileRole.SAMPLE}
    _, model = starter.draft_model(found.with_role(["study/s3.csv"], FileRole.BLANK), "m.cpd")
    assert_signal(model.terms[0].data)
    assert not Path("m.cpd").exists()


def test_the_header_of_a_processed_eem_is_believed_and_the_raw_one_preferred():
    study("p{} Done.dat", "p{} Blank.dat", made=lambda n: signal(n) + WATER)
    for path in Path("study").glob("*Done.dat"):
        header, _, rows = path.read_text().partition("\n")
        empty = "," * len(EX)
        path.write_text(f"Sample - Blank{header}\nnm{empty}\nNormalized by 1.000{empty}\n{rows}")
    steps = drafted()[1]
    assert "raman_units" in steps and "subtract_blank" not in steps
    study("p{} Sample.dat")
    _, steps, data = drafted("raw.cpd")
    assert "subtract_blank" in steps and data.axes[0].labels[0] == "p0 Sample"
    assert_signal(data)


def test_of_several_exports_of_one_measurement_the_ratio_is_fitted():
    for ending, scale in (("Graph_S1", 7), ("Graph_R1", 3), ("Contour_S1_R1", 1), ("Graph_S1_R1", 1)):
        study(f"s{{}} (01)_{ending}.csv", scale=scale)
    data = drafted()[2]
    assert data.axes[0].labels == tuple(f"s{number} (01)_Graph_S1_R1" for number in range(3))
    assert_signal(data, 1)


def test_absorbance_pairs_where_the_samples_need_a_narrower_pattern():
    study("s{}_5mL.csv", spectrum="s{}_5mL_Abs.csv")
    save("blank.csv", WATER)
    Path("study/blank_Abs.csv").write_text(
        "nm,I1,R1\n" + "".join(f"{nm},30,40\n" for nm in range(240, 541, 2))
    )
    _, steps, data = drafted()
    assert "correct_inner_filter" in steps
    assert_signal(data)


def test_spectra_on_other_grids_are_interpolated():
    for name, end in (("a", 400), ("b", 420), ("c", 420)):
        write_curve(Path("study", f"{name}.csv"), absorbance, range(240, end, 2))
    assert drafted()[2].shape == (3, 80)


def test_a_dirty_blank_among_clean_ones_is_no_sample():
    study("s{}SEM.csv", blank="s{}BEM.csv")
    save("s0BEM.csv", WATER + signal(0) / 2)
    save("cleaned/blank.csv", WATER, 1e-4)
    draft, steps, data = drafted()
    assert data.axes[0].labels == ("s0SEM", "s1SEM", "s2SEM") and "subtract_blank" in steps
    assert [found.code for found in draft.warnings if "s0BEM" in found.message] == ["doubtful-blank"]


def test_of_several_arrays_the_samples_are_taken_and_that_is_said():
    cube = np.stack([signal(number) + WATER for number in range(3)], axis=-1)
    Path("study").mkdir()
    np.savez("study/run.npz", S1Blank=0 * cube + WATER[..., None], S1Sample=cube, emission=EM, excitation=EX)
    draft = drafted()[0]
    assert (draft.options["variable"], draft.modes) == ("S1Sample", ["emission", "excitation", "sample"])
    assert "which-variable" in [found.code for found in draft.warnings]


def test_an_eem_with_pixels_for_wavelengths_is_left_out_and_named():
    study("s{} Sample.csv", blank="s{} Blank.csv", spectrum="s{} Abs.csv")
    save("s9 Sample.csv", signal(0), emission=np.arange(len(EM)))
    draft, _, data = drafted()
    assert_signal(data)
    assert any("s9 Sample.csv" in found.message for found in draft.warnings)


@pytest.mark.parametrize("offset, is_named", [(0.03, False), (0.9, True)])
def test_a_baseline_does_not_hide_a_failed_measurement(offset, is_named):
    study(spectrum="s{}_abs.csv")
    for number in range(3):
        lifted = lambda at, by=offset * (number == 1): absorbance(at) + by  # noqa: E731
        write_curve(Path("study", f"s{number}_abs.csv"), lifted, range(240, 721, 2))
    text = drafted()[0].text()
    assert "baseline=" in text and ('exclude(sample=["s1"])' in text) == is_named
    with_all = cpdsl.parse(text.replace("| exclude", "# exclude"))
    assert ("baseline of s1 is" in str(with_all.fit().verdict())) == is_named


def test_matrices_without_wavelengths_are_not_taken_for_prepared():
    Path("study").mkdir()
    for number in range(3):
        np.savetxt(f"study/s{number}.dat", signal(number) + WATER)
    assert "If they are EEMs" in drafted()[0].warnings[0].message


def test_a_damaged_export_is_named_and_the_others_keep_their_corrections():
    study("p{} Sample.dat", "p{} Blank.dat", "p{} Abs.dat")
    for kind in ("Sample", "Blank", "Abs"):
        Path(f"study/p7 {kind}.dat").write_text(
            2 * ("Wave" + Path(f"study/p0 {kind}.dat").read_text() + "\n")
        )
    draft, _, data = drafted()
    assert any("p7 Sample.dat" in found.message for found in draft.warnings)
    assert_signal(data)


def test_absorbance_that_ends_high_leaves_no_step_in_the_emission():
    study(made=lambda n: signal(n) * 10**-0.15)
    for number in range(3):
        write_curve(Path(f"study/s{number}_abs.csv"), lambda at: 0.15 + 0 * at, range(240, 451, 2))
    draft, _, data = drafted()
    assert ["29% too low" in found.message for found in draft.warnings] == [True]
    before, after = (
        data.values[1, data.axes[1].values == at, data.axes[2].values == 320] for at in (448, 472)
    )
    assert_allclose(before, after, rtol=0.01)


def test_a_spoilt_blank_gives_way_to_the_mean_of_the_others():
    study("s{}SEM.csv", "s{}BEM.csv")
    save("s1BEM.csv", WATER + signal(2) / 2)
    draft, _, data = drafted()
    assert [(found.code, "s1BEM" in found.message) for found in draft.warnings] == [("doubtful-blank", True)]
    assert_signal(data)


@pytest.mark.parametrize("header", ["Diluição", "Verdünnung"])
def test_a_dilution_is_found_in_other_languages(header):
    study(made=lambda n: signal(n) / (n + 1))
    Path("study/log.csv").write_text(f"id,{header}\ns0,1\ns1,2\ns2,3", encoding="utf-8")
    assert_signal(drafted()[2], 1)


def test_dirty_blanks_are_no_samples_though_a_clean_one_lies_elsewhere(no_trial_fits):
    dirt = signal(2) / 2
    for number in range(3):
        save(f"s{number}SEM.csv", signal(number) + WATER + dirt)
        save(f"s{number}BEM.csv", WATER + dirt)
    save("done/blanks/mean.csv", WATER)
    draft, _, data = drafted()
    assert [found.code for found in draft.warnings] == ["doubtful-blank"]
    assert_signal(data, AREA + np.trapezoid(dirt[(EM > 370) & (EM < 429), EX == 350], dx=4))


def test_numbered_spectra_are_paired_though_one_is_damaged(no_trial_fits):
    study("eem{}.csv", "blank.csv", "absorb{}.csv")
    save("eem7.csv", signal(0) + WATER)
    Path("study/absorb7.csv").write_text("no data")
    assert_signal(drafted()[2])


def test_origins_mark_for_a_missing_value_does_not_spoil_a_spectrum(no_trial_fits):
    study(blank="blank.csv", spectrum="abs/s{}.csv")
    with Path("study/abs/s1.csv").open("a") as file:
        file.write("\n542,--\n")
    assert_signal(drafted()[2])
