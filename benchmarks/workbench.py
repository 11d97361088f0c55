"""Time the workbench in headless Chromium, from a key or the mouse to the frame that shows the answer.

    python benchmarks/workbench.py FOLDER [--work | --journey]

FOLDER holds the port survey's raw files. It prints the first table of docs/workbench.md, for that study and
for 2,000 simulated EEMs in files, and with --work the second. With --journey it clicks its way from the raw
folder to a validated six-component model and its OpenFluor file, and compares that with `cpdsl fit` and the
published model.
"""

import argparse
import difflib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from browsing import Hand, launched
from machine import ENVIRONMENT, hardware, table

import cpdsl
from cpdsl.data.raman import raman_peak
from cpdsl.starter import from_data, from_template

REPEATS, MANY = 5, 2000
COMMAND = [sys.executable, "-m", "cpdsl"]
PICTURE = "document.querySelector('.stage .picture')"
_ARM = """([kind, condition]) => {
    const before = %s.firstChild, isMet = new Function("before", `return ${condition}`);
    window.measured = new Promise((resolve) => addEventListener(kind, (event) => {
        const look = () => isMet(before)
            ? setTimeout(() => resolve((performance.now() - event.timeStamp) / 1000)) // after the paint
            : requestAnimationFrame(look);
        requestAnimationFrame(look);
    }, {once: true, capture: true}));
}""".replace("%s", PICTURE)


