"""One layer of the transformer."""

import enum

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from lm.architecture import Architecture, Layer
from lm.attention.sequences import over_sequence
from lm.devices.placement import Placement
from lm.experts import Mixture
from lm.layers import MLP, Linear, Norm, rotate, through


class Length(enum.IntEnum):
    """What long RoPE takes a text for. To any other model, every text is short."""

    SHORT = 0
    LONG = 1


Streams = dict[Length, Float[Array, "a b width"]]
"""The residual stream for each way in which a text is read. See `Transformer.for_lengths`."""


class Block(nnx.Module):
    """Attention and an MLP, each added to the residual stream."""

    def __init__(self, architecture: Architecture, layer: Layer, rngs: nnx.Rngs | None, placement: Placement) -> None:
        a = self.architecture = architecture
        self.layer, self.placement = layer, placement
        query_heads, key_heads = (a.heads, a.kv_heads) if a.query_key_norms == "over_heads" else (1, 1)
        self.attention_norm = Norm(a.width, a) if a.stream_norms != "none" else None
        self.qkv = Linear(a.width, (a.heads + 2 * a.kv_heads) * a.head_size, bias=a.qkv_bias, rngs=rngs)
        self.query_norm = Norm(query_heads * a.head_size, a) if a.query_key_norms else None
        self.key_norm = Norm(key_heads * a.head_size, a) if a.query_key_norms else None
        self.out = Linear(a.heads * a.head_size, a.width, bias=a.out_bias, rngs=rngs)
        self.attention_output_norm = Norm(a.width, a) if a.output_norms else None
        self.mlp_norm = Norm(a.width, a) if a.stream_norms != "none" else None
        self.mlp = Mixture(a, a.experts) if a.experts else MLP(a, rngs)
        self.mlp_output_norm = Norm(a.width, a) if a.output_norms else None

    def __call__(self, streams: Streams, positions: Array) -> Streams:
        """On whole sequences."""
        return self.rest(streams, over_sequence(*self.heads(streams, positions), self.layer, placement=self.placement))

    def heads(self, streams: Streams, positions: Array) -> tuple[Array, Array, Array]:
        """The queries, keys and values. To attention, a second stream is just as many heads more."""
        heads = [self._before_attention(x, positions, length is Length.LONG) for length, x in streams.items()]
        queries, keys, values = (jnp.concatenate(parts, axis=2) for parts in zip(*heads, strict=True))
        return queries, keys.astype(self.qkv.weight.dtype), values.astype(self.qkv.weight.dtype)

    def rest(self, streams: Streams, attended: Array) -> Streams:
        parts = zip(streams, jnp.split(attended, len(streams), axis=2), strict=True)
        return {length: self._after_attention(streams[length], part) for length, part in parts}

    def _before_attention(
        self, x: Float[Array, "a b width"], positions: Array, is_long: bool
    ) -> tuple[Array, Array, Array]:
        """The queries, keys and values."""
        a, rows = self.architecture, x.shape[:2]
        # Each device's queries, keys and values lie together in the weight: see `lm.model.parameters.assemble`.
        shards = self.placement.head_shards(a.kv_heads)
        heads = self.qkv(self._normed("before", self.attention_norm, x))
        heads = self.placement.split(heads.reshape(*rows, shards, -1, a.head_size), 2)
        parts = jnp.split(heads, [a.heads // shards, (a.heads + a.kv_heads) // shards], axis=3)
        queries, keys, values = (jax.lax.collapse(part, 2, 4) for part in parts)
        queries, keys = self._normed_heads(self.query_norm, queries), self._normed_heads(self.key_norm, keys)
        if rotary := self.layer.rotary:
            queries, keys = rotate(queries, positions, rotary, is_long), rotate(keys, positions, rotary, is_long)
        return a.attention_scale * queries.reshape(*rows, a.kv_heads, -1, a.head_size), keys, values

    def _after_attention(self, x: Float[Array, "a b width"], attended: Array) -> Float[Array, "a b width"]:
        scale = self.architecture.residual_scale
        attended = self.placement.split(self.out(jax.lax.collapse(attended, 2)), None)
        middle = self._normed("after", self.attention_norm, x + scale * through(self.attention_output_norm, attended))
        fed = self.mlp(self._normed("before", self.mlp_norm, x if self.architecture.parallel_residual else middle))
        fed = through(self.mlp_output_norm, self.placement.split(fed, None))
        return self._normed("after", self.mlp_norm, middle + scale * fed)

    def _normed(self, place: str, norm: Norm | None, x: Array) -> Array:
        return through(norm, x) if place == self.architecture.stream_norms else x

    def _normed_heads(self, norm: Norm | None, x: Float[Array, "a b heads size"]) -> Array:
        if self.architecture.query_key_norms == "over_heads":
            return through(norm, jax.lax.collapse(x, 2)).reshape(x.shape)
        return through(norm, x)
