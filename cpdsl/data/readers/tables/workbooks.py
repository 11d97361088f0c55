"""The sheets of an Excel workbook, with what its cells show: errors, merged values, and bare formulas."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.limits import check_table, check_unpacked
from cpdsl.data.readers.tables.sheet import Sheet
from cpdsl.errors import mistake, suggest
from cpdsl.wording import listing

ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_workbook(file: str, content: bytes, request: LoadRequest) -> Iterator[Sheet]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    formulas = _inspect(file, zipfile.ZipFile(io.BytesIO(content))) if content.startswith(ZIP) else {}
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = book.sheet_names
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    for wanted in request.listed("sheet") or visible:
        name = str(wanted)
        if name not in names and isinstance(wanted, int) and 1 <= wanted <= len(names):
            name = names[wanted - 1]
        if name not in names:
            remedy = suggest(name, names) or f"Its sheets are {listing(names)}."
            raise request.refuse("sheet", f"{file} has no sheet {name}.", remedy)
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        for (row, column), formula in formulas.get(name, {}).items():
            rows += ([] for _ in range(row + 1 - len(rows)))
            rows[row] += [""] * (column + 1 - len(rows[row]))
            rows[row][column] = formula
        _spread_merged(rows, sheet.merged_cell_ranges or [])
        yield Sheet(f"{file}, sheet {name}" if len(names) > 1 else file, name, rows, request)


def _spread_merged(rows: list[list[Any]], ranges: list[Any]) -> None:
    """A merged cell holds for each of its rows. A number holds for each column too, but a title does not."""
    for (top, left), (bottom, right) in ranges:
        if top < len(rows) and left < len(rows[top]):
            value = rows[top][left]
            stop = (right if isinstance(value, int | float) else left) + 1
            for row in rows[top : bottom + 1]:
                row[left:stop] = [value] * len(row[left:stop])


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1]))


def _inspect(file: str, archive: zipfile.ZipFile) -> dict[str, dict[tuple[int, int], str]]:
    """Checks the extent of each sheet, and gives the formulas that no spreadsheet program has calculated."""
    check_unpacked(file, sum(member.file_size for member in archive.infolist()))
    if "xl/workbook.xml" not in archive.namelist():
        raise mistake("unreadable-file", f"{file} is not an Excel workbook.", "Save it as .xlsx or CSV.")
    formulas = {}
    for member in archive.infolist():
        content = archive.read(member)  # fails on a member that is larger than it says
        if "worksheets/" not in member.filename:
            continue
        if re.search(rb' r="(?:[A-Z]{3}|[A-Z]+\d{5})', content):  # one stray cell would span billions
            columns = set(re.findall(rb' r="([A-Z]+)\d+"[^>/]*>', content))
            height = max(map(int, set(re.findall(rb' r="[A-Z]+(\d+)"[^>/]*>', content))), default=0)
            check_table(file, height * max(map(_column_number, columns), default=0))
        if re.search(rb"<f[> ]", content):
            formulas[_sheet_name(archive, member.filename)] = _uncalculated(content, archive)
    return formulas


def _sheet_name(archive: zipfile.ZipFile, part: str) -> str:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    ids = {link.get("Id") for link in links if posixpath.join("/xl", link.get("Target", "")) == f"/{part}"}
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    return next((sheet.get("name", "") for sheet in sheets if ids & set(sheet.attrib.values())), "")


def _uncalculated(content: bytes, archive: zipfile.ZipFile) -> dict[tuple[int, int], str]:
    """Programs that only write workbooks leave a formula no value, or give all 0 and ask to calculate."""
    cells = re.findall(
        rb'<c r="([A-Z]+)(\d+)"([^>]*)><f\b[^>]*?(?:/>|>([^<]*)</f>)(?:<v>([^<]*)</v>)?', content
    )
    is_stale = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") and all(c[4] == b"0" for c in cells)
    return {
        (int(row) - 1, _column_number(letters) - 1): f"={formula.decode()}"
        for letters, row, attributes, formula, value in cells
        if is_stale or (not value and b't="str"' not in attributes)
    }
