"""The description of a transformer, independent of any checkpoint format."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """Everything that decides what a `Transformer` computes, but for its weights."""

    vocab_size: int
    context_length: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    activation: str
    norm_epsilon: float
    attention_scale: float
    """What the product of a query and a key is multiplied by."""
    tied_head: bool
    """Whether the token embedding also serves as the output layer."""
