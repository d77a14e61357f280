"""Causal attention within whole sequences, in memory that is linear in their length.

The sequences are padded on the right, where no real token sees the padding, so there is no mask for it.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from lm.architecture import Layer
from lm.devices import fused
from lm.devices.placement import Placement
from lm.layers import contract, soft_cap

# Not a fixed number such as -1e4 or -1e5: real attention scores go lower than that.
MASKED = float(jnp.finfo(jnp.float32).min)
# A sequence up to this length is one block. A longer one's queries go in blocks of at most `_BLOCK`.
_ONE_BLOCK = 512
_BLOCK = 128


def over_sequence(
    queries: Float[Array, "p t h g d"],
    keys: Float[Array, "p t h d"],
    values: Float[Array, "p t h d"],
    layer: Layer,
    *,
    placement: Placement,
) -> Float[Array, "p t h g d"]:
    """Return what each token attends to."""
    if placement.fused_attention and fused.serves(keys.dtype, keys.shape[1], layer):
        return placement.on_each_device(fused.attend, queries, keys, values)
    return _in_blocks(queries, keys.transpose(0, 2, 3, 1), values.swapaxes(1, 2), layer)


def block_shape(length: int, window: int | None) -> tuple[int, int]:
    """How many queries the portable path takes at once, and how many keys they may see between them."""
    size = length if length <= _ONE_BLOCK else _BLOCK
    return size, length if window is None else min(length, window + size - 1)


def _in_blocks(
    queries: Float[Array, "p t h g d"], keys: Float[Array, "p h d t"], values: Float[Array, "p h t d"], layer: Layer
) -> Float[Array, "p t h g d"]:
    """The portable path. Only one block's scores exist at a time, and a gradient computes them again."""
    count, length, *heads = queries.shape
    size, span = block_shape(length, layer.window)

    def attend(block: Float[Array, "p size h g d"], first: Int[Array, ""] | int) -> Float[Array, "p size h g d"]:
        start = jnp.clip(first + size - span, 0, length - span)
        distance = (first + jnp.arange(size))[:, None] - (start + jnp.arange(span))[None, :]
        sees = (distance >= 0) & (distance < (layer.window or length))
        scores = soft_cap(_times(block, lax.dynamic_slice_in_dim(keys, start, span, axis=3)), layer.score_cap)
        weights = jax.nn.softmax(jnp.where(sees[None, :, None, None], scores, MASKED))
        return _times(weights, lax.dynamic_slice_in_dim(values, start, span, axis=2))

    if size == length:
        return attend(queries, 0)
    padded = jnp.pad(queries, [(0, 0), (0, -length % size), (0, 0), (0, 0), (0, 0)])
    blocks = padded.reshape(count, -1, size, *heads).swapaxes(0, 1)
    attended = lax.map(lambda pair: jax.checkpoint(attend)(*pair), (blocks, size * jnp.arange(len(blocks))))
    return attended.swapaxes(0, 1).reshape(padded.shape)[:, :length]


def _times(x: Float[Array, "p t h g i"], stored: Float[Array, "p h i o"]) -> Float[Array, "p t h g o"]:
    """Spelled as a plain batched matrix product, which XLA runs three times as fast on CPU as the 5-axis einsum."""
    p, t, h, g, _ = x.shape
    product = contract("ahri,ahio->ahro", x.swapaxes(1, 2).reshape(p, h, t * g, -1), stored)
    return product.reshape(p, h, t, g, -1).swapaxes(1, 2)
