"""Data drawn from a model, with the truth behind it."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cpdsl import ir, tree
from cpdsl.assess import assess
from cpdsl.check import equations, read_params
from cpdsl.dataset import Dataset
from cpdsl.errors import CpdslError, mistake
from cpdsl.export.tensors import labelled_array
from cpdsl.kernels.linalg import along_modes
from cpdsl.noise import at_signal, cell_sd
from cpdsl.pipeline import Job, compile_job
from cpdsl.provenance import model_file_name, relative, without_local_paths
from cpdsl.result import Record, Result, printable
from cpdsl.result.names import distinct_name
from cpdsl.runtime import Runtime
from cpdsl.solve.variances import with_level_inside
from cpdsl.store import reserve, reserve_result, save, writing_into
from cpdsl.studies.simulation.placeholders import blank_inputs
from cpdsl.studies.simulation.truth import draw_truth, signal
from cpdsl.wording import sized

MODEL, TRUTH = "model.cpd", "truth"
_MOST_NOISE, _MOST_COUNTS = 1000, 1e15
_SPIKES, _SPIKE_SIZE = 0.01, 30  # for robust(X): the share of cells, and their size in standard deviations


@dataclass(frozen=True, eq=False)
class Simulation:
    """`datasets` are as after preparation, and hold the axes and labels that `data` lacks."""

    datasets: Mapping[str, Dataset]
    truth: Result
    job: Job

    @property
    def data(self) -> dict[str, Any]:
        """Each tensor as an array, or as a list of slices where they differ in length."""
        return {name: _slices(data) or np.asarray(data.values) for name, data in self.datasets.items()}

    def __str__(self) -> str:
        lines = [
            f"Simulated {name}: {sized(fit.shape)}, rank {fit.rank},"
            f" noise {100 * math.sqrt(fit.sse / fit.sum_squares):.3g}% of the data."
            for name, fit in self.truth.assessment.tensors.items()
        ]
        return "\n".join(map(printable, lines))

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes a file for each tensor, `model.cpd` that loads them, and the result folder `truth`."""
        folder, taken = Path(folder), {TRUTH}
        sources: dict[str, str] = {}
        writers: dict[str, Callable[[Path], None]] = {}
        for name, data in self.datasets.items():
            sources[name], own = _files(distinct_name(name, taken), data, self.truth.tensors[name].modes)
            writers |= own
        model = self.job.folder / model_file_name(self.job.file.name)
        with reserve(folder, "simulation"), reserve_result(folder / TRUTH, "simulation"):
            with writing_into(folder, "simulation", [MODEL, *writers], [model]) as place:
                for name, write in writers.items():
                    write(place / name)
                text = self._model_text(sources, folder.resolve())
                (place / MODEL).write_text(text, encoding="utf-8", errors="backslashreplace")
            save(self.truth, folder / TRUTH)
        return folder

    def _model_text(self, sources: Mapping[str, str], folder: Path) -> str:
        """Without the preparation, which the simulated data need not go through again."""

        def moved(node: Any) -> Any:
            match node:
                case tree.Text(value=path):
                    return tree.Text(relative(self.job.folder.resolve() / os.path.expanduser(path), folder))
                case tree.Call(arguments=(tree.Items(items=paths), *others)):
                    return replace(node, arguments=(tree.Items(tuple(map(moved, paths))), *others))
                case tree.Call(arguments=(path, *others)):
                    return replace(node, arguments=(moved(path), *others))
            return node

        lines = [f"# For the simulated data in this folder. The factors behind them are in {TRUTH}."]
        for s in self.job.file.statements:
            if isinstance(s, tree.TensorDeclaration) and s.name.name in sources:
                s = replace(
                    s, source=tree.Call(tree.Name("load"), (tree.Text(sources[s.name.name]),)), steps=()
                )
            elif isinstance(s, tree.KnownDeclaration | tree.TensorDeclaration):
                given = self.job.data.get(s.name.name)
                path = tree.Text(os.path.abspath(given)) if isinstance(given, str | os.PathLike) else None
                s = replace(s, source=moved(tree.Call(tree.Name("load"), (path,)) if path else s.source))
            elif isinstance(s, tree.ParamDeclaration) and s.name.name in self.job.params:
                s = replace(s, value=tree.Number(read_params(self.job.file, self.job.params)[0][s.name.name]))
            lines.append(str(s))
        return "\n".join(lines) + "\n"


