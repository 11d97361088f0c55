"""What the verdict says of whole runs."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cpdsl import ir
from cpdsl.assess import as_finding
from cpdsl.kernels.matching import cosines
from cpdsl.result import Finding
from cpdsl.result.assessment import IntervalFigures
from cpdsl.studies.intervals.campaign import Campaign
from cpdsl.studies.intervals.joining import Peaks, Piece
from cpdsl.studies.intervals.tables import leftovers
from cpdsl.studies.intervals.trust import trust_in
from cpdsl.studies.intervals.unexplained import usual_height
from cpdsl.wording import counted, listed

_ABSENT = 0.05  # of its greatest area
_SAME = {False: 0.95, True: 0.998}  # the cosine of the roots of two spectra: of lines, and of bands
_EDIT = 'To change an interval or its rank, edit a copy of tables/intervals.csv and name it with at="…".'


def figures_of(model: ir.Model, campaign: Campaign, pieces: Sequence[Piece], peaks: Peaks) -> IntervalFigures:
    trust, term = Counter(trust_in(each.compound) for each in peaks.placed), model.terms[0]
    stated = [term.varying.origin.text] if term.varying else []
    stated += [each.origin.text for each in model.constraints if each.rule.hard]
    return IntervalFigures(
        count=len(pieces),
        trust={level: trust[level] for level in ("good", "fair", "poor")},
        width=campaign.detector.width * float(np.median(np.diff(campaign.times))),
        drift=float(np.abs(campaign.drift()).max()),
        statements=tuple(dict.fromkeys(stated)),
        unit=campaign.unit,
    )


def _moved(campaign: Campaign, peaks: Peaks) -> list[str]:
    scans = np.array([each.scan for each in peaks.placed])
    is_sound = np.array(
        [{*each.compound.doubts} <= {"saturated", "spectrum varies", "shape varies"} for each in peaks.placed]
    )
    has = np.nan_to_num(peaks.areas) > _ABSENT * np.nanmax(peaks.areas, axis=0, initial=0)
    is_pair = (
        cosines(np.sqrt(peaks.spectra.clip(0)), np.sqrt(peaks.spectra.clip(0)))
        > _SAME[campaign.detector.is_smooth]
    )
    reach = campaign.scans / 5 if campaign.channels > 1 else 4 * campaign.detector.width
    is_pair &= ~(has.T @ has) & np.outer(is_sound, is_sound) & (abs(scans[:, None] - scans) < reach)
    return [f"{first + 1} with {second + 1}" for first, second in np.argwhere(np.triu(is_pair, 1))]


def findings_of(model: ir.Model, campaign: Campaign, pieces: Sequence[Piece], peaks: Peaks) -> list[Finding]:
    found, name = [as_finding(each) for each in model.warnings], model.terms[0].name
    if failed := [number for number, piece in enumerate(pieces, 1) if piece.resolved.failure]:
        message = f"{counted(len(failed), 'interval')} could not be fitted, and gave no compounds:"
        message += f" {listed(failed)}. {pieces[failed[0] - 1].resolved.failure}"
        found.append(Finding("interval-failed", message, _EDIT, tensor=name))
    poor = [number for number, each in enumerate(peaks.placed, 1) if trust_in(each.compound) == "poor"]
    if poor:
        message = f"Do not rely on {'compounds' if poor[1:] else 'compound'} {listed(poor, 12)}."
        remedy = "tables/peaks.csv says why."
        found.append(Finding("poor-compounds", message, remedy, tensor=name, components=tuple(poor)))
    if pairs := _moved(campaign, peaks):
        likeness = "have one spectrum" if campaign.channels > 1 else "elute close together"
        message = f"Compounds {listed(pairs)} {likeness}, and never occur in the same run."
        remedy = "Each pair may be one compound that moved further than the drift did. Then add their areas."
        found.append(Finding("moved-compound", message, remedy, tensor=name))
    if left := leftovers(campaign, pieces, peaks):
        usual = usual_height(peaks)
        time, _, run, height = left[0]
        message = f"No compound accounts for {counted(len(left), 'peak')},"
        message += f" the tallest at {campaign.when(time)} in {run}."
        remedy = f"See tables/unexplained.csv. {_EDIT}"
        found.append(Finding("unexplained", message, remedy, "warning" if height > usual else "note", name))
    return found
