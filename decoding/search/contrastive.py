"""The two contrastive methods: against the text's own past, and against a weaker model."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from decoding.batching.batch import Batch, Text, fit_vocabulary, map_slots
from decoding.batching.protocol import LanguageModel
from decoding.batching.reader import Reader, hidden_shape, logits_of, read_new, resized
from decoding.paging.view import View
from decoding.rules.shaping import divide
from decoding.rules.truncation import Greedy
from decoding.sampling.distribution import Softmax
from decoding.sampling.draw import record_choice
from decoding.sampling.threshold import highest
from decoding.search.method import Sampling, Search, needs_plain_draws
from decoding.strategies import chain
from decoding.strategies.component import NonNegative, Probability, Size
from decoding.strategies.rule import Draw, Logits, Rule, keep
from decoding.strategies.strategy import Strategy


class ContrastiveSearch(Search):
    """Among the `k` likeliest tokens, maximise (1 - alpha) * probability - alpha * similarity (Su et al., 2022).

    The similarity is the highest cosine between the candidate's final hidden state and that of any earlier token,
    the prompt's included. The probability is the one after the rules.
    """

    k: Size
    alpha: Probability

    draws_from_distribution: ClassVar[bool] = False

    @property
    def tokens_read(self) -> int:
        """The last winner is read again beside the next candidates, to be stored in its own place."""
        return self.k + 1

    def tokens_spent(self, length: int, accepted: Sequence[bool | None] | None, steps: int | None) -> int | None:
        return length * self.k

    def objection(self, rule: Rule) -> str | None:
        return "it leaves nothing to search" if isinstance(rule, Greedy) else super().objection(rule)

    def reading(self, model: LanguageModel) -> LanguageModel:
        return _Recalling(model)

    def first_carry(self, row: Any) -> Draw:
        """The candidates. A row's first step has none, and only finds them."""
        return _no_candidates(self.k)

    def step(self, readers: Sequence[Reader], batch: Batch, pages: View) -> tuple[Draw, Batch]:
        (reader,) = readers
        tokens = jnp.concatenate([batch.last[:, None], jnp.maximum(batch.carry.token, 0)], axis=1)
        hidden = reader.read(tokens, batch.view(pages, [0] + [1] * self.k, range(self.k + 1)))
        draws, winners = _winners(batch, resized(hidden, len(tokens)))
        return draws, batch._replace(carry=_candidates(batch, draws, reader.logits(winners)))


class _Recalling(NamedTuple):
    """A model with one more layer of pages, for its final hidden states. Each gets its similarity as a last channel."""

    model: LanguageModel

    @property
    def context_length(self) -> int:
        return self.model.context_length

    @property
    def windows(self) -> tuple[int | None, ...]:
        return (*self.model.windows, None)

    def new_pages(self, layer: int, count: int, size: int) -> Any:
        if layer < len(self.model.windows):
            return self.model.new_pages(layer, count, size)
        return jnp.zeros((count, size, hidden_shape(self.model).shape[-1]), jnp.float32)

    def read_new(self, pool: list[Any], tokens: Array, view: View) -> tuple[Array, list[Any]]:
        hidden, layers = read_new(self.model, pool[:-1], tokens, view)
        hidden, units = _with_similarity(hidden, pool[-1], view)
        return hidden, [*layers, units]

    def logits(self, hidden: Array) -> Array:
        return logits_of(self.model, hidden[..., :-1])

    def logits_of(self, hidden: Array) -> Array:
        return self.logits(hidden)


