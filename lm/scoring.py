"""What a model makes of given text: its log-probabilities, and its features."""

import collections
from collections.abc import Iterator, Sequence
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
    for index in (index for index, prompt in enumerate(prompts) if not len(prompt)):
        raise ModelError(f"text {index} has an empty prompt, so nothing predicts its first token")
    results: dict[int, Scores] = {}
    for batch, tokens in _passes(model, texts):
        scored = np.zeros(tokens.shape, bool)
        for row, index in enumerate(batch):
            scored[row, len(prompts[index]) : len(texts[index])] = True
        values = np.split(_score_pass(model, tokens, scored), np.cumsum(scored.sum(axis=1)), axis=1)
        results |= {index: Scores(*own) for index, own in zip(batch, values, strict=False)}
    return [results[index] for index in range(len(texts))]


def features(model: Transformer, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
    """The final hidden state at each text's last token, as [texts, width]."""
    results = np.empty((len(texts), model.architecture.width), np.float32)
    for batch, tokens in _passes(model, texts):
        ends = [row * tokens.shape[1] + len(texts[index]) - 1 for row, index in enumerate(batch)]
        results[batch] = np.asarray(_hidden(model, tokens))[ends]
    return results


def _passes(model: Transformer, texts: Sequence[Sequence[int]]) -> Iterator[tuple[list[int], NDArray[np.int32]]]:
    """Batches of texts of about one length: their positions in `texts`, and their ids, padded."""
    by_width = collections.defaultdict(list)
    for index, text in enumerate(texts):
        if not 0 < len(text) <= model.context_length:
            raise ModelError(f"text {index} has {len(text)} tokens, and the context is {model.context_length}")
        if not 0 <= min(text) <= max(text) < model.architecture.vocab_size:
            raise ModelError(f"text {index} holds a token id outside 0 to {model.architecture.vocab_size - 1}")
        by_width[_round_up(len(text))].append(index)
    for width, members in by_width.items():
        # A power of two, so that calls with other numbers of texts meet the same shapes.
        rows = 1 << min((len(members) - 1).bit_length(), max(1, TOKENS_PER_PASS // width).bit_length() - 1)
        for start in range(0, len(members), rows):
            batch, tokens = members[start : start + rows], np.zeros((rows, width), np.int32)
            for row, index in enumerate(batch):
                tokens[row, : len(texts[index])] = texts[index]
            yield batch, tokens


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
