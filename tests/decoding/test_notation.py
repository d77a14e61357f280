import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from decoding import StrategyError, greedy, parse, sample, temperature, top_k, top_p
from decoding.catalogue import BUILTIN


def labels(strategies):
    return [cell.label for cell in parse(strategies)]


def test_lists_make_a_grid():
    assert labels("temperature([0.7, 1]) | top_k([40, 640])") == [
        "temperature(0.7) | top_k(40)",
        "temperature(0.7) | top_k(640)",
        "temperature(1.0) | top_k(40)",
        "temperature(1.0) | top_k(640)",
    ]


def test_the_python_api_is_the_same_notation():
    built = [greedy, sample, temperature([0.7, 1]) | top_p(0.9) | top_k(k=3) | greedy]
    assert labels(built) == labels(["greedy", "sample", "temperature([0.7, 1]) | top_p(0.9) | top_k(k=3) | greedy"])


def test_equal_cells_merge():
    spellings = ["temperature(1)", " temperature( t=1.0 ) | sample", "temperature([1, 1e0])", "greedy()", "greedy"]
    assert labels(spellings) == ["temperature(1.0)", "greedy"]
    assert labels(["top_k(4.0)", "temperature(-0.0)"]) == ["top_k(4)", "temperature(0.0)"]
    assert len(parse(["top_k(1)", "top_p(1)", "temperature(1)"])) == 3


def test_family_and_parameters():
    (cell,) = parse("top_k(50) | temperature(0.5) | top_k(5)")
    assert cell.family == "top_k | temperature | top_k"
    assert cell.parameters == {"top_k": 50, "temperature": 0.5, "top_k_2": 5}


TERMS = st.one_of(
    st.sampled_from(["greedy", "sample"]),
    st.floats(0, 1e30).map("temperature({!r})".format),
    st.floats(0, 1, exclude_min=True).map("top_p({!r})".format),
    st.lists(st.integers(1, 10**6), min_size=1, max_size=3).map("top_k({})".format),
)


@given(st.lists(TERMS, min_size=1, max_size=4).map(" | ".join))
def test_labels_parse_back_to_themselves(expression):
    for cell in parse(expression):
        assert list(parse(cell.label)) == [cell]


LITERALS = st.recursive(
    st.booleans() | st.integers(-2, 70) | st.floats(0, 1) | st.floats() | st.text(max_size=3) | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(st.integers() | st.text(), inner),
    max_leaves=3,
)


@pytest.mark.parametrize("name", BUILTIN)
@settings(max_examples=40)
@given(data=st.data())
def test_any_arguments_give_our_own_error_or_labels_that_parse_back(name, data):
    values = data.draw(st.lists(LITERALS, max_size=len(BUILTIN[name].parameters())))
    try:
        cells = parse(f"{name}({', '.join(map(repr, values))})")
    except StrategyError:
        return
    assert [list(parse(cell.label)) for cell in cells] == [[cell] for cell in cells]


def test_many_large_grids_are_refused_without_expanding_them_all():
    with pytest.raises(StrategyError, match="the limit is 10,000"):
        parse(itertools.repeat(f"top_k({list(range(1, 6000))})"))


def test_a_bar_in_quotes_joins_nothing():
    (cell,) = parse(f"logit_bias({{'{'|' * 100}': 1}})")
    assert cell.parameters == {"logit_bias": {"|" * 100: 1.0}}


PIECES = ["top_p", "top_k", "greedy", "k=", "self=", "**", "1e999", "9" * 400, "True", *"()[]{}|,-.'1j \n\0"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), st.sampled_from(["{}", "top_k({})"]))
def test_any_text_gives_cells_or_our_own_error(text, frame):
    try:
        assert len(parse(frame.format(text))) > 0
    except StrategyError as error:
        assert str(error).startswith("in strategy")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("top_p(1.5)", "p must be above 0 and at most 1, not 1.5"),
        ("top_p(0)", "p must be above 0"),
        ("temperature(-1)", "t must be at least 0"),
        ("top_k(2.5)", "whole number"),
        ("top_k(True)", "must be a number"),
        ("top_k((1, 2))", "must be a number"),
        ("top_k(1e999)", "finite"),
        ("top_k([])", "empty list"),
        ("topp(0.9)", "Did you mean 'top_p'?"),
        ("top_p", "missing a required argument: 'p'"),
        ("greedy(3)", "too many"),
        ("sample(0.7)", "takes no arguments"),
        ("top_p(0.9", "never closed"),
        ("top_p(0.9) + greedy", "joined by |"),
        ("top_k(__import__('os').getpid())", "plain value"),
        (" | ".join([f"top_k({list(range(1, 30))})"] * 5), "the limit is 10,000"),
        (" | ".join(["top_k(1)"] * 65), "at most 64 rules"),
        ("top_k(" + "1, " * 100_000 + ")", "at most 200,000 characters"),
        ("top_k(" + "[" * 300 + "]" * 300 + ")", "too many nested"),
        ("top_k(" + "-" * 100_000 + "1)", "nested too deeply"),
        ("logit_bias({0x" + "f" * 5000 + ": 1})", "plain value"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named(expression, message):
    with pytest.raises(StrategyError, match=re.escape(message)):
        parse(expression)
