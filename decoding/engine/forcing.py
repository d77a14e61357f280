"""Takes given tokens through chains of rules, as if each had been drawn. The model reads a text once for all chains."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from decoding.batching.batch import Batch, Text, is_cpu, map_slots
from decoding.batching.reader import Reader
from decoding.batching.rows import Copy, Endings, Request, Row
from decoding.engine.decoder import Decoder
from decoding.paging.scheduler import Branch, Stream
from decoding.paging.view import View, padded
from decoding.sampling.distribution import Softmax
from decoding.sampling.draw import record
from decoding.search.method import Consulting, sampling_for
from decoding.strategies import chain
from decoding.strategies.component import Size
from decoding.strategies.rule import Draw
from decoding.strategies.strategy import Strategy

_MOST_OF_A_TEXT, _TOKENS_AT_ONCE = 32, 256


class Forced(NamedTuple):
    """Each field has one entry for each token."""

    draws: Draw
    rank: Int[Array, "tokens"]
    """Under the model itself: 1 and the number of tokens that are likelier."""
    logit: Float[Array, "tokens"]
    """After the rules."""


def force(decoder: Decoder, requests: Sequence[Request]) -> Iterator[tuple[int, Strategy, Forced]]:
    """In any order, the number of each request that has `forced` tokens, each of its cells, and what became of them."""
    size = min(_MOST_OF_A_TEXT, 1 << (max((len(own.forced) for own in requests), default=1) - 1).bit_length())
    given = [_with(own, _Forcing, size=size) for own in requests]
    numbers = {id(own.forced): number for number, own in enumerate(given)}
    for row in decoder.ended_rows([own for own in given if own.forced]):
        forced = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(row.request.forced)], *row.search)  # noqa: B023
        yield numbers[id(row.request.forced)], Strategy(row.copy.strategy.rules), forced


def first_stages(decoder: Decoder, request: Request) -> list[np.ndarray]:
    """The logits after a prompt, and after each rule of its one cell in turn."""
    (row,) = decoder.ended_rows([_with(request, _Inspecting)])
    return list(row.search)


class _Forcing(Consulting):
    """A step reads `size` tokens of each text. A row carries those that come next, and -1 past its end."""

    size: Size = 1

    is_scanned: ClassVar[bool] = False

    @property
    def reach(self) -> int:
        return self.size

    @property
    def most_streams(self) -> int:
        return _TOKENS_AT_ONCE // self.size

    def first_carry(self, row: Row) -> Any:
        return padded(row.request.forced[row.steps : row.steps + self.size], self.size, -1)

    def step(self, readers: Sequence[Reader], batch: Batch, pages: View) -> tuple[Forced, Batch]:
        (reader,), (fed, texts) = readers, _fed(batch)
        logits = reader.logits(reader.read(fed, batch.view(pages, range(self.size))))
        forced, states = _force(batch._replace(texts=texts), logits)
        return forced, batch._replace(states=states)

    def settle(self, streams: Sequence[Stream], results: Forced, endings: Endings) -> list[list[Branch]]:
        slots, outcomes = itertools.count(), []
        for stream in streams:
            tokens = stream.rows[0].states[0][1].tolist()
            for row, slot in zip(stream.rows, slots, strict=False):
                row.search = [*(row.search or ()), jax.tree.map(lambda leaf, slot=slot: leaf[slot, 0].copy(), results)]
                row.steps += self.size
                row.states = [(row.states[0][0], self.first_carry(row))]
                row.finish_reason = "length" if row.steps >= len(row.request.forced) else None
            going_on = Branch(stream.rows, [(sequence, tokens) for sequence in stream.sequences])
            outcomes.append([] if stream.rows[0].finish_reason else [going_on])
        return outcomes


class _Inspecting(Consulting):
    is_scanned: ClassVar[bool] = False

    def step(self, readers: Sequence[Reader], batch: Batch, pages: View) -> tuple[Array, Batch]:
        return _stages(batch, readers[0].logits(readers[0].read(batch.last[:, None], batch.view(pages)))), batch

    def settle(self, streams: Sequence[Stream], results: Any, endings: Endings) -> list[list[Branch]]:
        streams[0].rows[0].search, streams[0].rows[0].finish_reason = results[0, 0], "length"
        return [[]]


def _with(request: Request, method: type[Consulting], **settings: Any) -> Request:
    """With that method after each chain."""
    copies = (
        Copy(Strategy(strategy.rules, method(**vars(sampling_for(strategy.rules)), **settings)), sample)
        for strategy, sample in request.copies
    )
    return request._replace(copies=list(copies), forced=list(map(int, request.forced)))


@jax.jit
def _fed(batch: Batch) -> tuple[Int[Array, "sequences n"], Int[Array, "sequences capacity"]]:
    """The tokens to read, and the texts with all that the rows carry."""
    coming = jnp.full((len(batch.texts), batch.carry.shape[1]), -1, jnp.int32)
    for context in range(1 + len(batch.groups[0].search.contexts)):
        coming = coming.at[batch.slots.sequence + context].max(jnp.where(batch.active[:, None], batch.carry, -1))
    return jnp.concatenate([batch.last[:, None], jnp.maximum(coming[:, :-1], 0)], axis=1), batch.extended(coming).texts


@jax.jit
def _force(batch: Batch, logits: Float[Array, "sequences n vocab"]) -> tuple[Forced, tuple[chain.States, ...]]:
    size = logits.shape[1]

    def one_row(strategy: Strategy, text: Text, states: chain.States) -> tuple[Forced, chain.States]:
        def one_step(states: chain.States, offset: Array) -> tuple[chain.States, Forced]:
            token = jnp.maximum(batch.carry[text.slot, offset], 0)
            given = [logits[text.sequence + number, offset] for number in range(1 + len(strategy.search.contexts))]
            context, own = strategy.search.consult(text.context(offset), *given)
            shaped = chain.apply(strategy.rules, own, context, states)
            logprob = jnp.where(shaped[token] == -jnp.inf, -jnp.inf, Softmax.of(shaped).logprob(shaped[token]))
            draw, rank = record(own, shaped, token, logprob), 1 + (own > own[token]).sum()
            return chain.update(strategy.rules, states, draw, context), Forced(draw, rank, shaped[token])

        if is_cpu() or any(rule.stateful for rule in strategy.rules):
            states, forced = jax.lax.scan(one_step, states, jnp.arange(size))
            return forced, states
        return jax.vmap(lambda offset: one_step(states, offset)[1])(jnp.arange(size)), states

    blank = Draw.blank((size,))
    return map_slots(batch, one_row, Forced(blank, blank.token, blank.logprob), weight=size)


@jax.jit
def _stages(batch: Batch, logits: Float[Array, "contexts 1 vocab"]) -> Float[Array, "1 stages vocab"]:
    strategy, text = batch.of_slot(batch.groups[0], jnp.int32(0))
    context, own = strategy.search.consult(text.context(), *logits[:, 0])
    return jnp.stack(chain.stages(strategy.rules, own, context, chain.start(strategy.rules, text.context())))[None]
