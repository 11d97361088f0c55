import io
import json
import pickle
import zipfile

import h5py
import numpy as np
import pytest
import xarray
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat
from scipy.io.matlab import MatlabObject

from cpdsl import dataset, runtime

X = np.arange(24.0).reshape(2, 4, 3)
EMISSION, EXCITATION = np.array([330.0, 320, 310, 300]), np.array([250.0, 260, 270])


def cells(*rows):
    array = np.empty((len(rows), len(rows[0])), dtype=object)
    for index in np.ndindex(array.shape):
        array[index] = rows[index[0]][index[1]]
    return array


def matlab_object(kind, **fields):
    array = np.empty((1, 1), dtype=[(name, object) for name in fields])
    array[0, 0] = tuple(fields.values())
    return MatlabObject(array, kind)


def whole(data):
    return np.concatenate([block for _, block in dataset.slabs(data.values, 100)])


@pytest.mark.parametrize("name", ["x.mat", "x.npz"])
def test_the_only_three_way_array_is_picked_and_named_vectors_orient_it(name, load, refused, tmp_path):
    contents = {"X": X, "y": np.ones((2, 2)), "EmAx": EMISSION, "ExAx": EXCITATION, "who": ["007", "NA"]}
    savemat(tmp_path / "x.mat", contents, do_compression=True)
    np.savez(tmp_path / "x.npz", **contents)
    data = load(name, "sample excitation emission", labels={"sample": "who"})
    assert_array_equal(data.values, X[:, ::-1].transpose(0, 2, 1))
    assert data.axes[0].labels == ("007", "NA") and data.axes[2].values.tolist() == [300, 310, 320, 330]
    assert_array_equal(load(name, "a b c", axes={"b": "EmAx"}).values, X[:, ::-1])
    assert "X (2 × 4 × 3), y (2 × 2)" in refused(name, None)
    assert "did you mean EmAx?" in refused(name, axes={"emission": "EmAxis"})
    assert "3 values for emission" in refused(name, axes={"emission": "ExAx"})


def test_square_axes_cannot_be_given_the_wrong_way_round(refused, tmp_path):
    savemat(tmp_path / "x.mat", {"X": X[:, :3], "EmAx": EMISSION[:3], "ExAx": EXCITATION})
    assert "Swap" in refused("x.mat", axes={"emission": "ExAx", "excitation": "EmAx"})


def test_samples_keep_their_order_beside_a_vector_of_times(load, tmp_path):
    savemat(tmp_path / "x.mat", {"X": X.T, "time": [5, 9, 7]})
    assert_array_equal(load("x.mat", "a b c").values, X.T)


def test_an_unfolded_matrix_folds_as_in_matlab_with_sizes_too_large_for_their_type(load, refused, tmp_path):
    tensor = np.arange(1200.0).reshape(2, 30, 20)
    contents = {"X": tensor.reshape(2, -1, order="F"), "Xs": np.ones((1, 600)), "DimX": np.uint8([2, 30, 20])}
    savemat(tmp_path / "x.mat", contents, format="4")
    for options in ({}, {"shape": "DimX"}, {"shape": [2, 30, 20], "variable": "X"}):
        assert_array_equal(load("x.mat", "a b c", **options).values, tensor)
    assert "would mix them" in refused("x.mat", "a b c", shape=[30, 2, 20])
    assert "cannot be folded" in refused("x.mat", "a b c", variable="X", shape=[2, 30, 21])


def test_toolbox_objects_structs_and_cells_of_slices(load, tmp_path):
    empty = np.empty((0, 0))
    eigenvector = matlab_object(
        "dataset",
        data=X,
        label=cells([np.array(["b", "a"]), ""], [empty, ""], [empty, ""]),
        axisscale=cells([np.array([9, 1]), ""], [EMISSION, "nm"], [EXCITATION, "nm"]),
        title=cells(["Sample", ""], ["Emission", ""], ["Excitation", ""]),
        include=cells([np.uint8([1, 2]), empty], [np.uint8([1, 2, 4]), empty], [np.uint8([1, 2, 3]), empty]),
    )
    contents = {"D": eigenvector, "T": matlab_object("tensor", data=X, size=X.shape), "S": {"X": 2 * X}}
    savemat(tmp_path / "x.mat", contents | {"C": cells([X[0], X[1, :2]])})
    data = load("x.mat", "sample ex em", variable="D")
    assert_array_equal(data.values, X[:, [3, 1, 0]].transpose(0, 2, 1))
    assert data.axes[0].labels == ("b", "a")
    assert load("x.mat", variable="D", included=False).shape == X.shape
    assert_array_equal(load("x.mat", variable="T").values, X)
    assert_array_equal(load("x.mat", variable="S.X").values, 2 * X)
    slices = load("x.mat", "run time mass", variable="C")
    assert (slices.ragged_mode, [axis.size for axis in slices.slice_axes]) == (1, [4, 2])


