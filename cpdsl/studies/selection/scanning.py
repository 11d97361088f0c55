"""Comparing ranks, or the values of a param."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from cpdsl import ir, tree
from cpdsl.arguments import Params, is_auto, whole
from cpdsl.check import read_params
from cpdsl.check.walk import names_in
from cpdsl.data import read_inputs
from cpdsl.dataset import Inputs
from cpdsl.errors import CpdslError, mistake
from cpdsl.pipeline import Job, compile_job
from cpdsl.runtime import Runtime
from cpdsl.studies.resampling.workers import standing_by
from cpdsl.studies.selection.rank_scan import scan_ranks, search_each
from cpdsl.studies.selection.recommending import recommend_rank, recommend_value, with_faults_weighed
from cpdsl.studies.selection.scan_result import Scan, scan_table
from cpdsl.studies.selection.trials import halves_of, weighed_alike

MOST_VALUES = 200
_USUAL_RANK = 3  # of a model that states none
# Settled by the held-out error, by the longer search of a fit, and by the analyses that a scan leaves out.
_SETTLED = ("rank-too-high", "few-starts", "unused-name")


def scan(
    job: Job,
    runtime: Runtime,
    ranks: Iterable[int] | None = None,
    param: tuple[str, Iterable[float]] | None = None,
) -> Scan:
    """With neither `ranks` nor `param`, the ranks from 1 to three more than the model's."""
    if ranks is not None and param is not None:
        raise mistake("bad-scan", "A scan varies the rank or a param, not both.", "Scan one, then the other.")
    if "intervals" in map(tree.function_of, job.file.statements):
        message = "With intervals(...), each interval has its own rank, so there is no one rank to scan."
        raise mistake("bad-scan", message, "To look at one stretch, crop to it and leave intervals(...) out.")
    job = job.without(set(tree.ANALYSES) - {"split_half"})  # whose groups the halves keep
    params, mistakes = read_params(job.file, job.params)
    stated = _stated_ranks(job.file, params)
    first = next(iter(stated.values()), None)
    if param is not None:
        name, values = param[0], _checked(param[1])
        jobs = [replace(job, params={**job.params, name: value}) for value in values]
    else:
        if mistakes or job.file.diagnostics:
            raise CpdslError(*job.file.diagnostics, *mistakes)
        own = _number(first, params)
        name, values = "rank", _checked(range(1, own + 4) if ranks is None else ranks)
        if any(value < 1 or value % 1 for value in values):
            raise mistake("bad-scan", "Ranks are whole numbers from 1.", "Write a range such as 2:8.")
        jobs = [_with_rank(job, stated, int(value)) for value in values]
    with standing_by(runtime):
        models, skipped, is_same_data = _models(name, values, jobs, runtime)

    largest = models[-1][1]
    for each in largest.auto_ranks:
        remedy = "State it, so that the fits can be compared. cpdsl fit shows what the data choose."
        raise mistake("bad-scan", f"The rank of {each.tensor} is left to the data.", remedy, each.origin.span)
    halves = halves_of(largest)
    by_halves = halves is not None
    is_of_ranks = is_same_data and (param is None or first == tree.Name(name))
    if is_of_ranks:
        fits, searched = scan_ranks(models, halves, runtime)
    else:
        fits, searched = search_each(models, halves, runtime, name), len(models)
    trials = weighed_alike(largest, fits) if is_same_data else []
    if not is_same_data:
        trials = [weighed_alike(model, [each])[0] for (_, model), each in zip(models, fits, strict=True)]
        chosen, reasons = None, [f"{name} changes the data, so the errors cannot be compared."]
    elif is_of_ranks:
        trials = with_faults_weighed(trials)
        advice = recommend_rank(trials, by_halves)
        chosen, reasons = advice.chosen, advice.in_full(trials, by_halves)
    else:
        chosen, reasons = recommend_value(trials, name)
    results = {each.trial.value: each.result for each in fits}
    if chosen:
        found = [each for each in results[chosen.value].verdict().findings if each.code not in _SETTLED]
        reasons += [f"At {name} = {chosen.value:g}: {each.text}" for each in found if each.level == "warning"]
    table = scan_table(name, trials, by_halves, searched)
    return Scan(name, table, chosen.value if chosen else None, (*reasons, *skipped), results)


