"""What cpdsl new works out for simulated EEMs: their missing wavelengths, their rank, and spoilt samples."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from data.prepare.preparing import write_eem
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cpdsl
from cpdsl import starter
from cpdsl.data.raman import raman_peak
from cpdsl.starter.wavelengths import excitation_by_scatter
from cpdsl.studies.selection import by_spectra

EM, EX = np.arange(280.0, 561, 4), np.arange(250.0, 421, 10)
PEAKS = [(340, 275), (470, 350), (405, 310), (510, 390)]


def bell(values, middle, width):
    return np.exp(-0.5 * ((values - middle) / width) ** 2)


def water(excitation=EX, rayleigh=500):
    bands = 20 * bell(EM[:, None], raman_peak(excitation), 4) * (350 / excitation) ** 7
    return bands + rayleigh * bell(EM[:, None], excitation, 3) + 150 * bell(EM[:, None], 2 * excitation, 4)


def eem(amounts, excitation=EX):
    shapes = (np.outer(bell(EM, em, 24), bell(excitation, ex, 20)) for em, ex in PEAKS)
    return sum(amount * shape for amount, shape in zip(amounts, shapes, strict=False))


def measured(values, seed=0):
    return values + np.random.default_rng(seed).normal(0, 0.1, values.shape)


def amounts(samples, rank):
    return np.random.default_rng(rank).uniform(10, 90, (samples, rank))


def save_study(eems):
    for number, values in enumerate(eems):
        write_eem(Path(f"study/s{number}.csv"), measured(values + water(), number), EM, EX)


def drafted(name="m.cpd"):
    draft, model = starter.from_data("study", Path(name))
    return draft, model.terms[0].data


def warned_by_fit(name="m.cpd"):
    findings = cpdsl.load(name).fit().verdict().findings
    return {found.code for found in findings if found.level in ("warning", "bad")}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study").mkdir()


@settings(max_examples=10)
@given(st.sampled_from([240, 255, 300]), st.sampled_from([5, 10]), st.sampled_from([1, -1]), st.booleans())
def test_scatter_tells_the_excitation(first, step, way, has_rayleigh):
    excitation = np.arange(first, 451.0, step)[::way]
    values = measured(eem([30, 60], excitation) + water(excitation, 500 * has_rayleigh))
    assert_allclose(excitation_by_scatter(values, EM), excitation)
    assert excitation_by_scatter(measured(eem([30, 60], excitation)), EM) is None


@pytest.mark.parametrize("name", ["m.cpd", "m.yaml"])
@pytest.mark.parametrize("has_lists", [False, True])
def test_eems_and_blanks_without_wavelengths(name, has_lists):
    scores = amounts(4, 2)
    for label, values in [("blank", water()), *((f"s{n}", eem(a) + water()) for n, a in enumerate(scores))]:
        values = measured(values)[:, ::-1] + np.random.default_rng(list(label.encode())).normal(0, 0.02)
        np.savetxt(f"study/{label}.txt", values.T if has_lists else np.c_[EM, values], "%.4f")
    if has_lists:
        np.savetxt("study/Em.txt", EM, "%g")
        np.savetxt("study/Ex.txt", EX[None, ::-1], "%g", ",")
    draft, data = drafted(name)
    assert ["420 to 250 nm" in found.message for found in draft.warnings] == [True] * (not has_lists)
    cell = data.values[:, data.axes[1].values == 472, data.axes[2].values == 350].ravel()
    assert_allclose(cell, scores[:, 1] / (20 * 4 * np.sqrt(2 * np.pi)), rtol=0.03)


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_the_planted_rank_is_written_with_its_reason(rank):
    save_study(map(eem, amounts(9, rank)))
    draft, _ = drafted()
    assert draft.rank == rank and not draft.warnings
    assert f"rank={rank})  # {draft.rank_reason}" in Path("m.cpd").read_text(encoding="utf-8")


def test_fluorophores_that_never_vary_apart_are_said_to_give_no_model():
    bands = np.outer(bell(EM, 350, 15) + bell(EM, 480, 25), bell(EX, 280, 20))
    save_study(share * bands for share in (30, 90))
    assert ["both 352 and 480 nm" in found.message for found in drafted()[0].warnings] == [True]


def test_the_shadow_of_tryptophan_is_no_fourth_amino_acid(shared_data):
    assert starter.from_data(str(shared_data / "amino/claus.mat"), Path("m.cpd"))[0].rank == 3
    assert not warned_by_fit()


def test_a_disturbed_scan_is_no_component_and_every_fit_says_so():
    eems = np.array([*map(eem, amounts(3, 2))])
    eems[:, :, EX == 280] *= np.linspace(1, 3, 3)[:, None, None]
    save_study(eems)
    draft, _ = drafted()
    assert draft.rank == 2 and [found.code for found in draft.warnings] == ["no-sound-rank"]
    assert warned_by_fit()
    Path("m.cpd").write_text(Path("m.cpd").read_text(encoding="utf-8").replace("rank=2", "rank=3"), "utf-8")
    assert "doubtful-spectra" in warned_by_fit()


def test_samples_that_bear_one_component_are_not_green():
    save_study(eem([share / 20, share / 20]) for share in (30, 60, 90))
    Path("m.yaml").write_text(
        "tensors:\n  X: "
        "{file: study/*.csv, modes: [sample, emission, excitation], factors: [A, B, C], rank: 1,"
        " prepare: ['remove_scatter(auto)']}\nanalyses: [check_spectra(X)]"
    )
    assert "doubtful-spectra" in warned_by_fit("m.yaml")


@pytest.mark.parametrize("is_mixed", [False, True])
def test_two_components_from_three_samples_are_green_only_if_they_leave_nothing(is_mixed):
    scores = np.array([[80, 10, 20], [10, 80, 5], [50, 40, 1]])
    save_study(map(eem, scores if is_mixed else scores[:, :2]))
    Path("m.yaml").write_text(
        "tensors:\n  X: "
        "{file: study/*.csv, modes: [sample, emission, excitation], factors: [A, B, C], rank: 2,"
        " prepare: ['remove_scatter(auto)']}\nconstraints: ['A >= 0, B >= 0, C >= 0']\n"
        "analyses: [check_spectra(X)]"
    )
    assert ("doubtful-spectra" in warned_by_fit("m.yaml")) == is_mixed


@pytest.mark.parametrize(("passing", "rank"), [({2, 3}, 3), ({2}, 2), (set(), 4)])
def test_a_rank_that_halves_do_not_find_gives_way_or_keeps_its_test(monkeypatch, passing, rank):
    def attempt(rank):
        figures = SimpleNamespace(explained_variance=95 + rank)
        return SimpleNamespace(rank=rank, figures=figures, codes=set(), oddity="", is_trilinear=False)

    monkeypatch.setattr(by_spectra, "_congruence_of_halves", lambda each, _: float(each.rank in passing))
    choice = by_spectra._held_to_halves(
        by_spectra.SpectraChoice(4, "", "", [*map(attempt, range(1, 5))]), None
    )
    assert choice.rank == rank and bool(choice.doubt) == choice.fails_halves == (not passing)
    assert not passing or f"the {4 - rank}% of the data" in choice.reason


def test_auto_gives_a_first_model_its_rank_again():
    save_study(map(eem, amounts(9, 2)))
    text = drafted()[0].text().replace("rank=2", "rank=auto")
    result = cpdsl.parse(text).fit()
    assert result["A"].shape[1] == 2 and "Judged by its spectra" in str(result.verdict())


def test_a_spoilt_sample_is_left_out_and_named():
    eems = list(map(eem, amounts(12, 2)))
    eems[5] = eems[5] + np.random.default_rng(0).normal(0, 8, eems[5].shape)
    save_study(eems)
    draft, data = drafted()
    assert draft.rank == 2 and data.shape[0] == 11
    assert [(found.code, "s5" in found.message) for found in draft.warnings] == [("sample-left-out", True)]


def test_blanks_in_another_array_of_the_file_are_subtracted():
    scores = amounts(4, 2)
    blanks = np.array([water() + 3 * number for number in range(4)])
    samples = measured(np.array([*map(eem, scores)]) + blanks)
    np.savez("study/run.npz", S1Sample=samples, S1Blank=blanks, emission=EM, excitation=EX)
    data = drafted()[1]
    cell = data.values[:, data.axes[1].values == 472, data.axes[2].values == 350].ravel()
    assert_allclose(cell, scores[:, 1], atol=0.8)


def test_of_several_keyed_tables_the_largest_is_fitted():
    rng = np.random.default_rng(0)
    for name, subjects, columns in (("milk", 8, "a,b,c,d"), ("counts", 6, "p,q,r")):
        rows = [
            f"s{subject},{day}," + ",".join(f"{x:.3f}" for x in rng.random(columns.count(",") + 1))
            for subject in range(subjects)
            for day in (3, 30, 60)
        ]
        Path(f"study/{name}.csv").write_text("\n".join([f"subject,day,{columns}", *rows]))
    draft, data = drafted()
    assert data.shape == (8, 3, 4) and draft.rank == "auto"


def test_a_flat_background_is_no_fluorophore():
    floor = np.outer(1 + 0.06 * np.sin(EM / 9), bell(EX, 250, 14))
    save_study(eem(each[:2]) + each[2] / 8 * floor for each in amounts(12, 3))
    draft, _ = drafted()
    assert draft.rank == 2 or "doubtful-spectra" in warned_by_fit()


def test_a_background_of_two_bands_is_not_mixed_into_the_fluorophore():
    cell = np.outer(bell(EM, 320, 12) + bell(EM, 430, 25), bell(EX, 255, 15))
    save_study(eem(each) + 60 * cell for each in amounts(8, 1))
    draft, _ = drafted()
    assert draft.rank == 2 and draft.warnings
