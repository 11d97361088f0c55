import json

import pytest
import yaml

from cpdsl import tree
from cpdsl.data.readers.context import LOAD_OPTIONS
from cpdsl.syntax import parse_text, parse_yaml, read_model, schema

TENSOR = "tensors:\n  X:\n    modes: [a, b]\n    rank: 2\n"
SAME_TENSOR = "tensor X(a, b), X ~ cp(a, b, rank=2), "


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("", ""),
        (TENSOR, SAME_TENSOR),
        ("tensors: {X: {modes: [a, b]}}", "tensor X(a, b), X ~ cp(a, b)"),
        ("tensors: {X: {modes: [a, b]}}\nconstraints: X ~ cp(A, B)", "tensor X(a, b), X ~ cp(A, B)"),
        (
            "tensors:\n  X: {modes: [a, b], factors: [A, B], rank: R, weights: w}\n  E: {modes: [a, b]}",
            "tensor X(a, b), tensor E(a, b), X ~ cp(A, B, rank=R, weights=w)",
        ),
        (
            TENSOR + "    file: [007, b c.csv]\n    labels: [007, NA, no, 2024-05, A1:C9, '3', 3, 1:3]\n",
            'tensor X(a, b) = load(["007", "b c.csv"], labels=["007", NA, no, "2024-05", "A1:C9", "3", 3, '
            "1:3]), X ~ cp(a, b, rank=2)",
        ),
        (TENSOR + "    axes: {b: EmAx}", "tensor X(a, b) = load(axes={b: EmAx}), X ~ cp(a, b, rank=2)"),
        (
            TENSOR + "    prepare:\n      - f(x={a: 1}) | g(y='a #1')\n      - h()",
            'tensor X(a, b) | f(x={a: 1}) | g(y="a #1") | h(), X ~ cp(a, b, rank=2)',
        ),
        (TENSOR + "    noise: {sd: 1e-3, robust: no}", SAME_TENSOR + "sd(X) = 0.001"),
        (
            TENSOR + "    noise: {sd: {a: e}, cov: {b: ar1(0.8)}, robust: true}",
            SAME_TENSOR + "sd(X, a) = e, cov(X, b) = ar1(0.8), robust(X)",
        ),
        (
            "known:\n  A: a(1).csv\n  B: {file: b.mat, variable: y}\n  C:\n  D:\n  - [1, 1+2j]\n  E: ['s1']",
            'known A = load("a(1).csv"), known B = load("b.mat", variable=y), known C, known D = [[1, 1+2j]]'
            ', known E = ["s1"]',
        ),
        (
            'known:\n  A: "C:\\data\\new.csv"\n  B: "C:\\\\new\\\\"\n  C: C:\\new\n  D: "\\\\host\\tab\\"',
            r'known A = load("C:\data\new.csv"), known B = load("C:\new\"), known C = load("C:\new")'
            r', known D = load("\\host\tab\")',
        ),
        ("known: {A: “a, b.csv”, B: 'a*.csv'}", 'known A = load("a, b.csv"), known B = load("a*.csv")'),
        ("params: {lam: 1e-6}\nunknown: {H: [2, R], G: }", "param lam = 1e-6, unknown H[2, R], unknown G"),
        (
            "fit: {method: unit_gradient(alpha=0.3, beta=0.5), compress: off, init: runs/2024}",
            'fit(method=unit_gradient(alpha=0.3, beta=0.5), compress=off, init="runs/2024")',
        ),
        ("fit:\n  compress: [8,8,8]\n  init: {A: A0}", "fit(compress=[8, 8, 8], init={A: A0})"),
        (
            'constraints: [C = D @ S, l0(S,col)=1, A[:, [1, 3]] = 0, "B >= 0", H = [[1, 0], [0, 1]]]',
            "C = D @ S, l0(S, col) = 1, A[:, [1, 3]] = 0, B >= 0, H = [[1, 0], [0, 1]]",
        ),
        ("known:\n  k: [1,\n    -2e-3]", "known k = [1, -0.002]"),
        ('constraints:\n- f("a\\")\n# note\n- g("b")', 'f("a\\"), g("b")'),
        ("constraints: [smooth(B,\n   0.5)]", "smooth(B, 0.5)"),
        ("constraints: |\n  A >= 0  # why\n  B[1: 3, 1] = 0\nanalyses:", "A >= 0, B[1:3, 1] = 0"),
        ("\ufeffconstraints:\t# all\r\n\xa0\xa0–\xa0A ≥ −1\t\r\n\t\r\n", "A >= -1"),
        (
            "tensors:\n  X: &x {modes: [a, b], factors: [A, B]}\n  Y: {<<: *x, factors: [A, C]}",
            "tensor X(a, b), tensor Y(a, b), X ~ cp(A, B), Y ~ cp(A, C)",
        ),
    ],
)
def test_yaml_gives_the_tree_of_the_text_grammar(written, meant):
    file, same = parse_yaml(written), parse_text(meant)
    assert file.diagnostics == same.diagnostics == ()
    assert file == same


