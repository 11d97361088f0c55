"""One detector's traces, corner cells that name both sides, and SPC files. All are simulated."""

import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cpdsl.errors import CpdslError

EZCHROM = (
    "Version:|3\nSampling Rate:|2|4|Hz\nTotal Data Points:|3|4|Pts.\nY Axis Multiplier:|0.5|0.1\n"
    "2\n4\n6\n10\n20\n30\n40\n"
).replace("|", "\t")


@pytest.mark.parametrize(
    "table", ["mV,time\n7,0.5\n3,1\n8,1.5", "Detector,mV,time\nRI,7,0.5\nRI,3,1\nRI,8,1.5"]
)
def test_time_need_not_be_the_first_column(write, load, table):
    write("a.csv", table)
    data = load("*.csv", "run time channel")
    assert [list(data.values.ravel()), list(data.axes[1].values)] == [[7, 3, 8], [0.5, 1, 1.5]]


def test_ezchrom_channels(tmp_path, load):
    (tmp_path / "a.asc").write_text(EZCHROM.replace("\n", "  \n"))
    data = load("*.asc", "run time channel", variable="channel 2")
    assert_allclose(data.values[0, :, 0], [1, 2, 3, 4])
    assert_allclose(data.axes[1].values, [0, 0.25, 0.5, 0.75])
    with pytest.raises(CpdslError, match="channel 1, channel 2"):
        load("*.asc", "run time channel")
    (tmp_path / "a.asc").write_text(EZCHROM[:-3])
    with pytest.raises(CpdslError, match="promises 7 points"):
        load("*.asc", "run time channel", variable="channel 1")


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(2, 9), st.integers(1, 3))
def test_averaged_scans_keep_area_and_centre(tmp_path, load, count, channels):
    times = np.arange(100) / 10
    values = np.outer(np.exp(-((times - 4.3) ** 2)), np.arange(1, channels + 1))
    header = ",".join(["time", *"abc"[:channels]])
    np.savetxt(tmp_path / "a.csv", np.c_[times, values], delimiter=",", header=header, comments="")
    data = load("*.csv", "run time channel", average_scans=count)
    assert_allclose(count * data.values[0].sum(axis=0), values.sum(axis=0))
    assert np.average(data.axes[1].values, weights=data.values[0, :, 0]) == pytest.approx(4.3, abs=1e-3)
    with pytest.raises(CpdslError, match="120 times or more"):
        load("*.csv", "run time channel", average_scans=60)


@pytest.mark.parametrize("corner", ["wavelength\\time", "Time (s) / Wavelength (nm)", "nm|minutes"])
@pytest.mark.parametrize("light_runs_down", [False, True])
def test_a_corner_that_names_both_sides(tmp_path, load, corner, light_runs_down):
    table = np.array([[corner, 300, 310], [0.5, 1, 2], [1.5, 3, 4], [2.5, 5, 6]])
    np.savetxt(tmp_path / "a.csv", table.T if light_runs_down else table, "%s", ",")
    data = load("*.csv", "run time wavelength")
    assert_array_equal(data.values[0], [[1, 2], [3, 4], [5, 6]])
    assert_array_equal(data.axes[2].values, [300, 310])


def spc(spectra, version=0x4B):
    """Floats from 400 to 420 nm, from 1 s on in steps of 2 s, which only the first spectrum states."""
    flags = 4 * (len(spectra) > 1)
    head = struct.pack("<BBBbIddIBBB", flags, version, 5, -128, 3, 400, 420, len(spectra), 3, 2, 4)
    parts = (
        struct.pack("<BbHff20x3f", 0, -128, number, number == 0, 3 * (number == 0), *values)
        for number, values in enumerate(spectra)
    )
    return head.ljust(512, b"\0") + b"".join(parts)


def test_spc(tmp_path, load):
    (tmp_path / "a.spc").write_bytes(spc([[1, 2, 3], [4, 5, 6.5]]))
    data = load("*.spc", "run wavelength time")
    assert_array_equal(data.values[0].T, [[1, 2, 3], [4, 5, 6.5]])
    assert [list(axis.values) for axis in data.axes[1:]] == [[400, 410, 420], [1, 3]]
    (tmp_path / "a.spc").write_bytes(spc([[1, 2, 3]]))
    assert_array_equal(load("*.spc", "run wavelength").values, [[1, 2, 3]])
    for content in (spc([[1, 2, 3]], 0x4D), spc([[1, 2, 3]])[:-5]):
        (tmp_path / "a.spc").write_bytes(content)
        with pytest.raises(CpdslError, match=r"a\.spc"):
            load("*.spc", "run wavelength")
