import itertools
import json
import pickle

import numpy as np
import pytest
from data.prepare.preparing import (
    EMISSION,
    EXCITATION,
    OnDisk,
    eems,
    errors,
    prepared,
    refusal,
    run,
    wavelengths,
    write_curve,
    write_eem,
)
from numpy.testing import assert_allclose, assert_array_equal

from cpdsl.data import read_inputs
from cpdsl.dataset import Axis, Dataset
from cpdsl.syntax import parse_text

NAMES = ["s10", "1", "s1", "01"]
X = eems(NAMES)
WATER = eems(["mon", "tue"], seed=1).values
BLANKS, DILUTION, LENGTH = WATER[[0, 1, 1, 0]], np.array([1, 2.5, 10, 1]), np.array([1, 1, 5, 0.5])
STRENGTH = np.array([0.1, 0.2, 0.3, 0.05])
LOG = """eem,Blank file,abs,dilution,path length
01.csv,MON.csv,01.txt,1,0.5
1.csv,tue.csv,1,2.5,1
S1.CSV,tue,s1.txt,10,5
s10.csv,mon.csv,s10.txt,1,1
"""
SPECTRA = 'correct_spectra(emission="em.csv", excitation="ex.csv")'
CURVES = (EMISSION[:, None] / 400) * (2 - EXCITATION / 500)
EVERYTHING = f"""sample_log("log.csv") | {SPECTRA} | crop(emission=320..500, excitation=..340)
    | correct_inner_filter("abs/*.txt") | subtract_blank("blanks/*.csv") | raman_units() | undilute()"""


def absorbance(wavelength):
    return (700 - wavelength) / 450


def inner_filter(lengths=1):
    total = absorbance(EMISSION)[:, None] + absorbance(EXCITATION)
    return 10 ** ((STRENGTH / lengths)[:, None, None] * total / 2)


def areas(blanks, low=371, high=428):
    fine = np.linspace(low, high, 100_001)
    return np.array([np.interp(fine, EMISSION, blank[:, 10]).mean() * (high - low) for blank in blanks])[
        :, None, None
    ]


