"""OPT. Its 350M model has its norms after each sum, and narrower embeddings."""

from lm.architecture import Architecture, Layer
from lm.families.family import ACTIVATIONS, Family, Stored, share
from lm.files.settings import Settings


def _translate(config: Settings) -> Architecture:
    width, heads = config.size("hidden_size", 768), config.size("num_attention_heads", 12)
    head_size = share(config, width, heads, "channels")
    bias, embedding_width = config.get("enable_bias", bool, True), config.size("word_embed_proj_dim", width)
    if norms_before := config.get("do_layer_norm_before", bool, True):
        config.require(_remove_final_layer_norm=False)
    return Architecture(
        vocab_size=config.size("vocab_size", 50272),
        context_length=config.size("max_position_embeddings", 2048),
        width=width,
        layers=(Layer(),) * config.size("num_hidden_layers", 12),
        heads=heads,
        kv_heads=heads,
        head_size=head_size,
        mlp_width=config.size("ffn_dim", 3072),
        activation=config.choice("activation_function", ACTIVATIONS, "relu"),
        norm_epsilon=1e-5,
        attention_scale=head_size**-0.5,
        tied_head=config.get("tie_word_embeddings", bool, True),
        norm_weights=config.get("layer_norm_elementwise_affine", bool, True),
        stream_norms="before" if norms_before else "after",
        learned_positions=True,
        embedding_width=None if embedding_width == width else embedding_width,
        qkv_bias=bias,
        out_bias=bias,
        mlp_bias=bias,
    )


OPT = Family(
    _translate,
    prefix="model.",
    tensors={
        "embedding": Stored("model.decoder.embed_tokens"),
        "project_in": Stored("model.decoder.project_in"),
        "positions": Stored("model.decoder.embed_positions", "from_third"),
        "attention_norm": Stored("model.decoder.layers.{layer}.self_attn_layer_norm"),
        "qkv": Stored("model.decoder.layers.{layer}.self_attn.{part}_proj", "apart"),
        "out": Stored("model.decoder.layers.{layer}.self_attn.out_proj"),
        "mlp_norm": Stored("model.decoder.layers.{layer}.final_layer_norm"),
        "mlp.up": Stored("model.decoder.layers.{layer}.fc1"),
        "mlp.down": Stored("model.decoder.layers.{layer}.fc2"),
        "norm": Stored("model.decoder.final_layer_norm"),
        "project_out": Stored("model.decoder.project_out"),
        "head": Stored("lm_head"),
    },
    buffers=r".*decoder\.version",
    bears_bfloat16=False,
)
