"""The blocks of a lean step, in which a CPU computes only the rows that lead others.

The work goes in tiles of a few sizes. The layers are a loop, so that each size is compiled once for all of them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from lm.attention import leaders
from lm.attention.cache import Memory, append
from lm.attention.leaders import Distinct
from lm.devices.tiles import OneOf, in_tiles
from lm.layers import Linear, affine
from lm.model.block import Block

# Larger tiles are no faster by the row, and smaller ones take as long as reading the weights does.
_TILE_SIZES = (32, 16)


class _Linears(NamedTuple):
    """The same affine map of several layers."""

    weights: list[Array]
    biases: Float[Array, "layers outputs"] | None


class _Alike(NamedTuple):
    """Layers with the same window and rotation, which can share their code."""

    blocks: Any
    """A `Block` that holds all of theirs: `_Linears`, and its vectors stacked."""
    prompts: list[Memory]
    caches: list[Memory]

    @classmethod
    def of(cls, layers: Sequence[tuple[Block, Memory, Memory]]) -> "_Alike":
        def gather(*parts: Any) -> Any:
            if not isinstance(parts[0], Linear):
                return jnp.stack(parts)
            biases = None if parts[0].bias is None else jnp.stack([part.bias[...] for part in parts])
            return _Linears([part.weight[...] for part in parts], biases)

        blocks, prompts, caches = zip(*layers, strict=True)
        return cls(jax.tree.map(gather, *blocks, is_leaf=lambda x: isinstance(x, Linear)), list(prompts), list(caches))

    def block(self, number: Int[Array, ""]) -> Block:
        def pick(part: Any) -> Any:
            if not isinstance(part, _Linears):
                return part[number]
            bias = None if part.biases is None else part.biases[number]
            return functools.partial(affine, weights=OneOf(part.weights, number), bias=bias)

        return jax.tree.map(pick, self.blocks, is_leaf=lambda x: isinstance(x, _Linears))


def through_blocks(
    blocks: Sequence[Block],
    x: Float[Array, "rows width"],
    positions: Int[Array, "rows"],
    prompts: Sequence[Memory],
    lengths: Int[Array, "prompts"],
    cache: tuple[Memory, ...],
    index: Int[Array, ""],
    distinct: Distinct,
) -> tuple[Float[Array, "rows width"], tuple[Memory, ...]]:
    """Take the leaders' tokens, lined up as in `distinct.rows`, through all blocks, and store them in every row."""
    in_turn = functools.partial(by_token, distinct)

    def one_layer(alike: _Alike, number: Array, x: Array) -> tuple[Array, tuple[Array, Array]]:
        block, prompt, own = alike.block(number), OneOf(alike.prompts, number), OneOf(alike.caches, number)
        heads = in_turn(block.before_attention, x[:, None], positions[:, None])
        queries, keys, values = (part[:, 0] for part in heads)
        attended = leaders.over_past(
            queries, keys, values, block.layer.window,
            prompt=prompt, lengths=lengths, own=own, index=index, distinct=distinct,
        )  # fmt: skip
        return in_turn(block.after_attention, x[:, None], attended[:, None])[:, 0], (keys, values)

    layers, described = list(zip(blocks, prompts, cache, strict=True)), [block.layer for block in blocks]
    kinds = list(dict.fromkeys(described))
    code = [functools.partial(one_layer, _Alike.of([own for own in layers if own[0].layer == kind])) for kind in kinds]
    # Each layer's kind, and its number among the layers of that kind.
    plan = jnp.array([(kinds.index(kind), described[:place].count(kind)) for place, kind in enumerate(described)])
    x, fresh = lax.scan(lambda x, layer: lax.switch(layer[0], code, layer[1], x), x, plan)
    # Written inside a branch, a cache would be copied. With numbers that XLA cannot see, one kernel writes them all.
    numbers = lax.optimization_barrier([jnp.int32(number) for number in range(len(cache))])
    keys, values = (part[:, distinct.rows.places] for part in fresh)
    return x, tuple(append(own, keys[n], values[n], index) for own, n in zip(cache, numbers, strict=True))


def by_token(distinct: Distinct, function: Callable[..., Any], *arrays: Array) -> Any:
    """Apply a function that treats each row alone to the leaders' rows of `arrays`. The other rows get anything."""
    blank = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), jax.eval_shape(function, *arrays))
    rows = distinct.rows.order.size
    sizes = [size for size in _TILE_SIZES if size <= rows] or [rows]
    return in_tiles(distinct.rows.total, sizes, function, blank, *arrays)
