"""Chromatographic runs: their blanks, and the model for whole runs or for one stretch of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cpdsl.constraints.shifted import can_shift
from cpdsl.data.readers.context import Context, LoadRequest
from cpdsl.data.readers.files import DataFile
from cpdsl.data.readers.formats import read_tables
from cpdsl.dataset import Dataset, read_slab
from cpdsl.errors import CpdslError
from cpdsl.starter.draft import Draft, DraftLine, written
from cpdsl.starter.file_names import BLANK_WORDS, is_named
from cpdsl.starter.layout import Layout, layout_of
from cpdsl.starter.patterns import spelling
from cpdsl.starter.study import FileRole, Study
from cpdsl.studies.intervals.background import peak_width
from cpdsl.studies.intervals.campaign import LIKE_STEPS
from cpdsl.wording import counted, listing

LONGEST_INTERVAL = 200  # scans; a longer stretch of a chromatogram holds too many compounds for one model
_WIDEST_PEAK = 1 / 15  # of a whole run, at half height
_ENOUGH_SCANS = 15  # across a usual peak at half height; more only cost time
_SOLVENT = 50  # times the tallest compound; taller still, it would hide the small ones
_CLEARER = 10  # times the peaks of an earlier detector, over its ripple, for a later one to be taken
_BLANK_RUN_WORDS = f"{BLANK_WORDS}|grad(ient)?|solvent"


def with_runs_told_apart(study: Study, top: Path) -> Study:
    with suppress(CpdslError):
        if "time" in (layout := layout_of(study.loaded[0], is_one_of_many=True)).modes:
            # A blank's peaks would be taken off the samples' wherever they meet, with no spectrum to object.
            study = _with_blank_runs(study, top, FileRole.BLANK if len(layout.modes) > 2 else FileRole.SAMPLE)
        return _with_one_channel(study) if layout.channel else study
    return study


def _with_blank_runs(study: Study, top: Path, role: FileRole) -> Study:
    """Files of the runs' format that are named as blanks, if they are the fewer."""
    suffix = study.loaded[0].suffix
    alike = [each.file for each in study.files if each.file.suffix == suffix and not each.file.member]
    if role is FileRole.SAMPLE:  # those in a folder of their own are no runs of this series
        alike = [file for file in alike if len(file.path.parts) == len(study.loaded[0].path.parts)]
    blanks = [file.name for file in alike if is_named(file, top, _BLANK_RUN_WORDS)]
    are_fewer = len(blanks) <= sum(file.name not in blanks for file in study.loaded)
    return study.with_role(blanks * are_fewer, role, "it is named as a blank run")


def _with_one_channel(study: Study) -> Study:
    """The one that most runs have. A zip is read only as a whole."""
    runs = [each.file for each in study.having(FileRole.SAMPLE, FileRole.BLANK) if not each.file.member]
    channels = {file.name: layout_of(file, is_one_of_many=True).channel for file in runs}
    usual = max(filter(None, channels.values()), key=list(channels.values()).count, default="")
    others = [name for name, channel in channels.items() if channel not in (usual, "")]
    return study.with_role(others, FileRole.OTHER_CHANNEL, f"most runs are of {usual}")


