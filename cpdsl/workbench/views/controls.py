"""The controls of the Model screen, made by writing the language's own examples with this model's names."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import combinations, islice, product
from typing import Any, get_args

from cpdsl import arguments, ir, tree
from cpdsl.check import read_params
from cpdsl.check.vocabulary import (
    ANALYSES,
    CONSTRAINTS,
    EXAMPLES,
    FIT_OPTIONS,
    MEASURES,
    NOISE,
    PENALTIES,
    PROPERTIES,
)
from cpdsl.constraints.structures import STRUCTURES
from cpdsl.data.readers.names import kind_of, sample_mode
from cpdsl.errors import CpdslError
from cpdsl.syntax import parse_text
from cpdsl.workbench.gestures import call_named, options_of
from cpdsl.workbench.gestures.statements import FILE, decompositions
from cpdsl.workbench.prepared import tensors_of
from cpdsl.workbench.session import Session

# The names that the examples give to their parts.
_TENSOR, _SCORES, _MATRICES, _MODES, _KNOWNS = (
    "X",
    "A",
    ("A", "B", "C", "S"),
    ("emission", "time"),
    ("y", "L", "Sigma"),
)
_DECLARATIONS = {
    'known D = load("library.csv")': "A constant matrix or vector.",
    "param lam = 0.1": "A named number.",
    'tensor Y(sample, variable) = load("table.csv")': "A second data set.",
    "Y ~ cp(A, V)": "Its model, with the scores A in common.",
}


@cache
def _vocabulary() -> dict[tree.Statement, str]:
    """Each example, with its meaning."""
    meanings = NOISE | CONSTRAINTS | ANALYSES
    texts = [
        "A >= 0",
        *NOISE,
        *(text for example in EXAMPLES.values() for text in example.split(", or ")),
        *meanings,
    ]
    files = {text: parse_text(text) for text in texts}
    return {
        file.statements[0]: meanings.get(text, "").replace("`", "")
        for text, file in files.items()
        if len(file.statements) == 1 and not file.diagnostics
    }


def _calls(statement: tree.Node) -> list[tree.Call]:
    return [node for node, _ in tree.walk(statement) if isinstance(node, tree.Call)]


def _gist(statement: tree.Statement) -> object:
    """What makes a statement one control's, whatever its numbers: its words and what they are said of."""
    if not (calls := _calls(statement)):
        return statement
    first = calls[0]
    if first.function.name in (*tree.ANALYSES, "intervals"):
        return first.function.name
    is_noise = isinstance(statement, tree.Relation) and first.function.name not in MEASURES
    if is_noise:
        assert isinstance(statement, tree.Relation)
        last = statement.operands[-1]
        how = (
            (last.function, [a for a in last.arguments if isinstance(a, tree.Name)])
            if isinstance(last, tree.Call)
            else type(last)
        )
        return first, str(how)
    return type(statement), first.function.name, first.arguments[:1], str(getattr(statement, "subject", ""))


def _word(example: tree.Statement) -> str:
    return next((call.function.name for call in _calls(example)), "non-negative")


def _first_argument(example: tree.Statement) -> str:
    return next((str(call.arguments[0]) for call in _calls(example) if call.arguments), "")


def _written(example: tree.Statement | str, names: Mapping[str, str]) -> str:
    return re.sub(r'"[^"]*"|\w+', lambda word: names.get(word[0], word[0]), str(example))


class _Offers:
    def __init__(self, file: tree.ModelFile) -> None:
        self._present = {_gist(statement): statement for statement in file.statements}
        self.taken = {
            str(node) for s in file.statements for node, _ in tree.walk(s) if isinstance(node, tree.Name)
        }

    def __call__(self, text: str, meaning: str = "") -> dict[str, Any]:
        own = self._present.get(_gist(statement := parse_text(text).statements[0]))
        return {
            "text": str(own or text),
            "word": _word(statement),
            "is_on": own is not None,
            "meaning": meaning,
            "needs_file": own is None and bool(re.search(rf"\b{FILE}\b", text)),
        }


def _is_of_a_factor(example: tree.Statement) -> bool:
    word = _word(example)
    if word in (*PROPERTIES, *MEASURES, *PENALTIES) or str(example) == "A >= 0":
        return True
    return (
        isinstance(example, tree.Call) and word not in tree.ANALYSES and _first_argument(example) in _MATRICES
    )


def _has_options(word: str) -> bool:
    if declared := PROPERTIES.get(word):
        return declared.takes_text or declared.takes_strength
    return word in STRUCTURES and bool(STRUCTURES[word].options)


