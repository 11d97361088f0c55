"""cpdsl replaces only what it wrote and nobody has changed, and finds out before the work starts."""

import errno
import json
import os
import shutil
import stat
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import cpdsl
from cpdsl import store

pytestmark = pytest.mark.usefixtures("project")
on_posix = pytest.mark.skipif(os.name == "nt", reason="needs links, modes or names that Windows lacks")

MODEL = """\
tensor X(sample, emission, excitation) = load("eems") | sample_log("log.csv") | undilute()
param R = 2
X ~ cp(A, B, C, rank=R)
fit(starts=1)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "study/eems").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "study")
    rng = np.random.default_rng(0)
    eems = np.einsum("ir,jr,kr->ijk", *(rng.random((size, 2)) ** 2 for size in (5, 8, 6)))
    for number, eem in enumerate(eems + 1e-3 * rng.random(eems.shape)):
        table = np.column_stack([400 + 10 * np.arange(8), eem])
        header = "," + ",".join(str(250 + 10 * column) for column in range(6))
        np.savetxt(f"eems/s{number}.csv", table, "%.6f", ",", header=header, comments="")
    Path("log.csv").write_bytes(b"sample,dilution\n" + b"".join(b"s%d,%d\n" % (n, n + 1) for n in range(5)))
    Path("m.cpd").write_text(MODEL, newline="\n")


@pytest.fixture
def fitted(run):
    assert run("fit", "m.cpd").status == 0
    return Path("m.result")


@pytest.fixture
def refused(run, contents, monkeypatch):
    """The command names the obstacle, fits nothing and changes nothing."""

    def refused(obstacle, *arguments):
        before = contents(Path.cwd())
        with monkeypatch.context() as patch:
            # The studies come first: imported later, they would keep the stand-in for solve.
            for work in ("studies.predict", "studies.scan", "studies.simulate", "solve.solve"):
                patch.setattr(f"cpdsl.{work}", lambda *_, **__: pytest.fail("the work was started"))
            done = run(*arguments)
        assert done.status == 2 and obstacle in done.err
        assert contents(Path.cwd()) == before

    return refused


def edit(path):
    with open(path, "ab") as file:
        file.write(b"# mine\n")
    return Path(path).read_bytes()


def test_an_export_replaces_only_its_own_unchanged_file(run, fitted, refused):
    for target in ("log.csv", "m.cpd", "eems/s0.csv", "m.result/arrays.npz"):
        refused(Path(target).name, "export", fitted, "--to", "xlsx", "--out", target)
    refused("no program expects", "export", fitted, "--to", "png", "--out", "figure.jpg")
    Path("notes").write_text("mine")
    refused("notes was not written", "export", fitted, "--to", "mat", "--out", "notes")
    refused("no program expects", "export", fitted, "--to", "mat", "--out", "result.xlsx")
    assert [run("export", fitted, "--to", "openfluor").status for _ in range(2)] == [0, 0]
    edit(fitted / "openfluor.txt")
    refused("openfluor.txt was changed", "export", fitted, "--to", "openfluor")
    assert run("export", fitted, "--to", "mat").status == 0
    with pytest.raises(cpdsl.CpdslError, match=r"openfluor\.txt was changed"):
        cpdsl.open_result(fitted).export("openfluor", fitted)


def test_a_prediction_does_not_replace_a_fit(run, fitted, refused):
    shutil.copytree(fitted, "other")
    refused("fitted model in other", "predict", fitted, "--data", "X=eems", "--out", "other")
    with pytest.raises(cpdsl.CpdslError, match="fitted model"):
        cpdsl.open_result(fitted).predict({"X": "eems"}).save("other")


def test_a_fit_does_not_replace_what_it_reads(fitted, refused):
    Path("m.cpd").write_text(f'{MODEL}known K = load("m.result/factors/B.csv")\nB = K\n')
    refused("B.csv is read by the model", "fit", "m.cpd")
    with pytest.raises(cpdsl.CpdslError, match="is read by the model"):
        cpdsl.load("m.cpd").fit().save(fitted)


def test_an_edited_table_stops_a_refit_but_other_line_ends_do_not(run, fitted, refused):
    for path in [*fitted.rglob("*.csv"), *fitted.glob("*.json"), fitted / "m.cpd"]:
        path.write_bytes(b"".join(line + b"\r\n" for line in path.read_bytes().splitlines()))
    assert run("fit", "m.cpd").status == 0 and not list(fitted.glob("as-run*"))
    edit(fitted / "tables/fmax.csv")
    refused("fmax.csv was changed", "fit", "m.cpd")


def test_simulate_and_scan_stop_at_an_edited_or_foreign_file(run, refused):
    assert [run("simulate", "m.cpd").status for _ in range(2)] == [0, 0]
    refused("is read by the model", "simulate", "m.simulated/model.cpd", "--out", "m.simulated")
    edit("m.simulated/model.cpd")
    refused("model.cpd was changed", "simulate", "m.cpd")
    Path("scan.csv").write_text("mine")
    refused("scan.csv was not written", "scan", "m.cpd", "--out", ".")


def test_a_refit_sets_the_exports_of_another_model_aside(run, fitted):
    for arguments in (["openfluor"], ["mat", "--out", fitted / "shared/two"]):
        run("export", fitted, "--to", *arguments)
    filled_in = edit(fitted / "openfluor.txt")
    run("fit", "m.cpd")
    assert (fitted / "shared/two.mat").exists()
    assert "earlier-1" in run("fit", "m.cpd", "--set", "R=1").out
    assert not (fitted / "openfluor.txt").exists() and not (fitted / "shared").exists()
    assert (fitted / "earlier-1/openfluor.txt").read_bytes() == filled_in
    assert (fitted / "earlier-1/shared/two.mat").exists()
    assert run("export", fitted, "--to", "openfluor").status == 0


def test_a_result_of_the_first_release_is_refitted_in_place_without_loss(run, contents):
    old = shutil.copytree(Path(__file__).parents[1] / "studies/format-1", Path("old")) / "result"
    (old / "factors").mkdir()
    for name in ("factors/A.csv", "openfluor.txt"):
        (old / name).write_text("edited")
    before = contents(old)
    for _ in range(2):
        assert run("fit", "old/model.cpd", "--out", old).status == 0
        assert contents(old / "earlier-1") == before
    assert not (old / "earlier-2").exists() and not (old / "openfluor.txt").exists()


def test_a_second_run_on_a_folder_fails_at_once(refused):
    entered, done = threading.Event(), threading.Event()

    def first():
        with store.reserve_result("m.result"):
            entered.set()
            done.wait()

    thread = threading.Thread(target=first)
    thread.start()
    try:
        entered.wait()
        refused("Another run of cpdsl", "fit", "m.cpd")
    finally:
        done.set()
        thread.join()
    assert not Path("m.result").exists()


def test_a_killed_run_does_not_hold_its_folder(run, python):
    python("-c", "import os, cpdsl.store\nwith cpdsl.store.reserve_result('m.result'): os._exit(1)")
    assert os.listdir("m.result") and run("fit", "m.cpd").status == 0
    assert not list(Path("m.result").glob(".*"))


@pytest.mark.parametrize(("call", "name"), [("open", "fmax.csv"), ("mkdir", "m.result")])
def test_an_open_table_or_a_closed_folder_is_named_at_once(call, name, fitted, refused, monkeypatch):
    """As Windows refuses them."""
    usual = getattr(Path, call)

    def denied(path, *arguments, **options):
        if name in path.parts and (call == "mkdir" or arguments[:1] == ("rb+",)):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return usual(path, *arguments, **options)

    monkeypatch.setattr(Path, call, denied)
    refused(f"{name}: Permission denied", "fit", "m.cpd")


def test_a_fit_is_kept_elsewhere_if_an_obstacle_arises_while_it_runs(run, fitted, monkeypatch):
    solve = cpdsl.solve.solve
    monkeypatch.setattr("cpdsl.solve.solve", lambda *given: edit(fitted / "factors/A.csv") and solve(*given))
    done = run("fit", "m.cpd", "--set", "R=1")
    assert done.status == 2 and "A.csv was changed" in done.err and "m-2.result" in done.err
    assert [cpdsl.open_result(name)["A"].shape[1] for name in (fitted, "m-2.result")] == [2, 1]


@on_posix
def test_results_have_ordinary_permissions(fitted):
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (fitted, *fitted.rglob("*"))}
    assert modes == {(os.path.isdir(name), stat.S_IMODE(os.stat(name).st_mode)) for name in ("eems", "m.cpd")}


def test_verify_passes_if_what_the_fit_used_is_the_same(run, fitted):
    for path in [*Path("eems").iterdir(), Path("log.csv")]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert run("verify", fitted).status == 0
    log = Path("log.csv").read_bytes() + b"s5,2\r\n"
    Path("log.csv").write_bytes(log)
    done = run("verify", fitted)
    assert done.status == 0 and "changes in log.csv" in done.out
    Path("log.csv").write_bytes(log.replace(b"s1,2", b"s1,2.000001"))
    done = run("verify", fitted)
    assert done.status == 2 and "log.csv has changed" in done.err


@pytest.mark.parametrize("place", ["home/ingrid/data", "scratch/ingrid"])
@pytest.mark.parametrize("pattern", ["", "/*.csv"])
def test_no_home_folder_or_user_name_is_written(place, pattern, run, contents, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home/ingrid"))
    data = shutil.move("eems", tmp_path / place)
    assert run("fit", "m.cpd", "--data", f"X={data}{pattern}").status == 0
    for kind in ("mat", "openfluor"):
        run("export", "m.result", "--to", kind)
    run("predict", "m.result", "--data", f"X={data}{pattern}")
    for command in (["scan", "--rank", "1:3"], ["prepare"], ["simulate"]):
        assert run(command[0], "m.cpd", *command[1:], "--data", f"X={data}{pattern}").status == 0
    for name, content in contents(Path.cwd()).items():
        assert b"ingrid" not in content and os.fsencode(tmp_path)[:20] not in content, name
    assert run("verify", "m.result").status == 0


def test_a_result_outside_the_home_folder_finds_its_model_there(run, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "study"))
    run("fit", "m.cpd", "--out", "../out")
    assert json.loads((tmp_path / "out/contents.json").read_bytes())["record"]["model_folder"] == "~"
    assert run("verify", "../out").status == 0


@on_posix
@pytest.mark.parametrize(
    "path", ["loop", "loop/x.cpd", "n" * 300, "n" * 300 + "/x.cpd", ".", ""], ids=range(6)
)
def test_a_path_that_cannot_be_used_gets_a_message(path, run, fitted):
    os.symlink("loop", "loop")
    reading = [[command, path] for command in ("fit", "scan", "simulate", "fmt", "check", "verify")]
    reading += [["check", "m.cpd", "--data", f"X={path}/x"], ["verify", fitted, "--data", f"X={path}/x"]]
    reading += [["compare", fitted, path], ["export", path, "--to", "mat"], ["new", f"{path}/x"]]
    writing = [[command, "m.cpd"] for command in ("fit", "scan", "simulate")]
    writing += [["export", fitted, "--to", "mat"], ["predict", fitted, "--data", "X=eems"], ["new"]]
    for arguments in reading + [[*each, "--out", f"{path}/x"] for each in writing if len(path) > 1]:
        assert run(*arguments).status == 2, arguments


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_latin_1_names_are_fitted_exported_and_verified(run):
    name = os.fsdecode(b"\xc5lesund")
    Path("eems/s0.csv").rename(f"eems/{name}.csv")
    Path(f"{name}.cpd").write_text(MODEL.replace('| sample_log("log.csv") | undilute()', ""))
    assert [run("fit", f"{name}.cpd").status for _ in range(2)] == [0, 0]
    for kind in ("xlsx", "mat", "openfluor"):
        assert run("export", f"{name}.result", "--to", kind).status == 0
    assert run("verify", f"{name}.result").status == run("simulate", f"{name}.cpd").status == 0
    assert run("new", "eems", "--out", f"{name}.yaml").status == 0


def test_absurd_noise_gets_a_message(run):
    assert "noise cannot be" in run("simulate", "m.cpd", "--noise", "1e308").err
