"""The built-in rules. Truncation keeps every token tied with the last one kept, and always at least one."""

import jax.numpy as jnp
from jax import lax

from decoding.rule import Count, Logits, Mass, NonNegative, Rule, keep
from decoding.threshold import cutoff


class Greedy(Rule):
    """Keep only the likeliest token; among ties, the one with the lowest id."""

    def __call__(self, logits: Logits) -> Logits:
        return keep(logits, jnp.arange(logits.size) == logits.argmax())


class Temperature(Rule):
    """Divide the logits by `t`. At zero this is `greedy`."""

    t: NonNegative

    def __call__(self, logits: Logits) -> Logits:
        return lax.cond(self.t > 0, lambda x: x / self.t, Greedy(), logits)


class TopK(Rule):
    """Keep the `k` likeliest tokens (Fan et al., 2018)."""

    k: Count

    def __call__(self, logits: Logits) -> Logits:
        return keep(logits, logits >= cutoff(logits, 1.0, jnp.float32(logits.size - self.k), lambda _: 1.0))


class TopP(Rule):
    """Keep the smallest set of likeliest tokens whose probability reaches `p` (Holtzman et al., 2020)."""

    p: Mass

    def __call__(self, logits: Logits) -> Logits:
        top = logits.max()
        weights = jnp.exp(logits - top)
        # A set whose mass is p on paper must count as reaching p after float32 has rounded the logits and p.
        slack = 4e-6 * self.p * (1 - self.p) + 6e-8
        allowance = jnp.where(self.p < 1, (1 - self.p + slack) * weights.sum(), -1.0)
        return keep(logits, logits >= cutoff(logits, weights, allowance, lambda logit: jnp.exp(logit - top)))


BUILTIN: dict[str, type[Rule]] = {rule.name: rule for rule in (Greedy, Temperature, TopK, TopP)}
