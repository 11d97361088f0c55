"""The numbers that describe a fit, against direct computation on simulated data."""

import pickle
import tracemalloc
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted_results import (
    cp_model,
    cp_result,
    draw,
    eem_parts,
    judged,
    noisy,
    parafac2_model,
    parafac2_parts,
    tensor_of,
)

from cpdsl import ir
from cpdsl.assess import fmax, residuals
from cpdsl.data.readers import sample_mode
from cpdsl.dataset import Axis, slab_ranges
from cpdsl.runtime import Runtime


def margins(squares):
    modes = range(squares.ndim)
    return [np.nansum(squares, axis=tuple(other for other in modes if other != mode)) for mode in modes]


def evened(factors):
    lengths = np.array([np.linalg.norm(factor, axis=0) for factor in factors])
    return [
        f / own * lengths.prod(axis=0) ** (1 / len(factors)) for f, own in zip(factors, lengths, strict=True)
    ]


def core_consistency(data, factors):
    factors = evened(factors)
    design = factors[0]
    for factor in factors[1:]:
        design = np.kron(design, factor)
    rank = factors[0].shape[1]
    core = np.linalg.lstsq(design, data.ravel())[0] - tensor_of([np.eye(rank)] * len(factors)).ravel()
    return 100 * (1 - np.linalg.norm(core) ** 2 / rank)


@pytest.mark.parametrize("block_bytes", [100, 2**22])
@given(
    shape=st.lists(st.integers(1, 6), min_size=2, max_size=4),
    rank=st.integers(1, 3),
    is_complex=st.booleans(),
    missing=st.sampled_from([0, 0.2]),
)
def test_every_figure_equals_its_definition(block_bytes, shape, rank, is_complex, missing):
    factors = draw(shape, rank, is_complex=is_complex)
    model = tensor_of(factors)
    data = model + 0.1 * tensor_of(draw(shape, 9, 5, is_complex))
    holes = np.random.default_rng(2).uniform(size=shape) < missing
    holes.flat[0] = False
    data[holes] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(residuals, "CACHED_BYTES", block_bytes)
        result = cp_result(data, factors)
    fit, squares, total = result.summary["tensors"]["X"], abs(data - model) ** 2, np.nansum(abs(data) ** 2)
    assert fit["sse"] == pytest.approx(np.nansum(squares))
    assert fit["explained_variance"] == pytest.approx(100 * (1 - np.nansum(squares) / total))
    parts = [tensor_of([factor[:, [at]] for factor in factors])[~holes] for at in range(rank)]
    assert fit["component_variance"] == pytest.approx([100 * np.vdot(p, p).real / total for p in parts])
    tensor = result.tensor()
    for mode, expected in enumerate(margins(squares)):
        assert np.nan_to_num(tensor.residual[mode]) == pytest.approx(expected)
        seen = tensor.observed[mode] > 0
        hat = factors[mode][seen] @ np.linalg.pinv(factors[mode][seen])
        assert tensor.leverage[mode][seen] == pytest.approx(hat.diagonal().real)
    if len(shape) == 2 or rank > min(shape):
        assert fit["core_consistency"] is None and fit["core_consistency_reason"]
    elif all(counts.all() for counts in tensor.observed):
        assert fit["core_consistency"] == pytest.approx(
            core_consistency(np.where(holes, model, data), factors)
        )


