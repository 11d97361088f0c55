"""What a new user runs into, from the command line and with files as they come."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cpdsl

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
