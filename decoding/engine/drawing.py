"""The compiled program that applies each row's rules to its stream's logits, and draws."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from decoding.batching.batch import Group, row_key
from decoding.search.method import choose
from decoding.strategies import chain
from decoding.strategies.rule import Context, Draw
from decoding.strategies.strategy import Strategy


class Slots(NamedTuple):
    """The rows of one group. The first `count` slots are filled, and only they cost time."""

    count: Any
    copy: Any
    """Each row's among the group's copies."""
    stream: Any
    prompt_id: Any
    step: Any
    prompt_length: Any
    tokens: Any
    """[slots, capacity], as `Context.tokens`."""


def _of_slot(group: Group, slots: Slots, slot: Array, key: PRNGKeyArray, eos_ids: Array) -> tuple[Strategy, Context]:
    copy, step = slots.copy[slot], slots.step[slot]
    own_key = row_key(key, slots.prompt_id[slot], group.samples[copy], step)
    return group.strategy_of(copy), Context(own_key, step, slots.tokens[slot], slots.prompt_length[slot], eos_ids)


@jax.jit
def first_states(group: Group, slots: Slots, key: PRNGKeyArray, eos_ids: Int[Array, "eos"]) -> chain.States:
    """Of rows that have yet to draw a token."""

    def start(slot: Array) -> chain.States:
        strategy, context = _of_slot(group, slots, slot, key, eos_ids)
        return chain.start(strategy.rules, context)

    return lax.map(start, jnp.arange(slots.copy.size))


@functools.partial(jax.jit, static_argnames="contexts")
def draw(
    group: Group,
    slots: Slots,
    states: chain.States,
    logits: Sequence[Float[Array, "streams vocab"]],
    key: PRNGKeyArray,
    eos_ids: Int[Array, "eos"],
    contexts: int,
) -> tuple[Draw, chain.States]:
    """`logits` are each model's. A stream has a row in them for each of its `contexts`, from its own number on.

    Rows are taken in turn, so that one's logits stay in the processor's cache through all the passes of its rules.
    """

    def one_row(slot: Array, results: tuple[Draw, chain.States]) -> tuple[Draw, chain.States]:
        strategy, context = _of_slot(group, slots, slot, key, eos_ids)
        given = [of_model[slots.stream[slot] + number] for of_model in logits for number in range(contexts)]
        own = choose(strategy, context, jax.tree.map(lambda x: x[slot], states), *given)
        return jax.tree.map(lambda x, new: x.at[slot].set(new), results, own)

    return lax.fori_loop(0, slots.count, one_row, (Draw.blank(slots.copy.shape), states))
