from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpdsl
from cpdsl.studies.selection import held_out, scanning, trials

MODEL = "tensor X(sample, b, c)\nX ~ cp(A, B, C, rank=2)\nA >= 0, B >= 0, C >= 0\nfit(starts=3)\n"


def test_the_true_rank_of_planted_problems(plant):
    model, found = cpdsl.parse(MODEL), []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        shape, rank = tuple(rng.integers([5, 10, 8], [20, 24, 16])), 1 + seed % 4
        data, _ = plant(shape, rank, rng.choice([0.01, 0.05, 0.2]), seed)
        found.append(model.scan({"X": data}, ranks=range(max(rank - 1, 1), rank + 2)).recommended == rank)
    assert sum(found) >= 18


@pytest.mark.parametrize("constraints", ["", "A >= 0, B >= 0, C >= 0"])
def test_amino_has_three_components_though_its_scatter_keeps_lowering_the_error(shared_data, constraints):
    text = (
        f'tensor X(sample, em, ex) = load("claus.mat", variable="X")\nX ~ cp(A, B, C, rank=2)\n{constraints}'
    )
    scan = cpdsl.parse(text, shared_data / "amino").scan()
    assert scan.recommended == 3
    assert scan.table.to_pandas()["held-out error (%)"].is_monotonic_decreasing


def test_natural_water_stops_where_the_halves_first_disagree_whatever_its_core_consistency():
    rows = zip(range(3, 9), [311, 127, 41, 25, 20, 17], [1, 0.99, 0.99, 0.99, 0.8, 0.99], strict=True)
    tried = [
        trials.Trial(
            rank, {"X": SimpleNamespace(core_consistency=-50)}, {}, stability, np.full(40, error * 1e-6)
        )
        for rank, error, stability in rows
    ]
    assert scanning.recommend_rank(tried, by_halves=True).chosen.value == 6


def test_a_choice_that_rests_on_the_halves_alone_is_a_doubt():
    advice = scanning.recommend_rank(tried([40, 10, 6, 4, 2.8], [1, 1, 1, 0.5, 0.5]), by_halves=True)
    assert advice.chosen.value == 3 and advice.rests_on_halves and advice.doubts


@pytest.mark.parametrize(
    "errors, rank",
    [
        ([31, 12, 3.7, 2.1, 1.7, 1.4], 4),
        ([31, 12, 3.7, 2.1, 1.9, 1.4], 4),
        ([31, 12, 3.7, 2.1, 1.7, 1.7], 5),
        ([31, 26, 22, 18, 15, 12], 6),
    ],
)
def test_stable_components_are_taken_unless_the_error_only_creeps_after_a_bend(errors, rank):
    assert scanning.recommend_rank(tried(errors, [0.99] * 6), by_halves=True).chosen.value == rank


def test_ranks_up_to_the_one_after_the_advice_get_the_fit_that_stating_them_gives(plant):
    data = {"X": plant((12, 10, 9), 2)[0]}
    scan = cpdsl.parse(MODEL).scan(data, ranks=range(1, 6))
    assert scan.recommended == 2 and "From rank = 4 on, fits are rough" in scan.table.note
    for rank in (1, 2, 3):
        stated = cpdsl.parse(MODEL.replace("rank=2", f"rank={rank}")).fit(data)
        assert np.array_equal(scan.results[rank]["B"].values, stated["B"].values)


def test_held_out_error_at_the_true_rank_is_the_noise(plant):
    scan = cpdsl.parse(MODEL).scan({"X": plant((30, 30, 20), 2, 0.1)[0]}, ranks=[2])
    assert scan.table.to_pandas()["held-out error (%)"].item() == pytest.approx(1, rel=0.2)


def test_held_out_cells_do_not_depend_on_the_slabs():
    whole = held_out._draws((0, 0), slice(0, 6), (6, 4, 3))
    assert np.array_equal(held_out._draws((0, 0), slice(4, 6), (2, 4, 3)), whole[4:])


def test_data_are_read_once_and_a_refused_rank_is_explained(plant, monkeypatch):
    reads, read = [], scanning.read_inputs
    monkeypatch.setattr(scanning, "read_inputs", lambda *given: reads.append(1) or read(*given))
    text = MODEL.replace("rank=2", "rank=R") + "param R = 2\nunimodal(B[:, 2])"
    scan = cpdsl.parse(text).scan({"X": plant((6, 7, 6), 2)[0]}, ranks=[1, 2])
    assert reads == [1] and scan.table.rows == ("2",)
    assert "rank = 1 was not fitted" in str(scan)


