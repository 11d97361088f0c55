import subprocess
import sys

import pytest

from cpdsl import tree
from cpdsl.errors import CpdslError
from cpdsl.syntax import parse_text, read_model
from cpdsl.syntax.source import MAX_CHARACTERS, MAX_DEPTH, MAX_MISTAKES
from cpdsl.tree import Call, Interval, Name, Number, Operation, Positions, Relation, Selection, Text


def statements(text):
    file = parse_text(text)
    assert not file.diagnostics, str(file.diagnostics[0])
    return file.statements


CANONICAL = [
    "tensor X(a, b, c)",
    'tensor X(a, b) = load("f.mat", axes={b: "EmAx"})\n    | crop(b=300..580)\n    | normalize(a)',
    "tensor X(a, b)\n    | normalize(a)",
    "known D",
    "known H = [[1, 1, 0], [0, -0.5, (1+2j)]]",
    "unknown H",
    "unknown H[2, R]",
    "param lam = 1e-8",
    "X ~ cp(A, B, C, rank=3, weights=w)",
    "fit(starts=10, method=projected_als(ridge=0.001), compress=[8, 8, 8], init={A: A0})",
    "0 <= A <= 1",
    'A["blank", :] = 0',
    "A[2:, [1, 3]] = B[..300, :4]",
    "1 <= l0(C, row) <= 2",
    "C = W @ Cc @ blocks(2, 2, 1)",
    "C ~ normal(W @ (Cc @ H), sd=0.1)",
    "penalize (lam + 1) * l1(C) - 2 / 3",
    "cov(X, emission) = estimate()",
    "tensors = lambda @ known_spectra",
    "tensor known(tensor, param)",
    "known ~ cp(penalize, unknown)",
    "λ_émission >= 濃度",
    'known D = load("C:\\data\\new.csv\\", sheet="5"" cell # 2")',
]


@pytest.mark.parametrize("text", CANONICAL)
def test_a_canonical_statement_prints_as_written(text):
    assert [str(statement) for statement in statements(text)] == [text]


def test_the_tree_holds_what_was_written():
    left = Selection(Name("A"), (Positions(Number(1), Number(3)), Interval(Number(2.5), None)))
    product = Operation("@", Operation("*", Number(-1), Name("W")), Name("C"))
    right = Operation("+", Number(1 - 2j), product)
    assert statements("A[1:3, 2.5..] = 1-2j + -W @ C") == (Relation((left, right), ("=",)),)
    assert statements(r'f("C:\new\t.csv", 007)') == (Call(Name("f"), (Text(r"C:\new\t.csv"), Text("007"))),)


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ("A ≥ 0; B ≤ 1;", "A >= 0, B <= 1"),
        ("A => 0, B =< 1, C == D", "A >= 0, B <= 1, C = D"),
        ("A\xa0>=\u2009−1e−3\u200b", "A >= -0.001"),
        ("penalize 2 × l1(C)", "penalize 2 * l1(C)"),
        ("X ∼ cp（A，B）", "X ~ cp(A, B)"),
        ("f(“a – b”, ‘c’, 'd', „e“)", 'f("a – b", "c", "d", "e")'),
        ("\ufeffA >= 0\r\nB >= 0\rC >= 0", "A >= 0, B >= 0, C >= 0"),
        ("Tensor X(a, b)\nKNOWN D\nPenalize l1(C)", "tensor X(a, b), known D, penalize l1(C)"),
        ("tensor X(a, b) |\n f() # why\n\n# more\n| g()", "tensor X(a, b) | f() | g()"),
        ("fit(\nstarts=3, # few\nseed=1,\n)", "fit(starts=3, seed=1)"),
        ("crop(b=300…580)", "crop(b=300..580)"),
        ("A>=0,0<=B<=1,H=[[1,0],[0,1]]", "A >= 0, 0 <= B <= 1, H = [[1, 0], [0, 1]]"),
        ("e\u0301 = 2i", "é = 2j"),
    ],
)
def test_pasted_text_does_what_was_meant(pasted, meant):
    assert statements(pasted) == statements(meant)


