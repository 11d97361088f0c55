"""Every model in bad_models.txt gives exactly the messages that stand under it."""

from pathlib import Path

import pytest
from check.checking import HEAD, diagnostics_of

YAML_HEAD = "tensors:\n  X:\n    modes: [sample, emission, excitation]\n    factors: [A, B, C]\n    rank: 3\n"
CASES = (Path(__file__).parent / "bad_models.txt").read_text(encoding="utf-8").split("\n=== ")[1:]


def run(title, lines):
    kind = title.partition(":")[0]
    head = {"whole": "", "yaml": YAML_HEAD}.get(kind, HEAD)
    return diagnostics_of(head + "\n".join(lines) + "\n", syntax=kind)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.partition("\n")[0])
def test_bad_model(case):
    title, *lines = case.rstrip().split("\n")
    expected = [line.split(maxsplit=4)[1:] for line in lines if line.startswith("--> ")]
    found = run(title, [line for line in lines if not line.startswith("--> ")])
    assert [[d.severity, d.code, f"{d.span.line}:{d.span.column}"] for d in found] == [
        e[:3] for e in expected
    ]
    for diagnostic, (*_, words) in zip(found, expected, strict=True):
        assert diagnostic.remedy
        for phrase in words.split(" | "):
            assert phrase in f"{diagnostic.message} {diagnostic.remedy}"


def test_the_corpus_is_large():
    assert sum("--> error" in case for case in CASES) >= 100
