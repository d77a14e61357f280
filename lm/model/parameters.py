"""A transformer's weights as a flat mapping, by names such as `blocks.0.qkv.weight`. Checkpoints store these names."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from lm.architecture import Architecture
from lm.devices.placement import Placement
from lm.errors import ModelError
from lm.model.transformer import Transformer

Parameters = dict[str, jax.Array]

DTYPES = ("float32", "bfloat16")


def resolve_dtype(dtype: str, bears_bfloat16: bool = True) -> str:
    """`auto` is float32 on CPU. On accelerators it is bfloat16, for a model that bears it."""
    if dtype == "auto":
        return "bfloat16" if bears_bfloat16 and jax.default_backend() != "cpu" else "float32"
    if dtype not in DTYPES:
        raise ModelError(f"dtype must be auto, {' or '.join(DTYPES)}, not {dtype!r}")
    return dtype


def weight_shapes(architecture: Architecture, dtype: str = "float32") -> Parameters:
    """The shape and dtype of each weight."""
    return parameters(outline(architecture, dtype, Placement()))


def parameters(model: Transformer) -> Parameters:
    """The weights of a model whose heads are on one device. Those of any other are in the order of `assemble`."""
    return {name: variable.get_value() for name, variable in variables(model).items()}


def outline(architecture: Architecture, dtype: str, placement: Placement) -> Transformer:
    """A transformer with the shapes of its weights, and no memory behind them."""
    return jax.tree.map(lambda weight: jax.ShapeDtypeStruct(weight.shape, dtype), _traced(architecture, placement))


def assemble(architecture: Architecture, weights: Parameters, placement: Placement) -> Transformer:
    """The transformer that has these weights. It empties `weights`, so that none is held twice.

    A stored `qkv` has all queries, then all keys, then all values. Split evenly, that would give a device the queries
    of one head and the keys of another. So it is reordered, to hold each device's queries, keys and values in turn.
    """
    model = outline(architecture, "float32", placement)
    shards = placement.head_shards(architecture.kv_heads)
    for name, variable in variables(model).items():
        weight = weights.pop(name)
        if shards > 1 and ".qkv." in name:
            weight = jax.device_put(_by_shard(weight, architecture, shards), placement.of_weight(name, weight.shape))
        variable.set_value(weight)
    return model


def on_group(model: Transformer, group: int) -> Transformer:
    """The copy of the weights that one group of devices holds, as a model of its own. Nothing is moved."""
    if model.placement.row_shards == 1:
        return model
    placement, whole = dataclasses.replace(model.placement, group=group), parameters(model)
    own = outline(model.architecture, "float32", placement)
    for name, variable in variables(own).items():
        sharding = placement.of_weight(name, (weight := whole[name]).shape)
        parts = [shard.data for shard in weight.addressable_shards if shard.device in sharding.device_set]
        variable.set_value(jax.make_array_from_single_device_arrays(weight.shape, sharding, parts))
    return own


@functools.partial(jax.jit, static_argnums=(1, 2))
def _by_shard(qkv: jax.Array, a: Architecture, shards: int) -> jax.Array:
    parts = jnp.split(qkv, [a.heads * a.head_size, (a.heads + a.kv_heads) * a.head_size])
    return jnp.concatenate([part.reshape(shards, -1, *qkv.shape[1:]) for part in parts], axis=1).reshape(qkv.shape)


@functools.lru_cache(maxsize=16)
def _traced(architecture: Architecture, placement: Placement) -> Transformer:
    return nnx.eval_shape(lambda: Transformer(architecture, None, placement))


def variables(model: Transformer) -> dict[str, Any]:
    return {".".join(map(str, path)): node for path, node in nnx.iter_graph(model) if isinstance(node, nnx.Param)}
