"""What each example in models/ costs beside a plain fit of the same data, and how time grows with samples.

The plain fit has the same tensors, missing cells, ranks and number of starts, and is non-negative unless the
data are complex or signed. Reading and preparing the data, and analyses, are left out of both times.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from cases import CASES, ROOT, spectra
from machine import hardware, restart_without_overrides, table, typical_time
from plain import fit_plainly, is_signed
from tools import fit_cpdsl

import cpdsl
from cpdsl import pipeline
from cpdsl.runtime import Runtime

MODELS = ROOT / "models"


def costs(path: Path) -> list[str]:
    model, runtime = cpdsl.load(path), Runtime()
    job = pipeline.Job(model.file, model.folder)
    compiled = pipeline.compile_job(job, runtime)
    arrays = {term.name: term.data.values for term in compiled.model.terms}
    signed = {name for name, values in arrays.items() if is_signed(values)}
    pipeline.fit(compiled, runtime)  # so that imports are not timed
    seconds, result = typical_time(
        lambda: pipeline.fit(pipeline.compile_job(job, runtime, compiled.inputs), runtime), 0.3
    )
    plain = typical_time(partial(fit_plainly, result, arrays, signed), 0.3)[0]
    cells = sum(values.size for values in arrays.values())
    note = "" if result.summary["converged"] else " (not converged)"
    return [f"{cells:,}", f"{seconds:.3g}{note}", f"{plain:.3g}", f"{seconds / plain:.1f}×"]


def examples(names: list[str], factor: float) -> None:
    paths = sorted(path for pattern in ("*.cpd", "*.yaml") for path in MODELS.glob(pattern))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, MODELS / "simulate_data.py", folder, f"--samples={factor}"], check=True
        )
        for path in paths:
            if not names or path.name in names or path.stem in names:
                rows.append([path.name, *costs(path), *costs(Path(shutil.copy(path, folder)))])
                print(*rows[-1], sep="  ", file=sys.stderr)
    print(table(["Model", *["Cells", "Seconds", "Plain, s", "Ratio"] * 2], rows))


def growth(counts: list[int]) -> None:
    case, times = CASES["spectra"], []
    for count in counts:
        arrays = spectra(count, 100, 50)(np.random.default_rng(0), case.rank, 1)
        times.append(typical_time(partial(fit_cpdsl, case, arrays, 0, 10))[0])
    rows = [[n, f"{t:.3g}", f"{1000 * t / n:.3g}"] for n, t in zip(counts, times, strict=True)]
    print(table(["Samples of 100×50, non-negative, rank 6", "Seconds", "ms per sample"], rows))
    if len(counts) > 1:
        power = np.log(times[-1] / times[-2]) / np.log(counts[-1] / counts[-2])
        print(f"Between the two largest, time grows as the number of samples to the power {power:.2f}.\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="of files in models/; all by default")
    parser.add_argument("--factor", type=float, default=10, help="on the number of samples (10)")
    parser.add_argument(
        "--samples", type=int, nargs="*", default=[100, 400, 1600, 6400], help="for the growth"
    )
    options = parser.parse_args()
    restart_without_overrides()
    cpdsl.load(MODELS / "eem.cpd").fit()  # imports are no part of any time
    examples(options.names, options.factor)
    growth(options.samples)
    print(hardware())
