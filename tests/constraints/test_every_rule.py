"""What holds for every rule and for every exact join."""

import pickle

import numpy as np
import pytest
from constraints import statements as s
from constraints.statements import INF, NONNEGATIVE, Case, bounds, l0, measure

COLUMN, MATRIX = (1, 4), (2, 3)
UNEVEN = bounds(np.array([[-0.3, 0.1, -INF], [0.05, -1, 0]]), np.array([[0.9, 0.1, 0.8], [INF, 2, 0.7]]))
CORNER = np.arange(6).reshape(MATRIX) == 0
PATTERN, PINNED = (bounds(np.where(CORNER, at, -INF), np.where(CORNER, at, INF)) for at in (0.0, 0.3))
WINDOW = bounds(0.0, np.array([0, INF, INF, INF]))
KNOWN_COLUMN = bounds(np.array([[0.8, 0.6, 0], [0, 0, 0]]), np.array([[0.8, 0.6, 0], [INF] * 3]))
BAND = bounds(-0.2, 0.6)
UNIT, BALL = measure("norm", "column", 1, 1), measure("norm", "column", -INF, 0.8)
CLOSED = measure("sum", "column", 1, 1)
PARTS = ("column", "row", "matrix")

COMPLEX = [
    *((MATRIX, measure(n, a, 1, 1)) for n in ("sum", "l1", "norm") for a in PARTS),
    *((MATRIX, measure(n, a, -INF, 1)) for n in ("l1", "norm") for a in PARTS),
    *((MATRIX, l0(a, 1 + 3 * (a == "matrix"))) for a in PARTS),
    *(
        (MATRIX, one)
        for one in (s.TOEPLITZ, s.HANKEL, s.ORTHOGONAL, s.ORTHONORMAL, s.RANK_ONE, s.VANDERMONDE)
    ),
    *((MATRIX, one) for one in (s.L1, s.L2, s.GROUP, s.SMOOTH, PATTERN)),
    *((MATRIX, one, PATTERN) for one in (CLOSED, UNIT, s.TOEPLITZ, measure("l1", "column", 1, 1))),
    *((COLUMN, one, UNIT) for one in (s.L1, s.L2, s.GROUP, l0("column", 2))),
    (MATRIX, s.VANDERMONDE, UNIT),
    (MATRIX, PINNED, BALL),
    (MATRIX, s.ORTHOGONAL, BALL),
    (MATRIX, s.TOEPLITZ, s.HANKEL),
    (MATRIX, s.TOEPLITZ, measure("norm", "matrix", 2, 2)),
    (MATRIX, l0("column", 1), l0("row", 1)),
    (COLUMN, l0("column", 2), measure("l1", "column", 1, 1)),
    (COLUMN, l0("column", 2), s.L1),
]
REAL = [
    *((MATRIX, one) for one in (NONNEGATIVE, UNEVEN, BAND)),
    *((MATRIX, measure(n, a, 0.9, 1.3)) for n in ("sum", "l1", "norm") for a in PARTS),
    *((MATRIX, measure("sum", a, 1, 1), box) for a in PARTS for box in (NONNEGATIVE, UNEVEN, BAND)),
    *((MATRIX, measure("sum", "row", -INF, 1), box) for box in (NONNEGATIVE, UNEVEN)),
    *((MATRIX, measure("l1", a, -INF, 1), box) for a in PARTS for box in (NONNEGATIVE, UNEVEN)),
    *((MATRIX, measure(n, a, 1, 1), NONNEGATIVE) for n in ("l1", "norm") for a in PARTS),
    *((MATRIX, l0(a, 1 + (a == "matrix")), box) for a in PARTS for box in (BAND, UNEVEN)),
    *((MATRIX, one, box) for one in (s.HANKEL, s.L1, s.L2) for box in (NONNEGATIVE, UNEVEN)),
    *((COLUMN, one) for one in (s.INCREASING, s.DECREASING, s.UNIMODAL, s.TV)),
    *((COLUMN, one, BAND) for one in (s.INCREASING, s.DECREASING, s.UNIMODAL, s.TV)),
    *((COLUMN, one, CLOSED) for one in (s.INCREASING, s.UNIMODAL, s.TV)),
    *((COLUMN, one, s.L1) for one in (s.INCREASING, s.TV, s.GROUP)),
    *((COLUMN, one, NONNEGATIVE, UNIT) for one in (s.UNIMODAL, s.INCREASING, s.L1, l0("column", 2))),
    *(
        (COLUMN, one, NONNEGATIVE, l0("column", 2))
        for one in (s.UNIMODAL, s.INCREASING, s.DECREASING, CLOSED)
    ),
    (COLUMN, s.UNIMODAL, WINDOW),
    (COLUMN, s.UNIMODAL, NONNEGATIVE, s.L1, s.L2, BALL),
    (COLUMN, s.DECREASING, NONNEGATIVE, CLOSED),
    (COLUMN, s.UNIMODAL, NONNEGATIVE, CLOSED),
    (COLUMN, s.INCREASING, s.UNIMODAL),
    (COLUMN, s.GROUP, NONNEGATIVE),
    (COLUMN, s.TV, UNIT),
    (COLUMN, bounds(0.0, 1.0), UNIT),
    (COLUMN, BAND, BALL),
    (COLUMN, bounds(-0.4, 0.4), measure("l1", "column", 1, 1)),
    (COLUMN, measure("sum", "column", 0, 0), UNIT),
    (COLUMN, measure("sum", "column", -1, 2), NONNEGATIVE),
    (MATRIX, UNEVEN, BALL),
    *((MATRIX, one, KNOWN_COLUMN) for one in (s.UNIMODAL, s.DECREASING, s.GROUP, s.TV)),
    (MATRIX, s.INCREASING, bounds(np.array([[0], [-0.5]]), np.array([[INF], [0.5]]))),
    (MATRIX, l0("column", 1), l0("row", 1), NONNEGATIVE),
    (MATRIX, s.ORTHOGONAL, NONNEGATIVE),
]
CASES = [
    *(Case(*case, is_complex=True) for case in COMPLEX),
    *(Case(*case) for case in REAL),
    Case(MATRIX, s.ORTHONORMAL, NONNEGATIVE, is_exact=False),
]
pytestmark = pytest.mark.parametrize("case", CASES, ids=str)


