"""The tutorial's models on the public data that they were written for."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment

import cpdsl
from cpdsl import starter
from cpdsl.data import read_inputs
from cpdsl.syntax import parse_text
from cpdsl.workspace import ReadCache

TUTORIAL = (Path(__file__).parents[3] / "docs" / "tutorial-fluorescence.md").read_text(encoding="utf-8")
SURVEY, AQUALOG, CARY, BY_FOLDER = re.findall(r"```text\n(tensor .*?)```", TUTORIAL, re.DOTALL)


def read(text, folder, warnings=()):
    inputs = read_inputs(parse_text(text), {}, folder)
    assert [diagnostic.code for diagnostic in inputs.diagnostics] == list(warnings)
    return inputs


def cosines(ours, theirs):
    return (ours / np.linalg.norm(ours, axis=0)).T @ (theirs / np.linalg.norm(theirs, axis=0))


def table(path, **options):
    return np.genfromtxt(path, delimiter=",", **options)


def raman_area(emission, scan):
    return np.interp(np.linspace(371, 428, 100_001), emission, scan).mean() * 57


@pytest.fixture(scope="module")
def survey(shared_data):
    return read(SURVEY, shared_data / "eem_portsurvey")


def test_the_port_survey_is_paired_as_the_tutorial_says(survey):
    assert survey.datasets["X"].shape == (206, 71, 42)
    assert survey.excluded["X"].shape == (18, 71, 42)
    assert "di25se06 for 87 samples" in "\n".join(survey.datasets["X"].notes)


def test_new_finds_every_correction_of_the_port_survey(shared_data, monkeypatch):
    monkeypatch.setattr("cpdsl.starter.drafting.settle_rank", lambda *_: None)  # a dozen large fits
    folder = (shared_data / "eem_portsurvey").resolve()
    with ReadCache().active():
        draft, _ = starter.draft_model(starter.recognise(str(folder), folder), "survey.cpd")
    steps = [line.text for line in draft.steps if line.is_on]
    assert len(steps) == 9 and not draft.warnings
    assert all(step in SURVEY for step in steps if not step.startswith(("raman_units", "remove_scatter")))


def test_the_port_survey_gives_the_published_components(survey, shared_data):
    model = (
        "tensor X(sample, emission, excitation)\n" + SURVEY[SURVEY.index("X ~") : SURVEY.index("split_half")]
    )
    result = cpdsl.parse(model).fit(data={"X": survey.datasets["X"]})
    folder = shared_data / "eem_portsurvey" / "published"
    emission, excitation = (
        cosines(np.asarray(result[factor]), table(folder / f"{mode}.csv", skip_header=1)[:rows, 1:])
        for factor, mode, rows in (("B", "emission", 71), ("C", "excitation", 42))
    )
    pairs = linear_sum_assignment(emission * excitation, maximize=True)
    assert min(*emission[pairs], *excitation[pairs]) >= 0.98
    assert {warning["code"] for warning in result.summary["warnings"]} <= {"few-starts"}


def test_dorrit_scores_follow_the_concentrations_once_scatter_is_gone(shared_data):
    data = 'tensor X(sample, emission, excitation) = load("dorrit.mat", variable="EEM")'
    text = f'{data} | remove_scatter(rayleigh=12)\nknown Y = load("dorrit.mat", variable="Y")'
    eems, concentrations = read(text, shared_data / "dorrit").datasets.values()
    model = "tensor X(sample, emission, excitation)\nX ~ cp(A, B, C, rank=4)\nA >= 0, B >= 0, C >= 0"
    scores = np.asarray(cpdsl.parse(model).fit(data={"X": eems})["A"])
    known = concentrations.values[[concentrations.axes[0].labels.index(name) for name in eems.axes[0].labels]]
    correlations = cosines(scores - scores.mean(axis=0), known - known.mean(axis=0))
    assert correlations[linear_sum_assignment(correlations, maximize=True)].min() > 0.96


def test_stardom_samples_agree_with_a_calculation_from_the_files(shared_data):
    folder = shared_data / "eem_stardom"
    data = read(BY_FOLDER, folder).datasets["X"]
    sample, blank = (
        table(folder / "EEMs" / "mq11my" / f"{name}.csv") for name in ("d437sf", "dblank_mq11my")
    )
    emission, excitation = sample[1:, 0], sample[0, 1:]
    curves = np.outer(
        np.interp(emission, *table(folder / "CorrectionFiles" / "mcorrs_4nm.csv").T),
        np.interp(excitation, *table(folder / "CorrectionFiles" / "xc06se06n.csv").T),
    )
    absorbance = table(folder / "absorbance" / "d437sf.csv").T
    total = np.interp(emission, *absorbance)[:, None] + np.interp(excitation, *absorbance)
    area = raman_area(emission, (blank[1:, 1:] * curves)[:, excitation == 350][:, 0])
    expected = (sample - blank)[1:, 1:] * curves * 10 ** (total / 2) / area
    expected[((sample * blank)[1:, 1:] == 0) & (emission[:, None] >= excitation)] = np.nan  # not scanned
    assert_allclose(data.values[data.axes[0].labels.index("d437sf")], expected, rtol=1e-4)


def test_aqualog_samples_agree_with_a_calculation_from_the_files(shared_data):
    folder = shared_data / "eem_aqualog_eempy"
    data = read(AQUALOG, folder).datasets["X"]
    stem = str(folder / "B1S12022-09-29-09-20-M3")
    sample, blank = np.loadtxt(f"{stem}PEM.dat", skiprows=3), np.loadtxt(f"{stem}BEM.dat", skiprows=1)
    absorbance = np.loadtxt(f"{stem}ABS.dat")[::-1].T
    area = raman_area(blank[:, 0], blank[:, 1 + (450 - 350) // 2])
    for target in (340, 480):  # within the absorbance spectrum, and beyond it
        row = sample[np.argmin(abs(sample[:, 0] - target))]
        total = np.interp([280, row[0]], *absorbance, right=0).sum()
        found = data.values[1, np.argmin(abs(data.axes[1].values - target)), data.axes[2].values == 280]
        assert_allclose(found, row[1 + (450 - 280) // 2] * 10 ** (total / 2) / area, rtol=1e-4)


def test_cary_beers_go_through_their_corrections(shared_data, tmp_path):
    folder = shared_data / "eem_cary_beer"
    raw = read(CARY.split("|")[0], folder).datasets["X"]
    with (folder / "verifyMatches.csv").open() as file:
        absorbance_of = {row["Target"]: row["Source"] for row in csv.DictReader(file)}
    by_file_name = read(
        'tensor X(sample, emission, excitation) = load("FDOM", split_names="_")'
        '| sample_log("verifyMatches.csv") | correct_inner_filter("CDOM", column="Source", limit=99)',
        folder,
    ).datasets["X"]
    assert by_file_name.axes[0].labels[6:8] == ("CoupGrisou100x", "Canon100x")
    assert "02.BunkerIPA_50x for BunkerIPA50x" in by_file_name.notes[-1]
    beers = [beer for path in sorted((folder / "FDOM").iterdir()) for beer in path.stem[3:].split("_")]
    rows = [
        f"{label},{absorbance_of[beer]},{100 if '100x' in beer else 50}"
        for label, beer in zip(raw.axes[0].labels, beers, strict=True)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["sample,CDOM,dilution", *rows]))
    text = CARY.replace("log.csv", (tmp_path / "log.csv").as_posix())
    data = read(text, folder, ["absorbance-too-high"]).datasets["X"]
    assert data.shape == (25, 186, 41)

    def cell(dataset, beer):
        return dataset.values[
            beer, np.argmin(abs(dataset.axes[1].values - 350)), dataset.axes[2].values == 280
        ]

    blanks = read(CARY.split("|")[0].replace("FDOM", "nano"), folder).datasets["X"]
    emission = blanks.axes[1].values
    em, ex = (table(folder / f"{name}corr.csv", skip_header=1, usecols=(0, 1)).T for name in ("Em", "Ex"))
    scan = blanks.values.mean(axis=0)[:, blanks.axes[2].values == 350][:, 0]
    area = raman_area(emission, scan * np.interp(emission, *em) * np.interp(350, *ex))
    absorbance = table(folder / "CDOM" / "08.Canon_100x.txt", skip_header=2).T
    total = np.interp([280, 350], *absorbance).sum() - 2 * np.interp(range(680, 701), *absorbance).mean()
    signal = cell(raw, 7) * 10 ** (total / 2) - np.mean([cell(blanks, day) for day in range(4)])
    assert_allclose(cell(data, 7), 100 * signal * np.interp(350, *em) * np.interp(280, *ex) / area, rtol=2e-3)
