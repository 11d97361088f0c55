"""Every complete model in the README and the docs runs, in a copy of models/."""

import re
import shutil
from pathlib import Path

import pytest

from cpdsl.cli import main

ROOT = Path(__file__).parents[2]


def blocks():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        text = page.read_text(encoding="utf-8")
        for found in re.finditer(r"^```(cpd|yaml)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            yield pytest.param(*found.groups(), id=f"{page.name}:{text.count(chr(10), 0, found.start()) + 1}")


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "models"
    return shutil.copytree(ROOT / "models", folder, ignore=shutil.ignore_patterns("*.result"))


@pytest.mark.parametrize(("syntax", "text"), list(blocks()))
def test_the_model_fits(syntax, text, examples, tmp_path):
    model = examples / f"from-the-docs.{syntax}"
    model.write_text(text, encoding="utf-8")
    assert main(["fit", str(model), "--out", str(tmp_path)]) == 0
