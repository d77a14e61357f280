"""Causal attention through the flash-attention kernel that JAX ships with Pallas. It never stores the scores."""

import importlib.util
import os

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lm.architecture import Layer
from lm.errors import ModelError

SETTING = "DECODELAB_ATTENTION"
_KERNEL = "jax.experimental.pallas.ops.gpu.attention"  # JAX 0.12.1 no longer has it
_OLDEST_GPU = 8.0  # the compute capability of Ampere
_BLOCK = 64
_NARROWEST_HEAD = 16


def is_chosen() -> bool:
    """What the environment variable asks for. `auto` takes the kernel wherever it can run."""
    setting = os.environ.get(SETTING) or "auto"
    if setting not in ("auto", "fused", "portable"):
        raise ModelError(f"{SETTING} must be auto, fused or portable, not {setting!r}")
    if setting == "portable" or (setting == "auto" and jax.default_backend() != "gpu"):
        return False
    reason = obstacle()
    if reason and setting == "fused":
        raise ModelError(f"{SETTING} is fused, but {reason}")
    return reason is None


def serves(dtype: jnp.dtype, length: int, layer: Layer) -> bool:
    """The kernel has no window and no cap on scores, and would multiply float32 as TF32."""
    return dtype == jnp.bfloat16 and length <= (layer.window or length) and layer.score_cap is None


def attend(
    queries: Float[Array, "p t h g d"], keys: Float[Array, "p t h d"], values: Float[Array, "p t h d"]
) -> Float[Array, "p t h g d"]:
    """On CPU the kernel is interpreted, which is slow and serves to test it."""
    kernel = importlib.import_module(_KERNEL)
    count, length, _, group, head_size = queries.shape
    padded_size = max(_NARROWEST_HEAD, 1 << (head_size - 1).bit_length())

    def padded(x: Array) -> Array:
        """The kernel takes whole blocks, and one key and value for each query head."""
        return jnp.pad(x.astype(keys.dtype), [(0, 0), (0, -length % _BLOCK), (0, 0), (0, padded_size - head_size)])

    # Wide heads get smaller blocks of keys, to stay within the 99 KB of shared memory that the smaller GPUs have.
    block_k = _BLOCK if padded_size <= 128 else _BLOCK // 2
    attended = kernel.mha(
        padded(queries.reshape(count, length, -1, head_size)),
        padded(jnp.repeat(keys, group, axis=2)),
        padded(jnp.repeat(values, group, axis=2)),
        segment_ids=None,
        causal=True,
        block_sizes=kernel.BlockSizes(_BLOCK, block_k, block_q_dkv=32, block_kv_dkv=32, block_q_dq=32, block_kv_dq=32),
        num_warps=4,
        interpret=jax.default_backend() == "cpu",
    )
    return attended[:, :length, :, :head_size].reshape(queries.shape)


def obstacle() -> str | None:
    """Why the kernel cannot run here, if it cannot."""
    if importlib.util.find_spec(_KERNEL) is None:
        return f"JAX {jax.__version__} lacks the kernel. Install jax<0.12.1"
    if jax.__version__ == "0.11.0" and jax.default_backend() != "cpu":
        return "JAX 0.11.0 compiles the kernel only for a list of GPUs that lacks many. Install another version"
    device = jax.local_devices()[0]
    if jax.default_backend() != "cpu" and not (
        "NVIDIA" in device.device_kind and float(device.compute_capability) >= _OLDEST_GPU
    ):
        return f"the kernel needs an NVIDIA GPU of compute capability {_OLDEST_GPU} or more, not {device.device_kind}"
    return None
