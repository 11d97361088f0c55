"""Which blank, absorbance spectrum or number belongs to each sample: by the sample log, or by name."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from cpdsl.data.prepare.names import Names, file_name
from cpdsl.data.prepare.sample_log import Role, log_cells, log_column
from cpdsl.data.prepare.work import Work
from cpdsl.errors import mistake, suggest
from cpdsl.wording import listing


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
    else:
        wanted = list(work.sample_names())
        found, how = _by_name(work, partners, role)
        is_one_file = partners.source in work.around.knowns or os.path.isfile(
            work.around.context.folder / partners.source
        )
        if len(partners.labels) == 1 and (is_one_file or (role.may_be_shared and not how)):
            return np.zeros(len(wanted), dtype=int), f"{partners.labels[0]} for every sample"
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
        if len(partners.labels) == 1 and not named:
            remedy += f" To use {partners.labels[0]} for every sample, write its path in full."
        if alike := " or ".join(partners.labels[row] for row in found[first]):
            message = f"The {role.name} of {which[0]} could be {alike}."
            remedy = "Keep one of them, or write its name exactly."
        elif named and (nearest := suggest(file_name(wanted[first]), partners.labels)):
            remedy = nearest
        work.cannot_prepare(unpaired, mistake("no-partner", message, remedy))
    rows = np.array([own[0] for own in found if len(own) == 1])
    return rows, f"{how}: {_pairings(work.sample_names(), [partners.labels[row] for row in rows])}"


def _by_name(work: Work, partners: Partners, role: Role) -> tuple[list[list[int]], str]:
    """One rule pairs all the samples: the first that pairs any. Its name is empty if none does."""
    names, files = work.axes_as_read[work.sample].names(), work.around.sample_files

    def by_folder() -> list[list[int]]:
        within = defaultdict(list)
        for row, folder in enumerate(_folders(partners.labels, partners.files)):
            within[folder].append(row)
        return [
            within[folder] if folder and len(within[folder]) == 1 else [] for folder in _folders(names, files)
        ]

    def rules() -> Iterator[tuple[list[list[int]], str]]:
        yield Names(partners.labels).find_each(names), "by name"
        stems = Names(_starred(partners.labels, [partners.source]))
        yield stems.find_each(_starred(names, work.around.patterns)), "by name"
        if role.may_be_shared:
            yield by_folder(), "by folder"

    # Blanks that were loaded among the samples match themselves, which tells nothing.
    both = set(map(file_name, set(files) & set(partners.files)))
    for found, how in rules():
        if any(rows and file_name(name) not in both for name, rows in zip(names, found, strict=True)):
            return [found[origin] for origin in work.origins[work.sample].tolist()], how
    return [[] for _ in work.origins[work.sample]], ""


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
