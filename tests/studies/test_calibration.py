import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import cpdsl
from cpdsl.check.meaning.standards import _loosely
from cpdsl.studies.calibration.line import Line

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
    assert found["rmsecv"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))


def test_two_standards_still_find_the_analyte_and_not_the_interferent():
    for seed in range(4):
        result = cpdsl.parse(MODEL).fit(study(3, np.random.default_rng(seed), np.array([1.0, 5.0])))
        assert result.tables["concentrations"].cells[-1, 1] == pytest.approx(3, abs=0.05)
        assert merits(result)["rmsecv"] is None


def test_normalizing_and_the_order_of_modes_do_not_change_the_figures():
    data = study(3, np.random.default_rng(3), STANDARDS[1:])
    turned = "tensor X(b, c, sample) | normalize(sample)\nknown y\nX ~ cp(B, C, A, rank=2)\ncalibrate(A, y)"
    plain = merits(cpdsl.parse(MODEL).fit(data))
    other = merits(cpdsl.parse(turned).fit(data | {"X": np.moveaxis(data["X"], 0, 2)}))
    assert (other["sensitivity"], other["lod"]) == pytest.approx((plain["sensitivity"], plain["lod"]), 0.05)


@given(st.integers(0, 999), st.integers(5, 12), st.sampled_from([0.1, 3, 7]))
def test_a_wrong_standard_is_named_and_mere_scatter_is_not(seed, count, error):
    rng, known = np.random.default_rng(seed), np.linspace(1, 10, count)
    scores, wrong = known * rng.normal(1, 0.003, count), rng.integers(1, count)
    assert Line(known, scores * rng.uniform(0.97, 1.03, count), np.ones(count)).stray is None
    scores[wrong] *= error
    stray = Line(known, scores, np.ones(count)).stray
    assert stray.row == wrong and stray.predicted == pytest.approx(error * known[wrong], rel=0.03, abs=0.1)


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


def mixtures(scores, standards, seed=0, noise=0.002):
    """Simulated, with the first rows as standards of both analytes."""
    data = np.einsum("ir,jr,kr->ijk", scores, B, C)
    known = np.where(np.arange(len(scores))[:, None] < standards, scores, np.nan)
    return {"X": data + noise * np.random.default_rng(seed).standard_normal(data.shape), "y": known}


def predicted(result):
    return result.tables["concentrations"].to_pandas().filter(like="predicted").values


def codes(result):
    return [each["code"] for each in result.summary["warnings"]]


UNKNOWNS = [[0.25, 0.4], [0.8, 0.5], [0.45, 0.15]]


@pytest.mark.parametrize("count", [2, 3, 7])
@pytest.mark.parametrize("extra", ["", "A >= 0, B >= 0, C >= 0"])
def test_binary_mixtures_do_not_swap_the_analytes(count, extra):
    share = np.linspace(0.1, 0.9, count)
    scores = np.vstack([np.column_stack([share, 1 - share]), UNKNOWNS])
    for seed in range(4):
        result = cpdsl.parse(MODEL + extra).fit(mixtures(scores, count, seed))
        assert predicted(result) == pytest.approx(scores, abs=0.02)
        assert not codes(result)


def test_dilutions_of_one_stock_give_no_numbers_until_the_components_are_named(tmp_path):
    scores = np.vstack([np.outer([0.2, 0.4, 0.6, 1], [1, 0.6]), UNKNOWNS])
    data = mixtures(scores, 4)
    result = cpdsl.parse(MODEL).fit(data)
    assert np.isnan(predicted(result)).all() and codes(result) == ["ambiguous-analyte"] * 2
    result.save(tmp_path / "out")
    first = int(np.abs(B[:, 0] @ result["B"].values).argmax()) + 1
    for stated in (f"[{first}, {3 - first}]", f'{{"y 1": {first}}}'):
        named = cpdsl.parse(MODEL.replace("(A, y)", f"(A, y, components={stated})")).fit(data)
        assert predicted(named) == pytest.approx(scores, abs=0.02) and not codes(named)


def test_a_second_compound_in_the_stock_of_one_analyte_is_a_rival_too():
    data = mixtures(np.vstack([np.outer([0.2, 0.4, 0.6, 1], [0.5, 1]), UNKNOWNS]), 4)
    assert codes(cpdsl.parse(MODEL).fit(data | {"y": data["y"][:, 0]})) == ["ambiguous-analyte"]


@pytest.mark.parametrize(
    "options, words",
    [
        ("components=[1]", "2 analytes"),
        ("components=[1, 1]", "cannot be component 1"),
        ("components=[1, 3]", "cannot be component 3"),
        ('components={"y 3": 1}', "no analyte called"),
        ("test=4", "no concentration for 4"),
        ("test=1:2", "two different"),
    ],
)
def test_bad_options_are_refused(options, words):
    data = mixtures(np.array([[1, 0], [0, 1], [0.5, 0.4], [0.3, 0.3]]), 3)
    with pytest.raises(cpdsl.CpdslError, match=words):
        cpdsl.parse(MODEL.replace("(A, y)", f"(A, y, {options})")).check(data)


