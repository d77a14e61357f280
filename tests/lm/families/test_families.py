"""Every family against transformers, on small random checkpoints that transformers wrote."""

import json

import numpy as np
import pytest

import decoding
import lm
from lm.export import write_model
from tests.lm.parity import assert_matches, reference_logprobs, write_reference
from tests.tiny import byte_tokenizer

SIZES = {
    "vocab_size": 260,
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "bos_token_id": 256,
    "eos_token_id": [256, 258],
    "pad_token_id": 257,
}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2}
WINDOWED = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 32}

# In the old layout. transformers saves them in the new one, and both are tested.
CONFIGS = {
    "gpt2-untied": ("gpt2", {"n_inner": 40, "tie_word_embeddings": False, "activation_function": "relu"}),
    "neox": ("gpt_neox", {"intermediate_size": 48, "rotary_pct": 0.5, "rotary_emb_base": 500}),
    "neox-sequential": (
        "gpt_neox",
        {"intermediate_size": 48, "use_parallel_residual": False, "rope_scaling": {"type": "linear", "factor": 2.0}},
    ),
    "llama3": (
        "llama",
        {
            **GROUPED,
            "rope_theta": 100.0,
            "rope_scaling": LLAMA3 | ORIGINAL,
            "head_dim": 16,
            "tie_word_embeddings": True,
        },
    ),
    "llama-biased": ("llama", {"intermediate_size": 48, "attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", {**GROUPED, "sliding_window": 5}),
    "qwen2": ("qwen2", {**GROUPED, **WINDOWED, "rope_theta": 300.0}),
    "qwen3": (
        "qwen3",
        {**GROUPED, "head_dim": 16, "sliding_window": 5, "rope_scaling": {"type": "yarn", "factor": 4.0, **ORIGINAL}},
    ),
    "gemma3": (
        "gemma3_text",
        {
            **GROUPED,
            "head_dim": 16,
            "query_pre_attn_scalar": 12,
            "sliding_window": 5,
            "sliding_window_pattern": 2,
            "rope_theta": 900.0,
            "rope_local_base_freq": 40.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
}
PROMPTS = [[7], list(range(100, 140)), [5, 4, 3, 2], [9, 1] * 6]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_family_matches_transformers_in_both_layouts_and_exports_back(transformers, tmp_path, name):
    model_type, settings = CONFIGS[name]
    reference = write_reference(transformers, tmp_path, model_type, SIZES | settings, max_shard_size="40KB")
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 1

    checkpoint = lm.Checkpoint(str(tmp_path))
    assert checkpoint.eos_ids == [256, 258]
    assert_matches(checkpoint, reference, PROMPTS, new_tokens=16, tolerance=1e-4)

    if name in ("gemma3", "neox"):
        model = checkpoint.load("float32")
        strategies = ["greedy", "greedy | speculative('itself', lookahead=7)"]
        rows = decoding.generate(model, PROMPTS, strategies, max_new_tokens=20, helpers={"itself": model})
        np.testing.assert_allclose([row.logprobs for row in rows[1::2]], [row.logprobs for row in rows[::2]], atol=1e-4)

    write_model(checkpoint, tmp_path / "exported")
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "exported")
    np.testing.assert_array_equal(*(reference_logprobs(model, [1], PROMPTS[1]) for model in (exported, reference)))

    if model_type != "gpt2":
        (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type, **SIZES, **settings}))
        assert lm.Checkpoint(str(tmp_path)).architecture == checkpoint.architecture


def translate(folder, model_type, **settings):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, **SIZES, **GROUPED, **settings}))
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    return lm.Checkpoint(str(folder)).architecture


def test_a_null_window_is_none_and_an_absent_one_is_the_default(tmp_path):
    assert translate(tmp_path, "mistral", sliding_window=None).layers[0].window is None
    assert translate(tmp_path, "mistral").layers[0].window == 4096


@pytest.mark.parametrize(
    ("model_type", "settings", "feature"),
    [
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ("llama", {"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        ("llama", {"rope_parameters": {"full_attention": {"rope_theta": 5.0}}}, "by layer type"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"num_key_value_heads": 3}, "cannot be split"),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 2.0, "mscale": 0.7}}, "mscale"),
        ("qwen3", {"layer_types": ["linear_attention"] * 3}, "linear_attention"),
        ("gemma3_text", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("qwen3_moe", {}, "qwen3_moe"),
    ],
)
def test_a_feature_that_is_not_implemented_is_refused_by_name(tmp_path, model_type, settings, feature):
    with pytest.raises(lm.ModelError, match=feature):
        translate(tmp_path, model_type, **settings)
