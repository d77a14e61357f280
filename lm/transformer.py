"""The one decoder-only transformer that serves every family."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from lm import attention
from lm.architecture import Architecture, Layer
from lm.attention import Memory
from lm.layers import MLP, Linear, Norm, rotate

Attend = Callable[[Array, Array, Array, int | None], tuple[Array, Memory]]
"""Takes queries, keys, values and the window. Returns what was attended to, and the keys and values to keep."""

# Whole sequences go through the model about this many tokens at a time, which bounds the activations.
TOKENS_PER_PASS = 2048


class Prefix(NamedTuple):
    """What decoding needs to know of a batch of prompts."""

    memories: tuple[Memory, ...]
    lengths: Int[Array, "prompts"]
    hidden: Float[Array, "prompts length width"]


class Block(nnx.Module):
    """Attention and an MLP, each on the normalised residual stream."""

    def __init__(self, architecture: Architecture, layer: Layer, rngs: nnx.Rngs | None) -> None:
        a = self.architecture = architecture
        self.layer = layer
        self.attention_norm = Norm(a.width, a)
        self.qkv = Linear(a.width, (a.heads + 2 * a.kv_heads) * a.head_size, bias=a.qkv_bias, rngs=rngs)
        self.query_norm = Norm(a.head_size, a) if a.query_key_norms else None
        self.key_norm = Norm(a.head_size, a) if a.query_key_norms else None
        self.out = Linear(a.heads * a.head_size, a.width, bias=a.out_bias, rngs=rngs)
        self.attention_output_norm = Norm(a.width, a) if a.output_norms else None
        self.mlp_norm = Norm(a.width, a)
        self.mlp = MLP(a, rngs)
        self.mlp_output_norm = Norm(a.width, a) if a.output_norms else None

    def __call__(self, x: Float[Array, "a b width"], positions: Array, attend: Attend) -> tuple[Array, Memory]:
        attended, memory = self._attention(self.attention_norm(x), positions, attend)
        middle = x + _apply(self.attention_output_norm, attended)
        fed = self.mlp(self.mlp_norm(x if self.architecture.parallel_residual else middle))
        return middle + _apply(self.mlp_output_norm, fed), memory

    def _attention(self, x: Float[Array, "a b width"], positions: Array, attend: Attend) -> tuple[Array, Memory]:
        a, rows, dtype = self.architecture, x.shape[:2], self.qkv.weight.dtype
        heads = self.qkv(x).reshape(*rows, -1, a.head_size)
        queries, keys, values = jnp.split(heads, [a.heads, a.heads + a.kv_heads], axis=2)
        queries, keys = _apply(self.query_norm, queries), _apply(self.key_norm, keys)
        if rotary := self.layer.rotary:
            queries, keys = rotate(queries, positions, rotary), rotate(keys, positions, rotary)
        queries = a.attention_scale * queries.reshape(*rows, a.kv_heads, -1, a.head_size)
        attended, memory = attend(queries, keys.astype(dtype), values.astype(dtype), self.layer.window)
        return self.out(attended.reshape(*rows, -1)), memory


class Transformer(nnx.Module):
    """A causal language model. It offers `decoding.LookaheadModel`, and returns logits in float32."""

    def __init__(self, architecture: Architecture, rngs: nnx.Rngs | None) -> None:
        a = self.architecture = architecture
        self.embedding = Linear(a.width, a.vocab_size, bias=False, rngs=rngs)
        self.positions = Linear(a.width, a.context_length, bias=False, rngs=rngs) if a.learned_positions else None
        self.blocks = nnx.List([Block(a, layer, rngs) for layer in a.layers])
        self.norm = Norm(a.width, a)
        self.head = None if a.tied_head else Linear(a.width, a.vocab_size, bias=False, rngs=rngs)

    @property
    def context_length(self) -> int:
        return self.architecture.context_length

    def __call__(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length vocab"]:
        """The logits after every token of right-padded sequences."""
        return self.logits(self.read(tokens)[0])

    def read(self, tokens: Int[Array, "batch length"]) -> tuple[Float[Array, "batch length width"], tuple[Memory, ...]]:
        """The final hidden states of right-padded sequences, and each layer's keys and values."""
        return self._run(
            tokens, jnp.arange(tokens.shape[1])[None], [Partial(attention.over_sequence)] * len(self.blocks)
        )

    def logits(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        """Apply the output layer to final hidden states."""
        return (self.embedding if self.head is None else self.head)(hidden)

    def prefill(
        self, tokens: Int[Array, "prompts width"], lengths: Int[Array, "prompts"]
    ) -> tuple[Float[Array, "prompts vocab"], Prefix]:
        """Read prompts: the logits after each one's last token, and what later steps attend to."""

        count = len(tokens)
        parts = min(count, -(-tokens.size // TOKENS_PER_PASS))
        members = (jnp.arange(parts * -(-count // parts)) % count).reshape(parts, -1)
        stacked = jax.lax.map(self.read, tokens[members])
        hidden, memories = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], stacked)
        return self.logits(hidden[jnp.arange(count), lengths - 1]), Prefix(memories, lengths, hidden)

    def new_cache(self, prefix: Prefix, copies: int, slots: int) -> tuple[Memory, ...]:
        """Room for the keys and values of `slots` generated tokens in every row."""
        a, dtype = self.architecture, self.embedding.weight.dtype
        # One axis for the rows: with an axis of size 1 in it, XLA copies the cache at every step.
        rows = (len(prefix.lengths) * copies, a.kv_heads)
        return tuple(
            Memory(jnp.zeros((*rows, a.head_size, slots), dtype), jnp.zeros((*rows, slots, a.head_size), dtype))
            for _ in self.blocks
        )

    def step(
        self,
        prefix: Prefix,
        cache: tuple[Memory, ...],
        tokens: Int[Array, "prompts copies"],
        index: Int[Array, ""],
    ) -> tuple[Float[Array, "prompts copies vocab"], tuple[Memory, ...]]:
        """Append generated token number `index` to every row, and return the next logits."""
        attends = [
            Partial(attention.over_past, prompt=prompt, lengths=prefix.lengths, own=own, index=index)
            for prompt, own in zip(prefix.memories, cache, strict=True)
        ]
        hidden, cache = self._run(tokens, prefix.lengths[:, None] + index, attends)
        return self.logits(hidden), cache

    def propose(
        self,
        prefix: Prefix,
        cache: tuple[Memory, ...],
        tokens: Int[Array, "prompts copies n"],
        index: Int[Array, "prompts copies"],
        *,
        in_sequence: bool,
    ) -> tuple[Float[Array, "prompts copies n width"], tuple[Memory, ...]]:
        """The final hidden states of tokens that are not kept, and their keys and values."""
        offsets = jnp.arange(tokens.shape[2]) * in_sequence
        attend = Partial(attention.over_proposal, lengths=prefix.lengths, index=index, offsets=offsets)
        attends = [Partial(attend, prompt=p, own=own) for p, own in zip(prefix.memories, cache, strict=True)]
        positions = (prefix.lengths[:, None] + index)[..., None] + offsets[None, None]
        hidden, pending = self._run(tokens.reshape(len(tokens), -1), positions.reshape(len(tokens), -1), attends)
        return hidden.reshape(*tokens.shape, -1), pending

    def commit(self, cache: tuple[Memory, ...], pending: tuple[Memory, ...], index: Array) -> tuple[Memory, ...]:
        """Keep proposed tokens, from each row's `index` on."""
        return tuple(attention.commit(own, new, index) for own, new in zip(cache, pending, strict=True))

    def prompt_states(self, prefix: Prefix) -> Float[Array, "prompts length width"]:
        return prefix.hidden

    def _run(self, tokens: Array, positions: Array, attends: Sequence[Attend]) -> tuple[Array, tuple[Memory, ...]]:
        x = self.architecture.embedding_scale * self.embedding.rows(tokens)
        if self.positions is not None:
            x += self.positions.rows(positions)
        memories = []
        # Unrolled: a scan over stacked layers would copy each layer's weights and cache at every step.
        for block, attend in zip(self.blocks, attends, strict=True):
            x, memory = _run_block(block, x, positions, attend)
            memories.append(memory)
        return self.norm(x), tuple(memories)


@jax.jit
def _run_block(block: Block, x: Array, positions: Array, attend: Attend) -> tuple[Array, Memory]:
    """Like blocks are traced once. XLA inlines the calls."""
    return block(x, positions, attend)


def _apply(norm: Norm | None, x: Array) -> Array:
    return x if norm is None else norm(x)
