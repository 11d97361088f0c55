"""Reading `X ~ cp(...)`, and making sure that its data can be fitted."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from cpdsl import tree
from cpdsl.arguments import Params, bind, is_auto, whole
from cpdsl.check import limits
from cpdsl.check.findings import Findings, Skipped, conflict
from cpdsl.check.outline.statements import Statements
from cpdsl.check.walk import origin_of
from cpdsl.dataset import Axis, Dataset, Inputs, slabs
from cpdsl.errors import Span, mistake, suggest
from cpdsl.ir import Origin, Term, Varying
from cpdsl.wording import counted, listing, sized


@dataclass(eq=False)
class Decomposition:
    """One `cp(...)`. Those of a sum have the same name and data."""

    name: str
    modes: tuple[str, ...]
    factors: tuple[tree.Name, ...]
    origin: Origin
    weights: tree.Name | None = None
    rank: int | None = None  # as stated
    is_auto: bool = False  # `rank=auto`; then `rank` is the one being tried, unless the model settles it
    components: Axis | None = None  # as inferred
    data: Dataset | None = None  # None where it could not be read or cannot be fitted
    varying: Varying | None = None
    baselines: tuple[tree.Call, ...] = ()  # of the sum, kept with its first term

    @property
    def factor_names(self) -> tuple[str, ...]:
        return tuple(factor.name for factor in self.factors)

    @property
    def matrices(self) -> tuple[tree.Name, ...]:
        return (*self.factors, self.weights) if self.weights else self.factors

    def mode_text(self, mode: int) -> str:
        return f"{self.name}'s mode {self.modes[mode]}"

    def varies(self, mode: int) -> bool:
        return self.varying is not None and self.varying.mode == mode

    def require_data(self) -> Dataset:
        if self.data is None:
            raise Skipped
        return self.data


Tensor = TypeVar("Tensor", Decomposition, Term)
Use = tuple[Decomposition, int]  # a tensor and one of its modes


@dataclass
class Modes:
    rows: dict[str, Axis] = field(default_factory=dict)  # by factor; of a varying factor, its slices
    names: dict[str, str] = field(default_factory=dict)  # the mode of each factor
    # Where each mode's rows lie in `rows`.
    places: dict[Use, np.ndarray | None] = field(default_factory=dict)


def read_decompositions(
    statements: Statements, inputs: Inputs, params: Params, findings: Findings
) -> dict[str, Decomposition]:
    """A tensor's first `cp(...)` is under its name, and the next ones under "X 2" and so on."""
    found: dict[str, Decomposition] = {}
    for statement in statements.decompositions:
        calls, terms = [call for call in statement.calls if call.function.name == "cp"], []
        with findings.attempt(statement.span, unread=statement):
            terms = [_read(statement, call, statements, found, findings) for call in calls]
        if not terms:
            continue
        first, data = terms[0], None
        first.baselines = tuple(call for call in statement.added if call.function.name == "baseline")
        for number, (read, call) in enumerate(zip(terms, calls, strict=True), 1):
            found[read.name if read is first else f"{read.name} {number}"] = read
            options = tree.Distribution(statement.subject, replace(call, arguments=()))
            with findings.attempt(statement.span, unread=options):
                _read_options(call, read, params)
        with findings.attempt(statements.declared[first.name].name.span, spoils=[first.name]):
            data = _fit_for_use(first, inputs)
        for read in terms:
            read.data = data
    return found


def _read(
    statement: tree.Distribution,
    call: tree.Call,
    statements: Statements,
    earlier: dict[str, Decomposition],
    findings: Findings,
) -> Decomposition:
    subject = statement.subject
    name = str(subject)
    tensor = statements.declared.get(name)
    if not isinstance(tensor, tree.TensorDeclaration):
        if tensor is None and name in findings.unread:
            raise Skipped
        tensors = [n for n, each in statements.declared.items() if isinstance(each, tree.TensorDeclaration)]
        unfitted = set(tensors) - {str(other.subject) for other in statements.decompositions}
        findings.unread.update(unfitted)
        near = suggest(name, tensors) or (f"did you mean {min(unfitted)}?" if unfitted else "")
        remedy = near or 'Declare the data with its modes: tensor X(sample, emission, excitation) = load("…")'
        raise mistake("not-a-tensor", f"{name} is not declared as a tensor.", remedy, subject.span)
    if name in earlier:
        remedy = (
            "Keep one statement for each tensor: cp(...) + cp(...) is a sum, and cpdsl scan compares ranks."
        )
        raise conflict(
            "fitted-twice", f"{name} has two models.", remedy, subject.span, earlier[name].origin.span
        )
    modes = tuple(mode.name for mode in tensor.modes)
    for position, mode in enumerate(tensor.modes):
        if mode.name in modes[:position]:
            remedy = f"Give each mode its own name, such as {mode}1 and {mode}2."
            raise mistake("repeated-mode", f"{name} has two modes called {mode}.", remedy, mode.span)
    if not 2 <= len(modes) <= limits.ORDER:
        message = f"{name} has {counted(len(modes), 'mode')}; a tensor has from 2 to {limits.ORDER}."
        raise mistake(
            "wrong-order", message, "Name every mode, as in X(sample, wavelength).", tensor.name.span
        )
    factors = tuple(_matrix_name(given, statements) for given in call.arguments)
    if len(factors) != len(modes):
        message = f"{name} has {len(modes)} modes ({', '.join(modes)}) but {counted(len(factors), 'factor')}."
        raise mistake("factor-count", message, "Name one factor for each mode, in their order.", call.span)
    weights = next((_matrix_name(w, statements) for key, w in call.options if key.name == "weights"), None)
    return Decomposition(name, modes, factors, origin_of(statement), weights)


