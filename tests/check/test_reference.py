"""docs/language.md agrees with the declarations. Running this file as a script rewrites its tables."""

import re
from pathlib import Path

from cpdsl.check import limits
from cpdsl.constraints import DECLARATIONS

PAGE = Path(__file__).parents[2] / "docs" / "language.md"


def table(form):
    lines = ["| Statement | Meaning | Complex |", "|---|---|---|"]
    for each in DECLARATIONS:
        if each.form == form:
            meaning = each.meaning + " Takes no `col` or `row`." * (
                form == "measure" and not each.takes_along
            )
            lines.append(f"| `{each.example}` | {meaning} | {'yes' if each.allows_complex else 'no'} |")
    return "\n".join(lines)


def with_fresh_tables(text):
    between_marks = r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(between_marks, lambda mark: f"{mark[1]}{table(mark[2])}\n{mark[3]}", text, flags=re.DOTALL)


def test_the_tables_of_constraints_are_current():
    text = PAGE.read_text(encoding="utf-8")
    assert text == with_fresh_tables(text)
    assert all(f"`{each.example}`" in text for each in DECLARATIONS)


def test_every_limit_is_stated():
    text = PAGE.read_text(encoding="utf-8")
    assert all(f"| {limit:,} |" in text for name, limit in vars(limits).items() if name.isupper())


if __name__ == "__main__":
    PAGE.write_text(with_fresh_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