@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
def test_a_model_written_by_a_program_is_read(dump):
    statements = ['A["Müller \\ 1", :] = 0', "C = " + " @ ".join(["Longer"] * 20)]
    file = parse_yaml(dump({"constraints": statements, "known": {"D": "Müller/λ.csv", "E": None}}))
    assert file == parse_text('known D = load("Müller/λ.csv"), known E, ' + ", ".join(statements))


@pytest.mark.parametrize(
    "item",
    [
        "- A >= 0, unimodal(here)",
        "- A >= 0,\n     unimodal(here)",
        "- 'A[''x'', 1] = 0, unimodal(here)'",
        '- "A[\\"\\u00e9\\", 1] = 0,\n\n   unimodal(here)"',
        "- |  # here\n    A >= 0\n    unimodal(here)",
        "- >-\n    A >= 0,\n    unimodal(here)",
        "- &here unimodal(here)",
        "[A[1, 2] = 0, unimodal(here)]",
    ],
)
def test_positions_inside_a_scalar_are_those_of_the_file(item):
    text = f"constraints:\n  {item}\n"
    span = parse_yaml(text).statements[-1].arguments[0].span
    assert (span.line, span.column, span.length) == (text.count("\n"), span.source_line.rindex("here") + 1, 4)


@pytest.mark.parametrize(
    ("text", "code", "place", "advice"),
    [
        (TENSOR.replace("rank", "rnak"), "unknown-key", "4:5", "did you mean rank?"),
        (TENSOR.replace("modes", "mode"), "unknown-key", "3:5", "did you mean modes?"),
        (TENSOR + "    prepar: [f()]", "unknown-key", "5:5", "did you mean prepare?"),
        (TENSOR + "    noise: {robsut: true}", "unknown-key", "5:13", "did you mean robust?"),
        (TENSOR + "    constraints: [A >= 0]", "unknown-key", "5:5", "not indented"),
        (TENSOR + "    sd: 0.1", "unknown-key", "5:5", "noise:"),
        (TENSOR + "rank: 3", "unknown-key", "5:1", "under a tensor"),
        ("Constraints: [A >= 0]", "unknown-key", "1:1", "did you mean constraints?"),
        (TENSOR + "    rank: 3", "repeated-key", "5:5", "Keep one"),
        (TENSOR + "    file: *.csv", "yaml-unquoted-pattern", "5:11", '"*.csv"'),
        (TENSOR + "    file: *csv", "yaml-unquoted-pattern", "5:11", "quotes"),
        (TENSOR + "\tfile: a.csv", "yaml-tab", "5:1", "spaces"),
        (TENSOR + "    file: 'a.csv\nfit: {}", "unclosed-quote", "5:11", "quote"),
        (TENSOR + "    factors: [A, B\nfit: {}", "unclosed-bracket", "5:14", "[a, b]"),
        (TENSOR + "    factors: A, B", "yaml-layout", "5:5", "factors: [A, B, C]"),
        (TENSOR + "    factors: [A, 2B]", "not-a-name", "5:18", "letter"),
        (TENSOR + "    decimal: ,", "yaml-syntax", "5:14", "quotes"),
        ("constraints:\n  - A >= 0\n   - B >= 0", "yaml-syntax", "3:4", "equally"),
        ("constraints:\n  -A >= 0", "yaml-syntax", "2:3", "space"),
        ("```yaml\nfit: {}\n```", "yaml-syntax", "1:1", "Delete"),
        (TENSOR + "    sheet:", "missing-value", "5:5", "remove"),
        (TENSOR + "    noise: {robust: maybe}", "yaml-layout", "5:21", "robust: true"),
        (TENSOR + "    noise: {cov: S}", "yaml-layout", "5:13", "cov: {emission: Sigma}"),
        (TENSOR + "    prepare: [A >= 0]", "not-a-step", "5:15", "constraints:"),
        (TENSOR + "    prepare:\n    - crop: {b: 1..2}", "yaml-layout", "6:7", "crop(...)"),
        (TENSOR + "    prepare: [f(width=15 nm)]", "unit-after-number", "5:26", "15 alone"),
        (TENSOR + "     file: a.csv", "yaml-syntax", "5:10", "Indent"),
        (TENSOR + "    file:a.csv\nfit: {}", "yaml-syntax", "5:9", "space"),
        ("tensors:\n  X: {rank: 2}", "yaml-layout", "2:3", "modes: ["),
        ("tensors: X.npy", "yaml-layout", "1:1", "{X: {file:"),
        (
            "tensors:\n  X: {modes: [a, b], rank: 2}\n  Y: {modes: [a, c], rank: 2}",
            "factors-needed",
            "2:3",
            "[A",
        ),
        ("params:\n  lam: 0,5", "decimal-comma", "2:8", "point"),
        ("params: {R: 2:8}", "not-a-number", "1:13", "one value"),
        ("params: {lam: 0,5}", "yaml-layout", "1:17", "point"),
        ("fit: {tolerance: 0,001}", "decimal-comma", "1:20", "point"),
        ("fit: {starts:10}", "not-a-name", "1:7", "space"),
        ("fit: {starts=10}", "not-a-name", "1:7", "key: value"),
        ("fit: !!python/name:os.getcwd", "yaml-tag", "1:6", "Remove"),
        ("fit: {}\n---\nfit: {}", "yaml-syntax", "2:1", "---"),
        ("tensor X(a, b)\nA >= 0", "yaml-layout", "1:1", ".cpd"),
        ("fit: " + "[" * 200, "too-deep", "1:55", "fewer brackets"),
        ("fit: &a [*a]", "yaml-aliases", "1:6", "fewer aliases"),
    ],
)
def test_a_mistake_names_its_place_and_remedy(text, code, place, advice):
    found, *others = parse_yaml(text, "m.yaml").diagnostics
    assert (found.code, str(found.span)) == (code, f"m.yaml:{place}")
    assert advice in found.remedy
    assert all(other.code == "factors-needed" for other in others)


