"""The one decoder-only transformer that serves every family."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from lm.architecture import Architecture
from lm.attention import sequences, steps
from lm.attention.cache import KeyValues, commit, copy_rows, end_of_prompt, slots_for
from lm.attention.leaders import Distinct
from lm.attention.pages import Pages, over_pages
from lm.attention.parts import Part
from lm.devices.placement import Placement
from lm.devices.tiles import take
from lm.layers import Linear, Norm, soft_cap, through, tuned_for_cpu
from lm.model import lean_step
from lm.model.block import Attend, Block, Streams

# Whole sequences go through the model about this many tokens at a time, which bounds the activations.
TOKENS_PER_PASS = 2048
# Unless it is told otherwise, a cache allows `commit` to store this many tokens at once.
_USUAL_REACH = 17


_Flat = tuple[Any, list[Array]]
"""A module's structure and its weights."""


class Prefix(NamedTuple):
    """What decoding needs to know of a batch of prompts."""

    layers: tuple[KeyValues, ...]
    """A layer with a window has only that many of each prompt's last tokens."""
    lengths: Int[Array, "prompts"]
    hidden: Float[Array, "prompts length width"]


class Transformer(nnx.Module):
    """A causal language model. It offers `decoding.LookaheadModel`, and returns logits in float32."""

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
        self._as_long: tuple[bool, ...] = (False, True) if a.short_length else (False,)

    @property
    def context_length(self) -> int:
        return self.architecture.context_length

    @property
    def depth(self) -> int:
        return len(self.blocks)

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
        the work and the cache. Each position's result is the one that holds for the text up to there.
        """
        if not (limit := self.architecture.short_length):
            return self
        other = nnx.clone(self)
        other._as_long = tuple(sorted({shortest > limit, longest > limit}))
        return other

    def __call__(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length vocab"]:
        """The logits after every token of right-padded sequences."""
        return self.logits(self.for_lengths(tokens.shape[1], tokens.shape[1]).read(tokens)[0])

    def read(
        self, tokens: Int[Array, "batch length"]
    ) -> tuple[Float[Array, "batch length width"], tuple[KeyValues, ...]]:
        """The final hidden states of right-padded sequences, and each layer's keys and values."""
        attend = Partial(sequences.over_sequence, placement=self.placement)
        return self._run(tokens, jnp.arange(tokens.shape[1])[None], [attend] * len(self.blocks))

    def logits(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        """Apply the output layer to final hidden states."""
        a, head = self.architecture, self.embedding if self.head is None else self.head
        by_exit = head(hidden.reshape(-1, a.state_width) if self._exits else hidden)
        return soft_cap(self.placement.split(by_exit, None), a.logit_cap).reshape(*hidden.shape[:-1], -1)

    def prefill(
        self, tokens: Int[Array, "prompts width"], lengths: Int[Array, "prompts"], common: int = 0
    ) -> tuple[Float[Array, "prompts vocab"], Prefix]:
        """Read prompts: the logits after each one's last token, and what later steps attend to.

        Their first `common` tokens, which must be the same in all of them, are read once.
        """
        count, width = tokens.shape
        size = prompts_per_pass(count, width)
        opening = self._read_prompts(None, tokens[:1, :common], jnp.array([common])) if common else None
        read = functools.partial(self._read_prompts, opening)
        if size == count:
            prefix = read(tokens, lengths)
        else:
            prefix = _in_passes(read, size, self.empty_prefix(count, width), tokens, lengths)
        return self.logits(prefix.hidden[jnp.arange(count), lengths - 1]), prefix

    def empty_prefix(self, count: int, width: int) -> Prefix:
        """Zeros in the shapes that `prefill` gives."""
        slots = [min(width, layer.window or width) for layer in self.architecture.layers]
        hidden = jnp.zeros((count, width, self.architecture.state_width * (1 + len(self._exits))), jnp.float32)
        return Prefix(self._empty(count, slots), jnp.zeros(count, jnp.int32), hidden)

    def new_cache(self, prefix: Prefix, copies: int, slots: int, reach: int = _USUAL_REACH) -> tuple[KeyValues, ...]:
        """Room for `slots` generated tokens in every row, of which `commit` may store `reach` at once."""
        sizes = [slots_for(slots, layer.window, reach) for layer in self.architecture.layers]
        return self._empty(len(prefix.lengths) * copies, sizes)

    def step(
        self,
        prefix: Prefix,
        cache: tuple[KeyValues, ...],
        tokens: Int[Array, "prompts copies"],
        index: Int[Array, ""],
    ) -> tuple[Float[Array, "prompts copies vocab"], tuple[KeyValues, ...]]:
        """Append generated token number `index` to every row, and return the next logits."""
        attends = [
            Partial(steps.over_past, prompt=prompt, lengths=prefix.lengths, row_cache=row_cache, index=index)
            for prompt, row_cache in zip(prefix.layers, cache, strict=True)
        ]
        hidden, cache = self._run(tokens, prefix.lengths[:, None] + index, attends)
        return self.logits(hidden), self._by_head(cache)

    @property
    def has_lean_step(self) -> bool:
        """In bfloat16, a CPU would convert the weights anew for each tile of rows.

        A lean step also gathers the keys and values that it reads, which costs too much where each query head has its
        own: GPT-2's open-ended grid took a tenth longer.
        """
        a = self.architecture
        return a.heads > a.kv_heads and self._as_long == (False,) and tuned_for_cpu(self.embedding.weight.get_value())

    def lean_step(
        self,
        prefix: Prefix,
        cache: tuple[KeyValues, ...],
        tokens: Int[Array, "prompts copies"],
        index: Int[Array, ""],
        leaders: Int[Array, "prompts copies"],
    ) -> tuple[Float[Array, "prompts copies vocab"], tuple[KeyValues, ...]]:
        """`step`, for which only the leaders go through the model. Each row gets its leader's results."""
        distinct = Distinct.of(leaders)
        order = distinct.rows.order
        positions = prefix.lengths[order // tokens.shape[1]] + index
        x = self._embed(tokens.ravel()[order], positions)
        x, cache = lean_step.through_blocks(
            self.blocks, x, positions, prefix.layers, prefix.lengths, cache, index, distinct
        )
        logits = lean_step.by_token(distinct, lambda x: self.logits(self._final(x)), x)
        return take(logits, distinct.rows.places.reshape(tokens.shape)), cache

    def propose(
        self,
        prefix: Prefix,
        cache: tuple[KeyValues, ...],
        tokens: Int[Array, "prompts copies n"],
        index: Int[Array, "prompts copies"],
        *,
        in_sequence: bool,
    ) -> tuple[Float[Array, "prompts copies n width"], tuple[KeyValues, ...]]:
        """The final hidden states of tokens that are not kept, and their keys and values."""
        offsets = jnp.arange(tokens.shape[2]) * in_sequence
        attend = Partial(steps.over_proposal, lengths=prefix.lengths, index=index, offsets=offsets)
        attends = [
            Partial(attend, prompt=p, row_cache=row_cache) for p, row_cache in zip(prefix.layers, cache, strict=True)
        ]
        positions = (prefix.lengths[:, None] + index)[..., None] + offsets[None, None]
        hidden, pending = self._run(tokens.reshape(len(tokens), -1), positions.reshape(len(tokens), -1), attends)
        return hidden.reshape(*tokens.shape, -1), pending

    def commit(
        self, cache: tuple[KeyValues, ...], pending: tuple[KeyValues, ...], index: Array
    ) -> tuple[KeyValues, ...]:
        """Keep proposed tokens, from each row's `index` on."""
        layers = zip(cache, pending, self.architecture.layers, strict=True)
        return self._by_head([commit(row_cache, new, index, layer.window) for row_cache, new, layer in layers])

    def copy_rows(
        self, cache: tuple[KeyValues, ...], sources: Int[Array, "rows"], start: Int[Array, "rows"], end: Int[Array, ""]
    ) -> tuple[KeyValues, ...]:
        """Give each row its source's tokens from number `start` up to `end`, in place."""
        return self._by_head(copy_rows(cache, sources, start, end))

    def prompt_states(self, prefix: Prefix) -> Float[Array, "prompts length width"]:
        return prefix.hidden

    @property
    def has_pool(self) -> bool:
        """A pool keeps the tokens that a window has left behind, and a CPU would convert all of it from bfloat16."""
        return self.embedding.weight.dtype == jnp.float32 and not any(x.window for x in self.architecture.layers)

    def new_pool(self, pages: int, page_size: int) -> list[Pages]:
        a = self.architecture
        heads, dtype = a.kv_heads * len(self._as_long), self.embedding.weight.dtype
        shapes = (pages, heads, a.head_size, page_size), (pages, heads, page_size, a.head_size)
        return [Pages._make(jnp.zeros(shape, dtype) for shape in shapes) for _ in a.layers]

    def read_new(self, pool: Sequence[Pages], tokens: Int[Array, "new"], view: Any) -> tuple[Array, list[Pages]]:
        """Store tokens where `view` says, each at its own position, and return their final hidden states.

        It calls one compiled block after another, so a new shape costs the compilation of just one.
        """
        ends, blocks = self._in_pieces
        streams, early, written = _before_blocks(*ends, tokens, view.positions), dict[int, Streams](), []
        for number, (block, pages) in enumerate(zip(blocks, pool, strict=True)):
            early |= {number: streams} if number in self._exits else {}
            queries, keys, values = _before_attention(*block, streams, view.positions)
            attended, pages = over_pages(queries, keys, values, pages, view, self.architecture.layers[number])
            streams = _after_attention(*block, streams, attended)
            written.append(pages)
        return _after_blocks(*ends, [early[layer] for layer in self._exits], streams, view.positions), written

    def logits_of(self, hidden: Float[Array, "new width"]) -> Float[Array, "new vocab"]:
        return _logits(*self._in_pieces[0], hidden)

    @property
    def _in_pieces(self) -> tuple[_Flat, list[_Flat]]:
        """Its blocks and all the rest. Flattening them anew would take as long as a small model's step."""
        if self not in _PIECES:
            ends = nnx.clone(self)
            ends.blocks = nnx.List([])
            _PIECES[self] = _flat(ends), list(map(_flat, self.blocks))
        return _PIECES[self]

    def _empty(self, rows: int, slots: Sequence[int]) -> tuple[KeyValues, ...]:
        a, dtype = self.architecture, self.embedding.weight.dtype
        heads = a.kv_heads * len(self._as_long)
        return self._by_head([KeyValues.empty(rows, heads, a.head_size, size, dtype) for size in slots])

    def _by_head(self, layers: Sequence[KeyValues]) -> tuple[KeyValues, ...]:
        """Keep keys and values on the devices that hold their heads."""
        return jax.tree.map(lambda leaf: self.placement.split(leaf, 1), tuple(layers))

    def _read_prompts(self, opening: Prefix | None, tokens: Array, lengths: Array) -> Prefix:
        """One pass. The tokens of the `opening`, which is one prompt's, are not read again."""
        if opening is None:
            hidden, layers = self.read(tokens)
        else:
            common = opening.hidden.shape[1]
            attends = [Partial(sequences.after_opening, opening=stored) for stored in opening.layers]
            hidden, layers = self._run(tokens[:, common:], jnp.arange(common, tokens.shape[1])[None], attends)
            hidden = jnp.concatenate([jnp.repeat(opening.hidden, len(tokens), axis=0), hidden], axis=1)
        # A layer with a window lacks the first tokens of an opening that is longer than that.
        kept = [
            end_of_prompt(stored.packed(), lengths - (tokens.shape[1] - stored.slots), layer.window)
            for stored, layer in zip(layers, self.architecture.layers, strict=True)
        ]
        return Prefix(self._by_head(kept), lengths, hidden)

    def _embed(self, tokens: Array, positions: Array) -> Float[Array, "... width"]:
        x = through(self.project_in, self.architecture.embedding_scale * self.embedding.rows(tokens))
        return x if self.positions is None else x + self.positions.rows(positions)

    def _run(self, tokens: Array, positions: Array, attends: Sequence[Attend]) -> tuple[Array, tuple[KeyValues, ...]]:
        streams = dict.fromkeys(self._as_long, self.placement.split(self._embed(tokens, positions), None))
        # Unrolled: a scan over stacked layers would copy each layer's weights and cache at every step.
        inputs, layers = [], []
        for block, attend in zip(self.blocks, attends, strict=True):
            inputs.append(streams)
            streams, stored = _run_block(block, streams, positions, attend)
            layers.append(stored)
        return self._hidden([inputs[layer] for layer in self._exits], streams, positions), tuple(layers)

    def _hidden(self, early: Sequence[Streams], last: Streams, positions: Array) -> Array:
        def in_effect(streams: Streams) -> Array:
            if len(streams) == 1 or not (limit := self.architecture.short_length):
                return streams[self._as_long[0]]
            return jnp.where(positions[..., None] < limit, streams[False], streams[True])

        exits = [through(self.project_out, in_effect(streams)) for streams in early]
        return jnp.concatenate([*exits, self._final(in_effect(last))], axis=-1)

    def _final(self, x: Float[Array, "... width"]) -> Array:
        return through(self.project_out, through(self.norm, x))


def prompts_per_pass(count: int, width: int) -> int:
    """The fewest passes of about `TOKENS_PER_PASS` tokens, or else of one prompt, share the prompts evenly."""
    passes = min(count, -(-count * width // TOKENS_PER_PASS))
    return -(-count // passes)


def _in_passes(read: Callable[..., Prefix], size: int, empty: Prefix, *prompts: Array) -> Prefix:
    """Fill a prefix in place, `size` prompts at a time. The last pass may overlap the one before."""
    count = len(empty.lengths)

    def flat(leaf: Array) -> Array:
        """Given four axes, XLA would lay the loop's arrays out in another order, and copy them all at its end."""
        return jax.lax.collapse(leaf, 2) if leaf.ndim == 4 else leaf

    def one_pass(number: Array, prefix: Prefix) -> Prefix:
        first = jnp.minimum(number * size, count - size)
        part = read(*(jax.lax.dynamic_slice_in_dim(x, first, size) for x in prompts))
        return jax.tree.map(lambda x, new: jax.lax.dynamic_update_slice_in_dim(x, flat(new), first, 0), prefix, part)

    filled = jax.lax.fori_loop(0, -(-count // size), one_pass, jax.tree.map(flat, empty))
    return jax.tree.map(lambda x, like: x.reshape(like.shape), filled, empty)


@jax.jit
def _run_block(block: Block, streams: Streams, positions: Array, attend: Attend) -> tuple[Streams, KeyValues]:
    """Like blocks are traced once. XLA inlines the calls."""
    return block(streams, positions, attend)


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
    model = structure.unflatten(weights)
    return dict.fromkeys(model._as_long, model._embed(tokens[None], positions[None, : len(tokens)]))


@functools.partial(jax.jit, static_argnums=0)
def _before_attention(structure: Any, weights: list[Array], streams: Streams, positions: Array) -> list[Array]:
    """Padded to the view's room."""
    count = next(iter(streams.values())).shape[1]
    heads = structure.unflatten(weights).heads(streams, positions[None, :count])
    return [jnp.pad(x[0], [(0, len(positions) - count), *[(0, 0)] * (x.ndim - 2)]) for x in heads]


@functools.partial(jax.jit, static_argnums=0)
def _after_attention(structure: Any, weights: list[Array], streams: Streams, attended: Part) -> Streams:
    count = next(iter(streams.values())).shape[1]
    return structure.unflatten(weights).rest(streams, (attended.weighted / attended.total)[None, :count])


@functools.partial(jax.jit, static_argnums=0)
def _after_blocks(structure: Any, weights: list[Array], early: list[Streams], last: Streams, positions: Array) -> Array:
    return structure.unflatten(weights)._hidden(early, last, positions[None, : next(iter(last.values())).shape[1]])[0]


@functools.partial(jax.jit, static_argnums=0)
def _logits(structure: Any, weights: list[Array], hidden: Array) -> Array:
    return structure.unflatten(weights).logits(hidden)
