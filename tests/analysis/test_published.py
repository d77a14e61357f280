"""Our metrics on Su and Collier's GPT-2 Large generations, against values from outside tools."""

import json

import pandas as pd
import pytest

import lm
from analysis import measure

pytestmark = pytest.mark.hub


@pytest.fixture(scope="module")
def gpt2(public_data):
    checkpoint = lm.Checkpoint("openai-community/gpt2")
    return checkpoint.tokenizer, checkpoint.load("float32")


@pytest.mark.parametrize("strategy", ["human", "greedy", "nucleus", "topk"])
def test_published_values(public_data, gpt2, strategy):
    tokenizer, model = gpt2
    expected = json.loads((public_data / "expected.json").read_text())[strategy]
    with (public_data / "gpt2-large" / f"{strategy}.jsonl").open(encoding="utf-8") as file:
        records = [json.loads(line) for line in file]
    tokens = [tokenizer.encode(record["text"]) for record in records]
    rows = pd.DataFrame({"model": "gpt2", "variant": "default", "strategy": strategy, "tokens": tokens})
    scores = lm.score(model, [tokenizer.encode(record["prompt"]) for record in records[:20]], tokens[:20])

    def value(rows, metric):
        return measure(rows, [metric]).cells.value[0]

    for metric in ("zipf", "repetition_degen"):
        assert value(rows, metric) == pytest.approx(expected["all_1000"][metric], abs=1e-4)
    assert value(rows[:200], "self_bleu4") == pytest.approx(expected["first_200"]["self_bleu4"], abs=1e-4)
    scored = rows[:20].assign(logprobs=[score.logprobs for score in scores])
    assert value(scored, "perplexity") == pytest.approx(expected["first_20"]["perplexity"], rel=1e-4)
