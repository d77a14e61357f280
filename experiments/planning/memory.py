"""What a batch needs of one device's memory, and the batches that `batch_size: auto` stands for."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from decoding import Strategy
from decoding.batching.batch import Prefilled
from decoding.batching.sharding import RowSharding
from decoding.engine import scan
from decoding.engine.cache import size_of
from decoding.engine.decoder import LONGEST_RECTANGLE, batch_kind
from decoding.engine.generation import Copy
from decoding.engine.prompts import Prompts, for_lengths, with_exits
from decoding.search.method import method_of, other_contexts
from decoding.strategies import chain
from decoding.strategies.component import is_shared
from experiments.models.model_set import ModelSet
from experiments.planning.batches import MemoryBudget
from lm.attention.cache import KeyValues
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


class MemoryNeed(NamedTuple):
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
    is_pooled: bool = False


@dataclasses.dataclass(frozen=True)
class Footprint:
    """Of a model set, on prompts of up to `width` tokens."""

    models: ModelSet
    width: int
    per_prompt: int
    per_copy: dict[Hashable, _CopySize]
    """By `batch_kind`."""
    per_row: int
    """The most that a copy takes for each unit of its cost."""
    tables: int
    """Those of patterns and schemas."""

    @classmethod
    def of(cls, models: ModelSet, width: int) -> "Footprint":
        """From the shapes of what the engine itself would make."""
        per_copy: dict[Hashable, _CopySize] = {}
        per_row = 0
        for cell in _of_each_structure(models):
            size, kind = _copy_size(models, cell, width), batch_kind(cell)
            per_copy[kind] = max(size, per_copy.get(kind, size))
            # Rows in a pool take memory as they grow, and wait if it is full.
            share = LONGEST_RECTANGLE / models.settings.max_new_tokens if size.is_pooled else 1
            per_row = max(per_row, math.ceil((size.held + size.working) * share / method_of(cell).cost))
        cap = models.settings.max_new_tokens
        per_prompt = sum(_prefix_size(model, width, cap) for model in models.footprints.values())
        # A block keeps its prompts as they were read for each kind of batch.
        main = models.footprints[models.checkpoint.name]
        per_prompt += sum(
            _prefix_size(main, width if template else 1, cap) for template in other_contexts(models.cells)
        )
        per_prompt += sum(
            _prefix_size(main, width, cap, exits)
            for exits in {models.exits(cell.rules) for cell in models.cells}
            if exits
        )
        bound = [chain.bind(cell.rules, models.vocabulary) for cell in _of_each_structure(models)]
        tables = size_of(
            list({id(part): part for part in jax.tree.leaves(bound, is_shared) if is_shared(part)}.values())
        )
        return cls(models, width, per_prompt, per_copy, per_row, tables)

    def prefill(self, prompts: int) -> MemoryNeed:
        """While so many prompts are read, by all devices together."""
        on_a_device = self._on_a_device(prompts)
        working = max(model.prefill(on_a_device, self.width) for model in self.models.footprints.values())
        working += self.per_prompt if on_a_device > 1 else 0  # an opening that they may have in common
        # A CPU reads the two halves of a batch side by side.
        halves = 2 if is_cpu() and on_a_device > 1 else 1
        return MemoryNeed(self.models.weights_on_a_device, on_a_device * self.per_prompt, 0, halves * working)

    def decoding(self, prompts: int, copies: Sequence[Copy]) -> MemoryNeed:
        """While they are continued."""
        on_a_device, size = self._on_a_device(prompts), self.per_copy[batch_kind(copies[0].strategy)]
        held, working = on_a_device * len(copies) * size.held, on_a_device * len(copies) * size.working
        if size.is_pooled:  # each half of the batch has room for one row at least
            most = max(batch_bytes(self.models), min(2, on_a_device) * size.held)
            held, working = min(held, most), working * min(held, most) // held
        working += self.tables + sum(model.widened_head for model in self.models.footprints.values())
        return MemoryNeed(self.models.weights_on_a_device, on_a_device * self.per_prompt, held, working)

    def of_batch(self, prompts: int, copies: Sequence[Copy]) -> MemoryNeed:
        return max(self.prefill(prompts), self.decoding(prompts, copies), key=sum)

    def limits(self, batch_size: int | str) -> tuple[int, MemoryBudget]:
        """The most rows in a batch, and the memory for them. A `batch_size` that is set is taken as it is."""
        if isinstance(batch_size, int):
            return batch_size, MemoryBudget()
        shards = self.models.placement.row_shards
        budget, most = batch_bytes(self.models), _MOST_ROWS_CPU if is_cpu() else _MOST_ROWS_ACCELERATOR * shards
        return most, MemoryBudget(budget - self.prefill(most).working, self.per_prompt, self.per_row, shards)

    def _on_a_device(self, prompts: int) -> int:
        return -(-prompts // self.models.placement.row_shards)


def batch_bytes(models: ModelSet) -> int:
    """What a batch may take of a device's memory."""
    share = int(_SHARE_FOR_A_BATCH * (device_memory() - models.weights_on_a_device))
    return min(share, _CPU_BUDGET // models.placement.row_shards) if is_cpu() else share


class _UnreadPrompts(Prompts):
    """They give the shapes of a prefill without the time that it takes to trace one."""

    def read_by(
        self, model: Any, max_new_tokens: int, sharding: RowSharding | None = None, exits: tuple[int, ...] = ()
    ) -> Prefilled:
        model = with_exits(for_lengths(model, 1, self.tokens.shape[1] + max_new_tokens - 1), exits)
        logits: Any = jax.ShapeDtypeStruct(
            (len(self.ids), model.architecture.vocab_size * (1 + len(exits))), jnp.float32
        )
        return Prefilled(model, logits, jax.eval_shape(lambda traced: traced.empty_prefix(*self.tokens.shape), model))


def _of_each_structure(models: ModelSet) -> list[Strategy]:
    return list({(jax.tree.structure(cell), batch_kind(cell)): cell for cell in models.cells}.values())


def _prefix_size(model: ModelFootprint, width: int, max_new_tokens: int, exits: tuple[int, ...] = ()) -> int:
    prefilled = _UnreadPrompts({0: [0] * width}).read_by(
        outline(model.architecture, model.dtype, model.placement), max_new_tokens, exits=exits
    )
    return _share((prefilled.logits, prefilled.prefix), model)


def _copy_size(models: ModelSet, cell: Strategy, width: int) -> _CopySize:
    """Of one prompt's one copy, in the caches' last stage."""
    if method_of(cell).candidates:
        one, count = _copy_size(models, Strategy(cell.rules), width), method_of(cell).cost
        return _CopySize(count * one.held, count * one.working, one.is_pooled)
    decoder = dataclasses.replace(models.outline(), sharding=RowSharding())
    method, copies = method_of(cell), [Copy(cell, 0)]
    slots = decoder.stage_sizes(1, copies)[-1]
    batch = decoder.batch(
        _UnreadPrompts({0: [0] * width}, None, {0: dict.fromkeys(other_contexts([cell]), [0] * width)}), copies
    )
    state = jax.eval_shape(lambda traced: scan.start(traced, decoder.max_new_tokens, slots), batch)
    names = [models.checkpoint.name, method.helper or models.checkpoint.name]
    footprints = [models.footprints[name] for name in names[: len(state.caches)]]
    caches = list(zip(state.caches, footprints, strict=True))

    held = size_of(state._replace(caches=())) + sum(_share(cache, model) for cache, model in caches)

    activations = max(model.step(width + slots) for model in footprints) * method.tokens_read
    logits = _LOGIT_COPIES * footprints[0].logits * method.beams * method.reach * (1 + len(models.exits(cell.rules)))
    in_a_step = activations + logits + size_of(state.trace) * method.beams
    # A cache grows one array at a time, and that array exists twice for a moment.
    in_growing = max(size_of(layer.keys) // model.head_shards for cache, model in caches for layer in cache)
    if footprints[0].is_widened:  # a layer's keys and values, each at twice its size
        in_a_step += 4 * in_growing
    return _CopySize(held, max(in_a_step, in_growing), models.outline().is_pooled(copies))


def _share(tree: Any, model: ModelFootprint) -> int:
    """The bytes of `tree` on one device. Keys and values are split by head, and all else is copied."""
    parts = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, KeyValues))
    return sum(size_of(part) // (model.head_shards if isinstance(part, KeyValues) else 1) for part in parts)
