"""Which blank, absorbance spectrum or number belongs to each sample: by the sample log, or by name."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from cpdsl.data.prepare.names import Names, file_name
from cpdsl.data.prepare.sample_log import Role, log_cells, log_column
from cpdsl.data.prepare.work import Work
from cpdsl.data.readers.names import listing
from cpdsl.errors import mistake, suggest


@dataclass(frozen=True)
class Partners:
    """The blanks or the absorbance spectra that a step was given."""

    source: str  # a file pattern, or the name of a known
    labels: Sequence[str]
    files: Sequence[str] = ()


def pair(work: Work, partners: Partners, role: Role, column: str | None) -> tuple[np.ndarray, str]:
    """The partner of each sample, and a note on how it was found."""
    named = log_column(work, role, column)
    if named is not None:
        wanted, how = log_cells(work, named), f"by the log's column {named}"
        index = Names(partners.labels)
        found = [index.find(name)[1] for name in wanted]
    elif len(partners.labels) == 1 and (role.may_be_shared or not re.search(r"[*?]", partners.source)):
        return np.zeros(work.data.shape[work.sample], dtype=int), f"{partners.labels[0]} for every sample"
    else:
        wanted = list(work.sample_names())
        found, how = _by_name(work, partners, role)
    samples = work.sample_names()
    if unpaired := [sample for sample, rows in enumerate(found) if len(rows) != 1]:
        first = unpaired[0]
        which = [samples[s] + (f" (the log names {wanted[s]})" if named else "") for s in unpaired]
        message = f"No {role.name} in {partners.source} belongs to {listing(which)}."
        remedy = "Add it, or exclude the sample before this step." + (
            ""
            if named
            else f' Where the names differ, pair them in a sample_log("FILE") with a column {role.header}.'
        )
        if alike := " or ".join(partners.labels[row] for row in found[first]):
            message = f"The {role.name} of {which[0]} could be {alike}."
            remedy = "Keep one of them, or write its name exactly."
        elif named and (nearest := suggest(file_name(wanted[first]), partners.labels)):
            remedy = nearest
        work.cannot_prepare(unpaired, mistake("no-partner", message, remedy))
    rows = np.array([own[0] for own in found if len(own) == 1])
    return rows, f"{how}: {_pairings(work.sample_names(), [partners.labels[row] for row in rows])}"


def _by_name(work: Work, partners: Partners, role: Role) -> tuple[list[list[int]], str]:
    """One rule pairs all the samples: the first that pairs any."""
    samples = work.sample_names()
    everyone = work.axes_as_read[work.sample].names()
    origins = work.origins[work.sample]
    found = Names(partners.labels).find_each(everyone)
    if any(found):
        return [found[origin] for origin in origins], "by name"
    stems = Names(_starred(partners.labels, [partners.source]))
    found = stems.find_each(_starred(everyone, work.around.patterns))
    if any(found) or not role.may_be_shared:
        return [found[origin] for origin in origins], "by name"
    folders = _folders(partners.labels, partners.files)
    found = [
        [row for row, other in enumerate(folders) if folder and other == folder]
        for folder in _folders(samples, work.around.sample_files)
    ]
    return [rows if len(rows) == 1 else [] for rows in found], "by folder"


def _starred(labels: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """What the * stands for in each name: s1 in s1PEM under *PEM.dat, and in s1ABS under *ABS.dat."""
    for pattern in patterns:
        before, star, after = file_name(pattern).partition("*")
        shape = re.compile(f"{re.escape(before)}(.+){re.escape(after)}", re.IGNORECASE)
        matches = [shape.fullmatch(label) for label in labels]
        if star and (before or after) and all(matches):
            return [match[1] for match in matches if match]
    return list(labels)


def _folders(labels: Sequence[str], files: Sequence[str]) -> list[PurePath | None]:
    index = Names(files)
    found = (index.find(label)[1] for label in labels)
    return [PurePath(files[rows[0]]).parent if len(rows) == 1 else None for rows in found]


def _pairings(samples: Sequence[str], partners: Sequence[str]) -> str:
    uses = Counter(partners)
    if len(samples) > 12 >= len(uses):
        return ", ".join(f"{partner} for {count} samples" for partner, count in uses.items())
    return listing([f"{partner} for {sample}" for sample, partner in zip(samples, partners, strict=True)], 12)
