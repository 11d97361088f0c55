"""A few cells of one sample that took a component, or that make up most of its residual."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cpdsl import tree
from cpdsl.assess.components import named
from cpdsl.assess.fit import Excerpt, Fit, median
from cpdsl.data.spikes import spikes_in
from cpdsl.kernels import shrinkage
from cpdsl.result import Edit, Finding
from cpdsl.result.slices import by_column, multiply_out
from cpdsl.wording import listed

_FEW = 6  # cells
_NEARLY_ALL = 0.9
_SMALLEST_SAMPLE = 20 * _FEW
_MATTERS = 0.05  # of what the weakest component adds to an average sample


def spikes(fit: Fit, worst: Sequence[Excerpt]) -> Iterator[Finding]:
    """`worst` are the samples that are fitted worst."""
    sample, shape = fit.sample, fit.term.data.shape
    if math.prod(shape) < _SMALLEST_SAMPLE * shape[sample] or not fit.can_read_samples:
        return
    found, components = [], []
    columns = [shrinkage.squares(each) for each in by_column(fit.factors)]
    shares = (each.max(axis=-1) / np.maximum(each.sum(axis=-1), 1e-300) for each in columns)
    peak_shares = math.prod(own if own.ndim == 1 else own.max(axis=0) for own in shares)
    for component in np.flatnonzero(peak_shares > 0.5 / _FEW):
        excerpt = fit.samples([columns[sample][component].argmax()])
        own = multiply_out([factor[..., [component]] for factor in excerpt.factors], fit.sample)
        own = np.abs(own) ** 2 * (excerpt.weights > 0)
        is_few = np.sort(own, axis=None)[-_FEW:].sum() > _NEARLY_ALL * fit.sizes[component]
        if is_few and (spike := _spike(fit, excerpt, own)):
            found.append(spike)
            components.append(component)
    least = _MATTERS * fit.weakest / shape[sample]
    usual = median(fit.mean_losses[sample]) / fit.sparseness
    for excerpt in () if found or fit.noise.robust else worst:
        if excerpt.squares.max() > max(least / _FEW, 50 * usual, fit.rounding):
            spike = _spike(fit, excerpt, excerpt.squares)
            found += [spike] if spike and excerpt.squares[*spike[1].T].sum() > least else []
    if not found:
        return
    names = tuple(dict.fromkeys(fit.names([excerpt.rows[sample][0] for excerpt, *_ in found])))
    places = "; ".join(dict.fromkeys(_place(fit, excerpt, cells) for excerpt, cells, _ in found))
    edits = tuple(dict.fromkeys(edit for *_, edit in found))
    message = f"{fit.term.name} has a spike that distorts the fit: {places}."
    if components:
        message = f"A spike, and no compound, makes {named(components)} of {fit.term.name}: {places}."
    remedy = f"Add the step {listed([edit.text for edit in edits])}."
    if fit.noise.robust:  # which would have ignored it, but for a component to spare
        remedy, edits = "Lower the rank.", (Edit("rank", str(max(fit.term.rank - len(components), 1))),)
    yield fit.finding("spike", message, remedy, components, samples=names, edits=edits)


def _spike(fit: Fit, excerpt: Excerpt, squares: np.ndarray) -> tuple[Excerpt, np.ndarray, Edit] | None:
    """The cells that hold most of these squares, the greatest first, and the step that removes them."""
    sample, axes = fit.sample, fit.tensor.axes
    if (mass := fit.tensor.roles.mass) is not None:
        by_ion = np.moveaxis(squares, mass, 0).reshape(axes[mass].size, -1).sum(axis=1)
        if by_ion.max() < _NEARLY_ALL * by_ion.sum():  # several ions at once are a compound
            return None
    removable = np.zeros(squares.shape, dtype=bool)
    ordered = [at for at, axis in enumerate(axes) if at != sample and (axis.labels is None or axis.measured)]
    if ordered and not np.iscomplexobj(excerpt.data):
        removable = spikes_in(np.where(excerpt.weights > 0, excerpt.data, np.nan), ordered)
    is_spiky, is_high = squares[removable].sum() > squares.sum() / 2, squares > squares.max() / 20
    cells = np.argwhere(is_high)[np.argsort(-squares[is_high], kind="stable")]
    rows = [sorted(set(own)) for own in cells.T.tolist()]
    is_compact = len(cells) <= _FEW and math.prod(map(len, rows)) <= 2 * _FEW
    if is_spiky and (removable[is_high].all() or not is_compact):
        return excerpt, cells[removable[*cells.T]], Edit("step", "remove_spikes()")
    if is_compact and (is_spiky or squares[is_high].sum() > _NEARLY_ALL * squares.sum()):
        chosen = (selection(fit, mode, excerpt.rows[mode][own]) for mode, own in enumerate(rows))
        return excerpt, cells, Edit("step", f"mask({', '.join(chosen)})")
    return None


def selection(fit: Fit, mode: int, rows: np.ndarray) -> str:
    """As a step writes these rows: by label, else by value, else by position."""
    axis, names = fit.tensor.axes[mode], fit.names(rows, mode)
    if axis.labels is not None:
        names = tuple(str(tree.Text(name)) for name in names)
    elif axis.values is not None:
        names = tuple(f"{name}..{name}" for name in names)
    return f"{fit.term.modes[mode]}={names[0] if len(names) == 1 else '[' + ', '.join(names) + ']'}"


def _place(fit: Fit, excerpt: Excerpt, cells: np.ndarray) -> str:
    by_mode = []
    for mode, (name, axis) in enumerate(zip(fit.term.modes, fit.tensor.axes, strict=True)):
        rows = listed(fit.names(excerpt.rows[mode][np.unique(cells[:_FEW, mode])], mode))
        by_mode.append(f"{name} {rows} {axis.unit if axis.labels is None else ''}".rstrip())
    return f"{by_mode.pop(fit.sample)}, at {', '.join(by_mode)}"
