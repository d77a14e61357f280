import gc
import weakref
from pathlib import Path

import pytest

import lm
from experiments import score
from tests.experiments.runs import go
from tests.tiny import gpt2_tensors, write_gpt2


@pytest.fixture
def loads(study, monkeypatch):
    """The name of each model as it is loaded. No other model may still be in memory then."""
    names, alive, load = [], weakref.WeakSet(), lm.Checkpoint.load
    for seed, name in enumerate(["first", "second", "judge"]):
        write_gpt2(Path(name), gpt2_tensors(seed=seed))

    def watched(checkpoint, *rest):
        gc.collect()
        assert not alive
        names.append(Path(checkpoint.name).name)
        alive.add(model := load(checkpoint, *rest))
        return model

    monkeypatch.setattr(lm.Checkpoint, "load", watched)
    return names


MEASURED = ["strategies=greedy", "prefill=['', a]", "metrics=[perplexity, mauve]"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["model=first"], ["first"]),
        (["model=[first, second]", "scorer=judge"], ["first", "second", "judge"]),
        (["model=[first, second]", "scorer=[judge, second]"], ["first", "second", "judge"]),
    ],
)
def test_a_run_loads_each_model_once_for_all_variants_and_metrics(loads, overrides, expected):
    go(*MEASURED, *overrides)
    assert loads == expected


def test_score_loads_its_model_once_for_probabilities_and_features(loads):
    Path("people.jsonl").write_text('{"text": "Hello"}')
    score("docs.jsonl", "first", "out", reference="people.jsonl", metrics=["perplexity", "mauve"], report=False)
    assert loads == ["first"]
