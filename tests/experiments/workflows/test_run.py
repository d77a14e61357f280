import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from decoding.paging.scheduler import Scheduler
from experiments import ExperimentError
from tests.experiments.runs import DOCUMENTS, KEY, contents, go, rows
from tests.tiny import gpt2_tensors, write_gpt2


def test_a_run_stores_every_row_and_its_metrics(study):
    assert go().new_rows == 21
    stored, metrics = rows(), pd.read_csv("out/metrics.csv")
    labels = ["human", "greedy", "top_p(0.8)", "top_p(0.95)"]
    assert stored.groupby("strategy").prompt_id.agg(list).to_dict() == {label: list(range(7)) for label in labels}
    human = stored[stored.strategy == "human"]
    assert human.text.tolist() == [text[12:22] for text in DOCUMENTS[:7]]
    assert human[["finish_reason", "kept_size"]].isna().all(axis=None)
    assert ",".join(metrics.columns) == "model,variant,strategy,metric,scorer,value,ci_low,ci_high,n,note"
    perplexities = metrics[metrics.metric == "perplexity"]
    assert perplexities.strategy.tolist() == labels
    expected = [np.exp(-np.concatenate(stored[stored.strategy == label].logprobs.tolist()).mean()) for label in labels]
    np.testing.assert_allclose(perplexities.value, expected, rtol=1e-5)
    assert pd.read_csv("out/cells.csv").top_p.tolist()[2:] == [0.8, 0.95]


def test_text_leaves_out_the_end_of_sequence_id_and_sampling_defaults_do_not_leak(study, tmp_path):
    settings = {"eos_token_id": list(range(100, 257)), "top_p": 0.33, "top_k": 2}
    (write_gpt2(tmp_path / "model") / "generation_config.json").write_text(json.dumps(settings))
    go("model=model", "strategies=sample", "data.prompt_tokens=null")
    stored = rows()
    assert set(stored.strategy) == {"sample"} and set(stored.finish_reason) == {"eos"}
    assert all(len(row.text) == len(row.tokens) - 1 and row.tokens[-1] >= 100 for row in stored.itertuples())
    assert set(np.concatenate(stored.kept_size.tolist())) == {257}


def test_another_batch_size_gives_the_same_rows(study):
    go("samples=5")
    for size in (2, 200):
        go("samples=5", f"batch_size={size}", out=f"of-{size}")
        pd.testing.assert_frame_equal(rows(f"of-{size}"), rows(), rtol=1e-5)


def test_under_a_higher_cap_rows_go_on_where_they_were_cut_off(study, monkeypatch):
    strategies = "strategies=[greedy, top_p(0.9), mirostat(3), guidance(2)]"
    go(strategies)
    steps, settle = [], Scheduler.settle
    monkeypatch.setattr(Scheduler, "settle", lambda *given: steps.append(1) or settle(*given))
    go(strategies, "max_new_tokens=13", "batch_size=30")
    assert 3 <= len(steps) < 13
    go(strategies, "max_new_tokens=13", out="fresh")
    went_on, fresh = (rows(name).query("strategy != 'human'") for name in ("out", "fresh"))
    pd.testing.assert_frame_equal(went_on, fresh, rtol=1e-4)


def test_extending_generates_only_what_is_new_and_shrinking_loses_nothing(study):
    small = go().metrics
    first = contents("out/generations")
    assert go().new_rows == 0
    larger = ["data.limit=9", "samples=2", "strategies=[greedy, 'top_p([0.8, 0.9, 0.95])']", "batch_size=40"]
    assert go(*larger).new_rows == 9 * 2 * 4 - 21
    assert first.items() <= contents("out/generations").items()
    go(*larger, out="at-once")
    pd.testing.assert_frame_equal(rows()[[*KEY, "text"]], rows("at-once")[[*KEY, "text"]])
    pd.testing.assert_frame_equal(go().metrics, small)
    assert go(*larger).new_rows == 0


def test_models_sweep(study, tmp_path, tiny_gpt2):
    go()
    write_gpt2(tmp_path / "other", gpt2_tensors(seed=1))
    result = go(f"model=[{tiny_gpt2}, other]")
    assert result.new_rows == 21
    assert result.metrics.model.unique().tolist() == [tiny_gpt2.name, "other"]


def edit_record_three():
    Path("docs.jsonl").write_text(Path("docs.jsonl").read_text().replace("3 says", "3 sang"))


def keep_five_records():
    Path("docs.jsonl").write_text("".join(Path("docs.jsonl").read_text().splitlines(keepends=True)[:5]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("seed=1", "seed was 0, now 1"),
        ("data.prompt_tokens=13", "data.prompt_tokens was 12, now 13"),
        ("dtype=bfloat16", "dtype was 'float32', now 'bfloat16'"),
        (edit_record_three, "record 3 has changed"),
        (keep_five_records, "record 5 no longer gives a prompt"),
        (lambda: write_gpt2(Path("model"), gpt2_tensors(seed=1)), "weights was"),
        (lambda: write_gpt2(Path("model"), layer_norm_epsilon=0.1), "config was"),
    ],
)
def test_a_change_that_makes_rows_stale_is_refused_and_touches_nothing(study, change, message):
    write_gpt2(Path("model"))
    go("model=model")
    before, overrides = contents("out"), [change]
    if callable(change):
        change()
        overrides = []
    with pytest.raises(ExperimentError, match=message):
        go("model=model", *overrides)
    assert contents("out") == before


def test_a_row_is_stored_once_after_runs_of_other_sizes(study):
    """An interrupted run, then part of the rest at another batch size, and then the first config again."""
    go()
    for file in Path("out/generations").iterdir():
        if "greedy" in set(pd.read_parquet(file).strategy) and 0 in set(pd.read_parquet(file).prompt_id):
            file.unlink()
    go("data.limit=2", "batch_size=3")
    go()
    assert len(rows()) == 28 and not rows().duplicated(KEY).any()


def test_a_changed_draft_model_is_refused_even_after_a_run_without_it(study):
    with_draft = """strategies=["greedy | speculative('draft')"]"""
    write_gpt2(Path("draft"), gpt2_tensors(seed=1))
    go(with_draft)
    go("strategies=greedy")
    write_gpt2(Path("draft"), gpt2_tensors(seed=2))
    with pytest.raises(ExperimentError, match="draft: weights was"):
        go(with_draft)
