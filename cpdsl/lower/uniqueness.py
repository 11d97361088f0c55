"""Models whose factors the data cannot determine, as far as their structure alone tells."""

from collections.abc import Iterator

import numpy as np

from cpdsl.constraints.parametric import Parametric
from cpdsl.constraints.sparsity import LowRank
from cpdsl.errors import Diagnostic
from cpdsl.ir import Known, MatrixExpr, Term
from cpdsl.kernels.linalg import unit_columns
from cpdsl.lower.indeterminacies import Indeterminacies


def ambiguities(indeterminacies: Indeterminacies) -> Iterator[Diagnostic]:
    for term in (term for term in indeterminacies.model.terms if not term.is_baseline):
        if term.rank > 1 and len(term.modes) <= 3 and (message := _ambiguity(term, indeterminacies)):
            remedy = (
                "The fit is still right. Constraints such as zero patterns can narrow those factors down."
            )
            yield Diagnostic("not-unique", message, remedy, term.origin.span, "warning")


def _ambiguity(term: Term, indeterminacies: Indeterminacies) -> str:
    free = [
        name
        for name, expr in zip(term.factor_names, term.factors, strict=True)
        if _is_loose(expr, indeterminacies)
    ]
    if len(term.modes) == 2:
        columns = [column for expr in term.factors for column in indeterminacies.behind(expr)]
        if len(free) == 2 and not any(column.rules for column in columns):
            return (
                f"{term.name} is a matrix, so {' and '.join(free)} can be rotated without changing the fit."
            )
        return ""
    for name, expr in zip(term.factor_names, term.factors, strict=True):
        others = [other for other in free if other != name]
        if len(others) == 2 and (which := _sharing(expr, term.rank, indeterminacies)):
            return (
                f"{which} a column of {name} can be mixed in {' and '.join(others)} without changing the fit."
            )
    return ""


def _is_loose(expr: MatrixExpr, indeterminacies: Indeterminacies) -> bool:
    """Whether mixing its columns a little could leave every rule on it intact."""
    columns = indeterminacies.behind(expr)
    rules = [constraint.rule for column in columns for constraint, _ in column.rules]
    is_private = all(len(column.uses) == 1 and not column.is_tied for column in columns)
    return (
        bool(columns)
        and is_private
        and all(
            rule.order_free and rule.splits_by != "matrix" and not isinstance(rule, Parametric)
            for rule in rules
        )
    )


def _sharing(expr: MatrixExpr, rank: int, indeterminacies: Indeterminacies) -> str:
    columns, last = indeterminacies.behind(expr), expr.parts[-1]
    if isinstance(last, Known):
        units = unit_columns(MatrixExpr((last,), None, expr.columns).evaluate({}).T)
        is_shared = np.abs(units.conj() @ units.T) > 1 - 1e-12
    else:
        places = np.array([column.index for column in columns])
        is_shared = places[:, None] == places
    if len(sharers := np.flatnonzero(is_shared.sum(axis=1) > 1)):
        numbers = ", ".join(str(n + 1) for n in np.flatnonzero(is_shared[sharers[0]]))
        return f"Components such as {numbers} that share"
    is_narrow = len(expr.unknowns) > 1 and last.shape[0] < rank
    is_low_rank = any(isinstance(r.rule, LowRank) for column in columns for r, _ in column.rules)
    return "Any components that share" if is_narrow or is_low_rank else ""
