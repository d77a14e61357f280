"""Sampling with one token swapped, to see how much hangs on it. It serves a probe, and is not in the notation."""

import jax
import jax.numpy as jnp

from decoding.sampling.draw import record_choice
from decoding.search.method import Sampling
from decoding.strategies.rule import Context, Draw, Logits


class Fork(Sampling):
    """At step `at`, take the model's likeliest token other than the one drawn or an end-of-sequence id.

    Every other step draws with the random numbers that it has without the fork. -1 never forks.
    """

    at: int

    def draw(self, logits: Logits, shaped: Logits, context: Context) -> Draw:
        drawn = super().draw(logits, shaped, context)
        others = logits.at[drawn.token].set(-jnp.inf).at[context.eos_ids].set(-jnp.inf)
        forced = record_choice(logits, others.argmax().astype(drawn.token.dtype))
        return jax.tree.map(lambda a, b: jnp.where(context.step == self.at, a, b), forced, drawn)
