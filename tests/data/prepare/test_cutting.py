import numpy as np
import pytest
from data.prepare.preparing import EMISSION, EXCITATION, eems, prepared, refusal, run, wavelengths
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from cpdsl.dataset import Axis, Dataset

X = eems()


def test_crop_keeps_both_ends():
    cropped = prepared("crop(emission=310..330, excitation=380..)", X)
    assert_array_equal(cropped.axes[1].values, [310, 315, 320, 325, 330])
    assert_array_equal(cropped.values, X.values[:, 2:7, -3:])
    assert cropped.values.flags.c_contiguous


@pytest.mark.parametrize("which", ['["s2", "s3"]', "2:3", "[2, 3]", '["S2.CSV", 3]', '"names.txt"'])
def test_ways_to_exclude(which, tmp_path):
    (tmp_path / "names.txt").write_text("# outliers\nS2.xlsx\n\n s3 \n")
    inputs = run(f"exclude(sample={which})", X, tmp_path)
    assert inputs.datasets["X"].axes[0].labels == ("s1", "s4")
    assert_array_equal(inputs.datasets["X"].values, X.values[[0, 3]])
    assert_array_equal(inputs.excluded["X"].values, X.values[1:3])


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfs2\r\ns3\r\n",
        "s2\r\ns3".encode("utf-16"),
        b's2, "s3"',
        b"s2;\ns3;\n;\n",
        b"s2\ts3",
        b"s2\rs3\r",
    ],
)
def test_a_list_of_names_as_people_save_it(content, tmp_path):
    (tmp_path / "names.txt").write_bytes(content)
    inputs = run('exclude(sample="names.txt")', X, tmp_path)
    assert inputs.datasets["X"].axes[0].labels == ("s1", "s4")
    assert inputs.files == (str(tmp_path / "names.txt"),)


def test_names_are_text():
    data = eems(["1", "01", "s1", "s10", "a", "A"])
    assert prepared('exclude(sample=["01", "s1", "A"])', data).axes[0].labels == ("1", "s10", "a")
    assert "could mean" in refusal('exclude(sample="ab")', eems(["Ab", "aB"]))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ('exclude(sample="s22")', "did you mean s2?"),
        ('exclude(sample="gone.txt")', "neither a file"),
        ("exclude(sample=9)", "no row 9"),
        ("exclude(sample=s1)", "quotes"),
        ("exclude(sample=1:4)", "No sample is left"),
        ("crop(emission=300:400)", "write 300..400"),
        ("crop(emission=400..300)", "300..400"),
        ("crop(emission=1..2)", "from 300 to 600"),
        ("crop(sample=1..2)", "no axis values"),
        ("crop(emision=300..400)", "did you mean emission?"),
        ("mask()", "which part"),
        ("mask(above=0, below=5)", "Swap"),
        ("normalize(sample) | mask(value=0)", "cannot follow normalize"),
    ],
)
def test_mistakes(steps, words):
    assert words in refusal(steps, X)


def test_a_position_that_looks_like_a_label_is_flagged():
    (warning,) = run("exclude(sample=2)", eems(["2", "7", "9"])).diagnostics
    assert warning.severity == "warning" and '"2"' in warning.remedy


def test_unlabelled_samples_keep_their_numbers():
    inputs = run("exclude(sample=2) | exclude(sample=2)", np.array(X.values))
    assert inputs.datasets["X"].axes[0].names() == ("1", "4")
    assert inputs.excluded["X"].axes[0].names() == ("2", "3")


def test_mask_by_value():
    values = np.array([[0, 1, 5], [np.float32(9.99), -2, np.inf]])
    masked = prepared("mask(value=[0, 9.99]) | mask(below=-1, above=4)", values, modes="a, b").values
    assert_array_equal(masked, [[np.nan, 1, np.nan], [np.nan] * 3])
    assert values[0, 0] == 0


@given(st.integers(0, 3), st.integers(300, 590), st.floats(1, 2))
def test_mask_of_a_region_of_one_sample(sample, low, limit):
    steps = f'mask(sample="s{sample + 1}", emission={low}..{low + 9}, excitation=..270, above={limit})'
    expected = np.array(X.values)
    for j, emission in enumerate(EMISSION):
        for k, excitation in enumerate(EXCITATION):
            if low <= emission <= low + 9 and excitation <= 270 and expected[sample, j, k] > limit:
                expected[sample, j, k] = np.nan
    assert_array_equal(prepared(steps, X).values, expected)


def test_a_mask_may_name_a_sample_that_is_already_excluded():
    inputs = run('exclude(sample="s2") | mask(sample="s2", emission=300..300)', X)
    assert not np.isnan(inputs.datasets["X"].values).any()
    assert np.isnan(inputs.excluded["X"].values[0, 0]).all()


def runs():
    times = [np.arange(0.0, 6), np.arange(2.0, 5), np.arange(1.0, 5)]
    values = np.full((3, 6, 2), np.nan)
    for slab, time in zip(values, times, strict=True):
        slab[: len(time)] = time[:, None]
    return Dataset(values, (Axis(3, ("a", "b", "c")), Axis(6), Axis(2)), 1, tuple(map(wavelengths, times)))


def test_slices_are_cut_on_their_own_axes():
    cropped = prepared("crop(time=1..3) | mask(time=2..2)", runs(), modes="run, time, mass")
    assert [list(axis.values) for axis in cropped.slice_axes] == [[1, 2, 3], [2, 3], [1, 2, 3]]
    assert_array_equal(cropped.values[:, :, 0], [[1, np.nan, 3], [np.nan, 3, np.nan], [1, np.nan, 3]])


def test_excluding_the_longest_slice_trims_the_padding():
    inputs = run('exclude(run="a")', runs(), modes="run, time, mass")
    assert inputs.datasets["X"].shape == (2, 4, 2)
    assert [axis.size for axis in inputs.datasets["X"].slice_axes] == [3, 4]
    assert inputs.excluded["X"].shape == (1, 6, 2)


@pytest.mark.parametrize("steps", ["center(across=run)", "scale(within=time)", "crop(time=0..1)"])
def test_what_uneven_slices_do_not_allow(steps):
    assert "time" in refusal(steps, runs(), modes="run, time, mass")
