"""Rules that reshape the distribution without reading the text."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from decoding.errors import StrategyError
from decoding.rules.truncation import Greedy
from decoding.sampling.distribution import Softmax
from decoding.strategies.component import NonNegative, Positive
from decoding.strategies.rule import Logits, Rule
from decoding.strategies.vocabulary import Vocabulary


class Temperature(Rule):
    """Divide the logits by `t`. At zero this is `greedy`."""

    t: NonNegative

    def __call__(self, logits: Logits) -> Logits:
        return divide(logits, self.t)


class DynamicTemperature(Rule):
    """A temperature from `low` to `high` that rises with the entropy, as in llama.cpp.

    It is low + (high - low) * (entropy / log n) ** exponent, where n tokens are still allowed.
    """

    low: NonNegative
    high: NonNegative
    exponent: Positive = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low > self.high:
            raise StrategyError(f"{self.name}: low must be at most high, not {self.low} and {self.high}")

    def __call__(self, logits: Logits) -> Logits:
        spread = Softmax.of(logits).entropy / jnp.log(jnp.maximum(2, (logits > -jnp.inf).sum()))
        t = self.low + (self.high - self.low) * jnp.clip(spread, 0, 1) ** self.exponent
        return divide(logits, jnp.where(t < 1e-20, 0, t))  # dividing by less could overflow


class LogitBias(Rule):
    """Add to the logits of tokens, given by id or by exact text: logit_bias({50256: -100, " the": 2})."""

    bias: dict[int | str, float]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.bias or any(type(token) not in (int, str) for token in self.bias):
            raise StrategyError(f"{self.name} needs one or more token ids or texts, like {{50256: -100, ' the': 2}}")

    def bind(self, vocabulary: Vocabulary) -> Rule:
        pairs = [(index, amount) for token, amount in self.bias.items() for index in vocabulary.find(token)]
        ids, amounts = zip(*pairs, strict=True)
        if len(set(ids)) < len(ids):
            raise StrategyError(f"{self.label} names a token twice")
        return _BiasById(jnp.array(ids), jnp.array(amounts))


class _BiasById(Rule):
    ids: jax.Array
    amounts: jax.Array

    def __call__(self, logits: Logits) -> Logits:
        return logits.at[self.ids].add(self.amounts)


def divide(logits: Logits, temperature: ArrayLike) -> Logits:
    """Apply a temperature, which may be zero."""
    return lax.cond(jnp.greater(temperature, 0), lambda x: x / temperature, Greedy(), logits)
