"""Rules that read the text so far. They keep no state, so they work under every search method."""

from collections.abc import Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int

from decoding.errors import StrategyError
from decoding.strategies.component import Count, NonNegative, Positive, Range
from decoding.strategies.rule import Context, Logits, Rule
from decoding.strategies.vocabulary import Vocabulary

_LONGEST_DRY_MATCH = 50


class RepetitionPenalty(Rule):
    """Penalise each distinct token of the prompt and the continuation once (Keskar et al., 2019).

    As in transformers, positive logits are divided by `penalty` and negative ones multiplied, so the effect depends on
    the logits' offset, which is arbitrary. With `logprobs`, they are made log-probabilities first.
    """

    penalty: Positive
    logprobs: bool = False

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        logits = jax.nn.log_softmax(logits) if self.logprobs else logits
        seen = logits[context.tokens]
        return _at(logits, context.tokens).set(jnp.where(seen < 0, seen * self.penalty, seen / self.penalty))


class FrequencyPenalty(Rule):
    """Subtract `penalty` for each time that a token has been generated. As in vLLM, the prompt does not count."""

    penalty: float

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        return _at(logits, _generated(context)).add(-self.penalty)


class PresencePenalty(Rule):
    """Subtract `penalty` once from each token that has been generated. As in vLLM, the prompt does not count."""

    penalty: float

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        generated = _generated(context)
        return _at(logits, generated).set(logits[generated] - self.penalty)


class NoRepeatNgram(Rule):
    """Ban each token that would repeat an `n`-gram of the prompt or the continuation, as transformers does."""

    n: Count

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        repeats = _match_lengths(context, self.n - 1, context.tokens >= 0) >= self.n - 1
        return _at(logits, jnp.where(repeats, context.tokens, -1)).set(-jnp.inf)


class Dry(Rule):
    """Penalise each token that would extend a repeat of n tokens by multiplier * base ** (n - allowed_length).

    This is text-generation-webui's "don't repeat yourself": it applies from n = `allowed_length`, counts n up to 50,
    and reads the prompt too. Any token whose text holds one of `breakers` ends a repeat and is never penalised.
    """

    multiplier: NonNegative
    base: Annotated[float, Range(1)] = 1.75
    allowed_length: Annotated[int, Range(1, _LONGEST_DRY_MATCH)] = 2
    breakers: tuple[str, ...] = ("\n", ":", '"', "*")

    def bind(self, vocabulary: Vocabulary) -> Rule:
        if "" in self.breakers:
            raise StrategyError(f"{self.name}: a breaker must not be empty")
        texts = vocabulary.texts if self.breakers else []
        ids = [index for index, text in enumerate(texts) if any(breaker in text for breaker in self.breakers)]
        return _DryById(self.multiplier, self.base, self.allowed_length, jnp.array(ids, jnp.int32))


class _DryById(Rule):
    multiplier: float
    base: float
    allowed_length: int
    breakers: jax.Array

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        ordinary = (context.tokens >= 0) & ~jnp.isin(context.tokens, self.breakers)
        excess = _match_lengths(context, _LONGEST_DRY_MATCH, ordinary) - self.allowed_length
        penalised = jnp.where(ordinary & (excess >= 0) & (self.multiplier > 0), context.tokens, -1)
        penalty = jnp.minimum(self.multiplier * jnp.power(self.base, excess.astype(jnp.float32)), 1e30)
        return _at(logits, penalised).min(logits[penalised] - penalty)


class MinTokens(Rule):
    """Ban the end-of-sequence ids, and ignore stop strings, until `n` tokens have been generated."""

    n: Annotated[int, Range(0)]

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        return _at(logits, jnp.where(context.step < self.n, context.eos_ids, -1)).set(-jnp.inf)


def fewest_tokens(rules: Sequence[Rule]) -> int:
    """How many tokens a chain generates before a stop string counts."""
    return max((rule.n for rule in rules if isinstance(rule, MinTokens)), default=0)


def _at(logits: Logits, ids: Int[Array, "n"]) -> Any:
    """Index the logits for an update that skips the ids that are -1. Updates past the end are dropped."""
    return logits.at[jnp.where(ids >= 0, ids, logits.size)]


def _generated(context: Context) -> Int[Array, "capacity"]:
    return jnp.where(jnp.arange(context.tokens.size) >= context.prompt_length, context.tokens, -1)


def _match_lengths(context: Context, limit: ArrayLike, usable: Bool[Array, "capacity"]) -> Int[Array, "capacity"]:
    """For each position, how many `usable` tokens just before it equal the text's last ones, up to `limit`."""
    tokens, end = context.tokens, context.prompt_length + context.step
    positions = jnp.arange(tokens.size)

    def deepen(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        depth, lengths = carry
        last = end - 1 - depth
        agrees = (positions > depth) & (tokens[positions - 1 - depth] == tokens[last]) & usable[last]
        return depth + 1, lengths + ((lengths == depth) & agrees & (positions < end))

    def undecided(carry: tuple[Array, Array]) -> Array:
        depth, lengths = carry
        return (depth < limit) & (lengths.max() == depth)

    return lax.while_loop(undecided, deepen, (jnp.int32(0), jnp.zeros_like(tokens)))[1]