@pytest.mark.parametrize("memory", [None, 100])
def test_matlab_7_3_has_its_dimensions_reversed(memory, load, tmp_path):
    with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:
        file["X"] = np.rec.fromarrays([X.T, -X.T], names="real,imag")
        file["EmAx"] = EMISSION[:, None]
        for name in ("s1", "b2"):
            file[f"#refs#/{name}"] = np.uint16([[ord(letter)] for letter in name])
            file[f"#refs#/{name}"].attrs["MATLAB_class"] = np.bytes_("char")
        file.create_dataset(
            "names", data=[[file["#refs#/s1"].ref, file["#refs#/b2"].ref]], dtype=h5py.ref_dtype
        )
    with open(tmp_path / "x.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    data = load("x.mat", memory=memory)
    assert_array_equal(whole(data), (1 - 1j) * X[:, ::-1])
    assert data.axes[0].labels == ("s1", "b2")


def write_container(path):
    values = np.where(X == 5, np.nan, X / 2)
    array = xarray.DataArray(values, {"sample": ["b", "007"], "em": EMISSION, "ex": EXCITATION}, name="F")
    array.em.attrs["units"] = "nm"
    packed = {"F": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -9}}
    if path.suffix == ".nc":
        array.to_netcdf(path, engine="scipy", encoding=packed)
    elif path.suffix == ".zarr":
        version = int(path.stem[-1])
        array.to_dataset().to_zarr(
            path, encoding=packed if version == 2 else {"F": {"_FillValue": -9.0}}, zarr_format=version
        )
    else:
        with h5py.File(path, "w") as file:
            stored = file.create_dataset("g/F", data=np.where(X == 5, -9, X).astype("i2"), chunks=(2, 2, 2))
            stored.attrs.update({"scale_factor": 0.5, "_FillValue": -9})
            for dimension, (name, axis) in enumerate(array.coords.items()):
                file[name] = axis.values.tolist()
                file[name].attrs.update(axis.attrs)
                stored.dims[dimension].attach_scale(file[name])
    return values


@pytest.mark.filterwarnings("ignore:::zarr")
@pytest.mark.parametrize("name", ["x.h5", "x.nc", "v2.zarr", "v3.zarr"])
def test_named_dimensions_axes_and_packing_are_read_in_memory_and_from_disk(name, load, tmp_path):
    expected = write_container(tmp_path / name)[:, ::-1].transpose(1, 0, 2)
    for memory in (None, 500):
        data = load(name, "emission sample excitation", memory=memory)
        assert isinstance(data.values, np.ndarray) == (memory is None)
        assert_allclose(whole(pickle.loads(pickle.dumps(data))), expected)
        assert data.axes[1].labels == ("b", "007")
        assert (data.axes[0].values[0], data.axes[0].unit, data.axes[0].measured) == (300, "nm", True)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    dtype=st.sampled_from(["<f8", ">f4", "u1", "c8"]),
    layout=st.sampled_from("CF"),
    times=st.permutations(range(12)),
    rows=st.tuples(st.integers(0, 11), st.integers(1, 12)),
)
def test_any_rows_of_a_file_on_disk_equal_those_in_memory(dtype, layout, times, rows, load, tmp_path):
    tensor = np.arange(240).reshape(12, 4, 5).astype(dtype, order=layout)
    np.save(tmp_path / "x.npy", tensor)
    data = load("x.npy", "time emission c", memory=7000, axes={"time": list(times), "emission": [4, 3, 2, 1]})
    block = data.values.read(rows[0], sum(rows))
    assert_array_equal(block, tensor[np.argsort(times)][rows[0] : sum(rows), ::-1])
    assert block.flags.c_contiguous and block.dtype == np.result_type(tensor, float)
    assert len(pickle.dumps(data.values)) < 1500


def test_a_known_is_read_whole_and_as_it_is(load, tmp_path):
    np.save(tmp_path / "k.npy", X[0, :, :1])
    assert_array_equal(load("k.npy", None, memory=1).values, X[0, :, :1])


def test_a_zip_of_matrices_is_stacked(load, tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for number, matrix in enumerate(X):
            np.save(buffer := io.BytesIO(), matrix)
            archive.writestr(f"s{number}.npy", buffer.getvalue())
    assert_array_equal(load("x.zip").values, X)


def test_pickles_are_never_loaded(refused, tmp_path):
    np.save(tmp_path / "x.npy", np.array([{"a": 1}], dtype=object))
    assert "no array of numbers" in refused("x.npy")
    zarr.create_array(tmp_path / "x.zarr", shape=(2, 2), dtype="f8", zarr_format=2)
    described = tmp_path / "x.zarr" / ".zarray"
    described.write_text(json.dumps(json.loads(described.read_text()) | {"compressor": {"id": "pickle"}}))
    assert "pickle" in refused("x.zarr", "a b")


def test_hdf5_never_leads_outside_its_file(refused, tmp_path):
    X.tofile(tmp_path / "other.bin")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["X"] = X
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["X"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "X")
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file.create_dataset("X", X.shape, "f8", external=[(str(tmp_path / "other.bin"), 0, X.nbytes)])
    assert "no variable X" in refused("link.h5", variable="X")
    assert "other files" in refused("raw.h5")


def test_available_memory_is_the_limit_given_or_less_than_the_process_may_take():
    resource = pytest.importorskip("resource")
    assert runtime.available_memory(123) == 123
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, before[1]))
    try:
        assert runtime.available_memory(None) < 2**31
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
