"""The standards and unknowns of one calibration: each analyte's component, line and figures of merit."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.errors import mistake
from cpdsl.kernels.matching import cosines
from cpdsl.result import Finding, Result
from cpdsl.studies.calibration import compounds
from cpdsl.studies.calibration import internal as internal_standard
from cpdsl.studies.calibration.assignment import POOR_R_SQUARED, assigned
from cpdsl.studies.calibration.line import Line
from cpdsl.studies.calibration.misfit import excess_loss
from cpdsl.studies.calibration.sensitivity import Signal
from cpdsl.studies.resampling.subsets import term_named
from cpdsl.summands import led_by
from cpdsl.wording import listed

LOD, LOQ = 3.3, 10.0  # times the standard deviation of a blank's prediction
_ABSENT = 0.05  # an interferent's scores in the standards, against its greatest elsewhere
_HARMLESS = 0.02  # of a concentration: a misfit that cannot move it by more gets no warning


class Calibration:
    """Rows are those of the named factor, and scores those of components with loadings of unit length."""

    def __init__(self, model: ir.Model, result: Result, options: Mapping[str, Any]) -> None:
        self.options, self.analytes = options, options["analytes"]
        self.matrix = result[options["factor"]]
        term = led_by(term_named(model, options["tensor"]), options["factor"])
        kind = compounds.CompoundSignal if result.assessment.intervals else Signal
        self.signal = signal = kind(term, result, options["mode"])
        self.scores = self.measured = self.matrix.values * signal.sizes
        self.recovery, self.internal = np.ones(len(self.scores)), self._internal_component()
        if self.internal is not None:
            own, amounts = self.scores[:, self.internal], options["internal"].amounts
            self.recovery = internal_standard.recoveries(own, amounts, self._standards(), signal.noise)
            self.scores = self.measured / self.recovery[:, None]
        self.known = self._known()
        for analyte, column in zip(self.analytes, self.known.T, strict=True):
            if len(np.unique(column[~np.isnan(column)])) < 2:
                message = f"Fewer than two different standards of {analyte} have any data."
                raise mistake("no-standards", message)
        self.standards = self._standards()
        is_absent = self._is_absent(self.measured, self.standards)
        others = np.flatnonzero(np.arange(len(is_absent)) != self.internal)
        stated = [others.tolist().index(each) if each >= 0 else -1 for each in options["components"]]
        chosen, rivals = assigned(
            self.scores[:, others], self.known, is_absent[others], signal.upright[others], stated
        )
        self.chosen, self.rivals = others[chosen], {at: int(others[rival]) for at, rival in rivals.items()}
        self._find_net_signals(is_absent)
        self._judge_samples()

    def _known(self) -> np.ndarray:
        is_left_out = np.isnan(self.scores).any(axis=1) | self.options["test"]
        return np.where(is_left_out[:, None], np.nan, self.options["concentrations"])

    def _standards(self) -> np.ndarray:
        return np.logical_not(np.isnan(self._known()).all(axis=1))

    def _internal_component(self) -> int | None:
        if (internal := self.options["internal"]) is None:
            return None
        names, stated = self.matrix.columns.labels or (), self.options["components"]
        return internal_standard.component_of(
            internal, names, self.scores, self._known(), stated, self.signal.noise
        )

    def _is_absent(self, scores: np.ndarray, standards: np.ndarray) -> np.ndarray:
        in_standards = np.sqrt(np.sum(scores[standards] ** 2, axis=0) / max(standards.sum(), 1))
        return in_standards < np.maximum(_ABSENT * np.nanmax(np.abs(scores), axis=0), 3 * self.signal.noise)

    def _find_net_signals(self, is_absent: np.ndarray) -> None:
        """Components with proportional scores, such as an acid and its base, are one signal."""
        signal, twins = self.signal, np.abs(cosines(self.measured, self.measured)) > 1 - 1e-9
        twins |= np.eye(len(twins), dtype=bool)
        self.interferents = np.flatnonzero(is_absent & ~twins[self.chosen].any(axis=0))
        leaders = list(self.chosen) + ([] if self.internal is None else [self.internal])
        for component in range(len(twins)):
            if component not in self.interferents and not twins[leaders, component].any():
                leaders.append(component)
        filled = np.nan_to_num(self.measured)
        ratios = filled.T @ filled[:, leaders] / np.sum(filled[:, leaders] ** 2, axis=0).clip(1e-300)
        rows = signal.term.factor_rows[self.options["mode"]]
        is_foreign = self._is_absent(
            signal.other_scores, self.standards[slice(None) if rows is None else rows]
        )
        foreign = [
            at
            for at in (len(twins) + np.flatnonzero(is_foreign)).tolist()
            if not signal.owners[at].is_baseline
        ]
        self.net, self.total = signal.net_and_total(
            ratios * twins[:, leaders], [*self.interferents, *foreign]
        )

    def _judge_samples(self) -> None:
        """A sample that only a coupled tensor has counts as a typical one."""
        signal, count = self.signal, len(self.scores)
        rows = signal.term.factor_rows[self.options["mode"]]
        rows = np.arange(count) if rows is None else rows
        seen = signal.cells > 0
        rows, standards = rows[seen], self.standards[rows[seen]]
        self.variances, self.misfit = np.ones(self.scores.shape), np.zeros(count)
        self.is_unfitted = np.zeros(count, bool)
        if not standards.any():
            return
        variances, losses = signal.variances[seen], signal.losses[seen]
        self.variances[rows] = variances / signal.typical_variances
        strength = np.nansum(self.measured[rows] ** 2, axis=1)
        excess = excess_loss(losses, signal.cells[seen], strength, standards)
        self.misfit[rows] = np.sqrt(excess * signal.cells[seen] / signal.mean_precision)

    def names(self, rows: np.ndarray) -> str:
        return listed([self.matrix.labels[row] for row in np.flatnonzero(rows)], 12)

    def doubts(self) -> Iterator[Finding]:
        for at, rival in self.rivals.items():
            first, second = sorted([self.chosen[at] + 1, rival + 1])
            analyte = self.analytes[at]
            message = (
                f"{analyte} gets no concentrations: the standards cannot tell whether it is component"
                f" {first} or {second}, since both rise with it, as in dilutions of one mixed stock."
            )
            remedy = (
                "Add a standard of other proportions, or look at the spectra and say which it is:"
                f' calibrate(..., components={{"{analyte}": {first}}})'
            )
            yield Finding("ambiguous-analyte", message, remedy)

    def _variances(self, at: int) -> tuple[np.ndarray, np.ndarray]:
        """Of an analyte's scores after any correction, and of those of a blank in each sample's place."""
        component, internal = self.chosen[at], self.internal
        own = self.variances[:, component]
        if internal is None:
            return own, own
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = self.measured[:, component] / self.measured[:, internal]
            passed = ratios * np.sqrt(self.variances[:, internal]) * self.net[at] / self.net[len(self.chosen)]
        shared = self.signal.correlations[component, internal] * np.sqrt(own) * passed
        return (own - 2 * shared + passed**2) / self.recovery**2, own / self.recovery**2

    def _line_in_reported_units(self, line: Line, component: int) -> tuple[float, float]:
        slope, intercept = (
            line.slope / self.signal.sizes[component],
            line.intercept / self.signal.sizes[component],
        )
        if self.internal is None:
            return slope, intercept
        usual = self.scores[self.standards, self.internal] / self.signal.sizes[self.internal]
        response = np.mean(usual / self.options["internal"].amounts[self.standards])
        return slope / response, intercept / usual.mean()

    def analyte(self, at: int, warnings: list[Finding]) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
        """Its figures of merit, and each sample's concentration with its standard deviation."""
        analyte, component, sd = self.analytes[at], self.chosen[at], self.options["sd"]
        variances, of_blanks = self._variances(at)
        line = Line(self.known[:, at], self.scores[:, component], variances)
        sensitivity = abs(line.slope) * self.net[at]
        noise = self.signal.noise / sensitivity if sensitivity else np.inf
        predicted = np.where(sensitivity, line.predicted, np.nan)
        # Where the standards scatter more than the noise explains, so will the unknowns.
        deviation = np.fmax(
            line.deviation(predicted, variances, noise, sd),
            line.deviation(predicted, variances, line.scatter, 0),
        )
        bias = self.misfit / self.recovery / (sensitivity or np.inf)
        self.is_unfitted |= bias > np.maximum(_HARMLESS * np.abs(predicted), deviation)
        blank = line.deviation(0.0, np.median(of_blanks[self.standards]), noise, sd)
        merits = {
            "component": int(component) + 1,
            "standards": line.count,
            **dict(zip(("slope", "intercept"), self._line_in_reported_units(line, component), strict=True)),
            "r_squared": line.r_squared,
            "rmsecv": line.rmsecv,
            **_tested(predicted, self.options["concentrations"][:, at], self.options["test"]),
            "sensitivity": sensitivity,
            "selectivity": self.net[at] / self.total[at],
            "lod": LOD * blank,
            "loq": LOQ * blank,
        }
        warnings += self._faults(analyte, component, line, sensitivity)
        return merits, predicted, np.hypot(deviation, bias)

    def _faults(self, analyte: str, component: int, line: Line, sensitivity: float) -> Iterator[Finding]:
        check = "Check the rank and the concentrations."
        level = self.scores[self.standards, component]
        if stray := line.stray:
            name = self.matrix.labels[stray.row]
            message = f"The standard {name} is off the line of {analyte}: by the other standards it has"
            message += f" {stray.predicted:.3g}, not {stray.known:.3g}. Every concentration is affected."
            remedy = "Check its concentration and its measurement. Correct it, or exclude it."
            yield Finding("poor-calibration", message, remedy, samples=(name,))
        elif line.r_squared < POOR_R_SQUARED:
            message = (
                f"Component {component + 1} follows {analyte} poorly, with an R² of {line.r_squared:.2f}."
            )
            yield Finding("poor-calibration", message, check)
        elif line.slope * line.mean * level.mean() < 0 and abs(level.mean()) > level.std() / 2:
            yield Finding("poor-calibration", f"Component {component + 1} falls as {analyte} rises.", check)
        if not sensitivity:
            message = f"{analyte} gets no concentrations: it cannot be told from the interferents."
            yield Finding("poor-calibration", message, "That takes data of three or more modes.")


def _tested(predicted: np.ndarray, reference: np.ndarray, is_test: np.ndarray) -> dict[str, float]:
    rows = is_test & ~np.isnan(predicted - reference)
    present = rows & (reference != 0)
    return {
        "rmsep": np.sqrt(np.mean((predicted - reference)[rows] ** 2)) if rows.any() else np.nan,
        "recovery": 100 * np.mean(predicted[present] / reference[present]) if present.any() else np.nan,
    }
