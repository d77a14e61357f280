"""How a batch's prompts, and with them their rows, are divided among devices."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class RowSharding:
    rows: NamedSharding | None = None
    """The sharding of an array's first axis. None leaves every array where it is."""

    @property
    def shards(self) -> int:
        return 1 if self.rows is None else self.rows.mesh.shape[self.rows.spec[0]]

    @property
    def is_serial(self) -> bool:
        """Whether a loop over rows beats one operation on them all, as it does on a single CPU device."""
        return jax.default_backend() == "cpu" and self.rows is None

    def over(self, prompts: int) -> "RowSharding":
        """The sharding of so many prompts. Prompts that do not divide evenly are not divided."""
        return RowSharding() if prompts % self.shards else self

    def on_each_shard(self, function: Callable[..., Any], sharded_in: Any, sharded_out: Any) -> Callable[..., Any]:
        """Have each shard call `function` on its own prompts, with no traffic between the shards.

        `sharded_in` and `sharded_out` mirror the arguments and the result. True stands for a tree whose arrays all
        start with the prompts or their rows, and False for one that is the same on every shard.
        """
        if self.rows is None or self.shards == 1:
            return function
        mesh, by_rows = self.rows.mesh, self.rows.spec
        in_specs, out_specs = jax.tree.map(
            lambda is_sharded: by_rows if is_sharded else PartitionSpec(), (sharded_in, sharded_out)
        )
        # An axis that splits the weights is left to the model and to XLA.
        manual = {name for name, size in mesh.shape.items() if name == by_rows[0] or size == 1}
        return jax.shard_map(
            function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, axis_names=manual, check_vma=False
        )
