"""Grows the caches in stages, because attention reads all of a cache, used or not."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from decoding.batching.batch import Batch
from decoding.engine import scan

# Each stage is one more compilation, which pays only when it covers this many tokens.
_TOKENS_PER_STAGE = 8192
_MAX_STAGES = 4


def stage_sizes(rows: int, max_new_tokens: int, steps: int, reach: int) -> list[int]:
    """The caches' slots in each stage. A step that adds several tokens may write past a row's end."""
    segments = -(-max_new_tokens // steps)
    stages = max(1, min(_MAX_STAGES, segments, rows * max_new_tokens // _TOKENS_PER_STAGE))
    return [int(stage[-1] + 1) * steps + reach - 1 for stage in np.array_split(range(segments), stages)]


def grow(batch: Batch, caches: tuple[Any, ...], slots: int) -> tuple[Any, ...]:
    """Pad the caches to `slots`, one leaf at a time, so that they are never held twice."""

    def pad(leaf: jax.Array, target: jax.ShapeDtypeStruct) -> jax.Array:
        if leaf.shape == target.shape:
            return leaf
        grown = jnp.pad(leaf, [(0, new - old) for old, new in zip(leaf.shape, target.shape, strict=True)])
        grown.block_until_ready()
        leaf.delete()
        return grown

    return jax.tree.map(pad, caches, jax.eval_shape(lambda: scan.new_caches(batch, slots)))


def size_of(tree: Any) -> int:
    """The bytes of a tree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
