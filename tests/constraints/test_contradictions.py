from itertools import compress

import numpy as np
import pytest
from constraints.statements import INF, build
from hypothesis import given, settings
from hypothesis import strategies as st

from cpdsl.constraints import Box, Norm, Site, Sparse, Sum, contradiction

SHAPE = (2, 4)
SITE = Site("A", rows=4, columns=2)


def said(name, **request):
    return build(name, SHAPE, "measure" if request else None, **request)


def first_column(*entries):
    return [Box.fixed(np.array([entries, [np.nan] * 4]))]


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ([Box(1)], [Box(upper=0)], "exclude each other"),
        ([Box(0)], [Box(upper=0)], "only zeros"),
        ([Box(0)], first_column(-1, 0, 0, 0), "exclude each other"),
        ([Box(0)], [Sum("row", 0, 0)], "only zeros"),
        ([Box(0)], [Sum("row", -1, -1)], "sum -1"),
        ([Box(upper=0.2)], [Sum("column", 1, 1)], "sum 1"),
        ([Box(0), *first_column(2, np.nan, 0, 0)], [Sum("row", 1, 1)], "sum 1"),
        ([Box(0, 0.4)], [Norm("column", 1, 1)], "norm 1"),
        ([Box(0.6)], said("orthonormal"), "orthonormal"),
        ([Sum("row", 1, 1)], [Sum("row", 2, 2)], "cannot have both"),
        ([Sum("row", 1, 1)], [Sum("column", 1, 1)], "cannot have both"),
        ([Norm("row", 1, 1)], said("orthonormal"), "cannot have both"),
        ([Norm("column", 1, 1)], said("l1", along="column", high=0.9), "cannot have both"),
        ([Norm("column", 1, 1)], said("l1", along="column", low=2.1), "cannot have both"),
        ([Norm("column", 1, 1)], [Sum("column", 3, 3)], "cannot have both"),
        ([Sparse("column", 1)], first_column(1, 2, np.nan, 0), "at most 1 non-zero"),
        ([Sparse("row", 1)], [Box(0.1)], "at most 1 non-zero"),
        ([Sparse("column", 1)], [Sum("row", 1, 1)], "cannot have both"),
        ([Sparse("column", 1)], said("l0", along="row", low=1), "cannot have both"),
        ([Sparse("column", 2), Box(0, 0.4)], [Sum("column", 1, 1)], "cannot have both"),
        (said("increasing"), said("decreasing"), "constant"),
        (said("orthogonal"), said("rank", high=1), "rank 2"),
        (said("unimodal"), first_column(2, 1, np.nan, 2), "unimodal"),
        (said("increasing"), first_column(2, np.nan, 1, np.nan), "increasing"),
        (said("vandermonde"), first_column(1, 2, 4, 9), "Vandermonde"),
        (said("toeplitz"), [Box.fixed(np.array([[1, np.nan, 0, 0], [0, 2, np.nan, 0]]))], "Toeplitz"),
    ],
)
def test_contradictions_are_named(first, second, words):
    assert words in contradiction(first, second, SITE)
    assert words in contradiction(second, first, SITE)


def test_a_contradiction_within_one_group_is_not_blamed_on_another():
    assert contradiction([Box(1), Box(upper=0)], said("unimodal"), SITE) is None


def true_statements(x, rng):
    """Rules that this matrix meets, as tightly as it can."""
    yield from (
        [Box(x.min())],
        [Box(upper=x.max())],
        [Box.fixed(np.where(rng.random(SHAPE) < 0.6, x, np.nan))],
    )
    for along, axis in (("column", 1), ("row", 0), ("matrix", None)):
        measures = {
            "sum": x.sum(axis),
            "l1": np.abs(x).sum(axis),
            "norm": np.linalg.norm(x, axis=axis),
            "l0": (x != 0).sum(axis),
        }
        for name, found in measures.items():
            yield said(name, along=along, low=found.min(), high=rng.choice([found.max(), INF]))
    yield said("rank", low=np.linalg.matrix_rank(x), high=np.linalg.matrix_rank(x))
    for name in ("unimodal", "increasing", "toeplitz", "hankel", "vandermonde", "orthogonal", "orthonormal"):
        if said(name)[0].violation(x) < 1e-12:
            yield said(name)


@settings(max_examples=150)
@given(st.lists(st.sampled_from([0, 0, 1, 1, -1, 0.1, 2]), min_size=8, max_size=8), st.integers(0, 99))
def test_rules_that_one_matrix_meets_never_contradict(entries, seed):
    x, rng = np.reshape(entries, SHAPE).astype(float), np.random.default_rng(seed)
    x[:, 0] += ~x.any(1)
    rules = [rule for statement in true_statements(x, rng) for rule in statement]
    is_first = rng.random(len(rules)) < 0.5
    assert contradiction(compress(rules, is_first), compress(rules, ~is_first), SITE) is None
