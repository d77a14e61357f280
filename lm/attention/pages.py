"""Attention over a pool of pages. The queries go to the pages, and each token's parts are merged in a fixed order."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from lm.architecture import Layer
from lm.attention.parts import Part
from lm.attention.products import MASKED, visible
from lm.layers import contract, soft_cap


class Pages(NamedTuple):
    """One layer's, each laid out as the right-hand side of its matrix product."""

    keys: Float[Array, "pages h d slots"]
    values: Float[Array, "pages h slots d"]


def over_pages(
    queries: Float[Array, "t h g d"], keys: Float[Array, "t h d"], values: Array, pages: Pages, view: Any, layer: Layer
) -> tuple[Part, Pages]:
    """Store the new tokens, and attend from them. `view` is a `decoding.paging.view.View`.

    Each of these parts is compiled by itself, and so only when its own shapes change.
    """
    pages, so_far = _stored(pages, queries, keys, values, view.slots)
    for visit in view.visits:
        visited = pages if visit.pages is None else _gathered(pages, visit.pages)
        so_far = _with(
            so_far, queries, view.positions, visited, visit.starts, visit.readers, layer.window, layer.score_cap
        )
    return so_far, pages


@functools.partial(jax.jit, donate_argnames="pages")
def _stored(pages: Pages, queries: Array, keys: Array, values: Array, slots: Int[Array, "t"]) -> tuple[Pages, Part]:
    page, slot = jnp.divmod(slots, pages.values.shape[2])

    def store(token: Array, pages: Pages) -> Pages:
        return Pages(
            lax.dynamic_update_slice(pages.keys, keys[token][None, :, :, None], (page[token], 0, 0, slot[token])),
            lax.dynamic_update_slice(pages.values, values[token][None, :, None], (page[token], 0, slot[token], 0)),
        )

    return lax.fori_loop(0, (page < len(pages.keys)).sum(), store, pages), Part.over_nothing(queries)


@jax.jit
def _gathered(pages: Pages, runs: Int[Array, "runs span"]) -> Pages:
    """Each run as one long page."""
    keys, values = (jnp.take(x, runs, axis=0, mode="clip") for x in pages)
    return Pages(lax.collapse(keys.transpose(0, 2, 3, 1, 4), 3), lax.collapse(values.swapaxes(1, 2), 2, 4))


@functools.partial(jax.jit, static_argnames=("window", "cap"), donate_argnames="so_far")
def _with(
    so_far: Part,
    queries: Float[Array, "t h g d"],
    positions: Int[Array, "t"],
    pages: Pages,
    starts: Int[Array, "runs span"],
    readers: Int[Array, "runs r"],
    window: int | None,
    cap: float | None,
) -> Part:
    """What has been attended to, once the readers have seen these pages too."""
    (runs, count), (_, h, g, d) = readers.shape, queries.shape

    def of_readers(x: Array) -> Array:
        return jnp.take(x, readers, axis=0, mode="clip")

    def by_reader(x: Array) -> Array:
        return x.reshape(runs, h, count, g, -1).swapaxes(1, 2)

    held = starts[..., None] + jnp.arange(pages.values.shape[2] // starts.shape[1])[None, None]
    distance = jnp.repeat(of_readers(positions), g, axis=1)[..., None] - held.reshape(runs, 1, -1)
    scores = contract("ahrd,ahds->ahrs", of_readers(queries).swapaxes(1, 2).reshape(runs, h, -1, d), pages.keys)
    scores = jnp.where(visible(distance, window)[:, None], soft_cap(scores, cap), MASKED)

    top = so_far.top.at[readers].max(by_reader(scores.max(axis=-1, keepdims=True)), mode="drop")
    weights = jnp.exp(jnp.minimum(0, scores - of_readers(top).swapaxes(1, 2).reshape(runs, h, -1, 1)))
    new = weights.sum(axis=-1, keepdims=True), contract("ahrs,ahsd->ahrd", weights, pages.values)
    scale = jnp.exp(so_far.top - top)
    return Part(
        top, *((scale * old).at[readers].add(by_reader(x), mode="drop") for old, x in zip(so_far[1:], new, strict=True))
    )