@pytest.fixture
def study(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    for name, values in zip(("mon", "tue"), WATER, strict=True):
        write_eem(tmp_path / "blanks" / f"{name}.csv", values)
    for name, strength in zip(NAMES, STRENGTH, strict=True):
        write_curve(tmp_path / "abs" / f"{name}.txt", lambda at, strength=strength: strength * absorbance(at))
    write_curve(tmp_path / "em.csv", lambda at: at / 400)
    write_curve(tmp_path / "ex.csv", lambda at: 2 - at / 500)
    return tmp_path


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("on_disk", [False, True])
def test_the_whole_workflow_in_any_mode_order(study, order, on_disk):
    expected = (X.values * inner_filter(LENGTH) - BLANKS) * CURVES / areas(BLANKS * CURVES)
    expected = (expected * DILUTION[:, None, None])[:, 4:41, :10]
    values = np.ascontiguousarray(X.values.transpose(order))
    data = Dataset(OnDisk(values) if on_disk else values, tuple(X.axes[mode] for mode in order))
    modes = ", ".join(["site", "emission", "excitation"][mode] for mode in order)
    found = prepared(EVERYTHING, data, study, modes).values
    if on_disk:
        assert data.values.rows_read == 0
        found = pickle.loads(pickle.dumps(found))
        found = np.concatenate([found.read(0, 3), found.read(3, found.shape[0])])
    assert_allclose(found, expected.transpose(order), rtol=1e-5)


def test_notes_show_pairings_and_files_are_recorded(study):
    inputs = run(EVERYTHING, X, study)
    assert "mon for s10, tue for 1" in "\n".join(inputs.datasets["X"].notes)
    assert len(inputs.files) == 9
    json.dumps(inputs.memories["X"].facts)


@pytest.mark.parametrize("order", list(itertools.permutations([0, 1, 2, 3])))
def test_a_blank_follows_its_sample(study, order):
    steps = [SPECTRA, 'raman_units("blanks/*.csv")', "undilute()", 'subtract_blank("blanks/*.csv")']
    pipeline = " | ".join(['sample_log("log.csv")', *(steps[place] for place in order)])
    if order.index(0) > order.index(1):
        assert "before raman_units" in refusal(pipeline, X, study)
    else:
        expected = (X.values - BLANKS) * CURVES / areas(BLANKS * CURVES) * DILUTION[:, None, None]
        assert_allclose(prepared(pipeline, X, study).values, expected, rtol=1e-5, atol=1e-12)


def test_absorbance_is_matched_as_text_and_a_missing_one_is_named(study):
    steps = 'correct_inner_filter("abs/*.txt")'
    assert_allclose(prepared(steps, X, study).values, X.values * inner_filter())
    (study / "abs" / "01.txt").unlink()
    assert "belongs to 01." in refusal(steps, X, study)


def test_a_lone_absorbance_file_is_not_lent_to_other_samples(study):
    assert "belongs to 1, s1, 01" in refusal('correct_inner_filter("abs/s10*.txt")', X, study)


def test_two_samples_that_differ_in_case_do_not_share_a_partner(study):
    assert "belongs to S1." in refusal('correct_inner_filter("abs/*.txt")', eems(["s1", "S1"]), study)


def test_an_excluded_sample_without_absorbance_is_left_out_with_a_note(study):
    (study / "abs" / "01.txt").unlink()
    inputs = run('exclude(sample=["01", "1"]) | correct_inner_filter("abs/*.txt")', X, study)
    assert not inputs.diagnostics
    assert_allclose(inputs.excluded["X"].values, (X.values * inner_filter())[[1]])
    assert "not prepared: 01" in inputs.datasets["X"].notes[-1]
    assert not run('exclude(sample="01") | correct_inner_filter("abs/*.txt")', X, study).excluded


def test_cells_too_dark_to_correct_are_missing(study):
    inputs = run('correct_inner_filter("abs/*.txt", path_length=0.25)', X, study)
    factors = inner_filter(0.25)
    expected = np.where(factors > 10**0.75 * (1 + 1e-12), np.nan, X.values * factors)
    clear = abs(factors / 10**0.75 - 1) > 1e-9
    assert_allclose(inputs.datasets["X"].values[clear], expected[clear])
    (warning,) = inputs.diagnostics
    assert warning.code == "absorbance-too-high" and "part of 1, s1." in warning.message


def test_short_absorbance_and_baseline(tmp_path):
    write_curve(tmp_path / "a.csv", lambda at: 0.07 + 0.1 * (at < 400), range(240, 451))
    assert "zero_beyond=true" in refusal('correct_inner_filter("a.csv")', X, tmp_path)
    found = prepared('correct_inner_filter("a.csv", zero_beyond=true, baseline=420..450)', X, tmp_path)
    total = 0.1 * (EMISSION[:, None] < 400) + 0.1 * (EXCITATION < 400)
    assert_allclose(found.values, X.values * 10 ** (total / 2))


def test_path_lengths_in_millimetres(study):
    (study / "log.csv").write_text("name;Path length (mm)\ns10;10\n1;10\ns1;50\n01;5\n")
    found = prepared('sample_log("log.csv") | correct_inner_filter("abs/*.txt")', X, study)
    assert_allclose(found.values, X.values * inner_filter(LENGTH))


def test_raman_area_of_a_known_peak_between_two_excitations():
    emission, excitation = np.arange(340.0, 460), np.array([340.0, 346, 356])
    peak = np.exp(-0.5 * ((emission - 397) / 5) ** 2) / (5 * np.sqrt(2 * np.pi))
    blank = Dataset(np.outer(peak, excitation), (wavelengths(emission), wavelengths(excitation)))
    data = eems(emission=emission, excitation=excitation)
    assert_allclose(prepared("raman_units(W)", data, W=blank).values, data.values / 350, rtol=1e-6)


def test_blanks_on_a_wider_and_jittered_grid_are_aligned():
    wide = eems(["w"], seed=2, emission=np.arange(290.01, 620, 5))
    assert_allclose(prepared("subtract_blank(W)", X, W=wide).values, X.values - wide.values[:, 2:63])
    assert "lacks 300" in refusal("subtract_blank(W)", X, W=eems(["w"], emission=EMISSION + 2))


def test_blanks_averaged_or_for_other_kinds_of_data(study):
    found = prepared('subtract_blank("blanks/*.csv", average=true)', X, study)
    assert_allclose(found.values, X.values - WATER.mean(axis=0))
    found = prepared(
        "crop(time=2:5) | subtract_blank(W)", np.array(X.values), modes="run, time, mass", W=WATER[0]
    )
    assert_allclose(found.values, (X.values - WATER[0])[:, 1:5])


def test_curves_and_absorbance_from_python():
    grid = np.arange(240.0, 701)
    spectra = Dataset(np.outer(absorbance(grid), STRENGTH), (wavelengths(grid), Axis(4, tuple(NAMES))))
    found = prepared("correct_spectra(emission=c) | correct_inner_filter(S)", X, c=EMISSION / 400, S=spectra)
    assert_allclose(found.values, X.values * inner_filter() * EMISSION[:, None] / 400)


@pytest.mark.parametrize(
    ("files", "source"),
    [
        (["aPEM", "bPEM", "aBEM", "bBEM"], 'load("*PEM.csv") | subtract_blank("*BEM.csv")'),
        (["x/s1", "y/s2", "x/mq_b", "y/mq_a"], 'load("*/s*.csv") | subtract_blank("*/mq*.csv")'),
    ],
)
def test_pairing_by_pattern_and_by_folder(tmp_path, files, source):
    for name, values in zip(files, X.values, strict=True):
        write_eem(tmp_path / f"{name}.csv", values)
    inputs = read_inputs(parse_text(f"tensor X(sample, emission, excitation) = {source}"), {}, tmp_path)
    assert not errors(inputs)
    assert_allclose(inputs.datasets["X"].values, X.values[:2] - X.values[2:])


@pytest.mark.parametrize(
    "change",
    [
        lambda log: "\ufeff" + log.replace("\n", "\r\n"),
        lambda log: log.replace(",", ";").replace("2.5", "2,5").replace("0.5", "0,5"),
        lambda log: log.replace(",", " , ") + ",,,,\n\n",
        lambda log: "Harbour survey\n\n" + log,
        lambda log: log + log.splitlines()[-1],
    ],
)
def test_a_log_as_people_save_it(study, change):
    expected = prepared(EVERYTHING, X, study).values
    (study / "log.csv").write_bytes(change(LOG).encode())
    assert_array_equal(prepared(EVERYTHING, X, study).values, expected)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("s10.csv,mon.csv,s10.txt,1,1\n", "", "no row for s10"),
        ("tue.csv", "tues.csv", "1 (the log names tues.csv). did you mean tue?"),
        ("tue.csv", "", "empty Blank file for 1"),
        ("2.5", "1:2", '1 ("1:2")'),
        ("2.5", "0", '1 ("0")'),
        ("s10.csv,mon", "s10.csv,tue,s10.txt,1,1\ns10.csv,mon", "disagree on the Blank file of s10"),
        ("dilution", "blank date", "Blank file or blank date"),
        ("dilution", "factor", "does not know the dilution"),
    ],
)
def test_faults_in_a_log_are_named(study, old, new, words):
    (study / "log.csv").write_text(LOG.replace(old, new))
    steps = EVERYTHING.replace('"log.csv"', '"log.csv", key="eem"')
    assert words in refusal(steps, X, study)


