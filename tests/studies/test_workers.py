import subprocess
import sys

SCRIPT = """
import os, sys, time
from pathlib import Path
import cpdsl, numpy as np
from cpdsl import pipeline
from cpdsl.runtime import Runtime
from cpdsl.studies.resampling import refitting, workers

print("started")
workers.POOL_PAYS_SECONDS, workers._cores, os.cpu_count = 0, lambda: 2, lambda: 2
HOME, parsed = os.getpid(), cpdsl.parse("tensor X(a, b, c)\\nX ~ cp(A, B, C, rank=2)")
job = pipeline.Job(parsed.file, parsed.folder, data={"X": np.random.default_rng(0).random((6, 5, 4))})
model = pipeline.compile_job(job, Runtime()).model

def run(name, at_home, in_worker):
    def work(runtime, item):
        if os.getpid() != HOME:
            Path(name).touch()
            return in_worker(runtime)
        while not Path(name).exists():  # so that the worker gets the other item
            time.sleep(0.01)
        return at_home(runtime)
    return workers.run_all(work, [0, 1], model, Runtime(2**32), "")

def fit(runtime):
    return os.getpid(), refitting.refit(model, runtime)["B"].values.tolist()

(first, ours), (second, theirs) = run("fits", fit, fit)
print(first != second, ours == theirs)
print(run("dies", lambda _: "home", lambda _: os._exit(1)))
try:
    run("stops", lambda _: 1 / 0, lambda _: time.sleep(600))
except ZeroDivisionError:
    print("stopped")
"""


def test_a_worker_gives_the_same_numbers_may_die_and_is_stopped_with_an_unguarded_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT, "utf-8")
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, text=True, capture_output=True, timeout=120
    )
    assert done.stdout.splitlines() == ["started", "True True", "['home', 'home']", "stopped"], done.stderr
    assert not done.stderr
