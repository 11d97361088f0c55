"""Does green mean right? Fits harsh planted problems with default settings, and compares with the truth.

Each is timed against a plain fit of the same data. With --mistakes it plants mistakes instead, and reads
the verdict. With --rank-auto it leaves the rank to cpdsl.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import audit_mistakes
import audit_rank
import numpy as np
from machine import table
from plain import fit_plainly, is_signed
from planted_problems import KINDS, Problem, draw

import cpdsl.lower
from cpdsl.lower.stages import STAGES

WRONG = 1.01  # times the truth's objective
SMALL = 60_000  # cells, at most
SLOW = 3.0  # seconds


@dataclass(frozen=True)
class Trial:
    seed: int
    kind: str
    shape: list[int]
    rank: int
    hardships: list[str]
    ok: bool
    excess: float
    warnings: list[str]
    starts: int
    starts_at_best: int
    iterations: int
    stages: list[str]  # that acted
    seconds: float  # of CPU time
    parameter_error: float = 0.0
    congruence: float = 1.0
    plain_seconds: float = np.nan

    @property
    def cost(self) -> float:
        return self.seconds / self.plain_seconds

    @property
    def is_wrong(self) -> bool:
        return self.ok and not self.excess <= WRONG


def trial(seed: int, kind: str | None = None, is_compared: bool = False) -> Trial:
    problem = draw(seed, kind)
    began = time.process_time()
    result = cpdsl.parse(problem.text).fit(problem.data)
    seconds, summary = time.process_time() - began, result.summary
    return Trial(
        seed,
        problem.kind,
        problem.shape,
        problem.rank,
        sorted(problem.hardships),
        bool(result.ok),
        float(problem.excess(result)),
        sorted({warning["code"] for warning in summary["warnings"]}),
        summary["starts"],
        summary["starts_at_best"],
        summary["iterations"],
        summary["stages"],
        round(seconds, 3),
        problem.parameter_error(result),
        problem.congruence(result),
        round(plain_seconds(problem, result), 4) if is_compared else np.nan,
    )


def plain_seconds(problem: Problem, result: cpdsl.Result) -> float:
    arrays = {name: np.asarray(problem.data[name]) for name in problem.clean}
    signed = {name for name, values in arrays.items() if is_signed(values)}
    began = time.process_time()
    fit_plainly(result, arrays, signed)
    return time.process_time() - began


def switch_off(stage: str) -> None:
    """Leave one stage out of every plan, to see whether it pays."""
    choose = cpdsl.lower.search_for

    def without(*arguments):
        search = choose(*arguments)
        groups = {name: value for name, value in asdict(search).items() if isinstance(value, tuple)}
        return replace(
            search, **{name: tuple(s for s in value if s != stage) for name, value in groups.items()}
        )

    cpdsl.lower.search_for = without


def report(trials: list[Trial]) -> str:
    by_kind = defaultdict(list)
    for each in trials:
        by_kind[each.kind].append(each)
    rows = []
    for name, group in (*sorted(by_kind.items()), ("all", trials)):
        warned = [each for each in group if each.ok and each.warnings]
        codes = Counter(code for each in warned for code in each.warnings)
        counts = len(group), sum(t.ok for t in group), sum(t.is_wrong for t in group), len(warned)
        seconds = np.quantile([each.seconds for each in group], [0.5, 1])
        which = ", ".join(f"{code} {count}" for code, count in codes.most_common())
        rows.append([name, *map(str, counts), which, *(f"{value:.2g}" for value in seconds)])
        rows[-1].append(f"{np.median([each.cost for each in group]):.1f}×")
        rows[-1].append(f"{min(each.congruence for each in group):.3f}")
    return table(
        [
            "Kind",
            "Fits",
            "ok",
            "ok, but wrong",
            "ok, with a warning",
            "Warnings",
            "Median s",
            "Most s",
            "Median cost",
            "Least congruence",
        ],
        rows,
    )


def tail(trials: list[Trial]) -> str:
    """A fit's cost is its time over that of the plain fit."""
    rows, small = [], [each for each in trials if np.prod(each.shape) <= SMALL]
    for name, group in ((f"Up to {SMALL:,} cells", small), ("All", trials)):
        if group:
            slow = sum(each.seconds > SLOW for each in group)
            costs = (f"{cost:.1f}×" for cost in np.quantile([each.cost for each in group], [0.5, 0.9]))
            slowest = sorted(group, key=lambda each: -each.seconds)[:5]
            which = "; ".join(f"{each.seconds:.2g} s, {each.kind} {each.seed}" for each in slowest)
            rows.append([name, str(len(group)), f"{slow} ({slow / len(group):.1%})", *costs, which])
    return table(["Problems", "Fits", f"Over {SLOW:g} s", "Median cost", "Nine in ten", "Slowest"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", help="numbers, or ranges such as 0:1000")
    parser.add_argument("--kind", choices=KINDS, action="append", help="draw these kinds alone, in turn")
    parser.add_argument(
        "--log", type=Path, help="keeps each trial as a line of JSON; those in it are not run again"
    )
    parser.add_argument("--without", choices=STAGES, help="a stage of the search to switch off")
    parser.add_argument("--mistakes", action="store_true")
    parser.add_argument("--rank-auto", action="store_true")
    parser.add_argument("--most-cells", type=float, default=np.inf, help="skips larger problems")
    options = parser.parse_args()
    if options.without:
        switch_off(options.without)
    bounds = [[int(number) for number in text.split(":")] for text in options.seeds]
    seeds = [seed for pair in bounds for seed in (range(*pair) if len(pair) > 1 else pair)]
    if options.mistakes:
        print(audit_mistakes.report(audit_mistakes.run(seeds)))
        raise SystemExit
    kinds = options.kind or list(KINDS)
    if options.most_cells < np.inf:
        seeds = [
            seed
            for seed in seeds
            if np.prod(draw(seed, kinds[seed % len(kinds)]).shape) <= options.most_cells
        ]
    if options.rank_auto:
        problems = (draw(seed, kinds[seed % len(kinds)]) for seed in seeds)
        print(audit_rank.report(audit_rank.run(problems)))
        raise SystemExit
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    done = {each.seed: each for each in (Trial(**json.loads(line)) for line in lines)}
    trial(0, "gaussian"), trial(0, "stacked")  # imports are no part of any time
    for seed in (seed for seed in seeds if seed not in done):
        done[seed] = outcome = trial(seed, kinds[seed % len(kinds)], is_compared=True)
        if outcome.is_wrong or not outcome.ok or outcome.warnings or len(seeds) < 20:
            print(outcome, flush=True)
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(asdict(outcome)), file=log)
    trials = [done[seed] for seed in seeds]
    print(report(trials), tail(trials), sep="\n")
