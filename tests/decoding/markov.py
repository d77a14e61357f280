"""The smallest model that offers the protocol: the next token depends on the last one alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Markov(NamedTuple):
    logits: jax.Array

    @property
    def context_length(self):
        return 1000

    def prefill(self, tokens, lengths):
        return self.logits[tokens[jnp.arange(len(tokens)), lengths - 1]], lengths

    def new_cache(self, prefix, copies, slots):
        return jnp.zeros((len(prefix) * copies, slots), jnp.int32)

    def step(self, prefix, cache, tokens, index):
        # Reading the first token back through the cache makes its growth matter.
        cache = cache.at[:, index].set(tokens.reshape(-1) + 1)
        lost = jnp.where((cache[:, 0].reshape(*tokens.shape, 1) == 0) | (index >= cache.shape[1]), jnp.nan, 0.0)
        return self.logits[tokens] + lost, cache


def random_markov(vocabulary, seed=0):
    return Markov(jnp.asarray(np.random.default_rng(seed).normal(size=(vocabulary, vocabulary)), jnp.float32))


class LookaheadMarkov(NamedTuple):
    """The same, for the methods that look ahead. A token's hidden state is its row of logits."""

    table: jax.Array
    context_length = 1000

    def prefill(self, tokens, lengths):
        return Markov(self.table).prefill(tokens, lengths)[0], self.table[tokens]

    def new_cache(self, prefix, copies, slots):
        return ()

    def step(self, prefix, cache, tokens, index):
        return self.table[tokens], cache

    def propose(self, prefix, cache, tokens, index, *, in_sequence):
        return self.table[tokens], ()

    def commit(self, cache, pending, index):
        return cache

    def logits(self, hidden):
        return hidden

    def prompt_states(self, prefix):
        return prefix
