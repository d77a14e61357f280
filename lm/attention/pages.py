"""Attention over a pool of pages. The queries go to the pages, and each row's parts are merged in a fixed order."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from lm.attention.sequences import MASKED
from lm.layers import contract, soft_cap, summed

# A row's parts are first added in so many strands. For a plain sum, XLA would write them all out, transposed.
_STRANDS = 8


class Pages(NamedTuple):
    """One layer's, each laid out as the right-hand side of its matrix product."""

    keys: Float[Array, "pages h d slots"]
    values: Float[Array, "pages h slots d"]


class _Part(NamedTuple):
    """Attention over some of the keys, before the division by the total weight. A query is a token's head."""

    top: Float[Array, "... h queries 1"]
    """The highest score, to which the weights are relative."""
    total: Float[Array, "... h queries n"]
    """A CPU keeps one for each slot of a page, and adds them up last."""
    weighted: Float[Array, "... h queries d"]

    def joined(self, other: "_Part") -> "_Part":
        top = jnp.maximum(self.top, other.top)
        own, others = jnp.exp(self.top - top), jnp.exp(other.top - top)
        return _Part(top, own * self.total + others * other.total, own * self.weighted + others * other.weighted)


class _Queries(NamedTuple):
    vectors: Float[Array, "rows h queries d"]
    positions: Int[Array, "rows queries"]
    places: Int[Array, "rows queries"]
    window: int | None
    cap: float | None

    def of(self, readers: Int[Array, "visits r"]) -> "_Queries":
        """Each visit's rows as one."""
        vectors = lax.collapse(_taken(self.vectors, readers).swapaxes(1, 2), 2, 4)
        positions, places = (lax.collapse(_taken(x, readers), 1) for x in (self.positions, self.places))
        return self._replace(vectors=vectors, positions=positions, places=places)

    def over(self, pages: Pages, starts: Int[Array, "rows"], least_top: Any = MASKED) -> _Part:
        """Each row over its own page, whose first slot has that position."""
        keys, values = (_unpacked(leaf) for leaf in pages)
        positions, places = self.positions[:, None, :, None], self.places[:, None, :, None]
        held = starts.reshape(-1, 1, 1, 1) + lax.broadcast_to_rank(jnp.arange(keys.shape[3]), 4)
        is_earlier = (held < positions) & (held > positions - self.window) if self.window else held < positions
        scores = soft_cap(_times(self.vectors, keys), self.cap)
        scores = jnp.where(is_earlier | (held == places), scores, MASKED)
        top = jnp.maximum(least_top, scores.max(axis=-1, keepdims=True))
        weights = jnp.exp(scores - top)
        total = weights if jax.default_backend() == "cpu" else summed(weights)
        return _Part(top, total, _times(weights, values))


def stored_dtype(dtype: Any) -> Any:
    """To write into bfloat16, a CPU converts the whole array and back, so there it is kept as integers."""
    return jnp.uint16 if dtype == jnp.bfloat16 and jax.default_backend() == "cpu" else dtype


@functools.partial(jax.jit, static_argnames=("window", "cap"), donate_argnames="pages")
def over_pages(
    vectors: Float[Array, "rows n h g d"],
    keys: Float[Array, "rows n h d"],
    values: Float[Array, "rows n h d"],
    positions: Int[Array, "rows n"],
    places: Int[Array, "rows n"],
    pages: Pages,
    table: Any,
    window: int | None,
    cap: float | None,
) -> tuple[Float[Array, "rows n h g d"], Pages]:
    """Store the new keys and values, and attend from the queries. `table` is a `decoding.paging.view.Table`."""
    pages, (rows, n, h, g, d) = _stored(pages, keys, values, table.pages, places), vectors.shape
    vectors = vectors.swapaxes(1, 2).reshape(rows, h, n * g, d)
    queries = _Queries(vectors, jnp.repeat(positions, g, axis=1), jnp.repeat(places, g, axis=1), window, cap)
    parts = [_spread(queries, pages, spread) for spread in table.spreads]
    ones = jnp.ones((rows, h, n * g, pages.keys.shape[3] if jax.default_backend() == "cpu" else 1), jnp.float32)
    nothing = _Part(jnp.full_like(vectors[..., :1], MASKED), ones, jnp.zeros_like(vectors))
    part = functools.reduce(_Part.joined, parts) if parts else nothing
    for walk in table.walks:
        part = _walked(part, queries, pages, table.pages, walk)
    return (part.weighted / summed(part.total)).reshape(rows, h, n, g, d).swapaxes(1, 2), pages


def _stored(pages: Pages, keys: Array, values: Array, table: Int[Array, "rows width"], places: Array) -> Pages:
    """The scatter gets an index for every axis, or XLA would transpose the pool to put the indexed ones first."""
    number, slot = jnp.divmod(places, pages.values.shape[2])
    page, slot = jnp.take_along_axis(table, number, axis=1, fill_value=len(pages.keys)).ravel(), slot.ravel()

    def write(leaf: Array, new: Array, axis: int) -> Array:
        corners = jnp.stack([page, *(slot * (axis == other) for other in (1, 2, 3))], axis=1)
        new = lax.bitcast_convert_type(jnp.expand_dims(lax.collapse(new, 0, 2), axis), leaf.dtype)
        return lax.scatter(leaf, corners, new, lax.ScatterDimensionNumbers((1, 2, 3), (0,), (0, 1, 2, 3)), mode="drop")

    return Pages(write(pages.keys, keys, 3), write(pages.values, values, 2))


