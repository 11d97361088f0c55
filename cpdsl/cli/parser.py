"""The commands and their options."""

import argparse
import re
from typing import NoReturn

from cpdsl import __version__
from cpdsl.errors import mistake

_STATUSES = """exit status:
  0  done
  2  the model, data or arguments are wrong
  3  results were written, but the fit did not converge or a constraint does not hold
  1  a bug in cpdsl"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise mistake("bad-arguments", message, f"See: {self.prog} --help")


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name.strip() and value):
        raise argparse.ArgumentTypeError(f"write a name, = and a value, with no spaces, not {text!r}")
    return name.strip(), value


def _bytes(text: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])(?:i?B)?", text, re.IGNORECASE)
    if not found or not float(found[1]):
        raise argparse.ArgumentTypeError(f"write a size such as 800M or 1.5G, not {text!r}")
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2].upper()))


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="cpdsl",
        description="Fit constrained CP (PARAFAC) models from a model file.",
        epilog=_STATUSES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"cpdsl {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(run.split(".")[1], help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    def job(run: str, summary: str) -> argparse.ArgumentParser:
        added = command(run, summary)
        added.add_argument("model", metavar="MODEL", help="a .cpd or .yaml file")
        added.add_argument(
            "--set",
            metavar="NAME=VALUE",
            type=_assignment,
            action="append",
            default=[],
            help="override a param",
        )
        added.add_argument(
            "--data",
            metavar="NAME=PATH",
            type=_assignment,
            action="append",
            default=[],
            help="read a tensor or known from here",
        )
        added.add_argument(
            "--memory", metavar="SIZE", type=_bytes, help="such as 1.5G (default: what is free)"
        )
        return added

    fit = job("fitting.fit", "Fit a model and write the result folder.")
    fit.add_argument(
        "--out", metavar="DIR", help="the result folder (default: MODEL.result, beside the model)"
    )
    check = job("models.check", "List every mistake and warning, and show what was read.")
    check.add_argument("--json", action="store_true", help="print JSON, for editors and scripts")
    job("models.explain", "Show the model as equations, and the solver plan with its reasons.")
    return parser
