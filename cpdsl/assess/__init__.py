"""Check a solution against the model as written, on the full data, and gather the result."""

from dataclasses import replace

import numpy as np

from cpdsl import ir
from cpdsl.assess import statements, warnings
from cpdsl.assess.chemistry import field_tables, fmax
from cpdsl.assess.fit import Fit
from cpdsl.assess.matrices import named_matrices, undetermined_entries
from cpdsl.assess.noise_levels import noise_tables
from cpdsl.assess.parameters import fitted_parameters, parameter_table
from cpdsl.assess.reactions import open_rates
from cpdsl.assess.rivals import exchangeable
from cpdsl.assess.rotation import mixable
from cpdsl.assess.samples import outliers
from cpdsl.assess.study_tables import study_tables
from cpdsl.assess.summands import fitted_baseline, measure_terms, without_baseline
from cpdsl.assess.tensors import conditioning
from cpdsl.assess.undetermined import fixed_entries, left_empty, missing_rows, noise_profiles
from cpdsl.assess.views import view, worst_samples
from cpdsl.dataset import Inputs
from cpdsl.errors import Diagnostic
from cpdsl.kernels.threads import one_thread
from cpdsl.provenance import complete_record, without_local_paths
from cpdsl.result import FORMAT, Assessment, Finding, Record, Result
from cpdsl.result.assessment import BaselineFigures, TensorFigures, TermFigures
from cpdsl.runtime import Runtime
from cpdsl.solution import Solution

__all__ = ["as_finding", "assess", "fmax"]

_IN_PROCESS = Runtime()
_SYMPTOMS = {"swapped-rates": ("not-unique",), "open-rates": ("not-unique", "rank-too-high", "degenerate")}


@one_thread()
@np.errstate(over="ignore")  # a ratio to nothing is rightly endless
def assess(
    model: ir.Model,
    solution: Solution,
    inputs: Inputs,
    record: Record | None,
    runtime: Runtime = _IN_PROCESS,
    examine: bool = True,
) -> Result:
    """Without a `record`, as for the many fits of a study, no input is hashed.

    Unless `examine`, nobody will ask whether the model suits the data, and every score of a sample is kept.
    """
    unknowns = solution.unknowns
    sums = {
        term.name: measure_terms(term, solution.noise.get(term.name, term.noise), unknowns, runtime.tasks)
        for term in model.terms
    }
    fits, every = {name: own[0] for name, own in sums.items()}, [fit for own in sums.values() for fit in own]
    fixed = [(fit.term, fixed_entries(fit, examine)) for fit in every]
    matrices = named_matrices(model, unknowns, undetermined_entries(model, fixed))
    constraints = statements.violations(model, unknowns)
    found = list(warnings.of_run(solution, constraints))
    tensors = {}
    for term in model.terms:
        fit, *added = sums[term.name]
        tensor = replace(
            fit.tensor, added=tuple(each.tensor for each in added), baseline=fitted_baseline(term, unknowns)
        )
        if examine:
            worst = worst_samples(fit)
            tensor = replace(tensor, worst=tuple(view(fit, each, term.data) for each in worst))
            found += warnings.of_suitability(model, sums[term.name], fits, worst)
            if "not-unique" not in {each.code for each in found} | {each.code for each in solution.warnings}:
                found += [*mixable(model, fit, unknowns)] or exchangeable(model, term, solution)
            found += (finding for each in (fit, *added) for finding in left_empty(each, matrices))
            found += (finding for each in (fit, *added) for finding in noise_profiles(each))
        tensors[term.name] = tensor
    if examine and (causes := list(open_rates(model, solution))):
        found = [each for each in found if each.code not in _SYMPTOMS[causes[0].code]] + causes
    found += missing_rows(model, fits, matrices)
    found += [as_finding(each) for each in (*solution.warnings, *model.warnings)]
    found = list({(each.code, each.message): each for each in found}.values())
    kept, recorded = complete_record(record, model, inputs) if record else (Record(), None)
    assessment = Assessment(
        format=FORMAT,
        converged=solution.converged and not solution.interrupted,
        objective=solution.objective,
        iterations=solution.iterations,
        starts=len(solution.start_losses),
        starts_at_best=solution.starts_at_best,
        start_losses=solution.start_losses,
        start_agreement=solution.start_agreement,
        method=model.settings.method,
        tolerance=model.settings.tolerance,
        tensors={term.name: _figures(term, sums[term.name], solution) for term in model.terms},
        constraints=constraints,
        couplings=statements.flexible_couplings(model, unknowns),
        penalties=tuple({r.origin.text: None for r in model.constraints if not r.rule.hard}),
        stages=solution.stages,
        strengths=solution.strengths,
        atoms=statements.chosen_atoms(model, unknowns),
        warnings=tuple(each for each in found if each.level != "note"),
        remarks=tuple(each for each in found if each.level == "note"),
        notes=model.notes,
        analyses={},
        record=recorded,
        interrupted=solution.interrupted,
    )
    result = Result(
        matrices,
        tensors,
        assessment,
        kept,
        np.asarray(solution.history, dtype=float),
        solution.plan,
        inputs.memories,
        extras={f"covariance/{name}": values for name, values in solution.covariances.items()},
    )
    result = replace(
        result, tables=parameter_table(fitted_parameters(model, unknowns)) | field_tables(result)
    )
    result = replace(result, tables={**result.tables, **study_tables(result), **noise_tables(result)})
    return without_local_paths(result, inputs.files, kept.model_folder) if record else result


def _figures(term: ir.Term, fits: list[Fit], solution: Solution) -> TensorFigures:
    """Shares are those of the data above any baseline, which would otherwise flatter the components."""
    fit, *added = fits
    survey = (without_baseline(term, solution.unknowns) if added else fit.term).data.survey
    own = term.baseline
    baseline = BaselineFigures(term.modes[own.mode], own.degree, own.rank) if own else None
    total = survey.sum_squares or np.nan
    return TensorFigures(
        rank=term.rank,
        sse=fit.sse,
        explained_variance=100 * (1 - fit.sse / total) if survey.sum_squares else None,
        core_consistency=fit.core_consistency,
        core_consistency_reason=fit.why_no_core,
        component_variance=tuple((100 * fit.sizes / total).tolist()),
        shape=term.data.shape,
        modes=term.modes,
        sample_mode=term.modes[fit.sample],
        factors=term.factor_names,
        observed=survey.observed,
        missing=term.data.cells - survey.observed,
        sum_squares=survey.sum_squares,
        **conditioning(fit),
        outliers=outliers(fit),
        added=tuple(
            TermFigures(
                each.term.factor_names, tuple((100 * each.sizes / total).tolist()), each.core_consistency
            )
            for each in added
        ),
        baseline=baseline,
        weight=solution.tensor_weights.get(term.name, 1.0),
        downweighted=solution.downweighted.get(term.name),
        sd=fit.noise.level if term.noise.level is None else None,
        signal_noise=vars(fit.noise.signal) if term.noise.estimates_signal and fit.noise.signal else None,
        deviance=fit.deviance,
        dispersion=fit.dispersion,
    )


def as_finding(diagnostic: Diagnostic) -> Finding:
    def sentence(text: str) -> str:
        return text if not text or text[-1] in ".?" else f"{text}."

    return Finding(diagnostic.code, sentence(diagnostic.message), sentence(diagnostic.remedy))
