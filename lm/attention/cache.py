"""Where a layer's keys and values lie, and how they are written in place.

A row's generated token number n lies in slot n modulo the number of slots. A layer without a window has a slot for
every token. One with a window has few more slots than that, and so overwrites the tokens that it no longer sees.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from lm.errors import ModelError

# Rows are copied in pages of this many slots.
PAGE = 8


class KeyValues(NamedTuple):
    """One layer's keys and values, each laid out as the right-hand side of its matrix product."""

    keys: Float[Array, "... h d t"]
    values: Float[Array, "... h t d"]

    @classmethod
    def of(cls, keys: Float[Array, "rows t h d"], values: Float[Array, "rows t h d"]) -> "KeyValues":
        return cls(keys.transpose(0, 2, 3, 1), values.transpose(0, 2, 1, 3))

    @classmethod
    def empty(cls, rows: int, heads: int, head_size: int, slots: int, dtype: jnp.dtype) -> "KeyValues":
        # One axis for the rows: with an axis of size 1 in it, XLA copies the cache at every step.
        keys, values = (rows, heads, head_size, slots), (rows, heads, slots, head_size)
        return cls(jnp.zeros(keys, dtype), jnp.zeros(values, dtype)).packed()

    def packed(self) -> "KeyValues":
        """As it is stored. To write into bfloat16, a CPU converts the whole array and back, so there it is integers."""
        if self.keys.dtype != jnp.bfloat16 or jax.default_backend() != "cpu":
            return self
        return KeyValues(*(lax.bitcast_convert_type(leaf, jnp.uint16) for leaf in self))

    def unpacked(self) -> "KeyValues":
        if self.keys.dtype != jnp.uint16:
            return self
        written = lax.optimization_barrier(self)  # or XLA may repeat the last write here, on a copy
        return KeyValues(*(lax.bitcast_convert_type(leaf, jnp.bfloat16) for leaf in written))

    def followed_by(self, later: "KeyValues") -> "KeyValues":
        return KeyValues(*map(jnp.append, self, later, _SLOT_AXES))

    @property
    def slots(self) -> int:
        return self.keys.shape[-1]


_SLOT_AXES = (3, 2)  # of the keys and of the values


