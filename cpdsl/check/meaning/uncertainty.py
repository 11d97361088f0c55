"""The models for which `uncertainty(X)` cannot be done."""

from collections.abc import Sequence

from cpdsl.constraints import Rule, Sparse
from cpdsl.errors import mistake
from cpdsl.ir import Analysis, Constraint, Term
from cpdsl.summands import cp_terms
from cpdsl.thresholds import LIMITS


def require_errors(
    analyses: Sequence[Analysis], terms: Sequence[Term], constraints: Sequence[Constraint]
) -> None:
    """All tensors are fitted together, so each has a say in the errors."""
    for analysis in (each for each in analyses if each.name == "uncertainty"):
        for term in terms:
            counts = _entries_by_mode(term, constraints)
            reason = term.why_no_errors or LIMITS.why_too_large(sum(counts) - max(counts), sum(counts))
            if reason:
                message = f"{analysis.origin.text} cannot be done for {term.name}: {reason}."
                remedy = "Crop or bin the data. " * (term.data.values.dtype.kind != "c")
                raise mistake(
                    "bad-analysis",
                    message,
                    f"{remedy}jackknife(...) has no such limit.",
                    analysis.origin.span,
                )


def _entries_by_mode(term: Term, constraints: Sequence[Constraint]) -> list[int]:
    """At the least. Unknowns that a rule may leave few entries do not count."""
    narrowed = {
        unknown
        for each in constraints
        if isinstance(each.rule, Sparse) or type(each.rule).parameters is not Rule.parameters
        for unknown in each.target.unknowns
    }
    counts = []
    for mode in range(len(term.modes)):
        unknowns = {unknown for own in cp_terms(term) for unknown in own.factors[mode].unknowns} - narrowed
        is_sliced = term.varying and mode == term.varying.across  # it is eliminated with the profiles
        counts.append(0 if is_sliced else sum(each.shape[0] * each.shape[1] for each in unknowns))
    return counts
