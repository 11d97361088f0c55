"""The summary as tables and as a methods paragraph, for the report and the workbook."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cpdsl.result import FittedTensor, Result, Table
from cpdsl.result.verdict import counted, listed, percent

# Each step of preparation, and the part of its note that a reader needs.
_STEPS = {
    "crop": ("cropping", ".+"),
    "exclude": ("exclusion", r"\d+ of \d+ in \w+"),
    "mask": ("masking", ".+"),
    "subtract_blank": ("blank subtraction", ""),
    "raman_units": ("conversion to Raman units", r"excitation [\d.]+, emission [\d.]+ to [\d.]+"),
    "correct_spectra": ("spectral correction", ""),
    "correct_inner_filter": ("inner-filter correction", r"highest total absorbance [\d.]+"),
    "undilute": ("correction for dilution", ""),
    "remove_scatter": ("scatter removal", ".+"),
    "normalize": ("normalisation", ".+"),
    "center": ("centring", ".+"),
    "scale": ("scaling", ".+"),
}


def fit_table(result: Result) -> Table:
    tensors = result.summary["tensors"]
    header = ("tensor", "size", "missing (%)", "components", "explained (%)", "sse", "core consistency (%)")
    cells: list[list[Any]] = [
        [
            " × ".join(map(str, fit["shape"])),
            round(_missing(fit), 2),
            fit["rank"],
            fit["explained_variance"],
            fit["sse"],
            fit["core_consistency"] and round(fit["core_consistency"], 1),
            *[fit["weight"]] * (len(tensors) > 1),
        ]
        for fit in tensors.values()
    ]
    notes = [
        f"{name} has no core consistency: {fit['core_consistency_reason']}."
        for name, fit in tensors.items()
        if "core_consistency_reason" in fit
    ]
    notes += [
        f"{100 * fit['downweighted']:.2g}% of the cells of {name} were down-weighted."
        for name, fit in tensors.items()
        if "downweighted" in fit
    ]
    return Table(header + ("weight",) * (len(tensors) > 1), tuple(tensors), cells, "Tensors", " ".join(notes))


def _missing(fit: Mapping[str, Any]) -> float:
    return 100 * fit["missing"] / max(fit["missing"] + fit["observed"], 1)


def component_table(result: Result) -> Table:
    summary = result.summary
    columns = {f"share of {name} (%)": fit["component_variance"] for name, fit in summary["tensors"].items()}
    for name, atoms in summary["atoms"].items():
        columns[f"atoms in {name}"] = [" + ".join(names) for names in atoms]
    rank = max(map(len, columns.values()))
    cells = [[column[at] if at < len(column) else None for column in columns.values()] for at in range(rank)]
    note = "Components overlap, so their shares need not add up to the explained variance."
    return Table(("component", *columns), tuple(str(at + 1) for at in range(rank)), cells, "Components", note)


def records_table(records: Sequence[Mapping[str, Any]], title: str, note: str = "") -> Table:
    """One row for each of a summary's records; the first key labels it."""

    def cell(value: Any) -> Any:
        if isinstance(value, Mapping):
            return "; ".join(f"{key}: {cell([item])}" for key, item in value.items())
        if isinstance(value, list | tuple):
            return ", ".join(f"{item:.3f}" if isinstance(item, float) else str(cell(item)) for item in value)
        return value

    first, *keys = dict.fromkeys(key for record in records for key in record)
    rows = tuple(str(cell(record.get(first, ""))) for record in records)
    cells = [[cell(record.get(key)) for key in keys] for record in records]
    return Table(tuple(key.replace("_", " ") for key in (first, *keys)), rows, cells, title, note)


def statement_tables(result: Result) -> list[Table]:
    summary = result.summary
    strengths = [{"statement": text, "strength": value} for text, value in summary["strengths"].items()]
    groups = [
        (summary["constraints"], "Constraints", "Measured on the reported factors, relative to their size."),
        (summary["couplings"], "Flexible couplings", "The difference is a root mean square."),
        (strengths, "Strengths chosen from the data", ""),
    ]
    return [records_table(*group) for group in groups if group[0]]


def validation_tables(result: Result) -> list[Table]:
    split_half = result.summary["analyses"].get("split_half")
    if not split_half or not split_half.get("comparisons"):
        return []
    note = f"Every congruence must be above {split_half['threshold']:g}."
    return [records_table(split_half["comparisons"], "Split-half comparisons", note)]


def outlier_tables(result: Result) -> list[Table]:
    tensors = result.summary["tensors"].items()
    return [
        records_table(fit["outliers"], f"Outlying samples of {name}")
        for name, fit in tensors
        if fit["outliers"]
    ]


