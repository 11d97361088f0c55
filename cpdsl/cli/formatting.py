"""The fmt command."""

from argparse import Namespace
from pathlib import Path

from cpdsl import syntax
from cpdsl.cli import terminal
from cpdsl.cli.status import Status
from cpdsl.store.user_files import create, rewrite


def fmt(options: Namespace) -> Status:
    path, file = Path(options.model), syntax.read_model(options.model)
    text = syntax.format_model(file, options.to)
    is_tidy = text == file.text.replace("\r\n", "\n")
    if options.check:
        terminal.say(f"{path} is {'in' if is_tidy else 'not in'} the canonical layout.")
        return Status.DONE if is_tidy else Status.MISTAKE
    if not options.write:
        terminal.say_model(text)
    elif options.to not in (None, file.syntax):
        other = path.with_suffix(f".{options.to}")
        create({other: text.encode()}, remedy="Rename or delete it first.")
        terminal.say(f"Wrote {other}.")
    else:
        if not is_tidy:
            rewrite(path, text.replace("\n", "\r\n" if "\r\n" in file.text else "\n"), file.text)
        terminal.say(f"{path} {'is unchanged' if is_tidy else 'was rewritten'}.")
    return Status.DONE
