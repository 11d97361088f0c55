"""The `cpdsl` command: the only place that prints or exits."""

import atexit
import gc
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from cpdsl.cli import parser, terminal
from cpdsl.cli.status import Status
from cpdsl.errors import CpdslError
from cpdsl.windows import reason


def main(arguments: Sequence[str] | None = None) -> int:
    if is_whole_process := arguments is None:
        gc.disable()  # until the modules are in, of which nothing is garbage
        atexit.register(gc.freeze)  # the last collection would take a sixth of a short command's time
    terminal.prepare_streams()
    try:
        options = parser.parse(list(sys.argv[1:] if arguments is None else arguments))
        module, function = options.run.split(".")  # imported on use, so that --help needs no NumPy
        run = getattr(import_module(f"cpdsl.cli.{module}"), function)
        if is_whole_process:
            gc.freeze()
            gc.enable()
        return run(options)
    except CpdslError as error:
        terminal.tell_diagnostics(error.diagnostics)
        return Status.MISTAKE
    except KeyboardInterrupt:
        terminal.tell("Stopped. Any earlier result is unchanged.")
        return Status.STOPPED
    except MemoryError:
        terminal.tell(
            "error: The computer ran out of memory.\n"
            "    Close other programs, crop the data, or state what is free, as in --memory 2G."
        )
        return Status.MISTAKE
    except Exception as error:
        if isinstance(error, OSError) and error.filename:  # the system refused a path
            terminal.tell(f"error: Cannot use {error.filename}: {reason(error)}.")
            return Status.MISTAKE
        terminal.tell(f"{traceback.format_exc()}\nThis is a bug in cpdsl, not a mistake of yours.")
        return Status.BUG
