"""A model for the user's data. Each guess is tried; one that fails is left as a comment with the reason."""

from pathlib import Path, PurePosixPath

import numpy as np

from cpdsl.arguments import Between
from cpdsl.data.prepare.names import NameIndex
from cpdsl.data.readers import eem_modes
from cpdsl.data.readers.files import DataFile
from cpdsl.dataset import Dataset, slabs
from cpdsl.errors import CpdslError, mistake
from cpdsl.ir import Model
from cpdsl.runtime import Runtime
from cpdsl.starter.draft import Draft, DraftLine
from cpdsl.starter.editor import schema_file
from cpdsl.starter.finding import bulk_of, is_run
from cpdsl.starter.first_rank import settle_rank
from cpdsl.starter.fluorescence import is_eem_study, prepare_eems
from cpdsl.starter.layout import EEM_MODES, Layout, has_keys, layout_of, unlike_most
from cpdsl.starter.patterns import pairing_wildcards, spelling
from cpdsl.starter.recognition import recognise, roles_of, sample_names
from cpdsl.starter.runs import model_runs, of_other_methods, subtract_blank_runs, with_clearest_signal
from cpdsl.starter.spectra import crop_noisy_ends
from cpdsl.starter.study import FileRole, Study
from cpdsl.starter.telling import ask_for_wavelengths, tell_of_choices, tell_of_lookalikes, tell_roles
from cpdsl.starter.trial import off_the_usual_grid, on_one_grid, prepared, runnable
from cpdsl.store.user_files import create, require_absent
from cpdsl.wording import listing

NEGATIVE_SHARE = 0.05  # of the sum of squares; noise around zero gives less than this


def from_data(path: str, target: Path, runtime: Runtime | None = None) -> tuple[Draft, Model]:
    """Writes `target`, in the syntax that its ending says."""
    require_absent(target)
    draft, model = draft_model(recognise(path, target.absolute().parent.resolve()), target.name, runtime)
    write_draft(draft, target)
    return draft, model


def write_draft(draft: Draft, target: Path) -> None:
    create({target: draft.text().encode()} | (schema_file(target.parent) if draft.is_yaml else {}))


def draft_model(study: Study, name: str, runtime: Runtime | None = None) -> tuple[Draft, Model]:
    """For a file of this name in the study's folder, with the model that it holds. Nothing is written."""
    if not study.loaded:
        raise mistake("no-data", "None of the files is a sample.", "Say which files hold the samples.")
    strays: list[DataFile] = []
    try:
        draft, data = _loading(study, name)
    except CpdslError as refusal:
        # Files of named arrays, or of keyed rows, each hold a whole data set more often than one sample.
        if len(study.loaded) > 1 and _holds_data_sets(study):
            draft, data = _loading(_largest_alone(study), name)
        elif strays := unlike_most(study.loaded):
            draft, data = _loading_without(study, name, strays, "it cannot be read like most of the files")
        elif rest := _more_numerous(study):
            return _draft_of_rest(study, rest, name, runtime, refusal)
        else:
            raise
    if draft.options.get("regrid") and (odd := off_the_usual_grid(study, data)):
        strays += odd
        draft, data = _loading_without(study, name, strays, "it was measured over another range than most")
    while not draft.may_scan and (others := [f for f in of_other_methods(study, data) if f not in strays]):
        strays += others
        reason = "it was scanned at another rate, and so by another method"
        draft, data = _loading_without(study, name, strays, reason)
    _complete(draft, data)
    model = runnable(draft, study.folder)
    if is_eem_study(draft, data):
        settle_rank(draft, study.folder, runtime or Runtime())
        model = runnable(draft, study.folder)
    return draft, model


def _more_numerous(study: Study) -> list[DataFile]:
    """The other files, if they hold a longer series: a table of all runs outweighs their own files."""
    rest = [each.file for each in study.having(FileRole.UNUSED)]
    return rest if rest and len(bulk_of(rest)) > 2 * len(study.loaded) else []


def _draft_of_rest(
    study: Study, rest: list[DataFile], name: str, runtime: Runtime | None, refusal: CpdslError
) -> tuple[Draft, Model]:
    try:
        draft, _ = draft_model(roles_of(rest, study.folder), name, runtime)
    except CpdslError:
        raise refusal from None
    names = listing([file.path.name for file in study.loaded], 3)
    message = f"The smaller files are fitted, and not {names}: {refusal.diagnostics[0].message}"
    draft.warn("sample-left-out", message, "If those hold the samples, run cpdsl new on them alone.")
    return draft, runnable(draft, study.folder)


def _loading_without(study: Study, name: str, files: list[DataFile], reason: str) -> tuple[Draft, Dataset]:
    draft, data = _loading(study.with_role([file.name for file in files], FileRole.UNUSED, reason), name)
    message = f"Left out, as {reason}: {listing([file.label for file in files], 3)}."
    draft.warn("sample-left-out", message, "Run cpdsl new on those files apart, to fit them or to see why.")
    return draft, data


def _holds_data_sets(study: Study) -> bool:
    def is_whole(file: DataFile) -> bool:
        return not is_run(file) if file.holds_arrays else has_keys(file)

    return all(not file.member and is_whole(file) for file in study.loaded)


