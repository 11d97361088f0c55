"""Commands that need only a stored result."""

from argparse import Namespace
from pathlib import Path

from cpdsl import store, studies
from cpdsl.cli import terminal
from cpdsl.cli.status import Status


def compare(options: Namespace) -> Status:
    terminal.say(str(studies.compare(options.result, options.other)))
    return Status.DONE


def export(options: Namespace) -> Status:
    from cpdsl.export import FORMATS, export

    chosen = FORMATS.get(options.to.lower().removeprefix("."))
    place = options.out or Path(options.result, chosen.default_name if chosen else "")
    files = export(store.open_result(options.result), options.to, place)
    terminal.say("\n".join(f"Wrote {file}" for file in files))
    return Status.DONE
