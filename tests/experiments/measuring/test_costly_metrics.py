"""Metrics with arguments, on batches, stored for each text, and asked by searches."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import analysis
from analysis.scorers import scorer
from analysis.scorers.encoder import SentenceEncoder
from experiments import ExperimentError, load_config
from tests.experiments.runs import go, rows
from tests.scorers import directly, write_scorer

PLUGIN = """
from analysis import TextMetric
from decoding import Probability


class Holds(TextMetric):
    token: int
    weight: Probability = 1.0
    direction: int = 1
    is_costly = True

    def batch(self, rows):
        with open("seen", "a") as file:
            file.writelines(f"{strategy}\\n" for strategy in rows.strategy)
        return [self.weight * (tokens > self.token).sum() for tokens in rows.tokens]


class Near(TextMetric):
    def __call__(self, row):
        return -abs(len(row.text) - len(row.reference[0]))
"""


@pytest.fixture
def plugin(study):
    Path("mine.py").write_text(PLUGIN)
    return "plugins=mine.py"


def test_a_costly_metric_sees_only_new_texts_until_its_code_changes(plugin, decodelab):
    def seen(*overrides):
        Path("seen").write_text("")
        go(plugin, "metrics=['holds([100, 200], 0.5)']", *overrides)
        return Path("seen").read_text().splitlines()

    assert len(seen("strategies=greedy")) == 2 * 2 * 7
    assert seen("strategies=[greedy, top_p(0.8)]") == ["top_p(0.8)"] * 2 * 7
    assert seen("strategies=[greedy, top_p(0.8)]") == []
    table = analysis.table("out", metrics="holds").set_index("strategy")
    expected = np.mean([0.5 * (tokens > 200).sum() for tokens in rows().query("strategy == 'greedy'").tokens])
    assert table["holds(200, weight=0.5)"]["greedy"] == pytest.approx(expected)
    shown = decodelab("table", "out", "--metrics", "holds(100, weight=.5)").stdout
    assert "holds(100, weight=0.5)" in shown and "holds(200" not in shown
    Path("mine.py").write_text(PLUGIN.replace("tokens >", "tokens <"))
    assert len(seen("strategies=greedy")) == 2 * 2 * 7


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ("holds", r"missing a required argument: 'token'. Write it like holds\(token, weight=1.0\)"),
        ("holds(1.5)", "token must be a valid integer, not 1.5"),
        ("holds(1, 2)", "weight must be at least 0 and at most 1, not 2"),
        ("holds(1, direction=0)", "unexpected keyword argument 'direction'"),
        ("[holds(1, 0.5)]", "put quotes around an entry that has a comma"),
        ("holds(__import__('os'))", "must be a plain value"),
        ("length(3)", "takes no arguments"),
    ],
)
def test_faulty_arguments_are_named(plugin, metrics, message):
    with pytest.raises(ExperimentError, match=message):
        load_config("study.yaml", [plugin, f"metrics={metrics}"])


def test_only_an_added_cells_texts_reach_the_scorer_which_is_then_freed(study, transformers, monkeypatch):
    write_scorer(transformers, Path("encoder"))
    seen, embeddings = [], SentenceEncoder.embeddings
    monkeypatch.setattr(
        SentenceEncoder, "embeddings", lambda self, texts: seen.extend(texts) or embeddings(self, texts)
    )
    settings = "samples=2", "metrics=[semantic_diversity('encoder'), similarity('encoder')]"
    first = go(*settings, "strategies=top_p(0.8)").metrics
    seen.clear()
    second = go(*settings, "strategies=[top_p(0.8), top_p(0.95)]").metrics
    added = set(rows().query("strategy == 'top_p(0.95)'").text) - set(rows().query("strategy != 'top_p(0.95)'").text)
    assert sorted(seen) == sorted(added) and len(added) > 7 and not scorer._LOADED
    pd.testing.assert_frame_equal(first, second[: len(first)])
    write_scorer(transformers, Path("encoder"), seed=1)
    assert go(*settings, "strategies=top_p(0.8)").metrics.value.iloc[-1] != first.value.iloc[-1]


def test_mbr_and_best_of_select_by_metrics_as_brute_force_does(plugin, transformers):
    model = directly(transformers, transformers.AutoModel, write_scorer(transformers, Path("encoder"), window=128))

    def cosine(*texts):
        own, other = (model(text).last_hidden_state[0].mean(axis=0).numpy() for text in texts)
        return own @ other / np.linalg.norm(own) / np.linalg.norm(other)

    go("strategies=sample", "samples=4", "metrics=length", out="plain")
    searches = """strategies=["mbr(4, \\"similarity('encoder')\\")", "mbr(4, 'near')", "best_of(4, by='reward')"]"""
    settings = plugin, searches, "metrics=length", "reward=similarity('encoder')"
    go(*settings)
    prompts, chosen = pd.read_parquet("out/prompts.parquet").prompt, rows()
    for number, texts in rows("plain").query("strategy == 'sample'").groupby("prompt_id").text:
        merits = {
            '="similarity': [np.mean([cosine(text, other) for other in texts]) for text in texts],
            "'near'": [-np.mean([abs(len(text) - len(other)) for other in texts]) for text in texts],
            "by=": [cosine(text, prompts[number]) for text in texts],
        }
        for name, of_texts in merits.items():
            (text,) = chosen.text[chosen.strategy.str.contains(name) & (chosen.prompt_id == number)]
            assert of_texts[list(texts).index(text)] == pytest.approx(max(of_texts), abs=1e-5)
    write_scorer(transformers, Path("encoder"), window=128, seed=1)
    with pytest.raises(ExperimentError, match=r"(?s)reward similarity.* have changed.*the utility's version was"):
        go(*settings)


@pytest.mark.parametrize(
    ("utility", "message"), [("comet", "unknown utility 'comet'"), ("length", "against a reference")]
)
def test_a_metric_that_needs_no_reference_is_no_utility(study, utility, message):
    with pytest.raises(ExperimentError, match=message):
        load_config(study, [f'strategies="mbr(2, {utility!r})"'])


def test_the_list_of_metrics_is_grouped_and_says_what_each_needs(plugin, decodelab):
    shown = " ".join(decodelab("list", "metrics", "--plugin", "mine.py").stdout.split())
    order = [
        "Does it loop",
        "loop_rate",
        "Is the answer right?",
        "pass@k",
        "bertscore(model, layer)",
        "Your own",
        "holds(token",
    ]
    assert sorted(order, key=shown.index) == order and "Needs references, the extra scorers." in shown
