"""Work that the page does not wait for is done once, and can be left."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from cpdsl import starter
from cpdsl.data.readers import loading, spool
from cpdsl.data.readers.caching import cached
from cpdsl.data.readers.context import Context
from cpdsl.runtime import Progress
from cpdsl.workbench import calls
from cpdsl.workbench.bench import Workbench
from cpdsl.workspace import ReadCache, Workspace


@pytest.fixture
def bench(example):
    yield (bench := Workbench())
    if bench.session:
        bench.session.close()


def finished(bench, call):
    with bench.changes.lock:
        calls.answer(bench, call, b"")
        task = bench.session.task
    task.wait()
    assert bench.session.notice is None
    return task._process.pid


def test_one_process_serves_fit_after_fit_and_sees_changed_data(bench, example):
    model = example("calibration.cpd")
    bench.open(str(model))
    first = finished(bench, "fit")
    before = bench.session.fit.result["A"]["standard02"]
    files = model.parent / "data" / "calibration"
    (files / "unknown01.csv").write_bytes((files / "standard02.csv").read_bytes())
    assert finished(bench, "fit") == first
    assert sorted(bench.session.fit.result["A"]["unknown01"]) == pytest.approx(sorted(before), abs=5)
    bench.session.close()
    assert not psutil.pid_exists(first)


def test_going_back_stops_a_first_model_and_writes_nothing(bench, example, monkeypatch):
    folder, draft_model, went_back = example().parent / "eems", starter.draft_model, threading.Event()

    def waiting(study, name, runtime):
        drafted = draft_model(study, name)
        runtime.report(Progress("trying rank 9"))
        threads.append(threading.current_thread())
        bench.changes.announce()
        went_back.wait(60)
        return drafted

    threads = []
    monkeypatch.setattr(starter, "draft_model", waiting)
    monkeypatch.setattr("cpdsl.starter.drafting.settle_rank", lambda *_: None)
    bench.open(str(folder))
    bench.changes.wait(lambda: not bench.new.doing, 60)
    bench.create(str(folder), "first.cpd")
    bench.changes.wait(lambda: threads, 60)
    assert bench.new.doing == "trying rank 9"
    bench.drop_new()
    went_back.set()
    threads[0].join()
    assert bench.new is None and bench.session is None and not (folder / "first.cpd").exists()


def test_what_a_first_model_leaves_out_is_told(bench, example, monkeypatch):
    folder = example().parent / "eems"
    monkeypatch.setattr(
        "cpdsl.starter.drafting.settle_rank", lambda draft, *_: draft.warn("sample-left-out", "Not s3.", "")
    )
    bench.open(str(folder))
    bench.changes.wait(lambda: not bench.new.doing, 60)
    bench.create(str(folder), "first.cpd")
    bench.changes.wait(lambda: bench.session, 60)
    notice = calls.answer(bench, "state", b"")["model"]["notice"]
    assert notice["level"] == "warning" and notice["items"][-1]["message"] == "Not s3."


def test_threads_that_want_the_same_files_share_one_read(tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n")
    cache, reads, has_second = ReadCache(), [], threading.Event()

    @cached
    def reader(paths, context):
        reads.append(paths)
        has_second.set() if len(reads) > 1 else has_second.wait(0.2)
        return "read"

    def ask(_):
        with cache.active():
            return reader("a.csv", Context(tmp_path))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(ask, range(3))) == ["read"] * 3
    assert len(reads) == 1


def test_runs_in_temporary_files_are_not_read_again_for_each_crop(example, monkeypatch):
    model, written, spooled = example("whole_runs.cpd"), [], loading.spooled
    in_memory = Workspace.open(model).prepared().datasets["X"].whole()
    monkeypatch.setattr(spool, "MOST_HELD", 0)
    monkeypatch.setattr(loading, "spooled", lambda block: written.append(block.name) or spooled(block))
    workspace = Workspace.open(model)
    for first in (1, 5):
        cropped = workspace.with_text(model.read_text().replace('.csv")', f'.csv") | crop(time={first}:)'))
        assert np.array_equal(cropped.prepared().datasets["X"].whole(), in_memory[:, first - 1 :])
    assert len(written) == len(in_memory)
    (model.parent / "data/gcms/run06.csv").unlink()
    assert np.array_equal(workspace.prepared().datasets["X"].whole(), in_memory[:-1])
    assert len(workspace.cache._entries) == 1
