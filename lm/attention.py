"""Attention over whole sequences, and of new tokens over a shared prompt and its row's own past.

Axes in the equations: p prompt, c copy, h key-value head, g query head within it, d channel, t slot.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lm.layers import contract, tuned_for_cpu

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
    """Store each row's token number `index`, and attend from it."""
    own = Memory(
        jax.lax.dynamic_update_index_in_dim(own.keys, jax.lax.collapse(keys, 0, 2), index, axis=3),
        jax.lax.dynamic_update_index_in_dim(own.values, jax.lax.collapse(values, 0, 2), index, axis=2),
    )
    in_own = _visible(index - jnp.arange(own.keys.shape[-1]), window)[None, None, None, None]
    return _attend(queries, prompt, _in_prompt(prompt, lengths, index[None, None], window), [(own, in_own)]), own


def over_proposal(
    queries: Float[Array, "p cn h g d"],
    keys: Float[Array, "p cn h d"],
    values: Float[Array, "p cn h d"],
    window: int | None,
    *,
    prompt: Memory,
    lengths: Int[Array, "p"],
    own: Memory,
    index: Int[Array, "p c"],
    offsets: Int[Array, "n"],
) -> tuple[Float[Array, "p cn h g d"], Memory]:
    """Attend from n tokens a row that would be its numbers `index + offsets`, and store nothing.

    Each sees the row's first `index` tokens, itself, and those of the n with a lower offset. The keys and values
    that are returned are both [p, c, n, h, d].
    """
    (p, c), (h, g, d), n = index.shape, queries.shape[2:], offsets.size
    pending = Memory(keys.reshape(p, c, n, h, d), values.reshape(p, c, n, h, d))
    fresh = Memory(keys.reshape(-1, n, h, d).transpose(0, 2, 3, 1), values.reshape(-1, n, h, d).swapaxes(1, 2))
    # The n tokens join the query heads of their group, and so share each product with the keys.
    grouped = queries.reshape(p, c, n, h, g, d).swapaxes(2, 3).reshape(p, c, h, n * g, d)
    numbers = index[..., None] + jnp.repeat(offsets, g)[None, None]
    slots = jnp.arange(own.keys.shape[-1])[None, None, None]
    in_own = (slots < index[..., None, None]) & _visible(numbers[..., None] - slots, window)
    apart = offsets[:, None] - offsets[None, :]
    in_fresh = jnp.repeat(jnp.eye(n, dtype=bool) | ((apart > 0) & _visible(apart, window)), g, axis=0)
    others = [(own, in_own[:, :, None]), (fresh, in_fresh[None, None, None])]
    attended = _attend(grouped, prompt, _in_prompt(prompt, lengths, numbers, window), others)
    return attended.reshape(p, c, h, n, g, d).swapaxes(2, 3).reshape(queries.shape), pending


def commit(own: Memory, pending: Memory, index: Int[Array, "p c"]) -> Memory:
    """Store what `over_proposal` returned, from each row's `index` on."""
    keys, values = (jax.lax.collapse(x, 0, 2) for x in pending)
    rows, offsets = jnp.indices(keys.shape[:2])
    slots = index.reshape(-1, 1) + offsets
    return Memory(own.keys.at[rows, :, :, slots].set(keys), own.values.at[rows, :, slots].set(values))


def _attend(queries: Array, prompt: Memory, in_prompt: Array, others: Sequence[tuple[Memory, Array]]) -> Array:
    """One softmax over the prompt's keys, which all its copies share, and each row's own. Each has its mask."""
    scores = [jnp.where(in_prompt, _times_shared(queries, prompt.keys), _MASKED)]
    scores += [jnp.where(mask, _times_own(queries, own.keys), _MASKED) for own, mask in others]
    edges = list(itertools.accumulate(part.shape[-1] for part in scores))
    first, *rest = jnp.split(jax.nn.softmax(jnp.concatenate(scores, axis=-1)), edges[:-1], axis=-1)
    parts = (_times_own(weights, own.values) for weights, (own, _) in zip(rest, others, strict=True))
    return sum(parts, _times_shared(first, prompt.values))


def _in_prompt(prompt: Memory, lengths: Int[Array, "p"], numbers: Array, window: int | None) -> Array:
    """Which of the prompt's slots the generated tokens with these `numbers` see, as [p, c, 1, g, t]."""
    before_end = (lengths[:, None] - jnp.arange(prompt.keys.shape[-1])[None])[:, None, None, None]
    return (before_end > 0) & _visible(before_end + numbers.reshape(*numbers.shape[:2], 1, -1, 1), window)


def _visible(distance: Int[Array, "..."], window: int | None) -> Bool[Array, "..."]:
    """Whether a query sees the key that lies `distance` tokens before it."""
    return distance >= 0 if window is None else (distance >= 0) & (distance < window)


def _times_shared(x: Float[Array, "p c h g i"], shared: Float[Array, "p h i o"]) -> Float[Array, "p c h g o"]:
    """Multiply all of a prompt's rows by its keys or values.

    Spelled as a plain batched matrix product, which XLA runs three times as fast on CPU as the 5-axis einsum.
    """
    p, c, h, g, _ = x.shape
    product = _times(x.swapaxes(1, 2).reshape(p, h, c * g, -1), shared)
    return product.reshape(p, h, c, g, -1).swapaxes(1, 2)


def _times_own(x: Float[Array, "p c h g i"], own: Float[Array, "pc h i o"]) -> Float[Array, "p c h g o"]:
    """Multiply each row by its own keys or values."""
    return _times(jax.lax.collapse(x, 0, 2), own).reshape(*x.shape[:-1], -1)


def _times(x: Float[Array, "a h r i"], stored: Float[Array, "a h i o"]) -> Float[Array, "a h r o"]:
    if x.shape[2] == 1 and tuned_for_cpu(stored):
        # XLA gives the product of a vector and a matrix one thread, and this sum all of them.
        return (x.swapaxes(2, 3) * stored).sum(axis=2, keepdims=True)
    return contract("ahri,ahio->ahro", x, stored)
