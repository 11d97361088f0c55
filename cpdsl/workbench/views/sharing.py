"""What can be made of a result, and what has been."""

from typing import Any

from cpdsl.export import FORMATS
from cpdsl.report.methods import methods
from cpdsl.workbench.session import Session
from cpdsl.workbench.views.fit import verdict_json
from cpdsl.workbench.views.pictures import table_json

_OF_RUNS = ("areas", "times", "unexplained")
# A title, what it holds, and the mode that it needs.
_WORDS = {
    "openfluor": ("OpenFluor", "Spectra, to match with published models", "emission"),
    "msp": ("MSP", "Mass spectra, for a library search", "mass"),
    "xlsx": ("Excel", "A sheet for each matrix and table", ""),
    "mat": ("MATLAB", "Each matrix as a variable", ""),
    "png": ("PNG figures", "For a manuscript, at 400 dpi", ""),
    "svg": ("SVG figures", "With text that can be edited", ""),
    "pdf": ("PDF figures", "One page each", ""),
}


def share_view(session: Session) -> dict[str, Any]:
    fit = session.required_fit()
    made = {key: outcome for key, outcome in session.outcomes.items() if outcome.fit is fit}
    roles, exports = [tensor.roles for tensor in fit.result.tensors.values()], []
    for format in sorted(FORMATS, key=[*_WORDS, *FORMATS].index):
        title, holds, needs = _WORDS.get(format, (format, "", ""))
        files = made[key].value if (key := f"export {format}") in made else []
        exports.append(
            {
                "format": format,
                "title": title,
                "holds": holds,
                "lacks": needs * all(getattr(each, needs, None) is None for each in roles),
                "written": str(files[0] if len(files) == 1 else files[0].parent) if files else "",
            }
        )
    found: dict[str, Any] = {
        "exports": exports,
        "methods": methods(fit.result),
        "tensors": list(fit.result.tensors),
    }
    if predicted := made.get("predict"):
        tables = [
            table_json(table)
            for name, table in predicted.value.tables.items()
            if name.startswith("prediction") or (name in _OF_RUNS and predicted.value.assessment.intervals)
        ]
        found["prediction"] = verdict_json(predicted.value) | {
            "tables": tables,
            "folder": str(predicted.folder),
        }
    if verified := made.get("verify"):
        found |= {"verification": {"passed": verified.value.passed, "text": str(verified.value)}}
    return found
