"""The rules on one unknown's entries, packed into as few exact projections as possible."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from cpdsl.constraints import Box, Rule, Sparse, combine
from cpdsl.constraints.block_separable import BlockSeparableRule, RuleBlock
from cpdsl.constraints.box import OPEN
from cpdsl.constraints.curves import Curve
from cpdsl.ir import Constraint, Unknown
from cpdsl.lower.exprs import all_or

Region = tuple[tuple[int, ...], tuple[int, ...]]  # rows, columns


def whole_box(unknown: Unknown, constraints: Sequence[Constraint]) -> Box:
    boxes = [
        r.rule.place(unknown.shape, r.target.rows, r.target.columns)
        for r in constraints
        if isinstance(r.rule, Box)
    ]
    return reduce(Box.__and__, boxes) if boxes else OPEN


def layers(unknown: Unknown, constraints: Sequence[Constraint], box: Box) -> list[Rule]:
    """Each constraint selects entries of the unknown. The first layer meets `box` exactly."""
    shaped = [_without_fixed_columns(r, box, unknown) for r in constraints if not isinstance(r.rule, Box)]
    shaped = [r for r in shaped if r.target.shape[1]]
    if not shaped:
        return [] if box.is_open else [box]
    boxed: list[list[RuleBlock]] = []
    unboxed: list[list[RuleBlock]] = []
    for rules, rows, columns in _batches(_regions(unknown, shaped)):
        is_whole = (
            len(rows) == 1 and _is_all(rows[0], unknown.shape[0]) and _is_all(columns, unknown.shape[1])
        )
        local = box if is_whole else box.take(rows, columns)
        joined = [rule for rule in combine([*rules, local]) if not isinstance(rule, Box)]
        # A count of non-zeros is exact only in the layer that is delivered.
        for rule in sorted(
            joined, key=lambda rule: (not any(isinstance(r, Sparse) for r in rule.rules), rule.convex)
        ):
            _pack(RuleBlock(rule, rows, columns), boxed if rule.box or local.is_open else unboxed)
    ground = None if box.is_open else box
    packed = [_as_rule(patches, ground, unknown) for patches in boxed + unboxed]
    return packed if boxed or ground is None else [ground, *packed]


def _without_fixed_columns(constraint: Constraint, box: Box, unknown: Unknown) -> Constraint:
    """A known column is a curve already, or has been refused."""
    if not isinstance(constraint.rule, Curve):
        return constraint
    is_fixed = np.asarray(np.broadcast_to(box.is_fixed, unknown.shape[::-1]).all(axis=1))
    if (is_free := ~is_fixed[all_or(constraint.target.columns, unknown.shape[1])]).all():
        return constraint
    return replace(constraint, target=constraint.target.take(columns=np.flatnonzero(is_free)))


def _is_all(index: np.ndarray, size: int) -> bool:
    return np.array_equal(index, np.arange(size))


def _regions(unknown: Unknown, constraints: Sequence[Constraint]) -> dict[Region, list[Rule]]:
    by_rows: dict[tuple[int, ...], list[Constraint]] = defaultdict(list)
    for constraint in constraints:
        by_rows[tuple(all_or(constraint.target.rows, unknown.shape[0]).tolist())].append(constraint)
    regions: dict[Region, list[Rule]] = defaultdict(list)
    for rows, group in by_rows.items():
        spans = [tuple(all_or(r.target.columns, unknown.shape[1]).tolist()) for r in group]
        if len(set(spans)) > 1 and all(
            r.rule.splits_by in ("entry", "column") and r.rule.column(0) is r.rule for r in group
        ):
            covers: dict[tuple[int, ...], list[int]] = defaultdict(list)
            for column in range(unknown.shape[1]):
                covers[tuple(n for n, span in enumerate(spans) if column in span)].append(column)
            regions |= {
                (rows, tuple(columns)): [group[n].rule for n in cover]
                for cover, columns in covers.items()
                if cover
            }
        else:
            for constraint, span in zip(group, spans, strict=True):
                regions[rows, span].append(constraint.rule)
    return regions


def _batches(regions: dict[Region, list[Rule]]) -> list[tuple[list[Rule], np.ndarray, np.ndarray]]:
    """Regions under the very same rules, as slices of one length are, go together."""
    alike: dict[tuple, list[tuple[int, ...]]] = defaultdict(list)
    for (rows, columns), rules in regions.items():
        alike[tuple(rules), len(rows), columns].append(rows)
    return [(list(rules), np.array(rows), np.array(columns)) for (rules, _, columns), rows in alike.items()]


def _pack(patch: RuleBlock, packed: list[list[RuleBlock]]) -> None:
    for layer in packed:
        if not any(
            np.isin(patch.rows, other.rows).any() and np.isin(patch.columns, other.columns).any()
            for other in layer
        ):
            layer.append(patch)
            return
    packed.append([patch])


def _as_rule(patches: list[RuleBlock], ground: Box | None, unknown: Unknown) -> Rule:
    first = patches[0]
    if (
        len(patches) == len(first.rows) == 1
        and _is_all(first.rows[0], unknown.shape[0])
        and _is_all(first.columns, unknown.shape[1])
    ):
        return first.rule
    return BlockSeparableRule(tuple(patches), ground)
