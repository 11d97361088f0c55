"""Whether the components of a matrix can mix, from a few trials that cost next to nothing.

X = F Gᵀ is unchanged by f_r + t f_s with g_s − t g_r. Each such step is made large enough to matter. If every
rule still holds to within the noise, the solution is not unique. `uncertainty(X)` gives the whole band.
"""

from collections.abc import Iterator, Mapping
from itertools import permutations

import numpy as np

from cpdsl import ir
from cpdsl.assess.components import is_fitted, named, partners
from cpdsl.assess.fit import Fit
from cpdsl.assess.precision import WIDE
from cpdsl.assess.undetermined import variances
from cpdsl.constraints import Box, Rule, Sum
from cpdsl.constraints.shapes import Shape
from cpdsl.result import Edit, Finding
from cpdsl.result.slices import as_cp

_NOISE = 3.0  # standard errors by which a rule may be missed
_MOST_RANK = 12


def mixable(model: ir.Model, fit: Fit, unknowns: Mapping[str, np.ndarray]) -> Iterator[Finding]:
    term = fit.term
    if not (len(term.modes) == 2 or term.has_untied_slices) or not 1 < term.rank <= _MOST_RANK:
        return
    if (rules := _rules(model, term)) is None or not is_fitted(term) or not fit.sizes.all():
        return
    sides = [term.factors[mode].evaluate(unknowns) for mode in _modes(term)]
    if term.varying:
        scores = term.factors[term.varying.across].evaluate(unknowns)
        sides[0] = sides[0] * scores.repeat(term.slice_sizes, axis=0)
    if np.iscomplexobj(sides[0]) or np.iscomplexobj(sides[1]):
        return
    fitted = as_cp([], fit.factors, fit.sample)[1]
    sizes = np.array([np.linalg.norm(side, axis=0) for side in sides])
    noise = [
        _NOISE * np.sqrt(fit.variance * variances(other.T @ other)) * size / np.linalg.norm(own, axis=0)
        for own, other, size in zip(fitted, fitted[::-1], sizes, strict=True)
    ]
    has_closure = [any(isinstance(rule, Sum) and rule.along == "row" for _, rule in own) for own in rules]
    for pair in permutations(range(term.rank), 2):
        for turns in _steps(sizes, *pair, has_closure):
            if all(_holds(sides[n] @ turns[n], rules[n], noise[n]) for n in (0, 1)):
                statement = Edit("statement", f"uncertainty({term.name})")
                message = f"Other solutions fit {term.name} equally well: {named(sorted(pair))} can mix."
                remedy = f"Add {statement.text} to see how far. Known spectra or regions of zero narrow that."
                yield fit.finding("not-unique", message, remedy, sorted(pair), edits=(statement,))
                return


def _modes(term: ir.Term) -> tuple[int, int]:
    return (term.varying.mode, 3 - term.varying.mode - term.varying.across) if term.varying else (0, 1)


def _rules(model: ir.Model, term: ir.Term) -> list[list[tuple[ir.MatrixExpr, Rule]]] | None:
    """On each side. None where anything but bounds, shapes and closure has a say, or nothing has."""
    exprs = [term.factors[mode] for mode in _modes(term)]
    if (
        partners(model, term)
        or model.couplings
        or term.weights
        or not all(e.parts == e.unknowns[:1] for e in exprs)
    ):
        return None
    rules: list[list[tuple[ir.MatrixExpr, Rule]]] = [[], []]
    for each in (each for each in model.constraints if each.rule.hard and each.rule.enforced):
        is_closure = isinstance(each.rule, Sum) and each.rule.along == "row"
        freed = (each.rule,) if is_closure else each.rule.without_scale()
        if freed is None or not (is_closure or all(isinstance(rule, Box | Shape) for rule in freed)):
            return None
        for own, expr in zip(rules, exprs, strict=True):
            own += [(each.target, rule) for rule in freed if each.target.parts == expr.parts]
        is_on_scores = all(each.target.parts != expr.parts for expr in exprs)
        if is_on_scores and any(not isinstance(rule, Box) or rule.is_fixed.any() for rule in freed):
            return None
    return (
        [sorted(own, key=lambda pair: not isinstance(pair[1], Box)) for own in rules] if any(rules) else None
    )


def _steps(
    sizes: np.ndarray, r: int, s: int, has_closure: list[bool]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """T and T⁻ᵀ, in either direction, such that a column changes by `WIDE` of its length."""
    reach = WIDE * min(sizes[0, r] / sizes[0, s], sizes[1, s] / sizes[1, r])
    for step in np.array([1, -1]) * (min(reach, 0.5) if any(has_closure) else reach):
        turn = np.eye(sizes.shape[1])
        turn[s, r] = step
        if has_closure[0]:
            turn[s, s] -= step
        elif has_closure[1]:
            turn[r, r] -= step
        yield turn, np.linalg.inv(turn).T


def _holds(values: np.ndarray, rules: list[tuple[ir.MatrixExpr, Rule]], noise: np.ndarray) -> bool:
    for target, rule in rules:
        own, allowed = (
            target.evaluate({target.parts[0].name: each}).T for each in np.broadcast_arrays(values, noise)
        )
        if (np.abs(rule.prox(np.ascontiguousarray(own)) - own) > allowed).any():
            return False
    return True
