"""One simulated EEM in the layouts that put an axis among the numbers, and which side is which."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cpdsl.data import readers
from cpdsl.data.readers.context import LoadRequest
from cpdsl.data.readers.loading import read_paths

EM, EX = np.arange(300, 421, 10), np.arange(250, 300, 10)
EEM = (50 * np.exp(-(((EM[:, None] - 371) / 40) ** 2) - ((EX - 272) / 30) ** 2)).round(3)


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def side_by_side(cells):
    return lines([cell for j in range(len(EX)) for cell in cells(i, j)] for i in range(len(EM)))


POINTS = [(EX[j], EM[i], EEM[i, j]) for j in range(len(EX))[::-1] for i in range(len(EM))]
MATRIX = lines([em, *row] for em, row in zip(EM, EEM, strict=True))
JASCO = "TITLE,tea\nORIGIN,JASCO\nXUNITS,NANOMETERS\nNPOINTS,13\nFIRSTY,0.2\nXYDATA\n"
SETTINGS = "\n[Measurement Information]\nEx bandwidth,5 nm\nNo. of cycles,1\nResponse,0.05\n"
LAYOUTS = {
    "list": lines(POINTS),
    "list under three lines": "Long Name\tS - B\tS1c\nnm\tnm\t\n\t\tZ\n" + lines(POINTS, "\t"),
    "list with emission first": "X,Y,Z\n"
    + lines((em, ex, value) for ex, em, value in sorted(POINTS, key=lambda p: p[1])),
    "named list": "Excitation,Emission,Intensity\n" + lines(POINTS),
    "lists side by side": "EX,EM,Int.," * 5 + "\n" + side_by_side(lambda i, j: (EX[j], EM[i], EEM[i, j])),
    "excitation written once": side_by_side(lambda i, j: ("" if i else EX[j], EM[i], EEM[i, j])),
    "pairs": "".join(f"nm,Ex {ex} nm," for ex in EX) + "\n" + side_by_side(lambda i, j: (EM[i], EEM[i, j])),
    "R": lines([['""', *(f'"X{ex}"' for ex in EX)]]) + MATRIX,
    "wavelengths in text": lines([["nm", *(f"S1c at {ex}.0 (CPS)" for ex in EX)]]) + MATRIX,
    "Origin": lines([["Wavelength", *EX], ["nm", *["CPS"] * 5], ["", *["S1c / R1c"] * 5]]) + MATRIX,
    "file name in the corner": lines(
        [["C:/data/Sample0001.dat", *EM], *([ex, *scan] for ex, scan in zip(EX, EEM.T, strict=True))]
    ),
    "Jasco": JASCO + lines([["", *EX]]) + MATRIX + SETTINGS,
    "settings below": lines([["", *EX]]) + MATRIX + SETTINGS,
    "RF-6000": '"[Instrument]"\n"Sensitivity:","Low"\n\n"RawData"\n'
    + lines(
        [['"EX Wavelength/EM Wavelength"', *EM], *([ex, *scan] for ex, scan in zip(EX, EEM.T, strict=True))]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_eem(layout, load, write):
    data = load(write("s.csv", LAYOUTS[layout]))
    assert_array_equal(data.values, [EEM])
    assert [axis.values.tolist() for axis in data.axes[1:]] == [EM.tolist(), EX.tolist()]


def test_lists_of_several_samples_side_by_side_are_named_by_their_headers(load, write):
    data = load(write("s.csv", "ex,em,tea,ex,em,ale\n" + lines((*p, *p[:2], 2 * p[2]) for p in POINTS)))
    assert data.axes[0].labels == ("tea", "ale")
    assert_array_equal(data.values, [EEM, 2 * EEM])


def test_what_a_list_or_pairs_leave_open_is_asked(refused, write):
    assert "more than once" in refused(write("s.csv", lines([*POINTS, POINTS[3]])))
    assert "axes={excitation" in refused(write("t.csv", side_by_side(lambda i, j: (EM[i], EEM[i, j]))))


@pytest.mark.parametrize("layout", ["list", "named list", "lists side by side", "pairs"])
def test_a_damaged_first_line_of_numbers_is_not_passed_over(layout, refused, write):
    first = EEM[0, -1 if layout.endswith("list") else 0]
    assert '"#DIV/0!"' in refused(write("s.csv", LAYOUTS[layout].replace(f",{first}", ",#DIV/0!", 1)))


@pytest.mark.parametrize("turn", [1, -1])
def test_half_steps_printed_as_whole_numbers_are_restored(turn, write, context, refused):
    at = np.arange(365, 380.5, 0.5)
    write("raman.csv", "nm,I\n" + lines(np.c_[np.floor(at + 0.5), at / 100][::turn]))
    assert_allclose(readers.read_spectra("raman.csv", context)["raman"], [at, at / 100])
    write("twice/a.csv", "nm,I\n" + lines(np.c_[np.floor(at[:-1]), at[:-1]]))
    assert "more than once" in refused("twice", "sample wavelength")


def perkinelmer(held, scan):
    graph = f"#GR\nNM\n\n0.00002\n0.0\n300\n10\n{len(EM)}\n8\n50\n0\n#DATA\n"
    return f"PE FL    SPECTRUM    ASCII    PEDS    1.60\n-1\nS1\n\nLS55\n{held}\n5.00\n{graph}" + lines(
        zip(EM, scan, strict=False), "\t"
    )


@pytest.mark.parametrize("ending", ["", ".sp"])
def test_a_file_for_each_scan_is_joined_by_name(ending, load, write, refused):
    for name, gain in (("0.5mM", 1), ("1mM", 2)):
        for at, (ex, scan) in enumerate(zip(EX, EEM.T, strict=True)):
            write(f"d/{name}#{at + 8:02}{ending}", perkinelmer(ex, gain * scan))
    for written in ("d", "d/*#*"):
        data = load(written)
        assert (data.axes[0].labels, data.axes[2].values.tolist()) == (("0.5mM", "1mM"), EX.tolist())
        assert_array_equal(data.values, [EEM, 2 * EEM])
    assert_array_equal(load("d/1mM*", "scan wavelength").values, 2 * EEM.T)
    assert "cut short" in refused(write("t#01", perkinelmer(250, EEM[:5, 0])), None)


def test_scans_that_do_not_say_what_was_held_are_numbered(load, write, refused):
    for at in (1, 2):
        write(f"d/a/a#0{at}", perkinelmer(5, np.append(EEM[1:, at], 999.999)))
    assert_array_equal(load("d", "sample wavelength scan").values[0], [*EEM[1:, 1:3], [np.nan] * 2])
    assert "axes={excitation" in refused("d")


def test_a_synchronous_scan_that_was_saved_as_jcamp_keeps_its_place(load, write):
    for at in (0, 1, 3):
        write(f"d/a#0{at + 1}", perkinelmer(10 + 5 * at, EEM[:, at]))
    write("d/a#03", "##TITLE=\n##XYDATA=(XY..XY)\n" + lines(zip(EM, EEM[:, 2], strict=True)) + "##END=\n")
    data = load("d/a#01", "sample wavelength offset")
    assert_array_equal(data.values, [EEM[:, :4]])
    assert data.axes[2].values.tolist() == [10, 15, 20, 25]


def test_absorbance_under_three_header_lines_is_one_spectrum(write, context):
    header = "Wavelength\tI1\tdark\tAbs\tPercent T\nnm\tuA\tuA\tOD\tT*100\n\traw\toffset\t-Log(T)\tpassed\n"
    write("a/pond.dat", header + "260\t9\t1\t0.5\t32\n250\t9\t\t1\t10\n")
    write("a/tea.txt", JASCO.replace("13", "2") + "260,0.2\n250,0.3\n" + SETTINGS)
    write(
        "a/all.csv",
        "\n\n".join(
            f"{name}\n8/19/2016\nWavelength (nm),Abs\n260,{at}\n250,4\n" for at, name in enumerate("xy")
        ),
    )
    found = {name: np.array(pair).tolist() for name, pair in readers.read_spectra("a", context).items()}
    assert [found.pop(name)[1] for name in "xy"] == [[4, 0], [4, 1]]
    assert found == {"pond": [[250, 260], [1, 0.5]], "tea": [[250, 260], [0.3, 0.2]]}


@pytest.mark.parametrize("corner", ["", "EM/EX"])
def test_the_signal_outranks_the_ranges(corner, load, write, refused, as_text):
    emission, excitation = np.arange(220.0, 601, 20), np.arange(240.0, 801, 20)
    noise = np.random.default_rng(0).normal(size=(2, len(emission), len(excitation)))
    peak = np.exp(-(((emission[:, None] - 440) / 40) ** 2) - ((excitation - 320) / 30) ** 2)
    write("d/a.csv", as_text(emission, excitation, peak + noise[0] / 100, corner))
    write("d/blank.csv", as_text(emission, excitation, noise[1] / 100, corner))
    assert_allclose(load("d").values, [peak + noise[0] / 100, noise[1] / 100])
    assert "rows=emission" in refused(write("b.csv", as_text(emission, excitation, peak, "EX/EM")))


@pytest.mark.parametrize(
    ("text", "options", "code"),
    [
        (lines([["", *(100 * EX)]]) + MATRIX, {"rows": "emission"}, "implausible-axis"),
        (lines([["nm", *"abcde"]]) + MATRIX, {}, "implausible-axis"),
        (lines([(em - 299) / 7, *row] for em, row in zip(EM, EEM, strict=True)), {}, "axis-as-data"),
    ],
)
def test_what_makes_no_sense_is_a_warning(text, options, code, write, context):
    read_paths(
        [write("a.csv", text), write("b.csv", text)],
        LoadRequest(context, ("sample", "emission", "excitation"), options),
    )
    assert [warning.code for warning in context.warnings] == [code]