def test_no_option_of_load_is_taken_for_a_misspelt_key():
    file = parse_yaml(TENSOR + "".join(f"    {option}: 1\n" for option in LOAD_OPTIONS))
    assert [key.name for key, _ in file.statements[0].source.options] == list(LOAD_OPTIONS)


def test_aliases_cannot_multiply_a_model():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    (found,) = parse_yaml("\n".join(["a0: &a0 [x]", *levels])).diagnostics
    assert found.code == "yaml-aliases"


def test_all_mistakes_come_at_once_and_the_rest_is_kept():
    file = parse_yaml(
        TENSOR.replace("rank", "rnak")
        + "  Y: {modes: c}\nconstraints:\n  - A >=\n  - unimodal: B\n  - C >= 0\nfit: {starts: 1 0, seed: 1}"
    )
    assert [found.span.line for found in file.diagnostics] == [4, 5, 7, 8, 10]
    assert file == parse_text(SAME_TENSOR + "C >= 0, fit(seed=1)")
    assert {"Y", "A", "B"} <= file.unread_names
    assert all(node.span for statement in file.statements for node, _ in tree.walk(statement))


def test_the_file_name_chooses_the_syntax(tmp_path):
    (tmp_path / "model.YML").write_text(TENSOR)
    assert read_model(tmp_path / "model.YML") == parse_text(SAME_TENSOR)


def test_the_schema_describes_every_key():
    found = json.loads(json.dumps(schema({"sheet": "As in sheet=2."}, {"prepare": ["normalize(sample)"]})))
    tensor = found["$defs"]["Tensor"]
    fit = found["properties"]["fit"]["anyOf"][0]
    for part in (found, tensor, found["$defs"]["Noise"], fit):
        assert all(key["description"] for key in part["properties"].values())
    assert tensor["required"] == ["modes"]
    assert tensor["properties"]["sheet"] == {"description": "As in sheet: 2."}
    assert tensor["properties"]["prepare"]["items"]["examples"] == ["normalize(sample)"]
