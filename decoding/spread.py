"""How a batch's prompts, and with them their rows, are divided among devices."""

import dataclasses
from typing import TypeVar

import jax
from jax.sharding import NamedSharding

T = TypeVar("T")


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

    def __call__(self, tree: T) -> T:
        """Divide each array of `tree` along its first axis. Its other axes follow the weights, as XLA sees fit."""
        if (sharding := self.sharding) is None:
            return tree

        def divided(leaf: jax.Array) -> jax.Array:
            spec = jax.P(sharding.spec[0], *[jax.P.UNCONSTRAINED] * (leaf.ndim - 1))
            return jax.lax.with_sharding_constraint(leaf, sharding.update(spec=spec)) if leaf.ndim else leaf

        return jax.tree.map(divided, tree)
