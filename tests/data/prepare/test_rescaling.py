import numpy as np
import pytest
from data.prepare.preparing import prepared, refusal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

MODES = "a, b, c"


def holed(seed, imaginary=False):
    random = np.random.default_rng(seed)
    values = random.normal(3, 1, (6, 5, 4)) + (1j * random.normal(size=(6, 5, 4)) if imaginary else 0)
    values.flat[::7] = np.nan
    return values


@given(st.integers(0, 99), st.integers(0, 2), st.booleans())
def test_statistics_use_observed_cells(seed, mode, imaginary):
    values, name = holed(seed, imaginary), "abc"[mode]
    others = tuple({0, 1, 2} - {mode})
    normalised, scaled, centred = (
        prepared(f"{step}({name})", values, modes=MODES).values for step in ("normalize", "scale", "center")
    )
    assert_allclose(np.nansum(abs(normalised) ** 2, axis=others), 1)
    assert_allclose(np.nanmean(abs(scaled) ** 2, axis=others), 1)
    assert_allclose(centred, values - np.nanmean(values, axis=mode, keepdims=True), atol=1e-12)
    assert (np.isnan(normalised) == np.isnan(values)).all()


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_scaling_leads_back_to_the_original_units(size):
    values = holed(0) * size
    values[2] = 0
    steps = "normalize(a) | scale(within=c) | normalize(a) | exclude(a=1) | crop(c=2:4)"
    data = prepared(steps, values, modes=MODES)
    assert np.isfinite(data.scaling[0]).all()
    assert_allclose(data.values / data.scaling[0][:, None, None] / data.scaling[2], values[1:, :, 1:])


def test_an_infinite_cell_is_not_hidden():
    values = np.ones((2, 3))
    values[0, 0] = np.inf
    assert np.isinf(prepared("center(a) | normalize(a)", values, modes="a, b").values[0, 0])


def test_centring_after_scaling():
    assert "cannot follow normalize" in refusal("normalize(a) | center(across=a)", holed(0), modes=MODES)
    data = prepared("scale(within=b) | center(across=a)", holed(0), modes=MODES)
    assert_allclose(data.values / data.scaling[1][:, None], holed(0) - np.nanmean(holed(0), axis=0))
