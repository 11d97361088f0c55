"""Small simulated runs in each program's layout."""

import base64
import gzip
import struct
import sys
import urllib.request
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import netcdf_file

RUN = "run time wavelength"
ROWS = "0.5|1|2\n0.6|3|4\n0.7|5|6.5\n"
SECTIONS = (
    "[Header]\nApplication Name|LabSolutions\n\n[Peak Table(PDA-Ch1)]\nPeak#|R.Time|Area|Height\n"
    "1|0.6|80|9\n\n[LC Chromatogram(Detector A)]\n# of Points|2\nIntensity Multiplier|0.01\n"
    "R.Time (min)|Intensity\n0.5|700\n0.6|800\n\n"
)
SPECTRA = (
    "[PDA 3D]\n# of Time Axis Points|3\nR.Time (min)\n   |22050|25400\n" + ROWS + "\n[MS Spectrum]\n50|1\n"
)
EXPORTS = {
    "a.txt": (SECTIONS + SPECTRA).replace("|", ","),
    "b.txt": (SECTIONS + SPECTRA).replace("|", "\t").replace("0.", "0,").replace("6.5", "6,5"),
    "c.D/DAD1.CSV": ("|220.5|254\n" + ROWS).replace("|", ","),
    "d.arw": ('"SampleName"|"Vial"\n"d"|"3"\nWavelength|220.5|254\nTime\n' + ROWS)
    .replace("|", "\t")
    .replace("\n", "\r"),
    "e.txt": "Channel\t3DFIELD\n\nRaw Data:\nTime (min)\tIntegr.Time (s)\t220.5\t254.0\n"
    "0.5\tn.a.\t1\t2\n0.6\t6\t3\t4\n0.7\t6\t5\t6.5\n",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_text_export_gives_times_by_wavelengths(name, load, write):
    write(f"runs/{name}", EXPORTS[name], "utf-16" if ".D" in name else "utf-8")
    data = load("runs", "run wavelength time")
    assert data.values[0].T.tolist() == [[1, 2], [3, 4], [5, 6.5]]
    assert (data.axes[0].labels, data.axes[1].values.tolist()) == ((name[0],), [220.5, 254])
    assert (data.axes[2].values.tolist(), data.axes[2].unit) == ([0.5, 0.6, 0.7], "min")


def test_labsolutions_has_other_sections_and_counts_its_points(load, write, refused):
    write("a.txt", EXPORTS["a.txt"])
    assert load("a.txt", None, variable="LC Chromatogram(Detector A)").values.tolist() == [[7], [8]]
    assert "promises 3 points" in refused(write("b.txt", EXPORTS["a.txt"].replace("0.7,5,6.5\n", "")), RUN)


def test_single_traces_are_stacked_on_their_times(load, write):
    write("r/a.arw", '"SampleName"\t"Vial"\r"1"\t"3"\r0\t5\r0.5\t6\r')
    write("r/b.txt", "Chromatogram Data:\nTime (min)\tStep (s)\tValue (nC)\n0\tn.a.\t7\n0.5\t30\t8\n")
    data = load("r", "run time")
    assert (data.values.tolist(), data.axes[1].values.tolist()) == ([[5, 6], [7, 8]], [0, 0.5])


SCANS = {60: [(57.1, 3), (57.55, 4), (59.0, 8)], 66: [], 72: [(58.05, 16)]}
BINNED = [[7, 0, 8], [0, 0, 0], [0, 16, 0]]


def write_andi(path, scans=SCANS, unit="Seconds"):
    points = np.array([point for scan in scans.values() for point in scan])
    counts = np.array([len(scan) for scan in scans.values()])
    with netcdf_file(path, "w") as file:
        file.units = unit
        file.createDimension("scan", len(scans))
        file.createDimension("point", len(points))
        file.createVariable("scan_acquisition_time", "d", ["scan"])[:] = np.array([*scans]) / (
            1 if unit == "Seconds" else 60
        )
        file.createVariable("scan_index", "i", ["scan"])[:] = np.where(counts, counts.cumsum() - counts, -1)
        file.createVariable("mass_values", "f", ["point"])[:] = points[:, 0]
        file.createVariable("intensity_values", "f", ["point"])[:] = points[:, 1]


def write_jcamp(path):
    pages = (
        f"##PAGE= T={time}\n##NPOINTS= {len(scan)}\n##DATA TABLE= (XI..XI), PEAKS\n"
        + "".join(f"{mass}, {count};\n" for mass, count in scan)
        for time, scan in SCANS.items()
    )
    path.write_text("##TITLE= run $$ simulated\n##NTUPLES= MASS SPECTRUM\n" + "".join(pages) + "##END=\n")


def write_mzml(path, extra=()):
    def term(code, name, more=""):
        return f'<cvParam cvRef="MS" accession="MS:{code}" name="{name}" {more}/>'

    def array(code, name, values):
        terms = term(1000523, "64-bit float") + term(1000576, "no compression") + term(code, name)
        packed = base64.b64encode(np.array(values, "<f8").tobytes()).decode()
        return f"<binaryDataArray>{terms}<binary>{packed}</binary></binaryDataArray>"

    spectra = ""
    for at, (time, scan, level, sign) in enumerate(
        [*((*pair, 1, 1000130) for pair in SCANS.items()), *extra]
    ):
        start = term(1000016, "scan start time", f'value="{time / 60}" unitName="minute"')
        spectra += (
            f'<spectrum index="{at}" id="scan={at + 1}" defaultArrayLength="{len(scan)}">'
            + term(1000511, "ms level", f'value="{level}"')
            + term(sign, "polarity")
            + f"<scanList><scan>{start}</scan></scanList><binaryDataArrayList>"
            + array(1000514, "m/z array", [mass for mass, _ in scan])
            + array(1000515, "intensity array", [count for _, count in scan])
            + "</binaryDataArrayList></spectrum>\n"
        )
    path.write_text(
        '<?xml version="1.0" encoding="utf-8"?>\n<mzML xmlns="http://psi.hupo.org/ms/mzml" version="1.1.0">\n'
        '<cvList><cv id="MS" version="9.9.9"/></cvList>\n'
        f'<run id="r"><spectrumList count="{at + 1}">\n{spectra}</spectrumList></run></mzML>\n'
    )


def write_mzxml(path):
    scans = ""
    for at, (time, scan) in enumerate(SCANS.items(), 1):
        packed = base64.b64encode(np.array(scan, ">f8").tobytes()).decode()
        scans += (
            f'<scan num="{at}" msLevel="1" peaksCount="{len(scan)}" polarity="+" retentionTime="PT{time}S">'
            f'<peaks precision="64" byteOrder="network" contentType="m/z-int">{packed}</peaks></scan>'
        )
    space = "http://sashimi.sourceforge.net/schema_revision/mzXML_3.2"
    path.write_text(f'<?xml version="1.0"?>\n<mzXML xmlns="{space}"><msRun>{scans}</msRun></mzXML>')


def write_agilent(path):
    head = bytearray(0x200)
    head[:4], head[0x10A:0x10C], head[0x142:0x144] = b"\1\x32\0\0", struct.pack(">H", 0x101), b"\3\0"
    for time, scan in SCANS.items():
        head += struct.pack(">2xI6xH4x", 1000 * time, len(scan))
        head += b"".join(struct.pack(">HH", round(20 * mass), count) for mass, count in scan) + bytes(10)
    path.write_bytes(head)


WRITERS = {
    "a.cdf": write_andi,
    "a.CDF": lambda path: write_andi(path, unit="Minutes"),
    "a.jdx": write_jcamp,
    "a.mzML": write_mzml,
    "a.mzML.gz": lambda path: (write_mzml(path), path.write_bytes(gzip.compress(path.read_bytes()))),
    "a.mzXML": write_mzxml,
    "a.D/data.ms": write_agilent,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_run_from_a_folder_and_a_zip(name, load, tmp_path, monkeypatch):
    monkeypatch.delattr(urllib.request, "urlretrieve")  # nothing is downloaded
    (path := tmp_path / "runs" / name).parent.mkdir(parents=True)
    WRITERS[name](path)
    with zipfile.ZipFile(tmp_path / "runs.zip", "w") as archive:
        archive.write(path, name)
    for written in ("runs", "runs.zip"):
        data = load(written, "run time mz")
        assert (data.values.tolist(), data.axes[0].labels) == ([BINNED], ("a",))
        assert_allclose(data.axes[1].values, [*SCANS])
        assert data.axes[2].values.tolist() == [57, 58, 59]


def test_the_edge_between_masses_avoids_the_ions_and_can_be_stated(load, tmp_path):
    write_andi(tmp_path / "a.cdf", {1: [(72.68, 5), (72.74, 6), (75, 1)]})
    write_andi(tmp_path / "b.cdf", {1: [(72.58, 0.1), (72.64, 0.1), (72.8, 2), (75, 1)]})
    assert load("a.cdf", "run time mz").values.tolist() == [[[11, 0, 1]]]
    assert_allclose(load("*.cdf", "run time mz").values[1], [[0.1, 2.1, 0, 1]])
    assert load("a.cdf", "run time mz", mass_edge=0.7).values.tolist() == [[[5, 6, 0, 1]]]


def test_mzml_leaves_out_fragment_scans_and_asks_for_a_polarity(load, refused, tmp_path):
    write_mzml(tmp_path / "a.mzML", [(73, [(57, 9)], 2, 1000130), (74, [(91, 2)], 1, 1000129)])
    assert 'variable="positive"' in refused("a.mzML", "time mz")
    assert load("a.mzML", "time mz", variable="positive").values.tolist() == BINNED


def test_the_modes_pick_the_signal_of_an_agilent_folder(load, write, tmp_path):
    write("a.D/DAD1.CSV", EXPORTS["c.D/DAD1.CSV"])
    write("a.D/Report.TXT", "Peak,Area\n1,20\n")
    write_agilent(tmp_path / "a.D/data.ms")
    assert load("*.D", RUN).shape == (1, 3, 2)
    assert load("*.D", "run time mz").values.tolist() == [BINNED]


def test_an_agilent_run_that_counts_its_scans_only_once(load, tmp_path):
    write_agilent(path := tmp_path / "data.ms")
    content = bytearray(path.read_bytes())
    content[4:22], content[0x118:0x11A], content[0x142:0x144] = b"\21GC / MS DATA FILE", b"\0\3", bytes(2)
    path.write_bytes(content)
    assert load("*.ms", "run time mz").values.tolist() == [BINNED]


def test_an_andi_trace_keeps_its_unit_of_time(load, refused, tmp_path):
    for unit in ("seconds", "minutes"):
        with netcdf_file(tmp_path / f"{unit}.cdf", "w") as file:
            file.retention_unit = unit
            file.createDimension("point", 3)
            file.createVariable("ordinate_values", "f", ["point"])[:] = [1, 2, 3]
            file.createVariable("actual_sampling_interval", "f", [])[...] = 0.5
    assert load("minutes.cdf", None).axes[0].unit == "min"
    assert "in seconds, but minutes.cdf in minutes" in refused("*.cdf", "run time")


def test_a_compressed_jcamp_spectrum_is_unpacked_and_a_short_one_refused(load, write, refused):
    head = "##TITLE=s\n##XUNITS=NANOMETERS\n##YFACTOR=0.5\n##FIRSTX=250\n##LASTX=254\n##NPOINTS=5\n"
    data = load(write("s.dx", head + "##XYDATA=(X++(Y..Y))\n250BKTj%\n##END=\n"), None)
    assert_array_equal(data.values, [1, 2, 3, 2.5, 2.5])
    assert data.axes[0].values.tolist() == [250, 251, 252, 253, 254]
    assert "cut short" in refused(write("t.dx", head + "##XYDATA=(X++(Y..Y))\n250 2 4\n"), None)


def test_an_absent_library_is_named_and_the_file_not_blamed(refused, tmp_path, monkeypatch):
    write_mzml(tmp_path / "a.mzML")
    monkeypatch.setitem(sys.modules, "pymzml", None)
    assert "needs the library pymzml" in refused("a.mzML", "time mz")
