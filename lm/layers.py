"""Parameterised building blocks. Activations are float32 whatever the weights' dtype."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from lm.architecture import Architecture

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}
_INITIAL_STD = 0.02


def contract(equation: str, x: Array, stored: Array) -> Array:
    """An einsum in `stored`'s dtype that accumulates in float32. Float32 never drops to TF32 or bfloat16."""
    precision = "highest" if stored.dtype == jnp.float32 else "default"
    return jnp.einsum(equation, x.astype(stored.dtype), stored, precision=precision, preferred_element_type=jnp.float32)


class Linear(nnx.Module):
    """An affine map. The weight is [outputs, inputs], the faster layout on CPU; its rows are an embedding."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool, rngs: nnx.Rngs) -> None:
        self.weight = nnx.Param(_INITIAL_STD * jax.random.normal(rngs.params(), (outputs, inputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        y = contract("ri,oi->ro", x.reshape(-1, x.shape[-1]), self.weight[...]).reshape(*x.shape[:-1], -1)
        return y if self.bias is None else y + _along_last(self.bias[...], y)

    def rows(self, ids: Array) -> Float[Array, "... inputs"]:
        """Look `ids` up in the weight. Padding may lie past its end, and gets the last row."""
        return jnp.take(self.weight[...], ids, axis=0, mode="clip").astype(jnp.float32)


class Norm(nnx.Module):
    """LayerNorm over the last axis."""

    def __init__(self, size: int, architecture: Architecture) -> None:
        self.epsilon = architecture.norm_epsilon
        self.weight = nnx.Param(jnp.ones(size))
        self.bias = nnx.Param(jnp.zeros(size))

    def __call__(self, x: Float[Array, "... size"]) -> Float[Array, "... size"]:
        x = x - x.mean(axis=-1, keepdims=True)
        x = x * jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + self.epsilon)
        return x * _along_last(self.weight[...], x) + _along_last(self.bias[...], x)


class MLP(nnx.Module):
    """The position-wise network of a block."""

    def __init__(self, architecture: Architecture, rngs: nnx.Rngs) -> None:
        self.activation = architecture.activation
        self.up = Linear(architecture.width, architecture.mlp_width, bias=True, rngs=rngs)
        self.down = Linear(architecture.mlp_width, architecture.width, bias=True, rngs=rngs)

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        return self.down(ACTIVATIONS[self.activation](self.up(x)))


def _along_last(vector: Array, x: Array) -> Array:
    return jax.lax.broadcast_to_rank(vector.astype(jnp.float32), x.ndim)
