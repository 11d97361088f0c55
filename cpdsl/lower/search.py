"""The starts and the stages of the search that a model needs."""

import math
from collections.abc import Sequence

import numpy as np

from cpdsl.constraints.cross_product import SharedCrossProduct
from cpdsl.errors import mistake
from cpdsl.ir import Model, Settings
from cpdsl.lower.exprs import tidy
from cpdsl.lower.stages import STAGES
from cpdsl.plan import Block, Decision, Given, PlannedTensor, Relaxation, Search, fully_given
from cpdsl.thresholds import LIMITS
from cpdsl.wording import counted


def _is_convex(block: Block) -> bool:
    rules = [*filter(None, [block.own]), *(each.rule for each in block.admm_constraints)]
    return block.update != "pursuit" and not block.slice_rule and all(rule.convex for rule in rules)


def _cells(tensor: PlannedTensor) -> int:
    return math.prod(tensor.cells.weighted.shape)


def _multiplications(tensor: PlannedTensor) -> float:
    """In one MTTKRP with its Gram matrices. A pass over a file always counts as costly."""
    values, weights = tensor.cells.weighted, tensor.cells.weights
    grams = 0 if weights is None else math.prod(weights.shape) * tensor.summed_rank**2
    count = (_cells(tensor) * tensor.summed_rank + grams) * (4 if values.dtype.kind == "c" else 1)
    return count if isinstance(values, np.ndarray) else math.inf


def _allows_gevd(tensor: PlannedTensor, is_pooled: bool) -> bool:
    """Its surrogate must be a small tensor whose cells count alike, as they do once all gaps are filled
    in.
    """
    shape, core, weights = tensor.cells.weighted.shape, tensor.core_shape, tensor.cells.weights
    is_even = bool(tensor.correlation) or (weights is None and tensor.loss.is_quadratic)
    is_filled = core is not None and all(size < n for size, n in zip(core, shape, strict=True))
    return (
        len(shape) > 2
        and (is_pooled or not tensor.added)
        and (is_even or is_filled)
        and (core is not None or _cells(tensor) <= LIMITS.algebraic_cells)
    )


def _allows_rough_baselines(model: Model) -> bool:
    """Counts would be counts no longer, and complex peaks have no side to stand on."""
    terms = [term for term in model.terms if term.is_baseline]
    return bool(terms) and all(
        isinstance(term.data.values, np.ndarray) and np.isrealobj(term.data.values) and not term.noise.counts
        for term in terms
    )


def _noise_gain(tensors: Sequence[PlannedTensor]) -> float:
    """The best rank-one fit to white noise takes about (Σ √size)² cells' worth, over the modes' sizes."""
    reach = sum(sum(map(math.sqrt, tensor.cells.weighted.shape)) ** 2 for tensor in tensors)
    return min(reach / sum(map(_cells, tensors)), LIMITS.idle_share)


def has_one_minimum(model: Model, blocks: Sequence[Block]) -> bool:
    uses = [factor for term in model.terms for factor in term.factors if factor.unknowns]
    return len(blocks) == len(uses) == 1 and _is_convex(blocks[0])


def _is_tied(model: Model, blocks: Sequence[Block]) -> bool:
    return model.settings.method == "auto" and any(block.is_tied for block in blocks)


def _is_random(model: Model, blocks: Sequence[Block], given: Sequence[Given]) -> bool:
    return model.settings.method == "auto" and not given and not has_one_minimum(model, blocks)


def _is_multiset(model: Model, blocks: Sequence[Block], given: Sequence[Given]) -> bool:
    is_untied = any(term.has_untied_slices and not term.is_baseline for term in model.terms)
    return is_untied and _is_random(model, blocks, given)


def _baselines(model: Model) -> set[str]:
    return {u.name for term in model.terms if term.is_baseline for f in term.factors for u in f.unknowns}


def _unset(model: Model, blocks: Sequence[Block], given: Sequence[Given]) -> list[Block]:
    """What a start must find. Given the components, a baseline is a truncated SVD of what they leave."""
    return [block for block in blocks if block.variable not in fully_given(given) | _baselines(model)]


