"""The commands and their options."""

import argparse
import os
import sys
from typing import Any, NoReturn

from cpdsl import __version__
from cpdsl.cli import option_values as values
from cpdsl.cli import terminal
from cpdsl.errors import mistake, suggest
from cpdsl.runtime import memory_size
from cpdsl.windows import IS_WINDOWS

_CLOSING = """start with:
  cpdsl open            the workbench, in your browser
  cpdsl new FOLDER      a model for your data
  cpdsl new             an example, with its data

exit status:
  0  done
  2  the model, data or arguments are wrong
  3  results were written, but the fit did not converge or a constraint does not hold
  1  a bug in cpdsl"""


def _repeated(metavar: str, help: str, read: Any = values.assignment) -> dict[str, Any]:
    return {"metavar": metavar, "type": read, "action": "append", "default": [], "help": help}


_SHARED: dict[str, dict[str, Any]] = {
    "model": {"metavar": "MODEL", "help": "a .cpd or .yaml file"},
    "result": {"metavar": "DIR", "help": "a result folder"},
    "--set": _repeated("NAME=VALUE", "override a param"),
    "--data": _repeated("NAME=PATH", "read a tensor or known from here"),
    "--memory": {"metavar": "SIZE", "type": memory_size, "help": "such as 1.5G (default: what is free)"},
    "--scheduler": {"metavar": "ADDRESS", "help": "run on the Dask cluster at this address"},
    "--device": {"choices": ["cpu", "gpu"], "default": "cpu", "help": "where the data are multiplied"},
    "--quiet": {"action": "store_true", "help": "show no progress"},
}
_JOB = ("model", "--set", "--data")
_RUNNING = ("--memory", "--scheduler", "--quiet")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise mistake("bad-arguments", message, f"See: {self.prog} --help")

    def print_help(self, file: Any = None) -> None:
        terminal.write(sys.stdout, self.format_help())


