import numpy as np
import pytest
from data.prepare.preparing import EMISSION, EXCITATION, eems, prepared, refusal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cpdsl.dataset import Dataset

X = eems()
WIDTHS = st.tuples(st.integers(1, 20), st.integers(1, 20))


def cut_by_brute_force(widths):
    cut = np.zeros(X.shape[1:], dtype=bool)
    for k, excitation in enumerate(EXCITATION):
        raman = 1e7 / (1e7 / excitation - 3382)
        for middle, width in zip((excitation, raman, 2 * excitation, 2 * raman), widths, strict=True):
            if width:
                cut[:, k] |= [-width[0] <= emission - middle <= width[1] for emission in EMISSION]
    return cut


@given(st.tuples(WIDTHS, WIDTHS, WIDTHS, WIDTHS))
def test_each_band_has_its_own_widths(widths):
    options = "rayleigh={}, raman={}, rayleigh2={}, raman2={}".format(*map(list, widths))
    expected = np.where(cut_by_brute_force(widths), np.nan, X.values)
    assert_array_equal(prepared(f"remove_scatter({options})", X).values, expected)


@pytest.mark.parametrize(
    ("options", "widths"),
    [
        ("rayleigh=15, raman=10", [15, 10, 15, 10]),
        ("", [10, 10, 10, 10]),
        ("rayleigh=12", [12, 0, 12, 0]),
        ("rayleigh=12, raman=5, rayleigh2=off, raman2=0", [12, 5, 0, 0]),
    ],
)
def test_defaults(options, widths):
    cut = cut_by_brute_force([width and (width, width) for width in widths])
    assert_array_equal(np.isnan(prepared(f"remove_scatter({options})", X).values[0]), cut)


def test_interpolation_restores_a_straight_line_and_invents_nothing_else():
    truth = np.broadcast_to(EMISSION[:, None] * EXCITATION, X.shape)
    values = truth + 1e6 * cut_by_brute_force([(10, 10)] * 4)
    values[0, 30, 0] = values[3] = np.nan
    filled = prepared("remove_scatter(interpolate=true)", Dataset(values, X.axes)).values
    assert_allclose(filled[~np.isnan(filled)], truth[~np.isnan(filled)])
    assert not np.isnan(filled[1, 12:48]).any()
    assert np.isnan(filled[0, 30, 0]) and np.isnan(filled[3]).all() and np.isnan(filled[1, 0, 5])


def test_some_bands_interpolated_and_zeros_below():
    values = np.array(X.values)
    values[3] = np.nan
    steps = "remove_scatter(rayleigh=10, raman=5, interpolate=[raman, raman2], zero=30)"
    filled = prepared(steps, Dataset(values, X.axes)).values
    scan = dict(zip(EMISSION, filled[0, :, 10], strict=True))  # excitation 350
    assert scan[315] == 0 and scan[320] >= 1 and np.isnan(scan[350]) and scan[395] >= 1
    assert np.isnan(filled[3]).all()


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ("remove_scatter(rayleigh=-1)", "half-width"),
        ("remove_scatter(rayleigh=[1, 2, 3])", "[below, above]"),
        ("remove_scatter(raleigh=5)", "did you mean rayleigh?"),
        ("remove_scatter(interpolate=[ramen])", "did you mean raman?"),
        ("center(across=sample) | remove_scatter(zero=true)", "cannot follow center"),
    ],
)
def test_mistakes(steps, words):
    assert words in refusal(steps, X)


def test_scatter_needs_wavelengths():
    assert "wavelengths of emission" in refusal("remove_scatter()", np.array(X.values))
    assert "emission and excitation" in refusal("remove_scatter()", np.array(X.values), modes="a, b, c")
