"""Which blank, absorbance spectrum or number belongs to each sample: by the sample log, or by name."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from cpdsl.data.prepare.names import NameIndex, file_name
from cpdsl.data.prepare.sample_log import LogRole, log_cells, log_column
from cpdsl.data.prepare.state import PipelineState
from cpdsl.errors import mistake, suggest
from cpdsl.wording import listing


@dataclass(frozen=True)
class Partners:
    """The blanks or the absorbance spectra that a step was given."""

    source: str  # a file pattern, or the name of a known
    labels: Sequence[str]
    files: Sequence[str] = ()


def pair(
    state: PipelineState, partners: Partners, role: LogRole, column: str | None
) -> tuple[np.ndarray, str]:
    """The partner of each sample, and a note on how it was found."""
    named = log_column(state, role, column)
    found, how = _by_name(state, partners, role) if named is None else ([], "")
    if named is None and not how:
        named = _column_that_names(state, partners)
    if named is not None:
        wanted, how = log_cells(state, named), f"by the log's column {named}"
        index = NameIndex(partners.labels)
        found = [index.find(name)[1] for name in wanted]
    else:
        wanted = list(state.sample_names())
        is_one_file = partners.source in state.context.knowns or os.path.isfile(
            state.context.reading.folder / partners.source
        )
        if len(partners.labels) == 1 and (is_one_file or (role.may_be_shared and not how)):
            return np.zeros(len(wanted), dtype=int), f"{partners.labels[0]} for every sample"
    samples = state.sample_names()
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
        state.cannot_prepare(unpaired, mistake("no-partner", message, remedy))
    rows = np.array([own[0] for own in found if len(own) == 1])
    return rows, f"{how}: {_pairings(state.sample_names(), [partners.labels[row] for row in rows])}"


def _column_that_names(state: PipelineState, partners: Partners) -> str | None:
    """The one column of the log, whatever its header, most of whose cells are these partners' names."""
    index = NameIndex(partners.labels)
    columns = state.log.columns if state.log and len(partners.labels) > 1 else {}
    fitting = [
        name
        for name, cells in columns.items()
        if 2 * sum(bool(index.find(cell)[1]) for cell in cells) > len(cells)
    ]
    return fitting[0] if len(fitting) == 1 else None


def _by_name(state: PipelineState, partners: Partners, role: LogRole) -> tuple[list[list[int]], str]:
    """One rule pairs all the samples: the first that pairs any. Its name is empty if none does."""
    names, files = state.axes_as_read[state.sample].names(), state.context.sample_files

    def by_folder() -> list[list[int]]:
        within = defaultdict(list)
        for row, folder in enumerate(_folders(partners.labels, partners.files)):
            within[folder].append(row)
        return [
            within[folder] if folder and len(within[folder]) == 1 else [] for folder in _folders(names, files)
        ]

    def rules() -> Iterator[tuple[list[list[int]], str]]:
        yield NameIndex(partners.labels).find_each(names), "by name"
        stems = NameIndex(_starred(partners.labels, [partners.source]))
        yield stems.find_each(_starred(names, state.context.patterns)), "by name"
        if role.may_be_shared:
            yield by_folder(), "by folder"
        # Samples that are listed one by one have no *, but may share an ending: s1 SEM, s2 SEM.
        for length in range(1, len(_shared_ending(names)) + 1):
            if all(found := stems.find_each([name[:-length] for name in names])):
                yield found, "by name"
        yield NameIndex(_without_ending(partners.labels)).find_each(_without_ending(names)), "by name"
        # Or only the partners have an ending of their own: s1 5mg, s1 5mg_Abs.
        for length in range(1, len(_shared_ending(partners.labels)) + 1):
            yield NameIndex([label[:-length] for label in partners.labels]).find_each(names), "by name"
        # Blanks are numbered by themselves, but absorb7 is the spectrum of eem7.
        found = NameIndex(_without_start(partners.labels)).find_each(_without_start(names))
        if not role.may_be_shared and 2 * sum(map(bool, found)) > len(found):
            yield found, "by name"

    # Blanks that were loaded among the samples match themselves, which tells nothing.
    both = set(map(file_name, set(files) & set(partners.files)))
    for found, how in rules():
        if any(rows and file_name(name) not in both for name, rows in zip(names, found, strict=True)):
            return [found[origin] for origin in state.origins[state.sample].tolist()], how
    return [[] for _ in state.origins[state.sample]], ""


def _shared_ending(names: Sequence[str]) -> str:
    """No digit counts, as 11 and 21 are not 1 and 2."""
    shared = os.path.commonprefix([name[::-1] for name in names])[::-1]  # noqa: RUF071
    return re.split(r"\d", shared)[-1] if len(names) > 1 else ""


def _without_ending(names: Sequence[str]) -> list[str]:
    ending = _shared_ending(names)
    return [name.removesuffix(ending) for name in names]


def _without_start(names: Sequence[str]) -> list[str]:
    return [name[::-1] for name in _without_ending([name[::-1] for name in names])]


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
    index = NameIndex(files)
    found = (index.find(label)[1] for label in labels)
    return [PurePath(files[rows[0]]).parent if len(rows) == 1 else None for rows in found]


def _pairings(samples: Sequence[str], partners: Sequence[str]) -> str:
    uses = Counter(partners)
    if len(samples) > 12 >= len(uses):
        return ", ".join(f"{partner} for {count} samples" for partner, count in uses.items())
    return listing([f"{partner} for {sample}" for sample, partner in zip(samples, partners, strict=True)], 12)
