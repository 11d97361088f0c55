from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import cpdsl
from cpdsl import pipeline, studies
from cpdsl.kernels.matching import match
from cpdsl.runtime import InProcess, Runtime
from cpdsl.studies.resampling import groups, split_half, subsets
from cpdsl.studies.resampling.refitting import refit

PLAIN = "tensor X(sample, b, c)\nX ~ cp(A, B, C, rank={})\nA >= 0, B >= 0, C >= 0\nfit(starts=3)\n"
SHIFTING = "tensor X(sample, time, mass)\nX ~ cp(A, B, C, rank=2)\nparafac2(B, across=A), A >= 0, C >= 0\n"


def compiled(text, data):
    model = cpdsl.parse(text)
    return pipeline.compile_job(pipeline.Job(model.file, model.folder, data=data), Runtime())


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("rank, passes", [(2, True), (4, False)])
def test_split_half_passes_the_true_rank_and_fails_twice_that(plant, seed, rank, passes):
    data, _ = plant((16, 14, 12), 2, 0.05, seed)
    result = cpdsl.parse(PLAIN.format(rank) + "split_half(sample)").fit({"X": data})
    summary = result.summary["analyses"]["split_half"]
    assert summary["passed"] is passes
    assert [each["halves"] for each in summary["comparisons"]] == ["AB and CD", "AC and BD", "AD and BC"]
    assert summary["groups"]["B"] == ["2", "6", "10", "14"]


def test_a_half_is_the_fit_of_its_samples_alone(plant):
    data, _ = plant((12, 14, 12), 2, 0.1)
    result = cpdsl.parse(PLAIN.format(2) + "split_half(sample)").fit({"X": data})
    alone = cpdsl.parse(PLAIN.format(2)).fit({"X": data[0::2]})
    half = result.extras["split_half/AC/B"]
    assert half == pytest.approx(alone["B"][:, match([half], [alone["B"].values])[1]], abs=1e-3)
    assert 1e-3 < np.abs(half - result["B"]).max() < 0.1


def test_groups_stay_whole_and_can_disagree(plant):
    data = np.concatenate([plant((4, 14, 12), 2, seed=seed)[0] for seed in (0, 1)])
    sites = ", ".join(['"sea"'] * 4 + ['"river"'] * 4)
    result = cpdsl.parse(PLAIN.format(2) + f"split_half(sample, groups=[{sites}])").fit({"X": data})
    summary = result.summary["analyses"]["split_half"]
    assert summary["groups"] == {"A": ["1", "2", "3", "4"], "B": ["5", "6", "7", "8"]}
    assert not summary["passed"]


def test_random_groups_follow_the_seed_and_skip_empty_samples(plant):
    data, _ = plant((13, 8, 7), 1)
    data[4] = np.nan
    model = cpdsl.parse(PLAIN.format(1) + "split_half(sample, style=random)")
    first, second = (model.fit({"X": data}).summary["analyses"]["split_half"]["groups"] for _ in range(2))
    assert first == second
    assert [len(names) for names in first.values()] == [3] * 4
    assert sorted(int(name) for names in first.values() for name in names) == [1, 2, 3, 4, *range(6, 14)]


def test_halves_that_a_short_search_leaves_apart_get_the_full_one(plant, monkeypatch):
    text = PLAIN.format(2).replace("starts=3", "starts=8") + "split_half(sample)"
    starts, fit_part = [], split_half.fit_part

    def spoiling_the_first(model, *others):
        loadings, converged = fit_part(model, *others)
        starts.append(model.settings.starts)
        return loadings | ({"B": loadings["B"][::-1]} if len(starts) == 1 else {}), converged

    monkeypatch.setattr(split_half, "fit_part", spoiling_the_first)
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    result = cpdsl.parse(text).fit({"X": plant((16, 9, 8), 2)[0]})
    assert result.summary["analyses"]["split_half"]["passed"]
    assert starts == [3] * 6 + [8] * 2


def test_two_near_twins_never_match_one_component():
    twins = np.array([[1, 1], [0, 0.01], [0, 0]])
    others = np.array([[1.0, 0], [0, 0], [0, 1]])
    alike = split_half.agreement({"B": twins}, {"B": others}, {"X": {"B": "b"}}, 0.95)
    assert alike["B"] == pytest.approx([1, 0])


