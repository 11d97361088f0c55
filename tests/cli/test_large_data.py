"""Data that stay on disk, and clusters, give the result of a fit in memory."""

import itertools
import os
import socket
import sys
from functools import partial

import numpy as np
import psutil
import pytest

import cpdsl
from cpdsl import cluster, dataset, pipeline
from cpdsl.runtime import Runtime

SHAPE = (120, 40, 30)  # 1.2 MB as float64, which is over a quarter of the memory below
MEMORY = "3M"
SLAB_BYTES = 2**16
MODEL = """\
tensor X(sample, channel, time) = load("{}") {}
X ~ cp(A, B, C, rank=3)
A >= 0, B >= 0, C >= 0
fit(starts=3, tolerance=1e-10)
"""
PREPARATION = (
    "| exclude(sample=[3, 7]) | crop(channel=3:38) | mask(channel=4:9, time=4:6) | normalize(sample)"
)


def assert_same(result, expected, tolerance):
    assert result.summary["converged"]
    assert result.summary["tensors"]["X"]["sse"] == pytest.approx(
        expected.summary["tensors"]["X"]["sse"], rel=1e-7
    )
    for name in "ABC":
        np.testing.assert_allclose(
            result[name], expected[name], rtol=0, atol=tolerance * expected[name].max()
        )


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    """So that a small file is read as a large one is, in many pieces."""
    for function in (dataset.slab_ranges, dataset.slabs):
        monkeypatch.setattr(function, "__defaults__", (SLAB_BYTES,))
    monkeypatch.setattr("cpdsl.lower.tensors.SLAB_BYTES", SLAB_BYTES)


@pytest.fixture(scope="module")
def values(simulated):
    values = simulated(SHAPE).astype(np.float32)
    values[np.random.default_rng(0).random(SHAPE) < 0.05] = np.nan
    return values


@pytest.fixture(scope="module")
def in_memory(values):
    return cpdsl.parse(MODEL.format("x.npy", PREPARATION)).fit({"X": values})


def write(path, values):
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".h5":
        import h5py

        with h5py.File(path, "w") as file:
            file.create_dataset("X", data=values, chunks=(16, 20, 30))
    elif path.suffix == ".nc":
        from scipy.io import netcdf_file

        with netcdf_file(path, "w") as file:
            for name, size in zip(("sample", "channel", "time"), values.shape, strict=True):
                file.createDimension(name, size)
            variable = file.createVariable("X", "f", ("sample", "channel", "time"))
            variable._FillValue = np.float32(-999)
            variable[:] = np.nan_to_num(values, nan=-999)
    else:
        import zarr

        zarr.create_array(path, data=values, chunks=(50, 40, 30), compressors=None)


@pytest.mark.parametrize("name", ["x.npy", "x.h5", "x.nc", "x.zarr"])
def test_on_disk_with_missing_cells_and_preparation(name, values, in_memory, tmp_path, run):
    write(tmp_path / name, values)
    (tmp_path / "m.cpd").write_text(MODEL.format(name, PREPARATION))
    assert run("fit", tmp_path / "m.cpd", "--memory", MEMORY).status == 0
    result = cpdsl.open_result(tmp_path / "m.result")
    assert "stays on disk" in result.plan and "stays on disk" not in in_memory.plan
    assert_same(result, in_memory, 1e-4)


@pytest.mark.parametrize(("statement", "memory"), [("parafac2(B, across=A)", MEMORY), ("", "200K")])
def test_what_cannot_run_in_the_memory_is_refused_before_the_work(
    values, tmp_path, run, monkeypatch, statement, memory
):
    monkeypatch.setattr("cpdsl.engine.run", None)
    np.save(tmp_path / "x.npy", values)
    (tmp_path / "m.cpd").write_text(MODEL.format("x.npy", "") + statement)
    for command in ("check", "fit"):
        done = run(command, tmp_path / "m.cpd", "--memory", memory)
        assert done.status == 2 and "needs about" in done.err
    assert not (tmp_path / "m.result").exists()


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **loopback) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["whole", "worker killed"])
def submitted(request, client, monkeypatch):
    """Counts the tasks. One of this module's own workers may be killed while the first few are out."""
    client.wait_for_workers(2)
    submit, counter = cluster.Cluster._submit, itertools.count(1)
    worker = psutil.Process(next(iter(client.run(os.getpid).values())))

    def counted(self, *arguments):
        future = submit(self, *arguments)
        if next(counter) == 3 and request.param == "worker killed":
            worker.kill()
        return future

    monkeypatch.setattr(cluster.Cluster, "_submit", counted)
    yield
    assert next(counter) > 3


