"""Small simulated files in each instrument's layout. Every one holds the same EEM."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import netcdf_file

from cpdsl.arguments import Between

EMISSION, EXCITATION, VALUES = [240, 242, 244], [250, 260], [[1, 2], [3, 4], [5, 6.5]]
F900 = (
    "run\n\nLabels;a;b;\nType;{0};{0};\nStart;1;1;\nFixed/Offset;250;260;\nTemp;26;26;\n\n"
    "240;1;2;\n242;3;4;\n244;5;6.5;\n"
)
PAIRS = "Wavelength (nm),Intensity (a.u.),Wavelength (nm),Intensity (a.u.),\n"
EXPORTS = {
    "aqualog": "Sample - Blank\t260\t250\nnm\t\t\nNormalized by 1\t\t\n240\t2\t1\n242\t4\t3\n244\t6,5\t5\n",
    "cary": f"s_EX_250.00,,s_EX_260.00,,\n{PAIRS}240,1,240,2,\n242,3,242.03,4,\n244,5,244,6.5,\n"
    "\ns_EX_250.00,\nSlit,5\n",
    "cary 3d": "Wavelength (nm),Intensity (a.u.),Z Axis,\n,s_EX_250.00,s_EX_260.00\n,1,2\n"
    "240,1,2\n242,3,4\n244,5,6.5\n",
    "f900": F900.format("Emission Scan"),
    "hitachi": "Sample:\t1\nEX Slit:\t5\n\nData Points\n\t250\t260\n240\t1\t2\n242\t 3\t4\n244\t5\t6.5\n",
    "panorama txt": '"Регистрация"\t240\t242\t244\n"Возбуждение"\n250\t1\t3\t5\n260\t2\t4\t6.5\n',
    "panorama dat": " 240 244 2\t; Emission(columns)\n 250 260 10\t; Excitation(rows)\n 1 2\n 3 4\n 5 6.5\n",
    "panorama flip": " 250 260 10\t; Excitation(columns)\n 240 244 2\t; Emission(rows)\n 1 3 5\n 2 4 6.5\n",
}


@pytest.mark.parametrize("instrument", EXPORTS)
def test_the_layout_and_not_the_ranges_says_which_side_is_emission(instrument, load, write):
    data = load(write("s.txt", EXPORTS[instrument], "cp1251"), "sample excitation emission")
    assert_array_equal(data.values[0].T, VALUES)
    assert [axis.values.tolist() for axis in data.axes[1:]] == [EXCITATION, EMISSION]
    assert [axis.unit for axis in data.axes[1:]] == ["nm", "nm"]


def test_fluoromax_has_text_in_the_corner(load, write):
    data = load(write("s.dat", "F1\t250\t260\n340\t1\t2\n342\t3\t4\n344\t5\t6.5\n"))
    assert_array_equal(data.values, [VALUES])


def test_cary_samples_are_untangled_and_cells_that_no_scan_reached_are_missing(load, write):
    names = "a_EX_250.00,,b_EX_250.00,,a_EX_260.00,,b_EX_260.00,,\n"
    data = load(write("s.csv", names + PAIRS + "260,1,260,2,262,3,262,4\n262,5,262,6,264,7,264,8\n"))
    assert data.axes[0].labels == ("a", "b")
    assert_array_equal(data.values[1], [[2, np.nan], [6, 4], [np.nan, 8]])


def test_synchronous_scans_are_no_eem(load, write, refused):
    assert "synchronous" in refused(write("f.txt", F900.format("Synchronous Scan")))
    assert "synchronous" in refused(write("c.csv", EXPORTS["cary"].replace("_EX_", "_SYN_")))
    assert_array_equal(load("c.csv", "sample wavelength offset").values, [VALUES])


def test_shimadzu_needs_its_excitation_axis(load, write, refused):
    write("s.txt", "240 \t1\n242 \t3\n244 \t5\n240 \t2\n242 \t4\n244 \t6.5\n")
    assert "axes={excitation:" in refused("s.txt")
    data = load("s.txt", axes={"excitation": Between(250, 260)})
    assert_array_equal(data.values, [VALUES])
    assert data.axes[2].values.tolist() == EXCITATION
    assert "cut short" in refused(write("t.txt", "240\t1\n242\t3\n244\t5\n240\t2\n"))


def test_panorama_placeholders_are_missing_and_a_short_file_is_refused(load, write, refused):
    assert np.isnan(load(write("s.dat", EXPORTS["panorama dat"].replace("6.5", "100.0"))).values[0, 2, 1])
    assert "promise 3 × 2" in refused(write("t.dat", EXPORTS["panorama dat"].replace(" 5 6.5\n", "")))


def write_andi(path, times, starts, masses, counts):
    with netcdf_file(path, "w") as file:
        file.createDimension("scan_number", len(times))
        file.createDimension("point_number", len(masses))
        file.createVariable("scan_acquisition_time", "d", ["scan_number"])[:] = times
        file.createVariable("scan_index", "i", ["scan_number"])[:] = starts
        file.createVariable("intensity_values", "f", ["point_number"])[:] = counts
        file.createVariable("mass_values", "h", ["point_number"])[:] = np.round(np.array(masses) * 10)
        file.variables["mass_values"].scale_factor = 0.1


def test_andi_runs_are_binned_to_whole_masses_on_one_mass_axis(load, tmp_path):
    write_andi(tmp_path / "a.cdf", [5, 6, 7], [0, 3, 3], [49.9, 50.2, 52, 51.1], [1, 2, 4, 8])
    write_andi(tmp_path / "b.CDF", [5, 6], [0, 1], [53, 50], [16, 32])
    data = load("*.cdf", "run time spectrum")
    assert data.axes[2].values.tolist() == [50, 51, 52, 53] and not data.axes[2].measured
    assert data.values[0].tolist() == [[3, 0, 4, 0], [0, 0, 0, 0], [0, 8, 0, 0]]
    assert_array_equal(data.values[1], [[0, 0, 0, 16], [32, 0, 0, 0], [np.nan] * 4])
    assert (data.ragged_mode, data.slice_axes[1].unit, data.slice_axes[1].measured) == (1, "s", True)
