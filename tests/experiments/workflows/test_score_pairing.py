"""A prompt is known by its id, or else by its text. No result depends on the order of files, rows or samples."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import compare, table
from experiments import ExperimentError
from tests.experiments.runs import go, write_lines
from tests.experiments.workflows.test_score_engines import scored  # noqa: F401

pytestmark = pytest.mark.usefixtures("study")
KNOWN_BY = pytest.mark.parametrize("column", ["prompt_id", "prompt"])


@pytest.fixture
def score(scored):  # noqa: F811
    return scored


@KNOWN_BY
def test_folders_that_were_scored_apart_are_paired_by_their_prompts(score, column):
    random = np.random.default_rng(0)
    a = random.integers(1, 30, 60)
    b = a + random.integers(0, 3, 60)
    for name, lengths, lacking in (("a", a, 3), ("b", b, 50)):
        order = [n for n in random.permutation(60) if n != lacking]
        write_lines(f"{name}.jsonl", [{column: f"req-{n:03}", "text": "x" * lengths[n]} for n in order])
        score(f"{name}.jsonl", out=name)
    (row,) = compare(["a", "b"], baseline="a").differences.itertuples()
    assert row.paired and row.p == pytest.approx(stats.ttest_rel(*(np.delete(x, [3, 50]) for x in (a, b))).pvalue)


@KNOWN_BY
def test_folders_with_as_many_other_prompts_are_not_paired(score, column):
    for name in "ab":
        write_lines(f"{name}.jsonl", [{column: f"{name}{n}", "text": "x" * n} for n in range(1, 9)])
        score(f"{name}.jsonl", out=name)
    found = compare(["a", "b"], baseline="a")
    assert not found.differences.paired.any() and found.warnings[0].startswith("Unlike prompts")


def test_runs_on_one_dataset_in_two_orders_are_paired_by_their_prompts():
    records = [{"text": f"Document {n} says {'so ' * n}"} for n in range(8)]
    for name, order in (("a", records), ("b", records[::-1])):
        write_lines(f"{name}.jsonl", order)
        go(f"data={{source: {name}.jsonl}}", "strategies=[greedy]", "metrics=[coherence]", out=name)
    (row,) = compare(["a", "b"], baseline="run=a").differences.itertuples()
    assert row.paired and row.ci_high - row.ci_low < 1e-4


@KNOWN_BY
def test_no_value_and_no_interval_depends_on_the_order_of_the_rows(score, column):
    random = np.random.default_rng(0)
    records = [{column: f"p{n % 14}", "text": "".join(random.choice(list("abcd"), 12))} for n in range(42)]
    for name in ("first", "second"):
        write_lines("x.jsonl", random.permutation(records))
        score("x.jsonl", out=name, limit=12, metrics=["self_bleu3", "distinct_3", "zipf", "length"])
    assert table("first").notna().all(axis=None)
    pd.testing.assert_frame_equal(table("first", spread=True), table("second", spread=True))
    pd.testing.assert_frame_equal(table("first"), table("second"))


@KNOWN_BY
def test_a_limit_takes_the_same_prompts_from_each_file(score, column):
    records = [{column: f"q{n}", "text": f"t{n}"} for n in range(20)]
    write_lines("a.jsonl", records)
    write_lines("b.jsonl", records[:0:-1])
    texts = score("a.jsonl", "b.jsonl", limit=5).groupby("strategy").text.agg(set)
    assert texts["a"] == texts["b"] and len(texts["a"]) == 5


@KNOWN_BY
def test_a_prompt_may_be_added_and_the_others_keep_their_numbers(score, column):
    write_lines("a.jsonl", [{column: f"q{n}", "text": f"t{n}"} for n in range(10)])
    before = score("a.jsonl")
    write_lines("a.jsonl", [{column: f"q{n}", "text": f"t{n}"} for n in range(10, -1, -1)])
    assert score("a.jsonl").text.tolist() == [*before.text, "t10"]


def test_positions_do_not_pair_rows_against_their_ids(score):
    for name, order in (("a", "xyz"), ("b", "zyx")):
        write_lines(f"{name}.jsonl", [{"id": letter, "text": letter} for letter in order])
    with pytest.raises(ExperimentError, match="--column prompt_id=id"):
        score("a.jsonl", "b.jsonl")


def test_a_header_in_another_case_or_with_spaces_reads_as_a_clean_one(score):
    Path("a.csv").write_text("Prompt ID,Sample,Text\n0,10,c\n0,2,b\n0,1,a\n")
    assert score("a.csv").text.tolist() == ["a", "b", "c"]
    Path("mc.csv").write_text("text,a ,b,C,answer\nQ,x,y,z,B\n")
    go("data={source: mc.csv, choices: '[A, B, C]', answer: answer}", "strategies=[sample]")
    assert pd.read_parquet("out/prompts.parquet").choices[0].tolist() == ["x", "y", "z"]
    with pytest.raises(ExperimentError, match=r"entry 3 of .* is missing. It has 'text', 'a '"):
        go("data={source: mc.csv, choices: '[A, B, D]', answer: answer}", "strategies=[sample]", out="other")


def test_a_spreadsheets_spaces_and_decimal_commas_are_read_and_its_total_is_refused(score):
    Path("a.csv").write_text('prompt_id; text; answer; reward\n0; "1; 2"; 3; 0,125\n0; 3; 3; 1,5\n')
    assert score("a.csv", metrics="best@2").text.tolist() == ["1; 2", "3"] and table("scored")["best@2"][0] == 1
    Path("b.csv").write_text("text,answer\nx,1\ny,2\nTotal,3\n")
    with pytest.raises(ExperimentError, match="line 4 looks like a spreadsheet's 'Total'"):
        score("b.csv", out="other")


def test_a_plugins_direction_says_what_is_best_also_beside_human_text(tiny_gpt2, decodelab):
    Path("mine.py").write_text(
        "from analysis import TextMetric\n"
        "class Length(TextMetric):\n    direction = 1\n    def __call__(self, row): return len(row.text)\n"
    )
    sizes = {"human": 1, "short": 2, "long": 9}
    write_lines(
        "a.jsonl", [{"strategy": name, "text": "x" * (size + n)} for name, size in sizes.items() for n in range(8)]
    )
    told = decodelab(
        "score", "a.jsonl", "--model", str(tiny_gpt2), "--plugin", "mine.py", "--metrics", "length", "--out", "o"
    )
    assert "length is a plug-in's here" in told.stderr
    lines = decodelab("table", "o", "--format", "markdown").stdout.splitlines()
    assert [line.split("|")[1].strip() for line in lines if "**" in line] == ["long"]
    assert set(compare("o").best_of_n.goal) == {"highest"}
