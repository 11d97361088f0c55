import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from data.readers.test_runs import write_andi

import cpdsl
from cpdsl import starter
from cpdsl.shipped_files import shipped
from cpdsl.starter.finding import bulk_of, files_in

MODELS = shipped("models")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def drafted(run):
    """The lines of the starter model that are switched on, and the sizes of its modes."""

    def drafted(path):
        done = run("new", path, "--out", "m.yaml")
        assert done.status == 0, done.err
        report = json.loads(run("check", "m.yaml", "--json").out)
        assert report["ok"]
        lines = Path("m.yaml").read_text(encoding="utf-8").splitlines()
        return "\n".join(line for line in lines if not line.strip().startswith("#")), report["tensors"]["X"]

    return drafted


def copy_eems(folder, names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names, 1):
        shutil.copy(MODELS / f"eems/sample{number:02d}.csv", Path(folder, f"{name}.csv"))


def test_every_template_is_complete_where_it_is_copied(run):
    listed = run("new", "--list").out
    for name, title in starter.templates().items():
        assert title in listed and run("new", "--template", name).status == 0
        (model,) = [path for path in Path(name).iterdir() if path.suffix in (".cpd", ".yaml")]
        assert cpdsl.load(model).check() is not None


def test_with_no_arguments_the_first_example_is_copied_and_fits(run):
    assert run("new").out.endswith(f"Next: cpdsl fit {Path('eem/eem.yaml')}\n")
    assert run("fit", "eem/eem.yaml").status == 0
    schema = Path("eem/eem.yaml").read_text().partition("\n")[0].partition("$schema=")[2]
    assert json.loads(Path("eem", schema).read_text()) == json.loads(run("schema").out)
    assert run("new", "--template", "eem.cpd").status == 0


def test_nothing_is_overwritten(run, tmp_path, contents):
    copy_eems("eem/eems", ["sample02"])
    Path("eems.yaml").write_text("mine")
    before = contents(tmp_path)
    for arguments in (["--template", "eem"], ["eem/eems"], ["--template", "../eem"], ["absent"]):
        assert run("new", *arguments).status == 2
    assert contents(tmp_path) == before


def test_a_folder_of_eems_gives_a_model_that_moves_with_it(run):
    shutil.copytree(MODELS / "eems", "study/eems")
    Path("study/eems/amounts.csv").write_text("sample,y\nsample01,1\n")
    assert "amounts.csv" in run("new", "study/eems", "--out", "study").out
    Path("study").rename("moved")
    result = cpdsl.load("moved/eems.yaml").fit()
    assert (
        result.ok
        and result["A"].shape == (24, 3)
        and result.summary["tensors"]["X"]["explained_variance"] > 99.9
    )


def test_results_beside_the_data_do_not_become_samples(run):
    copy_eems("monday", ["a", "b"])
    copy_eems("tuesday", ["c", "d"])
    assert run("new", ".", "--out", "m.yaml").status == 0
    cpdsl.load("m.yaml").fit().save("m.result")
    assert "X: 4 × 51 × 21" in run("check", "m.yaml").out
    assert "X: 4 × 51 × 21" in run("new", ".", "--out", "again.yaml").out


@pytest.mark.parametrize("blank", ["study/blank", "study/blanks/water", "study/MQ_monday", "study/s-MilliQ"])
def test_a_blank_is_subtracted_and_not_fitted(drafted, blank):
    copy_eems("study", ["s1", "s2", "s3", "s4"])
    copy_eems(Path(blank).parent, [Path(blank).name])
    text, sizes = drafted("study")
    assert "subtract_blank" in text and sizes == {"sample": 4, "emission": 51, "excitation": 21}


def test_a_study_behind_a_link_keeps_its_pattern_and_blanks(drafted):
    copy_eems("drive/study", ["s1", "s2", "s3"])
    copy_eems("drive/study/blanks", ["water"])
    try:
        Path("link").symlink_to(Path("drive").absolute(), target_is_directory=True)
        Path("link").lstat()  # Wine reports success, and makes none
    except OSError:
        pytest.skip("links need a privilege on Windows")
    text, sizes = drafted("link/study")
    assert "subtract_blank" in text and "study/*.csv" in text and sizes["sample"] == 3