def _walked(so_far: _Part, queries: _Queries, pages: Pages, table: Int[Array, "rows width"], walk: Any) -> _Part:
    def one_tile(number: Array, so_far: _Part) -> _Part:
        readers, firsts, strides = (_taken(x, number) for x in (walk.readers, walk.firsts, walk.strides))
        own, tables = queries.of(readers), _taken(table, readers[:, 0])

        def one_stride(stride: Array, part: _Part) -> _Part:
            columns = firsts + stride * walk.span.size
            if columns.size == walk.span.size == 1:
                numbers = _taken(tables[0], columns[None])
            else:
                numbers = jnp.take_along_axis(tables, columns[:, None] + walk.span[None], axis=1, mode="clip")
            top, total, weighted = own.over(_gathered(pages, numbers), columns * pages.values.shape[2], part.top)
            scale = jnp.exp(part.top - top)
            return _Part(top, scale * part.total + total, scale * part.weighted + weighted)

        part = _Part._make(lax.collapse(_taken(x, readers).swapaxes(1, 2), 2, 4) for x in so_far)
        with jax.named_scope("strides"):
            by_row = [_by_reader(x, readers).swapaxes(1, 2) for x in lax.fori_loop(0, strides, one_stride, part)]
        return _Part._make(_put(x, readers, new) for x, new in zip(so_far, by_row, strict=True))

    with jax.named_scope("walk"):
        return lax.fori_loop(0, walk.tiles, one_tile, so_far)


def _spread(queries: _Queries, pages: Pages, spread: Any) -> _Part:
    visited = pages if spread.pages is None else _gathered(pages, spread.pages)
    parts = (_by_reader(x, spread.readers) for x in queries.of(spread.readers).over(visited, spread.starts))
    top, total, weighted = (lax.collapse(x.swapaxes(1, 2), 0, 2) for x in parts)
    entries = jnp.pad(spread.entries, [(0, 0), (0, -spread.entries.shape[1] % _STRANDS)], constant_values=-1)
    is_there = jnp.expand_dims(entries >= 0, (2, 3, 4))  # [rows, width, h, queries, 1]
    highest = jnp.where(is_there, _taken(top, entries), MASKED).max(axis=1)
    scale = lax.optimization_barrier(jnp.where(is_there, jnp.exp(_taken(top, entries) - highest[:, None]), 0))
    strands = zip(jnp.split(scale, _STRANDS, axis=1), jnp.split(entries, _STRANDS, axis=1), strict=True)
    merged = functools.reduce(jnp.add, (by * _taken(weighted, strand) for by, strand in strands)).sum(axis=1)
    # A row that is only padding has no pages, and its result must still be finite.
    return _Part(highest, jnp.maximum((scale * _taken(total, entries)).sum(axis=1), 1), merged)


def _times(x: Float[Array, "rows h r i"], stored: Float[Array, "rows h i o"]) -> Float[Array, "rows h r o"]:
    """An accelerator would make a sum of a single query's product, and transpose the pool for that."""
    if x.shape[2] == 1 and jax.default_backend() != "cpu":
        return lax.optimization_barrier(_times(jnp.pad(x, [(0, 0), (0, 0), (0, 1), (0, 0)]), stored))[:, :, :1]
    return contract("ahri,ahio->ahro", x, stored)


def _by_reader(x: Float[Array, "visits h rq n"], readers: Int[Array, "visits r"]) -> Float[Array, "visits h r q n"]:
    return x.reshape(*x.shape[:2], readers.shape[1], -1, x.shape[3])


def _gathered(pages: Pages, numbers: Int[Array, "visits span"]) -> Pages:
    """Those of each visit as one long page."""
    keys, values = (_taken(leaf, numbers) for leaf in pages)
    return Pages(lax.collapse(keys.transpose(0, 2, 3, 1, 4), 3), lax.collapse(values.swapaxes(1, 2), 2, 4))


def _unpacked(leaf: Array) -> Array:
    return lax.bitcast_convert_type(leaf, jnp.bfloat16) if leaf.dtype == jnp.uint16 else leaf


def _taken(x: Array, index: Array) -> Array:
    """`x[index]`, with any entry for an index past the end. A CPU copies one slice faster than it gathers it."""
    if index.size > 1:
        return jnp.take(x, index, axis=0, mode="clip")
    entry = lax.dynamic_slice_in_dim(x, index.reshape(()), 1, allow_negative_indices=False)
    return entry.reshape(*index.shape, *x.shape[1:])


def _put(x: Array, index: Array, values: Array) -> Array:
    if index.size > 1:
        return x.at[index].set(values, mode="drop", wrap_negative_indices=False)
    entry = values.reshape(1, *x.shape[1:])
    return lax.dynamic_update_slice_in_dim(x, entry, index.reshape(()), 0, allow_negative_indices=False)
