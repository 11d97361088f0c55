"""Inferring the rows and columns of every matrix from the data, the ranks and the equations, in any order."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from cpdsl import tree
from cpdsl.arguments import whole
from cpdsl.check import limits
from cpdsl.check.findings import Skipped, conflict
from cpdsl.check.matrices import built_ins
from cpdsl.check.matrices.scope import Scope
from cpdsl.check.matrices.selections import Chooser, both_indices
from cpdsl.check.matrices.species import species_labels
from cpdsl.check.outline.decompositions import Decomposition
from cpdsl.check.outline.statements import Equation
from cpdsl.check.walk import EVERYTHING, names_in, reachable
from cpdsl.dataset import Axis
from cpdsl.errors import CpdslError, mistake
from cpdsl.ir import AutoRank
from cpdsl.wording import counted, sized

Shaping = Decomposition | Equation


def infer_shapes(
    scope: Scope,
    decompositions: Mapping[str, Decomposition],
    ranks: Iterator[int],
    calls: Sequence[tree.Call],
) -> tuple[AutoRank, ...]:
    """Fills `scope.axes`. The first size found stands; building each statement finds any that disagree.

    Each `rank=auto` that nothing before it settles takes the next of `ranks`.
    """
    inference = _Inference(scope, decompositions)
    inference.from_ranks()
    inference.from_declarations()
    inference.spread()
    inference.from_schemes(calls)
    automatic = tuple(inference.from_automatic_ranks(ranks))
    inference.from_schemes(calls if automatic else ())
    inference.report_unsettled()
    return automatic


class _Inference:
    def __init__(self, scope: Scope, decompositions: Mapping[str, Decomposition]) -> None:
        self._scope, self._names, self._findings = scope, scope.names, scope.findings
        self._decompositions = list(decompositions.values())
        self._factors = {name.name for each in self._decompositions for name in each.matrices}
        self._sources: list[Shaping] = [
            *self._decompositions,
            *self._names.definitions.values(),
            *self._names.links,
        ]
        self._changed: list[str] = []

    def from_ranks(self) -> None:
        for each in self._decompositions:
            if each.weights and each.weights.name in self._names.sought:
                self._set(each.weights.name, 0, Axis(1))
            if each.rank:
                self._from_decomposition(each)

    def from_automatic_ranks(self, ranks: Iterator[int]) -> Iterator[AutoRank]:
        settled, chosen = [each for each in self._decompositions if each.components], set()
        for each in (each for each in self._decompositions if each.is_auto):
            if each.components is None:
                if each.name in chosen:
                    with self._findings.attempt(each.origin.span):
                        message = (
                            f"The data cannot share out the components of {each.name} between two terms."
                        )
                        raise mistake("two-auto-ranks", message, "State the rank of all terms but one.")
                chosen.add(each.name)
                each.rank = next(ranks)
                self._from_decomposition(each)
                self.spread()
                yield AutoRank(each.name, each.factor_names, each.rank, each.origin)
            elif each in settled:
                count = counted(each.components.size, "component")
                self._findings.note(f"rank=auto has nothing to choose: the model gives {each.name} {count}.")

    def from_schemes(self, calls: Sequence[tree.Call]) -> None:
        """Species name the columns, and a scheme on all of them says how many there are."""
        for name, labels in species_labels(calls, self._scope).items():
            self._set(name, 1, Axis(len(labels), labels))
            self.spread()

    def from_declarations(self) -> None:
        for name, declaration in self._names.declared.items():
            if isinstance(declaration, tree.UnknownDeclaration) and declaration.shape:
                with self._findings.attempt(declaration.span, spoils=[name]):
                    self._from_declaration(name, declaration)

    def spread(self) -> None:
        uses = defaultdict(list)
        for source in self._sources:
            for name in self._names_of(source):
                uses[name].append(source)
        waiting, queued = deque(self._sources), set(self._sources)
        while waiting:
            source = waiting.popleft()
            queued.discard(source)
            self._changed = []
            if isinstance(source, Decomposition):
                self._from_decomposition(source)
            else:
                self._from_equation(source)
            for again in dict.fromkeys(use for name in self._changed for use in uses[name]):
                if isinstance(again, Decomposition):  # at once, so that its factors agree on the components
                    waiting.appendleft(again)
                elif again not in queued:
                    waiting.append(again)
                    queued.add(again)

    def report_unsettled(self) -> None:
        """One mistake for each group of connected matrices, unless another mistake may be the cause."""
        unsettled = [name for name, sides in self._scope.axes.items() if None in sides]
        if not unsettled:
            return
        neighbours: dict[str, list[str]] = defaultdict(list)
        for source in self._sources:
            first, *others = self._names_of(source) or [""]
            neighbours[first] += others
            for other in others:
                neighbours[other].append(first)
        for equation in (*self._names.definitions.values(), *self._names.links):
            with self._findings.attempt(equation.origin.span, spoils=self._names_of(equation)):
                if not set(unsettled).isdisjoint(self._names_of(equation)):
                    self._require_readable(equation)
        # Missing data explains missing rows, but no missing rank.
        data = {
            each.name
            for each in self._decompositions
            if each.rank is None and each.name not in self._findings.unread
        }
        causes = self._findings.failed | self._findings.unread
        without_rank = reachable(causes - data, neighbours)
        for each in self._decompositions:
            if each.components is None and each.name not in without_rank:
                with self._findings.attempt(each.origin.span):
                    remedy = f"Write cp({', '.join(each.factor_names)}, rank=3), or rank=auto."
                    raise mistake("no-rank", f"The number of components of {each.name} is not given.", remedy)
                without_rank |= reachable([each.name], neighbours)
        excused = without_rank | reachable(causes, neighbours)
        for name in unsettled:
            if name not in excused and name in self._names.mentioned:
                with self._findings.attempt(self._names.sought[name]):
                    rows, columns = (side.size if side else "?" for side in self._scope.axes[name])
                    message = (
                        f"The size of {name} does not follow from the model: so far it is {rows} × {columns}."
                    )
                    raise mistake(
                        "no-shape", message, f"Declare it, with numbers: unknown {name}[{rows}, {columns}]"
                    )
                excused |= reachable([name], neighbours)

    def _require_readable(self, equation: Equation) -> None:
        """Brings out the mistakes, such as a selection past the end, that inference itself passes over."""
        for side in (equation.left, equation.right):
            for end in (0, 1):
                with suppress(Skipped):
                    self._axis_or_raise(side, end)

    def _names_of(self, source: Shaping) -> list[str]:
        if isinstance(source, Decomposition):
            return [source.name, *(name.name for name in source.matrices)]
        return names_in(source.left, source.right)

    def _set(self, name: str, side: int, axis: Axis) -> None:
        current = self._scope.axes[name][side]
        follows_data = side == 0 and name in self._factors
        gains_labels = current and current.is_bare and not axis.is_bare and current.size == axis.size
        if current is None or (gains_labels and not follows_data):
            self._scope.axes[name][side] = axis
            self._changed.append(name)

    def _from_declaration(self, name: str, declaration: tree.UnknownDeclaration) -> None:
        shape = [whole(size, self._scope.params) for size in declaration.shape]
        if len(shape) > 2:
            remedy = f"Give its rows and columns, as in unknown {name}[2, 3]"
            raise mistake(
                "not-a-matrix", f"An unknown is a matrix, so {name} cannot be {sized(shape)}.", remedy
            )
        if len(shape) == 1:
            shape.insert(0 if name in self._scope.weights else 1, 1)
        limits.require_room(name, (shape[0], shape[1]), "Check its size.", limits.UNKNOWN_ENTRIES)
        for side, (size, current) in enumerate(zip(shape, self._scope.axes[name], strict=True)):
            if current and current.size != size:
                needed = counted(current.size, "column" if side else "row")
                message = f"{name} is declared as {sized(shape)}, but it needs {needed}."
                remedy = "Leave the size out: it follows from the data and the rank."
                raise conflict("wrong-size", message, remedy, declaration.span, self._names.sought[name])
            self._set(name, side, Axis(size))

    def _components(self, each: Decomposition) -> Axis | None:
        """The components' axis. They take their names from a known factor that has some."""
        found = [Axis(each.rank)] if each.rank else []
        for position, name in enumerate(each.matrices):
            if name.name in self._names.sought:
                found += filter(None, self._scope.axes[name.name][1:])
                continue
            with suppress(Skipped):
                is_row = position == len(each.modes) or (each.data and each.data.shape[position] == 1)
                found.append(self._scope.named(name.name).lying(1 if is_row else 0).columns)
        named = [axis for axis in found if axis.labels and axis.size == found[0].size]
        return Axis(found[0].size, named[0].labels if named else None) if found else None

    def _from_decomposition(self, each: Decomposition) -> None:
        if components := self._components(each):
            each.components = components
            for name in self._names.sought_in(*each.matrices):
                self._set(name, 1, components)

    def _from_equation(self, equation: Equation) -> None:
        for target, source in ((equation.right, equation.left), (equation.left, equation.right)):
            self._join_products(target)
            found = [self._axis(source, side) for side in (0, 1)]
            rows = self._axis(target, 0)
            if (
                rows
                and rows.size == 1
                and found[1]
                and found[1].size == 1
                and not self._names.sought_in(source)
            ):
                found.reverse()  # a known vector that stands for one row
            for side, axis in enumerate(found):
                if axis:
                    self._want(target, side, axis)

    def _join_products(self, expression: tree.Expression) -> None:
        if isinstance(expression, tree.Operation):
            left, right = expression.left, expression.right
            if expression.operator == "@":
                if inner := self._axis(left, 1):
                    self._want(right, 0, inner)
                if inner := self._axis(right, 0):
                    self._want(left, 1, inner)
            self._join_products(left)
            self._join_products(right)
        elif isinstance(expression, tree.Call) and expression.arguments:
            self._join_products(expression.arguments[0])

    def _carrier(self, operation: tree.Operation, side: int) -> tree.Expression:
        """The operand that gives an operation its rows (side 0) or columns (1)."""
        first, second = (operation.right, operation.left) if side else (operation.left, operation.right)
        return second if self._names.is_number(first) else first

    def _want(self, expression: tree.Expression, side: int, axis: Axis) -> None:
        match expression:
            case tree.Name(name=name) if name in self._names.sought:
                self._set(
                    name, side, Axis(axis.size, axis.labels) if side and name in self._factors else axis
                )
            case tree.Selection(indices=(rows, columns)) if (rows, columns)[side] == EVERYTHING:
                self._want(expression.matrix, side, axis)
            case tree.Operation():
                self._want(self._carrier(expression, side), side, axis)
            case tree.Call(function=tree.Name(name="diff"), arguments=(inner,)):
                self._want(inner, side, axis if side else Axis(axis.size + 1))

    def _axis(self, expression: tree.Expression, side: int) -> Axis | None:
        with suppress(CpdslError, Skipped):
            return self._axis_or_raise(expression, side)
        return None

    def _axis_or_raise(self, expression: tree.Expression, side: int) -> Axis | None:
        scope = self._scope
        match expression:
            case tree.Name(name=name) if name in self._names.sought:
                return scope.axes[name][side]
            case tree.Selection(matrix=matrix):
                both = [self._axis(matrix, 0), self._axis(matrix, 1)]
                sizes = tuple(each.size if each else 0 for each in both)
                index = both_indices(expression, scope.vector_side(matrix.name, sizes))[side]
                if (axis := both[side]) is None:
                    return None
                chosen = Chooser(matrix.name, side, axis, scope.params, None).choose(index)
                return axis if chosen is None else axis.take(chosen)
            case tree.Operation():
                return self._axis_or_raise(self._carrier(expression, side), side)
            case tree.Call(function=tree.Name(name="diff"), arguments=(inner,)):
                axis = self._axis_or_raise(inner, side)
                return axis if side or axis is None else Axis(max(axis.size - 1, 1))
            case tree.Call() if tree.function_of(expression) == "bspline":
                return Axis(built_ins.spline_count(expression, scope.params)) if side else None
        if self._names.is_number(expression):
            return None
        known = scope.matrix(expression)
        return known.columns if side else known.rows
