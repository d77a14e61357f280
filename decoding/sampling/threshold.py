"""Exact thresholds and top tokens, without a sort. Sorting GPT-2's vocabulary costs more than running the model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from decoding.sampling.distribution import sum_where

Scalar = Float[Array, ""]

# Halving the interval's length isolates the boundary token of real logits in 10 to 20 halvings. After that the
# search halves the number of floats in the interval, which ends within 32 more for any input.
_ARITHMETIC_HALVINGS = 24
# An accelerator is bound by reading the scores, so each pass over them tries all 7 points of the next three halvings.
_HALVINGS_AT_ONCE = 3


class _Bracket(NamedTuple):
    """The threshold is in [low, high), both as ordinals; `under_*` is the weight scored below each end."""

    low: Int[Array, ""]
    high: Int[Array, ""]
    under_low: Scalar
    under_high: Scalar
    halvings: Int[Array, ""]


def cutoff(
    scores: Float[Array, "vocab"],
    weights: ArrayLike,
    allowance: ArrayLike,
    lightest: Callable[[Scalar], ArrayLike],
) -> Scalar:
    """Find `t` such that `scores < t` is the longest tail whose `weights` sum to at most `allowance`.

    Tied scores are never split, and the highest score is never in the tail. Summing the tail, and not the
    head, keeps float32 accurate when nearly all the weight is to be kept.

    `lightest(s)` is a lower bound on the weight of any token that scores `s` or more. With it the search
    sees when one token is left between its bounds, and ends there.
    """

    def under(threshold: Scalar) -> Scalar:
        return sum_where(weights, scores, lambda score: score < threshold)

    def undecided(b: _Bracket) -> Bool[Array, ""]:
        return (b.low + 1 < b.high) & (b.under_high - b.under_low >= 1.5 * lightest(_value(b.low)))

    def narrow(b: _Bracket) -> _Bracket:
        points = _dividers(b.low, b.high, b.halvings, depth)
        for point, weight in [(point, under(_value(point))) for point in points]:
            inside, fits = (b.low < point) & (point < b.high), weight <= allowance
            raises, lowers = inside & fits, inside & ~fits
            b = b._replace(
                low=jnp.where(raises, point, b.low),
                high=jnp.where(lowers, point, b.high),
                under_low=jnp.where(raises, weight, b.under_low),
                under_high=jnp.where(lowers, weight, b.under_high),
            )
        return b._replace(halvings=b.halvings + depth)

    depth = 1 if jax.default_backend() == "cpu" else _HALVINGS_AT_ONCE
    lowest = jnp.where(scores > -jnp.inf, scores, jnp.inf).min()
    start = _Bracket(
        _ordinal(lowest), _ordinal(scores.max()) + 1, under(lowest), under(jnp.array(jnp.inf)), jnp.int32(0)
    )
    return _value(lax.while_loop(undecided, narrow, start).low)


def _dividers(low: Array, high: Array, halvings: Array, depth: int) -> list[Int[Array, ""]]:
    """The points that halve an interval `depth` times over, in ascending order."""
    if not depth:
        return []
    by_length = _ordinal(_value(low) / 2 + _value(high) / 2)
    by_count = (low >> 1) + (high >> 1)
    middle = jnp.clip(jnp.where(halvings < _ARITHMETIC_HALVINGS, by_length, by_count), low + 1, high - 1)
    return [*_dividers(low, middle, halvings, depth - 1), middle, *_dividers(middle, high, halvings, depth - 1)]


def highest(scores: Float[Array, "vocab"], count: int) -> tuple[Float[Array, "count"], Int[Array, "count"]]:
    """What `lax.top_k` gives, ties included. On a GPU, that sorts all of `scores` when `count` is over 16.

    The highest scores all lie in the `count` blocks that have the highest maxima, so only those blocks are ranked.
    """
    size = 1 << math.isqrt(scores.size // count).bit_length()
    if count * size >= scores.size:
        return lax.top_k(scores, min(count, scores.size))
    blocks = jnp.pad(scores, (0, -scores.size % size), constant_values=-jnp.inf).reshape(-1, size)
    chosen = jnp.sort(lax.top_k(blocks.max(axis=1), count)[1])
    top, at = lax.top_k(blocks[chosen].ravel(), count)
    return top, chosen[at // size] * size + at % size


def _ordinal(x: Scalar) -> Int[Array, ""]:
    """Number the float32 values in their order, so that neighbours differ by one."""
    return _flip_negatives(lax.bitcast_convert_type(x, jnp.int32))


def _value(ordinal: Int[Array, ""]) -> Scalar:
    return lax.bitcast_convert_type(_flip_negatives(ordinal), jnp.float32)


def _flip_negatives(bits: Int[Array, ""]) -> Int[Array, ""]:
    return jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
