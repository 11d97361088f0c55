"""The rank, constraints, analyses and settings."""

import re
from itertools import count

from cpdsl import tree
from cpdsl.check.walk import names_in
from cpdsl.constraints.structures import STRUCTURES
from cpdsl.errors import CpdslError, mistake
from cpdsl.syntax import editing
from cpdsl.syntax.editing import parsed
from cpdsl.workbench.gestures import Subject, call_named, options_of

FILE = "FILE"  # stands in an offered statement for the known that a chosen file becomes


def decompositions(file: tree.ModelFile) -> dict[str, tree.Distribution]:
    return {str(s.subject): s for s in file.statements if tree.is_cp(s)}


def set_rank(subject: Subject, rank: int | str, tensor: str | None = None) -> tree.ModelFile:
    """Of one tensor, or the first; and of those that state the same, since they may share a factor."""
    file, models = subject.file, decompositions(subject.file)
    if (own := models.get(tensor or next(iter(models), ""))) is None:
        raise mistake("bad-edit", "The model has no cp(...) to take a rank.", "Correct its mistakes first.")
    stated = options_of(own.model).get("rank")
    for param in file.statements:
        if isinstance(param, tree.ParamDeclaration) and param.name == stated and rank != "auto":
            return editing.replace(file, param, f"param {param.name} = {rank}")
    for other in models.values():
        is_coupled = not set(other.model.arguments).isdisjoint(own.model.arguments)
        if other is own or (is_coupled and stated and options_of(other.model).get("rank") == stated):
            file = editing.set_option(file, other, "rank", str(rank))
    return file


def set_added(subject: Subject, tensor: str, old: str | None, new: str | None) -> tree.ModelFile:
    """Adds, changes or removes a further term of a tensor's sum, such as its baseline."""
    if (own := decompositions(subject.file).get(tensor)) is None:
        raise mistake(
            "bad-edit", f"{tensor} has no cp(...) to add to.", "Correct the model's mistakes first."
        )
    terms = [new if str(call) == old else str(call) for call in own.added] + [new] * (old is None)
    return editing.replace(subject.file, own, " + ".join(filter(None, [f"{tensor} ~ {own.model}", *terms])))


def take_ranks(subject: Subject, ranks: dict[str, int]) -> tree.ModelFile:
    """Those of a scanned model. A rank that follows from another stays unwritten."""
    stating = [
        name for name, each in decompositions(subject.file).items() if "rank" in options_of(each.model)
    ]
    for name in [name for name in ranks if name in stating] or list(ranks)[:1]:
        subject = subject.having(set_rank(subject, ranks[name], name))
    return subject.file


def switch_statement(subject: Subject, text: str, on: bool, path: str | None = None) -> tree.ModelFile:
    """One with a comment of its own is turned into a comment, and comes back from one."""
    file = subject.file
    if not on:
        return _without(file, parsed(text))
    if path is not None:
        file, name = _with_known(subject, path)
        text = re.sub(rf"\b{FILE}\b", name, text)
    statement = parsed(text)
    for other in file.statements:  # a factor has one structure
        if _structured(statement) and _structured(other) == _structured(statement) and other != statement:
            file = _without(file, other)
    for off in editing.switched_off(file):
        if off.tensor is None and off.node == statement:
            return editing.switch_on(file, off)
    return file if statement in file.statements else editing.add(file, statement)


def _structured(statement: tree.Statement) -> str:
    if isinstance(statement, tree.Call) and statement.function.name in STRUCTURES:
        return "".join(map(str, statement.arguments[:1]))
    return ""


def _with_known(subject: Subject, path: str) -> tuple[tree.ModelFile, str]:
    file, source = subject.file, tree.Call(tree.Name("load"), (subject.path_text(path),))
    for known in file.statements:
        if isinstance(known, tree.KnownDeclaration) and known.source == source:
            return file, known.name.name
    taken = {node.name for s in file.statements for node, _ in tree.walk(s) if isinstance(node, tree.Name)}
    name = next(name for number in count(1) if (name := f"y{number if number > 1 else ''}") not in taken)
    return editing.add(file, f"known {name} = {source}"), name


def _without(file: tree.ModelFile, statement: tree.Statement) -> tree.ModelFile:
    if (own := next((s for s in file.statements if s == statement), None)) is None:
        return file
    line = own.span and own.span.line
    is_alone = sum(s.span is not None and s.span.line == line for s in file.statements) == 1
    if is_alone and any(comment.span and comment.span.line == line for comment in file.comments):
        try:
            return editing.switch_off(file, own)
        except CpdslError:  # in YAML, only an item of a list can be a comment
            pass
    file = editing.remove(file, own)
    for known in [s for s in file.statements if isinstance(s, tree.KnownDeclaration)]:
        others = (s for s in file.statements if s != known)
        if isinstance(known.source, tree.Call) and known.name.name in {*names_in(own)} - {*names_in(*others)}:
            file = editing.remove(file, known)
    return file


def rewrite_statement(subject: Subject, text: str, new: str) -> tree.ModelFile:
    return editing.replace(subject.file, text, new)


def set_setting(subject: Subject, option: str, value: str | None) -> tree.ModelFile:
    """An option of `fit(...)`, which comes with its first and goes with its last."""
    file = subject.file
    call = call_named(file, "fit")
    if call is None:
        return file if value is None else editing.add(file, f"fit({option}={value})")
    if value is None and list(options_of(call)) == [option]:
        return editing.remove(file, call)
    return editing.set_option(file, call, option, value)
