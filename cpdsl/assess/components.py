"""Whether a tensor's components can be told apart, and whether each is needed."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cpdsl import ir
from cpdsl.assess.factors import column_cosines, without_each
from cpdsl.assess.fit import Fit
from cpdsl.constraints import Box
from cpdsl.constraints.kinetics import Kinetics
from cpdsl.kernels.linalg import TINY
from cpdsl.kernels.shrinkage import squares
from cpdsl.result import Edit, Finding
from cpdsl.result.slices import as_cp
from cpdsl.thresholds import LIMITS
from cpdsl.wording import counted, listed

_DEAD = 1e-12  # a component's share of the data's sum of squares
_CANCELLING = 20.0  # the components' sums of squares over that of their sum
_SWEEPS = 40


def named(components: Any) -> str:
    """'components 1 and 3', for places from 0."""
    return f"component{'s' * (len(components) > 1)} {listed([int(at) + 1 for at in components])}"


def is_fitted(term: ir.Term) -> bool:
    """Otherwise it is plain least squares on known factors, as for new samples."""
    return sum(bool(expr.unknowns) for expr in term.factors) > 1


def degeneracy(fit: Fit) -> Iterator[Finding]:
    products = fit.gram
    opposed = np.flatnonzero((column_cosines(products).real < LIMITS.opposed).any(axis=0))
    if len(opposed) or products.trace().real > _CANCELLING * products.sum().real > 0:
        which = named(opposed).capitalize() if len(opposed) else "The components"
        message = f"{which} of {fit.term.name} largely cancel each other, so they have no meaning one by one."
        yield fit.finding(
            "degenerate", message, "Try fewer components, or make the factors non-negative.", opposed
        )


def partners(model: ir.Model, term: ir.Term) -> list[ir.Term]:
    """The other tensors that share an unknown with this one, or are tied to it."""

    def names(*exprs: ir.MatrixExpr) -> set[str]:
        return {unknown.name for expr in exprs for unknown in expr.unknowns}

    own = names(*term.factors)
    reached = own.union(*(tied for each in model.couplings if (tied := names(each.left, each.right)) & own))
    return [other for other in model.terms if other.name != term.name and names(*other.factors) & reached]


def needless(model: ir.Model, fit: Fit, fits: Mapping[str, Fit], leaves_noise: bool) -> Iterator[Finding]:
    """Known factors and coupled data can tell components apart that a tensor cannot by itself."""

    def dead(term: ir.Term) -> np.ndarray:
        return np.flatnonzero(fits[term.name].sizes <= _DEAD * term.data.survey.sum_squares)

    def lower(message: str, components: Any, rank: int) -> Finding:
        edits = (Edit("rank", str(rank)),) * (rank > 0)
        return fit.finding("rank-too-high", message, "Lower the rank.", components, edits=edits)

    term, others = fit.term, partners(model, fit.term)
    if not all(expr.unknowns for expr in term.factors) or _has_unseen_species(model):
        return
    unused = dead(term)
    for other in others:  # a component may belong to another tensor alone
        unused = unused[np.isin(unused, dead(other)) | (unused >= other.rank)]
    if len(unused):
        yield lower(f"Nothing in {term.name} is fitted by {named(unused)}.", unused, term.rank - len(unused))
    if len(unused) or others or term.rank == 1:
        return
    grams = fit.grams.copy()
    shares = np.sqrt(fit.weighted_sizes / np.maximum(fit.gram.diagonal().real, TINY))
    grams[0] *= shares[:, None] * shares
    rounding = min(2 * fit.loss, 1e5 * fit.rounding) + fit.rounding / 10
    # The squared singular values of each mode's unfolding of the model.
    energies = np.linalg.eigvals(grams @ without_each(grams).mT).real
    # No tensor needs more components than the product of all but the greatest of its modes' ranks.
    enough = max(math.prod(sorted((energies > rounding).sum(axis=1).tolist())[:-1]), 1)
    if enough < term.rank:
        message = f"{counted(enough, 'component')} would fit {term.name} as well as these {term.rank}."
        yield lower(message, (), enough)
        return
    limits = np.maximum(_noise_sizes(fit) if leaves_noise else np.zeros(term.rank), rounding)
    # No model of lower rank comes nearer than the least energy of any mode.
    doubtful = np.flatnonzero(energies.min(axis=1).max() < limits)
    for component in sorted(doubtful, key=(_distinct_sizes(fit) / limits).item)[:2] if len(doubtful) else ():
        if _can_spare(grams, int(component), limits[component]):
            message = f"Component {component + 1} adds no more to the fit of {term.name} than noise would."
            yield lower(message, [component], term.rank - 1)
            return


def _has_unseen_species(model: ir.Model) -> bool:
    """A species that gives no signal needs its component all the same, with a spectrum stated as 0."""
    boxes = (each.rule for each in model.constraints if each.target.rows is None)
    is_zeroed = (np.all(box.is_fixed & box.allows_zero) for box in boxes if isinstance(box, Box))
    return any(isinstance(each.rule, Kinetics) for each in model.constraints) and any(is_zeroed)


def _distinct_sizes(fit: Fit) -> np.ndarray:
    """The loss that is added when each component is dropped, and one mode is refitted to make up for it."""
    others = without_each(column_cosines(fit.grams))
    inflation = np.linalg.inv(others + 1e-12 * np.eye(fit.term.rank)).diagonal(axis1=1, axis2=2).real
    return fit.weighted_sizes / inflation.max(axis=0)


def _can_spare(grams: np.ndarray, component: int, limit: float) -> bool:
    """Whether the other components, refitted to the model by ALS, come within `limit` of it.

    A refitted factor is F M, so only the Gram matrices G = FᴴF are needed, and M is rank × (rank − 1).
    """
    kept = np.delete(np.eye(len(grams[0])), component, axis=1).astype(grams.dtype)
    cross, own, total = kept.T @ grams, kept.T @ grams @ kept, grams.prod(axis=0).sum().real
    others = ~np.eye(len(grams), dtype=bool)
    for _ in range(_SWEEPS):
        for mode, gram in enumerate(grams):
            hessian, rhs = (each[others[mode]].prod(axis=0) for each in (own, cross))
            mixing = np.linalg.solve(hessian + np.diag(1e-13 * hessian.diagonal() + TINY), rhs).T
            cross[mode] = mixing.conj().T @ gram
            own[mode] = cross[mode] @ mixing
        if total - 2 * cross.prod(axis=0).sum().real + own.prod(axis=0).sum().real < limit:
            return True
    return False


def _noise_sizes(fit: Fit) -> np.ndarray:
    """Twice the loss that one component removes from mere noise, as strong as it is where each one lies.

    In white noise of variance σ² it removes σ² (Σ √size)², over the modes' sizes. 0 if σ is unknown.
    """
    term, observed = fit.term, fit.term.data.survey.observed
    free = term.rank * sum(expr.shape[0] for expr in term.factors)
    if observed < 3 * free or not fit.loss:
        return np.zeros(term.rank)
    variance = np.full(term.rank, fit.loss / (observed - free))
    for mode, factor in enumerate(fit.weighted):
        shares = squares(factor) if factor.ndim == 2 else squares(factor).sum(axis=0)
        relative = np.fmax(fit.mean_losses[mode], 0) * (observed / fit.loss)  # 0 for a row without data
        variance *= relative @ shares / np.maximum(shares.sum(axis=0), 1e-300)
    _, factors = as_cp([], fit.factors, fit.sample)
    # Kept above zero, a component takes half as much from counts.
    return (1 if fit.noise.counts else 2) * variance * sum(math.sqrt(len(factor)) for factor in factors) ** 2
