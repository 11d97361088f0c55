"""Finding statements that cannot hold together, or that a known matrix does not meet."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cpdsl.check.findings import Findings, conflict
from cpdsl.check.matrices.targets import StatedRules, site_of
from cpdsl.constraints import Box, Rule, Site, contradiction
from cpdsl.constraints.box import OPEN
from cpdsl.errors import mistake, reading_order
from cpdsl.ir import MatrixExpr, Origin

HOLDS_TO = 1e-7
_COMPARED = 12  # the earlier statements on one target that a new one is tested against

Stated = tuple[Origin, tuple[Rule, ...]]


def check_on_known(stated: StatedRules, findings: Findings) -> None:
    """Nothing is left to fit, so the statement holds already or never will."""
    name = stated.target.text
    if not all(rule.hard for rule in stated.rules):
        findings.warn(
            "penalty-on-known", f"{name} is known, so a penalty on it changes nothing.", "Remove this."
        )
    values = np.ascontiguousarray(stated.target.values.T)
    if any(rule.violation(values) > HOLDS_TO for rule in stated.rules):
        message = f"{name} is known, and its values do not meet this statement."
        raise mistake(
            "known-breaks-constraint", message, f"Remove the statement, or correct the values of {name}."
        )


def find_contradictions(all_stated: Sequence[StatedRules], findings: Findings) -> None:
    on_one_matrix = defaultdict(list)
    for stated in all_stated:
        if any(rule.hard for rule in stated.rules):
            on_one_matrix[stated.target.expr.parts].append(stated)
    for group in on_one_matrix.values():
        if len(group) > 1:
            _Comparison(group, findings).run()


class _Comparison:
    """Bounds on selections are laid over the whole matrix; each other rule meets its part of them."""

    def __init__(self, all_stated: list[StatedRules], findings: Findings) -> None:
        self._stated, self._findings = all_stated, findings
        parts = all_stated[0].target.expr.parts
        self._shape = (parts[0].shape[0], parts[-1].shape[1])
        self._bounds: list[StatedRules] = []
        self._on_whole = OPEN
        self._on_parts: np.ndarray | None = None  # lower, upper and imaginary, each [column, row]
        self._blamed: set[Origin] = set()

    def run(self) -> None:
        others = []
        for stated in self._stated:
            if not isinstance(stated.rules[0], Box):
                others.append(stated)
            elif not self._bounds or not self._clashes(stated, []):
                self._add_bound(stated.rules[0], stated.target.expr)
                self._bounds.append(stated)
        by_target: dict[tuple[bytes, ...], list[Stated]] = defaultdict(list)
        for stated in others:
            expr = stated.target.expr
            earlier = by_target[
                tuple(b"" if picks is None else picks.tobytes() for picks in (expr.rows, expr.columns))
            ]
            if (self._bounds or earlier) and self._clashes(stated, earlier):
                continue
            if len(earlier) < _COMPARED:
                earlier.append((stated.origin, stated.rules))

    def _cells(self, expr: MatrixExpr) -> tuple[np.ndarray, ...]:
        sides = zip((expr.columns, expr.rows), self._shape[::-1], strict=True)
        return np.ix_(np.arange(3), *(np.arange(size) if picks is None else picks for picks, size in sides))

    def _add_bound(self, box: Box, expr: MatrixExpr) -> None:
        if expr.rows is None and expr.columns is None:
            self._on_whole = box if self._on_whole.is_open else self._on_whole & box
            return
        if self._on_parts is None:
            self._on_parts = np.full((3, *self._shape[::-1]), [[[-np.inf]], [[np.inf]], [[0.0]]])
        both = Box(*self._on_parts[self._cells(expr)]) & box
        self._on_parts[self._cells(expr)] = [
            np.broadcast_to(bound, expr.shape[::-1]) for bound in (both.lower, both.upper, both.imaginary)
        ]

    def _bounds_on(self, expr: MatrixExpr) -> list[Rule]:
        on_parts = [] if self._on_parts is None else [Box(*self._on_parts[self._cells(expr)])]
        return [self._on_whole.take(expr.rows, expr.columns), *on_parts]

    def _placed(self, stated: StatedRules) -> Box:
        box, expr = stated.rules[0], stated.target.expr
        assert isinstance(box, Box)
        return box.place(self._shape, expr.rows, expr.columns)

    def _clashes(self, stated: StatedRules, earlier: list[Stated]) -> bool:
        if stated.origin in self._blamed:
            return True
        expr, site = stated.target.expr, site_of(stated.target)
        together = [
            *self._bounds_on(expr),
            *(rule for _, rules in earlier for rule in rules),
        ]
        if (reason := contradiction(together, stated.rules, site)) is None:
            return False
        bounds: list[Stated] = [
            (each.origin, (box,))
            for each in self._bounds
            if not (box := self._placed(each).take(expr.rows, expr.columns)).is_open
        ]
        self._report(stated, bounds + earlier, reason, site)
        return True

    def _report(self, stated: StatedRules, suspects: list[Stated], reason: str, site: Site) -> None:
        for suspect in suspects:
            if alone := contradiction(suspect[1], stated.rules, site):
                suspects, reason = [suspect], alone
                break
        origins = [stated.origin, *(origin for origin, _ in suspects[:4])]
        origins.sort(key=lambda origin: reading_order(origin.span))
        *first, last = origins
        self._blamed.add(stated.origin)
        with self._findings.attempt(last.span):
            message = f"{last.text} contradicts {' and '.join(origin.text for origin in first)}: {reason}."
            spans = (origin.span for origin in first)
            raise conflict("contradiction", message, "Remove or loosen one of them.", last.span, *spans)
