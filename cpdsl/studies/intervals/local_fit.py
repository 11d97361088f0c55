"""The user's model, fitted to one window by the engine, from given components."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cpdsl import ir, pipeline, tree
from cpdsl.arguments import Params
from cpdsl.check import check, read_params
from cpdsl.check.walk import names_in
from cpdsl.constraints import Box
from cpdsl.constraints.structures import STRUCTURES
from cpdsl.dataset import Axis, Dataset, Inputs
from cpdsl.plan import Decision, Plan
from cpdsl.provenance import dataset_hash
from cpdsl.result.slices import evaluated
from cpdsl.runtime import Runtime
from cpdsl.solve import plan_for, solve
from cpdsl.studies.intervals.background import averaged
from cpdsl.studies.intervals.campaign import Window
from cpdsl.studies.intervals.seeding import Component, cells_of, spread

_TOLERANCE, _SWEEPS = 2e-3, 200  # unless fit(...) says otherwise
_MOVE = 1.0  # usual widths to either side, unless shifted(...) has a max=
_STEPS = (
    (
        "The slow background is taken off each run, the drift is measured, and the runs are cut at valleys.",
        "A stretch has few compounds, and only one stretch at a time need be in memory.",
    ),
    (
        "Each interval is fitted with a margin, from the peaks that its last fit left over, until none is"
        " left. Runs and channels are weighted by their noise. Components of one spectrum and peak are"
        " joined.",
        "What follows is the plan of one such fit, with two components.",
    ),
)
# What a cell may be off by: of itself; more, if it is the tallest; and, in bands, of the highest band.
_MISFIT, _BENT, _STRAY = 0.05, 0.2, 0.005


@dataclass(frozen=True, eq=False)
class Statements:
    """All of a model but its runs. It is small enough to send with each window."""

    file: tree.ModelFile  # with rank=auto, and no intervals(...) or analyses
    params: Params
    knowns: Mapping[str, Dataset]
    tensor: str
    axes: tuple[Axis, ...]
    tolerance: float
    max_iterations: int
    may_drop_channels: bool
    identity: str  # changes with whatever may change a fit


def statements_of(compiled: pipeline.Compiled) -> Statements:
    model, job = compiled.model, compiled.job.without({"intervals", *tree.ANALYSES})
    (term,) = model.terms
    own = [_with_open_rank(each) for each in job.file.statements]
    said = [each for each in own if not isinstance(each, tree.TensorDeclaration | tree.KnownDeclaration)]
    knowns = {name: data for name, data in compiled.inputs.datasets.items() if name in names_in(*said)}
    del knowns[term.name]
    needed = {term.name, *knowns}
    own = [each for each in own if each in said or getattr(each, "name").name in needed]  # noqa: B009
    stated = {key.name for each in own if tree.function_of(each) == "fit" for key, _ in each.options}  # type: ignore[union-attr]
    params = read_params(job.file, job.params)[0]
    hashes = {name: (dataset_hash(data), [a.names() for a in data.axes]) for name, data in knowns.items()}
    return Statements(
        replace(job.file, statements=tuple(own)),
        params,
        knowns,
        term.name,
        term.data.axes,
        model.settings.tolerance if "tolerance" in stated else _TOLERANCE,
        model.settings.max_iterations if "max_iterations" in stated else _SWEEPS,
        _has_free_channels(model),
        ascii((list(map(str, said)), dict(params), hashes)),
    )


def _with_open_rank(statement: tree.Statement) -> tree.Statement:
    """A stated rank counts an interval's compounds. Its window also holds those of the margins.

    The baseline is that of the whole runs. A second one, over a few peaks, would take part of their areas.
    """
    if not tree.is_cp(statement):
        return statement
    options = ((tree.Name("rank"), tree.Name("auto")),)
    return replace(statement, model=replace(statement.model, options=options), added=())


def _has_free_channels(model: ir.Model) -> bool:
    """Nothing but a common bound is said of the spectra, so each channel can be left out by itself."""
    spectra, noise = model.terms[0].factors[2], model.terms[0].noise
    rules = [each for each in model.constraints if set(each.target.unknowns) & set(spectra.unknowns)]
    is_plain = all(isinstance(r.rule, Box) and r.rule.is_uniform and r.target.rows is None for r in rules)
    return len(spectra.parts) == 1 and is_plain and 2 not in {*noise.mode_sd, *noise.covariance}


class LocalFit(NamedTuple):
    components: list[Component]
    sweeps: int
    converged: bool


def fit_window(
    statements: Statements,
    window: Window,
    channels: np.ndarray,
    target: np.ndarray,
    scans: slice,
    start: Sequence[Component],
    variance: np.ndarray | None = None,
) -> LocalFit:
    """To some `scans` of a `target`, in place of the window's signal. `channels` are those that it has kept.

    Profiles converge badly under weights that change along them. So either each run and each channel has a
    weight, or each cell has its `variance` and the profiles keep their shapes.
    """
    values = np.where(window.is_missing[:, scans], np.nan, target[:, scans].astype(float))
    cropped = [Component(each.profiles[:, scans], each.spectrum) for each in start]
    if variance is None:
        scaling = weights_of(window, target[:, scans])
        values *= np.outer(*scaling.values())[:, None]
        model = _confined(_model(statements, values, scaling, window.times[scans], channels, cropped), window)
    else:
        model = _model(statements, values, {}, window.times[scans], channels, cropped)
        model = _with_known_shapes(model, np.sqrt(variance[:, scans], dtype=float))
    solution = solve(model, Runtime())
    if solution.interrupted:
        raise KeyboardInterrupt
    scores, shapes, spectra = evaluated(model.terms[0], solution.unknowns)
    profiles = np.zeros((len(start), *target.shape[:2]))
    profiles[..., scans] = np.moveaxis(shapes * scores[:, None], -1, 0)
    signs = np.where(spectra.sum(axis=0) < 0, -1, 1)
    components = [Component(s * b, s * c) for s, b, c in zip(signs, profiles, spectra.T, strict=True)]
    return LocalFit(components, solution.iterations, solution.converged)


def _with_known_shapes(model: ir.Model, cell_sd: np.ndarray) -> ir.Model:
    """The profiles are those of its start."""
    (term,), init = model.terms, dict(model.settings.init)
    (scores, profiles, spectra), name = term.factors, term.factor_names[1]
    shapes = replace(model.matrices[name], expr=ir.MatrixExpr((ir.Known(name, init.pop(name)),)))
    term = replace(
        term,
        factors=(scores, shapes.expr, spectra),
        noise=replace(term.noise, cell_sd=cell_sd),
        varying=term.varying and replace(term.varying, structure=STRUCTURES["varies"], options={}),
    )
    is_free = set(profiles.unknowns).isdisjoint
    return replace(
        model,
        unknowns=tuple(each for each in model.unknowns if is_free([each])),
        matrices={key: each for key, each in model.matrices.items() if is_free(each.expr.unknowns)}
        | {name: shapes},
        terms=(term,),
        constraints=tuple(each for each in model.constraints if is_free(each.target.unknowns)),
        settings=replace(model.settings, init=init),
    )


def _model(
    statements: Statements,
    values: np.ndarray,
    scaling: Mapping[int, np.ndarray],
    times: np.ndarray,
    channels: np.ndarray,
    start: Sequence[Component],
) -> ir.Model:
    runs, usual, spectrum = statements.axes
    axes = runs, replace(usual, size=len(times), labels=None, values=times), spectrum.take(channels)
    inputs = Inputs({**statements.knowns, statements.tensor: Dataset(values, axes, scaling=scaling)})
    model = check(statements.file, inputs, statements.params, ranks=[len(start)])
    settings = replace(
        model.settings,
        starts=1,
        tolerance=statements.tolerance,
        max_iterations=statements.max_iterations,
        compress="off",
        init=_starting_values(model.terms[0], start),
    )
    return replace(model, settings=settings)


def interval_plan(compiled: pipeline.Compiled) -> Plan:
    """That of a window with two components. It raises what would stop every interval."""
    runs, times, channels = compiled.model.terms[0].data.axes
    shape, scans = (runs.size, min(times.size, 32), channels.size), np.arange(min(times.size, 32))
    start = [Component(np.ones(shape[:2]), np.ones(shape[2]))] * 2
    own_times = times.positions[0] + scans * (np.ptp(times.positions) / max(times.size - 1, 1))
    model = _model(statements_of(compiled), np.ones(shape), {}, own_times, np.arange(shape[2]), start)
    plan = plan_for(model, Runtime())
    return replace(plan, steps=(*(Decision("Intervals", *each) for each in _STEPS), *plan.steps))


def _confined(model: ir.Model, window: Window) -> ir.Model:
    """The drift is known, so a peak may not wander off to its isomer."""
    (term,) = model.terms
    if term.varying and "max" in term.varying.structure.options:
        most = _MOVE * window.detector.width * float(window.times[1] - window.times[0])
        term = replace(term, varying=replace(term.varying, options={"max": most, **term.varying.options}))
    return replace(model, terms=(term,))


def weights_of(window: Window, signal: np.ndarray) -> dict[int, np.ndarray]:
    """For each run and each channel. Traces count alike: weighted up, a blank's ripples would shape the peaks
    of the other runs, with no spectrum to object.
    """
    size = np.abs(signal).mean(axis=1, dtype=float)
    squares = np.square(signal, dtype=float).mean(axis=1)
    bend = np.minimum(signal.max(axis=(0, 1)) / window.detector.top, 1)
    variance = window.variance + window.detector.gain * size + (_MISFIT + _BENT * bend) ** 2 * squares
    variance += window.detector.is_smooth * _STRAY**2 * squares.max(axis=1, keepdims=True)
    by_channel = variance.mean(axis=0)
    by_run = np.ones(len(signal)) if window.detector.is_trace else (variance / by_channel).mean(axis=1)
    return {0: by_run**-0.5, 2: by_channel**-0.5}


def variance_of(window: Window, fitted: Sequence[Component]) -> np.ndarray:
    """Of each cell about a model. Across a peak it grows like a count's, so that a fit keeps the area."""
    detector, shares = window.detector, []
    for component in fitted:
        profiles, spectrum = spread(component, detector.width)
        share = _MISFIT + _BENT * np.minimum(profiles.max() * spectrum / detector.top, 1)
        shares.append(Component(profiles * profiles.max(axis=1, keepdims=True), (share * spectrum) ** 2))
    level = np.abs(averaged(window.signal, detector.width))
    noise = (detector.gain + _MISFIT**2 * level) * level + window.variance.astype(np.float32)
    return np.asarray(noise + cells_of(shares, level.shape))


def _starting_values(term: ir.Term, start: Sequence[Component]) -> dict[str, np.ndarray]:
    profiles = np.stack([each.profiles for each in start], axis=-1)
    spectra = np.column_stack([each.spectrum for each in start])
    lengths, sizes = np.linalg.norm(spectra, axis=0), np.linalg.norm(profiles, axis=1)
    usual = profiles.sum(axis=0) / np.linalg.norm(profiles.sum(axis=0), axis=0)
    shapes = np.where(sizes[:, None] > 0, profiles / (sizes[:, None] + 1e-300), usual)
    by_time = shapes.reshape(-1, len(start)) if term.varying else usual
    return dict(zip(term.factor_names, (sizes * lengths, by_time, spectra / lengths), strict=True))
