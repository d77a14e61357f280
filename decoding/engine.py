"""The host's side of decoding: prefill prompts, drive the compiled loop, and collect each row."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from decoding import scan
from decoding.errors import DecodingError
from decoding.notation import Strategies, parse
from decoding.protocol import LanguageModel
from decoding.rule import Draw
from decoding.strategy import Strategy

# Attention reads the whole cache, used or not, so the cache grows in stages. Each stage is one more
# compilation, which pays only when it covers this many tokens.
_TOKENS_PER_STAGE = 8192
_MAX_STAGES = 4


@dataclasses.dataclass(frozen=True)
class Generation:
    """One continuation, with one entry a token in each array. `Draw` says what they mean."""

    prompt_id: int
    strategy: Strategy
    sample: int
    finish_reason: Literal["eos", "length"]
    tokens: NDArray[np.int32]
    logprobs: NDArray[np.float32]
    sampler_logprobs: NDArray[np.float32]
    entropy: NDArray[np.float32]
    kept_size: NDArray[np.int32]
    kept_mass: NDArray[np.float32]


class Copy(NamedTuple):
    """One of the rows that continue every prompt of a batch."""

    strategy: Strategy
    sample: int


@dataclasses.dataclass(frozen=True)
class Prefilled:
    """Prompts that the model has read, ready for any number of `decode` calls."""

    prompt_ids: NDArray[np.int32]
    """-1 for a filler that only rounds the batch up to its shape."""
    tokens: NDArray[np.int32]
    lengths: NDArray[np.int32]
    logits: jax.Array
    prefix: Any


def generate(
    model: LanguageModel,
    prompts: Sequence[Sequence[int]],
    strategies: Strategies,
    *,
    max_new_tokens: int,
    samples: int = 1,
    seed: int = 0,
    eos_ids: Sequence[int] = (),
) -> list[Generation]:
    """Continue every prompt `samples` times under every strategy, in one batch.

    The result is ordered by prompt, then strategy, then sample. A prompt's id is its position.
    """
    copies = [Copy(strategy, sample) for strategy in parse(strategies) for sample in range(samples)]
    if not (len(prompts) and copies and max_new_tokens > 0):
        raise DecodingError("generate needs at least one prompt, strategy, sample and new token")
    prefilled = prefill(model, dict(enumerate(prompts)))
    return decode(model, prefilled, copies, max_new_tokens=max_new_tokens, seed=seed, eos_ids=eos_ids)


def prefill(model: LanguageModel, prompts: dict[int, Sequence[int]], shape: tuple[int, int] | None = None) -> Prefilled:
    """Read prompts, given by id. Padding them to one `shape` (prompts, width) lets batches share a compilation."""
    count, width = shape or (len(prompts), max(map(len, prompts.values())))
    prompt_ids = np.full(count, -1, np.int32)
    tokens = np.zeros((count, width), np.int32)
    lengths = np.ones(count, np.int32)
    for row, (prompt_id, prompt) in enumerate(prompts.items()):
        if not 0 < len(prompt) < model.context_length:
            raise DecodingError(
                f"prompt {prompt_id} has {len(prompt)} tokens, and needs 1 to {model.context_length - 1}"
            )
        prompt_ids[row], lengths[row], tokens[row, : len(prompt)] = prompt_id, len(prompt), prompt
    logits, prefix = _prefill(model, tokens, lengths)
    if tokens.min() < 0 or tokens.max() >= logits.shape[1]:
        raise DecodingError(f"a prompt holds a token id outside the model's 0 to {logits.shape[1] - 1}")
    return Prefilled(prompt_ids, tokens, lengths, logits, prefix)


def decode(
    model: LanguageModel,
    prefilled: Prefilled,
    copies: Sequence[Copy],
    *,
    max_new_tokens: int,
    seed: int,
    eos_ids: Sequence[int],
    progress: Callable[[int, int], None] = lambda drawn, settled: None,
) -> list[Generation]:
    """Continue each prefilled prompt once for each of `copies`, in that order.

    Every few steps `progress` is told how many tokens were drawn, and how many of the batch's rows times
    `max_new_tokens` possible ones are thereby settled.
    """
    longest = int(prefilled.lengths.max())
    if longest + max_new_tokens > model.context_length:
        raise DecodingError(
            f"a prompt of {longest} tokens and {max_new_tokens} new ones exceed "
            f"the model's context of {model.context_length}"
        )
    if not 0 <= seed < 2**32:
        raise DecodingError(f"the seed must be from 0 to {2**32 - 1}, not {seed}")
    inputs = scan.Inputs(
        prefix=prefilled.prefix,
        lengths=jnp.asarray(prefilled.lengths),
        prompt_ids=jnp.asarray(prefilled.prompt_ids),
        groups=_group(copies),
        key=jax.random.key(np.uint32(seed), impl="threefry2x32"),
        eos_ids=jnp.asarray(np.array(eos_ids, np.int32)),
        max_new_tokens=jnp.int32(max_new_tokens),
    )
    rows = int((prefilled.prompt_ids >= 0).sum()) * len(copies)
    schedule = _cache_schedule(prefilled.lengths.size * len(copies), max_new_tokens)
    state = scan.start(model, inputs, prefilled.tokens, prefilled.logits, schedule[-1], schedule[0])
    segments = []
    for index, slots in enumerate(schedule):
        if index and slots > schedule[index - 1]:
            state = state._replace(cache=_grow(model, inputs.prefix, state.cache, len(copies), slots))
        state, draws = scan.advance(model, inputs, state)
        segments.append(jax.device_get(draws))
        _check(segments[-1], index * scan.SEGMENT, prefilled, copies)
        ended = not np.any(state.active)
        steps = max_new_tokens - index * scan.SEGMENT if ended else scan.SEGMENT
        progress(int((segments[-1].token >= 0).sum()), rows * steps)
        if ended:
            break
    trace = jax.tree.map(lambda *parts: np.concatenate(parts).transpose(1, 2, 0), *segments)
    return [
        _generation(int(prompt_id), copy, trace, (row, column), eos_ids)
        for row, prompt_id in enumerate(prefilled.prompt_ids)
        for column, copy in enumerate(copies)
        if prompt_id >= 0
    ]


@jax.jit
def _prefill(model: LanguageModel, tokens: jax.Array, lengths: jax.Array) -> tuple[jax.Array, Any]:
    return model.prefill(tokens, lengths)


def _group(copies: Sequence[Copy]) -> tuple[scan.Group, ...]:
    """Stack the parameters of neighbouring copies that share a chain's structure."""
    runs = itertools.groupby(copies, key=lambda copy: jax.tree.structure(copy.strategy))
    return tuple(scan.Group(*jax.tree.map(lambda *values: jnp.asarray(np.array(values)), *run)) for _, run in runs)


