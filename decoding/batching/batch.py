"""A batch inside the compiled loop: what stays fixed, what changes, and the steps that all search methods share."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from decoding.batching.sharding import RowSharding
from decoding.errors import DecodingError
from decoding.strategies.component import is_shared
from decoding.strategies.rule import Context, Draw
from decoding.strategies.strategy import Strategy

T = TypeVar("T")
U = TypeVar("U")

BAD_LOGITS, NO_TOKEN_LEFT = 1, 2
FAULTS = {
    BAD_LOGITS: "the model's logits hold NaN or no finite value",
    NO_TOKEN_LEFT: "its rules left no token to draw, or gave NaN or +inf",
}


class Group(NamedTuple):
    """Neighbouring copies whose strategies have one structure."""

    strategy: Strategy
    """Each traced parameter is an array with one value a copy."""
    samples: Int[Array, "copies"]

    def strategy_of(self, copy: Array) -> Strategy:
        return jax.tree.map(lambda x: x if is_shared(x) else x[copy], self.strategy, is_leaf=is_shared)


def columns_of(groups: Sequence[Group]) -> list[slice]:
    """Where each group lies among the copies."""
    edges = itertools.accumulate((group.samples.size for group in groups), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


class Prefilled(NamedTuple):
    """A model that has read the prompts."""

    model: Any
    logits: Float[Array, "prompts vocab"]
    prefix: Any

    def first_logits(self, rows: int) -> Float[Array, "prompts rows vocab"]:
        return jnp.repeat(self.logits[:, None], rows, axis=1)


class Batch(NamedTuple):
    """What stays fixed while a batch is decoded. All of it is traced, so only its shapes cause compilation."""

    models: tuple[Prefilled, ...]
    """The model, and then any amateur or draft model, or the model again after another context."""
    prompts: Int[Array, "prompts width"]
    lengths: Int[Array, "prompts"]
    prompt_ids: Int[Array, "prompts"]
    groups: tuple[Group, ...]
    key: PRNGKeyArray
    eos_ids: Int[Array, "eos"]
    max_new_tokens: Int[Array, ""]
    sharding: RowSharding
    live: Int[Array, "tiles width"] | None = None
    """Once compacted, the rows that the models still see, counted through all prompts. Past the end is no row."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.lengths.size, sum(group.samples.size for group in self.groups)

    def ends(self, token: Array, count: Array) -> Array:
        """Whether a row is over once `token` has made it `count` tokens long."""
        return jnp.isin(token, self.eos_ids) | (count >= self.max_new_tokens)


class State(NamedTuple):
    """The scan's carry."""

    step: Int[Array, ""]
    trace: Draw
    """[prompts, copies, max_new_tokens]."""
    length: Int[Array, "prompts copies"]
    """How much of the trace is final."""
    active: Bool[Array, "prompts copies"]
    fault: Int[Array, "prompts copies"]
    """A key of `FAULTS` where a row could not go on, else 0."""
    caches: tuple[Any, ...]
    """One for each model."""
    method_state: Any
    """What the search method carries from step to step."""


def fault_of(entropy: Array, drawable: Array) -> Array:
    return jnp.where(jnp.isnan(entropy), BAD_LOGITS, jnp.where(drawable, 0, NO_TOKEN_LEFT))


def fault_error(strategy: Strategy, prompt_id: int, fault: int) -> DecodingError:
    return DecodingError(f"{strategy} cannot draw a token for prompt {prompt_id}: {FAULTS[fault]}")


def write(trace: Any, values: Any, index: Array) -> Any:
    """Put `values` at `index` along the last axis of each leaf. An index outside it writes nothing."""

    def put(leaf: Array, value: Array) -> Array:
        here = (
            lax.broadcasted_iota(jnp.int32, leaf.shape, leaf.ndim - 1)
            == jnp.broadcast_to(index, value.shape)[..., None]
        )
        return jnp.where(here, value[..., None], leaf)

    return jax.tree.map(put, trace, values)


def emit(batch: Batch, state: State, draw: Draw, where: Array | bool = True) -> State:
    """Make `draw` the next final token of the active rows that `where` marks."""
    due = state.active & where
    fault = jnp.where(due, fault_of(draw.entropy, jnp.isfinite(draw.sampler_logprob)), state.fault)
    taken = due & (fault == 0)
    count = state.length + taken
    return state._replace(
        trace=write(state.trace, draw, jnp.where(taken, state.length, -1)),
        length=count,
        active=jnp.where(due, taken & ~batch.ends(draw.token, count), state.active),
        fault=fault,
    )


def unless_ended(batch: Batch, state: State, work: Callable[[T], U], rest: Callable[[T], U], operand: T) -> U:
    """`work(operand)`, or on CPU the cheaper `rest(operand)` once all rows have ended.

    An accelerator always works. A branch there would wait for the host, and copy the caches on its way in and out.
    """
    return lax.cond(state.active.any(), work, rest, operand) if batch.sharding.is_serial else work(operand)