@contextmanager
def opened(browser: object, path: Path, environment: dict[str, str] = ENVIRONMENT) -> Iterator[Hand]:
    command = [*COMMAND, "open", str(path), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            hand = Hand(browser, server.stdout.readline().strip())
            hand.process = psutil.Process(server.pid)
            yield hand
            assert not hand.faults, hand.faults
            hand.page.context.close()
        finally:
            server.terminate()


def seconds(hand: Hand, event: str, condition: str, action: Callable[[], None]) -> float:
    hand.page.evaluate(_ARM, [event, condition])
    action()
    taken = hand.page.evaluate("window.measured")
    hand.calm()
    return taken


def latencies(hand: Hand) -> list[str]:
    page, redrawn, samples, bands, mistakes = hand.page, f"{PICTURE}.firstChild !== before", [], [], []
    for _ in range(REPEATS):
        samples.append(seconds(hand, "keydown", redrawn, lambda: page.keyboard.press("ArrowRight")))
    for _ in range(REPEATS):
        edge = raman_peak(380) + float(page.get_by_label("Raman, upper edge").get_attribute("aria-valuenow"))
        hand.hold_and_move((380, edge), (380, edge + 4))
        bands.append(seconds(hand, "pointerup", redrawn, page.mouse.up))
    box = page.get_by_label("Model text")
    text = box.input_value()
    for _ in range(REPEATS):
        box.fill(f"{text}unimodal(B)")
        hand.calm()
        box.press("ArrowLeft")
        mistakes.append(
            seconds(hand, "keydown", "document.querySelector('.is-error')", lambda: box.press("b"))
        )
    return [f"{statistics.median(each):.2f} ({max(each):.2f})" for each in (samples, bands, mistakes)]


def simulate(folder: Path) -> Path:
    random, emission, excitation = np.random.default_rng(0), np.arange(290, 571, 4), np.arange(250, 456, 5)
    spectra = [
        np.exp(-(((axis[:, None] - peaks) / 35) ** 2))
        for axis, peaks in ((emission, [350, 420, 480]), (excitation, [275, 310, 350]))
    ]
    (folder / "eems").mkdir(parents=True)
    for number in range(MANY):
        eem = (spectra[0] * random.random(3)) @ spectra[1].T * 1000 + random.normal(0, 5, (71, 42))
        rows = np.vstack([np.r_[0, excitation], np.c_[emission, eem]]).astype(int).tolist()
        text = "\n".join(",".join(map(str, row)) for row in rows).removeprefix("0")
        (folder / "eems" / f"s{number}.csv").write_text(text)
    (model := folder / "many.cpd").write_text(
        'tensor X(sample, emission, excitation) = load("eems/*.csv")\n'
        "    | remove_scatter(rayleigh=15, raman=15, zero=true)\n    | normalize(sample)\n"
        "X ~ cp(A, B, C, rank=3)\nA >= 0, B >= 0, C >= 0\n"
    )
    return model


def measure(browser: object, study: Path) -> None:
    load = os.getloadavg()[0]
    with opened(browser, study) as hand:
        hand.press("Create the model")
        survey = latencies(hand)
    with opened(browser, simulate(study.with_name("many"))) as hand:
        many = latencies(hand)
    rows = ("Another sample is drawn", "A dragged band is cut and drawn", "A typed mistake is marked")
    header = ("Seconds: median (slowest)", "Port survey, 224 EEMs", f"{MANY:,} simulated EEMs")
    print(table(header, zip(rows, survey, many, strict=True)))
    print(f"{hardware()}\nLoad average {load:.1f} before and {os.getloadavg()[0]:.1f} after.")


def costs(browser: object, model: Path) -> list[str]:
    """Processor seconds of the server and its worker, with one BLAS thread and an empty cache."""
    alone = {
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        "CPDSL_CACHE": str(model.with_name(".cache")),
    }
    with opened(browser, model, ENVIRONMENT | alone) as hand:
        totals = [0.0]
        for selector in ("", "#actions .primary", "#actions .primary", "[data-format=xlsx] button"):
            if "xlsx" in selector:
                hand.click("#tabs button", "Share")
            if selector:
                hand.click(selector)
            family = (hand.process, *hand.process.children(recursive=True))
            totals.append(sum(sum(each.cpu_times()[:4]) for each in family))
    return [f"{taken:.1f}" for taken in np.diff(totals)]


def work(browser: object, study: Path) -> None:
    from_data(str(study), first := study / "survey.cpd")
    models = from_template("eem.cpd", study.with_name("eem")), first, simulate(study.with_name("many"))
    rows = ("Starting, and reading the data", "The first fit", "The same fit again", "Export to Excel")
    header = ("Processor seconds", "24 simulated EEMs", "Port survey", f"{MANY:,} simulated EEMs")
    print(table(header, zip(rows, *(costs(browser, model) for model in models), strict=True)))


def journey(browser: object, study: Path) -> None:
    import pandas as pd

    began, model = time.perf_counter(), study / f"{study.name}.cpd"
    with opened(browser, study) as hand:
        hand.press("Create the model")
        first = model.read_text(encoding="utf-8")
        hand.tick("Use normalize")
        hand.press("Model screen", *["Rank: one more"] * 3)
        hand.tick("split_half(sample)")
        hand.press("Run the fit")
        for _ in range(3):
            if "validation passed" in hand.text(".findings"):
                break
            hand.click(".remedy button", "Exclude the")
            hand.press("Fit again")
        hand.press("Share screen", "Export OpenFluor")
    print(f"{time.perf_counter() - began:.0f} s with the mouse alone. The starter model changed so:")
    print(
        *difflib.unified_diff(first.splitlines(), model.read_text("utf-8").splitlines(), n=0, lineterm=""),
        sep="\n",
    )
    subprocess.run(
        [*COMMAND, "fit", model, "--out", study.with_name("again"), "--quiet"], env=ENVIRONMENT, check=True
    )
    here, again = map(cpdsl.open_result, (model.with_suffix(".result"), study.with_name("again")))
    print("The same numbers:", all(np.array_equal(here[n].values, again[n].values) for n in "ABC"))
    print("OpenFluor file:", (model.with_suffix(".result") / "openfluor.txt").stat().st_size, "bytes")
    cosines = []
    for name, mode in (("B", "emission"), ("C", "excitation")):
        published = (
            pd.read_csv(study / "published" / f"{mode}.csv", index_col=0).reindex(here[name].axis).dropna()
        )
        own = here[name].values[np.isin(here[name].axis, published.index)]
        cosines.append(
            (own / np.linalg.norm(own, axis=0)).T @ (published / np.linalg.norm(published, axis=0)).to_numpy()
        )
    print(
        "Congruence with each published component, in its worse mode:",
        np.minimum(*cosines).max(axis=0).round(3),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", action="store_true")
    parser.add_argument("--journey", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, launched() as browser:
        for file in (file for file in options.folder.rglob("*") if file.is_file()):
            (copy := Path(name, "survey", file.relative_to(options.folder))).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(file, copy)
        (journey if options.journey else work if options.work else measure)(browser, Path(name, "survey"))


if __name__ == "__main__":
    main()
