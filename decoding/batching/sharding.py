"""How a batch's prompts, and with them their rows, are divided among devices."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Spread:
    sharding: NamedSharding | None = None
    """Of an array's first axis. None leaves every array where it is."""

    @property
    def parts(self) -> int:
        return 1 if self.sharding is None else self.sharding.mesh.shape[self.sharding.spec[0]]

    @property
    def is_serial(self) -> bool:
        """Whether a loop over rows beats one operation on them all, as it does on a single CPU device."""
        return jax.default_backend() == "cpu" and self.sharding is None

    def over(self, prompts: int) -> "Spread":
        """Prompts that do not divide evenly are not divided."""
        return Spread() if prompts % self.parts else self

    def apart(self, function: Callable[..., Any], divided_in: Any, divided_out: Any) -> Callable[..., Any]:
        """Have each part of the devices call `function` on its own prompts, with no traffic between the parts.

        `divided_in` and `divided_out` mirror the arguments and the result. True stands for a tree whose arrays all
        start with the prompts or their rows, and False for one that is the same in every part.
        """
        if self.sharding is None or self.parts == 1:
            return function
        mesh, rows = self.sharding.mesh, self.sharding.spec
        in_specs, out_specs = jax.tree.map(lambda own: rows if own else PartitionSpec(), (divided_in, divided_out))
        # An axis that splits the weights is left to the model and to XLA.
        manual = {name for name, size in mesh.shape.items() if name == rows[0] or size == 1}
        return jax.shard_map(
            function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, axis_names=manual, check_vma=False
        )
