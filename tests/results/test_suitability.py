"""Mistakes that the verdict must name, and whose remedies must work. Data are simulated unless shared."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted_results import EEM_MODES, codes, cp_result, draw, noisy, peaks, tensor_of

import cpdsl
from cpdsl.dataset import Axis, Dataset

POSITIVE = "A >= 0, B >= 0, C >= 0"
EMISSION, EXCITATION = np.arange(290.0, 530, 5), np.arange(240.0, 410, 10)
OFFSETS = EMISSION[:, None] - EXCITATION


def eems(samples=14, noise=0.004, seed=0):
    rng = np.random.default_rng(seed)
    spectra = peaks(EMISSION, [345, 415, 470], 24), peaks(EXCITATION, [270, 315, 365], 19)
    factors = [rng.uniform(0.2, 1, (samples, 3)), *spectra]
    return tensor_of(factors) + noise * rng.normal(size=(samples, *OFFSETS.shape)), factors


def labelled(values):
    samples = Axis(len(values), tuple(f's"{number}' for number in range(len(values))))
    return Dataset(values, (samples, *(Axis(len(a), None, a, "nm", True) for a in (EMISSION, EXCITATION))))


def fit(data, rank=3, statements=POSITIVE, edits=(), modes=EEM_MODES, source="", folder=".", **knowns):
    steps = "".join(f" | {edit.text}" for edit in edits if edit.kind == "step")
    added = [edit.text for edit in edits if edit.kind == "statement"]
    rank = next((edit.text for edit in edits if edit.kind == "rank"), rank)
    factors = ", ".join("ABC"[: len(modes)])
    lines = [
        f"tensor X({', '.join(modes)}){source}{steps}",
        f"X ~ cp({factors}, rank={rank})",
        statements,
        *added,
    ]
    return cpdsl.parse("\n".join(lines), folder).fit(knowns | ({} if data is None else {"X": data}))


def warned(result):
    return {f.code: f for f in result.verdict().findings if f.level == "warning" and f.code != "few-starts"}


def named_and_cleared(code, data, *arguments, **options):
    finding = warned(fit(data, *arguments, **options))[code]
    mended = fit(data, *arguments, edits=finding.edits, **options)
    assert not warned(mended)
    return finding, mended


@pytest.mark.parametrize("rank, code", [(2, "rank-too-low"), (4, "rank-too-high")])
def test_a_wrong_rank(rank, code):
    finding, mended = named_and_cleared(code, labelled(eems()[0]), rank)
    assert finding.tensor == "X" and mended["A"].shape[1] == 3


@pytest.mark.parametrize("height, is_component", [(2, False), (60, True)])
def test_a_spike_is_named_with_its_cells(height, is_component):
    data = eems()[0]
    data[5, 30:33, 4] += height
    finding, mended = named_and_cleared("spike", labelled(data))
    assert finding.samples == ('s"5',) and bool(finding.components) == is_component
    assert "emission 440, 445 and 450 nm, excitation 280 nm" in finding.text
    assert mended.summary["tensors"]["X"]["missing"] == 3
    assert not is_component or finding.edits[0].text == "remove_spikes()"


def test_a_wider_spike_is_masked():
    data = eems()[0]
    data[5, 30:33, 4:6] += 60
    finding, mended = named_and_cleared("spike", labelled(data))
    assert finding.edits[0].text.startswith("mask(") and mended.summary["tensors"]["X"]["missing"] == 6


def test_a_robust_fit_is_not_blamed_for_the_spikes_that_it_ignores():
    data = eems()[0]
    data[5, 30:33, 4] += 60
    result = fit(labelled(data), 3, f"{POSITIVE}\nrobust(X)")
    assert not warned(result) and result.summary["tensors"]["X"]["outliers"] == []


def test_scatter_that_is_left():
    data = eems()[0] + 1.5 * np.exp(-0.5 * (OFFSETS / 5) ** 2)
    finding, _ = named_and_cleared("scatter", labelled(data))
    assert finding.edits[0].text.startswith("remove_scatter(rayleigh=")


@pytest.mark.parametrize("height", [0, 3])
def test_scatter_in_eems_without_wavelengths(height):
    data = eems(noise=0.05)[0] + height * np.exp(-0.5 * (OFFSETS / 4) ** 2)
    found = warned(fit(data, modes=("sample", "rows", "columns")))
    assert set(found) == ({"scatter"} if height else set())


def test_a_component_that_emits_below_its_excitation():
    data, (scores, *_) = eems()
    ghost = tensor_of([scores[::-1, :1], peaks(EMISSION, [303], 12), peaks(EXCITATION, [400], 15)])
    result = fit(labelled(data + ghost), 4)
    finding = warned(result)["unphysical"]
    assert result.tables["peaks"].cells[finding.components[0] - 1].tolist() == [400, 305]
    assert "emits at 305 nm when it is excited at 400 nm" in finding.text
    assert "unphysical" not in warned(fit(labelled(data + ghost), 4, edits=finding.edits))


@pytest.mark.parametrize("second, is_named", [(385, False), (480, True)])
def test_a_component_with_two_emission_bands(second, is_named):
    data, (scores, _, excitation) = eems()
    data += 0.5 * tensor_of([scores[:, :1], peaks(EMISSION, [second], 10), excitation[:, :1]])
    found = warned(fit(labelled(data)))
    assert set(found) == ({"two-bands"} if is_named else set())
    assert not is_named or "at both 345 and 480 nm" in found["two-bands"].text


def test_dilutions_do_not_tell_fluorophores_apart():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.2, 1, (14, 1)) * rng.normal(1, 0.002, (14, 3))
    spectra = peaks(EMISSION, [400, 430, 460], 35), peaks(EXCITATION, [280, 305, 330], 28)
    data = tensor_of([scores, *spectra]) + 0.004 * rng.normal(size=(14, *OFFSETS.shape))
    assert warned(fit(labelled(data)))["inseparable"].components == (1, 2, 3)


@pytest.mark.parametrize("size", [0.7, 8])  # left in the residuals; large enough to take a component
def test_a_contaminated_sample(size):
    data = eems()[0]
    data[9] += size * np.outer(peaks(EMISSION, [500], 18), peaks(EXCITATION, [260], 15))
    assert named_and_cleared("outlying-sample", labelled(data))[0].samples == ('s"9',)


def test_a_sample_that_is_only_noise_is_named_but_is_no_warning():
    data = eems()[0]
    data[3] = 0.004 * np.random.default_rng(5).normal(size=OFFSETS.shape)
    verdict = fit(labelled(data)).verdict()
    assert [f.samples for f in verdict.findings if f.code == "no-signal"] == [('s"3',)]
    assert verdict.level == "good"
    normalised = fit(labelled(data), source=" | normalize(sample)")  # which gives its noise a full say
    assert warned(normalised)["outlying-sample"].samples == ('s"3',)


def shifted_runs():
    rng, times = np.random.default_rng(1), np.arange(40.0)
    spectra, scores = rng.uniform(size=(15, 2)) ** 2, rng.uniform(0.5, 1, (12, 2))
    return noisy(
        np.array(
            [(peaks(times, np.array([15, 24]) + rng.uniform(-2, 2), 3) * a) @ spectra.T for a in scores]
        ),
        0.01,
    )


def test_shifted_peaks():
    finding, _ = named_and_cleared("shifted", shifted_runs(), 2, "", modes=("run", "time", "wavelength"))
    assert (finding.mode, finding.components) == ("time", (1, 2))
    assert finding.edits[0].text == "shifted(B, across=A)"


@pytest.mark.parametrize("seed", [1, 2])
def test_a_shift_that_takes_the_component_of_a_weak_compound(seed):
    rng, times = np.random.default_rng(seed), np.arange(60.0)
    spectra, scores = peaks(np.arange(20.0), [5, 14], 2), rng.uniform(0.3, 1, (14, 2)) * [1, 0.1]
    runs = [(peaks(times, np.array([15, 45]) + rng.uniform(-3, 3), 4) * a) @ spectra.T for a in scores]
    found = warned(fit(noisy(np.array(runs), 0.01), 2, "A >= 0, C >= 0", modes=("run", "j", "k")))
    assert "rank-too-low" not in found and found["shifted"].edits[0].text == "shifted(B, across=A)"


@pytest.mark.parametrize("statement", ["B = bspline(20) @ W", "fit(method=als)"])
def test_profiles_that_cannot_be_shifted_are_offered_parafac2(statement):
    text = f"tensor X(run, time, wavelength)\nX ~ cp(A, B, C, rank=2)\n{statement}"
    (finding,) = (f for f in cpdsl.parse(text).fit({"X": shifted_runs()}).assessment.warnings if f.edits)
    assert finding.edits[0].text == "parafac2(B, across=A)"


def test_outlier_flags_and_leverage_follow_the_stated_sd():
    clean = eems(20, 0)[0]
    sd = np.array([0.05] * 4 + [0.003] + [0.01] * 15)
    data = clean + sd[:, None, None] * np.random.default_rng(2).normal(size=clean.shape)
    data[4] += 0.12 * np.outer(peaks(EMISSION, [500], 12), peaks(EXCITATION, [250], 10))
    for statement, e in (("sd(X, sample) = e", sd), ("sd(X) = e", sd[:, None, None] + 0 * data)):
        result = fit(data, 3, f"known e\n{statement}", e=e)
        (outlier,) = result.summary["tensors"]["X"]["outliers"]
        assert (outlier["name"], outlier["high"]) == ("5", ["residual", "leverage"])
        tensor, weighted = result.tensor(), result["A"].values / sd[:, None]
        assert tensor.leverage[0] == pytest.approx((weighted @ np.linalg.pinv(weighted)).diagonal())
        squares = ((data - result.reconstruct()) / sd[:, None, None]) ** 2
        assert tensor.mean_loss(0) == pytest.approx(squares.mean(axis=(1, 2)))


def test_a_score_that_a_short_scan_does_not_reach_is_empty(tmp_path):
    data, (scores, *_) = eems()
    data[2, EMISSION > 385] = np.nan
    result = cpdsl.open_result(fit(labelled(data)).save(tmp_path))
    last = int(result.tables["peaks"].cells[:, 1].argmax())
    assert np.argwhere(np.isnan(result["A"])).tolist() == [[2, last]]
    finding = warned(result)["undetermined-score"]
    assert (finding.samples, finding.components) == (('s"2',), (last + 1,))
    first = result.tables["peaks"].cells[:, 1].argmin()
    assert result.tables["fmax"].cells[2, first] == pytest.approx(scores[2, 0], rel=0.02)
    assert np.isfinite(result.predict({"X": labelled(data[:2])})["A"]).all()
    known = np.where(np.arange(14)[:, None] < [[8, 8, 8]], scores, np.nan)
    found = fit(labelled(data), 3, f"{POSITIVE}\nknown y\ncalibrate(A, y), jackknife(sample)", y=known)
    predicted = found.tables["concentrations"].to_pandas().filter(like="predicted").to_numpy(float)
    assert predicted[3:] == pytest.approx(scores[3:], abs=0.01) and np.isnan(predicted[2, 2])
    assert set(warned(found)) == {"undetermined-score"}
    coupled = fit(
        labelled(data), 3, "tensor Y(sample, marker)\nY ~ cp(A, V)", Y=noisy(scores @ draw([9], 3)[0].T, 0.01)
    )
    assert np.isfinite(coupled["A"]).all()


@pytest.mark.parametrize("size", [14, 40])
def test_a_right_rank_as_large_as_the_modes(size):
    """Square random factors have directions that are weaker than the noise, yet every component is needed."""
    factors = draw((size,) * 3, size, 3)
    for factor in factors:
        left, sizes, right = np.linalg.svd(factor)
        factor -= 0.999 * sizes[-1] * np.outer(left[:, -1], right[-1])
    assert codes(cp_result(noisy(tensor_of(factors), 0.1), factors)) == []


@settings(max_examples=12)
@given(st.integers(0, 99), st.permutations(range(3)), st.sampled_from([1e-9, 1, 1e9]), st.booleans())
def test_findings_do_not_depend_on_units_or_the_order_of_modes(seed, order, unit, is_complex):
    factors = draw((12, 13, 14), 3, seed, is_complex)
    factors[0] = unit * np.sign(factors[0]) * np.abs(factors[0]) ** 0.3
    data, modes = noisy(tensor_of(factors)).transpose(order), tuple(np.take(["sample", "b", "c"], order))
    whole = [factors[mode] for mode in order]
    assert codes(cp_result(data, whole, modes=modes)) == []
    assert codes(cp_result(data, [factor[:, :2] for factor in whole], modes=modes)) == ["rank-too-low"]


def test_a_quick_slice_of_the_audit(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from audit_mistakes import run

    assert [t for t in run(range(6)) if not (t.is_named and t.is_cleared) or t.false_alarms] == []


def test_core_consistency_of_the_amino_acids_is_one_number(shared_data):
    from scipy.io import loadmat

    data = loadmat(shared_data / "amino" / "claus.mat")["X"]
    factors = fit(data, 4, "fit(starts=20)", modes=("sample", "b", "c")).factors()
    found = [
        cp_result(
            data.transpose(order).copy(),
            [factors[mode] * scale for mode, scale in zip(order, (1e3, 1e-3, 1), strict=True)],
        )
        for order in permutations(range(3))
    ]
    values = [each.summary["tensors"]["X"]["core_consistency"] for each in found]
    assert values == pytest.approx([values[0]] * 6) and values[0] == pytest.approx(93, abs=1)


def test_the_aldehydes_split_into_twins_unless_peaks_may_shift(shared_data):
    options = {
        "modes": ("run", "time", "wavelength"),
        "source": ' = load("runs/*.csv", regrid=true) | exclude(run="ba_075") | crop(time=0.785..0.86)',
        "folder": shared_data / "hplc_dad_aldehydes",
    }
    result = fit(None, 4, **options)
    finding = warned(result)["twins"]
    first, second = (result["C"].values[:, number - 1] for number in finding.components)
    assert first @ second > 0.995 * np.linalg.norm(first) * np.linalg.norm(second)
    assert not warned(fit(None, 4, "A >= 0, C >= 0", finding.edits, **options))


AMINO = ' = load("amino/claus.mat", variable="X", axes={emission: "EmAx", excitation: "ExAx"})'
DORRIT = ' = load("dorrit/dorrit.mat", variable="EEM")'
FIA = ' = load("fia/fia.mat", variable="X", shape="DimX")'


@pytest.mark.parametrize(
    "source, modes, rank, statements, expected",
    [
        (AMINO, EEM_MODES, 3, "", []),
        (AMINO, EEM_MODES, 2, "", ["rank-too-low"]),
        (f"{DORRIT} | remove_scatter(rayleigh=12)", EEM_MODES, 4, POSITIVE, []),
        (DORRIT, EEM_MODES, 4, POSITIVE, ["scatter"]),
        (' = load("sugar/sugar.mat")', EEM_MODES, 4, POSITIVE, []),
        (' = load("bread/brod.mat") | center(across=bread)', ("bread", "attribute", "judge"), 2, "", []),
        (
            FIA,
            ("sample", "wavelength", "time"),
            6,
            "A = U @ blocks(2, 2, 2), U >= 0, B >= 0, C >= 0",
            ["not-unique"],
        ),
    ],
)
def test_real_data(shared_data, source, modes, rank, statements, expected):
    assert (
        list(warned(fit(None, rank, statements, modes=modes, source=source, folder=shared_data))) == expected
    )