@pytest.mark.parametrize("rank", [2, 3, 4])
def test_core_consistency_agrees_with_tlviz(rank):
    tensorly = pytest.importorskip("tensorly.decomposition")
    tlviz = pytest.importorskip("tlviz.model_evaluation")
    data = noisy(tensor_of(draw((7, 8, 9), 3)), 0.3)
    fitted = tensorly.parafac(data, rank, n_iter_max=40, random_state=0)
    found = cp_result(data, fitted.factors).summary["tensors"]["X"]["core_consistency"]
    assert found == pytest.approx(tlviz.core_consistency((None, evened(fitted.factors)), data), abs=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_error_of_a_nearly_exact_fit_is_accurate_in_any_units(unit):
    factors = draw((9, 10, 11), 3)
    factors[0] *= unit
    data = noisy(tensor_of(factors), 1e-10)
    result = cp_result(data, factors)
    assert result.summary["tensors"]["X"]["sse"] == pytest.approx(
        ((data - tensor_of(factors)) ** 2).sum(), 1e-4, 0
    )
    assert result.summary["warnings"] == []


@pytest.mark.parametrize(
    "sizes, order", [((12, 9, 11), (0, 1, 2)), ((8, 8, 8), (1, 2, 0)), ((8, 8, 8), (2, 0, 1))]
)
def test_parafac2_in_any_mode_order(sizes, order, monkeypatch):
    monkeypatch.setattr(residuals, "CACHED_BYTES", 400)
    data, scores, profiles, spectra = parafac2_parts(sizes)
    result = judged(*parafac2_model(data, scores, profiles, spectra, order))
    model = np.full(data.shape, np.nan)
    for row, score, profile in zip(model, scores, profiles, strict=True):
        row[: len(profile)] = (profile * score) @ spectra.T
    for found, expected in zip(
        result.tensor().residual, margins((data - model).transpose(order) ** 2), strict=True
    ):
        assert found == pytest.approx(expected)
    blueprint = np.linalg.cholesky(profiles[0].T @ profiles[0]).T
    projected = [(b @ np.linalg.inv(blueprint)).T @ x[: len(b)] for x, b in zip(data, profiles, strict=True)]
    fit = result.summary["tensors"]["X"]
    assert fit["core_consistency"] == pytest.approx(
        core_consistency(np.array(projected), [scores, blueprint, spectra])
    )
    assert fit["missing"] == 0 and result.ok and not result.summary["warnings"]
    if order == (0, 1, 2):
        for found, expected, size in zip(result.reconstruct("X"), model, sizes, strict=True):
            assert found == pytest.approx(expected[:size])
    else:
        assert result.reconstruct("X") == pytest.approx(model.transpose(order))
    areas = [
        np.trapezoid(b, dx=0.5, axis=0) * a * spectra.sum(axis=0)
        for a, b in zip(scores, profiles, strict=True)
    ]
    assert result.tables["areas"].cells == pytest.approx(np.array(areas))


def test_normalised_samples_give_fmax_in_original_units():
    _, factors, layout = eem_parts("abcd")
    factors[0] *= np.array([[1], [1000], [1], [1e-3]])
    original = tensor_of(factors)
    scaling = 1 / np.linalg.norm(original, axis=(1, 2))
    result = cp_result(original * scaling[:, None, None], factors, scaling={0: scaling}, **layout)
    assert result.summary["tensors"]["X"]["core_consistency"] == pytest.approx(100)
    assert result.summary["tensors"]["X"]["sse"] < 1e-25
    assert result.reconstruct("X") == pytest.approx(original)
    assert result.tables["fmax"].cells == pytest.approx(6 * factors[0])
    assert result.tables["peaks"].header == ("component", "excitation (nm)", "emission (nm)")
    assert result.tables["peaks"].cells.tolist() == [[275, 352.5], [340, 440.5]]
    assert fmax([factors[0], -factors[1], -factors[2]]) == pytest.approx(6 * factors[0])


def test_explicit_weights_are_a_vector_and_part_of_the_model():
    factors, weights = draw((4, 5, 6), 2), np.array([[3.0, 0.5]])
    data = tensor_of([factors[0] * weights, *factors[1:]])
    model, unknowns = cp_model(data, factors)
    expr = ir.MatrixExpr((ir.Unknown("w", (1, 2)),))
    model = replace(
        model,
        terms=(replace(model.terms[0], weights_name="w", weights=expr),),
        matrices={**model.matrices, "w": ir.Matrix("w", expr, Axis(1), Axis(2), is_vector=True)},
    )
    result = judged(model, {**unknowns, "w": weights})
    assert np.asarray(result["w"]).tolist() == [3, 0.5]
    assert result.summary["tensors"]["X"]["sse"] < 1e-25
    assert result.reconstruct("X") == pytest.approx(data)


def test_coherence_and_the_conditioning_of_the_weights():
    factor = np.array([[1, 0.6], [0, 0.8]])
    fit = cp_result(tensor_of([factor] * 3), [factor] * 3).summary["tensors"]["X"]
    assert list(fit["coherence"].values()) == pytest.approx([0.6] * 3)
    assert fit["weights_condition"] == fit["weights_condition_bound"] == pytest.approx(1.216 / 0.784)


def test_outlying_samples_are_named_and_the_worst_is_kept():
    _, factors, layout = eem_parts([f"s{number}" for number in range(30)])
    factors[0][4] = [12, 0]
    data = noisy(tensor_of(factors))
    data[7, 10:20] += 2
    result = cp_result(data, factors, **layout)
    found = {each["name"]: each["high"] for each in result.summary["tensors"]["X"]["outliers"]}
    assert found == {"s4": ["leverage"], "s7": ["residual"]}
    worst = result.tensor().worst[0]
    assert worst.sample == "s7" and np.array_equal(worst.data, data[7])
    assert worst.model == pytest.approx(tensor_of(factors)[7])
    assert not np.shares_memory(worst.data, data)


@dataclass
class CountedSlabs:
    values: np.ndarray
    rows_read: list = field(default_factory=list)

    def __post_init__(self):
        self.shape, self.dtype = self.values.shape, self.values.dtype

    def read(self, start, stop):
        self.rows_read += range(start, stop)
        return self.values[start:stop].copy()


class PicklingTasks:
    largest = 0

    def map(self, work, items):
        pickle.dumps(work)
        results = [work(item) for item in items]
        self.largest = max(self.largest, *(len(pickle.dumps(result)) for result in results))
        return results


def test_a_tensor_on_disk_is_read_once_and_only_small_pieces_return(monkeypatch):
    monkeypatch.setattr(residuals, "slab_ranges", lambda values, size=80_000: slab_ranges(values, size))
    factors = draw((200, 20, 15), 3)
    data = noisy(tensor_of(factors))
    on_disk, tasks = CountedSlabs(data), PicklingTasks()
    model, unknowns = cp_model(on_disk, factors)
    assert model.terms[0].data.survey.observed == data.size
    on_disk.rows_read.clear()
    fit = judged(model, unknowns, runtime=Runtime(cluster=tasks)).summary["tensors"]["X"]
    assert on_disk.rows_read[:200] == list(range(200))
    assert len(on_disk.rows_read) < 250  # the three worst samples again, and an excerpt
    assert 0 < tasks.largest < 8000
    expected = cp_result(data, factors).summary["tensors"]["X"]
    assert [fit["sse"], fit["core_consistency"]] == pytest.approx(
        [expected["sse"], expected["core_consistency"]]
    )


@pytest.mark.parametrize(
    "shape, missing", [((200, 150, 100), False), ((200, 150, 100), True), ((600, 3, 3, 600), False)]
)
def test_no_copy_of_the_tensor_is_made_or_kept(shape, missing):
    factors = draw(shape, 2)
    data = np.ones(shape)
    data[0, 0, 0] = np.nan if missing else 1
    model, unknowns = cp_model(data, factors)
    assert model.terms[0].data.survey.observed
    tracemalloc.start()
    result = judged(model, unknowns)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * data.nbytes
    assert len(pickle.dumps(result)) < 0.03 * data.nbytes


@pytest.mark.parametrize(
    ("modes", "sample"),
    [
        (("emission", "excitation", "time"), "time"),
        (("batch", "sample", "wavelength"), "sample"),
        (("wavelength", "judge", "time"), "judge"),
    ],
)
def test_the_samples_are_the_mode_that_reading_and_preparation_take_for_them(modes, sample):
    factors = draw((6, 5, 4), 2)
    result = cp_result(noisy(tensor_of(factors)), factors, modes=modes)
    assert result.summary["tensors"]["X"]["sample_mode"] == sample == modes[sample_mode(modes)]
    assert ("fmax" in result.tables) == ("emission" in modes)
