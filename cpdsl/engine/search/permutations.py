"""Permutation search: which component of the relaxed solution belongs in which column of the real problem."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from cpdsl.engine.monitor import Monitor
from cpdsl.engine.objective.views import State
from cpdsl.engine.search.descent import Starts, descend, take
from cpdsl.engine.search.warm_start import WarmStart
from cpdsl.plan import Family
from cpdsl.thresholds import LIMITS

Order = tuple[tuple[int, ...], ...]  # for each family, the component that goes in each column


def permutation_search(
    warm_start: WarmStart,
    families: Sequence[Family],
    factors: State,
    state: State,
    rng: np.random.Generator,
    monitor: Monitor,
) -> State:
    """`factors` and `state` hold one start. Tries all orders if they are few, else a sample and swaps."""
    room, count = _room(state), _orders(families)
    drawn = (
        tuple(_canonical(rng.permutation(len(f.classes)), f) for f in families)
        for _ in range(8 * min(count, room))
    )
    orders = list(dict.fromkeys(drawn))[:room]
    best, order = _best_of(warm_start, families, factors, state, orders, monitor)
    if warm_start.has_signs:  # rules that link columns also care about their relative signs
        signed = (orders * LIMITS.sign_draws)[:room] if count <= room / 2 else [order] * 2 * LIMITS.sign_draws
        rival, rival_order = _best_of(warm_start, families, factors, state, signed, monitor, rng)
        best, order = (rival, rival_order) if rival.cost[0] < best.cost[0] else (best, order)
    for _ in range(0 if count <= room else 2 * max(len(family.classes) for family in families)):
        nearby = list(dict.fromkeys(_neighbours(order, families)))
        nearby = [nearby[n] for n in rng.permutation(len(nearby))[:room]]
        rival, rival_order = _best_of(warm_start, families, factors, state, nearby, monitor)
        if not rival.cost[0] < best.cost[0] * (1 - 1e-3):
            break
        best, order = rival, rival_order
    return best.state


def tries_every_order(families: Sequence[Family], state: State) -> bool:
    return _orders(families) <= _room(state)


def _room(state: State) -> int:
    cells = sum(values[0].size for values in state.values())
    return max(LIMITS.finalists, min(LIMITS.most_orders, int(LIMITS.order_cells / cells)))


def _orders(families: Sequence[Family]) -> int:
    return math.prod(_distinct_orders(family.classes) for family in families)


def _distinct_orders(classes: Sequence[int]) -> int:
    return math.factorial(len(classes)) // math.prod(map(math.factorial, Counter(classes).values()))


def _canonical(order: Sequence[int] | np.ndarray, family: Family) -> tuple[int, ...]:
    ordered, classes = np.array(order), np.array(family.classes)
    for label in set(family.classes):
        ordered[classes == label] = np.sort(ordered[classes == label])
    return tuple(ordered.tolist())


def _neighbours(order: Order, families: Sequence[Family]) -> Iterator[Order]:
    for place, (own, family) in enumerate(zip(order, families, strict=True)):
        changed = [np.roll(own, shift) for shift in (1, -1)] + [np.array(own[::-1])]
        for pair in combinations(range(len(own)), 2):
            changed.append(np.array(own))
            changed[-1][list(pair)] = own[pair[1]], own[pair[0]]
        yield from ((*order[:place], _canonical(other, family), *order[place + 1 :]) for other in changed)


def _best_of(
    warm_start: WarmStart,
    families: Sequence[Family],
    factors: State,
    state: State,
    orders: list[Order],
    monitor: Monitor,
    rng: np.random.Generator | None = None,
) -> tuple[Starts, Order]:
    copies = np.zeros(len(orders), int)
    candidates = take(factors, copies)
    for place, family in enumerate(families):
        columns = np.array([order[place] for order in orders])
        for names in family.variables:
            own = [factors[name][0] for name in names]
            ends = np.cumsum([len(each) for each in own])[:-1]
            candidates |= zip(names, np.split(np.concatenate(own)[columns], ends, axis=1), strict=True)
    tried = descend(
        warm_start.problem,
        Starts.fresh(warm_start(candidates, take(state, copies), rng)),
        0,
        LIMITS.screening_sweeps,
        monitor,
    )
    finalists = np.argsort(tried.cost, kind="stable")[: LIMITS.finalists]
    tried = descend(warm_start.problem, tried.take(finalists), LIMITS.same_cost, LIMITS.order_sweeps, monitor)
    winner = int(tried.cost.argmin())
    return tried.take([winner]), orders[finalists[winner]]