def test_a_sample_leaves_every_coupled_tensor(plant):
    data, (scores, *_) = plant((8, 7, 6), 2)
    text = PLAIN.format(2) + "tensor Y(sample, v)\nY ~ cp(A, V)"
    model = compiled(text, {"X": data, "Y": scores @ np.eye(2, 3)}).model
    dealt = subsets.groups_everywhere(model, ("X", 0), np.arange(8) % 2)
    half = subsets.keeping(model, {place: own == 0 for place, own in dealt.items()})
    for ours, whole in zip(half.terms, model.terms, strict=True):
        assert np.array_equal(ours.data.values, whole.data.values[::2])


@pytest.mark.parametrize(
    "statements, rows",
    [
        ("A[1:3, 2] = 0, A[5, 1] = 1", 6),
        ("sum(A, row) = 1", 6),
        ("norm(A, col) = 1", 12),
        ("A[1, :] = A[2, :]", 12),
    ],
)
def test_leaving_out_samples_is_the_same_as_hiding_them(plant, statements, rows):
    keep, data = np.arange(12) % 4 < 2, plant((12, 9, 8), 2)[0]
    model = compiled(PLAIN.format(2) + statements, {"X": data}).model
    cut = subsets.keeping(model, {("X", 0): keep})
    hidden = replace(model, terms=(subsets.with_rows(model.terms[0], 0, keep),))
    ours, theirs = (refit(each, Runtime()) for each in (cut, hidden))
    assert len(ours["A"].values) == rows
    assert ours.assessment.objective == pytest.approx(theirs.assessment.objective, rel=1e-4)


@pytest.mark.parametrize("extra", ["", "B[1:2, 1] = 0, unimodal(B)"])
def test_leaving_out_parafac2_slices_is_the_model_of_the_rest(runs, extra):
    text, keep = SHIFTING + f"fit(starts=2)\n{extra}", np.arange(10) % 3 == 1
    cut = subsets.keeping(compiled(text, {"X": runs}).model, {("X", 0): keep})
    direct = compiled(text, {"X": [runs[n] for n in np.flatnonzero(keep)]}).model
    assert cut.unknowns == direct.unknowns
    assert np.array_equal(cut.terms[0].data.values, direct.terms[0].data.values, equal_nan=True)
    values = {"A": np.zeros((10, 2)), "B": np.arange(162.0).reshape(81, 2), "C": np.zeros((9, 2))}
    for ours, theirs in zip(cut.constraints[1:], direct.constraints[1:], strict=True):
        assert np.array_equal(ours.target.evaluate(values), theirs.target.evaluate(values))


def test_parafac2_is_validated_on_its_spectra(runs):
    text = SHIFTING + "fit(starts=2), split_half(sample), jackknife(sample, segments=3)"
    analyses = cpdsl.parse(text).fit({"X": runs}).summary["analyses"]
    assert analyses["split_half"]["passed"]
    assert list(analyses["split_half"]["comparisons"][0]["congruence"]) == ["C"]
    assert 0 < max(analyses["jackknife"]["relative_error"]["C"]) < 0.02


def test_jackknife_errors_agree_with_monte_carlo(plant):
    clean, _ = plant((24, 10, 8), 2, 0)
    rng, text = np.random.default_rng(1), "tensor X(sample, b, c)\nX ~ cp(A, B, C, rank=2)\nfit(starts=1)\n"
    draws = [{"X": clean + 0.01 * rng.standard_normal(clean.shape)} for _ in range(60)]
    plain, jackknifed = cpdsl.parse(text), cpdsl.parse(text + "jackknife(sample)")
    spread = np.std([plain.fit(data)["B"].values for data in draws], axis=0, ddof=1)
    errors = [jackknifed.fit(data).extras["jackknife/B"] for data in draws[:3]]
    assert np.sqrt(np.mean(np.square(errors)) / np.mean(spread**2)) == pytest.approx(1.05, abs=0.15)


def test_an_analysis_that_cannot_be_run_says_why_and_keeps_the_fit(plant):
    data, (_, b, c) = plant((8, 7, 6), 2)
    text = "tensor X(sample, b, c)\nknown B, known C\nX ~ cp(A, B, C)\nsplit_half(sample)"
    result = cpdsl.parse(text).fit({"X": data, "B": b, "C": c})
    assert result.ok and not result.summary["analyses"]
    assert "No fitted loadings" in result.summary["warnings"][-1]["message"]


