"""Llama and its descendants: Mistral, Qwen2, Qwen3 and Gemma 3 text.

Where a key is left out, the default is the one that transformers gives that family.
"""

import dataclasses
from typing import Any

from lm.architecture import Architecture, Layer
from lm.errors import ModelError
from lm.families.family import ACTIVATIONS, Family, Stored, share
from lm.families.rope import read_rotary, rope_section
from lm.files.settings import Settings

_SLIDING, _FULL = "sliding_attention", "full_attention"


def _llama(config: Settings) -> Architecture:
    config.require(rope_interleaved=False)
    return _common(config, context=2048, mlp_bias=config.get("mlp_bias", bool, False))


def _mistral(config: Settings) -> Architecture:
    config.require(layer_types=None)
    base = _common(config.with_defaults(num_key_value_heads=8), context=131_072)
    return _with_windows(base, config, [_SLIDING if _window(config) else _FULL] * len(base.layers))


def _qwen2(config: Settings) -> Architecture:
    return _qwen(config, qkv_bias=True, out_bias=False)


def _qwen3(config: Settings) -> Architecture:
    return _qwen(config.with_defaults(head_dim=128), query_key_norms=True)


def _qwen(config: Settings, **traits: Any) -> Architecture:
    config.require(use_mrope=False, dual_chunk_attention_config=None)
    base = _common(config.with_defaults(num_key_value_heads=32), context=32_768, **traits)
    if not (config.get("use_sliding_window", bool, False) and _window(config)):
        return _with_windows(base, Settings(config.values | {"sliding_window": None}, config.origin), None)
    first = config.get("max_window_layers", int, 28)
    return _with_windows(base, config, [_SLIDING if i >= first else _FULL for i in range(len(base.layers))])


def _gemma3(config: Settings) -> Architecture:
    config.require(attn_logit_softcapping=None, final_logit_softcapping=None, use_bidirectional_attention=False)
    # Global and local layers turn at different rates. The old layout scales the global ones only.
    nested = config.section("rope_parameters")
    if unknown := set(nested.values) - {_FULL, _SLIDING}:
        raise ModelError(f"{nested.origin} must be given by layer type, but has {sorted(unknown)}")
    common = {
        "head_dim": 256,
        "num_key_value_heads": 4,
        "vocab_size": 262_208,
        "tie_word_embeddings": True,
        "rope_theta": 1e6,
        **config.values,
        "hidden_act": config.values.get("hidden_activation", "gelu_pytorch_tanh"),
        "rope_parameters": nested.section(_FULL).values | config.section("rope_scaling").values,
        "rope_scaling": None,
    }
    base = _common(
        Settings(common, config.origin),
        context=131_072,
        norm="rms_plus_one",
        query_key_norms=True,
        output_norms=True,
        embedding_scale=config.size("hidden_size") ** 0.5,
        attention_scale=config.get("query_pre_attn_scalar", float, 256.0) ** -0.5,
    )
    period = config.size("sliding_window_pattern", 6)
    base = _with_windows(base, config, [_SLIDING if (i + 1) % period else _FULL for i in range(len(base.layers))])
    local = read_rotary(
        config, nested.section(_SLIDING), base.head_size, config.get("rope_local_base_freq", float, 1e4)
    )
    return dataclasses.replace(base, layers=tuple(Layer(local, x.window) if x.window else x for x in base.layers))


def _common(config: Settings, context: int, **traits: Any) -> Architecture:
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    kv_heads, head_size = config.size("num_key_value_heads", heads), config.size("head_dim", width // heads)
    share(config, heads, kv_heads, "query heads")
    rope = rope_section(config)
    for settings in (config, rope):
        settings.require(partial_rotary_factor=1.0)
    rotary = read_rotary(config, rope, head_size, config.get("rope_theta", float, 1e4))
    bias = config.get("attention_bias", bool, False)
    base = Architecture(
        vocab_size=config.size("vocab_size"),
        context_length=config.size("max_position_embeddings", context),
        width=width,
        layers=(Layer(rotary),) * config.size("num_hidden_layers"),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        mlp_width=config.size("intermediate_size"),
        activation=config.choice("hidden_act", ACTIVATIONS, "silu"),
        norm_epsilon=config.get("rms_norm_eps", float, 1e-6),
        attention_scale=head_size**-0.5,
        tied_head=config.get("tie_word_embeddings", bool, False),
        norm="rms",
        qkv_bias=bias,
        out_bias=bias,
        mlp_bias=False,
        gated_mlp=True,
    )
    return dataclasses.replace(base, **traits)


def _window(config: Settings) -> int | None:
    """Left out, the window is 4,096 tokens. Null turns it off."""
    return None if "sliding_window" in config.nulls else config.size("sliding_window", 4096)


def _with_windows(base: Architecture, config: Settings, implied: list[str] | None) -> Architecture:
    """Give the sliding layers their window. `layer_types` says which they are, or else `implied`."""
    types, window = config.get("layer_types", list, implied or [_FULL] * len(base.layers)), _window(config)
    allowed = (_FULL, _SLIDING) if window else (_FULL,)
    if len(types) != len(base.layers) or any(kind not in allowed for kind in types):
        raise ModelError(f"{config.origin}: layer_types must give each layer one of {allowed}, not {types}")
    layers = (Layer(x.rotary, window if kind == _SLIDING else None) for x, kind in zip(base.layers, types, strict=True))
    return dataclasses.replace(base, layers=tuple(layers))


_TENSORS = {
    "embedding": Stored("model.embed_tokens"),
    "attention_norm": Stored("model.layers.{layer}.input_layernorm"),
    "qkv": Stored("model.layers.{layer}.self_attn.{part}_proj", "apart"),
    "query_norm": Stored("model.layers.{layer}.self_attn.q_norm"),
    "key_norm": Stored("model.layers.{layer}.self_attn.k_norm"),
    "out": Stored("model.layers.{layer}.self_attn.o_proj"),
    "mlp_norm": Stored("model.layers.{layer}.post_attention_layernorm"),
    "mlp.gate": Stored("model.layers.{layer}.mlp.gate_proj"),
    "mlp.up": Stored("model.layers.{layer}.mlp.up_proj"),
    "mlp.down": Stored("model.layers.{layer}.mlp.down_proj"),
    "norm": Stored("model.norm"),
    "head": Stored("lm_head"),
}
# In Gemma, `post_attention_layernorm` does follow attention. In Llama it is the MLP's input norm.
_GEMMA_NORMS = {
    "attention_output_norm": Stored("model.layers.{layer}.post_attention_layernorm"),
    "mlp_norm": Stored("model.layers.{layer}.pre_feedforward_layernorm"),
    "mlp_output_norm": Stored("model.layers.{layer}.post_feedforward_layernorm"),
}

LLAMA = Family(_llama, prefix="model.", tensors=_TENSORS, buffers=r".*rotary_emb\.inv_freq")
MISTRAL = dataclasses.replace(LLAMA, translate=_mistral)
QWEN2 = dataclasses.replace(LLAMA, translate=_qwen2)
QWEN3 = dataclasses.replace(LLAMA, translate=_qwen3)
GEMMA3 = dataclasses.replace(LLAMA, translate=_gemma3, tensors=_TENSORS | _GEMMA_NORMS)