def parse(arguments: list[str]) -> argparse.Namespace:
    """`run` in the outcome names the module and function of the command."""
    parser = _Parser(
        prog="cpdsl",
        description="Fit constrained CP (PARAFAC) models from a model file.",
        epilog=_CLOSING,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"cpdsl {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: str, summary: str, *shared: str, out: tuple[str, str] | None = None) -> Any:
        added = commands.add_parser(run.split(".")[1], help=summary, description=summary)
        added.set_defaults(run=run)
        for name in shared:
            added.add_argument(name, **_SHARED[name])
        if out:
            added.add_argument(
                "--out", metavar=out[0], type=os.path.expanduser, help=f"where to write (default: {out[1]})"
            )
        return added

    opened = command("opening.open", "Open the workbench in your browser.")
    opened.add_argument(
        "path",
        metavar="PATH",
        nargs="?",
        help="a folder of data, a model or a result (default: the examples)",
    )
    opened.add_argument("--no-browser", action="store_true", help="only print the address")
    opened.add_argument("--port", metavar="N", type=values.port, default=0, help="(default: any free one)")
    opened.add_argument("--shortcut", action="store_true", help="put an icon for it on the desktop instead")

    summary = "Write a starter model for your data, or copy an example."
    new = command("editing.new", summary, out=("PLACE", "named after the data or example, here"))
    start = new.add_mutually_exclusive_group()
    start.add_argument("path", metavar="PATH", nargs="?", help="a data file, folder or pattern")
    start.add_argument("--template", metavar="NAME", help="the example to copy (default: eem)")
    start.add_argument("--list", action="store_true", help="list the examples")

    check = command("inspecting.check", "List every mistake, and show what was read.", *_JOB, "--memory")
    check.add_argument("--json", action="store_true", help="print JSON, for editors and scripts")
    command("inspecting.explain", "Show the model as equations, and the solver plan.", *_JOB, "--memory")
    summary = "Write the data as they would be fitted, and a page that draws every sample."
    out = ("DIR", "MODEL.prepared, beside the model")
    prepare = command("inspecting.prepare", summary, *_JOB, "--memory", "--quiet", out=out)
    prepare.add_argument("--to", metavar="FORMAT", default="nc", help="nc (the default), csv, xlsx or mat")
    prepare.set_defaults(scheduler=None)
    summary = "Fit a model and write the result folder."
    command(
        "fitting.fit", summary, *_JOB, *_RUNNING, "--device", out=("DIR", "MODEL.result, beside the model")
    )

    summary = "Compare ranks, or values of a param."
    scan = command("studying.scan", summary, *_JOB, *_RUNNING, out=("DIR", "MODEL.scan, beside the model"))
    varied = scan.add_mutually_exclusive_group()
    varied.add_argument(
        "--rank",
        metavar="FROM:TO",
        type=values.ranks,
        help="such as 2:8 or 2,4,6 (default: 1 to the model's rank + 3)",
    )
    varied.add_argument(
        "--param", metavar="NAME=A,B,C", type=values.param_values, help="such as lam=0.1,1,10"
    )

    summary = "Score new samples with a stored model."
    command("studying.predict", summary, "result", "--data", *_RUNNING, out=("DIR", "DIR.prediction"))
    command("studying.verify", "Fit a stored result again, and compare.", "result", "--data", *_RUNNING)
    compare = command(
        "results.compare", "Match a result's components with another's, or OpenFluor's.", "result"
    )
    compare.add_argument("other", metavar="OTHER", help="a result folder, or a file in OpenFluor's format")

    export = command("results.export", "Write a result for other tools.", "result", out=("PLACE", "in DIR"))
    export.add_argument(
        "--to", metavar="FORMAT", required=True, help="xlsx, mat, openfluor, msp, png, svg or pdf"
    )

    summary = "Draw data, and its true factors, from a model."
    simulate = command("studying.simulate", summary, *_JOB, out=("DIR", "MODEL.simulated, beside the model"))
    simulate.add_argument("--size", **_repeated("MODE=ROWS", "the size of a mode", values.mode_size))
    simulate.add_argument(
        "--noise", metavar="SHARE", type=values.number, default=0.02, help="of the signal (default: 0.02)"
    )
    simulate.add_argument("--seed", metavar="N", type=values.whole, default=0, help="(default: 0)")
    simulate.add_argument("--complex", action="store_true", default=None, help="draw complex numbers")

    fmt = command("formatting.fmt", "Print a model in the canonical layout, or the other syntax.", "model")
    fmt.add_argument("--to", choices=("yaml", "cpd"), help="the syntax (default: the model's own)")
    instead = fmt.add_mutually_exclusive_group()
    instead.add_argument("--write", action="store_true", help="save it rather than print it")
    instead.add_argument("--check", action="store_true", help="exit with 2 if the layout would change")
    command("editing.schema", "Print the JSON Schema of YAML models, for editors.")

    if IS_WINDOWS:
        arguments = list(map(_without_stray_quote, arguments))
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    if arguments and arguments[0] not in commands.choices and not arguments[0].startswith("-"):
        remedy = suggest(arguments[0], commands.choices) or f"The commands are {', '.join(commands.choices)}."
        if arguments[0].lower().endswith((".cpd", ".yaml", ".yml")):
            remedy = f"Say what to do with it, as in: cpdsl fit {arguments[0]}"
        raise mistake("bad-arguments", f"cpdsl has no command {arguments[0]}.", remedy)
    options, extra = parser.parse_known_args(arguments or ["--help"])
    if extra:
        raise mistake(
            "bad-arguments",
            f"cpdsl {arguments[0]} does not take {extra[0]}.",
            _instead(arguments[0], extra[0]),
        )
    return options


def _without_stray_quote(argument: str) -> str:
    """Tab completes a folder as "my data\\", whose last quote Windows takes for a letter of the name."""
    path, quote, rest = argument.partition('"')
    if quote and rest.startswith(" ") and '"' not in rest:
        remedy = f'Leave that backslash out: "{path}"'
        raise mistake("bad-arguments", f"Windows misreads the backslash at the end of {path}\\", remedy)
    return argument if rest else path


def _instead(command: str, extra: str) -> str:
    if extra.partition("=")[0] in ("--rank", "--starts", "--seed"):
        return "That is set in the model file. To compare ranks: cpdsl scan MODEL --rank 2:8"
    quoting = 'Put a pattern, or a path with spaces, in quotes: "my data/*.csv". ' * (extra[:1] != "-")
    return f"{quoting}See: cpdsl {command} --help"
