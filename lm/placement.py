"""Lays a model and its rows out over this machine's devices: a mesh of rows by weights."""

import dataclasses
import math
import re
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from lm.errors import ModelError

# These take what the product before them left split, so a block needs two sums across devices and no gather.
_SPLIT_BY_INPUT = re.compile(r"\b(out|down)\.weight")
_SHARE_FOR_WEIGHTS = 0.5


@dataclasses.dataclass(frozen=True)
class Placement:
    weight_shards: int = 1
    """How many devices hold one copy of the weights between them. Each such group takes its share of the rows."""

    def __post_init__(self) -> None:
        if (count := jax.local_device_count()) % self.weight_shards:
            raise ModelError(f"weight_shards is {self.weight_shards}, which does not divide the {count} devices here")

    @classmethod
    def fitting(cls, weight_bytes: int, weight_shards: int | str = "auto") -> "Placement":
        """`auto` splits the weights only as far as leaves half of a device's memory free."""
        if isinstance(weight_shards, int):
            return cls(weight_shards)
        count, room = jax.local_device_count(), _SHARE_FOR_WEIGHTS * (device_memory() or math.inf)
        return cls(next((n for n in range(1, count) if count % n == 0 and weight_bytes <= n * room), count))

    @property
    def row_shards(self) -> int:
        return jax.local_device_count() // self.weight_shards

    @property
    def rows(self) -> NamedSharding | None:
        """For arrays whose first axis is the rows. None on a single device."""
        return NamedSharding(self._mesh, PartitionSpec("rows")) if jax.local_device_count() > 1 else None

    def of_weight(self, name: str, shape: tuple[int, ...]) -> Sharding:
        """A matrix is split along an axis that divides evenly. All else is copied."""
        if jax.local_device_count() == 1:
            return jax.sharding.make_single_device_sharding(jax.local_devices()[0])
        axes = () if len(shape) != 2 else (1, 0) if _SPLIT_BY_INPUT.search(name) else (0, 1)
        split = next((axis for axis in axes if shape[axis] % self.weight_shards == 0), None)
        return NamedSharding(self._mesh, PartitionSpec(*("weights" if n == split else None for n in range(len(shape)))))

    def of_tree(self, tree: Any) -> Any:
        """A sharding for each leaf of anything that holds weights under their names, such as an optimizer's state."""
        return jax.tree.map_with_path(lambda path, leaf: self.of_weight(jax.tree_util.keystr(path), leaf.shape), tree)

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.reshape(np.array(jax.local_devices()), (-1, self.weight_shards)), ("rows", "weights"))


def device_memory() -> int | None:
    """The bytes that JAX may use on one accelerator. None on CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
