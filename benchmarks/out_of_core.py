"""Time, memory and passes over the file when `cpdsl fit` meets a tensor that is larger than its memory.

    python benchmarks/out_of_core.py                          a base size, and ten times that (4 GB)
    python benchmarks/out_of_core.py 400x300x300 --limit 1G   other sizes

The data are simulated: non-negative factors with 2% noise. The limit is on the data segment of the process,
and cpdsl is not told of it. This needs Linux, for that limit and for the count of bytes read.
"""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import cpdsl
from cpdsl.kernels.matching import match
from cpdsl.runtime import memory_size

NOISE = 0.02
MODEL = """\
tensor X(a, b, c) = load("x.npy")
X ~ cp(A, B, C, rank={rank})
A >= 0, B >= 0, C >= 0
"""


def write_tensor(path: Path, shape: tuple[int, ...], rank: int, seed: int) -> list[np.ndarray]:
    """One slice at a time. Gives the true factors."""
    rng = np.random.default_rng(seed)
    first, second, third = factors = [rng.random((size, rank)) for size in shape]
    level = NOISE * math.sqrt(np.prod([f.T @ f for f in factors], axis=0).sum() / math.prod(shape))
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
        for row in first:
            file.write(
                ((second * row) @ third.T + level * rng.standard_normal(shape[1:])).astype("<f8").tobytes()
            )
    return factors


def fit_under_limit(model: Path, limit: int) -> tuple[float, int, int]:
    """Seconds, peak resident bytes, and bytes read."""
    began = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "cpdsl", "fit", str(model), "--quiet"],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
    )
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # its counters last until it is reaped
    seconds, read = time.perf_counter() - began, psutil.Process(child.pid).io_counters().read_chars
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"cpdsl fit ended with status {child.returncode}")
    return seconds, usage.ru_maxrss * 1024, read


def measure(shape: tuple[int, ...], options: argparse.Namespace) -> list[str]:
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        truth = write_tensor(folder / "x.npy", shape, options.rank, options.seed)
        size = (folder / "x.npy").stat().st_size
        (folder / "m.cpd").write_text(MODEL.format(rank=options.rank))
        seconds, peak, read = fit_under_limit(folder / "m.cpd", options.limit)
        result = cpdsl.open_result(folder / "m.result")
    return [
        " × ".join(map(str, shape)),
        f"{size / 1e9:.2g} GB",
        "on disk" if "stays on disk" in result.plan else "in memory",
        f"{seconds:.1f} s",
        f"{peak / 1e9:.2f} GB",
        f"{read / size:.1f}",
        f"{match(truth, result.factors())[2].min():.6f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", default=["200x500x500", "2000x500x500"], metavar="IxJxK")
    parser.add_argument("--rank", type=int, default=5)
    parser.add_argument("--limit", type=memory_size, default="1.5G")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", help="where the file is written, and then deleted")
    options = parser.parse_args()
    print("| Tensor | File | Held | Time | Peak memory | Passes | Congruence |\n" + "|---" * 7 + "|")
    for size in options.sizes:
        print(f"| {' | '.join(measure(tuple(map(int, size.split('x'))), options))} |", flush=True)


if __name__ == "__main__":
    main()
