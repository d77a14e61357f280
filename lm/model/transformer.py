"""The one decoder-only transformer that serves every family."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from lm.architecture import Architecture
from lm.attention.pages import Pages, over_pages, stored_dtype
from lm.devices.placement import Placement
from lm.layers import Linear, Norm, soft_cap, through
from lm.model.block import Block, Length, Streams

# Whole sequences go through the model about this many tokens at a time, which bounds the activations.
TOKENS_PER_PASS = 2048

_Flat = tuple[Any, list[Array]]
"""A module's structure and its weights."""


class Transformer(nnx.Module):
    """A causal language model. It offers `decoding.LanguageModel`, and returns logits in float32."""

    _exits: tuple[int, ...] = ()

    def __init__(self, architecture: Architecture, rngs: nnx.Rngs | None, placement: Placement) -> None:
        a = self.architecture = architecture
        self.placement = placement
        self.embedding = Linear(a.state_width, a.vocab_size, bias=False, rngs=rngs)
        self.project_in = Linear(a.state_width, a.width, bias=False, rngs=rngs) if a.embedding_width else None
        self.positions = Linear(a.width, a.context_length, bias=False, rngs=rngs) if a.learned_positions else None
        self.blocks = nnx.List([Block(a, layer, rngs, placement) for layer in a.layers])
        self.norm = None if a.stream_norms == "after" else Norm(a.width, a)
        self.project_out = Linear(a.width, a.state_width, bias=False, rngs=rngs) if a.embedding_width else None
        self.head = None if a.tied_head else Linear(a.state_width, a.vocab_size, bias=False, rngs=rngs)
        self._lengths = tuple(Length) if a.short_length else (Length.SHORT,)

    @property
    def context_length(self) -> int:
        return self.architecture.context_length

    @property
    def windows(self) -> tuple[int | None, ...]:
        """A window that is as long as the context is none."""
        a = self.architecture
        return tuple(x.window if x.window and x.window < a.context_length else None for x in a.layers)

    @property
    def page_shards(self) -> int:
        """Among how many devices a page is split."""
        return self.placement.head_shards(self.architecture.kv_heads)

    @property
    def has_tied_head(self) -> bool:
        return self.head is None

    def with_exits(self, layers: tuple[int, ...]) -> "Transformer":
        """The same weights, with the hidden states after so many blocks each put before the final ones.

        The logits are likewise those of each, end to end. The early states get no final norm.
        """
        other = nnx.clone(self)
        other._exits = layers
        return other

    def for_lengths(self, shortest: int, longest: int) -> "Transformer":
        """The same weights, for predicting from texts of only these lengths.

        Long RoPE turns all tokens of a text at other rates once it is longer than `short_length`, so transformers then
        reads the text anew. Here a text that may grow past that length is read in both ways from its start, at twice
        the work and the pages. Each position's result is the one that holds for the text up to there.
        """
        if not (limit := self.architecture.short_length):
            return self
        other = nnx.clone(self)
        other._lengths = tuple(sorted({Length.LONG if n > limit else Length.SHORT for n in (shortest, longest)}))
        return other

    def __call__(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length vocab"]:
        """The logits after every token of right-padded sequences."""
        return self.logits(self.for_lengths(tokens.shape[1], tokens.shape[1]).read(tokens))

    def read(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length width"]:
        """The final hidden states of right-padded sequences."""
        positions = jnp.arange(tokens.shape[1])[None]
        # Unrolled: a scan over stacked layers would copy each layer's weights.
        streams = [self._embed(tokens, positions)]
        for block in self.blocks:
            streams.append(_run_block(block, streams[-1], positions))
        return self._hidden([streams[layer] for layer in self._exits], streams[-1], positions)

    def logits(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        """Apply the output layer to final hidden states."""
        a, head = self.architecture, self.embedding if self.head is None else self.head
        by_exit = head(hidden.reshape(-1, a.state_width) if self._exits else hidden) / a.logit_divisor
        return soft_cap(self.placement.split(by_exit, None), a.logit_cap).reshape(*hidden.shape[:-1], -1)

    def new_pages(self, layer: int, count: int, size: int) -> Pages:
        a = self.architecture
        heads, dtype = a.kv_heads * len(self._lengths), stored_dtype(self.embedding.weight.dtype)
        shapes = (count, heads, a.head_size, size), (count, heads, size, a.head_size)
        return Pages._make(jnp.zeros(shape, dtype, device=self.placement.of_pages(a.kv_heads)) for shape in shapes)

    def read_new(self, pool: Sequence[Pages], tokens: Int[Array, "rows n"], view: Any) -> tuple[Array, list[Pages]]:
        """Store tokens where `view` says, each at its own position, and return their final hidden states.

        It calls one compiled part of a block after another. Outside `jit`, a new shape therefore compiles just one.
        """
        ends, blocks = self._in_pieces
        streams, early, written = _before_blocks(*ends, tokens, view.positions), dict[int, Streams](), []
        for number, (block, pages, window) in enumerate(zip(blocks, pool, self.windows, strict=True)):
            early |= {number: streams} if number in self._exits else {}
            table, cap = view.table(window), self.architecture.layers[number].score_cap
            heads = _before_attention(*block, streams, view.positions, view.places, len(table.pages))
            attended, pages = over_pages(*heads, pages, table, window, cap)
            streams = _after_attention(*block, streams, attended)
            written.append(pages)
        return _after_blocks(*ends, [early[layer] for layer in self._exits], streams, view.positions), written

    def logits_of(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        """`logits`, compiled."""
        return _logits(*self._in_pieces[0], hidden)

    @property
    def _in_pieces(self) -> tuple[_Flat, list[_Flat]]:
        """Its blocks and all the rest. Flattening them anew would take as long as a small model's step."""
        if self not in _PIECES:
            ends = nnx.clone(self)
            ends.blocks = nnx.List([])
            _PIECES[self] = _flat(ends), list(map(_flat, self.blocks))
        return _PIECES[self]

    def _embed(self, tokens: Array, positions: Array) -> Streams:
        x = through(self.project_in, self.architecture.embedding_scale * self.embedding.rows(tokens))
        x = x if self.positions is None else x + self.positions.rows(positions)
        return dict.fromkeys(self._lengths, self.placement.split(x, None))

    def _hidden(self, early: Sequence[Streams], last: Streams, positions: Array) -> Array:
        def in_effect(streams: Streams) -> Array:
            if len(streams) == 1 or not (limit := self.architecture.short_length):
                return streams[self._lengths[0]]
            return jnp.where(positions[..., None] < limit, streams[Length.SHORT], streams[Length.LONG])

        exits = [through(self.project_out, in_effect(streams)) for streams in early]
        return jnp.concatenate([*exits, through(self.project_out, through(self.norm, in_effect(last)))], axis=-1)


@jax.jit
def _run_block(block: Block, streams: Streams, positions: Array) -> Streams:
    """Like blocks are traced once. XLA inlines the calls."""
    return block(streams, positions)


_PIECES: weakref.WeakKeyDictionary[Transformer, tuple[_Flat, list[_Flat]]] = weakref.WeakKeyDictionary()


def _flat(module: nnx.Module) -> _Flat:
    weights, structure = jax.tree.flatten(module)
    return _interned(structure), weights


@functools.cache
def _interned(structure: Any) -> Any:
    """`jit` then finds its program by identity, without comparing two structures."""
    return structure


@functools.partial(jax.jit, static_argnums=0)
def _before_blocks(structure: Any, weights: list[Array], tokens: Array, positions: Array) -> Streams:
    return structure.unflatten(weights)._embed(tokens, positions)


@functools.partial(jax.jit, static_argnums=(0, 5))
def _before_attention(
    structure: Any, weights: list[Array], streams: Streams, positions: Array, places: Array, rows: int
) -> list[Array]:
    """Padded to the table's `rows`, so that attention is compiled once for any number of tokens."""
    given = *structure.unflatten(weights).heads(streams, positions), positions, places
    return [jnp.pad(x, [(0, rows - len(x)), *[(0, 0)] * (x.ndim - 1)]) for x in given]


@functools.partial(jax.jit, static_argnums=0)
def _after_attention(structure: Any, weights: list[Array], streams: Streams, attended: Array) -> Streams:
    return structure.unflatten(weights).rest(streams, attended[: len(next(iter(streams.values())))])


@functools.partial(jax.jit, static_argnums=0)
def _after_blocks(structure: Any, weights: list[Array], early: list[Streams], last: Streams, positions: Array) -> Array:
    return structure.unflatten(weights)._hidden(early, last, positions)


@functools.partial(jax.jit, static_argnums=0)
def _logits(structure: Any, weights: list[Array], hidden: Array) -> Array:
    return structure.unflatten(weights).logits(hidden)
