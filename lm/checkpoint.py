"""A stored model. Opening it reads its description; its weights are a separate, slower step."""

import functools
from typing import Protocol

from lm import families
from lm.adapter import Adapter
from lm.devices.placement import Placement
from lm.files.chat import ChatTemplate
from lm.files.hub import ModelFiles
from lm.files.settings import Settings
from lm.files.tokenizer import Tokenizer
from lm.model.parameters import Parameters, assemble, resolve_dtype, weight_shapes
from lm.model.transformer import Transformer
from lm.weights import Weights


class StoredWeights(Protocol):
    def fingerprint(self) -> str: ...
    def read(self, dtype: str, placement: Placement) -> Parameters: ...


class Checkpoint:
    """A Hub id, a folder in the Hugging Face layout, a LoRA adapter, or a training folder or one of its steps.

    `revision`, or `@revision` after a Hub id, picks a commit, branch or tag. Of `generation_config.json` only the
    end-of-sequence ids are read. Its sampling settings never apply.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self.files = ModelFiles(name, revision)
        self.config = families.text_part(Settings.read(self.files.require("config.json")))
        self.family, self.architecture = families.translate(self.config)
        self.adapter = None
        if self.files.adapter:
            tied = self.architecture.tied_head
            self.adapter = Adapter(self.files.adapter, self.files.adapter_weights(), self.family, tied)
            self.config = self.adapter.adjusted(self.config)
            self.architecture = self.family.translate(self.config)
        self.tokenizer = Tokenizer.of(self.files)
        listed = self.files.settings("generation_config.json").ids("eos_token_id") or self.config.ids("eos_token_id")
        # Fine-tuning for chat often changes the tokenizer's end token alone.
        named = [token for token in self.tokenizer.eos_ids if token < self.architecture.vocab_size]
        self.eos_ids = listed + [token for token in named if token not in listed]
        self.start_ids = self.tokenizer.start_ids or (self.config.ids("bos_token_id") or self.eos_ids)[:1]
        """The prompt of unconditional generation."""

    @functools.cached_property
    def chat_template(self) -> ChatTemplate:
        return ChatTemplate(self.files)

    @functools.cached_property
    def weights(self) -> StoredWeights:
        """The weights, downloaded if need be, but not loaded."""
        if self.files.step:
            from lm.training.steps import StepWeights  # orbax takes seconds to import

            return StepWeights(self.files.step, self.architecture)
        return Weights(self.files.weights(), self.family, self.architecture, self.adapter)

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """Digests of all that decides the model's outputs. The weights are downloaded if need be."""
        return {**self.description_fingerprints, "weights": self.weights.fingerprint()}

    @property
    def description_fingerprints(self) -> dict[str, str]:
        return {"config": self.config.fingerprint, "tokenizer": self.tokenizer.fingerprint}

    def prompt_text(self, ids: list[int]) -> str:
        """The text of a prompt, less the start token that was put before it."""
        start = ids if ids == self.start_ids else self.tokenizer.start_ids
        return self.tokenizer.decode(ids[len(start) :] if ids[: len(start)] == start else ids)

    def dtype(self, asked: str) -> str:
        """`auto` is `bfloat16` on an accelerator if the family bears it, and otherwise `float32`."""
        return resolve_dtype(asked, self.family.bears_bfloat16)

    def weight_bytes(self, dtype: str) -> int:
        weights = weight_shapes(self.architecture, self.dtype(dtype)).values()
        return sum(weight.size * weight.dtype.itemsize for weight in weights)

    def load(self, dtype: str = "auto", placement: Placement | None = None) -> Transformer:
        """Read the weights as `float32` or `bfloat16`."""
        placement = placement or Placement.fitting(self.weight_bytes(dtype))
        return assemble(self.architecture, self.weights.read(self.dtype(dtype), placement), placement)
