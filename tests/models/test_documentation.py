"""Every complete model in the README and the docs runs, in a copy of models/."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import cpdsl
from cpdsl.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks():
    for page in PAGES:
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


def test_the_commands_of_the_chromatography_tutorial_run(tmp_path, monkeypatch):
    text = (ROOT / "docs/tutorial-chromatography.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    for line in "".join(re.findall(r"^```console\n(.*?)^```", text, re.MULTILINE | re.DOTALL)).splitlines():
        program, *words = shlex.split(line)
        if program == "cd":
            monkeypatch.chdir(*words)
        else:
            assert main(words) == 0, line
    fitted, again = (
        cpdsl.open_result(f"whole_runs.{kind}").tables["areas"] for kind in ("result", "prediction")
    )
    assert len(fitted.header) == 1 + 7 and np.allclose(again.cells[0], fitted.cells[-1], rtol=0.02, atol=100)


def test_no_advice_on_a_rank_too_low_is_to_lower_it(examples):
    text = (examples / "eem.cpd").read_text(encoding="utf-8").replace("rank=3", "rank=2")
    verdict = str(cpdsl.parse(text, folder=examples).fit().verdict())
    assert "validation failed" in verdict and "rank=3" in verdict and "fewer" not in verdict


def test_every_link_between_the_pages_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
            target = page.parent / (path or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
