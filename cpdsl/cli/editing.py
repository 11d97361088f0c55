"""Commands that help to write a model."""

import os
import re
from argparse import Namespace
from pathlib import Path

from cpdsl import starter
from cpdsl.check import describe_data
from cpdsl.cli import terminal
from cpdsl.cli.progress import Meter
from cpdsl.cli.status import Status
from cpdsl.errors import mistake
from cpdsl.runtime import Runtime
from cpdsl.workspace import ReadCache

FIRST_EXAMPLE = "eem"


def new(options: Namespace) -> Status:
    if options.list:
        terminal.say("\n".join(f"{name:<21}{title}" for name, title in starter.templates().items()))
        return Status.DONE
    if options.path is None:
        name = options.template or FIRST_EXAMPLE
        target = starter.from_template(name, Path(options.out or Path(name).stem))
        terminal.say(f"Wrote {target} and its simulated data. Other examples: cpdsl new --list")
    else:
        target = _model_for(options.path, options.out)
        with Meter() as meter, ReadCache().active():
            draft, model = starter.from_data(options.path, target, Runtime(progress=meter))
        terminal.say(f"{describe_data(model)}\n")
        terminal.tell_diagnostics([*model.warnings, *draft.warnings])
        rank = f"Rank {draft.rank}: {draft.rank_reason}."
        terminal.say(
            "\n".join(
                [*draft.remarks, rank, f"Wrote {target}. Read it: its rank and preparation are guesses."]
            )
        )
    shown = str(target) if re.fullmatch(r"[\w./\\:-]+", str(target)) else f'"{target}"'
    terminal.say(f"Next: cpdsl fit {shown}")
    return Status.DONE


def _model_for(path: str, out: str | None) -> Path:
    data = Path(os.path.abspath(path))
    named = next(place for place in (data, *data.parents) if "*" not in str(place))
    name = (re.sub(r"[^\w-]+", "_", named.stem).strip("_-") or "model") + ".yaml"
    if out is None or os.path.isdir(out) or not Path(out).suffix:
        return Path(out or "", name)
    if Path(out).suffix.lower() not in (".cpd", ".yaml", ".yml"):
        remedy = "Give a name that ends in .cpd or .yaml."
        raise mistake("bad-arguments", f"A model cannot be called {out}.", remedy)
    return Path(out)


def schema(options: Namespace) -> Status:
    terminal.say_json(starter.editor_schema())
    return Status.DONE
