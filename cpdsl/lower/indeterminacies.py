"""What each column of each unknown is free to do: grow, change sign, or trade places."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cpdsl.constraints import Box, Rule
from cpdsl.constraints.shifted import FittedShapes
from cpdsl.ir import Constraint, MatrixExpr, Model, Term, Unknown
from cpdsl.lower.exprs import source_columns


@dataclass(frozen=True)
class Use:
    """A column's place in the model: a tensor, one of its components, and one of its factors."""

    term: int
    component: int
    factor: int


@dataclass(eq=False)
class Column:
    unknown: Unknown
    index: int
    uses: list[Use] = field(default_factory=list)
    rules: list[tuple[Constraint, int]] = field(default_factory=list)  # each with its place in the target
    limits: list[Constraint] = field(default_factory=list)  # the sets that rescaling could break
    penalties: list[Constraint] = field(default_factory=list)
    is_mixed: bool = False  # it enters some product together with other columns
    is_tied: bool = False
    is_signed: bool = False

    @property
    def is_scalable(self) -> bool:
        return not (self.limits or self.penalties or self.is_mixed or self.is_tied)

    @property
    def is_signable(self) -> bool:
        return not (self.is_signed or self.is_mixed or self.is_tied)

    @property
    def is_pinned(self) -> bool:
        """Some rule keeps it from shrinking away."""
        return any(
            isinstance(limit.rule, FittedShapes)
            or limit.rule.prox(np.zeros(limit.target.shape[::-1]))[place].any()
            for limit, place in self.rules
            if limit in self.limits and limit.rule.enforced
        )

    @property
    def signature(self) -> Hashable:
        """Equal for two columns of an unknown if its rules treat them alike."""
        return (
            self.unknown.name,
            self.index if self.is_mixed else -1,
            *(_treatment(*rule) for rule in self.rules),
        )


def _treatment(constraint: Constraint, place: int) -> Hashable:
    rule = constraint.rule
    if isinstance(rule, Box) and not rule.order_free:
        own = rule.column(place)
        return id(constraint), *(
            np.asarray(bound).tobytes() for bound in (own.lower, own.upper, own.imaginary)
        )
    return id(constraint), -1 if rule.order_free else place


def factor_names(term: Term) -> tuple[str, ...]:
    """Explicit weights count as one more factor."""
    return term.factor_names if term.weights is None else (*term.factor_names, term.weights_name)


class Indeterminacies:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.columns = {u.name: [Column(u, index) for index in range(u.shape[1])] for u in model.unknowns}
        # For each tensor and component, the columns that it multiplies.
        self.components: dict[tuple[int, int], list[Column]] = defaultdict(list)
        for number, term in enumerate(model.terms):
            for factor, name in enumerate(factor_names(term)):
                for component, column in enumerate(self.behind(model.matrices[name].expr)):
                    column.uses.append(Use(number, component, factor))
                    self.components[number, component].append(column)
        for constraint in model.constraints:
            for place, column in enumerate(self.behind(constraint.target)):
                _note(column, constraint, place)
        for coupling in model.couplings:
            for column in (*self.behind(coupling.left), *self.behind(coupling.right)):
                column.is_tied = True

    def behind(self, expr: MatrixExpr) -> list[Column]:
        """The column that each of the expression's comes from; none where it mixes them."""
        found = source_columns(expr)
        for unknown in expr.unknowns:
            if found is None or unknown is not found[0]:
                for column in self.columns[unknown.name]:
                    column.is_mixed = True
        return [self.columns[found[0].name][index] for index in found[1].tolist()] if found else []

    def in_use(self) -> list[Column]:
        return [column for columns in self.columns.values() for column in columns if column.uses]

    def factor(self, use: Use) -> tuple[str, MatrixExpr]:
        name = factor_names(self.model.terms[use.term])[use.factor]
        return name, self.model.matrices[name].expr

    def name(self, column: Column) -> str:
        return self.factor(column.uses[0])[0] if column.uses else column.unknown.name

    @cached_property
    def observed_rows(self) -> dict[str, np.ndarray]:
        """The rows for which some tensor has data, of each factor that has others too."""
        seen: dict[str, np.ndarray] = {}
        for term in self.model.terms:
            for mode, (name, rows) in enumerate(zip(term.factor_names, term.factor_rows, strict=True)):
                if not term.varies(mode):
                    own = seen.setdefault(name, np.zeros(self.model.matrices[name].expr.shape[0], bool))
                    own[slice(None) if rows is None else rows] |= term.data.survey.observed_by_row[mode] > 0
        return {name: np.flatnonzero(own) for name, own in seen.items() if not own.all()}

    def is_weight(self, column: Column) -> bool:
        use = column.uses[0]
        return use.factor == len(self.model.terms[use.term].factors)

    def absorbers(self, use: Use) -> list[Column]:
        """The columns of that component that can take any scale without touching another."""
        return [c for c in self.components[use.term, use.component] if len(c.uses) == 1 and c.is_scalable]


def _note(column: Column, constraint: Constraint, place: int) -> None:
    rule: Rule = constraint.rule
    if isinstance(rule, Box):
        rule = box = rule if rule.is_uniform else rule.column(place)
        if box.is_open:
            return
    column.rules.append((constraint, place))
    column.is_signed |= not rule.sign_free
    if not rule.hard:
        column.penalties.append(constraint)
    elif not rule.scale_free:
        column.limits.append(constraint)