def _checked(values: Iterable[float]) -> list[float]:
    listed = list(islice(values, MOST_VALUES + 1))
    if not 0 < len(listed) <= MOST_VALUES:
        raise mistake(
            "bad-scan", f"A scan takes from 1 to {MOST_VALUES} values.", "Write a range such as 2:8."
        )
    try:
        return sorted({int(number) if number.is_integer() else number for number in map(float, listed)})
    except (TypeError, ValueError):
        raise mistake("bad-scan", "The values of a scan must be numbers.") from None


def _number(rank: tree.Expression | None, params: Params) -> int:
    return _USUAL_RANK if rank is None or is_auto(rank, params) else whole(rank, params)


def _stated_ranks(file: tree.ModelFile, params: Params) -> dict[tree.Call, tree.Expression | None]:
    """Of the first `cp(...)` with `auto`, or else of each tensor's first that states one, or of the first."""
    sums = [s.calls for s in file.statements if tree.is_cp(s)]
    stated: dict[tree.Call, tree.Expression | None] = {
        call: given
        for calls in sums
        for call in calls
        for key, given in call.options
        if key.name == "rank" and call.function.name == "cp"
    }
    automatic = [(s, given) for s, given in stated.items() if given and is_auto(given, params)]
    leading = [calls[0] for calls in sums]
    return dict(automatic[:1]) or {c: stated[c] for c in leading if c in stated} or dict.fromkeys(leading[:1])


def _with_rank(job: Job, stated: dict[tree.Call, tree.Expression | None], rank: int) -> Job:
    """Other tensors' ranks keep their distance from the first's. A param that holds the rank follows it."""
    params, first = read_params(job.file, job.params)[0], next(iter(stated.values()), None)
    step = rank - _number(first, params)

    def ranked(call: tree.Call) -> tree.Call:
        if call not in stated:
            return call
        number = tree.Number(step + _number(stated[call], params), span=(stated[call] or call).span)
        options = [pair for pair in call.options if pair[0].name != "rank"]
        return replace(call, options=(*options, (tree.Name("rank"), number)))

    def changed(statement: tree.Statement) -> tree.Statement:
        if not tree.is_cp(statement):
            return statement
        return replace(statement, model=ranked(statement.model), added=tuple(map(ranked, statement.added)))

    overrides = {**job.params, str(first): rank} if str(first) in params else job.params
    return replace(
        job, file=replace(job.file, statements=tuple(map(changed, job.file.statements))), params=overrides
    )


def _models(
    name: str, values: Sequence[float], jobs: Sequence[Job], runtime: Runtime
) -> tuple[list[tuple[float, ir.Model]], list[str], bool]:
    """The data are read once, unless the value changes them. A value that the model refuses is skipped."""
    declarations = [
        s for s in jobs[0].file.statements if isinstance(s, tree.TensorDeclaration | tree.KnownDeclaration)
    ]
    in_data = names_in(*declarations)
    in_tensors = names_in(*(s for s in declarations if isinstance(s, tree.TensorDeclaration)))
    read: dict[tuple[float | None, ...], Inputs] = {}
    models, refusals, treatments = [], {}, set()
    for value, job in zip(values, jobs, strict=True):
        params = read_params(job.file, job.params)[0]
        if (key := tuple(map(params.get, in_data))) not in read:
            read[key] = read_inputs(job.file, params, job.folder, job.data, runtime.memory)
        try:
            models.append((value, compile_job(job, runtime, read[key]).model))
            treatments.add(tuple(map(params.get, in_tensors)))
        except CpdslError as error:
            refusals[value] = error
    if not models:
        raise next(iter(refusals.values()))
    skipped = [
        f"{name} = {value:g} was not fitted. {diagnostic.message}"
        for value, error in refusals.items()
        for diagnostic in error.diagnostics
        if diagnostic.severity == "error"
    ]
    return models, skipped, len(treatments) == 1