def titled_tables(result: Result) -> dict[str, Table]:
    tables = result.tables.items()
    return {name: replace(table, title=table.title or name.capitalize()) for name, table in tables}


def record_text(result: Result, most_files: int) -> str:
    record = result.summary["record"]
    if not record:
        return "None was kept."
    lines = [f"seed {record['seed']}", *(f"{name} {number}" for name, number in record["versions"].items())]
    lines += [f"--set {name}={value}" for name, value in record["overrides"]["params"].items()]
    lines += [f"--data {name}={path}" for name, path in record["overrides"]["data"].items()]
    lines += [f"{name} was given as an array" for name in record["arrays"]]
    files = [f"SHA-256 {digest}  {path}" for path, digest in record["inputs"].items()]
    more = [f"and {len(files) - most_files} more files in summary.json"] * (len(files) > most_files)
    return "\n".join([*lines, *files[:most_files], *more])


def software(result: Result) -> str:
    return f"cpdsl {result.summary['record'].get('versions', {}).get('cpdsl', '')}".strip()


def preparation(tensor: FittedTensor) -> str:
    """As a paper tells it: with the settings, and without the names of files and samples."""
    said = []
    for step, _, what in (note.partition(": ") for note in tensor.notes):
        if step in _STEPS:
            wording, detail = _STEPS[step]
            found = re.search(detail, what) if detail else None
            said.append(wording + (f" ({found[0].rstrip('.')})" if found else ""))
    return listed(said, 99)


def methods(result: Result) -> str:
    summary, record = result.summary, result.summary["record"]
    models = []
    for name, fit in summary["tensors"].items():
        tensor = result.tensors[name]
        kind = "PARAFAC2" if tensor.varying else "PARAFAC" if len(tensor.modes) > 2 else "bilinear"
        size = f"{' × '.join(tensor.modes)}, {' × '.join(map(str, fit['shape']))}"
        size += f", {_missing(fit):.3g}% of values missing" * bool(fit["missing"])
        models.append(f"a {kind} model with {counted(fit['rank'], 'component')} to {name} ({size})")
    sentences = [f"Using {software(result)}, we {'jointly ' * (len(models) > 1)}fitted {listed(models, 99)}."]
    if "prediction" in summary:
        sentences.append("Only the scores were fitted; the other loadings were those of an earlier model.")
    for name, tensor in result.tensors.items():
        if said := preparation(tensor):
            sentences.append(f"{name} was prepared by these steps: {said}.")
    if any(tensor.scaling for tensor in result.tensors.values()):
        sentences.append(
            "The data were scaled for the fit, and the scaling was undone in the reported factors."
        )
    if any(fit["missing"] for fit in summary["tensors"].values()):
        sentences.append("Missing values were left out of the loss, not imputed.")
    stated = [entry["statement"] for entry in (*summary["constraints"], *summary["couplings"])]
    if stated := stated + summary["penalties"]:
        factors = {
            f: m
            for tensor in result.tensors.values()
            for f, m in zip(tensor.factor_names, tensor.modes, strict=True)
        }
        legend = listed([f"{factor} ({mode})" for factor, mode in factors.items()], 99)
        statements = "; ".join(stated).replace(">=", "≥").replace("<=", "≤")
        sentences.append(f"The factors {legend} were subject to {statements}.")
    seed = f" (seed {record['seed']})" if "seed" in record else ""
    outcome = "converged" if summary["converged"] else "did not converge"
    sentences.append(
        f"The best of {counted(summary['starts'], 'start')}{seed} was kept; it {outcome} to a tolerance of "
        f"{summary['tolerance']:g}, and {summary['starts_at_best']} of the starts reached this fit."
    )
    for name, fit in summary["tensors"].items():
        if fit["explained_variance"] is not None:
            core = fit["core_consistency"]
            ending = "" if core is None else f", with a core consistency of {core:.1f}%"
            explained = percent(fit["explained_variance"])
            sentences.append(f"The model explained {explained} of the sum of squares of {name}{ending}.")
    if split_half := summary["analyses"].get("split_half"):
        sentences.append(
            f"It {'passed' if split_half['passed'] else 'failed'} split-half validation, which required "
            f"Tucker congruences above {split_half['threshold']:g} between independent halves."
        )
    if any(key.startswith("jackknife/") for key in result.extras):
        sentences.append("Standard errors of the loadings were estimated by the jackknife.")
    if "calibrate" in summary["analyses"]:
        sentences.append(
            "Concentrations were predicted by regressing the standards' scores on their known values."
        )
    return " ".join(sentences)
