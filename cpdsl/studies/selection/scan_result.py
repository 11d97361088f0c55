"""What a scan hands back: its table, its advice and the spectra of every model that it tried."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cpdsl.report.drawing import PALETTE, Figure, Series, categories, linear, panel
from cpdsl.report.loadings import spectra_figure
from cpdsl.report.svg import sheet
from cpdsl.result import NamedMatrix, Result, Table, printable
from cpdsl.result.names import distinct_name
from cpdsl.result.table import as_text
from cpdsl.store import writing_into
from cpdsl.store.tables import write_table
from cpdsl.studies.selection.trials import Trial

_CORE, _STABILITY, _HELD_OUT = "core consistency (%)", "stability", "held-out error (%)"
_MOST_DRAWN = 12  # models in the figure of spectra


@dataclass(frozen=True, eq=False)
class Scan:
    name: str  # "rank", or the param
    table: Table
    recommended: int | float | None
    reasons: tuple[str, ...]
    results: Mapping[float, Result]  # the fit of each value

    @property
    def advice(self) -> str:
        choice = (
            "No recommendation."
            if self.recommended is None
            else f"Recommended: {self.name} = {self.recommended:g}"
        )
        return "\n".join(map(printable, [choice, *(f"  {reason}" for reason in self.reasons)]))

    def __str__(self) -> str:
        text = as_text(self.table, {_CORE: ".1f", _STABILITY: ".3f", _HELD_OUT: ".4g"}, ".4f")
        return f"{text}\n{self.table.note}\n\n{self.advice}"

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes scan.csv, scan.svg and scan.txt, and the spectra as tables and as spectra.svg."""
        with writing_into(folder, "scan") as place:
            write_table(place / "scan.csv", self.table)
            (place / "scan.svg").write_text(sheet([self.figure()]), encoding="utf-8")
            (place / "scan.txt").write_text(f"{self}\n", encoding="utf-8")
            taken = set[str]()
            for name, table in self.spectra.items():
                write_table(place / f"{distinct_name(name, taken)}.csv", table)
            if figures := self._spectra_figures():
                (place / "spectra.svg").write_text(sheet(figures), encoding="utf-8")
        return Path(folder)

    @property
    def spectra(self) -> dict[str, Table]:
        """The loadings of each fit, under names such as `B_rank_3`."""
        return {
            f"{name}_{self.name}_{value:g}": result[name].to_table()
            for value, result in self.results.items()
            for name in _loadings(result)
        }

    def _spectra_figures(self) -> list[Figure]:
        """A row for each fit; of many, those around the recommended one."""
        values = list(self.results)
        middle = 0 if self.recommended is None else values.index(self.recommended)
        first = max(0, min(middle - _MOST_DRAWN // 2, len(values) - _MOST_DRAWN))
        return list(map(self.spectra_at, values[first : first + _MOST_DRAWN]))

    def spectra_at(self, value: float) -> Figure:
        return spectra_figure(self.results[value], _loadings(self.results[value]), f"{self.name} = {value:g}")

    def figure(self) -> Figure:
        panels, across = [], categories(self.name, self.table.rows)
        x = np.arange(1.0, len(self.table.rows) + 1)
        for heading, column in zip(
            self.table.header[1:-1], zip(*self.table.cells, strict=True), strict=False
        ):
            y = np.array(column, dtype=float)
            if np.isfinite(y).any():
                drawn = panel(
                    "",
                    across,
                    heading,
                    [Series("line", x, y, PALETTE[0]), Series("points", x, y, PALETTE[0])],
                )
                panels.append(replace(drawn, y=linear(heading, [y])))
        return Figure("scan", "validation", "Scan", "", panels)


def _loadings(result: Result) -> list[str]:
    """The factors that all samples share."""
    names = (
        n for t in result.tensors.values() for mode, n in enumerate(t.factor_names) if mode != t.roles.sample
    )
    return [name for name in dict.fromkeys(names) if isinstance(result[name], NamedMatrix)]


def scan_table(name: str, trials: Sequence[Trial], by_halves: bool, searched: int) -> Table:
    tensors = list(trials[0].fits)
    explained = [f"{tensor} explained (%)" if len(tensors) > 1 else "explained (%)" for tensor in tensors]
    cells = [
        [
            *(fit.explained_variance for fit in trial.fits.values()),
            trial.core_consistency and max(trial.core_consistency, 0.0),
            trial.stability,
            100 * trial.held_out,
            ", ".join(trial.faults),
        ]
        for trial in trials
    ]
    between = (
        "two halves of the samples"
        if by_halves
        else "starts that fit equally well (too few samples for halves)"
    )
    header = (name, *explained, _CORE, _STABILITY, _HELD_OUT, "faults")
    note = (
        f"Stability is the lowest congruence between {between}.\nA negative core consistency is shown as 0."
    )
    if searched < len(trials):
        note += (
            f"\nFrom {name} = {trials[searched].value:g} on, fits are rough: each began at the one before."
        )
    rows = tuple(f"{trial.value:g}" for trial in trials)
    return Table(header, rows, cells, "Scan", note)
