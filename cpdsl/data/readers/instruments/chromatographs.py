"""Text exports of chromatography programs: a run of time by wavelength, or one detector's trace."""

import re
from dataclasses import replace
from pathlib import PureWindowsPath

import numpy as np

from cpdsl.data.readers.instruments.declaration import (
    RUN,
    Instrument,
    axis_down,
    grid,
    heading,
    line_starting,
    require_count,
    run_of_numbers,
    setting,
    trace,
)
from cpdsl.data.readers.labelled import Labelled, axis_of
from cpdsl.data.readers.names import kind_of, unit_in
from cpdsl.data.readers.tables.sheet import Sheet
from cpdsl.dataset import Axis
from cpdsl.errors import mistake
from cpdsl.wording import listing

TOTAL_IONS = "the total ion current"


def _sections(sheet: Sheet) -> dict[int, str]:
    """LabSolutions' names in brackets, by their lines."""
    if not any(start.startswith("[") for start in sheet.starts.values()):
        return {}
    lines = np.flatnonzero(sheet.is_text[:, 0] & (sheet.counts == 0)).tolist()
    texts = zip(lines, sheet.column(0, lines), strict=True)
    return {line: text[1:-1] for line, text in texts if text[0] + text[-1] == "[]"}


def _is_signal(section: str) -> bool:
    return section == "PDA 3D" or "Chromatogram" in section


def _find_labsolutions(sheet: Sheet) -> int | None:
    return next((line for line, name in _sections(sheet).items() if _is_signal(name)), None)


def _labsolutions(sheet: Sheet, _: int) -> list[Labelled]:
    """A batch is written to one file, each run under its own header. The spectra are meant, if it has any."""
    runs: dict[int, dict[str, int]] = {}
    top = 0
    for line, name in _sections(sheet).items():
        if name == "Header":
            top = line
        elif _is_signal(name):
            runs.setdefault(top, {}).setdefault(_with_ion(sheet, line, name), line)
    samples = []
    for number, (top, signals) in enumerate(runs.items(), 1):
        label = _run_name(sheet, top) or f"{sheet.label} {number}" if len(runs) > 1 else ""
        signal = sheet.request.one_of(f"{sheet.name} ({label})" if label else sheet.name, signals, "PDA 3D")
        run = replace(_section(sheet, signals[signal]), label=label)
        samples.append(replace(run, channel=TOTAL_IONS) if signal == "MS Chromatogram" else run)
    return samples


def _with_ion(sheet: Sheet, line: int, name: str) -> str:
    """The total and each single ion have sections of one name. The next line tells them apart."""
    row = setting(sheet, "m/z", range(line, min(line + 3, sheet.height)))
    ion = "TIC" if row is None else " ".join(filter(None, sheet.row(row)[1:])).removeprefix("1-1 ")
    return name if ion == "TIC" else f"{name}({ion})"


def _run_name(sheet: Sheet, top: int) -> str:
    row = setting(sheet, "Data File Name", range(top, min(top + 10, sheet.height)))
    return "" if row is None else PureWindowsPath(sheet.text(row, 1)).stem


def _section(sheet: Sheet, line: int) -> Labelled:
    below = range(line, min(line + 30, sheet.height - 1))
    header = next((row for row in below if re.match(r"(?i)r(et)?\. ?time", sheet.text(row, 0))), None)
    if header is None:
        raise mistake(
            "empty-data", f"{sheet.place(line)} starts a section with no table.", "Export it again."
        )
    above = range(line, header)
    if sheet.text(line, 0) == "[PDA 3D]":
        run = grid(sheet, header if sheet.is_number[header].any() else header + 1, "min")
        hundredths = np.asarray(run.axes[1].values)
        run = run.with_axis(1, axis_of(hundredths / 100, "nm")) if hundredths.min() >= 10_000 else run
    else:
        run = trace(sheet, header, 1, "time", "min")
        if factor := setting(sheet, "Intensity Multiplier", above):
            run = replace(run, values=run.array * sheet.take([factor], [1]))
    for count in ("# of Time Axis Points", "# of Points"):
        require_count(sheet, count, above, run.shape[0])
    return run


def _find_chemstation(sheet: Sheet) -> int | None:
    """Only its name and folder tell it from any table."""
    is_named = re.search(r"(?i)(\.D/|\bDAD\d)[^/]*\.csv$", sheet.name)
    return 0 if is_named and not sheet.text(0, 0) and sheet.is_number[0].any() else None


def _find_empower(sheet: Sheet) -> int | None:
    """The wavelengths follow the word Wavelength, and the next line says Time."""
    line = line_starting("Wavelength")(sheet)
    is_run = line is not None and sheet.starts.get(line + 1) == "Time" and not sheet.is_number[line + 1].any()
    return line if is_run and sheet.is_number[line].any() else None


