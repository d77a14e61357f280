"""One layer of the transformer."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from lm.architecture import Architecture, Layer
from lm.attention.cache import KeyValues
from lm.devices.placement import Placement
from lm.layers import MLP, Linear, Norm, rotate

Attend = Callable[[Array, Array, Array, int | None], tuple[Array, KeyValues]]
"""Takes queries, keys, values and the window. Returns what was attended to, and the keys and values to keep."""


class Block(nnx.Module):
    """Attention and an MLP, each on the normalised residual stream."""

    def __init__(self, architecture: Architecture, layer: Layer, rngs: nnx.Rngs | None, placement: Placement) -> None:
        a = self.architecture = architecture
        self.layer, self.placement = layer, placement
        self.attention_norm = Norm(a.width, a)
        self.qkv = Linear(a.width, (a.heads + 2 * a.kv_heads) * a.head_size, bias=a.qkv_bias, rngs=rngs)
        self.query_norm = Norm(a.head_size, a) if a.query_key_norms else None
        self.key_norm = Norm(a.head_size, a) if a.query_key_norms else None
        self.out = Linear(a.heads * a.head_size, a.width, bias=a.out_bias, rngs=rngs)
        self.attention_output_norm = Norm(a.width, a) if a.output_norms else None
        self.mlp_norm = Norm(a.width, a)
        self.mlp = MLP(a, rngs)
        self.mlp_output_norm = Norm(a.width, a) if a.output_norms else None

    def __call__(self, x: Float[Array, "a b width"], positions: Array, attend: Attend) -> tuple[Array, KeyValues]:
        attended, stored = attend(*self.before_attention(x, positions), self.layer.window)
        return self.after_attention(x, attended), stored

    def before_attention(self, x: Float[Array, "a b width"], positions: Array) -> tuple[Array, Array, Array]:
        """The queries, keys and values."""
        a, rows, dtype = self.architecture, x.shape[:2], self.attention_norm.weight.dtype
        # Each device's queries, keys and values lie together in the weight: see `lm.parameters.assemble`.
        shards = self.placement.head_shards(a.kv_heads)
        heads = self.placement.split(self.qkv(self.attention_norm(x)).reshape(*rows, shards, -1, a.head_size), 2)
        parts = jnp.split(heads, [a.heads // shards, (a.heads + a.kv_heads) // shards], axis=3)
        queries, keys, values = (jax.lax.collapse(part, 2, 4) for part in parts)
        queries, keys = _apply(self.query_norm, queries), _apply(self.key_norm, keys)
        if rotary := self.layer.rotary:
            queries, keys = rotate(queries, positions, rotary), rotate(keys, positions, rotary)
        queries = a.attention_scale * queries.reshape(*rows, a.kv_heads, -1, a.head_size)
        return queries, keys.astype(dtype), values.astype(dtype)

    def after_attention(self, x: Float[Array, "a b width"], attended: Array) -> Float[Array, "a b width"]:
        attended = self.placement.split(self.out(jax.lax.collapse(attended, 2)), None)
        middle = x + _apply(self.attention_output_norm, attended)
        fed = self.mlp(self.mlp_norm(x if self.architecture.parallel_residual else middle))
        return middle + _apply(self.mlp_output_norm, self.placement.split(fed, None))


def _apply(norm: Norm | None, x: Array) -> Array:
    return x if norm is None else norm(x)
