"""`load(...)`: from paths to files, from files to blocks, and from blocks to one Dataset."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import PurePosixPath

from cpdsl import tree
from cpdsl.arguments import Params
from cpdsl.data.readers.arranging import finish, in_mode_order
from cpdsl.data.readers.block import Block
from cpdsl.data.readers.context import Context, Request, read_call
from cpdsl.data.readers.formats import open_variables
from cpdsl.data.readers.given_axes import with_given_axes
from cpdsl.data.readers.layouts import read_tables
from cpdsl.data.readers.limits import reading
from cpdsl.data.readers.names import listing
from cpdsl.data.readers.orientation import name_sides
from cpdsl.data.readers.sources import ARRAYS, Paths, Source, find_sources
from cpdsl.data.readers.stacking import sample_mode, stack
from cpdsl.data.readers.variables import Variables, pick_variable
from cpdsl.dataset import Dataset
from cpdsl.errors import CpdslError, mistake


def load(call: tree.Call, params: Params, modes: tuple[str, ...] | None, context: Context) -> Dataset:
    """The data of `load(...)`, in the order of `modes`; with None, a `known` as its file has it."""
    try:
        paths, request = read_call(call, params, modes, context)
        dataset = read_paths(paths, request)
        for option in request.options.keys() - request.used - {"regrid", "included"}:
            raise request.refuse(
                option, f"{option} does not apply to {listing(paths)}.", "Remove the option."
            )
    except CpdslError as error:
        raise CpdslError(*error.placed(call.span)) from error
    return dataset


def read_eems(paths: Paths, context: Context) -> Dataset:
    """File × emission × excitation, labelled by file name."""
    return read_paths(paths, Request(context, ("sample", "emission", "excitation")))


def read_paths(paths: Paths, request: Request) -> Dataset:
    sources, notes = find_sources(paths, request.context)
    name = listing(paths, 3) if isinstance(paths, list | tuple) else str(paths)
    order = None if request.modes is None else len(request.modes)
    variables: Variables = {}
    samples: list[tuple[Source, Block]] = []
    with ExitStack() as files:
        for source in sources:
            files.close()
            wanted = order and order - (len(sources) > 1)
            if source.suffix in ARRAYS or source.path.is_dir():
                files.enter_context(reading(source.name, f"a {source.suffix or 'Zarr'} file"))
                variables = files.enter_context(open_variables(source, request))
                blocks = [pick_variable(source.name, variables, wanted, request)]
            else:
                blocks = read_tables(source, wanted, request)
            samples += [(source, block) for block in blocks]
        block = _joined(name, samples, request)
        block = with_given_axes(in_mode_order(block, request.modes), variables, request)
    read = f"read {name}" + (f": {len(sources)} files" if len(sources) > 1 else "")
    return finish(replace(block, notes=(read, *notes, *block.notes)), request)


def _joined(name: str, samples: list[tuple[Source, Block]], request: Request) -> Block:
    modes = request.modes
    source, first = samples[0]
    is_array = source.suffix in ARRAYS
    blocks = [_with_rows_titled(block, request) for _, block in samples]
    blocks = name_sides(blocks, request, must_know=not is_array)
    # One table can be one sample. One bare matrix in an array file is more likely unfolded, or a mistake.
    is_sample = modes and len(first.shape) == len(modes) - 1 and (not is_array or any(first.titles))
    if len(blocks) == 1 and not is_sample:
        return (
            blocks[0]
            if modes or not is_array
            else blocks[0].without_single(1 + (source.suffix != ".mat") * 99)
        )
    if modes is None and len({source for source, _ in samples}) == 1:
        message = f"{name} holds several tables: {listing(block.label for block in blocks)}."
        raise mistake("which-sheet", message, f'Say which, as in load(..., sheet="{first.label}").')
    blocks = [block.without_single(len(modes) - 1 if modes else 1) for block in blocks]
    block = stack(
        name, blocks, sample_labels(samples), request, sample_mode(modes, blocks[0].titles) if modes else 0
    )
    # A folder of spectra is a library, which has one column for each.
    return block.transposed((1, 0)) if modes is None and len(block.shape) == 2 else block


def _with_rows_titled(block: Block, request: Request) -> Block:
    if len(block.shape) != 2 or request.modes is None or request.get("rows") is None:
        return block
    return replace(block, titles=(request.modes[request.mode(request.get("rows"), "rows")], ""))


def sample_labels(samples: list[tuple[Source, Block]]) -> tuple[str, ...]:
    """The file name, or the sample name where a file has several; with more of the path where two agree."""

    def spellings(source: Source, block: Block) -> list[str]:
        path = PurePosixPath(source.name)
        files = [source.label, f"{path.parent.name}/{source.label}", source.name]
        return [block.label, *(f"{file}/{block.label}" for file in files)] if block.label else files

    choices = [spellings(source, block) for source, block in samples]
    while True:
        counts = Counter(each[0] for each in choices)
        clashing = [each for each in choices if counts[each[0]] > 1]
        if not clashing:
            return tuple(each[0] for each in choices)
        if all(len(each) == 1 for each in clashing):
            raise mistake("repeated-sample", f"{clashing[0][0]} is loaded twice.", "Name each file once.")
        for each in clashing:
            del each[: len(each) > 1]
