"""The masks and matrix products that all attention shares."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lm.layers import contract, tuned_for_cpu

# Not a fixed number such as -1e4 or -1e5: real attention scores go lower than that.
MASKED = float(jnp.finfo(jnp.float32).min)


def visible(distance: Int[Array, "..."], window: int | None) -> Bool[Array, "..."]:
    """Whether a query sees the key that lies `distance` tokens before it."""
    return distance >= 0 if window is None else (distance >= 0) & (distance < window)


def times_shared(x: Float[Array, "p c h g i"], shared: Float[Array, "p h i o"]) -> Float[Array, "p c h g o"]:
    """Multiply all of a prompt's rows by its keys or values.

    Spelled as a plain batched matrix product, which XLA runs three times as fast on CPU as the 5-axis einsum.
    """
    p, c, h, g, _ = x.shape
    product = _times(x.swapaxes(1, 2).reshape(p, h, c * g, -1), shared)
    return product.reshape(p, h, c, g, -1).swapaxes(1, 2)


def times_per_row(x: Float[Array, "p c h g i"], per_row: Float[Array, "pc h i o"]) -> Float[Array, "p c h g o"]:
    """Multiply each row by its own keys or values."""
    return _times(jax.lax.collapse(x, 0, 2), per_row).reshape(*x.shape[:-1], -1)


def _times(x: Float[Array, "a h r i"], stored: Float[Array, "a h i o"]) -> Float[Array, "a h r o"]:
    if x.shape[2] == 1 and tuned_for_cpu(stored):
        # XLA gives the product of a vector and a matrix one thread, and this sum all of them.
        return (x.swapaxes(2, 3) * stored).sum(axis=2, keepdims=True)
    return contract("ahri,ahio->ahro", x, stored)
