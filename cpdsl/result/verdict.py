"""Whether a fit is to be believed, in plain words, for the terminal and the report alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cpdsl.ir import SignalNoise
from cpdsl.result.assessment import Assessment, Edit, Finding, Level, TensorFigures
from cpdsl.wording import counted, listed

_FAILURES = ("not-converged", "constraint-violated")


@dataclass(frozen=True)
class Verdict:
    """`str()` gives the headline and one line for each finding."""

    level: Level
    headline: str
    findings: tuple[Finding, ...]

    def __str__(self) -> str:
        marks = {"good": "ok", "note": "note", "warning": "warning", "bad": "problem"}
        return "\n".join([self.headline, *(f"  {marks[f.level]:<8}{f.text}" for f in self.findings)])


def percent(value: float) -> str:
    """With enough digits that a fit short of exact does not read as 100%."""
    return f"{value:.2f}%" if value < 99.99 or value > 99.99995 else f"{value:.4f}%"


def noise_found(name: str, fit: TensorFigures) -> str:
    if fit.signal_noise:
        return f"The noise of {name} was estimated: sd({name}) = {SignalNoise(**fit.signal_noise)}."
    if fit.deviance is None:
        return ""
    ratio = f", {fit.dispersion:.2f} times what counting noise gives" if fit.dispersion else ""
    return f"The deviance of {name} is {fit.deviance:.6g}{ratio}."


def judge(assessment: Assessment, has_samples: bool) -> Verdict:
    findings = (
        *(replace(each, level="bad") for each in assessment.warnings if each.code in _FAILURES),
        *_of_the_fit(assessment),
        *_of_rank_choices(assessment),
        *_of_analyses(assessment),
        *(each for each in assessment.warnings if each.code not in _FAILURES),
        *assessment.remarks,
        *_next_steps(assessment, has_samples),
    )
    levels = {finding.level for finding in findings}
    if not assessment.converged:
        return Verdict("bad", "Do not use this model yet: the fit did not converge.", findings)
    if "bad" in levels:
        return Verdict("bad", "Do not use this model yet: a constraint does not hold.", findings)
    if assessment.prediction:
        if "warning" in levels:
            return Verdict("warning", "The new samples are scored, but read the warnings first.", findings)
        return Verdict("good", "The new samples are scored, and are like the fitted ones.", findings)
    if "warning" in levels:
        return Verdict("warning", "The fit converged, but read the warnings before you use it.", findings)
    if assessment.split_half:
        return Verdict("good", "The fit converged and passed split-half validation.", findings)
    return Verdict("good", "The fit converged, with no warnings.", findings)


def _of_the_fit(assessment: Assessment) -> Iterator[Finding]:
    if (runs := assessment.intervals) and not assessment.prediction:
        found = f"{counted(sum(runs.trust.values()), 'compound')} in {counted(runs.count, 'interval')}"
        trust = listed([f"{count} {level}" for level, count in runs.trust.items() if count])
        width, drift = (f"{float(f'{each:.2g}'):g} {runs.unit}".strip() for each in (runs.width, runs.drift))
        message = f"{found}: {trust}. Peaks are about {width} wide, and drift by up to {drift}."
        yield Finding("intervals", message, "", "good")
    elif assessment.converged and not assessment.prediction:
        reached = f"{assessment.starts_at_best} of {counted(assessment.starts, 'start')} reached the best fit"
        message = f"Converged in {counted(assessment.iterations, 'iteration')}; {reached}."
        yield Finding("converged", message, "", "good")
    if assessment.constraints and all(check.holds for check in assessment.constraints):
        yield Finding("constraints-hold", "Every constraint holds.", "", "good")
    for name, fit in assessment.tensors.items():
        if fit.explained_variance is not None:
            explains = f"{fit.components} explain{'s' * (fit.rank == 1 and not fit.added)}"
            message = f"{name}: {explains} {percent(fit.explained_variance)} of the data"
            if own := fit.baseline:
                message += f" above baseline({own.mode}, degree={own.degree}, rank={own.rank})"
            if (core := fit.core_consistency) is not None:
                message += f"; core consistency {'below 0' if core < 0 else f'{core:.1f}%'}"
            yield Finding("explained", f"{message}.", "", "note", name)
        if found := noise_found(name, fit):
            yield Finding("noise", found, "", "note", name)
    for name, atoms in assessment.atoms.items():
        chosen = [f"{number}: {' + '.join(names) or 'none'}" for number, names in enumerate(atoms, 1)]
        yield Finding("atoms", f"Atoms chosen for {name}, by component: {'; '.join(chosen)}.", "", "note")


def _of_rank_choices(assessment: Assessment) -> Iterator[Finding]:
    for choice in assessment.rank_choices:
        name, is_first = choice.tensor, choice.factors == assessment.tensors[choice.tensor].factors
        which = name if is_first else f"cp({', '.join(choice.factors)}) in {name}"
        message = " ".join(
            [f"rank=auto chose {counted(choice.rank, 'component')} for {which}.", *choice.reasons]
        )
        yield Finding(
            "rank-chosen", message, "", "note", name, edits=(Edit("rank", str(choice.rank)),) * is_first
        )
        if choice.doubts:
            message = " ".join([f"The rank of {which} is unsure.", *choice.doubts])
            remedy = "Compare the spectra of nearby ranks with cpdsl scan, and state the rank."
            yield Finding("rank-unsure", message, remedy, tensor=name)


def _of_analyses(assessment: Assessment) -> Iterator[Finding]:
    merits = assessment.merits
    for analyte, merit in merits.items():
        figures = {"RMSECV": merit.rmsecv, "RMSEP": merit.rmsep, "LOD": merit.lod}
        said = "".join(f"; {name} {value:.3g}" for name, value in figures.items() if value is not None)
        message = f"{analyte} is component {merit.component}{said}."
        yield Finding("calibrated", message, "", "note", components=(merit.component,))
    if scattered := [name for name, each in merits.items() if each.lod and (each.rmsecv or 0) > each.lod]:
        cause = "the standards scatter by more than that, for reasons other than the signal's noise"
        remedy = "If their concentrations are uncertain, add sd= to calibrate(...)."
        yield Finding(
            "hopeful-lod", f"The LOD is too hopeful for {listed(scattered)}: {cause}.", remedy, "note"
        )
    if (halves := assessment.split_half) and halves.passed:
        message = f"Split-half validation passed: the halves agree above {halves.threshold:g}."
        yield Finding("split-half", message, "", "good")
    elif halves:
        message = f"Split-half validation failed: the halves do not all agree above {halves.threshold:g}."
        is_short = any(each.code == "rank-too-low" for each in assessment.warnings)
        remedy = f"Try {'more' if is_short else 'fewer'} components, or exclude outlying samples."
        yield Finding("split-half", message, remedy)


def _next_steps(assessment: Assessment, has_samples: bool) -> Iterator[Finding]:
    for name, fit in assessment.tensors.items():
        if names := tuple(outlier.name for outlier in fit.outliers):
            message = f"Look next at the outlying samples of {name}: {listed(names)}."
            yield Finding("outliers", message, "", "note", name, samples=names)
    if (
        assessment.split_half
        or assessment.prediction
        or assessment.intervals
        or "calibrate" in assessment.analyses
    ):
        return
    first = next(iter(assessment.tensors.values()))
    if has_samples and first.shape[first.modes.index(first.sample_mode)] >= 4 * max(first.rank, 2):
        edit = Edit("statement", f"split_half({first.sample_mode})")
        yield Finding(
            "not-validated", f"Not validated: add {edit.text} to the model.", "", "note", edits=(edit,)
        )
    else:
        why = "there are too few samples for split halves" if has_samples else "there are no samples to split"
        yield Finding("not-validated", f"Not validated: {why}.", "", "note")
