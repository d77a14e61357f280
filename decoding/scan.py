"""The compiled loop: a `lax.scan` that draws a token for every row and feeds it to the model."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from decoding.draw import choose, start_states
from decoding.protocol import LanguageModel
from decoding.rule import Context, Draw
from decoding.strategy import Strategy

# Steps in one call. Between calls the host reports progress, grows the cache, and can be interrupted.
SEGMENT = 8


class Group(NamedTuple):
    """Neighbouring copies whose strategies have one structure."""

    strategy: Strategy
    """Each parameter is an array with one value a copy."""
    samples: Int[Array, "copies"]


class Inputs(NamedTuple):
    """What stays fixed while a batch is decoded. All of it is traced, so only its shapes cause compilation."""

    prefix: Any
    lengths: Int[Array, "prompts"]
    prompt_ids: Int[Array, "prompts"]
    groups: tuple[Group, ...]
    key: PRNGKeyArray
    eos_ids: Int[Array, "eos"]
    max_new_tokens: Int[Array, ""]


class State(NamedTuple):
    """The scan's carry."""

    step: Int[Array, ""]
    logits: Float[Array, "prompts copies vocab"]
    tokens: Int[Array, "prompts copies capacity"]
    active: Bool[Array, "prompts copies"]
    rule_states: tuple[Any, ...]
    """One entry a group."""
    cache: Any


@functools.partial(jax.jit, static_argnames=("room", "slots"))
def start(
    model: LanguageModel,
    inputs: Inputs,
    prompts: Int[Array, "prompts width"],
    logits: Float[Array, "prompts vocab"],
    room: int,
    slots: int,
) -> State:
    """Fan prefilled prompts out to their rows, with `room` for new tokens and a cache of `slots`."""
    copies = sum(group.samples.size for group in inputs.groups)

    def fan_out(x: Array) -> Array:
        return jnp.repeat(x[:, None], copies, axis=1)

    prompts = jnp.where(jnp.arange(prompts.shape[1])[None] < inputs.lengths[:, None], prompts, -1)
    state = State(
        step=jnp.int32(0),
        logits=fan_out(logits),
        tokens=fan_out(jnp.pad(prompts, ((0, 0), (0, room)), constant_values=-1)),
        active=fan_out(inputs.prompt_ids >= 0),
        rule_states=(None,) * len(inputs.groups),
        cache=model.new_cache(inputs.prefix, copies, slots),
    )
    started = _each_row(lambda strategy, _, __, context: start_states(strategy, context), inputs, state)
    return state._replace(rule_states=tuple(started))


@functools.partial(jax.jit, donate_argnames="state")
def advance(model: LanguageModel, inputs: Inputs, state: State) -> tuple[State, Draw]:
    """Take `SEGMENT` steps. The draws are [step, prompts, copies], with token -1 where a row had ended."""

    def body(state: State, _: None) -> tuple[State, Draw]:
        draws, rule_states = zip(*_each_row(choose, inputs, state), strict=True)
        draw: Draw = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *draws)
        token = jnp.where(state.active, draw.token, -1)
        here = jnp.arange(state.tokens.shape[2])[None, None] == (inputs.lengths + state.step)[:, None, None]
        active = state.active & ~jnp.isin(token, inputs.eos_ids) & (state.step + 1 < inputs.max_new_tokens)
        logits, cache = lax.cond(
            active.any(),
            lambda cache: model.step(inputs.prefix, cache, jnp.maximum(token, 0), state.step),
            lambda cache: (jnp.zeros_like(state.logits), cache),
            state.cache,
        )
        tokens = jnp.where(here, token[..., None], state.tokens)
        following = State(state.step + 1, logits, tokens, active, rule_states, cache)
        return following, Draw(**{**vars(draw), "token": token})

    return lax.scan(body, state, length=SEGMENT)


def _each_row(function: Callable[[Strategy, Any, Array, Context], Any], inputs: Inputs, state: State) -> list[Any]:
    """Call `function(strategy, rule states, logits, context)` on every row. One result a group."""

    def on_row(row: tuple[Any, ...]) -> Any:
        group, prompt_id, length, rule_states, logits, tokens = row
        key = functools.reduce(jax.random.fold_in, (prompt_id, group.samples, state.step), inputs.key)
        return function(group.strategy, rule_states, logits, Context(key, state.step, tokens, length, inputs.eos_ids))

    results, first = [], 0
    for group, rule_states in zip(inputs.groups, state.rule_states, strict=True):
        shape = (inputs.lengths.size, group.samples.size)
        own = slice(first, first + shape[1])
        spread = functools.partial(jnp.broadcast_to, shape=shape)
        shared = jax.tree.map(spread, (group, inputs.prompt_ids[:, None], inputs.lengths[:, None]))
        results.append(_map_rows(on_row, (*shared, rule_states, state.logits[:, own], state.tokens[:, own]), shape))
        first = own.stop
    return results


def _map_rows(function: Callable[[Any], Any], rows: Any, shape: tuple[int, int]) -> Any:
    """Map over two leading axes.

    A CPU takes the rows in turn: one row's logits stay in its cache through all the passes that the rules
    make, and each bisection ends as soon as it can. Accelerators take them all at once.
    """
    flat = jax.tree.map(lambda x: x.reshape(shape[0] * shape[1], *x.shape[2:]), rows)
    mapped = lax.map(function, flat) if jax.default_backend() == "cpu" else jax.vmap(function)(flat)
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), mapped)