def with_clearest_signal(layout: Layout, files: Sequence[DataFile]) -> Layout:
    """A detector that was not in use still writes its noise, and may come first in the file."""
    if layout.modes != ["sample", "time"] or layout.options.get("variable") not in layout.signals:
        return layout

    def clarity(signal: str) -> float:
        request = LoadRequest(Context(Path()), options=layout.options | {"variable": signal})
        with suppress(CpdslError):
            traces = (read_tables(file, None, request)[0].array for file in files[:: -(-len(files) // 5)])
            return float(np.median([_peak_over_ripple(trace[:, -1]) for trace in traces]))
        return 0

    clarities = {signal: clarity(signal) for signal in layout.signals}
    best = next(signal for signal in clarities if clarities[signal] >= max(clarities.values()) / _CLEARER)
    signals = tuple(dict.fromkeys([best, *layout.signals]))
    return replace(layout, options=layout.options | {"variable": best}, signals=signals)


def _peak_over_ripple(trace: np.ndarray) -> float:
    from scipy.signal import find_peaks

    heights = find_peaks(trace[np.isfinite(trace)], prominence=0)[1]["prominences"]
    return float(heights.max() / np.quantile(heights, 0.25)) if len(heights) else 0


def subtract_blank_runs(study: Study, draft: Draft, path: str | list[str]) -> None:
    """Where they lie among the samples, one pattern for all also takes in the runs that come later."""
    blanks = [each.file for each in study.having(FileRole.BLANK)]
    names, both = [file.label for file in blanks], spelling([*study.loaded, *blanks], study.folder)
    if isinstance(draft.file, list) and isinstance(both, str) and "**" not in both and len(blanks) > 1:
        draft.file = both
        draft.steps.append(DraftLine(f"exclude(sample={written(names)})", "blanks are no samples"))
    step = f"subtract_blank({written(path)}{', average=true' * (len(names) > 1)})"
    draft.steps.append(DraftLine(step, f"{counted(len(names), 'blank run')}: {listing(names, 2)}"))


def of_other_methods(study: Study, data: Dataset) -> list[DataFile]:
    """The runs whose rate of scanning is not the commonest."""
    if not data.slice_axes:
        return []
    steps = np.array([np.median(np.diff(axis.positions)) for axis in data.slice_axes])
    alike = np.abs(steps / steps[:, None] - 1) <= LIKE_STEPS
    commonest = alike[alike.sum(axis=1).argmax()]
    if commonest.all():  # two may be near a third, and yet too far apart for the axis that the fit takes
        times = data.axes[data.ragged_mode or 1].positions
        commonest = np.abs(steps / np.median(np.diff(times)) - 1) <= LIKE_STEPS
    is_usual = dict(zip(data.axes[0].names(), commonest, strict=True))
    return [file for file in study.loaded if not is_usual.get(file.label, True)]


def model_runs(draft: Draft, data: Dataset, are_runs: bool) -> None:
    """`are_runs` unless the samples are one array of a file, whose time may be any kind of time."""
    mode = draft.modes.index("time")
    axes = [axis.positions for axis in (data.slice_axes if data.ragged_mode == mode else [data.axes[mode]])]
    times = max(axes, key=len)
    peak = _tallest_peak(data, mode)
    is_traces = draft.modes[2:] == ["channel"] and data.shape[2] == 1
    # In a trace the tallest peak may be the gradient's hump, and no other model would serve it better.
    is_whole = peak is not None and len(times) > max(
        LONGEST_INTERVAL, 0 if is_traces else peak[1] / _WIDEST_PEAK
    )
    if is_traces and not peak:  # of reactions: a matrix of samples by time
        draft.modes.pop()
        return
    has_slices = draft.modes[0] == "sample" and len(draft.modes) == 3
    profiles = draft.factors[mode]
    shifted = DraftLine(f"shifted({profiles}, across=A)", "a peak keeps its shape, and moves from run to run")
    parafac2 = DraftLine(f"parafac2({profiles}, across=A)", "lets profiles differ between runs", are_runs)
    if has_slices and peak and ((are_runs and can_shift(axes)) or (is_whole and mode == 1)):
        draft.added.append("baseline(time)")
        draft.constraints += [shifted, DraftLine(f"unimodal({profiles})", "each compound has one peak")]
        if is_whole and mode == 1:
            draft.rank_reason, draft.may_scan = "each interval gets as many compounds as it shows", False
            reason = "cuts the whole runs into stretches, and joins their compounds in one table"
            draft.constraints.append(DraftLine("intervals(time)", reason))
            totals = np.nansum(read_slab(data.values, slice(0, 8)), axis=2)
            if end := _end_of_solvent(totals):
                reason = (
                    f"leaves out the solvent's peak, which is over {_SOLVENT} times as tall as any after it"
                )
                draft.steps.append(DraftLine(f"crop(time={times[end]:.4g}..)", reason))
            if is_traces:  # a series often begins with blanks
                totals = _continued(read_slab(data.values, slice(0, data.shape[0])), 1)[..., 0]
                totals = np.nan_to_num(totals[np.argsort(-np.ptp(np.nan_to_num(totals[:, end:]), axis=1))])
            if are_runs:
                _average_scans(draft, totals[:, end:], is_traces)
            return
    elif has_slices:
        draft.constraints.append(parafac2)
    if peak and is_whole:
        reach = max(LONGEST_INTERVAL // 5, round(3 * peak[1]))
        ends = times.take([peak[0] - reach, peak[0] + reach], mode="clip")
        draft.steps.append(DraftLine("crop(time={:.6g}..{:.6g})".format(*ends), "the tallest peak"))
        message = "Only the tallest peak of these chromatograms is fitted."
        draft.warn("not-applied", message, "For a table of all compounds, give each run a file of its own.")


def _average_scans(draft: Draft, totals: np.ndarray, is_traces: bool) -> None:
    width = peak_width(totals[:3], is_traces)
    if (count := int(width // _ENOUGH_SCANS)) > 1:
        draft.options["average_scans"] = count
        draft.remarks.append(
            f"Peaks are about {width:.0f} scans wide, so each {count} are averaged. Areas stay the same."
        )


def _end_of_solvent(totals: np.ndarray) -> int:
    """The scan, where all runs begin with a peak that dwarfs several later ones; else 0."""
    from scipy.signal import find_peaks

    totals = totals - np.median(totals, axis=1, keepdims=True)
    highest, top = totals.max(axis=0), totals.max(axis=1).min()
    foot = int(np.flatnonzero(highest > top / _SOLVENT).max(initial=0))
    if top <= 0 or foot > len(highest) / 4:
        return 0
    after = highest[foot:]
    tallest = find_peaks(after, prominence=0)[1]["prominences"].max(initial=0)
    if len(find_peaks(after, prominence=max(tallest / 20, _least_prominence(after)))[0]) < 5:
        return 0
    span = max(1, int((highest > top / _SOLVENT).sum()) // 4)
    return foot + int((after[:-span] - after[span:] < tallest / 500).argmax())  # its tail has levelled off


def _least_prominence(total: np.ndarray) -> float:
    return float(10 * np.quantile(np.abs(np.diff(total, 2)), 0.25))


def _tallest_peak(data: Dataset, mode: int) -> tuple[int, float] | None:
    """Its scan and width in the first runs. None where the signal only rises or falls, as in a reaction."""
    from scipy.signal import find_peaks

    block = read_slab(data.values, slice(0, data.shape[0] if mode == 0 else 8))
    block = np.abs(block) if np.iscomplexobj(block) else block
    others = tuple(other for other in range(block.ndim) if other != mode)
    is_scanned = np.isfinite(block).any(axis=others)
    if mode == data.ragged_mode:  # where a run has ended, the sum would fall
        block = _continued(block, mode)
    total = np.nansum(block, axis=others)[: is_scanned.nonzero()[0][-1] + 1]
    if len(total) < 5:
        return None
    least = max(0.05 * np.ptp(total), _least_prominence(total))
    scans, found = find_peaks(total, prominence=least, width=0)
    if not len(scans):
        return None
    tallest = np.argsort(-found["prominences"])[:5]
    return int(scans[tallest[0]]), float(np.median(found["widths"][tallest]))


def _continued(block: np.ndarray, mode: int) -> np.ndarray:
    """Each gap along the mode takes the value before it."""
    places = np.where(np.isfinite(block), np.indices(block.shape, sparse=True)[mode], 0)
    return np.take_along_axis(block, np.maximum.accumulate(places, axis=mode), mode)
