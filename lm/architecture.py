"""The description of a transformer, independent of any checkpoint format."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Rotary:
    """Rotary positions. Channel i turns with channel i + len(frequencies), and any later channels stay put."""

    frequencies: tuple[float, ...]
    """In radians a position."""
    gain: float = 1.0


@dataclasses.dataclass(frozen=True)
class Layer:
    """What may differ from one block to the next."""

    rotary: Rotary | None = None
    window: int | None = None
    """How many of the latest tokens a query sees, its own included. None is all of them."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """Everything that decides what a `Transformer` computes, but for its weights."""

    vocab_size: int
    context_length: int
    width: int
    layers: tuple[Layer, ...]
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
    norm: Literal["layer", "rms", "rms_plus_one"] = "layer"
    """`rms_plus_one` stores each gain less one."""
    learned_positions: bool = False
    embedding_scale: float = 1.0
    qkv_bias: bool = True
    out_bias: bool = True
    mlp_bias: bool = True
    gated_mlp: bool = False
    query_key_norms: bool = False
    output_norms: bool = False
    """Whether attention's and the MLP's outputs are normalised too, before they join the residual stream."""
    parallel_residual: bool = False
    """Whether the MLP reads the block's input, and not what attention made of it."""
