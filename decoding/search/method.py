"""The interface of a search method, and the one that applies when none is written: a draw for each token."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from decoding.batching.batch import Batch, State, columns_of, emit, feed, map_rows
from decoding.batching.protocol import LanguageModel, LayeredModel, PagedModel
from decoding.batching.sharding import RowSharding
from decoding.errors import StrategyError
from decoding.rules.shaping import Temperature
from decoding.rules.truncation import Greedy, Xtc
from decoding.sampling.draw import sample
from decoding.strategies import chain
from decoding.strategies.component import Component
from decoding.strategies.rule import Context, Draw, Logits, Rule
from decoding.strategies.strategy import Strategy

# A lean step takes about twice as long to compile as a plain one, which a smaller batch does not repay.
_TOKENS_FOR_LEAN_STEPS = 6000


class Search(Component):
    """Advances a batch inside the loop. Each traced parameter has one value a copy."""

    draws_from_distribution: ClassVar[bool] = True
    """Whether tokens come from a distribution, which gives the sampler's columns of the trace a meaning."""
    looks_ahead: ClassVar[bool] = False
    """Whether the models must offer `LookaheadModel`."""
    depends_on_cap: ClassVar[bool] = False
    """Whether a higher `max_new_tokens` can change a text's earlier tokens."""

    @property
    def helper(self) -> str | None:
        """The name of a second model that the method needs."""
        return None

    @property
    def draws_at_random(self) -> bool:
        return self.draws_from_distribution

    @property
    def beams(self) -> int:
        """Rows of the model's cache for each copy."""
        return 1

    @property
    def candidates(self) -> int:
        """How many plain samples it chooses among, outside the loop. 0 for a method that works inside it."""
        return 0

    @property
    def cost(self) -> int:
        """About how many plain rows one copy is worth in memory."""
        return self.beams * (2 if self.helper or self.looks_ahead else 1)

    @property
    def reach(self) -> int:
        """The most tokens that one step adds to a row."""
        return 1

    @property
    def tokens_read(self) -> int:
        """How many tokens of one copy go through the model at once."""
        return self.beams * self.reach

    def tokens_spent(self, length: int, accepted: Sequence[bool | None] | None, steps: int | None) -> int | None:
        """How many tokens went through a model for a text of `length` tokens. None if that takes what is not known.

        `accepted` is the text's column of that name, and `steps` is how long its search went on.
        """
        return length * (2 if self.helper else self.tokens_read)

    def objection(self, rule: Rule) -> str | None:
        """Why `rule` has no meaning under this method, if it has none."""
        if rule.stateful:
            return "the method weighs tokens that are never drawn, and the rule learns from draws"
        return needs_plain_draws(rule)

    def is_lean(self, models: Sequence[LanguageModel], sharding: RowSharding, tokens: int) -> bool:
        """Whether a batch of up to so many new `tokens` takes `PagedModel.lean_step`.

        It then needs neither compaction nor a cache in stages.
        """
        return False

    def is_random(self, rules: Sequence[Rule]) -> bool:
        """Whether the seed can matter under these built-in rules."""
        if any(isinstance(rule, Xtc) for rule in rules):
            return True
        is_greedy = any(isinstance(rule, Greedy) or rule == Temperature(0) for rule in rules)
        return self.draws_at_random and not is_greedy

    def start(self, batch: Batch, state: State) -> State:
        """Fill in `state.method_state`."""
        raise NotImplementedError

    def step(self, batch: Batch, state: State) -> State:
        raise NotImplementedError


class _SamplingState(NamedTuple):
    logits: tuple[Float[Array, "prompts copies vocab"], ...]
    """For the next token, from each model."""
    rule_states: tuple[chain.States, ...]
    """For each group."""
    leaders: Int[Array, "prompts copies"] | None
    """None unless the batch takes lean steps."""