def test_ctrl_c_during_an_analysis_keeps_the_fit(plant):
    def interrupt(_):
        raise KeyboardInterrupt

    job = compiled(PLAIN.format(1) + "split_half(sample), jackknife(sample)", {"X": plant((8, 7, 6), 1)[0]})
    result = studies.run_analyses(job, pipeline.fit(job, Runtime()), Runtime(progress=interrupt))
    assert result.ok
    assert [warning["code"] for warning in result.summary["warnings"]] == ["analysis-skipped"] * 2


def test_a_cluster_gives_the_same_numbers(plant):
    job = compiled(PLAIN.format(2) + "split_half(sample, style=random)", {"X": plant((12, 9, 8), 2)[0]})
    fitted, runtime = pipeline.fit(job, Runtime()), Runtime(memory=2**32)
    alone = studies.run_analyses(job, fitted, runtime)
    clustered = studies.run_analyses(job, fitted, replace(runtime, cluster=InProcess()))
    assert clustered.summary == alone.summary
    assert all(np.array_equal(values, alone.extras[key]) for key, values in clustered.extras.items())


def test_a_tensor_on_disk_gives_the_same_halves(plant):
    job = compiled(PLAIN.format(2) + "split_half(sample)", {"X": plant((12, 9, 8), 2)[0]})
    (term,), fitted = job.model.terms, pipeline.fit(job, Runtime())
    values = term.data.values
    on_disk = SimpleNamespace(
        shape=values.shape, dtype=values.dtype, read=lambda start, stop: values[start:stop]
    )
    model = replace(job.model, terms=(replace(term, data=replace(term.data, values=on_disk)),))
    expected, found = (
        studies.run_analyses(each, fitted, Runtime(cluster=InProcess())).extras
        for each in (job, replace(job, model=model))
    )
    assert found["split_half/AD/B"] == pytest.approx(expected["split_half/AD/B"], abs=1e-3)


def triplicates(plant, seed):
    """Simulated: seven sources that share two compounds, and differ in something of their own."""
    rng = np.random.default_rng(seed)
    sources = plant((7, 14, 12), 2, 0, seed)[0] + [
        0.1 * plant((1, 14, 12), 1, 0, 50 + n)[0][0] for n in range(7)
    ]
    data = np.repeat(sources, 3, axis=0) * rng.uniform(0.95, 1.05, (21, 1, 1))
    return data * (1 + 0.02 * rng.standard_normal(data.shape))


@pytest.mark.parametrize("seed", range(2))
def test_replicates_stay_in_one_half(plant, seed):
    data, names = triplicates(plant, seed), ", ".join(str(n // 3) for n in range(21))
    found, stated = (
        cpdsl.parse(PLAIN.format(3) + f"split_half(sample{option})")
        .fit({"X": data})
        .summary["analyses"]["split_half"]
        for option in ("", f", groups=[{names}]")
    )
    assert found["groups"] == stated["groups"] and not found["passed"]
    assert found["replicates"][1] == ["4", "5", "6"]


def test_replicates_are_found_in_any_mode_with_missing_cells_but_dilutions_are_none(plant):
    data = triplicates(plant, 0)
    data[np.random.default_rng(0).random(data.shape) < 0.2] = np.nan
    data[20] *= 3
    (term,) = compiled(PLAIN.format(2), {"X": np.moveaxis(data, 0, 2)}).model.terms
    assert groups.sources(term, 2, None) == [n // 3 * 3 for n in range(20)] + [20]


def test_jackknife_errors_cover_the_truth_at_a_bound():
    rng = np.random.default_rng(0)
    b = np.exp(-(((np.arange(24)[:, None] - [6, 15]) / 3) ** 2))
    b /= np.linalg.norm(b, axis=0)
    clean = np.einsum("ir,jr,kr->ijk", rng.random((14, 2)), b, rng.random((8, 2)))
    model, covered = cpdsl.parse(PLAIN.format(2) + "jackknife(sample)"), []
    for _ in range(6):
        result = model.fit({"X": clean + 0.02 * rng.standard_normal(clean.shape)})
        found, errors = result["B"].values, result.extras["jackknife/B"]
        assert errors.min() > 0
        covered.append(np.abs(found - b[:, match([found], [b])[1]]) < 2 * errors)
    assert 0.91 < np.mean(covered) < 0.995
