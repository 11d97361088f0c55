"""Reading the statements that give a factor a matrix for each slice, such as `parafac2(B, across=A)`."""

from cpdsl import tree
from cpdsl.arguments import Params, real
from cpdsl.check.findings import Findings, Skipped, conflict
from cpdsl.check.outline.decompositions import Decomposition, factor_of_mode
from cpdsl.check.vocabulary import bind_word
from cpdsl.check.walk import origin_of
from cpdsl.constraints.structures import STRUCTURES
from cpdsl.errors import mistake, suggest
from cpdsl.ir import Varying
from cpdsl.wording import listing


def read_structures(
    calls: list[tree.Call], decompositions: list[Decomposition], params: Params, findings: Findings
) -> None:
    for call in calls:
        with findings.attempt(call.span, spoils=[call.function.name]):
            _read(call, decompositions, params, findings)
    for each in decompositions:
        with findings.attempt(each.origin.span, spoils=[each.name]):
            _require_even_slices(each, findings)


def _read(call: tree.Call, decompositions: list[Decomposition], params: Params, findings: Findings) -> None:
    structure = STRUCTURES[call.function.name]
    code = f"bad-{structure.name}"
    given = bind_word(call, ["factor", "across"], structure.options, required=2)
    options = {name: _positive(name, given.pop(name), params) for name in structure.options if name in given}
    factor, across = str(given["factor"]), str(given["across"])
    names = [name for each in decompositions for name in each.factor_names]
    for node in given.values():
        if str(node) not in names:
            if str(node) in findings.unread:
                raise Skipped
            meant = factor_of_mode(str(node), decompositions)
            remedy = f"did you mean {meant}?" if meant else suggest(str(node), names)
            remedy = remedy or f"The factors are {listing(names)}."
            raise mistake("not-a-factor", f"{node} is not a factor in any cp(...).", remedy, node.span)
    if factor == across:
        remedy = f"Name the factor that varies, and that of the samples: {structure.example}"
        raise mistake(code, f"{factor} cannot vary across itself.", remedy, given["across"].span)
    for each in decompositions:
        if factor not in each.factor_names:
            continue
        if len(set(each.factor_names)) != 3 or len(each.modes) != 3 or across not in each.factor_names:
            message = (
                f"For {structure.title}, {each.name} needs three factors: {factor}, {across} and one other."
            )
            remedy = (
                f"Give {each.name} a factor of its own in place of {factor}, or leave {structure.name} out."
            )
            raise conflict(code, message, remedy, call.span, each.origin.span)
        if each.varying:
            message = f"Only one factor of {each.name} can vary."
            raise conflict(
                code, message, "Keep one of these statements.", call.span, each.varying.origin.span
            )
        each.varying = Varying(
            structure,
            each.factor_names.index(factor),
            each.factor_names.index(across),
            origin_of(call),
            options,
        )


def _positive(name: str, given: tree.Expression, params: Params) -> float:
    if (value := real(given, params)) <= 0:
        raise mistake("not-positive", f"{name} cannot be {value:g}.", "Write a number above 0.", given.span)
    return value


def _require_even_slices(each: Decomposition, findings: Findings) -> None:
    if each.data is None or each.data.ragged_mode is None:
        return
    mode = each.data.ragged_mode
    if each.varying and (each.varying.mode, each.varying.across) == (mode, 0):
        return
    lengths = [axis.size for axis in each.data.slice_axes]
    if min(lengths) == max(lengths):
        return
    each.data = None
    if STRUCTURES.keys() & (findings.failed | findings.unread):
        raise Skipped
    message = (
        f"The slices of {each.name} have from {min(lengths)} to {max(lengths)} rows of {each.modes[mode]}."
    )
    statement = f"parafac2({each.factors[mode]}, across={each.factors[0]})"
    remedy = f"Slices of different length need {statement}, or shifted or varies in its place."
    raise mistake("uneven-slices", message, remedy, each.varying.origin.span if each.varying else None)
