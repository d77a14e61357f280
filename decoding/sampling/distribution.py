"""The softmax of one row's logits, in the forms that rules and the trace need."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from decoding.strategies.rule import Logits

_STRANDS, _SHORTEST_STRAND, _LINE = 16, 256, 16


class Softmax(NamedTuple):
    top: Float[Array, ""]
    """The highest logit."""
    weights: Float[Array, "vocab"]
    """The probabilities, relative to the highest."""
    total: Float[Array, ""]
    entropy: Float[Array, ""]
    """In nats."""

    @classmethod
    def of(cls, logits: Logits) -> "Softmax":
        top = logits.max()
        weights = jnp.exp(logits - top)
        total = weights.sum()
        gaps = _total(lambda weight, logit: jnp.where(weight > 0, weight * (top - logit), 0), weights, logits)
        return cls(top, weights, total, jnp.log(total) + gaps / total)

    def logprob(self, logit: Array) -> Array:
        return logit - self.top - jnp.log(self.total)


def sum_where(weights: ArrayLike, scores: Float[Array, "vocab"], holds: Callable[[Array], Array]) -> Array:
    """Sum the weights of the tokens whose score passes a test."""
    return _total(
        lambda weight, score: jnp.where(holds(score), weight, 0), jnp.broadcast_to(weights, scores.shape), scores
    )


def _total(term: Callable[..., Array], *arrays: Float[Array, "vocab"]) -> Array:
    """The sum of a term for each token.

    On CPU, strands of the vocabulary are first added to each other. XLA fuses that with the terms into one loop,
    where a plain sum would store the terms first and take over twice as long.
    """
    # An odd number of cache lines, or all strands would compete for the same few places in the cache.
    length = ((arrays[0].size // (_STRANDS * _LINE) - 1) | 1) * _LINE

    def terms(start: int, end: int | None) -> Array:
        return term(*(array[start:end] for array in arrays))

    if length < _SHORTEST_STRAND or jax.default_backend() != "cpu":
        return terms(0, None).sum()
    strands = (terms(n * length, (n + 1) * length) for n in range(1, _STRANDS))
    return sum(strands, terms(0, length)).sum() + terms(_STRANDS * length, None).sum()
