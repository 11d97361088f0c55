"""The same fits on the CPU and with `device="gpu"`, from model text to result. The data are simulated."""

import argparse
import time

import cupy
import numpy as np
from machine import hardware, table

import cpdsl

CASES = {  # shape, rank, share missing, statements
    "Dense, default": ((2000, 500, 500), 5, 0.0, ""),
    "Dense, `compress=off`": ((600, 500, 400), 10, 0.0, "fit(compress=off)"),
    "30% missing, default": ((400, 300, 300), 8, 0.3, ""),
    "80% missing, default": ((400, 300, 300), 8, 0.8, ""),
}


def simulated(shape, rank, missing, rng):
    first, second, third = (rng.random((size, rank)) ** 2 for size in shape)
    values = np.empty(shape)
    for slab, scores in zip(values, first, strict=True):
        slab[...] = second * scores @ third.T + 0.01 * rng.standard_normal(shape[1:])
        slab[rng.random(shape[1:]) < missing] = np.nan
    return values


def timed(text, values, device):
    began = time.perf_counter()
    objective = cpdsl.parse(text).fit(data={"X": values}, device=device).summary["objective"]
    return time.perf_counter() - began, objective


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng, rows = np.random.default_rng(parser.parse_args().seed), []
    for title, (shape, rank, missing, statements) in CASES.items():
        text = f"tensor X(i, j, k)\nX ~ cp(A, B, C, rank={rank})\nA >= 0, B >= 0, C >= 0\n{statements}"
        values = simulated(shape, rank, missing, rng)
        timed(
            f"{text.removesuffix(statements)}\nfit(max_iterations=2)", values[:30], "gpu"
        )  # compiles kernels
        (cpu, expected), (gpu, found) = (timed(text, values, device) for device in ("cpu", "gpu"))
        size = "×".join(map(str, shape))
        rows.append(
            [f"{title}, {size}, rank {rank}", f"{cpu:.3g}", f"{gpu:.3g}", f"{found / expected - 1:+.0e}"]
        )
    print(table(["Case", "CPU, s", "GPU, s", "Loss, relative"], rows))
    print(
        f"{hardware()}; {cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}, CuPy {cupy.__version__}"
    )


if __name__ == "__main__":
    main()
