"""The schema of a training config."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from experiments.settings.config_files import locate, read_config
from experiments.settings.paths import Anchor, anchor_model, anchor_source
from experiments.settings.section import CountOrAuto, DType, Section
from experiments.settings.source import Source

BUNDLED = Path(__file__).parent / "configs"
_VOCAB_SIZE = 4096


class Documents(Source):
    limit: int | None = Field(None, ge=1)


class Shape(Section):
    """A new model."""

    family: Literal["llama", "gpt2"] = "llama"
    layers: int = Field(4, ge=1)
    width: int = Field(128, ge=1)
    heads: int = Field(4, ge=1)
    kv_heads: int | None = Field(None, ge=1)
    mlp_width: int | None = Field(None, ge=1)
    tied_head: bool = True

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % self.heads or self.heads % (self.kv_heads or 1):
            raise ValueError("width must be a multiple of heads, and heads of kv_heads")
        if self.family == "gpt2" and self.kv_heads not in (None, self.heads):
            raise ValueError("the gpt2 family has no kv_heads")
        if self.family == "llama" and self.width // self.heads % 2:
            raise ValueError("rotary positions need width / heads to be even")
        return self


class TrainConfig(Section):
    """A training run. `docs/training.md` describes each key."""

    data: Documents
    steps: int = Field(ge=1)
    validation: Documents | None = None
    model: str | None = Field(None, min_length=1)
    architecture: Shape | None = None
    tokenizer: str | None = Field(None, min_length=1)
    vocab_size: int | None = Field(None, ge=257)
    context: int = Field(256, ge=1)
    batch_size: int = Field(8, ge=1)
    accumulation: int = Field(1, ge=1)
    learning_rate: float = Field(3e-4, gt=0)
    warmup: float = Field(0.05, ge=0, lt=1)
    decay_to: float = Field(0.1, ge=0, le=1)
    weight_decay: float = Field(0.1, ge=0)
    beta1: float = Field(0.9, ge=0, lt=1)
    beta2: float = Field(0.95, ge=0, lt=1)
    clip_norm: float = Field(1.0, gt=0)
    dtype: DType = "auto"
    weight_shards: CountOrAuto = "auto"
    seed: int = Field(0, ge=0, lt=2**32)
    checkpoint_every: int = Field(100, ge=1)
    keep: int | None = Field(None, ge=1)

    @property
    def tokens_per_step(self) -> int:
        return self.accumulation * self.batch_size * self.context

    @model_validator(mode="before")
    @classmethod
    def _one_origin(cls, values: Any) -> Any:
        """Refuse keys that would have no effect, and write out a new model's defaults."""
        if not isinstance(values, dict):
            return values
        given = {key: value for key, value in values.items() if value is not None}
        if "model" in given:
            if unused := sorted(given.keys() & {"architecture", "tokenizer", "vocab_size"}):
                keys = " and ".join(unused)
                raise ValueError(f"fine-tuning takes {keys} from the model. Leave such keys out, or set them to null")
            return values
        if "tokenizer" in given and "vocab_size" in given:
            raise ValueError("vocab_size trains a new tokenizer, so give either it or tokenizer")
        defaults: dict[str, Any] = {"architecture": {}, "vocab_size": None if "tokenizer" in given else _VOCAB_SIZE}
        return values | defaults | given


def load_train_config(config: str | Path, overrides: Iterable[str] = ()) -> TrainConfig:
    """Read a training config's file or bundled name, with `KEY=VALUE` overrides as `--set` takes them."""
    paths: dict[str, Anchor] = {
        "model": anchor_model,
        "tokenizer": anchor_model,
        "data.source": anchor_source,
        "validation.source": anchor_source,
    }
    return read_config(TrainConfig, locate(config, BUNDLED), overrides, paths)
