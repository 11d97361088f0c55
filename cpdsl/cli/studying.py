"""Commands that take many fits, or fit again."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from cpdsl import store, studies
from cpdsl.cli import terminal
from cpdsl.cli.jobs import beside_model, by_name, runtime_of, workspace_of
from cpdsl.cli.status import Status
from cpdsl.errors import mistake
from cpdsl.result import Table
from cpdsl.result.table import as_text
from cpdsl.store.writing import REPORT

SHOWN_ROWS = 20


def scan(options: Namespace) -> Status:
    workspace, folder = workspace_of(options), beside_model(options, ".scan")
    with store.reserve(folder, "scan", ["scan.csv", "scan.svg", "scan.txt"]):
        with runtime_of(options) as runtime:
            found = workspace.scan(runtime, ranks=options.rank, param=options.param)
        terminal.say(str(found))
        found.save(folder)
    terminal.say(f"Saved in {folder}")
    return Status.DONE


def predict(options: Namespace) -> Status:
    stored = store.open_result(options.result)
    if not options.data:
        remedy = f"Add --data {stored.tensor().name}=PATH."
        raise mistake("bad-arguments", "No new samples are named.", remedy)
    source = Path(os.path.realpath(options.result))
    folder = Path(options.out or source.with_name(f"{source.name.removesuffix('.result')}.prediction"))
    with store.reserve_result(folder, "prediction"):
        with runtime_of(options) as runtime:
            result = studies.predict(stored, by_name(options.data, "--data"), runtime)
        store.save(result, folder)
    for name, table in result.tables.items():
        if name.startswith("prediction"):
            terminal.say(_scores(table))
    terminal.say(f"{result.verdict()}\nReport: {folder / REPORT}")
    return Status.DONE if result.ok else Status.UNSOUND


def _scores(table: Table) -> str:
    shown = as_text(replace(table, rows=table.rows[:SHOWN_ROWS], cells=table.cells[:SHOWN_ROWS]))
    hidden = len(table.rows) - SHOWN_ROWS
    return f"{table.title}\n{shown}\n" + (
        f"and {hidden} more, in the folder's tables\n" if hidden > 0 else ""
    )


def verify(options: Namespace) -> Status:
    with runtime_of(options) as runtime:
        found = studies.verify(options.result, runtime, by_name(options.data, "--data"))
    terminal.say(str(found))
    return Status.DONE if found.passed else Status.UNSOUND


def simulate(options: Namespace) -> Status:
    job, folder = workspace_of(options).job, beside_model(options, ".simulated")
    sizes = by_name(options.size, "--size")
    with store.reserve(folder, "simulation", ["model.cpd"], [options.model]):
        drawn = studies.simulate(job, sizes, options.noise, options.seed, options.complex)
        drawn.save(folder)
    terminal.say(f"{drawn}\nSaved in {folder}")
    return Status.DONE