def listening():
    own = psutil.Process()
    found = [c for process in (own, *own.children(recursive=True)) for c in process.net_connections("inet")]
    return {connection.laddr for connection in found if connection.status == psutil.CONN_LISTEN}


def test_nothing_listens_beyond_loopback_and_connecting_opens_no_port(client):
    before = listening()
    assert {address.ip for address in before} == {"127.0.0.1"}
    with cluster.connect(client.scheduler.address) as connected:
        assert list(connected.map(abs, range(0, -40, -1))) == list(range(40))
        assert listening() == before


def test_few_tasks_are_out_at_once_and_the_work_is_sent_once(client, monkeypatch):
    sizes, submit = [], client.submit

    def measured(function, *arguments, **options):
        sizes.append(sum(len(argument) for argument in arguments if isinstance(argument, bytes)))
        return submit(function, *arguments, **options)

    monkeypatch.setattr(client, "submit", measured)
    results = cluster.Cluster(client).map(partial(np.take, np.arange(10**5)), range(30))
    assert next(results) == 0 and len(sizes) <= 7
    assert list(results) == list(range(1, 30)) and sum(sizes) < 9 * 10**5


def test_a_cluster_reads_the_slabs(client, submitted, values, in_memory, tmp_path, run):
    np.save(tmp_path / "x.npy", values)
    (tmp_path / "m.cpd").write_text(MODEL.format("x.npy", PREPARATION))
    assert (
        run("fit", tmp_path / "m.cpd", "--memory", MEMORY, "--scheduler", client.scheduler.address).status
        == 0
    )
    assert_same(cpdsl.open_result(tmp_path / "m.result"), in_memory, 1e-4)


def test_a_cluster_runs_the_starts(client, submitted, model):
    many = cpdsl.parse(model.read_text() + "fit(starts=40)")
    result, expected = many.fit(client=client), many.fit()
    assert_same(result, expected, 1e-9)
    assert result.summary["starts_at_best"] == expected.summary["starts_at_best"]


def test_a_cluster_runs_a_scan(client, submitted, model):
    there, here = (cpdsl.load(model).scan(ranks=[2, 3], client=each) for each in (client, None))
    assert there.recommended == 3 and str(there) == str(here)


def test_a_file_that_a_worker_cannot_read_is_named(client, values, tmp_path):
    np.save(tmp_path / "x.npy", values)
    runtime = Runtime(3 * 10**6, cluster.Cluster(client))
    compiled = pipeline.compile_job(
        pipeline.Job(cpdsl.parse(MODEL.format("x.npy", "")).file, tmp_path), runtime
    )
    (tmp_path / "x.npy").unlink()
    with pytest.raises(cpdsl.CpdslError, match=r"x\.npy"):
        list(
            runtime.tasks.map(partial(dataset.read_slab, compiled.model.terms[0].data.values), [slice(0, 1)])
        )


def test_a_closed_client_is_a_message(client):
    with cluster.connect(client.scheduler.address) as connected:
        pass
    with pytest.raises(cpdsl.CpdslError, match="connection"):
        list(connected.map(abs, [1]))


def test_a_scheduler_that_does_not_answer_is_a_message(model, run, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{reserved.getsockname()[1]}", " "):
            done = run("fit", model, "--scheduler", address)
            assert done.status == 2 and "dask scheduler" in done.err


def test_without_dask_the_message_says_what_to_install(model, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    done = run("fit", model, "--scheduler", "somewhere")
    assert done.status == 2 and "pip install" in done.err
    with pytest.raises(cpdsl.CpdslError, match="Dask Client"):
        cpdsl.load(model).fit(client="somewhere")


def test_memory_in_python_is_bytes_or_a_size(values, tmp_path):
    np.save(tmp_path / "x.npy", values)
    model = cpdsl.parse(MODEL.format("x.npy", ""), tmp_path)
    assert "stays on disk" in model.fit(memory=MEMORY).plan
    with pytest.raises(cpdsl.CpdslError, match="needs about"):
        model.fit(memory=2e5)
