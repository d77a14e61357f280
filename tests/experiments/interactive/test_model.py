"""The Python API, and the commands that are shells over it."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from decoding import Rule, Term, keep, top_k
from decoding.paging.scheduler import Scheduler
from experiments import ExperimentError, Model
from tests.experiments.runs import DOCUMENTS, go, rows
from tests.tiny import EOS, byte_tokenizer, gpt2_tensors, write_gpt2

SCRIPT = "Hi 🙂 你好, END. More"


class Recite(Rule):
    """Forces the tokens of a text, and then the end of the sequence."""

    text: str

    def apply(self, logits, state, context):
        script = jnp.array([*byte_tokenizer().encode(self.text).ids, EOS])
        return keep(logits, jnp.arange(logits.size) == script[context.step])


@pytest.fixture(scope="module")
def model(tiny_gpt2):
    return Model(tiny_gpt2, dtype="float32")


def test_the_dataframe_holds_what_a_run_stores(study, model):
    go()
    frame = model.generate([text[:12] for text in DOCUMENTS[:7]], ["greedy", "top_p([0.8, 0.95])"], max_new_tokens=10)
    stored = rows().query("strategy != 'human'").sort_values(["prompt_id", "strategy"], ignore_index=True)
    assert list(frame.columns) == [*stored.columns, "prompt"]
    pd.testing.assert_frame_equal(frame[["strategy", "prompt_id", "text"]], stored[["strategy", "prompt_id", "text"]])


@pytest.mark.parametrize(
    ("stop", "text", "reason", "tokens"),
    [
        ([], SCRIPT, "eos", 26),
        (["END", "ENDING"], "Hi 🙂 你好, ", "stop", 19),
        (["Mo", "你好"], "Hi 🙂 ", "stop", 14),
        (["END!", "More?"], SCRIPT, "eos", 26),
        (["H"], "", "stop", 1),
        (["go"], SCRIPT, "eos", 26),
    ],
)
def test_streamed_pieces_join_to_the_whole_and_stops_span_tokens(model, stop, text, reason, tokens):
    call = {"max_new_tokens": 40, "stop": stop}
    row = model.generate("go", Term(Recite)(SCRIPT), **call).iloc[0]
    pieces = list(model.stream("go", Term(Recite)(SCRIPT), **call))
    assert (row.text, row.finish_reason, len(row.tokens), len(row.logprobs)) == (text, reason, tokens, tokens)
    assert "".join(pieces) == text and [piece.token for piece in pieces] == row.tokens.tolist()


def test_a_stream_yields_before_the_text_is_done(model, monkeypatch):
    calls, advance = [], Scheduler.settle
    monkeypatch.setattr(Scheduler, "settle", lambda *a: calls.append(1) or advance(*a))
    assert next(model.stream("go", Term(Recite)(SCRIPT), max_new_tokens=40)) == "H"
    assert len(calls) == 1


def test_streams_of_random_bytes_and_of_search_methods_join_to_the_whole(model, tiny_gpt2):
    for strategy in ("temperature(3)", "beam(2)", f"speculative({str(tiny_gpt2)!r})"):
        whole = model.generate("go", strategy, max_new_tokens=40).text[0]
        assert "".join(model.stream("go", strategy, max_new_tokens=40)) == whole


def test_generate_prints_the_text_or_its_row(decodelab, model, tiny_gpt2):
    whole = model.generate("go", top_k(5), max_new_tokens=12, seed=3).text[0]
    command = ["generate", "go", "--model", tiny_gpt2, "--strategy", "top_k(5)", "--max-new-tokens", 12, "--seed", 3]
    assert decodelab(*command).stdout_bytes.decode() == whole + "\n"
    row = json.loads(decodelab(*command, "--json", "--stop", whole[-2:]).stdout)
    assert (row["text"], row["finish_reason"], row["strategy"]) == (
        whole[: whole.index(whole[-2:])],
        "stop",
        "top_k(5)",
    )
    assert "\x1b[" in decodelab(*command, "--color").stdout
    assert "not a grid of 2" in decodelab(*command, "--strategy", "top_k([1, 2])").stderr


def test_inspect_shows_each_stage_and_its_json_is_the_law_of_the_draw(decodelab, model, tiny_gpt2):
    strategy = "temperature(0.5) | top_k(3)"
    command = ["inspect", "go", "--model", tiny_gpt2, "--strategy", strategy]
    tokens = pd.DataFrame(json.loads(decodelab(*command, "--json").stdout)["tokens"]).set_index("id")
    np.testing.assert_allclose(tokens.prob, tokens.model_prob**2 / (tokens.model_prob**2).sum(), rtol=1e-5)
    row = model.generate("go", strategy, max_new_tokens=1).iloc[0]
    assert len(tokens) == 3 and tokens.model_prob[row.tokens[0]] == pytest.approx(np.exp(row.logprobs[0]), rel=1e-4)
    shown = decodelab(*command).stdout
    assert all(part in shown for part in ("'g'=", "model: 257 tokens", "temperature(0.5): 257", "top_k(3): 3 tokens"))
    assert "is a search method" in decodelab(*command, "--strategy", "beam(2)").stderr


def test_list(decodelab):
    shown = decodelab("list").stdout
    assert all(name in shown for name in ("beam(width, length_penalty=0.0)", "p_less", "self_bleu4", "run quickstart"))
    assert "zipf" not in decodelab("list", "strategies").stdout


def test_a_run_mixes_search_methods_and_reports_acceptance(study, decodelab):
    draft = write_gpt2(Path("draft"), gpt2_tensors(seed=1))
    strategies = """strategies=[greedy, beam(3), "greedy | speculative('draft')"]"""
    metrics = go(strategies, "stop=[e]").metrics.query("metric == 'acceptance_rate'").set_index("strategy")
    label, stored = "greedy | speculative('draft')", rows().set_index("strategy")
    assert stored.text[label].tolist() == stored.text["greedy"].tolist()
    verdicts = [verdict for trace in stored.accepted[label] for verdict in trace if verdict is not None]
    assert metrics.value[label] == np.mean(verdicts) and np.isnan(metrics.value["greedy"])
    assert stored.kept_size["beam(3)"].isna().all() and not stored.text["beam(3)"].str.contains("e").any()
    with pytest.raises(ExperimentError, match=r"stop was \['e'\], now \[\]"):
        go(strategies)
    write_gpt2(draft, gpt2_tensors(seed=2))
    with pytest.raises(ExperimentError, match="draft: weights was"):
        go(strategies, "stop=[e]")


def test_a_helper_with_another_tokenizer_or_a_shorter_context_is_refused(study):
    other = byte_tokenizer()
    other.add_tokens(["extra"])
    other.save(str(write_gpt2(Path("other")) / "tokenizer.json"))
    write_gpt2(Path("short"), n_positions=16)
    for name, message in [("other", "tokenizers differ"), ("short", "short is 16")]:
        with pytest.raises(ExperimentError, match=message):
            go(f"strategies=contrastive_decoding('{name}')")


@pytest.mark.parametrize(
    "method",
    ["stochastic_beam(2)", "contrastive_search(3, 0.5)", "contrastive_decoding({!r})", "speculative({!r})", "beam(2)"],
)
def test_no_method_ignores_a_rule_a_stop_or_the_cap(model, tiny_gpt2, method):
    strategy = f"logit_bias([{{'x': 99}}, {{'y': 99}}]) | {method.format(str(tiny_gpt2))}"
    frame = model.generate("go", strategy, max_new_tokens=5, stop=["yyy"])
    assert (frame.text.tolist(), frame.finish_reason.tolist()) == (["xxxxx", ""], ["length", "stop"])
    assert frame.tokens.map(len).tolist() == [5, 3]


def test_scoring_generated_tokens_under_their_strategy_gives_their_trace_again(model):
    strategy = "xtc(0.1) | frequency_penalty(0.5) | mirostat(3)"
    made = model.generate(["go", "and on"], strategy, max_new_tokens=40, seed=5)
    scored = model.score(made.prompt, made.tokens, strategy, seed=5)
    assert scored.groupby("prompt_id").piece.sum().tolist() == made.text.tolist()
    for ours, theirs in {"logprob": "logprobs", "sampler_logprob": "sampler_logprobs", "entropy": "entropy"}.items():
        np.testing.assert_allclose(scored[ours], np.concatenate(made[theirs]), atol=1e-3)
    assert scored.kept_size.tolist() == np.concatenate(made.kept_size).tolist()


def test_a_tokens_rank_says_whether_top_k_keeps_it(model):
    plain = model.score("go", ["a text of some length", "", "é"])
    assert list(plain.columns) == ["prompt_id", "position", "token", "piece", "logprob", "rank", "entropy"]
    assert plain.prompt_id.tolist() == [0] * 21 + [2] * 2
    first = model.inspect("go", "sample").tokens
    assert first.id[plain["rank"][0] - 1] == plain.token[0]
    cut = model.score("go", "a text of some length", "top_k(128)")
    assert (np.isfinite(cut.sampler_logprob) == (cut["rank"] <= 128)).all() and 0 < (cut["rank"] <= 128).mean() < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((["a", "b"], "c"), "not 2 for 1"), (("a", "b", "beam(2)"), "search method"), (("a", "b" * 128), "129 tokens")],
)
def test_what_cannot_be_scored_is_refused(model, arguments, message):
    with pytest.raises(ExperimentError, match=message):
        model.score(*arguments)
