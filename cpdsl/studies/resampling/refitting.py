"""The same model fitted again, with other settings and for a study's own use."""

from dataclasses import replace
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.assess import assess
from cpdsl.dataset import Inputs
from cpdsl.result import Result
from cpdsl.runtime import Runtime
from cpdsl.solve import solve
from cpdsl.store.starts import start_from


def refit(model: ir.Model, runtime: Runtime, examine: bool = False) -> Result:
    solution = solve(model, runtime)
    if solution.interrupted:
        raise KeyboardInterrupt
    return assess(model, solution, Inputs({}), None, runtime, examine)


def with_settings(model: ir.Model, **changes: Any) -> ir.Model:
    return replace(model, settings=replace(model.settings, **changes))


def cold(model: ir.Model) -> ir.Model:
    """Halves that started at one point would agree for that reason alone."""
    return with_settings(model, init={})


def warm(model: ir.Model, result: Result) -> ir.Model:
    """The model with one start, at this result."""
    values = start_from(model, result)
    init = {unknown.name: np.nan_to_num(values[unknown.name]) for unknown in model.unknowns}
    return with_settings(model, init=init, starts=1)
