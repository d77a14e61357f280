"""Attention of new tokens over a prompt, which all its copies share, and over their own row's cache."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lm.attention import cache
from lm.attention.cache import Memory
from lm.attention.products import MASKED, times_own, times_shared, visible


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
    own = cache.append(own, jax.lax.collapse(keys, 0, 2), jax.lax.collapse(values, 0, 2), index)
    held = cache.held_tokens(own, index + 1)
    in_own = ((held >= 0) & visible(index - held, window))[None, None, None, None]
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
    fresh = Memory.of(keys.reshape(-1, n, h, d), values.reshape(-1, n, h, d))
    # The n tokens join the query heads of their group, and so share each product with the keys.
    grouped = queries.reshape(p, c, n, h, g, d).swapaxes(2, 3).reshape(p, c, h, n * g, d)
    numbers = index[..., None] + jnp.repeat(offsets, g)[None, None]
    held = cache.held_tokens(own, index)[:, :, None]
    in_own = (held >= 0) & visible(numbers[..., None] - held, window)
    apart = offsets[:, None] - offsets[None, :]
    in_fresh = jnp.repeat(jnp.eye(n, dtype=bool) | ((apart > 0) & visible(apart, window)), g, axis=0)
    others = [(own, in_own[:, :, None]), (fresh, in_fresh[None, None, None])]
    attended = _attend(grouped, prompt, _in_prompt(prompt, lengths, numbers, window), others)
    return attended.reshape(p, c, h, n, g, d).swapaxes(2, 3).reshape(queries.shape), pending


def _attend(queries: Array, prompt: Memory, in_prompt: Array, others: Sequence[tuple[Memory, Array]]) -> Array:
    """One softmax over the prompt's keys, which all its copies share, and each row's own. Each has its mask.

    The parts' scores are never joined, and the division by the total comes last, where there is least to divide.
    """
    parts = [(times_shared, prompt.unpacked(), in_prompt), *((times_own, own.unpacked(), mask) for own, mask in others)]
    scores = [jnp.where(mask, times(queries, memory.keys), MASKED) for times, memory, mask in parts]
    top = functools.reduce(jnp.maximum, (part.max(axis=-1, keepdims=True) for part in scores))
    weights = [jnp.exp(part - top) for part in scores]
    attended = sum(times(own, memory.values) for own, (times, memory, _) in zip(weights, parts, strict=True))
    return jnp.divide(attended, sum(own.sum(axis=-1, keepdims=True) for own in weights))


def _in_prompt(prompt: Memory, lengths: Int[Array, "p"], numbers: Array, window: int | None) -> Array:
    """Which of the prompt's slots the generated tokens with these `numbers` see, as [p, c, 1, g, t]."""
    kept = lengths - cache.first_kept(lengths, prompt.slots)
    before_end = (kept[:, None] - jnp.arange(prompt.slots)[None])[:, None, None, None]
    return (before_end > 0) & visible(before_end + numbers.reshape(*numbers.shape[:2], 1, -1, 1), window)
