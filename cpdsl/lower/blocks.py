"""Choosing each unknown's update: an exact one where there is one, and splitting otherwise."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import groupby, product
from typing import cast

import numpy as np

from cpdsl.constraints import Box, Rule, Sparse, Sum, combine
from cpdsl.constraints.block_separable import BlockSeparableRule, parametric_parts
from cpdsl.constraints.box import OPEN
from cpdsl.constraints.curves import Vandermonde
from cpdsl.constraints.parametric import Parametric
from cpdsl.constraints.shifted import Shifted
from cpdsl.errors import mistake
from cpdsl.ir import Constraint, Known, MatrixExpr, Model, Term, Unknown
from cpdsl.lower.exprs import identity, selects_entries, tidy, view_of
from cpdsl.lower.layers import layers, whole_box
from cpdsl.lower.layout import layout_of
from cpdsl.lower.shifted import shifted_block
from cpdsl.plan import Block, BlockConstraint, Decision, PlannedTensor, SoftCoupling, Update, View

_WHY: dict[str, tuple[str, str]] = {
    "least_squares": ("least squares", "With no constraint the best value has a closed form."),
    "hals": (
        "one column at a time (HALS)",
        "Given the other columns, each one's best value is an exact projection.",
    ),
    "pairwise_exchange": (
        "exchanges between pairs of columns",
        "Each exchange is exact and keeps the row sums.",
    ),
    "fista": (
        "projected gradient steps with momentum (FISTA)",
        "The rules have one exact projection, but it joins the columns.",
    ),
    "gauss_newton": (
        "damped Gauss-Newton steps on its parameters",
        "They are few, so all columns can move at once.",
    ),
    "pursuit": (
        "atom swaps (matching pursuit)",
        "Each column takes the atoms that lower the cost most, with their coefficients fitted.",
    ),
    "procrustes": (
        "one rotation for each slice (Procrustes)",
        "That keeps the cross-product exactly; all slices are done at once.",
    ),
    "alignment": (
        "one column at a time: each slice's shift, then the shape",
        "Shifts come from the cross-correlation with the shape, and Newton steps.",
    ),
    "projected_least_squares": ("least squares, then projection", "The named method."),
    "proximal_gradient": ("one projected gradient step", "The named method."),
}


def blocks_of(
    model: Model,
    tensors: Sequence[PlannedTensor],
    soft_couplings: Sequence[SoftCoupling],
    steps: list[Decision],
) -> tuple[Block, ...]:
    views = [slot.view for tensor in tensors for slot in tensor.slots] + [
        v for s in soft_couplings for v in (s.left, s.right)
    ]
    blocks = []
    for unknown in _in_order(model):
        own_views = [view for view in views if unknown.name in view.variables]
        block = _block(unknown, model, own_views)
        blocks.append(block)
        steps.append(_explained(block))
    return tuple(blocks)


def _in_order(model: Model) -> list[Unknown]:
    """By mode, so that contractions are shared; but first whatever only follows the other factors."""
    uses: dict[Unknown, list[Term]] = defaultdict(list)
    sums = [list(terms) for _, terms in groupby(model.terms, key=lambda term: term.name)]
    for terms in sums:
        for mode, term in product(range(len(terms[0].modes)), terms):
            for expr in filter(None, [term.factors[mode], None if mode else term.weights]):
                for unknown in expr.unknowns:
                    uses[unknown].append(term)

    def leads(unknown: Unknown) -> bool:
        return bool(unknown.slices) or (len(sums) > 1 and [len(term.modes) for term in uses[unknown]] == [2])

    return list(dict.fromkeys([*sorted(uses, key=lambda unknown: not leads(unknown)), *model.unknowns]))


def _block(unknown: Unknown, model: Model, views: Sequence[View]) -> Block:
    mine = [r for r in model.constraints if unknown in r.target.unknowns and r.rule.enforced]
    tied = [(term, found) for term in model.terms if (found := layout_of(term).slice_rule(unknown))]
    term, (slices, slice_rule, padding) = tied[0] if tied else (model.terms[0], (None, None, OPEN))
    if slice_rule:
        slice_rule, met = slice_rule.absorbing([each.rule for each in mine])
        mine = [each for each in mine if each.rule not in met]
    direct = [
        r for r in mine if selects_entries(r.target) or (isinstance(r.rule, Box) and len(r.target.parts) == 1)
    ]
    on_products = [r for r in mine if r not in direct]
    remedy = "Keep one of the two, or state it of the product's unknown, as in B = W @ E, exponential(E)."
    _refuse_curves(on_products, "be a product of other matrices", remedy)
    box, method = whole_box(unknown, direct), model.settings.method
    block = Block(
        unknown.name,
        unknown.shape[::-1],
        "least_squares",
        is_complex=unknown.is_complex,
        sign=_sign([r.rule for r in mine if isinstance(r.rule, Box)]),
        anchors=_anchors(box, unknown),
        slices=max(1, len(unknown.slices)),
    )
    has_row_map = any(
        not (isinstance(view.parts[-1], str) and view.parts[-1] == unknown.name) for view in views
    )

    structure, box = [], box & padding if tied else box
    if isinstance(slice_rule, Shifted):
        return shifted_block(block, slice_rule, term, model, mine, layers(unknown, direct, box))
    if slices and slice_rule:
        _refuse_curves(mine, "keep one cross-product in all slices", "Use varies in place of parafac2.")
        structure = [BlockConstraint(view_of(slices), slice_rule)]
        rules = layers(unknown, direct, box) if mine else []
        is_split = not on_products and all(rule.splits_by in ("entry", "column") for rule in rules)
        is_alone = len(views) == 1 and view_of(slices).is_bare and slice_rule.update
        # The exact update treats every row like the most precise one, which stalls where precision varies.
        is_split &= term.noise.cell_sd is None and not term.noise.follows_signal
        if is_alone and (is_split if method == "auto" else method == "als" and not mine and views[0].is_bare):
            return replace(
                block,
                update=cast(Update, slice_rule.update),
                own=padding if padding.is_fixed.any() else None,
                admm_constraints=_block_constraints(unknown, rules, ()),
                slice_rule=slice_rule,
            )

    counts = [r for r in direct if _counts_atoms(r)] if has_row_map and method == "auto" else []
    if any(isinstance(r.rule, Sparse) and r.rule.along == "column" for r in counts) and box.allows_zero.all():
        box, on_products = _screen_atoms(counts, box, on_products)
        block = replace(block, update="pursuit", atom_rules=(*_tightest(counts), box))
        rest = layers(unknown, [r for r in direct if r not in counts and not isinstance(r.rule, Box)], OPEN)
        return replace(block, admm_constraints=_block_constraints(unknown, rest, on_products))

    own = layers(unknown, direct, box)
    constraints = (*_block_constraints(unknown, own, on_products), *structure)
    if method == "ao_admm":
        return replace(block, admm_constraints=constraints)
    if method != "auto":
        return _by_name(block, model, own, constraints)
    for number, layer in enumerate(() if structure else own):
        if _is_parametric(layer, block.shape, has_row_map or bool(on_products)):
            others = (*constraints[:number], *constraints[number + 1 :])
            return replace(
                block,
                update="gauss_newton",
                own=layer,
                admm_constraints=others,
                is_bounded_by_copy=number > 0,
            )
    if (
        structure
        and len(own) == 1 == len(constraints) - 1
        and own[0].splits_by == "entry"
        and not has_row_map
    ):
        return replace(block, update="hals", own=own[0], admm_constraints=tuple(structure))
    if len(constraints) != 1 or len(own) != 1 or (has_row_map and own[0].convex):
        return replace(block, admm_constraints=constraints)
    return replace(block, update=_exact_update(own[0], has_row_map), own=own[0])


def _refuse_curves(constraints: Sequence[Constraint], other: str, remedy: str) -> None:
    """The two sets meet at a glancing angle, if at all, so ADMM cannot close its gap."""
    for each in constraints:
        if isinstance(each.rule, Parametric) and not isinstance(each.rule, Vandermonde):
            message = f"{each.origin.text} leaves too few parameters to {other} as well."
            raise mistake("unsolvable", message, remedy, each.origin.span)


def _is_parametric(layer: Rule, shape: tuple[int, int], has_row_map: bool) -> bool:
    """Whatever its parametric rules leave must suit HALS."""
    if isinstance(layer, Box):
        return False
    parametric, others = parametric_parts(layer, shape)
    is_by_column = not others or others.splits_by in ("entry", "column")
    return bool(parametric) and is_by_column and not (has_row_map and isinstance(layer, BlockSeparableRule))


def _sign(boxes: Sequence[Box]) -> int:
    """Fixed entries say nothing about the others."""
    boxes = [box for box in boxes if not box.is_fixed.all()]
    if any(box.is_nonnegative for box in boxes):
        return 1
    return -1 if any(np.all(box.upper <= 0) for box in boxes) else 0


def _anchors(box: Box, unknown: Unknown) -> np.ndarray | None:
    if box.is_cone:
        return None
    is_held = box.is_fixed | (np.isfinite(box.lower) & np.isfinite(box.upper) & ~box.allows_zero)
    middle = (np.where(is_held, box.lower, 0) + np.where(is_held, box.upper, 0)) / 2
    return np.broadcast_to(middle, unknown.shape[::-1]) if middle.any() else None


def _tightest(counts: Sequence[Constraint]) -> list[Rule]:
    """The tightest limit on each side."""
    rules = sorted((r.rule for r in counts if isinstance(r.rule, Sparse)), key=lambda rule: -rule.limit)
    return list({rule.along: rule for rule in rules}.values())


def _exact_update(rule: Rule, has_row_map: bool) -> Update:
    if has_row_map:
        return "fista"
    if rule.splits_by in ("entry", "column"):
        return "hals"
    first, *rest = (part for part in rule.rules if not isinstance(part, Box))
    is_closure = isinstance(first, Sum) and first.along == "row" and first.low == first.high and not rest
    return "pairwise_exchange" if is_closure else "fista"


def _block_constraints(
    unknown: Unknown, own: Sequence[Rule], on_products: Sequence[Constraint]
) -> tuple[BlockConstraint, ...]:
    groups: dict[Hashable, list[Constraint]] = defaultdict(list)
    for constraint in on_products:
        groups[identity(constraint.target)].append(constraint)
    bare = view_of(MatrixExpr((unknown,)))
    constraints = [BlockConstraint(bare, rule) for rule in own]
    for group in groups.values():
        view = view_of(group[0].target)
        constraints += [BlockConstraint(view, rule) for rule in combine([r.rule for r in group])]
    return tuple(constraints)


def _counts_atoms(constraint: Constraint) -> bool:
    rule, target = constraint.rule, tidy(constraint.target)
    is_whole = target.rows is None and target.columns is None
    return (
        is_whole
        and isinstance(rule, Sparse)
        and (rule.along == "column" or (rule.along, rule.limit) == ("row", 1))
    )


def _screen_atoms(
    counts: Sequence[Constraint], box: Box, on_products: list[Constraint]
) -> tuple[Box, list[Constraint]]:
    """With one atom a column, a rule on the shape of `D @ S` rules out some atoms or their negatives."""
    if not any(isinstance(r.rule, Sparse) and (r.rule.along, r.rule.limit) == ("column", 1) for r in counts):
        return box, on_products
    left = []
    for constraint in on_products:
        rule, target = constraint.rule, tidy(constraint.target)
        dictionary = target.parts[0]
        is_shape = rule.hard and rule.scale_free and rule.order_free and rule.splits_by in ("entry", "column")
        if not (
            is_shape and isinstance(dictionary, Known) and len(target.parts) == 2 and target.columns is None
        ):
            left.append(constraint)
            continue
        atoms = MatrixExpr((dictionary,), target.rows).evaluate({}).T[:, None]
        size = np.abs(atoms).max(axis=(1, 2))
        upright, negated = (
            np.abs(rule.column(0).prox(a) - a).max(axis=(1, 2)) <= 1e-12 * size for a in (atoms, -atoms)
        )
        box = box & Box(np.where(negated, -np.inf, 0), np.where(upright, np.inf, 0))
        if box.is_fixed.all():
            message = f"No atom of {dictionary.name} is {rule.label}, so no column can be chosen."
            raise mistake(
                "contradiction", message, "Drop this constraint, or clean the atoms.", constraint.origin.span
            )
    return box, left


def _by_name(
    block: Block, model: Model, own: Sequence[Rule], constraints: Sequence[BlockConstraint]
) -> Block:
    method, origin = model.settings.method, model.settings.origin
    projects = method in ("projected_als", "projected_gradient", "proximal_gradient")
    if len(constraints) > (len(own) == 1 and projects):
        lack = "has no single projection for" if projects else "cannot keep"
        message = (
            f"{method} {lack} what {block.variable} must be: {', '.join(d.rule.label for d in constraints)}."
        )
        raise mistake(
            "method", message, "Use method=auto or method=ao_admm.", origin.span if origin else None
        )
    if not projects or (method == "projected_als" and not own):
        return block
    return replace(
        block,
        update="projected_least_squares" if method == "projected_als" else "proximal_gradient",
        own=own[0] if own else None,
    )


def _explained(block: Block) -> Decision:
    rules = [
        *filter(None, [block.own]),
        *block.atom_rules,
        *(constraint.rule for constraint in block.admm_constraints),
    ]
    labels = "; ".join(dict.fromkeys(rule.label for rule in rules if rule.label != "free"))
    how, why = _WHY[block.update]
    if block.admm_constraints:
        how = f"ADMM around {how}"
        why = (
            "No exact update covers all this, so each rule acts on a copy and the copies are drawn together."
        )
    return Decision("Update", f"{block.variable}{f' ({labels})' if labels else ''} by {how}.", why)
