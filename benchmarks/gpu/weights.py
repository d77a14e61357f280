"""Random weights that are made on the device, and are the same on every device and in both dtypes."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.sharding import Sharding

from lm import Checkpoint
from lm.devices.placement import Placement
from lm.model.parameters import assemble, weight_shapes
from lm.model.transformer import Transformer

_STD_OF_A_BYTE = 74


def random_model(checkpoint: Checkpoint, dtype: str, placement: Placement) -> Transformer:
    weights = {
        name: _random_weight(seed, weight.shape, dtype, placement.of_weight(name, weight.shape))
        for seed, (name, weight) in enumerate(weight_shapes(checkpoint.architecture).items())
    }
    return assemble(checkpoint.architecture, weights, placement)


def _random_weight(seed: int, shape: tuple[int, ...], dtype: str, sharding: Sharding) -> jax.Array:
    """A norm's scale is 1. A matrix holds signed bytes, which bfloat16 keeps exactly, times a power of two."""
    weight = jnp.ones(shape, dtype) if len(shape) == 1 else _random_matrix(seed, shape, dtype)
    return jax.device_put(weight, sharding).block_until_ready()


@functools.partial(jax.jit, static_argnames=("shape", "dtype"))
def _random_matrix(seed: int, shape: tuple[int, int], dtype: str) -> jax.Array:
    """Its outputs are about as large as its inputs."""
    scale = 2.0 ** -round(math.log2(_STD_OF_A_BYTE * math.sqrt(shape[1])))
    return (jax.random.bits(jax.random.key(seed), shape, jnp.uint8).astype(dtype) - 128) * scale
