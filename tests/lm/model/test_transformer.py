import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import decoding
import lm
from lm import scoring
from tests.tiny import CONTEXT

PROMPTS = [[5], [9, 8, 7, 6, 5, 4, 3, 2, 1], [200, 100, 50], [7] * 70, [1, 2]]


@pytest.fixture(scope="module")
def model(tiny_gpt2):
    return lm.Checkpoint(str(tiny_gpt2)).load("float32")


def plain_logprobs(model, prompt, tokens):
    """With no cache, no batch and no chunks."""
    text = np.array([*prompt, *tokens])
    logits = jax.jit(lambda m, x: m(x))(model, np.pad(text, (0, CONTEXT - len(text)))[None])[0]
    return log_softmax(np.asarray(logits, np.float64), axis=-1)[np.arange(len(prompt) - 1, len(text) - 1), tokens]


def test_cached_decoding_of_a_ragged_batch_equals_the_plain_forward_pass(model):
    for row in decoding.generate(model, PROMPTS, "sample", max_new_tokens=CONTEXT - 70, samples=2):
        np.testing.assert_allclose(row.logprobs, plain_logprobs(model, PROMPTS[row.prompt_id], row.tokens), atol=1e-4)


def test_scoring_in_chunks_equals_the_plain_forward_pass(model, monkeypatch):
    monkeypatch.setattr(scoring, "TOKENS_PER_PASS", 130)
    monkeypatch.setattr(scoring, "POSITIONS_AT_ONCE", 7)
    continuations = [list(range(length)) for length in (14, 0, 100, 58, 1)]
    for prompt, tokens, scores in zip(PROMPTS, continuations, lm.score(model, PROMPTS, continuations), strict=True):
        np.testing.assert_allclose(scores.logprobs, plain_logprobs(model, prompt, np.array(tokens, int)), atol=1e-4)


@pytest.mark.parametrize(
    ("prompt", "continuation", "message"),
    [([], [1], "empty prompt"), ([1], [1] * CONTEXT, "context is 128"), ([1], [999], "outside")],
)
def test_unscorable_text_is_refused(model, prompt, continuation, message):
    with pytest.raises(lm.ModelError, match=message):
        lm.score(model, [prompt], [continuation])


def test_bfloat16_halves_weights_and_cache_but_logits_stay_float32(tiny_gpt2, model):
    half = lm.Checkpoint(str(tiny_gpt2)).load("bfloat16")
    assert {leaf.dtype.itemsize for leaf in jax.tree.leaves((half, half.new_pages(0, 1, 8)))} == {2}
    logits = half(np.array(PROMPTS[1:2]))
    assert (logits != logits.astype("bfloat16")).mean() > 0.99
    for row in decoding.generate(half, PROMPTS, "sample", max_new_tokens=8):
        np.testing.assert_allclose(row.logprobs, plain_logprobs(model, PROMPTS[row.prompt_id], row.tokens), atol=0.2)


@pytest.mark.parametrize(("backend", "dtype"), [("cpu", "float32"), ("gpu", "bfloat16"), ("tpu", "bfloat16")])
def test_the_default_dtype_follows_the_device(tiny_gpt2, pose_as, backend, dtype):
    pose_as(backend)
    assert lm.Checkpoint(str(tiny_gpt2)).load().embedding.weight.dtype == dtype
