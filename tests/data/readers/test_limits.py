import struct
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import xlsxwriter
from scipy.io import netcdf_file, savemat
from scipy.sparse import csc_array

from cpdsl.data.readers import limits

ENDINGS = ["csv", "xlsx", "xls", "npy", "npz", "mat", "h5", "nc", "cdf", "zip"]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("content", [b"", b"just a few words " * 20, bytes(range(256)) * 4])
def test_an_empty_or_foreign_file_is_refused_by_name(ending, content, refused, tmp_path):
    (tmp_path / f"x.{ending}").write_bytes(content)
    assert f"x.{ending}" in refused(f"x.{ending}")


@pytest.mark.parametrize("ending", ["npy", "npz", "mat", "h5", "nc", "xlsx"])
def test_a_file_that_is_cut_short_is_refused(ending, refused, workbook, tmp_path):
    values, path = np.random.default_rng(0).random((9, 9, 9)), tmp_path / f"x.{ending}"
    np.save(tmp_path / "x.npy", values)
    np.savez(tmp_path / "x.npz", X=values)
    savemat(tmp_path / "x.mat", {"X": values})
    workbook("x.xlsx", a=values[0], b=values[1])
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["X"] = values
    with netcdf_file(tmp_path / "x.nc", "w") as file:
        file.createDimension("n", 9)
        file.createVariable("X", "d", "nnn")[:] = values
    path.write_bytes(path.read_bytes()[:-900])
    assert "cut short" in refused(path.name)


@pytest.mark.parametrize("name", ["x.zip", "x.npz"])
def test_an_archive_that_unpacks_past_the_limit_is_refused(name, refused, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_UNPACKED_BYTES", 10**5)
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", bytes(10**6))
    assert "unpacks to" in refused(name)


def test_a_matlab_file_is_measured_before_it_is_unpacked(refused, tmp_path):
    savemat(tmp_path / "x.mat", {})
    packed = zlib.compress(struct.pack("=II", 14, 2**31) + bytes(1000))
    with open(tmp_path / "x.mat", "ab") as file:
        file.write(struct.pack("=II", 15, len(packed)) + packed)
    assert "unpacks to 2 GB" in refused("x.mat")


def test_a_matlab_file_with_a_false_type_number_is_refused(refused, tmp_path):
    savemat(tmp_path / "x.mat", {"X": np.ones((2, 2, 2))})
    content = (tmp_path / "x.mat").read_bytes()
    (tmp_path / "x.mat").write_bytes(content.replace(struct.pack("=II", 9, 64), struct.pack("=II", 999, 64)))
    assert "damaged" in refused("x.mat")


def test_a_sparse_matlab_matrix_is_filled_in_unless_its_indices_are_damaged(load, refused, tmp_path):
    savemat(tmp_path / "x.mat", {"H": csc_array(([5.0, 6], [77, 78], [0, 1, 2]), shape=(80, 2))})
    assert load("x.mat", None).values[77:79].tolist() == [[5, 0], [0, 6]]
    content = (tmp_path / "x.mat").read_bytes()
    (tmp_path / "x.mat").write_bytes(
        content.replace(struct.pack("=ii", 77, 78), struct.pack("=ii", 77, 2**30))
    )
    assert "damaged" in refused("x.mat", None)


def test_an_hdf5_array_that_was_never_written_is_refused(refused, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", (10**5, 10**5, 10**3), "f8", chunks=(10, 10, 10))
    assert "unpacks to" in refused("x.h5")


def test_a_far_cell_or_one_long_line_does_not_blow_a_table_up(refused, write, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "x.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    assert "20,000,000 cells" in refused("x.xlsx")
    assert "20,000,000 cells" in refused(write("x.csv", "1," * 10**4 + "\n1,2" * 10**4))


def test_keys_that_never_repeat_do_not_blow_a_tensor_up(refused, write):
    rows = "".join(f"{i},{i},{i},1\n" for i in range(2000))
    assert "almost none of a 2000 × 2000 × 2000" in refused(write("x.csv", "a,b,c,v\n" + rows), "a b c")