def _find_empower_trace(sheet: Sheet) -> int | None:
    """Two columns, perhaps under a line of field names and a line of their values."""
    return (
        (1 if sheet.is_text[0, 0] else -1)
        if sheet.name.lower().endswith(".arw") and sheet.width > 1
        else None
    )


def _empower_trace(sheet: Sheet, line: int) -> list[Labelled]:
    """The fields stand side by side above their values, or each on a line with its value."""
    names = sheet.row(0) if line > 0 else []
    channel = sheet.text(1, names.index("Channel")) if "Channel" in names else _channel(sheet, sheet.height)
    return [replace(trace(sheet, line, 1, "time", "min"), channel=channel)]


def _channel(sheet: Sheet, above: int) -> str:
    rows = (row for row, start in sheet.starts.items() if row < above and start == "Channel")
    return next((sheet.text(row, 1) for row in rows), "")


def _find_chromeleon(sheet: Sheet) -> int | None:
    """The column after the time is the length of each step, and no signal."""
    line = heading("(Chromatogram|Raw) Data:")(sheet)
    return line + 1 if line is not None and sheet.width > 2 and line + 1 in sheet.starts else None


def _chromeleon(sheet: Sheet, line: int) -> list[Labelled]:
    unit = unit_in(sheet.text(line, 0))
    if sheet.is_number[line, 2]:
        return [grid(sheet, line, unit, 2)]
    return [replace(trace(sheet, line, 2, "time", unit), channel=_channel(sheet, line))]


def _ezchrom(sheet: Sheet, line: int) -> list[Labelled]:
    """Settings with a column for each channel, and then the channels' counts one after another."""
    names = ("Sampling Rate:", "Total Data Points:", "Y Axis Multiplier:")
    rows = [setting(sheet, name, range(line + 1)) for name in names]
    if None in rows:
        message = f"{sheet.name} lacks one of the lines {listing(names)}"
        raise mistake("unreadable-file", message, "Export it again.")
    rates, sizes, factors = sheet.take(rows, np.flatnonzero(sheet.is_number[line]))
    counts = sheet.take(run_of_numbers(sheet, line), [0])
    if sizes.sum() != len(counts) or not (rates > 0).all():
        message = f"{sheet.name} promises {sizes.sum():g} points at a rate above 0, and {len(counts)} follow."
        raise mistake("ragged-table", message, "Export it again.")
    channels = [f"channel {number + 1}" for number in range(len(sizes))]
    at = channels.index(sheet.request.one_of(sheet.name, channels))
    values = np.split(counts, sizes.cumsum().astype(int))[at] * factors[at]
    axes = (axis_of(np.arange(len(values)) / rates[at], "s"), Axis(1))
    return [Labelled(sheet.name, values, axes, ("time", ""))]


def _find_listed_traces(sheet: Sheet) -> int | None:
    """Time, signal, and text that names the detector of each line."""
    if (
        not 2 < sheet.width < 10
        or sheet.counts.max() != 2
        or {"keys", "columns"} & sheet.request.options.keys()
    ):
        return None
    line = sheet.names_row()
    is_trace = "time" in map(kind_of, sheet.row(line)) and not sheet.counts[line]
    return line if is_trace and _detector_column(sheet, line) >= 0 else None


def _detector_column(sheet: Sheet, line: int) -> int:
    named = (at for at, name in enumerate(sheet.row(line)) if re.fullmatch("(?i)detector|channel", name))
    return next((at for at in named if sheet.is_text[line + 1 :, at].any()), -1)


def _listed_traces(sheet: Sheet, line: int) -> list[Labelled]:
    rows = line + np.flatnonzero(sheet.counts[line:])
    names, places = sheet.distinct(_detector_column(sheet, line), rows)
    rows = rows[places == names.index(sheet.request.one_of(sheet.name, names))]
    time = list(map(kind_of, sheet.row(line))).index("time")
    column = (sheet.is_number[rows].sum(axis=0) * (np.arange(sheet.width) != time)).argmax()
    axes = (axis_down(sheet, rows, unit_in(sheet.text(line, time)), time), Axis(1))
    return [Labelled(sheet.name, sheet.take(rows, [column]), axes, ("time", ""))]


def _run(sheet: Sheet, line: int) -> list[Labelled]:
    return [grid(sheet, line, "min")]


INSTRUMENTS = (
    Instrument("LabSolutions", _find_labsolutions, _labsolutions, sides=RUN),
    Instrument("ChemStation", _find_chemstation, _run, sides=RUN),
    Instrument("Empower", _find_empower, _run, sides=RUN),
    Instrument("Empower", _find_empower_trace, _empower_trace),
    Instrument("Chromeleon", _find_chromeleon, _chromeleon, sides=RUN),
    Instrument("EZChrom", line_starting("Y Axis Multiplier:"), _ezchrom),
    Instrument("List of traces", _find_listed_traces, _listed_traces),
)
