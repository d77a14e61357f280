"""Speculative sampling. Rows advance at their own pace, and a row's last token is not yet in the caches."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from decoding.batching.batch import Batch, State, emit, fit_vocabulary, map_rows, pick, unless_ended, write
from decoding.sampling.distribution import Softmax
from decoding.sampling.draw import categorical, draw_key, record, sample
from decoding.search.method import Search
from decoding.strategies import chain
from decoding.strategies.component import Size
from decoding.strategies.rule import Context, Draw, Logits
from decoding.strategies.strategy import Strategy


class Speculative(Search):
    """Let the `draft` model propose `lookahead` tokens, and check them in one pass (Leviathan et al., 2023).

    The rules apply to both models, and the text follows exactly the law that they give without a draft.
    """

    draft: str
    lookahead: Size = 4

    looks_ahead: ClassVar[bool] = True

    @property
    def helper(self) -> str:
        return self.draft

    @property
    def reach(self) -> int:
        return self.lookahead + 1

    def start(self, batch: Batch, state: State) -> State:
        def first(strategy: Strategy, context: Context, logits: Logits) -> Draw:
            return sample(logits, chain.apply(strategy.rules, logits, context), context)

        logits = batch.models[0].first_logits(batch.shape[1])
        return emit(batch, state, map_rows(batch, batch.groups[0], first, state.trace.token, state.length, logits))

    def step(self, batch: Batch, state: State) -> State:
        return unless_ended(batch, state, lambda state: self._round(batch, state), lambda state: state, state)

    def _round(self, batch: Batch, state: State) -> State:
        (target, draft), (group,) = batch.models, batch.groups
        index, offsets = jnp.maximum(state.length - 1, 0), jnp.arange(self.reach)

        def propose(carry: tuple[Any, ...], offset: Array) -> tuple[tuple[Any, ...], tuple[Array, ...]]:
            cache, text, token = carry
            hidden, pending = draft.model.propose(
                draft.prefix, cache, token[..., None], index + offset, in_sequence=True
            )
            logits = fit_vocabulary(draft.model.logits(hidden[:, :, 0]), target.logits.shape[1])
            proposal, law = map_rows(batch, group, _propose, text, state.length + offset, logits)
            cache = draft.model.commit(cache, pending, _after(proposal, index + offset))
            return (cache, write(text, proposal, state.length + offset), proposal), (token, proposal, law)

        # The last pass only stores the last proposal in the draft's cache. What it proposes in turn is void.
        last = jnp.maximum(pick(state.trace.token, index), 0)
        (draft_cache, text, _), stacked = lax.scan(propose, (state.caches[1], state.trace.token, last), offsets)
        fed, proposals, laws = (jnp.moveaxis(x, 0, 2) for x in stacked)
        hidden, pending = target.model.propose(target.prefix, state.caches[0], fed, index, in_sequence=True)
        texts, steps = jnp.repeat(text[:, :, None], self.reach, axis=2), state.length[..., None] + offsets[None, None]
        draws = map_rows(
            batch, group, _judge, texts, steps, target.model.logits(hidden), proposals.at[..., -1].set(-1), laws
        )

        def take(carry: tuple[State, Array], draw: Draw) -> tuple[tuple[State, Array], None]:
            return (emit(batch, carry[0], draw, carry[1]), carry[1] & (draw.accepted == 1)), None

        in_order = jax.tree.map(lambda x: jnp.moveaxis(x, 2, 0), draws)
        (taken, _), _ = lax.scan(take, (state._replace(caches=()), jnp.ones(batch.shape, bool)), in_order)
        return taken._replace(
            caches=(target.model.commit(state.caches[0], pending, _after(draws.token[..., 0], index)), draft_cache)
        )


def _after(token: Array, index: Array) -> Array:
    """`index` unchanged, as no token is below -1, but known only once `token` is.

    A write at that index then waits until the model has read the cache. On CPU, XLA would otherwise copy the cache to
    keep the two apart, and it drops an optimization barrier before it decides that.
    """
    return index + (token < -1)


def _propose(strategy: Strategy, context: Context, logits: Logits) -> tuple[Array, Logits]:
    """A token from the draft's law, and that law's log-probabilities. -1 if the rules left the draft nothing."""
    shaped = chain.apply(strategy.rules, logits, context)
    token, logprob = categorical(draw_key(context), shaped)
    return jnp.where(jnp.isfinite(logprob), token, -1), Softmax.of(shaped).logprob(shaped)


def _judge(strategy: Strategy, context: Context, logits: Logits, proposal: Array, draft: Logits) -> Draw:
    """Accept a proposal with probability p / q. Otherwise draw from what p has beyond q, or from p if there is none."""
    shaped = chain.apply(strategy.rules, logits, context)
    target = Softmax.of(shaped).logprob(shaped)
    coin, redraw = jax.random.split(jax.random.fold_in(draw_key(context), 2**31))
    proposed = proposal >= 0
    accepted = proposed & (jnp.log(jax.random.uniform(coin)) < target[proposal] - draft[proposal])
    surplus = jnp.maximum(jnp.exp(target) - jnp.exp(draft), 0)
    # Rounding can reject a proposal where the two laws are equal, and then there is no surplus.
    replacement, _ = categorical(redraw, jnp.where(proposed & (surplus.max() > 0), jnp.log(surplus), target))
    token = jnp.where(accepted, proposal, replacement)
    return dataclasses.replace(record(logits, shaped, token, target[token]), accepted=jnp.where(proposed, accepted, -1))
