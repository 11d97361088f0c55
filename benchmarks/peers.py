"""cpdsl beside TensorLy, tensortools, pyttb, GenTen, MatCoupLy and pyMCR: same data and number of starts.

Each peer runs with its own default tolerance and, if that falls short, with one as tight as cpdsl's.
The rival is the fastest peer whose best feasible start is within 0.1% of the best peer loss. A ratio counts
where a peer finished a start, and cpdsl is feasible and at most 0.01% above the rival's loss. A peer is
stopped once it cannot be the rival, or at --cap seconds; its time is then projected from the starts that it
finished (≈). The figures for three starts use each peer's first three. Peers' starts are kept in --out:
running again with a higher cap goes on from there, and --only cpdsl times cpdsl alone against them.
Memory is the peak above the warmed process, the data included, over the size of the data.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import worker
from cases import CASES, REAL_DATA, Case
from machine import hardware, save_figure, table
from tools import AS_SHIPPED, able_peers, relative_error, start_seeds

import cpdsl

SAME_LOSS, NO_HIGHER = 1.001, 1.0001
FEW = 3  # starts
PATIENCE = 3  # caps that a first start may take, while no peer has matched cpdsl's loss
BESIDE_TENSORLY = ("spectra", "collinear")  # here TensorLy's own ratio is wanted too
PACKAGES = ("numpy", "tensorly", "tensortools", "pyttb", "pygenten", "matcouply", "pymcr")


@dataclass(frozen=True)
class Standing:
    """One tool on one case. Where it is not finished, `seconds` is projected."""

    name: str
    runs: list[dict]
    seconds: float
    loss: float  # the best of its feasible runs
    is_finished: bool
    error: str


def standings(case: Case, entry: dict, starts: int = 0) -> dict[str, Standing]:
    found, starts = {}, starts or entry["starts"]
    for name, tool in entry["tools"].items():
        is_ours = name == "cpdsl"
        runs = tool["few"] if is_ours and starts < entry["starts"] else tool["runs"][:starts]
        is_finished = len(runs) == (1 if is_ours else starts)
        seconds = sum(run["seconds"] for run in runs)
        if not is_finished:
            seconds = max(tool["allowed"], starts * (seconds / len(runs) if runs else tool["allowed"]))
        losses = [run["loss"] for run in runs if run["violation"] <= case.allowed_violation]
        found[name] = Standing(name, runs, seconds, min(losses, default=math.inf), is_finished, tool["error"])
    return found


def allowance(case: Case, entry: dict, family: str, cap: float) -> float:
    """The time of the fastest finished peer of that family which matches the best loss of any tool."""
    tools = standings(case, entry)
    best = min(tool.loss for tool in tools.values())
    peers = [tool for name, tool in tools.items() if name != "cpdsl" and name.startswith(family)]
    return min([cap, *(p.seconds for p in peers if p.is_finished and p.loss <= best * SAME_LOSS < math.inf)])


def measure(name: str, entry: dict, options: argparse.Namespace):
    """Fills in `entry`, and yields each tool when it is done."""
    case, tools = CASES[name], entry["tools"]
    arrays = case.arrays(options.seed, options.scale)
    entry["shape"] = "×".join(map(str, arrays["X"].shape))
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        worker.store(folder, arrays)
        (runs, error), (few, _) = (
            worker.launch(folder, name, "cpdsl", [options.seed], starts=starts, cpu=options.cpu)
            for starts in (options.starts, FEW)
        )
        tools["cpdsl"] = {"runs": runs, "few": few, "allowed": 0, "error": error}
        yield "cpdsl"
        if error or options.only:  # the peers' tolerances are set from cpdsl's loss
            return
        own_loss = runs[0]["loss"]
        level = relative_error(arrays, own_loss)
        able = able_peers(case, arrays)
        for peer in [*(each + AS_SHIPPED for each in able), *able]:
            quicker = standings(case, entry).get(peer + AS_SHIPPED)
            if quicker and (not quicker.is_finished or quicker.loss <= own_loss * SAME_LOSS):
                continue  # a tighter tolerance only takes longer
            family = "TensorLy" if name in BESIDE_TENSORLY and peer.startswith("TensorLy") else ""
            allowed = allowance(case, entry, family, options.cap)
            earlier = tools.get(peer, {"runs": [], "allowed": 0})
            seeds = start_seeds(options.seed, options.starts)[len(earlier["runs"]) :]
            if seeds and allowed > earlier["allowed"]:
                budget = allowed - sum(run["seconds"] for run in earlier["runs"])
                losses = [tool.loss for other, tool in standings(case, entry).items() if other != "cpdsl"]
                is_matched = min(losses, default=math.inf) <= own_loss * SAME_LOSS
                patience = 0 if is_matched else PATIENCE * options.cap
                limits = {"budget": budget, "patience": patience, "cpu": options.cpu}
                runs, error = worker.launch(folder, name, peer, seeds, error=level, **limits)
                allowed = max(allowed, sum(run["seconds"] for run in runs) if runs else patience)
                tools[peer] = {"runs": earlier["runs"] + runs, "allowed": allowed, "error": error}
                yield peer


@dataclass(frozen=True)
class Outcome:
    label: str
    cells: list[str]
    ratio: float | None = None  # None where it does not count


def judge(case: Case, entry: dict, family: str = "", starts: int = 0) -> Outcome:
    tools = standings(case, entry, starts)
    ours = tools.pop("cpdsl")
    label = f"{case.title}, {entry['shape']}, rank {case.rank}"
    if ours.error:
        return Outcome(label, ["failed", *[""] * 5])
    own, memory = f"{ours.seconds:.3g}", f"{ours.runs[0]['memory']:.2f}"
    peers = [peer for name, peer in tools.items() if name.startswith(family) and not peer.error]
    best = min((peer.loss for peer in peers), default=math.inf)
    if best == math.inf:
        return Outcome(label, [own, "no peer finished a feasible start", "", "not counted", "", memory])
    matching = [peer for peer in peers if peer.loss <= best * SAME_LOSS]
    rival = min(matching, key=lambda peer: peer.seconds)
    # A peer that was stopped sooner than the rival might yet have been the rival.
    seconds = min(peer.seconds for peer in peers if peer is rival or not peer.is_finished)
    sign = "" if rival.is_finished and seconds == rival.seconds else "≈ "
    counts, ratio = ours.loss <= rival.loss * NO_HIGHER, seconds / ours.seconds
    shown = f"{sign}{ratio:.1f}×" if counts else f"not counted ({sign}{ratio:.1f}×)"
    who = rival.name + (
        "" if rival.is_finished else f" ({len(rival.runs)} of {starts or entry['starts']} starts)"
    )
    excess = f"{ours.loss / rival.loss - 1:+.4%}" if ours.loss < math.inf else "infeasible"
    cells = [own, who, f"{sign}{seconds:.3g}", shown, excess, memory]
    return Outcome(label, cells, ratio if counts else None)


def details(name: str, tool: Standing) -> list[object]:
    time = f"{'' if tool.is_finished else '≈ '}{tool.seconds:.3g}"
    row = [name, tool.name, f"failed: {tool.error}" if tool.error else time, len(tool.runs)]
    if not tool.runs:
        return [*row, "", "", ""]
    best = min(tool.runs, key=lambda run: (run["loss"] != tool.loss, run["loss"]))
    loss = f"{best['loss']:.9g}{'' if tool.loss < math.inf else ' (infeasible)'}"
    return [*row, loss, f"{best['violation']:.1e}", f"{max(run['memory'] for run in tool.runs):.2f}"]


def chart(outcomes: list[Outcome], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.3 * len(outcomes)), layout="constrained")
    axes = figure.subplots()
    widths = [(outcome.ratio or 1) - 1 for outcome in outcomes]
    bars = axes.barh([outcome.label for outcome in outcomes], widths, left=1, color="#0072b2")
    axes.bar_label(bars, [outcome.cells[3] for outcome in outcomes], padding=3)
    axes.set(xscale="log", xlabel="Time of the fastest peer over cpdsl's")
    axes.set_xlim(min(1, 1 + min(widths)), 4 * max(10, *widths))
    axes.invert_yaxis()
    save_figure(figure, path)


def report(entries: dict[str, dict], path: Path) -> None:
    header = ["Case", "cpdsl, s", "Rival", "Rival, s", "Ratio", "Loss against rival", "Memory / data"]
    for starts in (0, FEW):
        outcomes = [judge(CASES[name], entry, starts=starts) for name, entry in entries.items()]
        print(f"With {starts} starts:\n\n" * bool(starts), end="")
        print(table(header, ([outcome.label, *outcome.cells] for outcome in outcomes)))
        if counted := [outcome for outcome in outcomes if outcome.ratio]:
            mean = statistics.geometric_mean(outcome.ratio for outcome in counted)
            print(f"Geometric mean: {mean:.1f}× ({len(counted)} of {len(outcomes)} cases count).\n")
            if not starts:
                chart(counted, path)
    if own := [judge(CASES[name], entries[name], "TensorLy") for name in BESIDE_TENSORLY if name in entries]:
        print("Against TensorLy alone:\n\n" + table(header, ([each.label, *each.cells] for each in own)))
    rows = [details(n, tool) for n, entry in entries.items() for tool in standings(CASES[n], entry).values()]
    print(table(["Case", "Tool", "Seconds", "Runs", "Best loss", "Violation", "Memory / data"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=0, help="of the simulated data and of the starts")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the size of every mode")
    parser.add_argument("--starts", type=int, default=10)
    parser.add_argument("--cap", type=float, default=15, help="seconds for all starts of one peer (15)")
    parser.add_argument("--cpu", action="store_true", help="CPU seconds on one thread, for a busy machine")
    parser.add_argument("--only", choices=["cpdsl"])
    parser.add_argument("--out", type=Path, default=Path("results.json"), help="the chart goes beside it")
    options = parser.parse_args()

    stored = json.loads(options.out.read_text()) if options.out.exists() else {}
    setting = f"{hardware()}; {', '.join(f'{name} {version(name)}' for name in PACKAGES)}"
    setting += f", cpdsl {cpdsl.__version__}"
    cache, entries = stored.setdefault(setting, {}), {}
    for name in options.cases:
        if not CASES[name].is_available:
            print(f"Skipped {name}: {REAL_DATA / CASES[name].folder} is absent.\n")
            continue
        key = (
            f"{name}, seed {options.seed}, scale {options.scale}, {options.starts} starts"
            + ", CPU" * options.cpu
        )
        entry = entries[name] = cache.setdefault(key, {"starts": options.starts, "tools": {}})
        for tool in measure(name, entry, options):
            options.out.write_text(json.dumps(stored, indent=1))
            print(*details(name, standings(CASES[name], entry)[tool]), sep="  ", file=sys.stderr)
    report(entries, options.out.with_suffix(".svg"))
    print(f"{setting}. Seed {options.seed}, {options.starts} starts.")


if __name__ == "__main__":
    main()
