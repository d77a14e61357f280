"""The softmax of one row's logits, in the forms that rules and the trace need."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from decoding.rule import Logits

_UNDERFLOW = -200.0  # exp of this is zero in float32; flooring -inf to it avoids 0 * inf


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
        return cls(
            top, weights, total, jnp.log(total) - (weights * jnp.maximum(logits - top, _UNDERFLOW)).sum() / total
        )

    def logprob(self, logit: Array) -> Array:
        return logit - self.top - jnp.log(self.total)
