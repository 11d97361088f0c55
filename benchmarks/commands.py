"""Whole commands, from the start of the process to its end."""

import argparse
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from cases import CASES, REAL_DATA, ROOT
from machine import ENVIRONMENT, hardware, table, timed

# Both sides keep their default tolerances.
MODEL = """\
tensor X(sample, emission, excitation) = load("claus.mat", variable="X")
X ~ cp(A, B, C, rank=3)
"""
SCRIPT = """\
from scipy.io import loadmat
from tensorly.decomposition import parafac

X = loadmat("claus.mat")["X"].astype(float)
options = dict(n_iter_max=10_000, init="random", linesearch=True, return_errors=True)
fits = [parafac(X, 3, random_state=seed, **options) for seed in range(10)]
print(min(errors[-1] for _, errors in fits))
"""


def seconds(command: list, folder: Path) -> float:
    run = {"cwd": folder, "env": ENVIRONMENT, "check": True, "stdout": subprocess.DEVNULL}
    return timed(lambda: subprocess.run(command, **run))[0]


def install(folder: Path) -> Path:
    """The scripts of a new environment that holds cpdsl and TensorLy."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    scripts = folder / ("Scripts" if os.name == "nt" else "bin")
    subprocess.run([scripts / "python", "-m", "pip", "install", "--quiet", ROOT, "tensorly"], check=True)
    return scripts


def amino_commands(scripts: Path) -> dict[str, list]:
    return {
        "`cpdsl fit` on the amino acids, with the report": [
            scripts / "cpdsl",
            "fit",
            "amino.cpd",
            "--out",
            "out",
        ],
        "The same ten starts in a TensorLy script": [scripts / "python", "-c", SCRIPT],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--fresh", action="store_true", help="also the first run in a new environment")
    options = parser.parse_args()
    scripts = Path(sysconfig.get_path("scripts"))
    commands = {"`cpdsl --help`": [scripts / "cpdsl", "--help"]}
    for name in ("eem.cpd", "eem.yaml"):
        commands[f"`cpdsl check models/{name}`"] = [scripts / "cpdsl", "check", ROOT / "models" / name]
    with tempfile.TemporaryDirectory() as place:
        folder, rows = Path(place), []
        if CASES["amino"].is_available:
            (folder / "claus.mat").write_bytes((REAL_DATA / "amino" / "claus.mat").read_bytes())
            (folder / "amino.cpd").write_text(MODEL)
            commands |= amino_commands(scripts)
        else:
            print(f"Skipped the fits: {REAL_DATA / 'amino'} is absent.\n")
        for name, command in commands.items():
            times = [seconds(command, folder) for _ in range(options.repeats)]
            rows.append([name, f"{statistics.median(times):.2f}", f"{min(times):.2f} to {max(times):.2f}"])
        if options.fresh and CASES["amino"].is_available:
            for name, command in amino_commands(install(folder / "venv")).items():
                rows.append([f"{name}, first run after installing", f"{seconds(command, folder):.2f}", ""])
    print(table(["Command", f"Seconds, median of {options.repeats}", "Range"], rows))
    print(hardware())


if __name__ == "__main__":
    main()
