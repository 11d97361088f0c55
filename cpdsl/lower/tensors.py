"""Each data term as the engine's tensor: its slots, and the core that its starts run on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from cpdsl.dataset import SLAB_BYTES
from cpdsl.ir import MatrixExpr, Settings, Term
from cpdsl.lower.exprs import view_of
from cpdsl.lower.layout import layout_of
from cpdsl.lower.weigh import Weighed, require_memory
from cpdsl.plan import Decision, PlannedTensor, Slot
from cpdsl.summands import summands
from cpdsl.thresholds import LIMITS
from cpdsl.wording import sized


def slots_of(term: Term, weighed: Weighed, exprs: Sequence[MatrixExpr]) -> tuple[Slot, ...]:
    """`exprs` are the term's factors, and then its weights if it has any."""
    layout = layout_of(term, weighed.stacking)
    slots = (
        layout.slot(
            n, expr.take(rows=weighed.kept_rows.get(n)), weighed.row_scales.get(n), weighed.whiteners.get(n)
        )
        for n, expr in enumerate(exprs[: len(term.modes)])
    )
    return (*slots, *(Slot(view_of(weights), 0, (1, 1)) for weights in exprs[len(term.modes) :]))


def summed(tensors: Sequence[PlannedTensor]) -> tuple[PlannedTensor, ...]:
    """From one for each summand, one for each tensor."""
    groups = (list(group) for _, group in groupby(tensors, key=lambda tensor: tensor.name))
    return tuple(replace(first, added=tuple(added)) for first, *added in groups)


def core_shape(
    term: Term, weighed: Weighed, settings: Settings, memory: int | None, steps: list[Decision]
) -> tuple[int, ...] | None:
    term = replace(term, rank=sum(each.rank for each in summands(term)))
    core, reason = _choose_core(term, weighed, settings)
    shape, values = weighed.cells.weighted.shape, weighed.cells.weighted
    if not isinstance(values, np.ndarray):
        vectors = 5 * (core[0] if core else term.rank * min(settings.starts or LIMITS.starts, LIMITS.batch))
        needed = vectors * math.prod(shape[1:]) * values.dtype.itemsize + 4 * max(
            SLAB_BYTES, math.prod(shape[1:]) * 8
        )
        require_memory(term, needed, memory, "several of its first mode's rows must be held at once")
        reason += " It stays on disk and is read in slabs."
    if core is None:
        steps.append(Decision("Compression", f"{term.name} is not compressed.", reason))
        return None
    decision = f"{term.name} has a {sized(core)} core."
    steps.append(Decision("Compression", decision, reason))
    return core


def _choose_core(term: Term, weighed: Weighed, settings: Settings) -> tuple[tuple[int, ...] | None, str]:
    shape, weights = weighed.cells.weighted.shape, None if weighed.correlation else weighed.cells.weights
    if not term.noise.loss.is_quadratic:  # it gives every cell a weight of its own
        weights = np.broadcast_to(1.0, shape)
    declared = layout_of(term).compressible_modes()
    if isinstance(sizes := settings.compress, tuple) and len(sizes) == len(term.modes):
        asked = tuple(
            min(n, sizes[declared[mode]]) if mode in declared else n for mode, n in enumerate(shape)
        )
        return asked, "The model asks for that size."
    if settings.compress == "off" or settings.method != "auto":
        return (
            None,
            "The model turns it off." if settings.compress == "off" else "A named method runs as published.",
        )
    cells, survey = math.prod(shape), term.data.survey
    modes = set(declared)
    reason = "Factors stay in their own space, so every constraint holds there."

    def core_on(modes: set[int]) -> tuple[int, ...]:
        return tuple(
            min(n, LIMITS.core_length(term.rank)) if mode in modes else n for mode, n in enumerate(shape)
        )

    if weights is not None:
        even = {mode for mode in modes if weights.shape[mode] == 1}
        if 3 * math.prod(core_on(even)) <= cells:
            modes, reason = even, "Those modes do not change which cells count, so the mask stays exact."
        elif len(shape) == 2:  # as stacked slices are too
            return None, "Its cells do not all count alike, and a rough fit cannot fill a matrix's gaps."
        elif term.baseline and survey.observed < cells:
            return (
                None,
                "Beside a baseline, a rough fit would fill its gaps too roughly to show the compounds.",
            )
        elif cells < LIMITS.small_masked_cells or survey.observed < LIMITS.sparsest * cells:
            return None, "Its cells' weights change along every mode, and it is small or mostly missing."
        else:
            has_gaps = survey.observed_by_cell is not None and not survey.observed_by_cell.all()
            modes = modes & {0} if has_gaps else modes
            reason = "For the starts alone, a rough fit stands in for the cells that only some rows lack."
    if cells < LIMITS.small_cells or 1.5 * math.prod(core_on(modes)) > cells:
        return None, "It is too small to gain from it."
    return core_on(modes), reason
