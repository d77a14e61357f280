import pytest

import lm
from tests.lm.parity import TEXTS, assert_matches

pytestmark = pytest.mark.hub


@pytest.mark.parametrize("name", ["openai-community/gpt2", "distilbert/distilgpt2"])
def test_float32_matches_transformers(transformers, name):
    checkpoint, tokenizer = lm.Checkpoint(name), transformers.AutoTokenizer.from_pretrained(name)
    prompts = [checkpoint.tokenizer.start_ids + checkpoint.tokenizer.encode(text) for text in TEXTS]
    assert prompts == tokenizer(TEXTS).input_ids
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    assert_matches(checkpoint, reference, prompts, new_tokens=24, tolerance=1e-3)
