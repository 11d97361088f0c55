import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cpdsl import tree
from cpdsl.errors import CpdslError
from cpdsl.syntax import format_model, parse_text, parse_yaml

PARSERS = {"cpd": parse_text, "yaml": parse_yaml}

names = st.sampled_from(["X", "Y", "A", "λ", "known", "null", "no", "file", "rank", "init", "e1"]).map(
    tree.Name
)
texts = (
    st.text("a0 \\\"'#:,[]{}()*&!|“”é\t\xa0-.", max_size=6) | st.sampled_from(["007", "null", "a.csv"])
).map(tree.Text)
reals = st.floats(allow_nan=False, allow_infinity=False).map(lambda value: value + 0)
numbers = (st.integers(-9, 999) | reals | st.builds(complex, reals, reals.filter(bool))).map(tree.Number)


def several(parts, least=0):
    return st.lists(parts, min_size=least, max_size=3).map(tuple)


def keyed(keys, values):
    return st.lists(st.tuples(keys, values), max_size=2, unique_by=lambda p: str(p[0]).strip('"')).map(tuple)


def calls(values, functions=names):
    return st.builds(tree.Call, functions, several(values), keyed(names, values))


def called(*functions):
    return st.sampled_from(functions).map(tree.Name)


@st.composite
def compound(draw, inner):
    ends = st.none() | inner
    values = inner | st.builds(tree.Positions, ends, ends) | st.builds(tree.Interval, ends, ends)
    forms = st.one_of(
        st.builds(tree.Items, several(values)),
        st.builds(tree.Pairs, keyed(names | texts, values)),
        st.builds(tree.Selection, names, several(values, 1)),
        st.builds(tree.Operation, st.sampled_from("+-*/@"), inner, names),
        st.builds(tree.Operation, st.sampled_from("+-*/@"), names, inner),
        calls(values),
    )
    return draw(forms)


leaves = names | numbers | texts
expressions = leaves | compound(leaves) | compound(leaves | compound(leaves))
sources = (
    st.none()
    | expressions
    | st.builds(tree.Call, called("load"), st.tuples(texts), keyed(names, expressions))
)
noise = st.builds(tree.Call, called("sd", "cov", "robust"), several(names, 1))
cps = st.builds(tree.Call, called("cp"), several(names, 1), keyed(called("rank", "weights"), expressions))
statements = st.one_of(
    st.builds(tree.TensorDeclaration, names, several(names, 1), sources, several(calls(expressions))),
    st.builds(tree.KnownDeclaration, names, sources),
    st.builds(tree.UnknownDeclaration, names, several(expressions)),
    st.builds(tree.ParamDeclaration, names, expressions),
    st.builds(tree.Relation, st.tuples(noise | expressions, expressions), st.sampled_from([("=",), (">=",)])),
    st.builds(tree.Distribution, names, cps | calls(expressions)),
    st.builds(tree.Penalize, calls(expressions) | numbers),
    st.builds(tree.Call, called("fit"), st.just(()), keyed(names, expressions)),
    noise | calls(expressions),
)


@st.composite
def fitted_tensors(draw):
    name = draw(names)
    declaration = tree.TensorDeclaration(name, draw(several(names, 1)), draw(sources))
    level = tree.Call(tree.Name("sd"), (name, *draw(several(names))[:1]))
    return [
        declaration,
        tree.Distribution(name, draw(cps)),
        tree.Relation((level, draw(expressions)), ("=",)),
    ]


@given(fitted_tensors(), st.lists(statements, max_size=5), st.randoms(use_true_random=False))
def test_formatting_and_converting_keep_every_statement_and_comment(tensor, others, random):
    written = [*tensor, *others]
    random.shuffle(written)
    lines = "\n".join(map(str, written)).split("\n")
    endings = ["", "", "\n", "  # beside {}", "\n# below {}: [it's"]
    file = parse_text("\n".join(line + random.choice(endings).format(n) for n, line in enumerate(lines)))
    assert file.statements == tuple(written)
    comments = sorted(map(str, file.comments))
    for syntax in ("cpd", "yaml", "yaml", "cpd"):
        text = format_model(file, syntax)
        file = PARSERS[syntax](text)
        assert not file.diagnostics, text
        assert sorted(map(str, file.statements)) == sorted(map(str, written))
        assert sorted(map(str, file.comments)) == comments
        assert format_model(file) == text


UNTIDY = """\
# A library model


Tensor X( sample,emission ,excitation )=load('eems/*.csv')|remove_scatter(rayleigh=15) # nm
known D=load(“library.csv”)

X~cp(A,B,C,rank=3)
# shapes
A≥0;unimodal( B )
fit(starts=10, # enough
  tolerance=1E-08)
jackknife(sample)
"""
TIDY = """\
# A library model

tensor X(sample, emission, excitation) = load("eems/*.csv")  # nm
    | remove_scatter(rayleigh=15)
known D = load("library.csv")

X ~ cp(A, B, C, rank=3)
# shapes
A >= 0, unimodal(B)
fit(
    starts=10,  # enough
    tolerance=1e-8,
)
jackknife(sample)
"""
TIDY_YAML = """\
# A library model
tensors:
  X:  # nm
    file: eems/*.csv
    modes: [sample, emission, excitation]
    factors: [A, B, C]
    rank: 3
    prepare:
      - remove_scatter(rayleigh=15)
known:
  D: library.csv
constraints:
  # shapes
  - A >= 0, unimodal(B)
fit:
  starts: 10  # enough
  tolerance: 1e-8
analyses:
  - jackknife(sample)
"""


def test_the_canonical_layouts():
    assert format_model(parse_text(UNTIDY)) == TIDY
    assert format_model(parse_text(TIDY), "yaml") == TIDY_YAML


def test_comments_in_yaml_stay_at_their_keys():
    text = (
        "# top\ntensors:  # data\n  X:\n    # where\n    file: 'a # b.csv'  # path\n    modes: [a, b]\n"
        "    rank: 2  # two\n\n# rules\nconstraints: |  # block\n  a >= 0  # inside\n# end\n"
    )
    expected = text.replace("'", '"').replace("|  #", " #").replace("  a >=", "  - a >=")
    assert format_model(parse_yaml(text)) == expected


def test_formatted_yaml_means_the_same_to_other_yaml_readers():
    statements = ["f(x={a: 1})", 'A["x #1", 1] = 0', "[1, 2] = A"]
    text = format_model(parse_text("\n".join([*statements, 'known D = load("*\\new.csv")'])), "yaml")
    assert yaml.safe_load(text) == {"known": {"D": "*\\new.csv"}, "constraints": statements}


def test_a_model_with_mistakes_is_not_formatted():
    with pytest.raises(CpdslError, match="ends too early"):
        format_model(parse_text("A >= 0\nB >="))
