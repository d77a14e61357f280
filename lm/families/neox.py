"""GPT-NeoX and Pythia."""

from lm.architecture import Architecture, Layer
from lm.families.family import ACTIVATIONS, Family, Stored, share
from lm.families.rope import read_positions, rope_section
from lm.files.settings import Settings


def _translate(config: Settings) -> Architecture:
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    head_size = share(config, width, heads, "channels")
    rope = rope_section(config)
    theta, turning = config.get("rotary_emb_base", float, 1e4), config.get("rotary_pct", float, 0.25)
    config = config.with_defaults(max_position_embeddings=2048)
    positions = read_positions(config, rope, head_size, theta, rope.get("partial_rotary_factor", float, turning))
    bias = config.get("attention_bias", bool, True)
    return Architecture(
        vocab_size=config.size("vocab_size"),
        context_length=positions.context_length,
        short_length=positions.short_length,
        width=width,
        layers=(Layer(positions.rotary),) * config.size("num_hidden_layers"),
        heads=heads,
        kv_heads=heads,
        head_size=head_size,
        mlp_width=config.size("intermediate_size"),
        activation=config.choice("hidden_act", ACTIVATIONS, "gelu"),
        norm_epsilon=config.get("layer_norm_eps", float, 1e-5),
        attention_scale=head_size**-0.5,
        tied_head=config.get("tie_word_embeddings", bool, False),
        qkv_bias=bias,
        out_bias=bias,
        parallel_residual=config.get("use_parallel_residual", bool, True),
    )


NEOX = Family(
    _translate,
    prefix="gpt_neox.",
    tensors={
        "embedding": Stored("gpt_neox.embed_in"),
        "attention_norm": Stored("gpt_neox.layers.{layer}.input_layernorm"),
        "qkv": Stored("gpt_neox.layers.{layer}.attention.query_key_value", "by_head"),
        "out": Stored("gpt_neox.layers.{layer}.attention.dense"),
        "mlp_norm": Stored("gpt_neox.layers.{layer}.post_attention_layernorm"),
        "mlp.up": Stored("gpt_neox.layers.{layer}.mlp.dense_h_to_4h"),
        "mlp.down": Stored("gpt_neox.layers.{layer}.mlp.dense_4h_to_h"),
        "norm": Stored("gpt_neox.final_layer_norm"),
        "head": Stored("embed_out"),
    },
    buffers=r".*\.attention\.(masked_)?bias|.*rotary_emb\.inv_freq",
    bears_bfloat16=False,
)
