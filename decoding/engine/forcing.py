"""Takes given tokens through a chain of rules, as if each had been drawn."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from decoding.batching.batch import row_key, seed_key
from decoding.batching.sharding import RowSharding
from decoding.sampling.distribution import Softmax
from decoding.sampling.draw import record
from decoding.search.method import method_of
from decoding.strategies import chain
from decoding.strategies.rule import Context, Draw, Logits
from decoding.strategies.strategy import Strategy

_LENGTH_UNIT = 256  # texts are padded to a multiple of this, so that they share compilations


class Forced(NamedTuple):
    """Each field has one entry for each token."""

    draws: Draw
    rank: Int[Array, "tokens"]
    """Under the model itself: 1 and the number of tokens that are likelier."""
    logit: Float[Array, "tokens"]
    """After the rules."""


class _Text(NamedTuple):
    seed: Array
    prompt_id: Int[Array, ""]
    tokens: Int[Array, "capacity"]
    prompt_length: Int[Array, ""]
    eos_ids: Int[Array, "eos"]

    def context(self, step: Int[Array, ""]) -> Context:
        """What a rule would have known at that step."""
        so_far = jnp.where(jnp.arange(self.tokens.size) < self.prompt_length + step, self.tokens, -1)
        return Context(row_key(self.seed, self.prompt_id, 0, step), step, so_far, self.prompt_length, self.eos_ids)


def force(
    strategies: Sequence[Strategy],
    logits: Iterable[Sequence[Float[Array, "steps vocab"]]],
    prompt: Sequence[int],
    continuation: Sequence[int],
    *,
    seed: int,
    prompt_id: int,
    eos_ids: Sequence[int],
) -> list[Forced]:
    """`logits` are the models' before each token of `continuation`, some steps at a time. Any past its end are ignored.

    The strategies have one way of sampling, and bound rules. Those get the random numbers of the prompt's first sample.
    """
    tokens = np.array([*prompt, *continuation], np.int32)
    padded = jnp.asarray(np.pad(tokens, (0, -tokens.size % _LENGTH_UNIT)))
    text = _Text(
        seed_key(seed), jnp.int32(prompt_id), padded, jnp.int32(len(prompt)), jnp.asarray(np.array(eos_ids, np.int32))
    )
    states = [chain.start(strategy.rules, text.context(jnp.int32(0))) for strategy in strategies]
    parts, step = [], 0
    for piece in logits:
        pairs = zip(strategies, states, strict=True)
        results = [_force_steps(strategy, text, step, state, piece) for strategy, state in pairs]
        states, step = [state for state, _ in results], step + len(piece[0])
        parts.append([forced for _, forced in results])
    return jax.tree.map(lambda *values: np.concatenate(values)[: len(continuation)], *parts)


@jax.jit
def _force_steps(
    strategy: Strategy, text: _Text, first: int, states: chain.States, logits: Sequence[Array]
) -> tuple[chain.States, Forced]:
    rules = strategy.rules

    def one_step(states: chain.States, given: tuple[Array, Sequence[Logits]]) -> tuple[chain.States, Forced]:
        step, token = given[0], text.tokens[text.prompt_length + given[0]]
        context, logits = method_of(strategy).consult(text.context(step), *given[1])
        shaped = chain.apply(rules, logits, context, states)
        logprob = jnp.where(shaped[token] == -jnp.inf, -jnp.inf, Softmax.of(shaped).logprob(shaped[token]))
        draw = record(logits, shaped, token, logprob)
        rank = 1 + (logits > logits[token]).sum()
        return chain.update(rules, states, draw, context), Forced(draw, rank, shaped[token])

    steps = first + jnp.arange(len(logits[0]), dtype=jnp.int32), logits
    if RowSharding().is_serial or any(rule.stateful for rule in rules):
        return jax.lax.scan(one_step, states, steps)
    return states, jax.vmap(lambda given: one_step(states, given)[1])(steps)
