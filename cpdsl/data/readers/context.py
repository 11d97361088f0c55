"""What every reader is told: where files are, how much memory there is, and the options of `load`."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cpdsl import tree
from cpdsl.arguments import Counted, Params, bind, value
from cpdsl.errors import CpdslError, Diagnostic, Span, mistake, suggest
from cpdsl.wording import listing

LOAD_OPTIONS = {
    "variable": 'The array to take from a file of several, or the signal from a run: variable="X".',
    "sheet": 'The sheet or sheets to take from a workbook: sheet="Run 2".',
    "shape": 'Fold an unfolded matrix as MATLAB does: shape=[5, 201, 61] or shape="DimX".',
    "axes": 'Axis values by mode, as a variable, file, list or even range: axes={emission: "EmAx"}.',
    "labels": 'Row names by mode, as a variable, file or list: labels={sample: "names"}.',
    "rows": "The mode that runs down the rows of each table: rows=emission.",
    "transpose": "Swap the rows and columns of a known, such as a library with a spectrum in each row: "
    "transpose=true.",
    "split_names": 'Name the samples in a file after the parts of its name, as in a_b.csv: split_names="_".',
    "keys": 'The columns that say which cell a row holds: keys={sample: "Name", judge: "Panellist"}.',
    "columns": 'The columns that hold the numbers, by name or position: columns=["Area"] or columns=7:29.',
    "header": "Whether a table's first row holds names or axis values: header=false.",
    "row_labels": "Whether a table's first column holds names or axis values: row_labels=true.",
    "decimal": 'The decimal mark, where a number such as 1,234 could be read both ways: decimal=",".',
    "missing": 'Words or numbers that stand for a missing cell: missing=["n.d.", -999].',
    "regrid": "Interpolate files with other wavelengths onto those of the first file: regrid=true.",
    "keep_marked": "Keep the cells that the instrument masked, saturated or left out: keep_marked=true.",
    "mass_edge": "Where between two whole masses one bin ends and the next begins: mass_edge=0.7.",
    "average_scans": "Take the mean of so many scans at a time, where peaks are many scans wide: "
    "average_scans=5.",
    "encoding": 'The code page of text and of names in a zip, if not Unicode or Western: encoding="gbk".',
    "included": "Whether to keep only the included rows of an Eigenvector DataSet: included=false.",
}

_KINDS: dict[str, tuple[type, ...]] = {
    "variable": (str,),
    "sheet": (str, int, list),
    "shape": (str, list),
    "axes": (dict,),
    "labels": (dict,),
    "rows": (str,),
    "transpose": (bool,),
    "split_names": (str,),
    "keys": (dict, list, str),
    "columns": (str, list, Counted, int),
    "header": (bool,),
    "row_labels": (bool,),
    "decimal": (str,),
    "missing": (str, int, float, list),
    "regrid": (bool,),
    "included": (bool,),
    "keep_marked": (bool,),
    "mass_edge": (float,),
    "average_scans": (int,),
    "encoding": (str,),
}


def offering(option: str, code: str, message: str, remedy: str, span: Span | None = None) -> CpdslError:
    """A mistake whose remedy is this option of `load`."""
    return CpdslError(Diagnostic(code, message, remedy, span, load_option=option))


@dataclass
class Context:
    folder: Path
    memory: int | None = None
    files: list[str] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    may_be_one_sample: bool = False  # as a blank or a new sample may; else a bare matrix counts as unfolded
    by_run: bool = False  # the runs will be used one at a time, so many of them need not be in memory
    passes_over_text: bool = True  # a known's columns of remarks; else they are refused


@dataclass(frozen=True)
class LoadRequest:
    """One call of `load`. It remembers which options were looked at, so that none is passed over."""

    context: Context
    modes: tuple[str, ...] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    spans: Mapping[str, Span | None] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    suggested: dict[str, Any] = field(default_factory=dict)  # options that a refusal offers as its remedy
    marked: Counter[str] = field(default_factory=Counter)  # cells left out, by what their mark means
    chosen: dict[str, Any] = field(default_factory=dict)  # options that the first file settled for the rest

    def get(self, option: str, default: Any = None) -> Any:
        self.used.add(option)
        return self.options.get(option, default)

    def listed(self, option: str) -> list[Any]:
        given = self.get(option, [])
        return given if isinstance(given, list) else [given]

    def refuse(self, option: str, message: str, remedy: str = "") -> CpdslError:
        return offering(
            option, "load-option", message, remedy or LOAD_OPTIONS[option], self.spans.get(option)
        )

    def one_of(self, file: str, names: Collection[str], usual: str = "") -> str:
        """The signal that `variable` names, where a file holds these."""
        first = next(iter(names))
        wanted = self.get("variable", usual if usual in names else first if len(names) == 1 else None)
        if wanted not in names:
            self.suggested["variable"] = first
            remedy = f'Say which, as in load(..., variable="{first}").'
            raise self.refuse("variable", f"{file} holds {listing(names)}.", remedy)
        self.chosen.setdefault("signals", tuple(names))
        return str(wanted)

    def warn(self, code: str, message: str, remedy: str) -> None:
        self.context.warnings.append(Diagnostic(code, message, remedy, severity="warning"))

    def mode(self, name: object, option: str) -> int:
        """The position of a mode that an option names. A `known` has `rows` and `columns`."""
        modes = self.modes or ("rows", "columns")
        if name not in modes:
            remedy = suggest(str(name), modes) or f"The modes are {', '.join(modes)}."
            raise self.refuse(option, f"{option} names {name}, which is not a mode here.", remedy)
        return modes.index(name)


def read_call(
    call: tree.Call, params: Params, modes: tuple[str, ...] | None, context: Context
) -> tuple[list[str], LoadRequest]:
    nodes = bind(call, ["file"], list(LOAD_OPTIONS), required=1)
    options = {name: value(node, params) for name, node in nodes.items()}
    given = options.pop("file")
    paths = given if isinstance(given, list) else [given]
    if not paths or not all(isinstance(path, str) and path.strip() for path in paths):
        remedy = 'Write a file, folder or pattern in quotes: load("eems/*.csv").'
        raise mistake("not-a-path", f"{nodes['file']} is not a file name.", remedy, nodes["file"].span)
    request = LoadRequest(context, modes, options, {name: node.span for name, node in nodes.items()})
    for name, option in options.items():
        if type(option) not in _KINDS[name] or not _is_possible(name, option):
            raise request.refuse(name, f"{name} cannot be {nodes[name]}.")
    return paths, request


def _is_possible(name: str, option: Any) -> bool:
    if name == "encoding":
        try:
            return "a".encode(option).decode(option) == "a"
        except (LookupError, ValueError):
            return False
    if name == "average_scans":
        return bool(option >= 1)
    return option in (".", ",") if name == "decimal" else name != "mass_edge" or 0 < option < 1
