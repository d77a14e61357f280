"""Rules that cut the distribution. They keep every token tied with the last one kept, and always at least one."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from decoding.sampling.distribution import Softmax
from decoding.sampling.draw import BLOCK, one_block, per_block
from decoding.sampling.threshold import cutoff, highest
from decoding.strategies.component import Count, Mass, NonNegative, Positive, Probability
from decoding.strategies.rule import Context, Draw, Logits, Rule, keep

_TOP_H_CANDIDATES = 100


class _Truncation(Rule):
    """It may leave a single token."""


def is_truncation(rule: Rule) -> bool:
    return isinstance(rule, _Truncation)


class Greedy(_Truncation):
    """Keep only the likeliest token; among ties, the one with the lowest id."""

    def __call__(self, logits: Logits) -> Logits:
        # In two levels, since on CPU an argmax over the vocabulary takes ten times as long as a maximum.
        block = per_block(logits, lambda blocks: blocks.max(axis=1)).argmax()
        return keep(logits, jnp.arange(logits.size) == block * BLOCK + one_block(logits, block).argmax())


class TopK(_Truncation):
    """Keep the `k` likeliest tokens (Fan et al., 2018)."""

    k: Count

    def __call__(self, logits: Logits) -> Logits:
        return keep(logits, logits >= cutoff(logits, 1.0, jnp.float32(logits.size - self.k), lambda _: 1.0))


class TopP(_Truncation):
    """Keep the smallest set of likeliest tokens whose probability reaches `p` (Holtzman et al., 2020)."""

    p: Mass

    def __call__(self, logits: Logits) -> Logits:
        softmax = Softmax.of(logits)
        least = cutoff(
            logits, softmax.weights, _spare(self.p) * softmax.total, lambda logit: jnp.exp(logit - softmax.top)
        )
        return keep(logits, logits >= least)


class Typical(_Truncation):
    """Keep the tokens whose surprise is closest to the entropy, until they hold `p` (Meister et al., 2023).

    As in transformers, the likeliest token may be dropped.
    """

    p: Mass

    def __call__(self, logits: Logits) -> Logits:
        softmax = Softmax.of(logits)
        closeness = -jnp.abs(softmax.logprob(logits) + softmax.entropy)
        least = cutoff(
            closeness,
            softmax.weights,
            _spare(self.p) * softmax.total,
            lambda c: softmax.total * jnp.exp(c - softmax.entropy),
        )
        return keep(logits, closeness >= least)


class MinP(_Truncation):
    """Keep tokens at least `p` times as likely as the likeliest (Nguyen et al., 2025)."""

    p: Probability

    def __call__(self, logits: Logits) -> Logits:
        return keep(logits, logits - logits.max() >= jnp.log(self.p))


class Epsilon(_Truncation):
    """Keep tokens of probability `e` or more (Hewitt et al., 2022)."""

    e: Probability

    def __call__(self, logits: Logits) -> Logits:
        return _at_least(logits, Softmax.of(logits), jnp.log(self.e))


class Eta(_Truncation):
    """Keep tokens of probability min(e, sqrt(e) * exp(-entropy)) or more, in nats (Hewitt et al., 2022)."""

    e: Probability

    def __call__(self, logits: Logits) -> Logits:
        softmax = Softmax.of(logits)
        return _at_least(logits, softmax, jnp.minimum(jnp.log(self.e), jnp.log(self.e) / 2 - softmax.entropy))


class TopA(_Truncation):
    """Keep tokens of probability `a` times the square of the highest, or more, as text-generation-webui does."""

    a: NonNegative

    def __call__(self, logits: Logits) -> Logits:
        softmax = Softmax.of(logits)
        return _at_least(logits, softmax, jnp.log(self.a) + 2 * softmax.logprob(softmax.top))


class PLess(_Truncation):
    """Keep tokens at least as likely as the sum of all squared probabilities: plain p-less, not its normalised form."""

    def __call__(self, logits: Logits) -> Logits:
        softmax = Softmax.of(logits)
        return _at_least(logits, softmax, jnp.log(jnp.square(softmax.weights).sum()) - 2 * jnp.log(softmax.total))


class TopNSigma(_Truncation):
    """Keep logits within `n` standard deviations of the highest (Tang et al., 2024).

    As in llama.cpp, the deviation is the population's, over the tokens still allowed. Unlike there, 0 is not "off".
    """

    n: NonNegative

    def __call__(self, logits: Logits) -> Logits:
        centred = logits - logits.max()
        return keep(logits, centred >= -self.n * centred.std(where=logits > -jnp.inf))


class TopH(_Truncation):
    """Keep the likeliest tokens while their terms of the entropy sum to at most `h` of it.

    This is transformers' variant, which works on the renormalised 100 likeliest tokens.
    """

    h: Mass

    def __call__(self, logits: Logits) -> Logits:
        top, _ = highest(logits, _TOP_H_CANDIDATES)
        spent = jnp.cumsum(jax.scipy.special.entr(jax.nn.softmax(top)))
        count = jnp.where(self.h < 1, (spent <= self.h * spent[-1]).sum(), top.size)
        return keep(logits, logits >= top[jnp.maximum(count, 1) - 1])


class Xtc(_Truncation):
    """With `probability`, drop the tokens of probability `threshold` or more, but for the least likely of them.

    This is llama.cpp's "exclude top choices": newlines and end-of-sequence ids get no special treatment.
    """

    threshold: Mass
    probability: Probability = 0.5

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        viable = Softmax.of(logits).logprob(logits) >= jnp.log(self.threshold)
        ceiling = jnp.where(viable, logits, jnp.inf).min()
        return keep(logits, logits <= jnp.where(jax.random.uniform(context.key) < self.probability, ceiling, jnp.inf))


class Mirostat(_Truncation):
    """Steer the mean surprise to `tau` bits: Mirostat 2 (Basu et al., 2021).

    Tokens more surprising than a limit are cut. The limit starts at 2 `tau`, and moves by `eta` times each draw's
    error. As in llama.cpp, a draw's surprise is measured after the cut.
    """

    tau: Positive
    eta: NonNegative = 0.1

    def start(self, context: Context) -> Array:
        return jnp.float32(2 * self.tau)

    def apply(self, logits: Logits, state: Array, context: Context) -> Logits:
        return _at_least(logits, Softmax.of(logits), -state * math.log(2))

    def update(self, state: Array, draw: Draw, context: Context) -> Array:
        return state - self.eta * (-draw.sampler_logprob / math.log(2) - self.tau)


def _at_least(logits: Logits, softmax: Softmax, logprob: Array) -> Logits:
    """Keep the tokens with this log-probability or more, and the likeliest in any case."""
    return keep(logits, logits - softmax.top >= jnp.minimum(logprob + jnp.log(softmax.total), 0))


def _spare(p: float) -> Array:
    """The share of the mass that may be cut if `p` of it must stay. Negative where nothing may be.

    A set whose mass is `p` on paper must still count as reaching it after float32 has rounded the logits and `p`.
    """
    return jnp.where(p < 1, 1 - p + 4e-6 * p * (1 - p) + 6e-8, -1.0)
