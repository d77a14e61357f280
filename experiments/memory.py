"""What a batch costs in memory, and the batch size that `auto` stands for."""

import collections
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from decoding import Grid
from decoding.engine import batch_kind
from decoding.search.method import method_of
from experiments.call_settings import CallSettings
from experiments.lineup import Lineup
from lm.parameters import outline, resolve_dtype
from lm.placement import Placement, device_memory
from lm.transformer import Transformer

# Fixed, and never what happens to be free, so that a resumed run plans the same batches.
_CPU_BUDGET = int(3.5 * 2**30)
_ACCELERATOR_SHARE = 0.6
# On CPU, matrix products gain nothing from more rows, and an interruption costs a whole batch.
_MOST_ROWS_CPU = 320
_MOST_ROWS_ACCELERATOR = 2048
# A row's logits exist a few times over while its rules apply.
_LOGIT_COPIES = 4


class Footprint(NamedTuple):
    """Sizes in bytes."""

    weights: int
    per_prompt: int
    per_row: int

    @classmethod
    def of(cls, lineup: Lineup, width: int, max_new_tokens: int) -> "Footprint":
        """From shapes alone. Second models add their weights here, and their caches to their rows' `cost`."""

        def one_row(model: Transformer) -> tuple[Any, ...]:
            logits, prefix = model.prefill(jnp.zeros((1, width), jnp.int32), jnp.ones(1, jnp.int32))
            return logits, prefix, model.new_cache(prefix, 1, max_new_tokens)

        model = outline(lineup.checkpoint.architecture, resolve_dtype(lineup.dtype), lineup.placement)
        logits, prefix, cache = jax.eval_shape(one_row, model)
        return cls(lineup.weight_bytes, _bytes(prefix), _bytes(cache) + _LOGIT_COPIES * _bytes(logits))

    def of_batch(self, prompts: int, copies: int) -> int:
        return prompts * (self.per_prompt + copies * self.per_row)

    def batch_size(self, settings: CallSettings, cells: Grid, placement: Placement) -> int:
        """The one that is set, or the most rows that fit the devices."""
        if settings.batch_size != "auto":
            return settings.batch_size
        kinds: collections.Counter[Hashable] = collections.Counter()
        for cell in cells:
            kinds[batch_kind(cell)] += settings.samples * method_of(cell).cost
        copies = max(kinds.values())
        budget, most = _CPU_BUDGET, _MOST_ROWS_CPU
        if memory := device_memory():
            # A row's cache is counted whole on every device that holds a part of the weights.
            budget = int(_ACCELERATOR_SHARE * (memory - self.weights / placement.weight_shards)) * placement.row_shards
            most = _MOST_ROWS_ACCELERATOR * placement.row_shards
        whole_prompts = budget // self.of_batch(1, copies)
        rows = whole_prompts * copies or (budget - self.per_prompt) // self.per_row
        return max(1, min(most, rows))


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
