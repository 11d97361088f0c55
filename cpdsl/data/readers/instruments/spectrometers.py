"""Spectrometers that export a whole matrix or spectrum: Aqualog, Hitachi, Jasco, Panorama, Shimadzu."""

import re
from dataclasses import replace

import numpy as np

from cpdsl.data.readers.instruments.declaration import (
    EEM,
    Instrument,
    grid,
    heading,
    line_starting,
    require_count,
    setting,
    trace,
    whole_table,
)
from cpdsl.data.readers.labelled import Labelled, axis_of
from cpdsl.data.readers.names import kind_of, unit_in
from cpdsl.data.readers.tables.matrix import read_matrix
from cpdsl.data.readers.tables.sheet import Sheet
from cpdsl.errors import mistake
from cpdsl.wording import sized

_PANORAMA_AXIS = re.compile(r"(?<![\d.])((?:[\d.]+ +){3});? *(Emission|Excitation) ?\((?:columns|rows)\)")
_PANORAMA_EXCITATION = "Возбуждение|" + "Возбуждение".encode("cp1251").decode("cp1252")


def _find_aqualog(sheet: Sheet) -> int | None:
    """Excitation falls along the first line, and emission is the uneven pixels of the detector."""
    line = int((sheet.counts > 1).argmax())
    corner, across = sheet.text(line, 0), sheet.numbers[line, 1:][sheet.is_number[line, 1:]]
    if len(across) < 2 or (corner != "Sample - Blank" and corner and kind_of(corner) != "wavelength"):
        return None
    down = sheet.numbers[line + 1 :, 0][sheet.is_number[line + 1 :, 0]]
    is_like = across[0] > across[-1] >= 150 and not (across % 0.5).any()
    is_like = is_like and (down >= 150).all() and (down != down.round(2)).any()
    return line if is_like or corner == "Sample - Blank" else None


def _find_aqualog_absorbance(sheet: Sheet) -> int | None:
    """The detectors' readings stand beside the absorbance."""
    line = line_starting("Wavelength.*|Long Name")(sheet)
    names = set() if line is None else set(map(str.casefold, sheet.row(line)[:20]))
    return line if names & {"i1", "r1", "percent t"} and names & {"abs", "od"} else None


def _aqualog_absorbance(sheet: Sheet, line: int) -> list[Labelled]:
    column = next(at for at, name in enumerate(sheet.row(line)) if name.casefold() in ("abs", "od"))
    return [trace(sheet, line, column, "wavelength", "nm", "Abs").noted("its column Abs was read")]


def _jasco(sheet: Sheet, line: int) -> list[Labelled]:
    """Settings stand above and below the numbers."""
    above = range(line)
    top = (
        line + 1 + int(sheet.is_number[line + 1 :].any(axis=1).argmax()) if line + 1 < sheet.height else line
    )
    if sheet.is_number[top].any() and not sheet.is_number[top, 0]:
        sample = grid(sheet, top, "nm")
    else:
        stated = {
            name: sheet.text(row, 1).upper()
            for name in ("XUNITS", "YUNITS")
            if (row := setting(sheet, name, above))
        }
        unit = {"NANOMETERS": "nm", "1/CM": "cm-1"}.get(stated.get("XUNITS", ""), "")
        quantity = "Abs" if stated.get("YUNITS", "").startswith("ABS") else stated.get("YUNITS", "")
        sample = trace(sheet, line, 1, "wavelength" if unit else "", unit, quantity)
    require_count(sheet, "NPOINTS", above, sample.shape[0])
    return [sample]


def _repeated_headers(sheet: Sheet) -> list[int]:
    """Spectra one below the other, each under its name and the same header."""
    first = line_starting("wave(length|number).*")(sheet)
    if first is None or sheet.counts.max() != 2 or sheet.counts[first]:
        return []
    lines = np.flatnonzero(sheet.is_text[:, :2].all(axis=1)).tolist()
    return [line for line in lines if sheet.row(line) == sheet.row(first)]


def _find_spectra_below(sheet: Sheet) -> int | None:
    return lines[0] if len(lines := _repeated_headers(sheet)) > 1 else None


def _spectra_below(sheet: Sheet, first: int) -> list[Labelled]:
    spectra, title, ends = [], sheet.text(first, 0), np.append(-1, np.flatnonzero(sheet.counts == 2))
    for number, line in enumerate(_repeated_headers(sheet), 1):
        names = filter(None, sheet.column(0, range(ends[ends < line][-1] + 1, line)))
        spectrum = trace(sheet, line, 1, title, unit_in(title), sheet.text(line, 1))
        spectra.append(replace(spectrum, label=next(names, f"{sheet.label} {number}")))
    return spectra


def _panorama_axes(sheet: Sheet) -> dict[int, re.Match[str]]:
    """Two lines give each axis as start, stop and step, above bare numbers."""
    lines = np.flatnonzero(sheet.is_text[:20].any(axis=1)).tolist()
    heads = {row: " ".join(sheet.text(row, at) for at in range(min(8, sheet.width))) for row in lines}
    return {row: match for row, head in heads.items() if (match := _PANORAMA_AXIS.search(head[:200]))}


def _find_panorama(sheet: Sheet) -> int | None:
    return max(heads) if len(heads := _panorama_axes(sheet)) == 2 else None


def _panorama(sheet: Sheet, line: int) -> list[Labelled]:
    found = list(_panorama_axes(sheet).values())
    values = read_matrix(sheet, line + 1, bare=True).array
    grids = []
    for match in found:
        start, stop, step = (
            float(word) if re.fullmatch(r"\d{1,6}\.?\d*", word) else 0 for word in match[1].split()
        )
        grids.append(
            start + step * np.arange(min(round((stop - start) / max(step, 1e-3)) + 1, values.size + 1))
        )
    shape = (len(grids[0]), len(grids[1]))
    if values.shape not in (shape, shape[::-1]):
        message = (
            f"{sheet.name} has {sized(values.shape)} numbers, but its first lines promise {sized(shape)}."
        )
        raise mistake("ragged-table", message, "The file may be cut short. Export it again.")
    axes, titles = tuple(axis_of(each, "nm") for each in grids), tuple(match[2].lower() for match in found)
    eem = Labelled(sheet.name, values if values.shape == shape else values.T, axes, titles)
    return [eem if titles == EEM else eem.transposed((1, 0))]


INSTRUMENTS = (
    Instrument("Aqualog absorbance", _find_aqualog_absorbance, _aqualog_absorbance),
    Instrument("Hitachi", heading("Data Points"), sides=EEM, saturated=9999.9),
    Instrument("Jasco", heading("XYDATA"), _jasco),
    Instrument("Shimadzu", heading("(.* - )?RawData")),
    Instrument("Spectrum by spectrum", _find_spectra_below, _spectra_below),
    Instrument("Panorama", _find_panorama, _panorama, placeholder=100),
    Instrument("Panorama", line_starting(_PANORAMA_EXCITATION), whole_table, sides=(EEM[1], EEM[0])),
    Instrument("Aqualog", _find_aqualog, whole_table, sides=EEM),
)
