"""A study: each file that was found, with the part that it plays. Roles can be changed before drafting."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from cpdsl.data.readers.files import DataFile
from cpdsl.errors import mistake, suggest
from cpdsl.starter.contents import Contents
from cpdsl.starter.wavelengths import Wavelengths


class FileRole(Enum):
    SAMPLE = "sample"
    CONTROL = "control"  # water that was run as a sample: loaded with them, and excluded from the fit
    BLANK = "blank"
    SPOILT_BLANK = "spoilt blank"
    ABSORBANCE = "absorbance"
    RAMAN_SCAN = "Raman scan"
    EMISSION_CURVE = "emission correction"
    EXCITATION_CURVE = "excitation correction"
    WAVELENGTHS = "wavelengths"
    LOG = "sample log"
    OTHER_CHANNEL = "other channel"
    UNCLEAR = "unclear"  # not used, though it may be a correction
    UNUSED = "not used"


@dataclass(frozen=True)
class StudyFile:
    file: DataFile
    role: FileRole
    reason: str  # why it has that role, for the user
    contents: Contents


@dataclass(frozen=True)
class Study:
    folder: Path  # where the model will be, and its paths count from
    files: tuple[StudyFile, ...]
    wavelengths: Wavelengths = field(default_factory=Wavelengths)

    def having(self, *roles: FileRole) -> list[StudyFile]:
        return [each for each in self.files if each.role in roles]

    @property
    def loaded(self) -> list[DataFile]:
        return [each.file for each in self.having(FileRole.SAMPLE, FileRole.CONTROL)]

    def with_role(self, names: Collection[str], role: FileRole, reason: str = "as you said") -> Study:
        """`names` are those of `StudyFile.file.name`."""
        chosen, known = set(names), [each.file.name for each in self.files]
        if unknown := sorted(chosen.difference(known)):
            raise mistake(
                "file-not-found", f"{unknown[0]} is not among the files.", suggest(unknown[0], known)
            )
        files = (
            replace(each, role=role, reason=reason) if each.file.name in chosen else each
            for each in self.files
        )
        return replace(self, files=tuple(files))