class Sampling(Search):
    """Apply each row's rules, and draw. Only this method lets one batch hold chains of several structures."""

    def objection(self, rule: Rule) -> str | None:
        return None

    def is_lean(self, models: Sequence[LanguageModel], sharding: RowSharding, tokens: int) -> bool:
        offered = all(isinstance(model, PagedModel) and model.has_lean_step for model in models)
        return offered and sharding.is_serial and tokens >= _TOKENS_FOR_LEAN_STEPS

    def consult(self, context: Context, logits: Array, *others: Logits) -> tuple[Context, Logits]:
        """What one row's rules are given, out of what the models gave."""
        return context, logits

    def combine(self, shaped: Logits, *others: Logits) -> Logits:
        """One row's final logits, from what its rules gave and the logits of any second model."""
        return shaped

    def draw(self, logits: Logits, shaped: Logits, context: Context) -> Draw:
        return sample(logits, shaped, context)

    def start(self, batch: Batch, state: State) -> State:
        rule_states = tuple(
            map_rows(batch, group, start_rules, state.trace.token[:, columns], state.step)
            for group, columns in zip(batch.groups, columns_of(batch.groups), strict=True)
        )
        logits = tuple(model.first_logits(batch.shape[1]) for model in batch.models)
        is_lean = self.is_lean([prefilled.model for prefilled in batch.models], batch.sharding, state.trace.token.size)
        leaders = jnp.zeros(batch.shape, jnp.int32) if is_lean else None
        return state._replace(method_state=_SamplingState(logits, rule_states, leaders))

    def step(self, batch: Batch, state: State) -> State:
        logits, rule_states, leaders = state.method_state

        # Each group of copies applies its own chain of rules, and draws.
        results = []
        for group, columns, old_states in zip(batch.groups, columns_of(batch.groups), rule_states, strict=True):
            generated, active = state.trace.token[:, columns], state.active[:, columns]
            group_logits = [of_model[:, columns] for of_model in logits]
            results.append(
                map_rows(batch, group, _choose_if_active, generated, state.step, old_states, active, *group_logits)
            )
        draws, rule_states = zip(*results, strict=True)
        draw = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *draws)  # [prompts, copies]

        # The drawn tokens join the trace, and go through the models.
        state = emit(batch, state, draw)
        if leaders is not None:
            leaders = _leaders_after(leaders, draw.token, state.active)
        logits, state = feed(batch, state, jnp.maximum(draw.token, 0), leaders=leaders)
        return state._replace(method_state=_SamplingState(logits, rule_states, leaders))


class Consulting(Sampling):
    """Sampling for a chain that reads the logits of another context, or of early layers. It is not in the notation."""

    contexts: tuple[str, ...]
    """The rule's `other_context`, if there is one."""
    layers: str | tuple[int, ...]

    @property
    def cost(self) -> int:
        return 1 + len(self.contexts)

    def tokens_spent(self, length: int, accepted: Sequence[bool | None] | None, steps: int | None) -> int | None:
        return length * self.cost

    def is_lean(self, models: Sequence[LanguageModel], sharding: RowSharding, tokens: int) -> bool:
        return not self.layers and super().is_lean(models, sharding, tokens)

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
        depth, layers = model.depth, self.layers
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


def start_rules(strategy: Strategy, context: Context) -> chain.States:
    return chain.start(strategy.rules, context)


def choose(
    strategy: Strategy, context: Context, states: chain.States, logits: Logits, *others: Logits
) -> tuple[Draw, chain.States]:
    """Apply one row's rules and draw its token. `others` are the logits of a second model."""
    method = method_of(strategy)
    context, logits = method.consult(context, logits, *others)
    shaped = method.combine(chain.apply(strategy.rules, logits, context, states), *others)
    draw = method.draw(logits, shaped, context)
    return draw, chain.update(strategy.rules, states, draw, context)


def _choose_if_active(
    strategy: Strategy, context: Context, states: chain.States, active: jax.Array, *logits: Logits
) -> tuple[Draw, chain.States]:
    """Where rows are taken in turn, one that has ended costs nothing."""
    return jax.lax.cond(active, lambda: choose(strategy, context, states, *logits), lambda: (Draw.blank(()), states))


def _leaders_after(
    leaders: Int[Array, "prompts copies"], tokens: Int[Array, "prompts copies"], active: Bool[Array, "prompts copies"]
) -> Int[Array, "prompts copies"]:
    """Rows keep a common leader for as long as they draw the same tokens. See `PagedModel.lean_step`."""
    same = (leaders[:, :, None] == leaders[:, None]) & (tokens[:, :, None] == tokens[:, None]) & active[:, None]
    return jnp.where(active, same.argmax(axis=2), -1)
