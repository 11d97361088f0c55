"""Commands that fit."""

from argparse import Namespace
from pathlib import Path

from cpdsl import pipeline, store
from cpdsl.cli import terminal
from cpdsl.cli.jobs import job_of
from cpdsl.cli.status import Status
from cpdsl.runtime import Runtime
from cpdsl.store.writing import REPORT


def fit(options: Namespace) -> Status:
    job = job_of(options)
    folder = Path(options.out or Path(options.model).with_suffix(".result"))
    store.check_destination(folder)
    runtime = Runtime(options.memory)
    result = pipeline.fit(pipeline.compile_job(job, runtime), runtime)
    store.save(result, folder)
    terminal.say(f"{result.verdict()}\nReport: {folder / REPORT}")
    return Status.DONE if result.ok else Status.UNSOUND
