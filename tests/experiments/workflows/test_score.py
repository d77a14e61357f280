import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from analysis import table
from experiments import ExperimentError, score
from lm import Checkpoint
from tests.experiments.runs import contents, rows


@pytest.fixture
def scored(tmp_path, tiny_gpt2, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*files, metrics="length", **settings):
        return score(files, tiny_gpt2, "out", metrics=metrics, report=False, quiet=True, **settings)

    return call


def write(name, **columns):
    frame = pd.DataFrame(columns)
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith("parquet"):
        frame.to_parquet(name)
    elif ".csv" in name:
        frame.to_csv(name, index=False)
    else:
        frame.to_json(name, orient="records", lines=True)
    return name


def keys(strategy):
    own = rows().query("strategy == @strategy")
    return dict(zip(own.text, zip(own.prompt_id, own["sample"], strict=True), strict=True))


def test_rows_pair_by_id_by_prompt_or_by_position_and_need_no_weights(scored, monkeypatch):
    monkeypatch.delattr(Checkpoint, "weights")
    scored(
        write("ids.csv.gz", prompt_id=[7, 3, 7], prompt=["p", "q", "p"], text=["NA", "007", ""]),
        write("top_p(0.9).parquet", prompt=["q", "r", "p", "q"], text=list("abcd")),
        reference=write("people.csv", text=["x", "", "y"]),
    )
    assert keys("ids") == {"NA": (7, 0), "007": (3, 0), "": (7, 1)}
    assert keys("top_p(0.9)") == {"a": (3, 0), "b": (8, 0), "c": (7, 0), "d": (3, 1)}
    assert keys("human") == {"x": (0, 0), "": (1, 0), "y": (2, 0)}
    assert rows()[["finish_reason", "logprobs", "kept_size"]].isna().all(axis=None)
    assert pd.read_csv("out/cells.csv").top_p.tolist()[2] == 0.9


def test_the_limit_counts_each_strategys_prompts(scored):
    file = write("a.jsonl", strategy=list("xyxyxy"), prompt_id=["b", "b", "a", "a", "a", "c"], text=list("123456"))
    scored(file, limit=1)
    assert keys("x") == {"3": (0, 0), "5": (0, 1)} and keys("y") == {"4": (0, 0)}
    assert pd.read_parquet("out/prompts.parquet").given_id.tolist() == ["a"]


def test_scores_are_computed_once_and_the_folders_config_repeats_the_run(scored, monkeypatch, decodelab):
    file = write("a.jsonl", prompt=["One", "Two", ""], text=[" thing", "", "Alone"])
    first = scored(file, metrics=["perplexity", "entropy"]).metrics
    assert first.value[0] == pytest.approx(np.exp(-np.concatenate(rows().logprobs.tolist()).mean()), rel=1e-6)
    assert (first.n[0], first.note[0]) == (2, "1 of 3 texts empty, left out")
    monkeypatch.delattr(Checkpoint, "load")
    before = Path("out/metrics.csv").read_text()
    assert decodelab("run", "out/config.yaml").exit_code == 0
    assert Path("out/metrics.csv").read_text() == before


def test_answers_are_judged_by_default(scored, decodelab, tiny_gpt2):
    file = write("a.csv", text=["It is (b), of 4", "(a)"], answer=["B", "B"])
    result = decodelab("score", file, "--model", tiny_gpt2, "--out", "out", "--answer-pattern", r"\((\w)\)")
    assert result.exit_code == 0 and table("out").accuracy.tolist() == [0.5]
    assert pd.read_parquet("out/text_metrics.parquet").given_answer.tolist() == ["B", "A"]


@pytest.mark.parametrize(("text", "pattern", "end"), [("é is 42 here", None, 8), ("é is 你é here", r"is (\S+)", 11)])
def test_confidence_is_the_probability_of_the_answers_own_tokens(scored, text, pattern, end):
    file = write("a.jsonl", text=[text], answer=[7])
    scored = functools.partial(scored, answer_pattern=pattern)
    scored(file, metrics="confident_wrong")
    probability = np.exp(rows().logprobs[0][6:end].sum(dtype=float))  # a token for each byte
    for factor, expected in ((0.999, 1), (1.001, 0)):
        assert (
            scored(file, metrics="confident_wrong", confidence=float(factor * probability)).metrics.value[0] == expected
        )


def test_mauve_does_not_measure_length(scored):
    texts = [f"{n * 7919} and so on" for n in range(100, 130)]
    reference = write("people.jsonl", text=[text[:9] + " and on" * 9 for text in texts])
    row = scored(write("a.jsonl", text=[t[:9] for t in texts]), reference=reference, metrics="mauve").metrics.iloc[1]
    assert row.value == pytest.approx(1) and "texts cut to 9 tokens" in row.note


def test_a_folder_grows_but_never_loses_a_text(scored):
    scored(write("a.jsonl", text=["x"]))
    scored(write("a.jsonl", text=["x", "y"]), write("b.jsonl", text=["z"]))
    before = contents("out")
    with pytest.raises(ExperimentError, match="holds a text of 'a' for prompt 1"):
        scored(write("a.jsonl", text=["x", "changed"]), "b.jsonl")
    assert contents("out") == before and len(rows()) == 3


@pytest.mark.parametrize(
    ("records", "metric", "message"),
    [
        ([], "length", "holds no records"),
        ([{"output": "x"}], "length", "line 1 has no column 'text'. It has 'output'"),
        ([{"text": None}], "length", "'text' must be text"),
        ([{"text": "x", "strategy": "s"}, {"text": "y"}], "length", "line 2: 'strategy' is filled in some rows"),
        ([{"text": "x", "prompt_id": 1, "prompt": p} for p in "ab"], "length", "one prompt_id two prompts"),
        ([{"text": "x", "prompt_id": 1, "answer": a} for a in (1, 2)], "accuracy", "the answer is '2', and elsewhere"),
        ([{"text": "x"}], "accuracy", "has no 'answer'"),
        ([{"text": "x", "answer": "3:45"}], "accuracy", "line 1. reads as several numbers"),
        ([{"text": "x"}], "mauve", "--reference"),
        ([{"text": "x" * 128}], "perplexity", "take 129 tokens"),
        ([{"text": "x"}], "perplexty", "Did you mean 'perplexity'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(scored, records, metric, message):
    Path("a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    with pytest.raises(ExperimentError, match=message):
        scored("a.jsonl", metrics=metric)
    assert not Path("out").exists()


def test_two_files_of_one_name_are_not_taken_for_samples(scored):
    with pytest.raises(ExperimentError, match="both give the strategy 'out'"):
        scored(write("a/out.jsonl", text=["x"]), write("b/out.jsonl", text=["y"]))


def test_headings_written_as_words_name_our_columns(scored):
    with pytest.raises(ExperimentError, match="Top P"):
        scored(write("mixed.csv", **{"Top P": [0.5, 0.9], "Text": ["a", "b"]}))
    scored(write("sheet.csv", **{"Prompt ID": [7, 3], "Text": ["a", "b"]}))
    assert keys("sheet") == {"a": (7, 0), "b": (3, 0)}
