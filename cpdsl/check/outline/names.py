"""What each name is: a tensor, a known, a param, an unknown, or a matrix that an equation defines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from cpdsl import tree
from cpdsl.check import limits
from cpdsl.check.findings import Findings, Skipped, conflict
from cpdsl.check.outline.decompositions import Decomposition, factor_of_mode
from cpdsl.check.outline.statements import Equation, Statements
from cpdsl.check.vocabulary import BUILT_INS, FIT_OPTIONS, MEASURES, misplaced, not_a_product
from cpdsl.check.walk import circle_among, in_dependency_order, leaf_names, leaves, nodes_in
from cpdsl.errors import CpdslError, Span, mistake, suggest
from cpdsl.wording import listing


class Names:
    def __init__(
        self,
        file: tree.ModelFile,
        statements: Statements,
        decompositions: Mapping[str, Decomposition],
        findings: Findings,
    ) -> None:
        self.declared = statements.declared
        self._decompositions = decompositions
        self._findings = findings
        self.sought: dict[str, Span | None] = {}  # the matrices that the fit finds, and where each is named
        self.definitions: dict[str, Equation] = {}  # with the defined name on the left
        self.links: list[Equation] = []  # the other equations: ties and fixed entries
        self.mentioned: set[str] = set()

        for each in decompositions.values():
            for name in each.matrices:
                if not self.is_known(name.name):
                    self.sought.setdefault(name.name, name.span)
        for key, declaration in self.declared.items():
            if isinstance(declaration, tree.UnknownDeclaration):
                self.sought.setdefault(key, declaration.name.span)
        for node in nodes_in(*file.statements):
            if isinstance(node, tree.Name):
                self.mentioned.add(node.name)
            elif isinstance(node, tree.Operation) and node.operator == "@":
                self._adopt_neighbours(node)
        self._sort_equations(statements.equations)
        self._refuse_circles()

    def is_known(self, name: str) -> bool:
        return isinstance(self.declared.get(name), tree.KnownDeclaration)

    def is_number(self, expression: tree.Expression) -> bool:
        if isinstance(expression, tree.Operation):
            return self.is_number(expression.left) and self.is_number(expression.right)
        if isinstance(expression, tree.Name):
            return isinstance(self.declared.get(expression.name), tree.ParamDeclaration)
        return isinstance(expression, tree.Number)

    def sought_in(self, *expressions: tree.Expression) -> list[str]:
        return [name for name in leaf_names(*expressions) if name in self.sought]

    def require(self, *expressions: tree.Expression) -> None:
        """Refuses expressions that use anything but matrices and numbers. This needs no data."""
        found = [leaf for expression in expressions for leaf in leaves(expression)]
        for leaf in found:
            if isinstance(leaf, tree.Call) and leaf.function.name not in BUILT_INS:
                raise misplaced(leaf, [*MEASURES, *BUILT_INS])
        strangers = []
        for leaf in found:
            if isinstance(leaf, tree.Name) and leaf.name not in self.sought:
                if leaf.name not in self.declared:
                    strangers.append(leaf)
                elif isinstance(self.declared[leaf.name], tree.TensorDeclaration):
                    raise self._is_data(leaf)
        if any(stranger.name in self._findings.unread for stranger in strangers):
            raise Skipped
        if strangers:
            for node in nodes_in(*expressions):
                if isinstance(node, tree.Operation) and node.operator == "*" and self._is_anchor(node.left):
                    raise not_a_product(node)
            # In `Dd @ S` only one name is wrong: S would be an unknown if D were spelt right.
            spare = [name for name in self.declared if name not in self.mentioned]
            culprit = max(strangers, key=lambda stranger: bool(suggest(stranger.name, spare)))
            self.mentioned.update(name for name in spare if suggest(culprit.name, [name]))
            raise self._undeclared(culprit, expressions)

    def neighbours(self, equations: Iterable[Equation]) -> dict[str, list[str]]:
        """For each sought matrix, those that share one of these equations with it."""
        found: dict[str, list[str]] = defaultdict(list)
        for equation in equations:
            together = self.sought_in(equation.left, equation.right)
            for name in together:
                found[name] += together
        return found

    def _adopt_neighbours(self, product: tree.Operation) -> None:
        def edge(side: tree.Expression, end: int) -> tree.Expression:
            return ([leaf for leaf in leaves(side) if not self.is_number(leaf)] or [side])[end]

        left, right = edge(product.left, -1), edge(product.right, 0)
        for leaf, other in ((left, right), (right, left)):
            if isinstance(leaf, tree.Name) and leaf.name not in self.declared and self._is_anchor(other):
                self._adopt(leaf)

    def _is_anchor(self, leaf: tree.Expression) -> bool:
        if isinstance(leaf, tree.Name):
            return isinstance(self.declared.get(leaf.name), tree.KnownDeclaration | tree.UnknownDeclaration)
        return isinstance(leaf, tree.Items) or tree.function_of(leaf) in BUILT_INS

    def _adopt(self, new: tree.Name) -> None:
        if new.name in self.sought:
            return
        for twin in (name for name in self.sought if name.casefold() == new.name.casefold()):
            message = f"{new} is a new unknown matrix, not {twin}: capitals matter."
            self._findings.warn("similar-name", message, f"Write {twin}, or declare unknown {new}.", new.span)
        self.sought[new.name] = new.span

    def _sort_equations(self, equations: list[Equation]) -> None:
        def is_alias(equation: Equation) -> bool:
            return isinstance(equation.left, tree.Name) and isinstance(equation.right, tree.Name)

        # Aliases come last, since either of their names can be the defined one.
        for equation in sorted(equations, key=is_alias):
            with self._findings.attempt(
                equation.origin.span, unread=tree.Items((equation.left, equation.right))
            ):
                self.require(equation.left, equation.right)
                if not self._define(equation):
                    self.links.append(equation)

    def _define(self, equation: Equation) -> bool:
        for side, other in ((equation.left, equation.right), (equation.right, equation.left)):
            is_free = (
                isinstance(side, tree.Name) and side.name in self.sought and side.name not in self.definitions
            )
            if is_free and equation.sd is None and self.sought_in(other):
                self.definitions[str(side)] = Equation(side, other, equation.origin)
                return True
        return False

    def _refuse_circles(self) -> None:
        needs = {name: self.sought_in(equation.right) for name, equation in self.definitions.items()}
        _, stuck = in_dependency_order(needs)
        if not stuck:
            return
        circle = circle_among(stuck, needs)
        spans = [self.definitions[name].origin.span for name in circle or stuck[:1]]
        for name in stuck:
            self._findings.unread.update(needs[name])
            del self.definitions[name]
        with self._findings.attempt(None, spoils=stuck):
            if not circle:
                message = f"More than {limits.CHAIN} definitions each rest on the next."
                raise mistake("too-large", message, "Multiply the known matrices beforehand.", spans[0])
            message = f"{circle[0]} is defined by itself" + (
                f", through {listing(circle[1:])}." if circle[1:] else "."
            )
            remedy = "Remove one equation, or give the coefficients a name of their own, as in C = W @ Cc."
            raise conflict("cyclic-definition", message, remedy, *spans)

    def _is_data(self, name: tree.Name) -> CpdslError:
        fitted = self._decompositions.get(name.name)
        factors = f" ({', '.join(fitted.factor_names)})" if fitted else ""
        remedy = f"Constraints apply to factors{factors}. A constant matrix is declared with known."
        return mistake("not-a-matrix", f"{name} is a tensor of data, not a factor.", remedy, name.span)

    def _undeclared(self, name: tree.Name, beside: tuple[tree.Expression, ...]) -> CpdslError:
        word = name.name
        matrices = [other for other in (*self.sought, *self.declared) if other not in self._decompositions]
        if factor := factor_of_mode(word, self._decompositions.values()):
            remedy = f"{word} is a mode; its factor is called {factor}."
        elif word in ("rank", *FIT_OPTIONS):
            remedy = f"{word} is an option: write {'cp(..., ' if word == 'rank' else 'fit('}{word}=...)."
        elif not (remedy := suggest(word, matrices)):
            as_param = f", a number with param {word} = 1" if name in beside else ""
            remedy = (
                f'Declare a constant matrix with known {word} = load("…"){as_param}'
                f" or a matrix to be fitted with unknown {word}."
            )
        return mistake("unknown-name", f"{word} is not declared, and is not a factor.", remedy, name.span)
