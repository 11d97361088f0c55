"""Edits of a YAML file. Each gives the ways to make it, the tidiest first.

A statement is either listed, in the text grammar, or spread over keys of its own.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from cpdsl import tree
from cpdsl.errors import CpdslError
from cpdsl.syntax.editing import in_text
from cpdsl.syntax.editing.in_text import Attempts
from cpdsl.syntax.editing.splices import NotHere
from cpdsl.syntax.editing.yaml_keys import YamlSplicer
from cpdsl.syntax.lines import one_line
from cpdsl.syntax.yaml_nodes import YamlScalar
from cpdsl.syntax.yaml_writer import KeyPath, block_scalar, entries_of, quoted

_SPELLINGS: tuple[Callable[[str], str], ...] = (block_scalar, quoted, str)  # the last for a block after |


def _holder(text: YamlSplicer, node: tree.Node) -> tuple[KeyPath, YamlScalar, list[tree.Statement]] | None:
    """The list and the item in which a statement or step is written, and all that this item holds."""
    tensors = [s for s in text.file.statements if isinstance(s, tree.TensorDeclaration)]
    lists: dict[KeyPath, Sequence[tree.Statement]] = {_steps_key(tensor): tensor.steps for tensor in tensors}
    lists |= dict.fromkeys([("constraints",), ("analyses",)], text.file.statements)
    for path, nodes in lists.items():
        for item in text.items(path):
            inside = [each for each in nodes if item.extent[0] <= text.extent(each)[0] < item.extent[1]]
            if any(each is node for each in inside):
                return path, item, inside
    return None


def _steps_key(tensor: tree.TensorDeclaration) -> KeyPath:
    return ("tensors", tensor.name.name, "prepare")


def _rewritten(text: YamlSplicer, item: YamlScalar, nodes: Sequence[tree.Node]) -> Attempts:
    for spell in _SPELLINGS:
        yield text.replaced(*item.extent, spell(", ".join(map(one_line, nodes))))


def _values(statement: tree.Statement | None) -> dict[KeyPath, str | list[str]]:
    """The keys that hold a statement. A list stands for the items below a key."""
    entries = entries_of(statement) if statement else ()
    return {entry.keys: [line.text[2:] for line in entry.items] or entry.text for entry in entries}


def _with_values(
    file: tree.ModelFile, old: tree.Statement | None, new: tree.Statement | None, afresh: bool
) -> Attempts:
    before, after = _values(old), _values(new)
    if (old and not before) or (new and not after):
        return
    with suppress(NotHere, CpdslError):
        gone = [path for path in reversed(before) if afresh or path not in after]
        for path in gone:
            file = YamlSplicer(file).without_key(path)
        for path, value in after.items():
            if value != before.get(path) or afresh:
                file = YamlSplicer(file).with_key(path, value if isinstance(value, str) else "")
                for at, item in enumerate(value if isinstance(value, list) else ()):
                    file = YamlSplicer(file).with_item(path, at, item)
        for path in sorted({keys[:n] for keys in gone for n in range(1, len(keys))} - {*after}, reverse=True):
            file = YamlSplicer(file).without_empty(path)
        yield file


def _listed(file: tree.ModelFile, new: tree.Statement) -> Attempts:
    text, path = YamlSplicer(file), ("analyses" if tree.function_of(new) in tree.ANALYSES else "constraints",)
    for spell in _SPELLINGS:
        yield text.with_item(path, len(text.items(path)), spell(one_line(new)))


def add(file: tree.ModelFile, new: tree.Statement) -> Attempts:
    yield from _with_values(file, None, new, afresh=False)
    yield from _listed(file, new)


def remove(file: tree.ModelFile, old: tree.Statement) -> Attempts:
    text = YamlSplicer(file)
    if (held := _holder(text, old)) is None:
        yield from _with_values(file, old, None, afresh=False)
        return
    path, item, inside = held
    if len(inside) == 1:
        yield text.without_list_item(path, item)
    yield text.without_item(*text.extent(old), ",;|")
    yield from _rewritten(text, item, [each for each in inside if each is not old])


def replace(file: tree.ModelFile, old: tree.Statement, new: tree.Statement) -> Attempts:
    text = YamlSplicer(file)
    if held := _holder(text, old):
        yield from text.substitutions(old, new)
        yield from _rewritten(text, held[1], [new if each is old else each for each in held[2]])
        return
    if isinstance(old, tree.TensorDeclaration) and isinstance(new, tree.TensorDeclaration):
        steps = [pair for pair in zip(old.steps, new.steps, strict=False) if pair[0] != pair[1]]
        if len(steps) == 1:
            yield from replace(file, *steps[0])
    for afresh in (False, True):
        yield from _with_values(file, old, new, afresh)
    for rest in _with_values(file, old, None, afresh=False):
        yield from _listed(rest, new)


def insert_step(
    file: tree.ModelFile, tensor: tree.TensorDeclaration, at: int, step: str, after: str
) -> Attempts:
    text, path = YamlSplicer(file), _steps_key(tensor)
    if _holder(text, tensor):
        yield from in_text.insert_step(file, tensor, at, step, "")
        return
    previous = _holder(text, tensor.steps[at - 1]) if at else None
    place = text.items(path).index(previous[1]) + 1 if previous else 0
    for spell in _SPELLINGS:
        yield text.with_item(path, place, spell(step), after)


def remove_step(file: tree.ModelFile, tensor: tree.TensorDeclaration, at: int) -> Attempts:
    if _holder(YamlSplicer(file), tensor):
        return in_text.remove_step(file, tensor, at)
    return remove(file, tensor.steps[at])


def on_its_own_line(
    file: tree.ModelFile, node: tree.Statement, tensor: tree.TensorDeclaration | None
) -> Attempts:
    text = YamlSplicer(file)
    if (held := _holder(text, node)) is None:
        return
    yield file
    path, item, inside = held
    if item.style == "|" and tensor is None:
        yield from (moved for rest in remove(file, node) for moved in _listed(rest, node))
    place, text = text.items(path).index(item), text.as_block_list(path)
    yield text.file
    item = text.items(path)[place]
    apart = f"\n{text.indent(text.dash(item))}- ".join(block_scalar(one_line(each)) for each in inside)
    yield text.replaced(*item.extent, apart)
