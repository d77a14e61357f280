"""What a batch needs of one device's memory, and the batches that `batch_size: auto` stands for."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from decoding import Grid, Strategy
from decoding.batching.batch import Primed
from decoding.batching.sharding import Spread
from decoding.engine import scan
from decoding.engine.cache import size_of
from decoding.engine.decoder import batch_kind
from decoding.engine.generation import Copy
from decoding.engine.prompts import Prompts
from decoding.search.method import method_of
from experiments.models.model_set import Lineup
from experiments.planning.batches import Room
from lm.attention.cache import Memory
from lm.devices.placement import device_memory, is_cpu
from lm.footprint import ModelFootprint
from lm.model.parameters import outline

# Fixed, and never what happens to be free, so that a resumed run plans the same batches.
_CPU_BUDGET = int(3.5 * 2**30)
# Of what the weights leave. The rest is for the gaps that caches leave behind as they grow.
_SHARE_FOR_A_BATCH = 0.8
# On CPU, matrix products gain nothing from more rows, and an interruption costs a whole batch.
_MOST_ROWS_CPU = 320
_MOST_ROWS_ACCELERATOR = 2048
# A row's logits exist a few times over while its rules apply.
_LOGIT_COPIES = 4


class Need(NamedTuple):
    """Bytes on one device."""

    weights: int
    prompts: int = 0
    """Their keys and values."""
    rows: int = 0
    """Their caches at full length, logits and traces."""
    working: int = 0
    """Intermediate arrays: activations, attention scores and logits."""

    @property
    def total(self) -> int:
        return sum(self)


class _CopySize(NamedTuple):
    held: int
    working: int


@dataclasses.dataclass(frozen=True)
class Footprint:
    """Of a model and its second models, on prompts of up to `width` tokens."""

    lineup: Lineup
    width: int
    per_prompt: int
    per_copy: dict[Hashable, _CopySize]
    """By `batch_kind`."""
    per_row: int
    """The most that a copy takes for each unit of its cost."""

    @classmethod
    def of(cls, lineup: Lineup, cells: Grid, width: int) -> "Footprint":
        """From the shapes of what the engine itself would make."""
        per_copy: dict[Hashable, _CopySize] = {}
        per_row = 0
        for cell in {jax.tree.structure(cell): cell for cell in cells}.values():
            size, kind = _copy_size(lineup, cell, width), batch_kind(cell)
            per_copy[kind] = max(size, per_copy.get(kind, size))
            per_row = max(per_row, -(-sum(size) // method_of(cell).cost))
        per_prompt = sum(_prefix_size(model, width) for model in lineup.footprints.values())
        return cls(lineup, width, per_prompt, per_copy, per_row)

    def prefill(self, prompts: int) -> Need:
        """While so many prompts are read, by all devices together."""
        own = self._on_a_device(prompts)
        working = max(model.prefill(own, self.width) for model in self.lineup.footprints.values())
        working += self.per_prompt if own > 1 else 0  # an opening that they may have in common
        # A CPU reads the two halves of a batch side by side.
        halves = 2 if is_cpu() and own > 1 else 1
        return Need(self.lineup.weights_on_a_device, own * self.per_prompt, 0, halves * working)

    def decoding(self, prompts: int, copies: Sequence[Copy]) -> Need:
        """While they are continued."""
        own, size = self._on_a_device(prompts), self.per_copy[batch_kind(copies[0].strategy)]
        held, working = (own * len(copies) * part for part in size)
        working += sum(model.widened_head for model in self.lineup.footprints.values())
        return Need(self.lineup.weights_on_a_device, own * self.per_prompt, held, working)

    def of_batch(self, prompts: int, copies: Sequence[Copy]) -> Need:
        return max(self.prefill(prompts), self.decoding(prompts, copies), key=sum)

    def limits(self, batch_size: int | str) -> tuple[int, Room]:
        """The most rows in a batch, and the memory for them. A `batch_size` that is set is taken as it is."""
        if isinstance(batch_size, int):
            return batch_size, Room()
        groups = self.lineup.placement.row_shards
        budget = int(_SHARE_FOR_A_BATCH * (device_memory() - self.lineup.weights_on_a_device))
        most = _MOST_ROWS_ACCELERATOR * groups
        if is_cpu():
            budget, most = min(budget, _CPU_BUDGET // groups), _MOST_ROWS_CPU
        return most, Room(budget - self.prefill(most).working, self.per_prompt, self.per_row, groups)

    def _on_a_device(self, prompts: int) -> int:
        return -(-prompts // self.lineup.placement.row_shards)


class _UnreadPrompts(Prompts):
    """They give the shapes of a prefill without the time that it takes to trace one."""

    def read_by(self, model: Any, max_new_tokens: int, spread: Spread | None = None) -> Primed:
        logits: Any = jax.ShapeDtypeStruct((len(self.ids), model.architecture.vocab_size), jnp.float32)
        return Primed(model, logits, jax.eval_shape(lambda own: own.empty_prefix(*self.tokens.shape), model))


def _prefix_size(model: ModelFootprint, width: int) -> int:
    primed = _UnreadPrompts({0: [0] * width}).read_by(outline(model.architecture, model.dtype, model.placement), 0)
    return _share((primed.logits, primed.prefix), model)


def _copy_size(lineup: Lineup, cell: Strategy, width: int) -> _CopySize:
    """Of one prompt's one copy, in the caches' last stage."""
    decoder, method, copies = dataclasses.replace(lineup.outline(), spread=Spread()), method_of(cell), [Copy(cell, 0)]
    slots = decoder.stage_sizes(1, copies)[-1]
    batch = decoder.batch(_UnreadPrompts({0: [0] * width}), copies)
    state = jax.eval_shape(lambda own: scan.start(own, decoder.max_new_tokens, slots), batch)
    models = [lineup.footprints[name] for name in (lineup.checkpoint.name, method.helper) if name is not None]
    caches = list(zip(state.caches, models, strict=True))
    held = size_of(state._replace(caches=())) + sum(_share(cache, model) for cache, model in caches)
    in_a_step = max(model.step(width + slots) for model in models) * method.tokens_read
    in_a_step += _LOGIT_COPIES * models[0].logits * method.lanes * method.reach + size_of(state.trace) * method.lanes
    # A cache grows one array at a time, and that array exists twice for a moment.
    in_growing = max(size_of(layer.keys) // model.head_shards for cache, model in caches for layer in cache)
    if models[0].is_widened:  # a layer's keys and values, each at twice its size
        in_a_step += 4 * in_growing
    return _CopySize(held, max(in_a_step, in_growing))


def _share(tree: Any, model: ModelFootprint) -> int:
    """The bytes of `tree` on one device. Keys and values are split by head, and all else is copied."""
    parts = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Memory))
    return sum(size_of(part) // (model.head_shards if isinstance(part, Memory) else 1) for part in parts)
