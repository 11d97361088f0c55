"""What Windows does differently. Elsewhere its refusals are imitated."""

import errno
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpdsl
from cpdsl import windows
from cpdsl.result.names import distinct_name

pytestmark = pytest.mark.usefixtures("as_on_windows")


@pytest.fixture(scope="module")
def as_on_windows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cpdsl.windows.IS_WINDOWS", True)
        patch.setattr("cpdsl.cli.parser.IS_WINDOWS", True)
        yield


def test_a_backslash_before_the_closing_quote_is_forgiven_or_named(model, run):
    assert run("new", "--template", "plain.cpd", "--out", 'my study"').status == 0
    assert Path("my study/plain.cpd").is_file()
    done = run("export", 'my model.result" --to xlsx')
    assert done.status == 2 and 'backslash out: "my model.result"' in done.err


@pytest.mark.parametrize("name", ["at 10:30", "nul", "Con.result", "why?"])
def test_a_name_that_windows_cannot_store_is_refused(model, run, name):
    for arguments in (["fit", model, "--out", f"{name}/m"], ["new", "x.npy", "--out", f"{name}.cpd"]):
        done = run(*arguments)
        assert done.status == 2 and "Windows" in done.err
    assert sorted(os.listdir()) == ["m.cpd", "x.npy"]


@given(st.lists(st.sampled_from(["con", "AUX", "com1", "lpt²", ".", " ", ":", "x"]), min_size=1, max_size=3))
def test_any_label_gives_a_name_that_windows_can_store(parts):
    assert windows.name_fault(Path(distinct_name("".join(parts), set(), also=" .") + ".csv")) is None


def test_names_that_are_devices_or_differ_in_case_can_be_fitted_again(model, run):
    text = 'tensor X(i, j, k) = load("x.npy")\nX ~ cp({}, con, rank=1)\nfit(starts=1)\n'
    for names, file in (("A, a", "m.cpd"), ("A, a", "m.cpd"), ("a, B", "M.cpd")):
        Path(file).write_text(text.format(names))
        assert run("fit", file, "--out", "out").status == 0
    assert sorted(os.listdir("out/factors")) == ["B.csv", "a.csv", "con_.csv"]
    assert "M.cpd" in os.listdir("out")
    assert [run("export", "out", "--to", "mat", "--out", name).status for name in ("r.mat", "R.mat")] == [
        0,
        0,
    ]
    assert run("export", "out", "--to", "mat", "--out", "at 10:30.mat").status == 2


def test_a_result_is_saved_although_a_virus_scanner_holds_each_file_for_a_moment(model, run, monkeypatch):
    replace, scanned = os.replace, set()

    def scanning(source, target):
        if source not in scanned:
            scanned.add(source)
            raise PermissionError(errno.EACCES, "Access is denied", str(source))
        replace(source, target)

    monkeypatch.setattr(os, "replace", scanning)
    assert run("fit", model, "--set", "rank=1").status == 0
    assert cpdsl.open_result("m.result").ok and not list(Path("m.result").glob(".*"))


def test_a_file_with_too_long_a_path_is_not_passed_over(model, run, monkeypatch):
    long, stat = "s" * (261 - len(f"{Path.cwd()}/.csv")), os.stat
    for name in ("a", "b", long):
        Path(f"{name}.csv").write_text("1,2\n3,4\n")

    def limited(path, **options):
        if len(str(path)) > 259:
            raise FileNotFoundError(errno.ENOENT, "The system cannot find the path specified", str(path))
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", limited)
    done = run("check", model, "--data", "X=*.csv")
    assert done.status == 2 and "too long for Windows" in done.err