@pytest.mark.parametrize(
    ("text", "code", "marked", "advice"),
    [
        ("f(rayleigh=15 nm)", "unit-after-number", "nm", "write 15 alone"),
        ("A ≥ 0, crop(b=300..580nm)", "unit-after-number", "nm", "write 580 alone"),
        ("penalize 0.1 l1(C)", "unit-after-number", "l1", "Put *"),
        ("A >= 0 and B >= 0", "unit-after-number", "and", "comma"),
        ("param lam = 0,5", "decimal-comma", "0,5", "point"),
        ("0,5 <= A", "decimal-comma", "0,5", "point"),
        ("penalize 0,1 * l1(C)", "decimal-comma", "0,1", "point"),
        ("C ~ normal(D, sd=1,5)", "decimal-comma", "1,5", "point"),
        ("smooth(B, 0,5)", "decimal-comma", "0,5", "point"),
        ("known k = [0,5, 1,5]", "decimal-comma", "0,5", "point"),
        ("fit(tolerance=1 × 10−6)", "ambiguous-dash", "−", "1e-6"),
        ("crop(b=300–580)", "ambiguous-dash", "–", "300..580"),
        ("fit(tolerance=10^-6)", "unexpected-word", "^", "1e-6"),
        ("- A >= 0", "ambiguous-dash", "-", "Remove the dash"),
        ("fit(starts=10 seed=1)", "unit-after-number", "seed", "comma"),
        ("```cpd", "unexpected-word", "`", "Delete"),
        ("X ~ cp(A; B)", "unexpected-word", ";", "commas"),
        ("known H = [1 0]", "unexpected-word", "0", "comma"),
        ("A <= 5%", "unexpected-word", "%", "fraction"),
        ("A != 0", "unexpected-word", "!", "<="),
        ("known D = load(library.csv)", "unexpected-word", ".", "quotes"),
        ("tensor X[a, b]", "unexpected-word", "[", "tensor X("),
        ("tensors:", "unexpected-word", ":", ".yaml"),
        ("tensr X(a, b)", "unknown-keyword", "tensr", "did you mean tensor?"),
        ("unimodal B", "unknown-keyword", "unimodal", "unimodal(B)"),
        ("unimodal(B", "unclosed-bracket", "(", ")"),
        ("unimodal(B]", "unmatched-bracket", "]", ")"),
        ("unimodal(B))", "unmatched-bracket", ")", "Remove"),
        ('known D = load("a.csv)', "unclosed-quote", '"a.csv)', "quote"),
        ("A >=", "unfinished-statement", ">=", "number"),
        ("param lam", "unfinished-statement", "lam", "param lam = 0.1"),
        ("A, B >= 0", "not-a-statement", "A", "A >= 0, B >= 0"),
        ("cp(rank=3, A)", "argument-after-option", "A", "before"),
        ("f({a: 1, a: 2})", "repeated-key", "a", "Keep one"),
        ("A <= 1e999", "number-out-of-range", "1e999", "digits"),
        ("A >= 1e-999", "number-out-of-range", "1e-999", "digits"),
        ("A = 1e308j + 1e308j * " + "9" * 30, "number-out-of-range", "9" * 30, "digits"),
    ],
)
def test_a_mistake_names_its_place_and_remedy(text, code, marked, advice):
    (found,) = parse_text("# first line\n" + text).diagnostics
    span = found.span
    assert (found.code, span.line, text[span.column - 1 :][: span.length]) == (code, 2, marked)
    assert advice in found.remedy


def test_every_statement_is_read_apart():
    file = parse_text(
        'known D = load("a.csv"\nA >= 0\nB >= , unimodal(B)\nf("x)\ntensor Y(a b)\n | g()\nfit(\n)'
    )
    assert [found.span.line for found in file.diagnostics] == [1, 3, 4, 5]
    assert str(file) == "A >= 0\nunimodal(B)\nfit()"
    assert {"D", "B", "Y"} <= file.unread_names
    assert "A" not in file.unread_names


def test_every_node_marks_its_own_text():
    (statement,) = statements("\ufeff\r\n  λ[1:3, :] ≥ 2 × f(x=“a”)")
    marked = [n.span.source_line[n.span.column - 1 :][: n.span.length] for n, _ in tree.walk(statement)]
    assert marked[1:] == [
        "λ[1:3, :]",
        "λ",
        "1:3",
        "1",
        "3",
        ":",
        "2 × f(x=“a”)",
        "2",
        "f(x=“a”)",
        "f",
        "x",
        "“a”",
    ]


@pytest.mark.parametrize(
    "value",
    ["[" * 20_000 + "]" * 20_000, "B + " * 20_000 + "B", "-" * 20_000 + "B", "f(" * 60 + ")" * 60],
    ids=["lists", "sums", "signs", "calls"],
)
def test_deep_nesting_and_long_chains_are_refused(value):
    assert [found.code for found in parse_text(f"A = {value}").diagnostics] == ["too-deep"]


def test_a_statement_at_the_depth_limit_is_read():
    text = "A = " + " + ".join(["B"] * (MAX_DEPTH - 1))
    assert str(statements(text)[0]) == text


def test_reading_stops_where_a_file_is_not_a_model():
    with pytest.raises(CpdslError, match="too long"):
        parse_text(" " * (MAX_CHARACTERS + 1))
    with pytest.raises(CpdslError) as raised:
        parse_text("1.5, 2.5\n" * 5000)
    assert len(raised.value.diagnostics) == MAX_MISTAKES + 1


def test_control_characters_never_reach_a_message():
    with pytest.raises(CpdslError, match="1:8") as raised:
        parse_text("A >= 0 \x1b[2J")
    assert "\x1b" not in str(raised.value)


def test_a_file_from_notepad_is_read(tmp_path):
    path = tmp_path / "model.txt"
    path.write_bytes("λ ≥ 0\r\n".encode("utf-8-sig"))
    assert str(read_model(path)) == "λ >= 0"


@pytest.mark.parametrize(("encoding", "place"), [("utf-16", "1:1"), ("utf-16-le", "1:2"), ("cp1252", "2:3")])
def test_another_encoding_is_named(tmp_path, encoding, place):
    path = tmp_path / "model.cpd"
    path.write_bytes("A >= 0\n# µg/L".encode(encoding))
    with pytest.raises(CpdslError, match=f"(?s){place}.*UTF-8"):
        read_model(path)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(CpdslError, match=r"absent\.cpd"):
        read_model(tmp_path / "absent.cpd")
    with pytest.raises(CpdslError, match="folder"):
        read_model(tmp_path)


def test_the_text_grammar_needs_no_yaml_libraries():
    script = (
        "import sys, cpdsl.syntax as s; s.format_model(s.parse_text('A >= 0'));"
        "print({'yaml', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
