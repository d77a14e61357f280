"""The model's log-probabilities of given text."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from lm.errors import ModelError
from lm.transformer import TOKENS_PER_PASS, Transformer

# Logits exist for this many positions at a time: 51 MB for GPT-2, against 412 MB for a whole pass.
_POSITIONS_AT_ONCE = 256


class Scores(NamedTuple):
    """One value for each token of a continuation, in nats."""

    logprobs: NDArray[np.float32]
    entropy: NDArray[np.float32]
    """Of the distribution that the token came from."""


def score(model: Transformer, prompts: Sequence[Sequence[int]], continuations: Sequence[Sequence[int]]) -> list[Scores]:
    """Score each continuation, given its prompt."""
    texts = [[*prompt, *continuation] for prompt, continuation in zip(prompts, continuations, strict=True)]
    for index, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
        if not len(prompt):
            raise ModelError(f"text {index} has an empty prompt, so nothing predicts its first token")
        if len(text) > model.context_length:
            raise ModelError(f"text {index} has {len(text)} tokens, and the context is {model.context_length}")
        if not 0 <= min(text) <= max(text) < model.architecture.vocab_size:
            raise ModelError(f"text {index} holds a token id outside 0 to {model.architecture.vocab_size - 1}")

    results: dict[int, Scores] = {}
    by_width = collections.defaultdict(list)
    for index, text in enumerate(texts):
        by_width[_round_up(len(text))].append(index)
    for width, members in by_width.items():
        batches = np.array_split(members, min(len(members), -(-len(members) * width // TOKENS_PER_PASS)))
        for batch in batches:
            tokens, scored = np.zeros((len(batches[0]), width), np.int32), np.zeros((len(batches[0]), width), bool)
            for row, index in enumerate(batch):
                tokens[row, : len(texts[index])] = texts[index]
                scored[row, len(prompts[index]) : len(texts[index])] = True
            values = np.split(_score_pass(model, tokens, scored), np.cumsum(scored.sum(axis=1)), axis=1)
            results |= {index: Scores(*own) for index, own in zip(batch, values, strict=False)}
    return [results[index] for index in range(len(texts))]


def _round_up(length: int) -> int:
    """One of four widths to each doubling, so that texts of many lengths need few compilations."""
    step = max(64, 2 ** (length.bit_length() - 3))
    return max(1, -(-length // step)) * step


def _score_pass(model: Transformer, tokens: NDArray[np.int32], scored: NDArray[np.bool_]) -> NDArray[np.float32]:
    """The log-probability and the entropy, as two rows, at each token that `scored` marks."""
    hidden = _hidden(model, tokens)
    marked = np.flatnonzero(scored)
    chunks = np.pad(marked, (0, _POSITIONS_AT_ONCE - len(marked) % _POSITIONS_AT_ONCE), constant_values=1)
    values = [_at(model, hidden[at - 1], tokens.flat[at]) for at in chunks.reshape(-1, _POSITIONS_AT_ONCE)]
    return np.concatenate(values, axis=1)[:, : len(marked)]


@jax.jit
def _hidden(model: Transformer, tokens: Int[Array, "rows width"]) -> Float[Array, "positions channels"]:
    return model.read(tokens)[0].reshape(tokens.size, -1)


@jax.jit
def _at(model: Transformer, hidden: Float[Array, "n channels"], targets: Int[Array, "n"]) -> Float[Array, "2 n"]:
    logprobs = jax.nn.log_softmax(model.logits(hidden))
    return jnp.stack([logprobs[jnp.arange(targets.size), targets], -(jnp.exp(logprobs) * logprobs).sum(axis=1)])
