"""Model families. Each is a translation of its `config.json` and a table of its tensors' names."""

import dataclasses
from collections.abc import Callable

from lm.architecture import Architecture
from lm.errors import ModelError
from lm.settings import Settings

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


@dataclasses.dataclass(frozen=True)
class Stored:
    """Where a checkpoint keeps one of our modules' `weight` and `bias`. `{}` is the layer's number."""

    name: str
    transposed: bool = False


@dataclasses.dataclass(frozen=True)
class Family:
    translate: Callable[[Settings], Architecture]
    prefix: str
    """Starts every name but the output layer's, unless the checkpoint was saved without that layer."""
    tensors: dict[str, Stored]
    buffers: str
    """Matches the tensors that are constants, not weights."""


def _gpt2(config: Settings) -> Architecture:
    config.require(scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
    width, heads = config.size("n_embd", 768), config.size("n_head", 12)
    if width % heads:
        raise ModelError(f"{config.origin}: a width of {width} cannot be split among {heads} heads")
    return Architecture(
        vocab_size=config.size("vocab_size", 50257),
        context_length=config.size("n_positions", 1024),
        width=width,
        layers=config.size("n_layer", 12),
        heads=heads,
        kv_heads=heads,
        head_size=width // heads,
        mlp_width=config.size("n_inner", 4 * width),
        activation=config.choice("activation_function", _ACTIVATIONS, "gelu_new"),
        norm_epsilon=config.get("layer_norm_epsilon", float, 1e-5),
        attention_scale=(width // heads) ** -0.5 if config.get("scale_attn_weights", bool, True) else 1.0,
        tied_head=config.get("tie_word_embeddings", bool, True),
    )


GPT2 = Family(
    _gpt2,
    prefix="transformer.",
    tensors={
        "embedding": Stored("transformer.wte"),
        "positions": Stored("transformer.wpe"),
        "blocks.{}.attention_norm": Stored("transformer.h.{}.ln_1"),
        "blocks.{}.qkv": Stored("transformer.h.{}.attn.c_attn", transposed=True),
        "blocks.{}.out": Stored("transformer.h.{}.attn.c_proj", transposed=True),
        "blocks.{}.mlp_norm": Stored("transformer.h.{}.ln_2"),
        "blocks.{}.mlp.up": Stored("transformer.h.{}.mlp.c_fc", transposed=True),
        "blocks.{}.mlp.down": Stored("transformer.h.{}.mlp.c_proj", transposed=True),
        "norm": Stored("transformer.ln_f"),
        "head": Stored("lm_head"),
    },
    buffers=r".*\.attn\.(masked_)?bias",
)

FAMILIES = {"gpt2": GPT2}
