"""A result in the formats of other tools."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cpdsl.errors import mistake, suggest
from cpdsl.export import figures, matlab, spectra, workbook
from cpdsl.provenance import input_paths
from cpdsl.result import Result
from cpdsl.store import reserve, writing_into

__all__ = ["FORMATS", "export"]


@dataclass(frozen=True)
class ExportFormat:
    default_name: str
    content: Callable[[Result], bytes]
    each_figure: Callable[[Result], dict[str, bytes]] | None = None  # where the name is a folder's


FORMATS = {
    "xlsx": ExportFormat("result.xlsx", workbook.of_result),
    "mat": ExportFormat("result.mat", matlab.of_result),
    "openfluor": ExportFormat("openfluor.txt", spectra.openfluor),
    "msp": ExportFormat("spectra.msp", spectra.msp),
    "svg": ExportFormat("figures", partial(figures.one_sheet, "svg"), partial(figures.each_figure, "svg")),
    "png": ExportFormat("figures", partial(figures.one_sheet, "png"), partial(figures.each_figure, "png")),
    "pdf": ExportFormat("figures.pdf", figures.pages),
}
_PICTURES = ("jpg", "jpeg", "tif", "tiff", "eps")
_OTHER_WORDS = {
    "excel": "For Excel, write xlsx.",
    "csv": "The result folder already has CSV files, in factors and tables.",
    **dict.fromkeys(_PICTURES, "Figures come as png, svg or pdf."),
}


def export(result: Result, format: str, path: str | os.PathLike[str]) -> list[Path]:
    """Write to a file, or into a folder under the format's default name. Gives the files written.

    For svg and png, `path` is the folder of the figures; with that ending, they go on one sheet.
    """
    if (chosen := FORMATS.get(format := format.lower().removeprefix("."))) is None:
        remedy = (
            _OTHER_WORDS.get(format) or suggest(format, FORMATS) or f"Choose one of {', '.join(FORMATS)}."
        )
        raise mistake("unknown-format", f"There is no export format {format!r}.", remedy)
    is_folder = os.path.isdir(path) or os.fspath(path).endswith(("/", os.sep))
    path, ending = Path(path), Path(chosen.default_name).suffix or f".{format}"
    if not is_folder and path.suffix.lower() != ending and path.suffix.lower()[1:] in (*FORMATS, *_PICTURES):
        message = f"{path.name} would hold {format}, which no program expects of that ending."
        raise mistake("bad-destination", message, f"End the name in {ending}.")
    if chosen.each_figure and (is_folder or path.suffix.lower() != ending):
        folder, files = path, chosen.each_figure(result)
    else:
        folder, name = (path, chosen.default_name) if is_folder else (path.parent, path.name)
        if not (Path(name).suffix or os.path.lexists(folder / name)):
            name += ending  # or no program would open it
        with reserve(folder, "export", [name], input_paths(result.record), outdates=_nothing):
            pass  # not held while the file is made, so that several exports can run at once
        files = {name: chosen.content(result)}
    with writing_into(folder, "export", files, input_paths(result.record), outdates=_nothing) as place:
        for name, content in files.items():
            (place / name).write_bytes(content)
    return [folder / name for name in sorted(files)]


def _nothing(name: str) -> bool:
    return False
