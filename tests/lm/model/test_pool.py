"""Texts that are decoded over a pool of pages, against transformers."""

import os
import re

import jax
import numpy as np
import pytest

import lm
from decoding.batching.reader import Reader
from decoding.engine.plan import Room
from decoding.paging.scheduler import Scheduler
from lm.model import transformer
from tests.decoding.engines import decoded
from tests.lm.families.test_families import CONFIGS, GROUPED, LONG_ROPE, SIZES
from tests.lm.parity import SMALL, reference_logprobs, write_reference

pytestmark = pytest.mark.usefixtures("small_pages")
OPENING = list(range(100, 170))
FAMILIES = {name: CONFIGS[name] for name in ("gpt2-untied", "llama3")}
FAMILIES["long-rope"] = "phi3", GROUPED | {"rope_scaling": LONG_ROPE, "original_max_position_embeddings": 16}
PROMPTS = [[5], [7, 8], [*OPENING, 1], [*OPENING, 2, 3], list(range(9))]
WINDOW_IN_ONE_LAYER = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}


@pytest.mark.parametrize(("name", "backend"), [*((name, "cpu") for name in FAMILIES), ("long-rope", "gpu")])
def test_log_probabilities_are_those_of_transformers(transformers, tmp_path, pose_as, name, backend):
    import torch

    kind, settings = FAMILIES[name]
    reference = write_reference(transformers, tmp_path, kind, SIZES | settings)
    model = lm.Checkpoint(str(tmp_path)).load("float32")
    pose_as(backend)
    found = decoded(model, PROMPTS, "temperature([0.1, 0.2, 1.0])", samples=3, eos_ids=range(12))
    assert {row.finish_reason for row in found} == {"eos", "length"}
    for row in found[::4]:
        prompt, tokens = PROMPTS[row.prompt_id], row.tokens.tolist()
        # One token at a time, since long RoPE reads a text by its length.
        logits = [reference(torch.tensor([prompt + tokens[:n]])).logits[0, -1] for n in range(len(tokens))]
        expected = torch.stack(logits).log_softmax(-1)[range(len(tokens)), tokens].detach()
        np.testing.assert_allclose(row.logprobs, expected, atol=2e-4)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_layer_with_a_window_keeps_only_that_under_every_method(
    transformers, tmp_path, monkeypatch, pose_as, backend
):
    reference = write_reference(transformers, tmp_path / "model", "qwen2", SMALL | WINDOW_IN_ONE_LAYER)
    write_reference(transformers, tmp_path / "draft", "qwen2", SMALL | WINDOW_IN_ONE_LAYER, noise=0.18)
    model, draft = (lm.Checkpoint(str(tmp_path / name)).load("float32") for name in ("model", "draft"))
    pose_as(backend)
    settle, used = Scheduler.settle, []
    monkeypatch.setattr(
        Scheduler, "settle", lambda own, of: used.append([p.used for p in own.pools]) or settle(own, of)
    )
    prompts = [list(range(100, 140)), [7, 8]]
    for strategy in ["sample", "beam(3)", "contrastive_search(3, 0.6)", "speculative('draft', lookahead=5)"]:
        for row in decoded(model, prompts, strategy, max_new_tokens=60, helpers={"draft": draft}, room=Room(steps=4)):
            expected = reference_logprobs(reference, prompts[row.prompt_id], row.tokens.tolist())
            np.testing.assert_allclose(row.logprobs, expected[np.arange(60), row.tokens], atol=1e-4, err_msg=strategy)
        whole, window = used[-1]
        assert window <= 12 and whole >= 16


@pytest.mark.hub
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator's rounding depends on the shapes")
@pytest.mark.skipif(bool(os.environ.get("XLA_FLAGS")), reason="it holds as XLA compiles for users: set XLA_FLAGS=''")
def test_on_cpu_a_rows_numbers_are_the_very_same_among_few_rows_and_after_an_eviction(monkeypatch):
    monkeypatch.undo()  # the pages have their real size
    model, (make, schedulers) = lm.Checkpoint("distilbert/distilgpt2").load("float32"), (Scheduler.__init__, [])
    monkeypatch.setattr(Scheduler, "__init__", lambda own, *given: schedulers.append(own) or make(own, *given))
    many = decoded(model, PROMPTS, "sample", 14, max_new_tokens=36)
    few = decoded(model, PROMPTS, "sample", 1, max_new_tokens=36, room=Room(pool_bytes=0))
    assert [row.logprobs.tobytes() for row in many[::14]] == [row.logprobs.tobytes() for row in few]
    assert schedulers[1].evictions > 0 == schedulers[0].evictions


def test_a_common_opening_is_read_once(tiny_gpt2, monkeypatch):
    store, read = Reader.store, []
    monkeypatch.setattr(Reader, "store", lambda own, ids, view: read.extend(np.ravel(ids)) or store(own, ids, view))
    monkeypatch.setattr("decoding.engine.loop.scan.advance", None)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    decoded(lm.Checkpoint(str(tiny_gpt2)).load("float32"), PROMPTS, "sample", 5, max_new_tokens=1)
    assert read.count(OPENING[0]) == read.count(OPENING[67]) == 1


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="benchmarks.h100 reads a GPU's programs")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_cpu_updates_the_pool_in_place(tiny_gpt2, monkeypatch, dtype):
    attend, programs = transformer.over_pages, []
    monkeypatch.setattr(transformer, "over_pages", lambda *a: programs.append(attend.lower(*a)) or attend(*a))
    decoded(lm.Checkpoint(str(tiny_gpt2)).load(dtype), [[1]] * 7, "sample", max_new_tokens=9)
    shape, text = (
        re.escape(str(list(programs[-1].out_info[1].keys.shape)).replace(" ", "")),
        programs[-1].compile().as_text(),
    )
    assert re.search(rf"{shape}\S* (scatter|dynamic-update-slice)\(", text) and not re.search(
        rf"{shape}\S* (copy|convert)\(", text
    )
