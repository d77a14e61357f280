"""The log-probabilities of a two-layer model: on the device by every path, and of the same tokens on the CPU."""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

import decoding
import lm
from benchmarks import shapes
from benchmarks.gpu.sizes import Size, random_prompts
from benchmarks.gpu.weights import random_model
from lm.devices import fused
from lm.devices.placement import Placement
from lm.model.transformer import Transformer

# More than the window holds, so that its slots are written twice.
_NEW_TOKENS = 56
_SAMPLING = "temperature(0.8) | top_p(0.9)"
_STRATEGIES = {
    "sampling": _SAMPLING,
    "beam search": "beam(4)",
    "contrastive search": "contrastive_search(4, 0.6)",
    "speculative sampling": f"{_SAMPLING} | speculative('draft')",
}


class Texts(NamedTuple):
    prompts: list[list[int]]
    continuations: list[list[int]]
    logprobs: NDArray[np.float32]
    """Of all continuations' tokens, one after the other."""


def in_float32(size: Size, folder: Path) -> dict[str, Texts]:
    """Each way of decoding, and scoring. The draft model is the model's first layer alone."""
    model = _model(size, folder, "float32")
    draft = _model(size, folder, "float32", layers=1)
    texts = {name: _generated(size, model, strategy, draft) for name, strategy in _STRATEGIES.items()}
    return texts | {"scoring": _scored(model, texts["sampling"])}


def in_bfloat16(size: Size, folder: Path) -> dict[str, Texts]:
    """Sampling and scoring with portable attention, and that scoring again with the fused kernel if it can run."""
    model = _model(size, folder, "bfloat16")
    sampled = _generated(size, model, _SAMPLING, model)
    texts = {"sampling": sampled, "scoring": _scored(model, sampled)}
    if fused.obstacle() is None:
        texts["fused"] = _scored(_model(size, folder, "bfloat16", fused_attention=True), sampled)
    return texts


def on_cpu(size: Size, folder: Path, texts: dict[str, Texts]) -> dict[str, Texts]:
    """Score the same tokens in float32. This must be the first use of JAX in its process."""
    jax.config.update("jax_platforms", "cpu")
    model = _model(size, folder, "float32")
    return {name: _scored(model, sampled) for name, sampled in texts.items()}


def _model(
    size: Size, folder: Path, dtype: str, layers: int | None = None, fused_attention: bool = False
) -> Transformer:
    checkpoint = lm.Checkpoint(shapes.describe(size.compared_model, folder, layers))
    return random_model(checkpoint, dtype, Placement(fused_attention=fused_attention))


def _generated(size: Size, model: Transformer, strategy: str, draft: Transformer) -> Texts:
    prompts = random_prompts(size.compared_lengths, model.architecture.vocab_size)
    rows = decoding.generate(model, prompts, strategy, max_new_tokens=_NEW_TOKENS, helpers={"draft": draft})
    return Texts(prompts, [row.tokens.tolist() for row in rows], np.concatenate([row.logprobs for row in rows]))


def _scored(model: Transformer, texts: Texts) -> Texts:
    scores = lm.score(model, texts.prompts, texts.continuations)
    return texts._replace(logprobs=np.concatenate([one.logprobs for one in scores]))