def _matrix_name(given: tree.Expression, statements: Statements) -> tree.Name:
    if not isinstance(given, tree.Name):
        remedy = (
            f"For the number of components write rank={given}."
            if isinstance(given, tree.Number)
            else f"Write a new name here, say F, and add the statement F = {given}"
        )
        raise mistake("not-a-name", f"cp needs the name of a matrix here, not {given}.", remedy, given.span)
    declared = statements.declared.get(given.name)
    if isinstance(declared, tree.TensorDeclaration | tree.ParamDeclaration):
        is_param = isinstance(declared, tree.ParamDeclaration)
        message = f"{given} is already the name of a {'param' if is_param else 'tensor'}."
        remedy = "Give the factor another name" + (f", or write rank={given}." if is_param else ".")
        raise conflict("name-taken", message, remedy, given.span, declared.name.span)
    return given


def _read_options(call: tree.Call, found: Decomposition, params: Params) -> None:
    given = bind(replace(call, arguments=()), [], ["rank", "weights"])
    if "rank" in given and is_auto(given["rank"], params):
        found.is_auto = True
    elif "rank" in given:
        rank = whole(given["rank"], params)
        require_rank_in_limit(rank, given["rank"].span)
        found.rank = rank


def require_rank_in_limit(rank: int, place: Span | None) -> None:
    if rank > limits.RANK:
        message = f"A rank of {rank:.12g} is above the limit of {limits.RANK}."
        raise mistake("too-large", message, "Use fewer components.", place)


def _fit_for_use(found: Decomposition, inputs: Inputs) -> Dataset:
    name, data = found.name, inputs.datasets.get(found.name)
    if data is None:
        raise Skipped
    if len(data.shape) != len(found.modes):
        message = f"{name} names {len(found.modes)} modes, but its data is {sized(data.shape)}."
        remedy = "Name one mode for each dimension; load(..., shape=[...]) folds an unfolded matrix."
        raise mistake("wrong-order", message, remedy)
    if 0 in data.shape:
        message = f"{name} is empty: its mode {found.modes[data.shape.index(0)]} has no rows."
        raise mistake("empty-data", message, "Check the file, and any crop or exclude step.")
    survey = data.survey
    if survey.observed == 0:
        raise mistake(
            "all-missing", f"Every cell of {name} is missing.", "Check the file, and any mask step."
        )
    if not math.isfinite(survey.sum_squares):
        large = first_cell(found, data, lambda block, _: abs(block) > 1e150)
        where = f", first at {large[1]}" if large else ""
        message = f"{name} holds infinite values, or values too large to square{where}."
        raise mistake("infinite-data", message, "Leave saturated cells empty, so that they count as missing.")
    if survey.sum_squares == 0:
        message = f"Every observed cell of {name} is zero, so there is nothing to fit."
        raise mistake("all-zero", message, "Check the file, and that a blank is not subtracted from itself.")
    return data


def first_cell(
    each: Decomposition, data: Dataset, test: Callable[[np.ndarray, slice], np.ndarray]
) -> tuple[tuple[int, ...], str] | None:
    """The place and the name of the first cell that meets a test of a slab and its rows."""
    for rows, block in slabs(data.values):
        if (is_met := test(block, rows)).any():
            first, *others = map(int, np.unravel_index(is_met.argmax(), block.shape))
            cell = (rows.start + first, *others)
            places = zip(each.modes, data.axes, cell, strict=True)
            return cell, ", ".join(f"{mode} {axis.names()[row]}" for mode, axis, row in places)
    return None


def tensor_named(
    given: tree.Expression, decompositions: Mapping[str, Decomposition], findings: Findings
) -> Decomposition:
    name = str(given)
    if name in decompositions:
        return decompositions[name]
    if name in findings.unread or not decompositions:
        raise Skipped
    remedy = suggest(name, decompositions) or f"The fitted tensors are: {listing(list(decompositions))}."
    raise mistake("not-a-tensor", f"{name} is not a tensor that the model fits.", remedy, given.span)


def factor_of_mode(word: str, decompositions: Iterable[Decomposition]) -> str:
    """Empty if the word is no mode."""
    return next(
        (each.factor_names[each.modes.index(word)] for each in decompositions if word in each.modes), ""
    )


def mode_named(given: tree.Expression, candidates: Sequence[Tensor]) -> tuple[Tensor, int]:
    """The first of these tensors that has the mode, and its position there."""
    name = given.value if isinstance(given, tree.Text) else str(given)
    for each in candidates:
        if name in each.modes:
            return each, each.modes.index(name)
    modes = list(dict.fromkeys(mode for each in candidates for mode in each.modes))
    of_factor = [
        each.modes[each.factor_names.index(name)] for each in candidates if name in each.factor_names
    ]
    remedy = f"did you mean {of_factor[0]}?" if of_factor else suggest(name, modes)
    message = f"{' or '.join(each.name for each in candidates)} has no mode called {name}."
    raise mistake("unknown-mode", message, remedy or f"The modes are {listing(modes)}.", given.span)
