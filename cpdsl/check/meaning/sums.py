"""The terms of one tensor, joined into a sum with its baseline."""

from collections.abc import Mapping
from dataclasses import replace

from cpdsl import tree
from cpdsl.arguments import Params, whole
from cpdsl.check.findings import Findings, conflict
from cpdsl.check.outline.decompositions import Decomposition, mode_named, require_rank_in_limit
from cpdsl.check.vocabulary import bind_word
from cpdsl.check.walk import origin_of
from cpdsl.errors import mistake
from cpdsl.ir import Baseline, Term, Varying
from cpdsl.mode_kinds import sample_mode
from cpdsl.wording import counted


def summed(built: Mapping[Decomposition, Term], params: Params, findings: Findings) -> tuple[Term, ...]:
    """One term for each tensor."""
    sums = []
    for name in dict.fromkeys(each.name for each in built):
        first, *_ = own = [each for each in built if each.name == name]
        term = replace(built[first], added=tuple(built[each] for each in own[1:]))
        with findings.attempt(first.origin.span):
            varying = _shared_slices([built[each] for each in own])
            for call in first.baselines:
                if term.baseline:
                    remedy = "Keep one. Its options degree= and rank= make it more flexible."
                    message = f"{name} has two baselines."
                    raise conflict("bad-baseline", message, remedy, call.span, term.baseline.origin.span)
                term = replace(term, baseline=_baseline(call, term, varying, params))
        sums.append(term)
    return tuple(sums)


def _shared_slices(terms: list[Term]) -> Varying | None:
    """The slices are stacked for the fit, which can be done in one way only."""
    first = next((term.varying for term in terms if term.varying), None)
    for other in (term.varying for term in terms):
        if first and other and (other.mode, other.across) != (first.mode, first.across):
            message = f"The terms of {terms[0].name} vary along different modes, or across different ones."
            remedy = "Let them all vary along one mode, across the samples."
            raise conflict("unsolvable", message, remedy, other.origin.span, first.origin.span)
    if first and not terms[0].varying and first.across != sample_mode(terms[0].modes):
        message = f"The terms of {terms[0].name} disagree on which mode holds the samples."
        raise mistake("unsolvable", message, "Write the term that varies first.", first.origin.span)
    return first


def _baseline(call: tree.Call, term: Term, varying: Varying | None, params: Params) -> Baseline:
    given = bind_word(call, ["mode"], ["degree", "rank"], required=1)
    _, mode = mode_named(given["mode"], [term])
    word, data = term.modes[mode], term.data
    if varying and data.ragged_mode not in (None, mode):
        ragged = term.modes[varying.mode]
        message = (
            f"Each slice of {term.name} has its own axis of {ragged}, so its baseline must run along that."
        )
        raise mistake("bad-baseline", message, f"Write baseline({ragged}), or regrid the slices.", call.span)
    if varying and varying.across == mode:
        message = f"The slices of {term.name} are the rows of {word}, so its baseline cannot run along that."
        raise mistake("bad-baseline", message, f"Write baseline({term.modes[varying.mode]}).", call.span)
    others = [other for other in range(len(term.modes)) if other != mode]
    across = others[sample_mode([term.modes[other] for other in others])]
    across = varying.across if varying else across

    degree = whole(given["degree"], params, least=0) if "degree" in given else 1
    rows = min(axis.size for axis in data.axes_of_slices(mode, across))
    if degree + 1 >= rows:
        message = f"A baseline of degree {degree} can follow anything in {counted(rows, 'row')} of {word}."
        raise mistake("bad-baseline", message, "Lower the degree, or widen the window.", call.span)
    rank = whole(given["rank"], params) if "rank" in given else 1
    if rank > 1 and len(term.modes) == 2:
        message = (
            f"{term.name} is a matrix, so each row of {term.modes[across]} has its own baseline already."
        )
        raise mistake("bad-baseline", message, "Leave rank= out of baseline(...).", given["rank"].span)
    require_rank_in_limit(rank * (degree + 1), call.span)
    return Baseline(mode, across, degree, rank, origin_of(call), is_positive=term.noise.counts)
