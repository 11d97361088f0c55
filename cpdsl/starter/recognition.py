"""Which files of a study are the samples, and which go with them: by content first, and by name second."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cpdsl.data.prepare.blanks import BLANK
from cpdsl.data.prepare.dilution import DILUTION
from cpdsl.data.prepare.names import NameIndex
from cpdsl.data.prepare.sample_log import rows_of_samples
from cpdsl.data.readers import eem_modes
from cpdsl.data.readers.files import DataFile
from cpdsl.data.readers.loading import names_in_file_name
from cpdsl.errors import CpdslError
from cpdsl.starter.contents import Columns, Contents, contents_of
from cpdsl.starter.file_names import (
    ABSORBANCE_WORDS,
    BLANK_WORDS,
    CURVE_WORDS,
    EMISSION_CURVE_WORDS,
    EXCITATION_CURVE_WORDS,
    MAYBE_BLANK_WORDS,
    PROCESSED_WORDS,
    is_named,
    lesser_exports,
)
from cpdsl.starter.finding import bulk_of, files_in, small_ones_like
from cpdsl.starter.layout import layout_of
from cpdsl.starter.patterns import endings
from cpdsl.starter.runs import with_runs_told_apart
from cpdsl.starter.study import FileRole, Study, StudyFile
from cpdsl.starter.wavelengths import Wavelengths, missing_wavelengths


def recognise(path: str, folder: Path) -> Study:
    """`path` counts from the working directory, and `folder` is where the model will be."""
    return roles_of(files_in(path), folder)


def roles_of(found: Sequence[DataFile], folder: Path) -> Study:
    top = Path(os.path.commonpath([file.path.parent for file in found]))
    bulk = bulk_of(found)
    has_own = len(found) > 1 and _holds_eems(bulk)
    given = Wavelengths() if has_own else missing_wavelengths(found, bulk)
    if not (has_own or given.axes):
        return with_runs_told_apart(Study(folder, tuple(_by_size(found, bulk, top))), top)
    largest = max(file.size for file in bulk)
    study = Study(folder, tuple(_by_content(file, top, largest, given) for file in found), given)
    copies = _in_copied_folders(study)
    study = study.with_role(copies, FileRole.UNUSED, "its folder is a copy of another")
    bulk = bulk_of([file for file in found if file.name not in copies])
    study = _with_one_kind_of_eem(study, bulk, top)
    study = _with_log(study, top)
    return _with_spoilt_blanks(_with_controls(_with_blanks(study, top)))


def _holds_eems(bulk: Sequence[DataFile]) -> bool:
    for file in sorted(bulk, key=lambda file: -file.size)[:3]:
        with suppress(CpdslError):
            if eem_modes(layout_of(file, is_one_of_many=True).modes):
                return True
    return False


def _by_size(files: Sequence[DataFile], bulk: Sequence[DataFile], top: Path) -> list[StudyFile]:
    """A table of concentrations or a list of names is far smaller than the measurements beside it."""
    bulk = [*bulk, *small_ones_like(bulk, files)]
    plain = {file.name for file in bulk if file.member or not is_named(file, top, BLANK_WORDS)}
    samples = plain or {file.name for file in bulk}
    return [
        StudyFile(file, FileRole.SAMPLE, "it is like most of the data", Contents())
        if file.name in samples
        else StudyFile(file, FileRole.UNUSED, "it is a blank, or unlike most of the data", Contents())
        for file in files
    ]


def _by_content(file: DataFile, top: Path, largest: int, given: Wavelengths) -> StudyFile:
    if file.path.absolute() in given.axes.values():
        return StudyFile(
            file, FileRole.WAVELENGTHS, "it lists the wavelengths that the EEMs lack", Contents()
        )
    contents = contents_of(file, given.options(file.path.parent.resolve()))
    role, reason = FileRole.UNUSED, "it holds no EEM, spectrum or log of these samples"
    if contents.eems:
        role, reason = FileRole.SAMPLE, "it holds an EEM"
    elif contents.spectra and file.label.endswith("PCT"):
        reason = "it is an Aqualog's transmittance"
    elif len(contents.spectra) == 1 or (contents.spectra and is_named(file, top, ABSORBANCE_WORDS)):
        role, reason = _role_of_spectrum(file, top, *next(iter(contents.spectra.values())))
    elif contents.spectra and is_named(file, top, CURVE_WORDS):
        role, reason = FileRole.UNCLEAR, "it is named as a correction, and holds several curves"
    elif (
        not contents.spectra
        and is_named(file, top, f"{ABSORBANCE_WORDS}|{CURVE_WORDS}|raman")
        and file.size < largest / 2
    ):
        role, reason = FileRole.UNCLEAR, "it is named as a spectrum, and cannot be read as one"
    return StudyFile(file, role, reason, contents)


def _role_of_spectrum(file: DataFile, top: Path, at: np.ndarray, values: np.ndarray) -> tuple[FileRole, str]:
    """Absorbance dies away towards long wavelengths, and a correction factor does not."""
    far, peak = np.nanmedian(values[-len(values) // 4 :]), at[np.nanargmax(values * (at > 370))]
    if 385 < peak < 410 and np.nanmedian(values[at > 370]) < np.nanmax(values[at > 370]) / 3 and at[0] > 300:
        return FileRole.RAMAN_SCAN, "it is one scan over water's Raman peak"
    if far < 0.5 and np.nanmax(values) <= 10 and not (is_named(file, top, CURVE_WORDS) and far > 0.05):
        return FileRole.ABSORBANCE, "it is a spectrum that dies away towards long wavelengths"
    if is_named(file, top, CURVE_WORDS):
        if is_named(file, top, EXCITATION_CURVE_WORDS) != (
            is_emission := is_named(file, top, EMISSION_CURVE_WORDS)
        ):
            role = FileRole.EMISSION_CURVE if is_emission else FileRole.EXCITATION_CURVE
            return role, "it is a curve of factors, named for that side"
    elif is_named(file, top, ABSORBANCE_WORDS) and np.nanmedian(values) <= 10:
        return FileRole.ABSORBANCE, "it is a spectrum, and named as absorbance"
    return FileRole.UNCLEAR, "it is a spectrum, but of no kind that can be told"


def _names(files: Sequence[StudyFile]) -> list[str]:
    return [each.file.name for each in files]


def _in_copied_folders(study: Study) -> set[str]:
    """Analysts keep renamed copies of their exports. The folder nearest the top is taken for the original."""
    folders = defaultdict(list)
    for each in study.having(FileRole.SAMPLE, FileRole.ABSORBANCE):
        levels, spectra = each.contents.levels, each.contents.spectra.values()
        size = levels.fluorescence if levels else sum(np.interp(300, *spectrum) for spectrum in spectra)
        folders[each.file.path.parent].append((each.file.name, (each.file.label[:3], f"{size:.5g}")))
    seen: set[tuple[str, str]] = set()
    copies: set[str] = set()
    for folder in sorted(folders, key=lambda folder: (len(folder.parts), -len(folders[folder]), folder)):
        marks = {mark for _, mark in folders[folder]}
        if len(marks) > 1 and len(marks & seen) > 0.8 * len(marks):
            copies |= {name for name, _ in folders[folder]}
        seen |= marks
    return copies


def _with_one_kind_of_eem(study: Study, bulk: Sequence[DataFile], top: Path) -> Study:
    # One that cannot be read alone may be readable among the others. If not, the user is told why.
    in_bulk = {file.name for file in bulk}
    unread = [each for each in study.having(FileRole.UNUSED) if each.file.name in in_bulk]
    sizes = [each.file.size for each in study.having(FileRole.SAMPLE)]
    unread = [each for each in unread if not (sizes and each.contents.lacks_wavelengths)]
    alike = [each for each in unread if not sizes or min(sizes) * 0.8 < each.file.size < max(sizes) * 1.25]
    study = study.with_role(_names(alike), FileRole.SAMPLE, "it is like the files of EEMs")
    lesser = lesser_exports(
        [each.file for each in study.files if each.role is FileRole.SAMPLE or each.contents.lacks_wavelengths]
    )
    study = study.with_role([file.name for file in lesser], FileRole.UNUSED, "it is another export of an EEM")
    eems = study.having(FileRole.SAMPLE)
    copies = [each for each in eems if each.file.name not in in_bulk and not _may_be_blank(each, top)]
    if len(copies) < len(eems):
        # The blanks and absorbance that lie with those are theirs.
        kept = {each.file.path.parent for each in eems if each.file.name in in_bulk}
        theirs = {each.file.path.parent for each in copies} - kept
        beside = study.having(FileRole.SAMPLE, FileRole.ABSORBANCE)
        copies += [each for each in beside if each.file.path.parent in theirs]
        study = study.with_role(
            _names(copies), FileRole.UNUSED, "it is in another format or place than most EEMs"
        )
    eems = study.having(FileRole.SAMPLE)
    processed = [
        each for each in eems if each.contents.is_subtracted or is_named(each.file, top, PROCESSED_WORDS)
    ]
    raw = [
        each.file.label
        for each in eems
        if each not in processed and not is_named(each.file, top, BLANK_WORDS)
    ]
    if processed and endings(raw, [each.file.label for each in processed]):
        return study.with_role(_names(processed), FileRole.UNUSED, "its raw EEM is there too")
    return study


def _may_be_blank(each: StudyFile, top: Path) -> bool:
    levels = each.contents.levels
    return bool(levels and levels.is_solvent) or is_named(
        each.file, top, "|".join([BLANK_WORDS, *MAYBE_BLANK_WORDS])
    )


def sample_names(files: Sequence[StudyFile], is_split: bool = False) -> list[str]:
    """As the files have them, or as their own names list them."""
    return [
        name
        for each in files
        for name in (
            names_in_file_name(each.file, "_") if is_split else each.contents.eems or [each.file.label]
        )
    ]


def _with_log(study: Study, top: Path) -> Study:
    """The table that names most of the samples. It also says which EEMs are blanks."""
    likely = [each for each in study.having(FileRole.SAMPLE) if not is_named(each.file, top, BLANK_WORDS)]
    spellings = [sample_names(likely)]
    if any(len(each.contents.eems) > 1 for each in likely):
        spellings.append(sample_names(likely, is_split=True))

    def merit(columns: Columns) -> tuple[bool, bool, int, int]:
        found = (rows_of_samples(columns, names).values() for names in spellings)
        count = max((sum(len(own) == 1 for own in rows) for each in found for rows in each), default=0)
        has_dilution = any(re.search(DILUTION.headers, name, re.IGNORECASE) for name in columns)
        return len(columns) > 1 and 3 * count > len(spellings[0]), has_dilution, count, len(columns)

    tables = [(each, sheet) for each in study.having(FileRole.UNUSED) for sheet in each.contents.tables]
    merits = [merit(each.contents.tables[sheet]) for each, sheet in tables]
    if not tables or not max(merits)[0]:
        return study
    log, sheet = tables[merits.index(max(merits))]
    columns = log.contents.tables[sheet]
    found = StudyFile(
        log.file,
        FileRole.LOG,
        "a column of it names the samples",
        Contents(tables={sheet: columns, **log.contents.tables}),
    )
    study = replace(study, files=tuple(found if each is log else each for each in study.files))
    cells = NameIndex(
        [cell for name in columns if re.search(BLANK.headers, name, re.I) for cell in columns[name]]
    )
    blanks = [each for each in study.having(FileRole.SAMPLE) if cells.find(each.file.label)[1]]
    return study.with_role(_names(blanks), FileRole.BLANK, "the log names it as a blank")


def _with_blanks(study: Study, top: Path) -> Study:
    """Name and content together come first. Either alone must be unmistakable."""
    eems = study.having(FileRole.SAMPLE)
    known = [each.contents.levels.fluorescence for each in eems if each.contents.levels]
    faint = np.quantile(known, 0.75) / 20 if known else 0

    def is_water(each: StudyFile) -> bool:
        levels = each.contents.levels
        return bool(levels and (levels.is_solvent or levels.fluorescence < faint))

    # Where fluorescent samples are called tap water and river water, that word marks no blank.
    bright = [each.file for each in eems if not is_water(each)]
    hints = [hint for hint in MAYBE_BLANK_WORDS if not any(is_named(file, top, hint) for file in bright)]
    named = [
        each for each in eems if is_water(each) and is_named(each.file, top, "|".join([BLANK_WORDS, *hints]))
    ]
    # One of a series of blanks is a blank, however dirty.
    clean = {re.sub(r"\d+", "", each.file.label) for each in named}
    named += (
        each
        for each in eems
        if not is_water(each)
        and re.sub(r"\d+", "", each.file.label) in clean
        and is_named(each.file, top, BLANK_WORDS)
    )
    # So is each sample's own: s1BEM beside s1SEM.
    called = [each for each in eems if is_named(each.file, top, BLANK_WORDS)]
    if endings(
        [each.file.label for each in eems if each not in called], [each.file.label for each in called]
    ):
        named += (each for each in called if each not in named)
    # Sample 4 is a sample like Sample 3, however clean.
    series = Counter(re.sub(r"\d+", "", file.label) for file in bright)
    pure = [each for each in eems if each.contents.levels and each.contents.levels.is_pure_solvent]
    pure = [each for each in pure if re.sub(r"\d+", "", each.file.label) not in series]
    choices = [
        (named, "it is named as a blank, and hardly fluoresces"),
        ([each for each in eems if is_named(each.file, top, BLANK_WORDS)], "it is named as a blank"),
        (pure * (2 * len(pure) <= len(eems)), "it shows a solvent's Raman scatter and nothing else"),
    ]
    if study.having(FileRole.BLANK):
        choices = choices[:1]
    blanks, reason = next((choice for choice in choices if 0 < len(choice[0]) < len(eems)), ([], ""))
    packed = [each for each in blanks if each.file.member]
    homes = {each.file.path.parent for each in eems if each not in blanks}
    strays = [each for each in blanks if each.file.path.parent not in homes]
    study = study.with_role(_names(blanks), FileRole.BLANK, reason)
    if 2 * len(strays) < len(blanks):
        study = study.with_role(_names(strays), FileRole.UNUSED, "most blanks lie with the samples")
    return study.with_role(_names(packed), FileRole.CONTROL, "it is named as a blank, and is in a zip")


def _with_spoilt_blanks(study: Study) -> Study:
    """Where most blanks fluoresce, they are a medium that is meant to be subtracted."""
    blanks = study.having(FileRole.BLANK)
    dirty = [each for each in blanks if each.contents.levels and each.contents.levels.is_dirty]
    few = _names(dirty) * (2 * len(dirty) < len(blanks))
    return study.with_role(few, FileRole.SPOILT_BLANK, "it fluoresces like a sample, and most blanks do not")


def _with_controls(study: Study) -> Study:
    """Where each sample has a blank of its own, so has a vial of water that was run as a sample."""
    blanks = study.having(FileRole.BLANK)
    labels = {each.file.label for each in blanks}
    if not (ends := endings([file.label for file in study.loaded], list(labels))):
        return study
    vials = [
        each
        for each in blanks
        if each.file.label.endswith(ends[0])
        and each.file.label.removesuffix(ends[0]) + ends[1] in labels - {each.file.label}
    ]
    return study.with_role(
        _names(vials), FileRole.CONTROL, "it is water, run as a sample with a blank of its own"
    )
