"""Commands that read a model without fitting it."""

from argparse import Namespace
from typing import Any

from cpdsl import pipeline
from cpdsl.check import describe_data, equations
from cpdsl.cli import terminal
from cpdsl.cli.jobs import job_of
from cpdsl.cli.status import Status
from cpdsl.errors import CpdslError, Diagnostic
from cpdsl.ir import Model
from cpdsl.runtime import Runtime
from cpdsl.solve import plan_for
from cpdsl.wording import counted


def check(options: Namespace) -> Status:
    runtime = Runtime(options.memory)
    model: Model | None = None
    found: tuple[Diagnostic, ...] = ()
    try:
        model = pipeline.compile_job(job_of(options), runtime).model
        found = model.warnings
        found += plan_for(model, runtime).warnings
    except CpdslError as error:
        found += error.diagnostics
    errors = sum(diagnostic.severity == "error" for diagnostic in found)
    if options.json:
        tensors = (
            {term.name: dict(zip(term.modes, term.data.shape, strict=True)) for term in model.terms}
            if model
            else {}
        )
        terminal.say_json({"ok": not errors, "diagnostics": list(map(_as_json, found)), "tensors": tensors})
    else:
        if model:
            terminal.say(describe_data(model) + "\n")
        terminal.tell_diagnostics(found)
        tally = f"{counted(errors, 'mistake')}, {counted(len(found) - errors, 'warning')}"
        terminal.say("\n" * bool(found) + f"{options.model}: {tally if found else 'ready to fit'}.")
    return Status.MISTAKE if errors else Status.DONE


def _as_json(diagnostic: Diagnostic) -> dict[str, Any]:
    words = {key: getattr(diagnostic, key) for key in ("severity", "code", "message", "remedy")}
    return words | {key: getattr(diagnostic.span, key, None) for key in ("file", "line", "column", "length")}


def explain(options: Namespace) -> Status:
    runtime = Runtime(options.memory)
    model = pipeline.compile_job(job_of(options), runtime).model
    plan = plan_for(model, runtime)
    terminal.say(f"{equations(model)}\n\nPlan\n{plan}")
    terminal.tell_diagnostics((*model.warnings, *plan.warnings))
    return Status.DONE
