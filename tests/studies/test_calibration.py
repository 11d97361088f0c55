import numpy as np
import pytest

import cpdsl

MODEL = "tensor X(sample, b, c)\nknown y\nX ~ cp(A, B, C, rank=2)\nfit(starts=2)\ncalibrate(A, y)\n"
STANDARDS, NOISE = np.linspace(0, 10, 8), 0.01


def peaks(size, centres):
    columns = np.exp(-(((np.linspace(0, 1, size)[:, None] - centres) / 0.25) ** 2))
    return columns / np.linalg.norm(columns, axis=0)


B, C = peaks(14, [0.4, 0.6]), peaks(11, [0.35, 0.6])


def study(amount, rng, standards=STANDARDS):
    """Simulated: the standards, then one unknown with an interferent that none of them holds."""
    scores = np.zeros((len(standards) + 1, 2))
    scores[:-1, 0], scores[-1] = 2 * standards, (2 * amount, 8)
    data = np.einsum("ir,jr,kr->ijk", scores, B, C)
    return {"X": data + NOISE * rng.standard_normal(data.shape), "y": np.append(standards, np.nan)}


def merits(result):
    return result.summary["analyses"]["calibrate"]["analytes"]["y"]


def test_predictions_are_unbiased_and_scatter_as_the_figures_of_merit_say():
    rng, model = np.random.default_rng(0), cpdsl.parse(MODEL)
    results = [model.fit(study(0, rng)) for _ in range(60)]
    found, stated = np.array([result.tables["concentrations"].cells[-1, 1:] for result in results]).T
    assert abs(found.mean()) < 3 * found.std() / np.sqrt(len(found))
    assert found.std(ddof=1) == pytest.approx(stated.mean(), rel=0.25)
    assert merits(results[0])["lod"] == pytest.approx(3.3 * found.std(ddof=1), rel=0.25)
    assert results[0].summary["analyses"]["calibrate"]["noise"] == pytest.approx(NOISE, rel=0.07)


@pytest.mark.parametrize("has_scatter", [False, True])
def test_sensitivity_agrees_with_monte_carlo(has_scatter):
    rng, seen = np.random.default_rng(1), np.ones((14, 11), dtype=bool)
    if has_scatter:
        seen[np.abs(np.arange(14)[:, None] - np.arange(11)) < 2] = False
    data = study(3, rng)
    data["X"][:, ~seen] = np.nan
    sensitivity = merits(cpdsl.parse(MODEL).fit(data))["sensitivity"]

    # Noisy unknowns, each fitted by alternating least squares with the analyte's loadings as known.
    analyte = 2 * np.outer(B[:, 0], C[:, 0]) * seen
    samples = (
        3 * analyte + 8 * np.outer(B[:, 1], C[:, 1]) + NOISE * rng.standard_normal((3000, 14, 11))
    ) * seen
    amounts, c = np.full(3000, 3.0), np.tile(C[:, 1], (3000, 1))
    for _ in range(60):
        rest = samples - amounts[:, None, None] * analyte
        b = (rest @ c[..., None])[..., 0] / (c**2 @ seen.T)
        c = (b[:, None] @ rest)[:, 0] / (b**2 @ seen)
        amounts = (np.tensordot(samples, analyte) - np.sum(b @ analyte * c, axis=1)) / np.sum(analyte**2)
    assert sensitivity == pytest.approx(NOISE / amounts.std(), rel=0.05)


def test_figures_of_merit_follow_the_fields_formulas():
    data = study(3, np.random.default_rng(2))
    result = cpdsl.parse(MODEL.replace("(A, y)", "(A, y, sd=0.02)")).fit(data)
    found, noise = merits(result), result.summary["analyses"]["calibrate"]["noise"]
    selectivity = np.sqrt((1 - (B[:, 0] @ B[:, 1]) ** 2) * (1 - (C[:, 0] @ C[:, 1]) ** 2))
    assert (found["selectivity"], found["sensitivity"]) == pytest.approx((selectivity, 2 * selectivity), 0.01)
    blank = 1 / 8 + STANDARDS.mean() ** 2 / (8 * STANDARDS.var())
    deviation = np.sqrt((1 + blank) * (noise / found["sensitivity"]) ** 2 + blank * 0.02**2)
    assert (found["lod"], found["loq"]) == pytest.approx((3.3 * deviation, 10 * deviation))
    scores, errors = result["A"][:-1, found["component"] - 1], []
    for out in range(8):
        slope, intercept = np.polyfit(np.delete(STANDARDS, out), np.delete(scores, out), 1)
        errors.append((scores[out] - intercept) / slope - STANDARDS[out])
    assert found["rmsep"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))


def test_two_standards_still_find_the_analyte_and_not_the_interferent():
    for seed in range(4):
        result = cpdsl.parse(MODEL).fit(study(3, np.random.default_rng(seed), np.array([1.0, 5.0])))
        assert result.tables["concentrations"].cells[-1, 1] == pytest.approx(3, abs=0.05)
        assert merits(result)["rmsep"] is None


def test_normalizing_and_the_order_of_modes_do_not_change_the_figures():
    data = study(3, np.random.default_rng(3), STANDARDS[1:])
    turned = "tensor X(b, c, sample) | normalize(sample)\nknown y\nX ~ cp(B, C, A, rank=2)\ncalibrate(A, y)"
    plain = merits(cpdsl.parse(MODEL).fit(data))
    other = merits(cpdsl.parse(turned).fit(data | {"X": np.moveaxis(data["X"], 0, 2)}))
    assert (other["sensitivity"], other["lod"]) == pytest.approx((plain["sensitivity"], plain["lod"]), 0.05)


def test_concentrations_that_no_component_follows_are_doubted():
    data = study(3, np.random.default_rng(4))
    data["y"][:8] = [5, 1, 7, 0, 3, 8, 2, 4]
    assert "poor-calibration" in [w["code"] for w in cpdsl.parse(MODEL).fit(data).summary["warnings"]]


def test_flow_injection_analytes_have_two_components_each(shared_data):
    text = """tensor X(sample, wavelength, time) = load("fia.mat", variable="X", shape="DimX")
        known y = load("fia.mat", variable="y")
        X ~ cp(A, B, C), A = Ac @ blocks(2, 2, 2), Ac >= 0, B >= 0, C >= 0, calibrate(A, y)"""
    analytes = cpdsl.parse(text, shared_data / "fia").fit().summary["analyses"]["calibrate"]["analytes"]
    assert sorted((each["component"] - 1) // 2 for each in analytes.values()) == [0, 1, 2]
    assert all(each["r_squared"] > 0.94 and each["selectivity"] > 0.01 for each in analytes.values())