def test_a_param_is_chosen_by_held_out_error(plant):
    model = cpdsl.parse(MODEL + "param lam = 1\npenalize lam * l2(A)")
    assert model.scan({"X": plant((6, 9, 8), 2)[0]}, param=("lam", [10, 1e-4, 1])).recommended == 1e-4


def test_a_param_that_changes_the_data_gets_no_recommendation(plant):
    text = MODEL.replace("b, c)", "b, c) | crop(b=1:n)", 1) + "param n = 5"
    scan = cpdsl.parse(text).scan({"X": plant((6, 9, 8), 2)[0]}, param=("n", [5, 9]))
    assert scan.recommended is None and "changes the data" in scan.reasons[0]


@pytest.mark.parametrize(
    "options", [{"ranks": []}, {"ranks": [0, 1]}, {"ranks": range(1, 10**12)}, {"param": ("nope", [1])}]
)
def test_bad_requests_are_refused(options):
    with pytest.raises(cpdsl.CpdslError):
        cpdsl.parse(MODEL).scan({"X": np.ones((3, 3, 3))}, **options)


def test_saving_replaces_only_an_earlier_scan(plant, tmp_path):
    scan = cpdsl.parse(MODEL).scan({"X": plant((6, 7, 6), 2)[0]}, ranks=[1, 2])
    (tmp_path / "scan.csv").write_text("mine")
    with pytest.raises(cpdsl.CpdslError, match="not written by cpdsl"):
        scan.save(tmp_path)
    assert (tmp_path / "scan.csv").read_text() == "mine"
    for _ in range(2):
        folder = scan.save(tmp_path / "new")
    assert (folder / "scan.csv").read_text().startswith("rank,explained (%)")
    assert (folder / "C_rank_2.csv").read_text().startswith("c,component 1,component 2")
    assert "rank = 1, B: b" in (folder / "spectra.svg").read_text(encoding="utf-8")
    assert "held-out error" in "".join(ElementTree.parse(folder / "scan.svg").getroot().itertext())


def tried(errors, stabilities, faulty=(), ranks=None):
    rows = zip(ranks or range(1, len(errors) + 1), errors, stabilities, strict=True)
    faults = {"not converged": "It stopped."}
    return [
        trials.Trial(
            rank,
            {"X": SimpleNamespace(core_consistency=0)},
            faults if rank in faulty else {},
            s,
            np.full(40, e / 4000),
        )
        for rank, e, s in rows
    ]


@pytest.mark.parametrize(
    "scanned",
    [
        tried([60, 2], [1, 1], faulty=[6], ranks=[2, 6]),
        tried([60, 2], [1, 0.5], ranks=[2, 6]),
        tried([5, 1, 0.5, 0.12, 0.07], [1, 1, 0.1, 0.7, 0.3]),
    ],
)
def test_where_only_far_worse_ranks_are_sound_none_is_recommended(scanned):
    advice = scanning.recommend_rank(scanned, by_halves=True)
    assert advice.chosen is None and advice.in_full(scanned, True)[0] == "No rank that was tried is sound."


@given(st.lists(st.tuples(st.floats(0.01, 90), st.floats(0.5, 1), st.booleans()), min_size=1, max_size=7))
def test_no_rank_is_recommended_whose_error_the_next_component_halves_unless_that_is_said(rows):
    errors, stabilities, faults = zip(*rows, strict=True)
    scanned = tried(sorted(errors, reverse=True), stabilities, np.flatnonzero(faults) + 1)
    advice = scanning.recommend_rank(scanned, by_halves=True)
    if chosen := advice.chosen:
        assert not chosen.faults
        if any(chosen.held_out > 2.001 * other.held_out for other in scanned[chosen.value :][:1]):
            assert advice.doubts and scanned[chosen.value - 2].held_out > 16 * chosen.held_out


@pytest.mark.parametrize("stability, rank", [(0.7, 4), (0.99, 5)])
def test_a_faint_component_after_a_steep_fall_needs_the_halves_for_it(stability, rank):
    scanned = tried([23, 2.2, 0.21, 1e-3, 4.9e-4, 3.5e-4, 2.7e-4], [1, 1, 1, 1, stability, 0.7, 0.5])
    advice = scanning.recommend_rank(scanned, by_halves=True)
    assert advice.chosen.value == rank and bool(advice.doubts) == (rank == 4)