class ContrastiveDecoding(Sampling):
    """Prefer tokens that the model likes more than the `amateur` does (Li et al., 2023).

    This is O'Brien and Lewis's (2023) variant. Tokens at least `alpha` times as likely as the likeliest are scored by
    (1 + beta) * logit - beta * amateur's logit. The best is taken or, at a `temperature` above zero, one is drawn.
    Rules apply to the model's logits, and not to the amateur's.
    """

    amateur: str
    alpha: Probability = 0.1
    beta: NonNegative = 0.5
    temperature: NonNegative = 0.0

    @property
    def helper(self) -> str:
        return self.amateur

    @property
    def draws_at_random(self) -> bool:
        return self.temperature > 0

    def objection(self, rule: Rule) -> str | None:
        if isinstance(rule, Greedy):
            return "it leaves nothing to contrast. The method is greedy already"
        return needs_plain_draws(rule)

    def combine(self, shaped: Logits, *others: Logits) -> Logits:
        expert, amateur = (x - x.max() for x in (shaped, fit_vocabulary(others[0], shaped.size)))
        plausible = (expert >= jnp.log(self.alpha)) & (expert > -jnp.inf)
        return divide(
            keep((1 + self.beta) * expert - self.beta * jnp.where(plausible, amateur, 0), plausible), self.temperature
        )


@functools.cache
def _no_candidates(k: int) -> Draw:
    return jax.device_get(Draw.blank((k,)))


@functools.partial(jax.jit, donate_argnames="units")
def _with_similarity(
    hidden: Float[Array, "rows n width"], units: Float[Array, "pages slots width"], view: View
) -> tuple[Array, Array]:
    """That is the highest cosine with an earlier token. A prompt's tokens come one to a row, and need none."""
    own, table, size = (
        hidden / jnp.linalg.norm(hidden, axis=-1, keepdims=True),
        view.table().pages[: len(hidden)],
        units.shape[1],
    )
    units = view.store(units, own)

    def with_page(number: Array, highest: Array) -> Array:
        page = jnp.take(units, table[:, number], axis=0, mode="clip")
        cosines = jnp.einsum("rnw,rsw->rns", own, page, precision="highest")
        is_earlier = number * size + jnp.arange(size)[None, None] < view.positions[..., None]
        return jnp.maximum(highest, jnp.where(is_earlier, cosines, -1).max(axis=-1))

    highest = jnp.full(hidden.shape[:2], -1, jnp.float32)
    if hidden.shape[1] > 1:
        with jax.named_scope("columns"):
            highest = lax.fori_loop(0, (view.positions.max() - 1) // size + 1, with_page, highest)
    return jnp.concatenate([hidden, highest[..., None]], axis=-1), units


@jax.jit
def _winners(batch: Batch, hidden: Float[Array, "rows n width"]) -> tuple[Draw, Float[Array, "rows width"]]:
    """Each row's draw and its hidden state. One without candidates draws nothing, and keeps that of its last token."""

    def one_row(strategy: Strategy, text: Text, states: chain.States) -> tuple[Array, chain.States]:
        alpha, logprobs = strategy.search.alpha, batch.carry.sampler_logprob[text.slot]
        merits = (1 - alpha) * jnp.exp(logprobs) - alpha * hidden[text.slot, 1:, -1]
        return keep(merits, logprobs > -jnp.inf).argmax().astype(jnp.int32), states

    rows, (winners, _) = jnp.arange(len(hidden)), map_slots(batch, one_row, jnp.int32(0))
    draws = jax.tree.map(lambda leaf: leaf[rows, winners], batch.carry)
    draws = dataclasses.replace(draws, token=jnp.where(batch.active, draws.token, -1))
    return draws, hidden[rows, jnp.where(draws.token < 0, 0, winners + 1)]


@jax.jit
def _candidates(batch: Batch, draws: Draw, logits: Float[Array, "rows vocab"]) -> Draw:
    k = batch.groups[0].search.k

    def one_row(strategy: Strategy, text: Text, states: chain.States) -> tuple[Draw, chain.States]:
        shaped = chain.apply(strategy.rules, logits[text.slot], text.context())
        top, tokens = highest(shaped, k)
        missing = (0, k - len(top))  # a vocabulary may be smaller than k
        top, tokens = jnp.pad(top, missing, constant_values=-jnp.inf), jnp.pad(tokens, missing)
        found = record_choice(logits[text.slot], tokens)
        return dataclasses.replace(found, sampler_logprob=Softmax.of(shaped).logprob(top)), states

    return map_slots(batch.extended(draws.token[:, None]), one_row, Draw.blank((k,)))[0]