def _largest_alone(study: Study) -> Study:
    rest = sorted(study.loaded, key=lambda file: file.size)[:-1]
    return study.with_role([file.name for file in rest], FileRole.UNUSED, "it is a smaller data set")


def _loading(study: Study, name: str) -> tuple[Draft, Dataset]:
    """A draft that reads and prepares the data."""
    samples = study.loaded
    given = study.wavelengths.options(study.folder)
    layout = Layout(EEM_MODES, given) if given else layout_of(samples[0], len(samples) > 1)
    if len(layout.modes) > 3 and 1 < len(samples) <= 3 and _holds_data_sets(study):
        return _loading(_largest_alone(study), name)
    layout = with_clearest_signal(layout, samples)
    file, paths = _paths(study)
    is_traces = layout.modes == ["sample", "time"] and (len(samples) > 1 or layout.is_batch)
    options = layout.options | ({"split_names": "_"} if _is_split(study) else {})
    draft = Draft(name, file, layout.modes + ["channel"] * is_traces, options)
    tell_roles(study, draft)
    if isinstance(ends := study.wavelengths.axes.get("excitation"), Between):
        message = (
            f"The files have no excitation wavelengths. Their scatter shows {ends.low:g} to {ends.high:g} nm,"
            " in even steps."
        )
        draft.warn("which-convention", message, "If the instrument's method says otherwise, change axes.")
    tell_of_choices(layout, samples[0], draft)
    if eem_modes(layout.modes):
        prepare_eems(study, draft, paths)
    else:
        ask_for_wavelengths(draft)
        if len(samples) > 1:
            on_one_grid(draft, study.folder)
        if FileRole.BLANK in paths:
            subtract_blank_runs(study, draft, paths[FileRole.BLANK])
        tell_of_lookalikes(study, draft)
    data = prepared(draft, study.folder).datasets["X"]
    if "time" in layout.modes:
        model_runs(draft, data, are_runs=len(samples) > 1 or not samples[0].holds_arrays)
        if len(draft.modes) < len(data.shape):  # traces of reactions, which must share their times
            data = on_one_grid(draft, study.folder)
    if "wavelength" in draft.modes and not draft.added and crop_noisy_ends(draft, data):
        data = prepared(draft, study.folder).datasets["X"]
    return draft, data


def _paths(study: Study) -> tuple[str | list[str], dict[FileRole, str | list[str]]]:
    """Of the samples and of each kind of companion, spelt so that the steps can pair them."""
    roles = set(FileRole) - {
        FileRole.SAMPLE,
        FileRole.CONTROL,
        FileRole.UNCLEAR,
        FileRole.UNUSED,
        FileRole.OTHER_CHANNEL,
    }
    files = {
        role: [each.file for each in study.having(role)]
        for role in FileRole
        if role in roles and study.having(role)
    }
    paired = {
        role: [file.label for file in files.get(role, ())] for role in (FileRole.BLANK, FileRole.ABSORBANCE)
    }
    own, theirs = pairing_wildcards([file.label for file in study.loaded], paired)
    samples = spelling(study.loaded, study.folder, own)
    # Where the samples need a narrower pattern, their partners' * must stand for as little.
    ending = PurePosixPath(samples).stem if isinstance(samples, str) else ""
    if own.startswith("*") and ending.rfind("*") == 0 and ending.endswith(own[1:]):
        theirs = {role: ending.removesuffix(own[1:]) + wildcard[1:] for role, wildcard in theirs.items()}
    return samples, {
        role: spelling(found, study.folder, theirs.get(role, "")) for role, found in files.items()
    }


def _is_split(study: Study) -> bool:
    """The files' names list their samples, and the other files know those by that list."""
    files = study.having(FileRole.SAMPLE, FileRole.CONTROL)
    inner, listed = sample_names(files), sample_names(files, is_split=True)
    if len(inner) != len(listed) or len(inner) == len(study.loaded):
        return False
    others = [each.contents for each in study.having(FileRole.LOG, FileRole.ABSORBANCE)]
    index = NameIndex(
        [name for each in others for names in (each.spectra, *each.columns.values()) for name in names]
    )
    return sum(map(bool, index.find_each(listed))) > sum(map(bool, index.find_each(inner)))


def _complete(draft: Draft, data: Dataset) -> None:
    modes, factors = draft.modes, draft.factors
    if data.values.dtype.kind != "c":
        bounds = ", ".join(f"{factor} >= 0" for factor in factors)
        is_positive = bool(eem_modes(modes) or draft.added) or _negative_share(data) < NEGATIVE_SHARE
        reason = (
            "amounts and spectra cannot be negative"
            if is_positive
            else "off, as much of the data is negative"
        )
        draft.constraints.insert(0, DraftLine(bounds, reason, is_positive))
    if not draft.may_scan:
        return
    reason = "once the rank is chosen: do halves of the data give the same components?"
    draft.analyses.append(
        DraftLine(f"split_half({'sample' if 'sample' in modes else modes[0]})", reason, False)
    )


def _negative_share(data: Dataset) -> float:
    block = np.nan_to_num(next(slabs(data.values))[1])
    return float(np.square(block.clip(max=0)).sum() / (np.square(block).sum() or 1))
