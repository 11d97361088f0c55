"""What a new user runs into, from the command line and with files as they come."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cpdsl
from cpdsl.data.prepare.pipeline import STEPS
from cpdsl.report.methods import methods
from cpdsl.report.preparation_words import WORDS

SITES = ["sea", "sea", "NA", "lake", "NA", "lake"]
HEAD = 'tensor X(sample, channel, time) = load("{}")\nX ~ cp(A, B, C, rank=2)\n'


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text(encoding="utf-8"))


@pytest.fixture
def samples(tmp_path, monkeypatch, simulated):
    """Six samples, s1 to s6, in the folder data of the working directory."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    values = simulated((6, 8, 7))
    for number, sample in enumerate(values, 1):
        np.savetxt(f"data/s{number}.csv", sample, delimiter=",")
    return values


@pytest.mark.parametrize("path", ["**/*.csv", "."])
def test_results_among_the_data_are_not_read_as_samples(run, samples, path):
    write("m.cpd", HEAD.format(path))
    for command in (["fit"], ["scan", "--rank", "1:2"], ["simulate"], ["fit"]):
        assert run(*command, "m.cpd").status == 0
    assert summary("m.result")["tensors"]["X"]["shape"] == [6, 8, 7]
    assert run("verify", "m.result").status == 0
    write("again.cpd", HEAD.format("data") + 'known K = load("m.result/factors/B*.csv")\nB = K')
    assert run("check", "again.cpd").status == 0


def test_a_fit_that_starts_from_the_result_it_replaces_is_verified(run, samples):
    assert run("fit", write("m.cpd", HEAD.format("data"))).status == 0
    assert run("fit", write("m.cpd", HEAD.format("data") + 'fit(init="m.result")')).status == 0
    assert "is reproduced" in run("verify", "m.result").out


def groups_of(statements, **data):
    result = cpdsl.parse(HEAD.format("data") + statements).fit(data=data)
    return sorted(map(sorted, result.summary["analyses"]["split_half"]["groups"].values()))


def test_groups_may_be_words(samples):
    rows = [f"s{number},{site},{number / 2}" for number, site in enumerate(SITES, 1)]
    write("log.csv", "\n".join(["sample,site,depth", *rows[::-1]]))
    write("sites.txt", "\n".join(["site", *SITES]))
    expected = [["s1", "s2"], ["s3", "s5"], ["s4", "s6"]]
    plain = "\nsplit_half(sample, groups=g)"
    assert groups_of('known g = load("log.csv")\nsplit_half(sample, groups=g[:, "site"])') == expected
    assert groups_of('known g = load("log.csv", columns="site")' + plain) == expected
    assert groups_of('known g = load("sites.txt")' + plain) == expected
    named = pd.Series(SITES, [f"s{number}" for number in range(1, 7)])
    for given in (SITES, np.array(SITES), named[::-1], "sites.txt"):
        assert groups_of("known g" + plain, g=given) == expected
    with pytest.raises(cpdsl.CpdslError, match="empty cell, in row s6"):
        groups_of("known g" + plain, g=[*SITES[:5], None])
    with pytest.raises(cpdsl.CpdslError, match="only as groups"):
        groups_of("known g\nA[:, 1] = g" + plain, g=SITES)


def test_nan_in_a_written_known_leaves_an_entry_free(samples):
    text = HEAD.format("data") + "known P = [[0.5, nan], [nan, 0]]\nA[1:2, :] = P"
    scores = np.asarray(cpdsl.parse(text).fit()["A"])
    assert (scores[0, 0], scores[1, 1]) == (0.5, 0) and scores[0, 1] != 0


def test_a_library_with_spectra_in_rows_is_transposed_as_the_error_says(run, samples):
    spectra = np.random.default_rng(0).random((4, 7))
    rows = [",".join([name, *map(str, row)]) for name, row in zip("abcd", spectra, strict=True)]
    write("library.csv", "\n".join(["name," + ",".join(map(str, range(250, 320, 10))), *rows]))
    text = HEAD.format("data") + 'C = D @ S, l0(S, col) = 1\nknown D = load("library.csv"{})'
    assert "transpose=true" in run("check", write("m.cpd", text.format(""))).err
    result = cpdsl.parse(text.format(", transpose=true")).fit()
    assert result["S"].rows.labels == tuple("abcd")
    np.testing.assert_allclose(result["C"], spectra.T @ np.asarray(result["S"]))


DATA = 'tensor X(sample, channel, time) = load("data")\n'
FIT = "\nX ~ cp(A, B, C, rank=2)\n"


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (DATA + "normalize(sample)" + FIT, "after a bar: | normalize(sample)"),
        (DATA + "| normalize" + FIT, "needs brackets: normalize()"),
        (DATA + "| crop(channel=2-5)" + FIT, "2..5 for axis values, or 2:5"),
        (DATA + '| exclude("s1")' + FIT, 'exclude(sample="s1")'),
        (DATA + '| exclude(sample="s1, s2")' + FIT, '["s1", "s2"]'),
        (DATA.removeprefix("tensor ") + FIT, "Write tensor X(sample"),
        (HEAD.format("dta/*.csv"), "did you mean data?"),
        (HEAD.format("data/*.xlsx"), "end in .csv"),
        (DATA + FIT + "parafac2(B)", "parafac2(B, across=A)"),
        (DATA + FIT + 'calibrate(A, "y.csv")', 'load("y.csv")'),
    ],
)
def test_a_slip_in_the_model_gets_one_message_with_its_remedy(run, samples, text, remedy):
    checked = run("check", write("m.cpd", text))
    assert remedy in checked.err and "1 mistake," in checked.out


