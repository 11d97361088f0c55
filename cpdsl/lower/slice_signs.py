"""The sign that a slice's scores and profiles can share."""

import numpy as np

from cpdsl.constraints.shifted import Shifted
from cpdsl.kernels.linalg import TINY
from cpdsl.lower.exprs import all_or, selects_entries
from cpdsl.lower.indeterminacies import Indeterminacies


def orient_slices(values: dict[str, np.ndarray], indeterminacies: Indeterminacies) -> None:
    """Both can be negated, unless all slices have one shape; choose scores that agree."""
    for term in indeterminacies.model.terms:
        if term.varying is None or term.is_baseline or term.varying.structure.rule is Shifted:
            continue
        exprs = [term.factors[mode] for mode in (term.varying.across, term.varying.mode)]
        columns = [column for expr in exprs for column in indeterminacies.behind(expr)]
        if all(map(selects_entries, exprs)) and not any(
            c.rules or c.is_tied or len(c.uses) > 1 for c in columns
        ):
            scores, profiles = (values[expr.unknowns[0].name] for expr in exprs)
            rows = all_or(exprs[0].rows, len(scores))  # a subset of the samples has fewer slices
            turn = _agreeing_signs(scores[rows])
            scores[rows] *= turn.conj()
            profiles *= turn.repeat(len(profiles) // len(rows), axis=0)


def _agreeing_signs(scores: np.ndarray) -> np.ndarray:
    """`[slice, 1]`. Each component has an equal say, since a slice may hold none but the weakest."""
    votes = scores / (np.linalg.norm(scores, axis=0) + TINY)
    votes = votes * np.abs(votes)
    turn = np.linalg.svd(votes, full_matrices=False)[0][:, :1]
    for _ in range(3):
        turn = votes @ np.sign(votes.conj().T @ np.sign(turn))
    return np.where(turn == 0, 1, np.sign(turn))
