"""The judging of real fits, from model text on."""

import numpy as np
import pytest
from planted_results import codes, draw, noisy, tensor_of

import cpdsl


def fit(data, rank, statements=""):
    return cpdsl.parse(f"tensor X(sample, b, c)\nX ~ cp(A, B, C, rank={rank})\n{statements}").fit({"X": data})


@pytest.mark.parametrize("rank", [2, 5])
@pytest.mark.parametrize("statements", ["", "A >= 0, B >= 0, C >= 0"])
def test_all_ones_fits_exactly_with_a_warning(rank, statements):
    result = fit(np.ones((2, 3, 4)), rank, statements)
    assert result.summary["tensors"]["X"]["sse"] < 1e-8 and "rank-too-high" in codes(result)


@pytest.mark.parametrize("seed", range(3))
def test_only_a_rank_above_the_true_one_is_warned_of(seed):
    data = noisy(tensor_of(draw((15, 16, 17), 3, seed)))
    assert codes(fit(data, 3)) == []
    assert {"rank-too-high", "degenerate"} & set(codes(fit(data, 4)))


def test_the_error_with_missing_cells_equals_a_recomputation():
    data = noisy(tensor_of(draw((12, 13, 14), 2)))
    data[np.random.default_rng(0).uniform(size=data.shape) < 0.3] = np.nan
    data[4] = np.nan
    result = fit(data, 2)
    assert result.summary["tensors"]["X"]["sse"] == pytest.approx(
        np.nansum((data - result.reconstruct()) ** 2)
    )
    assert codes(result) == ["missing-row"] and np.flatnonzero(np.isnan(result["A"][:, 0])).tolist() == [4]


def test_the_amino_acids_have_their_known_peaks(shared_data):
    axes = '{emission: "EmAx", excitation: "ExAx"}'
    source = f'tensor X(sample, emission, excitation) = load("claus.mat", variable="X", axes={axes})'
    result = cpdsl.parse(f"{source}\nX ~ cp(A, B, C, rank=3)", shared_data / "amino").fit()
    assert sorted(result.tables["peaks"].cells.tolist()) == [[256, 286], [274, 305], [276, 358]]
    assert codes(result) == [] and list(result.summary["record"]["inputs"]) == ["claus.mat"]
