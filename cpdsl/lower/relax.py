"""The relaxed problem, whose quick solutions become starts for a model with richer constraints."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cpdsl.constraints import Box
from cpdsl.constraints.block_separable import parametric_parts
from cpdsl.constraints.box import OPEN
from cpdsl.ir import Constraint, Known, MatrixExpr, Model, Noise, Origin, Settings, Unknown
from cpdsl.lower.blocks import blocks_of
from cpdsl.lower.exprs import identity, selects_entries, tidy, view_of
from cpdsl.lower.indeterminacies import Indeterminacies, factor_names
from cpdsl.lower.layout import layout_of
from cpdsl.lower.merge import connected
from cpdsl.lower.tensors import slots_of, summed
from cpdsl.lower.weigh import Weighed
from cpdsl.plan import Block, Family, PlannedTensor, Relaxation, View


def is_plain(model: Model, blocks: Sequence[Block]) -> bool:
    """Whether the model is no harder than its relaxation would be."""
    terms = [term for term in model.terms if not term.is_baseline]
    exprs = [model.matrices[name].expr for term in terms for name in factor_names(term)]
    has_maps = any(
        expr.unknowns and (len(expr.parts) > 1 or tidy(expr).columns is not None) for expr in exprs
    )
    has_rules = any(
        block.admm_constraints
        or not (
            block.own is None or (isinstance(block.own, Box) and block.own.is_uniform and block.own.is_cone)
        )
        for block in blocks
        if block.admm_constraints or not block.slice_rule
    )
    return not (has_maps or has_rules or model.couplings or (len(model.terms) > 1 and can_pool(model)))


def can_pool(model: Model) -> bool:
    """Terms for one real tensor in memory, whose components the data alone can tell apart."""
    first, terms = model.terms[0], [term for term in model.terms if not term.is_baseline]
    exprs = [model.matrices[name].expr for term in terms for name in factor_names(term)]
    return (
        len(first.modes) > 2
        and all(term.name == first.name and not (term.varying or term.weights) for term in model.terms)
        and len({identity(expr) for expr in exprs if expr.unknowns}) == len(exprs)
        and not any(unknown.is_complex for unknown in model.unknowns)
        and isinstance(first.data.values, np.ndarray)
        and np.isrealobj(first.data.values)
        and not first.noise.counts
    )


def relax(
    indeterminacies: Indeterminacies,
    tensors: Sequence[PlannedTensor],
    weighed: Sequence[Weighed],
    blocks: Sequence[Block],
) -> Relaxation:
    model = indeterminacies.model
    free: dict[Hashable, Unknown] = {}
    views, constraints, terms, relaxed = {}, [], [], []
    for term, tensor, weighing in zip(model.terms, tensors, weighed, strict=True):
        if term.is_baseline:  # it has no constraints to relax, and keeps its own variables
            free |= {u.name: u for expr in term.factors for u in expr.unknowns}
            terms.append(term)
            relaxed.append(tensor)
            continue
        exprs = []
        for factor, name in enumerate(factor_names(term)):
            expr = model.matrices[name].expr
            whole, slices, rows = layout_of(term).padded(factor, expr)
            if expr.unknowns and identity(expr) not in free:
                unknown = Unknown(name, whole.shape, any(u.is_complex for u in expr.unknowns), slices)
                free[identity(expr)], views[name] = unknown, view_of(whole)
                if (not slices or term.has_untied_slices) and is_nonnegative(expr, model):
                    constraints.append(Constraint(MatrixExpr((unknown,)), Box(0), Origin("")))
            exprs.append((MatrixExpr((free[identity(expr)],)) if expr.unknowns else expr).take(rows))
        count = len(term.modes)
        terms.append(
            replace(term, factors=tuple(exprs[:count]), weights=exprs[count] if term.weights else None)
        )
        relaxed.append(replace(tensor, slots=slots_of(term, weighing, exprs)))
    relaxed = [replace(tensor, carrier=_carrier(tensor, relaxed)) for tensor in relaxed]
    # Similar atoms need a search of their own.
    is_unique = _is_unique(indeterminacies) and not any(b.slices > 1 or b.update == "pursuit" for b in blocks)
    families = _families(indeterminacies, relaxed, is_unique)
    curves = _curves(blocks, views, relaxed)
    if curves and all(len(term.modes) == 2 for term in model.terms):
        families, constraints = (), []  # such columns are mixtures, which no order or bound mends
    terms = [replace(term, noise=Noise()) for term in terms]  # the tensors have its weights
    easy = Model(tuple(free.values()), {}, tuple(terms), tuple(constraints), settings=Settings())
    if is_pooled := (len(model.terms) > 1 or bool(weighed[0].whiteners)) and can_pool(model):
        families = _pooled(families, [tensor for tensor in relaxed if not tensor.is_baseline])
    return Relaxation(
        summed(relaxed), blocks_of(easy, relaxed, (), []), views, families, curves, is_unique, is_pooled
    )


def _is_unique(indeterminacies: Indeterminacies) -> bool:
    """Every component is a tensor's, shares a column with one, or is coupled to one that does."""
    model = indeterminacies.model
    columns = (column for own in indeterminacies.columns.values() for column in own)
    firm = {column for column in columns if any(len(model.terms[use.term].modes) > 2 for use in column.uses)}
    for coupling in model.couplings:
        pairs = zip(*map(indeterminacies.behind, (coupling.left, coupling.right)), strict=False)
        firm.update(*[pair for pair in pairs if firm.intersection(pair)])
    return all(
        len(term.modes) > 2 or firm.intersection(indeterminacies.components[number, component])
        for number, term in enumerate(model.terms)
        for component in range(term.rank)
    )