def test_blanks_that_cannot_be_paired_are_left_to_the_user(drafted):
    copy_eems("study", ["a", "b", "c", "blank1", "blank2"])
    text, sizes = drafted("study")
    assert "subtract_blank" not in text and sizes["sample"] == 3
    assert "# - subtract_blank" in Path("m.yaml").read_text()


def test_samples_are_not_mistaken_for_their_corrections(drafted):
    copy_eems("study", ["a_corr", "b_corr", "c_corr"])
    Path("study/amounts.csv").write_text("sample,y\na,1\n")
    assert drafted("study")[1]["sample"] == 3


@pytest.mark.parametrize("folder", ["Zoë's data #2", "run [1], {x}", "007"])
def test_awkward_folder_names(drafted, folder):
    copy_eems(folder, ["s1", "s2", "s3", "blank"])
    text, sizes = drafted(folder)
    assert "subtract_blank" in text and sizes["sample"] == 3


def test_a_zip_and_a_pattern(drafted):
    copy_eems("study", ["a1", "a2", "b1"])
    assert drafted(shutil.make_archive("study", "zip", "study"))[1]["sample"] == 3
    Path("m.yaml").unlink()
    assert drafted("study/a*.csv")[1]["sample"] == 2


def test_a_stretch_of_chromatograms_gets_shifted_peaks_on_a_baseline(drafted):
    text, sizes = drafted(MODELS / "data/runs")
    assert "shifted(B, across=A)" in text and "plus: baseline(time)" in text and "intervals" not in text
    assert list(sizes) == ["sample", "time", "wavelength"]


def write_runs(names, times, signal):
    Path("runs").mkdir(exist_ok=True)
    for seed, name in enumerate(names):
        values = np.outer(signal * ("blank" not in name), np.arange(1, 7)) + np.random.default_rng(
            seed
        ).normal(0, 1e-3, (len(times), 6))
        table = np.array([["time", *range(210, 270, 10)], *np.c_[times, values]], dtype=str)
        np.savetxt(f"runs/{name}.csv", table, "%s", ",")


TIMES = np.arange(300) / 100
PEAKS = sum(np.exp(-(((TIMES - at) / 0.03) ** 2)) for at in (0.5, 1.4, 2.2))


def test_whole_runs_get_intervals_and_lose_their_blanks(drafted):
    write_runs(["apple", "pear", "fig", "blank1", "blank2"], TIMES, PEAKS)
    text, sizes = drafted("runs")
    assert (
        "intervals(time)" in text and "runs/*.csv" in text and "average=true" in text and "crop" not in text
    )
    assert list(sizes.values()) == [3, 300, 6]


@pytest.mark.parametrize(
    ("times", "signal"), [(TIMES, np.exp(-TIMES)), (TIMES[:80] ** 2, PEAKS[:80])], ids=["reaction", "uneven"]
)
def test_runs_that_cannot_be_shifted_get_parafac2(drafted, times, signal):
    write_runs(["solvent1", "solvent2", "water"], times, signal)
    text, sizes = drafted("runs")
    assert "parafac2" in text and "shifted" not in text and list(sizes.values()) == [3, len(times), 6]


def test_runs_of_another_method_are_left_out_and_named():
    write_runs(["apple", "pear", "fig"], TIMES, PEAKS)
    write_runs(["slow1", "slow2"], 3 * TIMES[:280], PEAKS[:280])
    draft, model = starter.from_data("runs", Path("m.cpd"))
    assert model.terms[0].data.shape == (3, 300, 6) and "slow1, slow2" in draft.warnings[0].message


def test_runs_near_a_third_but_far_from_each_other_give_a_model_that_fits():
    for name, rate, size in [("a", 1, 300), ("b", 1.06, 280), ("c", 1.12, 260)]:
        write_runs([name], rate * TIMES[:size], PEAKS[:size])
    starter.from_data("runs", Path("m.cpd"))
    assert len(cpdsl.load("m.cpd").fit()["A"]) > 1