def slots_for(tokens: int, window: int | None, reach: int) -> int:
    """The slots that a layer needs for so many generated tokens, of which `commit` stores `reach` at a time.

    All but the first of those may be taken back, so they must not overwrite a token that is still in the window.
    """
    if window is None or tokens < window:
        return tokens
    return -(-(window + reach - 1) // PAGE) * PAGE


def held_tokens(row_cache: KeyValues, count: Int[Array, "..."]) -> Int[Array, "... t"]:
    """The number of the token in each slot, when a row has stored `count` tokens. It is negative in an empty slot."""
    last = count[..., None] - 1
    return last - (last - lax.broadcast_to_rank(jnp.arange(row_cache.slots), last.ndim)) % row_cache.slots


def end_of_prompt(stored: KeyValues, lengths: Int[Array, "p"], window: int | None) -> KeyValues:
    """Keep only each prompt's last `window` tokens, starting at `first_kept`."""
    if window is None or stored.slots <= window:
        return stored
    return read(stored, jnp.arange(len(lengths)), first_kept(lengths, window), window)


def first_kept(lengths: Int[Array, "p"], slots: int) -> Int[Array, "p"]:
    """The position of the token that is in the first of a prompt's `slots`."""
    return jnp.maximum(lengths - slots, 0)


def append(
    row_cache: KeyValues, keys: Float[Array, "rows h d"], values: Float[Array, "rows h d"], index: Array
) -> KeyValues:
    """Store every row's token number `index`."""
    slot, new = index % row_cache.slots, KeyValues(keys, values).packed()
    return KeyValues(
        lax.dynamic_update_index_in_dim(row_cache.keys, new.keys, slot, axis=3),
        lax.dynamic_update_index_in_dim(row_cache.values, new.values, slot, axis=2),
    )


def commit(row_cache: KeyValues, pending: KeyValues, index: Int[Array, "p c"], window: int | None) -> KeyValues:
    """Store n tokens a row, from that row's `index` on. The keys and values of `pending` are both [p, c, n, h, d]."""
    count = pending.keys.shape[2]
    if window is not None and window <= row_cache.slots < window + count - 1:
        raise ModelError(f"{count} tokens cannot be committed at once to a cache that was made with a lower `reach`")
    rows, offsets = (x.ravel() for x in jnp.indices((index.size, count)))
    tokens = KeyValues.of(*(lax.collapse(x, 0, 3)[:, None] for x in pending))
    return _write(row_cache, rows, (index.ravel()[rows] + offsets) % row_cache.slots, tokens.packed())


@jax.named_call
def copy_rows(
    cache: tuple[KeyValues, ...], sources: Int[Array, "rows"], start: Int[Array, "rows"], end: Int[Array, ""]
) -> tuple[KeyValues, ...]:
    """Give each row its source's tokens from number `start` up to `end`. A row that is a source must be its own.

    The pages that hold those tokens are listed row by row. Each pass of the loop copies a page for every two rows,
    so that an accelerator needs few kernels.
    """
    per_pass = -(-sources.size // 2)
    last_page = (end - 1) // PAGE
    counts = jnp.where(start < end, last_page - start // PAGE + 1, 0)
    listed = jnp.cumsum(counts)

    def one_pass(number: Array, cache: tuple[KeyValues, ...]) -> tuple[KeyValues, ...]:
        # The last pass is filled up with the last entry.
        entries = jnp.minimum(number * per_pass + jnp.arange(per_pass), listed[-1] - 1)
        targets = jnp.searchsorted(listed, entries, side="right", method="compare_all")
        pages = last_page - (listed[targets] - 1 - entries)
        return tuple(_copy_pages(row_cache, sources[targets], targets, pages) for row_cache in cache)

    return lax.fori_loop(0, -(-listed[-1] // per_pass), one_pass, cache)


def _copy_pages(
    row_cache: KeyValues, sources: Int[Array, "n"], targets: Int[Array, "n"], pages: Int[Array, "n"]
) -> KeyValues:
    size = min(PAGE, row_cache.slots)
    starts = jnp.minimum(pages * PAGE % row_cache.slots, row_cache.slots - size)
    return _write(row_cache, targets, starts, read(row_cache, sources, starts, size))


def read(stored: KeyValues, rows: Int[Array, "n"], starts: Int[Array, "n"], size: int) -> KeyValues:
    """From each of `rows`, the `size` slots from its start."""

    def from_leaf(leaf: Array, axis: int) -> Array:
        def one(row: Array, start: Array) -> Array:
            shape = (1, *leaf.shape[1:axis], size, *leaf.shape[axis + 1 :])
            return lax.dynamic_slice(leaf, _corner(row, start, axis), shape)[0]

        return jax.vmap(one)(rows, starts)

    return KeyValues(*map(from_leaf, stored, _SLOT_AXES))


def _write(stored: KeyValues, rows: Int[Array, "n"], starts: Int[Array, "n"], new: KeyValues) -> KeyValues:
    """The reverse of `read`.

    The scatter gets an index for every axis. With `.at[rows, :, :, slots]`, XLA would transpose the whole cache to
    put the two indexed axes first, and then transpose it back.
    """
    axes = lax.ScatterDimensionNumbers((1, 2, 3), (0,), (0, 1, 2, 3))

    def write(leaf: Array, update: Array, axis: int) -> Array:
        return lax.scatter(leaf, jnp.stack(_corner(rows, starts, axis), axis=1), update, axes)

    return KeyValues(*map(write, stored, new, _SLOT_AXES))


def _corner(row: Array, start: Array, axis: int) -> list[Array]:
    """The index of a row's slot `start`, where the slots lie along `axis`."""
    return [row, *(start if other == axis else jnp.zeros_like(start) for other in (1, 2, 3))]
