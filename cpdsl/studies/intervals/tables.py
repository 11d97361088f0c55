"""What a chromatographer takes away: areas and times by run, and a line for each compound and interval."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cpdsl import ir
from cpdsl.assess.chemistry import by_component
from cpdsl.result import Table
from cpdsl.result.table import Cell
from cpdsl.studies.intervals.campaign import Campaign
from cpdsl.studies.intervals.compounds import width_of
from cpdsl.studies.intervals.joining import Peaks, Piece
from cpdsl.studies.intervals.trust import trust_in
from cpdsl.studies.intervals.unexplained import tall_remains


def of_campaign(term: ir.Term, campaign: Campaign, pieces: Sequence[Piece], peaks: Peaks) -> dict[str, Table]:
    run, runs, unit = term.modes[0], term.data.axes[0], term.data.axes[1].unit
    in_unit = f" Times are in {unit}." if unit else ""
    summed = f"The signal, summed over {term.modes[2]} and integrated over {term.modes[1]}."
    found = {
        "peaks": _peaks(term, campaign, peaks, in_unit),
        "areas": by_component(run, runs, peaks.areas, f"Peak areas in {term.name}", summed),
        "times": by_component(
            run,
            runs,
            peaks.times,
            "Retention times",
            f"Empty where a run does not show the compound.{in_unit}",
        ),
        "intervals": _intervals(campaign, pieces, peaks, in_unit),
    }
    if cells := leftovers(campaign, pieces, peaks):
        note = f"Peaks and humps that no compound accounts for, each in the run that has most.{in_unit}"
        header = ("peak", "time", "interval", run, "height")
        found["unexplained"] = Table(header, _numbers(cells), cells, "Unexplained peaks", note)
    return found


def _numbers(rows: Sequence[object]) -> tuple[str, ...]:
    return tuple(str(number + 1) for number in range(len(rows)))


def _peaks(term: ir.Term, campaign: Campaign, peaks: Peaks, in_unit: str) -> Table:
    channels = term.data.axes[2]
    cells: list[list[Cell]] = [
        [
            campaign.time_at(scan),
            piece + 1,
            trust_in(compound),
            "; ".join(compound.doubts),
            int(compound.is_shown.sum()),
            float(np.nanmax(areas)),
            campaign.time_at(scan + width_of(compound.profiles)) - campaign.time_at(scan),
            compound.signal_to_noise,
            (channels.labels or channels.positions.tolist())[compound.spectrum.argmax()],
        ]
        for (compound, piece, scan), areas in zip(peaks.placed, peaks.areas.T, strict=True)
    ]
    header = ("time", "interval", "trust", "why", "runs", "greatest area", "width", "S/N", term.modes[2])
    note = f"The apex without drift, the width at half height, and the spectrum's maximum.{in_unit}"
    return Table(("component", *header), _numbers(cells), cells, f"Compounds in {term.name}", note)


def _intervals(campaign: Campaign, pieces: Sequence[Piece], peaks: Peaks, in_unit: str) -> Table:
    ranks, cells = Counter(each.piece for each in peaks.placed), list[list[Cell]]()
    for number, (interval, _, _, resolved) in enumerate(pieces):
        ends = [float(f"{campaign.time_at(scan):.9g}") for scan in interval[:2]]
        cells.append([*ends, None if resolved.failure else ranks[number], resolved.failure])
    note = f'The rank is the number of compounds. An edited copy serves as at="intervals.csv".{in_unit}'
    return Table(("interval", "from", "to", "rank", "failure"), _numbers(cells), cells, "Intervals", note)


def leftovers(
    campaign: Campaign, pieces: Sequence[Piece], peaks: Peaks | None = None
) -> list[tuple[float, int, str, float]]:
    """Those that the intervals' fits saw; and with `peaks`, any tall ones besides."""
    names, near = campaign.data.axes[0].names(), 2 * campaign.detector.width
    found = [
        (number, run, piece.low + scan, height)
        for number, piece in enumerate(pieces, 1)
        for run, scan, height in piece.resolved.leftovers
    ]
    remains = tall_remains(campaign, pieces, peaks) if peaks else ()
    found += [
        new for new in remains if all(abs(new[2] - old[2]) > near or new[3] > 2 * old[3] for old in found)
    ]
    found.sort(key=lambda each: -each[-1])
    return [(campaign.time_at(scan), number, names[run], height) for number, run, scan, height in found]
