"""A pretrained model. Opening it reads its description; its weights are a separate, slower step."""

import functools

from lm.errors import ModelError
from lm.families import FAMILIES
from lm.hub import ModelFiles
from lm.settings import Settings
from lm.tokenizer import Tokenizer
from lm.transformer import Transformer
from lm.weights import Weights


class Checkpoint:
    """A Hub id or a folder in the Hugging Face layout.

    Of `generation_config.json` only the end-of-sequence ids are read. Its sampling settings never apply.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._files = ModelFiles(name)
        config = Settings.read(self._files.require("config.json"))
        self._family = config.choice("model_type", FAMILIES)
        config.require(quantization_config=None)
        self.config_fingerprint = config.fingerprint
        self.architecture = self._family.translate(config)
        self.tokenizer = Tokenizer(self._files.require("tokenizer.json"))
        generation = Settings.read(self._files.folder / "generation_config.json")
        self.eos_ids = self._token_ids("eos_token_id", generation) or self._token_ids("eos_token_id", config)
        self.start_ids = self.tokenizer.start_ids or (self._token_ids("bos_token_id", config) or self.eos_ids)[:1]
        """The prompt of unconditional generation."""

    @property
    def commit(self) -> str | None:
        """The Hub commit that the files come from, or None for a folder."""
        return self._files.commit

    @functools.cached_property
    def weights(self) -> Weights:
        """The weight files, downloaded if need be, and checked against the architecture without being loaded."""
        return Weights(self._files.weights(), self._family, self.architecture)

    def load(self) -> Transformer:
        """Read the weights, downloading them if need be."""
        return self.weights.load()

    def _token_ids(self, key: str, settings: Settings) -> list[int]:
        value = settings.values.get(key, [])
        ids = value if isinstance(value, list) else [value]
        if not all(type(token) is int for token in ids):
            raise ModelError(f"{settings.origin}: {key} must be a token id or a list of them, not {value!r}")
        return ids
