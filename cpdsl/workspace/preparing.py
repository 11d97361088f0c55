"""`cpdsl prepare`: the data as they would be fitted, written for people and for other tools."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from cpdsl import store, tree
from cpdsl.check import read_params
from cpdsl.data.readers.names import eem_modes, kind_of, sample_mode
from cpdsl.dataset import Dataset, Inputs
from cpdsl.errors import CpdslError, Diagnostic, mistake, suggest
from cpdsl.export.tensors import WRITERS, require_suitable
from cpdsl.pipeline import Job
from cpdsl.provenance import dataset_hash, without_local_paths
from cpdsl.report.samples import PreparedTensor, render_samples
from cpdsl.result import Roles
from cpdsl.result.names import distinct_name
from cpdsl.runtime import Phase, Progress, Runtime, available_memory
from cpdsl.store.ownership import files_in
from cpdsl.store.tables import write_table
from cpdsl.store.writing import as_bytes

PAGE = "samples.html"
_KIND, _TABLE = "preparation", "-samples.csv"
_WORKING_COPIES = 3


@dataclass(frozen=True)
class SavedData:
    tensors: tuple[PreparedTensor, ...]
    files: tuple[Path, ...]
    warnings: tuple[Diagnostic, ...]


def prepared_tensors(job: Job, inputs: Inputs, runtime: Runtime) -> list[PreparedTensor]:
    """In memory. Only a mistake in the text or the data stands in the way, not a model that is unfinished."""
    found = (*read_params(job.file, job.params)[1], *job.file.diagnostics, *inputs.diagnostics)
    if mistakes := [d for d in found if d.severity == "error"]:
        raise CpdslError(*mistakes)
    declared = {
        s.name.name: s.modes for s in job.file.statements[::-1] if isinstance(s, tree.TensorDeclaration)
    }
    if not declared:
        raise mistake("no-data", "The model declares no tensor.", 'Add one: tensor X(a, b, c) = load("FILE")')

    def in_memory(name: str, data: Dataset) -> Dataset:
        need = _WORKING_COPIES * math.prod(data.shape) * data.values.dtype.itemsize
        if need > available_memory(runtime.memory):
            message = f"Writing {name} needs {need / 1e9:.3g} GB of memory, more than is free."
            raise mistake("too-large", message, "Crop the data. A fit needs no prepared files.")
        return replace(data, values=data.whole())

    return [
        PreparedTensor(
            name,
            modes := tuple(map(str, declared[name])),
            roles_by_name(modes),
            in_memory(name, data),
            in_memory(name, inputs.excluded[name]) if name in inputs.excluded else None,
            inputs.memories[name],
        )
        for name, data in inputs.datasets.items()
        if name in declared
    ]


def roles_by_name(modes: tuple[str, ...]) -> Roles:
    sample, kinds = sample_mode(modes), list(map(kind_of, modes))
    if eem := eem_modes(modes):
        return Roles(sample, *eem)
    if len(modes) == 3 and "time" in kinds and (time := kinds.index("time")) != sample:
        return Roles(sample, time=time, spectrum=3 - time - sample)
    return Roles(sample)


def prepare_into(
    folder: Path, format: str, job: Job, read: Callable[[], Inputs], runtime: Runtime
) -> SavedData:
    """Earlier files of other formats stay only if the page, which ends in the data's hashes, is the same."""
    if (format := format.lower().removeprefix(".")) not in WRITERS:
        remedy = suggest(format, WRITERS) or f"Choose one of {', '.join(WRITERS)}."
        raise mistake("unknown-format", f"Prepared data cannot be written as {format!r}.", remedy)
    names = {s.name.name for s in job.file.statements if isinstance(s, tree.TensorDeclaration)}
    taken: set[str] = set()
    stems = {name: distinct_name(name, taken) for name in sorted(names)}
    known = [PAGE, *(f"{stem}{ending}" for stem in stems.values() for ending in (_TABLE, f".{format}"))]
    with store.reserve(folder, _KIND, known):
        inputs = read()
        tensors = prepared_tensors(job, inputs, runtime)
        for tensor in tensors:
            require_suitable(tensor, format)
        runtime.report(Progress("writing the prepared data", phase=Phase.SAVING))
        warnings = [f"{found.message} {found.remedy}" for found in inputs.diagnostics]
        shown, warnings = without_local_paths((tensors, warnings), inputs.files, job.folder.resolve())
        page = as_bytes(render_samples(Path(job.file.name).name, shown, warnings))
        page += f"<!-- {' '.join(dataset_hash(tensor.data) for tensor in tensors)} -->\n".encode()
        is_same = (folder / PAGE).is_file() and (folder / PAGE).read_bytes() == page
        with store.writing_into(folder, _KIND, known, inputs.files, lambda name: not is_same) as place:
            (place / PAGE).write_bytes(page)
            for tensor in shown:
                WRITERS[format](tensor, place / f"{stems[tensor.name]}.{format}")
                write_table(place / f"{stems[tensor.name]}{_TABLE}", tensor.table())
            written = dict.fromkeys(folder / Path(name).parts[0] for name in files_in(place))
    return SavedData(tuple(tensors), tuple(written), inputs.diagnostics)