def draws(case, count=6):
    """Stacks of ordinary, awkward and, where they have meaning, complex values."""
    rng = np.random.default_rng(1)
    shape = (count, *case.shape)
    ordinary = rng.normal(0.3, 1, shape)
    yield ordinary
    yield np.stack([np.zeros(case.shape), np.ones(case.shape), -np.abs(ordinary[0]), ordinary[1].round()])
    if case.is_complex:
        yield ordinary + 1j * rng.normal(size=shape)


def test_output_is_feasible_and_then_stays(case):
    rule = case.rule()
    for values in draws(case):
        for nearest in rule.prox(values, 0.8):
            assert case.breach(nearest) < 1e-9
            assert rule.violation(nearest) < 1e-9
            assert rule.box is None or rule.box.violation(nearest) == 0
            assert rule.cost(nearest) == pytest.approx(case.cost(nearest))
            assert np.abs(rule.prox(nearest, 0.0) - nearest).max() < 1e-9


def test_violation_sees_what_the_description_sees(case):
    for values in next(draws(case)):
        assert (case.rule().violation(values) > 1e-9) == (case.breach(values) > 1e-9)


def test_a_general_solver_finds_no_nearer_point(case):
    for target in next(draws(case, 2)):
        ours = case.objective(case.rule().prox(target, 0.8), target, 0.8)
        best = case.best_objective(target, 0.8)
        assert best < INF
        assert ours <= best * (1 if case.is_exact else 1.05) + 1e-6


def test_no_other_output_is_nearer(case):
    rule, rng = case.rule(), np.random.default_rng(2)
    for values in list(draws(case, 3))[::2]:
        for target, nearest in zip(values, rule.prox(values, 0.8), strict=True):
            nudges = rng.normal(size=(40, *case.shape)) * np.geomspace(1e-3, 2, 40)[:, None, None]
            rivals = rule.prox(nearest + nudges * (1 + 1j if np.iscomplexobj(values) else 1), 0.0)
            best = min(case.objective(rival, target, 0.8) for rival in rivals)
            assert case.objective(nearest, target, 0.8) <= best * (1 if case.is_exact else 1.05) + 1e-9


def test_stacks_equal_single_matrices_and_input_is_untouched(case):
    rule = pickle.loads(pickle.dumps(case.rule()))  # as when it is sent to a worker
    for values in list(draws(case))[::2]:
        values = values.reshape(2, 3, *case.shape)
        values.flags.writeable = False
        steps = np.linspace(0.2, 2, 6).reshape(2, 3, 1, 1)
        stacked = rule.prox(values, steps)
        assert not np.shares_memory(stacked, values)
        for at in np.ndindex(2, 3):
            assert np.abs(stacked[at] - rule.prox(values[at], steps[at].item())).max() < 1e-7


def test_declared_traits_are_true(case):
    rule, values = case.rule(), next(draws(case))
    nearest = rule.prox(values, 0.8)
    uneven = np.array([[3.0], [0.2]])[: case.shape[0]]
    changes = {
        "scale_free": nearest * uneven,
        "sign_free": nearest * np.sign(1 - uneven),
        "order_free": nearest[:, ::-1],
        "is_cone": nearest * 7,
    }
    for trait, changed in changes.items():
        if getattr(rule, trait):
            assert max(map(case.breach, changed)) < 1e-8, trait
            assert np.allclose(rule.cost(changed), rule.cost(nearest)), trait
    if rule.convex:
        assert max(map(case.breach, (nearest[1:] + nearest[:-1]) / 2)) < 1e-9
    if rule.splits_by in ("entry", "column"):
        together = rule.prox(values, uneven)
        for index, step in enumerate(uneven):
            alone = rule.column(index).prox(values[:, [index]], step.item())
            assert np.abs(alone - together[:, [index]]).max() < 1e-7
    if rule.splits_by in ("entry", "row"):
        altered = np.concatenate([values[..., :1], 5 - values[..., 1:]], -1)
        assert np.allclose(rule.prox(altered, 0.8)[..., 0], nearest[..., 0])


def test_units_do_not_matter(case):
    rule, values = case.rule(), next(draws(case))
    for unit in (1e-9, 1e9):
        if all(part.is_cone or part.degree == rule.degree > 0 for part in rule.rules):
            scaled = rule.scaled(unit ** (2 - rule.degree)).prox(values * unit)
            assert np.abs(scaled / unit - rule.prox(values)).max() < 1e-7
        assert max(map(rule.violation, rule.prox(values * unit))) < 1e-7


def test_rescaling_leads_from_the_scale_free_rules_into_the_set(case):
    rule = case.rule()
    freed = rule.without_scale()
    assert freed is None or (len(freed) <= 1 and all(part.scale_free for part in freed))
    if freed is not None:
        values = next(draws(case)) + 0.7
        values = freed[0].prox(values) if freed else values
        values = values[values.any(-1).all(-1)]
        least, greatest = rule.rescaling(values)
        assert (least <= greatest * (1 + 1e-12)).all() and (greatest > 0).all()
        for wish in (1e-3, 1e3):
            assert max(map(case.breach, values * np.clip(wish, least, greatest)[..., None])) < 1e-7
