"""Adding, moving, switching and setting the steps of preparation."""

from dataclasses import replace
from typing import Any

from cpdsl import tree
from cpdsl.data.prepare import STEPS, rescaling
from cpdsl.errors import mistake
from cpdsl.syntax import editing
from cpdsl.syntax.editing import parsed
from cpdsl.workbench.gestures import Subject

_RESCALING = {step.__name__ for step in (rescaling.normalize, rescaling.center, rescaling.scale)}


def first_named(subject: Subject, tensor: str, name: str) -> int | None:
    return next((at for at, s in enumerate(subject.steps(tensor)) if s.function.name == name), None)


def before_rescaling(subject: Subject, tensor: str) -> int:
    """Means and norms should be those of the cells that stay, so other steps go ahead of them."""
    steps = subject.steps(tensor)
    return next((at for at, step in enumerate(steps) if step.function.name in _RESCALING), len(steps))


def placed(subject: Subject, tensor: str, step: tree.Statement) -> tree.ModelFile:
    """With the step where it stands as a comment, or else as late as the rules of order allow."""
    for off in editing.switched_off(subject.file):
        if (off.tensor, off.node) == (tensor, step):
            return editing.switch_on(subject.file, off)
    name = tree.function_of(step)
    last = len(subject.steps(tensor)) if name in _RESCALING else before_rescaling(subject, tensor)
    for at in range(0 if name == "sample_log" else last, -1, -1):
        edited = editing.insert_step(subject.file, tensor, step, at)
        found = subject.data.whole(subject.workspace.with_file(edited)).diagnostics
        if all(each.code != "step-order" for each in found):
            return edited
    return editing.insert_step(subject.file, tensor, step, last)


def _step(subject: Subject, tensor: str, at: int, name: str) -> tree.Call:
    steps = subject.steps(tensor)
    if not 0 <= at < len(steps) or steps[at].function.name != name:
        raise mistake("changed-file", "The steps changed meanwhile, so this was not done.", "Try again.")
    return steps[at]


def _written(subject: Subject, value: Any) -> str:
    """A field gives what was typed, or `{"text": …}` or `{"path": …}` for what must be quoted."""
    if isinstance(value, dict):
        return str(subject.path_text(value["path"]) if "path" in value else tree.Text(value["text"]))
    return str(value)


def add_step(subject: Subject, tensor: str, name: str, options: dict[str, Any]) -> tree.ModelFile:
    given, parts = {key: _written(subject, value) for key, value in options.items()}, []
    for key in list(STEPS[name].options)[: STEPS[name].positional]:
        if key not in given:
            break
        parts.append(given.pop(key))
    parts += (f"{key}={value}" for key, value in given.items())
    return placed(subject, tensor, parsed(f"{name}({', '.join(parts)})"))


def remove_step(subject: Subject, tensor: str, at: int, name: str) -> tree.ModelFile:
    return editing.remove(subject.file, _step(subject, tensor, at, name))


def move_step(subject: Subject, tensor: str, at: int, name: str, to: int) -> tree.ModelFile:
    return editing.move_step(subject.file, _step(subject, tensor, at, name), max(to, 0))


def switch_step_off(subject: Subject, tensor: str, at: int, name: str) -> tree.ModelFile:
    return editing.switch_off(subject.file, _step(subject, tensor, at, name))


def switch_step_on(subject: Subject, tensor: str, at: int, text: str) -> tree.ModelFile:
    for off in editing.switched_off(subject.file):
        if (off.tensor, off.at, str(off.node)) == (tensor, at, text):
            return editing.switch_on(subject.file, off)
    return subject.file


def set_step_option(
    subject: Subject, tensor: str, at: int, name: str, option: str, value: Any
) -> tree.ModelFile:
    """None takes the option away."""
    step, text = _step(subject, tensor, at, name), None if value is None else _written(subject, value)
    unnamed = list(STEPS[name].options)[: len(step.arguments)]
    if option not in unnamed:
        return editing.set_option(subject.file, step, option, text)
    parts, place = list(map(str, step.arguments)), unnamed.index(option)
    if text is None:  # those behind it must now be named
        parts[place:] = (
            f"{key}={part}" for key, part in list(zip(unnamed, parts, strict=False))[place + 1 :]
        )
    else:
        parts[place] = text
    call = parsed(f"{name}({', '.join(parts)})")
    assert isinstance(call, tree.Call)
    return editing.replace(subject.file, step, replace(call, options=(*call.options, *step.options)))