@pytest.mark.parametrize("count", [2, 5])
def test_an_unknown_with_an_interferent_that_has_no_component_is_flagged(count):
    scores = np.zeros((count + 2, 2))
    scores[:, 0], scores[-1, 1] = [*np.linspace(0.4, 1, count), 0.5, 0.3], 0.1
    data = mixtures(scores, count)
    result = cpdsl.parse(MODEL.replace("rank=2", "rank=1")).fit(data | {"y": data["y"][:, 0]})
    found = result.summary["warnings"][-1]
    assert found["code"] == "unknowns-not-fitted" and f"fits {count + 2} worse" in found["message"]
    amount, sd = result.tables["concentrations"].cells[-1, 1:]
    assert 0.02 < abs(amount - 0.3) < 2 * sd


def test_rmsep_and_recovery_come_from_test_samples_that_stay_off_the_line():
    data = study(3, np.random.default_rng(5))
    plain = cpdsl.parse(MODEL).fit(data)
    data["y"][-1] = 2.5
    tested = cpdsl.parse(MODEL.replace("(A, y)", "(A, y, test=9)")).fit(data)
    found = predicted(plain)[-1, 0]
    assert merits(plain)["rmsep"] is None and merits(tested)["slope"] == merits(plain)["slope"]
    assert (merits(tested)["rmsep"], merits(tested)["recovery"]) == pytest.approx((found - 2.5, 40 * found))


def labelled(names, rows, steps=""):
    data = study(3, np.random.default_rng(6))
    tensor = xr.DataArray(data["X"], {"sample": names}, ("sample", "b", "c"))
    text = MODEL.replace("b, c)", f"b, c) {steps}", 1)
    return cpdsl.parse(text).fit({"X": tensor, "y": pd.DataFrame({"y": STANDARDS}, index=rows)})


def test_rows_are_matched_where_that_is_certain_and_else_named():
    names = [f"s{number}" for number in range(1, 10)]
    rows = ["s1", "S2", "s03", "s_4", "s5.csv", "data/s6.txt", "s 7", "s8"]
    result = labelled(names, rows)
    assert merits(result)["standards"] == 8 and not codes(result)
    assert not codes(labelled(names, rows, '| exclude(sample=["s3", "s8"])'))
    (found,) = labelled(names, [*rows[:7], "std8"]).summary["warnings"]
    assert found["code"] == "unmatched-standards" and "std8" in found["message"]
    assert "unmatched-standards" in codes(labelled([*names[:8], "s003"], rows))


@given(
    st.lists(st.integers(0, 120), min_size=2, max_size=2, unique=True),
    st.sampled_from(["s{}", "1.{}", "{}_a"]),
)
def test_names_with_other_numbers_never_match(numbers, form):
    assert len({_loosely(form.format(number)) for number in numbers}) == 2


def test_each_sample_counts_and_errs_by_its_own_stated_noise():
    sd = np.array([1, 1, 1, 40, 1, 1, 1, 1, 10]) * NOISE / 10
    scores, found = np.column_stack([[*STANDARDS, 3], [0] * 8 + [8]]), []
    model = cpdsl.parse(MODEL + "known e\nsd(X, sample) = e")
    for seed in range(25):
        data = mixtures(scores, 8, seed, sd[:, None, None])
        result = model.fit({"X": data["X"], "y": data["y"][:, 0], "e": sd})
        assert "unknowns-not-fitted" not in codes(result)
        found.append(result.tables["concentrations"].cells[-1, 1:])
    amounts, stated = np.transpose(found)
    assert np.sqrt(np.mean((amounts - 3) ** 2)) == pytest.approx(stated.mean(), rel=0.3)


def test_spikes_that_robust_sets_aside_are_not_counted_as_noise():
    data = study(3, np.random.default_rng(7))
    data["X"][np.random.default_rng(0).random(data["X"].shape) < 0.01] += 5
    result = cpdsl.parse(MODEL + "robust(X)").fit(data)
    assert result.summary["analyses"]["calibrate"]["noise"] == pytest.approx(NOISE, rel=0.1)
    assert not codes(result)


def test_an_unknown_whose_scan_misses_the_analyte_is_left_empty():
    spectra = np.exp(-(((np.arange(20)[:, None] - [4, 15]) / 2) ** 2))
    scores = np.random.default_rng(0).uniform(0.2, 1, (7, 2))
    data = np.einsum("ir,jr,kr->ijk", scores, spectra, C) + 0.002 * np.random.default_rng(1).normal(
        size=(7, 20, 11)
    )
    data[6, 9:] = np.nan
    result = cpdsl.parse(MODEL).fit({"X": data, "y": np.vstack([scores[:5], np.full((2, 2), np.nan)])})
    assert predicted(result)[6] == pytest.approx([scores[6, 0], np.nan], abs=0.01, nan_ok=True)
    assert "undetermined-score" in codes(result)
