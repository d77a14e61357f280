"""GPT-2 and DistilGPT2."""

from lm.architecture import Architecture, Layer
from lm.families.family import ACTIVATIONS, Family, Stored, share
from lm.files.settings import Settings


def _translate(config: Settings) -> Architecture:
    config.require(scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
    width, heads = config.size("n_embd", 768), config.size("n_head", 12)
    head_size = share(config, width, heads, "channels")
    return Architecture(
        vocab_size=config.size("vocab_size", 50257),
        context_length=config.size("n_positions", 1024),
        width=width,
        layers=(Layer(),) * config.size("n_layer", 12),
        heads=heads,
        kv_heads=heads,
        head_size=head_size,
        mlp_width=config.size("n_inner", 4 * width),
        activation=config.choice("activation_function", ACTIVATIONS, "gelu_new"),
        norm_epsilon=config.get("layer_norm_epsilon", float, 1e-5),
        attention_scale=head_size**-0.5 if config.get("scale_attn_weights", bool, True) else 1.0,
        tied_head=config.get("tie_word_embeddings", bool, True),
        learned_positions=True,
    )


GPT2 = Family(
    _translate,
    prefix="transformer.",
    tensors={
        "embedding": Stored("transformer.wte"),
        "positions": Stored("transformer.wpe"),
        "attention_norm": Stored("transformer.h.{layer}.ln_1"),
        "qkv": Stored("transformer.h.{layer}.attn.c_attn", "transposed"),
        "out": Stored("transformer.h.{layer}.attn.c_proj", "transposed"),
        "mlp_norm": Stored("transformer.h.{layer}.ln_2"),
        "mlp.up": Stored("transformer.h.{layer}.mlp.c_fc", "transposed"),
        "mlp.down": Stored("transformer.h.{layer}.mlp.c_proj", "transposed"),
        "norm": Stored("transformer.ln_f"),
        "head": Stored("lm_head"),
    },
    buffers=r".*\.attn\.(masked_)?bias",
)
