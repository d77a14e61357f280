"""The compiled loop: a `lax.scan` over the steps of a batch's search method."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from decoding.batch import Batch, State
from decoding.rule import Draw
from decoding.search.method import method_of


def new_caches(batch: Batch, slots: int) -> tuple[Any, ...]:
    rows = batch.shape[1] * method_of(batch.groups[0].strategy).lanes
    rows = rows if batch.live is None else batch.live.shape[1]
    return tuple(primed.model.new_cache(primed.prefix, rows, slots) for primed in batch.models)


@functools.partial(jax.jit, static_argnames=("room", "slots"))
def start(batch: Batch, room: int, slots: int) -> State:
    """Fan prefilled prompts out to their rows, with `room` for new tokens and caches of `slots`."""
    zeros = jnp.zeros(batch.shape, jnp.int32)
    active = jnp.broadcast_to(batch.prompt_ids[:, None] >= 0, batch.shape)
    state = State(jnp.int32(0), Draw.blank((*batch.shape, room)), zeros, active, zeros, new_caches(batch, slots), None)
    return batch.spread(method_of(batch.groups[0].strategy).start(batch, state))


@functools.partial(jax.jit, static_argnames="steps", donate_argnames="state")
def advance(batch: Batch, state: State, steps: int) -> State:
    """Take `steps` steps. Once all rows have ended, the models are no longer run."""
    method = method_of(batch.groups[0].strategy)

    def body(state: State, _: None) -> tuple[State, None]:
        return batch.spread(method.step(batch, state)._replace(step=state.step + 1)), None

    return lax.scan(body, state, length=steps)[0]
