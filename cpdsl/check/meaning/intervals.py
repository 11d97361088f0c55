"""Reading `intervals(time)`, and making sure that the model can be fitted stretch by stretch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cpdsl import ir, tree
from cpdsl.check.findings import conflict
from cpdsl.check.outline.decompositions import mode_named
from cpdsl.check.vocabulary import bind_word
from cpdsl.check.walk import origin_of
from cpdsl.dataset import INTERVALS, Inputs
from cpdsl.errors import mistake
from cpdsl.mode_kinds import sample_mode

_ANALYSES = ("calibrate", "identify")


def read_intervals(calls: Sequence[tree.Call], model: ir.Model, inputs: Inputs) -> ir.Intervals:
    call, term = calls[0], model.terms[0]
    if len(calls) > 1:
        raise conflict(
            "repeated-statement", "intervals is given twice.", "Keep one.", calls[1].span, call.span
        )
    given = bind_word(call, ["mode"], ["at"], required=1)
    _, mode = mode_named(given["mode"], [term])
    is_in_order = len(term.modes) == 3 and mode == 1 and sample_mode(term.modes) == 0
    if not is_in_order or term.varying_modes not in (None, (1, 0)):
        message = "intervals cuts runs that have a spectrum at each time, and only their profiles may vary."
        remedy = f"Declare the modes in this order: {term.name}(run, time, mz), and write intervals(time)."
        remedy += " For one detector's traces, call the third mode channel."
        raise mistake("bad-intervals", message, remedy, call.span)
    if "at" in given and not isinstance(given["at"], tree.Text):
        remedy = 'Name a table with the columns from and to, in quotes: at="intervals.csv"'
        raise mistake("bad-intervals", f"at cannot be {given['at']}.", remedy, given["at"].span)
    if obstacle := _obstacle(model):
        reason, origin = obstacle
        message, remedy = f"This cannot go with intervals(...): {reason}.", "Remove one of the two."
        raise conflict("bad-intervals", message, remedy, (origin or term.origin).span, call.span)
    table = inputs.datasets.get(INTERVALS)
    return ir.Intervals(origin_of(call), None if table is None else table.whole())


def _obstacle(model: ir.Model) -> tuple[str, ir.Origin | None] | None:
    term, *others = *model.terms, *model.terms[0].added
    if others:
        return "it fits one cp(...) of one tensor", others[0].origin
    if term.weights or term.data.values.dtype.kind == "c":
        return "compounds have real signals, and no weights besides their amounts", None
    if term.baseline and term.baseline.mode != 1:
        return "the baseline must run along the same mode", term.baseline.origin
    plain = replace(term.noise, level=None, estimates_level=False, robust=False)
    if any(isinstance(value, np.ndarray) or value for value in vars(plain).values()):
        return (
            "it takes the background off and measures the noise, so of noise only robust can be stated",
            None,
        )
    if term.baseline and (term.baseline.degree, term.baseline.rank) != (1, 1):
        return (
            "it follows the baseline through the whole of each channel, with no degree or rank",
            term.baseline.origin,
        )
    if model.settings.init or model.settings.init_folder:
        return "each interval starts from its own peaks", model.settings.origin
    if analysis := next((each for each in model.analyses if each.name not in _ANALYSES), None):
        return f"of the analyses, only {' and '.join(_ANALYSES)} work on all compounds", analysis.origin
    for each in model.analyses:
        if each.options["mode"] != (0 if each.name == "calibrate" else 2):
            return "amounts are calibrated, and spectra identified", each.origin
    if model.couplings:
        return "each interval has its own components", model.couplings[0].origin
    if any(expr.columns is not None or isinstance(expr.parts[-1], ir.Known) for expr in term.factors):
        return "each interval has its own components, so a factor's columns cannot be known", None
    for constraint in model.constraints:
        if constraint.target.columns is not None:
            return "each interval has its own components, so none can be singled out", constraint.origin
    return None