def test_blanks_loaded_among_the_samples_and_with_their_options(tmp_path):
    values = np.array(X.values)
    values[3, 0, 0] = -999
    for name, eem in zip(["x/s1", "y/s2", "x/mq_b", "y/mq_a"], values, strict=True):
        write_eem(tmp_path / f"{name}.csv", eem)
    text = """tensor X(sample, emission, excitation) = load("*/*.csv", missing=-999)
        | exclude(sample=["mq_a", "mq_b"]) | subtract_blank("*/mq*.csv")"""
    values[3, 0, 0] = np.nan
    assert_allclose(read_inputs(parse_text(text), {}, tmp_path).datasets["X"].values, values[:2] - values[2:])


def test_the_blank_of_one_sample_is_not_lent_to_others(tmp_path):
    write_eem(tmp_path / "blanks" / "s1.csv", WATER[0])
    assert "belongs to s10, 1, 01" in refusal('subtract_blank("blanks")', X, tmp_path)
    assert_allclose(prepared('subtract_blank("blanks/s1.csv")', X, tmp_path).values, X.values - WATER[0])


def test_a_curve_without_wavelengths_is_refused(tmp_path):
    (tmp_path / "em.csv").write_text("factor\n1.5\n0.7\n1.1\n")
    assert "wavelength" in refusal('correct_spectra(emission="em.csv")', X, tmp_path)