def simulate(
    job: Job,
    sizes: Mapping[str, int] | None = None,
    noise: float = 0.02,
    seed: int = 0,
    is_complex: bool | None = None,
) -> Simulation:
    """`noise` is the noise's root mean square over the signal's. The data are complex if an input is."""
    if not 0 <= noise <= _MOST_NOISE:
        raise mistake(
            "bad-noise",
            f"The noise cannot be {noise}.",
            f"Give a share of the signal up to {_MOST_NOISE}, such as 0.02.",
        )
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise mistake("bad-seed", f"The seed cannot be {seed}.", "Give a whole number from 0.")
    params, mistakes = read_params(job.file, job.params)
    if mistakes or job.file.diagnostics:
        raise CpdslError(*job.file.diagnostics, *mistakes)
    job = job.without(["calibrate", "identify", "intervals"])  # what is drawn is one stretch, with no knowns
    inputs = blank_inputs(job, params, sizes or {}, is_complex)
    model, rng = compile_job(job, Runtime(), inputs).model, np.random.default_rng(seed)
    for each in model.auto_ranks:
        message = f"The rank of {each.tensor} is left to the data, and a simulation has yet to draw them."
        raise mistake(
            "no-rank", message, "State how many components to draw, as in rank=3.", each.origin.span
        )
    solution = draw_truth(model, noise, rng)
    terms, noises = [], dict(solution.noise)
    for term in model.terms:
        clean = signal(term, solution.unknowns)
        noisy = _counts(term, clean, noise, rng) if term.noise.counts else clean
        if noise and (term.noise.follows_signal or term.noise.estimated_rows):
            own = _with_pattern(replace(term, data=replace(term.data, values=noisy)), clean, noise, rng)
            noises[term.name] = own
        else:
            own = term.noise
        if noise and not own.counts:
            noisy = clean + _noise(replace(term, noise=own), clean, noise, rng)
        terms.append(replace(term, data=replace(term.data, values=noisy)))

    drawn = replace(
        solution, converged=True, iterations=0, start_losses=(), starts_at_best=0, start_agreement=()
    )
    drawn = replace(
        drawn,
        objective=math.nan,
        noise=noises,
        history=np.zeros(0),
        plan="These factors were drawn, not fitted.",
    )
    truth = assess(replace(model, terms=tuple(terms)), drawn, inputs, None)
    name = model_file_name(job.file.name)
    said = without_local_paths(equations(model), inputs.files, job.folder.resolve())
    record = Record(name, job.file.text, job.folder, job.params, equations=said)
    truth = truth.assessed(simulation={"noise": noise, "seed": int(seed)})
    return Simulation({t.name: t.data for t in terms}, replace(truth, record=record), job)


def _counts(term: ir.Term, means: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    if not share or np.nanmax(means.real) > _MOST_COUNTS:
        remedy = "The noise sets how many there are: 0.1 gives about a hundred in a cell, and 1 about one."
        raise mistake("bad-noise", f"Counts such as {term.name} cannot have a noise of {share:g}.", remedy)
    return rng.poisson(np.nan_to_num(means.real).clip(0)) + 0 * means.real


def _with_pattern(term: ir.Term, clean: np.ndarray, share: float, rng: np.random.Generator) -> ir.Noise:
    """What the model would estimate is drawn: rows that differ tenfold, or shot noise over a small floor."""
    noise, size = term.noise, float(np.sqrt(np.nanmean(np.abs(clean) ** 2)))
    drawn = {mode: np.power(10, rng.uniform(-0.5, 0.5, clean.shape[mode])) for mode in noise.estimated_rows}
    noise = replace(noise, mode_sd={**noise.mode_sd, **drawn})
    noise = replace(noise, signal=ir.SignalNoise(0.1, 1 / size)) if noise.estimates_signal else noise
    noise = at_signal(term, noise, np.nan_to_num(clean))
    if term.noise.is_stated:
        return noise
    level = share * size / np.sqrt(np.mean(cell_sd(term, noise) ** 2))
    return with_level_inside(replace(noise, level=float(level)))


def _noise(term: ir.Term, clean: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    draws = rng.standard_normal(clean.shape)
    if np.iscomplexobj(clean):
        draws = (draws + 1j * rng.standard_normal(clean.shape)) / np.sqrt(2)
    if term.noise.robust:
        draws = np.where(rng.random(clean.shape) < _SPIKES, _SPIKE_SIZE * draws, draws)
    if not term.noise.is_stated:
        return draws * share * np.sqrt(np.nanmean(np.abs(clean) ** 2))
    roots = {
        n: np.linalg.cholesky(c) / np.sqrt(c.diagonal().real)[:, None]
        for n, c in term.noise.covariance.items()
    }
    return cell_sd(term, term.noise) * along_modes(roots, draws)


def _slices(data: Dataset) -> list[np.ndarray]:
    return [data.row(row).whole() for row in range(data.shape[0]) if data.ragged_mode is not None]


def _files(stem: str, data: Dataset, modes: tuple[str, ...]) -> tuple[str, dict[str, Callable[[Path], None]]]:
    """What to load, and how to write each file. Axes and labels need netCDF, which has no complex numbers."""
    has_axes = any(not a.is_bare for a in (*data.axes, *data.slice_axes))
    suffix = ".nc" if has_axes and data.values.dtype.kind != "c" else ".npy"
    if data.ragged_mode is None:
        return stem + suffix, {stem + suffix: partial(_write, data, modes)}
    taken: set[str] = set()
    return stem, {
        f"{stem}/{distinct_name(label, taken)}{suffix}": partial(_write, data.row(row), modes[1:])
        for row, label in enumerate(data.axes[0].names())
    }


def _write(data: Dataset, modes: tuple[str, ...], path: Path) -> None:
    if path.suffix == ".npy":
        np.save(path, np.asarray(data.values))
        return
    labelled_array(data, modes, "simulated").to_netcdf(path, engine="scipy")
