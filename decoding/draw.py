"""One row's step: apply its rules, draw a token, and record how it came about."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from decoding.rule import Context, Draw, Logits
from decoding.strategy import Strategy
from decoding.threshold import masked_sum

_BLOCK = 256
_UNDERFLOW = -200.0  # exp of this is zero in float32; flooring -inf to it avoids 0 * inf


def categorical(key: PRNGKeyArray, logits: Logits) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """Draw from softmax(logits). Return the token and its log-probability.

    Gumbel-max picks a block of tokens by its mass, then a token within it. That is the law of a flat
    Gumbel-max, for some 500 noise values in place of one for each token. Unlike an inverse CDF, it almost
    never changes its answer when rounding moves the logits a little.
    """
    blocks = jnp.pad(logits - logits.max(), (0, -logits.size % _BLOCK), constant_values=-jnp.inf)
    blocks = blocks.reshape(-1, _BLOCK)
    masses = jnp.exp(blocks).sum(axis=1)
    # The default mode's noise is too short-tailed to pick what lies 20 nats below the top.
    noise = jax.random.gumbel(key, (_BLOCK + masses.size,), jnp.float32, mode="high")
    block = jnp.argmax(jnp.log(masses) + noise[_BLOCK:])
    offset = jnp.argmax(blocks[block] + noise[:_BLOCK])
    return block * _BLOCK + offset, blocks[block, offset] - jnp.log(masses.sum())


def start_states(strategy: Strategy, context: Context) -> tuple[Any, ...]:
    """The state of each of a row's rules before its first step."""
    return tuple(rule.start(own) for rule, own in zip(strategy.rules, _contexts(strategy, context), strict=True))


def choose(
    strategy: Strategy, states: tuple[Any, ...], logits: Logits, context: Context
) -> tuple[Draw, tuple[Any, ...]]:
    """Draw a row's next token, and advance its rules' states.

    If the logits hold NaN or no token is left, one of the draw's log-probabilities is not finite.
    """
    chain = list(zip(strategy.rules, states, _contexts(strategy, context), strict=True))
    shaped = logits
    for rule, state, own in chain:
        shaped = rule.apply(shaped, state, own)
    token, sampler_logprob = categorical(jax.random.fold_in(context.key, 0), shaped)

    centred = logits - logits.max()
    weights = jnp.exp(centred)
    total = weights.sum()
    kept = shaped > -jnp.inf
    draw = Draw(
        token=token,
        logprob=centred[token] - jnp.log(total),
        sampler_logprob=sampler_logprob,
        entropy=jnp.log(total) - (weights * jnp.maximum(centred, _UNDERFLOW)).sum() / total,
        kept_size=kept.sum(dtype=jnp.int32),
        kept_mass=jnp.minimum(masked_sum(weights, kept) / total, 1.0),
    )
    return draw, tuple(rule.update(state, draw, own) for rule, state, own in chain)


def _contexts(strategy: Strategy, context: Context) -> list[Context]:
    """Give each rule its own random stream. Stream 0 is the draw's, whatever the chain."""
    streams = range(1, len(strategy.rules) + 1)
    return [dataclasses.replace(context, key=jax.random.fold_in(context.key, stream)) for stream in streams]
