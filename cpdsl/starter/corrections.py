"""The corrections that a study's files allow, and that its EEMs have not had yet."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from cpdsl.data.prepare.dilution import DILUTION
from cpdsl.data.raman import raman_peak
from cpdsl.data.readers.context import Context, LoadRequest
from cpdsl.data.readers.formats import read_arrays
from cpdsl.errors import CpdslError, Diagnostic
from cpdsl.starter.draft import Draft, DraftLine, written
from cpdsl.starter.study import FileRole, Study, StudyFile
from cpdsl.starter.water import Levels, distance_from_true_raman
from cpdsl.wording import counted, listing

CURVES = {"emission": FileRole.EMISSION_CURVE, "excitation": FileRole.EXCITATION_CURVE}
BASELINE = (680, 700)  # nm at which dissolved matter absorbs nothing
OFFSET = 0.01  # absorbance there that is worth taking off: it changes the signal by 2%
STEP = 0.04  # absorbance that may be taken for zero beyond the end of a spectrum: 5% of the signal
SAME_BLANKS = 1.25  # the ratio of Raman peaks within which blanks of several days may be averaged
FEW = 1 / 3  # of the samples; if more lack what a correction needs, none gets it


def _levels(files: list[StudyFile]) -> list[Levels]:
    return [each.contents.levels for each in files if each.contents.levels]


def _spectra(study: Study, role: FileRole) -> list[tuple[np.ndarray, np.ndarray]]:
    return [spectrum for each in study.having(role) for spectrum in each.contents.spectra.values()]


def covered(study: Study, mode: str) -> tuple[float, float]:
    """The wavelengths for which every correction is known."""
    curves = [at[factors > 0] for at, factors in _spectra(study, CURVES[mode]) if (factors > 0).any()]
    starts = [at[0] for at in (*curves, *(at for at, _ in _spectra(study, FileRole.ABSORBANCE)))]
    return max(starts, default=0), min((at[-1] for at in curves), default=np.inf)


class Corrections:
    """Each method gives its step, if the study has the files for it."""

    def __init__(self, study: Study, draft: Draft, paths: dict[FileRole, str | list[str]]) -> None:
        self.study, self.draft = study, draft
        self.paths = {role: written(path) for role, path in paths.items()}
        self.contents = [each.contents for each in study.having(FileRole.SAMPLE)]
        self.count = sum(len(each.eems) or 1 for each in self.contents)
        self.few = int(FEW * self.count)
        self.solvent_shift: float | None = None  # per cm, once a trial has shown that the blanks are no water
        self.cloudy: Diagnostic | None = None  # once a trial has shown spoilt measurements
        self.samples, self.blanks = (
            _levels(study.having(role)) for role in (FileRole.SAMPLE, FileRole.BLANK)
        )

    @property
    def is_rescaled(self) -> bool:
        """No sample is much less noisy than water on the same instrument, unless it has been divided."""
        noise = [np.median([each.noise for each in group]) for group in (self.samples, self.blanks) if group]
        return all(each.is_normalised for each in self.contents) or (
            len(noise) == 2 and noise[0] < noise[1] / 5
        )

    @property
    def is_subtracted(self) -> bool:
        """Their headers say so, or they lack the blanks' Raman peak, which their noise could not hide."""
        if all(each.is_subtracted for each in self.contents):
            return True
        peak = np.median([each.raman for each in self.blanks]) if self.blanks else np.nan
        quiet = [each for each in self.samples if each.fluorescence < 30 * peak and each.noise < peak / 2]
        if not quiet:
            return all(file.label.endswith("PEM") for file in self.study.loaded)
        return bool(max(each.raman for each in quiet) < peak / 2)

    def sample_log(self) -> list[DraftLine]:
        if FileRole.LOG not in self.paths:
            return []
        sheets = list(self.study.having(FileRole.LOG)[0].contents.tables)
        sheet = f", sheet={written(sheets[0])}" if len(sheets) > 1 else ""
        reason = "a row for each sample; its columns go beside the scores"
        return [DraftLine(f"sample_log({self.paths[FileRole.LOG]}{sheet})", reason)]

    def finds_cloudy(self, diagnostics: Iterable[Diagnostic]) -> bool:
        """Where most samples are cloudy, that is their nature and no mishap."""
        found = (each for each in diagnostics if each.code == "stray-baseline")
        self.cloudy = next((each for each in found if 2 * len(each.samples) < self.count), None)
        return self.cloudy is not None

    def exclude_cloudy(self) -> list[DraftLine]:
        if not self.cloudy:
            return []
        message = f"{self.cloudy.message} The fit leaves them out."
        self.draft.warn("sample-left-out", message, "Measure them again. To fit them, remove that exclude.")
        names = written(list(self.cloudy.samples))
        return [DraftLine(f"exclude(sample={names})", "their absorbance shows bubbles or particles")]

    def correct_spectra(self) -> list[DraftLine]:
        found = {mode: self.paths[role] for mode, role in CURVES.items() if role in self.paths}
        if not found:
            text = 'correct_spectra(emission="FILE", excitation="FILE")'
            return [
                DraftLine(text, "no curves were found; needed unless the instrument has applied them", False)
            ]
        line = DraftLine(
            f"correct_spectra({', '.join(f'{mode}={path}' for mode, path in found.items())})", ""
        )
        before, after = self._distances_from_true_raman()
        if after < before:
            line.comment = f"the blanks' Raman peaks are {before:.0%} off without these, {after:.0%} with"
        elif after > before or self.is_rescaled:
            reason = "The EEMs seem to be corrected already: the curves would bend water's Raman peaks."
            self.draft.switch_off(line, reason, "If they are not, switch it on.")
        else:
            line.comment = "the instrument's response"
            message = "The correction curves are applied. No blank shows if the instrument has done so."
            self.draft.warn("which-convention", message, "If it has, remove correct_spectra.")
        return [line]

    def _distances_from_true_raman(self) -> tuple[float, float]:
        if not self.blanks or not self.blanks[0].is_solvent:
            return np.nan, np.nan
        excitation, heights = self.blanks[0].raman_course
        corrected = heights
        emission = raman_peak(excitation, self.blanks[0].shift)
        for role, at in zip(CURVES.values(), (emission, excitation), strict=True):
            for curve in _spectra(self.study, role)[:1]:
                corrected = corrected * np.interp(at, *curve)
        return distance_from_true_raman(excitation, heights), distance_from_true_raman(excitation, corrected)

    def correct_inner_filter(self, longest: float) -> list[DraftLine]:
        if FileRole.ABSORBANCE not in self.paths:
            return []
        spectra = _spectra(self.study, FileRole.ABSORBANCE)
        options, reasons = (
            [self.paths[FileRole.ABSORBANCE]],
            ["for a 1 cm cell, unless the log gives the path length"],
        )
        flat = [values[(at >= BASELINE[0]) & (at <= BASELINE[1])] for at, values in spectra]
        if flat and all(map(len, flat)) and (offset := max(abs(np.mean(part)) for part in flat)) > OFFSET:
            options.append("baseline={}..{}".format(*BASELINE))
            reasons.append(f"the spectra are offset by up to {offset:.2g}")
        if (end := min((at[-1] for at, _ in spectra), default=np.inf)) < longest:
            last = max(values[-1] for _, values in spectra)
            options.append("zero_beyond=true")
            reasons.append(f"absorbance ends at {end:g} nm, where it is at most {last:.2g}")
            if last > STEP and end < BASELINE[0]:
                options.append(f"baseline={end - 6:g}..{end:g}")
                reasons.append("that is taken off, or the emission spectra would have a step there")
                message = (
                    f"The absorbance ends at {end:g} nm, where it is still up to {last:.2g}. That much is not"
                    f" corrected, so the scores of the darkest samples may be {1 - 10**-last:.0%} too low."
                )
                self.draft.warn(
                    "not-applied", message, "Measure absorbance over the whole range of emission."
                )
        line = DraftLine(f"correct_inner_filter({', '.join(options)})", "; ".join(reasons), may_lose=self.few)
        is_named = all(
            re.search(r"(?i)(?<![a-z])ife(?![a-z])|processed", file.label) for file in self.study.loaded
        )
        if self.is_rescaled or is_named:
            reason = "The EEMs have been processed, and that usually includes this correction."
            self.draft.switch_off(line, reason, "If it did not, switch it on.")
        elif len(spectra) == 1 < self.count:
            reason = f"There is one absorbance spectrum for {self.count} samples."
            self.draft.switch_off(line, reason, "Add the others. If it holds for all of them, switch it on.")
        elif self.is_subtracted:
            message = "These EEMs are blank-subtracted, and do not show if the inner filter was corrected."
            self.draft.warn("which-convention", message, "If it was, remove correct_inner_filter.")
        return [line]

    def subtract_blank(self, average: bool) -> list[DraftLine]:
        if FileRole.BLANK not in self.paths:
            return self._subtract_blank_array()
        files = self.study.having(FileRole.BLANK)
        which = f"{counted(len(files), 'blank')}: {listing((each.file.label for each in files), 2)}"
        line = DraftLine(
            f"subtract_blank({self._blanks(average)})",
            which + "; no name or log pairs them, and they agree" * average,
            may_lose=self._few_without_blank,
        )
        if self.is_subtracted or self.is_rescaled:
            line.is_on, line.comment = (
                False,
                "off: the samples have had this already",
            )
            self.draft.remarks.append("The blanks have already been subtracted from these EEMs.")
        elif dirty := [each.file.label for each in files if (own := each.contents.levels) and own.is_dirty]:
            message = f"Subtracted as a blank, though it fluoresces like a sample: {listing(dirty, 3)}."
            self.draft.warn(
                "doubtful-blank", message, "If it is a sample, rename it and run cpdsl new again."
            )
        return [line]

    def _subtract_blank_array(self) -> list[DraftLine]:
        """Where the samples are one array of a file, such as S1Sample, and the blanks are another."""
        own = self.draft.options.get("variable", "")
        names = dict.fromkeys(re.sub("(?i)sample", word, own) for word in ("Blank", "blank"))
        for name in (name for name in names if name != own):
            with suppress(CpdslError):
                request = LoadRequest(Context(self.study.folder), options={"variable": name})
                read_arrays(self.study.loaded[0], 3, request)
                text = f"subtract_blank({written(self.draft.file)}, variable={written(name)})"
                return [DraftLine(text, "the blanks are another array of the same file")]
        return []

    def _blanks(self, average: bool) -> str:
        return self.paths[FileRole.BLANK] + ", average=true" * average

    @property
    def _few_without_blank(self) -> int:
        """No sample need go where the mean of the blanks serves."""
        return 0 if self.blanks_agree else self.few

    @property
    def blanks_agree(self) -> bool:
        """A spoilt blank's Raman peak still shows whether its samples were measured like the others."""
        peaks = [each.raman for each in _levels(self.study.having(FileRole.BLANK, FileRole.SPOILT_BLANK))]
        return (
            len(peaks) > 1
            and all(each.fluorescence < each.raman for each in self.blanks)
            and max(peaks) < SAME_BLANKS * min(peaks)
        )

    def raman_units(self, average: bool) -> list[DraftLine]:
        role = FileRole.BLANK if FileRole.BLANK in self.paths else FileRole.RAMAN_SCAN
        if role not in self.paths:
            return []
        water = self._blanks(average) if role is FileRole.BLANK else self.paths[role]
        line = DraftLine(
            f"raman_units({water})",
            "by water's Raman peak at 350 nm; add baseline=true for areas as in drEEM",
            may_lose=self._few_without_blank,
        )
        if self.solvent_shift:
            reason = f"The blank is not water: its Raman band is at {self.solvent_shift:.0f} per cm."
            self.draft.switch_off(line, reason, "For Raman units, give it a scan of water from the same day.")
        elif self.is_rescaled:
            line.is_on, line.comment = False, "off: the samples are already on another scale than the blanks"
            self.draft.remarks.append("These EEMs have already been normalised.")
        return [line]

    def undilute(self) -> list[DraftLine]:
        headers = (name for each in self.study.having(FileRole.LOG) for name in each.contents.columns)
        if not any(re.search(DILUTION.headers, name, re.IGNORECASE) for name in headers):
            return []
        return [DraftLine("undilute()", "by the log", may_lose=self.few)]