def _pooled(families: tuple[Family, ...], tensors: Sequence[PlannedTensor]) -> tuple[Family, ...]:
    """One family, as any component of the pool may belong to any term."""
    if len(tensors) == 1:
        return families
    names, classes = [[slot.view.variables[0] for slot in tensor.slots] for tensor in tensors], list[int]()
    for tensor, own in zip(tensors, names, strict=True):
        roles = next((f.classes for f in families if (own[0],) in f.variables), (0,) * tensor.rank)
        classes += [len(classes) + role for role in roles]
    return (Family(tuple(zip(*names, strict=True)), tuple(classes)),)


def _curves(blocks: Sequence[Block], views: Mapping[str, View], tensors: Sequence[PlannedTensor]) -> str:
    """The first factor that has one parametric rule down all its rows, and whose partners can follow it."""
    for block in (block for block in blocks if block.update == "gauss_newton"):
        patch, *others = parametric_parts(block.own or OPEN, block.shape)[0]
        name = next((n for n, view in views.items() if view.is_bare and view.parts == (block.variable,)), "")
        partners = [[slot.view.variables for slot in tensor.slots] for tensor in tensors]
        is_free = all(all(own) and len(set(own)) == len(own) for own in partners if (name,) in own)
        is_whole = not others and np.array_equal(patch.rows, [np.arange(block.shape[1])])
        if name and is_free and is_whole and block.shape[0] < block.shape[1]:
            return name
    return ""


def _carrier(tensor: PlannedTensor, tensors: Sequence[PlannedTensor]) -> int | None:
    names = [name for other in tensors for slot in other.slots for name in slot.view.variables]
    private = [
        n for n, slot in enumerate(tensor.slots) if [names.count(v) for v in slot.view.variables] == [1]
    ]
    return tensor.carrier if tensor.carrier in private else private[0] if private else None


def is_nonnegative(expr: MatrixExpr, model: Model) -> bool:
    boxes = [r for r in model.constraints if isinstance(r.rule, Box) and r.rule.is_nonnegative]
    if any(identity(r.target) == identity(expr) for r in boxes):
        return True
    covered = {
        r.target.unknowns[0]
        for r in boxes
        if selects_entries(r.target) and r.target.shape == r.target.parts[0].shape
    }
    return all(
        np.isrealobj(p.values) and (p.values >= 0).all() if isinstance(p, Known) else p in covered
        for p in expr.parts
    )


def _families(
    indeterminacies: Indeterminacies, tensors: Sequence[PlannedTensor], is_unique: bool
) -> tuple[Family, ...]:
    """If the relaxed problem `is_unique`, matrices take the order of the tensors that they follow."""
    model = indeterminacies.model
    sides = [indeterminacies.behind(side) for each in model.couplings for side in (each.left, each.right)]
    has_followers = (
        is_unique
        and sum(len(term.modes) > 2 for term in model.terms) == 1
        and all(side and side == indeterminacies.columns[side[0].unknown.name] for side in sides)
    )
    if has_followers and not _with_roles(indeterminacies, tensors, counts_ties=False):
        return ()
    firm = {
        name
        for term, tensor in zip(model.terms, tensors, strict=True)
        for slot in tensor.slots
        for name in slot.view.variables
        if len(term.modes) > 2 or not is_unique
    }
    families = _with_roles(indeterminacies, tensors, counts_ties=True)
    return tuple(family for family in families if any(name in firm for (name,) in family.variables))


def _with_roles(
    indeterminacies: Indeterminacies, tensors: Sequence[PlannedTensor], counts_ties: bool
) -> tuple[Family, ...]:
    names = [{name for slot in tensor.slots for name in slot.view.variables} for tensor in tensors]
    sharing = np.array([[bool(a & b) for b in names] for a in names])
    labels = connected(len(tensors), *np.nonzero(sharing))
    families = []
    for label in range(labels.max() + 1):
        members = np.flatnonzero(labels == label).tolist()
        if any(not slot.view.variables for number in members for slot in tensors[number].slots):
            continue  # a known factor has set the order already
        roles = [
            tuple(_role(indeterminacies, n, component, members, counts_ties) for n in members)
            for component in range(tensors[members[0]].rank)
        ]
        if len(set(roles)) > 1:
            variables = sorted(set().union(*(names[n] for n in members)))
            families.append(Family(tuple((name,) for name in variables), tuple(map(roles.index, roles))))
    return tuple(families)


def _role(
    indeterminacies: Indeterminacies, number: int, component: int, members: list[int], counts_ties: bool
) -> Hashable:
    """Equal for components of a tensor that can trade places without changing the model."""
    term, columns = indeterminacies.model.terms[number], indeterminacies.components[number, component]
    if len(columns) < len(factor_names(term)) or any(len(factor.unknowns) > 1 for factor in term.factors):
        return component
    return tuple(
        column.signature
        if not (column.is_tied and counts_ties)
        and all(use.term in members and use.component == component for use in column.uses)
        else (column.unknown.name, column.index)
        for column in columns
    )