def test_a_run_that_was_stopped_early_is_named():
    Path("runs").mkdir()
    for name, scans in [("a", 900), ("b", 900), ("stopped", 20)]:
        write_andi(Path(f"runs/{name}.cdf"), {time: [(57.0, 9), (71.0, time % 7)] for time in range(scans)})
    assert "stopped" in starter.from_data("runs/*.cdf", Path("m.cpd"))[0].warnings[0].message


def test_a_series_of_runs_outweighs_one_large_run():
    Path("runs/old.D").mkdir(parents=True)
    Path("runs/old.D/data.ms").write_bytes(bytes(9000))
    for number in range(4):
        Path(f"runs/r{number}.cdf").write_bytes(bytes(1000))
    assert [file.suffix for file in bulk_of(files_in("runs"))] == [".cdf"] * 4


def test_chemstation_folders_of_runs_that_differ_in_length(drafted):
    for number in range(3):
        rows = [
            ",".join(f"{cell:g}" for cell in (time, *np.exp(-((time - 1) ** 2) * 50) * np.arange(1, 7)))
            for time in 0.5 + np.arange(40 + number) / 40
        ]
        Path(f"runs/r{number}.D").mkdir(parents=True)
        Path(f"runs/r{number}.D/DAD1.CSV").write_text(
            "\n".join([",210,220,230,240,250,260", *rows]), "utf-16"
        )
    text, sizes = drafted("runs")
    assert "shifted(B, across=A)" in text and list(sizes) == ["sample", "time", "wavelength"]


@pytest.mark.parametrize(("name", "is_bounded"), [("scene", True), ("plasma", False), ("cdma", False)])
def test_only_non_negative_data_get_bounds(drafted, name, is_bounded):
    assert (">= 0" in drafted(MODELS / f"data/{name}.npy")[0]) == is_bounded


def test_the_largest_array_of_a_matlab_file(drafted):
    from scipy.io import savemat

    rng = np.random.default_rng(0)
    savemat("d.mat", {"small": rng.random((2, 3, 4)), "cube": rng.random((5, 6, 7))})
    assert list(drafted("d.mat")[1].values()) == [5, 6, 7]


def test_a_long_table_and_a_workbook_of_sheets(drafted):
    import pandas as pd

    cells = [
        (f"s{s}", em, ex, s + em / ex)
        for s in range(4)
        for em in range(400, 450, 10)
        for ex in (250, 260, 270)
    ]
    pd.DataFrame(cells, columns=["Sample", "Em", "Ex", "Intensity"]).to_csv("long.csv", index=False)
    assert drafted("long.csv")[1] == {"sample": 4, "emission": 5, "excitation": 3}
    Path("m.yaml").unlink()
    with pd.ExcelWriter("book.xlsx", engine="xlsxwriter") as book:
        for name in ("sample01", "sample02"):
            pd.read_csv(MODELS / f"eems/{name}.csv", index_col=0).to_excel(book, sheet_name=name)
    assert drafted("book.xlsx")[1] == {"sample": 2, "emission": 51, "excitation": 21}


def test_data_that_cannot_be_read_leave_no_model(run, tmp_path):
    Path("notes.txt").write_text("no numbers here")
    done = run("new", "notes.txt")
    assert done.status == 2 and "notes.txt" in done.err and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        ("amino/claus.mat", [5, 181, 61], "remove_scatter"),
        ("fia", [12, 100, 89], "wavelength, time"),
        ("cheese_xls", [10, 8, 3, 23], "Panellist"),
        ("eem_stardom", [7, 71, 42], "correct_spectra"),
        ("eem_aqualog_eempy", [3, 235, 101], "correct_inner_filter"),
        ("hplc_dad_tea", [5, 97, 209], "shifted"),
        ("andi_cdf/agilent-gcms.cdf", [81, 418], "crop(time="),
    ],
)
def test_public_data(drafted, shared_data, name, shape, words):
    text, sizes = drafted(shared_data / name)
    assert list(sizes.values()) == shape and words in text
