"""Refuses work that cannot fit a device or a model's context, and says what to change."""

import bisect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax

from decoding.batching.rows import Request
from experiments.errors import ExperimentError
from experiments.planning.memory import Footprint, MemoryNeed, worth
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
        names = ("weights", "the pool of pages", "activations, attention and logits")
        parts = ", ".join(f"{name} {size / 1e9:,.2f}" for name, size in zip(names, self.need, strict=True) if size)
        return f"{self.stage} needs {self.need.total / 1e9:,.2f} GB ({parts})"

    @property
    def fits(self) -> bool:
        return self.need.total <= device_memory()


def generation_peaks(footprint: Footprint, requests: Sequence[Request]) -> list[Peak]:
    """That of decoding, if there is any."""
    if not requests:
        return []
    model, need = footprint.models.footprints[footprint.models.checkpoint.name], footprint.need(requests)
    remedies = _remedies(footprint, requests) if need.total > device_memory() else []
    return [Peak(f"decoding up to {footprint.rows:,} rows at once", need, model, remedies)]


def _remedies(footprint: Footprint, requests: Sequence[Request]) -> list[str]:
    """By what the longest prompt needs for one row."""
    longest = max(requests, key=lambda own: sum(map(len, [own.tokens, *(own.others or {}).values()])))
    copy = max((copy for request in requests for copy in request.copies), key=lambda copy: worth(copy.strategy))

    def is_too_large(cap: int) -> bool:
        return footprint.need([longest._replace(copies=[copy])], cap).total > device_memory()

    caps = range(1, footprint.models.settings.max_new_tokens + 1)
    if (fitting := bisect.bisect_left(caps, True, key=is_too_large)) == len(caps):
        return ["lower batch_size, or set it to auto"]
    remedies = [f"lower max_new_tokens to {fitting:,}"] if fitting else []
    remedies.append(
        f"shorten the longest prompts, such as prompt {longest.prompt_id} of {len(longest.tokens):,} tokens"
    )
    return [*remedies, f"leave out {copy.strategy}"] if worth(copy.strategy) > 1 else remedies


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