def search_for(
    model: Model,
    tensors: Sequence[PlannedTensor],
    blocks: Sequence[Block],
    given: Sequence[Given],
    relaxation: Relaxation | None,
    steps: list[Decision],
) -> Search:
    _require_suitable_method(model, tensors, blocks)
    settings = model.settings
    is_tied, is_multiset = _is_tied(model, blocks), _is_multiset(model, blocks, given)
    usual = LIMITS.purest_starts + 2 * bool(relaxation) if is_tied else LIMITS.starts
    starts = _starts(model, blocks, given, usual, steps)
    stages = _stages(model, tensors, blocks, given, relaxation, starts)
    for group, names in stages.items():
        steps += (Decision(f"{group.removesuffix('s').capitalize()} ({n})", *STAGES[n]) for n in names)
    has_floor = is_tied or is_multiset
    same_cost, slack = _noise_floor(model, blocks, is_tied) if has_floor else (LIMITS.same_cost, 0.0)
    return Search(
        starts,
        settings.seed,
        settings.tolerance,
        settings.max_iterations,
        settings.method,
        settings.method_options,
        same_cost,
        slack,
        noise_gain=_noise_gain(tensors),
        is_multiset=is_multiset,
        **stages,
    )


def _starts(
    model: Model, blocks: Sequence[Block], given: Sequence[Given], usual: int, steps: list[Decision]
) -> int:
    settings, unset = model.settings, _unset(model, blocks, given)
    starts, reason = settings.starts or usual, f"Seed {settings.seed} makes them repeatable."
    if given and len(unset) <= 1 and all(map(_is_convex, unset)):
        starts, reason = 1, "The starting values leave nothing to chance."
    elif has_one_minimum(model, blocks):
        starts, reason = 1, "Only one matrix is free, so every start would be the same after one update."
    until = f"until the cost changes by less than {settings.tolerance:g} of itself, or diverges"
    which = counted(starts, "start") + f" of {settings.method}" * (settings.method != "auto")
    decision = f"{which}, {until}; at most {counted(settings.max_iterations, 'sweep')}."
    steps.append(Decision("Search", decision, reason))
    return starts


def _noise_floor(model: Model, blocks: Sequence[Block], is_tied: bool) -> tuple[float, float]:
    """`Search.same_cost` and `Search.resolution`.

    Each free entry takes up about one cell's noise, so starts that differ by half of it all beat the truth.
    """
    cells = sum(term.data.survey.observed for term in model.terms)
    free = sum(math.prod(b.shape) for b in blocks if b.slices > 1 and b.update != "alignment")
    slack = float(np.clip(free / max(cells - free, 1), 2 * LIMITS.same_profiles, LIMITS.most_slack))
    same_cost = min(slack / 2, LIMITS.idle_share) if is_tied else LIMITS.same_profiles
    finest = 0.01 * any(block.admm_constraints for block in blocks)  # ADMM only creeps beyond that
    return same_cost, slack * float(np.clip(model.settings.tolerance / Settings().tolerance, finest, 1))


