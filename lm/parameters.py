"""A transformer's weights as a flat mapping, by names such as `blocks.0.qkv.weight`. Checkpoints store these names."""

import functools
from typing import Any

import jax
from flax import nnx

from lm.architecture import Architecture
from lm.errors import ModelError
from lm.transformer import Transformer

Parameters = dict[str, jax.Array]

DTYPES = ("float32", "bfloat16")


def resolve_dtype(dtype: str) -> str:
    """`auto` is float32 on CPU, and bfloat16 on accelerators."""
    if dtype == "auto":
        return "float32" if jax.default_backend() == "cpu" else "bfloat16"
    if dtype not in DTYPES:
        raise ModelError(f"dtype must be auto, {' or '.join(DTYPES)}, not {dtype!r}")
    return dtype


def parameters(model: Transformer) -> Parameters:
    return {name: variable.get_value() for name, variable in _variables(model).items()}


def outline(architecture: Architecture, dtype: str = "float32") -> Transformer:
    """A transformer with the shapes of its weights, and no memory behind them."""
    return jax.tree.map(lambda weight: jax.ShapeDtypeStruct(weight.shape, dtype), _traced(architecture))


def assemble(architecture: Architecture, weights: Parameters) -> Transformer:
    """The transformer that has these weights."""
    model = outline(architecture)
    for name, variable in _variables(model).items():
        variable.set_value(weights[name])
    return model


@functools.lru_cache(maxsize=16)
def _traced(architecture: Architecture) -> Transformer:
    return nnx.eval_shape(lambda: Transformer(architecture, None))


def _variables(model: Transformer) -> dict[str, Any]:
    return {".".join(map(str, path)): node for path, node in nnx.iter_graph(model) if isinstance(node, nnx.Param)}
