"""The smallest models that offer the protocol."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Markov(NamedTuple):
    """The next token depends on the last one alone, so it needs no pages. A hidden state is a row of logits."""

    table: jax.Array
    context_length = 1000
    windows = ()

    def read_new(self, pool, tokens, view):
        return jnp.asarray(self.table)[tokens], pool

    def logits(self, hidden):
        return hidden


class Summing(Markov):
    """The next token depends on a sum over all earlier ones, so a row that reads a wrong page goes astray."""

    windows = (None,)

    def new_pages(self, layer, count, size):
        return jnp.zeros((count, size), jnp.int32)

    def read_new(self, pool, tokens, view):
        pages = view.store(pool[0], tokens * (view.positions + 1), self.windows[0])
        entries, is_seen = view.gather(pages, self.windows[0])
        return self.table[jnp.where(is_seen, entries[:, None], 0).sum(axis=2) % len(self.table)], [pages]


def random_markov(vocabulary, seed=0):
    return Markov(jnp.asarray(np.random.default_rng(seed).normal(size=(vocabulary, vocabulary)), jnp.float32))