def _tensor_controls(
    offer: _Offers, declared: tree.TensorDeclaration, model: tree.Call, params: arguments.Params
) -> dict[str, Any]:
    modes, factors = list(map(str, declared.modes)), list(map(str, model.arguments))
    sample = sample_mode(modes)
    names = {_TENSOR: str(declared.name), "sample": modes[sample], _SCORES: factors[sample]}
    names |= dict.fromkeys(_KNOWNS, FILE) | dict.fromkeys(_MATRICES[1:], factors[-1])
    rows = []
    analyses: list[dict[str, Any]] = []
    noise: list[dict[str, Any]] = []
    for example, meaning in _vocabulary().items():
        if _is_of_a_factor(example):
            own = _first_argument(example) or _SCORES
            is_by_slice = isinstance(example, tree.Call) and "across" in options_of(example)
            if _word(example) in PROPERTIES and PROPERTIES[_word(example)].takes_strength:
                example = tree.Call(tree.Name(_word(example)), (tree.Name(own),))  # chosen from the data
            cells = [
                None
                if is_by_slice and (at == sample or len(modes) != 3)
                else offer(_written(example, names | {own: factor}))
                for at, factor in enumerate(factors)
            ]
            is_common = is_by_slice or _word(example) in ("non-negative", "unimodal", "smooth")
            if any(cells):
                rows.append(
                    {
                        "word": "penalize " * isinstance(example, tree.Penalize) + _word(example),
                        "meaning": meaning,
                        "cells": cells,
                        "is_common": is_common,
                        "has_options": _has_options(_word(example)),
                    }
                )
        elif _word(example) == "intervals":
            if len(modes) == 3 and sample == 0 and kind_of(modes[1]) == "time":
                analyses.insert(0, offer(f"intervals({modes[1]})", meaning))
        elif _word(example) in tree.ANALYSES:
            analyses.append(offer(_written(example, names), meaning))
        elif _first_argument(example) == _TENSOR and not isinstance(example, tree.Distribution):
            others = (dict.fromkeys(_MODES, mode) for at, mode in enumerate(modes) if at != sample)
            noise += (
                offer(text, meaning)
                for text in dict.fromkeys(_written(example, names | each) for each in others)
            )
    stated = options_of(model).get("rank")
    try:
        rank = arguments.whole(stated, params) if stated else None
    except CpdslError:
        rank = None
    return {
        "name": str(declared.name),
        "modes": modes,
        "factors": factors,
        "rank": rank,
        "rank_text": str(stated or ""),
        "constraints": sorted(rows, key=lambda row: not row["is_common"]),
        "noise": noise,
        "analyses": analyses,
    }


def _sum_controls(
    offer: _Offers, declared: tree.TensorDeclaration, statement: tree.Distribution, params: arguments.Params
) -> dict[str, Any]:
    """The further terms with their constraints, and a baseline along each mode but the samples'."""
    modes = list(map(str, declared.modes))
    stated = [call for call in statement.added if call.function.name == "baseline"]
    along = [mode for at, mode in enumerate(modes) if at != sample_mode(modes)]
    free = (
        name
        for number in range(1, 99)
        for letter in "UVWZ"
        if (name := letter + str(number) * (number > 1)) not in offer.taken
    )
    return {
        "another": f"cp({', '.join(islice(free, len(modes)))}, rank=1)",
        "baseline": str(stated[0]) if stated else None,
        "baselines": [
            f"baseline({mode})" for mode in sorted(along, key=lambda mode: kind_of(mode) != "time")
        ],
        "added": [
            _tensor_controls(offer, declared, call, params) | {"text": str(call)}
            for call in statement.added
            if call.function.name == "cp" and len(call.arguments) == len(modes)
        ],
    }


def _couplings(offer: _Offers, tensors: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """For each pair of factors that run along a mode of one name."""
    for first, second in combinations(tensors, 2):
        pairs = (zip(each["modes"], each["factors"], strict=True) for each in (first, second))
        for (mode, one), (other_mode, other) in product(*pairs):
            if mode == other_mode:
                ways = {
                    f"{other} = {one}": "One shared factor.",
                    f"{other} ~ normal({one}, sd=0.1)": "Alike, within about this share.",
                }
                offers = [offer(*way) for way in ways.items() if one != other]
                yield {
                    "title": f"{first['name']} and {second['name']}: {mode}",
                    "shared": one * (one == other),
                    "offers": offers,
                }


def model_controls(session: Session) -> dict[str, Any]:
    file = session.workspace.file
    offer, declared, params = _Offers(file), tensors_of(file), read_params(file, {})[0]
    fitted = (
        session.fit.result.assessment.tensors
        if session.fit and not session.fit.result.assessment.intervals
        else {}
    )
    tensors = [
        _tensor_controls(offer, declared[name], statement.model, params)
        | _sum_controls(offer, declared[name], statement, params)
        | {"fitted_rank": fitted[name].rank if name in fitted else None}
        for name, statement in decompositions(file).items()
        if name in declared and len(statement.model.arguments) == len(declared[name].modes) > 1
    ]
    settings = options_of(call) if (call := call_named(file, "fit")) else {}
    return {
        "tensors": tensors,
        "couplings": list(_couplings(offer, tensors)),
        "settings": [
            {
                "name": name,
                "value": str(settings.get(name, "")),
                "hint": str(default)
                if isinstance(default := getattr(ir.Settings(), name, None), str | int | float)
                else "auto",
                "choices": get_args(ir.MethodName) if name == "method" else (),
            }
            for name in FIT_OPTIONS
        ],
    }


def insertable(session: Session) -> list[dict[str, str]]:
    """Every statement of the language, as an example to be changed in the text."""
    offered = {str(each): meaning for each, meaning in _vocabulary().items() if not tree.is_cp(each)}
    return [{"text": text, "meaning": meaning} for text, meaning in (offered | _DECLARATIONS).items()]
