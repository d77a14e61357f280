"""Takes rows that have ended out of the model's work, under plain sampling.

The batch stays the rectangle that it was, for the rules and the trace. The model sees a smaller one of *tiles*: each
holds a few live rows of one prompt, and a copy of that prompt's prefix.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from decoding.batching.batch import Batch, State
from decoding.engine import scan
from decoding.engine.cache import size_of
from decoding.search.method import Sampling, method_of

# Each new shape is a compilation, which pays only if it may spare this many rows a step.
_WORTH_COMPILING = 4096
# Below this, a step takes as long as reading the weights does.
_FEWEST_ROWS = 8
# A tile has a row for each so many slots of the prefix that it copies.
_SLOTS_PER_ROW = 64

Tiles = NDArray[np.integer]
"""[tiles, rows in a tile]: the rows' numbers, counted through all prompts. One past the last marks an empty place."""


def compact(
    batch: Batch, state: State, active: NDArray[np.bool_], steps_left: int, slots: int
) -> tuple[Batch, State] | None:
    """Move the `active` rows to a smaller batch, or return None if that does not pay.

    `slots` is the caches' final size. The move consumes `state`'s caches and `batch`'s prefixes.
    """
    if not _can_be_compacted(batch, state):
        return None
    # The rows that the models see now, and those that they would see, both as [tiles, rows in a tile].
    old = np.arange(active.size).reshape(active.shape) if batch.live is None else np.asarray(batch.live)
    new = _pack_into_tiles(active, prompt_width=batch.prompts.shape[1])
    if not _saves_time(old, new, steps_left) or not _fits_in_same_memory(batch, old, new, slots):
        return None
    return _move_rows(batch, state, old, new, no_row=active.size)


def _can_be_compacted(batch: Batch, state: State) -> bool:
    """Lean steps skip the rows that have ended by themselves."""
    method, models = method_of(batch.groups[0].strategy), [prefilled.model for prefilled in batch.models]
    return (
        isinstance(method, Sampling)
        and batch.sharding.rows is None
        and not method.is_lean(models, batch.sharding, state.trace.token.size)
    )


def _pack_into_tiles(active: NDArray[np.bool_], prompt_width: int) -> Tiles:
    """Give each prompt as many tiles as its active rows fill. `active` is [prompts, copies].

    The number of tiles is the whole batch's, halved as often as possible, so that all batches meet the same few shapes.
    """
    prompts, copies = active.shape
    tile_size = min(copies, math.ceil(prompt_width / _SLOTS_PER_ROW))
    filled = []
    for prompt in range(prompts):
        rows = prompt * copies + np.flatnonzero(active[prompt])
        filled += [rows[start : start + tile_size] for start in range(0, len(rows), tile_size)]

    needed = max(len(filled), math.ceil(_FEWEST_ROWS / tile_size))
    count = max(len(filled), active.size // tile_size)
    while count > 1 and math.ceil(count / 2) >= needed:
        count = math.ceil(count / 2)

    tiles = np.full((count, tile_size), active.size, np.int32)
    for number, rows in enumerate(filled):
        tiles[number, : len(rows)] = rows
    return tiles


def _saves_time(old: Tiles, new: Tiles, steps_left: int) -> bool:
    """A third of the rows must go, for enough steps to repay a compilation."""
    return 3 * new.size <= 2 * old.size and (old.size - new.size) * steps_left >= _WORTH_COMPILING


def _fits_in_same_memory(batch: Batch, old: Tiles, new: Tiles, slots: int) -> bool:
    """There is a prefix for each tile, and a cache for each row."""
    prefix_bytes = size_of([prefilled.prefix for prefilled in batch.models])
    cache_bytes = size_of(jax.eval_shape(lambda: scan.new_caches(batch, slots)))
    return prefix_bytes * len(new) / len(old) + cache_bytes * new.size / old.size <= prefix_bytes + cache_bytes


def _move_rows(batch: Batch, state: State, old: Tiles, new: Tiles, no_row: int) -> tuple[Batch, State]:
    """Gather each remaining row's cache, and each tile's prefix. An empty place takes any."""
    old_place = np.zeros(no_row + 1, np.int32)  # [rows + 1]: where each row lies in `old`, flattened
    old_place[old.ravel()] = np.arange(old.size)
    caches = _take_and_free(state.caches, old_place[new.ravel()])

    old_tile = old_place[new[:, 0]] // old.shape[1]  # [tiles]: one that holds the same prompt's prefix
    prefixes = _take_and_free([prefilled.prefix for prefilled in batch.models], old_tile)
    models = tuple(model._replace(prefix=prefix) for model, prefix in zip(batch.models, prefixes, strict=True))
    return batch._replace(models=models, live=jnp.asarray(new)), state._replace(caches=caches)


def _take_and_free(tree: Any, rows: NDArray[np.int32]) -> Any:
    """Take these rows of each leaf and free it, so that the tree is never held twice."""
    taken: dict[int, jax.Array] = {}  # a leaf occurs twice where a model is its own amateur

    def take(leaf: jax.Array) -> jax.Array:
        if id(leaf) not in taken:
            taken[id(leaf)] = leaf[rows].block_until_ready()
            leaf.delete()
        return taken[id(leaf)]

    return jax.tree.map(take, tree)
