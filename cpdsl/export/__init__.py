"""A result in the formats of other tools."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cpdsl.errors import mistake, suggest
from cpdsl.export import figures, matlab, spectra, workbook
from cpdsl.result import Result

__all__ = ["FORMATS", "export"]


@dataclass(frozen=True)
class Format:
    default_name: str
    write: Callable[[Result, Path], None]


FORMATS = {
    "xlsx": Format("result.xlsx", workbook.write),
    "mat": Format("result.mat", matlab.write),
    "openfluor": Format("openfluor.txt", spectra.write_openfluor),
    "msp": Format("spectra.msp", spectra.write_msp),
    "svg": Format("figures", figures.write_svg),
    "pdf": Format("figures.pdf", figures.write_pdf),
}
_OTHER_WORDS = {
    "excel": "For Excel, write xlsx.",
    "csv": "The result folder already has CSV files, in factors and tables.",
    "png": "Figures come as svg or pdf, which stay sharp at any size.",
}


def export(result: Result, format: str, path: str | os.PathLike[str]) -> list[Path]:
    """Write to a file, or into a folder that exists under the format's default name. Gives the files written.

    For svg, `path` is the folder of the figures; if it ends in .svg, they go on one sheet.
    """
    if format not in FORMATS:
        remedy = (
            _OTHER_WORDS.get(format.lower())
            or suggest(format, FORMATS)
            or f"Choose one of {', '.join(FORMATS)}."
        )
        raise mistake("unknown-format", f"There is no export format {format!r}.", remedy)
    path = Path(path)
    is_folder = path.is_dir() or (format == "svg" and path.suffix.lower() != ".svg")
    folder, name = (path, FORMATS[format].default_name) if is_folder else (path.parent, path.name)
    if not Path(name).suffix:  # without its ending, no program would open it
        name += Path(FORMATS[format].default_name).suffix
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Written aside first, so that a failure leaves an earlier export whole.
        with tempfile.TemporaryDirectory(prefix=".cpdsl-", dir=folder) as aside:
            FORMATS[format].write(result, Path(aside, name))
            return [file.replace(folder / file.name) for file in sorted(Path(aside).iterdir())]
    except OSError as error:
        remedy = "Close it in other programs, free some space, or choose another place."
        raise mistake("cannot-write", f"Cannot write {path}: {error.strerror or error}.", remedy) from None
