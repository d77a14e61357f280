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
from lm.model.transformer import TOKENS_PER_PASS, Transformer

# Logits exist for this many positions at a time: 51 MB for GPT-2, against 412 MB for a whole pass.
POSITIONS_AT_ONCE = 256


class Scores(NamedTuple):
    """One value for each token of a continuation, in nats."""

    logprobs: NDArray[np.float32]
    entropy: NDArray[np.float32]
    """Of the distribution that the token came from."""


def score(model: Transformer, prompts: Sequence[Sequence[int]], continuations: Sequence[Sequence[int]]) -> list[Scores]:
    """Score each continuation, given its prompt."""
    texts = [[*prompt, *continuation] for prompt, continuation in zip(prompts, continuations, strict=True)]
    if empty := [index for index, prompt in enumerate(prompts) if not len(prompt)]:
        raise ModelError(f"text {empty[0]} has an empty prompt, so nothing predicts its first token")
    results: dict[int, Scores] = {}
    for reader, batch, tokens in _passes(model, texts):
        scored = np.zeros(tokens.shape, bool)
        for row, index in enumerate(batch):
            scored[row, len(prompts[index]) : len(texts[index])] = True
        values = np.split(_score_pass(reader, tokens, scored), np.cumsum(scored.sum(axis=1)), axis=1)
        results |= {index: Scores(*pair) for index, pair in zip(batch, values, strict=False)}
    return [results[index] for index in range(len(texts))]


def features(model: Transformer, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
    """The final hidden state at each text's last token, as [texts, width]."""
    results = np.empty((len(texts), model.architecture.state_width), np.float32)
    for reader, batch, tokens in _passes(model, texts):
        ends = np.zeros(len(tokens), np.int32)
        ends[: len(batch)] = [len(texts[index]) - 1 for index in batch]
        results[batch] = np.asarray(_last_states(hidden_states(reader, tokens), ends))[: len(batch)]
    return results


def _passes(
    model: Transformer, texts: Sequence[Sequence[int]]
) -> Iterator[tuple[Transformer, list[int], NDArray[np.int32]]]:
    """Batches of texts of about one length: the model for it, their positions in `texts`, and their ids, padded."""
    by_width = collections.defaultdict(list)
    for index, text in enumerate(texts):
        if not 0 < len(text) <= model.context_length:
            raise ModelError(f"text {index} has {len(text)} tokens, and the context is {model.context_length}")
        if not 0 <= min(text) <= max(text) < model.architecture.vocab_size:
            raise ModelError(f"text {index} holds a token id outside 0 to {model.architecture.vocab_size - 1}")
        by_width[padded_width(len(text)), len(text) > (model.architecture.short_length or 0)].append(index)
    for (width, _), members in by_width.items():
        reader = model.for_lengths(len(texts[members[0]]), len(texts[members[0]]))
        shards = model.placement.row_shards
        rows = shards * texts_per_pass(-(-len(members) // shards), width)
        for start in range(0, len(members), rows):
            batch, tokens = members[start : start + rows], np.zeros((rows, width), np.int32)
            for row, index in enumerate(batch):
                tokens[row, : len(texts[index])] = texts[index]
            yield reader, batch, tokens


def texts_per_pass(count: int, width: int) -> int:
    """On one device. It is a power of two, so that calls with other numbers of texts meet the same shapes."""
    return 1 << min((count - 1).bit_length(), max(1, TOKENS_PER_PASS // width).bit_length() - 1)


def padded_width(length: int) -> int:
    """One of four widths to each doubling, so that texts of many lengths need few compilations."""
    step = max(64, 2 ** (length.bit_length() - 3))
    return max(1, -(-length // step)) * step


def _score_pass(model: Transformer, tokens: NDArray[np.int32], scored: NDArray[np.bool_]) -> NDArray[np.float32]:
    """The log-probability and the entropy, as two rows, at each token that `scored` marks.

    Each group of devices has a share of the texts, and works through the marked tokens of that share.
    """
    hidden, shards = hidden_states(model, tokens), model.placement.row_shards
    marked = [np.flatnonzero(share) for share in np.split(scored, shards)]
    pieces = max(1, -(-max(map(len, marked)) // POSITIONS_AT_ONCE))
    # [shards, pieces * POSITIONS_AT_ONCE], counted through a share's tokens
    places = np.stack(
        [np.pad(positions, (0, pieces * POSITIONS_AT_ONCE - len(positions)), constant_values=1) for positions in marked]
    )
    targets = np.take_along_axis(tokens.reshape(shards, -1), places, axis=1)
    pairs = zip(np.hsplit(places.astype(np.int32), pieces), np.hsplit(targets, pieces), strict=True)
    values = np.concatenate([scores_at(model, hidden, at - 1, ids) for at, ids in pairs], axis=2)
    return np.concatenate([share[:, : len(positions)] for share, positions in zip(values, marked, strict=True)], axis=1)


@jax.jit
def hidden_states(model: Transformer, tokens: Int[Array, "rows width"]) -> Float[Array, "rows width channels"]:
    return model.placement.by_rows(lambda model, tokens: model.read(tokens), model, tokens)


@jax.jit
def scores_at(
    model: Transformer,
    hidden: Float[Array, "rows width channels"],
    places: Int[Array, "shards n"],
    targets: Int[Array, "shards n"],
) -> Float[Array, "shards 2 n"]:
    """The log-probability of each target, and the entropy, after the token at its place."""

    def of_share(model: Transformer, hidden: Array, places: Array, targets: Array) -> Array:
        logprobs = jax.nn.log_softmax(model.logits(jax.lax.collapse(hidden, 0, 2)[places[0]]))
        entropy = -(jnp.exp(logprobs) * logprobs).sum(axis=1)
        return jnp.stack([logprobs[jnp.arange(targets.size), targets[0]], entropy])[None]

    return model.placement.by_rows(of_share, model, hidden, places, targets)


@jax.jit
def _last_states(
    hidden: Float[Array, "rows width channels"], ends: Int[Array, "rows"]
) -> Float[Array, "rows channels"]:
    return jax.vmap(lambda states, end: states[end])(hidden, ends)