def _cache_schedule(rows: int, max_new_tokens: int) -> list[int]:
    """The cache's slots during each segment of the loop."""
    segments = -(-max_new_tokens // scan.SEGMENT)
    stages = max(1, min(_MAX_STAGES, segments, rows * max_new_tokens // _TOKENS_PER_STAGE))
    return [int(stage[-1] + 1) * scan.SEGMENT for stage in np.array_split(range(segments), stages) for _ in stage]


def _grow(model: LanguageModel, prefix: Any, cache: Any, copies: int, slots: int) -> Any:
    """Pad the cache to `slots`, one leaf at a time, so that it is never held twice."""

    def pad(leaf: jax.Array, target: jax.ShapeDtypeStruct) -> jax.Array:
        grown = jnp.pad(leaf, [(0, new - old) for old, new in zip(leaf.shape, target.shape, strict=True)])
        if grown.shape != leaf.shape:
            grown.block_until_ready()
            leaf.delete()
        return grown

    return jax.tree.map(pad, cache, jax.eval_shape(lambda: model.new_cache(prefix, copies, slots)))


def _check(draws: Draw, first_step: int, prefilled: Prefilled, copies: Sequence[Copy]) -> None:
    """Refuse a draw that had no distribution behind it."""
    faults = {
        "the model's logits hold NaN or no finite value": np.isnan(draws.entropy),
        "its rules left no token to draw, or gave NaN or +inf": ~np.isfinite(draws.sampler_logprob),
    }
    for cause, faulty in faults.items():
        for step, row, column in np.argwhere(faulty & (draws.token >= 0))[:1]:
            raise DecodingError(
                f"{copies[column].strategy} cannot draw new token {first_step + step + 1} "
                f"for prompt {prefilled.prompt_ids[row]}: {cause}"
            )


def _generation(prompt_id: int, copy: Copy, trace: Draw, at: tuple[int, int], eos_ids: Sequence[int]) -> Generation:
    drawn = trace.token[at] >= 0
    row = jax.tree.map(lambda x: x[at][drawn], trace)
    reason: Literal["eos", "length"] = "eos" if row.token[-1] in eos_ids else "length"
    return Generation(
        prompt_id,
        *copy,
        reason,
        row.token,
        row.logprob,
        row.sampler_logprob,
        row.entropy,
        row.kept_size,
        row.kept_mass,
    )
