"""A model with its pool of pages on the device. It carries out what the scheduler asks for."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from decoding.batching.protocol import PooledModel
from decoding.paging import view
from decoding.paging.pool import Pool
from decoding.paging.scheduler import Call, Reading

# The numbers of tokens that go through a model at once. Each compiles one block anew.
_READING_SIZES = (128, 512)
_STEP_SIZES = (1, 8, 16, 32, 40, 48, 64, 80, 96, 128)
_GROWTH = 1.3


class PooledModels:
    """Models that read the same tokens, each into its own copy of the same pages."""

    def __init__(self, models: Sequence[PooledModel], pool: Pool, most_streams: int, expected_pages: int) -> None:
        self._models, self._pool, self._most = models, pool, most_streams
        self._size = min(pool.capacity, expected_pages)
        self._pages = [model.new_pool(self._size, pool.page_size) for model in models]
        self._logits: list[Any] = [None] * len(models)

    def logits_after(self, call: Call[Any]) -> list[Float[Array, "streams vocab"]]:
        """Each model's, with a row for each sequence of the call's streams."""
        self._grow()
        if call.copies:
            targets, sources = (view.padded(side, self._most, 0) for side in zip(*call.copies, strict=True))
            self._pages = [
                [_copied(layer, targets, sources, len(call.copies)) for layer in pages] for pages in self._pages
            ]
        for readings in _packed(call.readings, _READING_SIZES[-1]):
            tokens = [token for reading in readings for token in reading.tokens]
            size = next(size for size in _READING_SIZES if size >= len(tokens))
            self._read(tokens, size, view.of_readings(readings, _READING_SIZES[-1], self._pool.page_size))

        sequences = [sequence for stream in call.streams for sequence in stream.sequences]
        tokens = [(stream.tokens or prompt)[-1] for stream in call.streams for prompt in stream.prompts]
        size = min(self._most, next((n for n in _STEP_SIZES if n >= len(tokens)), -(-len(tokens) // 32) * 32))
        hidden = self._read(tokens, size, view.of_a_step(sequences, self._most, self._pool.page_size, self._size))
        for number, (model, states) in enumerate(zip(self._models, hidden, strict=True)):
            logits = model.logits_of(states)
            if self._logits[number] is None:
                self._logits[number] = jnp.zeros((self._most, logits.shape[1]), logits.dtype)
            self._logits[number] = _into(self._logits[number], logits)
        return self._logits

    def _read(self, tokens: list[int], size: int, where: view.View) -> list[Array]:
        given = jax.device_put((view.padded(tokens, size, 0), where))
        results = [model.read_new(pages, *given) for model, pages in zip(self._models, self._pages, strict=True)]
        self._pages = [pages for _, pages in results]
        return [hidden for hidden, _ in results]

    def _grow(self) -> None:
        """One layer at a time, so that the pool is never held twice."""
        if len(self._pool.holders) <= self._size:
            return
        size = min(self._pool.capacity, max(len(self._pool.holders), round(_GROWTH * self._size)))
        for pages in self._pages:
            for number in range(len(pages)):
                pages[number] = jax.block_until_ready(_extended(pages[number], size - self._size))
        self._size = size


@functools.partial(jax.jit, static_argnums=1)
def _extended(layer: Any, more: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.pad(leaf, [(0, more), *[(0, 0)] * (leaf.ndim - 1)]), layer)


@functools.partial(jax.jit, donate_argnums=0)
def _copied(layer: Any, targets: Array, sources: Array, count: int) -> Any:
    def copy(leaf: Array) -> Array:
        return lax.fori_loop(
            0, count, lambda n, x: lax.dynamic_update_index_in_dim(x, x[sources[n]], targets[n], 0), leaf
        )

    return jax.tree.map(copy, layer)


@functools.partial(jax.jit, donate_argnums=0)
def _into(rows: Array, first: Array) -> Array:
    """The rules are compiled for one number of rows, however many are alive."""
    return lax.dynamic_update_slice_in_dim(rows, first, 0, 0)


def _packed(readings: Sequence[Reading], size: int) -> Iterator[list[Reading]]:
    """In their order, in passes of so many tokens."""
    batch, room = list[Reading](), size
    for sequence, start, tokens in readings:
        while tokens:
            batch.append(Reading(sequence, start, tokens[:room]))
            start, tokens, room = start + room, tokens[room:], room - len(tokens[:room])
            if not room:
                yield batch
                batch, room = [], size
    if batch:
        yield batch
