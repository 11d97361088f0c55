"""The scores, coloured by a column of the sample log."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cpdsl.report.axes import MOST_CATEGORIES, along, places
from cpdsl.report.drawing import GREY, PALETTE, SEQUENTIAL, Figure, Series, colour_of, linear, panel, real
from cpdsl.report.error_bars import between, ends_of, error_caption
from cpdsl.report.loadings import MOST_COMPONENTS, component_name
from cpdsl.workbench.session import Session
from cpdsl.workbench.views.pictures import figure_json

_CLASSES = 5  # of a column of numbers


def _groups(cells: Sequence[str]) -> list[tuple[str, str, np.ndarray]]:
    """The name, colour and rows of each group: by word, or by size where there are many numbers."""
    counts, texts = Counter(cell for cell in cells if cell), np.array(cells, dtype=object)
    try:
        numbers = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    except ValueError:
        numbers = np.zeros(0)
    if len(counts) >= len(PALETTE) and np.isfinite(numbers).any():
        edges = np.unique(np.quantile(numbers[np.isfinite(numbers)], np.linspace(0, 1, _CLASSES + 1)))
        classes = np.where(np.isfinite(numbers), np.digitize(numbers, edges[1:-1]), -1)
        groups = [
            (f"{edges[at]:.4g} to {edges[at + 1]:.4g}", SEQUENTIAL[2 * at], classes == at)
            for at in range(len(edges) - 1)
        ]
    else:
        usual = sorted(cell for cell, _ in counts.most_common(len(PALETTE) - 1))
        groups = [(cell, colour_of(at), texts == cell) for at, cell in enumerate(usual)]
    rest = ~np.any([np.zeros(len(cells), bool), *(rows for _, _, rows in groups)], axis=0)
    return [*groups, *[("other", GREY, rest)] * bool(rest.any())]


def scores(session: Session, tensor: str, column: str = "", pair: Sequence[int] = (0, 1)) -> dict[str, Any]:
    """Each component by sample, and two against each other, coloured by a column of the log."""
    result = session.required_fit().result
    fitted = result.tensor(tensor)
    mode, axis = fitted.modes[fitted.roles.sample], fitted.axes[fitted.roles.sample]
    values = real(result.factors(tensor)[fitted.roles.sample][:, :MOST_COMPONENTS])
    names = np.array(axis.names(), dtype=object)
    step = result.memories[tensor].step("sample_log") if tensor in result.memories else None
    log = step.by_sample if step else {}
    groups = _groups([str(log[column].get(name, "")) for name in names]) if column in log else []

    def points(x: np.ndarray, y: np.ndarray, colour: str) -> list[Series]:
        parts = groups or [("", colour, np.ones(len(names), bool))]
        return [Series("points", x[rows], y[rows], own, names[rows].tolist()) for _, own, rows in parts]

    rank, order = values.shape[1], along(mode, axis, False)
    x = places(axis) if axis.size > MOST_CATEGORIES else np.arange(1.0, axis.size + 1)
    factor, rows = fitted.factor_names[fitted.roles.sample], fitted.factor_rows[fitted.roles.sample]
    ends = None if fitted.weights_name else ends_of(result, factor)
    whiskers = partial(between, x, ends, rows=slice(None) if rows is None else rows)
    panels = [
        panel(
            component_name(result[fitted.factor_names[0]], at),
            order,
            "score",
            whiskers(at) + points(x, y, colour_of(at)),
        )
        for at, y in enumerate(values.T)
    ]
    one, other = (min(at, rank - 1) for at in pair)
    across = linear(f"component {one + 1}", [0.0, values[:, one]])
    paired = panel(
        "", across, f"component {other + 1}", points(values[:, one], values[:, other], PALETTE[-1])
    )
    legend = [(name, colour) for name, colour, _ in groups]
    found = [
        Figure(
            "scores",
            "loadings",
            f"Scores by {mode}",
            error_caption(result, [factor] * (ends is not None)),
            panels,
            legend,
        ),
        Figure("pair", "loadings", "Two components against each other", "", [paired], legend),
    ]
    return {
        "rank": rank,
        "columns": list(log),
        "figures": [figure_json(each, lambda _: tensor) for each in found[: 1 + (rank > 1)]],
    }
