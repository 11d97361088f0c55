"""The one result of all intervals. Its components are their compounds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cpdsl import ir, pipeline
from cpdsl.assess.roles import roles
from cpdsl.assess.study_tables import study_tables
from cpdsl.dataset import Axis
from cpdsl.errors import mistake
from cpdsl.plan import Plan
from cpdsl.provenance import complete_record, without_local_paths
from cpdsl.result import FORMAT, Assessment, FittedTensor, NamedMatrix, Result, WindowedMatrix
from cpdsl.result.assessment import TensorFigures
from cpdsl.studies.intervals import tables
from cpdsl.studies.intervals.campaign import Campaign
from cpdsl.studies.intervals.findings import figures_of, findings_of
from cpdsl.studies.intervals.joining import Peaks, Piece, peaks_of
from cpdsl.studies.intervals.unexplained import unexplained_signal, with_double_counts


def campaign_result(
    compiled: pipeline.Compiled,
    campaign: Campaign,
    pieces: Sequence[Piece],
    plan: Plan,
    known: Peaks | None = None,
) -> Result:
    """B integrates to 1 in each run and C has unit length, so a score is proportional to its area."""
    model, (term,), peaks = compiled.model, compiled.model.terms, known or peaks_of(pieces, campaign)
    if not peaks.placed:
        failure = next((piece.resolved.failure for piece in pieces if piece.resolved.failure), "")
        message = (
            f"No interval could be fitted. {failure}" if failure else "No peak stands out from the noise."
        )
        remedy = (
            "" if failure else "Look at the runs with cpdsl prepare, and check any crop step or at= file."
        )
        raise mistake(
            "no-compounds", message, remedy, model.intervals.origin.span if model.intervals else None
        )
    peaks = with_double_counts(campaign, peaks)
    tensor = _tensor(
        term, _squares(campaign, pieces), np.sum([piece.resolved.channel_squares for piece in pieces], axis=0)
    )
    record, provenance = complete_record(pipeline.record_of(compiled), model, compiled.inputs)
    found = findings_of(model, campaign, pieces, peaks)
    figures = _figures(term, tensor, peaks, sum(piece.resolved.total for piece in pieces))
    assessment = Assessment(
        format=FORMAT,
        converged=True,
        objective=figures.sse,
        iterations=sum(piece.resolved.sweeps for piece in pieces),
        starts=1,
        starts_at_best=1,
        start_losses=(figures.sse,),
        start_agreement=(1.0,),
        method=model.settings.method,
        tolerance=plan.search.tolerance,
        tensors={term.name: figures},
        constraints=(),
        couplings=(),
        penalties=tuple({each.origin.text: None for each in model.constraints if not each.rule.hard}),
        strengths={},
        atoms={},
        warnings=tuple(each for each in found if each.level != "note"),
        remarks=tuple(each for each in found if each.level == "note"),
        notes=model.notes,
        analyses={},
        record=provenance,
        intervals=figures_of(model, campaign, pieces, peaks),
    )
    extras = {
        "total": campaign.total,
        "background": campaign.taken_off,
        "unexplained": unexplained_signal(campaign, pieces, peaks),
        "drift": campaign.drift(),
        "noise": peaks.noise,
    }
    result = Result(
        _matrices(term, peaks),
        {term.name: tensor},
        assessment,
        record,
        plan=str(plan),
        memories=compiled.inputs.memories,
        tables=tables.of_campaign(term, campaign, pieces, peaks),
        extras={f"intervals/{name}": values for name, values in extras.items()},
    )
    result = replace(result, tables={**result.tables, **study_tables(result)})
    return without_local_paths(result, compiled.inputs.files, record.model_folder)


def _matrices(term: ir.Term, peaks: Peaks) -> dict[str, NamedMatrix | WindowedMatrix]:
    (scores, profiles, spectra), (runs, _, channels) = term.factor_names, term.data.axes
    lengths, columns = np.linalg.norm(peaks.spectra, axis=0), Axis(len(peaks.placed))
    return {
        scores: NamedMatrix(scores, peaks.areas * lengths, runs, columns, term.modes[0]),
        profiles: WindowedMatrix(  # type: ignore[call-arg]
            profiles,
            slice_axes=term.data.slice_axes or term.data.axes[1:2] * runs.size,
            columns=columns,
            across=runs,
            mode=term.modes[1],
            across_mode=term.modes[0],
            windows=np.hstack(peaks.shapes),
            ends=np.cumsum([shape.shape[1] for shape in peaks.shapes]),
            firsts=peaks.firsts,
        ),
        spectra: NamedMatrix(spectra, peaks.spectra / lengths, channels, columns, term.modes[2]),
    }


def _squares(campaign: Campaign, pieces: Sequence[Piece]) -> np.ndarray:
    """Of the residuals, by run and own scan; NaN where no interval has that scan."""
    squares = np.full((campaign.runs, campaign.scans), np.nan)
    for piece in pieces:
        firsts = campaign.first_scans(piece.low, piece.high) + piece.interval.start - piece.low
        scans = firsts[:, None] + np.arange(piece.interval.stop - piece.interval.start)
        is_inside = (scans >= 0) & (scans < campaign.scans)
        squares[np.nonzero(is_inside)[0], scans[is_inside]] = piece.resolved.squares[is_inside]
    return np.where(np.isnan(campaign.total), np.nan, squares)


def _tensor(term: ir.Term, squares: np.ndarray, by_channel: np.ndarray) -> FittedTensor:
    data, channels, is_fitted = term.data, term.data.shape[2], ~np.isnan(squares)
    return FittedTensor(
        term.name,
        term.modes,
        data.axes,
        term.factor_names,
        (None,) * 3,
        varying=(1, 0),
        is_ragged=data.ragged_mode is not None,
        roles=replace(roles(term), time=1, spectrum=2),
        leverage=tuple(np.full(size, np.nan) for size in data.shape),
        residual=(np.nansum(squares, axis=1), np.nansum(squares, axis=0), by_channel),
        observed=(*(channels * is_fitted.sum(axis=n) for n in (1, 0)), np.full(channels, is_fitted.sum())),
        notes=data.notes,
        structure=term.varying.structure.name if term.varying else "shifted",  # by whole scans
    )


def _figures(term: ir.Term, tensor: FittedTensor, peaks: Peaks, total: float) -> TensorFigures:
    """Of the signal within the intervals, without its slow background."""
    sse, observed = float(tensor.residual[2].sum()), term.data.survey.observed
    sizes = [np.sum(c.profiles**2) * np.sum(c.spectrum**2) for c, _, _ in peaks.placed]
    return TensorFigures(
        rank=len(sizes),
        sse=sse,
        explained_variance=100 * (1 - sse / total),
        core_consistency=None,
        core_consistency_reason="the components come from several intervals",
        component_variance=tuple(float(100 * size / total) for size in sizes),
        shape=term.data.shape,
        modes=term.modes,
        sample_mode=term.modes[0],
        factors=term.factor_names,
        observed=observed,
        missing=term.data.cells - observed,
        sum_squares=total,
        coherence={},
        weights_condition=None,
        weights_condition_bound=None,
        outliers=(),
        weight=1.0,
    )
