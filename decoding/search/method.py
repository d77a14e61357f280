"""The interface of a search method, and the one that applies when none is written: a draw for each token."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Array, Float

from decoding.batching.batch import Batch, Text, map_slots
from decoding.batching.protocol import LanguageModel, LayeredModel
from decoding.batching.reader import Reader
from decoding.batching.rows import RECORD, Endings, as_records
from decoding.errors import StrategyError
from decoding.paging.pool import NOWHERE
from decoding.paging.scheduler import Branch, Stream
from decoding.paging.view import View
from decoding.rules.shaping import Temperature
from decoding.rules.truncation import Greedy, Xtc
from decoding.sampling.draw import sample
from decoding.strategies import chain
from decoding.strategies.component import Component
from decoding.strategies.rule import Context, Draw, Logits, Rule
from decoding.strategies.strategy import Strategy


class Search(Component):
    """Takes a step on the device, and tells the scheduler what came of it."""

    draws_from_distribution: ClassVar[bool] = True
    """Whether tokens come from a distribution, which gives the sampler's columns of the trace a meaning."""
    is_scanned: ClassVar[bool] = True
    """Whether a step gives each row's next draws, so that a compiled call can take several."""
    depends_on_cap: ClassVar[bool] = False
    """Whether a higher `max_new_tokens` can change a text's earlier tokens."""

    @property
    def contexts(self) -> tuple[str, ...]:
        """The templates of other prompts that a row's tokens continue too."""
        return ()

    @property
    def helper(self) -> str | None:
        """The name of a second model that the method needs."""
        return None

    @property
    def draws_at_random(self) -> bool:
        return self.draws_from_distribution

    @property
    def beams(self) -> int:
        """The most texts that a row has at once."""
        return 1

    @property
    def candidates(self) -> int:
        """How many plain samples it chooses among, outside the loop. 0 for a method that works inside it."""
        return 0

    @property
    def most_streams(self) -> int:
        return NOWHERE

    @property
    def reach(self) -> int:
        """The most tokens that one step adds to a row."""
        return 1

    @property
    def tokens_read(self) -> int:
        """How many tokens of one text go through the model at once."""
        return self.reach

    def tokens_spent(self, length: int, accepted: Sequence[bool | None] | None, steps: int | None) -> int | None:
        """How many tokens went through a model for a text of `length` tokens. None if that takes what is not known.

        `accepted` is the text's column of that name, and `steps` is how long its search went on.
        """
        return length * (1 + bool(self.helper) + len(self.contexts))

    def objection(self, rule: Rule) -> str | None:
        """Why `rule` has no meaning under this method, if it has none."""
        if rule.stateful:
            return "the method weighs tokens that are never drawn, and the rule learns from draws"
        return needs_plain_draws(rule)

    def is_random(self, rules: Sequence[Rule]) -> bool:
        """Whether the seed can matter under these built-in rules."""
        if any(isinstance(rule, Xtc) for rule in rules):
            return True
        is_greedy = any(isinstance(rule, Greedy) or rule == Temperature(0) for rule in rules)
        return self.draws_at_random and not is_greedy

    def reading(self, model: LanguageModel) -> LanguageModel:
        """The model as this method needs it."""
        return model

    def first_carry(self, row: Any) -> Any:
        """What the method carries from step to step in a slot, as NumPy values."""
        return None

    def step(self, readers: Sequence[Reader], batch: Batch, pages: View) -> tuple[Any, Batch]:
        """Return each slot's result, and the batch with its new states and carry.

        An accelerator compiles all of this. A CPU calls it as it is, so its parts are compiled by themselves.
        """
        raise NotImplementedError

    def settle(self, streams: Sequence[Stream], results: Any, endings: Endings) -> list[list[Branch]]:
        """Take in a call's results, which start with [slots, steps]. Here they are draws, with -1 for no token."""
        records = as_records(results).reshape(len(results.token), -1)
        records = np.take_along_axis(records, np.argsort(records["token"] < 0, axis=1, kind="stable"), axis=1)
        is_sound = ~np.isnan(records["entropy"]) & np.isfinite(records["sampler_logprob"])
        counts, sound = (records["token"] >= 0).sum(axis=1).tolist(), is_sound.cumprod(axis=1).sum(axis=1).tolist()
        tokens, slots, outcomes = records["token"].tolist(), itertools.count(), []
        for stream in streams:
            going_on, found = collections.defaultdict(list), dict[Any, Any]()
            for row, slot in zip(stream.rows, slots, strict=False):
                own = tokens[slot][: min(counts[slot], sound[slot])]
                if (key := (*own, row.fewest)) not in found:
                    found[key] = endings.find(stream.sequences[0], own, row.fewest)
                kept, row.finish_reason = found[key]
                row.trace += records[slot, :kept].tobytes()
                row.steps = len(row.trace) // RECORD.itemsize
                if not row.finish_reason:
                    if sound[slot] < counts[slot]:
                        raise row.fault(records["entropy"][slot, kept])
                    going_on[key[:-1]].append(row)
            outcomes.append([Branch(rows, [(of, own) for of in stream.sequences]) for own, rows in going_on.items()])
        return outcomes


