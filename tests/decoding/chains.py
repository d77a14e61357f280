"""Applies a strategy's rules to given logits, outside the loop."""

import jax
import numpy as np

from decoding import Context, Vocabulary, parse
from decoding.strategies import chain


class Letters:
    """Token i is the i-th of these texts."""

    texts = ("a", "b", "c", "d", ":", "x\n", "f", "g")

    def encode(self, text):
        return [self.texts.index(character) for character in text]

    def decode(self, ids, after=()):
        return "".join(self.texts[i] for i in ids)


@jax.jit
def _apply(rules, logits, context):
    return chain.apply(rules, logits, context, chain.start(rules, context))


def shaped(expression, logits, prompt=(0,), generated=(), eos_ids=(7,), seed=0):
    tokens = np.full(80, -1, np.int32)
    tokens[: len(prompt) + len(generated)] = [*prompt, *generated]
    context = Context(jax.random.key(seed), len(generated), tokens, len(prompt), np.array(eos_ids, np.int32))
    rules = chain.bind(parse(expression)[0].rules, Vocabulary(len(logits), Letters()))
    return np.asarray(_apply(rules, np.asarray(logits, np.float32), context))


def kept(expression, logits, **context):
    return shaped(expression, logits, **context) > -np.inf
