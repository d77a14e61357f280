"""Work that is done once for several rows, or not at all: lean steps and common openings."""

import jax
import numpy as np
import pytest

import decoding
import lm
from decoding.engine import prompts, scan
from decoding.engine.decoder import Decoder
from decoding.engine.generation import Copy
from decoding.engine.prompts import Prompts
from decoding.search import method
from decoding.strategies.vocabulary import Vocabulary
from lm.attention import leaders, sequences
from lm.model import lean_step, transformer
from tests.lm.parity import SMALL, reference_logprobs, write_reference

PROMPTS = [list(range(100, 140)), [7, 8], [5], [9, 8, 7, 6, 5, 4, 3, 2, 1], [1, 2, 3]]
GRID = "temperature([0.02, 0.1, 0.3, 1.0]) | top_p(0.9)"
WINDOW_IN_ONE_LAYER = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}


@pytest.fixture
def grouped(transformers, tmp_path):
    """A checkpoint with two query heads to each key-value head."""
    write_reference(transformers, tmp_path, "llama", SMALL)
    return lm.Checkpoint(str(tmp_path))


@pytest.fixture
def take_lean_steps(monkeypatch):
    """From the call on, with tiles so small that a step has several of each kind. It returns the steps' leaders."""
    if jax.default_backend() != "cpu":
        pytest.skip("only a CPU takes lean steps")
    advance, seen = scan.advance, []

    def watched(*given):
        state, news = advance(*given)
        seen.append(np.array(state.method_state.leaders))
        return state, news

    def begin():
        monkeypatch.setattr(method, "_TOKENS_FOR_LEAN_STEPS", 0)
        monkeypatch.setattr(lean_step, "_TILE_SIZES", (6, 3))
        for name, value in {"_TILE_BYTES": 4096, "_TOKENS_PER_LENGTH": 1, "_LENGTH_UNIT": 8}.items():
            monkeypatch.setattr(leaders, name, value)
        monkeypatch.setattr(scan, "advance", watched)
        jax.clear_caches()
        return seen

    yield begin
    jax.clear_caches()


def assert_same_rows(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one.tokens.tolist(), one.finish_reason) == (other.tokens.tolist(), other.finish_reason)
        np.testing.assert_allclose(one.logprobs, other.logprobs, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "settings"), [("qwen2", WINDOW_IN_ONE_LAYER), ("qwen3", {}), ("mistral", {"sliding_window": 7})]
)
def test_lean_steps_give_the_logprobs_of_transformers(transformers, tmp_path, take_lean_steps, family, settings):
    reference = write_reference(transformers, tmp_path, family, SMALL | {"num_hidden_layers": 3} | settings)
    model, seen = lm.Checkpoint(str(tmp_path)).load("float32"), take_lean_steps()
    rows = decoding.generate(model, PROMPTS, GRID, max_new_tokens=30, samples=2, eos_ids=range(10, 22))
    for row in rows:
        expected = reference_logprobs(reference, PROMPTS[row.prompt_id], row.tokens.tolist())
        np.testing.assert_allclose(row.logprobs, expected[np.arange(len(row.tokens)), row.tokens], atol=1e-4)
    assert {"eos", "length"} == {row.finish_reason for row in rows} and (seen[0] < 0).any()


def test_a_lean_step_has_one_leader_for_each_distinct_context_and_changes_no_row(grouped, take_lean_steps):
    model = grouped.load("float32")
    options = {"max_new_tokens": 24, "samples": 2, "eos_ids": range(10, 22)}
    expected, seen = decoding.generate(model, PROMPTS, GRID, **options), take_lean_steps()
    assert_same_rows(decoding.generate(model, PROMPTS, GRID, **options), expected)
    for step, found in zip((8, 16), seen, strict=False):
        alive = [(row.prompt_id, *row.tokens[:step]) for row in expected if len(row.tokens) > step]
        assert (found >= 0).sum() == len(alive) and (found == np.arange(8)[None]).sum() == len(set(alive)) < len(alive)


def test_rows_go_on_when_their_leader_is_stopped_beside_fillers_and_with_a_second_model(grouped, take_lean_steps):
    model, helper = (grouped.load("float32") for _ in range(2))
    cells = decoding.parse("contrastive_decoding('amateur', temperature=[0.5, 0.501, 3.0])")
    decoder = Decoder(
        model=model,
        vocabulary=Vocabulary(260, None),
        helpers={"amateur": helper},
        max_new_tokens=24,
        seed=0,
        eos_ids=(),
    )

    def decode():
        padded = Prompts(dict(enumerate(PROMPTS)), (7, 48))
        for host in decoder.segments(padded, [Copy(cell, 0) for cell in cells], 8):
            host.stopped = host.stopped | (np.arange(3) == 0)[None]
        return [row for row in host.generations() if row.strategy != cells[0]]

    expected, seen = decode(), take_lean_steps()
    assert_same_rows(decode(), expected)
    assert (seen[0][:, 1] == 0).any() and (seen[1][:5, :2] == [[-1, 1]]).all() and (seen[0][5:] == -1).all()


def test_lean_steps_need_a_cpu_float32_and_grouped_heads(grouped, tiny_gpt2, pose_as):
    pose_as("cpu")
    models = grouped.load("float32"), grouped.load("bfloat16"), lm.Checkpoint(str(tiny_gpt2)).load("float32")
    assert [model.has_lean_step for model in models] == [True, False, False]
    pose_as("gpu")
    assert not models[0].has_lean_step


@pytest.mark.parametrize("tokens_per_pass", [2048, 150])
def test_a_common_opening_is_read_once(transformers, tmp_path, monkeypatch, tokens_per_pass):
    reference = write_reference(transformers, tmp_path, "qwen2", SMALL | WINDOW_IN_ONE_LAYER)
    model, prefill, told = lm.Checkpoint(str(tmp_path)).load("float32"), scan.prefill, []
    monkeypatch.setattr(prompts, "_TOKENS_WORTH_SPARING", 0)
    monkeypatch.setattr(transformer, "TOKENS_PER_PASS", tokens_per_pass)
    monkeypatch.setattr(sequences, "_ONE_BLOCK", 16)
    monkeypatch.setattr(sequences, "_BLOCK", 16)
    monkeypatch.setattr(scan, "prefill", lambda *given: told.append(given[-1]) or prefill(*given))
    jax.clear_caches()
    texts = [[*range(150, 182), *own] for own in PROMPTS]
    for row in decoding.generate(model, texts, ["sample", "contrastive_search(3, 0.6)"], max_new_tokens=8):
        expected = reference_logprobs(reference, texts[row.prompt_id], row.tokens.tolist())
        np.testing.assert_allclose(row.logprobs, expected[np.arange(8), row.tokens], atol=1e-4)
    assert told == [32]


@pytest.mark.parametrize(
    ("texts", "common"),
    [
        ([[1] * 70 + [n] for n in range(20)], 64),
        ([[1] * 96] * 20, 64),  # a prompt's last token gives its logits, so it is always its own
        ([[1] * 70 + [n] for n in range(19)] + [[2] + [1] * 70], 0),
        ([[1] * 70 + [n] for n in range(4)], 0),  # too few tokens would be spared
        ([[1] * 64 + [n] * 400 for n in range(2, 22)], 0),  # too small a share
    ],
)
def test_the_opening_is_what_all_prompts_have_in_common(texts, common):
    padded = Prompts(dict(enumerate(texts)), (len(texts) + 1, max(map(len, texts))))
    assert padded.common_opening(shards=1) == common
