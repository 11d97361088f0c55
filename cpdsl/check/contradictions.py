"""Finding statements that cannot hold together, or that a known matrix does not meet."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cpdsl.check.findings import Findings, conflict
from cpdsl.check.targets import Demand, site_of
from cpdsl.constraints import Box, Rule, Site, contradiction
from cpdsl.constraints.box import OPEN
from cpdsl.errors import mistake, reading_order
from cpdsl.ir import Image, Origin

HOLDS_TO = 1e-7
_COMPARED = 12  # the earlier statements on one target that a new one is tested against

Stated = tuple[Origin, tuple[Rule, ...]]


def check_on_known(demand: Demand, findings: Findings) -> None:
    """Nothing is left to fit, so the statement holds already or never will."""
    name = demand.target.text
    if not all(rule.hard for rule in demand.rules):
        findings.warn(
            "penalty-on-known", f"{name} is known, so a penalty on it changes nothing.", "Remove this."
        )
    values = np.ascontiguousarray(demand.target.values.T)
    if any(rule.violation(values) > HOLDS_TO for rule in demand.rules):
        message = f"{name} is known, and its values do not meet this statement."
        raise mistake(
            "known-breaks-constraint", message, f"Remove the statement, or correct the values of {name}."
        )


def find_contradictions(demands: Sequence[Demand], findings: Findings) -> None:
    on_one_matrix = defaultdict(list)
    for demand in demands:
        if any(rule.hard for rule in demand.rules):
            on_one_matrix[demand.target.image.parts].append(demand)
    for group in on_one_matrix.values():
        if len(group) > 1:
            _Comparison(group, findings).run()


class _Comparison:
    """Bounds on selections are laid over the whole matrix; each other rule meets its part of them."""

    def __init__(self, demands: list[Demand], findings: Findings) -> None:
        self._demands, self._findings = demands, findings
        parts = demands[0].target.image.parts
        self._shape = (parts[0].shape[0], parts[-1].shape[1])
        self._bounds: list[Demand] = []
        self._on_whole = OPEN
        self._on_parts: np.ndarray | None = None  # lower, upper and imaginary, each [column, row]
        self._blamed: set[Origin] = set()

    def run(self) -> None:
        others = []
        for demand in self._demands:
            if not isinstance(demand.rules[0], Box):
                others.append(demand)
            elif not self._bounds or not self._clashes(demand, []):
                self._add_bound(demand.rules[0], demand.target.image)
                self._bounds.append(demand)
        by_target: dict[tuple[bytes, ...], list[Stated]] = defaultdict(list)
        for demand in others:
            image = demand.target.image
            earlier = by_target[
                tuple(b"" if picks is None else picks.tobytes() for picks in (image.rows, image.columns))
            ]
            if (self._bounds or earlier) and self._clashes(demand, earlier):
                continue
            if len(earlier) < _COMPARED:
                earlier.append((demand.origin, demand.rules))

    def _cells(self, image: Image) -> tuple[np.ndarray, ...]:
        sides = zip((image.columns, image.rows), self._shape[::-1], strict=True)
        return np.ix_(np.arange(3), *(np.arange(size) if picks is None else picks for picks, size in sides))

    def _add_bound(self, box: Box, image: Image) -> None:
        if image.rows is None and image.columns is None:
            self._on_whole = box if self._on_whole.is_open else self._on_whole & box
            return
        if self._on_parts is None:
            self._on_parts = np.full((3, *self._shape[::-1]), [[[-np.inf]], [[np.inf]], [[0.0]]])
        both = Box(*self._on_parts[self._cells(image)]) & box
        self._on_parts[self._cells(image)] = [
            np.broadcast_to(bound, image.shape[::-1]) for bound in (both.lower, both.upper, both.imaginary)
        ]

    def _bounds_on(self, image: Image) -> list[Rule]:
        on_parts = [] if self._on_parts is None else [Box(*self._on_parts[self._cells(image)])]
        return [self._on_whole.take(image.rows, image.columns), *on_parts]

    def _placed(self, demand: Demand) -> Box:
        box, image = demand.rules[0], demand.target.image
        assert isinstance(box, Box)
        return box.place(self._shape, image.rows, image.columns)

    def _clashes(self, demand: Demand, earlier: list[Stated]) -> bool:
        if demand.origin in self._blamed:
            return True
        image, site = demand.target.image, site_of(demand.target)
        together = [
            *self._bounds_on(image),
            *(rule for _, rules in earlier for rule in rules),
        ]
        if (reason := contradiction(together, demand.rules, site)) is None:
            return False
        bounds: list[Stated] = [
            (each.origin, (box,))
            for each in self._bounds
            if not (box := self._placed(each).take(image.rows, image.columns)).is_open
        ]
        self._report(demand, bounds + earlier, reason, site)
        return True

    def _report(self, demand: Demand, suspects: list[Stated], reason: str, site: Site) -> None:
        for suspect in suspects:
            if alone := contradiction(suspect[1], demand.rules, site):
                suspects, reason = [suspect], alone
                break
        origins = [demand.origin, *(origin for origin, _ in suspects[:4])]
        origins.sort(key=lambda origin: reading_order(origin.span))
        *first, last = origins
        self._blamed.add(demand.origin)
        with self._findings.attempt(last.span):
            message = f"{last.text} contradicts {' and '.join(origin.text for origin in first)}: {reason}."
            spans = (origin.span for origin in first)
            raise conflict("contradiction", message, "Remove or loosen one of them.", last.span, *spans)
