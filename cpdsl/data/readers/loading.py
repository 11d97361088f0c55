"""`load(...)`: from paths to files, from files to blocks, and from blocks to one Dataset."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cpdsl import tree
from cpdsl.arguments import Params
from cpdsl.data.readers.arrays.variables import Variables
from cpdsl.data.readers.assembly.arranging import finish, in_mode_order
from cpdsl.data.readers.assembly.given_axes import require_axes, with_given_axes
from cpdsl.data.readers.assembly.orientation import name_sides
from cpdsl.data.readers.assembly.sense import check_sense
from cpdsl.data.readers.assembly.stacking import ONE_KIND, in_sample_order, stack
from cpdsl.data.readers.caching import cached
from cpdsl.data.readers.context import Context, LoadRequest, offering, read_call
from cpdsl.data.readers.data_file import DataFile
from cpdsl.data.readers.files import Paths, find_files
from cpdsl.data.readers.formats import read_arrays, read_tables
from cpdsl.data.readers.grids import with_excitation_mended, with_zeros_filled
from cpdsl.data.readers.labelled import Labelled
from cpdsl.data.readers.libraries import read_library
from cpdsl.data.readers.marks import marked_notes, without_eem_marks
from cpdsl.data.readers.names import is_channel, sample_mode
from cpdsl.data.readers.runs.binning import with_scans_averaged
from cpdsl.data.readers.spool import is_too_much, spooled
from cpdsl.data.readers.tables.read_ahead import read_ahead
from cpdsl.dataset import Axis, Dataset
from cpdsl.errors import CpdslError, mistake
from cpdsl.wording import listing

# These say what to do if a case arises, so it is no mistake where it does not.
_PRECAUTIONS = {"regrid", "included", "decimal", "keep_marked", "encoding"}


def load(call: tree.Call, params: Params, modes: tuple[str, ...] | None, context: Context) -> Dataset:
    """The data of `load(...)`, in the order of `modes`; with None, a `known` as its file has it."""
    warned = len(context.warnings)
    try:
        paths, request = read_call(call, params, modes, context)
        dataset = read_paths(paths, request)
        if idle := sorted(request.options.keys() - request.used - _PRECAUTIONS):
            raise request.refuse(
                idle[0], f"{idle[0]} does not apply to {listing(paths, 3, None)}.", "Remove it."
            )
    except CpdslError as error:
        raise CpdslError(*error.placed(call.span)) from error
    context.warnings[warned:] = [replace(warning, span=call.span) for warning in context.warnings[warned:]]
    return dataset


@cached
def read_paths(paths: Paths, request: LoadRequest) -> Dataset:
    """As `load`, except that an option may go unused."""
    block = _read(paths, request)
    require_axes(block, request)
    if request.modes is None and request.get("transpose"):
        block = block.transposed(range(len(block.shape))[::-1]).noted("rows and columns swapped")
    block = without_eem_marks(block, request).noted(*marked_notes(request))
    dataset = finish(block, request)
    check_sense(block.name, dataset, request)
    return dataset


@np.errstate(all="ignore")  # absurd axis values overflow while layouts are tried; `finish` refuses them
def _read(paths: Paths, request: LoadRequest) -> Labelled:
    found, notes = find_files(paths, request.context, request)
    name = listing(paths, 3, None) if isinstance(paths, list | tuple) else str(paths)
    if request.modes is None and (library := read_library(found, request)):
        return replace(library, notes=(f"read {name}", *notes, *library.notes))
    order = request.modes and len(request.modes) - (len(found) > 1)
    sources: list[DataFile] = []
    blocks: list[Labelled] = []
    variables: list[Variables] = []
    for source, sheets in read_ahead(found, request):
        if source.holds_arrays:
            block, own = read_arrays(source, order or None, request)
            read = [block]
        else:
            read, own = read_tables(source, order or None, request, sheets), {}
        read = [_with_channel(each, request) for each in _named_after_file(read, source, request)]
        read = [with_scans_averaged(each, request) for each in read]
        read = [spooled(each) if is_too_much(each, len(found), request) else each for each in read]
        sources += [source] * len(read)
        variables += [own] * len(read)
        blocks += (_with_rows_titled(block, request) for block in read)
    if len(channels := dict.fromkeys(block.channel for block in blocks if block.channel)) > 1:
        message = (
            f"The files of {name} are of several channels, and all count as samples: {listing(channels)}."
        )
        request.warn("mixed-channels", message, "Load those of one channel.")
    blocks = name_sides(with_zeros_filled(blocks, request), request, must_know=not found[0].holds_arrays)
    blocks = with_excitation_mended(blocks, request)
    may_be_bare = found[0].name != name.replace("\\", "/")  # a folder or pattern that holds one file
    may_be_bare |= request.context.may_be_one_sample
    if len(blocks) > 1 or _is_one_sample(blocks[0], request, may_be_bare):
        block = _stacked(name, sources, blocks, variables, request)
    else:
        block = in_mode_order(blocks[0], request.modes)
        block = with_given_axes(block, request.modes or ("rows", "columns"), variables[0], request)
    read_note = f"read {name}" + (f": {len(found)} files" if len(found) > 1 else "")
    return replace(block, notes=(read_note, *notes, *block.notes))


def names_in_file_name(source: DataFile, mark: str) -> list[str]:
    return re.sub(r"^\d+\.(?=\D)", "", source.label).split(mark)  # 01. only keeps the files in order


def _named_after_file(blocks: list[Labelled], source: DataFile, request: LoadRequest) -> list[Labelled]:
    if not (mark := request.get("split_names")):
        return blocks
    names = names_in_file_name(source, mark)
    if len(names) != len(blocks):
        message = (
            f"{source.name} holds {len(blocks)} samples, but its name gives {len(names)}: {listing(names)}."
        )
        raise request.refuse("split_names", message, f"Name the file after its samples, with {mark} between.")
    note = "samples named after the parts of their file's name, in order"
    return [replace(block, label=name).noted(note) for block, name in zip(blocks, names, strict=True)]


def _with_channel(block: Labelled, request: LoadRequest) -> Labelled:
    """A trace as the one channel of a run. What a header calls its column may differ from file to file."""
    modes, trace = request.modes or (), block.without_single(1)
    if len(modes) != 3 or not any(map(is_channel, modes)) or len(trace.shape) != 1:
        return block
    titles = (trace.titles[0], next(filter(is_channel, modes)))
    return replace(trace, values=trace.array[:, None], axes=(*trace.axes, Axis(1)), titles=titles)


def _is_one_sample(block: Labelled, request: LoadRequest, may_be_bare: bool) -> bool:
    """A matrix with axes on both sides is one sample. A bare one is more likely an unfolded tensor."""
    if request.modes is None or len(block.shape) != len(request.modes) - 1:
        return False
    return may_be_bare or all(block.titles) or all(axis.values is not None for axis in block.axes)


def _stacked(
    name: str,
    sources: list[DataFile],
    blocks: list[Labelled],
    variables: list[Variables],
    request: LoadRequest,
) -> Labelled:
    if request.modes is None:
        if sources[0] == sources[-1] and len(blocks[0].shape) > 1:
            message = f"{name} holds several tables: {listing(block.label for block in blocks)}."
            remedy = f'Say which, as in load(..., sheet="{blocks[0].label}").'
            raise offering("sheet", "which-sheet", message, remedy)
        blocks = [block.without_single(1) for block in blocks]
        block = stack(name, blocks, sample_labels(sources, blocks), ("sample", *blocks[0].titles), request)
        # A folder of spectra is a library, which has a column for each.
        block = block.transposed((1, 0)) if len(block.shape) == 2 else block
        return with_given_axes(block, ("rows", "columns"), variables[0], request)
    inner = list(request.modes)
    outer = inner.pop(sample_mode(inner, blocks[0].titles))
    for block in blocks:
        if (
            len(inner) == 2
            and block.shape[1:] == (1,)
            and block.axes[1].values is None
            and not is_channel(block.titles[1])
        ):
            message = (
                f"{block.name} holds one column of numbers, but a sample has the modes {', '.join(inner)}."
            )
            raise mistake("wrong-order", message, ONE_KIND)
    blocks = [
        with_given_axes(in_sample_order(block, inner), inner, own, request)
        for block, own in zip(blocks, variables, strict=True)
    ]
    block = stack(name, blocks, sample_labels(sources, blocks), (outer, *inner), request)
    block = with_given_axes(block, (outer,), variables[0], request)
    return block.transposed([(outer, *inner).index(mode) for mode in request.modes])


def _with_rows_titled(block: Labelled, request: LoadRequest) -> Labelled:
    if len(block.shape) != 2 or request.modes is None or request.get("rows") is None:
        return block
    return replace(block, titles=(request.modes[request.mode(request.get("rows"), "rows")], ""))


def sample_labels(sources: Sequence[DataFile], blocks: Sequence[Labelled]) -> tuple[str, ...]:
    """The file name, or the sample name where a file has several; with more of the path where two agree."""

    def spellings(source: DataFile, block: Labelled) -> list[str]:
        files = [source.label, f"{source.folder}/{source.label}", source.name]
        return [block.label, *(f"{file}/{block.label}" for file in files)] if block.label else files

    choices = list(map(spellings, sources, blocks))
    while True:
        counts = Counter(each[0] for each in choices)
        clashing = [each for each in choices if counts[each[0]] > 1]
        if not clashing:
            return tuple(each[0] for each in choices)
        if all(len(each) == 1 for each in clashing):
            message = f"The sample {clashing[0][0]} is there twice."
            raise mistake(
                "repeated-sample", message, "Load each file once, and give each sample its own name."
            )
        for each in clashing:
            del each[: len(each) > 1]
