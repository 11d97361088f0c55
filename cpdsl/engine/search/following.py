"""Starts that have found the components of a better one. They would end where it ends, so it goes on
for all.
"""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from cpdsl.constraints.block_separable import BlockSeparableRule
from cpdsl.constraints.rule import Rule
from cpdsl.engine.objective.views import State
from cpdsl.engine.problem import Problem
from cpdsl.kernels.linalg import TINY
from cpdsl.thresholds import LIMITS


def may_follow(problem: Problem) -> bool:
    """Only where like components mean one minimum: no rule makes discrete choices, or tells columns apart."""
    rules = [update.rule for update in problem.updates]
    is_smooth = problem.is_monotone and all(rule.convex and rule.order_free for rule in rules)
    if problem.search.resolution:  # the choices within a slice's profiles only fit the noise
        rules += [each.rule for update in problem.updates for each in update.block.admm_constraints]
        is_smooth = all(map(_treats_columns_alike, rules, repeat(problem.data[0].tensor.rank)))
    return (
        "racing" in problem.search.descent
        and is_smooth
        and len(problem.terms) == len(problem.parts) == len(problem.data)
        and (problem.search.resolution > 0 or all(update.block.slices == 1 for update in problem.updates))
        and all(isinstance(view.parts[0], str) for term in problem.data for view in term.views)
    )


def _treats_columns_alike(rule: Rule, rank: int) -> bool:
    if not isinstance(rule, BlockSeparableRule):
        return rule.order_free
    is_even = all(patch.rule.order_free and len(patch.columns) == rank for patch in rule.patches)
    return is_even and (rule.ground is None or rule.ground.order_free)


def are_following(problem: Problem, state: State, leader: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """`leader` has each tensor's factors as `[component, row]`.

    A match must be far closer than the leader's components are to each other. So nobody follows a leader that
    has split a compound, lost one, or let two cancel: such a start may be on a plateau, with many ways off
    it.
    """
    is_following = np.ones(1, bool)
    for term, own in zip(problem.data, leader, strict=True):
        both = [np.concatenate([one[None], rest]) for one, rest in zip(own, term.factors(state), strict=True)]
        both = [factor for mode, factor in enumerate(both) if mode != term.rotating_mode]
        products = np.prod([factor @ factor[0].conj().T for factor in both], axis=0).real
        sizes = np.sqrt(np.prod([np.vecdot(factor, factor).real for factor in both], axis=0))
        cosines = products / np.maximum(sizes[:, :, None] * sizes[0], TINY)
        apart = 1 - np.abs(cosines[0] - np.eye(len(sizes[0]))).max()
        is_following = is_following & (1 - cosines[1:].max(axis=1).min(axis=1) < LIMITS.following * apart)
    return is_following