def test_a_slip_in_a_command_gets_its_remedy(run, samples):
    run("fit", write("m.cpd", DATA + FIT))
    write("notepad.cpd.txt", DATA + FIT)
    for command, remedy in {
        "fit notepad.cpd": "did you mean notepad.cpd.txt?",
        "fit data": "cpdsl new data",
        "fit data/s1.csv": "is data, not a model",
        "m.cpd": "cpdsl fit m.cpd",
        "fit m.cpd --rank 3": "in the model file",
        "verify m.cpd": "wrote: m.result",
        "export m.result/report.html --to xlsx": "wrote: m.result",
        "export m.result --to excel": "write xlsx",
        "predict m.result --data X=data/s1.csv data/s2.csv": "in quotes",
    }.items():
        refused = run(*command.split())
        assert refused.status == 2 and remedy in refused.err, command
    assert run("export", "m.result", "--to", "xlsx", "--out", "scores").out == "Wrote scores.xlsx\n"


def test_an_infinite_cell_is_placed(samples):
    samples[4, 2, 1] = np.inf
    with pytest.raises(cpdsl.CpdslError, match="first at sample 5, channel 3, time 2"):
        cpdsl.parse(DATA + FIT).fit(data={"X": samples})


def test_names_that_look_like_formulas_come_back_from_a_result(run, samples):
    for number, name in enumerate(["=1+1", "@b", "007", "NA"], 1):
        Path(f"data/s{number}.csv").rename(f"data/{name}.csv")
    run("fit", write("m.cpd", DATA + FIT))
    again = cpdsl.parse(DATA + FIT + 'known K = load("m.result/factors/A.csv"), A = K').fit()
    np.testing.assert_array_equal(again["A"], cpdsl.open_result("m.result")["A"])


def test_concentrations_may_stand_beside_remarks_and_a_hopeful_lod_is_called_so(run, samples):
    text = DATA + FIT + 'known y = load("y.csv"), calibrate(A, y)'
    scores = np.asarray(cpdsl.parse(DATA + FIT).fit()["A"])[:, 0]
    rows = [f"s{n},2024-03-1{n},{{}},flask B" for n in range(1, 7)]

    def verdict(concentrations):
        write("y.csv", "\n".join(["sample,date,phenol,note", *map(str.format, rows, concentrations)]))
        return run("fit", write("m.cpd", text))

    assert "too hopeful" not in verdict(scores).out
    assert "y: 6 × 1; rows s1, s2, s3 and 3 more; columns phenol" in run("check", "m.cpd").out
    assert "too hopeful for phenol" in verdict(scores + scores.max() * np.array([1, 0, 1, 0, 0, 1])).out
    assert "with no units" in verdict([f"{score:.2f} mg" for score in scores]).err


def test_the_methods_name_no_files_or_samples_and_a_prediction_is_not_called_a_fit(samples):
    text = DATA + '| exclude(sample="s6") | subtract_blank("data/s6.csv")' + FIT
    result = cpdsl.parse(text).fit()
    assert "Of 6 samples, 1 was excluded from the fit. A blank was subtracted" in methods(result)
    assert not re.search(r"s6|csv", methods(result))
    assert "new samples are scored" in result.predict(data={"X": "data/s1.csv"}).verdict().headline


@pytest.mark.parametrize(
    "command", ["fit m.cpd", "scan m.cpd --rank 1:2", "simulate m.cpd", "export m.result --to mat"]
)
def test_a_really_full_disk_leaves_what_was_there(run, samples, python, contents, command):
    pytest.importorskip("resource")
    run("fit", write("m.cpd", DATA + FIT))
    assert run(*command.split()).status == 0
    before = contents(Path())
    script = (
        "import resource, sys; from cpdsl.cli import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); sys.exit(main(sys.argv[1:]))"
    )
    ended = python("-B", "-c", script, *command.split())
    assert ended.returncode == 2 and b"Cannot write" in ended.stderr
    assert contents(Path()) == before


def test_slices_from_python_may_differ_in_a_mode_of_any_name(samples):
    slices = [sample[: 8 - number % 2] for number, sample in enumerate(samples)]
    text = "tensor X(sample, emission, excitation)" + FIT
    result = cpdsl.parse(text + "parafac2(B, across=A)").fit(data={"X": slices})
    assert [part.shape for part in result.reconstruct("X")] == [part.shape for part in slices]
    with pytest.raises(cpdsl.CpdslError, match="parafac2"):
        cpdsl.parse(text).fit(data={"X": slices})


def test_the_methods_have_words_for_every_step():
    assert STEPS.keys() - WORDS.keys() == {"sample_log"}
