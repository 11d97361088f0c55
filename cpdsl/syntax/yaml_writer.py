"""A model's statements as lines of YAML.

A statement goes under its own key only if it reads back unchanged from there. Any other is listed under
`constraints`, which takes every statement of the text grammar.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from cpdsl import tree
from cpdsl.syntax.lines import WIDTH, OutputLine, one_line, origin, side_by_side
from cpdsl.syntax.source import ModelSource
from cpdsl.syntax.yaml_layout import Document, TensorEntry
from cpdsl.syntax.yaml_model import read_yaml
from cpdsl.syntax.yaml_nodes import YamlMap, YamlNode, read_nodes

_SAFE_WITHOUT_QUOTES = re.compile(r"""(?!.*(?:: | #|[: ]$|\t|\\"))(?:[\w./(]|-[\w.])""")

KeyPath = tuple[str, ...]


@dataclass
class KeyEntry:
    """`key: text`, or `key:` above a list of lines."""

    keys: KeyPath
    text: str
    origin: list[int]
    items: tuple[OutputLine, ...] = ()


def quoted(text: str) -> str:
    return f'"{text}"' if not re.search(r'["\\]', text) else "'" + text.replace("'", "''") + "'"


def block_scalar(text: str) -> str:
    return text if _SAFE_WITHOUT_QUOTES.match(text) and text != "null" else quoted(text)


def key_order(parent: KeyPath, key: str) -> float:
    """A key's place among its neighbours. Options of load() follow the file."""
    layout = Document if not parent else TensorEntry if parent[0] == "tensors" and len(parent) == 2 else None
    order = list(layout.model_fields) if layout else []
    return order.index(key) if key in order else 0.5


def _path(text: tree.Text) -> str:
    is_plain = re.fullmatch(r"(?:[^\W\d]|\.*/)[\w./*-]*", text.value) and text.value != "null"
    return text.value if is_plain else quoted(text.value)


def _flow(node: tree.Expression, write_text: Callable[[tree.Text], str] | None = None) -> str:
    match node:
        case tree.Items(items=items):
            return f"[{', '.join(_flow(item, write_text) for item in items)}]"
        case tree.Pairs(pairs=pairs):
            return "{" + ", ".join(f"{_flow(k, _label)}: {_flow(v, write_text)}" for k, v in pairs) + "}"
        case tree.Text() if write_text:
            return write_text(node)
    return block_scalar(str(node))


def _label(text: tree.Text) -> str:
    return quoted(text.value)


def _listed(groups: list[list[tree.Statement]]) -> tuple[OutputLine, ...]:
    return tuple(
        OutputLine(f"- {block_scalar(', '.join(map(one_line, own)))}", origin(*own)) for own in groups
    )


def _load(keys: KeyPath, source: tree.Expression | None) -> Iterator[KeyEntry]:
    if isinstance(source, tree.Call):
        yield from (KeyEntry((*keys, "file"), _flow(file, _path), origin(file)) for file in source.arguments)
        for key, value in source.options:
            yield KeyEntry((*keys, key.name), _flow(value, _label), origin(key, value))


def _known(keys: KeyPath, statement: tree.KnownDeclaration) -> Iterator[KeyEntry]:
    match statement.source:
        case tree.Call(arguments=(tree.Text() as path,), options=()):
            yield KeyEntry(keys, _path(path), origin(statement))
        case tree.Call() | None:
            yield KeyEntry(keys, "", origin(statement.name))
            yield from _load(keys, statement.source)
        case tree.Items(items=rows) if len(origin(*rows)) > 1 or len(str(statement)) > WIDTH:
            lines = tuple(OutputLine(f"- {_flow(row, _label)}", origin(row)) for row in rows)
            yield KeyEntry(keys, "", origin(statement.name), lines)
        case source:
            yield KeyEntry(keys, _flow(source, _label), origin(statement))


def entries_of(statement: tree.Statement) -> Iterator[KeyEntry]:
    match statement:
        case tree.ParamDeclaration(name=name, value=value):
            yield KeyEntry(("params", name.name), _flow(value), origin(statement))
        case tree.KnownDeclaration(name=name):
            yield from _known(("known", name.name), statement)
        case tree.UnknownDeclaration(name=name, shape=shape):
            yield KeyEntry(
                ("unknown", name.name), _flow(tree.Items(shape)) if shape else "", origin(statement)
            )
        case tree.TensorDeclaration(name=name, modes=modes, source=source, steps=steps):
            keys = ("tensors", name.name)
            yield KeyEntry(keys, "", origin(name))
            yield from _load(keys, source)
            yield KeyEntry((*keys, "modes"), _flow(tree.Items(modes)), origin(*modes))
            if steps:
                yield KeyEntry((*keys, "prepare"), "", [], _listed([[step] for step in steps]))
        case tree.Distribution(subject=tree.Name(name=tensor), model=model) if model.function.name == "cp":
            yield KeyEntry(
                ("tensors", tensor, "factors"), _flow(tree.Items(model.arguments)), origin(model.function)
            )
            yield from (
                KeyEntry(("tensors", tensor, k.name), _flow(v), origin(k, v)) for k, v in model.options
            )
            if added := statement.added:
                yield KeyEntry(("tensors", tensor, "plus"), "", [], _listed([[call] for call in added]))
        case tree.Relation(
            operands=(tree.Call(function=key, arguments=(tree.Name(name=tensor), *mode)), value)
        ):
            if key.name in ("sd", "cov"):
                yield KeyEntry(
                    ("tensors", tensor, "noise", key.name, *map(str, mode)), _flow(value), origin(key, value)
                )
        case tree.Call(function=key, arguments=(tree.Name(name=tensor),)) if key.name in tree.NOISE_SWITCHES:
            yield KeyEntry(("tensors", tensor, "noise", key.name), "true", origin(key))
        case tree.Call(function=tree.Name(name="fit") as key, options=options):
            yield KeyEntry(("fit",), "" if options else "{}", origin(key))
            for key, value in options:
                text = _flow(value, _path if key.name == "init" else None)
                yield KeyEntry(("fit", key.name), text, origin(key, value))


def _render(fields: list[KeyEntry], key_lines: dict[KeyPath, int]) -> list[OutputLine]:
    by_keys = {field.keys: field for field in fields}
    children: dict[KeyPath, dict[str, None]] = defaultdict(dict)
    for field in fields:
        for depth, key in enumerate(field.keys):
            children[field.keys[:depth]][key] = None

    def under(parent: KeyPath) -> Iterator[OutputLine]:
        names = sorted(children[parent], key=lambda name: key_order(parent, name))
        indent = "  " * len(parent)
        for name in names:
            keys = (*parent, name)
            field = by_keys.get(keys, KeyEntry(keys, "", []))
            where = sorted({key_lines[keys], *field.origin}) if keys in key_lines else field.origin
            yield OutputLine(f"{indent}{name}: {field.text}".rstrip(), where)
            yield from (
                replace(item, text=f"{indent}  {item.text}", comments_above=[]) for item in field.items
            )
            yield from under(keys)

    return list(under(()))


def _reads_back(statement: tree.Statement, fields: list[KeyEntry]) -> bool:
    keys = fields[0].keys
    if keys[0] == "tensors" and len(keys) > 2:
        fields = [KeyEntry((*keys[:2], "modes"), "[a]", []), *fields]
    source = ModelSource("\n".join(line.text for line in _render(fields, {})), "")
    return statement in read_yaml(source) and not source.diagnostics


def _key_lines(value: YamlNode | None, parent: KeyPath = ()) -> Iterator[tuple[KeyPath, int]]:
    if isinstance(value, YamlMap):
        for key, scalar in value.key_scalars.items():
            yield (*parent, key), scalar.span.line
            yield from _key_lines(value[key], (*parent, key))


def yaml_lines(file: tree.ModelFile) -> list[OutputLine]:
    modelled = {str(s.subject) for s in file.statements if isinstance(s, tree.Distribution)}
    fit_count = sum(tree.function_of(s) == "fit" for s in file.statements)
    fields: dict[KeyPath, KeyEntry] = {}
    with_children: set[KeyPath] = set()
    placed: set[int] = set()
    tensors = [s for s in file.statements if isinstance(s, tree.TensorDeclaration)]
    tensors.sort(key=lambda tensor: tensor.name.name not in modelled)
    for statement in [*tensors, *(s for s in file.statements if not isinstance(s, tree.TensorDeclaration))]:
        own = list(entries_of(statement))
        if not own or any(field.keys in fields or field.keys in with_children for field in own):
            continue
        keys = own[0].keys
        if isinstance(statement, tree.TensorDeclaration):
            # Alone under `tensors`, it would gain a cp() that nobody wrote.
            has_place = keys[1] in modelled or ("tensors",) in with_children
        elif keys[0] == "fit":
            has_place = fit_count == 1
        else:
            has_place = keys[0] != "tensors" or (keys[:2] in fields and keys[:4] not in fields)
        if has_place and _reads_back(statement, own):
            fields.update((field.keys, field) for field in own)
            with_children.add(keys[:-1])
            placed.add(id(statement))
    _drop_default_factors(fields)

    rest = [statement for statement in file.statements if id(statement) not in placed]
    for key in ("constraints", "analyses"):
        listed = [s for s in rest if (tree.function_of(s) in tree.ANALYSES) == (key == "analyses")]
        if listed:
            fields[key,] = KeyEntry((key,), "", [], _listed(side_by_side(listed)))
    old_keys = _key_lines(read_nodes(ModelSource(file.text, file.name))) if file.syntax == "yaml" else ()
    return _render(list(fields.values()), dict(old_keys))


def _drop_default_factors(fields: dict[KeyPath, KeyEntry]) -> None:
    tensors = [keys for keys in fields if keys[0] == "tensors" and len(keys) == 2]
    if len(tensors) == 1:
        factors, modes, rank = (fields.get((*tensors[0], key)) for key in ("factors", "modes", "rank"))
        if factors and modes and rank and factors.text == modes.text:
            del fields[factors.keys]
