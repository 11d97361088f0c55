"""How often the default fit, and each peer with as many starts, finds the best known optimum.

Each seed draws new data and new starts. Its best known optimum is the lowest feasible loss of any tool, and
a tool finds it if it comes within 0.01%. Nothing is timed.
"""

import argparse
import math
import sys

from cases import CASES, loss, violation
from loky import get_reusable_executor
from machine import table
from peers import NO_HIGHER
from tools import PEERS, Task, able_peers, fit_cpdsl, relative_error, start_seeds

HARD = ["spectra", "collinear", "holes", "dense", "parafac2", "coupled", "pines"]


def best_losses(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    case = CASES[name]
    arrays = case.arrays(seed, options.scale)
    fits = {"cpdsl": [fit_cpdsl(case, arrays, seed, options.starts)]}
    task = Task(case, arrays, relative_error(arrays, loss(arrays, fits["cpdsl"][0])))
    for peer in able_peers(case, arrays)[: options.peers]:
        fits[peer] = list(map(PEERS[peer](task), start_seeds(seed, options.starts)))

    def feasible_loss(factors):
        return (
            loss(arrays, factors, case.kind)
            if violation(case.kind, factors) <= case.allowed_violation
            else math.inf
        )

    return {tool: min(map(feasible_loss, starts)) for tool, starts in fits.items()}


def row(name: str, options: argparse.Namespace) -> list[str]:
    seeds = range(options.seed, options.seed + options.seeds)
    pool = get_reusable_executor(env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
    trials = list(pool.map(lambda seed: best_losses(name, seed, options), seeds))
    missed = {
        tool: [
            s
            for s, t in zip(seeds, trials, strict=True)
            if not t[tool] <= min(t.values()) * NO_HIGHER < math.inf
        ]
        for tool in trials[0]
    }
    ours = missed.pop("cpdsl")
    best = min(missed, key=lambda peer: len(missed[peer]))
    counts = [f"{len(seeds) - len(misses)} of {len(seeds)}" for misses in (ours, missed[best])]
    cells = [CASES[name].title, *counts, best, ", ".join(map(str, ours))]
    print(*cells, sep="  ", file=sys.stderr)
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=HARD)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--scale", type=float, default=0.3, help="a factor on the size of every mode (0.3)")
    parser.add_argument("--starts", type=int, default=10)
    parser.add_argument("--peers", type=int, default=1, help="how many peers, the likely fastest first (1)")
    options = parser.parse_args()
    rows = [row(name, options) for name in options.cases if CASES[name].is_available]
    print(table(["Case", "cpdsl", "Best peer", "Which", "Seeds that cpdsl missed"], rows))
