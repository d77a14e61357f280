"""Rows that are sampled over a pool of pages, against transformers and against a rectangle."""

import dataclasses

import jax
import numpy as np
import pytest

import decoding
import lm
from decoding.engine import decoder
from decoding.engine.generation import Copy
from decoding.engine.prompts import Prompts
from tests.experiments.runs import go, rows
from tests.lm.families.test_families import CONFIGS, GROUPED, LONG_ROPE, SIZES
from tests.lm.parity import SMALL, write_reference

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU samples over a pool")
OPENING = list(range(100, 170))
FAMILIES = {name: CONFIGS[name] for name in ("gpt2-untied", "llama3")}
FAMILIES["long-rope"] = "phi3", GROUPED | {"rope_scaling": LONG_ROPE, "original_max_position_embeddings": 16}
PROMPTS = dict(enumerate([[5], [7, 8], [*OPENING, 1], [*OPENING, 2, 3], list(range(9))]))


@pytest.fixture
def use_pool(monkeypatch):
    """From the call on, under any cap and with small pages. It returns the schedulers that are then made."""

    def start():
        made, make = [], decoder.Scheduler
        monkeypatch.setattr(decoder, "LONGEST_RECTANGLE", 0)
        monkeypatch.setattr(decoder, "PAGE_SIZE", 4)
        monkeypatch.setattr("decoding.paging.view._SLOTS_IN_A_RUN", 16)
        monkeypatch.setattr(decoder, "Scheduler", lambda *given, **more: made.append(make(*given, **more)) or made[-1])
        return made

    return start


def decoded(model, strategies, samples=1, prompts=PROMPTS, **settings):
    engine = decoder.Decoder(
        model=model,
        vocabulary=decoding.Vocabulary(260),
        helpers={"other": model},
        max_new_tokens=20,
        seed=1,
        eos_ids=range(12),
    )
    copies = [Copy(cell, sample) for cell in decoding.parse(strategies) for sample in range(samples)]
    return dataclasses.replace(engine, **settings).decode(Prompts(prompts), copies)


def assert_same(found, expected):
    for row, other in zip(found, expected, strict=True):
        assert (row.prompt_id, row.strategy, row.sample) == (other.prompt_id, other.strategy, other.sample)
        assert (row.tokens.tolist(), row.finish_reason, row.cost) == (
            other.tokens.tolist(),
            other.finish_reason,
            other.cost,
        )
        np.testing.assert_allclose(row.sampler_logprobs, other.sampler_logprobs, atol=2e-3)


@pytest.fixture
def model(transformers, tmp_path):
    write_reference(transformers, tmp_path, "llama", SMALL)
    return lm.Checkpoint(str(tmp_path)).load("float32")


@pytest.mark.parametrize("name", FAMILIES)
def test_log_probabilities_are_those_of_transformers(transformers, tmp_path, use_pool, name):
    import torch

    kind, settings = FAMILIES[name]
    reference = write_reference(transformers, tmp_path, kind, SIZES | settings)
    made = use_pool()
    found = decoded(lm.Checkpoint(str(tmp_path)).load("float32"), "temperature([0.1, 0.2, 1.0])", samples=3)
    assert made and {row.finish_reason for row in found} == {"eos", "length"}
    for row in found[::4]:
        prompt, tokens = PROMPTS[row.prompt_id], row.tokens.tolist()
        # One token at a time, since long RoPE reads a text by its length.
        logits = [reference(torch.tensor([prompt + tokens[:n]])).logits[0, -1] for n in range(len(tokens))]
        expected = torch.stack(logits).log_softmax(-1)[range(len(tokens)), tokens].detach()
        np.testing.assert_allclose(row.logprobs, expected, atol=2e-4)


@pytest.mark.parametrize(
    "strategies",
    [
        ["mirostat(3.0, 0.1)", "repetition_penalty([1.2, 2.0]) | greedy"],
        ["guidance([1.5, 3.0]) | dola((1,))"],
        ["contrastive_decoding('other', temperature=1.0)"],
    ],
)
def test_a_pool_with_room_and_one_that_evicts_give_the_rows_of_a_rectangle(model, use_pool, strategies):
    def stop(prompt, tokens, seen, fewest):
        return next((count for count, token in enumerate(tokens, 1) if token > 250), None)

    prompts = {number: [number + 1] * (number + 1) for number in range(4)}
    expected, made = decoded(model, strategies, 2, prompts, stop=stop, eos_ids=[0]), use_pool()
    for pool_bytes in (2**30, 0):
        assert_same(decoded(model, strategies, 2, prompts, stop=stop, eos_ids=[0], pool_bytes=pool_bytes), expected)
    assert made[1].evictions > 0 == made[0].evictions


def test_a_run_over_a_pool_stores_the_rows_of_a_rectangle(study, use_pool):
    go("stop=[e]", "samples=2")
    made = use_pool()
    go("stop=[e]", "samples=2", out="pooled")
    assert made and rows("pooled")[["text", "finish_reason", "cost"]].equals(rows()[["text", "finish_reason", "cost"]])
    assert rows("pooled").kept_size.map(str).equals(rows().kept_size.map(str))