def test_twins_that_halve_the_error_are_no_further_compound():
    *sound, fourth, fifth = tried([19, 1.5, 3.2e-3, 1.3e-3, 7.5e-4], [1] * 5)
    twins = [replace(each, faults={trials.TWINS: "They are twins."}) for each in (fourth, fifth)]
    assert scanning.recommend_rank([*sound, *twins], by_halves=True).chosen.value == 3


def test_sugar_is_not_given_a_rank_that_leaves_most_of_the_error(shared_data):
    text = MODEL.replace("b, c)", 'b, c) = load("sugar.mat", variable="X")', 1)
    assert cpdsl.parse(text, shared_data / "sugar").scan(ranks=[2, 3, 4]).recommended in (None, 4)


def weak_third(plant, seed):
    _, (a, b, c) = plant((14, 22, 12), 3, seed=seed)
    return np.einsum("ir,jr,kr->ijk", a * [1, 0.6, 0.15], b, c), np.random.default_rng(seed)


def test_a_robust_model_is_judged_by_its_own_loss(plant):
    clean, rng = weak_third(plant, 1)
    data = clean + 0.003 * rng.standard_normal(clean.shape) + 3 * (rng.random(clean.shape) < 0.02)
    scan = cpdsl.parse(MODEL + "robust(X)").scan({"X": data}, ranks=[2, 3, 4])
    assert scan.recommended == 3 and scan.table.to_pandas().loc["3", "explained (%)"] > 99


def test_noisy_samples_count_as_little_as_their_stated_sd_says(plant):
    clean, rng = weak_third(plant, 2)
    sd = np.where(np.arange(14) % 5 == 0, 0.5, 0.003)
    data = {"X": clean + sd[:, None, None] * rng.standard_normal(clean.shape), "e": sd}
    assert cpdsl.parse(MODEL + "known e\nsd(X, sample) = e").scan(data, ranks=[2, 3, 4]).recommended == 3


def test_a_spike_gives_no_wild_errors_and_no_low_rank(plant):
    data, _ = plant((14, 22, 12), 2)
    data[5, 8:11, 4] += 20 * data.max()
    scan = cpdsl.parse(MODEL).scan({"X": data}, ranks=range(1, 5))
    assert scan.table.to_pandas()["held-out error (%)"].max() < 300
    assert scan.recommended is None and "spike" in scan.reasons[-2]


def test_the_halves_keep_the_models_groups_from_a_table_of_text(plant, tmp_path):
    data = np.concatenate([plant((5, 14, 12), 2, seed=seed)[0] for seed in (0, 1)])
    (tmp_path / "log.csv").write_text("site\n" + "sea\n" * 5 + "river\n" * 5)
    grouped = MODEL + 'known log = load("log.csv")\nsplit_half(sample, groups=log[:, "site"])'
    plain, apart = (
        cpdsl.parse(text, tmp_path).scan({"X": data}, ranks=[4]).table.to_pandas()["stability"].item()
        for text in (MODEL, grouped)
    )
    assert apart < 0.9 < plain


def test_scatter_that_both_halves_share_makes_no_components(plant):
    data, _ = plant((14, 24, 12), 2, 0.01)
    data += 0.04 * np.linspace(0.5, 1, 14)[:, None, None] * (np.arange(24)[:, None] // 2 == np.arange(12))
    assert cpdsl.parse(MODEL).scan({"X": data}, ranks=range(1, 5)).recommended == 2


def test_a_small_noisy_table_does_not_hide_a_component_of_a_precise_tensor(plant):
    data, (scores, *_) = plant((14, 16, 12), 3, 0.01)
    rng = np.random.default_rng(0)
    both = {"X": data, "Y": scores @ rng.random((3, 5)) + 0.5 * rng.normal(size=(14, 5))}
    assert cpdsl.parse(MODEL + "tensor Y(sample, v)\nY ~ cp(A, V)").scan(both, ranks=[2, 3]).recommended == 3


def test_a_rank_that_lacks_a_component_is_not_taken_for_want_of_a_sound_one():
    scanned = tried([16, 14, 10, 8, 5], [1] * 5, faulty=[2, 3, 4, 5])
    assert (
        scanning.recommend_rank([replace(scanned[0], lacks_component=True), *scanned[1:]], False).chosen
        is None
    )
