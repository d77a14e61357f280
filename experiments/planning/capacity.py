"""Refuses work that cannot fit a device or a model's context, and says what to change."""

from collections.abc import Iterable
from typing import NamedTuple

import jax

from experiments.errors import ExperimentError
from experiments.planning.batches import Block, cost
from experiments.planning.memory import Footprint, MemoryNeed
from lm import Checkpoint
from lm.devices.placement import device_memory, is_cpu
from lm.footprint import ModelFootprint


class Peak(NamedTuple):
    """A stage of the work, at its largest."""

    stage: str
    need: MemoryNeed
    model: ModelFootprint
    remedies: list[str]
    """What would shrink it, but for the weights."""

    def __str__(self) -> str:
        names = ("weights", "the prompts' caches", "the rows' caches", "activations, attention and logits")
        parts = ", ".join(f"{name} {size / 1e9:,.2f}" for name, size in zip(names, self.need, strict=True) if size)
        return f"{self.stage} needs {self.need.total / 1e9:,.2f} GB ({parts})"

    @property
    def fits(self) -> bool:
        return self.need.total <= device_memory()


def generation_peaks(footprint: Footprint, blocks: Iterable[Block]) -> list[Peak]:
    """The largest prefill and the largest batch, if there are any."""
    if not (batches := [(block.shape[0], batch) for block in blocks for batch in block.batches]):
        return []
    model = footprint.models.footprints[footprint.models.checkpoint.name]
    most_prompts = max(prompts for prompts, _ in batches)
    prompts, copies = max(batches, key=lambda batch: footprint.decoding(*batch).total)
    if all(footprint.of_batch(1, batch[:1]).total <= device_memory() for _, batch in batches):
        in_prefill = in_decoding = ["lower batch_size, or set it to auto"]
    else:
        in_prefill = ["shorten the longest prompts"]
        in_decoding = ["lower max_new_tokens", *in_prefill]
        if cost(copies[:1]) > 1:
            in_decoding.append(f"leave out {copies[0].strategy}")
    prefill = f"prefill of {most_prompts:,} x {footprint.width:,} tokens"
    return [
        Peak(prefill, footprint.prefill(most_prompts), model, in_prefill),
        Peak(f"a batch of {prompts * cost(copies):,} rows", footprint.decoding(prompts, copies), model, in_decoding),
    ]


def scoring_peak(name: str, model: ModelFootprint, longest: int, resident: int | None = None) -> Peak:
    """`resident` is the bytes of all weights on the device, where others are loaded beside the model's."""
    need = MemoryNeed(resident or model.weights, working=model.scoring(longest))
    return Peak(f"scoring {longest:,} tokens under {name}", need, model, ["shorten the longest texts"])


def require_context(scorer: Checkpoint, length: int, place: str) -> None:
    """Refuse a text of `length` tokens, its prompt included, that is too long to be scored."""
    if length > (context := scorer.architecture.context_length):
        raise ExperimentError(
            f"{place}: the prompt and its continuation take {length:,} tokens, but the context of {scorer.name} "
            f"is {context:,}. Score with another model, or leave out the metrics that need one"
        )


def refuse_oversized(peaks: Iterable[Peak]) -> None:
    if (peak := next((peak for peak in peaks if not peak.fits), None)) is None:
        return
    memory = device_memory()
    remedies = list(peak.remedies) if peak.need.weights < memory else ["choose a smaller model"]
    if peak.model.dtype == "float32":
        remedies.append("set dtype: bfloat16")
    if not is_cpu() and peak.model.placement.row_shards > 1:
        remedies.append("raise weight_shards")
    if jax.default_backend() == "gpu":
        remedies.append("let JAX take more of the GPU, as with XLA_PYTHON_CLIENT_MEM_FRACTION=0.95")
    holder = "this machine" if is_cpu() else "a device"
    raise ExperimentError(f"{peak}, but {holder} has {memory / 1e9:,.2f} GB. To make it fit: {'; or '.join(remedies)}")
