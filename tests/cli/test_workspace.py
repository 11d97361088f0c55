import os
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpdsl
from cpdsl.data.readers import loading
from cpdsl.engine import monitor
from cpdsl.pipeline import Job
from cpdsl.runtime import Cancelled, Phase, Runtime
from cpdsl.syntax import editing, parse_text
from cpdsl.workspace import Workspace, cache

MODEL = """\
tensor X(sample, em, ex) = load("eems")
    | crop(em=410..)
    | center(sample)
X ~ cp(A, B, C, rank=2)
"""


def write(number, seed):
    table = np.column_stack([400 + 10 * np.arange(6), np.random.default_rng(seed).random((6, 4))])
    np.savetxt(f"eems/s{number}.csv", table, "%.4f", ",", header=",250,260,270,280", comments="")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("eems")
    for number in range(8):
        write(number, number)
    Path("m.cpd").write_text(MODEL, newline="\r\n")
    return Workspace.open("m.cpd")


@pytest.fixture
def reads(monkeypatch):
    calls, finish = [], loading.finish
    monkeypatch.setattr(loading, "finish", lambda *given: calls.append(1) or finish(*given))
    return calls


def raw(workspace):
    return workspace.prepared("X", 0).datasets["X"].values


def test_preparation_stops_after_any_step_and_files_are_read_once(workspace, reads):
    first, cropped, centred = (workspace.prepared("X", steps).datasets["X"].values for steps in range(3))
    assert first[3] == pytest.approx(np.random.default_rng(3).random((6, 4)), abs=1e-4)
    assert np.array_equal(cropped, first[:, 1:]) and centred == pytest.approx(cropped - cropped.mean(axis=0))
    edited = workspace.with_file(editing.add(workspace.file, "B >= 0"))
    assert len(edited.fit().summary["record"]["inputs"]) == 8 and len(reads) == 1


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_the_cache_follows_content_not_dates(workspace, reads, monkeypatch, tmp_path, is_on_disk):
    monkeypatch.setenv("CPDSL_CACHE", str(tmp_path / "cache") if is_on_disk else "off")
    monkeypatch.setattr(cache, "SLOW_SECONDS", -1)
    monkeypatch.setattr(cache, "FEW_BYTES", 0)

    def again():
        return Workspace.open("m.cpd") if is_on_disk else workspace

    fresh = workspace.check().inputs.datasets["X"]
    os.utime("eems/s1.csv", (0, 0))
    kept = again().check().inputs.datasets["X"]
    assert len(reads) == 1 and np.array_equal(kept.values, fresh.values) and kept.notes == fresh.notes
    assert [axis.names() for axis in kept.axes] == [axis.names() for axis in fresh.axes]
    write(1, 0)
    os.utime("eems/s1.csv", (0, 0))
    assert np.array_equal(*raw(again())[:2])
    write(8, 8)
    assert len(raw(again())) == 9 and len(reads) == 3
    for entry in tmp_path.glob("cache/*"):
        entry.write_bytes(entry.read_bytes()[:-99])
    assert len(raw(again())) == 9
    idle = again().with_text(MODEL.replace('"eems"', '"eems", variable="X"'))
    assert not idle.check().ok and not idle.check().ok


def test_a_check_returns_what_it_learnt(workspace, monkeypatch):
    checked = workspace.with_text(MODEL + "unimodel(B)").check()
    assert not checked.ok and checked.inputs.datasets["X"].shape == (8, 5, 4)
    assert [found.span.line for found in checked.diagnostics] == [5]
    assert workspace.check().model.terms[0].name == "X"
    monkeypatch.setattr("cpdsl.workspace.lower", lambda *_: 1 / 0)
    checked = workspace.check()
    assert (
        checked.model and isinstance(checked.bug, ZeroDivisionError) and checked.diagnostics[-1].code == "bug"
    )


@given(st.integers(0, 60), st.integers(0, 5), st.text('\0\n|(),=A1["', max_size=3))
def test_no_slip_of_the_hand_makes_a_check_raise(at, deleted, typed):
    text = "tensor X(a, b) | center(a)\nX ~ cp(A, B, rank=2)\nA[1, :] >= 0"
    start = Workspace(Job(parse_text(text), Path(), data={"X": np.eye(4)}))
    checked = start.with_text(text[:at] + typed + text[at + deleted :]).check()
    assert checked.bug is None and checked.ok == all(d.severity != "error" for d in checked.diagnostics)


def cancelled_at(is_due):
    cancel = threading.Event()
    return Runtime(progress=lambda progress: is_due(progress) and cancel.set(), cancel=cancel)


def test_a_cancel_keeps_what_there_is(workspace, monkeypatch):
    monkeypatch.setattr(monitor, "REPORT_SECONDS", -1)
    with pytest.raises(Cancelled):
        workspace.fit_into("out", cancelled_at(lambda progress: progress.phase is Phase.READING))
    assert not Path("out").exists()
    saved = workspace.fit_into("out", cancelled_at(lambda progress: progress.has_fit))
    assert saved.is_cut_short and not cpdsl.open_result("out").ok
    validated = workspace.with_text(MODEL + "split_half(sample)")
    saved = validated.fit_into("out", cancelled_at(lambda progress: progress.phase is Phase.STUDYING))
    assert saved.is_cut_short and saved.result.summary["analyses"] == {}


def test_a_result_knows_when_it_is_older_than_the_text_or_the_data(workspace):
    result = cpdsl.open_result(workspace.fit_into("out").folder)

    def is_current(text):
        edited = workspace.with_text(text)
        return edited.is_current(result, edited.check().inputs)

    assert is_current(MODEL + "# a remark") and not is_current(MODEL + "A >= 0")
    write(2, 20)
    assert not is_current(MODEL)


def test_saving_the_model_loses_no_change_from_outside(workspace):
    edited = workspace.with_file(editing.add(workspace.file, "A >= 0"))
    edited.save_model(workspace)
    assert Path("m.cpd").read_bytes() == (MODEL + "A >= 0\n").replace("\n", "\r\n").encode()
    Path("m.cpd").write_text("# theirs")
    with pytest.raises(cpdsl.CpdslError, match="changed by another program"):
        workspace.save_model(edited)
    assert Path("m.cpd").read_text() == "# theirs" and sorted(os.listdir()) == ["eems", "m.cpd"]


@pytest.mark.parametrize("given", [np.ones((3, 4, 5)), range(1, 8), "eems/*.csv"])
def test_data_without_a_name_say_what_is_wanted(given):
    with pytest.raises(TypeError, match="`data` takes a dict"):
        cpdsl.parse("tensor X(i, j, k)\nX ~ cp(A, B, C, rank=1)").fit(given)
