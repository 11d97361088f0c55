"""The noise that was estimated by row, and whether counts vary as counts do."""

from collections.abc import Iterator

import numpy as np

from cpdsl.assess.fit import Fit
from cpdsl.result import Finding, Result, Table

_OVERDISPERSED = 2.0  # error bars are then 40% too short


def noise_tables(result: Result) -> dict[str, Table]:
    tables = {}
    for name, tensor in result.tensors.items():
        for mode, levels in tensor.estimated_levels.items():
            word = tensor.modes[mode]
            cells = np.where(tensor.observed[mode], levels, np.nan)[:, None]
            note = f"To state these levels, load this table as a known e and write sd({name}, {word}) = e."
            title = f"Noise of {name} by {word}"
            tables[f"noise_{name}_{word}"] = Table(
                (word, "sd"), tensor.axes[mode].names(), cells, title, note
            )
    return tables


def overdispersed(fit: Fit) -> Iterator[Finding]:
    if fit.dispersion and fit.dispersion > _OVERDISPERSED:
        name = fit.term.name
        message = (
            f"The residuals of {name} vary {fit.dispersion:.3g} times as much as counts do, so the cells are"
            " weighted wrongly and the fit is less precise than it seems."
        )
        remedy = f"Try a higher rank, or sd({name}) = estimate(signal) in place of poisson({name})."
        yield fit.finding("overdispersed", message, remedy)
