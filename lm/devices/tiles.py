"""Work on a number of rows that only the running program knows, in tiles whose sizes are fixed when it is compiled.

These loops and branches are for a CPU. An accelerator would wait for the host at each of them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int


class Needed(NamedTuple):
    """Some of n rows, lined up before the others."""

    order: Int[Array, "n"]
    """The row in each place of the line."""
    places: Int[Array, "n"]
    """The place of each row that is needed. Any other has the first."""
    total: Int[Array, ""]

    @classmethod
    def where(cls, needed: Bool[Array, "n"]) -> "Needed":
        order = jnp.argsort(~needed)
        return cls(order, jnp.where(needed, jnp.argsort(order), 0), needed.sum())


def in_tiles(count: Array, sizes: Sequence[int], compute: Callable[..., Any], blank: Any, *arrays: Array) -> Any:
    """Fill the first `count` rows of each leaf of `blank` with `compute` of the same rows of `arrays`.

    The largest tiles go first. Each of `sizes` is a multiple of the next, and none exceeds the number of rows.
    """

    def one_tile(size: int, first: Array, number: Array, filled: Any) -> Any:
        start = first + number * size  # a tile that would pass the end is moved back, for reading and writing alike
        tile = compute(*(lax.dynamic_slice_in_dim(x, start, size, allow_negative_indices=False) for x in arrays))
        put = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0, allow_negative_indices=False)
        return jax.tree.map(put, filled, tile)

    done = jnp.zeros_like(count)
    for size in sizes:
        tiles = lax.div(count - done + sizes[-1] - 1, size)
        blank, done = lax.fori_loop(0, tiles, partial(one_tile, size, done), blank), done + tiles * size
    return blank


def smallest_enough(sizes: Sequence[int], needed: Array, work: Callable[[int], Any]) -> Any:
    """`work(size)` for the first of the ascending `sizes` that is at least `needed`, or else for the last."""
    return lax.switch((jnp.array(sizes) < needed).sum(), [partial(work, size) for size in sizes])


def take(x: Array, rows: Array) -> Array:
    """`x[rows]`, without the code that checks the indices."""
    return x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


class OneOf(NamedTuple):
    """One of several trees of arrays that have the same shapes, such as the caches of a model's layers.

    To index stacked arrays would copy the one that is meant. Here they stay where they are, and only the operation
    that reads them is written out for each.
    """

    options: Sequence[Any]
    number: Int[Array, ""] | int = 0

    def use(self, function: Callable[[Any], Any]) -> Any:
        if len(self.options) == 1:
            return function(self.options[0])
        traced_once = jax.jit(function)
        return lax.switch(self.number, [partial(traced_once, option) for option in self.options])
