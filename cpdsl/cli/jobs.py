"""From a command's options to a job."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

from cpdsl.errors import mistake
from cpdsl.pipeline import Job
from cpdsl.syntax import read_model


def by_name(assignments: list[tuple[str, str]], option: str) -> dict[str, str]:
    for name, count in Counter(name for name, _ in assignments).items():
        if count > 1:
            raise mistake("bad-arguments", f"{option} gives {name} more than once.", "Keep one of them.")
    return dict(assignments)


def job_of(options: Namespace) -> Job:
    params, data = by_name(options.set, "--set"), by_name(options.data, "--data")
    return Job(read_model(options.model), Path(options.model).parent.absolute(), params, data)
