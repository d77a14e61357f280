"""Describes the device, and times decodelab on it. Each function is for a process of its own."""

import dataclasses
import hashlib
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import decoding
from benchmarks import shapes
from benchmarks.gpu.sizes import GRID, Size, random_prompts, unequal
from benchmarks.gpu.weights import random_model
from decoding.batching.rows import Copy, Request
from experiments.generation.lanes import side_by_side
from experiments.models.loader import ModelLoader
from experiments.models.model_set import ModelSet
from experiments.planning.memory import Footprint
from experiments.settings.generation import GenerationSettings
from lm import Checkpoint
from lm.devices import fused
from lm.devices.placement import device_memory, is_cpu
from lm.footprint import ModelFootprint
from lm.model.parameters import on_group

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


class EndAt(decoding.Rule):
    """Ends each row at a given length, since a model with random weights has no lengths of its own."""

    first_tokens: jax.Array
    """Of the prompts."""
    lengths: jax.Array

    def apply(self, logits: jax.Array, state: None, context: decoding.Context) -> jax.Array:
        is_last = context.step + 1 == self.lengths[(self.first_tokens == context.tokens[0]).argmax()]
        return jnp.where(is_last == (jnp.arange(logits.size) == context.eos_ids[0]), logits, -jnp.inf)


class Unequal(decoding.Rule):
    first_tokens: tuple[int, ...]
    lengths: tuple[int, ...]

    def bind(self, vocabulary: decoding.Vocabulary) -> decoding.Rule:
        return EndAt(jnp.array(self.first_tokens), jnp.array(self.lengths))


def grid(size: Size, folder: Path) -> dict[str, Any]:
    """Rows that all reach the cap."""
    checkpoint = Checkpoint(shapes.describe(size.model, folder))
    prompts = random_prompts((size.prompt_tokens,) * size.prompts, checkpoint.architecture.vocab_size)
    model_set = _model_set(checkpoint, decoding.parse(GRID), size.new_tokens)
    least = _bytes_to_read(model_set.footprints[checkpoint.name], size, size.prompts * len(model_set.cells))
    return _timed(model_set, prompts) | {"bytes_to_read": least}


def unequal_grid(size: Size, folder: Path) -> dict[str, Any]:
    checkpoint = Checkpoint(shapes.describe(size.model, folder, eos_token_id=0))
    prompts, lengths, cap = unequal(size, checkpoint.architecture.vocab_size)
    endings = (Unequal(tuple(prompt[0] for prompt in prompts), of_cell) for of_cell in zip(*lengths, strict=True))
    cells = (
        decoding.Strategy((ending, *cell.rules)) for ending, cell in zip(endings, decoding.parse(GRID), strict=True)
    )
    return _timed(_model_set(checkpoint, decoding.Grid(cells), cap), prompts)


def _model_set(checkpoint: Checkpoint, cells: decoding.Grid, cap: int) -> ModelSet:
    return ModelSet(checkpoint, cells, GenerationSettings(max_new_tokens=cap), ModelLoader(_DTYPE))


def _timed(model_set: ModelSet, prompts: list[list[int]]) -> dict[str, Any]:
    """Decode twice, as a run would. The first time includes compilation."""
    requests = [Request(n, prompt, [Copy(cell, 0) for cell in model_set.cells]) for n, prompt in enumerate(prompts)]
    model, footprint = (
        random_model(model_set.checkpoint, _DTYPE, model_set.placement),
        Footprint(model_set, len(prompts)),
    )
    lanes = [
        (dataclasses.replace(model_set.decoder(lambda _, n=group: on_group(model, n)), room=room), own)  # type: ignore[misc]
        for group, room, own in footprint.lanes(requests)
    ]
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        rows = [row for news in side_by_side([decoder.decode(own) for decoder, own in lanes]) for row in news.ended]
        seconds.append(time.perf_counter() - start)
    drawn = sorted(row.tokens.tobytes() + row.logprobs.tobytes() for row in rows)
    return {
        "tokens": sum(len(row.tokens) for row in rows),
        "first_seconds": seconds[0],
        "seconds": seconds[1],
        "digest": hashlib.sha256(b"".join(drawn)).hexdigest(),
        "planned_bytes": footprint.need(requests).total,
        "peak_bytes": (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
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