class Sampling(Search):
    """Apply each row's rules, and draw. Rows whose contexts are still equal share a stream."""

    def objection(self, rule: Rule) -> str | None:
        return None

    def consult(self, context: Context, logits: Array, *others: Logits) -> tuple[Context, Logits]:
        """What one row's rules are given, out of what the models gave."""
        return context, logits

    def combine(self, shaped: Logits, *others: Logits) -> Logits:
        """One row's final logits, from what its rules gave and the logits of any second model."""
        return shaped

    def draw(self, logits: Logits, shaped: Logits, context: Context) -> Draw:
        return sample(logits, shaped, context)

    def step(self, readers: Sequence[Reader], batch: Batch, pages: View) -> tuple[Any, Batch]:
        logits = [reader.logits(reader.read(batch.last[:, None], batch.view(pages))) for reader in readers]
        draws, states = _draw(batch, logits)
        return draws, batch._replace(states=states)


class Consulting(Sampling):
    """Sampling for a chain that reads the logits of another context, or of early layers. It is not in the notation."""

    contexts: tuple[str, ...] = ()
    """The rule's `other_context`, if there is one."""
    layers: str | tuple[int, ...] = ()

    def reading(self, model: Any) -> LanguageModel:
        return model.with_exits(self.exits) if self.layers else model

    def consult(self, context: Context, logits: Array, *others: Logits) -> tuple[Context, Logits]:
        by_layer = logits.reshape(len(self.layers) + 1, -1)
        other = others[0][-by_layer.shape[1] :] if others else None  # it may have early layers' logits too
        layers = by_layer if self.layers else None
        return dataclasses.replace(context, other_logits=other, layer_logits=layers), by_layer[-1]

    @property
    def exits(self) -> tuple[int, ...]:
        """The layers, once `on` has made numbers of them."""
        return tuple(map(int, self.layers))

    def on(self, model: LanguageModel) -> "Consulting":
        """With the layers as numbers. The buckets are those of transformers' DoLa."""
        if not self.layers:
            return self
        if not isinstance(model, LayeredModel):
            raise StrategyError("a rule that reads early layers needs a model of decodelab's own")
        depth, layers = len(model.windows), self.layers
        if layers == "low":  # a tied head would only give back the last token from its embedding
            first = min(2, depth - 1) if model.has_tied_head else 0
            layers = tuple(range(first, min(20, depth // 2), 2)) or (first,)
        elif layers == "high":
            layers = tuple(range(max(depth // 2, depth - 20), depth, 2))
        if isinstance(layers, str) or not all(0 <= layer < depth for layer in layers):
            raise StrategyError(f"the early layers must be 'low', 'high', or from 0 to {depth - 1}, not {layers!r}")
        return dataclasses.replace(self, layers=layers)


def method_of(strategy: Strategy) -> Any:
    return strategy.search or sampling_for(strategy.rules)


def sampling_for(rules: Sequence[Rule]) -> Sampling:
    contexts = tuple(rule.other_context for rule in rules if rule.other_context is not None)
    layers = next((rule.early_layers for rule in rules if rule.early_layers is not None), ())
    return Consulting(contexts, layers) if contexts or layers else Sampling()


def other_contexts(strategies: Iterable[Strategy]) -> list[str]:
    """The templates that their rules ask for."""
    asked = (rule.other_context for strategy in strategies for rule in strategy.rules)
    return list(dict.fromkeys(template for template in asked if template is not None))


def needs_plain_draws(rule: Rule) -> str | None:
    asks = rule.other_context is not None or rule.early_layers is not None
    return "the method does not follow another context, or early layers" if asks else None


def choose(
    strategy: Strategy, context: Context, states: chain.States, logits: Logits, *others: Logits
) -> tuple[Draw, chain.States]:
    """Apply one row's rules and draw its token. `others` are the logits of a second model."""
    method = method_of(strategy)
    context, logits = method.consult(context, logits, *others)
    shaped = method.combine(chain.apply(strategy.rules, logits, context, states), *others)
    draw = method.draw(logits, shaped, context)
    return draw, chain.update(strategy.rules, states, draw, context)


@jax.jit
def _draw(batch: Batch, logits: Sequence[Float[Array, "sequences 1 vocab"]]) -> tuple[Draw, tuple[chain.States, ...]]:
    """`logits` are each model's."""

    def one_row(strategy: Strategy, text: Text, states: chain.States) -> tuple[Draw, chain.States]:
        contexts = range(1 + len(method_of(strategy).contexts))
        given = [of_model[text.sequence + number, 0] for of_model in logits for number in contexts]
        return choose(strategy, text.context(), states, *given)

    return map_slots(batch, one_row, Draw.blank(()))
