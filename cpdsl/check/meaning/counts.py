"""What `poisson(...)` asks of the data and of the rest of the model."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cpdsl import tree
from cpdsl.check.findings import conflict
from cpdsl.check.outline.decompositions import Decomposition, first_cell
from cpdsl.check.outline.statements import Statements
from cpdsl.dataset import Dataset, read_slab
from cpdsl.errors import Span, mistake
from cpdsl.ir import Noise
from cpdsl.noise import unscaled

_ROUNDING = 1e-6  # of a count, as single precision leaves it


def require_alone(call: tree.Call, stated: Sequence[tuple[tuple[str, str, int | None], Span | None]]) -> None:
    """`stated` has this tensor's noise statements so far, with `call` last."""
    if len(stated) > 1 and any(kind == "poisson" for (kind, _, _), _ in stated):
        (_, name, _), first = stated[0]
        message = f"poisson({name}) fixes the noise of every cell, so nothing else can be said of it."
        remedy = (
            f"Keep one. sd({name}) = estimate(signal) also suits counts, and combines with robust and sd."
        )
        raise conflict("unsolvable", message, remedy, call.span, first)


def require_counts(each: Decomposition, data: Dataset) -> None:
    remedy = (
        f"Fit the raw counts, before any step that changes their values, or use sd({each.name}) = "
        "estimate(signal)."
    )
    if data.values.dtype.kind == "c":
        raise mistake("not-counts", f"{each.name} is complex, so it holds no counts.", remedy)

    def is_no_count(block: np.ndarray, rows: slice) -> np.ndarray:
        block = unscaled(data, block, rows)
        return np.abs(block - np.rint(block).clip(0)) > _ROUNDING * (1e-3 + np.abs(block))

    if found := first_cell(each, data, is_no_count):
        (first, *rest), where = found
        value = unscaled(data, read_slab(data.values, rows := slice(first, first + 1)), rows)[0, *rest]
        message = f"{each.name} is {value:.9g} at {where}, but a count is a whole number from 0."
        raise mistake("not-counts", message, remedy)


def at_least_zero(name: str, span: Span | None = None) -> tree.Relation:
    return tree.Relation((tree.Name(name, span=span), tree.Number(0)), (">=",), span=span)


def implied_bounds(
    statements: Statements, decompositions: Iterable[Decomposition], noises: Mapping[str, Noise]
) -> list[tree.Relation]:
    """A mean count cannot be negative, and no component takes counts away."""
    spans = {
        str(s.arguments[0]): s.span for s in statements.noise if isinstance(s, tree.Call) and s.arguments
    }
    bounds = {
        name.name: at_least_zero(name.name, spans.get(each.name))
        for each in decompositions
        if noises[each.name].counts
        for name in each.matrices
    }
    return [bound for bound in bounds.values() if str(bound) not in map(str, statements.bounds)]
