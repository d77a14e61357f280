"""`score` on public generations, against values from outside tools and the authors' verdicts."""

import json

import pandas as pd
import pytest

from experiments import score

pytestmark = pytest.mark.hub
GPT2 = "openai-community/gpt2"


@pytest.mark.parametrize(
    ("part", "limit"), [("all_1000", None), ("first_200", 200), pytest.param("first_20", 20, marks=pytest.mark.slow)]
)
def test_su_and_colliers_generations(public_data, tmp_path, part, limit):
    expected = {name: parts[part] for name, parts in json.loads((public_data / "expected.json").read_text()).items()}
    files = [public_data / "gpt2-large" / f"{strategy}.jsonl" for strategy in expected]
    metrics = score(
        files, GPT2, tmp_path, metrics=list(expected["human"]), limit=limit, dtype="float32", report=False
    ).metrics
    assert len(metrics) == len(expected) * len(expected["human"])
    for row in metrics.itertuples():
        assert row.value == pytest.approx(expected[row.strategy][row.metric], rel=1e-4, abs=1e-6)


def test_the_verdicts_on_gsm8k(public_data, tmp_path):
    file = public_data / "gsm8k" / "model-solutions.jsonl"
    score(file, GPT2, tmp_path, report=False)
    both = pd.read_json(file, lines=True).merge(pd.read_parquet(tmp_path / "text_metrics.parquet"))
    assert len(both) == 5276 and (both.accuracy == both.is_correct).all()
