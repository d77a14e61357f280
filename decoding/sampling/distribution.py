"""The softmax of one row's logits, in the forms that rules and the trace need."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from decoding.strategies.rule import Logits

_STRANDS, _SHORTEST_STRAND = 16, 256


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
        gaps = sum_where(weights * (top - logits), weights, lambda weight: weight > 0)
        return cls(top, weights, total, jnp.log(total) + gaps / total)

    def logprob(self, logit: Array) -> Array:
        return logit - self.top - jnp.log(self.total)


def sum_where(weights: ArrayLike, scores: Float[Array, "vocab"], holds: Callable[[Array], Array]) -> Array:
    """Sum the weights of the tokens whose score passes a test.

    On CPU, strands of the vocabulary are first added to each other. XLA fuses that with the test into one loop,
    where a plain sum would store the selected weights first and take over twice as long.
    """
    each, length = jnp.broadcast_to(weights, scores.shape), scores.size // _STRANDS

    def selected(start: int, end: int | None) -> Array:
        return jnp.where(holds(scores[start:end]), each[start:end], 0)

    if length < _SHORTEST_STRAND or jax.default_backend() != "cpu":
        return selected(0, None).sum()
    strands = (selected(n * length, (n + 1) * length) for n in range(1, _STRANDS))
    return sum(strands, selected(0, length)).sum() + selected(_STRANDS * length, None).sum()
