"""Takes rows that have ended out of the model's work, under plain sampling.

The batch stays the rectangle that it was, for the rules and the trace. The model sees a smaller one of *tiles*: each
holds a few live rows of one prompt, and a copy of that prompt's prefix.
"""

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


def compact(
    batch: Batch, state: State, active: NDArray[np.bool_], steps_left: int, slots: int
) -> tuple[Batch, State] | None:
    """Halve the model's rows as often as the live ones allow, so that all batches meet the same few shapes.

    None if that does not pay, or if the tiles would take more memory than the batch does, once the caches have `slots`.
    It consumes `state`'s caches and `batch`'s prefixes.
    """
    method = method_of(batch.groups[0].strategy)
    if not isinstance(method, Sampling) or batch.spread.sharding is not None:
        return None
    if method.is_lean([primed.model for primed in batch.models], batch.spread, state.trace.token.size):
        return None
    prompts, copies = active.shape
    seats = np.arange(active.size) if batch.live is None else np.asarray(batch.live).ravel()
    width = min(copies, -(-batch.prompts.shape[1] // _SLOTS_PER_ROW))
    own = [prompt * copies + np.flatnonzero(active[prompt]) for prompt in range(prompts)]
    tiles = [rows[start : start + width] for rows in own for start in range(0, len(rows), width)]
    count, needed = active.size // width, max(len(tiles), -(-_FEWEST_ROWS // width))
    while count > 1 and (count + 1) // 2 >= needed:
        count = (count + 1) // 2
    if 3 * count * width > 2 * seats.size or (seats.size - count * width) * steps_left < _WORTH_COMPILING:
        return None
    prefix_bytes = size_of([primed.prefix for primed in batch.models])
    cache_bytes = size_of(jax.eval_shape(lambda: scan.new_caches(batch, slots)))
    tiles_now = prompts if batch.live is None else len(batch.live)
    if prefix_bytes * count / tiles_now + cache_bytes * count * width / seats.size > prefix_bytes + cache_bytes:
        return None

    live = np.full((count, width), active.size, np.int32)
    for place, rows in enumerate(tiles):
        live[place, : len(rows)] = rows
    seat_of = np.zeros(active.size + 1, np.int32)
    seat_of[seats] = np.arange(seats.size)
    # A live row's tile tells where its prompt's prefix now is. An empty seat takes any.
    prefixes = seat_of[live[:, 0]] // (copies if batch.live is None else batch.live.shape[1])

    state = state._replace(caches=_moved(state.caches, seat_of[live.ravel()]))
    models = tuple(primed._replace(prefix=_moved(primed.prefix, prefixes)) for primed in batch.models)
    return batch._replace(models=models, live=jnp.asarray(live)), state


def _moved(tree: Any, rows: NDArray[np.int32]) -> Any:
    """Take these rows of each leaf and free it, so that the tree is never held twice."""

    def move(leaf: jax.Array) -> jax.Array:
        taken = leaf[rows].block_until_ready()
        leaf.delete()
        return taken

    return jax.tree.map(move, tree)
