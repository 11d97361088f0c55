"""crop, exclude and mask: the steps that take data out."""

from dataclasses import dataclass

import numpy as np

from cpdsl import arguments, tree
from cpdsl.data.prepare import step
from cpdsl.data.prepare.grids import extent
from cpdsl.data.prepare.names import Names
from cpdsl.data.prepare.selection import Selection, selected_as_read, selected_in_slices, selection
from cpdsl.data.prepare.slabwise import part
from cpdsl.data.prepare.step import Scope, Step
from cpdsl.data.prepare.work import Work
from cpdsl.errors import mistake
from cpdsl.wording import listing


def _chosen(work: Work, mode: int, parts: Selection) -> np.ndarray:
    """A flag for each row as read. Among new samples, only those of the same name count."""
    chosen = work.learned(f"rows{mode}", lambda: selected_as_read(work, mode, parts))
    if mode != work.sample:
        return chosen
    labels = work.axes_as_read[mode].labels
    names = work.learned_fact(
        "samples", lambda: [labels[row] for row in np.flatnonzero(chosen)] if labels else []
    )
    if work.samples != "new":
        return chosen
    chosen = np.zeros(work.axes_as_read[mode].size, dtype=bool)
    index = Names(labels or ())
    for name in names:
        looseness, rows = index.find(name)
        chosen[rows] |= looseness <= 1
    return chosen


def _cut(work: Work, selections: dict[int, Selection], keep: bool) -> str:
    notes = []
    for mode, parts in selections.items():
        name = work.modes[mode]
        if mode == work.data.ragged_mode:
            notes.append(_cut_slices(work, mode, parts, keep))
            continue
        chosen = _chosen(work, mode, parts)
        if mode == work.sample and not keep:
            work.excluded |= chosen
        if mode == work.sample and work.samples != "fitted":
            continue  # whoever supplies a sample wants its scores
        stays = chosen[work.origins[mode]] == keep
        if not stays.any():
            raise mistake("nothing-left", f"No {name} is left after this step.", "Check the selection.")
        gone = work.axes_as_read[mode].take(work.origins[mode][~stays])
        gone_names = (
            gone.names() if gone.labels or gone.values is not None else work.origins[mode][~stays] + 1
        )
        work.take(mode, np.flatnonzero(stays))
        if keep:
            notes.append(f"{name} to {extent(work.data.axes[mode])}")
        else:
            notes.append(f"{gone.size} of {len(stays)} in {name} ({listing(list(map(str, gone_names)), 20)})")
    return "; ".join(notes) or "all of these samples are kept"


def _cut_slices(work: Work, mode: int, parts: Selection, keep: bool) -> str:
    def rows() -> list[np.ndarray]:
        return [np.flatnonzero(chosen == keep) for chosen in selected_in_slices(work, mode, parts)]

    if empty := [place for place, own in enumerate(rows()) if not len(own)]:
        which = listing([work.data.axes[0].names()[place] for place in empty])
        error = mistake("nothing-left", f"No {work.modes[mode]} is left in {which}.", "Check the selection.")
        if work.sample != 0:
            raise error
        work.cannot_prepare(empty, error)
    work.take_from_slices(rows())
    sizes = [axis.size for axis in work.data.slice_axes]
    return f"{work.modes[mode]} to between {min(sizes)} and {max(sizes)} rows in a slice"


def crop(work: Work, selections: dict[int, Selection]) -> str:
    return _cut(work, selections, keep=True)


def exclude(work: Work, selections: dict[int, Selection]) -> str:
    return _cut(work, selections, keep=False)


@dataclass(frozen=True, eq=False)
class _Mask:
    region: tuple[np.ndarray, ...]
    values: tuple[complex, ...]
    above: float | None
    below: float | None

    def __call__(self, slab: np.ndarray, rows: slice) -> np.ndarray:
        by_value = bool(self.values) or self.above is not None or self.below is not None
        hidden = np.isin(slab, self.values) if by_value else np.array(True)
        if self.above is not None:
            hidden |= slab > self.above
        if self.below is not None:
            hidden |= slab < self.below
        for inside in self.region:
            hidden = hidden & part(inside, rows)
        return np.where(hidden, np.nan, slab)


def mask(
    work: Work,
    selections: dict[int, Selection],
    value: tuple[complex, ...] = (),
    above: float | None = None,
    below: float | None = None,
) -> str:
    limits = {word: limit for word, limit in (("above", above), ("below", below)) if limit is not None}
    if value or limits:
        work.refuse_after(["scaled", "centred"], "the cells no longer hold the values that were measured")
    if limits and work.data.values.dtype.kind == "c":
        raise mistake("not-real", "Complex values are neither above nor below a number.", "Mask by region.")
    if above is not None and below is not None and above < below:
        message = f"Every value is above {above:g} or below {below:g}."
        raise mistake("nothing-left", message, "Swap them: cells outside the two limits are masked.")
    region, places = [], []
    for mode, parts in selections.items():
        if mode == work.data.ragged_mode:
            flags = selected_in_slices(work, mode, parts)
            inside = np.array([np.pad(own, (0, work.data.shape[mode] - len(own))) for own in flags])
            region.append(work.spread(inside, 0, mode))
            places.append(f"part of {work.modes[mode]}")
        else:
            inside = _chosen(work, mode, parts)[work.origins[mode]]
            region.append(work.spread(inside, mode))
            names = work.data.axes[mode].names()
            which = listing([names[row] for row in np.flatnonzero(inside)], 3) or "(none here)"
            places.append(f"{work.modes[mode]} {which}")
    # A placeholder such as 9.99 in a single-precision file is not the double 9.99.
    placeholders = (
        *value,
        *(float(np.float32(v.real)) for v in value if not v.imag and 1e-37 < abs(v) < 3e38),
    )
    work.apply(_Mask(tuple(region), placeholders, above, below))
    tests = [*(f"equal to {v:g}" for v in value), *(f"{word} {limit:g}" for word, limit in limits.items())]
    where = f"in {'; '.join(places)}" if places else ""
    return " ".join(filter(None, ["cells", " or ".join(tests), where]))


def _numbers(node: tree.Expression, scope: Scope) -> tuple[complex, ...]:
    items = node.items if isinstance(node, tree.Items) else (node,)
    if not items:
        raise step.bad_value(node, "Write the values to mask.")
    return tuple(arguments.number(item, scope.params) for item in items)


STEPS = (
    Step("crop", "Keep only the selected rows of each named mode.", crop, by_mode=selection),
    Step("exclude", "Drop the selected rows of each named mode.", exclude, by_mode=selection),
    Step(
        "mask",
        "Make cells missing, by their value, their region or both.",
        mask,
        {"value": _numbers, "above": step.real, "below": step.real},
        by_mode=selection,
    ),
)
