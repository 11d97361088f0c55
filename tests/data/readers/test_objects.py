import numpy as np
import pandas
import pytest
import xarray
from numpy.testing import assert_array_equal

from cpdsl.data.readers import from_python
from cpdsl.errors import CpdslError

X = np.arange(24.0).reshape(2, 4, 3)
MODES = ("sample", "emission", "excitation")


def test_a_ready_array_is_not_copied_and_others_are_converted(context, tmp_path):
    np.save(tmp_path / "x.npy", X)
    for ready in (X, X + 1j, np.load(tmp_path / "x.npy", mmap_mode="r")):
        assert np.shares_memory(from_python(ready, MODES, context).values, ready)
    for other in (X.astype("u1"), np.asfortranarray(X), X.tolist(), list(X)):
        data = from_python(other, MODES, context)
        assert_array_equal(data.values, X, strict=True)
        assert data.values.flags.c_contiguous and data.ragged_mode is None
    assert from_python(data, MODES, context) is data


@pytest.mark.parametrize("hidden", [0, 1000])
def test_masked_cells_are_missing_whatever_is_under_the_mask(hidden, context):
    masked = np.ma.array(np.where(X == 5, hidden, X), mask=X == 5)
    for given in (masked, list(masked)):
        assert_array_equal(from_python(given, MODES, context).values, np.where(X == 5, np.nan, X))
    assert masked.data[0, 1, 2] == hidden


def test_a_data_frame_brings_its_labels_but_not_a_default_index(context):
    frame = pandas.DataFrame({"Trp": pandas.array([1, None], "Int64"), "Tyr": [3.0, 4]})
    data = from_python(frame, None, context)
    assert_array_equal(data.values, [[1, 3], [np.nan, 4]])
    assert (data.axes[0].labels, data.axes[0].values, data.axes[1].labels) == (None, None, ("Trp", "Tyr"))
    assert from_python(frame.set_axis(["007", "01"]), None, context).axes[0].labels == ("007", "01")
    frame.insert(0, "who", ["NA", "b"])
    assert from_python(frame, None, context).axes[0].labels == ("NA", "b")
    assert from_python(pandas.Series([1, 2], [250, 260]), None, context).axes[0].values.tolist() == [250, 260]


def test_xarray_is_transposed_by_name_and_sorted(context):
    array = xarray.DataArray(X, {"sample": [7, 3], "em": [330, 320, 310, 300]}, ("sample", "em", "ex"))
    data = from_python(array.transpose("ex", "sample", "em"), MODES, context)
    assert_array_equal(data.values, X[:, ::-1])
    assert [axis.names()[0] for axis in data.axes] == ["7", "300", "1"]


def test_slices_of_different_length_are_padded(context):
    data = from_python([X[0], X[1, :2]], ("run", "time", "mass"), context)
    assert (data.ragged_mode, [axis.size for axis in data.slice_axes]) == (1, [4, 2])
    assert_array_equal(data.values[1], [*X[1, :2], *np.full((2, 3), np.nan)])
    frames = [
        pandas.DataFrame(X[0].T, columns=[1.0, 2, 3, 4]),
        pandas.DataFrame(X[1, :2].T, columns=[1.5, 2.5]),
    ]
    data = from_python(frames, ("run", "mass", "time"), context)
    assert (data.ragged_mode, data.slice_axes[1].values.tolist()) == (2, [1.5, 2.5])


@pytest.mark.parametrize(
    "wrong",
    [{"a": 1}, None, 3, [], [[1, 2], [3]], [["a"]], X[0], np.empty((0, 2, 2)), [X[0], X[1, :2, :2]]],
)
def test_what_is_no_tensor_is_refused(wrong, context):
    with pytest.raises(CpdslError):
        from_python(wrong, ("a", "b", "c"), context)