def feed(
    batch: Batch,
    state: State,
    tokens: Int[Array, "prompts rows"],
    arrange: Callable[[Any], Any] = lambda cache: cache,
    leaders: Int[Array, "prompts rows"] | None = None,
) -> tuple[tuple[Array, ...], State]:
    """Give every model the step's tokens. Return each one's next logits. For `leaders`, see `PagedModel.lean_step`."""

    def step(prefilled: Prefilled, cache: Any, seen: Array) -> tuple[Array, Any]:
        given = prefilled.prefix, arrange(cache), seen, state.step
        return prefilled.model.step(*given) if leaders is None else prefilled.model.lean_step(*given, leaders)

    def forward(caches: tuple[Any, ...]) -> tuple[Any, ...]:
        seen = tokens if batch.live is None else jnp.take(tokens, batch.live, mode="clip")
        pairs = zip(batch.models, caches, strict=True)
        logits, caches = zip(*(step(prefilled, cache, seen) for prefilled, cache in pairs), strict=True)
        return tuple(map(by_row, logits)), caches

    def by_row(logits: Array) -> Array:
        """From [tiles, width, vocab] to [prompts, rows, vocab]. A row that has been taken out gets any logits."""
        if batch.live is None:
            return logits
        place = jnp.zeros(tokens.size, jnp.int32).at[batch.live.ravel()].set(jnp.arange(batch.live.size), mode="drop")
        return lax.collapse(logits, 0, 2)[place.reshape(tokens.shape)]

    def rest(caches: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(jnp.zeros((*tokens.shape, m.logits.shape[1]), jnp.float32) for m in batch.models), caches

    logits, caches = unless_ended(batch, state, forward, rest, state.caches)
    return logits, state._replace(caches=caches)


def map_rows(
    batch: Batch, group: Group, function: Callable[..., Any], generated: Array, step: Array, *values: Any
) -> Any:
    """Call `function(strategy, context, *values)` on every row of a group.

    `generated` is [prompts, copies, ..., tokens], and all its axes but the last are mapped. A row's context
    holds its first `step` generated tokens.

    A CPU takes the rows in turn: one row's logits stay in its cache through all the passes that the rules
    make, and each bisection ends as soon as it can. Accelerators and meshes take them all at once.
    """
    shape = generated.shape[:-1]

    def on_row(row: tuple[Any, ...]) -> Any:
        (prompt, copy, *_), continuation, count, key, row_values = row
        strategy = group.strategy_of(copy)
        tokens = _text_so_far(batch.prompts[prompt], batch.lengths[prompt], continuation, count)
        return function(strategy, Context(key, count, tokens, batch.lengths[prompt], batch.eos_ids), *row_values)

    places, steps = tuple(jnp.indices(shape)), jnp.broadcast_to(step, shape)
    numbers = (part.ravel() for part in (batch.prompt_ids[places[0]], group.samples[places[1]], steps))
    keys = jax.vmap(functools.partial(row_key, batch.key))(*numbers).reshape(shape)
    rows = (places, generated, steps, keys, values)
    flat = jax.tree.map(lambda x: x.reshape(math.prod(shape), *x.shape[len(shape) :]), rows)
    mapped = lax.map(on_row, flat) if batch.sharding.is_serial else jax.vmap(on_row)(flat)
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), mapped)


def seed_key(seed: int) -> PRNGKeyArray:
    return jax.random.key(np.uint32(seed), impl="threefry2x32")


def row_key(seed: PRNGKeyArray, prompt_id: ArrayLike, sample: ArrayLike, step: ArrayLike) -> PRNGKeyArray:
    """A row's random numbers depend on its prompt, sample and step, and neither on its cell nor on its batch."""
    return functools.reduce(jax.random.fold_in, (prompt_id, sample, step), seed)


def _text_so_far(
    prompt: Int[Array, "width"], length: Int[Array, ""], continuation: Int[Array, "new"], count: Int[Array, ""]
) -> Int[Array, "width+new"]:
    """The prompt's `length` tokens, then the continuation's first `count`, then -1."""
    padded = jnp.pad(prompt, (0, continuation.size), constant_values=-1)
    generated = jnp.where(jnp.arange(continuation.size) < count, continuation, -1)
    return lax.dynamic_update_slice(padded, generated, [length])


def pick(tree: Any, index: Array) -> Any:
    """Take from the third axis of each leaf, with one index or several for each prompt and copy."""
    return jax.tree.map(lambda leaf: jax.vmap(jax.vmap(lambda options, at: options[at]))(leaf, index), tree)


def fit_vocabulary(logits: Array, size: int) -> Array:
    """Models that share a tokenizer may pad their outputs differently. Added ids get the lowest logit."""
    missing = jnp.repeat(logits.min(axis=-1, keepdims=True), max(0, size - logits.shape[-1]), axis=-1)
    return jnp.concatenate([logits[..., :size], missing], axis=-1)
