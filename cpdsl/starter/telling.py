"""What a draft says of the files: which were used, which were not, and what had to be guessed."""

import re

from cpdsl.data.readers.files import DataFile
from cpdsl.data.readers.instruments.chromatographs import TOTAL_IONS
from cpdsl.starter.draft import Draft
from cpdsl.starter.file_names import BLANK_WORDS, is_named
from cpdsl.starter.finding import is_run
from cpdsl.starter.layout import Layout
from cpdsl.starter.study import FileRole, Study
from cpdsl.wording import counted, listing


def tell_of_choices(layout: Layout, first: DataFile, draft: Draft) -> None:
    variable = layout.options.get("variable")
    if layout.is_time_guessed:
        draft.remarks.append("An axis of the files has no title. It starts near 0, and is taken as time.")
    if layout.modes[1:] == ["wavelength", "offset"]:
        message = (
            "These are synchronous scans. A fluorophore's band moves with the offset,"
            " so one fluorophore takes several components."
        )
        draft.warn("not-applied", message, "For true spectra, measure emission scans at fixed excitation.")
    if layout.channel == TOTAL_IONS:
        message = "LabSolutions' text has no mass spectrum for each scan, so the total ion current is fitted."
        remedy = "To tell compounds apart by their spectra, export the runs as AIA (.cdf) or mzXML."
        draft.warn("which-variable", message, remedy)
    if layout.signals:
        message = f"The runs hold {listing(layout.signals)}. Only the first is fitted."
        remedy = f"For another, change {'variable' if variable else 'the files'} in a copy of this model."
        draft.warn("which-variable", message, remedy)
    elif variable:
        message = f"{first.path.name} holds several arrays. {variable} is taken as the samples."
        draft.warn("which-variable", message, "If another holds the samples, change variable.")


def tell_of_lookalikes(study: Study, draft: Draft) -> None:
    """Files that are not used, though they are named as blanks or have the samples' format and size."""
    unused, first = [each.file for each in study.having(FileRole.UNUSED)], study.loaded[0]
    if blanks := [file for file in unused if is_named(file, file.path.parent, BLANK_WORDS)]:
        message = (
            f"Named as a blank, and neither fitted nor subtracted: {listing((f.label for f in blanks), 3)}."
        )
        draft.warn("not-applied", message, "Unless the instrument has done so, add subtract_blank.")
    alike = [f for f in unused if f.suffix == first.suffix and f.size > first.size / 2 and f not in blanks]
    if stubs := [
        f.label for f in unused if is_run(f) and f.suffix == first.suffix and f not in alike + blanks
    ]:
        message = f"Left out, as it is far smaller than the other runs: {listing(dict.fromkeys(stubs), 3)}."
        draft.warn("sample-left-out", message, "It may have been stopped early. If it is a sample, add it.")
    if apart := [file.label for file in alike if len(file.path.parts) != len(first.path.parts)]:
        message = f"Left out, as it lies in another folder than most samples: {listing(apart, 3)}."
        draft.warn("sample-left-out", message, "If it is a sample, add it to the files.")


def ask_for_wavelengths(draft: Draft) -> None:
    first, *rest = draft.modes
    if (
        first == "sample"
        and len(rest) == 2
        and set(rest) < {"wavelength", "emission", "excitation", "mode2", "mode3"}
    ):
        message = (
            "The files do not say what their rows or columns are."
            " If they are EEMs, nothing is corrected and the scatter will be fitted."
        )
        remedy = (
            "For EEMs, add the wavelengths to the files and run cpdsl new again;"
            " or name the modes, give axes, and add remove_scatter."
        )
        draft.warn("not-applied", message, remedy)


def tell_roles(study: Study, draft: Draft) -> None:
    used = {role: study.having(role) for role in FileRole if role not in (FileRole.UNCLEAR, FileRole.UNUSED)}
    if sum(map(bool, used.values())) > 1:
        kinds = (
            f"{role.value}, {counted(len(files), 'file') if len(files) > 1 else files[0].file.path.name}"
            for role, files in used.items()
            if files
        )
        draft.remarks.append(f"Found: {'; '.join(kinds)}.")
    if unused := study.having(FileRole.UNUSED):
        draft.remarks.append(
            f"Also found, and not used: {listing(dict.fromkeys(each.file.path.name for each in unused))}"
        )
    for name in [each.file.path.name for each in unused if re.match(r"(?i)conc", each.file.label)][:1]:
        draft.remarks.append(f"To calibrate with {name}, see the example: cpdsl new --template calibration")
    if failed := [each.file.path.name for each in unused if each.contents.lacks_wavelengths]:
        message = f"Left out, as emission is only numbered and has no wavelengths: {listing(failed, 3)}."
        draft.warn("not-applied", message, "Export or measure it again.")
    if spoilt := [each.file.label for each in study.having(FileRole.SPOILT_BLANK)]:
        message = f"Not used as a blank, as it fluoresces like a sample: {listing(spoilt, 3)}."
        draft.warn("doubtful-blank", message, "If it is the samples' own medium, add it to subtract_blank.")
    if damaged := _unreadable(study):
        message = f"Left out, as it lies among the EEMs but cannot be read as one: {listing(damaged, 3)}."
        draft.warn("sample-left-out", message, "To see why, run cpdsl new on that file alone.")
    if doubtful := [each.file.path.name for each in study.having(FileRole.UNCLEAR)]:
        message = f"No correction uses {listing(doubtful, 3)}: it is not clear what spectra these are."
        draft.warn("not-applied", message, "If they are absorbance or correction curves, add the step.")
    for log in study.having(FileRole.LOG):
        if twins := [
            each.file.path.name
            for each in unused
            if each.contents.columns.keys() == log.contents.columns.keys()
        ]:
            message = (
                f"{log.file.path.name} is taken as the log, though {listing(twins, 3)} has the same columns."
            )
            draft.warn("which-log", message, "If that is the wrong one, change sample_log.")
    if others := study.having(FileRole.OTHER_CHANNEL):
        names = listing((each.file.label for each in others), 3)
        message = f"Each channel has files of its own, and only one is fitted. Left out: {names}."
        draft.warn("which-variable", message, "For another channel, run cpdsl new on its files.")
    if any(each.file.member for each in study.having(FileRole.CONTROL)):
        message = "The blanks are inside the zip, so they are not subtracted."
        draft.warn("not-applied", message, "Unpack it, and run cpdsl new on the folder.")


def _unreadable(study: Study) -> list[str]:
    samples = [each.file for each in study.having(FileRole.SAMPLE) if each.contents.eems]
    samples = samples if len(samples) > 1 else []  # one file with all of them lies among no others
    kinds, least = {(f.path.parent, f.suffix) for f in samples}, min((f.size for f in samples), default=0)
    return [
        each.file.path.name
        for each in study.having(FileRole.UNUSED)
        if not (each.contents.eems or each.contents.spectra or each.contents.lacks_wavelengths)
        and (each.file.path.parent, each.file.suffix) in kinds
        and each.file.size > least / 4
    ]
