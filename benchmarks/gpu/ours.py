"""Describes the device, and times decodelab on it. Each function is for a process of its own."""

import functools
import hashlib
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import decoding
from benchmarks import shapes
from benchmarks.gpu.sizes import GRID, Size, random_prompts
from benchmarks.gpu.weights import random_model
from decoding.engine.generation import Copy
from decoding.engine.prompts import Prompts
from experiments.models.loader import ModelLoader
from experiments.models.model_set import ModelSet
from experiments.planning.memory import Footprint
from experiments.settings.generation import GenerationSettings
from lm import Checkpoint
from lm.devices import fused
from lm.devices.placement import device_memory, is_cpu
from lm.footprint import ModelFootprint

_DTYPE = "bfloat16"


def hardware() -> dict[str, Any]:
    device = jax.local_devices()[0]
    return {
        "platform": jax.default_backend(),
        "device": device.device_kind,
        "devices": jax.local_device_count(),
        "memory_bytes": device_memory(),
        "bytes_per_second": _bandwidth(),
        "jax": jax.__version__,
        "runtime": device.client.platform_version,
        "attention": "fused" if fused.is_chosen() else "portable",
        "fused_attention_obstacle": fused.obstacle(),
    }


def grid(size: Size, folder: Path) -> dict[str, Any]:
    """Decode one batch of the grid twice, as a run would. The first time includes compilation."""
    checkpoint, cells = Checkpoint(shapes.describe(size.model, folder)), decoding.parse(GRID)
    model_set = ModelSet(checkpoint, cells, GenerationSettings(max_new_tokens=size.new_tokens), ModelLoader(_DTYPE))
    decoder = model_set.decoder(functools.partial(random_model, dtype=_DTYPE, placement=model_set.placement))
    prompts = random_prompts((size.prompt_tokens,) * size.prompts, checkpoint.architecture.vocab_size)
    copies, seconds = [Copy(cell, 0) for cell in cells], []
    for _ in range(2):
        start = time.perf_counter()
        rows = decoder.decode(Prompts(dict(enumerate(prompts))), copies)
        seconds.append(time.perf_counter() - start)
    return {
        "tokens": sum(len(row.tokens) for row in rows),
        "first_seconds": seconds[0],
        "seconds": seconds[1],
        "digest": hashlib.sha256(b"".join(row.tokens.tobytes() + row.logprobs.tobytes() for row in rows)).hexdigest(),
        "planned_bytes": Footprint.of(model_set, size.prompt_tokens).of_batch(size.prompts, copies).total,
        "peak_bytes": (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
        "bytes_to_read": _bytes_to_read(model_set.footprints[checkpoint.name], size, len(rows)),
    }


def _bytes_to_read(model: ModelFootprint, size: Size, rows: int) -> int:
    """The least that a device reads in all steps: in each, its weights and the keys and values that exist by then."""
    a = model.architecture
    per_token = 2 * len(a.layers) * a.kv_heads * a.head_size * jnp.dtype(_DTYPE).itemsize
    tokens = size.prompts * size.prompt_tokens + rows * size.new_tokens // 2
    return size.new_tokens * (model.weights + tokens * per_token // (model.placement.row_shards * model.head_shards))


def _bandwidth() -> float:
    """The best rate at which a sum reads an array that is far larger than any cache."""
    array, total, seconds = jnp.ones(2**26 if is_cpu() else 2**29, jnp.float32), jax.jit(jnp.sum), []
    for _ in range(6):
        start = time.perf_counter()
        jax.block_until_ready([total(array) for _ in range(4)])
        seconds.append(time.perf_counter() - start)
    return 4 * array.nbytes / min(seconds)
