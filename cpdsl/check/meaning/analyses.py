"""Reading the analyses that follow a fit, such as `split_half(...)` and `calibrate(...)`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cpdsl import tree
from cpdsl.arguments import real, whole
from cpdsl.check import limits
from cpdsl.check.findings import Skipped, conflict
from cpdsl.check.matrices import alignment, axes
from cpdsl.check.matrices.operand import Operand
from cpdsl.check.matrices.scope import Scope
from cpdsl.check.matrices.selections import Chooser
from cpdsl.check.meaning.standards import named_like, read_internal
from cpdsl.check.outline.decompositions import Decomposition, mode_named, tensor_named
from cpdsl.check.vocabulary import bind_word
from cpdsl.check.walk import origin_of
from cpdsl.dataset import Axis, Dataset
from cpdsl.errors import mistake, suggest
from cpdsl.ir import Analysis
from cpdsl.wording import counted, listing

STYLES = ("alternating", "random", "group")
Given = Mapping[str, tree.Expression]


class AnalysisReader:
    def __init__(
        self, decompositions: Mapping[str, Decomposition], scope: Scope, excluded: Mapping[str, Dataset]
    ) -> None:
        self._terms, self._scope, self._excluded = list(decompositions.values()), scope, excluded
        self._decompositions = {name: each for name, each in decompositions.items() if name == each.name}
        self._has_library = False

    def read(self, calls: list[tree.Call], is_by_interval: bool) -> tuple[Analysis, ...]:
        self._is_by_interval = is_by_interval
        readers = {
            "split_half": self._split_half,
            "jackknife": self._jackknife,
            "calibrate": self._calibrate,
            "identify": self._identify,
            "indices": self._of_eems,
            "check_spectra": self._of_eems,
            "uncertainty": self._uncertainty,
        }
        first: dict[str, tree.Call] = {}
        found, self._has_library = [], "identify" in map(tree.function_of, calls)
        for call in sorted(calls, key=lambda call: call.function.name != "identify"):  # others use its names
            name = call.function.name
            with self._scope.findings.attempt(call.span):
                if first.setdefault(name, call) is not call and name != "uncertainty":
                    remedy = "Keep one." + (
                        " Its table may have a column for each analyte." * (name == "calibrate")
                    )
                    raise conflict(
                        "repeated-statement", f"{name} is given twice.", remedy, call.span, first[name].span
                    )
                found.append(Analysis(name, readers[name](call), origin_of(call)))
        return tuple(found)

    def _resampled(self, given: Given, least: int) -> dict[str, Any]:
        candidates = list(self._decompositions.values())
        if "tensor" in given:
            candidates = [tensor_named(given["tensor"], self._decompositions, self._scope.findings)]
        word = str(given["mode"])
        if not candidates or (
            word in self._scope.findings.unread and all(word not in c.modes for c in candidates)
        ):
            raise Skipped
        each, mode = mode_named(given["mode"], candidates)
        if each.varying and each.varying.mode == mode:
            remedy = f"Use the mode of the slices, {each.modes[each.varying.across]}."
            raise mistake("bad-analysis", f"{word} differs from slice to slice.", remedy, given["mode"].span)
        axis = each.require_data().axes[mode]
        if axis.size < least:
            message = f"{each.name} has {counted(axis.size, 'row')} of {word}; this needs {least} or more."
            raise mistake(
                "bad-analysis", message, "Add samples, or leave the analysis out.", given["mode"].span
            )
        groups = self._groups(given["groups"], axis, word) if "groups" in given else None
        return {"tensor": each.name, "mode": mode, "groups": groups}

    def _split_half(self, call: tree.Call) -> dict[str, Any]:
        given = bind_word(call, ["mode"], ["style", "groups", "threshold", "tensor"], required=1)
        style = str(given.get("style", "group" if "groups" in given else "alternating")).strip('"')
        if style not in STYLES:
            remedy = suggest(style, STYLES) or f"The styles are {listing(STYLES)}."
            raise mistake("bad-analysis", f"split_half has no style {style}.", remedy, given["style"].span)
        if (style == "group") != ("groups" in given):
            remedy = 'Write style=group, groups=["a", "a", "b", …], with a group for each sample.'
            raise mistake("bad-analysis", "style=group and groups go together.", remedy, given["style"].span)
        threshold = self._threshold(given) or 0.95
        return self._resampled(given, least=2) | {"style": style, "threshold": threshold}

    def _threshold(self, given: Given) -> float | None:
        if "threshold" not in given:
            return None
        if not 0 < (threshold := real(given["threshold"], self._scope.params)) <= 1:
            message = f"A congruence threshold of {threshold:g} cannot be used."
            remedy = "Write a number up to 1, such as 0.95."
            raise mistake("bad-analysis", message, remedy, given["threshold"].span)
        return threshold

    def _groups(self, given: tree.Expression, axis: Axis, mode: str) -> tuple[str, ...]:
        declared = self._scope.names.declared.get(str(given))
        source = declared.source if isinstance(declared, tree.KnownDeclaration) else given
        if isinstance(source, tree.Items):
            groups = tuple(item.value if isinstance(item, tree.Text) else str(item) for item in source.items)
            axes.locate(axis, Axis(len(groups)), (f"the mode {mode}", "The list of groups"))
        else:
            known, words = self._scope.words(given) or (self._known(given), ())
            known = known.lying(0)
            if known.columns.size != 1:
                shown = f'"{known.columns.labels[0]}"' if known.columns.labels else 1
                remedy = f"Select one column, as in {known.text}[:, {shown}]."
                raise mistake("bad-analysis", f"{known.text} has more than one column.", remedy, given.span)
            known = alignment.rows_onto(
                known, axis, f"the mode {mode}", self._scope.findings, may_interpolate=False
            )
            alignment.require_complete(known)
            groups = tuple(words[int(group)] if words else f"{group:.12g}" for group in known.values[:, 0])
        if len(set(groups)) < 2:
            raise mistake(
                "bad-analysis", "All samples are in one group.", "Give at least two groups.", given.span
            )
        return groups

    def _jackknife(self, call: tree.Call) -> dict[str, Any]:
        given = bind_word(call, ["mode"], ["segments", "groups", "tensor"], required=1)
        segments = whole(given["segments"], self._scope.params, least=2) if "segments" in given else None
        return self._resampled(given, least=segments or 3) | {"segments": segments}

    def _of_eems(self, call: tree.Call) -> dict[str, Any]:
        given = bind_word(call, ["tensor"], [], required=1)["tensor"]
        each = tensor_named(given, self._decompositions, self._scope.findings)
        if sum(axis.values is not None for axis in each.require_data().axes) < 2 or len(each.modes) != 3:
            remedy = f"Declare {each.name}(sample, emission, excitation), with the wavelengths of both."
            raise mistake("bad-analysis", f"{call.function.name} is for EEMs.", remedy, given.span)
        return {"tensor": each.name}

    def _uncertainty(self, call: tree.Call) -> dict[str, Any]:
        given = bind_word(call, ["tensor"], [], required=1)["tensor"]
        return {"tensor": tensor_named(given, self._decompositions, self._scope.findings).name}

    def _known(self, given: tree.Expression) -> Operand:
        self._scope.names.require(given)
        known = self._scope.matrix(given)
        if not known.is_known or known.is_complex:
            remedy = 'Declare it as a table: known y = load("…")'
            raise mistake(
                "bad-analysis", f"{given} is not a table of known real numbers.", remedy, given.span
            )
        return known

    def _with_factor(self, factor: str) -> Decomposition | None:
        each = next((each for each in self._terms if factor in each.factor_names), None)
        if each is None and factor in self._scope.findings.unread:
            raise Skipped
        return each

    def _identify(self, call: tree.Call) -> dict[str, Any]:
        scope, given = self._scope, bind_word(call, ["factor", "library"], ["threshold"], required=2)
        scope.names.require(given["factor"], given["library"])
        factor, name = str(given["factor"]), str(given["library"])
        if (each := self._with_factor(factor)) is None or factor in scope.slices:
            remedy = "Name the factor of spectra that all samples share first: identify(C, L)"
            raise mistake("bad-analysis", f"{factor} cannot be identified.", remedy, given["factor"].span)
        library = scope.dataset(name) if scope.names.is_known(name) else None
        if library is None or len(library.shape) != 3 or library.shape[0] != 2:  # else OpenFluor's two sides
            known = self._known(given["library"]).lying(0)
            library = Dataset(known.values, (known.rows, known.columns))
        entries = library.axes[-1].labels or tuple(f"{name} {entry}" for entry in library.axes[-1].names())
        place = {"tensor": each.name, "factor": factor, "mode": each.factor_names.index(factor)}
        return place | {"library": library, "entries": entries, "threshold": self._threshold(given)}

    def _calibrate(self, call: tree.Call) -> dict[str, Any]:
        scope = self._scope
        given = bind_word(
            call, ["factor", "concentrations"], ["sd", "components", "test", "internal"], required=2
        )
        sd = real(given["sd"], scope.params) if "sd" in given else 0.0
        if sd < 0:
            raise mistake("bad-sd", f"sd cannot be {sd:g}.", "Write 0 or more.", given["sd"].span)
        scope.names.require(*(given[key] for key in ("factor", "concentrations")))
        factor, each = str(given["factor"]), self._with_factor(str(given["factor"]))
        if each is None or factor in scope.slices or factor in scope.complex or scope.names.is_known(factor):
            remedy = "Name the fitted, real factor of the samples first: calibrate(A, y)"
            raise mistake("bad-analysis", f"{factor} cannot be calibrated.", remedy, given["factor"].span)
        scores, known = scope.named(factor), self._known(given["concentrations"])
        if known.rows.size == 1:
            known = known.lying(0)
        mode, excluded = each.factor_names.index(factor), self._excluded.get(each.name)
        known = named_like(
            known, scores.rows, excluded.axes[mode].names() if excluded else (), scope.findings
        )
        known = alignment.rows_onto(
            known, scores.rows, factor, scope.findings, may_interpolate=False, may_lack=True
        )
        count, values = known.columns.size, known.values
        rank = limits.RANK if self._is_by_interval else scores.columns.size  # which only the fit will tell
        numbered = tuple(f"{known.text} {number}" for number in known.columns.names())
        analytes = known.columns.labels or ((known.text,) if count == 1 else numbered)
        internal = None
        if "internal" in given:
            names = None if self._has_library else scores.columns.labels or ()
            internal = read_internal(given["internal"], analytes, values, rank, names, scope.params)
            others = [at for at, analyte in enumerate(analytes) if analyte != internal.name]
            values, analytes = values[:, others], tuple(analytes[at] for at in others)
            count = len(analytes) + 1
        if count > rank:
            what = f"{counted(len(analytes), 'analyte')}{' and an internal standard' * bool(internal)}"
            message = f"{known.text} has {what}, but the rank is only {scores.columns.size}."
            remedy = f"Raise the rank, or select the analytes: {known.text}[:, 1:{scores.columns.size}]"
            raise mistake("bad-analysis", message, remedy, given["concentrations"].span)
        is_test = np.zeros(scores.rows.size, dtype=bool)
        if "test" in given:
            rows = Chooser(factor, 0, scores.rows, scope.params, scope.findings).choose(given["test"])
            is_test[slice(None) if rows is None else rows] = True
            if (lacking := is_test & np.isnan(values).all(axis=1)).any():
                message = f"{known.text} has no concentration for {axes.names_at(scores.rows, lacking)}."
                remedy = "A test sample needs its reference value, with which its prediction is compared."
                raise mistake("bad-analysis", message, remedy, given["test"].span)
        for analyte, column in zip(analytes, values[~is_test].T, strict=True):
            if np.isinf(column).any() or len(np.unique(column[~np.isnan(column)])) < 2:
                message = f"{analyte} needs standards of at least two different, finite concentrations."
                remedy = "Give each standard its concentration, and leave the cells of unknown samples empty."
                raise mistake("bad-analysis", message, remedy, given["concentrations"].span)
        stated = given.get("components")
        may_state = (internal.name,) if internal and isinstance(stated, tree.Pairs) else ()
        components = self._components(stated, analytes + may_state, rank)
        if internal and may_state and components[-1] >= 0:
            internal = replace(internal, component=components[-1])
        if internal and internal.component in components[: len(analytes)]:
            message = "The internal standard cannot be an analyte's component."
            raise mistake("bad-analysis", message, "Give each its own.", given["internal"].span)
        return {
            "tensor": each.name,
            "factor": factor,
            "mode": mode,
            "concentrations": values,
            "analytes": analytes,
            "sd": sd,
            "test": is_test,
            "components": components[: len(analytes)],
            "internal": internal,
        }

    def _components(self, given: tree.Expression | None, analytes: tuple[str, ...], rank: int) -> list[int]:
        """Each analyte's component from 0, or -1 where it is not stated."""
        remedy = f'Write components={{"{analytes[0]}": 1}}, or a list with a number for each analyte.'
        if isinstance(given, tree.Pairs):
            stated = [
                (key.value if isinstance(key, tree.Text) else str(key), item) for key, item in given.pairs
            ]
        else:
            items = given.items if isinstance(given, tree.Items) else () if given is None else (given,)
            if given is not None and len(items) != len(analytes):
                message = (
                    f"There {'is' if len(analytes) == 1 else 'are'} {counted(len(analytes), 'analyte')}."
                )
                raise mistake("bad-analysis", message, remedy, given.span)
            stated = list(zip(analytes, items, strict=False))
        found = dict.fromkeys(analytes, -1)
        for analyte, item in stated:
            if analyte not in found:
                near = suggest(analyte, analytes) or f"The analytes are {listing(analytes)}."
                raise mistake("bad-analysis", f"There is no analyte called {analyte}.", near, item.span)
            component = whole(item, self._scope.params) - 1
            if component >= rank or component in found.values() or found[analyte] >= 0:
                remedy = f"Give each analyte one component of its own, from 1 to {rank}."
                raise mistake("bad-analysis", f"{analyte} cannot be component {item}.", remedy, item.span)
            found[analyte] = component
        return [found[analyte] for analyte in analytes]
