"""Attention over whole sequences, and of one new token over a shared prompt and its row's own past.

Axes in the equations: p prompt, c copy, h key-value head, g query head within it, d channel, t slot.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lm.layers import contract

# Not a fixed number such as -1e4 or -1e5: real attention scores go lower than that.
_MASKED = float(jnp.finfo(jnp.float32).min)


class Memory(NamedTuple):
    """One layer's keys and values, each laid out as the right-hand side of its matrix product."""

    keys: Float[Array, "... h d t"]
    values: Float[Array, "... h t d"]


def over_sequence(
    queries: Float[Array, "p t h g d"],
    keys: Float[Array, "p t h d"],
    values: Float[Array, "p t h d"],
    window: int | None,
) -> tuple[Float[Array, "p t h g d"], Memory]:
    """Causal attention within right-padded sequences."""
    memory = Memory(keys.transpose(0, 2, 3, 1), values.transpose(0, 2, 1, 3))
    slots = jnp.arange(keys.shape[1])
    visible = _visible(slots[:, None] - slots[None, :], window)
    scores = jnp.where(visible[None, :, None, None], _times_shared(queries, memory.keys), _MASKED)
    return _times_shared(jax.nn.softmax(scores), memory.values), memory


def over_past(
    queries: Float[Array, "p c h g d"],
    keys: Float[Array, "p c h d"],
    values: Float[Array, "p c h d"],
    window: int | None,
    *,
    prompt: Memory,
    lengths: Int[Array, "p"],
    own: Memory,
    index: Int[Array, ""],
) -> tuple[Float[Array, "p c h g d"], Memory]:
    """Store each row's token number `index`, and attend from it.

    A prompt's keys and values are held and read once for all its copies, under one softmax with the row's own.
    """
    own = Memory(
        jax.lax.dynamic_update_index_in_dim(own.keys, keys, index, axis=4),
        jax.lax.dynamic_update_index_in_dim(own.values, values, index, axis=3),
    )
    width = prompt.keys.shape[-1]
    before_end = lengths[:, None] - jnp.arange(width)[None, :]
    in_prompt = (before_end > 0) & _visible(before_end + index, window)
    in_own = _visible(index - jnp.arange(own.keys.shape[-1]), window)
    scores = [
        jnp.where(in_prompt[:, None, None, None], _times_shared(queries, prompt.keys), _MASKED),
        jnp.where(in_own[None, None, None, None], contract("pchgd,pchdt->pchgt", queries, own.keys), _MASKED),
    ]
    weights = jax.nn.softmax(jnp.concatenate(scores, axis=-1))
    from_prompt = _times_shared(weights[..., :width], prompt.values)
    return from_prompt + contract("pchgt,pchtd->pchgd", weights[..., width:], own.values), own


def _visible(distance: Int[Array, "..."], window: int | None) -> Bool[Array, "..."]:
    """Whether a query sees the key that lies `distance` tokens before it."""
    return distance >= 0 if window is None else (distance >= 0) & (distance < window)


def _times_shared(x: Float[Array, "p c h g i"], shared: Float[Array, "p h i o"]) -> Float[Array, "p c h g o"]:
    """Multiply all of a prompt's rows by its keys or values.

    Spelled as a plain batched matrix product, which XLA runs three times as fast on CPU as the 5-axis einsum.
    """
    p, c, h, g, _ = x.shape
    product = contract("phri,phio->phro", x.swapaxes(1, 2).reshape(p, h, c * g, -1), shared)
    return product.reshape(p, h, c, g, -1).swapaxes(1, 2)
