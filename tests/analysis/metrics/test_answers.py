import itertools

import numpy as np
import pandas as pd
import pytest

from analysis import AnalysisError, measure
from analysis.metrics.base.answers import Task


def value(metric, texts, answer="1", **columns):
    rows = pd.DataFrame({"model": "m", "variant": "v", "strategy": "s", "text": texts, "answer": answer, **columns})
    return measure(rows, [metric]).cells.iloc[0]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("first 3, then $1,234.50.", "2469/2"),
        ("so 16-3", "3"),
        ("it is -3", "-3"),
        ("a loss of -$5", "-5"),
        ("x = \N{MINUS SIGN}7.0", "-7"),
        ("1, 2,3", "3"),
        ("about 6/8", "3/4"),
        ("is .5", "1/2"),
        ("Done.5 left", "5"),
        ("007", "7"),
        ("5/0", "0"),
        ("9" * 5000, "9" * 5000),
    ],
    ids=lambda text: text[:20],
)
def test_the_last_number(text, number):
    assert Task().find(text).value == number


def test_a_pattern_takes_its_last_match_and_reads_a_bare_answer_whole():
    task = Task(r"answer is \(?(\w+)|so (\w+)")
    assert task.find("The answer is (A). No, so  what, the answer is B.").value == task.expected(" b ") == "b"
    assert task.find("hence so C").value == "c"
    assert task.find("no idea") is None
    assert Task(r"\d*").find("12 apples").value == "12"


def test_an_answer_that_cannot_be_judged_is_refused():
    with pytest.raises(AnalysisError, match="holds no number"):
        value("accuracy", ["Paris"], answer="Paris")
    for answer in ("1\N{NO-BREAK SPACE}000", "1.234,5", "1e3"):
        with pytest.raises(AnalysisError, match="several numbers"):
            value("accuracy", ["1000"], answer=answer)
    with pytest.raises(AnalysisError, match="not a regular expression"):
        Task("(")


def test_a_text_without_an_answer_is_wrong_and_counted():
    row = value("accuracy", ["1.0", "2", "no idea", ""])
    assert row.value == 0.25 and "2 of 4 texts without an answer" in row.note


@pytest.mark.parametrize("k", [1, 2, 5])
def test_pass_at_k_equals_enumeration(k):
    samples = ["1", "2", "1", "3", "4"]
    expected = np.mean(["1" in drawn for drawn in itertools.combinations(samples, k)])
    assert value(f"pass@{k}", samples + ["2"] * 5, prompt_id=[0] * 5 + [1] * 5).value == pytest.approx(expected / 2)


def test_pass_at_k_needs_k_samples():
    assert "needs 3 samples" in value("pass@3", ["1", "1"], prompt_id=0).note


@pytest.mark.parametrize(
    ("votes", "credit"), [("1 1 2", 1), ("1 2 2", 0), ("1 2 3", 1 / 3), ("1 x x", 1), ("x x", 0), ("1 1.0 2", 1)]
)
def test_majority_vote(votes, credit):
    assert value("majority_vote", votes.split(), prompt_id=0).value == pytest.approx(credit)


def test_only_wrong_answers_that_the_model_was_sure_of_are_confident_and_wrong():
    assert value("confident_wrong", ["2", "2", "1", "x"], answer_prob=[0.95, 0.5, 0.99, 1]).value == 0.25