def _stages(
    model: Model,
    tensors: Sequence[PlannedTensor],
    blocks: Sequence[Block],
    given: Sequence[Given],
    relaxation: Relaxation | None,
    starts: int,
) -> dict[str, tuple[str, ...]]:
    """For each group of `Search`, the stages that apply, in order."""
    settings, updates = model.settings, {block.update for block in blocks}
    is_auto, is_random = settings.method == "auto", _is_random(model, blocks, given)
    has_unset, is_pooled = bool(_unset(model, blocks, given)), bool(relaxation and relaxation.is_pooled)

    is_compressed = any(tensor.core_shape for tensor in tensors)
    is_majorised = any(tensor.correlation or not tensor.loss.is_quadratic for tensor in tensors)
    has_counts = any(tensor.count_scales for tensor in tensors)
    has_surrogate = is_compressed or is_majorised or has_counts

    has_core = is_random and any(_allows_gevd(tensor, is_pooled) for tensor in tensors)
    has_slices, is_shifted = any(block.slices > 1 for block in blocks), "alignment" in updates
    is_tied, is_multiset = _is_tied(model, blocks), _is_multiset(model, blocks, given)
    has_floor = is_tied or is_multiset
    is_sum = sum(not term.is_baseline for term in model.terms) > 1  # the wrong term may hold a compound

    may_spare = is_auto and not has_slices and settings.tolerance >= Settings().tolerance
    may_spare &= all(factor.unknowns for term in model.terms for factor in term.factors)
    groups = {
        "surrogate": {
            "majorisation": is_majorised,
            "rough_baseline": is_random and not is_pooled and _allows_rough_baselines(model),
            "chi_square": has_counts,
            "compression": is_compressed,
            "core_growth": settings.compress == "auto"
            and any(t.core_shape and _cells(t) > LIMITS.growing_cells for t in tensors),
        },
        "initialisers": {
            "gevd": has_core,
            "orthogonalised": has_core and starts > 1 and not any(block.sign for block in blocks),
            "purest_rows": has_floor and has_unset,
            "slice_eigenvectors": is_auto and has_slices and not (is_shifted or is_multiset) and has_unset,
            "given_values": bool(given),
            "relaxed_fit": bool(relaxation),
            "pooling": is_pooled,
            "relaxed_bound": bool(relaxation and relaxation.is_unique) and starts > 1,
            "permutation_search": bool(relaxation and relaxation.families),
            "variable_projection": bool(relaxation and relaxation.curves),
        },
        "descent": {
            "momentum": is_auto or settings.method == "proximal_gradient",
            "mixing": is_auto and len(tensors) == 1 and (not has_slices or bool(relaxation)),
            "racing": is_auto and starts > 1,
            "joint_steps": is_auto and not has_slices and ("gauss_newton" in updates or len(model.terms) > 1),
            "noise_floor": has_floor,
            "adjournment": is_random and ("gauss_newton" in updates or not has_slices),
            "spare_components": may_spare,
            "direct_fitting": any(isinstance(term.slice_rule(), SharedCrossProduct) for term in model.terms),
        },
        "refiners": {
            "reinitialise_dead": is_auto and bool(given),
            "flip_signs": is_random
            and "procrustes" in updates
            and not all(block.sign for block in blocks if block.slices == 1),
            "redraw_each": is_random and starts > 1 and (is_sum or not is_multiset),
            "redraw_weakest": is_random,
            "restore_order": is_random and is_shifted and starts > 1,
            "swap_atoms": "pursuit" in updates and not given,
        },
        "finishers": {
            "full_data": has_surrogate,
            "gradient_correction": is_auto
            and is_compressed
            and not (is_majorised or has_counts)
            and sum(map(_multiplications, tensors)) > LIMITS.costly,
            "level_baseline": is_auto and bool(_baselines(model)),
            "restore_feasibility": any(block.admm_constraints for block in blocks),
        },
        "checks": {
            "check_surrogate": is_auto and starts > 1 and has_surrogate,
            "more_starts": is_auto and starts > 1 and settings.starts is None,
        },
    }
    return {group: tuple(name for name in wanted if wanted[name]) for group, wanted in groups.items()}


def _require_suitable_method(model: Model, tensors: Sequence[PlannedTensor], blocks: Sequence[Block]) -> None:
    method, origin = model.settings.method, model.settings.origin
    span = origin.span if origin else None
    if method.startswith("unit_gradient") and not _has_free_factors(model, blocks):
        message = f"{method} fits one tensor whose factors are all free, and finds the weights itself."
        raise mistake("method", message, "Use method=auto.", span)
    if method != "auto" and any(tensor.count_scales for tensor in tensors):
        message = f"{method} minimises squares, and cannot fit counts."
        raise mistake("method", message, "Use method=auto with poisson(...).", span)


def _has_free_factors(model: Model, blocks: Sequence[Block]) -> bool:
    term, *others = model.terms
    exprs = [tidy(factor) for factor in term.factors]
    is_bare = all(len(each.parts) == 1 and each.rows is None and each.columns is None for each in exprs)
    is_free = len(blocks) == len(exprs) and all(block.slices == 1 for block in blocks)
    return is_bare and is_free and not (others or model.couplings or term.weights)