def test_dilution_in_the_model_file():
    data = eems(["a", "b"])
    assert_allclose(prepared("undilute(4) | raman_units(area=2)", data).values, 2 * data.values)
    assert_allclose(prepared('undilute({"b": 3, "a": 2})', data).values, data.values * [[[2]], [[3]]])
    assert "for b in" in refusal('undilute({"a": 2})', data)
    assert run("undilute(0.1)", data).diagnostics[0].code == "dilution-below-one"


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ('subtract_blank("blanks/*.csv")', "sample_log"),
        ('subtract_blank("blanks/*.csv", column="blank")', "no log yet"),
        ('sample_log("log.csv") | undilute("dilutoin")', "did you mean dilution?"),
        ('normalize(sample) | subtract_blank("blanks/mon.csv")', "cannot follow normalize"),
        (
            'remove_scatter(interpolate=true) | subtract_blank("blanks/mon.csv")',
            "cannot follow remove_scatter",
        ),
        ("center(across=sample) | undilute(2)", "cannot follow center"),
        ("raman_units()", "which blanks"),
        ('raman_units("blanks/mon.csv", excitation=450)', "Raman peak needs"),
        ('correct_spectra(emission="abs/*.txt")', "4 curves"),
        ('correct_spectra(emission="short.csv")', "runs from 250 to 399"),
        ('correct_spectra(emission="absent.csv")', "absent.csv"),
    ],
)
def test_mistakes(study, steps, words):
    write_curve(study / "short.csv", lambda at: 1, range(250, 400))
    assert words in refusal(steps, X, study)


def test_new_samples_need_no_correction_files(study):
    memories = run(SPECTRA, X, study).memories
    (study / "em.csv").unlink()
    new = eems(["n"], seed=5)
    assert_allclose(prepared(SPECTRA, new, study, memories=memories).values, new.values * CURVES)


@pytest.mark.parametrize("units", [",(-),mm", "name,x,[mm]", "-,fold,(mm)"])
def test_a_line_of_units_under_the_header_of_a_log(tmp_path, units):
    write_curve(tmp_path / "abs.csv", lambda wavelength: 0.1)
    (tmp_path / "log.csv").write_text(f"sample,dilution,path length\n{units}\ns1,2,10\ns2,3,5\n")
    data = eems(("s1", "s2"))
    found = prepared('sample_log("log.csv") | correct_inner_filter("abs.csv") | undilute()', data, tmp_path)
    assert_allclose((found.values / data.values).mean(axis=(1, 2)), [2 * 10**0.1, 3 * 10**0.2])
